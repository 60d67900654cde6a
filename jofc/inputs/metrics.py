"""Metrics between the rows of two numeric tables X and Y, in which NaN is missing."""

from collections.abc import Callable

import numpy as np

from jofc._numerics.pairwise import Term, sum_terms

MIN_VARIANCE_PRODUCT = 1e-12  # below this, one of two rows is constant on their shared columns
_TERMS_BY_METRIC = {
    "euclidean": Term.SQUARED,
    "manhattan": Term.ABSOLUTE,
    "maximum": Term.MAXIMUM,
    "canberra": Term.RELATIVE,
}


def compute_metric(X: np.ndarray, Y: np.ndarray, metric: str) -> np.ndarray:
    """Return the (m, n) values of ``metric``. ``X`` may be ``Y`` itself, which halves the work."""
    if metric == "jaccard":
        return _compute_jaccard(X, Y)
    if metric == "correlation":
        return _compute_correlation(X, Y)
    if metric == "cosine":
        return _compute_cosine(X, Y)

    # A power of two rescales exactly, and keeps squares within range.
    _, exponent = np.frexp(np.fmax.reduce(np.abs(Y), axis=None, initial=0))
    unit = 2.0 ** (exponent - 1)
    X, Y = _transform_tables(lambda table: table / unit, X, Y)
    if metric == "braycurtis":
        return _compute_bray_curtis(X, Y)
    distances, counts = sum_terms(X, Y, _TERMS_BY_METRIC[metric])
    counts[counts == 0] = np.nan
    if metric == "maximum":
        distances[np.isnan(counts)] = np.nan
    else:
        distances *= np.divide(X.shape[1], counts, out=counts)  # scale up to all the columns
    if metric == "euclidean":
        np.sqrt(distances, out=distances)
    if metric != "canberra":
        distances *= unit
    return distances


def split_values_and_mask(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the table with 0 for missing values, and a float mask of the observed values."""
    is_observed = ~np.isnan(table)
    return np.where(is_observed, table, 0), is_observed.astype(float)


def _transform_tables(
    function: Callable[[np.ndarray], np.ndarray], X: np.ndarray, Y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Apply ``function`` to both tables, calling it only once if they are the same object."""
    transformed = function(Y)
    return transformed if X is Y else function(X), transformed


def _compute_jaccard(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the fraction of the columns present in either row that are not present in both."""
    x, x_mask = split_values_and_mask(np.abs(np.sign(X)))
    y, y_mask = split_values_and_mask(np.abs(np.sign(Y)))
    intersections = x @ y.T
    unions = x @ y_mask.T + x_mask @ y.T - intersections
    distances = (unions - intersections) / np.maximum(unions, 1)
    return np.where(x_mask @ y_mask.T, distances, np.nan)


def _compute_cosine(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return 1 minus the cosine of the angle between the rows."""
    X, Y = _transform_tables(_normalize_rows, X, Y)
    return sum_terms(X, Y, Term.SQUARED).totals / 2  # unlike 1 - x.y, this is accurate near 0


def _normalize_rows(table: np.ndarray) -> np.ndarray:
    """Return the rows scaled to length 1; raise ValueError if one is all zero or has NaN."""
    maxima = np.abs(table).max(axis=1, keepdims=True)
    if not (maxima > 0).all():
        row_number = int(np.argmin(maxima > 0)) + 1
        raise ValueError(
            "metric='cosine' needs rows that are complete and not all zero; "
            f"row {row_number} is not."
        )
    scaled = table / maxima  # so that the norm cannot overflow
    return scaled / np.linalg.norm(scaled, axis=1, keepdims=True)


def _compute_correlation(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return 1 minus Pearson's r on the shared columns, or NaN if a row is constant on those."""
    X, Y = _transform_tables(_centre_rows, X, Y)
    if not (np.isnan(X).any() or np.isnan(Y).any()):
        return _compute_cosine(X, Y)
    x, x_mask = split_values_and_mask(X)
    y, y_mask = split_values_and_mask(Y)
    counts = x_mask @ y_mask.T
    x_sums = x @ y_mask.T
    y_sums = x_mask @ y.T
    covariances = counts * (x @ y.T) - x_sums * y_sums
    x_variances = counts * (x**2 @ y_mask.T) - x_sums**2
    y_variances = counts * (x_mask @ y.T**2) - y_sums**2
    variance_products = x_variances * y_variances
    variance_products[variance_products <= MIN_VARIANCE_PRODUCT] = np.nan
    return np.clip(1 - covariances / np.sqrt(variance_products), 0, 2)


def _centre_rows(table: np.ndarray) -> np.ndarray:
    """Return each row minus its mean, divided by its range so that no sum of squares overflows."""
    ranges = np.fmax.reduce(table, axis=1) - np.fmin.reduce(table, axis=1)
    if not (ranges > 0).all():
        row_number = int(np.argmin(ranges > 0)) + 1
        raise ValueError(
            f"metric='correlation' needs rows that vary; row {row_number} is constant or blank."
        )
    return (table - np.nanmean(table, axis=1, keepdims=True)) / ranges[:, None]


def _compute_bray_curtis(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return sum |x - y| / sum (x + y) over the shared columns."""
    if (X < 0).any() or (Y < 0).any():
        raise ValueError(
            "metric='braycurtis' needs counts or abundances, but the table has a negative entry."
        )
    differences, counts = sum_terms(X, Y, Term.ABSOLUTE)
    x, x_mask = split_values_and_mask(X)
    y, y_mask = split_values_and_mask(Y)
    totals = x @ y_mask.T
    totals += totals.T.copy() if X is Y else x_mask @ y.T
    distances = differences / np.where(totals > 0, totals, 1)
    distances[counts == 0] = np.nan
    return distances

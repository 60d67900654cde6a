"""Scaling of count tables to a common library size, by DESeq's median of ratios."""

import numpy as np

from jofc._numerics.summaries import compute_observed_mean, get_even_indices

MIN_REFERENCE_FEATURES = 20  # positive in half of the samples; fewer give no stable median
MAX_INSPECTED_FEATURES = 2000  # on which skewness and whole numbers are judged
MIN_MEAN_TO_MEDIAN_RATIO = 2  # of the positive values: abundances are this skewed, logarithms not
MIN_DEPTH_RATIO = 2  # between the largest and the smallest library, unless they are normalised
MAX_SCALE_VALUE = 255  # counts exceed it; ratings, percentages and 8-bit pixels do not


def normalize_library_sizes(X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return ``X`` and ``Y`` with rows divided by their size factors, if ``Y`` has raw counts.

    ``Y`` is the training table, and ``X`` is ``Y`` itself or holds new rows. A size factor is the
    median ratio of a row's positive values to the geometric means of those features in ``Y``.
    """
    if (Y < 0).any():
        return X, Y
    is_reference = 2 * (Y > 0).sum(axis=0) >= len(Y)
    if is_reference.sum() < MIN_REFERENCE_FEATURES or not _are_raw_counts(Y):
        return X, Y
    training_logs = _compute_logs(Y[:, is_reference])
    log_means = np.nanmean(training_logs, axis=0)
    scaled_training = Y / _compute_size_factors(training_logs - log_means)
    if X is Y:
        return scaled_training, scaled_training
    new_logs = _compute_logs(X[:, is_reference])
    return X / _compute_size_factors(new_logs - log_means), scaled_training


def is_skewed(table: np.ndarray) -> bool:
    """Return whether the positive values' mean is far above their median, as for abundances."""
    values = _sample_positive_values(table)
    return len(values) > 0 and bool(values.mean() > MIN_MEAN_TO_MEDIAN_RATIO * np.median(values))


def _are_raw_counts(table: np.ndarray) -> bool:
    """Return whether two of these hold: it is skewed, has large integers, and has unequal rows."""
    values = _sample_positive_values(table)
    are_integers = (np.floor(values) == values).all()
    has_large_integers = are_integers and (values > MAX_SCALE_VALUE).any()
    depths = compute_observed_mean(table)
    has_unequal_depths = depths.max() > MIN_DEPTH_RATIO * depths.min()
    return int(is_skewed(table)) + int(has_large_integers) + int(has_unequal_depths) >= 2


def _sample_positive_values(table: np.ndarray) -> np.ndarray:
    """Return the positive values of evenly spaced features."""
    sample = table[:, get_even_indices(table.shape[1], MAX_INSPECTED_FEATURES)]
    return sample[sample > 0]


def _compute_logs(table: np.ndarray) -> np.ndarray:
    """Return the logarithms of the positive values, and NaN for the others."""
    return np.log(np.where(table > 0, table, np.nan))


def _compute_size_factors(log_ratios: np.ndarray) -> np.ndarray:
    """Return each row's median ratio as a column, or 1 for a row without any."""
    is_empty = np.isnan(log_ratios).all(axis=1)
    log_ratios[is_empty] = 0
    return np.exp(np.nanmedian(log_ratios, axis=1, keepdims=True))

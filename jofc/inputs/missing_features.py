"""Imputation of the values that new rows lack and the training rows have.

Skipping those values would make the distances of a new row noisier than the distances of the
training rows, and the match test would reject true pairs for that.
"""

import numpy as np
from scipy.linalg import eigh

from jofc._numerics.summaries import compute_observed_mean, get_even_indices

# A new row gets no distances if its fraction of missing values exceeds the median of the training
# rows by more than this. Beyond it, imputation no longer keeps the size of the match test.
MAX_EXCESS_MISSING_FRACTION = 0.15
MAX_REGRESSION_ROWS = 1000  # training rows on which the regression is fitted
MAX_COMPONENTS = 100  # principal components through which the features predict each other
RELATIVE_RIDGE = 1.0  # as a multiple of the mean eigenvalue


def find_incomplete_rows(is_missing: np.ndarray, is_training_missing: np.ndarray) -> np.ndarray:
    """Return a mask of the new rows that lack too many values to be compared with training rows."""
    median_fraction = np.median(is_training_missing.mean(axis=1))
    excess_fractions = is_missing.mean(axis=1) - median_fraction
    return (excess_fractions > MAX_EXCESS_MISSING_FRACTION) | is_missing.all(axis=1)


def impute_new_rows(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return ``X``, with NaN imputed only in the rows that have unusually many missing values.

    Each row is predicted from its own observed values, by ridge regression on ``Y``.
    A row that lacks no more than is usual among the training rows ``Y`` is left as it is, so
    that it stays comparable with them.
    """
    is_missing = np.isnan(X)
    lower_quartile, upper_quartile = np.quantile(np.isnan(Y).sum(axis=1), [0.25, 0.75])
    tukey_fence = upper_quartile + 1.5 * (upper_quartile - lower_quartile)
    row_indices = np.flatnonzero(is_missing.sum(axis=1) > tukey_fence)
    if not len(row_indices):
        return X

    training = Y[get_even_indices(len(Y), MAX_REGRESSION_ROWS)]
    means = compute_observed_mean(training.T)
    deviations = np.nan_to_num(training - means)
    scales = deviations.std(axis=0)
    scales[scales == 0] = 1
    loadings, ridge = _fit_components(deviations / scales)
    gram = loadings.T @ loadings

    imputed = X.copy()
    for row_index in row_indices:
        columns = is_missing[row_index]
        missing_loadings = loadings[columns]
        observed_gram = gram - missing_loadings.T @ missing_loadings
        standardised_row = np.nan_to_num((X[row_index] - means) / scales)
        penalty = ridge * np.eye(len(gram))
        coefficients = np.linalg.solve(observed_gram + penalty, standardised_row @ loadings)
        predictions = missing_loadings @ coefficients
        imputed[row_index, columns] = means[columns] + scales[columns] * predictions
    bounded = np.clip(imputed, np.fmin.reduce(Y), np.fmax.reduce(Y))
    return np.where(is_missing, bounded, X)


def _fit_components(table: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the (p, r) loadings of the leading principal components, and the ridge for them."""
    kernel = table @ table.T
    _, eigenvectors = eigh(kernel, driver="evd")
    loadings = table.T @ eigenvectors[:, -MAX_COMPONENTS:]
    mean_eigenvalue = kernel.trace() / min(table.shape)
    return loadings, RELATIVE_RIDGE * mean_eigenvalue or 1.0

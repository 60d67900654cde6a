"""The measure "ranks": Euclidean distances between standardised ranks of the features."""

import numpy as np

from jofc._numerics.summaries import count_below
from jofc.inputs.library_size import normalize_library_sizes
from jofc.inputs.metrics import split_values_and_mask
from jofc.inputs.missing_features import find_incomplete_rows, impute_new_rows

FEATURE_BLOCK_SIZE = 2000  # features ranked and multiplied at a time, to bound the temporaries
DUPLICATE_ATOL = 1e-12  # mean squared difference that is rounding error between identical rows


def compute_rank_distances(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return the (m, n) distances from the rows of ``X`` to those of the training table ``Y``.

    ``X`` is ``Y`` itself, or holds new rows. A new row that lacks too many values gets NaN.
    """
    is_training = X is Y
    is_measured = ~np.isnan(Y).all(axis=0)
    if not is_measured.any():
        return np.full((len(X), len(Y)), np.nan)
    if not is_measured.all():
        Y = Y[:, is_measured]
        X = Y if is_training else X[:, is_measured]
    X, Y = normalize_library_sizes(X, Y)
    new_scores, training_scores = compute_rank_scores(X, Y)
    if is_training:
        distances = np.sqrt(_compute_squared_distances(training_scores, training_scores))
        return (distances + distances.T) / 2
    imputed_scores = impute_new_rows(new_scores, training_scores)
    distances = np.sqrt(_compute_squared_distances(imputed_scores, training_scores))
    distances[find_incomplete_rows(np.isnan(X), np.isnan(Y))] = np.nan
    return distances


def compute_rank_scores(X: np.ndarray, Y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the standardised ranks of ``X`` and of ``Y``, both within the columns of ``Y``.

    A column's standard deviation counts as at least half that of untied ranks. Otherwise the few
    training rows that have a rare feature would set its scale, and new rows would be unlike them.
    """
    training_scores = np.empty(Y.shape)
    new_scores = training_scores if X is Y else np.empty(X.shape)
    for block in _split_features(Y.shape[1]):
        features = np.ascontiguousarray(Y[:, block].T)
        order = np.argsort(features, axis=1)  # NaN comes last
        sorted_features = np.take_along_axis(features, order, axis=1)
        ranks = np.empty(features.shape)
        # Sorted values are ranked several times as fast.
        np.put_along_axis(ranks, order, _compute_ranks(sorted_features, sorted_features), axis=1)
        centre = np.isfinite(ranks).sum(axis=1, keepdims=True) / 2
        scale = np.maximum(np.nanstd(ranks, axis=1, keepdims=True), centre / 12**0.5)
        training_scores[:, block] = ((ranks - centre) / scale).T
        if X is not Y:
            new_ranks = _compute_ranks(X[:, block].T, sorted_features)
            new_scores[:, block] = ((new_ranks - centre) / scale).T
    return new_scores, training_scores


def _compute_ranks(features: np.ndarray, sorted_features: np.ndarray) -> np.ndarray:
    """Rank each row of ``features`` within that row of ``sorted_features``; ties count half."""
    ranks = np.array(list(map(count_below, sorted_features, features, strict=True)))
    return np.where(np.isnan(features), np.nan, ranks)


def _compute_squared_distances(X: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return squared distances on the columns that both rows have, scaled up to all columns."""
    n_features = X.shape[1]
    squares = np.zeros((len(X), len(Y)))
    n_shared = np.zeros((len(X), len(Y)))
    for block in _split_features(n_features):
        x, x_mask = split_values_and_mask(X[:, block])
        y, y_mask = (x, x_mask) if X is Y else split_values_and_mask(Y[:, block])
        squares -= 2 * (x @ y.T)
        if x_mask.all() and y_mask.all():
            squares += (x**2).sum(axis=1)[:, None] + (y**2).sum(axis=1)
            n_shared += x.shape[1]
        else:
            x_squares = x**2 @ y_mask.T
            squares += x_squares + (x_squares.T if X is Y else x_mask @ (y**2).T)
            n_shared += x_mask @ y_mask.T
    squares[squares < DUPLICATE_ATOL * n_features] = 0
    return squares * n_features / np.where(n_shared, n_shared, np.nan)


def _split_features(n_features: int) -> list[slice]:
    """Return slices that cover the features in blocks."""
    starts = range(0, n_features, FEATURE_BLOCK_SIZE)
    return [slice(start, start + FEATURE_BLOCK_SIZE) for start in starts]

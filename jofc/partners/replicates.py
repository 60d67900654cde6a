"""Unknown objects that may be replicates of one another, and so share their probabilities."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

CLOSE_QUANTILE = 0.05  # of the known objects' distances to their nearest neighbours


def find_close_pairs(D: np.ndarray, n_known: int) -> np.ndarray:
    """Return the pairs of unknown objects that are closer than known ones are to their neighbours.

    Few hidden objects are that close to another, so the calibration cannot measure how often such
    objects are confused. The first ``n_known`` objects of ``D`` are known, and the result, of shape
    (n_pairs, 2), counts from the first unknown one. It has each pair in both orders.
    """
    neighbor_distances = np.partition(D[:n_known], 1)[:, 1]
    pairs = np.argwhere(D[n_known:, n_known:] < np.quantile(neighbor_distances, CLOSE_QUANTILE))
    return pairs[pairs[:, 0] != pairs[:, 1]]


def share_probabilities(
    probabilities: np.ndarray, log_ratios: np.ndarray, close_pairs: np.ndarray
) -> None:
    """Replace the rows of ``probabilities`` by their mean within each set of replicates, in place.

    A close pair are replicates if one's most probable partner would be plausible for the other too:
    if its likelihood ratio exceeds the number of columns.
    """
    n_rows, n_columns = probabilities.shape
    rows, neighbors = close_pairs.T
    best_columns = probabilities.argmax(axis=1)
    is_replicate = log_ratios[rows, best_columns[neighbors]] > np.log(n_columns)
    edges = coo_array((np.ones(is_replicate.sum()), close_pairs[is_replicate].T), (n_rows, n_rows))
    _, components = connected_components(edges, directed=False)
    for component in np.flatnonzero(np.bincount(components) > 1):
        is_member = components == component
        probabilities[is_member] = probabilities[is_member].mean(axis=0)

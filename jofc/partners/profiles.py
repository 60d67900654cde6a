"""The score that compares two objects' sorted dissimilarities. It needs no pairing."""

import numpy as np
from scipy.sparse import csr_array

from jofc.partners.candidates import iter_row_blocks
from jofc.partners.scores import RowScorer

PROFILE_N_NEIGHBORS = 19  # a profile has the dissimilarities to this many nearest neighbours,
PROFILE_N_QUANTILES = 30  # and this many evenly spaced quantiles of the other dissimilarities
PROFILE_STD_EPSILON = 1e-6


def compute_profiles(D: np.ndarray, n_objects: int) -> np.ndarray:
    """Return standardised order statistics of each row of ``D``, as if among ``n_objects``."""
    neighbor_ranks = np.arange(1, min(PROFILE_N_NEIGHBORS + 1, n_objects))
    quantile_ranks = np.linspace(neighbor_ranks[-1], n_objects - 1, PROFILE_N_QUANTILES + 1)[1:]
    ranks = np.r_[neighbor_ranks, quantile_ranks]
    columns = np.rint(ranks * (len(D) - 1) / (n_objects - 1)).astype(int)
    profiles = np.vstack([np.sort(D[block])[:, columns] for block in iter_row_blocks(len(D))])
    return (profiles - profiles.mean(axis=0)) / (profiles.std(axis=0) + PROFILE_STD_EPSILON)


class ProfileScore:
    """The negative Euclidean distance between two objects' profiles."""

    def __init__(self, first_D: np.ndarray, second_D: np.ndarray) -> None:
        """Compute the profiles of both matrices."""
        n_objects = min(len(first_D), len(second_D))
        self._first = compute_profiles(first_D, n_objects)
        self._second = compute_profiles(second_D, n_objects)

    def __call__(self, P: csr_array | None, columns: np.ndarray) -> RowScorer:
        """Return a function that scores rows against ``columns``. ``P`` is ignored."""
        Y = self._second[columns]

        def score_rows(rows: np.ndarray) -> np.ndarray:
            """Return the scores of ``rows`` against ``columns``."""
            X = self._first[rows]
            squared_distances = (-2 * X) @ Y.T
            squared_distances += np.vecdot(X, X)[:, None]
            squared_distances += np.vecdot(Y, Y)
            return -np.sqrt(np.abs(squared_distances))

        return score_rows

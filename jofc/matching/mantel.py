"""Mantel's permutation test of whether two dissimilarity matrices are related."""

from typing import NamedTuple

import numpy as np
from scipy.stats import permutation_test

from jofc.inputs.matrix import Matrix

N_PERMUTATIONS = 999


class MantelResult(NamedTuple):
    """The correlation of two matrices' dissimilarities, and its one-sided p-value."""

    correlation: float
    pvalue: float


def run_mantel_test(first: Matrix, second: Matrix, rng: np.random.Generator) -> MantelResult:
    """Test Pearson's correlation of two aligned matrices, by permuting the objects of ``second``.

    The objects must be independent. A missing pair counts as the mean of its matrix.
    """
    A = _standardise_pairs(first)
    B = _standardise_pairs(second)

    def compute_correlation(order: np.ndarray) -> float:
        """Return the correlation with the objects of ``second`` in this ``order``."""
        return np.vdot(A, B[order].take(order, axis=1))

    result = permutation_test(
        [np.arange(len(B))],
        compute_correlation,
        permutation_type="pairings",
        n_resamples=N_PERMUTATIONS,
        alternative="greater",
        rng=rng,
    )
    return MantelResult(float(result.statistic), float(result.pvalue))


def _standardise_pairs(matrix: Matrix) -> np.ndarray:
    """Return the centred dissimilarities with norm 1, and 0 on the diagonal and where missing."""
    centred = np.nan_to_num(matrix.values / (matrix.mean or 1) - 1)
    np.fill_diagonal(centred, 0)
    return centred / (np.linalg.norm(centred) or 1)

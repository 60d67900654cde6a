"""One collection's input to the scores of `Pairing`, and the list of those scores."""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jofc._numerics.threads import starmap_threads
from jofc.inputs.matrix import Matrix
from jofc.joint.kernels import compute_kernel, compute_leading_eigenpairs
from jofc.partners.cca_score import CCAScore
from jofc.partners.hat_scores import (
    LowRankHatScore,
    SparseHatScore,
    make_low_rank_hat,
    make_sparse_hat,
)
from jofc.partners.profiles import ProfileScore
from jofc.partners.scores import FLOAT32_EIGENVALUE_RTOL, Score, double_center, preprocess_matrix


class ScoreSetting(NamedTuple):
    """The kernel and the ridge of one score."""

    gamma: float | None
    ridge: float


LINEAR_GAMMA = None  # selects the linear kernel
WIDE_GAMMA = 2.0
NARROW_GAMMA = 7.0
SPARSE_HAT_RIDGE = 30  # with the narrow kernel
LOW_RANK_HAT_SETTINGS = [
    ScoreSetting(LINEAR_GAMMA, ridge=1),
    ScoreSetting(LINEAR_GAMMA, ridge=10),
    ScoreSetting(WIDE_GAMMA, ridge=3),
]
CCA_SETTINGS = [
    ScoreSetting(LINEAR_GAMMA, ridge=0.1),  # for precise measurements
    ScoreSetting(LINEAR_GAMMA, ridge=2.0),  # for noisy measurements
    ScoreSetting(WIDE_GAMMA, ridge=0.3),  # for nonlinear relations
]
KERNEL_RANK = 256  # eigenpairs that are computed of each kernel
MAX_CCA_RANK = 60  # principal components of each matrix that enter a CCA
MIN_OBJECTS_PER_CCA_RANK = 4  # with fewer, a CCA can fit wrong pairs as well as true ones


class ScoreSet(NamedTuple):
    """The scores that depend on the pairing, and the one that does not."""

    relational: list[Score]
    profile: ProfileScore


class Collection:
    """One matrix in canonical order.

    Attributes
    ----------
    D : array of shape (n, n)
        The preprocessed dissimilarities.
    eigenpairs : dict
        The leading eigenpairs of each kernel, by its gamma.
    """

    def __init__(
        self, D: np.ndarray, is_missing: np.ndarray | None, n_iter: int, seed: int
    ) -> None:
        """Decompose the three kernels of ``D``, whose imputed entries ``is_missing`` marks."""
        self.D = D
        self._is_missing = is_missing
        rng = np.random.default_rng(seed)
        self.eigenpairs = {
            gamma: compute_leading_eigenpairs(
                self.compute_kernel(gamma), KERNEL_RANK, n_iter, FLOAT32_EIGENVALUE_RTOL, rng
            )
            for gamma in (LINEAR_GAMMA, WIDE_GAMMA, NARROW_GAMMA)
        }

    def compute_kernel(self, gamma: float | None) -> np.ndarray:
        """Return the double-centred kernel, scaled to a mean eigenvalue of 1."""
        D = self.D
        if gamma == NARROW_GAMMA and self._is_missing is not None:
            # Imputed values are too imprecise to define near neighbours, so the narrow kernel
            # raises them to at least the mean dissimilarity, which is 1.
            D = np.where(self._is_missing, np.maximum(D, 1), D)
        kernel = double_center(compute_kernel(D, gamma))
        kernel /= kernel.diagonal().mean()
        return kernel

    def compute_sparse_hat(self, ridge: float) -> csr_array:
        """Return the sparse hat matrix of the narrow kernel."""
        kernel = self.compute_kernel(NARROW_GAMMA)
        return make_sparse_hat(kernel, self.eigenpairs[NARROW_GAMMA], ridge)

    def compute_principal_components(self, gamma: float | None) -> np.ndarray:
        """Return the objects' coordinates on the leading components of a kernel, for a CCA."""
        eigenvalues, eigenvectors = self.eigenpairs[gamma]
        rank = min(math.ceil(len(eigenvectors) / MIN_OBJECTS_PER_CCA_RANK), MAX_CCA_RANK)
        return eigenvectors[:, -rank:] * np.sqrt(eigenvalues[-rank:])


def make_collections(
    matrices: list[Matrix], orders: list[np.ndarray], n_iter: int
) -> list[Collection]:
    """Return the `Collection` of each matrix, with its objects in the corresponding order.

    ``n_iter`` is the number of subspace iterations for each kernel's eigenpairs.
    """
    jobs = []
    # The seeds must differ. Known pairs have equal indices, so the same random start would give
    # them the same approximation error, by which a hidden pair could be recognised.
    for seed, (matrix, order) in enumerate(zip(matrices, orders, strict=True)):
        is_missing = (
            np.isnan(matrix.values)[np.ix_(order, order)] if matrix.n_missing_pairs else None
        )
        jobs.append((preprocess_matrix(matrix.select_objects(order)), is_missing, n_iter, seed))
    return starmap_threads(Collection, jobs)


def make_scores(collections: list[Collection]) -> ScoreSet:
    """Return the sparse hat score, one score for each setting, and the profile score."""
    jobs = [(collection, SPARSE_HAT_RIDGE) for collection in collections]
    scores: list[Score] = [SparseHatScore(*starmap_threads(Collection.compute_sparse_hat, jobs))]
    for gamma, ridge in LOW_RANK_HAT_SETTINGS:
        A, B = (
            make_low_rank_hat(collection.eigenpairs[gamma], ridge) for collection in collections
        )
        scores.append(LowRankHatScore(A, B))
    for gamma, ridge in CCA_SETTINGS:
        X, Y = (collection.compute_principal_components(gamma) for collection in collections)
        scores.append(CCAScore(X, Y, ridge))
    return ScoreSet(scores, ProfileScore(*(collection.D for collection in collections)))

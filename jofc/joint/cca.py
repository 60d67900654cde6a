"""Regularised canonical correlation analysis of kernels made from the dissimilarities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.linalg import eigh
from numpy.typing import ArrayLike

from jofc._numerics.summaries import get_even_indices
from jofc._numerics.threads import starmap_threads
from jofc.inputs.conditions import Conditions
from jofc.inputs.matrix import Matrix
from jofc.inputs.options import check_number, check_option
from jofc.joint.base import JointEmbedding, list_condition_pairs
from jofc.joint.kernels import center_kernel, compute_kernel, compute_positive_eigenpairs
from jofc.scaling.classical import EIGENVALUE_RTOL

PairBlocks = dict[tuple[int, int], np.ndarray]  # a matrix for each pair (k, h) of conditions

KERNEL_RANK = 250  # principal components kept in each condition, unless n_components is larger
MAX_LANDMARKS = 1000  # with more objects, the kernel is computed against this many of them
KERNEL_EIGENVALUE_RTOL = 1e-2 * EIGENVALUE_RTOL
MIN_CORRELATION = 1e-6  # smaller canonical correlations count as zero
MAX_RIDGE = 1e12
MAX_SERIAL_OBJECTS = 150  # with more objects, the conditions are decomposed on separate threads


@dataclass(kw_only=True, eq=False, repr=False)
class CCA(JointEmbedding):
    r"""The directions in which the conditions correlate most; for K > 2, in sum over pairs.

    Let condition :math:`k` have the centred kernel :math:`U_k \Lambda_k U_k^\top`, and let
    :math:`\kappa_k` be ``ridge`` times its mean eigenvalue. The canonical correlations are the
    singular values of

    .. math:: F_1 U_1^\top U_2 F_2, \qquad F_k = \sqrt{\Lambda_k / (\Lambda_k + \kappa_k)},

    and the canonical variates are :math:`U_k F_k` times the singular vectors.

    Parameters
    ----------
    n_components : int or "auto"
    kernel : {"linear", "exponential"}
        "linear" is ordinary CCA on the classical coordinates. "exponential" uses the kernel
        ``exp(-gamma * delta / mean(delta))``, which emphasises near neighbours. Outliers are
        clipped at three times the upper quartile in this mean and in the ridge's.
    gamma : float
    ridge : float
        Added to each condition's kernel eigenvalues, as a multiple of their mean. At 0, a
        condition of full rank correlates perfectly with anything.

    Attributes
    ----------
    embedding_ : list of K arrays of shape (n, d)
        The canonical variates, each multiplied by its correlation so that weak ones count little.
    correlations_ : array of shape (d,)
        The regularised canonical correlations.
    labels_ : Index or None

    References
    ----------
    Hardoon, Szedmak and Shawe-Taylor (2004). Canonical correlation analysis: an overview with
    application to learning methods. Neural Computation 16.

    Kettenring (1971). Canonical analysis of several sets of variables. Biometrika 58.

    Examples
    --------
    >>> points = np.random.default_rng(0).normal(size=(30, 2))
    >>> Ds = [jofc.dissimilarity(points), jofc.dissimilarity(points @ [[1, 2], [0, 3]])]
    >>> jofc.CCA(n_components=2, ridge=0).fit(Ds).correlations_.round(6)
    array([1., 1.])
    """

    kernel: str = "linear"
    gamma: float = 2.0
    ridge: float = 1.0

    def embed(self, Ds: Conditions, d: int) -> list[np.ndarray]:
        """Return each condition's first d canonical variates, scaled by their correlations."""
        check_option("kernel", self.kernel, ("linear", "exponential"))
        check_number("gamma", self.gamma, 0, np.inf, inclusive=False)
        check_number("ridge", self.ridge, 0, MAX_RIDGE)
        if len(Ds) < 2:
            raise ValueError(f"CCA needs at least two conditions in Ds; got {len(Ds)}.")
        gamma = self.gamma if self.kernel == "exponential" else None
        rank = max(KERNEL_RANK, d)

        # Both steps are cached, so that fits which differ only in ridge or in d share the work.
        pcas, overlaps = Ds.get_or_compute(
            ("components", gamma, rank), lambda: _decompose_conditions(Ds, gamma, rank)
        )
        shrinkages = [pca.compute_shrinkage(self.ridge) for pca in pcas]
        correlations, directions = Ds.get_or_compute(
            ("directions", gamma, rank, self.ridge), lambda: _solve_cca(overlaps, shrinkages)
        )

        self.correlations_ = _resize_columns(correlations, d)
        self._scaled_directions = [
            _resize_columns(vectors, d) * self.correlations_ for vectors in directions
        ]
        self._kernels = [pca.kernel for pca in pcas]
        self._projections = []
        variates = []
        for pca, shrinkage, vectors in zip(pcas, shrinkages, self._scaled_directions, strict=True):
            loadings = vectors * (shrinkage * Ds.n**0.5)[:, None]
            self._projections.append(pca.projection @ loadings)
            variates.append(pca.scores @ loadings)
        return variates

    def place(self, k: int, R: np.ndarray) -> np.ndarray:
        """Project the kernel rows of ``R`` on the canonical directions of condition ``k``."""
        return self._kernels[k].transform(R) @ self._projections[k]

    def covariance(self, Ds: Sequence[ArrayLike]) -> np.ndarray:
        """Return the (K d, K d) covariance of the variates, with the ridge in its diagonal blocks.

        Without the ridge, the training sample would overstate the correlation of new objects.
        """
        d = self.n_components_
        if len(self.embedding_) == 2:  # each variate correlates only with its counterpart
            cross_covariances = self.correlations_**3
            covariance = np.diag(np.tile(self.correlations_**2, 2))
            np.fill_diagonal(covariance[:d, d:], cross_covariances)
            np.fill_diagonal(covariance[d:, :d], cross_covariances)
            return covariance
        points = np.hstack(self.embedding_)
        covariance = points.T @ points / len(points)
        for k, vectors in enumerate(self._scaled_directions):
            block = slice(k * d, (k + 1) * d)
            covariance[block, block] = vectors.T @ vectors
        return covariance


@dataclass(frozen=True)
class LandmarkKernel:
    """The map from rows of dissimilarities to column-centred kernel values at the landmarks."""

    gamma: float | None  # None for the linear kernel
    scale: float  # divides the dissimilarities
    landmarks: np.ndarray | slice
    column_means: np.ndarray  # over all training objects

    def transform(self, R: np.ndarray) -> np.ndarray:
        """Return the (m, n_landmarks) kernel values of the (m, n) dissimilarities ``R``."""
        return compute_kernel(R[:, self.landmarks] / self.scale, self.gamma) - self.column_means


@dataclass(frozen=True)
class KernelPCA:
    """The leading principal components of one condition's kernel."""

    kernel: LandmarkKernel
    scores: np.ndarray  # (n, rank), with orthonormal columns
    projection: np.ndarray  # maps the output of `kernel.transform` to scores
    eigenvalues: np.ndarray  # (rank,), ascending
    mean_eigenvalue: float  # of all components, including the discarded ones

    def compute_shrinkage(self, ridge: float) -> np.ndarray:
        """Return the factor by which ``ridge`` shrinks each component: the diagonal of F_k."""
        return np.sqrt(self.eigenvalues / (self.eigenvalues + ridge * self.mean_eigenvalue))


class _Decomposition(NamedTuple):
    """The part of a CCA that depends on neither ``ridge`` nor d."""

    pcas: list[KernelPCA]
    overlaps: PairBlocks  # U_k' U_h, where U holds a condition's scores


class _Solution(NamedTuple):
    """The canonical correlations in descending order, and a column of directions for each."""

    correlations: np.ndarray
    directions: list[np.ndarray]  # for each condition, in the basis of its shrunken components


def _fit_kernel_pca(matrix: Matrix, gamma: float | None, rank: int) -> KernelPCA:
    """Return at most ``rank`` principal components of the kernel of ``matrix``."""
    n = len(matrix)
    n_landmarks = min(n, max(MAX_LANDMARKS, rank + 1))
    landmarks = slice(None) if n_landmarks == n else get_even_indices(n, n_landmarks)
    clipped = matrix.clip_outliers()  # so that outliers do not set the scale
    scale = clipped.rms if gamma is None else clipped.mean
    kernel_rows = compute_kernel(matrix.values[:, landmarks] / scale, gamma)
    kernel = LandmarkKernel(gamma, scale, landmarks, kernel_rows.mean(axis=0))

    landmark_kernel = kernel_rows[landmarks].copy()
    center_kernel(landmark_kernel, np.zeros(n_landmarks, int))
    eigenvalues, scores = compute_positive_eigenpairs(landmark_kernel, KERNEL_EIGENVALUE_RTOL)
    del landmark_kernel
    if gamma is None and clipped is not matrix:
        # Euclidean distances with a mean square of 1 give a linear kernel a mean eigenvalue of 1.
        mean_eigenvalue = 1.0
    else:
        mean_eigenvalue = eigenvalues.sum() / n_landmarks
    eigenvalues = eigenvalues[-rank:]
    scores = scores[:, -rank:]
    projection = (scores - scores.mean(axis=0)) / eigenvalues

    if n_landmarks < n:
        # Nyström approximation: project every object on the landmarks' components.
        projection *= np.sqrt(eigenvalues)
        kernel_rows -= kernel.column_means
        coordinates = kernel_rows @ projection
        eigenvalues, whitening = eigh(coordinates.T @ coordinates)
        whitening /= np.sqrt(eigenvalues)
        projection = projection @ whitening
        scores = coordinates @ whitening
    return KernelPCA(kernel, scores, projection, eigenvalues, mean_eigenvalue)


def _decompose_conditions(Ds: Conditions, gamma: float | None, rank: int) -> _Decomposition:
    """Return each condition's kernel PCA, and the inner products between their scores."""
    jobs = [(matrix, gamma, rank) for matrix in Ds]
    pcas = starmap_threads(_fit_kernel_pca, jobs, Ds.n > MAX_SERIAL_OBJECTS)
    overlaps = {(k, h): pcas[k].scores.T @ pcas[h].scores for k, h in list_condition_pairs(len(Ds))}
    return _Decomposition(pcas, overlaps)


def _solve_cca(overlaps: PairBlocks, shrinkages: list[np.ndarray]) -> _Solution:
    """Return the positive canonical correlations, and each condition's canonical directions."""
    K = len(shrinkages)
    cross_products = {
        (k, h): shrinkages[k][:, None] * overlap * shrinkages[h]
        for (k, h), overlap in overlaps.items()
    }
    if K == 2:  # the same eigenproblem at half the size
        cross_product = cross_products[0, 1]
        squared_correlations, left_vectors = eigh(cross_product @ cross_product.T)
        correlations = np.sqrt(np.maximum(squared_correlations, 0))
        right_vectors = cross_product.T @ left_vectors / np.maximum(correlations, MIN_CORRELATION)
        directions = [left_vectors, right_vectors]
    else:
        offsets = np.cumsum([0, *map(len, shrinkages)])
        block_matrix = np.zeros((offsets[-1], offsets[-1]))
        for (k, h), cross_product in cross_products.items():
            block_matrix[offsets[k] : offsets[k + 1], offsets[h] : offsets[h + 1]] = cross_product
        eigenvalues, eigenvectors = eigh(block_matrix, UPLO="U")
        correlations = eigenvalues / (K - 1)
        directions = np.split(eigenvectors * K**0.5, offsets[1:-1])
    descending = np.flatnonzero(correlations > MIN_CORRELATION)[::-1]
    return _Solution(correlations[descending], [vectors[:, descending] for vectors in directions])


def _resize_columns(array: np.ndarray, d: int) -> np.ndarray:
    """Truncate or zero-pad the last axis of ``array`` to length d."""
    n_padding = max(d - array.shape[-1], 0)
    padding = np.zeros((*array.shape[:-1], n_padding))
    return np.concatenate([array[..., :d], padding], axis=-1)

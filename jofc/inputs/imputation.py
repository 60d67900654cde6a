"""Imputation of a few missing dissimilarities from the observed ones in the same row."""

from functools import cached_property
from math import ceil
from typing import NamedTuple

import numpy as np

from jofc._numerics.lanczos import double_centre
from jofc.inputs.matrix import Matrix

MAX_BLOCK_OBJECTS = 1000  # more training objects are split into interleaved blocks
RIDGE_CANDIDATES = (0, 0.001, 0.01, 0.1, 1)  # multiples of the most negative eigenvalue of B
MIN_EIGENVALUE = 1e-6  # added to every eigenvalue of B before inversion
RIDGE_HOLDOUT_STRIDE = 8  # one object in this many is held out to select the ridge
IMPUTATION_N_ITER = 3  # for the missing pairs of a training matrix
UNREACHABLE_FACTOR = 1.5  # an unreachable pair gets this multiple of the largest dissimilarity


class _Eigendecomposition(NamedTuple):
    """The eigenvalues of B in ascending order, and its centred eigenvectors as columns."""

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray


class DissimilarityImputer:
    """Impute a row with the distances of the most central point that fits its observed entries.

    Let B hold the inner products of classical scaling, and b those of a new object with the
    training objects. Its squared distance from the centre is b' B^-1 b, and the missing entries of
    b are set to minimise that. This is exact if the observed objects span a Euclidean space.
    """

    def __init__(self, matrix: Matrix) -> None:
        """Split the training objects into blocks, and store each block's squared dissimilarities.

        The dissimilarities are in units of ``matrix.rms``, and a missing one counts as 1.
        """
        n = len(matrix)
        n_blocks = ceil(n / MAX_BLOCK_OBJECTS)
        self.scale = matrix.rms
        self.block_indices = [np.arange(start, n, n_blocks) for start in range(n_blocks)]
        self.block_squares = []
        for indices in self.block_indices:
            block = matrix.values[np.ix_(indices, indices)] / self.scale
            self.block_squares.append(np.nan_to_num(block, nan=1.0) ** 2)

    @cached_property
    def _block_inverses(self) -> list[np.ndarray]:
        """The regularised inverse of B for each block, computed when first needed."""
        return [
            _compute_ridge_inverse(_decompose_inner_products(squares), _select_ridge(squares))
            for squares in self.block_squares
        ]

    def impute(self, rows: np.ndarray) -> np.ndarray:
        """Return the (m, n) ``rows`` with every NaN replaced by an estimate."""
        if not np.isnan(rows).any():
            return rows
        imputed_rows = rows.copy()
        blocks = zip(self.block_indices, self.block_squares, self._block_inverses, strict=True)
        for indices, squares, B_inverse in blocks:
            mean_squares = squares.mean(axis=0)
            inner_products = (mean_squares - (rows[:, indices] / self.scale) ** 2) / 2
            for i in np.flatnonzero(np.isnan(inner_products).any(axis=1)):
                b = inner_products[i]
                is_missing = np.isnan(b)
                # At the minimum, the gradient B^-1 b is zero in the missing entries.
                observed_gradient = B_inverse[is_missing] @ np.nan_to_num(b)
                hessian = B_inverse[is_missing][:, is_missing]
                b_missing = -np.linalg.solve(hessian, observed_gradient)
                estimates = np.sqrt(np.maximum(mean_squares[is_missing] - 2 * b_missing, 0))
                imputed_rows[i, indices[is_missing]] = estimates * self.scale
        return imputed_rows


def impute_missing(matrix: Matrix) -> Matrix:
    """Return ``matrix`` with each missing pair set to the mean of its two rows' estimates."""
    if not matrix.n_missing_pairs:
        return matrix
    is_missing = np.isnan(matrix.values)
    # An object's zero distance to itself would hold its row at the previous estimate.
    rows = np.where(np.diag(is_missing.any(axis=1)), np.nan, matrix.values)
    for _ in range(IMPUTATION_N_ITER):
        imputed = DissimilarityImputer(matrix).impute(rows)
        values = np.where(is_missing, (imputed + imputed.T) / 2, matrix.values)
        matrix = matrix.replace_values(values)
    return matrix


def impute_disconnected(matrix: Matrix) -> Matrix:
    """Return ``matrix`` with every missing pair imputed, even if it is disconnected.

    A pair is unreachable if no object has an observed dissimilarity to both of its objects, as in
    separate components of a graph. Such pairs are set to a large value first.
    """
    if not matrix.n_missing_pairs:
        return matrix
    adjacency = np.isfinite(matrix.values).astype(np.float32)
    is_unreachable = adjacency @ adjacency == 0
    fill_value = UNREACHABLE_FACTOR * np.nanmax(matrix.values)
    return impute_missing(
        matrix.replace_values(np.where(is_unreachable, fill_value, matrix.values))
    )


def _decompose_inner_products(squares: np.ndarray) -> _Eigendecomposition:
    """Return the eigendecomposition of B, the double-centred ``squares``."""
    eigenvalues, eigenvectors = np.linalg.eigh(double_centre(squares))
    # Centring makes the estimates invariant to a constant added to b.
    return _Eigendecomposition(eigenvalues, eigenvectors - eigenvectors.mean(axis=0))


def _compute_ridge_inverse(decomposition: _Eigendecomposition, ridge: float) -> np.ndarray:
    """Return the regularised inverse of B, using absolute eigenvalues as some may be negative."""
    eigenvalues, eigenvectors = decomposition
    regularised = np.abs(eigenvalues) + ridge * abs(eigenvalues[0]) + MIN_EIGENVALUE
    return eigenvectors / regularised @ eigenvectors.T


def _select_ridge(squares: np.ndarray) -> float:
    """Return the ridge that best predicts each entry of held-out rows from their other entries."""
    is_held_out = np.arange(len(squares)) % RIDGE_HOLDOUT_STRIDE == 0
    training_squares = squares[~is_held_out][:, ~is_held_out]
    decomposition = _decompose_inner_products(training_squares)
    b = (training_squares.mean(axis=0) - squares[is_held_out][:, ~is_held_out]) / 2

    def compute_leave_one_out_error(ridge: float) -> float:
        """Return the mean squared error of predicting each held-out inner product from the rest."""
        B_inverse = _compute_ridge_inverse(decomposition, ridge)
        return np.mean((b @ B_inverse / B_inverse.diagonal()) ** 2)

    return min(RIDGE_CANDIDATES, key=compute_leave_one_out_error)

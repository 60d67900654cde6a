"""Truncated hat matrices, and the score ``A P B'`` of two of them in quadratic time.

Row i of a hat matrix holds the weights with which the other objects predict object i. The score
measures whether the objects that predict i are paired with those that predict j. If i is paired
with j, then j's previous partner is paired with i's. That pair's term ``(AP)_ij (PB')_ij`` is
added, or a new pair would have one term fewer than a current one.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from jofc._numerics.sparse import SparseTable, add_sparse_product
from jofc.joint.kernels import Eigenpairs
from jofc.partners.candidates import iter_row_blocks
from jofc.partners.scores import MIN_HAT_ROW_NORM, MIN_LEVERAGE_COMPLEMENT, RowScorer

SPARSE_HAT_ROW_ENTRIES = 60  # on average
MAX_QUANTILE_ROWS = 250  # from which the threshold for an entry is estimated


@dataclass(frozen=True, eq=False)
class LowRankHat:
    """The matrix ``left @ right.T`` without its diagonal."""

    left: np.ndarray
    right: np.ndarray
    diagonal: np.ndarray  # of left @ right.T
    # Leaving out object c would add H_jc * H_cl * removal_factors[c] to entry (j, l).
    removal_factors: np.ndarray

    def __matmul__(self, table: np.ndarray) -> np.ndarray:
        """Return this matrix times ``table``."""
        product = self.left @ (self.right.T @ table)
        product -= self.diagonal[:, None] * table
        return product

    def toarray(self) -> np.ndarray:
        """Return the dense matrix, as the method of this name does for a sparse one."""
        H = self.left @ self.right.T
        np.fill_diagonal(H, 0)
        return H


def make_low_rank_hat(eigenpairs: Eigenpairs, ridge: float) -> LowRankHat:
    """Return the damped hat matrix ``K (K + ridge I)^-1`` of the kernel with these eigenpairs.

    Each diagonal entry is distributed over the rest of its row, which thus still sums to 0.
    """
    eigenvalues, eigenvectors = eigenpairs
    n = len(eigenvectors)
    tail = _compute_tail_eigenvalue(eigenpairs)
    weighted = eigenvectors * _compute_shrinkage(eigenvalues, tail, ridge)
    leverages = np.vecdot(weighted, eigenvectors)
    squared_norms = np.vecdot(weighted, weighted) - leverages**2 * (n / (n - 1))
    damping = _compute_damping(squared_norms)[:, None]
    left = np.column_stack([weighted, leverages / (n - 1)]) * damping
    right = np.column_stack([eigenvectors, np.ones(n, np.float32)]) * damping
    leverage_complements = np.maximum(ridge / (tail + ridge) - leverages, MIN_LEVERAGE_COMPLEMENT)
    removal_factors = np.sqrt(squared_norms.clip(0)) / leverage_complements  # by Sherman-Morrison
    return LowRankHat(left, right, np.vecdot(left, right), removal_factors)


def make_sparse_hat(kernel: np.ndarray, eigenpairs: Eigenpairs, ridge: float) -> csr_array:
    """Return the largest entries of the damped hat matrix. It overwrites ``kernel``.

    Outside the leading ``eigenpairs``, the hat matrix is approximated by a multiple of ``kernel``:
    its linearisation at the mean of the remaining eigenvalues.
    """
    eigenvalues, eigenvectors = eigenpairs
    n = len(kernel)
    tail = _compute_tail_eigenvalue(eigenpairs)
    slope = ridge / (tail + ridge) ** 2
    residuals = _compute_shrinkage(eigenvalues, tail, ridge) - slope * (eigenvalues - tail)
    H = kernel
    H *= slope
    for block in iter_row_blocks(n):
        H[block] += (eigenvectors[block] * residuals) @ eigenvectors.T
    H += (H.diagonal() / (n - 1))[:, None]
    np.fill_diagonal(H, 0)
    damping = _compute_damping(np.vecdot(H, H))
    H *= damping[:, None]
    H *= damping

    # One threshold serves all rows, because a hub of a graph needs an entry for each of its links.
    sample = np.abs(H[:: n // MAX_QUANTILE_ROWS + 1])
    threshold = np.quantile(sample, max(1 - SPARSE_HAT_ROW_ENTRIES / n, 0))
    rows, columns = np.nonzero((threshold < H) | (-threshold > H))
    return csr_array((H[rows, columns], (rows, columns)), H.shape)


def _compute_tail_eigenvalue(eigenpairs: Eigenpairs) -> float:
    """Return the mean of the other eigenvalues of a kernel whose mean eigenvalue is 1."""
    n, rank = eigenpairs.vectors.shape
    return float(max(n - eigenpairs.values.sum(), 0) / max(n - rank, 1))


def _compute_shrinkage(eigenvalues: np.ndarray, tail: float, ridge: float) -> np.ndarray:
    """Return the hat matrix's eigenvalues, minus the one that corresponds to ``tail``.

    That subtracts a multiple of the identity matrix, which only changes the unused diagonal. It
    makes the omitted eigenvalues about 0, and so the truncation more accurate.
    """
    return eigenvalues / (eigenvalues + ridge) - tail / (tail + ridge)


def _compute_damping(squared_norms: np.ndarray) -> np.ndarray:
    """Return the inverse square root of each row norm, or 0 for a negligible row.

    Multiplying entry (i, j) of a hat matrix by factors i and j reduces the influence of hubs.
    """
    return np.where(squared_norms > MIN_HAT_ROW_NORM**2, squared_norms, np.inf) ** -0.25


@dataclass(frozen=True, eq=False)
class LowRankHatScore:
    """The score of two low-rank hat matrices, which suit smooth kernels."""

    A: LowRankHat
    B: LowRankHat

    def __call__(self, P: csr_array, columns: np.ndarray) -> RowScorer:
        """Return a function that scores rows against ``columns``, given the pairing ``P``."""
        A = self.A
        B = self.B
        column_left = B.left[columns]
        column_diagonal = B.diagonal[columns]
        pairs = SparseTable.from_csr(P)
        column_P = pairs.select_columns(columns)
        paired_A = column_P.T @ A.right
        paired_B = pairs @ B.right
        predicted_B = A @ paired_B

        # A decoy is scored as if its partner were absent. Otherwise that partner would take the
        # weights of its own near neighbours, which would then seem unlike the decoy.
        is_fixed = ~np.isin(pairs.columns, columns)
        fixed_rows = pairs.rows[is_fixed]
        partners = pairs.columns[is_fixed]
        partner_scores = np.vecdot(predicted_B[fixed_rows], B.left[partners])
        corrections = partner_scores * B.removal_factors[partners]
        predicted_B[fixed_rows] += corrections[:, None] * B.right[partners]

        def score_rows(rows: np.ndarray) -> np.ndarray:
            """Return the scores of ``rows`` against ``columns``."""
            selected = column_P.select_rows(rows)
            AP = A.left[rows] @ paired_A.T
            AP[selected.coords] -= A.diagonal[rows[selected.rows]] * selected.values
            table = paired_B[rows] @ column_left.T  # P B'
            table[selected.coords] -= column_diagonal[selected.columns] * selected.values
            table -= column_diagonal  # removes the diagonal of B from A P B'
            table *= AP
            table += predicted_B[rows] @ column_left.T
            return table

        return score_rows


@dataclass(frozen=True, eq=False)
class SparseHatScore:
    """The score of two sparse hat matrices, which suit a narrow kernel."""

    A: csr_array
    B: csr_array

    def __call__(self, P: csr_array, columns: np.ndarray) -> RowScorer:
        """Return a function that scores rows against ``columns``, given the pairing ``P``."""
        B_transposed = self.B[columns].T.tocsr()
        pairs = SparseTable.from_csr(P)

        def score_rows(rows: np.ndarray) -> np.ndarray:
            """Return the scores of ``rows`` against ``columns``."""
            AP = _multiply_by_sparse(self.A[rows].toarray(), P)
            table = _multiply_by_sparse(pairs.select_rows(rows).toarray(), B_transposed)
            table *= AP.take(columns, axis=1)
            table += _multiply_by_sparse(AP, B_transposed)
            return table

        return score_rows


def _multiply_by_sparse(table: np.ndarray, M: csr_array) -> np.ndarray:
    """Return ``table @ M``, in a time proportional to the nonzero entries of ``table``."""
    out = np.zeros((len(table), M.shape[1]), np.float32)
    add_sparse_product(table, M.indptr.astype(np.int64), M.indices.astype(np.int64), M.data, out)
    return out

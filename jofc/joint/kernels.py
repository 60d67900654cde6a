"""Kernels of dissimilarities, their centring and their eigenpairs, for `CCA` and `partners`.

Every function computes in the precision of its input: float64 for `CCA`, float32 for `partners`.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike


class Eigenpairs(NamedTuple):
    """Eigenvalues in ascending order, and the eigenvector of each in a column."""

    values: np.ndarray
    vectors: np.ndarray


def compute_kernel(D: np.ndarray, gamma: float | None) -> np.ndarray:
    """Return the kernel ``exp(-gamma * D)``, or the linear kernel ``-D**2 / 2`` for None."""
    if gamma is None:
        kernel = np.square(D)
        kernel /= -2
        return kernel
    kernel = -gamma * D
    return np.exp(kernel, out=kernel)


def center_kernel(kernel: np.ndarray, groups: np.ndarray) -> None:
    """Double-centre an (n, m) kernel in place, within each group of objects.

    The columns are the first m of the n objects, and only those enter the means. ``groups`` holds
    the group index of each of the n objects.
    """
    m = kernel.shape[1]
    averaging = make_averaging_matrix(groups[:m], kernel.dtype)
    kernel -= (averaging.T @ kernel[:m])[groups]
    kernel -= (kernel @ averaging).take(groups[:m], axis=1)


def make_averaging_matrix(groups: np.ndarray, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return the matrix M for which ``table @ M`` averages the columns within each group."""
    indicators = np.eye(groups.max() + 1, dtype=dtype)[groups]
    return indicators / indicators.sum(axis=0)


def compute_positive_eigenpairs(kernel: np.ndarray, rtol: float) -> Eigenpairs:
    """Return the eigenpairs of a square kernel with eigenvalues above ``rtol`` times the largest.

    The other eigenvalues are rounding error, or come from non-Euclidean dissimilarities.
    """
    if kernel.dtype == np.float32:  # NumPy would convert it to float64
        values, vectors = scipy.linalg.eigh(kernel, driver="evd")
    else:  # NumPy releases the GIL, and SciPy does not
        values, vectors = np.linalg.eigh(kernel)
    is_positive = values > rtol * values[-1]
    return Eigenpairs(values[is_positive], vectors[:, is_positive])


def compute_leading_eigenpairs(
    kernel: np.ndarray, rank: int, n_iter: int, rtol: float, rng: np.random.Generator
) -> Eigenpairs:
    """Like `compute_positive_eigenpairs`, among about the ``rank`` largest in magnitude.

    This is randomised subspace iteration (Halko, Martinsson and Tropp, 2011) with ``n_iter``
    iterations. Its cost is quadratic in the kernel's size. Up to a size of ``rank`` it is exact.
    """
    n = len(kernel)
    basis = rng.standard_normal((n, min(rank, n)), kernel.dtype)
    for _ in range(n_iter):
        basis, _ = scipy.linalg.qr(kernel @ basis, mode="economic")
    values, coefficients = compute_positive_eigenpairs(basis.T @ (kernel @ basis), rtol)
    return Eigenpairs(values, basis @ coefficients)

"""Numerics of classical scaling: double centring, Lanczos iteration and Gower's projection.

S is the n by n matrix of squared dissimilarities at unit scale, J is the centring matrix, and
B = -J S J / 2 is the matrix of inner products.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np
from scipy.linalg import lapack

from jofc._numerics import (
    compile_by_dtype,
    compile_kernel,
    compute_dot,
    make_array_type,
    make_readonly_array_type,
    register_inline,
)
from jofc._numerics.strips import (
    NOT_PACKED,
    STRIP_ROWS,
    allocate_buffers,
    fill_triangle_strip,
    find_aligned_index,
    get_strip_slice,
    pad_width,
)
from jofc._numerics.threads import split_row_blocks, starmap_threads

MatrixVectorProduct = Callable[[np.ndarray], np.ndarray]

LANCZOS_MAX_ITER = 300  # plus LANCZOS_ITER_PER_EIGENPAIR for each eigenpair requested
LANCZOS_ITER_PER_EIGENPAIR = 4
BREAKDOWN_RTOL = 1e-13  # relative to n: the trace of B is about n / 2
REPEATED_EIGENVALUE_RTOL = 1e-9  # relative to the largest eigenvalue
RESIDUAL_SAFETY_FACTOR = 30  # residual norms by which a Ritz value is assumed able to increase


class Eigenpairs(NamedTuple):
    """Eigenvalues in ascending order, and their eigenvectors."""

    eigenvalues: np.ndarray  # (k,)
    eigenvectors: np.ndarray  # (n, k)


class _RitzPairs(NamedTuple):
    """The approximate eigenpairs from one Lanczos sequence, in ascending order."""

    values: np.ndarray  # (k,)
    vectors: np.ndarray  # (k, n)
    had_breakdown: bool  # whether the sequence reached an invariant subspace and was restarted


def run_lanczos(
    multiply: MatrixVectorProduct, n: int, d: int, tol: float, check_repeated: bool
) -> Eigenpairs:
    """Return the ``d`` largest eigenpairs of B, where ``multiply(vector)`` is ``S @ vector``.

    With ``check_repeated``, it searches for further copies of repeated eigenvalues. It raises
    ``LinAlgError`` if it does not converge, as when the d-th eigenvalue is in a dense cluster.
    """
    rng = np.random.default_rng(0)  # the result does not depend on the seed, to within tol
    constant_vector = np.full((1, n), n**-0.5)  # orthogonalising against it applies J
    values, vectors, had_breakdown = _run_sequence(multiply, constant_vector, d, tol, rng)

    # One Krylov sequence finds only one copy of a repeated eigenvalue, so deflate and search again.
    while check_repeated or had_breakdown:
        deflated_vectors = np.vstack([constant_vector, vectors])
        threshold = values[0] + REPEATED_EIGENVALUE_RTOL * values[-1]
        candidate = _run_sequence(multiply, deflated_vectors, 1, tol, rng, threshold)
        if candidate.values[0] <= threshold:
            break
        values = np.r_[values, candidate.values]
        largest_indices = np.argsort(values)[1:]
        values = values[largest_indices]
        vectors = np.vstack([vectors, candidate.vectors])[largest_indices]
    return Eigenpairs(values, vectors.T)


def _run_sequence(
    multiply: MatrixVectorProduct,
    deflated_vectors: np.ndarray,
    k: int,
    tol: float,
    rng: np.random.Generator,
    threshold: float = -np.inf,
) -> _RitzPairs:
    """Return the ``k`` largest eigenpairs of B orthogonal to the rows of ``deflated_vectors``.

    It stops early, unconverged, once the largest eigenvalue is clearly below ``threshold``. It only
    needs products with S, so no squared copy of the matrix is made. ARPACK could replace it, but at
    a few hundred objects its overhead is a third of the time of a fit.
    """
    n_deflated, n = deflated_vectors.shape
    max_iter = min(n - n_deflated - 1, LANCZOS_MAX_ITER + LANCZOS_ITER_PER_EIGENPAIR * k)
    basis = np.empty((n_deflated + max_iter + 1, n))
    basis[:n_deflated] = deflated_vectors
    _extend_basis(basis, n_deflated, rng.standard_normal(n))

    # B in the Lanczos basis is tridiagonal. Its leading m by m block is known after m iterations.
    diagonal = np.empty(max_iter)
    off_diagonal = np.empty(max_iter)
    had_breakdown = False
    next_check = k + 3
    for m in range(1, max_iter + 1):
        basis_size = n_deflated + m
        # A view left in the queue of the thread pool would keep all of `basis` in memory.
        last_vector = basis[basis_size - 1].copy()
        projection, residual_norm = _extend_basis(basis, basis_size, multiply(last_vector))
        diagonal[m - 1] = -projection / 2
        off_diagonal[m - 1] = -residual_norm / 2
        if residual_norm < BREAKDOWN_RTOL * n:  # only rounding error is left: restart at random
            off_diagonal[m - 1] = 0
            had_breakdown = True
            _extend_basis(basis, basis_size, rng.standard_normal(n))
        if m < next_check:
            continue

        next_check += 2 + m // 10
        values, coefficients, _ = lapack.dstevd(diagonal[:m], off_diagonal[: m - 1])
        values = values[-k:]
        coefficients = coefficients[:, -k:]
        residuals = np.abs(off_diagonal[m - 1] * coefficients[-1])
        is_below_threshold = values[-1] + RESIDUAL_SAFETY_FACTOR * residuals[-1] < threshold
        tolerances = tol * (np.abs(values) + n / 100)  # n / 100 is a floor for values near 0
        if is_below_threshold or (residuals <= tolerances).all():
            vectors = coefficients.T @ basis[n_deflated:basis_size]
            return _RitzPairs(values, vectors, had_breakdown)
    raise np.linalg.LinAlgError(f"Lanczos iteration did not converge in {max_iter} iterations.")


@compile_kernel((make_array_type(2), numba.int64, make_array_type(1)))
def _extend_basis(basis: np.ndarray, basis_size: int, vector: np.ndarray) -> tuple[float, float]:
    """Append ``vector``, orthonormalised, to ``basis``; return its two Lanczos coefficients.

    The new row is ``basis[basis_size]``. The coefficients are the components of ``vector`` along
    the previous row and along the new row. ``vector`` is overwritten.
    """
    last_projection = 0.0
    for _ in range(2):  # one Gram-Schmidt pass leaves too much rounding error
        for i in range(basis_size - 1, -1, -1):
            row = basis[i]
            projection = compute_dot(row, vector)
            last_projection += projection if i == basis_size - 1 else 0.0
            for j in range(len(vector)):
                vector[j] -= projection * row[j]
    residual_norm = np.sqrt(compute_dot(vector, vector))
    for j in range(len(vector)):
        basis[basis_size, j] = vector[j] / residual_norm
    return last_projection, residual_norm


def double_centre(squared: np.ndarray) -> np.ndarray:
    """Return ``-J @ squared @ J / 2`` for a symmetric matrix of squared dissimilarities."""
    means = squared.mean(axis=0)
    return (means + means[:, None] - means.mean() - squared) / 2


def multiply_squared(
    values: np.ndarray,
    scale: float,
    fill_value: float,
    packed: np.ndarray | None,
    vector: np.ndarray,
) -> np.ndarray:
    """Return ``(values * scale) ** 2 @ vector`` for symmetric values, with ``fill_value`` for NaN.

    If ``packed`` is a non-empty result of ``pack_matrix``, it is read instead, in float32.
    """
    n = len(values)
    if packed is not None and len(packed):
        work = n * n // 16
    else:
        packed = NOT_PACKED[np.float64]
        work = n * n // 4
    blocks = split_row_blocks(n, work, triangle=True)
    products = np.empty((len(blocks), n))
    jobs = []
    for (start, stop), product in zip(blocks, products, strict=True):
        buffers = allocate_buffers((2 + STRIP_ROWS) * pad_width(n), packed.dtype)
        jobs.append((values, scale, fill_value, packed, vector, start, stop, buffers, product))
    starmap_threads(_multiply_squared_rows[packed.dtype.type], jobs)
    return products.sum(axis=0)


@compile_by_dtype(
    lambda float_type: (
        make_readonly_array_type(2),  # values
        numba.float64,  # scale
        numba.float64,  # fill_value
        float_type[::1],  # packed
        make_readonly_array_type(1),  # vector
        numba.int64,  # start
        numba.int64,  # stop
        float_type[::1],  # buffers
        make_array_type(1),  # out
    )
)
def _multiply_squared_rows(
    values: np.ndarray,
    scale: float,
    fill_value: float,
    packed: np.ndarray,
    vector: np.ndarray,
    start: int,
    stop: int,
    buffers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write to ``out`` the part of ``S @ vector`` from the pairs j < i with ``start <= i < stop``.

    It computes in the dtype of ``packed``, even if that array is empty.
    """
    n = len(values)
    dtype = packed.dtype.type
    max_width = pad_width(n)
    x = buffers[find_aligned_index(buffers) :]
    product = x[max_width:]
    strip_buffer = product[max_width:]
    for j in range(max_width):
        x[j] = vector[j] if j < n else 0
        product[j] = 0

    for i in range(start, stop, STRIP_ROWS):
        width = pad_width(i + STRIP_ROWS)
        strip = strip_buffer[: STRIP_ROWS * width]
        if len(packed):
            strip = packed[get_strip_slice(i)]
        else:
            fill_triangle_strip(strip, values, i, scale, fill_value, 0.0)
        row_1 = strip[width:]
        row_2 = strip[2 * width :]
        row_3 = strip[3 * width :]
        x_0, x_1, x_2, x_3 = x[i], x[i + 1], x[i + 2], x[i + 3]
        sum_0 = sum_1 = sum_2 = sum_3 = dtype(0)
        # S is symmetric, so each entry contributes to both its row and its column.
        for j in range(width):
            s_0 = _square_or_zero(strip[j], dtype)
            s_1 = _square_or_zero(row_1[j], dtype)
            s_2 = _square_or_zero(row_2[j], dtype)
            s_3 = _square_or_zero(row_3[j], dtype)
            sum_0 += s_0 * x[j]
            sum_1 += s_1 * x[j]
            sum_2 += s_2 * x[j]
            sum_3 += s_3 * x[j]
            product[j] += s_0 * x_0 + s_1 * x_1 + s_2 * x_2 + s_3 * x_3
        product[i] += sum_0
        product[i + 1] += sum_1
        product[i + 2] += sum_2
        product[i + 3] += sum_3
    for j in range(n):
        out[j] = product[j]


@register_inline
def _square_or_zero(value: Any, dtype: Any) -> Any:
    """Return the square of ``value``, or 0 for NaN."""
    return value * value if value == value else dtype(0)


@compile_kernel(
    (
        make_readonly_array_type(2),  # rows
        numba.float64,  # scale
        make_readonly_array_type(1),  # mean_squares
        make_readonly_array_type(2),  # pseudo_inverse
    ),
    allocates=True,
)
def compute_gower_projection(
    rows: np.ndarray, scale: float, mean_squares: np.ndarray, pseudo_inverse: np.ndarray
) -> np.ndarray:
    """Return ``pseudo_inverse @ (mean_squares - (row * scale) ** 2) / 2`` for each row.

    The difference is centred over the row's observed entries. Explicit loops replace a matrix
    product, so that the rounding error of a row does not depend on the other rows in its batch.
    """
    m, n = rows.shape
    d = len(pseudo_inverse)
    points = np.empty((m, d))
    differences = np.empty(n)
    for i in range(m):
        row = rows[i]
        observed_sum = 0.0
        n_observed = 0
        for j in range(n):
            differences[j] = mean_squares[j] - (row[j] * scale) ** 2
            observed_sum += differences[j] if row[j] == row[j] else 0.0
            n_observed += row[j] == row[j]
        for j in range(n):
            differences[j] = differences[j] - observed_sum / n_observed if row[j] == row[j] else 0.0
        for k in range(d):
            coefficients = pseudo_inverse[k]
            coordinate = 0.0
            for j in range(n):
                coordinate += coefficients[j] * differences[j]
            points[i, k] = coordinate * n / n_observed / 2
    return points

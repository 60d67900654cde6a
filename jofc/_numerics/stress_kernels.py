"""The compiled loops behind `jofc._numerics.stress`, whose conventions apply here too."""

from typing import Any

import numba
import numpy as np

from jofc._numerics import (
    FASTMATH_FLAGS,
    JIT_OPTIONS,
    compile_by_dtype,
    compile_kernel,
    make_array_type,
    make_readonly_array_type,
    register_inline,
)
from jofc._numerics.strips import (
    STRIP_ROWS,
    allocate_buffers,
    fill_row,
    find_aligned_index,
    get_strip_slice,
    pad_width,
)

# With these flags, a float32 inverse square root is a refined hardware estimate, not a division.
INVERSE_SQRT_OPTIONS = JIT_OPTIONS | {"fastmath": FASTMATH_FLAGS | {"afn", "ninf"}}


def allocate_stress_buffers(anchors: np.ndarray, dtype: Any) -> np.ndarray:
    """Return the workspace that `accumulate_stress` needs for ``anchors``."""
    n, d = anchors.shape
    return allocate_buffers((2 * d + 1 + 3 * STRIP_ROWS) * pad_width(n), dtype)


@compile_by_dtype(
    lambda float_type: (
        make_readonly_array_type(2, "A"),  # anchors
        numba.boolean,  # moments_only
        make_readonly_array_type(2),  # values
        numba.float64,  # scale
        make_readonly_array_type(2),  # weights
        float_type[::1],  # packed_values
        float_type[::1],  # packed_weights
        numba.float64,  # intercept
        numba.float64,  # slope
        numba.boolean,  # triangle
        float_type,  # epsilon
        numba.int64[::1],  # row_indices
        make_readonly_array_type(2, "A"),  # points
        make_array_type(1),  # stress
        make_array_type(2, "A"),  # gradient
        make_array_type(2, "A"),  # anchor_gradient
        float_type[::1],  # buffers
    )
)
def accumulate_stress(
    anchors: np.ndarray,
    moments_only: bool,
    values: np.ndarray,
    scale: float,
    weights: np.ndarray,
    packed_values: np.ndarray,
    packed_weights: np.ndarray,
    intercept: float,
    slope: float,
    triangle: bool,
    epsilon: Any,
    row_indices: np.ndarray,
    points: np.ndarray,
    stress: np.ndarray,
    gradient: np.ndarray,
    anchor_gradient: np.ndarray,
    buffers: np.ndarray,
) -> tuple[float, float, float]:
    """Accumulate raw stress and gradients against ``anchors``; return total stress and moments.

    It adds to ``stress`` and ``gradient`` for each point, and to ``anchor_gradient`` for each
    anchor. An empty array stands for an optional array that is not given.

    Parameters
    ----------
    moments_only : bool
        Compute the two moments instead of the stress, and leave the gradients unchanged.
    values, scale, weights, packed_values, packed_weights, intercept, slope
        The dissimilarities, as in `Target`.
    triangle : bool
        Compare row i only with the anchors j < i. ``stress`` is then not used.
    epsilon : float32 or float64
        Added to squared distances. Its type is the precision of the computation.
    row_indices : array of shape (len(points),)
        The row of ``values`` for each point.
    buffers : array
        The result of `allocate_stress_buffers`.

    Returns
    -------
    total_stress, total_distance, total_product : float
        The raw stress, and the moments: the sums of w * distance and of w * distance * delta.
        Whichever is not computed is 0.
    """
    n, d = anchors.shape
    dtype = type(epsilon)
    max_width = pad_width(n)
    strip_size = STRIP_ROWS * max_width
    delta_buffer = buffers[find_aligned_index(buffers) :]
    weight_buffer = delta_buffer[strip_size:]
    # This holds each pair's squared distance, and then its coefficient in the gradient.
    pair_buffer = weight_buffer[strip_size:]
    # These two are stored axis by axis. The coordinates end with a further axis of zeros.
    anchor_sums = pair_buffer[strip_size:]  # the negative of the anchors' gradient
    anchor_coordinates = anchor_sums[d * max_width :]
    for j in range(strip_size):
        weight_buffer[j] = 1
    for j in range((2 * d + 1) * max_width):
        anchor_sums[j] = 0
    for k in range(d):
        for j in range(n):
            anchor_coordinates[k * max_width + j] = anchors[j, k]

    total_stress = 0.0
    total_distance = 0.0
    total_product = 0.0
    for first_point in range(0, len(row_indices), STRIP_ROWS):
        strip_rows = row_indices[first_point : first_point + STRIP_ROWS]
        strip_points = points[first_point : first_point + STRIP_ROWS]
        width = pad_width(strip_rows[0] + STRIP_ROWS) if triangle else max_width
        # A strip with fewer than four rows has no pairs in the others.
        n_entries = len(strip_rows) * width
        delta_strip = delta_buffer
        weight_strip = weight_buffer
        if len(packed_values):
            delta_strip = packed_values[get_strip_slice(strip_rows[0])]
        if len(packed_weights):
            weight_strip = packed_weights[get_strip_slice(strip_rows[0])]
        for r in range(0 if len(packed_values) else len(strip_rows)):
            i = strip_rows[r]
            n_columns = i if triangle else n
            row = slice(r * width, (r + 1) * width)
            fill_row(delta_strip[row], values[i, :n_columns], scale, np.nan, np.nan)
            if len(weights):
                fill_row(weight_strip[row], weights[i, :n_columns], 1.0, 0.0, 0.0)

        for k in range(0, d, 2):
            x = _get_coordinates(strip_points, k, dtype)
            next_x = _get_coordinates(strip_points, k + 1, dtype)
            y = anchor_coordinates[k * max_width :]
            next_y = y[max_width:]
            if k == 0:
                _add_squared_differences(x, next_x, y, next_y, pair_buffer, width, epsilon)
            else:
                _add_squared_differences(x, next_x, y, next_y, pair_buffer, width, None)

        if moments_only:
            distance_sum, product_sum = _sum_moments(
                delta_strip[:n_entries], weight_strip, pair_buffer, dtype
            )
            total_distance += distance_sum
            total_product += product_sum
            continue

        # One long loop is faster than four short ones, where the rows need no sums of their own.
        segment_size = n_entries if triangle else width
        for r in range(n_entries // segment_size):
            segment = slice(r * segment_size, (r + 1) * segment_size)
            segment_stress = _compute_coefficients(
                delta_strip[segment],
                weight_strip[segment],
                pair_buffer[segment],
                dtype(intercept),
                dtype(slope),
                dtype,
            )
            total_stress += segment_stress
            if not triangle:
                stress[first_point + r] += segment_stress
        for j in range(n_entries, STRIP_ROWS * width):
            pair_buffer[j] = 0

        for k in range(d):
            x = _get_coordinates(strip_points, k, dtype)
            y = anchor_coordinates[k * max_width :]
            column_sums = anchor_sums[k * max_width :]
            if len(anchor_gradient):
                sums = _sum_gradient(x, y, pair_buffer, column_sums, width, dtype)
            else:
                sums = _sum_gradient(x, y, pair_buffer, None, width, dtype)
            for r in range(len(strip_rows)):
                gradient[first_point + r, k] += sums[r]

    for j in range(len(anchor_gradient)):
        for k in range(d):
            anchor_gradient[j, k] -= anchor_sums[k * max_width + j]
    return total_stress, total_distance, total_product


@register_inline
def _get_coordinates(points: np.ndarray, k: int, dtype: Any) -> tuple[Any, ...]:
    """Return coordinate k of four ``points``, or zeros if they have no axis k.

    If there are fewer points, the last is repeated.
    """
    if k == points.shape[1]:
        return dtype(0), dtype(0), dtype(0), dtype(0)
    last = len(points) - 1
    return (
        dtype(points[0, k]),
        dtype(points[min(1, last), k]),
        dtype(points[min(2, last), k]),
        dtype(points[last, k]),
    )


@register_inline
def _add_squared_differences(
    x: Any,
    next_x: Any,
    y: np.ndarray,
    next_y: np.ndarray,
    strip: np.ndarray,
    width: int,
    initial_value: Any,
) -> None:
    """Add ``(x[r] - y[j]) ** 2`` on two axes to entry j of each row r of ``strip``.

    An ``initial_value`` that is not None replaces the old entries; Numba compiles each case
    separately. Taking two axes at once halves the loads and stores.
    """
    row_1 = strip[width:]
    row_2 = strip[2 * width :]
    row_3 = strip[3 * width :]
    for j in range(width):
        if initial_value is None:
            sums = (strip[j], row_1[j], row_2[j], row_3[j])
        else:
            sums = (initial_value, initial_value, initial_value, initial_value)
        y_j = y[j]
        next_y_j = next_y[j]
        strip[j] = sums[0] + (x[0] - y_j) ** 2 + (next_x[0] - next_y_j) ** 2
        row_1[j] = sums[1] + (x[1] - y_j) ** 2 + (next_x[1] - next_y_j) ** 2
        row_2[j] = sums[2] + (x[2] - y_j) ** 2 + (next_x[2] - next_y_j) ** 2
        row_3[j] = sums[3] + (x[3] - y_j) ** 2 + (next_x[3] - next_y_j) ** 2


@numba.extending.register_jitable(forceinline=True, **INVERSE_SQRT_OPTIONS)
def _compute_inverse_sqrt(value: Any, dtype: Any) -> Any:
    """Return ``1 / sqrt(value)``."""
    return dtype(1) / np.sqrt(value)


@register_inline
def _compute_coefficients(
    deltas: np.ndarray,
    weights: np.ndarray,
    pair_values: np.ndarray,
    intercept: Any,
    slope: Any,
    dtype: Any,
) -> Any:
    """Replace squared distances by ``w * (1 - disparity / distance)``, and return the stress."""
    stress = dtype(0)
    for j in range(len(deltas)):
        delta = deltas[j]
        squared_distance = pair_values[j]
        disparity = intercept + slope * delta
        relative_residual = dtype(1) - disparity * _compute_inverse_sqrt(squared_distance, dtype)
        relative_residual = relative_residual if delta == delta else dtype(0)
        coefficient = weights[j] * relative_residual
        pair_values[j] = coefficient
        stress += coefficient * relative_residual * squared_distance
    return stress


@register_inline
def _sum_moments(
    deltas: np.ndarray, weights: np.ndarray, squared_distances: np.ndarray, dtype: Any
) -> tuple[Any, Any]:
    """Return the sums of ``w * distance`` and of ``w * distance * delta``."""
    distance_sum = dtype(0)
    product_sum = dtype(0)
    for j in range(len(deltas)):
        delta = deltas[j]
        is_observed = delta == delta
        distance = squared_distances[j] * _compute_inverse_sqrt(squared_distances[j], dtype)
        weighted_distance = weights[j] * (distance if is_observed else dtype(0))
        distance_sum += weighted_distance
        product_sum += weighted_distance * (delta if is_observed else dtype(0))
    return distance_sum, product_sum


@register_inline
def _sum_gradient(
    x: Any, y: np.ndarray, strip: np.ndarray, column_sums: np.ndarray | None, width: int, dtype: Any
) -> tuple[Any, ...]:
    """Return the row sums of ``strip[r, j] * (x[r] - y[j])``, and add to any ``column_sums``."""
    row_1 = strip[width:]
    row_2 = strip[2 * width :]
    row_3 = strip[3 * width :]
    sum_0 = sum_1 = sum_2 = sum_3 = dtype(0)
    for j in range(width):
        y_j = y[j]
        term_0 = strip[j] * (x[0] - y_j)
        term_1 = row_1[j] * (x[1] - y_j)
        term_2 = row_2[j] * (x[2] - y_j)
        term_3 = row_3[j] * (x[3] - y_j)
        sum_0 += term_0
        sum_1 += term_1
        sum_2 += term_2
        sum_3 += term_3
        if column_sums is not None:
            column_sums[j] += term_0 + term_1 + term_2 + term_3
    return sum_0, sum_1, sum_2, sum_3


@compile_kernel(
    (make_readonly_array_type(2), numba.float64, make_readonly_array_type(2), numba.boolean),
    allocates=True,
)
def sum_rows(
    values: np.ndarray, scale: float, weights: np.ndarray, skip_diagonal: bool
) -> np.ndarray:
    """Return an array whose four rows are the fields of `RowSums`, for ``values * scale``."""
    sums = np.empty((4, len(values)))
    unit_weights = np.ones((1, values.shape[1]))
    for i in range(len(values)):
        row = values[i]
        row_weights = weights[i] if len(weights) else unit_weights[0]
        weight_sum = 0.0
        squared_weight_sum = 0.0
        squared_delta_sum = 0.0
        delta_sum = 0.0
        for j in range(len(row)):
            is_observed = row[j] == row[j]
            is_included = is_observed & ((j != i) | (not skip_diagonal))
            w = row_weights[j] * is_included  # a product and not a branch, so that it vectorises
            delta = row[j] * scale if is_observed else 0.0
            weight_sum += w
            squared_weight_sum += w * w
            squared_delta_sum += w * delta * delta
            delta_sum += w * delta
        sums[0, i] = weight_sum
        sums[1, i] = squared_weight_sum
        sums[2, i] = squared_delta_sum
        sums[3, i] = delta_sum
    return sums


@compile_kernel(
    (
        make_readonly_array_type(4),  # x
        numba.int64[::1],  # problem_indices
        make_readonly_array_type(3),  # curvature
        numba.float64,  # coupling
        make_array_type(1),  # stress
        make_array_type(4),  # gradient
        make_array_type(4),  # step
    )
)
def compute_coupled_step(
    x: np.ndarray,
    problem_indices: np.ndarray,
    curvature: np.ndarray,
    coupling: float,
    stress: np.ndarray,
    gradient: np.ndarray,
    step: np.ndarray,
) -> None:
    """Add the coupling term to ``stress`` and ``gradient``, and write the descent ``step``.

    ``x`` has shape (B, K, m, d). The step of each object solves a K by K system, whose matrix
    ``diag(curvature + K * coupling) - coupling`` is inverted by the Sherman-Morrison formula.
    """
    n_problems, K, m, d = x.shape
    for b in range(n_problems):
        problem_curvature = curvature[problem_indices[b]]
        for i in range(m):
            denominator = 0.0
            for k in range(K):
                denominator += problem_curvature[k, i] / (problem_curvature[k, i] + K * coupling)
            for axis in range(d):
                numerator = 0.0
                for k in range(K):
                    for other_k in range(K):
                        difference = x[b, k, i, axis] - x[b, other_k, i, axis]
                        gradient[b, k, i, axis] += coupling * difference
                        stress[b] += coupling * difference * difference / 2
                    diagonal = problem_curvature[k, i] + K * coupling
                    numerator += gradient[b, k, i, axis] / diagonal
                rank_one_term = K * coupling * numerator / denominator
                for k in range(K):
                    diagonal = problem_curvature[k, i] + K * coupling
                    step[b, k, i, axis] = (gradient[b, k, i, axis] + rank_one_term) / diagonal

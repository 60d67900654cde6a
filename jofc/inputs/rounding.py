"""Decide whether rounding error explains a matrix's asymmetry or its non-zero diagonal."""

import numpy as np

# The relative error allowed for arithmetic. It is that of float32, because a matrix that was
# computed in float32 keeps its errors when it is saved as text or cast to float64.
FLOAT32_RTOL = 1e-5
FLOAT32_MAX_DIGITS = 9  # significant digits that any float32 needs as text

MAX_SAMPLED_ROWS = 32  # rows from which the precision of a matrix is inferred
MAX_DECIMALS = 9  # more decimals than this are not counted
MIN_EXACT_FRACTION = 0.75  # of the values, for a number of decimals to count as their precision

# In coarser data, such as ratings, a difference of one in the last digit is a real asymmetry.
MAX_RELATIVE_DECIMAL_STEP = 0.03  # the last decimal's unit, over the root mean square entry
MIN_SIGNIFICANT_DIGITS = 3


def get_machine_epsilon(dtype: np.dtype) -> float:
    """Return the machine epsilon of a floating-point ``dtype``, and 0 for any other."""
    return float(np.finfo(dtype).eps) if dtype.kind == "f" else 0.0


def is_diagonal_rounding_error(diagonal: np.ndarray, raw_values: np.ndarray, rms: float) -> bool:
    """Return whether ``diagonal`` is zero up to rounding error.

    ``raw_values`` is the matrix as given, and ``rms`` the root mean square of its pairs.
    """
    max_diagonal = np.fmax.reduce(np.abs(diagonal), initial=0)
    if max_diagonal <= FLOAT32_RTOL * rms:
        return True
    # In float32, sqrt(x.x - 2 x.y + y.y) loses half its digits near 0. Integers lose none.
    sample = _sample_positive_entries(raw_values)
    is_small = bool(max_diagonal <= FLOAT32_RTOL**0.5 * rms)
    return is_small and _has_float32_precision(sample) and _count_decimals(sample) > 0


def find_most_asymmetric_pair(
    values: np.ndarray, rms: float, raw_dtype: np.dtype
) -> tuple[int, int] | None:
    """Return the cell (i, j), i < j, with the largest asymmetry that rounding does not explain.

    Returns None if rounding explains every asymmetry. Arithmetic may change a cell by a small
    fraction of its value. Saving as text may then round the two cells of a pair in opposite
    directions, which makes them differ by exactly one in the last digit.

    ``rms`` is the root mean square of the pairs, and ``raw_dtype`` the dtype of the input.
    """
    rtol = max(FLOAT32_RTOL, get_machine_epsilon(raw_dtype))
    sample = _sample_positive_entries(values)
    n_decimals = _count_decimals(sample)
    n_digits = _count_significant_digits(sample)
    decimal_step = 10.0**-n_decimals
    has_fixed_decimals = n_decimals > 0 and decimal_step < MAX_RELATIVE_DECIMAL_STEP * rms
    min_pair_sum = rtol**0.5 * rms or 1

    worst_pair = None
    max_asymmetry = 0.0
    for j in range(1, len(values)):
        row = values[j, :j]
        column = values[:j, j]
        asymmetries = np.abs(row - column)
        pair_minima = np.minimum(row, column)
        # The square root amplifies an error in a squared distance as the distance approaches 0.
        amplification = rms / np.maximum(row + column, min_pair_sum)
        tolerances = rtol * np.maximum(pair_minima, rms * np.maximum(amplification, 1))
        is_unexplained = asymmetries > tolerances
        if has_fixed_decimals:  # as saved by "%.3f"
            is_unexplained &= np.abs(asymmetries - decimal_step) > tolerances
        if n_digits >= MIN_SIGNIFICANT_DIGITS:  # as saved by "%.4g"
            digit_steps = _floor_to_power_of_ten(pair_minima) * 10.0 ** (1 - n_digits)
            is_unexplained &= np.abs(asymmetries - digit_steps) > tolerances
        i = int(np.argmax(np.where(is_unexplained, asymmetries, 0)))
        if is_unexplained[i] and asymmetries[i] > max_asymmetry:
            worst_pair = (i, j)
            max_asymmetry = asymmetries[i]
    return worst_pair


def _sample_positive_entries(values: np.ndarray) -> np.ndarray:
    """Return the positive, finite entries of up to MAX_SAMPLED_ROWS evenly spaced rows."""
    stride = len(values) // MAX_SAMPLED_ROWS + 1
    rows = values[::stride].astype(np.float64)
    return rows[(rows > 0) & (rows < np.inf)]


def _has_float32_precision(values: np.ndarray) -> bool:
    """Return whether ``values`` can be float32 numbers, cast to float64 or saved as text."""
    with np.errstate(over="ignore"):
        are_exact = bool((values == values.astype(np.float32)).all())
        return are_exact or _count_significant_digits(values) <= FLOAT32_MAX_DIGITS


def _floor_to_power_of_ten(values: np.ndarray) -> np.ndarray:
    """Return the largest power of ten that does not exceed each value."""
    return 10.0 ** np.floor(np.log10(np.maximum(values, 1e-300)))


def _count_significant_digits(values: np.ndarray) -> int:
    """Return the number of significant digits that represents most of ``values`` exactly."""
    mantissas = values / _floor_to_power_of_ten(values)
    return _count_decimals(mantissas) + 1


def _count_decimals(values: np.ndarray) -> int:
    """Return the number of decimals that represents most of ``values`` exactly."""
    for n_decimals in range(MAX_DECIMALS):
        is_exact = np.isclose(values.round(n_decimals), values, rtol=1e-12, atol=0)
        if is_exact.sum() >= MIN_EXACT_FRACTION * len(values):
            return n_decimals
    return MAX_DECIMALS

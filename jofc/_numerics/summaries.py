"""Summary statistics of plain arrays: ranks, NaN-aware means and one-pass matrix statistics."""

from typing import NamedTuple

import numba
import numpy as np
from scipy.special import ndtri

from jofc._numerics import compile_kernel, make_array_type, make_readonly_array_type
from jofc._numerics.threads import split_row_blocks, starmap_threads

CACHE_LINE_LENGTH = 8  # float64 values in one cache line


def get_even_indices(length: int, max_count: int) -> np.ndarray:
    """Return at most ``max_count`` evenly spaced indices into ``range(length)``."""
    return np.linspace(0, length - 1, min(length, max_count)).astype(int)


def compute_observed_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of the non-NaN entries along the last axis, or 0 where there are none."""
    is_observed = values == values
    sums = values.sum(axis=-1, where=is_observed)
    return sums / np.maximum(np.count_nonzero(is_observed, axis=-1), 1)


def count_below(sorted_sample: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the number of entries of ``sorted_sample`` below each value. A tie counts as 1/2."""
    # One expression, so that NumPy reuses the temporary arrays.
    return (
        sorted_sample.searchsorted(values, "left") + sorted_sample.searchsorted(values, "right")
    ) / 2


def compute_normal_scores(sorted_sample: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the rank of each value in ``sorted_sample``, as a standard normal quantile."""
    return ndtri((count_below(sorted_sample, values) + 0.5) / (len(sorted_sample) + 1))


class MatrixStatistics(NamedTuple):
    """Statistics of the off-diagonal pairs of a square matrix, for input validation."""

    rms: float  # root mean square of the observed pairs
    mean: float  # mean of the observed pairs
    n_missing_pairs: int  # whose two entries are both NaN
    max_asymmetry: float  # maximum absolute difference between the two entries of a pair
    n_invalid_pairs: int  # with a negative or infinite entry, or with exactly one NaN


def compute_matrix_statistics(values: np.ndarray) -> MatrixStatistics:
    """Return the RMS, mean, asymmetry, and missing and invalid pair counts of square ``values``."""
    n = len(values)
    n_pairs = n * (n - 1) // 2

    # Dividing by the maximum of a few rows keeps the squares from overflowing or underflowing.
    sample_max = np.fmax.reduce(values[:: n // 8 + 1], axis=None, initial=0.0)
    unit = float(sample_max) if 0 < sample_max < np.inf else 1.0

    blocks = split_row_blocks(n, n_pairs, triangle=True)
    jobs = [
        (values, 1 / unit, start, stop, np.empty((CACHE_LINE_LENGTH, stop)))
        for start, stop in blocks
    ]
    block_results = starmap_threads(_summarize_rows, jobs)
    sums, square_sums, missing_counts, asymmetries, invalid_counts = zip(
        *block_results, strict=True
    )
    n_missing = sum(missing_counts)
    n_observed = max(n_pairs - n_missing, 1)
    return MatrixStatistics(
        rms=unit * (sum(square_sums) / n_observed) ** 0.5,
        mean=unit * sum(sums) / n_observed,
        n_missing_pairs=n_missing,
        max_asymmetry=max(asymmetries),
        n_invalid_pairs=sum(invalid_counts),
    )


@compile_kernel(
    (make_readonly_array_type(2), numba.float64, numba.int64, numba.int64, make_array_type(2))
)
def _summarize_rows(
    values: np.ndarray, scale: float, start: int, stop: int, columns: np.ndarray
) -> tuple[float, float, int, float, int]:
    """Return the sums and counts for `MatrixStatistics` over j < i, ``start <= i < stop``.

    They are the sum and the sum of squares of ``values * scale``, the number of missing pairs, the
    maximum asymmetry, and the number of invalid pairs. ``columns`` is a workspace.
    """
    total = 0.0
    square_total = 0.0
    n_missing = 0
    max_asymmetry = 0.0
    n_invalid = 0
    for first_row in range(start, stop, CACHE_LINE_LENGTH):
        # Transpose the matching columns together, so that every cache line read is fully used.
        n_rows = min(CACHE_LINE_LENGTH, stop - first_row)
        for j in range(first_row + n_rows):
            segment = values[j, first_row:]
            for i in range(n_rows):
                columns[i, j] = segment[i]

        for i in range(n_rows):
            row = values[first_row + i]
            column = columns[i]
            n_above_max = 0
            for j in range(first_row + i):
                lower = row[j]
                upper = column[j]
                is_missing = (lower != lower) & (upper != upper)
                is_valid = (lower >= 0) & (upper >= 0) & (lower + upper < np.inf)
                n_missing += is_missing
                n_invalid += not (is_missing | is_valid)
                n_above_max += abs(lower - upper) > max_asymmetry
                scaled = 0.0 if is_missing else lower * scale
                total += scaled
                square_total += scaled * scaled
            if n_above_max:  # a separate loop, so that the one above vectorises
                for j in range(first_row + i):
                    max_asymmetry = max(max_asymmetry, abs(row[j] - column[j]))
    return total, square_total, n_missing, max_asymmetry, n_invalid

"""Sums over the columns of two tables, for every pair of rows, that skip missing values.

SciPy's ``cdist`` cannot skip them.
"""

from enum import IntEnum
from typing import NamedTuple

import numba
import numpy as np

from jofc._numerics import (
    compile_kernel,
    make_array_type,
    make_readonly_array_type,
    register_inline,
)
from jofc._numerics.threads import split_row_blocks, starmap_threads

COLUMN_BLOCK_SIZE = 512  # with ROW_BLOCK_SIZE, the part of Y that stays in the cache
ROW_BLOCK_SIZE = 64


class Term(IntEnum):
    """What one column contributes to a pair of rows with the values x and y."""

    ABSOLUTE = 0  # |x - y|
    SQUARED = 1  # (x - y) ** 2
    RELATIVE = 2  # |x - y| / (|x| + |y|), where 0 / 0 is missing
    UNEQUAL = 3  # 1 if x != y
    MAXIMUM = 4  # |x - y|, of which the maximum is taken in place of the sum


class TermSums(NamedTuple):
    """For each of (m, n) pairs of rows, the sum of the observed terms and their number."""

    totals: np.ndarray
    counts: np.ndarray


def sum_terms(X: np.ndarray, Y: np.ndarray, term: Term) -> TermSums:
    """Sum ``term`` over the columns, for each row of ``X`` (m, p) with each row of ``Y`` (n, p)."""
    is_symmetric = X is Y
    Y = np.ascontiguousarray(Y)
    X = Y if is_symmetric else np.ascontiguousarray(X)
    sums = TermSums(np.zeros((len(X), len(Y))), np.zeros((len(X), len(Y))))
    row_blocks = split_row_blocks(len(X), len(X) * Y.size, is_symmetric)
    jobs = [(X, Y, int(term), is_symmetric, *rows, *sums) for rows in row_blocks]
    starmap_threads(_accumulate_terms, jobs)
    if is_symmetric:
        for triangle in sums:
            triangle += np.tril(triangle, -1).T
    return sums


@register_inline
def _sum_observed(x: np.ndarray, y: np.ndarray, term: int) -> tuple[float, int]:
    """Return the sum of the terms of two rows that are not NaN, and their number."""
    total = 0.0
    count = 0
    for k in range(len(x)):
        value = abs(x[k] - y[k])
        if term == Term.SQUARED.value:
            value *= value
        elif term == Term.RELATIVE.value:
            value /= abs(x[k]) + abs(y[k])
        count += value >= 0
        if term == Term.UNEQUAL.value:
            total += value > 0
        else:
            total += value if value > 0 else 0.0
    return total, count


@register_inline
def _reduce_terms(x: np.ndarray, y: np.ndarray, term: int) -> tuple[float, int]:
    """Return the sum or maximum of the observed terms of two rows, and the number of those."""
    # With a constant term, each call compiles to a vectorised loop without branches.
    if term == Term.ABSOLUTE.value:
        return _sum_observed(x, y, Term.ABSOLUTE.value)
    if term == Term.SQUARED.value:
        return _sum_observed(x, y, Term.SQUARED.value)
    if term == Term.RELATIVE.value:
        return _sum_observed(x, y, Term.RELATIVE.value)
    if term == Term.UNEQUAL.value:
        return _sum_observed(x, y, Term.UNEQUAL.value)
    maximum = 0.0
    count = 0
    for k in range(len(x)):
        difference = abs(x[k] - y[k])
        count += difference >= 0
        if difference > maximum:
            maximum = difference
    return maximum, count


@compile_kernel(
    (make_readonly_array_type(2), make_readonly_array_type(2), numba.int64, numba.boolean)
    + (numba.int64, numba.int64, make_array_type(2), make_array_type(2))
)
def _accumulate_terms(
    X: np.ndarray,
    Y: np.ndarray,
    term: int,
    is_symmetric: bool,
    start_row: int,
    stop_row: int,
    totals: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Add each pair's terms to ``totals`` and their number to ``counts``, for these rows of X.

    If ``is_symmetric``, only the pairs up to the diagonal are computed.
    """
    for start_column in range(0, X.shape[1], COLUMN_BLOCK_SIZE):
        stop_column = start_column + COLUMN_BLOCK_SIZE
        for block_start in range(0, len(Y), ROW_BLOCK_SIZE):
            for i in range(start_row, stop_row):
                x = X[i][start_column:stop_column]
                block_stop = min(block_start + ROW_BLOCK_SIZE, i + 1 if is_symmetric else len(Y))
                for j in range(block_start, block_stop):
                    total, count = _reduce_terms(x, Y[j][start_column:stop_column], term)
                    counts[i, j] += count
                    if term == Term.MAXIMUM:
                        totals[i, j] = max(totals[i, j], total)
                    else:
                        totals[i, j] += total

"""The memory layout of the vectorised kernels, which process a strip of four rows at a time.

A strip is a flat array of four rows of equal width, padded to whole vectors. A packed
matrix is all the strips below the diagonal, one after another, in float32.
"""

from typing import Any

import numba
import numpy as np

from jofc._numerics import compile_kernel, make_readonly_array_type, register_inline
from jofc._numerics.threads import split_row_blocks, starmap_threads

STRIP_ROWS = 4  # each column that is loaded serves this many rows
WIDTH_MULTIPLE = 8  # of a strip, so that no vectorised loop has a scalar remainder
STRIPS_PER_BAND = WIDTH_MULTIPLE // STRIP_ROWS  # consecutive packed strips of equal width
CACHE_LINE_BYTES = 64
# The numbers of objects for which a packed copy is worth its time and its memory.
MIN_FLOAT32_SIZE = 120
MAX_PACKED_SIZE = 5000
NOT_PACKED = {dtype: np.zeros(0, dtype) for dtype in (np.float32, np.float64)}


def pack_matrix(values: np.ndarray, scale: float, padding: float = np.nan) -> np.ndarray:
    """Return ``values * scale`` packed, at a quarter of its size, or else an empty array.

    ``padding`` also replaces NaN.
    """
    n = len(values)
    if not MIN_FLOAT32_SIZE <= n <= MAX_PACKED_SIZE:
        return NOT_PACKED[np.float32]
    size = _get_offset(pad_width(n))
    buffer = allocate_buffers(size, np.float32)
    packed = buffer[find_aligned_index(buffer) :][:size]
    blocks = split_row_blocks(n, n * n // 2, triangle=True)
    starmap_threads(
        _pack_rows, [(values, scale, padding, packed, start, stop) for start, stop in blocks]
    )
    return packed


@register_inline
def pad_width(n_columns: int) -> int:
    """Return ``n_columns`` rounded up to a multiple of WIDTH_MULTIPLE."""
    return (n_columns + WIDTH_MULTIPLE - 1) // WIDTH_MULTIPLE * WIDTH_MULTIPLE


def allocate_buffers(size: int, dtype: Any) -> np.ndarray:
    """Return an uninitialised array with at least ``size`` entries from `find_aligned_index` on."""
    return np.empty(size + CACHE_LINE_BYTES, dtype)


@register_inline
def find_aligned_index(array: np.ndarray) -> np.int64:
    """Return the index of the first entry of ``array`` that starts a cache line."""
    return -np.int64(array.ctypes.data) % CACHE_LINE_BYTES // array.itemsize


@register_inline
def get_strip_slice(first_row: int) -> slice:
    """Return the slice of a packed matrix that holds the strip which starts at ``first_row``."""
    return slice(_get_offset(first_row), _get_offset(first_row + STRIP_ROWS))


@register_inline
def fill_row(
    target: np.ndarray, source: np.ndarray, scale: float, fill_value: float, padding: float
) -> None:
    """Write ``source * scale`` to ``target``, with ``fill_value`` for NaN, and then ``padding``."""
    for j in range(len(source)):
        target[j] = (source[j] if source[j] == source[j] else fill_value) * scale
    remainder = target[len(source) :]
    for j in range(len(remainder)):
        remainder[j] = padding


@register_inline
def fill_triangle_strip(
    strip: np.ndarray,
    values: np.ndarray,
    first_row: int,
    scale: float,
    fill_value: float,
    padding: float,
) -> None:
    """Apply `fill_row` to the entries below the diagonal in four rows of ``values``."""
    width = len(strip) // STRIP_ROWS
    for i in range(first_row, first_row + STRIP_ROWS):
        target = strip[(i - first_row) * width :][:width]
        source = values[i, :i] if i < len(values) else values[0, :0]
        fill_row(target, source, scale, fill_value, padding)


@register_inline
def _get_offset(first_row: int) -> int:
    """Return the index in a packed matrix of the strip that starts at ``first_row``.

    The strips of band b have a width of (b + 1) * WIDTH_MULTIPLE.
    """
    band = first_row // WIDTH_MULTIPLE
    n_earlier_strips_in_band = first_row % WIDTH_MULTIPLE // STRIP_ROWS
    n_units = STRIPS_PER_BAND * band * (band + 1) // 2 + n_earlier_strips_in_band * (band + 1)
    return n_units * STRIP_ROWS * WIDTH_MULTIPLE


@compile_kernel(
    (
        make_readonly_array_type(2),
        numba.float64,
        numba.float64,
        numba.float32[::1],
        numba.int64,
        numba.int64,
    )
)
def _pack_rows(
    values: np.ndarray, scale: float, padding: float, packed: np.ndarray, start: int, stop: int
) -> None:
    """Write the strips of the rows ``start`` to ``stop`` of ``values * scale`` to ``packed``."""
    for first_row in range(start, stop, STRIP_ROWS):
        strip = packed[get_strip_slice(first_row)]
        fill_triangle_strip(strip, values, first_row, scale, padding, padding)

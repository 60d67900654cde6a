"""Classification of the cells of a table that mixes numbers and text, in one pass over its bytes.

Library parsers fall back to Python objects for a whole column once it holds any text.
"""

from enum import IntEnum

import numba
import numpy as np

from jofc._numerics import compile_kernel, make_array_type, register_inline

NEWLINE, SPACE, PLUS, MINUS, POINT, COMMA, ZERO, NINE, LOWER_E, UPPER_E = b"\n +-.,09eE"
READONLY_BYTES = numba.types.Array(numba.uint8, 1, "C", readonly=True)
# An integer of this many digits is exact as a float, and so is a power of ten up to it. Their
# quotient is then the correctly rounded decimal number.
MAX_EXACT_DIGITS = 15
POWERS_OF_TEN = np.array([float(10**power) for power in range(MAX_EXACT_DIGITS + 1)])


class CellKind(IntEnum):
    """What a cell holds. The kinds from INTEGER on are values of a feature."""

    ABSENT = 0  # its line ends before it
    EMPTY = 1
    MISSING = 2  # a marker such as NA
    TEXT = 3
    INTEGER = 4  # a number without a decimal mark
    POINT = 5  # a number with a decimal point
    COMMA = 6  # a number with a decimal comma
    CATEGORY = 7  # text that is a value


@register_inline
def _skip_spaces(text: np.ndarray, position: int) -> int:
    """Return the first index from ``position`` on that is not a space."""
    while text[position] == SPACE:
        position += 1
    return position


@register_inline
def _skip_sign(text: np.ndarray, position: int) -> int:
    """Return the index after the sign at ``position``, if there is one."""
    return position + (text[position] == PLUS or text[position] == MINUS)


@register_inline
def _read_digits(text: np.ndarray, position: int, number: float) -> tuple[int, float]:
    """Return the index after the digits at ``position``, and ``number`` with those appended."""
    while ZERO <= text[position] <= NINE:
        number = 10 * number + (text[position] - ZERO)
        position += 1
    return position, number


@register_inline
def _parse_cell(text: np.ndarray, start: int) -> tuple[int, float, int]:
    """Return the kind of the cell at ``start``, its value, and the index where parsing stopped.

    The value is NaN unless the cell is a number that has few digits and no exponent.
    """
    if text[start] == NEWLINE:
        return CellKind.EMPTY.value, np.nan, start
    kind = CellKind.INTEGER.value
    digits_start = _skip_sign(text, start)
    position, mantissa = _read_digits(text, digits_start, 0.0)
    n_digits = position - digits_start
    n_decimals = 0
    if text[position] == POINT or text[position] == COMMA:
        kind = CellKind.POINT.value if text[position] == POINT else CellKind.COMMA.value
        decimals_start = position + 1
        position, mantissa = _read_digits(text, decimals_start, mantissa)
        n_decimals = position - decimals_start
        n_digits += n_decimals

    value = np.nan
    if n_digits and (text[position] == LOWER_E or text[position] == UPPER_E):
        exponent_start = _skip_sign(text, position + 1)
        position, _ = _read_digits(text, exponent_start, 0.0)
        n_digits = position - exponent_start
    elif n_digits <= MAX_EXACT_DIGITS:
        value = mantissa / POWERS_OF_TEN[n_decimals]
    position = _skip_spaces(text, position)
    if n_digits == 0 or text[position] != NEWLINE:
        return CellKind.TEXT.value, np.nan, position
    return kind, -value if text[start] == MINUS else value, position


@compile_kernel(
    (READONLY_BYTES, numba.int64[::1], make_array_type(2), numba.uint8[:, ::1])
    + (numba.uint8[::1], numba.uint8[::1])
)
def parse_cells(
    text: np.ndarray,
    widths: np.ndarray,
    values: np.ndarray,
    kinds: np.ndarray,
    long_numbers: np.ndarray,
    texts: np.ndarray,
) -> tuple[int, int]:
    """Parse cells into ``values`` and ``kinds``; return the bytes written to the two buffers.

    Each cell of ``text`` ends with a newline, and row i has ``widths[i]`` cells. The cells that are
    left as NaN are copied to the buffers ``long_numbers`` and ``texts``.
    """
    position = 0
    numbers_size = 0
    texts_size = 0
    for row in range(len(widths)):
        for column in range(widths[row]):
            start = _skip_spaces(text, position)
            kind, value, position = _parse_cell(text, start)
            kinds[row, column] = kind
            values[row, column] = value
            while text[position] != NEWLINE:
                position += 1
            position += 1
            if kind == CellKind.TEXT.value:
                for index in range(start, position):
                    texts[texts_size] = text[index]
                    texts_size += 1
            elif kind != CellKind.EMPTY.value and np.isnan(value):
                for index in range(start, position):
                    long_numbers[numbers_size] = POINT if text[index] == COMMA else text[index]
                    numbers_size += 1
        for column in range(widths[row], values.shape[1]):
            kinds[row, column] = CellKind.ABSENT.value
            values[row, column] = np.nan
    return numbers_size, texts_size

"""Conversion of cells to numbers, with a decimal point or a decimal comma."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, batched, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from jofc.io.text import MISSING_MARKERS, DelimitedSource, ParseError, is_text

MAX_SHOWN_CHARACTERS = 40  # of a cell, in a message
# What error messages say after the cell:
NOT_A_NUMBER_REASON = (
    "is not a number. Remove units, percent signs and extra columns; leave a missing value empty."
)
MIXED_MARKS_REASON = (
    "has a comma, but other numbers have a point. Use one decimal mark, and no thousands separator."
)
THOUSANDS_REASON = "may mean thousands. Write 1234, or else 1.2340."

_MIN_LARGE_NUMBER = 1000  # the smallest that can have a thousands separator
_BATCH_SIZE = 200  # Cells records for each call of pandas
_MAX_INSPECTED_CHARACTERS = 2**16  # of a batch, when looking for small integers
# An integer below 1000. Beside one, the mark in 1.234 may be a thousands separator.
_SMALL_INTEGER_PATTERN = re.compile(r"^ *[1-9]\d{0,2} *$", re.M)
THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # its mark may separate thousands
# A number whose point or comma can only be a decimal mark.
_UNAMBIGUOUS_DECIMAL_PATTERN = re.compile(rf"^(?! *{THOUSANDS_PATTERN.pattern} *$).*[.,]", re.M)


class AmbiguousMarkError(ParseError):
    """The point or comma in the numbers may be a decimal mark or a thousands separator."""


class Cells(NamedTuple):
    """Cells that should be numbers: part of one row, or of one column."""

    text: str  # a newline after each cell, because one string is far cheaper than a list
    line_numbers: Sequence[int]  # one for a row; one for each cell for a column
    column_number: int  # of the first cell, counted from 1
    label: str = ""


class Numbers(NamedTuple):
    """The values of one Cells record."""

    values: np.ndarray
    n_filled: int  # without the trailing empty cells, which may be missing values or padding
    line_number: int
    label: str


def read_numbers(records: Iterator[Cells], source: DelimitedSource) -> list[Numbers]:
    """Convert each record to numbers; raise ParseError for text or an ambiguous decimal mark."""
    numbers: list[Numbers] = []
    examples_by_mark: dict[str, str] = {}  # the first cell with a point, and with a comma
    is_mark_decimal = source.is_decimal_mark_known
    has_small_integer = False
    for batch in batched(records, _BATCH_SIZE, strict=False):
        text = "".join(record.text for record in batch)
        numbers += _convert_batch(batch, text)
        for mark in ".,":
            if mark not in examples_by_mark and mark in text:
                examples_by_mark[mark] = _describe_first_cell(batch, mark)
        if not is_mark_decimal:
            is_mark_decimal = bool(examples_by_mark and _UNAMBIGUOUS_DECIMAL_PATTERN.search(text))
            if not has_small_integer:
                prefix = text[:_MAX_INSPECTED_CHARACTERS]
                has_small_integer = bool(_SMALL_INTEGER_PATTERN.search(prefix))

    if len(examples_by_mark) > 1:
        raise ParseError(f"{examples_by_mark[',']} {MIXED_MARKS_REASON}")
    # Files with decimal commas are separated by semicolons.
    has_unexpected_comma = "," in examples_by_mark and source.separator != ";"
    is_ambiguous = not is_mark_decimal and (has_small_integer or has_unexpected_comma)
    if not (examples_by_mark and is_ambiguous):
        return numbers
    # A large number can only be one without a mark, which shows that thousands are not separated.
    if not any(has_large_number(record.values) for record in numbers):
        [example] = examples_by_mark.values()
        raise AmbiguousMarkError(f"{example} {THOUSANDS_REASON}")
    return numbers


def has_large_number(values: np.ndarray) -> bool:
    """Return whether any finite value has four or more digits before its decimal mark."""
    return bool(np.any((values >= _MIN_LARGE_NUMBER) & np.isfinite(values)))


def _convert_batch(batch: Sequence[Cells], text: str) -> Iterator[Numbers]:
    """Yield the numbers of each record in ``batch``, whose concatenated text is ``text``.

    The batch is parsed as one column, so that rows may differ in length and pandas is fastest.
    """
    column = pd.read_csv(
        io.BytesIO(b"value\n" + text.replace(",", ".").encode()),
        na_values=MISSING_MARKERS,
        keep_default_na=False,
        quoting=csv.QUOTE_NONE,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
    )
    values = column["value"].to_numpy()
    offsets = [0, *accumulate(record.text.count("\n") for record in batch)]
    if values.dtype.kind not in "fiu" or len(values) != offsets[-1]:
        values = np.array([_parse_number(*cell) for cell in _iter_cells(batch)])
    for record, (start, end) in zip(batch, pairwise(offsets), strict=True):
        n_filled = 0
        stripped_length = len(record.text.rstrip())
        if stripped_length:
            n_trailing_empty = record.text.count("\n", stripped_length) - 1
            n_filled = end - start - n_trailing_empty
        yield Numbers(values[start:end], n_filled, record.line_numbers[0], record.label)


def _iter_cells(batch: Sequence[Cells]) -> Iterator[tuple[str, int, int]]:
    """Yield the stripped text, line number and column number of each cell in ``batch``."""
    for text, line_numbers, column_number, _ in batch:
        is_row = len(line_numbers) == 1
        for index, cell in enumerate(map(str.strip, text.split("\n")[:-1])):
            if is_row:
                yield cell, line_numbers[0], column_number + index
            else:
                yield cell, line_numbers[index], column_number


def _describe_first_cell(batch: Sequence[Cells], mark: str) -> str:
    """Return the text and location of the first cell that contains ``mark``."""
    return next(
        f"{cell!r} in row {line_number}, column {column_number}"
        for cell, line_number, column_number in _iter_cells(batch)
        if mark in cell
    )


def _parse_number(cell: str, line_number: int, column_number: int) -> float:
    """Return the value of ``cell``, or NaN if it is missing; raise ParseError for other text."""
    if is_text(cell) or "%" in cell:
        raise ParseError(
            f"{cell[:MAX_SHOWN_CHARACTERS]!r} {NOT_A_NUMBER_REASON}",
            line_number,
            column_number,
        )
    return np.nan if cell in MISSING_MARKERS else float(cell.replace(",", "."))

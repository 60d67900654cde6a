"""Conversion of a file or DataFrame to a grid of cells, each classified as a number or text."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import mode
from typing import NamedTuple

import numpy as np
import pandas as pd

from jofc._numerics.cells import CellKind, parse_cells
from jofc._numerics.summaries import get_even_indices
from jofc._numerics.threads import starmap_threads
from jofc.inputs.arrays import canonicalize_nans
from jofc.inputs.labels import has_explicit_labels
from jofc.io.headings import is_label_heading
from jofc.io.text import (
    MISSING_MARKERS,
    N_HEAD_ROWS,
    SEPARATORS,
    DelimitedSource,
    is_fraction,
    is_number,
    is_text,
    join_cells,
    normalize_cell,
)

BATCH_CHARACTERS = 2**20  # text that is converted to numbers at a time
# How much text the separator is inferred from:
INSPECTED_CHARACTERS = 200_000
MIN_INSPECTED_LINES = 7
MAX_INSPECTED_CELLS = 500  # at the end of each line

# Returns the text of the cells in each of the given rows, or columns.
TextGetter = Callable[[Sequence[int]], list[list[str]]]


class _ConvertedCells(NamedTuple):
    """The numeric value and the CellKind of each cell, in two arrays of one shape."""

    values: np.ndarray
    kinds: np.ndarray


@dataclass(frozen=True)
class CellGrid:
    """A rectangle of cells. Code that is written for its rows serves its columns through ``T``."""

    values: np.ndarray  # NaN unless the cell is a number
    kinds: np.ndarray  # a CellKind for each cell
    get_rows: TextGetter
    get_columns: TextGetter
    line_numbers: np.ndarray  # of the file's rows, counted from 1
    separator: str = ""  # empty unless a number's decimal mark may be in doubt
    is_transposed: bool = False
    outer_row_names: tuple[str, ...] = ()  # the first cell of each row in another section

    @property
    def T(self) -> CellGrid:
        """The same cells, with rows and columns exchanged."""
        return replace(
            self,
            values=self.values.T,
            kinds=self.kinds.T,
            get_rows=self.get_columns,
            get_columns=self.get_rows,
            is_transposed=not self.is_transposed,
        )

    def get_row(self, row: int) -> list[str]:
        """Return the text of each cell in one row."""
        return self.get_rows([row])[0]


def parse_grid(source: DelimitedSource, has_categories: bool) -> CellGrid:
    """Split all the lines of ``source`` into cells, and convert those that are numbers.

    ``has_categories`` says that the table may hold no numbers to infer its separator from.
    """
    line_numbers, lines = _read_lines(source)
    separator = infer_table_separator(lines, has_categories)
    middle_line = lines[len(lines) // 2]
    is_quoted = '"' in middle_line
    # From here on, a newline ends each cell. This is in place, so that the text is held only once.
    for index, line in enumerate(lines):
        lines[index] = join_cells(line, separator)
    widths = np.array([line.count("\n") for line in lines], np.int64)
    header_index = _find_cornerless_header(lines, widths, is_quoted)
    if header_index is not None:
        lines[header_index] = "\n" + lines[header_index]
        widths[header_index] += 1

    values, kinds = _convert_in_batches(lines, widths)
    return CellGrid(
        values,
        kinds,
        get_rows=partial(_get_rows, lines, values.shape[1]),
        get_columns=partial(_get_columns, lines),
        line_numbers=np.array(line_numbers),
        separator="" if source.is_decimal_mark_known else separator,
    )


def convert_frame(frame: pd.DataFrame) -> CellGrid:
    """Return the cells of ``frame``, with its column labels in row 0 and its index in column 0."""
    values = np.full((len(frame) + 1, frame.shape[1] + 1), np.nan)
    kinds = np.full(values.shape, CellKind.EMPTY, np.uint8)
    is_numeric = np.array([dtype.kind in "biuf" for dtype in frame.dtypes], dtype=bool)
    numbers = frame.loc[:, is_numeric].to_numpy(float, na_value=np.nan)
    numeric_columns = 1 + np.flatnonzero(is_numeric)
    values[1:, numeric_columns] = canonicalize_nans(numbers)
    kinds[1:, numeric_columns] = np.where(np.isnan(numbers), CellKind.MISSING, CellKind.POINT)
    for column in np.flatnonzero(~is_numeric):
        converted = _convert_column(frame.iloc[:, column])
        values[1:, column + 1] = converted.values
        kinds[1:, column + 1] = converted.kinds
    if has_explicit_labels(frame.columns):
        kinds[0, 1:] = CellKind.TEXT
    if has_explicit_labels(frame.index):
        kinds[1:, 0] = CellKind.TEXT
    corner = str(frame.index.name or "")
    return CellGrid(
        values,
        kinds,
        get_rows=partial(_get_frame_lines, frame, corner, 0),
        get_columns=partial(_get_frame_lines, frame, corner, 1),
        line_numbers=np.arange(1, len(values) + 1),
    )


def infer_table_separator(lines: list[str], has_categories: bool) -> str:
    """Return the first separator that yields many numbers, or else the one that splits most lines.

    The lines are sampled from the whole file, because a preamble may be of any length.
    """
    max_line_length = max(map(len, lines))
    n_lines = np.clip(INSPECTED_CHARACTERS // max_line_length, MIN_INSPECTED_LINES, N_HEAD_ROWS)
    sampled_lines = [lines[index] for index in get_even_indices(len(lines), n_lines)]
    n_split_lines = {}
    n_numeric_characters = {}
    for separator in SEPARATORS:
        rows = (join_cells(line, separator) for line in sampled_lines if separator in line)
        split_rows = [row for row in rows if row.count("\n") > 1]
        n_split_lines[separator] = len(split_rows)
        n_numeric_characters[separator] = _count_numeric_characters(split_rows)
    max_characters = max(n_numeric_characters.values())
    if has_categories or not max_characters:
        return max(n_split_lines, key=n_split_lines.__getitem__)
    return next(
        separator
        for separator in SEPARATORS
        if 2 * n_numeric_characters[separator] >= max_characters
    )


def _read_lines(source: DelimitedSource) -> tuple[list[int], list[str]]:
    """Return the line numbers and the lines of ``source``, with any comment above the first."""
    source.margin = ""  # empty columns are kept, so that column numbers are those of the file
    line_numbers = []
    lines = []
    for line_number, line in source.iter_lines():
        line_numbers.append(line_number)
        lines.append(line)
    comment_line_number = line_numbers[0] - 1
    comment = source.comments.get(comment_line_number)
    if comment:  # NumPy writes its header as a comment
        line_numbers.insert(0, comment_line_number)
        lines.insert(0, comment.lstrip("# "))
    return line_numbers, lines


def _count_numeric_characters(rows: list[str]) -> int:
    """Count the characters of the numbers in those ``rows`` that have the most common width."""
    if not rows:
        return 0
    widths = [row.count("\n") for row in rows]
    table_width = mode(reversed(widths))  # in a tie, the last, since a preamble comes first
    table_rows = (row for row, width in zip(rows, widths, strict=True) if width == table_width)
    cells = (cell for row in table_rows for cell in row.split("\n")[-MAX_INSPECTED_CELLS:])
    return sum(len(cell) for cell in cells if is_number(cell.strip()))


def _find_cornerless_header(lines: list[str], widths: np.ndarray, is_quoted: bool) -> int | None:
    """Return the index of a header that is one cell short, as R's write.table writes it."""
    split_widths = widths[widths > 1].tolist()
    if not split_widths:
        return None
    table_width = mode(reversed(split_widths))
    first_index = int(np.argmax(widths == table_width))
    header_index = first_index - 1
    if header_index < 0 or widths[header_index] != table_width - 1:
        return None
    header = lines[header_index].split("\n")
    body = [line.split("\n")[:-1] for line in lines[first_index : first_index + N_HEAD_ROWS]]
    has_trailing_separator = not any(row[-1].strip() for row in body)
    # Above numbers, "gene" is the corner itself, and the rows have one cell too many.
    has_corner = is_label_heading(header[0]) and not (is_quoted or is_text(body[0][1]))
    if has_trailing_separator or has_corner or any(map(is_fraction, header)):
        return None
    return header_index


def _convert_in_batches(lines: list[str], widths: np.ndarray) -> _ConvertedCells:
    """Return the value and the kind of every cell, converting batches of ``lines`` in threads."""
    values = np.empty((len(lines), int(widths.max())))
    kinds = np.empty(values.shape, np.uint8)
    n_characters = sum(map(len, lines))
    batch_size = max(1, BATCH_CHARACTERS * len(lines) // n_characters)
    batches = [slice(start, start + batch_size) for start in range(0, len(lines), batch_size)]
    jobs = [(lines[rows], widths[rows], values[rows], kinds[rows]) for rows in batches]
    starmap_threads(_convert_lines, jobs)
    return _ConvertedCells(values, kinds)


def _convert_lines(
    lines: list[str], widths: np.ndarray, values: np.ndarray, kinds: np.ndarray
) -> None:
    """Fill ``values`` and ``kinds``, which have a row for each of the ``lines``."""
    encoded = np.frombuffer("".join(lines).encode(), np.uint8)
    long_numbers = np.empty_like(encoded)
    texts = np.empty_like(encoded)
    numbers_size, texts_size = parse_cells(encoded, widths, values, kinds, long_numbers, texts)
    if numbers_size:
        buffer = io.BytesIO(long_numbers[:numbers_size].tobytes())
        column = pd.read_csv(buffer, header=None, dtype=float, na_filter=False)[0]
        is_long_number = (kinds >= CellKind.INTEGER) & np.isnan(values)
        values[is_long_number] = column.to_numpy()
    if texts_size:
        text_indices = np.flatnonzero(kinds == CellKind.TEXT)
        cells = texts[: texts_size - 1].tobytes().decode().split("\n")
        codes, unique_cells = pd.factorize(np.array(cells, dtype=object))
        unique_values, unique_kinds = zip(*map(_convert_other_cell, unique_cells), strict=True)
        values.put(text_indices, np.array(unique_values)[codes])
        kinds.put(text_indices, np.array(unique_kinds, np.uint8)[codes])


def _convert_column(column: pd.Series) -> _ConvertedCells:
    """Return the value and the kind of each cell of a column of objects."""
    values = np.empty((len(column), 1))
    kinds = np.empty(values.shape, np.uint8)
    lines = [f"{cell}\n" for cell in _format_cells(column)]
    _convert_lines(lines, np.ones(len(lines), np.int64), values, kinds)
    return _ConvertedCells(values[:, 0], kinds[:, 0])


def _convert_other_cell(cell: str) -> tuple[float, int]:
    """Return the value and the kind of a cell that is not a plain decimal number."""
    cell = normalize_cell(cell)
    if cell in MISSING_MARKERS:
        return np.nan, CellKind.MISSING if cell else CellKind.EMPTY
    if is_number(cell) and "%" not in cell:  # infinity, or padded with unusual white space
        return float(cell.replace(",", ".")), CellKind.INTEGER
    return np.nan, CellKind.TEXT


def _get_rows(lines: list[str], n_columns: int, rows: Sequence[int]) -> list[list[str]]:
    """Return the normalised cells of these rows, padded to ``n_columns``."""
    padded_rows = (lines[row].split("\n")[:-1] + [""] * n_columns for row in rows)
    return [list(map(normalize_cell, cells[:n_columns])) for cells in padded_rows]


def _get_columns(lines: list[str], columns: Sequence[int]) -> list[list[str]]:
    """Return the normalised cells of these columns, in one pass over the lines."""
    if not len(columns):
        return []
    n_splits = max(columns) + 1
    cells_by_column: list[list[str]] = [[] for _ in columns]
    for line in lines:
        cells = line.split("\n", n_splits)
        for column, column_cells in zip(columns, cells_by_column, strict=True):
            column_cells.append(normalize_cell(cells[column]) if column < len(cells) else "")
    return cells_by_column


def _get_frame_lines(
    frame: pd.DataFrame, corner: str, axis: int, indices: Sequence[int]
) -> list[list[str]]:
    """Return the text of these rows (``axis`` 0) or columns (1) of the grid of ``frame``."""
    line_labels = _format_labels(frame.axes[axis])
    lines = []
    for index in indices:
        if index == 0:
            lines.append([corner, *_format_labels(frame.axes[1 - axis])])
        else:
            cells = frame.take([index - 1], axis=axis).to_numpy(object).ravel()
            lines.append([line_labels[index - 1], *_format_cells(cells)])
    return lines


def _format_labels(labels: pd.Index) -> list[str]:
    """Return the labels as text, or empty strings for a default index."""
    if not has_explicit_labels(labels):
        return [""] * len(labels)
    return _format_cells(labels.to_flat_index())


def _format_cells(cells: Sequence[object]) -> list[str]:
    """Return each cell as one line of normalised text, which is empty for a missing value."""
    is_missing = pd.isna(cells)
    texts = (normalize_cell(str(cell)).replace("\n", " ") for cell in cells)
    return ["" if is_absent else text for text, is_absent in zip(texts, is_missing, strict=True)]

"""Parser for a list of pairs: two labels and a value in each row."""

import re
from array import array
from functools import cache
from itertools import batched
from typing import NamedTuple

import numpy as np

from jofc.inputs.matrix import check_size
from jofc.io.numbers import Cells, read_numbers
from jofc.io.text import (
    DelimitedSource,
    ParseError,
    Row,
    Table,
    is_fraction,
    is_text,
    normalize_cell,
    split_lines,
)

# Headers of the value column. A generic one could also be the label of an object.
SIMILARITY_HEADER_PATTERN = re.compile(
    r"(.*[ _.%])?(sim|similarity|p?ident(ity)?|ani|corr?(elation)?)\b", re.I
)
_DISTANCE_HEADER_PATTERN = re.compile(r"(.*[ _.-])?(dist|distance|diss|dissimilarity)(\b|_)", re.I)
_GENERIC_HEADER_PATTERN = re.compile(r"(d|(\w*[_.])?(delta|value|weight|freq))\b", re.I)
# Headers of the label columns.
_NEW_HEADER_PATTERN = re.compile(r"new|query|test|from\b", re.I)
_TRAINING_HEADER_PATTERN = re.compile(r"train|ref|to\b", re.I)
_MASH_HASHES_PATTERN = re.compile(r"\d+/\d+")  # the last of the five columns of `mash dist`

_BATCH_SIZE = 10_000  # lines
_MAX_UNLINKED_OBJECTS = 2000  # above this, too few pairs to link all the objects is an error
_NOT_A_PAIR_MESSAGE = "expected two labels and a value."


class _PairColumns(NamedTuple):
    """The indices of the three columns that hold a pair."""

    row_label: int
    column_label: int
    value: int
    value_header: str  # empty unless it matches one of the header patterns


class _PairList(NamedTuple):
    """The pairs of a file. Each array has an entry for each pair."""

    line_numbers: np.ndarray
    row_indices: np.ndarray  # into row_labels
    column_indices: np.ndarray  # into column_labels
    values: np.ndarray
    row_labels: list[str]  # in order of first appearance
    column_labels: list[str]


def read_pairs(
    source: DelimitedSource, head: list[Row], square: bool, is_layout_given: bool
) -> Table:
    """Parse a list of pairs whose first rows are ``head``. Absent pairs are NaN.

    Unless ``is_layout_given``, numeric labels must repeat as the labels of pairs do.
    """
    first_row = head[0]
    width = max(len(row.cells) for row in head[1:] or head)
    has_header = _is_header(first_row, source)
    header = first_row.cells if has_header else []
    body = head[1:] if has_header else head
    is_header_misaligned = has_header and not max(3, width - 1) <= len(header) <= width
    if width < 3 or not body or is_header_misaligned:
        raise ParseError(_NOT_A_PAIR_MESSAGE, first_row.line_number)

    header = [""] * (width - len(header)) + header  # R's row numbers have no header
    padded_rows = [row.cells + [""] * (width - len(row.cells)) for row in body]
    cells_by_column = [[cells[index] for cells in padded_rows] for index in range(width)]
    columns = _select_columns(header, cells_by_column, square, first_row.line_number)
    value_header = columns.value_header
    if SIMILARITY_HEADER_PATTERN.match(value_header) and not (square or is_layout_given):
        raise ParseError(f"it holds similarities, with the header {value_header!r}. Save 1 - s.")

    row_cells = cells_by_column[columns.row_label]
    column_cells = cells_by_column[columns.column_label]
    is_certain = (
        is_layout_given
        or _DISTANCE_HEADER_PATTERN.match(value_header)
        or (_is_mostly_text(row_cells) and _is_mostly_text(column_cells))
    )
    if not (is_certain or _are_pair_labels(row_cells, column_cells, value_header, width, square)):
        raise ParseError(_NOT_A_PAIR_MESSAGE, first_row.line_number)

    start = body[0].line_number
    table = _parse_body(source, start, columns, width, square)
    is_absent = np.tril(np.isnan(table.values), -1) if square else np.isnan(table.values)
    if not (is_certain or square) and is_absent.mean() >= 0.5:
        raise ParseError("most pairs are absent.", first_row.line_number)
    # A skipped row that starts with a label is a malformed pair, and not a title or a header.
    for row in source.head:
        is_known_header = row is first_row and value_header
        if row.line_number < start and not is_known_header:
            starts_with_label = row.cells[0] in table.row_labels + table.column_labels
            if starts_with_label and is_absent.any():
                raise ParseError(_NOT_A_PAIR_MESSAGE, row.line_number)
    return table


def _is_header(row: Row, source: DelimitedSource) -> bool:
    """Return whether ``row`` is text, a comment, or pandas' header ``,,0`` of a stacked matrix."""
    return (
        all(map(is_text, row.cells[-3:]))
        or row.line_number in source.comments
        or row.cells[:2] == ["", ""]
    )


def _is_mostly_text(cells: list[str]) -> bool:
    """Return whether over half of the cells are text."""
    return 2 * sum(map(is_text, cells)) > len(cells)


def _are_pair_labels(
    row_cells: list[str], column_cells: list[str], value_header: str, width: int, square: bool
) -> bool:
    """Return whether two columns that are not both text repeat as the labels of pairs do.

    Repeats count only with further evidence: text labels, a known header, or enough rows.
    """
    n_rows = len(row_cells)
    has_repeated_rows = len(set(row_cells)) < n_rows
    has_repeated_columns = len(set(column_cells)) < n_rows
    if not square and has_repeated_rows and _is_mostly_text(row_cells):
        return True
    if not (has_repeated_rows or has_repeated_columns):
        return False
    # More rows than a 3 by 3 table has. For new objects, also no fourth column that may be labels.
    has_enough_rows = n_rows > 4 if square else (n_rows > 3 and width == 3)
    has_fractions = any(map(is_fraction, row_cells + column_cells))
    return bool(value_header) or (has_enough_rows and not has_fractions)


def _select_columns(
    header: list[str], cells_by_column: list[list[str]], square: bool, line_number: int
) -> _PairColumns:
    """Return the columns that hold the two labels and the value, or raise ParseError."""
    if len(header) == 5 and all(map(_MASH_HASHES_PATTERN.fullmatch, cells_by_column[4])):
        # Mash writes the reference first, and then the query, which is the new object.
        return _PairColumns(0, 1, 2, "distance") if square else _PairColumns(1, 0, 2, "distance")

    has_row_numbers = len(header) > 3 and any(header) and not header[0]
    columns = range(1 if has_row_numbers else 0, len(header))
    text_columns = [index for index in columns if _is_mostly_text(cells_by_column[index])]
    numeric_columns = [index for index in columns if index not in text_columns]
    is_list_shaped = len(columns) == 3 or len(text_columns) > 1
    named_column = _find_named_value_column(header, numeric_columns, is_list_shaped)
    if named_column == 0 and not is_list_shaped:  # the corner of a table, above numeric IDs
        raise ParseError(_NOT_A_PAIR_MESSAGE, line_number)
    if named_column is None and len(columns) > 3:
        # The error with the highest line number is reported. With as many numeric columns as
        # rows the file is probably a square, so the table parser's error should be the one.
        is_probable_list = is_list_shaped and len(numeric_columns) < len(cells_by_column[0])
        raise ParseError(
            "give one column the header 'distance', or keep only three columns. "
            "For similarities, save 1 - s.",
            np.inf if is_probable_list else line_number,
        )

    if named_column is not None:
        value_column = named_column
    elif len(numeric_columns) == 1:
        value_column = numeric_columns[0]
    else:
        value_column = columns[-1]
    if len(text_columns) == 2 and value_column in numeric_columns:
        label_columns = text_columns
    else:
        label_columns = [index for index in columns if index != value_column][:2]
    if _is_training_first(header[label_columns[0]], header[label_columns[1]]):
        label_columns.reverse()
    row_label_column, column_label_column = label_columns
    value_header = "" if named_column is None else header[value_column]
    return _PairColumns(row_label_column, column_label_column, value_column, value_header)


def _find_named_value_column(
    header: list[str], numeric_columns: list[int], is_list_shaped: bool
) -> int | None:
    """Return the index of the one numeric column with a known value header, or None."""
    patterns = [_DISTANCE_HEADER_PATTERN]
    # Among many numeric columns, "Weight" or "ANI" is more likely to be the label of an object.
    if is_list_shaped:
        patterns += [SIMILARITY_HEADER_PATTERN, _GENERIC_HEADER_PATTERN]
    for pattern in patterns:
        matches = [index for index in numeric_columns if pattern.match(header[index])]
        if len(matches) == 1:
            return matches[0]
    return None


def _is_training_first(first_header: str, second_header: str) -> bool:
    """Return whether the label columns' headers put the training object before the new one."""
    if _NEW_HEADER_PATTERN.match(first_header):
        return False
    return bool(
        _TRAINING_HEADER_PATTERN.match(first_header) or _NEW_HEADER_PATTERN.match(second_header)
    )


def _parse_body(
    source: DelimitedSource, start: int, columns: _PairColumns, width: int, square: bool
) -> Table:
    """Return the table of the pairs from line number ``start`` on, or raise ParseError."""
    pairs = _collect_pairs(source, start, columns, width, square)
    if square and width > 3 and not np.isin(pairs.row_indices, pairs.column_indices).any():
        raise ParseError(
            f"columns {columns.row_label + 1} and {columns.column_label + 1} share no label. "
            "Remove the extra columns."
        )
    n_pairs = len(pairs.values)
    n_objects = len(pairs.column_labels)
    # The matrix would be very large, and could not be embedded.
    if n_objects > max(_MAX_UNLINKED_OBJECTS, n_pairs + 1):
        raise ParseError(f"{n_pairs:,} pairs are too few to link {n_objects:,} objects.")
    values = _build_matrix(pairs, square)
    return Table(values, pairs.row_labels, pairs.column_labels, columns.value_header)


def _collect_pairs(
    source: DelimitedSource, start: int, columns: _PairColumns, width: int, square: bool
) -> _PairList:
    """Read the labels and the value of every line from line number ``start`` on."""
    row_index_by_label: dict[str, int] = {}
    column_index_by_label: dict[str, int] = row_index_by_label if square else {}

    @cache
    def get_row_index(cell: str) -> int:
        """Return the row index of the label in ``cell``, assigning one to a new label."""
        return row_index_by_label.setdefault(normalize_cell(cell), len(row_index_by_label))

    @cache
    def get_column_index(cell: str) -> int:
        """Return the column index of the label in ``cell``, assigning one to a new label."""
        return column_index_by_label.setdefault(normalize_cell(cell), len(column_index_by_label))

    row_label_column, column_label_column, value_column, _ = columns
    min_width = max(row_label_column, column_label_column, value_column) + 1
    value_column_number = len(source.margin) + value_column + 1
    locations = array("i")  # for each pair: its line number, row index and column index
    records = []
    for lines_by_number in map(dict, batched(source.iter_lines(start), _BATCH_SIZE, strict=False)):
        value_cells = []
        rows = split_lines(lines_by_number.values(), source.separator)
        for line_number, cells in zip(lines_by_number, rows, strict=True):
            if len(cells) != width and (len(cells) < min_width or "".join(cells[width:]).strip()):
                raise ParseError(_NOT_A_PAIR_MESSAGE, line_number)
            row_label = cells[row_label_column]
            column_label = cells[column_label_column]
            if not (row_label and column_label):
                raise ParseError(_NOT_A_PAIR_MESSAGE, line_number)
            locations.extend(
                (line_number, get_row_index(row_label), get_column_index(column_label))
            )
            value_cells.append(cells[value_column])
        check_size(len(column_index_by_label), "the part read so far")
        text = "\n".join([*value_cells, ""])
        records.append(Cells(text, array("i", lines_by_number), value_column_number))

    values = np.concatenate([numbers.values for numbers in read_numbers(iter(records), source)])
    line_numbers, row_indices, column_indices = np.asarray(locations).reshape(-1, 3).T
    return _PairList(
        line_numbers,
        row_indices,
        column_indices,
        values,
        list(row_index_by_label),
        list(column_index_by_label),
    )


def _build_matrix(pairs: _PairList, square: bool) -> np.ndarray:
    """Return the matrix of the pairs; raise ParseError if a pair has two different values."""
    matrix = np.full((len(pairs.row_labels), len(pairs.column_labels)), np.nan)
    if square:  # overwritten by the next assignment where both directions are listed
        matrix[pairs.column_indices, pairs.row_indices] = pairs.values
    matrix[pairs.row_indices, pairs.column_indices] = pairs.values
    stored_values = matrix[pairs.row_indices, pairs.column_indices]
    is_stored = np.isclose(stored_values, pairs.values, rtol=0, atol=0, equal_nan=True)
    if not is_stored.all():
        index = is_stored.argmin()
        row_label = pairs.row_labels[pairs.row_indices[index]]
        column_label = pairs.column_labels[pairs.column_indices[index]]
        raise ParseError(
            f"the pair {row_label!r}, {column_label!r} of row {pairs.line_numbers[index]} "
            "is repeated with a different value. Keep one."
        )
    return matrix

"""Parsers for files with a row for each object: full or triangular tables, and PHYLIP."""

import re
from collections.abc import Iterator
from itertools import product
from statistics import mode
from typing import NamedTuple

import numpy as np

from jofc.inputs.arrays import format_items
from jofc.inputs.matrix import check_size
from jofc.io.layouts import has_corner_heading, lacks_corner, parse_object_count
from jofc.io.numbers import Cells, Numbers, read_numbers
from jofc.io.text import (
    N_HEAD_ROWS,
    DelimitedSource,
    ParseError,
    Row,
    Table,
    are_distinct,
    is_text,
    join_cells,
    normalize_cell,
)
from jofc.io.validation import find_repeated_labels

_ZERO_DIAGONAL_RTOL = 1e-7  # relative to the largest entry
_PHYLIP_NAME_BYTES = 10  # the width of a name in strict PHYLIP
_VALUES_IN_NAME_PATTERN = re.compile(r"\t| \d+[. ]+\d")  # shows that a name is not that wide


class _RowSpans(NamedTuple):
    """The shape of a table: for each row, the half-open range of columns that it fills."""

    starts: np.ndarray
    ends: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        """The number of values in each row."""
        return self.ends - self.starts


def read_table(source: DelimitedSource, head: list[Row], square: bool, layout: str) -> Table:
    """Parse a full or triangular table in ``layout``, whose first rows are ``head``."""
    has_header = layout in ("labelled", "header")
    has_row_labels = layout in ("labelled", "row-labels")
    column_labels = head[0].cells if has_header else []
    body = head[1:] if has_header else head
    n_columns = max(len(row.cells) for row in head) - (1 if has_row_labels else 0)
    if square:
        check_size(n_columns, "it")
    if not body or (square and len(body) > 2 * n_columns + 1):
        raise ParseError("expected one row of numbers for each object.", head[0].line_number)
    start = body[0].line_number
    # The first rows of a lower triangle do not show its size.
    if square and n_columns <= N_HEAD_ROWS:
        check_size(sum(1 for _ in source.iter_lines(start)), "it")

    records = (
        _split_label_and_values(source, line_number, line, has_row_labels)
        for line_number, line in source.iter_lines(start)
    )
    rows = read_numbers(records, source)
    row_labels = [row.label for row in rows] if has_row_labels else []
    if not square and n_columns <= 2 and not are_distinct(row_labels):  # probably a list of pairs
        raise ParseError(f"it repeats the label {mode(row_labels)!r}.")
    if layout == "labelled" and _has_corner(head, row_labels, n_columns, square):
        column_labels = column_labels[1:]

    if not square:
        return Table(_stack_rows(rows, len(column_labels), square), row_labels, column_labels)
    if layout == "labelled":
        values = _stack_rows(rows, len(column_labels), square)
        return align_columns(values, row_labels, column_labels)
    values = _ensure_diagonal(_stack_rows(rows, 0, square), has_row_labels)
    if has_header and len(column_labels) != len(values):
        raise ParseError(f"the header has {len(column_labels)} labels for {len(values)} objects.")
    return Table(values, row_labels or column_labels, column_labels)


def _split_label_and_values(
    source: DelimitedSource, line_number: int, line: str, has_label: bool
) -> Cells:
    """Return the label and the value cells of one line."""
    text = join_cells(line, source.separator)
    label = ""
    column_number = len(source.margin) + 1
    if has_label:
        label, text = text.split("\n", 1)
        column_number += 1
    return Cells(text, [line_number], column_number, normalize_cell(label))


def _has_corner(head: list[Row], row_labels: list[str], n_columns: int, square: bool) -> bool:
    """Return whether the header has a cell above the row labels, which R's header lacks."""
    header = head[0].cells
    if not square:
        return has_corner_heading(head) or not (lacks_corner(head) or len(header) == n_columns)
    if header[0] in row_labels and header[0] not in header[1:]:
        return False
    return has_corner_heading(head) or len(header) != len(row_labels)


def _list_square_shapes(n_objects: int) -> list[_RowSpans]:
    """Return the row spans of a full square matrix and of its four kinds of triangle."""
    diagonal = np.arange(n_objects)
    left_edge = np.zeros(n_objects, int)
    right_edge = np.full(n_objects, n_objects)
    return [
        _RowSpans(left_edge, right_edge),  # full
        _RowSpans(left_edge, diagonal + 1),  # lower triangle
        _RowSpans(left_edge, diagonal),  # strictly lower triangle
        _RowSpans(diagonal, right_edge),  # upper triangle
        _RowSpans(diagonal + 1, right_edge),  # strictly upper triangle
    ]


def _stack_rows(rows: list[Numbers], n_columns: int, square: bool) -> np.ndarray:
    """Return the rows as a matrix that is padded with NaN. If ``n_columns`` is 0, it is inferred.

    Raises ParseError unless the rows are full or form an exact triangle, so that a truncated file
    is not mistaken for missing data.
    """
    n_rows = len(rows)
    n_cells = np.array([len(row.values) for row in rows])
    n_filled = np.array([row.n_filled for row in rows])
    if not n_columns:
        n_columns = n_rows if square else n_filled.max()
    if square and n_rows == n_columns:
        shapes = _list_square_shapes(n_rows)
    else:
        shapes = [_RowSpans(np.zeros(n_rows, int), np.full(n_rows, n_columns))]

    mismatch_masks = [(n_cells < shape.lengths) | (n_filled > shape.lengths) for shape in shapes]
    best_index = int(np.argmin([mask.sum() for mask in mismatch_masks]))
    best_shape = shapes[best_index]
    is_mismatched = mismatch_masks[best_index]
    if is_mismatched.any():
        index = is_mismatched.argmax()
        context = f", for a square of {n_rows} rows" if square else ""
        raise ParseError(
            f"expected {best_shape.lengths[index]} values, found {n_filled[index]}{context}.",
            rows[index].line_number,
        )
    values = np.full((n_rows, n_columns), np.nan)
    for target, start, row in zip(values, best_shape.starts, rows, strict=True):
        target[start : start + row.n_filled] = row.values[: row.n_filled]
    return values


def align_columns(values: np.ndarray, row_labels: list[str], column_labels: list[str]) -> Table:
    """Return a square table with its columns in the order of its rows, or raise ParseError."""
    if row_labels == column_labels or not (row_labels and column_labels):
        labels = row_labels or column_labels
        return Table(values, labels, labels)

    # R prints a triangle without the first object's row and the last object's column.
    lacks_first_row = row_labels[:-1] == column_labels[1:] and row_labels[-1] != column_labels[0]
    if lacks_first_row and _is_lower_triangle(values):
        labels = column_labels[:1] + row_labels
        return Table(_add_diagonal(values), labels, labels)
    lacks_last_row = row_labels[1:] == column_labels[:-1] and row_labels[0] != column_labels[-1]
    if lacks_last_row and _is_lower_triangle(values.T):
        labels = row_labels + column_labels[-1:]
        return Table(_add_diagonal(values), labels, labels)

    index_by_label = {label: index for index, label in enumerate(column_labels)}
    for labels in (row_labels, list(map(_make_r_name, row_labels))):
        if sorted(labels) == sorted(column_labels):
            indices = [index_by_label[label] for label in labels]
            return Table(values.take(indices, axis=1), row_labels, row_labels)
    if set(row_labels).isdisjoint(column_labels):
        for labels, other_labels in ((row_labels, column_labels), (column_labels, row_labels)):
            if _are_default_labels(other_labels, len(labels)):
                return Table(values, labels, labels)
    raise ParseError(f"the labels differ: {_describe_differences(row_labels, column_labels)}.")


def _make_r_name(label: str) -> str:
    """Return ``label`` as R's make.names writes it in a header: S-1 as S.1, and 7 as X7."""
    prefixed_label = re.sub(r"^(?![^\W\d_]|\.\D)", "X", label)
    name = re.sub(r"[^\w.]", ".", prefixed_label)
    return "NA." if name == "NA" else name


def _are_default_labels(labels: list[str], n_objects: int) -> bool:
    """Return whether ``labels`` just number ``n_objects`` objects, as V1, V2 or 0, 1 do."""
    numbers = [label.strip("VX[,]") for label in labels]
    return any(numbers == list(map(str, range(start, start + n_objects))) for start in (0, 1))


def _describe_differences(row_labels: list[str], column_labels: list[str]) -> str:
    """Return a message that lists the labels that only one axis has, or that one repeats."""
    unmatched_by_axis = {
        "rows": set(row_labels) - set(column_labels),
        "columns": set(column_labels) - set(row_labels),
    }
    differences = [
        f"only the {axis} have {format_items(sorted(labels))}"
        for axis, labels in unmatched_by_axis.items()
        if labels
    ]
    for axis, labels in (("rows", row_labels), ("columns", column_labels)):
        repeated_labels = find_repeated_labels(labels)
        if repeated_labels:
            differences.append(f"the {axis} repeat {format_items(repeated_labels)}")
    return "; ".join(differences)


def _ensure_diagonal(values: np.ndarray, has_row_labels: bool) -> np.ndarray:
    """Return ``values``, with an empty diagonal added if it is a triangle that lacks one."""
    if has_row_labels and len(values) > 3:
        other_rows = values[1:]
        if _is_lower_triangle(other_rows) and _has_diagonal(other_rows):
            raise ParseError("the first row has no values.", 1)  # a title above a full triangle
    if _has_diagonal(values) or not (_is_lower_triangle(values) or _is_lower_triangle(values.T)):
        return values
    if has_row_labels:
        raise ParseError("the triangle needs a row for every object.")
    return _add_diagonal(values)


def _has_diagonal(triangle: np.ndarray) -> bool:
    """Return whether the diagonal is mostly zero, or equals the maximum as for similarities."""
    diagonal = triangle.diagonal()
    max_value = np.fmax.reduce(triangle, axis=None, initial=0)
    n_positive = np.sum(diagonal > _ZERO_DIAGONAL_RTOL * max_value)
    return bool(2 * n_positive <= len(diagonal) or (diagonal == max_value).all())


def _is_lower_triangle(values: np.ndarray) -> bool:
    """Return whether every entry above the diagonal is NaN."""
    return all(np.isnan(row[index + 1 :]).all() for index, row in enumerate(values))


def _add_diagonal(triangle: np.ndarray) -> np.ndarray:
    """Return ``triangle`` padded by one row and one column, so that its diagonal is NaN."""
    pad_width = ((1, 0), (0, 1)) if _is_lower_triangle(triangle) else ((0, 1), (1, 0))
    return np.pad(triangle, pad_width, constant_values=np.nan)


def read_phylip(source: DelimitedSource, count_row: Row) -> Table:
    """Parse PHYLIP: the number of objects in ``count_row``, then each object's name and values.

    mothur and Mash write this format too. Rows may wrap and names may be numbers, so only the
    number of values shows the shape. Every shape is tried, with relaxed and then strict names.
    """
    n_objects = parse_object_count(count_row)
    if n_objects < 2:
        raise ParseError("expected the number of objects.", count_row.line_number)
    check_size(n_objects, "it")
    tables = []
    progress_by_error = {}  # with relaxed names, how far each shape was parsed
    for is_strict, shape in product((False, True), _list_square_shapes(n_objects)):
        records = _iter_phylip_rows(source, count_row.line_number + 1, shape.lengths, is_strict)
        try:
            rows = read_numbers(records, source)
            values = _stack_rows(rows, n_objects, square=True)
        except ParseError as error:
            if not is_strict:
                # A short second row is more likely a mistake than the start of an upper triangle.
                progress = error.line_number - shape.starts[1]
                progress_by_error[error.with_traceback(None)] = progress
            continue
        labels = [row.label for row in rows]
        table = Table(values, labels, labels)
        if table.has_zero_diagonal():  # otherwise names such as "Site 1" may have been split
            return table
        tables.append(table)
    if not tables:
        raise max(progress_by_error, key=progress_by_error.__getitem__)
    return tables[0]


def _iter_phylip_rows(
    source: DelimitedSource, start: int, row_lengths: np.ndarray, is_strict: bool
) -> Iterator[Cells]:
    """Yield each object's name and value cells; raise ParseError unless ``row_lengths`` fit."""
    n_objects = len(row_lengths)
    lines = source.iter_lines(start)
    for n_expected in row_lengths:
        line_number, line = next(lines, (0, ""))
        if not line_number:
            raise ParseError(f"it ends before the {n_objects} objects that it declares.")
        if is_strict:
            name, *cells = _split_strict_line(line)
        else:
            name, *cells = _split_relaxed_line(source, line_number, line)
        while len(cells) < n_expected:  # the row may be wrapped
            next_row = source.parse_row(*next(lines, (0, "")))
            next_cells = [cell for cell in next_row.cells if cell]
            if not next_cells or is_text(next_cells[0]):
                break
            cells += next_cells
        has_values_in_name = is_strict and _VALUES_IN_NAME_PATTERN.search(name)
        if len(cells) != n_expected or not name or has_values_in_name:
            raise ParseError(
                f"expected a name and {n_expected} values, found {len(cells)}.", line_number
            )
        yield Cells("\n".join([*cells, ""]), [line_number], column_number=2, label=name)
    extra_line_number, _ = next(lines, (0, ""))
    if extra_line_number:
        raise ParseError(f"more rows than the {n_objects} that it declares.", extra_line_number)


def _split_strict_line(line: str) -> list[str]:
    """Return the fixed-width name, which may have spaces or touch a value, and then the values."""
    name = line.encode()[:_PHYLIP_NAME_BYTES].decode(errors="ignore")
    return [normalize_cell(name), *line[len(name) :].split()]


def _split_relaxed_line(source: DelimitedSource, line_number: int, line: str) -> list[str]:
    """Return the name, which may be several words, and then the values."""
    name, *cells = source.parse_row(line_number, line).cells
    while source.separator == " " and cells and is_text(cells[0]) and cells[0][0].isalpha():
        name = f"{name} {cells.pop(0)}"
    return [name, *cells]

"""The lines of a grid that may hold labels, found from the kinds of the cells alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from jofc._numerics.cells import CellKind
from jofc.io.grid import CellGrid
from jofc.io.headings import has_digit, is_label_heading
from jofc.io.measurements.sections import select_main_section
from jofc.io.text import ParseError

SampleAxis = Literal["rows", "columns"]
SAMPLE_AXES: tuple[SampleAxis, ...] = ("rows", "columns")
MAX_NUMERIC_HEADERS = 3  # leading lines of numbers that may be IDs
MIN_NUMERIC_LABELS = 7  # fewer numbers can be sorted, or distinct and shared, by chance
MAX_ID_COLUMNS = 3  # leading columns of text among which a table of categories has its IDs
MAX_INSPECTED_LABELS = 100  # that are compared with a heading
# For each layout, the axes that have labels.
LABELLED_AXES: dict[str, tuple[SampleAxis, ...]] = {
    "labelled": ("rows", "columns"),
    "header": ("columns",),
    "row-labels": ("rows",),
    "unlabelled": (),
}


@dataclass(frozen=True, eq=False)
class Header:
    """A line of the grid that may label the rows, or the columns, that hold values."""

    axis: SampleAxis  # what it labels
    line: int
    cells: list[str]  # the whole line
    heading: str  # its cell in the first line of labels that crosses it
    positions: np.ndarray  # the rows or columns that may hold values
    is_numeric: bool = False  # it may equally be a line of values

    @cached_property
    def labels(self) -> list[str]:
        """The cells at ``positions``."""
        return [self.cells[position] for position in self.positions.tolist()]

    @cached_property
    def is_distinct(self) -> bool:
        """Whether most of the labels differ, as names do and categories do not."""
        return 2 * len(set(self.labels)) > len(self.labels)

    @cached_property
    def is_row_numbers(self) -> bool:
        """Whether most labels count up from 0 or 1, or are integers without a heading."""
        numbers = [label.removesuffix(".0") for label in self.labels if label[:1].isdecimal()]
        if 2 * len(numbers) <= len(self.labels):
            return False
        start = 1 if numbers[0] == "1" else 0
        is_counting = all(text == str(number) for number, text in enumerate(numbers, start))
        return is_counting or (not self.heading and all(map(str.isdecimal, numbers)))


@dataclass(frozen=True)
class TableScan:
    """A grid, with where its values lie and the headers that it may have."""

    grid: CellGrid
    has_categories: bool  # whether text may be a value
    dense_lines: dict[SampleAxis, np.ndarray]  # the rows and columns that consist mostly of values
    positions: dict[SampleAxis, np.ndarray]  # those that have no more text than values
    headers: dict[SampleAxis, list[Header]]  # the default one first

    def get_grid(self, axis: SampleAxis) -> CellGrid:
        """Return the grid, transposed if need be so that the lines of ``axis`` are its columns."""
        return self.grid if axis == "columns" else self.grid.T

    def get_default_header(self, axis: SampleAxis) -> Header | None:
        """Return the header that labels ``axis`` unless IDs point to another, if there is one."""
        return next((header for header in self.headers[axis] if not header.is_numeric), None)


class _LineGroups(NamedTuple):
    """The indices of the rows, or of the columns, grouped by the kinds of their cells."""

    positions: np.ndarray  # no more text than values
    dense_lines: np.ndarray  # mostly values
    text_lines: np.ndarray  # mostly text


class _NumericLine(NamedTuple):
    """A line of numbers that may be labels."""

    heading: str | None  # None if the line has no cell for one
    positions: np.ndarray  # of the numbers
    cells: list[str]  # the whole line


def get_other_axis(axis: SampleAxis) -> SampleAxis:
    """Return "rows" for "columns", and the reverse."""
    return "rows" if axis == "columns" else "columns"


def scan_grid(grid: CellGrid, layout: str | None, has_categories: bool) -> TableScan:
    """Find the values of ``grid`` and its possible headers, updating the kinds of its cells.

    Numbers that are labels become TEXT. With ``has_categories``, text that is no label becomes
    CATEGORY. ``layout`` says which axes have labels, if that is known.
    """
    labelled_axes = LABELLED_AXES[layout] if layout else SAMPLE_AXES
    if has_categories:
        _mark_categories(grid, has_header="columns" in labelled_axes)
    else:
        grid = select_main_section(grid)
    if not (grid.kinds >= CellKind.INTEGER).any():
        raise ParseError("it holds no numbers. For categories, use the measure 'gower'.")
    scan = _find_headers(grid, has_categories)
    for axis in ("columns", "rows"):
        scan = _mark_numeric_labels(scan, axis, layout)
    for axis in SAMPLE_AXES:
        if axis not in labelled_axes:
            scan.headers[axis].clear()
    return scan


def _mark_categories(grid: CellGrid, has_header: bool) -> None:
    """Mark as CATEGORY the text below the first full row, except the first column of names."""
    n_filled = (grid.kinds > CellKind.EMPTY).sum(axis=1)
    is_full = (n_filled >= n_filled.max() - 1) & (n_filled > 1)
    first_row = int(is_full.argmax()) + 1 if has_header else 0
    body = grid.kinds[first_row:]
    is_category = body == CellKind.TEXT
    is_text_column = 2 * is_category.sum(axis=0) > len(body)
    text_columns = np.flatnonzero(is_text_column)[:MAX_ID_COLUMNS].tolist()
    for column, cells in zip(text_columns, grid.get_columns(text_columns), strict=True):
        names = [cell for cell in cells[first_row:] if cell]
        if len(set(names)) >= len(names) - 1:  # one repeat is an error to report, not a category
            is_category[:, column] = False
            break
    is_note = n_filled[first_row:] < 2
    is_category[is_note] = False
    body[is_category] = CellKind.CATEGORY


def _find_headers(grid: CellGrid, has_categories: bool) -> TableScan:
    """Return a scan of ``grid``, with its lines of values and its possible headers."""
    groups = _group_rows_and_columns(grid.kinds)
    scan = TableScan(
        grid,
        has_categories,
        dense_lines={axis: groups[axis].dense_lines for axis in SAMPLE_AXES},
        positions={axis: groups[axis].positions for axis in SAMPLE_AXES},
        headers={},
    )
    text_lines = {axis: groups[axis].text_lines for axis in SAMPLE_AXES}
    for axis in SAMPLE_AXES:
        scan.headers[axis] = _list_headers(scan, axis, text_lines)
    return scan


def _group_rows_and_columns(kinds: np.ndarray) -> dict[SampleAxis, _LineGroups]:
    """Group the lines of both axes by their cells in the block around the row with most values."""
    is_value = kinds >= CellKind.INTEGER
    is_text = kinds == CellKind.TEXT
    balances = is_value.view(np.int8) - is_text.view(np.int8)  # 1 for a value, and -1 for text
    fullest_row = np.count_nonzero(is_value, axis=1).argmax()
    is_value_row = balances.sum(axis=1, where=is_value[fullest_row], dtype=np.int32) > 0
    is_value_column = balances[is_value_row].sum(axis=0, dtype=np.int32) > 0
    return {
        "rows": _group_rows(is_value, is_text, is_value_column),
        "columns": _group_rows(is_value.T, is_text.T, is_value_row),
    }


def _group_rows(is_value: np.ndarray, is_text: np.ndarray, is_counted: np.ndarray) -> _LineGroups:
    """Group the rows by their counts of values and of text in the columns ``is_counted``."""
    n_values = np.count_nonzero(is_value & is_counted, axis=1)
    n_texts = np.count_nonzero(is_text & is_counted, axis=1)
    median_n_values = np.median(n_values[n_values > 0])
    is_dense = (n_values > n_texts) & (2 * n_values >= median_n_values)
    is_mostly_text = (n_texts > n_values) & (2 * n_texts >= is_counted.sum())
    return _LineGroups(
        positions=np.flatnonzero(n_values >= n_texts),
        dense_lines=np.flatnonzero(is_dense),
        text_lines=np.flatnonzero(is_mostly_text),
    )


def _list_headers(
    scan: TableScan, axis: SampleAxis, text_lines: dict[SampleAxis, np.ndarray]
) -> list[Header]:
    """Return the possible headers of ``axis``, with the likeliest first."""
    other_axis = get_other_axis(axis)
    dense_lines = scan.dense_lines[other_axis]
    numeric_lines = _list_integer_lines(scan, axis)
    lines = [*text_lines[other_axis].tolist(), *numeric_lines]
    heading_positions = text_lines[axis]
    headers = []
    for line, cells in zip(lines, scan.get_grid(axis).get_rows(lines), strict=True):
        heading = cells[heading_positions[0]] if len(heading_positions) else ""
        is_numeric = line in numeric_lines
        header = Header(axis, line, cells, heading, scan.positions[axis], is_numeric)
        if header.is_distinct or line < dense_lines[0]:
            headers.append(header)
    middle_line = dense_lines[len(dense_lines) // 2]

    def get_sort_key(header: Header) -> tuple[bool, ...]:
        """Return False for each property of a default header, the most important first."""
        is_trailing = bool(header.line > middle_line)
        is_category = not header.is_distinct
        return header.is_numeric, is_category, header.is_row_numbers, is_trailing

    return sorted(headers, key=get_sort_key)


def _list_integer_lines(scan: TableScan, axis: SampleAxis) -> list[int]:
    """Return the leading lines of distinct integers, which may be the IDs of ``axis``."""
    positions = scan.dense_lines[axis]
    if len(positions) < MIN_NUMERIC_LABELS:
        return []
    values = scan.get_grid(axis).values
    leading_lines = scan.dense_lines[get_other_axis(axis)][:MAX_NUMERIC_HEADERS].tolist()
    return [line for line in leading_lines if _are_distinct_integers(values[line, positions])]


def _mark_numeric_labels(scan: TableScan, axis: SampleAxis, layout: str | None) -> TableScan:
    """Mark as TEXT the leading lines of numbers that label ``axis``, and return a new scan."""
    for _ in range(MAX_NUMERIC_HEADERS):
        line = _find_numeric_labels(scan, axis, layout)
        if line is None:
            break
        kinds = scan.get_grid(axis).kinds[line]
        kinds[kinds >= CellKind.INTEGER] = CellKind.TEXT
        scan = _find_headers(scan.grid, scan.has_categories)
    return scan


def _find_numeric_labels(scan: TableScan, axis: SampleAxis, layout: str | None) -> int | None:
    """Return the index of the first line of numbers if those label ``axis``, or else None."""
    dense_lines = scan.dense_lines[get_other_axis(axis)]
    line = int(dense_lines[0])
    leading_headers = [header for header in scan.headers[axis] if header.line < line]
    distinct_headers = [header for header in leading_headers if header.is_distinct]
    has_names = any(not header.is_row_numbers for header in distinct_headers)
    if len(dense_lines) < 2 or has_names:
        return None
    if layout and (axis not in LABELLED_AXES[layout] or distinct_headers):
        return None
    # The layout implies numeric labels only if no text precedes them, even text that repeats.
    if layout and not leading_headers:
        return line
    return line if _are_numbers_labels(scan, axis, line, next_line=dense_lines[1]) else None


def _are_numbers_labels(scan: TableScan, axis: SampleAxis, line: int, next_line: int) -> bool:
    """Return whether the heading, order or zero padding of the numbers in ``line`` marks labels."""
    grid = scan.get_grid(axis)
    cross_header = scan.get_default_header(get_other_axis(axis))
    heading, positions, cells = _split_heading(grid, line, scan.dense_lines[axis], cross_header)
    numbers = grid.values[line, positions]
    if 2 * len(np.unique(numbers)) <= len(numbers):
        return False
    are_integers = bool((numbers % 1 == 0).all())
    if heading == "":  # an empty corner
        return are_integers or cross_header is not None
    is_heading_atypical = heading is not None and _lacks_common_digits(heading, cross_header)
    if heading and is_label_heading(heading) and (are_integers or is_heading_atypical):
        return True
    if _is_sorted(numbers) and not _is_sorted(grid.values[next_line, positions]):
        return True
    texts = (cells[position] for position in positions)
    is_zero_padded = any(text.startswith("0") and len(text) > 1 for text in texts)
    return _are_distinct_integers(numbers) and (is_zero_padded or is_heading_atypical)


def _split_heading(
    grid: CellGrid, line: int, positions: np.ndarray, cross_header: Header | None
) -> _NumericLine:
    """Separate the heading of row ``line`` from its numbers, which lie at ``positions``."""
    cells = grid.get_row(line)
    heading_position = cross_header.line if cross_header else max(positions[0] - 1, 0)
    if cross_header is None and grid.kinds[line, heading_position] >= CellKind.INTEGER:
        return _NumericLine(None, positions, cells)
    return _NumericLine(cells[heading_position], positions[positions != heading_position], cells)


def _are_distinct_integers(numbers: np.ndarray) -> bool:
    """Return whether ``numbers`` are whole, not negative and all different."""
    are_whole = (np.floor(numbers) == np.abs(numbers)).all()
    return bool(are_whole) and len(np.unique(numbers)) == len(numbers)


def _is_sorted(numbers: np.ndarray) -> bool:
    """Return whether ``numbers`` count up, or are too many to rise or fall throughout by chance."""
    steps = np.diff(numbers)
    if len(numbers) < MIN_NUMERIC_LABELS:
        return len(steps) > 1 and bool((steps == 1).all())
    return bool((steps > 0).all() or (steps < 0).all())


def _lacks_common_digits(heading: str, header: Header | None) -> bool:
    """Return whether ``heading`` has no digit, while most of the labels of ``header`` have one."""
    if header is None or has_digit(heading):
        return False
    labels = header.labels[:MAX_INSPECTED_LABELS]
    return 2 * sum(map(has_digit, labels)) > len(labels)

"""The values and labels of a located table, with the checks on its cells."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from jofc._numerics.cells import CellKind
from jofc.inputs.options import OptionError
from jofc.io.grid import CellGrid
from jofc.io.measurements.resemblance import have_fractions
from jofc.io.measurements.scan import Header, SampleAxis, TableScan, get_other_axis
from jofc.io.numbers import (
    MAX_SHOWN_CHARACTERS,
    MIXED_MARKS_REASON,
    NOT_A_NUMBER_REASON,
    THOUSANDS_PATTERN,
    THOUSANDS_REASON,
)
from jofc.io.text import ParseError


class Block(NamedTuple):
    """The part of a grid that is a table of measurements."""

    positions: dict[SampleAxis, np.ndarray]  # its rows and columns
    headers: dict[SampleAxis, Header | None]  # what labels them


def extract_table(scan: TableScan, block: Block) -> pd.DataFrame:
    """Return the cells of ``block`` as the file has them; raise ParseError for a bad one."""
    grid = scan.grid
    rows = block.positions["rows"]
    columns = block.positions["columns"]
    if not (len(rows) and len(columns)):
        raise ParseError("it holds no numbers beside the labels of its samples.")
    kinds = grid.kinds[rows].take(columns, axis=1)
    values = grid.values[rows[:, None], columns]
    _check_row_lengths(grid, block)
    _check_no_text(grid, block, kinds)
    _check_decimal_marks(grid, block, kinds, values)
    row_labels = _get_labels(block, "rows")
    column_labels = _get_labels(block, "columns")
    return pd.DataFrame(values, row_labels, column_labels, copy=False)


def restore_categories(
    table: pd.DataFrame, grid: CellGrid, samples: np.ndarray, features: np.ndarray
) -> pd.DataFrame:
    """Return ``table``, samples by features, with the text of the features that are categories.

    The ``samples`` are columns of ``grid``. As in pandas, True and False make a boolean column.
    """
    kinds = grid.kinds[np.ix_(features, samples)]
    indices = np.flatnonzero((kinds == CellKind.CATEGORY).any(axis=1))
    for index, cells in zip(indices, grid.get_rows(features[indices].tolist()), strict=True):
        is_value = kinds[index] >= CellKind.INTEGER
        column = pd.Series(cells, dtype=object).iloc[samples].where(is_value)
        booleans = column.str.lower().map({"true": True, "false": False})
        is_boolean = booleans.count() == column.count()
        if is_boolean:
            column = booleans.astype("boolean")
        table.isetitem(index, column.array)
    return table


def list_left_out(scan: TableScan, block: Block) -> dict[SampleAxis, list[str]]:
    """Return the names of the rows and of the columns that have content and are not used."""
    grid = scan.grid
    used_rows = _list_used_lines(block, "rows")
    used_columns = _list_used_lines(block, "columns")
    is_filled = grid.kinds > CellKind.EMPTY
    filled_rows = np.flatnonzero(is_filled.any(axis=1))
    # The cells of a title or a footer are named with their row, and not with their column.
    filled_columns = np.flatnonzero(is_filled[used_rows].any(axis=0))
    unused_rows = np.setdiff1d(filled_rows, used_rows).tolist()
    unused_columns = np.setdiff1d(filled_columns, used_columns).tolist()
    row_names = [*_list_row_names(grid, block.headers["rows"], unused_rows), *grid.outer_row_names]
    column_names = [_get_column_name(block.headers["columns"], column) for column in unused_columns]
    return {
        "rows": [name[:MAX_SHOWN_CHARACTERS] for name in row_names],
        "columns": [name[:MAX_SHOWN_CHARACTERS] for name in column_names],
    }


def check_unlabelled_axis(scan: TableScan, axis: SampleAxis) -> None:
    """Raise OptionError if ``axis`` has no labels, but numbers that may be labels or values."""
    other_axis = get_other_axis(axis)
    first_line, *other_lines = scan.dense_lines[other_axis].tolist()
    numeric_lines = [header.line for header in scan.headers[axis] if header.is_numeric]
    other_values = scan.get_grid(axis).values[other_lines]
    if numeric_lines == [first_line] and have_fractions(other_values).any():
        line = "column" if axis == "rows" else "row"
        raise OptionError(
            f"the whole numbers in its first {line} may be labels or values. Choose with ",
            "layout=",
            ".",
        )


def _list_row_names(grid: CellGrid, header: Header | None, rows: list[int]) -> list[str]:
    """Return the label of each of the ``rows``, or else its first cell that is not empty."""
    names = {row: header.cells[row] if header else "" for row in rows}
    unlabelled_rows = [row for row in rows if not names[row]]
    for row, cells in zip(unlabelled_rows, grid.get_rows(unlabelled_rows), strict=True):
        names[row] = next(filter(None, cells), "")
    return list(names.values())


def _get_column_name(header: Header | None, column: int) -> str:
    """Return the label of ``column``, or else its number in the file."""
    label = header.cells[column] if header else ""
    return label or f"number {column + 1}"


def _list_used_lines(block: Block, axis: SampleAxis) -> np.ndarray:
    """Return the rows or columns of the block, with the one that labels the other axis."""
    header = block.headers[get_other_axis(axis)]
    return np.append(block.positions[axis], header.line) if header else block.positions[axis]


def _get_labels(block: Block, axis: SampleAxis) -> list[str] | None:
    """Return the labels of the block's rows or columns, or None if they have none."""
    header = block.headers[axis]
    if header is None:
        return None
    return [header.cells[position] for position in block.positions[axis].tolist()]


def _check_row_lengths(grid: CellGrid, block: Block) -> None:
    """Raise ParseError for a row that ends within the table, or that goes on beyond its header."""
    rows = block.positions["rows"]
    header = block.headers["columns"]
    n_cells = np.count_nonzero(grid.kinds, axis=1)
    is_short = n_cells[rows] <= block.positions["columns"][-1]
    expected_count = n_cells[header.line] if header else np.median(n_cells[rows]).astype(int)
    is_long = (grid.kinds[rows, expected_count:] > CellKind.EMPTY).any(axis=1)
    is_faulty = is_short | is_long
    if is_faulty.any():
        row = rows[is_faulty.argmax()]
        reason = f"expected {expected_count} cells, found {n_cells[row]}."
        raise ParseError(reason, grid.line_numbers[row])


def _check_no_text(grid: CellGrid, block: Block, kinds: np.ndarray) -> None:
    """Raise ParseError for the first cell of the block that is text."""
    is_text = kinds == CellKind.TEXT
    if is_text.any():
        raise _make_cell_error(grid, block, is_text, NOT_A_NUMBER_REASON)


def _check_decimal_marks(
    grid: CellGrid, block: Block, kinds: np.ndarray, values: np.ndarray
) -> None:
    """Raise ParseError if the numbers have two marks, or one that may separate thousands."""
    has_comma = kinds == CellKind.COMMA
    has_point = kinds == CellKind.POINT
    if has_comma.any() and has_point.any():
        raise _make_cell_error(grid, block, has_comma, MIXED_MARKS_REASON)
    # Where commas separate cells, a point is a decimal mark.
    if not grid.separator or (grid.separator == "," and has_point.any()):
        return
    is_integer = kinds == CellKind.INTEGER
    has_mark = has_comma | has_point
    is_expected_mark = has_point.any() or grid.separator == ";"
    if not has_mark.any() or (is_expected_mark and not values.any(where=is_integer)):
        return
    if np.fmax.reduce(values, axis=None) >= 1000:  # a large number without a mark disproves it
        return
    if all(map(THOUSANDS_PATTERN.fullmatch, _iter_masked_cells(grid, block, has_mark))):
        raise _make_cell_error(grid, block, has_mark, THOUSANDS_REASON)


def _iter_masked_cells(grid: CellGrid, block: Block, mask: np.ndarray) -> Iterator[str]:
    """Yield the text of each cell of the block where ``mask`` is True."""
    columns = block.positions["columns"]
    for row, row_mask in zip(block.positions["rows"], mask, strict=True):
        if row_mask.any():
            cells = grid.get_row(row)
            yield from (cells[column] for column in columns[row_mask])


def _make_cell_error(grid: CellGrid, block: Block, mask: np.ndarray, reason: str) -> ParseError:
    """Return an error about the first cell of ``mask``, with its row and column in the file."""
    row_index, column_index = np.unravel_index(mask.argmax(), mask.shape)
    row = block.positions["rows"][row_index]
    column = block.positions["columns"][column_index]
    cell = grid.get_row(row)[column][:MAX_SHOWN_CHARACTERS]
    return ParseError(f"{cell!r} {reason}", grid.line_numbers[row], column + 1)

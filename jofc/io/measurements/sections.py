"""The main table of a file that has several, each under its own header."""

from dataclasses import replace

import numpy as np

from jofc._numerics.cells import CellKind
from jofc.io.grid import CellGrid

MIN_HEADER_CELLS = 3


def select_main_section(grid: CellGrid) -> CellGrid:
    """Return the section of ``grid`` that holds most numbers, with the names of the other rows."""
    n_numbers = np.count_nonzero(grid.kinds >= CellKind.INTEGER, axis=1)
    header_rows = _find_section_headers(grid, n_numbers)
    if not header_rows:
        return grid
    starts = [0, *header_rows]
    stops = [*header_rows, len(grid.kinds)]
    main_index = int(np.add.reduceat(n_numbers, starts).argmax())
    return _slice_rows(grid, slice(starts[main_index], stops[main_index]))


def _find_section_headers(grid: CellGrid, n_numbers: np.ndarray) -> list[int]:
    """Return the rows of mostly distinct words that follow a blank line or a line of one cell.

    ``n_numbers`` counts the numbers in each row.
    """
    n_filled = np.count_nonzero(grid.kinds > CellKind.EMPTY, axis=1)
    follows_break = n_filled[:-1] <= 1
    follows_blank_line = np.diff(grid.line_numbers) > 1
    is_double_spaced = 2 * np.count_nonzero(follows_blank_line) >= len(follows_blank_line)
    if not is_double_spaced:
        follows_break |= follows_blank_line
    n_texts = np.count_nonzero(grid.kinds == CellKind.TEXT, axis=1)
    is_text_row = (n_numbers == 0) & (n_texts >= MIN_HEADER_CELLS) & (2 * n_texts > n_filled)
    candidate_rows = (1 + np.flatnonzero(follows_break & is_text_row[1:])).tolist()
    return [
        row
        for row, cells in zip(candidate_rows, grid.get_rows(candidate_rows), strict=True)
        if 2 * len(set(cells)) > n_filled[row]
    ]


def _slice_rows(grid: CellGrid, section: slice) -> CellGrid:
    """Return a view of the rows in ``section``, with the first text of each other row."""
    other_rows = [*range(section.start), *range(section.stop, len(grid.kinds))]
    other_names = (next(filter(None, cells), "") for cells in grid.get_rows(other_rows))
    return replace(
        grid,
        values=grid.values[section],
        kinds=grid.kinds[section],
        get_rows=lambda rows: grid.get_rows([section.start + row for row in rows]),
        get_columns=lambda columns: [cells[section] for cells in grid.get_columns(columns)],
        line_numbers=grid.line_numbers[section],
        outer_row_names=tuple(filter(None, other_names)),
    )

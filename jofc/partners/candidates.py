"""The largest entries of each row of a table, which stand for the table in the costly steps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

N_CANDIDATES = 64  # for each row
BLOCK_ROWS = 256  # rows of a table that are processed at once, so that temporaries stay small


class Candidates(NamedTuple):
    """The same number of entries from each row of a table."""

    columns: np.ndarray  # (n_rows, k), ascending in each row
    values: np.ndarray  # (n_rows, k)


def iter_row_blocks(n_rows: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `BLOCK_ROWS` that cover ``n_rows``."""
    for start in range(0, n_rows, BLOCK_ROWS):
        yield slice(start, start + BLOCK_ROWS)


def find_candidates(table: np.ndarray) -> Candidates:
    """Return the `N_CANDIDATES` largest entries of each row, or all if there are fewer."""
    k = min(N_CANDIDATES, table.shape[1])
    columns = np.empty((len(table), k), np.int64)
    for block in iter_row_blocks(len(table)):
        columns[block] = np.argpartition(table[block], -k)[:, -k:]
    columns.sort()
    return Candidates(columns, np.take_along_axis(table, columns, axis=1))

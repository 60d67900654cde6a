"""Recognition of long tables, which have a row for each sample and feature."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from jofc._numerics.cells import CellKind
from jofc.io.measurements.scan import TableScan
from jofc.io.text import ParseError

MAX_KEY_COLUMNS = 12  # leading columns among which the sample and the feature are looked for
MAX_PAIR_LIST_COLUMNS = 8
MIN_UNIQUE_FRACTION = 0.95  # of the rows that have their own pair of keys; controls may repeat
MIN_FILLED_FRACTION = 0.5  # of the possible pairs of keys that occur


class _Factor(NamedTuple):
    """A column of labels, as `pandas.factorize` encodes it."""

    codes: np.ndarray
    labels: np.ndarray  # the distinct ones


def check_not_long(scan: TableScan) -> None:
    """Raise ParseError for a long table, with the pandas call that makes it a wide one."""
    key_columns = _find_key_columns(scan)
    if key_columns is None:
        return
    header = scan.get_default_header("columns")
    headings = header.cells if header else range(scan.grid.kinds.shape[1])
    index_heading, columns_heading = (headings[column] for column in key_columns)
    values_heading = headings[scan.dense_lines["columns"][-1]]
    raise ParseError(
        "it is a long table, with a row for each sample and feature. Load it with pandas, and "
        "pass a wide table to jofc.Study or save that as CSV, as in table.pivot_table("
        f"index={index_heading!r}, columns={columns_heading!r}, values={values_heading!r})."
    )


def is_pair_list(scan: TableScan) -> bool:
    """Return whether two columns of a narrow table mostly hold the same labels."""
    if scan.grid.kinds.shape[1] > MAX_PAIR_LIST_COLUMNS:
        return False
    label_sets = [set(factor.labels) for factor in _factorize_label_columns(scan).values()]
    return any(
        2 * len(first & second) > min(len(first), len(second))
        for first, second in combinations(label_sets, 2)
    )


def _find_key_columns(scan: TableScan) -> tuple[int, int] | None:
    """Return two columns that together identify a row, unless one column alone does."""
    n_rows = len(scan.dense_lines["rows"])
    has_names = any(
        header.is_distinct
        and not header.is_numeric
        and (header.heading or not header.is_row_numbers)
        for header in scan.headers["rows"]
    )
    if has_names or n_rows <= 2 * len(scan.dense_lines["columns"]):
        return None
    factors = _factorize_label_columns(scan)
    for first, second in combinations(factors, 2):
        if _are_crossed(factors[first], factors[second]):
            return first, second
    return None


def _are_crossed(first: _Factor, second: _Factor) -> bool:
    """Return whether both factors repeat, and most of their possible pairs occur, once each."""
    n_rows = len(first.codes)
    pair_codes = first.codes * len(second.labels) + second.codes
    n_pairs = len(pd.unique(pair_codes))
    n_possible_pairs = len(first.labels) * len(second.labels)
    are_unique = n_pairs >= MIN_UNIQUE_FRACTION * n_rows
    do_both_repeat = max(len(first.labels), len(second.labels)) <= n_rows / 2
    return are_unique and do_both_repeat and n_pairs >= MIN_FILLED_FRACTION * n_possible_pairs


def _factorize_label_columns(scan: TableScan) -> dict[int, _Factor]:
    """Return a factor for each leading column of text, and of integers among the first two."""
    rows = scan.dense_lines["rows"]
    kinds = scan.grid.kinds[rows, :MAX_KEY_COLUMNS]
    is_label_column = 2 * np.count_nonzero(kinds == CellKind.TEXT, axis=0) > len(rows)
    is_label_column[:2] |= (kinds[:, :2] == CellKind.INTEGER).all(axis=0)
    columns = np.flatnonzero(is_label_column).tolist()
    return {
        column: _Factor(*pd.factorize(np.array(cells, dtype=object)[rows]))
        for column, cells in zip(columns, scan.grid.get_columns(columns), strict=True)
    }

"""The public readers of matrices and tables, and the choice of a parser for delimited text."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from jofc.inputs.labels import check_unique_labels
from jofc.inputs.matrix import check_matrix
from jofc.inputs.options import OptionError, check_option
from jofc.io.files import open_table
from jofc.io.layouts import (
    TABLE_LAYOUTS,
    is_measurement_table,
    iter_candidate_heads,
    iter_candidate_layouts,
)
from jofc.io.numbers import AmbiguousMarkError, has_large_number
from jofc.io.pairs import SIMILARITY_HEADER_PATTERN, read_pairs
from jofc.io.tables import read_phylip, read_table
from jofc.io.text import DelimitedSource, ParseError, Row, Table
from jofc.io.validation import are_probable_similarities, check_labels

FilePath = str | os.PathLike[str]

RECTANGULAR_LAYOUTS = (*TABLE_LAYOUTS.values(), "pairs")
_SQUARE_LAYOUTS = (*RECTANGULAR_LAYOUTS, "phylip")


class NotAMatrixError(OptionError):
    """A file holds measurements, where dissimilarities were expected."""


def read_dissimilarity(
    path: FilePath, *, name: str | None = None, layout: str | None = None, check: bool = True
) -> pd.DataFrame:
    """Read a matrix of dissimilarities among n objects.

    The format is detected from the content: delimited text or a sheet of a workbook (square,
    triangular, or one row for each pair), PHYLIP, NumPy's .npy or MATLAB's .mat. Labels stay
    text, and an empty or ``NA`` value is missing.

    Parameters
    ----------
    path : str or path
        The file. Text must be UTF-8, and may be compressed by gzip.
    name : str, optional
        The variable of a .mat file or the sheet of a workbook, if there are several.
    layout : {"labelled", "header", "row-labels", "unlabelled", "pairs", "phylip"}, optional
        Needed only where an error asks for it. The first four are tables with labels in the
        first row and column, in the first row, in the first column, and in neither.
    check : bool, default True
        Refuse asymmetry, negative or infinite entries, a non-zero diagonal and similarities,
        and correct rounding errors. Disable it to diagnose or repair such a matrix.

    Returns
    -------
    DataFrame of shape (n, n)
        Columns are in the order of the rows. A file without labels gets a ``RangeIndex``, and
        is matched to other matrices by position.

    Raises
    ------
    ValueError
        If the file is unreadable, ambiguous or too large, or fails the check.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "pairs.csv")
    ...     _ = path.write_text("from,to,km\\nOslo,007,3\\nOslo,Rome,4\\n007,Rome,5\\n")
    ...     jofc.read_dissimilarity(path)
          Oslo  007  Rome
    Oslo   0.0  3.0   4.0
    007    3.0  0.0   5.0
    Rome   4.0  5.0   0.0
    """
    table = _read_file(Path(path), name, layout, square=True)
    values = table.values
    labels = table.row_labels
    if len(values) < 2:
        raise ValueError(f"{path} must hold dissimilarities among at least two objects.")
    is_diagonal_missing = np.isnan(values.diagonal())
    np.fill_diagonal(values, np.where(is_diagonal_missing, 0, values.diagonal()))
    _mirror_triangle(values)
    if check:
        # Where the file has a diagonal, check_matrix detects similarities by it.
        if is_diagonal_missing.all() and (
            SIMILARITY_HEADER_PATTERN.match(table.value_header) or are_probable_similarities(values)
        ):
            raise ValueError(
                f"{path} seems to hold similarities. Save 1 - s, or if they are dissimilarities, "
                "give each object a 0 with itself."
            )
        values[:] = check_matrix(_to_frame(values, labels, labels, path)).values
    return _to_frame(values, labels, labels, path)


def read_new_objects(
    path: FilePath, *, name: str | None = None, layout: str | None = None
) -> pd.DataFrame:
    """Read the dissimilarities from m new objects to n training objects.

    Parameters
    ----------
    path : str or path
        A table with a row for each new object, or a list of pairs (new object, training
        object, value), in any format that `read_dissimilarity` reads but PHYLIP.
    name : str, optional
        The variable of a .mat file or the sheet of a workbook, if there are several.
    layout : str, optional
        As for `read_dissimilarity`.

    Returns
    -------
    DataFrame of shape (m, n)
        An axis without labels gets a ``RangeIndex``. A .npy file of over 64 MiB is
        memory-mapped, read-only and in its stored dtype.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "new.csv")
    ...     _ = path.write_text(",Oslo,007,Rome\\nBern,1.5,NA,2\\n")
    ...     jofc.read_new_objects(path)
          Oslo  007  Rome
    Bern   1.5  NaN   2.0
    """
    table = _read_file(Path(path), name, layout, square=False)
    if table.values.shape[1] < 2:
        raise ValueError(f"{path} needs a row for each new object, with two or more values in it.")
    for labels in (table.row_labels, table.column_labels):
        check_unique_labels(pd.Index(labels), str(path))
    return _to_frame(table.values, table.row_labels, table.column_labels, path)


def read_pair_table(source: DelimitedSource) -> Table:
    """Parse a list of (row, column, value) into a rectangular table."""
    return _parse_source(source, square=False, layout="pairs")


def _read_file(path: Path, name: str | None, layout: str | None, square: bool) -> Table:
    """Parse a file of dissimilarities in any supported format, and check its labels."""
    valid_layouts = _SQUARE_LAYOUTS if square else RECTANGULAR_LAYOUTS
    check_option("layout", layout, (*valid_layouts, None))
    with open_table(path, name, square) as content:
        if isinstance(content, Table):
            table = content
        else:
            try:
                table = _parse_source(content, square, layout)
            except ParseError as error:
                if square and is_measurement_table(content):
                    message = f"it seems to hold measurements, not dissimilarities ({error}) Use "
                    raise NotAMatrixError(message, "read_measurements", ".") from None
                raise
        check_labels(table, square, is_layout_given=layout is not None)
    return table


def _parse_source(source: DelimitedSource, square: bool, layout: str | None) -> Table:
    """Parse ``source`` in ``layout``, or if that is None, in the one layout that fits.

    If no layout fits, the error is that of the parser that got furthest.
    """
    errors: list[ParseError] = []
    for head in iter_candidate_heads(source):
        tables_by_layout = {}
        candidates = [layout] if layout else iter_candidate_layouts(head, square)
        for candidate in candidates:
            try:
                tables_by_layout[candidate] = _parse_layout(
                    source, head, square, candidate, is_layout_given=bool(layout)
                )
            except ParseError as error:
                errors.append(error.with_traceback(None))  # which would keep the values in memory
        if tables_by_layout:
            table = tables_by_layout[_select_unique_layout(tables_by_layout, square)]
            # A large number proves nothing about the decimal mark if it may be a label.
            for failure in errors:
                if isinstance(failure, AmbiguousMarkError) and has_large_number(table.values):
                    raise failure
            return table
    raise max(errors, key=lambda error: error.line_number)


def _parse_layout(
    source: DelimitedSource, head: list[Row], square: bool, layout: str, is_layout_given: bool
) -> Table:
    """Run the parser for ``layout`` on the table whose first rows are ``head``."""
    if layout == "phylip":
        return read_phylip(source, head[0])
    if layout == "pairs":
        return read_pairs(source, head, square, is_layout_given)
    return read_table(source, head, square, layout)


def _select_unique_layout(tables_by_layout: dict[str, Table], square: bool) -> str:
    """Return the one layout that fits best, or raise OptionError if several fit equally well.

    A zero diagonal confirms a square matrix, and a known value header confirms a list of pairs.
    """
    confirmed_layouts = [
        layout
        for layout, table in tables_by_layout.items()
        if (table.has_zero_diagonal() if square else table.value_header)
    ]
    layouts = confirmed_layouts or list(tables_by_layout)
    if len(layouts) > 1:
        alternatives = " or as ".join(
            f"{layout!r} {tables_by_layout[layout].values.shape}" for layout in layouts
        )
        raise OptionError(
            f"it can be parsed as {alternatives}: numbers in its header or first column may be "
            "labels or values. Choose with ",
            "layout=",
            ".",
        )
    return layouts[0]


def _mirror_triangle(values: np.ndarray) -> None:
    """Make ``values`` symmetric in place, if it has each pair only once."""
    for matrix in (values, values.T):  # a triangle may be padded with zeros, as by PLINK
        is_upper_zero = not any(row[index:].any() for index, row in enumerate(matrix))
        if is_upper_zero and len(matrix) > 2:
            matrix += matrix.T.copy()
    is_missing = np.isnan(values)
    # Reordering the objects scatters a triangle, so each pair may lack either of its entries.
    if is_missing.any() and np.array_equal(
        is_missing | is_missing.T, ~np.eye(len(values), dtype=bool)
    ):
        np.copyto(values, values.T, where=is_missing)


def _to_frame(
    values: np.ndarray, row_labels: list[str], column_labels: list[str], path: FilePath
) -> pd.DataFrame:
    """Return ``values`` as a DataFrame, without a copy, with ``path`` in ``attrs["source"]``."""
    frame = pd.DataFrame(
        values, index=row_labels or None, columns=column_labels or None, copy=False
    )
    frame.attrs["source"] = str(path)
    return frame

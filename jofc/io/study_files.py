"""One file or DataFrame of a study: its options, and whether it holds a matrix or measurements."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from jofc._numerics.cells import CellKind
from jofc.inputs.arrays import get_source_name
from jofc.inputs.labels import has_explicit_labels
from jofc.inputs.matrix import check_matrix
from jofc.inputs.measures import CATEGORICAL_METRICS
from jofc.inputs.options import OptionError, check_option
from jofc.io.files import prefix_errors
from jofc.io.measurements.long_tables import check_not_long, is_pair_list
from jofc.io.measurements.read import scan_file, scan_frame
from jofc.io.measurements.scan import TableScan
from jofc.io.read import NotAMatrixError, read_dissimilarity, read_new_objects
from jofc.io.sheets import split_name

FileOptions = str | Sequence[str] | None  # each is VALUE for all files, or FILE=VALUE for one
# By which the rows and columns of numbers in a matrix may differ: a triangle lacks one of each,
# and labels or a count of the objects may be numbers too.
MAX_SHAPE_DIFFERENCE = 3


@dataclass(frozen=True)
class StudyFile:
    """A path, which may be ``FILE::NAME``, or a DataFrame."""

    name: str  # what options and messages call it
    frame: pd.DataFrame | None
    layout: str | None

    def read_matrix(self) -> pd.DataFrame:
        """Return the checked matrix of dissimilarities."""
        if self.frame is None:
            with _rename_parameters():
                return read(self.name, layout=self.layout)
        if self.frame.empty:
            raise ValueError(f"{self.name} is empty: it has shape {self.frame.shape}.")
        if len(self.frame) != self.frame.shape[1]:
            shape = self.frame.shape
            reason = f"{self.name} has shape {shape}, so it is no matrix of dissimilarities. Use "
            raise NotAMatrixError(reason, "measure='ranks'", ".")
        matrix = check_matrix(self.frame, self.name)
        labels = matrix.names.map(str) if has_explicit_labels(matrix.labels) else None
        return self.attach_name(pd.DataFrame(matrix.values, labels, labels))

    def read_new_rows(self) -> pd.DataFrame:
        """Return the dissimilarities from new objects to the training objects."""
        if self.frame is None:
            return read(self.name, new=True, layout=self.layout)
        rows = self.frame.copy(deep=False)
        if has_explicit_labels(rows.columns):
            rows = rows.rename(columns=str)
        return self.attach_name(rows)

    def scan_cells(self, measure: str) -> TableScan:
        """Return the cells as a table of measurements, with its possible headers."""
        has_categories = measure in CATEGORICAL_METRICS
        if self.frame is not None:
            with prefix_errors(self.name):
                return scan_frame(self.frame, has_categories)
        path, name = split_name(self.name)
        with _rename_parameters():
            return scan_file(Path(path), name, self.layout, has_categories)

    def read_matrix_or_cells(self, measure: str, can_be_matrix: bool) -> pd.DataFrame | TableScan:
        """Return the matrix if the file holds one and ``can_be_matrix``, or else its cells."""
        try:
            scan = self.scan_cells(measure)
        except ValueError:
            with suppress(ValueError):
                return self.read_matrix()
            raise
        if can_be_matrix and _has_matrix_shape(scan):
            try:
                return self.read_matrix()
            except ValueError as error:
                if not isinstance(error, NotAMatrixError) and _has_matrix_labels(scan):
                    raise
        with prefix_errors(self.name):
            check_not_long(scan)
        return scan

    def attach_name(self, table: pd.DataFrame) -> pd.DataFrame:
        """Set the name by which messages refer to ``table``, and return it."""
        table.attrs["source"] = self.name if self.frame is not None else split_name(self.name)[0]
        return table


def list_study_files(sources: Sequence[Any], prefix: str, layout: FileOptions) -> list[StudyFile]:
    """Return a StudyFile for each source. DataFrames are named by ``prefix`` and their number."""
    files = []
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | os.PathLike | pd.DataFrame):
            type_name = type(source).__name__
            raise ValueError(f"{prefix}{number} must be a path or a DataFrame; got {type_name}.")
        frame = source if isinstance(source, pd.DataFrame) else None
        name = str(source) if frame is None else get_source_name(frame, f"{prefix}{number}")
        files.append(StudyFile(name, frame, get_file_option(layout, name)))
    return files


def read(file: Any, *, new: bool = False, layout: FileOptions = None) -> pd.DataFrame:
    """Read a matrix, or a table of ``new`` objects. ``FILE::NAME`` chooses a sheet or variable.

    ``layout`` is as for `jofc.read_dissimilarity`. Written ``FILE=LAYOUT``, it applies only if
    this is that file, so the same one, or a list of them, can be passed for every file.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "new.csv")
    ...     _ = path.write_text(",a,b,c\\nnew1,1.5,2.5,0.5\\n")
    ...     jofc.results.read(path, new=True).shape
    (1, 3)
    """
    path, name = split_name(file)
    reader = read_new_objects if new else read_dissimilarity
    try:
        return reader(path, name=name, layout=get_file_option(layout, str(file)))
    except OptionError as error:
        raise error.rename_parameter({"name=": "FILE::NAME"}) from None


def parse_file_options(options: FileOptions) -> dict[str, str]:
    """Return the value for each file name, and under "" the one for all files."""
    if isinstance(options, str):
        options = [options]
    parts = (entry.rpartition("=") for entry in options or [])
    return {file_name: value for file_name, _, value in parts}


def get_file_option(options: FileOptions, file_name: str) -> Any:
    """Return the value that applies to one file, or None."""
    values = parse_file_options(options)
    return values.get(file_name, values.get("")) or None


def check_file_options(
    name: str, options: FileOptions, files: Sequence[StudyFile], valid: Collection[str] = ()
) -> None:
    """Raise OptionError if the option ``name`` has an unknown file, or a value not in ``valid``."""
    for file_name, value in parse_file_options(options).items():
        if file_name and file_name not in [file.name for file in files]:
            raise OptionError("", name, f" names {file_name}, which is not among the files.")
        if value and valid:
            check_option(name, value, sorted(valid))


@contextmanager
def _rename_parameters() -> Iterator[None]:
    """Make an OptionError name the parameters of Study in place of those of the readers."""
    try:
        yield
    except OptionError as error:
        names = {"name=": "FILE::NAME", "read_measurements": "measure='ranks'"}
        raise error.rename_parameter(names) from None


def _count_value_lines(scan: TableScan) -> tuple[int, int]:
    """Count the rows and the columns that hold a value."""
    is_value = scan.grid.kinds >= CellKind.INTEGER
    return int(is_value.any(axis=1).sum()), int(is_value.any(axis=0).sum())


def _has_matrix_shape(scan: TableScan) -> bool:
    """Return whether the cells may be a square, a condensed matrix, PHYLIP or a list of pairs."""
    n_rows, n_columns = _count_value_lines(scan)
    is_square = abs(n_rows - n_columns) <= MAX_SHAPE_DIFFERENCE
    first_cells = list(filter(None, scan.grid.get_row(0)))
    starts_with_count = len(first_cells) == 1 and first_cells[0].isdecimal()
    return is_square or n_rows == 1 or starts_with_count or is_pair_list(scan)


def _has_matrix_labels(scan: TableScan) -> bool:
    """Return whether the rows and columns share most labels or, if unlabelled, are as many."""
    row_header = scan.get_default_header("rows")
    column_header = scan.get_default_header("columns")
    if row_header and column_header:
        n_shared = len(set(row_header.labels).intersection(column_header.labels))
        return 2 * n_shared > len(row_header.labels) or is_pair_list(scan)
    n_rows, n_columns = _count_value_lines(scan)
    return abs(n_rows - n_columns) <= 1

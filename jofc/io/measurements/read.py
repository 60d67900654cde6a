"""Tables of measurements: read the cells, locate the samples by their IDs, and take only those."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from jofc._estimator import warn
from jofc.inputs.arrays import format_items
from jofc.inputs.labels import has_explicit_labels
from jofc.inputs.options import check_option
from jofc.io.files import open_table, prefix_errors
from jofc.io.grid import convert_frame, parse_grid
from jofc.io.measurements.extract import (
    Block,
    check_unlabelled_axis,
    extract_table,
    list_left_out,
    restore_categories,
)
from jofc.io.measurements.identify import IdPattern, SampleIdentifier, TableState, get_sample_header
from jofc.io.measurements.long_tables import check_not_long
from jofc.io.measurements.scan import (
    LABELLED_AXES,
    SAMPLE_AXES,
    Header,
    SampleAxis,
    TableScan,
    get_other_axis,
    scan_grid,
)
from jofc.io.measurements.select_features import drop_named_annotation, select_features
from jofc.io.measurements.select_samples import SampleHeader, select_samples
from jofc.io.read import RECTANGULAR_LAYOUTS, FilePath, read_pair_table
from jofc.io.sheets import SampleSheet
from jofc.io.text import Table

MAX_LISTED_LINES = 20  # rows, or columns, that a message names as left out


@dataclass(frozen=True)
class Measurements:
    """What was read from one table."""

    table: pd.DataFrame  # samples by features, under the labels that the file has
    axis: SampleAxis  # where the file has its samples
    left_out: dict[SampleAxis, list[str]]  # the names of the rows and columns that were not used


def read_measurements(
    path: FilePath,
    *,
    name: str | None = None,
    layout: str | None = None,
    samples: SampleAxis | None = None,
    id_pattern: str | None = None,
    ids: FilePath | Iterable[str] | None = None,
) -> pd.DataFrame:
    r"""Read a labelled table of numbers, to be turned into a matrix by :func:`dissimilarity`.

    It comes as the file has it: if the samples are its columns, transpose it. Annotation, such as
    the symbols of genes, a preamble and a footer are left out, and a warning names them. Say what
    the samples are, so that numeric annotation cannot pass for samples. Labels may repeat.

    Parameters
    ----------
    path : str or path
        In any form that `read_new_objects` reads.
    name, layout : str, optional
        As for `read_new_objects`. A list of (row, column, value) needs ``layout="pairs"``.
    samples : {"rows", "columns"}, optional
        Where the table has its samples.
    id_pattern : str, optional
        A regular expression that the samples' labels contain.
    ids : path or list of str, optional
        A sample sheet, or the labels of some of the samples.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "counts.csv")
    ...     _ = path.write_text("gene,length,S1,S2,S3\nA,900,5,0,7\nB,450,2,9,4\n")
    ...     table = jofc.read_measurements(path, id_pattern=r"S\d+")
    >>> table.columns.tolist(), jofc.dissimilarity(table.T, "ranks").shape
    (['S1', 'S2', 'S3'], (3, 3))
    """
    check_option("samples", samples, (*SAMPLE_AXES, None))
    pattern = IdPattern(id_pattern)
    scan = scan_file(Path(path), name, layout, has_categories=False)
    with prefix_errors(path):
        check_not_long(scan)
    if samples or id_pattern or ids is not None:
        state = TableState(str(path), scan, samples)
        identifier = SampleIdentifier(pattern, {"sheet": _collect_ids(ids)})
        identifier.apply_explicit_ids(state)
        measurements = extract_measurements(state, layout)
    else:
        with prefix_errors(path):
            measurements = _extract_unoriented(scan, layout)
    warn_if_left_out(measurements, str(path))
    table = measurements.table if measurements.axis == "rows" else measurements.table.T
    table.attrs["source"] = str(path)
    return table


def scan_file(path: Path, name: str | None, layout: str | None, has_categories: bool) -> TableScan:
    """Read all the cells of a file, and find its possible headers."""
    check_option("layout", layout, (*RECTANGULAR_LAYOUTS, None))
    with open_table(path, name, square=False) as content:
        if not isinstance(content, Table) and layout != "pairs":
            return scan_grid(parse_grid(content, has_categories), layout, has_categories)
        table = content if isinstance(content, Table) else read_pair_table(content)
        frame = pd.DataFrame(table.values, table.row_labels or None, table.column_labels or None)
        return scan_frame(frame, has_categories)


def scan_frame(frame: pd.DataFrame, has_categories: bool) -> TableScan:
    """Return the cells of a DataFrame with its possible headers."""
    labelled_axes = tuple(
        axis
        for axis, labels in zip(SAMPLE_AXES, frame.axes, strict=True)
        if has_explicit_labels(labels)
    )
    layout: str | None = next(name for name, axes in LABELLED_AXES.items() if axes == labelled_axes)
    if layout == "header":  # under named columns, a column of IDs may replace the index
        layout = None
    return scan_grid(convert_frame(frame), layout, has_categories)


def extract_measurements(
    state: TableState,
    layout: str | None,
    frame: pd.DataFrame | None = None,
    feature_header: Header | None = None,
) -> Measurements:
    """Return the samples and features of a table whose sample axis is known.

    ``frame`` is the DataFrame that was scanned, if any; its categories keep their types.
    ``feature_header`` replaces the default labels of the features.
    """
    sample_header = get_sample_header(state)
    scan = state.scan
    assert scan is not None
    axis = sample_header.axis
    feature_axis = get_other_axis(axis)
    feature_header = feature_header or scan.get_default_header(feature_axis)
    with prefix_errors(state.name):
        if sample_header.header is None and layout is None:
            check_unlabelled_axis(scan, axis)
        samples = select_samples(scan, sample_header, feature_header)
        features = _select_features(scan, sample_header, samples, feature_header)
        block = Block(
            positions={axis: samples, feature_axis: features},
            headers={axis: sample_header.header, feature_axis: feature_header},
        )
        table = extract_table(scan, block)
    if axis == "columns":
        table = table.T
    if scan.has_categories and frame is not None and axis == "rows":
        original = frame.iloc[samples - 1, features - 1]
        table = original.set_axis(table.index).set_axis(table.columns, axis=1)
    elif scan.has_categories:
        table = restore_categories(table, scan.get_grid(axis), samples, features)
    return Measurements(table, axis, list_left_out(scan, block))


def describe_left_out(measurements: Measurements) -> str:
    """Return a phrase that names the rows and columns that were not used, or an empty string."""
    phrases = [
        f"the {axis} {format_items(names, MAX_LISTED_LINES)}"
        for axis, names in measurements.left_out.items()
        if names
    ]
    return "; ".join(phrases)


def warn_if_left_out(measurements: Measurements, name: str) -> None:
    """Warn if any row or column of the file ``name`` was not used."""
    description = describe_left_out(measurements)
    if description:
        warn(f"Left out of {name}: {description}.", stacklevel=3)


def _collect_ids(ids: FilePath | Iterable[str] | None) -> list[set[str]]:
    """Return the columns of the sheet ``ids``, or the listed IDs as one column."""
    if isinstance(ids, str | os.PathLike):
        return SampleSheet(ids).column_texts
    return [] if ids is None else [set(map(str, ids))]


def _select_features(
    scan: TableScan, sample_header: SampleHeader, samples: np.ndarray, feature_header: Header | None
) -> np.ndarray:
    """Return the positions of the features of ``samples``."""
    grid = scan.get_grid(sample_header.axis)
    header_line = sample_header.header.line if sample_header.header else -1
    labels = feature_header.cells if feature_header else [""] * len(grid.kinds)
    return select_features(grid, header_line, samples, labels, scan.has_categories)


def _extract_unoriented(scan: TableScan, layout: str | None) -> Measurements:
    """Return the table without knowing its samples: both axes are selected as features are."""
    headers = {axis: scan.get_default_header(axis) for axis in SAMPLE_AXES}
    positions = dict(scan.dense_lines)
    for axis in SAMPLE_AXES:
        other_axis = get_other_axis(axis)
        header = headers[axis]
        if header is None and layout is None:
            check_unlabelled_axis(scan, axis)
        cross_header = SampleHeader(other_axis, headers[other_axis])
        positions[axis] = _select_features(scan, cross_header, positions[other_axis], header)
        if header and len(positions[axis]):
            positions[axis] = drop_named_annotation(positions[axis], header.cells)
    block = Block(positions, headers)
    return Measurements(extract_table(scan, block), "rows", list_left_out(scan, block))

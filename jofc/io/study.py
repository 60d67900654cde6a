"""From a study's own files to labelled conditions, for the command and the template."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd

from jofc._estimator import warn
from jofc.inputs.arrays import format_items, get_source_name
from jofc.inputs.labels import align_labels, check_unique_labels, has_explicit_labels, join_labels
from jofc.inputs.matrix import MAX_OBJECTS
from jofc.inputs.measures import METRICS, dissimilarity
from jofc.inputs.options import OptionError, check_count
from jofc.io.files import prefix_errors
from jofc.io.measurements.identify import IdPattern, SampleIdentifier, TableState
from jofc.io.measurements.new_measurements import (
    measure_new_samples,
    read_new_measurements,
    select_common_features,
)
from jofc.io.measurements.read import (
    Measurements,
    describe_left_out,
    extract_measurements,
    warn_if_left_out,
)
from jofc.io.measurements.scan import SAMPLE_AXES
from jofc.io.measurements.select_samples import IdSource
from jofc.io.sheets import SampleSheet
from jofc.io.study_files import (
    FileOptions,
    StudyFile,
    check_file_options,
    get_file_option,
    list_study_files,
    parse_file_options,
)

type Content = pd.DataFrame | Measurements  # of a file: dissimilarities, or measurements

NO_KNOWN_PAIRS = "none"  # in place of a sheet of known pairs


class Study:
    r"""A study's files as dissimilarities, with one ID for each sample.

    Each table is located by its sample IDs, which come from ``id_pattern``, a sheet, or the labels
    that the files share. Whatever else a file holds is left out, and a warning names it.

    Parameters
    ----------
    files : list of paths or DataFrames
        A matrix or a table of measurements for each condition. ``FILE::NAME`` chooses a sheet.
        DataFrames are called table1, table2, ... by their position.
    new : list of paths or DataFrames
        For each condition, its new objects: as measurements if its file holds measurements. Only
        the features that both tables have are then used. DataFrames are called new1, new2, ...
    measure : str or list, optional
        How to compare measurements: "ranks", or another metric of :func:`dissimilarity`. Files
        that hold matrices are used as they are. Like the next two, it may be ``FILE=VALUE``.
    samples : {"rows", "columns"}, optional
        Where a table has its samples. Needed only if no IDs can tell.
    layout : str or list, optional
        As for :func:`read_dissimilarity`.
    id_pattern : str, optional
        A regular expression for the part of a label that is the sample's ID. If it has groups,
        they make up the ID. A sample whose label lacks the pattern has that label as its ID.
    ids : path, optional
        A sheet with each sample's names in one row. Its ID is its name in the first file that
        has it, or with ``FILE::COLUMN`` the one in that column.
    sheets : list of paths
        Sheets that will be used. They are read now, and their IDs say what the samples are.
    paired : bool
        False for two collections to be paired, whose shared labels may well be the features.
    max_samples : int
        A file with more samples is refused before any dissimilarity is computed.

    Attributes
    ----------
    Ds, Rs : lists of DataFrames
        Each file's matrix, and its new objects' dissimilarities to those, labelled by ID. A new
        sample that lacks too many measurements has a row of NaN.
    measurements : list of DataFrames
        Each file's table, with a row for each ID and a column for each feature; None for a matrix.
    labels : list of Series
        For each file, the label that each ID has in it.
    summary : list of str
        How each table of measurements was read, and what was left out of it.
    left_out : dict
        By the name of each such table, the full lists of its unused "rows" and "columns".

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> rna = pd.DataFrame(rng.random((40, 12)), columns=[f"run1.S{i}.L1" for i in range(12)])
    >>> protein = pd.DataFrame(rng.random((12, 25)), index=[f"MS-S{i}" for i in range(12)])
    >>> tables = [rna.add_prefix("gene", axis=0), protein.add_prefix("protein")]
    >>> study = jofc.Study(tables, measure="ranks", id_pattern=r"S\d+")
    >>> study.summary[0]
    'table1: 12 samples in columns, 40 features.'
    >>> study.labels[0]["S1"], study.Ds[1].shape
    ('run1.S1.L1', (12, 12))
    """

    def __init__(
        self,
        files: Sequence[Any],
        *,
        new: Sequence[Any] = (),
        measure: FileOptions = None,
        samples: FileOptions = None,
        layout: FileOptions = None,
        id_pattern: str | None = None,
        ids: Any = None,
        sheets: Sequence[Any] = (),
        paired: bool = True,
        max_samples: int = MAX_OBJECTS,
    ) -> None:
        """Read and check every file, and then compute the dissimilarities."""
        _check_file_arguments(files, new, ids, sheets)
        training_files = list_study_files(files, "table", layout)
        new_files = list_study_files(new, "new", layout)
        check_file_options("measure", measure, training_files, set(METRICS) - {"path"})
        check_file_options("samples", samples, training_files, SAMPLE_AXES)
        check_file_options("layout", layout, training_files + new_files)
        check_count("max_samples", max_samples)

        self.files = [file.name for file in training_files]
        self.labels: list[pd.Series] = []
        self.Ds: list[pd.DataFrame] = []
        self.Rs: list[pd.DataFrame] = []
        self.measurements: list[pd.DataFrame | None] = []
        self.summary: list[str] = []
        self.left_out: dict[str, Any] = {}
        self._pattern = IdPattern(id_pattern)
        self._sheets = {
            file: SampleSheet(file, self._pattern.get_id)
            for file in list_sheet_files([ids, *sheets])
        }

        id_sheet = self._sheets.get(ids)
        identifier = self._make_identifier(ids, paired)
        contents = _read_contents(training_files, measure, samples, identifier)
        self._set_labels(contents, max_samples, id_sheet)
        for file, content, new_file in zip_longest(training_files, contents, new_files):
            if isinstance(content, Measurements):
                metric = get_file_option(measure, file.name)
                self._add_measurements(file, content, new_file, metric, identifier)
            else:
                self._add_matrix(content, new_file)
        self._relabel_tables(id_sheet)
        if paired:
            self._check_conditions_linked()

    def groups(self, sheet: Any, ids: pd.Index | None = None) -> pd.Series:
        """Return the group in ``FILE::COLUMN`` of each sample of the first file, or of ``ids``."""
        labels = self.labels[0] if ids is None else self.labels[0][ids]
        return self._get_sheet(sheet).find_groups(labels)

    def read_column(self, sheet: Any, ids: pd.Index | None = None) -> pd.Series:
        """Return what ``groups`` does, but with NaN for a blank cell or an unlisted sample."""
        labels = self.labels[0] if ids is None else self.labels[0][ids]
        return self._get_sheet(sheet).find_values(labels)

    def batches(self, sheet: Any) -> list[pd.Series]:
        """Return the ``batch`` for :func:`audit` from ``FILE::COLUMN``: a Series for each file."""
        return list(map(self._get_sheet(sheet).find_groups, self.labels))

    def known(self, sheet: Any = None) -> list[tuple[str, str]] | None:
        """Return the ``known`` for :class:`Pairing`, from a sheet or else from the shared IDs.

        In ``FILE::COLUMN``, the column names the partner in the second file, where it is known.
        A partners.csv gives its accepted rows, and the shared IDs if it was made from those.
        "none" says that no pair is known, even if the files share IDs.
        """
        _check_sheet_path(sheet)
        if not sheet:
            return None if all(has_explicit_labels(D.index) for D in self.Ds[:2]) else []
        if len(self.files) < 2:
            raise ValueError(f"known pairs the samples of two files; got {len(self.files)}.")
        if sheet == NO_KNOWN_PAIRS:
            return []
        return self._get_sheet(sheet).find_pairs(self.labels[0], self.labels[1])

    def shared(self) -> tuple[list[pd.DataFrame], list[pd.DataFrame]]:
        """Return ``Ds`` and ``Rs`` for the samples that every file has, and warn of any others."""
        axes = [D.index for D in self.Ds]
        are_identical = all(set(axis) == set(axes[0]) for axis in axes)
        if are_identical or not all(map(has_explicit_labels, axes)):
            return self.Ds, self.Rs
        shared_rows = join_labels(axes).find_shared_rows()
        shared_ids = axes[0][shared_rows[0]]
        if not len(shared_ids):
            raise _make_unlinked_error(self.Ds)
        Ds = []
        Rs = []
        for index, (D, kept_rows) in enumerate(zip(self.Ds, shared_rows, strict=True)):
            kept_ids = D.index[kept_rows]
            dropped_ids = D.index.difference(kept_ids)
            if len(dropped_ids):
                name = self.files[index]
                warn(f"Left out {format_items(dropped_ids)} of {name}, which another file lacks.")
            shared_D = D.loc[kept_ids, kept_ids]
            Ds.append(shared_D.set_axis(shared_ids).set_axis(shared_ids, axis=1))
            if self.Rs:
                R = self.Rs[index].drop(columns=dropped_ids, errors="ignore")
                Rs.append(R.rename(columns=dict(zip(kept_ids, shared_ids, strict=True))))
        return Ds, Rs

    def _get_sheet(self, file: Any) -> SampleSheet:
        """Return the sheet ``file``, which is read now unless the constructor has read it."""
        _check_sheet_path(file)
        return self._sheets.get(file) or SampleSheet(file, self._pattern.get_id)

    def _make_identifier(self, ids: Any, paired: bool) -> SampleIdentifier:
        """Return the identifier for the pattern and the sheets."""
        sheet_columns: dict[IdSource, list[set[str]]] = {"sheet": [], "partial": []}
        for file, sheet in self._sheets.items():
            # The sheet `ids` need list only the samples whose names differ between the files.
            source: IdSource = "partial" if file == ids else "sheet"
            sheet_columns[source] += sheet.column_texts
        return SampleIdentifier(self._pattern, sheet_columns, paired)

    def _set_labels(
        self, contents: list[Content], max_samples: int, id_sheet: SampleSheet | None
    ) -> None:
        """Set ``labels`` from the samples of each file, check them, and link their IDs."""
        for name, content in zip(self.files, contents, strict=True):
            self.labels.append(self._index_labels_by_id(_get_table(content).index, name))
        for name, labels in zip(self.files, self.labels, strict=True):
            _check_sample_count(labels, name, max_samples)
            self._check_pattern_matches(labels, name)
        if id_sheet:
            self._link_labels(id_sheet)

    def _index_labels_by_id(self, labels: pd.Index, name: str) -> pd.Series:
        """Return ``labels`` indexed by their IDs; raise ValueError unless those are unique."""
        if "" in labels:
            raise ValueError(f"{name}: sample {list(labels).index('') + 1} has no label.")
        check_unique_labels(labels, name)
        ids = labels.map(self._pattern.get_id) if has_explicit_labels(labels) else labels
        return _check_unique_ids(pd.Series(labels.map(str), ids), name)

    def _check_pattern_matches(self, labels: pd.Series, name: str) -> None:
        """Raise OptionError if a file has no label that matches the pattern or another file."""
        if not self._pattern.is_given or any(map(self._pattern.regex.search, labels)):
            return
        other_ids = [other.index for other in self.labels if other is not labels]
        if not any(_share_labels(labels.index, ids) for ids in other_ids):
            reason = f" matches no label of {name}, such as {format_items(labels, 3)}."
            raise OptionError("", "id_pattern", reason)

    def _check_conditions_linked(self) -> None:
        """Raise OptionError if a labelled file shares no ID with the first; warn if unlabelled."""
        for D in self.Ds[1:]:
            warn_if_by_position(D, self.Ds[0], must_share_labels=True)

    def _link_labels(self, sheet: SampleSheet) -> None:
        """Replace the IDs by those that ``sheet`` gives."""
        linked_ids = sheet.link_ids(self.labels)
        self.labels = [
            _check_unique_ids(labels.set_axis(ids), name)
            for labels, ids, name in zip(self.labels, linked_ids, self.files, strict=True)
        ]

    def _add_matrix(self, D: pd.DataFrame, new_file: StudyFile | None) -> None:
        """Add a condition that came as dissimilarities."""
        self.Ds.append(D)
        self.measurements.append(None)
        if new_file:
            R = new_file.read_new_rows()
            if not has_explicit_labels(R.columns) and R.shape[1] == len(D):
                warn_if_by_position(R.T, D)
                R = R.set_axis(D.index, axis=1)
            self._add_new_rows(R, new_file)

    def _add_measurements(
        self,
        file: StudyFile,
        training: Measurements,
        new_file: StudyFile | None,
        metric: str,
        identifier: SampleIdentifier,
    ) -> None:
        """Add a condition that came as measurements, and compute its dissimilarities."""
        if new_file:
            new = read_new_measurements(new_file, metric, training, identifier)
            training, new = select_common_features(training, new, new_file.name)
        self._report_table(training, file.name)
        with prefix_errors(file.name):
            D = pd.DataFrame(dissimilarity(training.table, metric), copy=False)
        self.Ds.append(file.attach_name(D))
        self.measurements.append(training.table)
        if new_file:
            self._report_table(new, new_file.name)
            R = measure_new_samples(new.table, training.table, metric, new_file.name)
            self._add_new_rows(new_file.attach_name(R), new_file)

    def _add_new_rows(self, R: pd.DataFrame, file: StudyFile) -> None:
        """Add a condition's new rows, under their IDs."""
        ids = self._index_labels_by_id(R.index, file.name).index
        self.Rs.append(R.set_axis(ids))

    def _report_table(self, measurements: Measurements, name: str) -> None:
        """Record how the table ``name`` was read, and warn of what was left out."""
        n_samples, n_features = measurements.table.shape
        line = f"{name}: {n_samples:,} samples in {measurements.axis}, {n_features:,} features."
        description = describe_left_out(measurements)
        self.summary.append(f"{line} Left out {description}." if description else line)
        self.left_out[name] = measurements.left_out
        warn_if_left_out(measurements, name)

    def _relabel_tables(self, id_sheet: SampleSheet | None) -> None:
        """Give every table the IDs in place of the labels of the training samples."""
        for index, labels in enumerate(self.labels):
            self.Ds[index].index = labels.index
            self.Ds[index].columns = labels.index
            table = self.measurements[index]
            if table is not None:
                table.index = labels.index
            if self.Rs:
                ids_by_label = dict(zip(labels, labels.index, strict=True))
                self.Rs[index] = self.Rs[index].rename(columns=ids_by_label)
        if id_sheet and self.Rs:
            new_ids = id_sheet.link_ids([R.index.to_series().map(str) for R in self.Rs])
            self.Rs = [R.set_axis(ids) for R, ids in zip(self.Rs, new_ids, strict=True)]


def warn_if_by_position(
    table: pd.DataFrame, reference: pd.DataFrame, must_share_labels: bool = False
) -> None:
    """Warn if labelled rows can be aligned only by position.

    With ``must_share_labels``, that is an error if both tables have labels.
    """
    n_labelled = has_explicit_labels(table.index) + has_explicit_labels(reference.index)
    if not n_labelled or _share_labels(table.index, reference.index):
        return
    if must_share_labels and n_labelled == 2:
        raise _make_unlinked_error([reference, table])
    names = " and ".join(get_source_name(frame, "a table") for frame in (reference, table))
    warn(f"{names} share no labels, so they are paired by position.")


def _check_file_arguments(
    files: Sequence[Any], new: Sequence[Any], ids: Any, sheets: Sequence[Any]
) -> None:
    """Raise ValueError unless the lists of files have the expected types and lengths."""
    if _is_single_file(files) or not len(files):
        raise ValueError("files must be a list with a path or DataFrame for each condition.")
    for name, value in (("new", new), ("sheets", sheets)):
        if value is None or _is_single_file(value):
            raise ValueError(f"{name} must be a list; got {type(value).__name__}.")
    if len(new) not in (0, len(files)):
        raise ValueError(
            f"new must have a file for each of the {len(files)} conditions; got {len(new)}."
        )
    for sheet in (ids, *sheets):
        _check_sheet_path(sheet)


def _is_single_file(value: object) -> bool:
    """Return whether ``value`` is one path or DataFrame, and not a list of them."""
    return isinstance(value, str | os.PathLike | pd.DataFrame)


def _check_sheet_path(sheet: object) -> None:
    """Raise ValueError unless ``sheet`` is a path or None."""
    if not isinstance(sheet, str | os.PathLike | None):
        raise ValueError(f"A sample sheet must be a path; got {type(sheet).__name__}.")


def _check_sample_count(labels: pd.Series, name: str, max_samples: int) -> None:
    """Raise ValueError if the file ``name`` has more than ``max_samples`` labels."""
    if len(labels) > max_samples:
        raise ValueError(f"{name} has {len(labels):,} samples; the limit is {max_samples:,}.")


def _read_contents(
    files: list[StudyFile], measure: FileOptions, samples: FileOptions, identifier: SampleIdentifier
) -> list[Content]:
    """Read each file as a matrix or as measurements, whose samples are located together."""
    states = []
    contents: dict[int, Content] = {}
    for index, file in enumerate(files):
        metric = get_file_option(measure, file.name)
        can_be_matrix = file.name not in parse_file_options(measure)
        content = file.read_matrix_or_cells(metric, can_be_matrix) if metric else file.read_matrix()
        if isinstance(content, pd.DataFrame):
            contents[index] = content
            labels = content.index.tolist() if has_explicit_labels(content.index) else []
            states.append(TableState(file.name, None, "rows", matrix_labels=labels))
        else:
            states.append(TableState(file.name, content, get_file_option(samples, file.name)))
    identifier.identify_samples(states)
    for index, (file, state) in enumerate(zip(files, states, strict=True)):
        if state.scan:
            measurements = extract_measurements(state, file.layout, file.frame)
            contents[index] = _drop_blank_samples(measurements)
    return [contents[index] for index in range(len(files))]


def _drop_blank_samples(measurements: Measurements) -> Measurements:
    """Return ``measurements`` with the samples that have no value listed as left out."""
    table = measurements.table
    is_blank = table.isna().all(axis=1)
    if not is_blank.any():
        return measurements
    measurements.left_out[measurements.axis].extend(table.index[is_blank].map(str))
    return replace(measurements, table=table[~is_blank])


def _get_table(content: Content) -> pd.DataFrame:
    """Return the DataFrame of ``content``, which has a row for each sample."""
    return content.table if isinstance(content, Measurements) else content


def _share_labels(first: pd.Index, second: pd.Index) -> bool:
    """Return whether the two axes have any label in common."""
    indexer = np.asarray(align_labels(first, second, unmatched="ignore"))
    return bool((indexer >= 0).any())


def _make_unlinked_error(Ds: list[pd.DataFrame]) -> OptionError:
    """Return the error for files that have no sample in common."""
    examples = "; ".join(f"{D.attrs['source']} has {format_items(D.index, 2)}" for D in Ds)
    reason = f"The files share no sample: {examples}. Link them with "
    return OptionError(reason, "id_pattern or ids", ".")


def _check_unique_ids(labels: pd.Series, name: str) -> pd.Series:
    """Return ``labels``, or raise ValueError if two of them have the same ID in their index."""
    if labels.index.has_duplicates:
        repeated_id = labels.index[labels.index.duplicated()][0]
        raise ValueError(
            f"In {name}, {format_items(labels[repeated_id])} have one ID, {repeated_id!r}."
        )
    return labels


def list_sheet_files(sheets: Sequence[Any]) -> list[Any]:
    """Return the entries of ``sheets`` that name a file: not the empty ones, nor NO_KNOWN_PAIRS."""
    return [sheet for sheet in sheets if sheet and sheet != NO_KNOWN_PAIRS]

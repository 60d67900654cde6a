"""New samples as measurements: located by the training features, and compared on those."""

from dataclasses import replace

import numpy as np
import pandas as pd

from jofc._estimator import warn
from jofc.inputs.arrays import format_items
from jofc.inputs.features import to_numeric_array
from jofc.inputs.labels import has_explicit_labels
from jofc.inputs.measures import CATEGORICAL_METRICS, dissimilarity
from jofc.inputs.missing_features import (
    MAX_EXCESS_MISSING_FRACTION,
    find_incomplete_rows,
    impute_new_rows,
)
from jofc.io.files import prefix_errors
from jofc.io.measurements.identify import SampleIdentifier, TableState
from jofc.io.measurements.long_tables import check_not_long
from jofc.io.measurements.read import Measurements, extract_measurements
from jofc.io.measurements.scan import SAMPLE_AXES, Header, SampleAxis, TableScan, get_other_axis
from jofc.io.study_files import StudyFile

# "ranks" imputes its own scores, and a regression cannot predict the values of the others.
_UNIMPUTED_METRICS = ("ranks", "jaccard", *CATEGORICAL_METRICS)


def read_new_measurements(
    file: StudyFile, measure: str, training: Measurements, identifier: SampleIdentifier
) -> Measurements:
    """Return the new samples in ``file``. Its features are on the axis that has the training's."""
    scan = file.scan_cells(measure)
    with prefix_errors(file.name):
        check_not_long(scan)
    feature_header = _find_feature_header(scan, training.table.columns)
    if feature_header:
        axis = get_other_axis(feature_header.axis)
    else:
        axis = _infer_axis_from_shape(scan, n_features=training.table.shape[1])
    state = TableState(file.name, scan, axis)
    identifier.apply_explicit_ids(state)
    new = extract_measurements(state, file.layout, file.frame, feature_header)
    # A few new samples have no common form to tell them from annotation, as the training's had.
    is_annotation = new.table.index.isin(training.left_out[training.axis])
    new.left_out[axis].extend(new.table.index[is_annotation])
    return replace(new, table=new.table[~is_annotation])


def select_common_features(
    training: Measurements, new: Measurements, name: str
) -> tuple[Measurements, Measurements]:
    """Return both with only the features that both have measured, in the training order.

    ``name`` is that of the new file. A repeated feature name is matched by its occurrence.
    """
    training_names = training.table.columns
    new_names = new.table.columns
    if has_explicit_labels(training_names) and has_explicit_labels(new_names):
        indexer = _number_repeats(new_names).get_indexer(_number_repeats(training_names))
    elif len(new_names) == len(training_names):
        indexer = np.arange(len(new_names))
    else:
        raise ValueError(
            f"{name} has {len(new_names):,} features, and its training table "
            f"{len(training_names):,}. Give both the names of their features, or the same ones."
        )
    is_measured = new.table.notna().any().to_numpy()
    is_common = (indexer >= 0) & is_measured[indexer]
    if not is_common.any():
        raise ValueError(
            f"{name} has none of the features of its training table, such as "
            f"{format_items(training_names, 3)}; it has {format_items(new_names, 3)}."
        )
    training = _keep_features(training, np.flatnonzero(is_common))
    new = _keep_features(new, indexer[is_common])
    return training, replace(new, table=new.table.set_axis(training.table.columns, axis=1))


def measure_new_samples(
    new: pd.DataFrame, training: pd.DataFrame, measure: str, name: str
) -> pd.DataFrame:
    """Return the dissimilarities to the training samples; NaN for a sample that lacks too much."""
    is_incomplete = find_incomplete_rows(new.isna().to_numpy(), training.isna().to_numpy())
    reason = (
        f"their share of missing values is over {MAX_EXCESS_MISSING_FRACTION:.0%} more than that "
        "of the training samples"
    )
    if is_incomplete.all():
        raise ValueError(f"None of the samples of {name} can be tested: {reason}.")
    if is_incomplete.any():
        warn(f"{format_items(new.index[is_incomplete])} of {name} get no p-value: {reason}.")
    usable = new[~is_incomplete]
    distances = np.full((len(new), len(training)), np.nan)
    with prefix_errors(name):
        if measure not in _UNIMPUTED_METRICS:
            values = impute_new_rows(to_numeric_array(usable, name), training.to_numpy(float))
            usable = pd.DataFrame(values, usable.index, usable.columns)
        distances[~is_incomplete] = dissimilarity(usable, measure, to=training)
    return pd.DataFrame(distances, new.index, training.index)


def _find_feature_header(scan: TableScan, features: pd.Index) -> Header | None:
    """Return the header that holds most of the training ``features``, if any holds one."""
    names = set(features) if has_explicit_labels(features) else set()
    counts = {
        header: len(names.intersection(header.labels))
        for axis in SAMPLE_AXES
        for header in scan.headers[axis]
    }
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _infer_axis_from_shape(scan: TableScan, n_features: int) -> SampleAxis:
    """Return the sample axis: "columns" if only the rows number ``n_features``, or else "rows"."""
    n_rows = len(scan.dense_lines["rows"])
    n_columns = len(scan.dense_lines["columns"])
    return "columns" if n_rows == n_features and n_columns != n_features else "rows"


def _number_repeats(names: pd.Index) -> pd.MultiIndex:
    """Return each name with the number of its earlier occurrences, which makes them unique."""
    occurrences = names.to_series().groupby(level=0, sort=False).cumcount()
    return pd.MultiIndex.from_arrays([names, occurrences])


def _keep_features(measurements: Measurements, indices: np.ndarray) -> Measurements:
    """Return ``measurements`` with these features, and with the others listed as left out."""
    table = measurements.table
    dropped_names = table.columns.delete(indices).map(str)
    measurements.left_out[get_other_axis(measurements.axis)].extend(dropped_names)
    return replace(measurements, table=table.iloc[:, indices])

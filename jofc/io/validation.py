"""Checks on a parsed table, for signs that the file holds something other than dissimilarities."""

import re
import unicodedata
from collections import Counter

import numpy as np

from jofc.inputs.arrays import format_items
from jofc.inputs.options import OptionError
from jofc.io.text import SUMMARY_LABEL_PATTERN, ParseError, Table, is_text

# Detection of a row of totals by its values.
_MIN_SUMMARY_TABLE_SIZE = 4  # rows and columns
_COLUMN_SUM_RTOL = 1e-3

# Detection of row labels that are really values.
_VALUE_LABEL_PATTERN = re.compile(r"(?!0\d)\d+([.,]\d+)?(e.\d+)?")  # not zero-padded, as 007 is
_MIN_TESTED_LABELS = 4
_MAX_TESTED_LABELS = 50
_TRIANGLE_SLACK = 0.9  # factor on the longest side, which tolerates slightly non-metric data
_MAX_LABEL_TO_VALUE_RATIO = 3  # between their maxima

# Detection of similarities.
_MAX_SAMPLED_OBJECTS = 200
_MIN_ORDERED_TRIPLES = 60  # as many as five objects have
_MAX_ROW_DISTANCE_CORRELATION = -0.35
_MIN_Z_SCORE = 3.5
_MIN_IDENTITY_Z_SCORE = 1.5  # less evidence is needed for values that look like identities
_IDENTITY_SCALES = (1, 100)  # sequence identities lie just below one of these
_MIN_IDENTITY_FRACTION = 0.6  # of that scale
_VARIANCE_FLOOR = 1e-6


def check_labels(table: Table, square: bool, is_layout_given: bool) -> None:
    """Raise ValueError if a label is empty or, unless ``is_layout_given``, is suspicious."""
    for labels in (table.row_labels, table.column_labels):
        if "" in labels:
            raise ParseError(f"label {labels.index('') + 1} of {len(labels)} is empty.")
    if is_layout_given:
        return
    problem = _find_label_problem(table, square)
    if problem:
        raise OptionError(f"{problem}, or if the file is correct, set ", "layout=", ".")


def find_repeated_labels(labels: list[str]) -> list[str]:
    """Return the labels that occur more than once, in order of first appearance."""
    return [label for label, count in Counter(labels).items() if count > 1]


def _find_label_problem(table: Table, square: bool) -> str:
    """Return a message with advice about the first suspicious label, or "" if there is none."""
    if not any(map(is_text, table.column_labels)):  # the header may really be tied values
        repeated_labels = find_repeated_labels(table.column_labels)
        if repeated_labels:
            return f"it repeats the labels {format_items(repeated_labels)}. Make them unique"
    axes = ((table.values, table.row_labels), (table.values.T, table.column_labels))
    for values, labels in axes:
        if labels and _is_summary_row(values, labels[-1], square):
            return f"{labels[-1]!r} seems to be a total or a mean of the others. Remove it"
        spellings = _find_spelling_variants(values, labels, square)
        if spellings:
            first, second = spellings
            return f"{first!r} and {second!r} look like one label. Use one spelling"
    has_numeric_ids = "".join(table.column_labels).isdecimal()
    if square and not has_numeric_ids and _are_labels_distances(table):
        return "the labels look like values, as if the first row were damaged. Restore it"
    return ""


def _is_summary_row(values: np.ndarray, label: str, square: bool) -> bool:
    """Return whether the last row is a total or a mean, judged by its ``label`` or its values."""
    last_row = values[-1]
    if SUMMARY_LABEL_PATTERN.fullmatch(label):
        is_object = square and last_row[-1] == 0
        return not is_object
    if square or min(values.shape) < _MIN_SUMMARY_TABLE_SIZE:
        return False
    if not 0 < last_row.min() <= last_row.max() < np.inf:
        return False
    column_sums = np.abs(values[:-1]).sum(axis=0)
    return bool(np.allclose(last_row, column_sums, rtol=_COLUMN_SUM_RTOL, atol=0))


def _find_spelling_variants(values: np.ndarray, labels: list[str], square: bool) -> list[str]:
    """Return the first two row labels that seem to be spellings of one label, or an empty list.

    Two spellings split an object's values between two rows, which then have missing values.
    """
    max_missing = 2 if square else 0  # the two diagonal entries may be empty
    first_index_by_key: dict[str, int] = {}
    for index, label in enumerate(labels):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        first_index = first_index_by_key.setdefault(key, index)
        is_variant = labels[first_index] != label
        if is_variant and np.isnan(values[[index, first_index]]).sum() > max_missing:
            return [labels[first_index], label]
    return []


def _are_labels_distances(table: Table) -> bool:
    """Return whether the row labels are unsorted numbers that could be distances to one object."""
    labels = table.row_labels[:_MAX_TESTED_LABELS]
    if len(labels) < _MIN_TESTED_LABELS or not all(map(_VALUE_LABEL_PATTERN.fullmatch, labels)):
        return False
    D = table.values[:_MAX_TESTED_LABELS, :_MAX_TESTED_LABELS]
    distances = np.array([float(label.replace(",", ".")) for label in labels])
    differences = np.abs(distances - distances[:, None])
    sums = distances + distances[:, None]
    violates_triangle = (_TRIANGLE_SLACK * differences > D) | (sums < _TRIANGLE_SLACK * D)
    is_sorted = not (np.diff(distances) < 0).any()
    if is_sorted or violates_triangle.any():
        return False
    return bool(_MAX_LABEL_TO_VALUE_RATIO * np.nanmax(D) > distances.max())


def are_probable_similarities(values: np.ndarray) -> bool:
    """Return whether objects with similar rows have large entries, as they do in similarities.

    The result is False for noise, for very few objects, and where many entries are missing.
    """
    step = len(values) // _MAX_SAMPLED_OBJECTS + 1
    sample = values[::step, ::step]
    is_observed = np.isfinite(sample) & ~np.eye(len(sample), dtype=bool)
    observed_values = sample[is_observed]
    mask = is_observed.astype(float)
    n_triples = np.sum(mask @ mask * mask)
    if n_triples < _MIN_ORDERED_TRIPLES or np.ptp(observed_values) == 0:
        return False
    V = np.where(is_observed, sample - observed_values.mean(), 0) / np.ptp(observed_values)

    # Among similarities, an entry decreases as the distance between its two rows increases. So
    # it may among dissimilarities if a few objects are close to all; the z-score excludes that.
    correlation = _correlate_with_row_distances(V, mask)
    z_score = _compute_triple_z_score(V, mask, n_triples)
    are_identities = any(
        _MIN_IDENTITY_FRACTION * scale < observed_values.min() and observed_values.max() <= scale
        for scale in _IDENTITY_SCALES
    )
    min_z_score = _MIN_IDENTITY_Z_SCORE if are_identities else _MIN_Z_SCORE
    return bool(correlation < _MAX_ROW_DISTANCE_CORRELATION and z_score > min_z_score)


def _correlate_with_row_distances(V: np.ndarray, mask: np.ndarray) -> float:
    """Return the correlation of V_ij with the root-mean-square difference of rows i and j.

    ``V`` is the centred matrix, with 0 where ``mask``, which marks the observed entries, is 0.
    """
    n_shared = mask @ mask
    squared_distances = (V**2 @ mask + mask @ V**2 - 2 * V @ V) / np.maximum(n_shared, 1)
    is_comparable = mask * n_shared > 0
    with np.errstate(invalid="ignore"):
        row_distances = np.sqrt(np.abs(squared_distances[is_comparable]))
        return np.corrcoef(V[is_comparable], row_distances)[0, 1]


def _compute_triple_z_score(V: np.ndarray, mask: np.ndarray, n_triples: float) -> float:
    """Return the sum of U_ij U_jk U_ki over its standard deviation for independent noise.

    U is the centred matrix ``V`` without each object's additive effect. The sum is positive for
    similarities, and negative for dissimilarities.
    """
    object_effects = V.sum(axis=1) / np.maximum(mask.sum(axis=1) - 1, 1)
    U = (V - object_effects[:, None] - object_effects) * mask
    variance = np.sum(U**2) / mask.sum() + _VARIANCE_FLOOR
    null_standard_deviation = variance**1.5 * np.sqrt(6 * n_triples)
    return np.sum(U @ U * U) / null_standard_deviation

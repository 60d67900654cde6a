"""Which labels of a header are samples, and which head annotation."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jofc._numerics.cells import CellKind
from jofc._numerics.summaries import compute_observed_mean, get_even_indices
from jofc.inputs.arrays import format_items
from jofc.inputs.options import OptionError
from jofc.io.headings import (
    get_form,
    has_digit,
    infer_forms,
    is_annotation_name,
    iter_parallel_groups,
    list_quantity_words,
)
from jofc.io.measurements.resemblance import compare_with_samples, have_fractions
from jofc.io.measurements.scan import Header, SampleAxis, TableScan, get_other_axis
from jofc.io.measurements.select_features import MIN_ASSAY_FEATURES
from jofc.io.text import SUMMARY_LABEL_PATTERN, ParseError

MAX_INSPECTED_FEATURES = 200  # on which a line's values are compared with those of the samples
MIN_REFERENCE_SAMPLES = 8  # without a form, for their values to show what annotation is
MIN_QUANTITY_RATIO = 10  # between the typical values of two groups that are different quantities

# Where the IDs came from. "partial" is a source that is not meant to name every kind of sample.
IdSource = Literal["pattern", "sheet", "shared", "partial"]


@dataclass(frozen=True)
class SampleHeader:
    """The header that names the samples of a table, and which of its labels are known IDs."""

    axis: SampleAxis
    header: Header | None  # None if the samples have no labels
    is_id: np.ndarray | None = None  # for each of header.labels
    id_source: IdSource = "partial"
    is_exact: bool = True  # False if they match only without a suffix, which may name a quantity


@dataclass(frozen=True)
class _Candidates:
    """The labels of a header that may be samples. Every array has an entry for each."""

    labels: pd.Series
    values: np.ndarray  # a column for each label, and a row for each inspected feature
    has_values: np.ndarray
    is_id: np.ndarray

    @cached_property
    def forms(self) -> pd.Series:
        """The form of each label, as `infer_forms` gives it."""
        return pd.Series(infer_forms(self.labels.tolist()))

    @cached_property
    def has_digits(self) -> np.ndarray:
        """Whether each label contains a digit."""
        return self.labels.map(has_digit).to_numpy(bool)

    @cached_property
    def has_common_form(self) -> np.ndarray:
        """Whether each label contains a digit, and shares its form with another label."""
        return self.has_digits & self.forms.duplicated(keep=False).to_numpy()

    @cached_property
    def has_unique_name(self) -> np.ndarray:
        """Whether each label is neither empty nor repeated."""
        return (self.labels != "").to_numpy() & ~self.labels.duplicated(keep=False).to_numpy()

    @cached_property
    def has_annotation_name(self) -> np.ndarray:
        """Whether each label is a name of feature annotation, such as "Length"."""
        return self.labels.map(is_annotation_name).to_numpy(bool)


class _Reference(NamedTuple):
    """Masks of the candidates that are taken for samples before any comparison with them."""

    is_reference: np.ndarray  # the samples with which the other candidates are compared
    is_provisional: np.ndarray  # samples too, if their numbers are of the same type


class _Evidence(NamedTuple):
    """Masks of the candidates, from the comparison of their values with the reference."""

    is_typical: np.ndarray  # in the reference, or provisional and with its type of numbers
    is_compatible: np.ndarray  # named as a sample may be, and in range or correlated
    is_atypical_sample: np.ndarray  # compatible with a unique form, and correlated or numbered


def select_samples(
    scan: TableScan, sample_header: SampleHeader, feature_header: Header | None
) -> np.ndarray:
    """Return the positions of the samples: the IDs, and the other labels of the same form.

    Without IDs, the forms that most labels share stand in for them.
    """
    axis = sample_header.axis
    header = sample_header.header
    positions = scan.positions[axis]
    feature_lines = scan.dense_lines[get_other_axis(axis)]
    inspected_lines = feature_lines[get_even_indices(len(feature_lines), MAX_INSPECTED_FEATURES)]
    grid = scan.get_grid(axis)
    is_candidate = positions > _find_label_position(feature_header, scan.dense_lines[axis])
    has_values = (grid.kinds >= CellKind.INTEGER)[feature_lines].any(axis=0)
    has_values = has_values[positions]
    if header is None:
        return positions[is_candidate & has_values]

    labels = header.labels
    values = grid.values[np.ix_(inspected_lines, positions)]
    is_id = np.zeros(len(labels), bool) if sample_header.is_id is None else sample_header.is_id
    is_candidate &= np.array([not SUMMARY_LABEL_PATTERN.fullmatch(label) for label in labels])
    is_candidate &= ~_find_other_quantities(labels, values, is_id & sample_header.is_exact)
    candidates = _Candidates(
        labels=pd.Series(labels, dtype=object)[is_candidate],
        values=values[:, is_candidate],
        has_values=has_values[is_candidate],
        is_id=is_id[is_candidate],
    )
    is_sample = _classify_labels(candidates, sample_header.id_source)
    samples = positions[is_candidate][is_sample]
    if not len(samples):
        raise ParseError(f"none of its {axis} holds the values of a sample.")
    return samples


def _find_label_position(feature_header: Header | None, value_positions: np.ndarray) -> int:
    """Return the position of the features' labels if they precede most values, or else -1."""
    if feature_header is None or feature_header.line > np.median(value_positions):
        return -1
    return feature_header.line


def _classify_labels(candidates: _Candidates, id_source: IdSource) -> np.ndarray:
    """Return a mask of the ``candidates`` that are samples."""
    is_id = candidates.is_id
    if id_source == "pattern":
        return is_id | _match_forms(candidates.labels.map(get_form), is_id)

    reference = _select_reference(candidates)
    if reference.is_reference.all() or not reference.is_reference.any():
        return reference.is_reference | is_id

    evidence = _compare_with_reference(candidates, reference)
    if id_source == "shared":  # two files may share their annotation too
        is_confirmed = evidence.is_typical | evidence.is_compatible
        is_id = (is_id & is_confirmed) | evidence.is_atypical_sample
    n_numbered_ids = np.count_nonzero(is_id & candidates.has_digits)
    are_ids_words = 2 * n_numbered_ids < np.count_nonzero(is_id)
    if id_source == "partial" or are_ids_words:
        return is_id | _find_plausible_samples(candidates, evidence)
    return is_id | (candidates.has_digits & _match_forms(candidates.forms, is_id))


def _match_forms(forms: pd.Series, is_id: np.ndarray) -> np.ndarray:
    """Return a mask of the ``forms`` that equal the form of any ID."""
    return forms.isin(forms[is_id]).to_numpy()


def _select_reference(candidates: _Candidates) -> _Reference:
    """Return the labels of the most common form, or else all that are not annotation at an end."""
    has_common_form = candidates.has_common_form
    n_with_values = np.count_nonzero(candidates.has_values)
    are_mostly_numbered = 2 * np.count_nonzero(has_common_form) >= n_with_values > 0
    if not are_mostly_numbered:  # names such as Oslo and Rome have no form
        is_reference = candidates.has_values & ~_find_edge_annotation(candidates)
        return _Reference(is_reference, is_provisional=is_reference)
    is_numbered_id = candidates.is_id & has_common_form
    is_counted = is_numbered_id if is_numbered_id.any() else has_common_form
    reference_form = candidates.forms[is_counted].mode()[0]
    is_reference = (candidates.forms == reference_form).to_numpy()
    return _Reference(is_reference, is_provisional=has_common_form)


def _compare_with_reference(candidates: _Candidates, reference: _Reference) -> _Evidence:
    """Return which candidates have values like those of the reference samples."""
    values = candidates.values
    resemblance = compare_with_samples(values, values[:, reference.is_reference])
    is_typical = reference.is_reference | (reference.is_provisional & resemblance.has_same_type)
    has_sample_name = candidates.has_unique_name & ~candidates.has_annotation_name
    has_similar_values = resemblance.is_in_range | resemblance.is_correlated
    is_compatible = has_sample_name & resemblance.has_same_type & has_similar_values
    # A label with a unique form, such as Control, needs more than compatible values.
    has_further_evidence = resemblance.is_correlated | candidates.has_digits
    is_atypical_sample = is_compatible & has_further_evidence & ~candidates.has_common_form
    return _Evidence(is_typical, is_compatible, is_atypical_sample)


def _find_plausible_samples(candidates: _Candidates, evidence: _Evidence) -> np.ndarray:
    """Return a mask of the samples by ``evidence``, and of compatible or blank lines among them."""
    is_blank_sample = candidates.has_unique_name & ~candidates.has_values
    is_among_samples = _find_enclosed(evidence.is_typical)
    is_enclosed_sample = is_among_samples & (evidence.is_compatible | is_blank_sample)
    return evidence.is_typical | evidence.is_atypical_sample | is_enclosed_sample


def _find_enclosed(mask: np.ndarray) -> np.ndarray:
    """Return a mask of the entries from the first True of ``mask`` to its last."""
    return np.logical_or.accumulate(mask) & np.logical_or.accumulate(mask[::-1])[::-1]


def _find_edge_annotation(candidates: _Candidates) -> np.ndarray:
    """Return a mask of the leading and trailing candidates that are annotation by name or value."""
    values = candidates.values
    is_annotation = candidates.has_annotation_name | ~candidates.has_values
    indices = np.flatnonzero(~is_annotation)
    if len(values) >= MIN_ASSAY_FEATURES and len(indices) >= MIN_REFERENCE_SAMPLES:
        margin = len(indices) // 4
        middle_indices = indices[margin : len(indices) - margin]
        resemblance = compare_with_samples(values, values[:, middle_indices])
        is_annotation |= ~(resemblance.is_near_range | resemblance.is_correlated)
    return ~_find_enclosed(~is_annotation)


def _find_other_quantities(labels: list[str], values: np.ndarray, is_id: np.ndarray) -> np.ndarray:
    """Return a mask of the labels that repeat the samples for a quantity that no ID selects.

    Raises OptionError if there are several quantities, and the IDs do not select one.
    """
    is_other = np.zeros(len(labels), bool)
    parallel_groups = iter_parallel_groups(labels)
    groups = next((groups for groups in parallel_groups if _are_quantities(groups, values)), None)
    if groups is None:
        return is_other
    selected_templates = [template for template, indices in groups.items() if is_id[indices].any()]
    if len(selected_templates) != 1:
        example = _convert_to_pattern(list(groups)[-1])
        raise OptionError(
            f"it has several quantities for each sample: {format_items(groups, 20)}. "
            "Select one with ",
            "id_pattern",
            f", such as '{example}'.",
        )
    for indices in groups.values():
        is_other[indices] = True
    is_other[groups[selected_templates[0]]] = False
    return is_other


def _convert_to_pattern(template: str) -> str:
    """Return a regular expression for ``template``, with a group in place of its *."""
    escaped_template = re.escape(template).replace(r"\ ", " ")
    pattern = escaped_template.replace(r"\*", "(.+)")
    return f"^{pattern}$"


def _are_quantities(groups: dict[str, list[int]], values: np.ndarray) -> bool:
    """Return whether parallel groups of labels are quantities, and not series such as WT and KO."""
    quantity_words = {list_quantity_words(template) for template in groups if template != "*"}
    n_quantities = len(quantity_words - {()})
    if "*" in groups:  # the bare sample names are a quantity too
        n_quantities += 1
    if n_quantities > 1:
        return True
    is_fractional = [have_fractions(values[:, indices]).any() for indices in groups.values()]
    if any(is_fractional) and not all(is_fractional):
        return True
    # Tools put a space between a sample's name and that of its quantity.
    magnitudes = compute_observed_mean(np.abs(values).T)
    scales = [
        np.median(magnitudes[indices]) for template, indices in groups.items() if " " in template
    ]
    return len(scales) > 1 and max(scales) > MIN_QUANTITY_RATIO * min(scales)

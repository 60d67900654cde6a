"""Label alignment: decide which row of one table is which row of another."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from jofc.inputs.arrays import format_items
from jofc.inputs.normalization import is_probable_reordering, normalize_labels

Indexer = np.ndarray | slice  # slice(None) is the identity, which indexes without a copy


class JoinedLabels(NamedTuple):
    """The outer join of several axes."""

    labels: pd.Index  # every object once, spelled as in the first axis that has it
    indices: list[np.ndarray]  # for each axis, the index in `labels` of each of its rows

    def find_shared_rows(self) -> list[np.ndarray]:
        """Return each axis's rows of the objects that all axes have, in the order of the first."""
        axis_counts = np.bincount(np.concatenate(self.indices))
        shared_indices = np.flatnonzero(axis_counts == len(self.indices))
        return [pd.Index(indices).get_indexer(shared_indices) for indices in self.indices]


def check_unique_labels(labels: pd.Index, name: str) -> pd.Index:
    """Return ``labels``, or raise ``ValueError`` if any of them is repeated."""
    if labels.has_duplicates:
        duplicates = labels[labels.duplicated()].unique()
        raise ValueError(f"{name} repeats the labels {format_items(duplicates)}.")
    return labels


def has_explicit_labels(labels: pd.Index | None) -> bool:
    """Return False for None and for pandas' default index 0, 1, 2, ..."""
    is_default = isinstance(labels, pd.RangeIndex) and labels.start == 0 and labels.step == 1
    return labels is not None and not is_default


def can_align_by_label(*axes: pd.Index | None) -> bool:
    """Return whether the labels of all these axes identify objects, and not just positions.

    A default index identifies objects only beside row numbers that were selected from another
    default index: a range, or integers that include 0.
    """
    explicit_axes = [axis for axis in axes if has_explicit_labels(axis)]
    if len(explicit_axes) == len(axes):
        return True
    if not explicit_axes or any(axis is None for axis in axes):
        return False
    return all(map(_are_row_numbers, explicit_axes))


def select_reference_axis(*axes: pd.Index | None) -> int:
    """Return the index of the axis to align the others to: the first with the best labels."""
    ranks = [has_explicit_labels(axis) + (axis is not None) for axis in axes]
    return int(np.argmax(ranks))


def align_labels(
    labels: pd.Index | None,
    expected_labels: pd.Index | None,
    name: str = "labels",
    expected_name: str = "expected_labels",
    *,
    unmatched: Literal["raise", "position", "ignore"] = "raise",
    normalize: bool = True,
) -> Indexer:
    """Return the indexer that puts ``labels`` in the order of ``expected_labels``.

    Labels are compared as text. An axis without labels is aligned by position, unless it is a
    default index and the other axis holds the same numbers.

    Parameters
    ----------
    name, expected_name : str
        What error messages call the two axes.
    unmatched : {"raise", "position", "ignore"}
        What to do about a label that only one axis has. "raise" raises ``ValueError``, and so does
        "position" unless the axes share no label, in which case they are aligned by position.
        "ignore" returns an array with -1 for each expected label that is absent.
    normalize : bool
        Ignore case and a suffix of all the labels of an axis, as in ``s1`` and ``S1_rna``.
    """
    if labels is None or expected_labels is None:
        return slice(None)
    if labels.equals(expected_labels):
        return np.arange(len(labels)) if unmatched == "ignore" else slice(None)

    # pandas reads a header "1" as a string and a row label "1" as a number.
    texts = _to_texts(labels)
    expected_texts = _to_texts(expected_labels)
    keys = texts
    expected_keys = expected_texts
    if set(texts) != set(expected_texts):
        if unmatched != "ignore" and not can_align_by_label(labels, expected_labels):
            return slice(None)
        if normalize:
            keys, expected_keys = normalize_labels(texts, expected_texts)

    key_index = check_unique_labels(pd.Index(keys, dtype=object), name)
    indexer = key_index.get_indexer(pd.Index(expected_keys, dtype=object))
    if unmatched == "ignore":
        return indexer
    if unmatched == "position" and (indexer < 0).all():
        _check_positional_alignment(texts, expected_texts, name, expected_name)
        return slice(None)
    if set(keys) != set(expected_keys):
        advice = ", or none of them to pair by position" if unmatched == "position" else ""
        differences = _describe_differences(labels, expected_labels, indexer)
        raise ValueError(f"{name} must have the labels of {expected_name}{advice}: {differences}.")
    return slice(None) if keys == expected_keys else indexer


def join_labels(axes: Sequence[pd.Index]) -> JoinedLabels:
    """Return the union of the labels of ``axes``, and the indices of each axis in that union."""
    labels = axes[0]
    indices = [np.arange(len(labels))]
    for axis in axes[1:]:
        axis_indices = np.full(len(axis), -1)
        # Each earlier axis is compared separately, because each may have its own suffix.
        for earlier_axis, earlier_indices in zip(axes, indices, strict=False):
            indexer = np.asarray(align_labels(earlier_axis, axis, unmatched="ignore"))
            matches = np.where(indexer < 0, -1, earlier_indices[indexer])
            is_new_match = (axis_indices < 0) & ~np.isin(matches, axis_indices)
            axis_indices[is_new_match] = matches[is_new_match]
        is_unmatched = axis_indices < 0
        axis_indices[is_unmatched] = len(labels) + np.arange(is_unmatched.sum())
        labels = labels.append(axis[is_unmatched])
        indices.append(axis_indices)
    return JoinedLabels(labels, indices)


def _to_texts(labels: pd.Index) -> list[str]:
    """Convert each label to a string."""
    return [str(label) for label in labels.tolist()]


def _are_row_numbers(labels: pd.Index) -> bool:
    """Return whether ``labels`` are what slicing or filtering leaves of a default index."""
    if isinstance(labels, pd.RangeIndex):
        return (labels.start, labels.step) != (1, 1)  # pandas reads R's numbering as that range
    return labels.dtype.kind in "iu" and 0 in labels


def _check_positional_alignment(
    labels: list[str], expected_labels: list[str], name: str, expected_name: str
) -> None:
    """Raise ``ValueError`` if different labels seem to name the same objects in another order."""
    if is_probable_reordering(labels, expected_labels):
        raise ValueError(
            f"{name} seem to be the objects of {expected_name}, under other labels and in another "
            f"order: {format_items(labels, 3)} against {format_items(expected_labels, 3)}. "
            "Give both the same labels, or none."
        )


def _describe_differences(labels: pd.Index, expected_labels: pd.Index, indexer: np.ndarray) -> str:
    """Return a message that lists the labels that ``indexer`` leaves unmatched on either axis."""
    missing_labels = expected_labels[indexer < 0]
    unknown_labels = labels.delete(indexer[indexer >= 0])
    differences = []
    if len(missing_labels):
        differences.append(f"missing {format_items(missing_labels)}")
    if len(unknown_labels):
        differences.append(f"unknown {format_items(unknown_labels)}")
    return "; ".join(differences)

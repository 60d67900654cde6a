"""Validation of several matrices, of groups and of known pairs, and alignment of their objects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jofc.inputs.arrays import format_items, get_source_name
from jofc.inputs.labels import (
    JoinedLabels,
    align_labels,
    can_align_by_label,
    check_unique_labels,
    has_explicit_labels,
    join_labels,
    select_reference_axis,
)
from jofc.inputs.matrix import Matrix, check_matrix, check_not_zero
from jofc.inputs.mixins import CacheMixin
from jofc.inputs.options import OptionError


@dataclass(frozen=True, eq=False)
class Conditions(CacheMixin, Sequence[Matrix]):
    """K matrices that have passed `check_conditions`, with their objects in the same order."""

    matrices: tuple[Matrix, ...]
    original_labels: tuple[pd.Index | None, ...]  # each matrix's, in its own order and spelling

    @property
    def n(self) -> int:
        """The number of objects."""
        return len(self.matrices[0])

    @property
    def labels(self) -> pd.Index | None:
        """The labels that all the matrices share, or None."""
        return self.matrices[0].labels

    def __len__(self) -> int:
        """Return the number of conditions, K."""
        return len(self.matrices)

    def __getitem__(self, k: Any) -> Any:
        """Return the matrix of condition ``k``."""
        return self.matrices[k]

    def select_objects(self, indices: np.ndarray, name_suffix: str = "") -> Conditions:
        """Return the submatrices of the objects at ``indices``, named with ``name_suffix``."""
        matrices = tuple(matrix.select_objects(indices, name_suffix) for matrix in self)
        return Conditions(matrices, tuple(matrix.labels for matrix in matrices))


def check_table_list(tables: Any, name: str, count: int | None = None) -> Sequence[Any]:
    """Return ``tables``, or raise ValueError unless it is a non-empty list of ``count`` tables.

    A tuple or a 3-D array is accepted too, and any length if ``count`` is None.
    """
    is_stacked = isinstance(tables, np.ndarray) and tables.ndim == 3
    if not (is_stacked or isinstance(tables, list | tuple)) or not len(tables):
        raise ValueError(f"{name} must be a list of tables, one for each condition.")
    if count is not None and len(tables) != count:
        raise ValueError(f"{name} must hold {count} tables, one per condition; got {len(tables)}.")
    return tables


def check_conditions(Ds: Sequence[ArrayLike]) -> Conditions:
    """Validate matrices over the same objects, and put the objects of all in the same order."""
    if isinstance(Ds, Conditions):
        return Ds
    check_table_list(Ds, "Ds")
    matrices = [check_matrix(D, f"D{k}") for k, D in enumerate(Ds, start=1)]
    reference = matrices[select_reference_axis(*(matrix.labels for matrix in matrices))]

    aligned_matrices = []
    has_reordered_labels = False
    has_positional_matrix = False
    for matrix in matrices:
        indexer = align_labels(matrix.labels, reference.labels, matrix.name, reference.name)
        if len(matrix) != len(reference):
            raise ValueError(
                f"{matrix.name} has {len(matrix)} objects, but {reference.name} has "
                f"{len(reference)}. Every condition must measure the same objects."
            )
        if isinstance(indexer, slice):
            has_positional_matrix |= not has_explicit_labels(matrix.labels)
        else:
            has_reordered_labels |= has_explicit_labels(matrix.labels)
            matrix = matrix.select_objects(indexer)
        if matrix.labels is not reference.labels:
            matrix = replace(matrix, labels=reference.labels)
        aligned_matrices.append(matrix)

    # An unlabelled matrix could be in the order of any of the labelled ones.
    if has_reordered_labels and has_positional_matrix:
        raise ValueError("The labelled conditions differ in order, so label the others too.")
    return Conditions(tuple(aligned_matrices), tuple(matrix.labels for matrix in matrices))


def check_unaligned_matrices(
    Ds: Sequence[ArrayLike], task: str, max_objects: int, count: int | None = None
) -> list[Matrix]:
    """Validate ``count`` matrices that need not hold the same objects.

    ``task`` names the caller in the error about more than ``max_objects`` objects.
    """
    check_table_list(Ds, "Ds", count)
    for k, D in enumerate(Ds, start=1):
        n = max(np.shape(D), default=0)
        if n > max_objects:
            name = get_source_name(D, f"D{k}")
            raise ValueError(f"{name} has {n:,} objects; the limit for {task} is {max_objects:,}.")
    matrices = [check_matrix(D, f"D{k}") for k, D in enumerate(Ds, start=1)]
    for matrix in matrices:
        check_not_zero(matrix)
    return matrices


def join_matrix_labels(matrices: list[Matrix]) -> JoinedLabels:
    """Return the union of the matrices' objects, and the indices of each matrix in that union.

    Unless all the matrices can be aligned by label, they must hold the same objects.
    """
    if can_align_by_label(*(matrix.labels for matrix in matrices)):
        for matrix in matrices:
            _check_text_labels(matrix)
        return join_labels([matrix.names.to_flat_index() for matrix in matrices])
    labels = check_conditions(matrices)[0].names
    all_indices = np.arange(len(labels))
    indices = [all_indices[align_labels(labels, matrix.labels)] for matrix in matrices]
    return JoinedLabels(labels.to_flat_index(), indices)


def check_groups(groups: Any, labels: pd.Index, parameter: str) -> np.ndarray:
    """Return the group index of each object in ``labels``, from the argument ``parameter``.

    A Series or a mapping is aligned by label, and a list by position.
    """
    if isinstance(groups, pd.DataFrame) and groups.shape[1] == 1:
        groups = groups.iloc[:, 0]
    if np.ndim(groups) != 1 and not isinstance(groups, dict):
        raise OptionError("", parameter, " must give one group for each object.")
    series = pd.Series(groups)
    if isinstance(groups, pd.Series | dict):
        series = _align_groups(series, labels, parameter)
    if len(series) != len(labels):
        suffix = f" has {len(series)} entries, but there are {len(labels)} objects."
        raise OptionError("", parameter, suffix)

    group_indices, _ = series.factorize()
    is_blank = group_indices < 0
    if is_blank.any():
        objects = format_items(labels[is_blank])
        suffix = f" is blank for object {objects}. Give it a group of its own."
        raise OptionError("", parameter, suffix)
    return group_indices


def check_known_pairs(known: Any, first: Matrix, second: Matrix) -> np.ndarray:
    """Return the (s, 2) indices in ``first`` and ``second`` of the s known pairs.

    ``known`` holds (s, 2) labels. If it is None, the shared labels are the known pairs.
    """
    first_labels = _check_text_labels(first)
    second_labels = _check_text_labels(second)
    if known is None:
        if not (has_explicit_labels(first.labels) and has_explicit_labels(second.labels)):
            prefix = f"{first.name} and {second.name} are not both labelled, so "
            raise OptionError(prefix, "known", " must list the pairs that are known, if any.")
        indexer = np.asarray(align_labels(second_labels, first_labels, unmatched="ignore"))
        first_indices = np.flatnonzero(indexer >= 0)
        return np.column_stack([first_indices, indexer[first_indices]])

    pairs = np.asarray(known if np.size(known) else np.empty((0, 2)), dtype=object)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        expected = f"a row for each pair, with its object in {first.name} and in {second.name}"
        raise OptionError("", "known", f" must have {expected}; got shape {pairs.shape}.")
    first_indices = _get_known_indices(pairs[:, 0], first_labels, first.name)
    second_indices = _get_known_indices(pairs[:, 1], second_labels, second.name)
    return np.column_stack([first_indices, second_indices])


def _check_text_labels(matrix: Matrix) -> pd.Index:
    """Return the labels of ``matrix`` as strings, or raise ValueError if those are not unique."""
    # pandas reads a header "1" as a string and a row label "1" as a number.
    return check_unique_labels(matrix.names.map(str), matrix.name)


def _align_groups(groups: pd.Series, labels: pd.Index, parameter: str) -> pd.Series:
    """Return the entries of ``groups`` for ``labels``, or all of them to align by position."""
    # A sample sheet may list other objects too.
    indexer = np.asarray(align_labels(groups.index, labels, parameter, unmatched="ignore"))
    is_absent = indexer < 0
    if not is_absent.any():
        return groups.iloc[indexer]
    # Default labels may stand for an array, whose groups can be a filtered Series.
    if has_explicit_labels(labels) and can_align_by_label(groups.index, labels):
        raise OptionError("", parameter, f" is missing {format_items(labels[is_absent])}.")
    return groups


def _get_known_indices(column: np.ndarray, labels: pd.Index, matrix_name: str) -> np.ndarray:
    """Return the index in ``labels`` of each entry in one column of the known pairs."""
    known_labels = pd.Index([str(label) for label in column], dtype=object)
    absent_labels = known_labels.difference(labels, sort=False)
    if len(absent_labels):
        suffix = f" names {format_items(absent_labels)}, not in {matrix_name}."
        raise OptionError("", "known", suffix)
    duplicates = known_labels[known_labels.duplicated()].unique()
    if len(duplicates):
        suffix = f" repeats {format_items(duplicates)} of {matrix_name}: an object has one partner."
        raise OptionError("", "known", suffix)
    return labels.get_indexer(known_labels)

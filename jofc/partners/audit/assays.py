"""The audit's input: each assay's records, validated and in a canonical order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from jofc._numerics.threads import starmap_threads
from jofc.inputs.arrays import format_items
from jofc.inputs.conditions import check_groups, check_unaligned_matrices, join_matrix_labels
from jofc.inputs.labels import JoinedLabels
from jofc.inputs.matrix import Matrix
from jofc.inputs.options import MAX_AUDIT_OBJECTS, OptionError
from jofc.partners.audit.features import (
    compute_completeness,
    compute_magnitude_distances,
    preprocess_measurements,
    rank_shared_features,
)
from jofc.partners.ordering import compute_canonical_order
from jofc.partners.scores import preprocess_matrix

MIN_SHARED_OBJECTS = 20  # that an assay must share with another
MIN_SHARED_OBJECTS_WITH_FEATURES = 8  # if the two also share feature names
MAX_ANCHORS = 1000  # shared objects by which all the others are described
NO_OBJECT = -1


@runtime_checkable
class MeasuredStudy(Protocol):
    """What the audit takes from a :class:`jofc.Study`."""

    Ds: list[pd.DataFrame]
    measurements: list[pd.DataFrame | None]


@dataclass(frozen=True)
class Assay:
    """The records of one assay."""

    objects: np.ndarray  # the index of the object that each record is labelled as
    batch: np.ndarray  # the index of each record's batch
    dissimilarities: np.ndarray  # complete, and with a mean of 1
    magnitude_distances: np.ndarray | None  # likewise, between the unscaled measurements
    feature_scores: pd.DataFrame  # standardised ranks of the features that another assay names too
    completeness: np.ndarray  # each record's number of values, relative to a typical one
    twins: np.ndarray  # the object whose record in this assay is all but a copy, or NO_OBJECT

    def select_records(self, records: np.ndarray) -> Assay:
        """Return the assay with only these records, in this order."""
        magnitudes = self.magnitude_distances
        return Assay(
            self.objects[records],
            self.batch[records],
            self.dissimilarities[records].take(records, axis=1),
            None if magnitudes is None else magnitudes[records].take(records, axis=1),
            self.feature_scores.iloc[records],
            self.completeness[records],
            self.twins[records],
        )


@dataclass(frozen=True)
class AssayPair:
    """Two assays whose first ``n_shared`` records are labelled as the same objects."""

    first: Assay
    second: Assay
    n_shared: int

    @property
    def n_anchors(self) -> int:
        """The number of leading records by which all are described."""
        return min(self.n_shared, MAX_ANCHORS)

    @property
    def shared_features(self) -> pd.Index:
        """The names of the features that both assays have."""
        return self.first.feature_scores.columns.intersection(self.second.feature_scores.columns)

    @property
    def is_large_enough(self) -> bool:
        """Whether the assays share enough objects to be compared."""
        return self.n_shared >= _get_min_shared_objects(self.first, self.second)


@dataclass(frozen=True)
class AuditInput:
    """The validated input. Objects are numbered in a shuffled, canonical order."""

    matrices: list[Matrix]
    assays: list[Assay]  # with their records in ascending order of object
    labels: pd.Index  # of the objects
    object_indices: list[np.ndarray]  # for each matrix, the object of each of its rows
    output_order: np.ndarray  # the objects of the first matrix, and then those of later ones

    @property
    def is_present(self) -> np.ndarray:
        """For each assay and object, whether there is a record."""
        all_objects = np.arange(len(self.labels))
        return np.array([np.isin(all_objects, assay.objects) for assay in self.assays])


def check_audit_input(Ds: Any, batch: Any) -> AuditInput:
    """Validate the matrices or the study, and ``batch``; and prepare each assay."""
    is_study = isinstance(Ds, MeasuredStudy)
    matrices = check_unaligned_matrices(Ds.Ds if is_study else Ds, "an audit", MAX_AUDIT_OBJECTS)
    if len(matrices) < 2:
        raise ValueError("Ds must hold at least 2 tables, one for each assay; got 1.")
    joined = join_matrix_labels(matrices)
    batches = _check_batch(batch, matrices, joined)
    ranks = _compute_shuffled_ranks(matrices, joined)
    object_indices = [ranks[indices] for indices in joined.indices]
    measurements = Ds.measurements if is_study else [None] * len(matrices)
    tables = preprocess_measurements(measurements, object_indices)
    feature_scores = rank_shared_features(tables, list(map(len, matrices)))
    jobs = list(zip(matrices, object_indices, batches, tables, feature_scores, strict=True))
    assays = starmap_threads(_make_assay, jobs)
    _check_shared_objects(matrices, assays)
    return AuditInput(matrices, assays, joined.labels[np.argsort(ranks)], object_indices, ranks)


def pair_assays(first: Assay, second: Assay) -> AssayPair:
    """Return both assays with the objects that they share in front.

    A record is left out unless its batch has two anchors, since one would be all of its mean.
    """
    shared_objects = np.intersect1d(first.objects, second.objects)
    first, second = (_order_records(assay, shared_objects) for assay in (first, second))
    if len(np.intersect1d(first.objects, second.objects)) < len(shared_objects):
        return pair_assays(first, second)
    return AssayPair(first, second, len(shared_objects))


def _order_records(assay: Assay, shared_objects: np.ndarray) -> Assay:
    """Return the records in batches with two or more anchors, the shared objects first."""
    is_anchor = np.isin(assay.objects, shared_objects[:MAX_ANCHORS])
    anchor_counts = np.bincount(assay.batch, is_anchor)
    order = np.lexsort([assay.objects, ~np.isin(assay.objects, shared_objects)])
    return assay.select_records(order[anchor_counts[assay.batch[order]] > 1])


def _make_assay(
    matrix: Matrix,
    objects: np.ndarray,
    batch: np.ndarray,
    table: pd.DataFrame | None,
    feature_scores: pd.DataFrame,
) -> Assay:
    """Return the assay of one matrix and its measurements, in ascending order of object."""
    order = np.argsort(objects)
    magnitude_distances = None if table is None else compute_magnitude_distances(table, order)
    completeness = np.ones(len(order)) if table is None else compute_completeness(table)
    dissimilarities = preprocess_matrix(matrix.select_objects(order))
    return Assay(
        objects[order],
        batch[order],
        dissimilarities,
        magnitude_distances,
        feature_scores.iloc[order],
        completeness[order],
        twins=np.full(len(order), NO_OBJECT),
    )


def _get_min_shared_objects(first: Assay, second: Assay) -> int:
    """Return how many objects two assays must share to be compared."""
    share_features = first.feature_scores.columns.isin(second.feature_scores.columns).any()
    return MIN_SHARED_OBJECTS_WITH_FEATURES if share_features else MIN_SHARED_OBJECTS


def _check_shared_objects(matrices: Sequence[Matrix], assays: Sequence[Assay]) -> None:
    """Raise ValueError if an assay shares too few objects with every other."""
    for matrix, assay in zip(matrices, assays, strict=True):
        other_indices = [index for index, other in enumerate(assays) if other is not assay]
        counts = {h: len(np.intersect1d(assay.objects, assays[h].objects)) for h in other_indices}
        minima = {h: _get_min_shared_objects(assay, assays[h]) for h in other_indices}
        nearest = max(other_indices, key=lambda h: counts[h] - minima[h])
        if counts[nearest] < minima[nearest]:
            other = matrices[nearest]
            raise ValueError(
                f"At least {MIN_SHARED_OBJECTS} objects are needed, or "
                f"{MIN_SHARED_OBJECTS_WITH_FEATURES} for tables that share feature names, and "
                f"{matrix.name} and {other.name} share {counts[nearest]} labels. They begin "
                f"{format_items(matrix.names[:3])} and {format_items(other.names[:3])}."
            )


def _check_batch(batch: Any, matrices: Sequence[Matrix], joined: JoinedLabels) -> list[np.ndarray]:
    """Return the batch index of each row of each matrix."""
    is_per_matrix = isinstance(batch, list | tuple) and any(map(pd.api.types.is_list_like, batch))
    if batch is not None and not is_per_matrix:
        codes = _check_object_batches(batch, matrices[0], joined.labels)
        return [codes[indices] for indices in joined.indices]
    batches = [None] * len(matrices) if batch is None else batch
    if len(batches) != len(matrices):
        raise OptionError("", "batch", f" has {len(batches)} lists, for {len(matrices)} matrices.")
    return [
        np.zeros(len(matrix), int)
        if groups is None
        else check_groups(groups, matrix.names, "batch")
        for groups, matrix in zip(batches, matrices, strict=True)
    ]


def _check_object_batches(batch: Any, first_matrix: Matrix, labels: pd.Index) -> np.ndarray:
    """Return the batch index of each object, from one ``batch`` for all the matrices."""
    is_positional = not isinstance(batch, pd.Series | pd.DataFrame | dict)
    if not is_positional or np.shape(batch) != (len(first_matrix),):
        return check_groups(batch, labels, "batch")
    codes = check_groups(batch, first_matrix.names, "batch")
    # The objects that only later matrices have form one more batch.
    return np.pad(codes, (0, len(labels) - len(codes)), constant_values=codes.max() + 1)


def _compute_shuffled_ranks(matrices: Sequence[Matrix], joined: JoinedLabels) -> np.ndarray:
    """Return each object's rank in a fixed shuffle of the canonical order.

    The shuffle makes any leading part of the order a representative sample.
    """
    n = len(joined.labels)
    row_indices = [pd.Index(indices).get_indexer(range(n)) for indices in joined.indices]
    order = compute_canonical_order(matrices, row_indices, labels=joined.labels)
    return np.random.default_rng(0).permutation(n)[np.argsort(order)]

"""Evidence from one assay alone that two of its records are samples of the same object."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jofc._numerics.threads import starmap_threads
from jofc.inputs.matrix import Matrix
from jofc.partners.audit.assays import NO_OBJECT, Assay

N_NEIGHBORS = 8  # whose distance sets the local scale
MIN_DIMENSION_INVERSE = 0.01
MAX_CLOSENESS = 1e5
MIN_RELATIVE_DISTANCE = 0.25  # in few dimensions, discrete data tie, so a smaller one says no more
TRIMMED_FRACTION = 0.1  # of the closest pairs, which do not count toward the usual closeness
MIN_TWIN_RATIO = 1000  # the evidence of a second sample above which two records are twins
IDENTICAL_RTOL = 1e-9
MIN_DISTINCT_FRACTION = 0.25  # of the nearest-neighbour distances; with fewer, the data are coarse


class Neighbourhoods(NamedTuple):
    """The local geometry of one assay."""

    nearest: np.ndarray  # each record's nearest other
    radii: np.ndarray  # its distance to the last of its neighbours
    n_neighbors: int
    dimension: float


class IdenticalRecords(NamedTuple):
    """The rows of one matrix that are at 0 from another."""

    rows: np.ndarray
    twins: np.ndarray  # for each, the first object that it is identical to
    is_coarse: bool  # the smallest dissimilarities take few values, so that a 0 says little


def score_duplicates(assays: Sequence[Assay], n_objects: int) -> list[csr_array]:
    """Return for each assay c_ij, the evidence that record i is a second sample of its nearest, j.

    That is how much closer they are than chance would put them, and in this assay alone: repeat
    samples of one subject are close in all.
    """
    neighbourhoods = starmap_threads(
        _describe_neighbourhoods, [(a.dissimilarities,) for a in assays]
    )
    evidence = []
    for k, assay in enumerate(assays):
        pairs = np.array([assay.objects, assay.objects[neighbourhoods[k].nearest]])
        closeness = [
            _compute_closeness(pairs, other, neighbourhood)
            for other, neighbourhood in zip(assays, neighbourhoods, strict=True)
        ]
        ratios = closeness.pop(k) / np.max(closeness, axis=0)
        # Where such pairs are common, as ties are in coarse data, they count for little.
        n_trimmed = max(2, int(TRIMMED_FRACTION * len(ratios)))
        usual_ratio = np.sort(ratios)[:-n_trimmed].mean()
        excesses = np.maximum(ratios / usual_ratio - 1, 0)
        evidence.append(csr_array((excesses, pairs), (n_objects, n_objects)))
    return evidence


def mark_twins(assay: Assay, duplicate_ratios: csr_array) -> Assay:
    """Return ``assay`` with its twins: the records that are all but copies of each other."""
    ratios = duplicate_ratios[assay.objects]
    has_twin = ratios.max(axis=1).toarray() > MIN_TWIN_RATIO
    return replace(assay, twins=np.where(has_twin, ratios.argmax(axis=1), NO_OBJECT))


def find_identical_records(matrix: Matrix, objects: np.ndarray) -> IdenticalRecords | None:
    """Return the rows of ``matrix`` that have a copy, or None. ``objects`` numbers its rows."""
    is_identical = matrix.values < IDENTICAL_RTOL * matrix.mean
    np.fill_diagonal(is_identical, False)
    rows = np.flatnonzero(is_identical.any(axis=1))
    if not len(rows):
        return None
    twins = np.where(is_identical[rows], objects, objects.max()).min(axis=1)
    nearest_distances = np.where(matrix.values > 0, matrix.values, np.inf).min(axis=1)
    is_coarse = len(np.unique(nearest_distances)) <= MIN_DISTINCT_FRACTION * len(matrix)
    return IdenticalRecords(rows, twins, is_coarse)


def _describe_neighbourhoods(D: np.ndarray) -> Neighbourhoods:
    """Return each record's nearest neighbour and local radius, and the intrinsic dimension.

    In d dimensions, twice as many neighbours take 2 ** (1 / d) times the radius.
    """
    n_neighbors = min(N_NEIGHBORS, (len(D) - 1) // 2)
    radii, outer_radii = np.sort(D, axis=1)[:, [n_neighbors, 2 * n_neighbors]].T + IDENTICAL_RTOL
    dimension = 1 / max(np.log2(outer_radii.mean() / radii.mean()), MIN_DIMENSION_INVERSE)
    nearest = np.where(np.eye(len(D), dtype=bool), np.inf, D).argmin(axis=1)
    return Neighbourhoods(nearest, radii, n_neighbors, dimension)


def _compute_closeness(
    pairs: np.ndarray, assay: Assay, neighbourhoods: Neighbourhoods
) -> np.ndarray:
    """Return 1 over the number of records that lie by chance as near as each pair does."""
    i, j = assay.objects.searchsorted(pairs).clip(max=len(assay.objects) - 1)
    radii = neighbourhoods.radii
    relative_distances = assay.dissimilarities[i, j] / np.sqrt(radii[i] * radii[j])
    relative_distances = relative_distances.clip(MIN_RELATIVE_DISTANCE, 1)
    expected_counts = neighbourhoods.n_neighbors * relative_distances**neighbourhoods.dimension
    closeness = 1 / np.clip(expected_counts, 1 / MAX_CLOSENESS, 1)
    return np.where(np.isin(pairs, assay.objects).all(axis=0), closeness, 1)

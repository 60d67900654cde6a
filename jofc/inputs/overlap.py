"""Matrices whose objects overlap in part: the shared objects, and the others' rows to them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jofc.inputs.conditions import (
    Conditions,
    check_conditions,
    check_known_pairs,
    check_table_list,
    join_matrix_labels,
)
from jofc.inputs.matrix import Matrix, check_matrix
from jofc.inputs.options import OptionError


@dataclass(frozen=True, eq=False)
class Overlap:
    """K matrices, split into the objects that all of them have and the others."""

    shared: Conditions
    shared_labels: list[pd.Index]  # what each condition calls the shared objects
    unshared: list[pd.DataFrame]  # for each condition, its other objects by the shared ones


def split_by_overlap(Ds: Sequence[ArrayLike] | Overlap, known: Any = None) -> Overlap:
    """Validate ``Ds``, and split off the objects that some matrix lacks.

    The shared objects are the (s, 2) labels ``known`` of two matrices, or else the shared labels.
    """
    if isinstance(Ds, Overlap):
        return Ds
    check_table_list(Ds, "Ds")
    matrices = [check_matrix(D, f"D{k}") for k, D in enumerate(Ds, start=1)]
    if known is not None:
        return _split_by_known_pairs(matrices, known)

    joined = join_matrix_labels(matrices)
    shared_rows = joined.find_shared_rows()
    if len(shared_rows[0]) == len(joined.labels):
        shared = check_conditions(matrices)
        no_rows = pd.DataFrame(np.empty((0, shared.n)))
        return Overlap(shared, [shared[0].names] * len(shared), [no_rows] * len(shared))
    if not len(shared_rows[0]):
        raise OptionError("The matrices share no label, so ", "known", " must list their pairs.")
    # An object has one label in all conditions, even if the matrices spell it differently.
    relabelled = [
        replace(matrix, labels=joined.labels[indices])
        for matrix, indices in zip(matrices, joined.indices, strict=True)
    ]
    return _split_matrices(relabelled, shared_rows)


def _split_by_known_pairs(matrices: list[Matrix], known: Any) -> Overlap:
    """Return the overlap of two matrices in which the pairs ``known`` are the shared objects."""
    if len(matrices) != 2:
        raise OptionError("", "known", f" pairs the objects of two matrices; got {len(matrices)}.")
    pairs = check_known_pairs(known, *matrices)
    if not len(pairs):
        raise OptionError("", "known", " holds no pair, or no accepted one, so none can be fitted.")
    sorted_pairs = pairs[pairs[:, 0].argsort()]
    return _split_matrices(matrices, list(sorted_pairs.T))


def _split_matrices(matrices: list[Matrix], shared_rows: list[np.ndarray]) -> Overlap:
    """Return the overlap in which the rows ``shared_rows[k]`` of each matrix k correspond."""
    labels = matrices[0].names[shared_rows[0]]
    shared = []
    shared_labels = []
    unshared = []
    for matrix, rows in zip(matrices, shared_rows, strict=True):
        shared.append(replace(matrix.select_objects(rows), labels=labels))
        shared_labels.append(matrix.names[rows])
        other_rows = np.setdiff1d(np.arange(len(matrix)), rows)
        values = matrix.values[np.ix_(other_rows, rows)]
        unshared.append(pd.DataFrame(values, matrix.names[other_rows], copy=False))
    return Overlap(Conditions(tuple(shared), tuple(shared_labels)), shared_labels, unshared)

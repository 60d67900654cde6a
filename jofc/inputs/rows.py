"""Validation of new rows: the dissimilarities from new objects to the training objects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jofc.inputs.arrays import format_label, get_source_name, to_array, to_float_array
from jofc.inputs.entries import check_entries, check_no_missing
from jofc.inputs.labels import (
    Indexer,
    align_labels,
    check_unique_labels,
    has_explicit_labels,
    select_reference_axis,
)
from jofc.inputs.mixins import ArrayOperatorsMixin


@dataclass(frozen=True, eq=False)
class Rows(ArrayOperatorsMixin):
    """A table that has passed `check_rows`. NumPy converts it to an (m, n) array.

    Its entries are validated block by block, so that a memory map is never loaded at once.
    """

    raw_values: np.ndarray  # as given: any dtype, columns in any order
    labels: pd.Index | None = None
    name: str = "R"  # for messages
    training_labels: pd.Index | None = None
    column_indexer: np.ndarray | None = None  # puts the columns in the training order

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of new and of training objects, (m, n)."""
        return self.raw_values.shape

    @property
    def names(self) -> pd.Index:
        """The row labels, or the indices 0, 1, 2, ... if there are none."""
        return pd.RangeIndex(len(self)) if self.labels is None else self.labels

    @cached_property
    def is_observed(self) -> np.ndarray:
        """For each row, whether it has any entry that is not missing."""
        is_observed = ~np.isnan(to_float_array(self.raw_values[:, :1], self.name)[:, 0])
        for row in np.flatnonzero(~is_observed):
            is_observed[row] = not np.isnan(to_float_array(self.raw_values[row], self.name)).all()
        return is_observed

    def select_rows(self, mask: np.ndarray) -> Rows:
        """Return the rows where ``mask`` is true, or all rows if it is false everywhere.

        In the latter case, later validation raises the error.
        """
        if mask.all() or not mask.any():
            return self
        return replace(self, raw_values=self.raw_values[mask], labels=self.names[mask])

    def drop_unobserved(self) -> Rows:
        """Return the table without the rows in which every entry is missing."""
        return self.select_rows(self.is_observed)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self.raw_values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return all the rows as a validated array."""
        return np.array(self.get_block(slice(None)), dtype, copy=copy)

    def get_block(self, row_indexer: Indexer, needed_by: str | None = None) -> np.ndarray:
        """Return the selected rows, validated, as float64 with the columns in the training order.

        ``needed_by`` names a method that cannot take missing values; NaN then raises ValueError.
        """
        block = self.raw_values[row_indexer]
        if self.column_indexer is not None:
            block = block.take(self.column_indexer, axis=1)
        block = np.ascontiguousarray(to_float_array(block, self.name))
        if block.min() >= 0 and block.max() < np.inf:  # false if any entry is NaN
            return block

        row_labels = self.names[row_indexer]
        block = check_entries(block, self.name, row_labels, self.training_labels)
        if needed_by:
            check_no_missing(block, self.name, row_labels, self.training_labels, needed_by)
        is_all_missing = np.isnan(block).all(axis=1)
        if is_all_missing.any():
            row = format_label(row_labels, int(is_all_missing.argmax()))
            raise ValueError(f"{self.name} has only missing values in row {row}.")
        return block


def check_rows(
    R: ArrayLike,
    n: int,
    training_labels: pd.Index | None,
    name: str = "R",
    condition_labels: pd.Index | None = None,
) -> Rows:
    """Validate the shape and labels of a table of new objects by ``n`` training objects.

    ``training_labels`` are those of the fitted model. ``condition_labels`` are those of this
    condition's training matrix, in its original order, which unlabelled columns are taken to have.
    """
    if isinstance(R, Rows) and R.shape[1] == n:
        return R
    table = R.to_frame().T if isinstance(R, pd.Series) else R
    name = get_source_name(table, name)
    values = to_array(table, name) if hasattr(table, "shape") else to_float_array(table, name)
    row_labels = None
    column_labels = None
    if isinstance(table, pd.DataFrame):
        row_labels = check_unique_labels(table.index, name)
        column_labels = check_unique_labels(table.columns, name)

    if _is_transposed(values.shape, n, row_labels, column_labels, training_labels):
        raise ValueError(
            f"{name} has a row for each training object, where it needs {n} columns, one for "
            "each. Transpose it, to a row for each new object."
        )
    indexer = _align_columns(column_labels, training_labels, condition_labels, name)
    if values.ndim != 2 or values.shape[1] != n or not len(values):
        raise ValueError(
            f"{name} must have a row for each new object and {n} columns, one for each training "
            f"object; got shape {values.shape}."
        )
    column_indexer = None if isinstance(indexer, slice) else indexer
    return Rows(values, row_labels, name, training_labels, column_indexer)


def pair_rows(tables: list[Rows]) -> list[Rows]:
    """Return the tables with their rows aligned: by label if they share any, else by position."""
    reference = tables[select_reference_axis(*(table.labels for table in tables))]
    aligned_tables = []
    for table in tables:
        if len(table) != len(reference):
            raise ValueError(
                f"{table.name} has {len(table)} rows, but {reference.name} has {len(reference)}. "
                "Each new object needs a row in every condition."
            )
        axis_name = f"The rows of {table.name}"
        indexer = align_labels(
            table.labels, reference.labels, axis_name, reference.name, unmatched="position"
        )
        if not isinstance(indexer, slice):
            table = replace(
                table, raw_values=table.raw_values[indexer], labels=table.names[indexer]
            )
        aligned_tables.append(table)
    return aligned_tables


def _align_columns(
    column_labels: pd.Index | None,
    training_labels: pd.Index | None,
    condition_labels: pd.Index | None,
    name: str,
) -> Indexer:
    """Return the indexer that puts the columns of the table ``name`` in the training order."""
    axis_name = f"The columns of {name}"
    if not has_explicit_labels(column_labels):
        # A default index counts as labels only if the condition has those numbers in another order.
        indexer = align_labels(column_labels, condition_labels, axis_name, "the training objects")
        if isinstance(indexer, slice):
            column_labels = condition_labels
    return align_labels(column_labels, training_labels, axis_name, "the training objects")


def _is_transposed(
    shape: tuple[int, ...], n: int, row_labels: Any, column_labels: Any, training_labels: Any
) -> bool:
    """Return whether a table has the ``n`` training objects as its rows, not as its columns."""
    if len(shape) != 2 or shape[0] != n:
        return False
    if has_explicit_labels(row_labels) and has_explicit_labels(training_labels):
        if _find_labels(column_labels, training_labels).any():
            return False
        return bool(_find_labels(row_labels, training_labels).all())
    return shape[1] != n and not has_explicit_labels(column_labels)


def _find_labels(labels: pd.Index, expected_labels: pd.Index) -> np.ndarray:
    """Return a mask of the ``expected_labels`` that occur in ``labels`` after normalisation."""
    return np.asarray(align_labels(labels, expected_labels, unmatched="ignore")) >= 0

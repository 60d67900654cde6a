"""Validation of tables of measurements, which have a row for each object."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from jofc.inputs.arrays import canonicalize_nans, format_first_cell, to_float_array
from jofc.inputs.labels import align_labels, check_unique_labels

# By the result of pandas' infer_dtype, the type of a column that a blank has turned into objects.
_NULLABLE_DTYPES = {
    "integer": "Float64",
    "floating": "Float64",
    "mixed-integer-float": "Float64",
    "boolean": "boolean",
}


def check_feature_table(table: Any, name: str) -> pd.DataFrame:
    """Return ``table`` as a DataFrame whose numeric and boolean columns have those types."""
    if sparse.issparse(table):
        table = table.toarray()
    if np.ndim(table) != 2 or 0 in np.shape(table):
        raise ValueError(f"{name} needs a row for each object; got shape {np.shape(table)}.")
    table = pd.DataFrame(table).infer_objects()
    for index in np.flatnonzero(table.dtypes == np.dtype(object)):
        column = table.iloc[:, index]
        nullable_dtype = _NULLABLE_DTYPES.get(pd.api.types.infer_dtype(column))
        if nullable_dtype:
            table.isetitem(index, column.astype(nullable_dtype))
    return table


def align_columns(table: pd.DataFrame, columns: pd.Index, expected_name: str) -> pd.DataFrame:
    """Return the new ``table`` with its columns in the order of the training ``columns``."""
    if table.columns.equals(columns):  # even if some are repeated, as gene symbols are
        return table
    check_unique_labels(table.columns, "table")
    check_unique_labels(columns, "to")
    indexer = align_labels(
        table.columns, columns, "The columns of table", expected_name, normalize=False
    )
    table = table.iloc[:, indexer]
    if table.shape[1] != len(columns):
        raise ValueError(f"table needs {len(columns)} columns, like to; got {table.shape[1]}.")
    return table.set_axis(columns, axis=1)


def to_numeric_array(table: pd.DataFrame, name: str) -> np.ndarray:
    """Return the table as floats; raise ValueError for text or an infinite entry."""
    for index, dtype in enumerate(table.dtypes):
        if dtype.kind not in "biuf" and table.iloc[:, index].notna().any():
            raise ValueError(
                f"Column {table.columns[index]!r} of {name} is not numeric. Convert it, or use "
                "metric='gower' and treat it as nominal or ordinal."
            )
    values = canonicalize_nans(to_float_array(table, name))
    if np.isinf(values).any():
        cell = format_first_cell(np.isinf(values), table.index, table.columns)
        raise ValueError(f"{name} has an infinite entry at {cell}; leave a missing one as NaN.")
    return values

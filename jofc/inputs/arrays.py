"""Conversion of input tables to arrays, and formatting of labels and cells for messages."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd


def to_array(table: Any, name: str) -> np.ndarray:
    """Return ``table`` as an array, avoiding a copy; masked entries and pandas' NA become NaN."""
    if hasattr(table, "toarray"):
        raise ValueError(f"{name} is sparse. Pass a dense array, with NaN for missing pairs.")
    if np.ma.isMaskedArray(table):
        return np.ma.filled(table.astype(float), np.nan)
    array = table.to_numpy() if isinstance(table, pd.DataFrame) else np.asarray(table)
    return np.where(pd.isna(array), np.nan, array) if array.dtype == object else array


def to_float_array(table: Any, name: str) -> np.ndarray:
    """Return ``table`` as a float64 array, or raise ValueError unless it holds real numbers."""
    try:
        array = to_array(table, name)
        if array.dtype.kind in "cmM":  # complex, timedelta or datetime, which NumPy would cast
            raise TypeError(f"its dtype is {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a table of real numbers: {error}") from None


def canonicalize_nans(values: np.ndarray) -> np.ndarray:
    """Return ``values`` with every NaN replaced by a quiet NaN.

    R's NA is a signalling NaN, on which NumPy's arithmetic warns.
    """
    is_missing = np.isnan(values)
    return np.where(is_missing, np.nan, values) if is_missing.any() else values


def get_source_name(table: Any, default: str) -> str:
    """Return the name of the file that ``table`` was read from, or else ``default``."""
    return table.attrs.get("source", default) if isinstance(table, pd.DataFrame) else default


def format_items(items: Collection[Any], max_items: int = 5) -> str:
    """Return the first ``max_items`` items, quoted, followed by the count of the others."""
    text = ", ".join(repr(str(item)) for item in list(items)[:max_items])
    n_omitted = len(items) - max_items
    return f"{text} and {n_omitted} more" if n_omitted > 0 else text


def format_label(labels: pd.Index | None, index: int) -> str:
    """Return the quoted label at ``index``, or the index itself if there are no labels."""
    return str(index) if labels is None else repr(str(labels[index]))


def format_cell(i: int, j: int, row_labels: pd.Index | None, column_labels: pd.Index | None) -> str:
    """Return the location of cell (i, j), as in "row 'a', column 'b'"."""
    return f"row {format_label(row_labels, i)}, column {format_label(column_labels, j)}"


def format_first_cell(
    mask: np.ndarray, row_labels: pd.Index | None, column_labels: pd.Index | None
) -> str:
    """Return the location of the first true cell of ``mask``."""
    i, j = np.unravel_index(mask.argmax(), mask.shape)
    return format_cell(int(i), int(j), row_labels, column_labels)

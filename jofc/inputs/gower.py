"""Gower's dissimilarity, for tables that mix numbers and categories."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jofc._numerics.pairwise import Term, sum_terms
from jofc.inputs.features import to_numeric_array
from jofc.inputs.options import check_option

TERMS_BY_COLUMN_TYPE = {
    "numeric": Term.ABSOLUTE,
    "ordinal": Term.ABSOLUTE,
    "nominal": Term.UNEQUAL,
    "asymmetric": Term.RELATIVE,  # of 0 and 1, so a shared absence is missing
}
_WHOLE_FLOAT_PATTERN = re.compile(r"^(-?\d+)\.0$")
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}


class Encoding(NamedTuple):
    """Columns of the new and the training table as floats, with NaN for missing values."""

    new: np.ndarray
    training: np.ndarray


def infer_column_types(table: pd.DataFrame, types: Mapping[Any, str]) -> list[str]:
    """Return each column's type: the one in ``types``, or else the one that its dtype implies."""
    if not isinstance(types, Mapping):
        raise ValueError(
            f"types must map columns to types, as in {{'size': 'ordinal'}}; got {types!r}."
        )
    for column, column_type in types.items():
        check_option("A key of types", column, table.columns.tolist())
        check_option(f"types[{column!r}]", column_type, TERMS_BY_COLUMN_TYPE)
    return [types.get(column, _infer_type(dtype)) for column, dtype in table.dtypes.items()]


def compute_gower(new: pd.DataFrame, training: pd.DataFrame, types: list[str]) -> np.ndarray:
    """Return Gower's dissimilarity from each new row to each training row, ignoring NaN."""
    totals = np.zeros((len(new), len(training)))
    counts = np.zeros_like(totals)
    column_types = np.array(types)
    for column_type in dict.fromkeys(types):
        is_selected = column_types == column_type
        encoding = _encode_columns(
            new.loc[:, is_selected], training.loc[:, is_selected], column_type
        )
        X = encoding.training if new is training else encoding.new
        sums = sum_terms(X, encoding.training, TERMS_BY_COLUMN_TYPE[column_type])
        totals += sums.totals
        counts += sums.counts
    counts[counts == 0] = np.nan
    return totals / counts


def _infer_type(dtype: Any) -> str:
    """Return the default column type for a pandas dtype."""
    if getattr(dtype, "ordered", False):
        return "ordinal"
    if dtype.kind == "b":
        return "asymmetric"
    return "numeric" if dtype.kind in "iufmM" else "nominal"


def _encode_columns(new: pd.DataFrame, training: pd.DataFrame, column_type: str) -> Encoding:
    """Return the new and the training columns of one ``column_type``, encoded as floats."""
    dtypes = {*new.dtypes, *training.dtypes}
    are_plain_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in dtypes)
    if are_plain_numbers and column_type in ("numeric", "nominal"):  # far faster than by column
        encoding = Encoding(to_numeric_array(new, "table"), to_numeric_array(training, "to"))
    else:
        columns = [
            _encode_column(new.iloc[:, index], training.iloc[:, index], column_type)
            for index in range(training.shape[1])
        ]
        encoding = Encoding(*map(np.column_stack, zip(*columns, strict=True)))
    return _scale_by_range(encoding) if column_type in ("numeric", "ordinal") else encoding


def _encode_column(new: pd.Series, training: pd.Series, column_type: str) -> Encoding:
    """Return one column of both tables as floats."""
    if column_type == "nominal":
        return _encode_nominal(new, training)
    if column_type == "ordinal" and isinstance(training.dtype, pd.CategoricalDtype):
        return _encode_ordered_categories(new, training)
    if column_type == "ordinal" and training.dtype.kind == "O":
        raise ValueError(f"Give the order of column {training.name!r} with pandas.Categorical.")

    encoding = _encode_numbers(new, training)
    if column_type == "asymmetric":
        values = np.concatenate(encoding)
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise ValueError(
                f"Column {training.name!r} is asymmetric, so it must hold only 0 and 1."
            )
    levels = np.unique(encoding.training[~np.isnan(encoding.training)])
    if column_type == "ordinal" and len(levels) > 1:
        ranks = np.arange(len(levels))
        return Encoding(*(np.interp(values, levels, ranks) for values in encoding))
    return encoding


def _encode_nominal(new: pd.Series, training: pd.Series) -> Encoding:
    """Return the new and the training column as numeric codes, one code for each category."""
    codes, categories = pd.concat([new.astype(object), training.astype(object)]).factorize()
    normalized_categories = pd.Index(list(map(_normalize_category, categories)), dtype=object)
    merged_codes, _ = normalized_categories.factorize()
    values = np.r_[merged_codes, np.nan][codes]  # a missing value has the code -1
    return Encoding(values[: len(new)], values[len(new) :])


def _encode_ordered_categories(new: pd.Series, training: pd.Series) -> Encoding:
    """Return the rank of each value among the training column's categories."""
    categories = map(_normalize_category, training.cat.categories)
    ranks = {category: rank for rank, category in enumerate(categories)}
    new_ranks, training_ranks = (
        np.array([ranks.get(_normalize_category(value), np.nan) for value in column], dtype=float)
        for column in (new, training)
    )
    is_unknown = np.isnan(new_ranks) & new.notna()
    if is_unknown.any():
        raise ValueError(
            f"Column {training.name!r} of table has levels that to lacks, "
            f"such as {new[is_unknown].iloc[0]!r}."
        )
    return Encoding(new_ranks, training_ranks)


def _encode_numbers(new: pd.Series, training: pd.Series) -> Encoding:
    """Return the new and the training column as floats, with dates and durations in seconds."""
    if training.dtype.kind in "mM":
        origin = training.min()
        new = (new - origin).dt.total_seconds()
        training = (training - origin).dt.total_seconds()
    elif new.dtype.kind == "O" and training.dtype.kind != "O":  # numbers that were read as text
        with suppress(ValueError):
            new = pd.to_numeric(new.map(_normalize_category, na_action="ignore").astype(object))
    new_values = to_numeric_array(new.to_frame(), "table")
    training_values = to_numeric_array(training.to_frame(), "the training table")
    return Encoding(new_values[:, 0], training_values[:, 0])


def _scale_by_range(encoding: Encoding) -> Encoding:
    """Return the columns in units of their training range.

    In a column that is constant in the training table, a new value is at 0 or 1 from the constant.
    """
    minima = np.fmin.reduce(encoding.training)
    ranges = np.fmax.reduce(encoding.training) - minima
    is_constant = ranges == 0
    ranges[is_constant] = 1
    new = (encoding.new - minima) / ranges
    new[:, is_constant] = np.sign(new[:, is_constant])
    return Encoding(new, (encoding.training - minima) / ranges)


def _normalize_category(value: Any) -> str:
    """Return one canonical form of 1, 1.0, "1" and True, which files may use for one category."""
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    text = str(value).strip()
    return _BOOLEAN_DIGITS.get(text.lower()) or _WHOLE_FLOAT_PATTERN.sub(r"\1", text)

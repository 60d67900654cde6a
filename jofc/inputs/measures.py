"""Dissimilarities from a table of measurements, in which NaN is missing, or from a graph."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jofc.inputs.features import align_columns, check_feature_table, to_numeric_array
from jofc.inputs.gower import compute_gower, infer_column_types
from jofc.inputs.graphs import compute_path_lengths
from jofc.inputs.matrix import check_size
from jofc.inputs.metrics import compute_metric
from jofc.inputs.options import check_option
from jofc.inputs.ranks import compute_rank_distances

METRICS = (
    *("ranks", "euclidean", "manhattan", "maximum", "canberra", "hamming"),
    *("matching", "jaccard", "braycurtis", "cosine", "correlation", "gower", "path"),
)
CATEGORICAL_METRICS = ("gower", "hamming", "matching")  # whose columns may hold text


def dissimilarity(
    table: Any,
    metric: str = "euclidean",
    *,
    to: Any = None,
    types: Mapping[Any, str] | None = None,
) -> np.ndarray | pd.DataFrame:
    """Dissimilarities among the rows of a table, or from them to the rows of another.

    Parameters
    ----------
    table : array or DataFrame of shape (m, p)
        A row for each object; NaN is missing. For ``"path"``, an adjacency matrix, dense or
        sparse, in which any non-zero entry links two nodes both ways.
    metric : str, default "euclidean"
        ``"ranks"`` (Euclidean, after each column is replaced by its standardised ranks: a safe
        choice for an assay, as it needs no units, logarithms or trimming; see the notes),
        ``"euclidean"``, ``"manhattan"``, ``"maximum"``, ``"canberra"``, ``"hamming"`` (the number
        of positions that differ), ``"matching"`` (their share), ``"jaccard"`` (non-zero is
        present), ``"braycurtis"`` (of counts or abundances), ``"cosine"``, ``"correlation"`` (one
        minus Pearson's), ``"gower"`` (mixed types) or ``"path"`` (the number of links).
    to : array or DataFrame of shape (n, p), optional
        The training objects, if ``table`` holds new ones. Columns are matched by label, and
        ranks and Gower's ranges come from here. For ``"path"`` it is the training graph, and
        ``table`` holds the m by n links from each new node into it.
    types : mapping, optional
        For ``"gower"``: column label (or position, in an array) to ``"numeric"``, ``"ordinal"``,
        ``"nominal"`` or ``"asymmetric"`` (binary, and shared absence says nothing). Otherwise
        numbers are numeric, ordered categories ordinal, booleans asymmetric, the rest nominal.
        Blanks do not change a column's type, and the categories ``1`` and ``"1"`` are one.

    Returns
    -------
    array or DataFrame of shape (m, m), or (m, n) with ``to``
        Labelled if a table is. NaN marks a pair with no usable column, or no path.

    Notes
    -----
    As in R, a column missing in either row is left out, and sums are scaled up to all p columns.
    Canberra treats 0/0 terms in the same way. Bray-Curtis and correlation use the columns that
    both rows have; two rows of zeros are at Bray-Curtis 0.

    For ``"ranks"``, the rows of a table of counts or abundances are first scaled to one library
    size. The missing values of a new row are predicted from its others, and a row whose fraction
    of missing values is over 0.15 more than the training rows' gets NaN throughout.

    Examples
    --------
    >>> table = pd.DataFrame({"age": [20, 30, 40], "town": ["Oslo", "Oslo", "Rome"]}, list("abc"))
    >>> jofc.dissimilarity(table, "gower")
          a     b     c
    a  0.00  0.25  1.00
    b  0.25  0.00  0.75
    c  1.00  0.75  0.00
    >>> jofc.dissimilarity([[3, 4]], to=[[0, 0], [3, 0]])
    array([[5., 4.]])
    """
    check_option("metric", metric, METRICS)
    if types is not None and metric != "gower":
        raise ValueError(f"types is only for metric='gower'; got metric={metric!r}.")
    if metric == "path":
        values = compute_path_lengths(table, to)
    else:
        values = _compare_tables(table, to, metric, types or {})
    if to is None:
        np.fill_diagonal(values, 0)
    row_labels = _get_row_labels(table)
    column_labels = row_labels if to is None else _get_row_labels(to)
    if row_labels is None and column_labels is None:
        return values
    return pd.DataFrame(values, row_labels, column_labels, copy=False)


def _compare_tables(table: Any, to: Any, metric: str, types: Mapping[Any, str]) -> np.ndarray:
    """Return the dissimilarities from the rows of ``table`` to those of ``to``, or to its own."""
    new = check_feature_table(table, "table")
    training = new if to is None else check_feature_table(to, "to")
    check_size(len(training), "table" if to is None else "to")
    new = align_columns(new, training.columns, "the columns of to")
    n_features = training.shape[1]
    if metric == "gower":
        return compute_gower(new, training, infer_column_types(training, types))
    if metric in CATEGORICAL_METRICS:
        mismatch_fractions = compute_gower(new, training, ["nominal"] * n_features)
        if metric == "matching":
            return mismatch_fractions
        return (n_features * mismatch_fractions).round(
            10
        )  # whole numbers, unless values are missing

    X = to_numeric_array(new, "table")
    Y = X if to is None else to_numeric_array(training, "to")
    return compute_rank_distances(X, Y) if metric == "ranks" else compute_metric(X, Y, metric)


def _get_row_labels(table: Any) -> pd.Index | None:
    """Return the index of a DataFrame, and None for anything else."""
    return table.index if isinstance(table, pd.DataFrame) else None

"""Shortest-path lengths in an unweighted, undirected graph."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

from jofc.inputs.arrays import to_float_array
from jofc.inputs.features import align_columns, check_feature_table
from jofc.inputs.matrix import check_size, extract_square_values


def compute_path_lengths(table: Any, to: Any) -> np.ndarray:
    """Return the number of edges between nodes, or NaN where there is no path.

    ``table`` is an adjacency matrix; or, if ``to`` is one, the edges from new nodes into ``to``.
    """
    graph = table if to is None else to
    name = "table" if to is None else "to"
    shape = np.shape(graph)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"{name} must be a square adjacency matrix; got shape {shape}.")
    check_size(shape[0], name)
    adjacency = graph if sparse.issparse(graph) else extract_square_values(graph, name)[0]
    lengths = shortest_path(_to_edges(adjacency, name), "D", directed=False, unweighted=True)
    if to is not None:
        nodes = to.index if isinstance(to, pd.DataFrame) else pd.RangeIndex(len(lengths))
        new_adjacency = align_columns(check_feature_table(table, "table"), nodes, "the nodes of to")
        edges = _to_edges(new_adjacency, "table")
        neighbours = np.split(edges.indices, edges.indptr[1:-1])
        lengths = np.array([1 + lengths[rows].min(axis=0, initial=np.inf) for rows in neighbours])
    lengths[np.isinf(lengths)] = np.nan
    return lengths


def _to_edges(adjacency: Any, name: str) -> sparse.csr_array:
    """Return a sparse mask of the non-zero entries; raise ValueError unless all are finite."""
    entries = adjacency if sparse.issparse(adjacency) else to_float_array(adjacency, name)
    weights = sparse.csr_array(entries)
    if not np.isfinite(weights.data).all():
        raise ValueError(f"{name} has missing or infinite entries; write 0 where there is no edge.")
    return weights != 0

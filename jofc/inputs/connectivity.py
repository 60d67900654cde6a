"""Connected components of the graph whose edges are the observed pairs of a matrix."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

MAX_BLOCK_ROWS = 128  # rows whose edges are held in memory at once


def find_connected_components(values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Return the index of each object's connected component.

    An edge is a pair that is not NaN and, if there are ``weights``, has a positive weight.

    The full graph may have 10^9 edges, so it is never built. Rows are read in growing blocks, and
    the components found so far are the nodes of each block's graph. A mostly observed matrix is
    down to one component after a few rows.
    """
    n_components = len(values)
    components = np.arange(n_components, dtype=np.int32)
    start = 0
    while n_components > 1 and start < len(values):
        block = slice(start, min(2 * start + 1, start + MAX_BLOCK_ROWS))
        start = block.stop
        is_new_edge = components[block, None] != components
        is_new_edge &= ~np.isnan(values[block])
        if weights is not None:
            is_new_edge &= weights[block] > 0
        # Several times faster than np.nonzero on two dimensions.
        rows, columns = np.divmod(np.flatnonzero(is_new_edge), len(values))
        if len(rows):
            edges = (components[block][rows], components[columns])
            graph = csr_array((np.ones(len(rows)), edges), shape=(n_components, n_components))
            n_components, merged_components = connected_components(graph, directed=False)
            components = merged_components[components]
    return components

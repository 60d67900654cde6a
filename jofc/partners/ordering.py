"""An order of objects that depends on their dissimilarities, and not on the order of the input.

In this order, hold-outs, samples, ties and rounding are the same for every permutation of the rows.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jofc._numerics.threads import starmap_threads
from jofc.inputs.matrix import Matrix
from jofc.partners.candidates import iter_row_blocks

N_REFINEMENTS = 2  # rounds of colour refinement
MISSING_EDGE_WEIGHT = 2  # distinct from every observed weight, since those lie in [0, 1]
TERM_SCALE = 2.0**36  # terms are rounded to integers, whose sum is exact in any order


def compute_canonical_order(
    matrices: Sequence[Matrix],
    row_indices: Sequence[np.ndarray],
    *,
    labels: pd.Index | None = None,
    fixed: np.ndarray | None = None,
) -> np.ndarray:
    """Return the permutation that sorts n objects by their fingerprints in ``matrices``.

    Parameters
    ----------
    matrices : list of Matrix
        The last is the primary sort key.
    row_indices : list of arrays of shape (n,)
        For each matrix, the row of each object, or -1 if it has none.
    labels : Index of length n, optional
        Breaks ties between equal fingerprints. Without it, tied objects keep their order.
    fixed : array of int, optional
        Objects that come first, in this order. Each must have a row in every matrix. They get
        distinct initial colours, which separates other objects that would be tied.
    """
    fixed = np.empty(0, int) if fixed is None else fixed
    keys = [] if labels is None else [np.array(list(labels.map(str)))]
    jobs = []
    for matrix, rows in zip(matrices, row_indices, strict=True):
        colours = np.zeros(len(matrix))
        colours[rows[fixed]] = 1 + np.arange(len(fixed))
        jobs.append((matrix, colours))
    for fingerprints, rows in zip(starmap_threads(_refine_colours, jobs), row_indices, strict=True):
        keys.append(np.where(rows < 0, 0, fingerprints[rows]))
    order = np.lexsort(keys)
    return np.concatenate([fixed, order[~np.isin(order, fixed)]])


def _refine_colours(matrix: Matrix, colours: np.ndarray) -> np.ndarray:
    """Return a fingerprint of each row: a hash of its dissimilarities and their columns' colours.

    This is Weisfeiler-Leman colour refinement of a complete weighted graph.
    """
    colour_hashes = np.random.default_rng(0).random(len(matrix))
    max_value = np.nanmax(matrix.values)
    for _ in range(N_REFINEMENTS):
        _, colour_ranks = np.unique(colours, return_inverse=True)
        column_factors = TERM_SCALE * colour_hashes[colour_ranks]
        colours = np.empty(len(matrix))
        for block in iter_row_blocks(len(matrix)):
            terms = matrix.values[block] / max_value
            np.fmin(terms, MISSING_EDGE_WEIGHT, out=terms)  # replaces NaN
            np.sqrt(terms, out=terms)
            terms *= column_factors
            colours[block] = np.rint(terms, out=terms).sum(axis=1)
    return colours

"""Kernels over a list of object pairs, for ordinal MDS.

The pair (i, j) is packed into one int64 as ``i << index_bits | j``. The list is divided into
consecutive ranges by an array of their exclusive ends: a *run* is a range of tied dissimilarities,
and a *block* is a range on which the isotonic regression is constant.
"""

from itertools import pairwise

import numba
import numpy as np

from jofc._numerics import (
    INT_ARRAY_TYPE,
    compile_kernel,
    make_array_type,
    make_readonly_array_type,
    register_inline,
)
from jofc._numerics.threads import split_row_blocks, starmap_threads

N_USABLE_BITS = 62  # of an int64, for a packed pair and its sort key together


@compile_kernel(
    (make_readonly_array_type(2), make_readonly_array_type(2), numba.int64), allocates=True
)
def list_observed_pairs(
    values: np.ndarray, weights: np.ndarray, index_bits: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the packed lower-triangle pairs that are not NaN or of weight 0, and their values.

    Empty ``weights`` mean unit weights.
    """
    n = len(values)
    max_pairs = n * (n - 1) // 2
    pairs = np.empty(max_pairs, np.int64)
    pair_values = np.empty(max_pairs)
    n_pairs = 0
    for i in range(n):
        for j in range(i):
            is_observed = values[i, j] == values[i, j]
            if is_observed and (len(weights) == 0 or weights[i, j] > 0):
                pairs[n_pairs] = i << index_bits | j
                pair_values[n_pairs] = values[i, j]
                n_pairs += 1
    return pairs[:n_pairs], pair_values[:n_pairs]


def compute_pair_distances(
    points: np.ndarray, pairs: np.ndarray, index_bits: int, out: np.ndarray
) -> None:
    """Write the Euclidean distance between the two points of each pair to ``out``."""
    chunks = split_row_blocks(len(pairs), 2 * len(pairs), triangle=False)
    jobs = [(points, pairs[start:stop], index_bits, out[start:stop]) for start, stop in chunks]
    starmap_threads(_compute_chunk_distances, jobs)


def scatter_block_values(
    block_values: np.ndarray,
    block_ends: np.ndarray,
    pairs: np.ndarray,
    index_bits: int,
    out: np.ndarray,
) -> None:
    """Set ``out[i, j]`` to the value of the block that contains (i, j), for every pair."""
    chunks = split_row_blocks(len(pairs), 2 * len(pairs), triangle=False)
    jobs = [(block_values, block_ends, pairs, index_bits, out, *chunk) for chunk in chunks]
    starmap_threads(_scatter_chunk, jobs)


def sort_runs(points: np.ndarray, pairs: np.ndarray, index_bits: int, run_ends: np.ndarray) -> None:
    """Sort each range of tied ``pairs`` in place, by the distance between a pair's points."""
    pair_mask = (1 << 2 * index_bits) - 1

    def sort_chunk(first_run: int, stop_run: int) -> None:
        """Sort the runs in ``range(first_run, stop_run)``."""
        start = run_ends[first_run - 1] if first_run else 0
        chunk = pairs[start : run_ends[stop_run - 1]]
        # Sorting with the key in the high bits is several times as fast as argsort.
        _add_sort_keys(points, chunk, index_bits, run_ends[first_run:stop_run] - start)
        chunk.sort()
        chunk &= pair_mask

    # Extend each chunk to the end of a run, so that no run is split between threads.
    chunks = split_row_blocks(len(pairs), 4 * len(pairs), triangle=False)
    stop_runs = [run_ends.searchsorted(stop) + 1 for _, stop in chunks]
    run_edges = np.unique([0, *stop_runs])
    starmap_threads(sort_chunk, list(pairwise(run_edges)))


@register_inline
def _unpack_pair(pair: int, index_bits: int) -> tuple[np.uint64, np.uint64]:
    """Return the indices (i, j) of a packed pair, unsigned to skip the negative-index check."""
    index_mask = (1 << index_bits) - 1
    return np.uint64(pair >> index_bits), np.uint64(pair & index_mask)


@register_inline
def _compute_squared_distance(points: np.ndarray, pair: int, index_bits: int) -> float:
    """Return the squared Euclidean distance between the two points of a packed pair."""
    i, j = _unpack_pair(pair, index_bits)
    squared_distance = 0.0
    for k in range(points.shape[1]):
        squared_distance += (points[i, k] - points[j, k]) ** 2
    return squared_distance


@compile_kernel((make_readonly_array_type(2), INT_ARRAY_TYPE, numba.int64, make_array_type(1)))
def _compute_chunk_distances(
    points: np.ndarray, pairs: np.ndarray, index_bits: int, out: np.ndarray
) -> None:
    """Write the Euclidean distance of each pair to ``out``, in the calling thread."""
    for p in range(len(pairs)):
        out[p] = _compute_squared_distance(points, pairs[p], index_bits)
    for p in range(len(pairs)):  # a separate loop, so that it vectorises
        out[p] = np.sqrt(out[p])


@compile_kernel(
    (
        make_readonly_array_type(1),  # block_values
        INT_ARRAY_TYPE,  # block_ends
        INT_ARRAY_TYPE,  # pairs
        numba.int64,  # index_bits
        make_array_type(2),  # out
        numba.int64,  # start
        numba.int64,  # stop
    )
)
def _scatter_chunk(
    block_values: np.ndarray,
    block_ends: np.ndarray,
    pairs: np.ndarray,
    index_bits: int,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Set ``out[i, j]`` to the value of its block, for each pair in ``pairs[start:stop]``."""
    block = 0
    for p in range(start, stop):
        while block_ends[block] <= p:
            block += 1
        i, j = _unpack_pair(pairs[p], index_bits)
        out[i, j] = block_values[block]


@compile_kernel(
    (make_readonly_array_type(2), INT_ARRAY_TYPE, numba.int64, INT_ARRAY_TYPE), allocates=True
)
def _add_sort_keys(
    points: np.ndarray, pairs: np.ndarray, index_bits: int, run_ends: np.ndarray
) -> None:
    """Store a key in the unused high bits of each pair, ordering by run and then by distance."""
    key_scale = 2.0 ** (N_USABLE_BITS - 2 * index_bits) / len(pairs)
    distance_bound = 1e-300  # positive, and strictly greater than every distance
    for k in range(points.shape[1]):
        distance_bound += 1.001 * (points[:, k].max() - points[:, k].min())
    start = 0
    for end in run_ends:
        for p in range(start, end):
            distance = np.sqrt(_compute_squared_distance(points, pairs[p], index_bits))
            position = start + (end - start) * distance / distance_bound  # in [start, end)
            pairs[p] |= np.int64(position * key_scale) << 2 * index_bits
        start = end


@compile_kernel(
    (make_readonly_array_type(1), make_readonly_array_type(1), INT_ARRAY_TYPE), allocates=True
)
def pool_by_chords(
    values: np.ndarray, weights: np.ndarray, chord_ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the means, weights and ends of ranges on which isotonic regression is constant.

    This shortens the input of the regression of ``values``, without changing its result.

    The regression is the slope of the greatest convex minorant of the cumulative sums. A cumulative
    sum above the chord between two others is not a vertex of the minorant, so no block ends there.
    The chords join the sums at ``chord_ends``. Any choice is correct, and the block ends of the
    previous fit pool the most. Empty ``weights`` mean unit weights.

    Returns the weighted mean, the total weight and the exclusive end of each pooled range.
    """
    pool_means = np.empty(len(values))
    pool_weights = np.empty(len(values))
    pool_ends = np.empty(len(values), np.int64)
    n_pools = 0
    start = 0
    for end in chord_ends:
        chord_values = values[start:end]
        chord_weights = weights[start:end]
        value_sum = 0.0
        weight_sum = 0.0
        for p in range(len(chord_values)):
            weight = chord_weights[p] if len(weights) else 1.0
            value_sum += weight * chord_values[p]
            weight_sum += weight
        chord_slope = value_sum / weight_sum

        height_above_chord = 0.0
        value_sum = 0.0
        weight_sum = 0.0
        for p in range(len(chord_values)):
            weight = chord_weights[p] if len(weights) else 1.0
            value_sum += weight * chord_values[p]
            weight_sum += weight
            height_above_chord += weight * (chord_values[p] - chord_slope)
            if height_above_chord <= 0 or p == len(chord_values) - 1:
                pool_means[n_pools] = value_sum / weight_sum
                pool_weights[n_pools] = weight_sum
                pool_ends[n_pools] = start + p + 1
                n_pools += 1
                value_sum = 0.0
                weight_sum = 0.0
        start = end
    return pool_means[:n_pools], pool_weights[:n_pools], pool_ends[:n_pools]

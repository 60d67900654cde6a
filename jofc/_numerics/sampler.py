"""A Metropolis-Hastings sampler over partial matchings of rows with their candidate columns."""

import numba
import numpy as np

from jofc._numerics import compile_kernel, make_readonly_array_type, register_inline

NO_PARTNER = -1  # the slot of an unmatched row, and the row of an unmatched column
SWEEPS_PER_BURN_IN_SWEEP = 5
GENERATOR_TYPE = numba.typeof(np.random.default_rng(0))


@register_inline
def _bisect(ascending: np.ndarray, value: float) -> int:
    """Return the index of the first entry that is at least ``value``, or else of the last entry."""
    low = 0
    high = len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        is_below = ascending[middle] < value
        low = middle + 1 if is_below else low
        high = high if is_below else middle
    return high


@compile_kernel(
    (
        numba.int64[:, ::1],  # candidates
        make_readonly_array_type(2),  # weights
        make_readonly_array_type(2),  # proposals
        make_readonly_array_type(2),  # cumulative_proposals
        make_readonly_array_type(1),  # size_ratios
        numba.int64[::1],  # slot_of_row
        numba.int64[::1],  # row_of_column
        numba.int64,  # n_sweeps
        GENERATOR_TYPE,  # rng
    ),
    allocates=True,
)
def sample_pairings(
    candidates: np.ndarray,
    weights: np.ndarray,
    proposals: np.ndarray,
    cumulative_proposals: np.ndarray,
    size_ratios: np.ndarray,
    slot_of_row: np.ndarray,
    row_of_column: np.ndarray,
    n_sweeps: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the marginal probability of each row's candidates, estimated by sampling.

    Parameters
    ----------
    candidates : array of shape (n_rows, n_slots)
        The columns with which each row may be paired, in ascending order.
    weights : array of shape (n_rows, n_slots)
        A matching of k pairs has a probability proportional to the product of their weights and of
        ``size_ratios[:k]``.
    proposals, cumulative_proposals : arrays of shape (n_rows, n_slots)
        Each step draws a row i uniformly, and then a slot with probabilities ``proposals[i]``.
    size_ratios : array
        Entry k is the prior ratio of a matching of k + 1 pairs to one of k pairs.
    slot_of_row, row_of_column : arrays of shapes (n_rows,) and (n_columns,)
        The initial matching, with NO_PARTNER where unmatched. Both are modified in place.
    n_sweeps : int
        The number of sweeps after burn-in. A sweep has ``n_rows`` steps.
    """
    n_rows, n_slots = weights.shape
    frequencies = np.zeros((n_rows, n_slots))
    n_pairs = 0
    for i in range(n_rows):
        n_pairs += slot_of_row[i] != NO_PARTNER

    n_burn_in_sweeps = n_sweeps // SWEEPS_PER_BURN_IN_SWEEP
    for sweep in range(-n_burn_in_sweeps, n_sweeps):
        for _ in range(n_rows):
            # Propose the pair (i, j).
            i = int(rng.random() * n_rows)
            slot = _bisect(cumulative_proposals[i], rng.random())
            j = candidates[i, slot]
            old_slot = slot_of_row[i]
            old_column = NO_PARTNER if old_slot == NO_PARTNER else candidates[i, old_slot]
            displaced_row = row_of_column[j]

            if old_slot == slot:  # the pair exists, so the move removes it
                if rng.random() * weights[i, slot] * size_ratios[n_pairs - 1] < 1:
                    slot_of_row[i] = NO_PARTNER
                    row_of_column[j] = NO_PARTNER
                    n_pairs -= 1
                continue

            adds_pair = old_slot == NO_PARTNER and displaced_row == NO_PARTNER
            new_displaced_slot = NO_PARTNER
            if adds_pair:
                acceptance_ratio = weights[i, slot] * size_ratios[n_pairs]
            elif old_slot == NO_PARTNER:  # row i replaces the displaced row
                displaced_slot = slot_of_row[displaced_row]
                weight_ratio = weights[i, slot] / weights[displaced_row, displaced_slot]
                proposal_ratio = proposals[displaced_row, displaced_slot] / proposals[i, slot]
                acceptance_ratio = weight_ratio * proposal_ratio
            else:  # row i moves to column j, and any displaced row to old_column
                weight_ratio = weights[i, slot] / weights[i, old_slot]
                proposal_ratio = proposals[i, old_slot] / proposals[i, slot]
                acceptance_ratio = weight_ratio * proposal_ratio
                if displaced_row != NO_PARTNER:
                    new_displaced_slot = _bisect(candidates[displaced_row], old_column)
                    if candidates[displaced_row, new_displaced_slot] != old_column:
                        continue
                    displaced_weight = weights[displaced_row, slot_of_row[displaced_row]]
                    acceptance_ratio *= (
                        weights[displaced_row, new_displaced_slot] / displaced_weight
                    )

            if rng.random() < acceptance_ratio:
                slot_of_row[i] = slot
                row_of_column[j] = i
                n_pairs += adds_pair
                if old_column != NO_PARTNER:
                    row_of_column[old_column] = displaced_row
                if displaced_row != NO_PARTNER:
                    slot_of_row[displaced_row] = new_displaced_slot

        if sweep >= 0:
            for i in range(n_rows):
                if slot_of_row[i] != NO_PARTNER:
                    frequencies[i, slot_of_row[i]] += 1
    frequencies /= n_sweeps
    return frequencies

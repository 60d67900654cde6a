"""Test whether new rows lie farther from the training objects than held-out objects do."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jofc._numerics.summaries import compute_normal_scores, compute_observed_mean, get_even_indices
from jofc.inputs.conditions import Conditions

Z_REJECT = 3.3  # z-score above which new rows are rejected as shifted
MAX_REFERENCE_OBJECTS = 1000  # training objects whose nearest neighbour is looked up


class ShiftStatistics(NamedTuple):
    """How far each of m rows of dissimilarities lies from the training objects.

    Relatives in the fit lower the isolation in every condition; a shifted batch raises the mean in
    its own condition.
    """

    mean: np.ndarray  # (m,)
    isolation: np.ndarray  # (m,): the smallest entry, divided by the mean


ShiftStatisticsByCondition = dict[int, ShiftStatistics]


def compute_shift_statistics(rows: np.ndarray) -> ShiftStatistics:
    """Return the mean and the isolation of each row, ignoring NaN."""
    mean = compute_observed_mean(rows)
    minimum = np.nan_to_num(np.fmin.reduce(rows, axis=1))
    return ShiftStatistics(mean, minimum / np.where(mean > 0, mean, 1))


class CovariateShiftTest:
    """Compares new rows with the training rows, each without the entries of its own group."""

    def __init__(self, conditions: Conditions, group_ids: np.ndarray) -> None:
        """Compute the statistics of the training objects as if each group were held out."""
        indices = get_even_indices(conditions.n, MAX_REFERENCE_OBJECTS)
        is_same_group = group_ids[indices, None] == group_ids
        self.held_out_statistics = [
            compute_shift_statistics(np.where(is_same_group, np.nan, D.values[indices]))
            for D in conditions
        ]
        self.n_groups = len(np.unique(group_ids[indices]))

    def compute_isolation_z(self, new_statistics: ShiftStatisticsByCondition) -> float:
        """Return the z-score of the new rows' isolation, pooled over the given conditions."""
        held_out_samples = [self.held_out_statistics[k].isolation for k in new_statistics]
        new_samples = [statistics.isolation for statistics in new_statistics.values()]
        return self._compute_rank_z(held_out_samples, new_samples)

    def find_shifted_conditions(self, new_statistics: ShiftStatisticsByCondition) -> list[int]:
        """Return the indices of the conditions whose covariate-shift z-score exceeds Z_REJECT."""
        if self.compute_isolation_z(new_statistics) > Z_REJECT:
            return list(new_statistics)
        return [
            k
            for k, statistics in new_statistics.items()
            if self._is_shifted(self.held_out_statistics[k], statistics)
        ]

    def _is_shifted(self, held_out: ShiftStatistics, new: ShiftStatistics) -> bool:
        """Return whether one condition fails the rank test of the mean, or either tail test."""
        return (
            self._compute_rank_z([held_out.mean], [new.mean]) > Z_REJECT
            or self._compute_tail_z(held_out.mean, new.mean) > Z_REJECT
            or self._compute_tail_z(held_out.isolation, new.isolation) > Z_REJECT
        )

    def _compute_rank_z(
        self, held_out_samples: list[np.ndarray], new_samples: list[np.ndarray]
    ) -> float:
        """Return van der Waerden's z, pooled over conditions: positive if new values are larger."""
        held_out_scores = []
        new_mean_scores = []
        for held_out, new in zip(held_out_samples, new_samples, strict=True):
            reference = np.sort(held_out)
            held_out_scores.append(compute_normal_scores(reference, held_out))
            new_mean_scores.append(compute_normal_scores(reference, new).mean())
        object_scores = np.mean(held_out_scores, axis=0)
        shift = np.mean(new_mean_scores) - object_scores.mean()

        # New rows may be as closely related as the training objects are.
        n_independent_new = min(map(len, new_samples)) * self.n_groups / len(object_scores)
        score_variance = max(object_scores.var(), 1 / len(new_samples))
        # Two training objects are often each other's nearest neighbour, so groups count half.
        variance = score_variance * (1 / max(n_independent_new, 1) + 2 / self.n_groups)
        return float(shift / variance**0.5)

    def _compute_tail_z(self, held_out: np.ndarray, new: np.ndarray) -> float:
        """Return the z-score of the median new value if it exceeds all held-out values, else 0.

        This covers rows that are too few for a rank test. The largest held-out values are assumed
        to have a Pareto tail, whose index is Hill's estimate.
        """
        median = np.quantile(new, 0.5, method="lower")
        tail_size = int(self.n_groups**0.5) + 2
        log_tail = np.log(np.unique(held_out[held_out > 0])[-tail_size:])
        if len(log_tail) < 2 or median <= held_out.max():
            return 0.0
        relative_excess = (np.log(median) - log_tail[-1]) / (log_tail - log_tail[0]).sum()
        pvalue = (1 + relative_excess) ** (1 - len(log_tail)) / (self.n_groups + 1)
        return float(-ndtri(pvalue))

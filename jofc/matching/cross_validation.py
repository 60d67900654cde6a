"""Grouped cross-validation: split the objects into folds, and score a grid on each fold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm import tqdm

from jofc._numerics.threads import limit_blas_threads, starmap_threads
from jofc.inputs.conditions import Conditions
from jofc.matching.candidates import GridEntry
from jofc.matching.holdout import compute_tuple_statistics, get_comparison_indices, score_fold
from jofc.matching.statistics import ConditionPair, FittedScorer


class FoldScores(NamedTuple):
    """The statistics of C candidates in one fold."""

    matched: np.ndarray  # (C, held-out objects)
    unmatched: np.ndarray  # (C, negative pairs)

    def select_candidates(self, mask: np.ndarray) -> FoldScores:
        """Return the statistics of the candidates for which ``mask`` is True."""
        return FoldScores(self.matched[mask], self.unmatched[mask])


class FoldSummary(NamedTuple):
    """The part of a fold's result that a search keeps."""

    tuple_scores: FoldScores  # over all the conditions
    pair_scores: dict[ConditionPair, FoldScores]
    scorers: list[FittedScorer]  # one for each candidate, or none

    def select_candidates(self, mask: np.ndarray) -> FoldSummary:
        """Return the summary of the candidates for which ``mask`` is True."""
        return FoldSummary(
            self.tuple_scores.select_candidates(mask),
            {pair: scores.select_candidates(mask) for pair, scores in self.pair_scores.items()},
            list(compress(self.scorers, mask)),
        )


@dataclass(frozen=True)
class JobRunner:
    """Runs the fits of the folds, on threads or through joblib. No setting changes the result."""

    use_threads: bool  # if False, or if n_jobs is given, joblib runs the jobs
    n_jobs: int | None
    progress: bool

    def starmap[T](
        self, function: Callable[..., T], jobs: list[tuple[Any, ...]], description: str
    ) -> list[T]:
        """Return ``function(*job)`` for each job, in order. ``description`` labels the progress."""
        progress_bar = tqdm(
            desc=description, total=len(jobs), unit="fit", disable=not self.progress
        )

        def run_job(*job: Any) -> T:
            """Call ``function``, and advance the progress bar."""
            result = function(*job)
            progress_bar.update()
            return result

        with progress_bar:
            if self.use_threads and self.n_jobs is None:
                with limit_blas_threads():  # outside the threads, as the limit is process-wide
                    return starmap_threads(run_job, jobs)

            parallel = Parallel(self.n_jobs, return_as="generator")
            results = []
            for result in parallel(delayed(function)(*job) for job in jobs):
                results.append(result)
                progress_bar.update()
            return results


@dataclass(frozen=True)
class CrossValidation:
    """The training data with its folds."""

    conditions: Conditions
    group_ids: np.ndarray  # (n,)
    folds: list[np.ndarray]  # the indices of the objects that each fold holds out
    runner: JobRunner

    def score_grid(
        self, grid: Sequence[GridEntry], fold_range: slice = slice(None)
    ) -> list[FoldSummary]:
        """Score every candidate of ``grid`` on each fold in ``fold_range``."""
        jobs = [(self.conditions, grid, fold, self.group_ids) for fold in self.folds[fold_range]]
        return self.runner.starmap(_summarize_fold, jobs, "Holding out")


def get_fold_sizes(n_objects: int, n_folds: int) -> list[int]:
    """Return ``n_folds`` nearly equal sizes that sum to ``n_objects``, the larger first."""
    return [len(fold) for fold in np.array_split(np.arange(n_objects), n_folds)]


def split_by_group(order: np.ndarray, group_ids: np.ndarray, sizes: list[int]) -> list[np.ndarray]:
    """Split the indices ``order`` into parts of about these ``sizes``, dividing no group.

    Empty parts are dropped.
    """
    group_ranks, _ = pd.factorize(group_ids[order])  # by first appearance
    group_sizes = np.bincount(group_ranks)
    # With the groups laid end to end, each goes to the part that contains its midpoint.
    midpoints = np.cumsum(group_sizes) - (group_sizes + 1) // 2
    group_parts = np.cumsum(sizes).searchsorted(midpoints, "right")
    object_parts = group_parts[group_ranks]
    return [order[object_parts == part] for part in np.unique(object_parts)]


def get_negative_pair_mask(group_ids: np.ndarray, n_folds: int) -> np.ndarray:
    """Return which entries of `get_comparison_indices` count as negative pairs in a fold.

    Two objects of one group always share a fold, and two others only once in ``n_folds`` times.
    One in ``n_folds`` within-group pairs is kept, to restore their proportion among all pairs.
    """
    is_same_group = group_ids[get_comparison_indices(len(group_ids))] == group_ids[:, None]
    mask = ~is_same_group
    rows, columns = np.nonzero(is_same_group[:, 1:])  # column 0 is the object itself
    mask[rows[::n_folds], columns[::n_folds] + 1] = True
    return mask


def compute_fold_scores(
    tables: dict[ConditionPair, np.ndarray], negative_mask: np.ndarray
) -> FoldScores:
    """Return the matched and unmatched statistics of tuples over the conditions in ``tables``.

    Each condition in turn is the mismatched one, in the pairs that ``negative_mask`` selects.
    """
    conditions = sorted({k for pair in tables for k in pair})
    # With two conditions, it makes no difference which one is mismatched.
    mismatched_conditions = conditions[1:] if len(conditions) == 2 else conditions
    statistics = [compute_tuple_statistics(tables, k) for k in mismatched_conditions]
    matched = statistics[0][:, :, 0].copy()  # a view would keep the full array alive
    unmatched = np.hstack([values[:, negative_mask] for values in statistics])
    return FoldScores(matched, unmatched)


def _summarize_fold(
    conditions: Conditions, grid: Sequence[GridEntry], fold: np.ndarray, group_ids: np.ndarray
) -> FoldSummary:
    """Score ``grid`` on one fold, and reduce its tables to matched and unmatched statistics."""
    tables, scorers = score_fold(conditions, grid, fold)
    negative_mask = get_negative_pair_mask(group_ids[fold], n_folds=round(conditions.n / len(fold)))
    tuple_scores = compute_fold_scores(tables, negative_mask)
    if len(tables) == 1:  # with two conditions, a tuple is a pair
        return FoldSummary(tuple_scores, dict.fromkeys(tables, tuple_scores), scorers)
    pair_scores = {
        pair: compute_fold_scores({pair: table}, negative_mask) for pair, table in tables.items()
    }
    return FoldSummary(tuple_scores, pair_scores, scorers)

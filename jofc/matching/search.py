"""Run a match test's cross-validated search over its candidates."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from jofc.inputs.conditions import Conditions
from jofc.inputs.options import OptionError
from jofc.joint.base import JointEmbedding
from jofc.matching.candidates import Candidate, GridEntry, build_grid, list_candidates
from jofc.matching.cross_validation import (
    CrossValidation,
    FoldSummary,
    JobRunner,
    get_fold_sizes,
    split_by_group,
)
from jofc.matching.selection import (
    N_SCREENING_FOLDS,
    HeldOutStatistics,
    Selection,
    pool_folds,
    screen_candidates,
    select_best_candidate,
)
from jofc.matching.statistics import ConditionPair, FittedScorer, StatisticLike, get_statistic_name

MIN_FOLD_TRAINING_OBJECTS = 5  # objects that every fold must leave to fit
MIN_SCREENING_FOLD_SIZE = 40  # from this size, two folds are enough to drop most candidates
MAX_UNTHREADED_OBJECTS = 80  # fits up to this size are slower on threads
MAX_FULL_SEARCH_OBJECTS = 1200  # above this, selection and calibration use separate subsamples
N_SELECTION_OBJECTS = 700
MAX_CALIBRATION_OBJECTS = 1000
MAX_TWO_FOLD_OBJECTS = 5000  # above this, calibration uses one fold, to save memory


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The parameters of `MatchTest` that control its search."""

    method: str | JointEmbedding | Sequence[JointEmbedding]
    statistic: StatisticLike
    allow_missing: bool
    n_folds: int
    progress: bool
    n_jobs: int | None
    random_state: int | None

    @property
    def is_auto(self) -> bool:
        """Whether the search covers the default grid, and not the user's methods."""
        return isinstance(self.method, str)


@dataclass(frozen=True, kw_only=True)
class CandidateSearch:
    """The cross-validation results of the candidates that were scored on every fold."""

    cross_validation: CrossValidation
    finalists: list[Candidate]
    summaries: list[FoldSummary]  # for each fold
    selection: Selection  # among the finalists

    @property
    def best_candidate(self) -> Candidate:
        """The candidate with the highest held-out AUC."""
        return self.finalists[self.selection.best_index]

    @property
    def held_out_indices(self) -> np.ndarray:
        """The index of the object behind each matched statistic."""
        return np.concatenate(self.cross_validation.folds)

    def compute_tuple_statistics(self) -> HeldOutStatistics:
        """Return the best candidate's held-out statistics over all the conditions."""
        return pool_folds([summary.tuple_scores for summary in self.summaries], self.selection)

    def compute_pair_statistics(self, pair: ConditionPair) -> HeldOutStatistics:
        """Return the best candidate's held-out statistics for one pair of conditions."""
        return pool_folds([summary.pair_scores[pair] for summary in self.summaries], self.selection)

    def get_fold_scorers(self) -> list[FittedScorer]:
        """Return the best candidate's scorer in each fold, refitting them if they were not kept."""
        if all(summary.scorers for summary in self.summaries):
            return [summary.scorers[self.selection.best_index] for summary in self.summaries]
        method, statistic = self.best_candidate
        summaries = self.cross_validation.score_grid([GridEntry(method, [statistic])])
        return [summary.scorers[0] for summary in summaries]


class SearchResult(NamedTuple):
    """What `run_search` returns."""

    search: CandidateSearch  # the folds that calibrate the test
    selection_table: pd.DataFrame  # a row for each candidate, best first


def run_search(
    conditions: Conditions, group_ids: np.ndarray, options: SearchOptions
) -> SearchResult:
    """Select the best candidate, and score it on held-out objects."""
    n = conditions.n
    order = np.random.default_rng(options.random_state).permutation(n)
    # A user's own method or statistic may not be thread-safe.
    is_builtin = options.is_auto and not callable(options.statistic)
    use_threads = is_builtin and n > MAX_UNTHREADED_OBJECTS
    runner = JobRunner(use_threads, options.n_jobs, options.progress)
    if n <= MAX_FULL_SEARCH_OBJECTS:
        return _search_grid(conditions, group_ids, order, options, runner)
    return _search_subsample(conditions, group_ids, order, options, runner)


def _search_subsample(
    conditions: Conditions,
    group_ids: np.ndarray,
    order: np.ndarray,
    options: SearchOptions,
    runner: JobRunner,
) -> SearchResult:
    """Select on a subsample, then score the best candidate on objects outside that subsample."""
    n = conditions.n
    if n <= MAX_TWO_FOLD_OBJECTS:
        fold_size = min(n // 5, MAX_CALIBRATION_OBJECTS // 2)
        fold_sizes = [fold_size, fold_size]
    else:
        fold_sizes = [MAX_CALIBRATION_OBJECTS]
    # The last size takes all the remaining objects, which are never held out.
    part_sizes = [N_SELECTION_OBJECTS, *fold_sizes, n]
    sample_indices, *parts = split_into_folds(order, group_ids, part_sizes)
    calibration_folds = parts[: len(fold_sizes)]

    sample = conditions.select_objects(sample_indices)
    sample_search, selection_table = _search_grid(
        sample, group_ids[sample_indices], np.arange(sample.n), options, runner
    )
    method, statistic = sample_search.best_candidate
    del sample_search  # frees its fits before the much larger ones below
    if options.is_auto:
        method = method.rescale_parameters(n / sample.n)

    cross_validation = CrossValidation(conditions, group_ids, calibration_folds, runner)
    search = _score_all_folds(cross_validation, [GridEntry(method, [statistic])])
    return SearchResult(search, selection_table)


def _search_grid(
    conditions: Conditions,
    group_ids: np.ndarray,
    order: np.ndarray,
    options: SearchOptions,
    runner: JobRunner,
) -> SearchResult:
    """Cross-validate the grid of ``options``, on folds of the objects taken in ``order``."""
    folds = split_into_folds(order, group_ids, get_fold_sizes(conditions.n, options.n_folds))
    n_train = conditions.n - max(map(len, folds))
    grid = build_grid(options.method, options.statistic, conditions, n_train, options.allow_missing)
    cross_validation = CrossValidation(conditions, group_ids, folds, runner)

    can_screen = len(folds) > N_SCREENING_FOLDS and len(folds[0]) >= MIN_SCREENING_FOLD_SIZE
    if options.is_auto and can_screen:
        return _search_with_screening(cross_validation, grid)
    search = _score_all_folds(cross_validation, grid)
    aucs = search.selection.aucs
    ranking = np.argsort(-aucs, kind="stable")
    return SearchResult(search, _build_selection_table(search.finalists, aucs, ranking))


def _score_all_folds(cross_validation: CrossValidation, grid: list[GridEntry]) -> CandidateSearch:
    """Score every candidate of ``grid`` on every fold, and select the best."""
    summaries = cross_validation.score_grid(grid)
    return CandidateSearch(
        cross_validation=cross_validation,
        finalists=list_candidates(grid),
        summaries=summaries,
        selection=select_best_candidate([summary.tuple_scores for summary in summaries]),
    )


def _search_with_screening(
    cross_validation: CrossValidation, grid: list[GridEntry]
) -> SearchResult:
    """Return the search result, with all but the best methods dropped after two folds.

    Candidates outside the overall shortlist get an AUC of NaN. They come last in the table, in the
    order of their AUC on the first two folds.
    """
    candidates = list_candidates(grid)
    method_indices = np.repeat(np.arange(len(grid)), [len(entry.statistics) for entry in grid])
    screening_summaries = cross_validation.score_grid(grid, slice(N_SCREENING_FOLDS))
    screening = screen_candidates(
        [summary.tuple_scores for summary in screening_summaries],
        method_indices,
        n_folds=len(cross_validation.folds),
    )

    is_finalist = screening.shortlists.any(axis=0)
    finalist_grid = [grid[index] for index in np.unique(method_indices[is_finalist])]
    summaries = [summary.select_candidates(is_finalist) for summary in screening_summaries]
    summaries += cross_validation.score_grid(finalist_grid, slice(N_SCREENING_FOLDS, None))
    selection = select_best_candidate(
        [summary.tuple_scores for summary in summaries], screening.shortlists[:, is_finalist]
    )
    search = CandidateSearch(
        cross_validation=cross_validation,
        finalists=list(compress(candidates, is_finalist)),
        summaries=summaries,
        selection=selection,
    )

    is_shortlisted = screening.shortlists[-1]
    aucs = np.full(len(candidates), np.nan)
    aucs[is_shortlisted] = selection.aucs[is_shortlisted[is_finalist]]
    ranking_aucs = np.where(is_shortlisted, aucs, screening.aucs)
    ranking = np.lexsort([-ranking_aucs, ~is_shortlisted])
    return SearchResult(search, _build_selection_table(candidates, aucs, ranking))


def split_into_folds(
    order: np.ndarray, group_ids: np.ndarray, sizes: list[int]
) -> list[np.ndarray]:
    """Split the indices ``order`` into folds of about these ``sizes``, dividing no group.

    Raises ``OptionError`` if holding out a fold leaves fewer than MIN_FOLD_TRAINING_OBJECTS.
    """
    parts = split_by_group(order, group_ids, sizes)
    n_train = len(order) - max(map(len, parts))
    if n_train < MIN_FOLD_TRAINING_OBJECTS:
        raise OptionError(
            f"Too few groups: holding out the largest fold leaves {n_train} of {len(order)} "
            f"objects to fit, and at least {MIN_FOLD_TRAINING_OBJECTS} are needed. If the objects "
            "are not relatives, give each its own group with ",
            "groups",
            ".",
        )
    return parts


def _build_selection_table(
    candidates: list[Candidate], aucs: np.ndarray, ranking: np.ndarray
) -> pd.DataFrame:
    """Return a table with a row for each candidate, in the order of ``ranking``."""
    rows = []
    for method, statistic in candidates:
        parameters = method.get_params(deep=False)
        parameters.pop("n_components", None)
        w = parameters.pop("w", np.nan)  # has its own column, as the subject of the paper
        rows.append(
            {
                "method": type(method).__name__,
                "n_components": method.n_components,
                "w": w,
                "settings": _format_changed_parameters(type(method), parameters),
                "statistic": get_statistic_name(statistic),
            }
        )
    table = pd.DataFrame(rows).assign(auc=aucs)
    return table.iloc[ranking].reset_index(drop=True)


def _format_changed_parameters(method_class: type, parameters: dict[str, object]) -> str:
    """Return "name=value, ..." for the ``parameters`` that differ from the class's defaults."""
    return ", ".join(
        f"{name}={parameters[name]}"
        for name, declared in inspect.signature(method_class).parameters.items()
        if name in parameters and repr(parameters[name]) != repr(declared.default)
    )

"""`compute_tradeoff`: JOFC's two errors and its held-out AUC, over a grid of w and d."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jofc._numerics.threads import limit_blas_threads
from jofc.inputs.conditions import Conditions
from jofc.inputs.matrix import check_embeddable
from jofc.inputs.options import OptionError, check_count, check_number, check_random_state
from jofc.joint.base import list_condition_pairs
from jofc.joint.jofc import DEFAULT_ODDS_PER_OBJECT, JOFC
from jofc.joint.prm import PrM
from jofc.matching.candidates import GridEntry
from jofc.matching.cross_validation import (
    CrossValidation,
    FoldScores,
    JobRunner,
    get_fold_sizes,
    split_by_group,
)
from jofc.matching.groups import encode_groups, infer_groups
from jofc.matching.holdout import check_paired_conditions
from jofc.matching.mantel import MantelResult, run_mantel_test
from jofc.matching.roc import compute_auc_margin, compute_object_aucs, estimate_auc
from jofc.matching.search import MAX_FULL_SEARCH_OBJECTS, MAX_UNTHREADED_OBJECTS, split_into_folds
from jofc.matching.selection import pool_folds, select_best_candidate
from jofc.matching.statistics import fit_without_warnings
from jofc.matching.tradeoff_summary import describe_choice, describe_relation
from jofc.scaling.classical import get_max_dimension

DEFAULT_DIMENSIONS = (2, 3, 5, 10)
DEFAULT_ODDS_FACTORS = (1 / 64, 1 / 16, 1 / 4, 1, 4, 16, 64)  # of JOFC's default w / (1 - w)
N_FOLDS = 5
MIN_OBJECTS = 2 * N_FOLDS  # so that every fold has an unmatched pair
MAX_OBJECTS_WITHOUT_PROGRESS_BAR = 200  # by default


def compute_tradeoff(
    Ds: Sequence[ArrayLike],
    *,
    n_components: int | Sequence[int] | None = None,
    w: float | Sequence[float] | None = None,
    groups: Any = None,
    progress: bool | None = None,
    random_state: int | None = 0,
) -> pd.DataFrame:
    """Return the errors and the held-out AUC of :class:`JOFC` for a grid of w and d.

    The AUC is that of the distance between a new object's points, each placed separately, in
    5-fold cross-validation. Mantel's permutation test says whether the conditions are related.
    Above 1,200 objects, everything is computed on a random 1,200. Fits to fewer objects than
    ``Ds`` has keep the balance w / ((1 - w) n), so ``w`` applies to all the objects.

    Parameters
    ----------
    Ds : list of K arrays of shape (n, n)
    n_components : int or list of int, optional
        The default is 2, 3, 5 and 10, as far as there are objects enough.
    w : float or list of float, optional
        Above 0 and below 1. The default is seven weights around that of :class:`JOFC`, each with
        four times the balance of the one before.
    groups : Series, mapping or list, optional
        As for :meth:`MatchTest.fit`. Relatives are held out together, and Mantel's test takes one
        object from each group. Without it, only the closest relatives are detected.
    progress : bool, optional
        Show a progress bar. The default is to do so above 200 objects.
    random_state : int or None
        Seeds the folds and the permutations.

    Returns
    -------
    DataFrame
        A row for each ``n_components`` and ``w``, whose ``method`` is "JOFC"; and for each
        ``n_components`` one for "PrM", whose ``w`` is NaN. ``fidelity`` and ``commensurability``
        are the errors, as fractions of the mean squared dissimilarity. ``auc`` has the 95%
        interval ``auc_low`` to ``auc_high``. ``is_best`` marks JOFC's highest AUC, and
        ``is_near_best`` the rows whose AUC is not significantly below it.

        In ``attrs``, "correlation" and "pvalue" are Mantel's, and "summary" holds the conclusions
        as a list of sentences. For K > 2 they are the mean correlation of all pairs of conditions,
        and the smallest p-value times the number of pairs.

    References
    ----------
    Mantel (1967). The detection of disease clustering and a generalized regression approach.
    Cancer Research 27.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=60, random_state=0).train
    >>> table = jofc.compute_tradeoff(Ds, n_components=[2, 5], w=[0.5, 0.9])
    >>> table.attrs["pvalue"], table.n_components[table.is_best].item()
    (0.001, 5)
    """
    check_random_state(random_state)
    conditions = check_paired_conditions(Ds)
    n = conditions.n
    if n < MIN_OBJECTS:
        raise ValueError(f"Holding objects out needs at least {MIN_OBJECTS} of them; got {n}.")
    for matrix in conditions:
        check_embeddable(matrix, 1)
    weights = _list_weights(w, n)
    rng = np.random.default_rng(random_state)
    group_ids = (
        infer_groups(conditions, {}) if groups is None else encode_groups(groups, conditions)
    )

    sample_indices, *_ = split_by_group(rng.permutation(n), group_ids, [MAX_FULL_SEARCH_OBJECTS, n])
    sample_indices.sort()
    sample = conditions.select_objects(sample_indices)
    group_ids = group_ids[sample_indices]
    n_groups = len(np.unique(group_ids))
    if n_groups < N_FOLDS:
        suffix = f" must form at least {N_FOLDS} groups, one for each fold; got {n_groups}."
        raise OptionError("", "groups", suffix)
    order = rng.permutation(sample.n)
    folds = split_into_folds(order, group_ids, get_fold_sizes(sample.n, N_FOLDS))
    dimensions = _list_dimensions(n_components, sample, sample.n - max(map(len, folds)))

    table = pd.DataFrame(
        [("JOFC", d, weight) for d in dimensions for weight in weights]
        + [("PrM", d, np.nan) for d in dimensions],
        columns=["method", "n_components", "w"],
    )
    show_progress = n > MAX_OBJECTS_WITHOUT_PROGRESS_BAR if progress is None else progress
    runner = JobRunner(sample.n > MAX_UNTHREADED_OBJECTS, None, show_progress)
    jobs = [(method, sample) for method in _list_methods(table, sample.n / n)]
    table[["fidelity", "commensurability"]] = runner.starmap(_compute_errors, jobs, "Fitting")

    n_train = sample.n * (1 - 1 / len(folds))
    cross_validation = CrossValidation(sample, group_ids, folds, runner)
    grid = [GridEntry(method, ["distance"]) for method in _list_methods(table, n_train / n)]
    fold_scores = [summary.tuple_scores for summary in cross_validation.score_grid(grid)]
    _add_auc_columns(table, fold_scores, n_groups)

    _, first_positions = np.unique(group_ids[order], return_index=True)
    mantel_results = _run_mantel_tests(sample.select_objects(order[first_positions]), rng)
    correlations, pvalues = np.transpose(list(mantel_results.values()))
    overall = MantelResult(float(correlations.mean()), min(float(pvalues.min()) * len(pvalues), 1))
    summary = describe_relation(overall, mantel_results)
    summary += describe_choice(table, _is_auc_above_chance(table, fold_scores, n_groups))
    if sample.n < n:
        summary.append(f"These figures are from a random {sample.n:,} of the {n:,} objects.")
    table.attrs = {"correlation": overall.correlation, "pvalue": overall.pvalue, "summary": summary}
    return table


def _list_weights(w: Any, n: int) -> list[float]:
    """Return the validated weights ``w`` in ascending order, or the default ones for n objects."""
    if w is None:
        odds = DEFAULT_ODDS_PER_OBJECT * n * np.array(DEFAULT_ODDS_FACTORS)
        return [_round_weight(float(weight)) for weight in odds / (1 + odds)]
    weights = _check_nonempty_list("w", w)
    for weight in weights:
        check_number("w", weight, 0, 1, inclusive=False)
    return sorted(set(weights))


def _round_weight(w: float) -> float:
    """Round ``w`` so that the smaller of w and 1 - w has two significant digits."""
    return round(w, 1 - math.floor(math.log10(min(w, 1 - w))))


def _list_dimensions(n_components: Any, conditions: Conditions, n_train: int) -> list[int]:
    """Return the validated ``n_components``, or the defaults that ``n_train`` objects can fix."""
    limit = max(get_max_dimension(conditions) * n_train // conditions.n - 1, 1)
    if n_components is None:
        return [d for d in DEFAULT_DIMENSIONS if d <= min(limit, n_train // 2)] or [1]
    dimensions = _check_nonempty_list("n_components", n_components)
    for d in dimensions:
        check_count("n_components", d)
        if d > limit:
            suffix = f" must be at most {limit}, as a fold fits {n_train} objects; got {d}."
            raise OptionError("", "n_components", suffix)
    return sorted(set(dimensions))


def _check_nonempty_list(name: str, values: Any) -> list[Any]:
    """Return the scalar or sequence ``values`` as a list; raise OptionError if it is empty."""
    items = np.ravel(np.asarray(values, dtype=object)).tolist()
    if not items:
        raise OptionError("", name, " must hold at least one value.")
    return items


def _list_methods(table: pd.DataFrame, growth: float) -> list[JOFC | PrM]:
    """Return the estimator of each row of ``table``, for ``growth`` times as many objects."""
    return [
        PrM(d) if math.isnan(w) else JOFC(d, w=w).rescale_parameters(growth)
        for d, w in zip(table.n_components, table.w, strict=True)
    ]


def _compute_errors(method: JOFC | PrM, conditions: Conditions) -> tuple[float, float]:
    """Fit ``method``, and return its relative fidelity and commensurability errors."""
    model: Any = fit_without_warnings(method, conditions)
    return model.relative_fidelity_, model.relative_commensurability_


def _add_auc_columns(table: pd.DataFrame, folds: list[FoldScores], n_groups: int) -> None:
    """Add each row's AUC with its interval, and mark the rows at and near JOFC's highest AUC.

    All rows are scored on the same objects, so they are compared by paired differences.
    """
    matched = np.hstack([fold.matched for fold in folds])
    unmatched = np.hstack([fold.unmatched for fold in folds])
    samples = list(zip(matched, unmatched, strict=True))
    estimates = [estimate_auc(*sample, n_groups) for sample in samples]
    table["auc"] = [estimate.auc for estimate in estimates]
    table[["auc_low", "auc_high"]] = [estimate.interval for estimate in estimates]

    best_index = table.auc[table.method == "JOFC"].idxmax()
    object_aucs = np.array([compute_object_aucs(*sample) for sample in samples])
    differences = object_aucs[best_index] - object_aucs
    table["is_best"] = table.index == best_index
    table["is_near_best"] = [row.mean() <= compute_auc_margin(row, n_groups) for row in differences]


def _is_auc_above_chance(table: pd.DataFrame, folds: list[FoldScores], n_groups: int) -> bool:
    """Return whether JOFC's best AUC is significantly above 0.5, allowing for its selection."""
    jofc_folds = [fold.select_candidates((table.method == "JOFC").to_numpy()) for fold in folds]
    matched, unmatched = pool_folds(jofc_folds, select_best_candidate(jofc_folds))
    auc_low, _ = estimate_auc(matched, unmatched, n_groups).interval
    return auc_low > 0.5


def _run_mantel_tests(
    conditions: Conditions, rng: np.random.Generator
) -> dict[tuple[str, str], MantelResult]:
    """Return Mantel's test of each pair of conditions, by the names of their matrices."""
    with limit_blas_threads():
        return {
            (conditions[k].name, conditions[h].name): run_mantel_test(
                conditions[k], conditions[h], rng
            )
            for k, h in list_condition_pairs(len(conditions))
        }

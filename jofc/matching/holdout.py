"""The hold-out routine: fit without some objects, embed those, and score their pairings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jofc._numerics.threads import limit_blas_threads
from jofc.inputs.conditions import Conditions, check_conditions
from jofc.inputs.options import OptionError, check_count
from jofc.inputs.rows import Rows
from jofc.joint.base import JointEmbedding, list_condition_pairs
from jofc.matching.statistics import (
    ConditionPair,
    FittedScorer,
    StatisticLike,
    check_statistic,
    fit_without_warnings,
)

MAX_CACHED_FIT_SIZE = 25_000  # methods times training objects, up to which a fold keeps its fits
MAX_NEGATIVES = 50  # unmatched pairs formed for each held-out object


class FoldResult(NamedTuple):
    """The statistics of m held-out objects under C combinations of a method and a statistic."""

    # (C, m, m) for each pair of conditions: each object in one against each object in the other.
    tables: dict[ConditionPair, np.ndarray]
    scorers: list[FittedScorer]  # C of them, or none if they exceed MAX_CACHED_FIT_SIZE


def holdout(
    Ds: Sequence[ArrayLike],
    method: JointEmbedding,
    *,
    statistic: StatisticLike = "distance",
    held: int = 2,
    repeats: int = 100,
    random_state: Any = None,
) -> pd.DataFrame:
    """Return the statistics of matched and unmatched objects that were held out of the fit.

    Each repeat leaves ``held`` random objects out, fits ``method`` to the rest and embeds them.
    The defaults are the authors' protocol for a critical value; pass the matched statistics to
    :func:`critical_value`. As in that protocol, the objects are assumed to be unrelated;
    :class:`MatchTest` allows for relatives.

    Parameters
    ----------
    Ds : list of K arrays of shape (n, n)
    method : JointEmbedding
    statistic : {"distance", "cosine", "likelihood"} or function
        As for :class:`MatchTest`.
        Distances are divided by the root mean square coordinate of their embedding, which makes
        fits to different numbers of objects comparable.

    Returns
    -------
    DataFrame
        Columns ``repeat``; ``object`` and ``other``, the positions of the objects measured, the
        second in the last condition; ``matched``; and ``statistic``.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=30, random_state=0)
    >>> table = jofc.holdout(data.train, jofc.JOFC(5), repeats=20, random_state=0)
    >>> table.groupby("matched").statistic.mean().idxmin()
    np.True_
    """
    conditions = check_paired_conditions(Ds)
    check_statistic(statistic)
    check_method(method)
    folds = draw_folds(conditions.n, held, repeats, random_state)
    last_condition = len(conditions) - 1
    fold_statistics = []
    for fold in folds:
        tables = score_fold(conditions, [(method, [statistic])], fold).tables
        fold_statistics.append(compute_tuple_statistics(tables, last_condition)[0])

    objects, others = np.broadcast_arrays(folds[:, :, None], folds[:, get_comparison_indices(held)])
    return pd.DataFrame(
        {
            "repeat": np.repeat(np.arange(repeats), fold_statistics[0].size),
            "object": objects.ravel(),
            "other": others.ravel(),
            "matched": (objects == others).ravel(),
            "statistic": np.ravel(fold_statistics),
        }
    )


def draw_folds(n: int, held: int, repeats: int, random_state: Any) -> np.ndarray:
    """Return ``repeats`` rows, each with the indices of ``held`` of n objects, drawn at random."""
    check_count("held", held, 2)
    check_count("repeats", repeats)
    if held > n - 2:
        raise OptionError("", "held", f" is {held}, which leaves too few of {n} objects to fit.")
    rng = np.random.default_rng(random_state)
    return np.array([rng.choice(n, held, replace=False) for _ in range(repeats)])


def score_fold(
    conditions: Conditions,
    grid: Sequence[tuple[JointEmbedding, Sequence[StatisticLike]]],
    held_out_indices: np.ndarray,
) -> FoldResult:
    """Fit ``grid`` without the held-out objects; return their pairwise statistics and scorers.

    ``grid`` lists each method with its statistics, which share one fit.
    """
    train_indices = np.delete(np.arange(conditions.n), held_out_indices)
    train = conditions.select_objects(train_indices, " (with some objects held out)")
    held_out_rows = [
        Rows(
            D.values[held_out_indices].take(train_indices, axis=1),
            name=f"A part held out of {D.name}",
        )
        for D in conditions
    ]
    keep_scorers = len(grid) == 1 or len(grid) * len(train_indices) <= MAX_CACHED_FIT_SIZE

    pairs = list_condition_pairs(len(conditions))
    tables: dict[ConditionPair, list[np.ndarray]] = {pair: [] for pair in pairs}
    scorers = []
    with limit_blas_threads():
        for method, statistics in grid:
            model = fit_without_warnings(method, train)
            points = [np.asarray(X) for X in model.transform(held_out_rows)]
            for statistic in statistics:
                scorer = FittedScorer(model, statistic, train, train_indices)
                for pair in pairs:
                    tables[pair].append(scorer.score_pairwise(points, pair))
                if keep_scorers:
                    scorers.append(scorer)
    return FoldResult({pair: np.array(tables[pair]) for pair in pairs}, scorers)


def get_comparison_indices(n_objects: int) -> np.ndarray:
    """Return a row for each object: its own index, then those of up to MAX_NEGATIVES others."""
    offsets = np.arange(min(n_objects, MAX_NEGATIVES + 1))
    return (np.arange(n_objects)[:, None] + offsets) % n_objects


def compute_tuple_statistics(
    tables: dict[ConditionPair, np.ndarray], mismatched_condition: int
) -> np.ndarray:
    """Return each candidate's statistics of matched and mismatched tuples of held-out objects.

    The shape is (C, objects, comparisons), and each value is a mean over the pairs of conditions.
    Tuple (i, j) measures object i, except that ``mismatched_condition`` measures the object at
    (i, j) of `get_comparison_indices`. Column 0 thus holds the matched tuples.
    """
    n_objects = next(iter(tables.values())).shape[-1]
    comparison_indices = get_comparison_indices(n_objects)
    object_indices = np.broadcast_to(comparison_indices[:, :1], comparison_indices.shape)
    pair_statistics = []
    for (k, h), table in tables.items():
        rows = comparison_indices if k == mismatched_condition else object_indices
        columns = comparison_indices if h == mismatched_condition else object_indices
        pair_statistics.append(table[:, rows, columns])
    return sum(pair_statistics[1:], start=pair_statistics[0]) / len(pair_statistics)


def check_paired_conditions(Ds: Sequence[ArrayLike]) -> Conditions:
    """Validate and align the matrices ``Ds``, of which there must be at least two."""
    conditions = check_conditions(Ds)
    if len(conditions) < 2:
        raise ValueError(f"Matching needs at least two conditions; Ds has {len(conditions)}.")
    return conditions


def check_method(method: Any) -> None:
    """Raise ``ValueError`` if ``method`` is not a `JointEmbedding`."""
    if not isinstance(method, JointEmbedding):
        raise ValueError(
            f"A method must be a JointEmbedding, such as JOFC() or CCA(); got {method!r}."
        )

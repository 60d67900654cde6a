"""One replicate of each of the book's experiments. :func:`replicate` repeats them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import quadratic_assignment
from sklearn.base import clone

from jofc._estimator import suppress_warnings
from jofc.experiments.simulate import Sample, gaussian
from jofc.inputs.conditions import Conditions, check_conditions
from jofc.inputs.options import check_option
from jofc.joint.base import JointEmbedding
from jofc.joint.jofc import JOFC
from jofc.joint.prm import PrM
from jofc.matching.holdout import check_method, check_paired_conditions, draw_folds, score_fold
from jofc.matching.match_test import MatchTest
from jofc.matching.roc import auc, check_level, critical_value, matching_ratio, power
from jofc.matching.statistics import (
    FittedScorer,
    StatisticLike,
    fit_without_warnings,
    get_statistic_name,
)
from jofc.partners.audit.findings import FLAG_PROBABILITY
from jofc.partners.audit.run import audit
from jofc.partners.pairing import Pairing

PLACEMENTS = ("tied and among", "tied", "separate")
SEED_UPPER_BOUND = 2**31
PROBABILITY_BAND_EDGES = [0.2, 0.4, 0.6, 0.8, 0.95]
PAIRING_FDR = 0.05
PROCRUSTES_N_COMPONENTS = 10
N_PVALUE_FOLDS = 5

Row = dict[str, Any]  # one row of a study's table, by column name


class PairingProblem(NamedTuple):
    """Two matrices whose leading objects are known pairs, and whose other objects are shuffled."""

    Ds: list[np.ndarray]
    n_known: int
    first_ids: np.ndarray  # for each row of Ds[0], the object's index in the original matrices
    second_ids: np.ndarray  # the same for Ds[1]
    n_true_pairs: int  # among the objects that are not known

    @property
    def known_pairs(self) -> np.ndarray:
        """The row indices of the known pairs, of shape (n_known, 2)."""
        return np.c_[: self.n_known, : self.n_known]


def weight_study(
    rng: np.random.Generator,
    weights: Sequence[float],
    *,
    setting: Callable[..., Sample] = gaussian,
    d: int = 2,
    placements: Sequence[str] = PLACEMENTS[:1],
    levels: Sequence[float] = (0.01, 0.05, 0.1),
) -> pd.DataFrame:
    """Run the paper's simulation: the distance test of JOFC at each weight, and that of PrM.

    Returns the columns w (NaN for PrM), placement, level, power and auc. ``placements`` are among
    "tied and among" (the paper's), "tied" and "separate".

    Examples
    --------
    >>> table = jofc.experiments.weight_study(np.random.default_rng(0), [0.5, 0.9], levels=[0.05])
    >>> table.placement.tolist()
    ['tied and among', 'tied and among', 'PrM']
    """
    for placement in placements:
        check_option("placement", placement, PLACEMENTS)
    sample = setting(random_state=rng)
    conditions = check_conditions(sample.train)
    rows: list[tuple[Any, ...]] = []

    def append_power_rows(
        model: JointEmbedding, w: float, placement: str, matched: list[Any], unmatched: list[Any]
    ) -> None:
        """Append to ``rows`` the distance test's power and AUC at each significance level."""
        scorer = FittedScorer(model, "distance", conditions)
        null = scorer.score_tuples(matched)
        alternative = scorer.score_tuples(unmatched)
        area = auc(null, alternative)
        for level in levels:
            rows.append((w, placement, level, power(null, alternative, level), area))

    for w in weights:
        model = JOFC(d, w=w).fit(conditions)
        for placement in placements:
            tied = placement != "separate"
            uses_among = placement == "tied and among"
            among_matched = sample.among_matched if uses_among else None
            among_unmatched = sample.among_unmatched if uses_among else None
            matched = model.transform(sample.matched, tied=tied, among=among_matched)
            unmatched = model.transform(sample.unmatched, tied=tied, among=among_unmatched)
            append_power_rows(model, w, placement, matched, unmatched)
    prm = PrM(d).fit(conditions)
    append_power_rows(
        prm, np.nan, "PrM", prm.transform(sample.matched), prm.transform(sample.unmatched)
    )
    return pd.DataFrame(rows, columns=["w", "placement", "level", "power", "auc"])


def method_study(
    rng: np.random.Generator,
    methods: Mapping[str, JointEmbedding | MatchTest],
    *,
    setting: Callable[..., Sample] = gaussian,
    statistics: Sequence[StatisticLike] = ("distance",),
    level: float = 0.05,
) -> pd.DataFrame:
    """Evaluate every method on one sample, embedding the new objects of each condition separately.

    A joint embedding is evaluated with each of ``statistics``, and a :class:`~jofc.MatchTest` with
    its own statistic. Returns the columns method, statistic, auc, power (at the test sample's
    critical value) and matching_ratio. A MatchTest also has size and pvalue_power, the fractions
    of matched and of unmatched tuples that its p-values reject, and chose, the candidate that it
    selected. If the setting has an oracle, that is one more row.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> jofc.experiments.method_study(rng, {"PrM": jofc.PrM(5)}).method.tolist()
    ['PrM', 'oracle']
    """
    sample = setting(random_state=rng)
    seed = int(rng.integers(SEED_UPPER_BOUND))
    conditions = check_conditions(sample.train)  # once, so that the methods share what it caches
    rows: list[Row] = []
    for name, method in methods.items():
        if isinstance(method, MatchTest):
            results = [_evaluate_match_test(method, sample, level, seed)]
        else:
            results = _evaluate_embedding(method, conditions, sample, level, statistics)
        rows.extend({"method": name} | result for result in results)
    if sample.oracle:
        null, alternative = sample.oracle
        rows.append({"method": "oracle"} | _summarize_test("likelihood", null, alternative, level))
    return pd.DataFrame(rows)


def _evaluate_match_test(estimator: MatchTest, sample: Sample, level: float, seed: int) -> Row:
    """Fit a clone of ``estimator`` to ``sample``, and return its row for :func:`method_study`."""
    check_level(level, len(sample.train[0]))
    with suppress_warnings():  # about a weak test, which the table shows anyway
        test = clone(estimator).set_params(random_state=seed).fit(sample.train)
    null = test.statistics(sample.matched)
    alternative = test.statistics(sample.unmatched)
    selected = test.selection_.iloc[0]
    description_parts = [selected.method, selected.settings, selected.statistic]
    return _summarize_test(get_statistic_name(test.statistic), null, alternative, level) | {
        "matching_ratio": matching_ratio(test.pairwise(*sample.matched[:2])),
        "size": (test.calibrate(null) <= level).mean(),
        "pvalue_power": (test.calibrate(alternative) <= level).mean(),
        "chose": ", ".join(part for part in description_parts if part),
    }


def _evaluate_embedding(
    method: JointEmbedding,
    conditions: Conditions,
    sample: Sample,
    level: float,
    statistics: Sequence[StatisticLike],
) -> list[Row]:
    """Fit ``method`` to ``conditions``, and return its rows for the new objects of ``sample``."""
    model = fit_without_warnings(method, conditions)
    matched = model.transform(sample.matched)
    unmatched = model.transform(sample.unmatched)
    rows = []
    for statistic in statistics:
        scorer = FittedScorer(model, statistic, conditions)
        pairwise_scores = scorer.score_pairwise(matched, (0, 1))
        null = scorer.score_tuples(matched)
        alternative = scorer.score_tuples(unmatched)
        row = _summarize_test(get_statistic_name(statistic), null, alternative, level)
        row["matching_ratio"] = matching_ratio(pairwise_scores)
        rows.append(row)
    return rows


def _summarize_test(name: str, null: np.ndarray, alternative: np.ndarray, level: float) -> Row:
    """Return the columns statistic, auc and power, from the values of the statistic ``name``."""
    return {
        "statistic": name,
        "auc": auc(null, alternative),
        "power": power(null, alternative, level),
    }


def nested_study(
    rng: np.random.Generator,
    Ds: Sequence[np.ndarray],
    methods: Mapping[str, JointEmbedding],
    *,
    inner: int = 100,
    level: float = 0.05,
    shuffle: bool = False,
) -> pd.DataFrame:
    """Return each method's match decisions for two held-out objects, at a nested critical value.

    This is the paper's real-data protocol, for two conditions. The objects are tested in their two
    matched and two unmatched pairings. The critical value comes from ``inner`` such hold-outs
    among the remaining objects.
    ``shuffle`` first permutes the second condition, which breaks the pairing. Returns the columns
    method, object, other, matched, statistic and rejected.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=20, random_state=0).train
    >>> rng = np.random.default_rng(0)
    >>> jofc.experiments.nested_study(rng, Ds, {"PrM": jofc.PrM()}, inner=10).matched.tolist()
    [True, False, False, True]
    """
    conditions = check_paired_conditions(Ds)
    permutation = rng.permutation(conditions.n)
    seed = int(rng.integers(SEED_UPPER_BOUND))
    if shuffle:
        first, second = conditions
        shuffled_second = second.select_objects(rng.permutation(conditions.n)).values
        conditions = check_conditions([first, shuffled_second])
    test_indices = permutation[:2]
    train_conditions = conditions.select_objects(permutation[2:])
    for method in methods.values():
        check_method(method)
    # One grid, so that the methods share each fold's submatrices and their classical scaling.
    grid = [(method, ["distance"]) for method in methods.values()]
    inner_folds = draw_folds(train_conditions.n, held=2, repeats=inner, random_state=seed)
    inner_tables = [score_fold(train_conditions, grid, fold).tables[0, 1] for fold in inner_folds]
    nulls = np.hstack([tables.diagonal(axis1=1, axis2=2) for tables in inner_tables])
    test_tables = score_fold(conditions, grid, test_indices).tables[0, 1]
    rows = []
    for name, null, pairwise_scores in zip(methods, nulls, test_tables, strict=True):
        threshold = critical_value(null, level)
        for (i, j), score in np.ndenumerate(pairwise_scores):
            rows.append((name, test_indices[i], test_indices[j], i == j, score, score > threshold))
    columns = ["method", "object", "other", "matched", "statistic", "rejected"]
    return pd.DataFrame(rows, columns=columns)


def partner_study(
    rng: np.random.Generator,
    Ds: Sequence[np.ndarray],
    known: Sequence[int],
    *,
    n: int | None = None,
    lonely: float = 0,
    graphs: bool = False,
) -> pd.DataFrame:
    """Return each method's accuracy in pairing two shuffled matrices, given some known pairs.

    Parameters
    ----------
    known : list of int
        The numbers of known pairs to try.
    n : int, optional
        Use only this many objects, drawn at random.
    lonely : float
        Of the objects of each matrix that are not known, the fraction whose partner is removed.
        Above 0, the baseline methods are skipped.
    graphs : bool
        The matrices hold path lengths, and SciPy is given the adjacency matrices.

    Returns
    -------
    DataFrame
        A row for each number ``known`` and ``method``, where ``right`` is the fraction of the true
        pairs recovered. Pairing's row also counts the ``objects``, those ``accepted`` at an fdr of
        0.05, and the ``wrong`` ones among those, and gives its estimate of the fraction that are
        ``unpartnered``. Further rows summarise its assignments in each probability ``band``: their
        ``count``, how many were ``expected`` to be correct, and how many ``were``.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=50, random_state=0).train
    >>> table = jofc.experiments.partner_study(np.random.default_rng(0), Ds, [20])
    >>> table.dropna(subset="right").method.tolist()
    ['Pairing', 'SciPy', 'assign']
    """
    rows = []
    for n_known in known:
        problem = _draw_pairing_problem(rng, Ds, n, n_known, unpaired_fraction=lonely)
        with suppress_warnings():  # about the absence of signal, which the table shows
            pairing = Pairing().fit(problem.Ds, known=problem.known_pairs)
            baseline_partners = {} if lonely else _predict_baseline_partners(problem, graphs)

        expected_ids = problem.first_ids[n_known:]
        partners = pairing.partners_
        partners = partners.assign(is_correct=problem.second_ids[partners.partner] == expected_ids)
        is_accepted_correct = partners.is_correct[pairing.accepted(PAIRING_FDR).index]
        rows.append(
            {
                "known": n_known,
                "method": "Pairing",
                "right": partners.is_correct.sum() / problem.n_true_pairs,
                "objects": len(partners),
                "accepted": len(is_accepted_correct),
                "wrong": (~is_accepted_correct).sum(),
                "unpartnered": pairing.unpartnered_fraction_,
            }
        )
        for method, partner_indices in baseline_partners.items():
            accuracy = np.mean(problem.second_ids[partner_indices] == expected_ids)
            rows.append({"known": n_known, "method": method, "right": accuracy})
        bands = np.digitize(partners.probability, PROBABILITY_BAND_EDGES)
        for band, band_partners in partners.groupby(bands):
            rows.append(
                {
                    "known": n_known,
                    "method": "Pairing",
                    "band": band,
                    "count": len(band_partners),
                    "expected": band_partners.probability.sum(),
                    "were": band_partners.is_correct.sum(),
                }
            )
    return pd.DataFrame(rows)


def _draw_pairing_problem(
    rng: np.random.Generator,
    Ds: Sequence[np.ndarray],
    n_objects: int | None,
    n_known: int,
    unpaired_fraction: float,
) -> PairingProblem:
    """Draw ``n_objects`` objects, and shuffle all but ``n_known`` separately in each matrix."""
    ids = rng.permutation(len(Ds[0]))[:n_objects]
    known_ids, unknown_ids = np.split(ids, [n_known])
    # Each matrix drops different objects, which leaves as many unpaired in the other matrix.
    n_dropped = round(len(unknown_ids) * unpaired_fraction / (1 + unpaired_fraction))
    first_ids = np.r_[known_ids, rng.permutation(unknown_ids[n_dropped:])]
    second_ids = np.r_[known_ids, rng.permutation(unknown_ids[: len(unknown_ids) - n_dropped])]
    D1, D2 = Ds
    return PairingProblem(
        Ds=[_select_submatrix(D1, first_ids), _select_submatrix(D2, second_ids)],
        n_known=n_known,
        first_ids=first_ids,
        second_ids=second_ids,
        n_true_pairs=len(unknown_ids) - 2 * n_dropped,
    )


def _predict_baseline_partners(problem: PairingProblem, graphs: bool) -> dict[str, np.ndarray]:
    """Return, for each baseline, the row index in ``Ds[1]`` of each unknown object's partner."""
    D1, D2 = problem.Ds
    n_known = problem.n_known
    qap_matrices = [(D == 1).astype(float) for D in problem.Ds] if graphs else problem.Ds
    qap_options = {"maximize": True, "partial_match": problem.known_pairs}
    qap_result = quadratic_assignment(*qap_matrices, options=qap_options)
    test = MatchTest().fit([D1[:n_known, :n_known], D2[:n_known, :n_known]])
    assignment = test.assign(D1[n_known:, :n_known], D2[n_known:, :n_known])
    return {
        "SciPy": qap_result.col_ind[n_known:],
        "assign": n_known + assignment.candidate.to_numpy(),
    }


def mixup_study(
    rng: np.random.Generator, Ds: Sequence[np.ndarray], n: int, swapped: int = 10
) -> pd.DataFrame:
    """Return how well each method detects ``swapped`` mislabelled records among ``n`` objects.

    The objects are drawn at random, and the records are swapped in pairs in the second matrix.

    Returns
    -------
    DataFrame
        A row for each ``method``, with its ``auc`` for swapped against unswapped objects: "audit";
        "p-values", from a :class:`jofc.MatchTest` fitted without the object; and "Procrustes", the
        residuals of classical :class:`jofc.PrM` in ten dimensions. For the audit, ``found`` is the
        fraction of the swapped objects that it flags, and ``false`` that of the unswapped ones.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=60, random_state=0).train
    >>> table = jofc.experiments.mixup_study(np.random.default_rng(0), Ds, 50, swapped=4)
    >>> table.method.tolist()
    ['audit', 'p-values', 'Procrustes']
    """
    first_ids = rng.permutation(len(Ds[0]))[:n]
    swapped_pairs = first_ids[:swapped].reshape(-1, 2)[:, ::-1]
    second_ids = np.r_[swapped_pairs.ravel(), first_ids[swapped:]]
    row_order = rng.permutation(len(first_ids))
    first_ids = first_ids[row_order]
    second_ids = second_ids[row_order]
    is_swapped = first_ids != second_ids
    D1 = _select_submatrix(Ds[0], first_ids)
    D2 = _select_submatrix(Ds[1], second_ids)

    with suppress_warnings():
        probabilities = audit([D1, D2]).probability.to_numpy()
        embedding = PrM(PROCRUSTES_N_COMPONENTS, scaling="classical").fit([D1, D2]).embedding_
        pvalues = _compute_held_out_pvalues(D1, D2)
    scores_by_method = {
        "audit": probabilities,
        "p-values": -pvalues,
        "Procrustes": np.linalg.norm(embedding[0] - embedding[1], axis=1),
    }
    rows: dict[str, Row] = {
        method: {"method": method, "auc": auc(scores[~is_swapped], scores[is_swapped])}
        for method, scores in scores_by_method.items()
    }
    is_flagged = probabilities > FLAG_PROBABILITY
    rows["audit"]["found"] = is_flagged[is_swapped].mean()
    rows["audit"]["false"] = is_flagged[~is_swapped].mean()
    return pd.DataFrame(list(rows.values()))


def _compute_held_out_pvalues(D1: np.ndarray, D2: np.ndarray) -> np.ndarray:
    """Return cross-validated p-values, by the method that MatchTest selects on all the objects."""
    automatic_test = MatchTest().fit([D1, D2])
    test = MatchTest(automatic_test.method_, statistic=automatic_test.statistic_)
    fold_indices = np.arange(len(D1)) % N_PVALUE_FOLDS
    pvalues = np.empty(len(D1))
    for fold_index in range(N_PVALUE_FOLDS):
        is_test = fold_indices == fold_index
        test.fit([D[~is_test][:, ~is_test] for D in (D1, D2)])
        pvalues[is_test] = test.pvalues([D[is_test][:, ~is_test] for D in (D1, D2)])
    return pvalues


def _select_submatrix(D: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return the rows and columns ``indices`` of ``D``."""
    return np.asarray(D)[np.ix_(indices, indices)]

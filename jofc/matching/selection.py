"""Select the best of C candidates from their statistics in F folds, and correct for the bias."""

from typing import NamedTuple

import numpy as np

from jofc._numerics.summaries import count_below
from jofc.matching.cross_validation import FoldScores

N_SCREENING_FOLDS = 2
N_SHORTLISTED_METHODS = 3


class Selection(NamedTuple):
    """The candidates selected by AUC."""

    aucs: np.ndarray  # (C,), over all the folds
    best_index: int
    fold_best_indices: list[int]  # for each fold, the best candidate on the other folds


class HeldOutStatistics(NamedTuple):
    """The best candidate's statistics, over all the folds."""

    matched: np.ndarray  # corrected for selection bias
    unmatched: np.ndarray


class Screening(NamedTuple):
    """The shortlists of candidates after the first two folds."""

    aucs: np.ndarray  # (C,), on those folds
    shortlists: np.ndarray  # (F + 1, C) mask: a row for each fold, then one for the overall best


class WinCounts(NamedTuple):
    """The comparisons in which a matched statistic is below an unmatched one; a tie counts half."""

    wins: np.ndarray  # (F, F, C): fold of the unmatched statistic, fold of the matched, candidate
    n_comparisons: int  # for each candidate


def select_best_candidate(
    folds: list[FoldScores], shortlists: np.ndarray | None = None
) -> Selection:
    """Select the candidate with the highest AUC, on all the folds and with each fold left out.

    ``shortlists``, from `screen_candidates`, limits the candidates of each of these selections.
    """
    wins, n_comparisons = _count_wins(folds)
    n_folds, _, n_candidates = wins.shape
    if shortlists is None:
        shortlists = np.ones((n_folds + 1, n_candidates), bool)

    fold_best_indices = []
    for fold_index in range(n_folds):
        is_other_fold = np.arange(n_folds) != fold_index
        other_wins = wins[is_other_fold][:, is_other_fold].sum(axis=(0, 1))
        fold_best_indices.append(_find_best_index(other_wins, shortlists[fold_index]))

    total_wins = wins.sum(axis=(0, 1))
    best_index = _find_best_index(total_wins, shortlists[-1])
    return Selection(total_wins / n_comparisons, best_index, fold_best_indices)


def screen_candidates(
    screening_folds: list[FoldScores], method_indices: np.ndarray, n_folds: int
) -> Screening:
    """Return the AUCs on the first two folds, and masks of the best methods' candidates.

    ``method_indices`` gives each candidate's method. A fold's statistics do not affect its own
    shortlist, so screening adds no selection bias to the null.
    """
    wins, n_comparisons = _count_wins(screening_folds)
    total_wins = wins.sum(axis=(0, 1))
    first_shortlist = _compute_shortlist(wins[1, 1], method_indices)
    second_shortlist = _compute_shortlist(wins[0, 0], method_indices)
    overall_shortlist = _compute_shortlist(total_wins, method_indices)

    shortlists = np.tile(overall_shortlist, (n_folds + 1, 1))
    shortlists[0] = first_shortlist
    shortlists[1] = second_shortlist
    return Screening(total_wins / n_comparisons, shortlists)


def pool_folds(folds: list[FoldScores], selection: Selection) -> HeldOutStatistics:
    """Return the best candidate's statistics in ``folds``, corrected for selection bias."""
    matched = correct_selection_bias(folds, selection)
    unmatched = np.concatenate([fold.unmatched[selection.best_index] for fold in folds])
    return HeldOutStatistics(matched, unmatched)


def correct_selection_bias(folds: list[FoldScores], selection: Selection) -> np.ndarray:
    """Return the matched statistics on the best candidate's scale, free of selection bias.

    Each fold is scored by the candidate that is best on the other folds. Those statistics are
    mapped to the best candidate's scale by their rank among all the held-out statistics.
    """
    sorted_statistics = {}
    for index in {selection.best_index, *selection.fold_best_indices}:
        samples = [values[index] for fold in folds for values in (fold.matched, fold.unmatched)]
        sorted_statistics[index] = np.sort(np.concatenate(samples))
    corrected = []
    for fold, index in zip(folds, selection.fold_best_indices, strict=True):
        ranks = sorted_statistics[index].searchsorted(fold.matched[index], "right") - 1
        corrected.append(sorted_statistics[selection.best_index][ranks])
    return np.concatenate(corrected)


def _find_best_index(wins: np.ndarray, shortlist: np.ndarray) -> int:
    """Return the index of the shortlisted candidate with the largest U statistic in ``wins``."""
    return int(np.where(shortlist, wins, -1).argmax())


def _compute_shortlist(wins: np.ndarray, method_indices: np.ndarray) -> np.ndarray:
    """Return a mask of the candidates of the top methods, ranked by their largest ``wins``."""
    ranking = np.argsort(-wins, kind="stable")
    ranked_methods = list(dict.fromkeys(method_indices[ranking]))
    return np.isin(method_indices, ranked_methods[:N_SHORTLISTED_METHODS])


def _count_wins(folds: list[FoldScores]) -> WinCounts:
    """Return each candidate's Mann-Whitney U for every pair of folds, and the comparison count.

    U counts the comparisons in which a matched statistic is below an unmatched one.
    """
    matched = np.hstack([fold.matched for fold in folds])
    fold_sizes = [fold.matched.shape[1] for fold in folds]
    fold_starts = np.cumsum([0, *fold_sizes[:-1]])
    wins = []
    for fold in folds:
        unmatched = np.sort(fold.unmatched)
        losses = np.array(list(map(count_below, unmatched, matched, strict=True)))
        object_wins = unmatched.shape[1] - losses
        wins.append(np.add.reduceat(object_wins, fold_starts, axis=1).T)
    n_unmatched = sum(fold.unmatched.shape[1] for fold in folds)
    return WinCounts(np.array(wins), matched.shape[1] * n_unmatched)

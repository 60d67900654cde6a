"""The arithmetic of hold-outs and of the selection, on plain arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jofc
from jofc.matching.cross_validation import (
    FoldScores,
    compute_fold_scores,
    get_negative_pair_mask,
    split_by_group,
)
from jofc.matching.null import compute_null_quantiles
from jofc.matching.roc import estimate_auc
from jofc.matching.selection import (
    Selection,
    correct_selection_bias,
    screen_candidates,
    select_best_candidate,
)


def compute_pooled_aucs(folds):
    """Return each candidate's AUC on the pooled statistics of ``folds``."""
    matched = np.hstack([fold.matched for fold in folds])
    unmatched = np.hstack([fold.unmatched for fold in folds])
    return list(map(jofc.auc, matched, unmatched, strict=True))


def test_correct_selection_bias_centres_null_of_uninformative_candidates():
    rng = np.random.default_rng(0)
    uncorrected_means = []
    corrected_means = []
    for _ in range(60):
        noise = rng.normal(size=(5, 50, 64))  # 5 folds of 50 candidates
        folds = [FoldScores(matched=values[:, :8], unmatched=values[:, 8:]) for values in noise]
        selection = select_best_candidate(folds)
        uncorrected_means.append(np.mean([fold.matched[selection.best_index] for fold in folds]))
        corrected_means.append(correct_selection_bias(folds, selection).mean())
    assert np.mean(uncorrected_means) < -0.25
    assert abs(np.mean(corrected_means)) < 0.08


def test_select_best_candidate_pools_folds_and_leaves_each_fold_out():
    rng = np.random.default_rng(0)
    folds = [
        FoldScores(rng.poisson(3, (9, size)), rng.poisson(4, (9, 5 * size))) for size in (4, 7, 5)
    ]
    selection = select_best_candidate(folds)
    expected_indices = [
        np.argmax(compute_pooled_aucs(folds[:index] + folds[index + 1 :])) for index in range(3)
    ]
    assert_allclose(selection.aucs, compute_pooled_aucs(folds))
    assert selection.fold_best_indices == expected_indices


def test_correct_selection_bias_maps_to_best_scale_by_rank():
    folds = [
        FoldScores(matched=np.array([[1.0], [40]]), unmatched=np.array([[3.0], [10]])),
        FoldScores(matched=np.array([[2.0], [20]]), unmatched=np.array([[4.0], [30]])),
    ]
    selection = Selection(aucs=np.zeros(2), best_index=0, fold_best_indices=[1, 0])
    assert correct_selection_bias(folds, selection).tolist() == [4, 2]


@pytest.mark.parametrize("n_independent", [400, 100])
def test_estimate_auc_doubles_variance_of_independent_objects(n_independent):
    matched = np.tile([0.25, 0.75], 200)
    unmatched = np.linspace(0, 1, 1000)
    estimate = estimate_auc(matched, unmatched, n_independent)
    low, high = estimate.interval
    expected_width = 3.92 * (2 / 16 / n_independent) ** 0.5
    assert estimate.auc == pytest.approx(0.5, rel=0.05)
    assert high - low == pytest.approx(expected_width, rel=0.05)


def test_fold_scores_mismatch_each_of_three_conditions():
    table = 1 - np.eye(3)[None]
    tables = {(0, 1): 10 * table, (0, 2): table, (1, 2): table}
    scores = compute_fold_scores(tables, get_negative_pair_mask(np.arange(3), n_folds=5))
    expected_unmatched = [2 / 3] * 6 + [11 / 3] * 12
    assert_allclose(np.sort(scores.unmatched[0]), expected_unmatched)
    assert not scores.matched.any()


def test_screening_adds_no_selection_bias():
    # All 60 methods are uninformative, so the one selected for a fold must have a mean of 0.5.
    rng = np.random.default_rng(0)
    fold_means = []
    for _ in range(150):
        folds = [FoldScores(rng.random((60, 10)), rng.random((60, 100))) for _ in range(5)]
        shortlists = screen_candidates(folds[:2], np.arange(60), n_folds=5).shortlists
        selection = select_best_candidate(folds, shortlists)
        assert (shortlists.sum(axis=1) < 10).all()
        assert shortlists[-1, selection.best_index]
        selected = zip(folds, selection.fold_best_indices, strict=True)
        fold_means.append([fold.matched[index].mean() for fold, index in selected])
    assert_allclose(np.mean(fold_means, axis=0), 0.5, atol=0.025)


@pytest.mark.parametrize("seed", range(5))
def test_split_by_group_partitions_objects_and_keeps_groups_intact(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(50)
    group_ids = rng.integers(20, size=50)
    folds = split_by_group(order, group_ids, sizes=[10] * 5)
    assert sorted(np.concatenate(folds)) == list(range(50))
    assert sum(len(set(group_ids[fold])) for fold in folds) == len(set(group_ids))

    ungrouped_folds = split_by_group(order, np.arange(50), sizes=[10] * 5)
    assert_array_equal(ungrouped_folds, np.split(order, 5))


def test_negative_pair_mask_subsamples_within_group_pairs():
    mask = get_negative_pair_mask(group_ids=np.arange(20) // 2, n_folds=5)
    expected_count = 20 * 18 + 20 // 5
    assert mask.sum() == expected_count
    assert not mask[:, 0].any()


def test_null_quantiles_are_weighted():
    statistics = np.r_[np.zeros(30), 1, 2, 3]
    weights = np.r_[np.full(30, 1 / 30), 1, 1, 1]
    assert compute_null_quantiles(statistics, weights, n_quantiles=4).tolist() == [0, 1, 2, 3]

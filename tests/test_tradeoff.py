"""Tests of `compute_tradeoff`, Mantel's test, and their use in the commands."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist, squareform

import jofc
from jofc.inputs.conditions import check_conditions
from jofc.matching import tradeoff
from jofc.matching.mantel import run_mantel_test
from tests.test_cli import TRAINING_FILES, run_cli

SMALL_GRID = {"n_components": 2, "w": 0.5}


@pytest.fixture(scope="module")
def Ds():
    return jofc.experiments.gaussian(n=80, random_state=0).train


@pytest.fixture(scope="module")
def table(Ds):
    return jofc.compute_tradeoff(Ds)


def simulate_unrelated_repeats(rng, group_sizes):
    """Return two unrelated matrices of subjects with repeats, and each object's subject."""
    subjects = np.repeat(np.arange(len(group_sizes)), group_sizes)
    Ds = []
    for _ in range(2):
        centres = rng.normal(size=(len(group_sizes), 8))
        points = centres[subjects] + 0.6 * rng.normal(size=(len(subjects), 8))
        Ds.append(cdist(points, points))
    return Ds, subjects


def test_errors_are_fractions_of_mean_squared_dissimilarity(Ds, table):
    row = table.query("method == 'JOFC' and n_components == 3").iloc[2]
    X1, X2 = jofc.JOFC(3, w=row.w).fit(Ds).embedding_
    deltas = [squareform(D / np.linalg.norm(D)) for D in Ds]
    mean_square = np.mean(deltas[0] ** 2)
    residuals = np.r_[pdist(X1) - deltas[0], pdist(X2) - deltas[1]]
    assert_allclose(row.fidelity, np.mean(residuals**2) / mean_square)
    assert_allclose(row.commensurability, ((X1 - X2) ** 2).sum(axis=1).mean() / mean_square)


def test_errors_move_oppositely_with_weight(table):
    for _, rows in table.query("method == 'JOFC'").groupby("n_components"):
        assert rows.commensurability.is_monotonic_decreasing
        assert rows.fidelity.iloc[0] < rows.fidelity.iloc[-1]


def test_auc_interval_covers_auc_of_new_objects():
    data = jofc.experiments.gaussian(n=120, m=2000, r=2, random_state=1)
    row = jofc.compute_tradeoff(data.train, n_components=5, w=0.9).iloc[0]
    model = jofc.JOFC(5, w=0.9).fit(data.train)
    matched, unmatched = (
        np.linalg.norm(np.subtract(*model.transform(Rs)), axis=1)
        for Rs in (data.matched, data.unmatched)
    )
    assert row.auc_low < jofc.auc(matched, unmatched) < row.auc_high < row.auc_low + 0.1


def test_summary_names_best_setting_and_rules_out_low_dimension(table):
    best = table[table.is_best].iloc[0]
    assert best.auc == table.query("method == 'JOFC'").auc.max()
    assert best.n_components >= 5  # the objects have five dimensions
    assert not table.query("n_components == 2").is_near_best.any()
    relation, choice, weight_ties, *_ = table.attrs["summary"]
    assert relation.startswith("The conditions are related")
    assert f"d = {best.n_components} and w = {best.w:g}," in choice
    assert "cannot tell" in weight_ties


def test_summary_of_shuffled_conditions_denies_relation_and_choice(Ds):
    order = np.random.default_rng(0).permutation(80)
    table = jofc.compute_tradeoff([Ds[0], Ds[1][np.ix_(order, order)]], n_components=2)
    relation, _, conclusion = table.attrs["summary"]
    assert relation.startswith("There is no evidence")
    assert "no better than chance" in conclusion


def test_summary_names_unrelated_third_condition(Ds):
    unrelated = jofc.experiments.gaussian(n=80, random_state=1).train[0]
    table = jofc.compute_tradeoff([*Ds, unrelated], **SMALL_GRID)
    assert table.attrs["pvalue"] == pytest.approx(0.003)
    summary = " ".join(table.attrs["summary"])
    assert "D1 and D3" in summary
    assert "D1 and D2" not in summary


def test_mantel_correlation_is_pearson_correlation_of_pairs(Ds, table):
    expected = np.corrcoef(squareform(Ds[0]), squareform(Ds[1]))[0, 1]
    assert table.attrs["correlation"] == pytest.approx(expected)


def test_mantel_pvalues_are_uniform_for_unrelated_matrices():
    rng = np.random.default_rng(0)
    pvalues = []
    for _ in range(100):
        Ds, _ = simulate_unrelated_repeats(rng, [1] * 15)
        pvalues.append(run_mantel_test(*check_conditions(Ds), rng).pvalue)
    assert np.mean(np.array(pvalues) <= 0.05) <= 0.1
    assert np.mean(pvalues) == pytest.approx(0.5, abs=0.08)


def test_groups_keep_size_of_mantel_test():
    rng = np.random.default_rng(0)
    n_grouped_rejections = 0
    n_ungrouped_rejections = 0
    for _ in range(20):
        Ds, subjects = simulate_unrelated_repeats(rng, rng.integers(1, 7, size=12))
        table = jofc.compute_tradeoff(Ds, groups=subjects, **SMALL_GRID)
        n_grouped_rejections += table.attrs["pvalue"] <= 0.05
        n_ungrouped_rejections += run_mantel_test(*check_conditions(Ds), rng).pvalue <= 0.05
    assert n_grouped_rejections <= 3
    assert n_ungrouped_rejections >= 15


def test_large_input_is_sampled_at_same_balance(Ds, monkeypatch):
    monkeypatch.setattr(tradeoff, "MAX_FULL_SEARCH_OBJECTS", 40)
    sampled = jofc.compute_tradeoff(Ds, n_components=5, w=0.9)
    assert sampled.attrs["summary"][-1] == "These figures are from a random 40 of the 80 objects."
    expected = jofc.JOFC(5, w=0.9).fit(Ds).relative_commensurability_
    assert sampled.commensurability[0] == pytest.approx(expected, rel=0.3)


def test_missing_pairs_are_accepted(Ds):
    is_missing = np.triu(np.random.default_rng(0).random((80, 80)) < 0.3, 1)
    incomplete = np.where(is_missing | is_missing.T, np.nan, Ds[0])
    table = jofc.compute_tradeoff([incomplete, Ds[1]], n_components=5, w=0.9)
    assert table.attrs["pvalue"] == 0.001
    assert table.auc.min() > 0.9


@pytest.mark.parametrize("n, expects_progress", [(200, False), (201, True)])
def test_progress_is_shown_above_200_objects(n, expects_progress, capsys):
    jofc.compute_tradeoff(jofc.experiments.gaussian(n, random_state=0).train, **SMALL_GRID)
    assert ("Holding out" in capsys.readouterr().err) == expects_progress


@pytest.mark.parametrize(
    "options, message",
    [
        ({"w": [0.5, 1]}, "w must be a number strictly between 0 and 1; got 1"),
        ({"w": []}, "w must hold at least one value"),
        ({"n_components": [2, 2.5]}, "n_components must be an integer"),
        ({"n_components": 70}, "n_components must be at most 63"),
        ({"groups": np.arange(80) % 3}, "groups must form at least 5 groups"),
    ],
)
def test_invalid_option_is_named(Ds, options, message):
    with pytest.raises(ValueError, match=message):
        jofc.compute_tradeoff(Ds, **options)


def test_ten_objects_suffice_and_nine_do_not(Ds):
    assert jofc.compute_tradeoff([D[:10, :10] for D in Ds]).is_best.sum() == 1
    with pytest.raises(ValueError, match="at least 10"):
        jofc.compute_tradeoff([D[:9, :9] for D in Ds])


def test_command_and_embed_agree_with_library(tmp_path, capsys):
    expected = jofc.compute_tradeoff(
        [jofc.read_dissimilarity(path) for path in TRAINING_FILES], n_components=2
    )
    assert run_cli("tradeoff", *TRAINING_FILES, "-d", 2, "--out", tmp_path / "tradeoff") == 0
    assert capsys.readouterr().out.splitlines()[:-1] == expected.attrs["summary"]
    written = pd.read_csv(tmp_path / "tradeoff/tradeoff.csv")
    pd.testing.assert_frame_equal(written, expected, rtol=1e-5)

    assert run_cli("embed", *TRAINING_FILES, "--w", "auto", "--out", tmp_path / "embed") == 0
    best = expected[expected.is_best].iloc[0]
    errors = f"fidelity {best.fidelity:.4g}, commensurability {best.commensurability:.4g}"
    assert f"w {best.w:g}, {errors}" in capsys.readouterr().out

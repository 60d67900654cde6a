"""What the audit's verdicts, corrections and power promise, over many simulated studies."""

import numpy as np
import pandas as pd
import pytest

import jofc
from tests.mixups import (
    compute_flag_rates,
    make_assays,
    make_frame,
    make_ranks_study,
    run_audit,
    swap_rows,
)

pytestmark = [
    pytest.mark.filterwarnings("ignore:The matrices share too little"),
    pytest.mark.filterwarnings("ignore:.*identical records"),
]


def make_shift_sources(n, n_shifted):
    """Return the source of each of ``n`` rows if the first ``n_shifted`` form one cycle."""
    return np.r_[np.roll(np.arange(n_shifted), 1), n_shifted:n]


def test_ok_is_seldom_wrong_if_half_of_the_labels_are_shifted():
    results = []
    for seed, noise in enumerate(np.linspace(0.5, 1.5, 16)):
        X, Y = make_assays(seed, 108, noise=noise)
        results.append(run_audit([X, Y[make_shift_sources(108, 50)]]))
    rows = pd.concat(results)
    is_ok = rows.verdict == "ok"
    assert is_ok.sum() >= 100
    assert np.mean(rows.index[is_ok] < 50) <= 0.01
    assert is_ok.tolist() == (rows.probability <= 0.01).tolist()
    is_undecided = (rows.probability > 0.01) & (rows.probability <= 0.5)
    assert is_undecided.tolist() == (rows.verdict == "cannot tell").tolist()


def make_noise_table(rng, n):
    """Return 60 features that are unrelated to any assay."""
    return make_frame(rng.normal(size=(n, 60)), "c")


def make_clinical_table(rng, n):
    """Return an age and a sex that are unrelated to any assay."""
    columns = {"age": rng.integers(20, 80, n), "sex": rng.choice(["F", "M"], n)}
    return pd.DataFrame(columns).add_prefix("s", axis=0)


def make_swapped_tables(seed):
    """Return two tables of 60 samples, of which the second has its first 6 swapped."""
    X, Y = make_assays(seed, 60, noise=1.1)
    return [make_frame(X, "a"), make_frame(swap_rows(Y, 6), "b")]


@pytest.fixture(scope="module")
def pair_results():
    return [jofc.audit(make_ranks_study(make_swapped_tables(seed))) for seed in range(16)]


@pytest.mark.parametrize(
    ("make_table", "measure"), [(make_noise_table, "ranks"), (make_clinical_table, "gower")]
)
def test_weak_third_assay_neither_lowers_recall_nor_causes_wrong_blame(
    make_table, measure, pair_results
):
    triple_results = []
    for seed in range(len(pair_results)):
        tables = make_swapped_tables(seed)
        third = make_table(np.random.default_rng([1, seed]), 60)
        study = make_ranks_study([*tables, third], measure=["ranks", f"table3={measure}"])
        triple_results.append(jofc.audit(study))
    pair_recall, pair_false_positive_rate = compute_flag_rates(pair_results, 6)
    triple_recall, false_positive_rate = compute_flag_rates(triple_results, 6)
    assert 0.5 < pair_recall < 0.98  # so that a loss would show
    assert triple_recall >= pair_recall - 0.03
    assert false_positive_rate <= pair_false_positive_rate + 0.005
    rows = pd.concat(triple_results)
    assert "D3" not in set(rows.wrong_in.dropna())
    assert set(rows.wrong_in[rows.verdict == "swapped"].dropna()) <= {"D2"}


@pytest.mark.parametrize(("K", "n", "coverage"), [(2, 200, 0.5), (3, 100, 0.7), (4, 200, 0.4)])
def test_clean_studies_with_partial_overlap_seldom_get_corrections(K, n, coverage):
    n_corrected_studies = 0
    for seed in range(7):
        rng = np.random.default_rng([1, seed])
        assays = make_assays(seed, n, K, noise=1, n_features=200)
        tables = [make_frame(values, "a")[rng.random(n) < coverage] for values in assays]
        n_corrected_studies += bool(run_audit(tables, "ranks").attrs["relabel"])
    assert n_corrected_studies <= 2


def make_weak_assays(seed):
    """Return tables of 96 samples with 200 and 100 features, which reveal about half of swaps."""
    X, Y = make_assays(seed, 96, noise=1.8, n_features=200)
    return X, Y[:, :100]


def test_suggested_labels_of_a_shift_are_right_as_often_as_stated():
    sources = make_shift_sources(96, 24)
    stated_probabilities = []
    is_right = []
    for seed in range(15):
        X, Y = make_weak_assays(seed)
        corrections = run_audit([X, Y[sources]], "ranks").attrs["relabel"]
        for matrix_index, label, suggested_label, probability, _ in corrections:
            if matrix_index == 1 and suggested_label is not None:
                stated_probabilities.append(probability)
                is_right.append(suggested_label == sources[label])
    assert len(is_right) >= 10
    assert np.mean(is_right) >= np.mean(stated_probabilities) - 0.15


@pytest.mark.parametrize("pass_batch", [False, True])
def test_power_is_not_overstated_for_swaps_across_shared_plates(pass_batch):
    plates = np.arange(96) % 8  # so that adjacent rows are on different plates
    results = []
    for seed in range(15):
        rng = np.random.default_rng([1, seed])
        X, Y = make_weak_assays(seed)
        tables = [
            values + rng.normal(0, 0.8, (8, values.shape[1]))[plates]
            for values in (X, swap_rows(Y, 6))
        ]
        results.append(run_audit(tables, "ranks", batch=plates if pass_batch else None))
    recall, _ = compute_flag_rates(results, 6)
    assert np.mean([result.attrs["power"] for result in results]) <= recall + 0.15


def test_flagged_scores_show_a_swap_off_the_diagonal():
    X, Y = make_assays(0, noise=0.3)
    assert run_audit([X, Y]).attrs["flagged_scores"] == []
    [(matrix_index, labels, scores)] = run_audit([X, swap_rows(Y, 2)]).attrs["flagged_scores"]
    assert matrix_index == 1
    assert sorted(labels) == [0, 1]
    assert np.sign(scores).tolist() == [[-1, 1], [1, -1]]

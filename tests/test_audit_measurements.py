"""The audit of a Study: shared feature names, magnitudes and blanks, and unusual tables."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.sparse import csr_array

import jofc
from jofc.partners.audit.assays import check_audit_input, pair_assays
from jofc.partners.audit.scores import SharedFeatureScore
from tests.mixups import (
    compute_flag_rates,
    get_flagged_labels,
    make_assays,
    make_frame,
    make_gene_tables,
    make_ranks_study,
    select_sources,
    swap_rows,
)
from tests.test_cli import run_cli

pytestmark = pytest.mark.filterwarnings("ignore:The matrices share too little")

PUBLISHED_MIXUPS = ["Mouse3295", "Mouse3296", "Mouse3598", "Mouse3599", "Mouse3655", "Mouse3659"]
R_MISSING_VALUE_BITS = 0x7FF00000000007A2  # NA_real_, a signalling NaN


def load_or_skip(load_tables):
    """Return the tables of ``load_tables``, or skip the test if they need a download."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("JOFC_OFFLINE", "1")
        try:
            return load_tables()
        except jofc.experiments.DataUnavailable as error:
            pytest.skip(str(error))


@pytest.fixture(scope="module")
def lung_tables():
    tables = load_or_skip(jofc.experiments.load_lung_tumours)
    return dict(zip(["rna", "protein", "copy number"], tables, strict=True))


@pytest.fixture(params=["simulated", "lung"])
def gene_tables(request):
    """Two tables of 108 samples that share feature names."""
    if request.param == "simulated":
        return make_gene_tables(0, 108)
    tables = request.getfixturevalue("lung_tables")
    return [tables["rna"], tables["protein"]]


def sample_rows(tables, n, seed):
    """Return the same ``n`` random rows of each table."""
    rows = np.random.default_rng(seed).choice(len(tables[0]), n, replace=False)
    return [table.iloc[rows] for table in tables]


def audit_with_swaps(tables, n_swapped, **study_options):
    """Return the audit of two tables, with the first ``n_swapped`` rows of the second swapped."""
    first, second = tables
    return jofc.audit(make_ranks_study([first, swap_rows(second, n_swapped)], **study_options))


def test_swaps_are_found_between_copy_number_and_protein_of_30_tumours(lung_tables):
    tables = [lung_tables["copy number"], lung_tables["protein"]]
    results = [audit_with_swaps(sample_rows(tables, 30, seed), 4) for seed in range(20)]
    recall, false_positive_rate = compute_flag_rates(results, 4)
    assert recall >= 0.95
    assert false_positive_rate <= 0.005


def test_swaps_are_found_among_12_samples_with_shared_names(gene_tables):
    results = [audit_with_swaps(sample_rows(gene_tables, 12, seed), 2) for seed in range(25)]
    recall, false_positive_rate = compute_flag_rates(results, 2)
    assert recall >= 0.9
    assert false_positive_rate <= 0.005


def test_minimum_is_8_samples_with_shared_names_and_20_without(gene_tables):
    results = [audit_with_swaps(sample_rows(gene_tables, 8, seed), 2) for seed in range(10)]
    recall, false_positive_rate = compute_flag_rates(results, 2)
    assert recall >= 0.6
    assert false_positive_rate <= 0.02
    with pytest.raises(ValueError, match="8 for tables that share feature names.* share 7 labels"):
        audit_with_swaps(sample_rows(gene_tables, 7, 0), 0)
    first, second = sample_rows(gene_tables, 19, 0)
    with pytest.raises(ValueError, match="At least 20 objects.* share 19 labels"):
        audit_with_swaps([first, second.add_prefix("other")], 0)


@pytest.mark.parametrize(
    "sources",
    [swap_rows(np.arange(108), 64), np.roll(np.arange(108), 1)],
    ids=["60% swapped", "all off by one"],
)
def test_shared_names_trace_a_majority_of_wrong_labels(gene_tables, sources):
    traced_shares = []
    for seed in range(3):
        first, second = sample_rows(gene_tables, 108, seed)
        result = jofc.audit(make_ranks_study([first, select_sources(second, sources)]))
        is_wrong = sources != np.arange(108)
        labels = first.index
        expected = {(1, *pair) for pair in zip(labels, labels[sources], strict=True)}
        corrections = {row[:3] for row in result.attrs["relabel"]}
        traced_shares.append(len(corrections & expected) / is_wrong.sum())
        assert get_flagged_labels(result) <= set(labels[is_wrong])
    assert np.mean(traced_shares) >= 0.95


def test_table_that_is_off_by_one_is_traced_despite_some_weak_links(lung_tables):
    sources = np.roll(np.arange(30), 1)
    for seed in range(12):
        first, second = sample_rows([lung_tables["copy number"], lung_tables["protein"]], 30, seed)
        result = jofc.audit(make_ranks_study([first, select_sources(second, sources)]))
        assert (result.verdict == "shifted").mean() >= 0.9


def test_swaps_are_found_among_20_mice_with_30_genes():
    muscle, islet = load_or_skip(jofc.experiments.load_mice)
    mice = muscle.index.intersection(islet.index).drop(PUBLISHED_MIXUPS)
    shared_genes = muscle.columns.intersection(islet.columns)
    results = []
    for seed in range(40):
        genes = np.random.default_rng(seed).choice(shared_genes, 30, replace=False)
        tables = [tissue.loc[mice, genes] for tissue in (muscle, islet)]
        results.append(audit_with_swaps(sample_rows(tables, 20, seed), 2))
    recall, false_positive_rate = compute_flag_rates(results, 2)
    assert recall >= 0.75
    assert false_positive_rate <= 0.005


def test_false_positive_rate_is_low_if_shared_names_are_unrelated_features():
    results = []
    for seed, (n, n_shared_names) in enumerate(15 * list(product([12, 40], [1, 3, 60]))):
        names = {f"b{j}": f"a{j}" for j in range(n_shared_names)}
        X, Y = make_assays(seed, n, noise=1)
        tables = [make_frame(X, "a"), make_frame(Y, "b").rename(columns=names)]
        results.append(jofc.audit(make_ranks_study(tables)))
    assert (pd.concat(results).probability > 0.5).mean() <= 0.005


@pytest.mark.parametrize("n_genes", [1, 3])
def test_false_positive_rate_is_low_with_few_shared_features(n_genes):
    studies = [make_ranks_study(make_gene_tables(seed, 40, n_genes)) for seed in range(20)]
    assert np.mean([jofc.audit(study).probability > 0.5 for study in studies]) <= 0.005


def add_weak_features(values, rng):
    """Return ``values`` beside ten times as many features of noise with a small variance."""
    return np.hstack([values, rng.normal(0, 0.1, (len(values), 10 * values.shape[1]))])


def censor_low_values(values, rng):
    """Return ``values`` with a blank for each one below a high limit of detection."""
    return np.where(values > rng.uniform(0.5, 1, values.shape[1]), values, np.nan)


@pytest.mark.parametrize("transform", [add_weak_features, censor_low_values])
def test_magnitudes_and_blanks_raise_recall(transform):
    study_results = []
    matrix_results = []
    for seed in range(10):
        rng = np.random.default_rng([1, seed])
        X, Y = (transform(values, rng) for values in make_assays(seed, 40))
        study = make_ranks_study([make_frame(X, "a"), make_frame(swap_rows(Y, 4), "b")])
        study_results.append(jofc.audit(study))
        matrix_results.append(jofc.audit(study.Ds))
    study_recall, false_positive_rate = compute_flag_rates(study_results, 4)
    matrix_recall, _ = compute_flag_rates(matrix_results, 4)
    assert study_recall > matrix_recall + 0.2
    assert false_positive_rate <= 0.01


@pytest.fixture
def assay_pair():
    """Assays of 12 and 11 records in one batch, which share 10 objects and 15 features."""
    first, second = make_gene_tables(0, 13, 15)
    study = make_ranks_study([first.iloc[:12], second.iloc[2:]])
    return pair_assays(*check_audit_input(study, None).assays)


def standardize_records(assay):
    """Return the assay's feature scores with centred columns, in rows of length 1."""
    scores = assay.feature_scores.to_numpy(float)
    centred = scores - scores.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def test_shared_feature_tables_equal_dense_loop(assay_pair):
    x = standardize_records(assay_pair.first)
    y = standardize_records(assay_pair.second)
    partners = np.random.default_rng(0).permutation(11)  # row 11 has none
    pairs = list(enumerate(partners))
    expected = np.zeros((12, 11))
    for i, j in np.ndindex(expected.shape):
        other_pairs = [(row, column) for row, column in pairs if row != i and column != j]
        is_own_pair = (i, j) in pairs
        if i < 11 and not is_own_pair:
            other_pairs.append((partners.tolist().index(j), partners[i]))
        feature_weights = sum(x[row] * y[column] for row, column in other_pairs)
        expected[i, j] = np.sum(feature_weights * x[i] * y[j])

    P = csr_array((np.ones(11, np.float32), (np.arange(11), partners)), (12, 11))
    plain, weighted = SharedFeatureScore(assay_pair).compute_tables(P)
    assert_allclose(plain, x @ y.T, atol=1e-5)
    assert_allclose(weighted, expected - expected.mean(), atol=1e-5)


@pytest.mark.parametrize("own_weight", [0.5, 1])
def test_shared_feature_score_does_not_gain_from_own_entry(assay_pair, own_weight):
    score = SharedFeatureScore(assay_pair)
    relative_scores = []
    for weight in (0, own_weight):
        P = np.eye(12, 11, dtype=np.float32)
        P[0, 0] = weight
        P[10, 10] = 0
        _, weighted = score.compute_tables(csr_array(P))
        # The table is centred, so compare with the unpaired column 10, which P[0, 0] cannot move.
        relative_scores.append(weighted[0, 0] - weighted[0, 10])
    assert relative_scores[1] <= relative_scores[0] + 1e-6


def test_audit_is_invariant_to_order_of_samples_and_features():
    first, second = make_gene_tables(0, 40, 30, noise=1.2)
    tables = [first.iloc[:36], swap_rows(second, 4).drop(["s10", "s11"])]
    expected = jofc.audit(make_ranks_study(tables))
    rng = np.random.default_rng(1)
    shuffled = [table.iloc[rng.permutation(len(table)), rng.permutation(30)] for table in tables]
    result = jofc.audit(make_ranks_study(shuffled))
    assert_frame_equal(result.loc[expected.index], expected, rtol=1e-3, atol=1e-4)
    assert result.attrs["power"] == pytest.approx(expected.attrs["power"], abs=1e-3)


def test_audit_does_not_modify_study():
    abundances = [np.exp(table).mask(table < -1.5) for table in make_gene_tables(0, 24)]
    study = make_ranks_study(abundances)
    tables = [*study.measurements, *study.Ds]
    copies = [table.copy(deep=True) for table in tables]
    jofc.audit(study)
    for table, expected in zip([*study.measurements, *study.Ds], copies, strict=True):
        assert_frame_equal(table, expected, check_exact=True)


def test_signalling_nan_equals_quiet_nan():
    first, second = (np.exp(table) for table in make_gene_tables(0, 24))
    is_blank = second.to_numpy() < 0.2
    values = second.to_numpy(copy=True)
    values.view(np.uint64)[is_blank] = R_MISSING_VALUE_BITS
    signalling = pd.DataFrame(values, second.index, second.columns)
    expected = audit_with_swaps([first, second.mask(is_blank)], 2)
    assert_frame_equal(audit_with_swaps([first, signalling], 2), expected)


TABLE_TRANSFORMS = {
    "integer": lambda table: (3 * table).round().astype(int),
    "nullable integer": lambda table: (3 * table).round().astype("Int64").mask(table > 2),
    "boolean": lambda table: table > 0,
    "constant feature": lambda table: table.assign(gene0=1.0),
    "blank feature": lambda table: table.assign(gene0=np.nan),
    "huge": lambda table: 1e200 * table,
    "nearly overflowing": lambda table: 1e307 * table,
    "tiny": lambda table: 1e-200 * table,
    "repeated names": lambda table: table.set_axis(table.columns[:100].repeat(2), axis=1),
}


@pytest.mark.parametrize("transform", TABLE_TRANSFORMS.values(), ids=TABLE_TRANSFORMS)
def test_swap_is_found_in_unusual_tables(transform):
    tables = [transform(table) for table in make_gene_tables(0, 24, noise=0.5)]
    assert get_flagged_labels(audit_with_swaps(tables, 2)) == {"s0", "s1"}


def test_study_may_mix_a_matrix_with_a_table():
    X, Y = make_assays(0, 60, noise=0.3)
    D = jofc.dissimilarity(make_frame(X, "a"))
    assert get_flagged_labels(audit_with_swaps([D, make_frame(Y, "b")], 2)) == {"s0", "s1"}


def test_new_samples_are_not_audited():
    tables = make_gene_tables(0, 30)
    new_tables = [table.iloc[24:] for table in tables]
    result = audit_with_swaps([table.iloc[:24] for table in tables], 2, new=new_tables)
    assert len(result) == 24
    assert get_flagged_labels(result) == {"s0", "s1"}


def test_annotations_in_both_tables_do_not_mask_swaps():
    results = []
    for seed in range(10):
        rng = np.random.default_rng([1, seed])
        annotations = {"age": rng.integers(20, 80, 40), "sex": rng.choice(["F", "M"], 40)}
        X, Y = make_assays(seed, 40)
        tables = [make_frame(X, "a"), make_frame(swap_rows(Y, 2), "b")]
        annotated = [table.assign(**annotations) for table in tables]
        results.append(jofc.audit(make_ranks_study(annotated, measure="gower")))
    recall, _ = compute_flag_rates(results, 2)
    assert recall >= 0.8


def test_numeric_annotations_in_both_tables_do_not_mask_swaps():
    results = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X, Y = make_assays(seed, 60)
        tables = [make_frame(X, "gene"), make_frame(swap_rows(Y, 4), "lipid")]
        annotations = {"age": rng.integers(20, 80, 60), "bmi": rng.normal(25, 4, 60)}
        annotated = [table.assign(**annotations) for table in tables]
        results.append(jofc.audit(make_ranks_study(annotated, measure="gower")))
    recall, _ = compute_flag_rates(results, 4)
    assert recall > 0.8


def test_features_that_mostly_agree_exactly_are_not_annotations():
    genotypes = make_frame(np.random.default_rng(0).integers(0, 3, (10, 200)), "snp")
    result = jofc.audit(make_ranks_study([genotypes, genotypes.copy()]))
    assert not get_flagged_labels(result)
    assert result.attrs["power"] > 0.9


@pytest.mark.filterwarnings("ignore:.*(blank|missing)")
def test_nearly_blank_sample_is_neither_flagged_nor_ok():
    verdicts = []
    for seed in range(10):
        X, Y = make_assays(seed, 60)
        Y[0, 4:] = np.nan
        study = make_ranks_study([make_frame(X, "gene"), make_frame(Y, "lipid")])
        verdicts.append(jofc.audit(study).verdict["s0"])
    assert set(verdicts) == {"cannot tell"}


def test_several_second_samples_do_not_mask_each_other():
    X, Y = make_assays(0, 80, noise=1)
    Y[:3] = Y[3:6] + np.random.default_rng(0).normal(0, 0.1, (3, Y.shape[1]))
    result = jofc.audit(make_ranks_study([make_frame(X, "gene"), make_frame(Y, "lipid")]))
    assert set(result.verdict[:3]) == {"second sample in D2"}
    assert result.best_partner[:3].tolist() == ["s3", "s4", "s5"]
    assert get_flagged_labels(result).isdisjoint({"s3", "s4", "s5"})


def test_small_study_accepts_batch_if_8_samples_remain():
    first, second = make_gene_tables(0, 12, noise=0.5)
    study = make_ranks_study([first, swap_rows(second, 2)])
    assert get_flagged_labels(jofc.audit(study, batch=np.arange(12) % 2)) == {"s0", "s1"}
    with pytest.raises(ValueError, match="batches of two or more.* 8 for tables"):
        jofc.audit(study, batch=np.arange(12).clip(max=5))


def test_small_study_names_the_table_without_shared_features():
    first, second = make_gene_tables(0, 12)
    with pytest.raises(ValueError, match="table3 and table1 share 12 labels"):
        jofc.audit(make_ranks_study([first, second, second.add_prefix("other")]))


def test_command_uses_measurements_and_reports_heat_map(tmp_path):
    first, second = make_gene_tables(0, 10, noise=0.5)
    paths = [tmp_path / "rna.csv", tmp_path / "protein.csv"]
    first.to_csv(paths[0])
    swap_rows(second, 2).to_csv(paths[1])
    output_directory = tmp_path / "out"
    options = ["--measure", "ranks", "--samples", "rows", "--out", output_directory]
    assert run_cli("audit", *paths, *options) == 0

    corrections = pd.read_csv(output_directory / "relabel.csv", index_col="present_label")
    assert corrections.suggested_label.to_dict() == {"s0": "s1", "s1": "s0"}
    report = (output_directory / "report.html").read_text(encoding="utf-8")
    assert 'alt="Heat map of the match scores among 2 samples in protein"' in report

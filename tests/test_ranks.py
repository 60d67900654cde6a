"""The measure "ranks": its definition, library sizes, and new rows with missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import gmean, rankdata, zscore

import jofc
from jofc.cli import main


def compute_plain_rank_distances(table):
    """Return the Euclidean distances between the standardised ranks of a complete table."""
    scores = zscore(rankdata(table, axis=0))
    return cdist(scores, scores)


def simulate_assay(rng, latent, n_features, noise=1.0):
    """Return noisy linear functions of the latent factors."""
    loadings = rng.normal(size=(latent.shape[1], n_features)) / latent.shape[1] ** 0.5
    return latent @ loadings + noise * rng.normal(size=(len(latent), n_features))


def simulate_counts(rng, values, depths, abundance_sd=1.5):
    """Return Poisson counts whose log means follow ``values``, at these library depths."""
    log_means = rng.normal(4, abundance_sd, values.shape[1]) + 0.4 * values
    return rng.poisson(np.exp(log_means) * depths[:, None])


def test_ranks_need_no_units_and_ignore_constant_columns():
    table = pd.DataFrame(np.random.default_rng(0).normal(5, 1, (60, 40)))
    transformed = (table**3).assign(constant=1, blank=np.nan)
    D = jofc.dissimilarity(transformed, "ranks")
    assert_allclose(D, compute_plain_rank_distances(table), atol=1e-6)


def test_new_rows_of_sparse_counts_are_ranked_like_the_training_rows():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.exp(rng.normal(-4, 1.5, 20_000)), (120, 20_000))
    D, R = (jofc.dissimilarity(rows, "ranks", to=counts[:60]) for rows in np.split(counts, 2))
    assert R.mean() == pytest.approx(D[D > 0].mean(), rel=0.005)


def test_ranks_with_missing_values_duplicates_and_new_rows():
    table = np.random.default_rng(0).poisson(3, (30, 2500)).astype(float)
    table[np.random.default_rng(1).random(table.shape) < 0.2] = np.nan
    table[1] = table[0]
    scores = zscore(rankdata(table, axis=0, nan_policy="omit"), nan_policy="omit")
    D = jofc.dissimilarity(table, "ranks")
    assert_allclose(D, jofc.dissimilarity(scores), rtol=1e-9)
    assert D[0, 1] == 0
    assert_array_equal(D, D.T)
    assert_allclose(jofc.dissimilarity(table[:5], "ranks", to=table), D[:5], rtol=1e-9)
    between_and_beyond = jofc.dissimilarity([[15], [99]], "ranks", to=[[10], [20]])
    assert_allclose(between_and_beyond, [[1, 1], [3, 1]])


def test_counts_are_divided_by_the_median_ratio_to_the_geometric_means():
    rng = np.random.default_rng(0)
    counts = rng.lognormal(rng.normal(3, 1.5, 50), 0.5, (30, 50)) * rng.uniform(1, 9, (30, 1))
    size_factors = np.exp(np.median(np.log(counts / gmean(counts)), axis=1, keepdims=True))
    expected = compute_plain_rank_distances(counts / size_factors)
    assert_allclose(jofc.dissimilarity(counts, "ranks"), expected, atol=1e-6)


@pytest.mark.parametrize("abundance_sd", [0, 1.5])
def test_library_size_changes_no_distance_to_a_new_sample(abundance_sd):
    rng = np.random.default_rng(0)
    depths = 10 ** rng.uniform(-0.5, 0.5, 50)
    counts = simulate_counts(rng, rng.normal(size=(50, 200)), depths, abundance_sd)
    R = jofc.dissimilarity(counts[40:], "ranks", to=counts[:40])
    assert_allclose(jofc.dissimilarity(8 * counts[40:], "ranks", to=counts[:40]), R, rtol=1e-3)


@pytest.mark.parametrize("abundance_sd", [0.3, 1.5])
def test_shallow_libraries_cause_no_false_flags(abundance_sd):
    n_flagged = 0
    for seed in range(4):
        rng = np.random.default_rng(seed)
        latent = rng.normal(size=(100, 10))
        depths = np.where(np.arange(100) < 5, 0.1, 1)
        counts = simulate_counts(rng, simulate_assay(rng, latent, 500), depths, abundance_sd)
        Ds = [jofc.dissimilarity(x, "ranks") for x in (counts, simulate_assay(rng, latent, 150))]
        n_flagged += (jofc.audit(Ds).probability > 0.5).sum()
    assert n_flagged <= 1


@pytest.mark.parametrize("kind", ["logarithms", "questionnaire", "few features", "per million"])
def test_tables_that_hold_no_raw_counts_are_not_rescaled(kind):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(40, 1)) + rng.normal(size=(40, 30))
    tables = {
        "logarithms": 10 + values,
        "questionnaire": np.clip(np.round(3 + values), 1, 5),
        "few features": np.exp(2 * values[:, :10]),
        "per million": 1e6 * softmax(2 * values, axis=1),
    }
    expected = compute_plain_rank_distances(tables[kind])
    assert_allclose(jofc.dissimilarity(tables[kind], "ranks"), expected, atol=1e-6)


@pytest.mark.parametrize("measure", ["ranks", "euclidean"])
@pytest.mark.parametrize("noise", [0.3, 1.0])
def test_match_test_keeps_its_size_with_a_tenth_of_the_new_values_missing(measure, noise):
    rejected = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        latent = rng.normal(size=(260, 10))
        tables = [pd.DataFrame(simulate_assay(rng, latent, p, noise)) for p in (300, 200)]
        is_missing = rng.random((200, 200)).argsort(axis=1) < 20
        new = [tables[0][60:], tables[1][60:].mask(is_missing)]
        training = [table[:60] for table in tables]
        study = jofc.Study(training, new=new, measure=measure, samples="rows")
        pvalues = jofc.MatchTest().fit(study.Ds, new=study.Rs).pvalues(study.Rs)
        assert not pvalues.isna().any()
        rejected.append(pvalues <= 0.05)
    assert np.mean(rejected) <= 0.07


def test_imputation_of_a_new_row_does_not_depend_on_the_other_new_rows():
    rng = np.random.default_rng(0)
    table = simulate_assay(rng, rng.normal(size=(50, 3)), 100)
    new = np.where(rng.random((10, 100)) < 0.05, np.nan, table[40:])
    new[3, :30] = np.nan
    R = jofc.dissimilarity(new, "ranks", to=table[:40])
    assert np.isnan(R).any(axis=1).tolist() == [row == 3 for row in range(10)]
    assert_allclose(jofc.dissimilarity(new[:1], "ranks", to=table[:40]), R[:1])


def test_row_that_lacks_too_much_gets_no_pvalue_and_costs_no_other_row(tmp_path, capsys):
    rng = np.random.default_rng(0)
    latent = rng.normal(size=(70, 5))
    ids = [f"S{number}" for number in range(70)]
    files = {}
    for name in ("rna", "protein"):
        table = pd.DataFrame(simulate_assay(rng, latent, 80), ids).add_prefix(name)
        table[:60].to_csv(tmp_path / f"{name}.csv")
        table[60:].to_csv(tmp_path / f"new_{name}.csv")
        files[name] = str(tmp_path / f"{name}.csv")
    table.loc["S62", table.columns[:40]] = np.nan
    table.loc["S69"] = np.nan
    table[60:].to_csv(tmp_path / "incomplete.csv")

    pairs = {}
    for name in ("new_protein", "incomplete"):
        new_files = [str(tmp_path / "new_rna.csv"), str(tmp_path / f"{name}.csv")]
        options = ["--measure", "ranks", "--out", str(tmp_path / name)]
        assert main(["match", *files.values(), "--new", *new_files, *options]) == 0
        pairs[name] = pd.read_csv(tmp_path / name / "pairs.csv", index_col=0)
    output = capsys.readouterr()
    assert "'S62', 'S69' of" in output.err
    assert "2 more lack too many values" in output.out
    assert pairs["incomplete"].loc[["S62", "S69"]].isna().all(axis=None)
    assert_allclose(
        pairs["incomplete"].pvalue.dropna(), pairs["new_protein"].pvalue.drop(["S62", "S69"])
    )
    candidates = pd.read_csv(tmp_path / "incomplete/candidates.csv")
    assert not candidates.candidate.isin(["S62", "S69"]).any()

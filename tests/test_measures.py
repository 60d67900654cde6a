"""`jofc.dissimilarity` against R, SciPy and values computed by hand."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist, squareform

from jofc import dissimilarity

TABLE_METRICS = ["euclidean", "manhattan", "maximum", "canberra", "hamming", "matching"]
TABLE_METRICS += ["jaccard", "braycurtis", "cosine", "correlation", "gower"]
COUNTS = np.random.default_rng(0).integers(0, 4, (12, 7))


def test_agrees_with_r(reference):
    for case in reference.read_cases("dissimilarities"):
        table = reference.read_table(case["input"])
        types = (
            dict(zip(table, case["column_types"], strict=True)) if "column_types" in case else None
        )
        metrics = [case["method"].replace("binary", "jaccard")]
        if case["name"].startswith("animals"):  # on 0 and 1, these are the same thing
            metrics += {"manhattan": ["hamming"], "gower": ["matching"]}.get(case["method"], [])
        for metric in metrics:
            D = dissimilarity(table, metric, types=types if metric == "gower" else None)
            expected = squareform(np.array(case["values"], dtype=float))
            assert_allclose(D, expected, rtol=1e-8, err_msg=case["name"])
            assert D.index.equals(table.index)
            assert D.columns.equals(table.index)


@pytest.mark.parametrize(
    "metric, expected",
    [
        ("euclidean", pdist(COUNTS)),
        ("manhattan", pdist(COUNTS, "cityblock")),
        ("maximum", pdist(COUNTS, "chebyshev")),
        ("hamming", 7 * pdist(COUNTS, "hamming")),
        ("matching", pdist(COUNTS, "hamming")),
        ("jaccard", pdist(COUNTS > 0, "jaccard")),
        ("cosine", pdist(COUNTS, "cosine")),
        ("braycurtis", pdist(COUNTS, "braycurtis")),
        ("correlation", pdist(COUNTS, "correlation")),
    ],
)
def test_agrees_with_scipy(metric, expected):
    assert_allclose(dissimilarity(COUNTS, metric), squareform(expected))


@pytest.mark.parametrize("metric", TABLE_METRICS)
def test_metric_is_symmetric_and_consistent_across_dtypes_and_new_rows(metric):
    table = pd.DataFrame(60 * COUNTS, columns=list("abcdefg"))
    D = dissimilarity(table.astype(np.uint8), metric).to_numpy()
    assert_array_equal(D, D.T)
    assert not D.diagonal().any()
    assert_array_equal(D, dissimilarity(60.0 * COUNTS, metric))
    assert_allclose(dissimilarity(table.iloc[:2, ::-1], metric, to=table), D[:2])


@pytest.mark.parametrize("metric", TABLE_METRICS)
@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_metrics_scale_with_extreme_units(metric, unit):
    scale = unit if metric in ("euclidean", "manhattan", "maximum") else 1
    assert_allclose(dissimilarity(COUNTS * unit, metric), dissimilarity(COUNTS, metric) * scale)


@pytest.mark.parametrize(
    "metric, expected",
    [("euclidean", (25 * 3 / 2) ** 0.5), ("maximum", 4), ("hamming", 3), ("jaccard", 1)],
)
def test_missing_cells_are_left_out(metric, expected):
    D = dissimilarity([[0, 0, np.nan], [3, 4, 1], [np.nan, np.nan, 1]], metric)
    assert_allclose(D[0], [0, expected, np.nan])


def test_gower_infers_types_and_measures_by_the_training_table():
    size = pd.CategoricalDtype(["S", "M", "L"], ordered=True)
    training = pd.DataFrame(
        {
            "age": [20, 40],
            "size": pd.Series(["S", "L"], dtype=size),
            "town": ["Oslo", "Rome"],
            "pet": [False, True],
            "seen": pd.to_datetime(["2020-01-01", "2020-01-05"]),
        }
    )
    new = pd.DataFrame(
        {"age": 60, "size": "M", "town": "Bern", "pet": False, "seen": pd.Timestamp("2020-01-02")},
        index=["x"],
    )
    expected = [(2 + 0.5 + 1 + 0.25) / 4, (1 + 0.5 + 1 + 1 + 0.75) / 5]
    assert_allclose(dissimilarity(new, "gower", to=training).loc["x"], expected)
    with pytest.raises(ValueError, match="levels"):
        dissimilarity(new.assign(size="XL"), "gower", to=training)


def test_gower_ranks_ordinal_numbers_and_accepts_a_constant_column():
    D = dissimilarity([[1, 5], [2, 5], [100, 5]], "gower", types={0: "ordinal"})
    assert_allclose(D[0], [0, 0.25, 0.5])


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, sparse.coo_matrix, pd.DataFrame])
def test_path_metric_counts_undirected_edges_and_is_nan_if_unreachable(form):
    graph = form([[0, 9, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0], [0, 0, 0, 0]])
    expected = [
        [0, 1, 2, np.nan],
        [1, 0, 1, np.nan],
        [2, 1, 0, np.nan],
        [np.nan, np.nan, np.nan, 0],
    ]
    assert_array_equal(dissimilarity(graph, "path"), expected)
    new = dissimilarity(form([[1, 0, 0, 1], [0, 0, 0, 0]]), "path", to=graph)
    assert_array_equal(new, [[1, 2, 3, 1], [np.nan] * 4])


@pytest.mark.parametrize(
    "table, options, message",
    [
        (COUNTS, {"metric": "l2"}, "'euclidean', 'manhattan'"),
        (COUNTS, {"metric": "gower", "types": {0: "binary"}}, "'numeric', 'ordinal'"),
        (COUNTS, {"metric": "gower", "types": {"z": "nominal"}}, "key of types"),
        (COUNTS, {"metric": "gower", "types": {0: "asymmetric"}}, "only 0 and 1"),
        (COUNTS, {"types": {0: "nominal"}}, "only for"),
        (COUNTS, {"metric": "path"}, "square adjacency"),
        (COUNTS, {"to": COUNTS[:, :3]}, "3 columns"),
        ([1, 2], {}, "row for each object"),
        ([[1, np.inf]], {}, "infinite"),
        ([[0, 0], [1, 2]], {"metric": "cosine"}, "all zero"),
        (pd.DataFrame({"town": ["Oslo", "Rome"]}), {}, "'town'.*gower"),
        (pd.DataFrame({"a": [1]}), {"to": pd.DataFrame({"b": [1]})}, "missing 'b'"),
    ],
)
def test_invalid_input_raises_value_error(table, options, message):
    with pytest.raises(ValueError, match=message):
        dissimilarity(table, **options)


@pytest.mark.parametrize("metric", ["braycurtis", "correlation"])
def test_rows_with_missing_values_are_compared_on_the_columns_that_both_have(metric):
    rng = np.random.default_rng(0)
    table = np.where(rng.random((8, 20)) < 0.2, np.nan, 1e6 + rng.poisson(9, (8, 20)))
    table[0, :10] = table[1, 10:] = np.nan
    D = dissimilarity(table, metric)
    assert np.isnan(D[0, 1])
    for i, j in [(0, 2), (3, 4), (7, 1)]:
        shared = table[[i, j]][:, ~np.isnan(table[i] + table[j])]
        assert D[i, j] == pytest.approx(pdist(shared, metric)[0], rel=1e-7)


def test_bray_curtis_accepts_zero_rows_and_undefined_metrics_raise():
    assert_allclose(dissimilarity([[0, 0], [0, 0], [1, 2]], "braycurtis")[0], [0, 0, 1])
    with pytest.raises(ValueError, match="negative"):
        dissimilarity([[1, -1], [1, 2]], "braycurtis")
    with pytest.raises(ValueError, match="row 2 is constant"):
        dissimilarity([[1, 2], [3, 3]], "correlation")


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA])
@pytest.mark.parametrize("column", [[False, False, True, True], [1, 2, 5, 3], list("abba")])
def test_missing_value_changes_no_distance_between_other_rows(column, blank):
    complete = pd.DataFrame({"size": [0.0, 1, 2, 1], "other": column})
    incomplete = complete.assign(other=pd.Series([*column[:3], blank], dtype=object))
    expected = dissimilarity(complete, "gower").iloc[:3, :3]
    assert_allclose(dissimilarity(incomplete, "gower").iloc[:3, :3], expected)
    for new, training in [(complete, incomplete), (incomplete, complete)]:
        assert_allclose(dissimilarity(new, "gower", to=training).iloc[:3, :3], expected)


@pytest.mark.parametrize("metric", ["gower", "hamming", "matching"])
@pytest.mark.parametrize(
    "training, new",
    [
        (["1", "2", "x"], [1, 2]),
        (["1", "2", "x"], [1.0, 2.0]),
        ([1, 2, 3], ["1", "2"]),
        (pd.Categorical([1, 2, 3], ordered=True), ["1", "2"]),
        (pd.Categorical(["1", "2", "x"], ordered=True), [1, 2]),
        ([True, False, True], ["True", "False"]),
    ],
)
def test_categories_are_the_same_as_text_or_as_numbers(metric, training, new):
    training, new = (
        pd.DataFrame({"size": range(len(column)), "kind": column}) for column in (training, new)
    )
    assert_allclose(dissimilarity(new, metric, to=training), dissimilarity(training, metric)[:2])


def test_signalling_nan_raises_no_warning():
    table = COUNTS.astype(float)
    table.view(np.uint64)[0, 0] = 0x7FF00000000007A2  # a signalling NaN
    assert_array_equal(
        dissimilarity(table), dissimilarity(np.where(np.isnan(table), np.nan, table))
    )


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "maximum", "canberra", "gower"])
def test_blocked_kernel_agrees_with_the_dense_formula(metric):
    rng = np.random.default_rng(0)
    table = np.where(rng.random((70, 600)) < 0.2, np.nan, rng.normal(size=(70, 600)))
    differences = np.abs(table[:, None] - table)
    expected_by_metric = {
        "euclidean": np.sqrt(600 * np.nanmean(differences**2, axis=2)),
        "manhattan": 600 * np.nanmean(differences, axis=2),
        "maximum": np.nanmax(differences, axis=2),
        "canberra": 600 * np.nanmean(differences / (abs(table[:, None]) + abs(table)), axis=2),
        "gower": np.nanmean(differences / (np.nanmax(table, 0) - np.nanmin(table, 0)), axis=2),
    }
    assert_allclose(dissimilarity(table, metric), expected_by_metric[metric])
    assert_allclose(dissimilarity(table[:9], metric, to=table), expected_by_metric[metric][:9])

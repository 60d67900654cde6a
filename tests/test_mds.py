"""The MDS estimator and its stress kernel, against dense formulas and known configurations."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import isotonic_regression, minimize
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.exceptions import ConvergenceWarning
from sklearn.isotonic import IsotonicRegression
from sklearn.manifold import smacof
from sklearn.pipeline import make_pipeline

import jofc
from jofc._numerics.stress import Target
from jofc._numerics.strips import pack_matrix
from tests import dense

LEVELS = ["absolute", "ratio", "interval", "ordinal"]
SOLVERS = ["accelerated", "guttman", "gradient", "pseudo-newton", "scg"]
INIT_METHODS = ["classical", "random", "projection", "columns", "pca", "L", "stepdown"]


def make_distances(n=30, n_features=4, seed=0, metric="euclidean"):
    """Return the distances between n Gaussian points whose k-th feature has variance 1 / k."""
    points = np.random.default_rng(seed).normal(size=(n, n_features))
    points /= np.arange(1, n_features + 1) ** 0.5
    return cdist(points, points, metric)


def make_uniform_matrix(n, seed=1):
    """Return a symmetric matrix with a zero diagonal and uniform entries in [0.01, 1)."""
    n_pairs = n * (n - 1) // 2
    return squareform(np.random.default_rng(seed).uniform(0.01, 1, n_pairs))


def mask_pairs(D, fraction):
    """Return D with about ``fraction`` of its pairs set to NaN."""
    is_missing = make_uniform_matrix(len(D), seed=2) > 1 - fraction
    return np.where(is_missing, np.nan, D)


@pytest.mark.parametrize("use_float32, is_packed", [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("n, d", [(5, 1), (16, 2), (33, 2), (50, 3), (129, 4), (703, 7)])
def test_stress_kernel_matches_dense_formulas(n, d, use_float32, is_packed):
    D = mask_pairs(make_distances(n), 0.2)
    W = make_uniform_matrix(n)
    X = np.random.default_rng(3).normal(size=(n, d))
    X[1] = X[0]
    scale = 2.0
    target = Target(D, scale, W, use_float32, pack_matrix(D, scale) if is_packed else None)
    gradient = np.zeros((n, d))
    stress = target.compute_stress(X, gradient)

    M = scale * np.nan_to_num(D)
    W = W * ~np.isnan(D)
    distances = cdist(X, X)
    expected_gradient = dense.compute_laplacian(W - dense.compute_ratios(M, W, distances)) @ X
    expected_moments = [(W * distances).sum() / 2, (W * distances * M).sum() / 2]
    rtol = 1e-5 if use_float32 else 1e-12
    assert stress == pytest.approx(dense.compute_stress(X, M, W), rel=rtol)
    assert_allclose(gradient, expected_gradient, atol=rtol * abs(expected_gradient).max())
    assert_allclose(target.compute_moments(X), expected_moments, rtol=rtol)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 3, 15])
@pytest.mark.parametrize(
    "level, ties", [("interval", "primary"), ("ordinal", "primary"), ("ordinal", "secondary")]
)
@pytest.mark.parametrize("n", [12, 500])
def test_disparities_match_reference_regression(n, level, ties, decimals, is_weighted):
    D = mask_pairs(make_distances(n).round(decimals) + 1 - np.eye(n), 0.1)
    W = make_uniform_matrix(n)
    model = jofc.MDS(tol=1e-3, level=level, ties=ties).fit(D, weights=W if is_weighted else None)

    is_observed = np.tril(~np.isnan(D), -1)
    delta = D[is_observed]
    distances = cdist(model.embedding_, model.embedding_)[is_observed]
    w = W[is_observed] if is_weighted else np.ones(len(delta))
    if level == "interval":
        expected = np.polyval(np.polyfit(delta, distances, 1, w=w**0.5), delta)
    elif ties == "secondary":
        expected = IsotonicRegression().fit(delta, distances, w).predict(delta)
    else:
        order = np.lexsort((distances, delta))
        expected = np.empty(len(delta))
        expected[order] = isotonic_regression(distances[order], weights=w[order]).x
    expected *= np.sqrt(w @ delta**2 / (w @ expected**2))
    assert_allclose(model.disparities_[is_observed], expected, atol=1e-6)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_guttman_solver_matches_dense_smacof_iterations(is_weighted):
    D = make_distances()
    W = make_uniform_matrix(30) if is_weighted else 1 - np.eye(30)
    start = np.random.default_rng(1).normal(size=(30, 2))
    model = jofc.MDS(init=start, solver="guttman", max_iter=3)
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model.fit(D, weights=W if is_weighted else None)
    expected = dense.run_smacof(start, D, W, tol=0, max_iter=3)
    assert_allclose(model.embedding_, expected, atol=1e-10)


@pytest.mark.parametrize("n", [40, 400])
def test_raw_stress_does_not_exceed_sklearn_smacof(n):
    D = make_distances(n, 6, metric="cityblock")
    start = dense.compute_classical_embedding(D, 2)
    _, sklearn_stress = smacof(D, init=start, n_init=1, normalized_stress=False)
    assert jofc.MDS().fit(D).raw_stress_ <= sklearn_stress


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("q", [-2, 0, 1.5])
def test_stress_attributes_match_embedding_and_history_is_non_increasing(level, solver, q):
    D = mask_pairs(make_distances(20).round(1), 0.15)
    W = make_uniform_matrix(20)
    model = jofc.MDS(level=level, solver=solver, q=q, max_iter=9000).fit(D, weights=W)

    delta = squareform(D, checks=False)
    distances = pdist(model.embedding_)
    disparities = delta
    if model.disparities_ is not None:
        disparities = squareform(model.disparities_, checks=False)
    w = squareform(W) * delta**q
    expected_raw_stress = np.nansum(w * (disparities - distances) ** 2)
    expected_normalized_stress = expected_raw_stress / np.nansum(w * delta**2)
    assert model.raw_stress_ == pytest.approx(expected_raw_stress, rel=1e-8)
    assert model.normalized_stress_ == pytest.approx(expected_normalized_stress, rel=1e-8)

    if level != "absolute":  # Kruskal's disparities are the regression without normalisation
        best_scale = np.nansum(w * disparities * distances) / np.nansum(w * disparities**2)
        disparities = disparities * best_scale
    distance_square_sum = (w * distances**2)[~np.isnan(delta)].sum()
    expected_stress = np.sqrt(np.nansum(w * (disparities - distances) ** 2) / distance_square_sum)
    assert model.stress_ == pytest.approx(expected_stress, rel=1e-8)
    assert (np.diff(model.history_) <= 0).all()
    assert len(model.history_) == model.n_iter_ + 1


def test_float32_fit_reports_stress_in_float64():
    D = make_distances(500)
    model = jofc.MDS().fit(D)
    expected_raw_stress = ((pdist(model.embedding_) - squareform(D)) ** 2).sum()
    assert model.raw_stress_ == pytest.approx(expected_raw_stress, rel=1e-12)
    assert model.history_[-1] == pytest.approx(model.normalized_stress_, rel=1e-6)
    assert jofc.MDS(4).fit(D).stress_ < 1e-12


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("n", [60, 400])
def test_fit_recovers_distances_with_40_percent_missing(level, n):
    D = make_distances(n, 2)
    expected = squareform(D)
    distances = pdist(jofc.MDS(level=level).fit(mask_pairs(D, 0.4)).embedding_)
    distances *= expected.mean() / distances.mean()
    rtol = 0.02 if level == "ordinal" else 1e-3
    assert abs(distances - expected).max() < rtol * D.max()


def test_ordinal_level_recovers_distances_after_monotone_transform():
    D = make_distances(50, 2)
    model = jofc.MDS(level="ordinal").fit(np.expm1(D))
    assert np.corrcoef(pdist(model.embedding_), squareform(D))[0, 1] > 0.9999


@pytest.mark.parametrize("level", LEVELS)
def test_unit_weight_equals_unweighted_and_zero_weight_equals_missing(level):
    def fit_embedding(D, W=None):
        """Return the embedding of D with weights W."""
        return jofc.MDS(level=level).fit(D, weights=W).embedding_

    D = make_distances()
    W = np.ones((30, 30))
    assert_allclose(fit_embedding(D, W), fit_embedding(D), atol=1e-7)

    W[2, 5] = W[5, 2] = 0
    D_outlier = D.copy()
    D_outlier[2, 5] = D_outlier[5, 2] = 1e6
    D_missing = D.copy()
    D_missing[2, 5] = D_missing[5, 2] = np.nan
    expected = fit_embedding(D, W)
    assert_array_equal(fit_embedding(D_outlier, W), expected)
    assert_allclose(fit_embedding(D_missing), expected, atol=1e-7)


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_weight_matrix_passed_as_y_raises(method, convert):
    W = convert(make_uniform_matrix(30))
    with pytest.raises(ValueError, match=r"y is a square matrix of shape \(30, 30\).*weights=W"):
        getattr(jofc.MDS(), method)(make_distances(), W)


def test_one_dimensional_y_from_pipeline_is_ignored():
    D = make_distances()
    y = np.arange(30) % 2
    points = make_pipeline(jofc.MDS()).fit_transform(D, y)
    assert_array_equal(points, jofc.MDS().fit_transform(D))


@pytest.mark.parametrize("ties", ["primary", "secondary"])
def test_ordinal_fit_with_ties_is_invariant_to_row_order(ties):
    D = np.ceil(make_distances())
    order = np.random.default_rng(0).permutation(30)
    model = jofc.MDS(level="ordinal", ties=ties)
    expected = pdist(model.fit(D).embedding_[order])
    permuted_points = model.fit(D[np.ix_(order, order)]).embedding_
    assert_allclose(pdist(permuted_points), expected, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_negative_q_merges_and_reports_coincident_objects(solver):
    indices = [0, 1, 2, 3, 4, 5, 6, 7, 1, 1]
    labels = list("abcdefghij")
    D = pd.DataFrame(make_distances()[np.ix_(indices, indices)], labels, labels)
    model = jofc.MDS(q=-1, solver=solver).fit(D)
    assert model.merged_ == [["b", "i", "j"]]
    assert_array_equal(model.embedding_[[1, 1]], model.embedding_[8:])
    assert_allclose(model.transform(D), model.embedding_)
    assert jofc.MDS().fit(D).merged_ == []


def test_init_that_collapses_after_merging_raises():
    indices = [0, 0, 1, 2]
    D = make_distances()[np.ix_(indices, indices)]
    init = [[1, 1], [-1, -1], [0, 0], [0, 0]]
    with pytest.raises(ValueError, match="q=-1.*collapses init"):
        jofc.MDS(q=-1, init=init).fit(D)


@pytest.mark.parametrize("init", INIT_METHODS)
def test_every_init_fits_planar_distances(init):
    model = jofc.MDS(init=init, random_state=0).fit(make_distances(25, 2))
    assert model.stress_ < 1e-4


def test_n_init_keeps_lowest_stress_independently_of_n_jobs():
    D = make_uniform_matrix(25)
    serial_model = jofc.MDS(n_init=6, n_jobs=1, random_state=0).fit(D)
    parallel_model = jofc.MDS(n_init=6, n_jobs=2, random_state=0).fit(D)
    assert_array_equal(serial_model.embedding_, parallel_model.embedding_)
    assert np.ptp(serial_model.start_stresses_) > 1e-4
    assert serial_model.normalized_stress_ == pytest.approx(serial_model.start_stresses_.min())


def test_callback_and_progress_bar_report_every_iteration(capsys):
    iterations = []
    configurations = []

    def record_iteration(iteration, points, normalized_stress):
        """Record the iteration number and the points."""
        iterations.append(iteration)
        configurations.append(points)

    model = jofc.MDS(callback=record_iteration, progress=True).fit(make_distances())
    assert iterations == list(range(model.n_iter_ + 1))
    assert_allclose(configurations[-1], model.embedding_)
    assert not np.allclose(configurations[0], configurations[-1])
    assert f"{model.n_iter_} iterations" in capsys.readouterr().err


@pytest.mark.parametrize("q", [0, -1])
def test_transform_minimises_stress_of_each_row(q):
    D = make_distances(45)
    model = jofc.MDS(q=q).fit(D[:40, :40])
    R = mask_pairs(D, 0.3)[40:, :40]

    def compute_row_stress(point, row):
        """Return the weighted raw stress of ``point`` against the training points."""
        distances = np.linalg.norm(model.embedding_ - point, axis=1)
        return np.nansum(row**q * (distances - row) ** 2)

    for row, point in zip(R, model.transform(R), strict=True):
        start = point + 0.05
        result = minimize(compute_row_stress, start, args=(row,), method="Nelder-Mead", tol=1e-10)
        assert_allclose(point, result.x, atol=2e-4)


@pytest.mark.parametrize("placement", ["stress", "linear"])
@pytest.mark.parametrize("level", LEVELS)
def test_transform_recovers_distances_independently_of_batch(level, placement):
    true_distances = make_distances(140, 2)
    D = true_distances
    if level == "interval":
        D = true_distances + 1 - np.eye(140)
    elif level == "ordinal":
        D = true_distances**2
    model = jofc.MDS(level=level, placement=placement).fit(mask_pairs(D[:120, :120], 0.1))
    R = np.vstack([mask_pairs(D, 0.2)[120:130, :120], D[130:, :120]])

    points = model.transform(R)
    distances = cdist(points, model.embedding_)
    assert np.corrcoef(distances.ravel(), true_distances[120:, :120].ravel())[0, 1] > 0.995
    row_by_row_points = np.vstack([model.transform(row[None]) for row in R])
    assert_allclose(row_by_row_points, points, atol=1e-12)


@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_linear_placement_error_is_close_to_stress_placement_for_inexact_fit(missing_fraction):
    D = make_distances(200, 12, metric="cityblock")
    D_train = mask_pairs(D, missing_fraction)[:150, :150]
    R = np.vstack([D[150:175], mask_pairs(D, 0.5)[175:]])[:, :150]
    errors = {}
    for placement in ("stress", "linear"):
        model = jofc.MDS(placement=placement).fit(D_train)
        distances = cdist(model.transform(R), model.embedding_)
        errors[placement] = ((distances - D[150:, :150]) ** 2).sum()
    assert errors["linear"] < 1.2 * errors["stress"]


def test_transform_of_large_memory_map_equals_transform_of_its_slices(tmp_path):
    D = make_distances(40)
    path = tmp_path / "R.npy"
    np.save(path, np.tile(D, (300, 1)).astype(np.float32))
    R = np.load(path, mmap_mode="r")
    model = jofc.MDS().fit(D)
    expected = np.tile(model.transform(R[:40]), (300, 1))
    assert_array_equal(model.transform(R), expected)


def compute_large_fit_stress():
    """Return the stress of a fit that is large enough to use the thread pool."""
    return jofc.MDS().fit(make_distances(900)).stress_


def test_fit_is_reproducible_in_threads_and_after_fork():
    expected = compute_large_fit_stress()
    with ThreadPoolExecutor(3) as executor:
        futures = [executor.submit(compute_large_fit_stress) for _ in range(3)]
        assert [future.result() for future in futures] == [expected] * 3
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(compute_large_fit_stress).get(timeout=60) == expected


@pytest.mark.parametrize("parameter", ["level", "ties", "init", "solver", "placement"])
def test_invalid_option_error_lists_valid_values(parameter):
    with pytest.raises(ValueError, match=f"{parameter} must be one of '.*', '.*got 'other'"):
        jofc.MDS(**{parameter: "other"}).fit(make_distances())


@pytest.mark.parametrize("n", [150, 400])
@pytest.mark.parametrize("is_joint", [False, True])
def test_object_with_sentinel_dissimilarities_does_not_distort_others(n, is_joint):
    points = 3 * np.random.default_rng(0).normal(size=(n, 2))
    D = cdist(points, points)
    D[0, 1:] = D[1:, 0] = 999_999
    if is_joint:
        model = jofc.JOFC().fit([D, D])
        embedding = model.embedding_[0] * model.scales_[0]
    else:
        embedding = jofc.MDS().fit(D).embedding_
    distances = cdist(embedding[1:], embedding[1:])
    expected = D[1:, 1:]
    assert np.linalg.norm(distances - expected) < 0.02 * np.linalg.norm(expected)


def test_too_few_observed_pairs_raise():
    points = np.random.default_rng(0).random((40, 2))
    D = cdist(points, points)
    indices = np.arange(40)
    offsets = np.abs(np.subtract.outer(indices, indices))
    path_mask = offsets <= 1
    cycle_mask = np.isin(offsets, [0, 1, 39])
    band_mask = offsets <= 2
    for is_observed in (path_mask, cycle_mask, band_mask):
        D_sparse = np.where(is_observed, D, np.nan)
        for model, data in [
            (jofc.MDS(), D_sparse),
            (jofc.JOFC(), [D_sparse, D]),
            (jofc.PrM(), [D, D_sparse]),
        ]:
            with pytest.raises(ValueError, match="too few pairs"):
                model.fit(data)
        with pytest.raises(ValueError, match="too few pairs"):
            jofc.MDS().fit(D, weights=is_observed.astype(float))

    clique_mask = np.maximum.outer(indices, indices) < 30
    with pytest.raises(ValueError, match="too few pairs to fix '30', '31'"):
        jofc.MDS().fit(np.where(clique_mask | path_mask, D, np.nan))
    assert jofc.MDS().fit(np.where(offsets <= 20, D, np.nan)).stress_ < 0.01

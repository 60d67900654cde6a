"""The joint embeddings, against dense omnibus implementations and their definitions."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.exceptions import ConvergenceWarning

import jofc
from jofc.experiments import gaussian
from jofc.joint.kernels import center_kernel, compute_kernel, compute_positive_eigenpairs
from tests import dense
from tests.benchmarks.inputs import make_conditions

METHODS = [
    jofc.JOFC(5),
    jofc.JOFC(5, separability=True),
    jofc.PrM(5),
    jofc.PrM(5, scaling="classical"),
    jofc.CCA(5),
    jofc.CCA(5, kernel="exponential", gamma=0.7),
    jofc.INDSCAL(5),
    jofc.DISTATIS(5),
]


@pytest.mark.parametrize("separability", [False, True])
@pytest.mark.parametrize("w", [0.1, 0.5, 0.925, 0.999])
@pytest.mark.parametrize("K", [2, 3])
def test_jofc_step_equals_omnibus_guttman_transform(K, w, separability):
    Ds = make_conditions(25, K)
    init = np.random.default_rng(1).normal(size=(K, 25, 3)) / 25
    model = jofc.JOFC(3, w=w, separability=separability, init=init, solver="guttman", max_iter=1)
    with pytest.warns(ConvergenceWarning):
        points = np.vstack(model.fit(Ds).embedding_)
    M, W = dense.build_omnibus(Ds, w, separability)
    expected_points = dense.run_smacof(np.vstack(init), M, W, max_iter=1)
    assert_allclose(points, expected_points, rtol=0, atol=1e-12)
    assert model.raw_stress_ == pytest.approx(dense.compute_stress(points, M, W), rel=1e-10)


@pytest.mark.parametrize("separability", [False, True])
def test_jofc_with_missing_values_minimises_omnibus_stress(separability):
    Ds = make_conditions(30, 3)
    for seed, D in enumerate(Ds):
        is_missing = np.random.default_rng(seed).uniform(size=30 * 29 // 2) < 0.2
        D[squareform(is_missing)] = np.nan
    model = jofc.JOFC(w=0.8, separability=separability, tol=1e-12).fit(Ds)
    points = np.vstack(model.embedding_)
    M, W = dense.build_omnibus(Ds, 0.8, separability)
    assert model.raw_stress_ == pytest.approx(dense.compute_stress(points, M, W), rel=1e-10)
    refined_stress = dense.compute_stress(dense.run_smacof(points, M, W), M, W)
    assert refined_stress == pytest.approx(model.raw_stress_, rel=1e-8)


@pytest.mark.parametrize("model", [jofc.JOFC(), jofc.PrM()])
@pytest.mark.parametrize("n", [20, 500])
def test_error_attributes_match_definitions(model, n):
    Ds = make_conditions(n, 2)
    X1, X2 = model.fit(Ds).embedding_
    D1, D2 = (D / np.linalg.norm(D) for D in Ds)
    expected_fidelities = [
        np.mean((pdist(X) - squareform(D)) ** 2) for X, D in ((X1, D1), (X2, D2))
    ]
    cross_errors = (cdist(X1, X2) - (D1 + D2) / 2) ** 2
    assert_allclose(model.fidelities_, expected_fidelities)
    assert_allclose(model.fidelity_, np.mean(expected_fidelities))
    assert_allclose(model.commensurability_, cross_errors.diagonal().mean())
    assert_allclose(model.separability_, cross_errors[~np.eye(n, dtype=bool)].mean())
    assert_allclose(model.scales_, [np.linalg.norm(D) for D in Ds])


def test_jofc_weight_trades_fidelity_for_commensurability():
    models = [jofc.JOFC(w=w).fit(make_conditions(40, 2)) for w in (0, 0.3, 0.9, 0.99, 0.999999)]
    assert (np.diff([model.fidelity_ for model in models]) > 0).all()
    assert (np.diff([model.commensurability_ for model in models]) < 0).all()


def test_jofc_default_weight_is_published_optimum_at_150_objects():
    assert jofc.JOFC().fit(make_conditions(150, 2)).w_ == pytest.approx(0.925, abs=1e-3)


@pytest.mark.parametrize("method", [jofc.JOFC, jofc.PrM])
def test_single_condition_equals_mds(method):
    data = gaussian(40, 5, random_state=0)
    model = method().fit(data.train[:1])
    mds = jofc.MDS().fit(data.train[0])
    assert_allclose(model.embedding_[0] * model.scales_, mds.embedding_, atol=1e-8)
    new_points = model.transform(data.matched[:1])[0] * model.scales_
    assert_allclose(new_points, mds.transform(data.matched[0]), atol=1e-8)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("use_among", [False, True])
@pytest.mark.parametrize("K", [2, 3])
def test_jofc_transform_equals_omnibus_out_of_sample_embedding(K, tied, use_among):
    data = gaussian(40, 8, K=K, p=3, random_state=1)
    model = jofc.JOFC(3, w=0.9).fit(data.train)
    among = data.among_matched if use_among else None
    expected = dense.place(model.embedding_, data.train, data.matched, 0.9, tied, among, tol=0)
    points = model.transform(data.matched, tied=tied, among=among)
    tolerance = 2e-2 if use_among else 1e-3
    assert_allclose(points, expected, atol=tolerance * np.std(expected))


@pytest.mark.parametrize("model", METHODS, ids=str)
@pytest.mark.parametrize("K", [2, 3])
def test_transform_separates_matches_and_embeds_rows_independently(model, K):
    data = gaussian(80, 40, K=K, random_state=0)
    model.fit([D * 10.0**k for k, D in enumerate(data.train)])
    Rs = [R * 10.0**k for k, R in enumerate(data.matched)]
    points = model.transform(Rs)
    distances = cdist(points[0], points[-1])
    assert jofc.auc(distances.diagonal(), distances[~np.eye(40, dtype=bool)]) > 0.9
    single_row_points = model.transform([R[7:8] for R in Rs])
    assert_allclose(single_row_points[-1], points[-1][7:8], atol=1e-12)


def test_jofc_tied_transform_embeds_tuples_independently():
    data = gaussian(30, 20, random_state=0)
    model = jofc.JOFC().fit(data.train)
    single_tuple_points = model.transform([R[3:4] for R in data.matched], tied=True)
    points = model.transform(data.matched, tied=True)
    assert_array_equal(single_tuple_points[1][0], points[1][3])


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_linear_kernel_eigenpairs_equal_within_group_pca_in_input_precision(dtype, rtol):
    X = np.random.default_rng(0).normal(size=(30, 4))
    groups = np.arange(30) % 3
    kernel = compute_kernel(cdist(X, X).astype(dtype), None)
    center_kernel(kernel, groups)
    eigenvalues, eigenvectors = compute_positive_eigenpairs(kernel, rtol)
    group_means = np.array([X[groups == group].mean(axis=0) for group in range(3)])
    expected_eigenvalues = np.linalg.svdvals(X - group_means[groups])[::-1] ** 2
    assert_allclose(eigenvalues, expected_eigenvalues, rtol=rtol)
    assert eigenvectors.dtype == dtype


def test_cca_with_landmarks_equals_linear_cca():
    """The correlations are the cosines of the principal angles between the two column spaces."""
    Ds = gaussian(1100, 1, random_state=0).train  # more objects than landmarks
    model = jofc.CCA(3, ridge=0).fit(Ds)
    angles = subspace_angles(*(jofc.ClassicalMDS(5).fit_transform(D) for D in Ds))
    assert_allclose(model.correlations_, np.cos(angles)[::-1][:3])
    expected_points = [points[:10] for points in model.embedding_]
    assert_allclose(model.transform([D[:10] for D in Ds]), expected_points, atol=1e-8)


@pytest.mark.parametrize("kernel", ["linear", "exponential"])
@pytest.mark.parametrize("outlier", ["cell", "object"])
def test_cca_is_robust_to_outlier(kernel, outlier):
    data = gaussian(100, 200, random_state=0)

    def compute_auc(D):
        """Return the AUC on the new objects, with ``D`` as the first training matrix."""
        model = jofc.CCA(8, kernel=kernel).fit([D, data.train[1]])
        embeddings = (model.transform(Rs) for Rs in (data.matched, data.unmatched))
        return jofc.auc(*(np.linalg.norm(X1 - X2, axis=1) for X1, X2 in embeddings))

    baseline_auc = compute_auc(data.train[0])
    D = data.train[0].copy()
    others = 51 if outlier == "cell" else slice(None)
    D[50, others] = D[others, 50] = 9999
    np.fill_diagonal(D, 0)
    if outlier == "object":
        data.matched[0][:, 50] = data.unmatched[0][:, 50] = 9999
    assert compute_auc(D) > baseline_auc - 0.02


def test_distatis_handles_repeated_eigenvalues():
    model = jofc.DISTATIS(1).fit([1 - np.eye(260)] * 2)
    assert model.eigenvalues_ == pytest.approx([1])


@pytest.mark.parametrize(
    ("n", "n_packed_copies"), [(5001, 0), (2000, 2)], ids=["unpacked", "packed"]
)
def test_jofc_peak_memory_allows_only_packed_copies(n, n_packed_copies):
    Ds = make_conditions(n, 2)
    Ds[1] = np.asfortranarray(Ds[1])
    tracemalloc.start()
    jofc.JOFC().fit(Ds)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    packed_bytes = Ds[0].nbytes / 4  # one triangle in float32
    overhead_bytes = Ds[0].nbytes / 4
    assert peak_bytes < overhead_bytes + n_packed_copies * packed_bytes


@pytest.mark.parametrize("K", [2, 3])
def test_separability_gives_same_iterates_without_omnibus_matrix(K, monkeypatch):
    Ds = jofc.experiments.gaussian(30, K=K, random_state=0).train
    Ds[1][0, 1] = Ds[1][1, 0] = np.nan
    expected = jofc.JOFC(separability=True, solver="guttman").fit(Ds).history_
    monkeypatch.setattr("jofc.joint.stress.MAX_PACKED_SIZE", 0)
    history = jofc.JOFC(separability=True, solver="guttman").fit(Ds).history_
    np.testing.assert_allclose(history, expected)

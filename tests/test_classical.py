"""Classical scaling, the choice of dimension, and Procrustes analysis."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist, pdist

import jofc
from tests import dense
from tests.benchmarks.inputs import FAMILIES, make_matrix


def make_graph_distances(graph):
    """Return the path lengths in a symmetric graph, whose spectrum has repeated eigenvalues."""
    if graph in ("grid", "cube"):
        shape = (7, 7, 7) if graph == "grid" else (2,) * 8
        points = np.indices(shape).reshape(len(shape), -1).T
        return cdist(points, points, "cityblock")
    n = 400
    offsets = abs(np.arange(n) - np.arange(n)[:, None])
    return np.minimum(offsets, n - offsets) if graph == "cycle" else offsets > 0


@pytest.mark.parametrize("family", FAMILIES)
def test_lanczos_matches_dense_eigendecomposition(family):
    D = make_matrix(family, 300)
    model = jofc.ClassicalMDS(5).fit(D)
    expected_points = dense.compute_classical_embedding(D, 5)
    assert_allclose(model.eigenvalues_, jofc.spectrum(D)[:5], rtol=1e-10)
    assert_allclose(abs(model.embedding_), abs(expected_points), atol=1e-8 * D.max())
    assert (model.embedding_.max(axis=0) >= -model.embedding_.min(axis=0)).all()


@pytest.mark.parametrize("graph", ["cycle", "grid", "cube", "simplex"])
@pytest.mark.parametrize("d", [2, 3, 6])
def test_lanczos_finds_repeated_eigenvalues(graph, d):
    D = make_graph_distances(graph)
    assert_allclose(jofc.ClassicalMDS(d).fit(D).eigenvalues_, jofc.spectrum(D)[:d], rtol=1e-8)
    assert jofc.MDS(d).fit(D).embedding_.std(axis=0).min() > 0


@pytest.mark.filterwarnings("ignore:D has only")
def test_eigenvalues_match_spectrum_when_n_components_exceeds_rank():
    D = jofc.experiments.load_digits()[0][:500, :500]  # of rank below 32
    expected = jofc.spectrum(D)[:50]
    assert_allclose(jofc.ClassicalMDS(50).fit(D).eigenvalues_, expected, atol=1e-10 * expected[0])


def test_gower_projection_matches_pca_projection():
    points = np.random.default_rng(0).normal(size=(60, 5))
    train_mean = points[:50].mean(axis=0)
    train_points = points[:50] - train_mean
    new_points = points[50:] - train_mean
    model = jofc.ClassicalMDS(2).fit(cdist(train_points, train_points))
    loadings = np.linalg.lstsq(train_points, model.embedding_)[0]
    assert_allclose(loadings.T @ loadings, np.eye(2), atol=1e-10)
    R = cdist(new_points, train_points)
    assert_allclose(model.transform(R), new_points @ loadings, atol=1e-10)


@pytest.mark.parametrize("n", [40, 600])
def test_auto_n_components_finds_dimension_of_isotropic_data(n):
    points = np.linalg.qr(np.random.default_rng(0).normal(size=(n, 4))).Q
    assert jofc.ClassicalMDS("auto").fit(cdist(points, points)).n_components_ == 4


def test_select_dimension_applies_each_rule():
    eigenvalues = [10, 9, 4, 3.5, 1.5, 0.4, 0, -1, -2]
    assert jofc.select_dimension(eigenvalues, "gap") == 2
    assert jofc.select_dimension(eigenvalues, "trace", share=0.9) == 3
    assert jofc.select_dimension(eigenvalues, "negative") == 4
    assert [jofc.select_dimension(eigenvalues, elbow=elbow) for elbow in (1, 2, 9)] == [2, 4, 6]


@pytest.mark.parametrize(
    "eigenvalues, problem",
    [([[2, 1]], r"shape \(1, 2\)"), ([2, np.nan], "NaN or infinity"), ([0, -1], "no positive")],
)
def test_select_dimension_rejects_invalid_eigenvalues(eigenvalues, problem):
    with pytest.raises(ValueError, match=f"eigenvalues must be .*; got {problem}"):
        jofc.select_dimension(eigenvalues)


def test_procrustes_without_reflection_returns_optimal_proper_rotation():
    rng = np.random.default_rng(0)
    target = rng.normal(size=(12, 2))
    source = target * [1, -1] + 0.1 * rng.normal(size=(12, 2))
    # In the complex plane, rotation and scaling are one regression coefficient.
    complex_source = (source - source.mean(axis=0)) @ [1, 1j]
    complex_target = (target - target.mean(axis=0)) @ [1, 1j]
    coefficient = np.vdot(complex_source, complex_target) / np.vdot(complex_source, complex_source)
    expected_residual = (abs(coefficient * complex_source - complex_target) ** 2).sum()

    transformation = jofc.procrustes(source, target, reflection=False)
    assert np.linalg.det(transformation.rotation) == pytest.approx(1)
    assert transformation.residual == pytest.approx(expected_residual)
    assert jofc.procrustes(source, target).residual < transformation.residual / 10

    transformations = jofc.generalized_procrustes([source, target, target], reflection=False)
    rotations = [transformation.rotation for transformation in transformations]
    assert_allclose(np.linalg.det(rotations), 1)


@pytest.mark.parametrize("unit", [1e-150, 1, 1e150])
def test_procrustes_aligns_rows_by_label_at_any_scale(unit):
    target = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 2)) * unit, list("abcde"))
    source = -2 * target.iloc[::-1]
    aligned = jofc.procrustes(source, target).apply(source)
    assert_allclose(aligned.loc[target.index], target)
    rigidly_aligned = jofc.procrustes(source, target, scale=False).apply(source)
    assert_allclose(pdist(rigidly_aligned / unit), pdist(source / unit))


def test_procrustes_rejects_dissimilarity_matrix():
    D = make_matrix("gaussian", 6)
    with pytest.raises(ValueError, match="Embed it first"):
        jofc.procrustes(D, D)

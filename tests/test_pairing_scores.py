"""The truncated scores and the decoy estimate of `Pairing`, against dense and exact results."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from jofc._numerics.sparse import SparseTable
from jofc.joint.kernels import compute_leading_eigenpairs
from jofc.partners.candidates import BLOCK_ROWS, N_CANDIDATES, find_candidates
from jofc.partners.collection import NARROW_GAMMA, WIDE_GAMMA, Collection
from jofc.partners.decoys import RowLayout, compute_row_features, estimate_partnered_fraction
from jofc.partners.hat_scores import (
    SPARSE_HAT_ROW_ENTRIES,
    LowRankHatScore,
    SparseHatScore,
    make_low_rank_hat,
)
from jofc.partners.profiles import ProfileScore, compute_profiles


def make_collection(n, seed):
    points = np.random.default_rng(seed).normal(size=(n, 5))
    D = cdist(points, points)
    return Collection(np.float32(D / D.mean()), None, n_iter=2, seed=seed)


def compute_exact_hat(kernel, ridge):
    kernel = kernel.astype(float)
    return kernel @ np.linalg.inv(kernel + ridge * np.eye(len(kernel)))


def compute_exact_damped_hat(kernel, ridge):
    H = compute_exact_hat(kernel, ridge)
    H += H.diagonal()[:, None] / (len(H) - 1)
    np.fill_diagonal(H, 0)
    norms = np.linalg.norm(H, axis=1)
    return H / np.sqrt(np.outer(norms, norms))


def compute_relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("density", [0, 0.3])
def test_sparse_table_matches_dense_operations(dtype, density):
    rng = np.random.default_rng(0)
    dense = rng.random((9, 7), dtype) * (rng.random((9, 7)) < density)
    table = SparseTable.from_csr(csr_array(dense))
    factor = rng.random((9, 3), dtype)
    indices = np.array([5, 0, 3])
    assert_array_equal(table.select_rows(indices).toarray(), dense[indices])
    assert_array_equal(table.select_columns(indices).toarray(), dense[:, indices])
    assert_allclose(table.sum_rows(), dense.sum(axis=1), rtol=1e-6)
    assert_allclose(table.T @ factor, dense.T @ factor, rtol=1e-6)
    assert_allclose(table @ factor[:7, 1], dense @ factor[:7, 1], rtol=1e-6)


def test_leading_eigenpairs_match_full_decomposition():
    kernel = make_collection(300, seed=0).compute_kernel(WIDE_GAMMA)
    values, vectors = compute_leading_eigenpairs(kernel, 60, 4, 1e-5, np.random.default_rng(0))
    assert_allclose(values[-20:], np.linalg.eigvalsh(kernel)[-20:], rtol=1e-3)
    assert_allclose(vectors.T @ vectors, np.eye(60), atol=1e-4)


@pytest.mark.parametrize(("n", "max_error"), [(80, 1e-4), (400, 0.2)])
def test_low_rank_hat_approximates_exact_hat(n, max_error):
    collection = make_collection(n, seed=0)
    expected = compute_exact_damped_hat(collection.compute_kernel(WIDE_GAMMA), ridge=3)
    hat = make_low_rank_hat(collection.eigenpairs[WIDE_GAMMA], ridge=3)
    assert compute_relative_error(hat.toarray(), expected) < max_error
    assert_allclose(hat @ np.eye(n), hat.toarray(), atol=1e-6)


def test_sparse_hat_keeps_largest_entries_of_exact_hat():
    collection = make_collection(400, seed=0)
    expected = compute_exact_damped_hat(collection.compute_kernel(NARROW_GAMMA), ridge=30)
    hat = collection.compute_sparse_hat(ridge=30)
    assert hat.nnz == pytest.approx(400 * SPARSE_HAT_ROW_ENTRIES, rel=0.1)
    assert compute_relative_error(hat.data, expected[hat.nonzero()]) < 0.01
    assert np.abs(expected[hat.toarray() == 0]).max() < 2 * np.abs(hat.data).min()


@pytest.mark.parametrize("is_sparse", [False, True])
def test_hat_score_matches_dense_formula(is_sparse):
    collections = [make_collection(90, seed=0), make_collection(70, seed=1)]
    if is_sparse:
        score = SparseHatScore(*(collection.compute_sparse_hat(30) for collection in collections))
    else:
        hats = (make_low_rank_hat(collection.eigenpairs[None], 1) for collection in collections)
        score = LowRankHatScore(*hats)
    rng = np.random.default_rng(0)
    P = np.float32(rng.random((90, 70)) * (rng.random((90, 70)) < 0.05))
    rows = rng.permutation(np.arange(10, 90))
    columns = rng.permutation(np.arange(10, 70))
    P[:10] = P[:, :10] = 0
    P[:10, :10] = np.eye(10)

    A = score.A.toarray()
    B = score.B.toarray()
    expected = A @ P @ B.T + (A @ P) * (P @ B.T)
    assert_allclose(score(csr_array(P), columns)(rows), expected[np.ix_(rows, columns)], atol=1e-5)


def test_decoy_scores_its_look_alike_as_if_its_partner_were_absent():
    rng = np.random.default_rng(0)
    n = 120
    points = rng.normal(size=(n, 60))
    look_alike = points[0] + 0.3 * rng.normal(size=60)
    others = points[1:]

    def score_look_alike(second_points, P):
        """Return the score of object 0 against the last of ``second_points``."""
        hats = []
        for X in (points, second_points):
            collection = Collection(np.float32(cdist(X, X) / 11), None, n_iter=2, seed=0)
            hats.append(make_low_rank_hat(collection.eigenpairs[None], ridge=1))
        last_column = np.array([len(second_points) - 1])
        return LowRankHatScore(*hats)(csr_array(np.float32(P)), last_column)(np.array([0])).item()

    expected = score_look_alike(np.vstack([others, look_alike]), np.eye(n, k=-1))
    decoy_score = score_look_alike(np.vstack([points, look_alike]), np.eye(n, n + 1))
    unpaired = np.eye(n, n + 1)
    unpaired[0] = 0
    uncorrected_score = score_look_alike(np.vstack([points, look_alike]), unpaired)
    assert decoy_score == pytest.approx(expected, rel=0.1)
    assert uncorrected_score < 0.8 * expected


def test_profile_score_is_negative_distance_between_profiles():
    first, second = (make_collection(n, seed=n).D for n in (50, 40))
    expected = -cdist(compute_profiles(first, 40), compute_profiles(second, 40))
    table = ProfileScore(first, second)(None, np.arange(40))(np.arange(50))
    assert_allclose(table, expected, atol=1e-3)


@pytest.mark.parametrize("n_columns", [5, 200])
def test_candidates_are_largest_entries_in_column_order(n_columns):
    table = np.random.default_rng(0).random((BLOCK_ROWS + 10, n_columns))
    candidates = find_candidates(table)
    assert_array_equal(candidates.columns, np.sort(np.argsort(table)[:, -N_CANDIDATES:]))
    assert_array_equal(candidates.values, np.take_along_axis(table, candidates.columns, axis=1))


def test_row_features_are_best_score_and_its_margins():
    table = np.array([[9.0, 2, 1], [6, 3, 0], [1, 5, 3]])
    expected = [[9, 5, 7, 3], [6, 3, 3, -3], [5, 2, 2, 2]]
    assert_allclose(compute_row_features(find_candidates(table)), expected)


@pytest.mark.parametrize("fraction", [0.1, 0.5, 1])
def test_partnered_estimate_recovers_gaussian_mixture(fraction):
    rng = np.random.default_rng(0)
    layout = RowLayout(slice(0, 500), slice(500, 1500), slice(1500, None))
    is_partnered = np.r_[np.arange(1500) < 500, np.arange(2000) < 2000 * fraction]
    features = rng.normal(size=(2, len(is_partnered), 1)) + 2 * is_partnered[:, None]
    estimate = estimate_partnered_fraction(features, layout)
    assert estimate.fraction == pytest.approx(fraction, abs=0.03)
    assert np.abs(estimate.log_ratios - (2 * features[..., 0] - 2)).mean() < 0.15
    assert estimate.compute_probabilities()[:, layout.unknown].mean() == pytest.approx(
        fraction, abs=0.03
    )

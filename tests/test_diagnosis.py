"""`diagnose`, against R and against brute force."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.spatial.distance import pdist, squareform

from jofc import diagnose

RANDOM_MATRIX = squareform(np.random.default_rng(0).random(66))  # 12 objects, not metric


def test_diagnose_matches_r_cmdscale(reference):
    for case in reference.read_cases("cmdscale"):
        diagnosis = diagnose(reference.read_table(case["input"]))
        expected_share = 1 - case["gof"][0] / case["gof"][1]
        assert diagnosis.negative_eigenvalues == case["n_negative"]
        assert diagnosis.most_negative_eigenvalue == approx(min(case["eigenvalues"]), rel=1e-8)
        assert diagnosis.negative_share == approx(expected_share, rel=1e-8)
        assert diagnosis.additive_constant == approx(case["cailliez_constant"], rel=1e-8)


def test_additive_constant_is_minimal():
    offset = diagnose(RANDOM_MATRIX).additive_constant * (1 - np.eye(12))
    assert diagnose(RANDOM_MATRIX + offset).negative_eigenvalues == 0
    assert diagnose(RANDOM_MATRIX + 0.999 * offset).negative_eigenvalues > 0


def test_triangle_violations_match_brute_force():
    labels = list("abcdefghijkl")
    D = pd.DataFrame(RANDOM_MATRIX, labels, labels, copy=True)
    D.loc["a", "b"] = D.loc["b", "a"] = np.nan
    triples = combinations(labels, 3)
    sides = np.array([[D.at[pair] for pair in combinations(triple, 2)] for triple in triples])
    excess = 2 * sides.max(axis=1) - sides.sum(axis=1)
    expected_count = (excess > 0).sum()

    diagnosis = diagnose(D)
    assert diagnosis.triangle_violations == expected_count
    assert diagnosis.triangle_share == approx(expected_count / np.isfinite(excess).sum())
    a, b, c = diagnosis.worst_triple
    assert D.at[a, c] - D.at[a, b] - D.at[b, c] == approx(np.nanmax(excess))
    assert diagnosis.worst_excess == approx(np.nanmax(excess))
    assert diagnosis.missing_pairs == 1
    assert diagnosis.additive_constant is None


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_diagnose_ignores_rounding_error_of_collinear_points(dtype):
    points = np.random.default_rng(0).random((30, 1))
    diagnosis = diagnose(squareform(pdist(points)).astype(dtype))
    assert diagnosis.worst_triple is None
    assert diagnosis.negative_eigenvalues == 0
    assert diagnosis.additive_constant == 0


@pytest.mark.parametrize("scale", [1e-150, 1e150])
def test_diagnose_is_scale_equivariant(scale):
    expected = diagnose(RANDOM_MATRIX)
    scaled = diagnose(RANDOM_MATRIX * scale)
    assert scaled.triangle_violations == expected.triangle_violations
    assert scaled.negative_share == approx(expected.negative_share)
    assert scaled.additive_constant / scale == approx(expected.additive_constant)
    assert scaled.most_negative_eigenvalue / scale**2 == approx(expected.most_negative_eigenvalue)


def test_diagnose_reports_asymmetry_and_diagonal_without_raising():
    diagnosis = diagnose(np.array([[1, 0, 2], [0, 0, 3], [5, 3, 0]], dtype=np.uint8))
    assert diagnosis.coinciding_pairs == 1
    assert diagnosis.largest_asymmetry == 3
    assert diagnosis.largest_diagonal == 1
    assert diagnosis.to_series()["n_objects"] == 3
    assert ["largest_asymmetry", "3"] in [line.split() for line in repr(diagnosis).splitlines()]


def test_diagnose_rejects_negative_entries():
    with pytest.raises(ValueError, match="negative"):
        diagnose(-RANDOM_MATRIX)


def test_diagnose_subsamples_large_matrix_deterministically():
    D = squareform(np.random.default_rng(0).random(520 * 519 // 2))
    diagnosis = diagnose(D)
    assert diagnosis.n_objects == 520
    assert diagnosis.n_examined == 500
    assert diagnosis == diagnose(D)
    # Three uniform sides violate the triangle inequality with probability 1/2.
    assert diagnosis.triangle_share == approx(0.5, abs=0.01)
    a, b, c = diagnosis.worst_triple
    assert D[a, c] - D[a, b] - D[b, c] == approx(diagnosis.worst_excess)

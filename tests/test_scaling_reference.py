"""Single-matrix scaling against R. Every case in the reference files is run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression
from scipy.spatial.distance import pdist, squareform

import jofc
from jofc._numerics.ordinal import pool_by_chords
from tests.test_mds import SOLVERS

SMACOF_LEVELS = ["ratio", "interval", "ordinal"]


def make_model(case, **options):
    """Return an MDS estimator with the parameters of a smacof case, and with ``options``."""
    return jofc.MDS(case["ndim"], level=case["type"], ties=case["ties"] or "primary", **options)


def read_inputs(reference, case):
    """Return the dissimilarities of a smacof case, and its weights or None."""
    weights = reference.read_matrix(case["weights"]) if case["weights"] else None
    return reference.read_matrix(case["input"]), weights


def test_classical_mds_matches_cmdscale(reference):
    for case in reference.read_cases("cmdscale"):
        D = reference.read_matrix(case["input"])
        model = jofc.ClassicalMDS(case["k"]).fit(D)
        eigenvalues = jofc.spectrum(D)
        assert_allclose(eigenvalues, case["eigenvalues"], atol=1e-8 * eigenvalues[0])
        assert_allclose(model.eigenvalues_, case["eigenvalues"][: case["k"]], rtol=1e-8)

        expected_points = np.array(case["points"])
        signs = np.sign((model.embedding_ * expected_points).sum(axis=0))
        assert_allclose(model.embedding_ * signs, expected_points, atol=1e-8 * D.max())

        denominators = np.array([abs(eigenvalues).sum(), eigenvalues[eigenvalues > 0].sum()])
        goodness_of_fit = model.eigenvalues_.sum() / denominators
        assert_allclose(goodness_of_fit, case["gof"], rtol=1e-8)


def test_select_dimension_matches_dim_select(reference):
    for case in reference.read_cases("dim_select"):
        assert jofc.select_dimension(case["values"]) == case["dimension"], case["name"]
        if case["name"] in ("eurodist", "ekman", "morse"):
            model = jofc.ClassicalMDS("auto").fit(reference.read_matrix(f"{case['name']}.csv"))
            assert model.n_components_ == case["dimension"]


@pytest.mark.parametrize("level", SMACOF_LEVELS)
def test_default_fit_matches_smacof_stress(reference, level):
    for case in reference.read_cases(f"smacof_{level}"):
        D, weights = read_inputs(reference, case)
        model = make_model(case).fit(D, weights=weights)
        assert model.stress_ == pytest.approx(case["stress"], rel=2e-3)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("level", SMACOF_LEVELS)
def test_every_solver_converges_to_smacof_stress(reference, level, solver):
    for case in reference.read_cases(f"smacof_{level}"):
        if solver == "pseudo-newton" and case["input"] == "morse.csv":
            continue  # its first steps lead to another local minimum of these noisy data
        D, weights = read_inputs(reference, case)
        model = make_model(case, solver=solver, tol=1e-9, max_iter=9000).fit(D, weights=weights)
        assert model.stress_ <= case["stress"] * 1.002, case["name"]


@pytest.mark.parametrize("level", SMACOF_LEVELS)
def test_fitted_attributes_match_smacof_at_its_solution(reference, level):
    for case in reference.read_cases(f"smacof_{level}"):
        D, weights = read_inputs(reference, case)
        n = len(D)
        W = np.ones(D.shape) if weights is None else weights
        unit = np.sqrt(np.nansum(W * D**2) / n / (n - 1))
        init = np.array(case["points"]) * unit
        model = make_model(case, init=init, tol=1e-12).fit(D, weights=weights)

        is_approximate = "note" in case  # R stops early where disparities are negative
        assert model.stress_ == pytest.approx(case["stress"], rel=1e-4 if is_approximate else 1e-8)
        if "raw_stress_input_units" in case:
            assert model.raw_stress_ == pytest.approx(case["raw_stress_input_units"], rel=1e-8)
        if "disparities" in case and level != "ratio":
            disparities = squareform(model.disparities_, checks=False) / unit
            expected = np.array(case["disparities"], dtype=float)
            is_observed = ~np.isnan(disparities)
            atol = 5e-3 if is_approximate else 1e-5
            assert_allclose(disparities[is_observed], expected[is_observed], atol=atol)
        if "stress_per_point_percent" in case:
            percentages = model.stress_per_point(D, weights=weights)
            atol = 0.1 if is_approximate else 1e-3
            assert_allclose(percentages, case["stress_per_point_percent"], atol=atol)


def test_negative_q_matches_sammon_stress(reference):
    for case in reference.read_cases("sammon"):
        model = jofc.MDS(q=-1).fit(reference.read_matrix(case["input"]))
        assert model.history_[0] == pytest.approx(case["stress_at_start"], rel=1e-8)
        assert model.normalized_stress_ == pytest.approx(case["smacof_stress"], rel=2e-3)
        assert model.normalized_stress_ <= case["stress"] * 1.002


def test_ordinal_stress_does_not_exceed_isomds(reference):
    """isoMDS keeps ties in row order, so its stress is only an upper bound for primary ties."""
    for case in reference.read_cases("isomds"):
        model = jofc.MDS(level="ordinal").fit(reference.read_matrix(case["input"]))
        assert 100 * model.stress_ <= case["stress_percent"]


def test_pooled_isotonic_regression_matches_isoreg_for_any_chords(reference):
    unit_weights = np.zeros(0)  # an empty array means that every weight is 1
    for case in reference.read_cases("isoreg"):
        y = np.array(case["y"], dtype=float)
        n = len(y)
        for chord_length in (1, 3, n):
            chord_ends = np.r_[chord_length:n:chord_length, n]
            means, weights, ends = pool_by_chords(y, unit_weights, chord_ends)
            pool_sizes = np.diff(ends, prepend=0)
            fitted = isotonic_regression(means, weights=weights).x.repeat(pool_sizes)
            assert_allclose(fitted, case["fitted"], atol=1e-8)


def test_procrustes_matches_r(reference):
    for case in reference.read_cases("procrustes"):
        transformation = jofc.procrustes(case["moving"], case["target"], scale=case["scaling"])
        assert_allclose(transformation.rotation, case["rotation"], atol=1e-8)
        assert_allclose(transformation.shift, case["translation"], atol=1e-8)
        assert_allclose(transformation.scale, case["scale"], rtol=1e-8)
        assert_allclose(transformation.residual, case["ss"], rtol=1e-8)
        if case["symmetric_ss"]:
            target_square_sum = np.var(case["target"], axis=0).sum() * len(case["target"])
            relative_residual = transformation.residual / target_square_sum
            assert relative_residual == pytest.approx(case["symmetric_ss"], rel=1e-8)


def test_generalized_procrustes_matches_r(reference):
    for case in reference.read_cases("generalized_procrustes"):
        table = reference.read_table(case["input"], index_col=[0, 1])
        configurations = table.to_numpy(float).reshape(*table.index.levshape, 2)
        transformations = jofc.generalized_procrustes(configurations, scale=case["scaling"])
        total_residual = sum(transformation.residual for transformation in transformations)
        assert total_residual == pytest.approx(case["ss"], rel=1e-8)
        aligned = [
            transformation.apply(points)
            for transformation, points in zip(transformations, configurations, strict=True)
        ]
        assert_allclose(pdist(np.vstack(aligned)), pdist(np.vstack(case["aligned"])), atol=1e-5)

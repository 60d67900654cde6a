"""Calibration of statistics, and the posterior probabilities of partners."""

import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, permutations
from math import comb, factorial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from scipy.stats import betabinom

from jofc.probability.assignment import (
    compute_candidate_probabilities,
    compute_partner_probabilities,
)
from jofc.probability.calibration import SLOPE_RIDGE, Calibration


def enumerate_partner_probabilities(log_ratios, prior=(1, 1)):
    """Return the exact partner probabilities, by summing over all the pairings."""
    m1, m2 = log_ratios.shape
    pair_weights = np.zeros((m1, m2))
    total_weight = 0
    for k in range(min(m1, m2) + 1):
        n_pairings = comb(m1, k) * comb(m2, k) * factorial(k)
        for rows in combinations(range(m1), k):
            for columns in permutations(range(m2), k):
                pairs = (list(rows), list(columns))
                weight = (
                    np.exp(log_ratios[pairs].sum())
                    * betabinom.pmf(k, min(m1, m2), *prior)
                    / n_pairings
                )
                pair_weights[pairs] += weight
                total_weight += weight
    return pair_weights / total_weight


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (5, 1), (4, 4), (3, 6), (6, 4)])
@pytest.mark.parametrize("mean, std", [(0, 0), (-1, 2), (2, 3), (8, 1)])
def test_partner_probabilities_match_enumeration(shape, mean, std):
    log_ratios = np.random.default_rng(0).normal(mean, std, shape)
    expected = enumerate_partner_probabilities(log_ratios)
    assert_allclose(compute_partner_probabilities(log_ratios), expected, atol=0.02)


@pytest.mark.parametrize(
    "log_ratios",
    [np.array([[20.2, 20], [20, 20.2]]), np.array([[60, -9, -9], [30, 8, 8.5]])],
    ids=["near_duplicates", "first_choice_taken"],
)
def test_partner_probabilities_match_enumeration_for_near_ties(log_ratios):
    expected = enumerate_partner_probabilities(log_ratios)
    assert_allclose(compute_partner_probabilities(log_ratios), expected, atol=0.02)


@pytest.mark.parametrize("prior", [(1, 1), (9, 2), (2, 6)])
@pytest.mark.parametrize("seed", range(3))
def test_candidate_probabilities_match_enumeration(seed, prior):
    rng = np.random.default_rng(seed)
    candidates = np.sort([rng.choice(6, 3, replace=False) for _ in range(5)])
    log_ratios = rng.normal(2, 2, candidates.shape)
    dense_log_ratios = np.full((5, 6), -np.inf)
    np.put_along_axis(dense_log_ratios, candidates, log_ratios, axis=1)
    expected = enumerate_partner_probabilities(dense_log_ratios, prior)
    probabilities = compute_candidate_probabilities(candidates, log_ratios, 6, 100_000, prior)
    assert_allclose(probabilities, np.take_along_axis(expected, candidates, axis=1), atol=0.02)


def test_partner_probabilities_are_permutation_equivariant():
    rng = np.random.default_rng(0)
    log_ratios = rng.normal(0, 3, (30, 40))
    order = np.ix_(rng.permutation(30), rng.permutation(40))
    expected = compute_partner_probabilities(log_ratios)[order]
    assert_array_equal(compute_partner_probabilities(log_ratios[order]), expected)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_calibration_recovers_gaussian_log_ratio(scale):
    rng = np.random.default_rng(0)
    matched = scale * rng.normal(0, 1, 4000)
    unmatched = scale * rng.normal(2, 1, 40_000)
    calibration = Calibration.fit(matched, unmatched)
    t = np.array([0.0, 1, 2])
    assert_allclose(calibration.compute_log_ratios(scale * t), 2 - 2 * t, atol=0.1)


def test_calibration_is_finite_on_separable_samples():
    calibration = Calibration.fit(np.zeros(20), np.linspace(1, 2, 50))
    at_matched, at_unmatched = calibration.compute_log_ratios(np.array([0, 1]))
    assert 3 < at_matched < 30
    assert at_unmatched < -3


@pytest.mark.parametrize("matched_offset", [0, 0.2])
def test_calibration_is_zero_without_signal(matched_offset):
    unmatched = np.linspace(1, 2, 50)
    calibration = Calibration.fit(unmatched + matched_offset, unmatched)
    assert_allclose(calibration.compute_log_ratios(unmatched), 0, atol=1e-4)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("separation", [2, 20])
def test_calibration_minimizes_weighted_ridge_logistic_loss(separation, dtype):
    rng = np.random.default_rng(0)
    matched = rng.normal(0, 1, 40).astype(dtype)
    unmatched = rng.normal(separation, 1, 400).astype(dtype)
    weights = rng.random(40)
    calibration = Calibration.fit(matched, unmatched, weights)

    statistics = np.r_[matched, unmatched].astype(float)
    log_odds = calibration.compute_log_ratios(statistics) + np.log(weights.sum() / 400)
    residuals = np.r_[weights * (expit(log_odds[:40]) - 1), expit(log_odds[40:])]
    scale = np.abs(unmatched - np.median(matched)).mean()
    intercept_gradient = residuals.sum()
    slope_gradient = residuals @ statistics / scale + SLOPE_RIDGE * calibration.slope * scale
    assert_allclose([intercept_gradient, slope_gradient], 0, atol=2e-5)


def test_calibration_on_threads_leaves_warning_filters_unchanged(monkeypatch):
    rng = np.random.default_rng(0)
    matched = rng.normal(0, 1, 20)
    unmatched = rng.normal(2, 1, 200)
    expected = Calibration.fit(matched, unmatched)
    expected_filters = list(warnings.filters)

    simplefilter = warnings.simplefilter

    def add_filter_and_sleep(*args, **kwargs):
        """Add the filter, then let other threads run while it is installed."""
        simplefilter(*args, **kwargs)
        time.sleep(0.005)

    monkeypatch.setattr(warnings, "simplefilter", add_filter_and_sleep)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(Calibration.fit, matched, unmatched) for _ in range(12)]
    assert {future.result() for future in futures} == {expected}
    assert warnings.filters == expected_filters

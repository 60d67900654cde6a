"""`MatchTest`, `holdout` and the ROC summaries, on unrelated training objects."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist
from scipy.stats import multivariate_normal
from sklearn.metrics import roc_auc_score

import jofc
from jofc.experiments import gaussian
from jofc.inputs.conditions import check_conditions
from jofc.matching.statistics import FittedScorer

STATISTIC_NAMES = ["distance", "cosine", "likelihood"]


@pytest.fixture(scope="module")
def data():
    """80 training objects and 300 new ones, in two conditions."""
    return gaussian(80, 300, random_state=0)


@pytest.fixture(scope="module")
def fitted_test(data):
    """The default test, fitted to ``data``."""
    return jofc.MatchTest().fit(data.train)


def fit_without_objects(method, Ds, held_out_indices):
    """Fit ``method`` to the other objects; return the model and the indices of those objects."""
    train_indices = np.delete(np.arange(len(Ds[0])), held_out_indices)
    model = method.fit([D[train_indices][:, train_indices] for D in Ds])
    return model, train_indices


def compute_rms_coordinate(model):
    """Return the root mean square coordinate of the embedding, by which distances are divided."""
    return np.sqrt(np.mean(np.square(model.embedding_)))


def simulate_unrelated_third_condition(n, m, **options):
    """Return ``Ds`` and ``Rs`` of three conditions, of which the last measures other objects."""
    related = gaussian(n, m, K=3, random_state=0, **options)
    unrelated = gaussian(n, m, K=3, random_state=1, **options)
    Ds = [*related.train[:2], unrelated.train[2]]
    Rs = [*related.matched[:2], unrelated.matched[2]]
    return Ds, Rs


def compute_odds_per_object(w, n):
    """Return ``w / ((1 - w) n)``, which fixes JOFC's balance of its two stress terms."""
    return w / (1 - w) / n


def build_method(row):
    """Return the unfitted method that a row of ``selection_`` describes."""
    parameters = {"w": row.w} if row.method == "JOFC" else {}
    for setting in filter(None, row.settings.split(", ")):
        name, text = setting.split("=")
        parameters[name] = text if text.isalpha() else float(text)
    return getattr(jofc, row.method)(row.n_components, **parameters)


def test_roc_summaries_handle_ties():
    matched, unmatched = np.random.default_rng(0).poisson([[3], [5]], (2, 200))
    auc = jofc.auc(matched, unmatched)
    assert auc == pytest.approx(roc_auc_score([0] * 200 + [1] * 200, [*matched, *unmatched]))

    curve = jofc.roc(matched, unmatched)
    expected_power = curve["power"][curve["size"] <= 0.1].max()
    assert np.trapezoid(curve["power"], curve["size"]) == pytest.approx(auc)
    assert jofc.power(matched, unmatched, 0.1) == expected_power

    critical_value = jofc.critical_value(matched, 0.1)
    assert (1 + (matched > critical_value).sum()) / 201 <= 0.1
    assert (1 + (matched >= critical_value).sum()) / 201 > 0.1


@pytest.mark.parametrize(
    "matched, unmatched, message",
    [([], [1], "^matched must hold .* got 0"), ([1], [2, np.nan], "^unmatched .* 1 finite")],
)
def test_auc_error_names_invalid_sample(matched, unmatched, message):
    with pytest.raises(ValueError, match=message):
        jofc.auc(matched, unmatched)


def test_matching_ratio_requires_strict_mutual_nearest_neighbours():
    assert jofc.matching_ratio([[1, 2, 9], [9, 3, 9], [9, 9, 0]]) == 2 / 3
    assert jofc.matching_ratio(pd.DataFrame([[5, 1], [1, 5]], ["a", "b"], ["b", "a"])) == 1
    assert jofc.matching_ratio(np.ones((4, 4))) == 0


def test_likelihood_and_cosine_statistics_match_their_formulas(data):
    likelihood_test = jofc.MatchTest(jofc.JOFC(3), statistic="likelihood").fit(data.train)
    cosine_test = jofc.MatchTest(jofc.JOFC(3), statistic="cosine").fit(data.train)
    covariance = likelihood_test.method_.covariance(data.train)
    a, b = likelihood_test.method_.transform(data.unmatched)

    log_density_a = multivariate_normal(cov=covariance[:3, :3]).logpdf(a)
    log_density_b = multivariate_normal(cov=covariance[3:, 3:]).logpdf(b)
    joint_log_density = multivariate_normal(cov=covariance).logpdf(np.hstack([a, b]))
    expected = log_density_a + log_density_b - joint_log_density
    assert_allclose(likelihood_test.statistics(data.unmatched), expected, atol=1e-3)
    assert_allclose(cosine_test.pairwise(*data.unmatched), cdist(a, b, "cosine"), atol=1e-12)


@pytest.mark.parametrize("kernel", ["linear", "exponential"])
def test_cca_likelihood_statistic_matches_gaussian_densities(data, kernel):
    model = jofc.CCA(3, kernel=kernel).fit(data.train)
    covariance = model.covariance(data.train)
    first, second = model.embedding_
    assert_allclose(covariance[:3, 3:], first.T @ second / len(first), atol=1e-12)

    a, b = model.transform(data.unmatched)
    log_density_a = multivariate_normal(cov=covariance[:3, :3]).logpdf(a)
    log_density_b = multivariate_normal(cov=covariance[3:, 3:]).logpdf(b)
    joint_log_density = multivariate_normal(cov=covariance).logpdf(np.hstack([a, b]))
    scorer = FittedScorer(model, "likelihood", check_conditions(data.train))
    expected = log_density_a + log_density_b - joint_log_density
    assert_allclose(scorer.score_tuples([a, b]), expected, atol=1e-3)


def test_holdout_averages_over_pairs_of_three_conditions():
    Ds = gaussian(30, 1, K=3, random_state=0).train
    method = jofc.PrM(scaling="classical")
    row = jofc.holdout(Ds, method, repeats=1, random_state=0).iloc[1]

    model, train_indices = fit_without_objects(method, Ds, [row.object, row.other])
    objects = (row.object, row.object, row.other)
    points = model.transform([D[[i]][:, train_indices] for D, i in zip(Ds, objects, strict=True)])
    expected = pdist(np.vstack(points)).mean() / compute_rms_coordinate(model)
    assert row.statistic == pytest.approx(expected)


def test_holdout_equals_fit_without_held_out_objects(data):
    row = jofc.holdout(data.train, jofc.JOFC(), repeats=1, random_state=0).iloc[1]

    model, train_indices = fit_without_objects(jofc.JOFC(), data.train, [row.object, row.other])
    D1, D2 = data.train
    a, b = model.transform([D1[[row.object]][:, train_indices], D2[[row.other]][:, train_indices]])
    expected = np.linalg.norm(a - b) / compute_rms_coordinate(model)
    assert not row.matched
    assert row.statistic == pytest.approx(expected)


def test_fixed_jofc_with_distance_gives_embedded_distances(data):
    method = jofc.JOFC(2, w=0.9)
    test = jofc.MatchTest(method, statistic="distance").fit(data.train)
    assert not hasattr(method, "embedding_")
    expected = cdist(*method.fit(data.train).transform(data.matched))
    assert_allclose(test.pairwise(*data.matched), expected, rtol=1e-14)


def test_method_list_selects_w_with_highest_auc(data):
    weights = [0.1, 0.5, 0.9, 0.99]
    test = jofc.MatchTest([jofc.JOFC(w=w) for w in weights], statistic="distance").fit(data.train)
    assert sorted(test.selection_.w) == weights
    assert test.method_.w == test.selection_.w[test.selection_.auc.idxmax()]


def test_auto_approaches_oracle_auc_and_reports_selection(data, fitted_test):
    auc = jofc.auc(fitted_test.statistics(data.matched), fitted_test.statistics(data.unmatched))
    low, high = fitted_test.auc_interval_
    assert auc > jofc.auc(*data.oracle) - 0.01
    assert low < auc <= high

    best = fitted_test.selection_.iloc[0]
    assert best.method == type(fitted_test.method_).__name__
    assert best.statistic == fitted_test.statistic_
    assert set(fitted_test.selection_.method) == {"JOFC", "PrM", "CCA"}


@pytest.mark.parametrize(
    "options",
    [
        {},
        *(
            {"method": jofc.PrM(5, scaling="classical"), "statistic": name}
            for name in STATISTIC_NAMES
        ),
        {"method": jofc.CCA(10, kernel="exponential", ridge=0.3), "statistic": "likelihood"},
    ],
    ids=str,
)
def test_pvalues_of_true_matches_are_uniform(options):
    samples = (gaussian(39, 100, K=2 + seed % 2, random_state=seed) for seed in range(60))
    pvalues = np.array(
        [jofc.MatchTest(**options).fit(sample.train).pvalues(sample.matched) for sample in samples]
    )
    # One training set's size scatters by 0.04 at 0.05 and 0.1 at 0.5: allow four standard errors.
    assert (pvalues <= 0.05).mean() < 0.07
    assert 0.44 < (pvalues <= 0.5).mean() < 0.56


@pytest.mark.parametrize("container", [np.array, pd.Series, pd.DataFrame])
def test_calibrate_returns_nan_for_nan_statistic(fitted_test, container):
    pvalues = fitted_test.calibrate(container([np.nan, -np.inf, np.inf]))
    min_pvalue = 1 / (len(fitted_test.null_) + 1)
    assert_array_equal(np.ravel(pvalues), [np.nan, 1, min_pvalue])


def test_calibrate_returns_scalar_for_scalar(fitted_test):
    assert isinstance(fitted_test.calibrate(0.0), float)
    assert np.isnan(fitted_test.calibrate(np.nan))


def test_fit_warns_on_independent_conditions():
    n_warned = 0
    for seed in range(12):
        Ds = [gaussian(50, 1, random_state=[seed, k]).train[0] for k in range(2)]
        with warnings.catch_warnings(record=True, action="always") as caught:
            jofc.MatchTest().fit(Ds)
        n_warned += any("no better than chance" in str(warning.message) for warning in caught)
    assert n_warned >= 11


def test_pairwise_candidates_and_assign_are_consistent(data, fitted_test):
    R1 = pd.DataFrame(data.matched[0][:6], list("abcdef"))
    R2 = pd.DataFrame(data.matched[1][:9], list("ABCDEFGHI"))
    table = fitted_test.pairwise(R1, R2)
    assert_allclose(np.diag(table), fitted_test.statistics([R1, R2[:6]]))
    assert_allclose(fitted_test.pairwise(R2, R1, conditions=(1, 0)), table.T)

    top_candidates = fitted_test.candidates(R1, R2, top=3)
    expected_candidates = table.loc["b"].nsmallest(3).index.tolist()
    assert top_candidates.candidate[top_candidates.object == "b"].tolist() == expected_candidates

    assigned = fitted_test.assign(R1, R2)
    _, expected_columns = linear_sum_assignment(table)
    assert list(assigned.candidate) == list(table.columns[expected_columns])
    assert "pvalue" not in assigned

    all_candidates = fitted_test.candidates(R1, R2, top=9).set_index(["object", "candidate"])
    assigned_pairs = list(zip(assigned.object, assigned.candidate, strict=True))
    expected_rows = all_candidates.loc[assigned_pairs].drop(columns="rank")
    assert_frame_equal(assigned.set_index(["object", "candidate"]), expected_rows)
    assert all_candidates.probability.groupby("object").sum().max() < 1.001


def test_mismatch_in_any_of_three_conditions_is_rejected():
    data = gaussian(100, 200, K=3, random_state=0)
    test = jofc.MatchTest().fit(data.train)
    for mismatched_condition in range(3):
        Rs = list(data.matched)
        Rs[mismatched_condition] = np.roll(Rs[mismatched_condition], 1, axis=0)
        assert test.reject(Rs).mean() > 0.85

    nearest = test.candidates(*data.matched[1:], top=1, conditions=(1, 2))
    assert (nearest.object == nearest.candidate).mean() > 0.25


def test_identical_conditions_are_never_rejected(data):
    test = jofc.MatchTest(jofc.PrM(5), statistic="distance").fit(data.train[:1] * 2)
    assert (test.pvalues(data.matched[:1] * 2) == 1).all()


def test_large_input_selects_on_subsample():
    data = gaussian(1250, 500, random_state=0)
    test = jofc.MatchTest().fit(data.train)
    assert 200 < len(test.null_) <= 1000
    assert len(test.method_.embedding_[0]) == 1250
    assert test.reject(data.matched).mean() < 0.12
    assert test.reject(data.unmatched).mean() > 0.85


def test_n_jobs_does_not_change_null(data, fitted_test):
    assert_array_equal(jofc.MatchTest(n_jobs=2).fit(data.train).null_, fitted_test.null_)


@pytest.mark.parametrize("method", ["auto", jofc.PrM()], ids=["threads", "joblib"])
def test_progress_bar_counts_folds(capsys, method):
    jofc.MatchTest(method, progress=True).fit(gaussian(90, 1, random_state=0).train)
    assert "5/5" in capsys.readouterr().err


def test_too_few_training_pairs_raise(data, fitted_test):
    message = "level 0.01 needs at least 99 training pairs; there are 80"
    with pytest.raises(ValueError, match=message):
        fitted_test.reject(data.matched, level=0.01)
    with pytest.raises(ValueError, match="at least 10 training pairs"):
        jofc.MatchTest().fit([D[:9, :9] for D in data.train])
    smallest_Ds = [data.train[0][:10, :10]] * 2
    assert len(jofc.MatchTest(jofc.PrM()).fit(smallest_Ds, groups=range(10)).null_) == 10


def test_null_and_auc_are_corrected_for_selection_bias():
    class NoisePrM(jofc.PrM):
        """An uninformative method."""

        def place(self, k, R):
            """Return pseudo-random points, which differ for each ``tol``."""
            return np.sin(1e7 * self.tol * super().place(k, R))

    methods = [NoisePrM(scaling="classical", tol=1 / k) for k in range(1, 21)]
    top_aucs = []
    reported_aucs = []
    null_against_new_aucs = []
    for seed in range(16):
        data = gaussian(30, 200, random_state=seed)
        with warnings.catch_warnings(action="ignore"):
            test = jofc.MatchTest(methods, statistic="cosine").fit(data.train)
        top_aucs.append(test.selection_.auc[0])
        reported_aucs.append(test.auc_)
        null_against_new_aucs.append(jofc.auc(test.null_, test.statistics(data.matched)))
    assert np.mean(top_aucs) > 0.58
    assert abs(np.mean(reported_aucs) - 0.5) < 0.05
    assert abs(np.mean(null_against_new_aucs) - 0.5) < 0.05


def test_probabilities_are_calibrated_per_condition_pair():
    Ds, Rs = simulate_unrelated_third_condition(100, 30, r=200)
    test = jofc.MatchTest(jofc.PrM(5), statistic="distance").fit(Ds)
    assert test.assign(Rs[0], Rs[1]).probability.mean() > 0.95
    assert test.assign(Rs[0][:15], Rs[1][15:]).probability.mean() < 0.05
    for k, h in [(0, 2), (2, 1)]:
        assert test.assign(Rs[k], Rs[h], conditions=(k, h)).probability.max() < 0.3


def test_likelihood_is_fitted_per_condition_pair():
    Ds, Rs = simulate_unrelated_third_condition(200, 50)
    test = jofc.MatchTest(jofc.PrM(5), statistic="likelihood").fit(Ds)
    assert test.pairwise(Rs[0], Rs[1]).std() > 5
    assert test.pairwise(Rs[1], Rs[2], conditions=(1, 2)).std() < 1


def test_w_selected_on_subsample_is_rescaled_to_all_objects():
    rescaled_w = jofc.JOFC(w=0.8).rescale_parameters(5).w
    expected_odds = compute_odds_per_object(0.8, 100)
    assert compute_odds_per_object(rescaled_w, 500) == pytest.approx(expected_odds)
    assert jofc.JOFC().rescale_parameters(5).w == "auto"

    Ds = [D**2 for D in gaussian(1250, 1, r=1, random_state=0).train]
    test = jofc.MatchTest(allow_missing=True, statistic="distance").fit(Ds)
    subsample_odds = compute_odds_per_object(test.selection_.w[0], 700)
    assert compute_odds_per_object(test.method_.w, 1250) == pytest.approx(subsample_odds)
    assert jofc.MatchTest(jofc.JOFC(5, w=0.8)).fit(Ds).method_.w == 0.8


def test_auc_interval_covers_auc_of_new_objects():
    test = jofc.MatchTest(jofc.PrM(5, scaling="classical"), statistic="distance")
    is_covered = []
    widths = []
    for seed in range(40):
        data = gaussian(40, 500, r=1, random_state=seed)
        with warnings.catch_warnings(action="ignore"):
            test.fit(data.train)
        low, high = test.auc_interval_
        auc = jofc.auc(test.statistics(data.matched), test.statistics(data.unmatched))
        is_covered.append(low <= auc <= high)
        widths.append(high - low)
    assert np.mean(is_covered) >= 0.95
    assert np.mean(widths) < 0.25


def test_auto_selects_small_ridge_for_low_variance_signal():
    # The two conditions share only the directions in which they vary least.
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(300, 3))
    views = [np.hstack([0.12 * shared, rng.normal(size=(300, 6))]) for _ in range(2)]
    data = jofc.experiments.split([cdist(X, X) for X in views], 100, 200, random_state=0)
    test = jofc.MatchTest().fit(data.train)
    assert test.reject(data.unmatched).mean() > 0.9
    assert test.method_.ridge < 0.1


def test_assign_probabilities_are_calibrated():
    assignments = []
    disjoint_probabilities = []
    for seed in range(10):
        data = gaussian(80, 90, r=15, random_state=seed)
        test = jofc.MatchTest([jofc.CCA(5, ridge=0.1), jofc.PrM(5)]).fit(data.train)
        R1, R2 = data.matched
        pairs = test.assign(R1[:60], R2[15:75])  # a quarter of each side has no partner
        assignments.append(pairs.assign(is_correct=pairs.object == pairs.candidate + 15))
        disjoint_probabilities.append(test.assign(R1[:45], R2[45:]).probability)

    pairs = pd.concat(assignments)
    bins = pairs.groupby(pd.cut(pairs.probability, [0.2, 0.8, 0.97, 1]), observed=False)
    assert bins.size().min() > 40
    assert_allclose(bins.is_correct.mean(), bins.probability.mean(), atol=0.08)
    assert (pd.concat(disjoint_probabilities) > 0.5).mean() < 0.02


def test_large_input_calibrates_on_objects_outside_selection_subsample():
    fitted_labels = []

    class SpyPrM(jofc.PrM):
        """PrM that records the objects of every fit."""

        def fit(self, Ds, y=None):
            """Fit, and append the labels to ``fitted_labels``."""
            super().fit(Ds)
            fitted_labels.append(set(self.labels_))
            return self

    labels = range(1, 1251)
    Ds = [pd.DataFrame(D, labels, labels) for D in gaussian(1250, 1, random_state=0).train]
    jofc.MatchTest(SpyPrM(5)).fit(Ds, groups=range(1250))
    selection_labels = set().union(*fitted_labels[:5])
    calibration_fits = fitted_labels[5:-1]
    all_labels = fitted_labels[-1]
    assert len(selection_labels) == 700
    assert calibration_fits
    assert all(selection_labels <= fit_labels < all_labels for fit_labels in calibration_fits)


def test_drifting_statistic_is_averaged_over_fold_fits(data):
    Rs = [R[:9] for R in data.matched]
    order = np.random.default_rng(0).permutation(80)
    fold_tables = []
    for fold in np.array_split(order, 5):
        model, train_indices = fit_without_objects(jofc.CCA(3), data.train, fold)
        a, b = model.transform([R[:, train_indices] for R in Rs])
        fold_tables.append(cdist(a, b, "cosine"))
    expected = np.mean(fold_tables, axis=0).diagonal()

    test = jofc.MatchTest([jofc.CCA(3), jofc.CCA(1)], statistic="cosine")
    test.fit(data.train, groups=range(80))
    assert_allclose(test.statistics(Rs), expected)


def test_assign_is_not_overconfident_with_12_training_pairs():
    assignments = []
    for seed in range(25):
        data = gaussian(12, 20, random_state=seed)
        with warnings.catch_warnings(action="ignore"):
            assignments.append(jofc.MatchTest().fit(data.train).assign(*data.matched))
    confident = pd.concat(assignments).query("probability > 0.5")
    accuracy = (confident.object == confident.candidate).mean()
    assert accuracy > confident.probability.mean() - 0.08


def test_screening_reports_only_complete_aucs_and_matches_full_search():
    data = gaussian(200, 300, r=2, random_state=0)
    screened_test = jofc.MatchTest().fit(data.train)
    table = screened_test.selection_
    shortlisted = table.dropna(subset="auc")
    assert 1 < len(shortlisted) < len(table)
    assert shortlisted.index[-1] == len(shortlisted) - 1
    assert shortlisted.auc.is_monotonic_decreasing
    assert table.statistic[0] == screened_test.statistic_

    method_rows = table.drop_duplicates(["method", "n_components", "w", "settings"])
    methods = [build_method(row) for row in method_rows.itertuples()]
    full_test = jofc.MatchTest(methods).fit(data.train)  # a list is never screened
    merged = shortlisted.merge(
        full_test.selection_, on=list(table.columns[:-1]), suffixes=("_screened", "_full")
    )
    assert len(merged) == len(shortlisted)
    assert_allclose(merged.auc_screened, merged.auc_full)
    assert screened_test.auc_ == pytest.approx(full_test.auc_, abs=0.003)
    assert screened_test.reject(data.matched).mean() < 0.09

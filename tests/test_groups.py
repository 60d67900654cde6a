"""`MatchTest` on related training objects, and on new objects with a covariate shift."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import jofc
from jofc.experiments import gaussian, load_digits, split

# Flexible enough to overfit to a relative, and faster than the default grid.
METHODS = [jofc.CCA(5), jofc.CCA(40, kernel="exponential", ridge=0.1)]
N_SHARED_FEATURES = 5
N_NEW_OBJECTS = 200  # in `simulate_families`

# Training objects, family size, loading on the family's centre, and noise features.
FAMILY_DESIGNS = [
    (60, 2, 0.999, 0),
    (60, 2, 0.9, 20),
    (120, 5, 0.9, 20),
    (150, 5, 0.9, 0),
    (200, 10, 0.92, 20),
    (240, 10, 0.7, 20),
    (400, 20, 0.92, 20),
]

ignore_few_groups_warning = pytest.mark.filterwarnings("ignore:The .* training objects form only")


class Simulation(NamedTuple):
    """Two conditions of simulated data."""

    Ds: list  # training matrices
    Rs: list  # rows of new objects, which are true matches
    family_ids: np.ndarray | None = None  # of the training objects


def compute_distances(views, n_train):
    """Return the distances to the first ``n_train`` objects, from the features of each view."""
    Ds = [cdist(X[:n_train], X[:n_train]) for X in views]
    Rs = [cdist(X[n_train:], X[:n_train]) for X in views]
    return Simulation(Ds, Rs)


def observe_conditions(latent, n_train, n_noise):
    """Return two conditions from ``latent``: the shared features, then each condition's errors."""
    shared = latent[:, :N_SHARED_FEATURES]
    errors = np.hsplit(latent[:, N_SHARED_FEATURES:], 2)
    signal = np.pad(shared, ((0, 0), (0, n_noise)))
    return compute_distances([signal + 0.5 * error for error in errors], n_train)


def simulate_families(n, family_size, loading=0.9, n_noise=20, seed=0, new_are_related=False):
    """Simulate ``n`` training objects in families, and new objects, by default unrelated ones."""
    rng = np.random.default_rng(seed)
    family_ids = rng.permutation(n) // family_size
    n_features = N_SHARED_FEATURES + 2 * (N_SHARED_FEATURES + n_noise)
    centres = rng.normal(size=(n + N_NEW_OBJECTS, n_features))
    if new_are_related:
        new_family_ids = rng.choice(family_ids, N_NEW_OBJECTS)
    else:
        new_family_ids = n + np.arange(N_NEW_OBJECTS)
    deviations = (1 - loading**2) ** 0.5 * rng.normal(size=centres.shape)
    latent = loading * centres[np.r_[family_ids, new_family_ids]] + deviations
    return observe_conditions(latent, n, n_noise)._replace(family_ids=family_ids)


def simulate_series(correlation, seed):
    """Simulate 200 training objects from an AR(1) process, and 100 independent new objects."""
    latent = np.random.default_rng(seed).normal(size=(300, 55))
    for t in range(1, 200):
        latent[t] = correlation * latent[t - 1] + (1 - correlation**2) ** 0.5 * latent[t]
    return observe_conditions(latent, n_train=200, n_noise=20)


def simulate_batch_shift(n_noise, seed):
    """Simulate new objects shifted by a standard deviation in each feature of condition 2."""
    rng = np.random.default_rng(seed)
    n_features = N_SHARED_FEATURES + n_noise
    views = rng.normal(size=(250, n_features)) + 0.5 * rng.normal(size=(2, 250, n_features))
    views[1, 150:] += views[1].std(axis=0)
    return compute_distances(views, n_train=150)


def measure_size(Ds, Rs, **fit_options):
    """Return the fraction of true matches rejected, or NaN if the test declines these data."""
    try:
        return jofc.MatchTest(METHODS).fit(Ds, **fit_options).reject(Rs).mean()
    except ValueError as error:
        assert re.search("new=.*groups=|unlike the training|unrelated groups", str(error))
        return np.nan


def mismatch_rows(Rs):
    """Return the tables with the second reversed, so that no row pairs with its partner."""
    return [Rs[0], Rs[1][::-1]]


@ignore_few_groups_warning
@pytest.mark.parametrize("design", FAMILY_DESIGNS)
def test_families_keep_size_with_new_rows_and_keep_size_or_raise_without(design):
    default_sizes = []
    inferred_sizes = []
    power_losses = []
    for seed in range(10):
        Ds, Rs, family_ids = simulate_families(*design, seed)
        default_sizes.append(measure_size(Ds, Rs))
        inferred_test = jofc.MatchTest(METHODS).fit(Ds, new=Rs)
        oracle_test = jofc.MatchTest(METHODS).fit(Ds, new=Rs, groups=family_ids)
        if len(inferred_test.null_) >= 19:  # with about 20 families, a cut may give too few
            inferred_sizes.append(inferred_test.reject(Rs).mean())
            oracle_power = oracle_test.reject(mismatch_rows(Rs)).mean()
            inferred_power = inferred_test.reject(mismatch_rows(Rs)).mean()
            power_losses.append(oracle_power - inferred_power)
    assert np.nan_to_num(default_sizes).mean() <= 0.07
    assert len(inferred_sizes) >= 9
    assert np.mean(inferred_sizes) <= 0.07
    assert np.mean(power_losses) < 0.15


def test_ignoring_families_inflates_size_and_raises():
    Ds, Rs, _ = simulate_families(200, 10, 0.92)
    test = jofc.MatchTest(METHODS).fit(Ds, groups=range(200))
    unchecked_pvalues = test.calibrate(test.statistics(Rs))
    assert np.mean(unchecked_pvalues <= 0.05) > 0.2

    for n_rows in (N_NEW_OBJECTS, 5, 1):
        tables = [R[:n_rows] for R in Rs]
        for method in (test.pvalues, test.reject):
            with pytest.raises(ValueError, match="new=.*groups="):
                method(tables)
        for method in (test.assign, test.candidates):
            with pytest.raises(ValueError, match="new=.*groups="):
                method(*tables)
    with pytest.raises(ValueError, match="unlike the training ones.*in the given groups"):
        jofc.MatchTest(METHODS).fit(Ds, groups=range(200), new=Rs)


@pytest.mark.parametrize("family_size", [10, 20])
def test_clusters_shared_with_new_objects_are_not_grouped(family_size):
    Ds, Rs, _ = simulate_families(200, family_size, 0.92, new_are_related=True)
    test = jofc.MatchTest(METHODS).fit(Ds, new=Rs)
    assert len(test.null_) == 200
    assert test.reject(mismatch_rows(Rs)).mean() > 0.9


@ignore_few_groups_warning
@pytest.mark.parametrize("with_new", [False, True])
@pytest.mark.parametrize(
    "simulate, parameter",
    [
        (simulate_series, 0.7),
        (simulate_series, 0.9),
        (simulate_batch_shift, 0),
        (simulate_batch_shift, 20),
    ],
)
def test_series_and_batch_shift_keep_size_or_raise(simulate, parameter, with_new):
    simulations = [simulate(parameter, seed) for seed in range(8)]
    sizes = [measure_size(Ds, Rs, new=Rs if with_new else None) for Ds, Rs, _ in simulations]
    assert np.nan_to_num(sizes).mean() <= 0.07


def test_batch_shift_error_names_the_table():
    Ds, Rs, _ = simulate_batch_shift(n_noise=20, seed=0)
    with pytest.raises(ValueError, match="unlike the training ones.*R2"):
        jofc.MatchTest(METHODS).fit(Ds, new=Rs)


def test_inferred_groups_do_not_depend_on_pairing_of_new_rows():
    Ds, (R1, R2), _ = simulate_families(120, 4, 0.8)
    test = jofc.MatchTest(METHODS).fit(Ds, new=[R1[:100], R2[:90]])
    reversed_test = jofc.MatchTest(METHODS).fit(Ds, new=[R1[:100], R2[:90][::-1]])
    assert test.groups_ != []
    assert reversed_test.groups_ == test.groups_


@pytest.mark.parametrize("family_size", [3, 12])
def test_inferred_groups_are_reported_by_label(family_size):
    n = 20 * family_size
    Ds, _, family_ids = simulate_families(n, family_size, 0.99)
    labels = np.array([f"s{i}" for i in range(n)])
    test = jofc.MatchTest(jofc.PrM(5)).fit([pd.DataFrame(D, labels, labels) for D in Ds])
    expected_groups = {frozenset(labels[family_ids == family_id]) for family_id in range(20)}
    assert set(map(frozenset, test.groups_)) == expected_groups
    assert len(test.null_) == 20


def test_unrelated_objects_and_ordinary_clusters_are_rarely_grouped():
    datasets = [split(load_digits(), 500, 2, random_state=0).train]
    datasets += [gaussian(n, 1, random_state=0).train for n in (20, 60, 300)]
    for Ds in datasets:
        n = len(Ds[0])
        test = jofc.MatchTest(jofc.PrM(5)).fit(Ds)
        n_merged = sum(len(group) - 1 for group in test.groups_)
        assert len(test.null_) == n
        assert n_merged <= 0.1 * n


def test_few_replicates_are_detected_among_unrelated_objects():
    indices = np.r_[np.arange(80), 3, 3, 7]
    Ds = [D[np.ix_(indices, indices)] for D in gaussian(80, 1, q=20, c=0.3, random_state=0).train]
    assert jofc.MatchTest(jofc.PrM(5)).fit(Ds).groups_ == [[3, 80, 81], [7, 82]]


def test_groups_are_aligned_by_label_or_by_order_of_first_matrix():
    Ds, _, family_ids = simulate_families(60, 2, loading=0)
    labels = [f"s{i}" for i in range(60)]
    frames = [pd.DataFrame(D, labels, labels) for D in Ds]
    frames[1] = frames[1].iloc[::-1, ::-1]
    subjects = [f"mouse {family_id}" for family_id in family_ids]
    sample_sheet = pd.Series([*subjects, "unused"], [*labels, "other"])[::-1]

    expected = jofc.MatchTest(jofc.PrM(5)).fit(Ds, groups=family_ids)
    assert len(expected.groups_) == 30
    assert len(expected.null_) == 30
    for groups in [
        family_ids,
        list(family_ids),
        sample_sheet,
        sample_sheet.to_dict(),
        sample_sheet.to_frame(),
    ]:
        test = jofc.MatchTest(jofc.PrM(5)).fit(frames, groups=groups)
        assert_allclose(test.null_, expected.null_)

    for groups, message in [
        (family_ids[1:], "59 entries"),
        (sample_sheet.drop("s5"), "missing 's5'"),
        (sample_sheet.where(sample_sheet.index != "s5"), "blank for object 's5'"),
        ("family", "one group for each"),
        (np.zeros(60), "Too few groups"),
    ]:
        with pytest.raises(ValueError, match=message):
            jofc.MatchTest(jofc.PrM(5)).fit(frames, groups=groups)


def test_fit_rejects_groups_passed_as_y():
    Ds, _, family_ids = simulate_families(60, 3)
    with pytest.raises(ValueError, match="y must be None; got ndarray.*groups="):
        jofc.MatchTest(jofc.PrM(5)).fit(Ds, family_ids)


@pytest.mark.parametrize("with_groups", [False, True])
def test_too_few_groups_warn_and_limit_the_level(with_groups):
    Ds, Rs, family_ids = simulate_families(60, 5, 0.99)
    with pytest.warns(UserWarning, match="only 12 unrelated groups"):
        test = jofc.MatchTest(jofc.PrM(5)).fit(Ds, groups=family_ids if with_groups else None)
    with pytest.raises(ValueError, match="at least 19 unrelated groups; there are 12"):
        test.reject(Rs)
    assert test.pvalues(mismatch_rows(Rs)).min() == 1 / 13
    assert test.reject(Rs, level=0.1).mean() < 0.3


def test_large_input_holds_families_out_of_calibration_fits():
    simulations = (simulate_families(1260, 3, seed=seed) for seed in range(2))
    sizes = [jofc.MatchTest(METHODS).fit(Ds).reject(Rs).mean() for Ds, Rs, _ in simulations]
    assert np.mean(sizes) < 0.1


def test_duplicates_neither_narrow_auc_interval_nor_dominate_negative_pairs():
    Ds = gaussian(25, 1, r=50, random_state=0).train
    indices = np.arange(100) // 4
    original = jofc.MatchTest(jofc.PrM(5)).fit(Ds)
    duplicated = jofc.MatchTest(jofc.PrM(5)).fit([D[np.ix_(indices, indices)] for D in Ds])
    # 3 of an object's 99 negatives are its duplicates, which tie with it; in its fold, 3 of 19 are.
    expected_auc = original.auc_ - 1.5 / 99
    assert duplicated.auc_ == pytest.approx(expected_auc, abs=0.005)
    assert duplicated.auc_ - duplicated.auc_interval_[0] > 1.96 / 25


@pytest.mark.parametrize("n_families", [13, 18])
def test_fewer_than_19_families_are_not_split_into_19_groups(n_families):
    Ds, Rs, _ = simulate_families(5 * n_families, 5, 0.92)
    with pytest.warns(UserWarning, match="only 1[0-8] unrelated groups"):
        test = jofc.MatchTest(METHODS).fit(Ds, new=Rs)
    with pytest.raises(ValueError, match="needs at least 19 unrelated groups"):
        test.reject(Rs)

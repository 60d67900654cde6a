"""MatchTest's handling of new tables: plausibility checks, row labels and missing values."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.datasets import load_breast_cancer

import jofc
from jofc import experiments

N_TRAIN = 60


def load_cancer_matrices():
    """Return two nearly singular matrices, for which a small ridge magnifies any error in a row."""
    features = load_breast_cancer().data[:, :20]
    return [jofc.dissimilarity(X / X.std(axis=0)) for X in np.hsplit(features, 2)]


def load_wikipedia_or_skip():
    """Return the Wikipedia matrices, or skip the test if they are not downloaded."""
    try:
        return experiments.load_wikipedia()
    except experiments.DataUnavailable as error:
        pytest.skip(str(error))


def mask_entries(R, fraction, seed=0):
    """Return a copy of ``R`` with a random ``fraction`` of each row set to NaN."""
    ranks = np.random.default_rng(seed).random(R.shape).argsort(axis=1)
    return np.where(ranks < fraction * R.shape[1], np.nan, R)


def mask_pairs(D, fraction):
    """Return a symmetric copy of ``D`` with about ``fraction`` of its pairs set to NaN."""
    upper_triangle = np.triu(mask_entries(D, fraction), 1)
    return upper_triangle + upper_triangle.T


DATASET_LOADERS = {
    "gaussian": lambda: experiments.gaussian(500, 1, random_state=0).train,
    "squares": lambda: [D**2 for D in experiments.gaussian(500, 1, random_state=0).train],
    "digits": experiments.load_digits,
    "cancer": load_cancer_matrices,
    "wikipedia": load_wikipedia_or_skip,
}
MEASURES = {
    "euclidean": cdist,
    "cosine": lambda X, Y: cdist(X, Y, "cosine").clip(0).round(12),
    "cubed": lambda X, Y: cdist(X, Y) ** 3,
    "ratings": lambda X, Y: np.minimum(np.ceil(3 * cdist(X, Y) / cdist(Y, Y).mean()), 7),
}


@pytest.fixture(scope="module", params=DATASET_LOADERS)
def dataset_case(request):
    """A fitted MatchTest and its data, with 300 new pairs, for each data set."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JOFC_OFFLINE", "1")
        data = experiments.split(DATASET_LOADERS[request.param](), N_TRAIN, 300, random_state=0)
    return jofc.MatchTest().fit(data.train, groups=range(N_TRAIN)), data


@pytest.fixture(scope="module")
def gaussian_case():
    """A fitted MatchTest and its Gaussian data, with 12 new pairs."""
    data = experiments.gaussian(N_TRAIN, 12, random_state=0)
    return jofc.MatchTest().fit(data.train), data


@pytest.mark.parametrize("k", [0, 1])
@pytest.mark.parametrize(
    "corrupt_table, message",
    [
        (lambda R, D: R * 1000, "units"),
        (lambda R, D: R / 1000, "units"),
        (lambda R, D: 1 - R / R.max(), "similarities"),
        (lambda R, D: 100 - 100 * R / R.max(), "similarities"),
        (lambda R, D: R.T, "Transpose"),
        (lambda R, D: R[:20].T, "Transpose"),
        (lambda R, D: D, "training matrix itself"),
        (lambda R, D: D[::-1].round(5), "training matrix itself"),
    ],
)
def test_implausible_table_raises_with_diagnosis(dataset_case, k, corrupt_table, message):
    test, data = dataset_case
    Rs = [R[:N_TRAIN] for R in data.matched]
    Rs[k] = corrupt_table(Rs[k], data.train[k])
    with pytest.raises(ValueError, match=f"R{k + 1} .*{message}"):
        test.pvalues(Rs)
    with pytest.raises(ValueError, match=message):
        test.assign(*Rs)


def test_squared_or_swapped_tables_raise(dataset_case):
    test, data = dataset_case
    with pytest.raises(ValueError, match="squared"):
        test.pvalues([data.matched[0] ** 2, data.matched[1]])
    # In the "squares" data set, both orders are plausible.
    if data.train[0].max() < 30 or data.train[1].max() < 2:
        with pytest.raises(ValueError, match="wrong order"):
            test.pvalues(data.matched[::-1])


def test_single_row_in_other_units_raises(gaussian_case):
    test, data = gaussian_case
    R1, R2 = data.matched
    for row in range(12):
        with pytest.raises(ValueError, match="units"):
            test.pvalues([R1[[row]] * 1000, R2[[row]]])


def test_transposed_square_frame_is_detected_by_labels():
    data = experiments.gaussian(20, 20, random_state=0)
    labels = [f"s{i}" for i in range(20)]
    test = jofc.MatchTest(jofc.PrM()).fit([pd.DataFrame(D, labels, labels) for D in data.train])
    R = pd.DataFrame(data.matched[0], [f"new{i}" for i in range(20)], labels)
    with pytest.raises(ValueError, match="R1 has a row for each training object"):
        test.pvalues([R.T, R])


def test_valid_rows_get_same_pvalues_in_any_batch(dataset_case):
    test, data = dataset_case
    expected = test.pvalues(data.unmatched)
    for batch_size in (1, 5, N_TRAIN):
        for start in range(0, 200, 10):
            batch = np.arange(start, start + batch_size)
            assert_array_equal(test.pvalues([R[batch] for R in data.unmatched]), expected[batch])


def test_new_objects_may_all_duplicate_training_objects():
    training_points, new_points = np.random.default_rng(0).integers(0, 2, (2, N_TRAIN, 3))
    D = cdist(training_points, training_points)
    R = cdist(new_points, training_points)
    test = jofc.MatchTest(jofc.PrM(3)).fit([D, D], groups=range(N_TRAIN))
    assert not test.reject([R, R]).any()


@pytest.mark.parametrize("n_features", [2, 30])
@pytest.mark.parametrize("measure", MEASURES.values(), ids=MEASURES)
def test_outliers_are_accepted_and_do_not_affect_other_rows(measure, n_features):
    rng = np.random.default_rng(0)
    training_points = rng.normal(size=(N_TRAIN, n_features))
    D = measure(training_points, training_points)
    test = jofc.MatchTest(jofc.CCA(1)).fit([D, D], groups=range(N_TRAIN))
    inliers = measure(rng.normal(size=(8, n_features)), training_points)
    expected = test.pvalues([inliers, inliers])
    for n_rows in (1, 20):
        for scale, shift in [(0.05, 0), (3, 0), (1000, 0), (1, 5)]:
            points = scale * rng.normal(size=(n_rows, n_features)) + shift
            outliers = measure(points, training_points)
            assert np.isfinite(test.statistics([outliers, outliers])).all()
            mixed = np.vstack([inliers, outliers[:1]])
            assert_array_equal(test.pvalues([mixed, mixed])[:-1], expected)


@pytest.mark.parametrize(
    "first_format, second_format",
    [
        ("s{}", "S{}"),
        ("s{}_rna", "s{}_dna"),
        ("s{}", "S{}-DNA"),
        ("s{}a", "s{}b"),
        ("s{}_R1", "s{}_R2"),
        ("mouse_{0}_L00{0}", "mouse_{}_liver"),
        ("s{}.fastq.gz", "s{}.bam"),
    ],
)
def test_row_labels_are_paired_ignoring_case_and_suffix(gaussian_case, first_format, second_format):
    test, data = gaussian_case
    first_labels = [first_format.format(i) for i in range(1, 13)]
    second_labels = [second_format.format(i) for i in range(1, 13)]
    R1 = pd.DataFrame(data.matched[0], first_labels)
    R2 = pd.DataFrame(data.matched[1], second_labels).sample(frac=1, random_state=0)
    assert_array_equal(test.pvalues([R1, R2]), test.pvalues(data.matched))
    table = jofc.results.pairs_table(test, [R1, R2], ["a", "b"], 0.05)
    assert table["object in b"].tolist() == second_labels
    with pytest.raises(ValueError, match="missing"):
        test.pvalues([R1[1:], R2.drop(second_labels[-1])])


def test_disjoint_row_labels_are_paired_by_position_unless_numbers_disagree(gaussian_case):
    test, data = gaussian_case
    R1 = pd.DataFrame(data.matched[0], [f"text{i}" for i in range(12)])
    photo_labels = [f"photo{i}" for i in range(12)]
    for labels in (photo_labels, range(111, 99, -1), list("lkjihgfedcba")):
        R2 = pd.DataFrame(data.matched[1], labels)
        assert_array_equal(test.pvalues([R1, R2]), test.pvalues(data.matched))
    with pytest.raises(ValueError, match="in another order"):
        test.pvalues([R1, pd.DataFrame(data.matched[1], photo_labels[::-1])])


@pytest.mark.parametrize(
    "first_format, second_format",
    [
        ("rna_{id}", "dna_{id}"),
        ("rna{id}", "prot{id}"),
        ("{id}", "run7.{id}"),
        ("STDY-{id}-01A-11R-B102-07", "STDY-{id}-01A-11D-B20{plate}-05"),
        ("10{row}.{id}", "{id}"),
        ("lane{plate}/{id}.bam", "{id}_x"),
    ],
)
@pytest.mark.parametrize("order", [[1, 0, *range(2, 12)], list(range(12))[::-1]])
def test_reordered_ids_within_row_labels_are_never_paired_by_position(
    gaussian_case, first_format, second_format, order
):
    test, data = gaussian_case
    ids = ["KX", "KW", "KV", "KU", "QX", "QW", "QA", "AB", "AC", "ZB", "ZC", "MM"]
    fields = [{"id": sample_id, "row": i, "plate": i % 3} for i, sample_id in enumerate(ids)]
    R1 = pd.DataFrame(data.matched[0], list(map(first_format.format_map, fields)))
    R2 = pd.DataFrame(data.matched[1], list(map(second_format.format_map, fields)))
    expected = test.pvalues(data.matched)
    assert_array_equal(test.pvalues([R1, R2]), expected)
    # Aligning the rows and raising are both correct.
    try:
        assert_array_equal(test.pvalues([R1, R2.iloc[order]]), expected)
    except ValueError as error:
        assert "other labels and in another order" in str(error)


@pytest.mark.parametrize("m", [20, 60])
def test_assign_gives_low_probability_to_unrelated_shifted_objects(m):
    confident_fractions = []
    for seed in range(4):
        rng = np.random.default_rng(seed)
        latent = rng.normal(size=(150 + 2 * m, 5))
        latent[150:] = latent[150:] / 3 + [1.5, 0, 0, 0, 0]
        X, Y = latent + 0.3 * rng.normal(size=(2, *latent.shape))
        test = jofc.MatchTest().fit([cdist(X[:150], X[:150]), cdist(Y[:150], Y[:150])])
        pairs = test.assign(cdist(X[150:-m], X[:150]), cdist(Y[-m:], Y[:150]))
        confident_fractions.append(np.mean(pairs.probability > 0.5))
    assert np.mean(confident_fractions) < 0.05


@pytest.mark.parametrize("fraction", [0.01, 0.1, 0.3])
def test_missing_entries_keep_test_size_and_do_not_affect_other_rows(dataset_case, fraction):
    test, data = dataset_case
    Rs = [np.vstack([R, mask_entries(R, fraction, seed=k)]) for k, R in enumerate(data.matched)]
    complete_pvalues, incomplete_pvalues = np.split(test.pvalues(Rs), 2)
    assert_array_equal(complete_pvalues, test.pvalues(data.matched))
    assert (incomplete_pvalues <= 0.1).mean() < (complete_pvalues <= 0.1).mean() + 0.03
    assert np.corrcoef(complete_pvalues, incomplete_pvalues)[0, 1] > 0.9 - fraction
    assert_allclose(np.diag(test.pairwise(*Rs)), test.statistics(Rs), atol=1e-9)


def test_half_missing_rows_require_allow_missing(gaussian_case):
    _, data = gaussian_case
    Rs = [mask_entries(R, 0.45) for R in data.matched]
    imputing_test = jofc.MatchTest(jofc.CCA(5)).fit(data.train)
    message = "row '0': at least 40 must be observed.*allow_missing=True"
    with pytest.raises(ValueError, match=message):
        imputing_test.pvalues(Rs)
    test = jofc.MatchTest(allow_missing=True).fit(data.train)
    assert_allclose(test.pvalues(Rs), test.pvalues(data.matched), atol=0.1)
    with pytest.raises(ValueError, match=r"at least 30 must be observed\.$"):
        test.pvalues([mask_entries(R, 0.8) for R in data.matched])


@pytest.mark.parametrize(
    "fraction, expected_methods", [(0.02, {"CCA", "JOFC", "PrM"}), (0.3, {"JOFC", "PrM"})]
)
def test_search_excludes_cca_only_if_many_training_pairs_are_missing(fraction, expected_methods):
    data = experiments.gaussian(80, 300, random_state=0)
    D1, D2 = data.train
    test = jofc.MatchTest().fit([mask_pairs(D1, fraction), D2])
    assert set(test.selection_.method) == expected_methods
    assert test.reject(data.matched).mean() < 0.1
    assert test.reject(data.unmatched).mean() > 0.8


@pytest.mark.parametrize("n", [80, 1100])
def test_imputation_recovers_euclidean_new_rows(n):
    data = experiments.gaussian(n, 20, random_state=0)
    test = jofc.MatchTest(jofc.PrM(5, scaling="classical"), statistic="distance").fit(data.train)
    Rs = [mask_entries(R, 0.3) for R in data.matched]
    assert_allclose(test.statistics(Rs), test.statistics(data.matched), rtol=1e-3)


def test_imputation_recovers_euclidean_training_pairs():
    D1, D2 = experiments.gaussian(80, 1, random_state=0).train
    expected_auc = jofc.MatchTest().fit([D1, D2]).auc_
    test = jofc.MatchTest().fit([mask_pairs(D1, 0.02), D2])
    assert test.auc_ == pytest.approx(expected_auc, abs=0.002)

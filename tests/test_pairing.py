"""`Pairing`, its scores, Sinkhorn balancing, the canonical order, and the `pair` command."""

import tracemalloc
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import jofc
from jofc._numerics.sparse import SparseTable
from jofc.cli import main
from jofc.inputs.matrix import check_matrix
from jofc.partners.audit.smoother import HatMatrixScore
from jofc.partners.cca_score import CCAScore
from jofc.partners.collection import KERNEL_RANK
from jofc.partners.ordering import compute_canonical_order
from jofc.partners.scores import standardise
from jofc.partners.softassign import run_sinkhorn

N_KNOWN = 20  # the known objects are the first of each matrix
KNOWN_PAIRS = np.c_[:N_KNOWN, :N_KNOWN]


def make_linear_views(n, seed=0, noise=0.15):
    """Return the distance matrices of two noisy linear maps of the same n points."""
    rng = np.random.default_rng(seed)
    objects = rng.normal(size=(n, 6))
    views = [objects @ rng.normal(size=(6, p)) + noise * rng.normal(size=(n, p)) for p in (8, 15)]
    return [cdist(view, view) for view in views]


def make_clustered_views(seed=0):
    """Return two views of four distant clusters, of which the first has all the known objects."""
    rng = np.random.default_rng(seed)
    objects = 4 * rng.normal(size=(4, 8)).repeat(25, axis=0) + rng.normal(size=(100, 8))
    views = [objects @ rng.normal(size=(8, 30)) + rng.normal(size=(100, 30)) for _ in range(2)]
    return [cdist(view, view) for view in views]


def sample_graph_pair(edge_probabilities, keep_probability, n, rng):
    """Return the path lengths in two random subgraphs of one random graph on n vertices."""
    parent_edges = np.triu(rng.random((n, n)) < edge_probabilities, 1)
    subgraphs = [parent_edges & (rng.random((n, n)) < keep_probability) for _ in range(2)]
    return [np.asarray(jofc.dissimilarity(edges | edges.T, "path")) for edges in subgraphs]


def make_graphs(n, seed=0, degree=9):
    """Return the path lengths in two correlated Erdős-Rényi graphs."""
    return sample_graph_pair(degree / n, 0.85, n, np.random.default_rng(seed))


def make_hub_graphs(n, seed=0):
    """Return the path lengths in two correlated graphs with log-normal degrees."""
    rng = np.random.default_rng(seed)
    vertex_weights = rng.lognormal(0, 0.7, n)
    return sample_graph_pair(9 / n * np.outer(vertex_weights, vertex_weights), 0.9, n, rng)


def shuffle_unknown(Ds, seed=0, n_dropped=(0, 0)):
    """Shuffle the unknown objects, and drop ``n_dropped`` different ones from the two matrices.

    Returns the matrices, and each unknown row's true index in the second matrix, or -1.
    """
    rng = np.random.default_rng(seed)
    n = len(Ds[0])
    first = np.r_[:N_KNOWN, rng.permutation(np.arange(N_KNOWN + n_dropped[0], n))]
    second = np.r_[:N_KNOWN, rng.permutation(np.arange(N_KNOWN, n - n_dropped[1]))]
    Ds = [D[np.ix_(order, order)] for D, order in zip(Ds, (first, second), strict=True)]
    true_partners = pd.Series(pd.Index(second).get_indexer(first))
    return Ds, true_partners[N_KNOWN:]


def is_correct(partners, true_partners):
    """Return whether each row of ``partners`` names the true partner."""
    return (partners.partner == true_partners[partners.index]).fillna(False)


def add_labels(Ds, n_known=N_KNOWN):
    """Label the known objects k0, k1, ..., and the rest with "a" or "b" and their index."""
    frames = []
    for D, prefix in zip(Ds, "ab", strict=True):
        labels = [f"k{i}" if i < n_known else f"{prefix}{i}" for i in range(len(D))]
        frames.append(pd.DataFrame(D, labels, labels))
    return frames


def fit_with_few_known(Ds, known):
    """Fit `Pairing`, and assert that it warns of too few known pairs."""
    with pytest.warns(UserWarning, match="no probability.*Check a random few"):
        return jofc.Pairing().fit(Ds, known=known)


class Example(NamedTuple):
    """Two matrices, and `Pairing` fitted to them."""

    Ds: list[np.ndarray]
    pairing: jofc.Pairing


@cache
def get_example():
    """Return the example with 70 objects that several tests share."""
    Ds, _ = shuffle_unknown(make_linear_views(70))
    return Example(Ds, jofc.Pairing().fit(Ds, known=KNOWN_PAIRS))


@pytest.mark.parametrize("make_data", [make_linear_views, make_graphs])
def test_pairing_recovers_and_accepts_true_partners(make_data):
    Ds, true_partners = shuffle_unknown(make_data(150))
    pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
    assert is_correct(pairing.partners_, true_partners).mean() > 0.95
    assert len(pairing.accepted()) > 0.85 * len(true_partners)
    assert pairing.recovered_ > 0.85


@pytest.mark.parametrize("make_data", [make_linear_views, make_graphs])
def test_accepted_controls_fdr_with_unpartnered_objects(make_data):
    outcomes = []
    for seed in range(4):
        Ds, true_partners = shuffle_unknown(make_data(145, seed), seed, n_dropped=(25, 25))
        accepted = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS).accepted(0.05)
        outcomes += is_correct(accepted, true_partners).tolist()
    assert len(outcomes) > 150
    assert np.mean(outcomes) >= 0.93


@pytest.mark.parametrize("n_dropped", [(30, 0), (0, 30)])
def test_pairing_handles_different_sizes(n_dropped):
    Ds, true_partners = shuffle_unknown(make_linear_views(90), n_dropped=n_dropped)
    pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
    partners = pairing.partners_
    probabilities = pairing.probabilities_
    assert is_correct(partners, true_partners).sum() >= 38
    assert partners.partner.dropna().is_unique
    assert partners.partner.isna().sum() == n_dropped[1]
    assert partners.partner.dtype.kind == "i"
    assert not partners.probability[partners.partner.isna()].any()
    assert probabilities.shape == (70 - n_dropped[0], 70 - n_dropped[1])
    assert probabilities.min(axis=None) >= 0
    assert probabilities.sum(axis=0).max() <= 1 + 1e-9
    assert probabilities.sum(axis=1).max() <= 1 + 1e-9
    for row, column, probability in partners.dropna().itertuples():
        assert probabilities.loc[row, column] == probability


@pytest.mark.parametrize("make_data", [make_linear_views, make_graphs])
def test_probabilities_estimate_unpartnered_fraction(make_data):
    rows = []
    for seed in range(3):
        Ds, true_partners = shuffle_unknown(make_data(180, seed), n_dropped=(40, 40))
        pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
        probabilities = 1 - pairing.probabilities_.sum(axis=1)
        assert pairing.unpartnered_fraction_ == pytest.approx(probabilities.mean())
        assert pairing.unpartnered_fraction_ == pytest.approx(1 / 3, abs=0.15)
        rows.append(probabilities.groupby(true_partners < 0).mean())
    partnered_mean, unpartnered_mean = np.mean(rows, axis=0)
    assert unpartnered_mean > 4 * partnered_mean


def simulate_assay(rng, factors, n_features, noise):
    """Return the distances between noisy linear functions of ``factors``."""
    loadings = rng.normal(size=(factors.shape[1], n_features)) / factors.shape[1] ** 0.5
    features = factors @ loadings + noise * rng.normal(size=(len(factors), n_features))
    return cdist(features, features)


def test_accepted_controls_fdr_when_most_objects_are_unpartnered():
    outcomes = []
    estimates = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        factors = rng.normal(size=(150, 8))
        Ds = [simulate_assay(rng, factors, n_features, noise=0.4) for n_features in (300, 45)]
        Ds, true_partners = shuffle_unknown(Ds, seed, n_dropped=(50, 50))
        pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
        outcomes += is_correct(pairing.accepted(0.05), true_partners).tolist()
        estimates.append(pairing.unpartnered_fraction_)
    assert len(outcomes) >= 40
    assert np.mean(outcomes) >= 0.9
    assert np.mean(estimates) == pytest.approx(50 / 80, abs=0.08)


def test_replicates_share_their_probabilities():
    outcomes = []
    replicate_probabilities = []
    for seed in range(3):
        rng = np.random.default_rng(seed)
        factors = rng.normal(size=(100, 10))
        factors[85:] = factors[70:85]
        Ds = [simulate_assay(rng, factors, n_features=100, noise=0.7) for _ in range(2)]
        pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
        accepted = pairing.accepted(0.05)
        outcomes += (accepted.partner == accepted.index).tolist()
        replicate_probabilities += pairing.partners_.probability.loc[70:].tolist()
    assert len(outcomes) > 130
    assert np.mean(outcomes) >= 0.93
    assert np.median(replicate_probabilities) == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("n_dropped", [(0, 0), (25, 25), (30, 0), (0, 30)])
def test_partners_agree_with_probabilities(n_dropped):
    Ds, _ = shuffle_unknown(make_linear_views(130, noise=0.8), n_dropped=n_dropped)
    pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
    probabilities = pairing.probabilities_
    partners = pairing.partners_
    is_probable = probabilities.max(axis=1) > 0.5
    assert 0 < is_probable.sum() < len(partners)
    assert_array_equal(partners.partner[is_probable], probabilities.idxmax(axis=1)[is_probable])
    other_columns = probabilities.columns.difference(partners.partner[is_probable])
    others = probabilities.loc[~is_probable, other_columns].to_numpy()
    best_total = others[linear_sum_assignment(others, maximize=True)].sum()
    assert partners.probability[~is_probable].sum() == pytest.approx(best_total)


def test_truncation_error_is_not_signal():
    rng = np.random.default_rng(0)
    points = rng.normal(size=(2, KERNEL_RANK + 60, 500))
    with pytest.warns(UserWarning, match="no relation"):
        pairing = jofc.Pairing().fit([cdist(X, X) for X in points], known=np.c_[:50, :50])
    assert pairing.accepted(0.2).empty


@pytest.mark.parametrize(
    "Ds", [make_clustered_views(), make_linear_views(150, noise=3)], ids=["clustered", "noisy"]
)
def test_weak_evidence_does_not_imply_no_partner(Ds):
    Ds, _ = shuffle_unknown(Ds)
    pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
    assert pairing.probabilities_.sum(axis=1).mean() > 0.6
    assert pairing.partners_.probability.median() > 1 / len(pairing.partners_)


@pytest.mark.parametrize("others", [51, slice(None)], ids=["cell", "object"])
def test_pairing_is_robust_to_outlier(others):
    D1, D2 = make_linear_views(100)
    D1[50, others] = D1[others, 50] = 9999
    np.fill_diagonal(D1, 0)
    accepted = jofc.Pairing().fit([D1, D2], known=KNOWN_PAIRS).accepted()
    assert (accepted.partner == accepted.index).sum() > 70


@pytest.mark.parametrize("n_dropped", [(0, 0), (15, 0), (0, 15), (8, 8)])
def test_unseeded_pairing_gives_ranks_without_probabilities(n_dropped):
    Ds, true_partners = shuffle_unknown(make_hub_graphs(160), n_dropped=n_dropped)
    pairing = fit_with_few_known(Ds, [])
    partners = pairing.partners_
    outcomes = is_correct(partners[N_KNOWN:], true_partners)
    assert outcomes.sum() > 0.8 * np.sum(true_partners >= 0)
    assert outcomes[partners["rank"] <= 50].all()
    expected_ranks = list(range(1, min(map(len, Ds)) + 1))
    assert sorted(partners["rank"].dropna()) == expected_ranks
    assert partners.probability.isna().all()
    assert pairing.probabilities_.isna().all(axis=None)
    assert pairing.accepted(1).empty
    assert np.isnan(pairing.recovered_)
    assert np.isnan(pairing.unpartnered_fraction_)
    assert pairing.known_.empty


def test_few_known_pairs_improve_on_unseeded_pairing():
    accuracies = {0: [], 6: []}
    for seed in range(3):
        Ds, true_partners = shuffle_unknown(make_graphs(120, seed, degree=6), seed)
        for n_known, values in accuracies.items():
            partners = fit_with_few_known(Ds, KNOWN_PAIRS[:n_known]).partners_
            values.append(is_correct(partners.loc[N_KNOWN:], true_partners).mean())
    assert np.mean(accuracies[6]) > 0.7
    assert np.mean(accuracies[6]) > np.mean(accuracies[0])


def test_unseeded_pairing_is_invariant_to_row_order():
    D1, D2 = add_labels(make_hub_graphs(60), n_known=0)
    expected = fit_with_few_known([D1, D2], None)
    reordered = fit_with_few_known([D1, D2.iloc[::-1, ::-1]], None)
    assert_frame_equal(reordered.partners_, expected.partners_)


@pytest.mark.parametrize(("n", "n_known"), [(2, 0), (3, 1), (5, 4), (12, 0)])
def test_pairing_handles_tiny_matrices(n, n_known):
    partners = fit_with_few_known(make_linear_views(n), KNOWN_PAIRS[:n_known]).partners_
    assert partners.partner.count() == n - n_known


def test_pairing_handles_single_unknown_object():
    pairing = jofc.Pairing().fit(make_linear_views(N_KNOWN + 1), known=KNOWN_PAIRS)
    assert pairing.partners_.partner.to_dict() == {N_KNOWN: N_KNOWN}


def test_duplicate_objects_get_equal_probabilities():
    indices = np.r_[:70, 69]
    Ds = [D[np.ix_(indices, indices)] for D in make_linear_views(70)]
    pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
    assert_allclose(pairing.probabilities_.loc[69:, 69:], 0.5, atol=0.15)


@pytest.mark.parametrize("make_data", [make_linear_views, make_graphs])
def test_unrelated_matrices_warn_and_accept_nothing(make_data):
    Ds = [make_data(80, seed)[0] for seed in (1, 2)]
    with pytest.warns(UserWarning, match="no relation between the two matrices"):
        pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
    assert pairing.accepted(0.2).empty
    assert pairing.partners_.probability.max() < 0.1
    assert pairing.recovered_ < 0.2


def test_shared_row_order_is_not_signal():
    D = 1 - np.eye(50)
    with pytest.warns(UserWarning, match="no relation"):
        pairing = jofc.Pairing().fit([D, D], known=KNOWN_PAIRS)
    assert pairing.accepted().empty


@pytest.mark.parametrize("Ds", [make_linear_views(70, noise=1), make_graphs(70, degree=2.5)])
def test_pairing_is_invariant_to_order_of_rows_and_known_pairs(Ds):
    Ds, _ = shuffle_unknown(Ds)
    frames = add_labels(Ds)
    rng = np.random.default_rng(1)
    orders = [rng.permutation(frame.index) for frame in frames]
    permuted_frames = [frame.loc[order, order] for frame, order in zip(frames, orders, strict=True)]
    expected = jofc.Pairing().fit(frames)
    pairing = jofc.Pairing().fit(permuted_frames)
    expected_index = [label for label in orders[0] if label.startswith("a")]
    assert list(pairing.partners_.index) == expected_index
    assert_frame_equal(expected.partners_, pairing.partners_, check_like=True)
    assert_frame_equal(expected.probabilities_, pairing.probabilities_, check_like=True)


def test_labelled_input_gives_same_partners_as_arrays():
    example = get_example()
    frames = add_labels(example.Ds)
    expected_partners = [f"b{j}" for j in example.pairing.partners_.partner]
    assert jofc.Pairing().fit(frames).partners_.partner.tolist() == expected_partners

    frames[1] = frames[1].rename(index=str.upper, columns=str.upper)
    known = pd.DataFrame({"first": frames[0].index[:N_KNOWN], "second": frames[1].index[:N_KNOWN]})
    pairing = jofc.Pairing().fit(frames, known=known)
    assert pairing.partners_.partner.str.lower().tolist() == expected_partners
    assert_array_equal(pairing.known_, known)


def test_shared_labels_are_known_pairs_regardless_of_case_and_suffix():
    D1, D2 = add_labels(make_linear_views(30))
    D2.index = D2.columns = D2.index.str.upper() + "_rna"
    expected_pairs = [[f"k{i}", f"K{i}_rna"] for i in range(N_KNOWN)]
    assert jofc.Pairing().fit([D1, D2]).known_.to_numpy().tolist() == expected_pairs


def test_pairing_is_invariant_to_scale():
    example = get_example()
    D1, D2 = example.Ds
    rescaled = jofc.Pairing().fit([D1 * 2.0**-400, D2 * 2.0**400], known=KNOWN_PAIRS)
    assert_frame_equal(rescaled.partners_, example.pairing.partners_, atol=0.03)


@pytest.mark.parametrize("make_data", [make_linear_views, make_graphs])
def test_pairing_handles_missing_values(make_data):
    Ds, true_partners = shuffle_unknown(make_data(120))
    masks = np.triu(np.random.default_rng(0).random((2, 120, 120)) < 0.15, 1)
    Ds = [np.where(mask | mask.T, np.nan, D) for D, mask in zip(Ds, masks, strict=True)]
    pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
    assert is_correct(pairing.partners_, true_partners).mean() > 0.9


def test_pairing_handles_disconnected_graphs():
    Ds = [np.full((120, 120), np.nan) for _ in range(2)]
    for component in range(2):
        for D, path_lengths in zip(Ds, make_graphs(60, seed=component), strict=True):
            D[component::2, component::2] = path_lengths
    Ds, true_partners = shuffle_unknown(Ds)
    pairing = jofc.Pairing().fit(Ds, known=KNOWN_PAIRS)
    assert is_correct(pairing.partners_, true_partners).mean() > 0.9


def test_hat_matrix_score_gives_objective_gain_of_swap():
    rng = np.random.default_rng(0)
    triangles = [np.triu(rng.random((7, 7)), 1) for _ in range(2)]
    A, B = (triangle + triangle.T for triangle in triangles)
    table = HatMatrixScore(A, B)(csr_array(np.eye(7)))
    swapped = [0, 4, 2, 3, 1, 5, 6]
    expected_gain = np.sum(A * B[np.ix_(swapped, swapped)]) / 2 - np.sum(A * B) / 2
    assert_allclose(table[1, 4] + table[4, 1] - table[1, 1] - table[4, 4], expected_gain)


def test_cca_score_does_not_favour_current_pairs_in_unrelated_data():
    X, Y = np.random.default_rng(0).normal(size=(2, 80, 20))
    table = standardise(CCAScore(X, Y, 0.1)(csr_array(np.eye(80)), np.arange(80))(np.arange(80)))
    assert abs(table.diagonal().mean()) < 0.6 * table.std()


@pytest.mark.parametrize(
    "convert",
    [np.asarray, lambda odds: SparseTable.from_csr(csr_array(odds))],
    ids=["dense", "sparse"],
)
@pytest.mark.parametrize("allow_unpaired", [False, True])
def test_sinkhorn_balances_rows_and_columns(convert, allow_unpaired):
    shape = (6, 9) if allow_unpaired else (6, 6)
    odds = np.random.default_rng(0).random(shape, dtype=np.float32)
    u, v = run_sinkhorn(convert(odds), 50, allow_unpaired=allow_unpaired)
    P = u[:, None] * odds * v
    assert P.dtype == np.float32
    assert_allclose(P.sum(axis=1), 1 - u if allow_unpaired else 1, rtol=1e-5)
    assert_allclose(P.sum(axis=0), 1 - v if allow_unpaired else 1, rtol=1e-5)


@pytest.mark.parametrize("fixed_labels", [[], ["a7", "a3"]])
def test_canonical_order_is_invariant_to_row_order_with_ties_and_missing_values(fixed_labels):
    frame, _ = add_labels(make_graphs(40, degree=2), n_known=0)
    assert frame.isna().any(axis=None)
    ordered_labels = []
    for seed in range(3):
        labels = frame.index[np.random.default_rng(seed).permutation(40)]
        matrix = check_matrix(frame.loc[labels, labels])
        fixed = labels.get_indexer(fixed_labels)
        order = compute_canonical_order([matrix], [np.arange(40)], labels=labels, fixed=fixed)
        ordered_labels.append(labels[order].tolist())
    assert ordered_labels[0] == ordered_labels[1] == ordered_labels[2]
    assert ordered_labels[0][: len(fixed_labels)] == fixed_labels
    assert sorted(ordered_labels[0]) == sorted(frame.index)


def test_accepted_returns_largest_set_within_fdr():
    pairing = jofc.Pairing()
    probabilities = [0.8, 1, 0.3, 0.98, 0.9, 0.8, 0]
    pairing.partners_ = pd.DataFrame({"partner": [*"abcdef", None], "probability": probabilities})
    expected = {0: "b", 0.05: "bde", 0.09: "bde", 0.4: "abdef", 1: "abcdef"}
    assert {fdr: "".join(pairing.accepted(fdr).partner) for fdr in expected} == expected
    with pytest.raises(ValueError, match="fdr must be a number between 0 and 1"):
        pairing.accepted(5)


def test_pairing_shows_progress_bar(capsys):
    jofc.Pairing(progress=True).fit(make_linear_views(30), known=KNOWN_PAIRS)
    assert "Pairing: 100%" in capsys.readouterr().err


D1, D2 = make_linear_views(30)


@pytest.mark.parametrize(
    ("Ds", "known", "message"),
    [
        ([D1], KNOWN_PAIRS, "must hold 2 tables"),
        ([D1, D2], None, "not both labelled, so known must list"),
        ([D1, D2], KNOWN_PAIRS.T, r"a row for each pair.*\(2, 20\)"),
        ([D1, D2], [*KNOWN_PAIRS, (25, 3)], "known repeats '3' of D2"),
        ([D1, D2], [*KNOWN_PAIRS, (-1, 25)], "known names '-1', not in D1"),
        (add_labels([D1, D2]), [("k1", "a25")], "known names 'a25', not in D2"),
        (add_labels([D1, D2[:N_KNOWN, :N_KNOWN]]), None, "Every object of D2 is in a known pair"),
        ([D1, 0 * D2], KNOWN_PAIRS, "D2 is all zero"),
        ([D1, -D2], KNOWN_PAIRS, "D2 has a negative entry"),
    ],
)
def test_invalid_input_raises_and_leaves_estimator_unfitted(Ds, known, message):
    fitted = get_example().pairing
    pairing = clone(fitted)
    pairing.partners_ = fitted.partners_
    with pytest.raises(ValueError, match=message):
        pairing.fit(Ds, known=known)
    with pytest.raises(NotFittedError):
        pairing.accepted()


@pytest.mark.parametrize("pairs", [[("k0", "k0"), ("a25", "b25")], KNOWN_PAIRS, []])
def test_fit_rejects_known_pairs_passed_as_y(pairs):
    with pytest.raises(ValueError, match=r"y must be None; got (list|ndarray)\..*known="):
        jofc.Pairing().fit(add_labels([D1, D2]), pairs)


def test_size_limit_is_checked_before_allocation():
    oversized = np.broadcast_to(1.0, (20_001, 20_001))
    tracemalloc.start()
    with pytest.raises(ValueError, match="D2 has 20,001 objects; the limit for pairing is 20,000"):
        jofc.Pairing().fit([D1, oversized], known=KNOWN_PAIRS)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1e6


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """A function that runs `jofc pair` on the example, with one label that looks like a formula."""
    monkeypatch.chdir(tmp_path)
    for frame, filename in zip(add_labels(get_example().Ds), ("a.csv", "b.csv"), strict=True):
        frame.rename(index={"a20": "=A1"}, columns={"a20": "=A1"}).to_csv(filename)
    return lambda *options: main(["pair", "a.csv", "b.csv", "--out", "out", *options])


def test_command_writes_same_partners_as_library(run_command, capsys):
    assert run_command("--fdr", "0.03") == 0
    table = pd.read_csv("out/partners.csv", index_col="object")
    expected = get_example().pairing.partners_
    assert table.index[0] == "'=A1"
    assert table.partner.tolist() == [f"b{j}" for j in expected.partner]
    assert_allclose(table.probability, expected.probability, atol=0.02)
    assert (1 - table.probability[table.accepted]).mean() <= 0.03
    assert f"partners for {table.accepted.sum()} of the other 50" in capsys.readouterr().out
    assert run_command() == 1
    assert "--overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("header", ["", "here\tthere\n"])
def test_command_reads_known_pairs_from_file(run_command, header, tmp_path):
    (tmp_path / "known.txt").write_text(header + "".join(f"k{i}\tk{i}\n" for i in range(15)))
    assert run_command("--known", "known.txt") == 0
    table = pd.read_csv("out/partners.csv", index_col="object")
    assert len(table) == 70 - 15
    assert table.partner["k17"] == "k17"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("k0,zebra\nk1,k1\n", [], "--known names 'zebra', not in b.csv"),
        ("k0,k0\n", ["--fdr", "5"], "--fdr must be a number between 0 and 1"),
    ],
)
def test_command_reports_invalid_input(run_command, text, options, message, tmp_path, capsys):
    (tmp_path / "known.csv").write_text(text)
    assert run_command("--known", "known.csv", *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("has_labels", [False, True])
def test_command_ranks_guesses_without_known_pairs(tmp_path, capsys, has_labels):
    paths = [str(tmp_path / filename) for filename in ("a.csv", "b.csv")]
    for frame, path in zip(add_labels(make_hub_graphs(80), n_known=0), paths, strict=True):
        frame.to_csv(path, header=has_labels, index=has_labels, na_rep="NA")
    assert main(["pair", *paths, "--out", str(tmp_path / "out")]) == 0
    output = capsys.readouterr()
    assert "accepted none" in output.out
    assert "Check a random few" in output.err
    table = pd.read_csv(tmp_path / "out/partners.csv", dtype=str)
    assert (table.object.str.lstrip("a") == table.partner.str.lstrip("b")).mean() > 0.8
    assert table.probability.isna().all()
    assert set(table.accepted) == {"False"}

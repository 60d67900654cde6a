"""The audit: simulated errors of every type, its odds against enumeration, and the mouse study."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jofc
from jofc.cli import main
from jofc.partners.audit.odds import infer_label_errors
from jofc.partners.audit.smoother import KernelSmoother
from tests.mixups import N_OBJECTS, get_flagged_labels, make_assays, run_audit, swap_rows

SWAP_S0_S1 = {"s0": 1, "s1": 0}


def make_study(seed=0, first=None, second=None, noise=0.25, n_latent=12, latent=None):
    """Return two matrices labelled s0, s1, ..., in which label s<i> measures row i of ``latent``.

    ``first`` and ``second`` override or add labels of each matrix, as {label: row measured}.
    """
    rng = np.random.default_rng(seed)
    if latent is None:
        latent = rng.normal(size=(2 * N_OBJECTS, n_latent))
    Ds = []
    for overrides in (first, second):
        sources = {f"s{i}": i for i in range(N_OBJECTS)} | (overrides or {})
        rows = latent[list(sources.values())] + noise * rng.normal(size=(len(sources), n_latent))
        features = rows @ rng.normal(size=(n_latent, 30))
        Ds.append(jofc.dissimilarity(pd.DataFrame(features, list(sources))))
    return Ds


def get_findings(result):
    """Return {label: (verdict, best partner or "")}, except for "ok" and "cannot tell"."""
    has_finding = ~result.verdict.isin(["ok", "cannot tell"])
    rows = result[has_finding].astype(object).fillna({"best_partner": ""})
    return {label: (row.verdict, row.best_partner) for label, row in rows.iterrows()}


def compute_ok_share(result):
    """Return the share of the unflagged objects with two records whose verdict is "ok"."""
    verdicts = result.verdict[result.probability <= 0.5]
    return (verdicts == "ok").mean()


def test_audit_gives_verdict_and_partner_for_each_error_type():
    second = SWAP_S0_S1 | {"s2": 3, "s5": 200, "s10": 11, "s11": 12, "s12": 13, "s13": 10}
    expected_findings = {
        "s0": ("swapped", "s1"),
        "s1": ("swapped", "s0"),
        "s2": ("second sample in D2", "s3"),
        "s5": ("matches nobody", ""),
        "s10": ("shifted", "s13"),
        "s11": ("shifted", "s10"),
        "s12": ("shifted", "s11"),
        "s13": ("shifted", "s12"),
        "s20": ("second sample in D1", "s21"),
    }
    missed_labels = []
    for seed in range(8):
        result = jofc.audit(make_study(seed, {"s20": 21}, second))
        findings = get_findings(result)
        assert set(findings) == get_flagged_labels(result)
        assert compute_ok_share(result) > 0.9
        assert set(findings) <= set(expected_findings)
        assert result.attrs["share_wrong"] == pytest.approx(9 / N_OBJECTS, abs=0.015)
        missed_labels += [label for label, _ in expected_findings.items() - findings.items()]
    # One wrong record leaves less evidence than two, and may resemble the right one by chance.
    assert len(missed_labels) <= 3
    assert set(missed_labels) <= {"s2", "s5", "s20"}


@pytest.mark.parametrize(("matrix", "name"), [("first", "D1"), ("second", "D2")])
def test_second_sample_is_traced_in_either_matrix(matrix, name):
    results = [jofc.audit(make_study(seed, **{matrix: {"s20": 21}})) for seed in range(12)]
    findings = [get_findings(result).get("s20") for result in results]
    assert findings.count((f"second sample in {name}", "s21")) >= 8


def test_unmatched_labels_are_reported_and_can_be_partners():
    first = {"typo": 150, "unmatched": 160}
    second = {"s0": 201, "real": 0, "tpyo": 150}
    result = jofc.audit(make_study(0, first, second))
    assert get_findings(result) == {
        "s0": ("shifted", "real"),
        "typo": ("only in D1", "tpyo"),
        "unmatched": ("only in D1", ""),
        "real": ("only in D2", "s0"),
        "tpyo": ("only in D2", "typo"),
    }
    first_labels = [f"s{i}" for i in range(N_OBJECTS)] + list(first)
    assert result.index[: len(first_labels)].tolist() == first_labels
    assert result.probability.isna().sum() == 4
    assert compute_ok_share(result) > 0.9


@pytest.mark.parametrize(("n_repeats", "within_subject_std"), [(2, 0), (3, 0.3), (6, 0.1)])
def test_audit_flags_swap_between_subjects_but_not_repeat_samples(n_repeats, within_subject_std):
    rng = np.random.default_rng(n_repeats)
    flagged_labels = []
    for seed in range(8):
        latent = rng.normal(size=(N_OBJECTS // n_repeats, 12)).repeat(n_repeats, axis=0)
        latent += within_subject_std * rng.normal(size=latent.shape)
        result = jofc.audit(make_study(seed, second={"s0": 60, "s60": 0}, latent=latent))
        flagged_labels += list(get_findings(result))
    assert set(flagged_labels) == {"s0", "s60"}
    assert len(flagged_labels) >= 12


def test_false_positive_rate_is_low_with_weak_signal():
    results = [jofc.audit(make_study(seed, noise=0.6, n_latent=6)) for seed in range(4)]
    assert np.mean([result.probability > 0.5 for result in results]) <= 0.01


def test_ties_in_discrete_data_are_not_second_samples():
    X = np.random.default_rng(0).normal(size=(N_OBJECTS, 6))
    Ds = [jofc.dissimilarity(X), jofc.dissimilarity(X > 0, "hamming")]
    with pytest.warns(UserWarning, match="identical records"):
        result = jofc.audit(Ds)
    assert (~result.verdict.isin(["ok", "cannot tell"])).sum() <= 1
    assert result.identical_to.count() > N_OBJECTS / 2


def test_audit_has_higher_auc_than_pvalues_and_procrustes():
    Ds = [np.asarray(D) for D in make_study(noise=0.7, n_latent=8)]
    study = jofc.experiments.mixup_study
    table = jofc.experiments.replicate(study, 4, n_jobs=1, Ds=Ds, n=N_OBJECTS)
    mean_auc = table.groupby("method").auc.mean()
    assert mean_auc["audit"] > mean_auc["p-values"]
    assert mean_auc["audit"] > mean_auc["Procrustes"]


def test_unrelated_matrices_warn_and_give_no_verdict():
    with pytest.warns(UserWarning, match="share too little"):
        result = jofc.audit([make_study(0)[0], make_study(1)[1]])
    assert set(result.verdict) == {"cannot tell"}
    assert result.attrs["power"] < 0.05


def test_audit_is_invariant_to_row_order_scale_and_label_spelling():
    D1, D2 = make_study(second=SWAP_S0_S1, noise=0.6)
    order = np.random.default_rng(0).permutation(N_OBJECTS)
    transformed = 1000 * D2.iloc[order, order]
    transformed.index = transformed.columns = transformed.index.str.upper() + "_rna"
    result = jofc.audit([D1.iloc[::-1, ::-1], transformed], random_state=1)
    assert_frame_equal(result[::-1], jofc.audit([D1, D2]), rtol=1e-3)


@pytest.mark.filterwarnings("ignore:.*identical records")
def test_audit_is_invariant_to_row_order_with_duplicates_and_partial_overlap():
    labels = [f"s{i}" for i in range(N_OBJECTS)]
    Ds = []
    for k, table in enumerate(make_assays(0, noise=1)):
        table[51] = table[50]
        Ds.append(jofc.dissimilarity(pd.DataFrame(table, labels).drop(labels[k:20:2])))
    expected = jofc.audit(Ds)
    result = jofc.audit([D.iloc[::-1, ::-1] for D in Ds])
    assert_frame_equal(result.loc[expected.index], expected, check_exact=True)


def test_audit_is_invariant_to_alphabetical_order_of_labels():
    Ds = make_study(second=SWAP_S0_S1, noise=0.7)
    labels = Ds[0].index
    new_labels = dict(zip(labels, np.random.default_rng(0).permutation(labels), strict=True))
    expected = jofc.audit(Ds)
    result = jofc.audit([D.rename(index=new_labels, columns=new_labels) for D in Ds])
    assert result.probability.tolist() == expected.probability.tolist()
    assert result.attrs["power"] == expected.attrs["power"]


def test_arrays_align_by_position_and_may_have_missing_values():
    D1, D2 = (np.array(D) for D in make_study(second={"s0": 7, "s7": 0}))
    D1[3, 4] = D1[4, 3] = np.nan
    result = jofc.audit([D1, D2])
    assert result.best_partner[result.verdict == "swapped"].to_dict() == {0: 7, 7: 0}


def test_audit_runs_on_minimum_number_of_objects():
    Ds = [D.iloc[:20, :20] for D in make_study(noise=0.05, n_latent=2)]
    assert len(jofc.audit(Ds)) == 20


@pytest.mark.parametrize(
    ("make_input", "message"),
    [
        (lambda A, B: [A], "at least 2 tables"),
        (lambda A, B: [A, B.iloc[:19, :19]], "share 19 labels"),
        (lambda A, B: [A.values[:9, :9], B.values[:9, :9]], "At least 20 objects"),
        (lambda A, B: [A.values, B.values[:50, :50]], "has 50 objects"),
        (lambda A, B: [A, 0 * B], "all zero"),
        (lambda A, B: [np.broadcast_to(0.0, (10_001, 10_001)), B], "limit for an audit"),
    ],
)
def test_invalid_input_raises(make_input, message):
    with pytest.raises(ValueError, match=message):
        jofc.audit(make_input(*make_study()))


def test_swap_odds_equal_enumeration():
    """Belief propagation is exact if the swaps form no cycle and no second sample is plausible."""
    n = 40
    candidate_swaps = [(0, 1), (1, 2), (2, 3)]
    ratios = np.full((n, n), 1e-12)
    np.fill_diagonal(ratios, 1)
    for k, (i, j) in enumerate(candidate_swaps):
        ratios[i, j] = 30 + 10 * k
        ratios[j, i] = 50
    posterior = infer_label_errors(np.log(ratios, dtype=np.float32))
    correct_rate, swap_rate, _, _, outlier_rate = posterior.rates
    unswapped_rate = correct_rate + outlier_rate

    error_weights = np.zeros(4)
    total_weight = 0
    subsets = (itertools.combinations(candidate_swaps, size) for size in range(3))
    for swaps in itertools.chain.from_iterable(subsets):
        swap_counts = np.bincount(np.array(swaps, int).ravel(), minlength=4)
        if swap_counts.max() > 1:
            continue
        weight = np.prod([swap_rate / n * ratios[i, j] * ratios[j, i] for i, j in swaps])
        weight *= unswapped_rate ** (swap_counts == 0).sum()
        error_weights += weight * np.where(swap_counts, 1, outlier_rate / unswapped_rate)
        total_weight += weight
    expected_odds = error_weights / (total_weight - error_weights)
    assert_allclose(posterior.odds[:4], expected_odds, rtol=0.01)


@pytest.mark.parametrize("row", [0, 29], ids=["anchor", "non-anchor"])
def test_hat_matrix_row_is_proportional_to_leave_one_out_ridge_weights(row):
    n_anchors = 25
    X = np.random.default_rng(0).normal(size=(30, 8))
    X -= X[:n_anchors].mean(axis=0)
    D = np.float32(jofc.dissimilarity(X)[:, :n_anchors])
    hat_row = KernelSmoother(D, None).compute_hat_matrix(0.5)[row]

    others = np.flatnonzero(np.arange(n_anchors) != row)
    mean_eigenvalue = np.sum(X[:n_anchors] ** 2) / n_anchors
    regularised_gram = X[others] @ X[others].T + 0.5 * mean_eigenvalue * np.eye(len(others))
    expected = np.linalg.solve(regularised_gram, X[others] @ X[row])
    expected -= expected.mean()
    expected /= np.linalg.norm(expected)
    assert_allclose(hat_row[others] / np.linalg.norm(hat_row), expected, atol=1e-4)


def test_power_and_probabilities_are_calibrated():
    results = []
    for seed in range(25):
        X, Y = make_assays(seed, 80, noise=1.3)
        results.append(run_audit([X, swap_rows(Y, 4)]))
    probabilities = np.concatenate([result.probability for result in results])
    is_swapped = np.concatenate([result.index < 4 for result in results])
    is_flagged = probabilities > 0.5
    reported_power = np.mean([result.attrs["power"] for result in results])

    recall = is_flagged[is_swapped].mean()
    precision = is_swapped[is_flagged].mean()
    false_positive_rate = is_flagged[~is_swapped].mean()
    assert 0.3 < recall < 0.9
    assert abs(recall - reported_power) < 0.15
    assert precision == pytest.approx(probabilities[is_flagged].mean(), abs=0.1)
    assert false_positive_rate <= 0.005


@pytest.mark.parametrize("effect_size", [0.7, 3])
@pytest.mark.parametrize("pass_batch", [False, True])
def test_shared_batch_effects_do_not_mask_swaps(effect_size, pass_batch):
    X, Y = make_assays(0)
    batch = np.arange(N_OBJECTS) % 8
    rng = np.random.default_rng(1)
    tables = [
        table + effect_size * rng.normal(size=(8, 60))[batch] for table in (X, swap_rows(Y, 10))
    ]
    result = run_audit(tables, batch=batch if pass_batch else None)
    assert result.index[result.probability > 0.5].tolist() == list(range(10))


def test_batch_effects_alone_give_no_verdict():
    batch = np.arange(N_OBJECTS) % 6
    rng = np.random.default_rng(0)
    tables = [rng.normal(size=(N_OBJECTS, 60)) + rng.normal(size=(6, 60))[batch] for _ in range(2)]
    with pytest.warns(UserWarning, match="may be plates"):
        result = run_audit(tables)
    assert set(result.verdict) == {"cannot tell"}


def test_batch_accepts_labels_positions_or_lists_and_rejects_invalid_values():
    Ds = make_study(second=SWAP_S0_S1)
    plates = np.arange(N_OBJECTS) % 5
    sample_sheet = pd.Series([*plates, 9], [*Ds[0].index.str.upper(), "unused"])[::-1]
    expected = jofc.audit(Ds, batch=plates)
    for batch in (list(plates), sample_sheet, sample_sheet.to_dict(), [sample_sheet, plates]):
        assert_allclose(jofc.audit(Ds, batch=batch).probability, expected.probability, rtol=1e-2)

    second_only = jofc.audit(Ds, batch=[None, np.arange(N_OBJECTS) // 30])
    assert set(get_findings(second_only)) == {"s0", "s1"}
    assert compute_ok_share(second_only) > 0.9
    with_singleton_batch = jofc.audit(Ds, batch=[*plates[:-1], 7])
    assert with_singleton_batch.verdict["s119"] == "cannot tell"
    assert with_singleton_batch.best_partner["s119"] == "s119"

    for batch, message in [
        (plates[1:], "119 entries"),
        (sample_sheet.drop("S5"), "missing 's5'"),
        (sample_sheet.where(sample_sheet.index != "S5"), "blank for object 's5'"),
        ([plates] * 3, "3 lists, for 2 matrices"),
        (range(N_OBJECTS), "batches of two or more"),
    ]:
        with pytest.raises(ValueError, match=message):
            jofc.audit(Ds, batch=batch)


def test_batch_list_puts_objects_of_later_matrices_in_one_more_batch():
    D1, D2, D3 = (
        jofc.dissimilarity(pd.DataFrame(table, [f"s{i}" for i in range(60)]))
        for table in make_assays(0, 60, K=3, noise=0.3)
    )
    Ds = [D1.iloc[:50, :50], D2, D3]
    first_batch = [i % 3 for i in range(50)]
    expected = jofc.audit(Ds, batch=pd.Series(first_batch + [3] * 10, D2.index))
    assert_frame_equal(jofc.audit(Ds, batch=first_batch), expected)


@pytest.mark.parametrize("K", [2, 3])
@pytest.mark.parametrize("last_source", [80, 200], ids=["cycle", "chain"])
def test_shifted_labels_are_detected_and_relabelled(K, last_source):
    *correct_tables, Y = make_assays(0, 201, K)
    sources = np.r_[:80, 81:N_OBJECTS, last_source]
    result = run_audit([*(X[:N_OBJECTS] for X in correct_tables), Y[sources]])
    assert get_flagged_labels(result) == set(range(80, N_OBJECTS))
    assert compute_ok_share(result) > 0.8
    assert set(result.verdict[80:]) == {"shifted"}
    assert set(result.wrong_in.dropna()) == ({"D3"} if K == 3 else set())
    corrections = jofc.results.relabel_table(result, "abc")
    assert set(corrections.index) == {"abc"[K - 1]}
    assert corrections.present_label.tolist() == list(range(80, N_OBJECTS))
    assert corrections.suggested_label.fillna(200).tolist() == sources[80:].tolist()


def test_no_object_is_ok_when_all_labels_are_wrong():
    X, Y = make_assays(0)
    with pytest.warns(UserWarning, match="many labels are wrong"):
        result = run_audit([X, np.roll(Y, 1, axis=0)])
    assert "ok" not in set(result.verdict)


@pytest.mark.parametrize("wrong_assay", range(3))
def test_three_incomplete_assays_identify_the_wrong_one(wrong_assay):
    tables = make_assays(seed=wrong_assay, K=3)
    tables[wrong_assay] = swap_rows(tables[wrong_assay], 6)
    labels = np.array([f"s{i}" for i in range(N_OBJECTS)])
    frames = [pd.DataFrame(X, labels).drop(labels[10 + k :: 7]) for k, X in enumerate(tables)]
    result = run_audit(frames)
    assert len(result) == N_OBJECTS
    assert set(get_findings(result)) == set(labels[:6])
    assert compute_ok_share(result) > 0.6
    assert result.wrong_in.dropna().to_dict() == dict.fromkeys(labels[:6], f"D{wrong_assay + 1}")


def test_warning_names_unrelated_assay():
    X, Y = make_assays(0)
    unrelated = make_assays(1)[0]
    with pytest.warns(UserWarning, match="of swaps in D3"):
        result = run_audit([swap_rows(X, 2), Y, unrelated])
    assert set(result.verdict[:2]) == {"swapped"}
    assert set(result.verdict[2:]) == {"cannot tell"}
    assert result.wrong_in.isna().all()
    assert result.attrs["powers"][0] > 0.8


@pytest.mark.parametrize("noise", [0.5, 5])
def test_identical_records_are_reported_at_any_noise_level(noise):
    X, Y = make_assays(0, noise=noise)
    Y[3] = Y[70]
    with pytest.warns(UserWarning) as warning_records:
        result = run_audit([X, Y])
    assert "D2 has identical records: '3', '70'" in str(warning_records[0].message)
    assert result.identical_to.dropna().to_dict() == {3: 70, 70: 3}
    assert not result.verdict[[3, 70]].isin(["ok", "cannot tell"]).any()


@pytest.mark.parametrize("others", [51, slice(None)], ids=["cell", "object"])
def test_audit_is_robust_to_outlier(others):
    X, Y = make_assays(0)
    D1 = jofc.dissimilarity(X)
    D2 = jofc.dissimilarity(swap_rows(Y, 4))
    D1[50, others] = D1[others, 50] = 9999
    np.fill_diagonal(D1, 0)
    result = jofc.audit([D1, D2])
    assert set(get_findings(result)) - {50} == {0, 1, 2, 3}
    assert compute_ok_share(result) > 0.9


def test_audit_handles_more_objects_than_anchors():
    X, Y = make_assays(0, 1300, noise=0.3)
    result = run_audit([X, swap_rows(Y, 20)], batch=np.arange(1300) // 96)
    assert list(get_findings(result)) == list(range(20))
    assert compute_ok_share(result) > 0.99


@pytest.mark.parametrize("metric", ["euclidean", "correlation"])
def test_audit_finds_published_mixups_in_mouse_study(metric, monkeypatch):
    monkeypatch.setenv("JOFC_OFFLINE", "1")
    try:
        tissues = jofc.experiments.load_mice()
    except jofc.experiments.DataUnavailable as error:
        pytest.skip(str(error))
    result = jofc.audit([jofc.dissimilarity((X - X.mean()) / X.std(), metric) for X in tissues])
    findings = get_findings(result[result.probability > 0.5])
    published_findings = {
        "Mouse3296": ("second sample in D2", "Mouse3295"),
        "Mouse3598": ("swapped", "Mouse3599"),
        "Mouse3599": ("swapped", "Mouse3598"),
        "Mouse3655": ("swapped", "Mouse3659"),
        "Mouse3659": ("swapped", "Mouse3655"),
    }
    assert published_findings.items() <= findings.items()
    assert len(findings) <= 7


def test_command_sorts_by_probability_and_escapes_labels(tmp_path, capsys):
    special_labels = {"s50": "=A1", "s60": r"$\x{$"}  # a spreadsheet formula, and invalid mathtext
    escaped_labels = ["'=A1", special_labels["s60"]]
    paths = [str(tmp_path / filename) for filename in ("rna.csv", "dna.csv")]
    for D, path in zip(make_study(0, {"x": 150}, {"s50": 60, "s60": 50}), paths, strict=True):
        D.rename(index=special_labels, columns=special_labels).to_csv(path)
    output_directory = tmp_path / "out"
    assert main(["audit", *paths, "--out", str(output_directory)]) == 0
    stdout = capsys.readouterr().out
    assert "=A1: swapped" in stdout

    corrections = pd.read_csv(output_directory / "relabel.csv")
    assert corrections.present_label.tolist() == escaped_labels
    assert corrections.suggested_label.tolist() == escaped_labels[::-1]
    assert set(corrections.file) == {paths[1]}
    assert set(corrections.file_at_fault) == {"cannot tell"}
    table = pd.read_csv(output_directory / "audit.csv")
    verdict_counts = table.verdict.value_counts()
    assert verdict_counts["ok"] >= 112
    assert set(verdict_counts.index) <= {"ok", "cannot tell", "swapped", "only in rna"}
    for expected_text in (f"{verdict_counts['ok']} ok", " 2 swapped", " 1 only in rna"):
        assert expected_text in stdout
    assert set(table.object[:2]) == set(escaped_labels)
    assert set(table.best_partner[:2]) == set(escaped_labels)
    assert table.probability.dropna().is_monotonic_decreasing
    assert (output_directory / "audit.png").stat().st_size

    assert main(["embed", paths[0], "--out", str(output_directory), "--overwrite"]) == 0
    assert not list(output_directory.glob("audit.*"))
    assert not (output_directory / "relabel.csv").exists()
    assert main(["audit", paths[0], "--out", str(tmp_path / "other")]) == 1


def test_command_keeps_label_spelling_of_each_file_with_three_files_and_batch(tmp_path, capsys):
    tables = make_assays(0, K=3)
    tables[1] = swap_rows(tables[1], 2)
    labels = pd.Index([f"s{i}" for i in range(N_OBJECTS)])
    paths = [str(tmp_path / f"{assay}.csv") for assay in ("rna", "met", "mir")]
    for table, path, suffix in zip(tables, paths, ("", "_met", ""), strict=True):
        jofc.dissimilarity(pd.DataFrame(table, labels + suffix)).to_csv(path)
    pd.Series(np.arange(N_OBJECTS) % 4, labels).to_csv(tmp_path / "plates.csv")
    input_contents = {path: path.read_bytes() for path in tmp_path.iterdir()}

    options = ["--batch", str(tmp_path / "plates.csv"), "--out", str(tmp_path)]
    assert main(["audit", *paths, *options]) == 0
    assert "s0: swapped, probability 1.00; best partner s1; wrong in met" in capsys.readouterr().out
    corrections = pd.read_csv(tmp_path / "relabel.csv").drop(columns="probability")
    assert corrections.to_numpy().tolist() == [
        [paths[1], "s0_met", "s1_met", "yes"],
        [paths[1], "s1_met", "s0_met", "yes"],
    ]
    assert {path: path.read_bytes() for path in input_contents} == input_contents


def test_mixups_plot_handles_audit_without_signal():
    with pytest.warns(UserWarning):
        result = run_audit([np.eye(25), np.eye(25)])
    assert set(result.verdict) == {"cannot tell"}
    assert jofc.plots.mixups(result).get_xlabel()

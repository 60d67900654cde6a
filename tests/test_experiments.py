"""Tests of the simulated settings, of replication, and of recorded results."""

import os
import signal

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jofc
from jofc import experiments

RECORDED_TABLE = pd.DataFrame({"method": ["a", "b"], "auc": [0.9, 0.5]})
RECORD_OPTIONS = {"by": ["method"], "within": {"auc": 0.01}}


def test_gaussian_has_expected_mean_squared_distance():
    samples = [experiments.gaussian(200, 1, r=2, random_state=seed) for seed in range(40)]
    mean_squares = [np.mean(sample.train[0] ** 2) for sample in samples]
    # The expected squared distance is twice the total variance of the objects and of the error.
    object_variance = 5
    error_variance = (1 + 4 / 2) / 2
    expected_mean_square = 2 * object_variance + 2 * error_variance
    assert np.mean(mean_squares) == pytest.approx(expected_mean_square, rel=0.03)


def test_gaussian_noise_has_expected_variance():
    D = experiments.gaussian(500, 1, q=10, c=1, random_state=0).train[0]
    expected_mean_square = 2 * 10 * 1.2  # 2 q (1 + 1 / r)
    assert np.mean(D**2) == pytest.approx(expected_mean_square, rel=0.05)


def test_dirichlet_objects_lie_on_simplex():
    D = experiments.dirichlet(60, 1, p=3, random_state=0).train[0]
    simplex_diameter = 2**0.5
    rank = (jofc.spectrum(D) > 1e-9).sum()
    assert D.max() < simplex_diameter
    assert rank == 3


def test_split_excludes_test_objects_from_training():
    D = abs(np.arange(30.0) - np.arange(30)[:, None])
    sample = experiments.split([D, D], 20, 10, random_state=0)
    assert sample.matched[0].min() > 0
    assert_allclose(*sample.matched)
    assert (sample.unmatched[0] != sample.unmatched[1]).any(axis=1).all()


def test_replicate_is_independent_of_n_jobs_and_count():
    serial = experiments.replicate(experiments.weight_study, 4, n_jobs=1, weights=[0.9])
    parallel = experiments.replicate(experiments.weight_study, 3, n_jobs=2, weights=[0.9])
    assert_frame_equal(serial[serial.replicate < 3], parallel, check_exact=True)
    assert serial[serial.w == 0.9].auc.nunique() == 4


def compute_rejection_rates(shuffle):
    """Return the rejection rates of ``nested_study``, indexed by whether the pair is matched."""
    table = experiments.replicate(
        experiments.nested_study,
        30,
        n_jobs=1,
        Ds=experiments.gaussian(30, 1, random_state=0).train,
        methods={"PrM": jofc.PrM(5, scaling="classical")},
        inner=20,
        shuffle=shuffle,
    )
    return table.groupby("matched").rejected.mean()


def test_nested_study_has_power_only_without_shuffle():
    rates = compute_rejection_rates(shuffle=False)
    shuffled_rates = compute_rejection_rates(shuffle=True)
    assert rates[False] > 0.7
    assert rates[True] < 0.25
    assert shuffled_rates.max() < 0.25


def test_nested_study_result_of_method_is_independent_of_other_methods():
    Ds = experiments.gaussian(20, 1, random_state=0).train
    methods = {"JOFC": jofc.JOFC(3), "PrM": jofc.PrM(2)}
    options = {"inner": 10, "level": 0.5}
    table = experiments.nested_study(np.random.default_rng(0), Ds, methods, **options)
    for name, method in methods.items():
        expected = experiments.nested_study(np.random.default_rng(0), Ds, {name: method}, **options)
        assert_frame_equal(table[table.method == name].reset_index(drop=True), expected)


def test_object_interval_does_not_shrink_with_more_holdouts():
    values = np.random.default_rng(0).normal(size=40)
    table = pd.DataFrame({"object": range(40), "other": range(40), "value": values})
    repeated_table = pd.concat([table] * 25)
    low, high = experiments.object_interval(repeated_table, lambda rows: rows.value.mean())
    expected_width = 2 * 1.96 * values.std() / 40**0.5
    assert high - low == pytest.approx(expected_width, rel=0.15)


@pytest.fixture
def record_path(tmp_path):
    """The path of a record that ``recompute`` wrote from RECORDED_TABLE."""
    path = tmp_path / "record.csv"
    experiments.recompute(lambda: RECORDED_TABLE, path, mode="write", **RECORD_OPTIONS)
    return path


def raise_data_unavailable():
    """Raise DataUnavailable, as a study does whose data cannot be downloaded."""
    raise experiments.DataUnavailable("offline")


def test_recompute_returns_no_notice_if_results_match_record(record_path):
    _, notice = experiments.recompute(lambda: RECORDED_TABLE, record_path, **RECORD_OPTIONS)
    assert notice is None


@pytest.mark.parametrize(
    "table",
    [RECORDED_TABLE.assign(auc=[0.9, 0.52]), RECORDED_TABLE[:1]],
    ids=["changed value", "missing group"],
)
def test_recompute_raises_if_results_differ_from_record(record_path, table):
    with pytest.raises(ValueError, match="differ from the record"):
        experiments.recompute(lambda: table, record_path, **RECORD_OPTIONS)


def test_recompute_returns_record_if_data_is_unavailable(record_path):
    table, notice = experiments.recompute(raise_data_unavailable, record_path, **RECORD_OPTIONS)
    assert table.equals(RECORDED_TABLE)
    assert notice.startswith("Recorded results")


def test_recompute_raises_if_required_data_is_unavailable(record_path):
    with pytest.raises(experiments.DataUnavailable):
        experiments.recompute(
            raise_data_unavailable, record_path, require_data=True, **RECORD_OPTIONS
        )


def test_replicate_on_dask_equals_serial_even_if_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")

    def run_study(rng, Ds, kill_marker=None):
        """Run hold-outs. Given ``kill_marker``, replicate 6 kills its worker on the first try."""
        if kill_marker:
            (kill_marker.parent / f"worker-{os.getpid()}").touch()
            (replicate_index,) = rng.bit_generator.seed_seq.spawn_key
            if replicate_index == 6 and not kill_marker.exists():
                kill_marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
        return jofc.holdout(Ds, jofc.JOFC(), repeats=10, random_state=rng)

    Ds = experiments.gaussian(60, 1, random_state=0).train
    kill_marker = tmp_path / "killed"
    expected_table = experiments.replicate(run_study, 16, n_jobs=1, Ds=Ds)
    cluster_options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=2, **cluster_options) as cluster:
        address = cluster.scheduler_address
        dask_table = experiments.replicate(run_study, 16, scheduler=address, Ds=Ds)
        assert_frame_equal(dask_table, expected_table, check_exact=True)

        with distributed.Client(address), joblib.parallel_config(backend="dask"):
            dask_match_test = jofc.MatchTest(n_jobs=-1).fit(Ds)
        assert_allclose(dask_match_test.null_, jofc.MatchTest().fit(Ds).null_, rtol=1e-12)

        table_after_kill = experiments.replicate(
            run_study, 16, scheduler=address, Ds=Ds, kill_marker=kill_marker
        )
    assert_frame_equal(table_after_kill, expected_table, check_exact=True)
    assert kill_marker.exists()
    assert len(list(tmp_path.glob("worker-*"))) >= 2

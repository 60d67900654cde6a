"""A fit depends only on its data and parameters, and does not change global state."""

import os
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError
from pathlib import Path
from threading import Event
from typing import NamedTuple

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_info

import jofc
from jofc._numerics.threads import starmap_threads
from jofc.experiments import gaussian


class EstimatorCase(NamedTuple):
    """An estimator, valid parameters that differ from its own, and parameters that fail to fit."""

    estimator: BaseEstimator
    other_params: dict
    invalid_params: dict


SAMPLE_DATA = gaussian(30, 5, random_state=0)
EVENT_TIMEOUT_SECONDS = 10
ESTIMATOR_CASES = [
    EstimatorCase(jofc.ClassicalMDS(), {"n_components": 3}, {"n_components": 0}),
    EstimatorCase(
        jofc.MDS(), {"level": "ordinal", "q": -1, "placement": "linear"}, {"init": np.eye(2)}
    ),
    EstimatorCase(jofc.JOFC(), {"w": 0.1, "separability": True, "n_components": 3}, {"w": 2}),
    EstimatorCase(jofc.PrM(), {"scaling": "classical"}, {"scaling": "none"}),
    EstimatorCase(jofc.PrM(scaling="classical"), {"scaling": "stress"}, {"tol": -1}),
    EstimatorCase(
        jofc.CCA(), {"kernel": "exponential", "ridge": 9, "n_components": 3}, {"ridge": -1}
    ),
    EstimatorCase(jofc.INDSCAL(), {"n_components": 3}, {"max_iter": 0}),
    EstimatorCase(jofc.DISTATIS(), {"norm": "none"}, {"norm": "max"}),
    EstimatorCase(
        jofc.MatchTest(jofc.PrM(5)),
        {"statistic": "cosine", "method__scaling": "classical"},
        {"method": 1},
    ),
]
parametrize_estimators = pytest.mark.parametrize(
    "case", ESTIMATOR_CASES, ids=lambda case: str(case.estimator)
)


def get_validated_matrices(Ds):
    """Return the validated matrices that the ``embed`` hook of a subclass receives for ``Ds``."""

    class RecordingPrM(jofc.PrM):
        """PrM that stores the argument of ``embed``."""

        def embed(self, Ds, d):
            """Store ``Ds``, and embed it."""
            self.received_matrices = Ds
            return super().embed(Ds, d)

    return RecordingPrM().fit(Ds).received_matrices


def select_input(model, tables):
    """Return the first table for a single-matrix estimator, and all tables for any other."""
    return tables[0] if isinstance(model, jofc.MDS | jofc.ClassicalMDS) else tables


def fit_model(model, Ds=SAMPLE_DATA.train):
    """Fit ``model`` to as many of the matrices ``Ds`` as it takes, and return it."""
    return model.fit(select_input(model, Ds))


def compute_outputs(model):
    """Return the results of the methods of ``model`` that require a fit."""
    if isinstance(model, jofc.MatchTest):
        return [model.statistics(SAMPLE_DATA.matched)]
    outputs = [model.transform(select_input(model, SAMPLE_DATA.matched))]
    if isinstance(model, jofc.MDS):
        outputs.append(model.stress_per_point(SAMPLE_DATA.train[0]))
    if isinstance(model, jofc.JOFC):
        outputs.append(model.transform(SAMPLE_DATA.matched, tied=True))
    return outputs


def get_blas_thread_counts():
    """Return the set of thread counts of the loaded BLAS libraries."""
    libraries = threadpool_info()
    return {library["num_threads"] for library in libraries if library["user_api"] == "blas"}


def get_ignore_filters():
    """Return the warning filters whose action is "ignore"."""
    return [entry for entry in warnings.filters if entry[0] == "ignore"]


def run_python(code, **options):
    """Run ``code`` in a new interpreter, and return its stripped standard output."""
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options).strip()


@parametrize_estimators
def test_set_params_after_fit_does_not_change_outputs(case):
    model = fit_model(clone(case.estimator))
    expected_outputs = compute_outputs(model)
    model.set_params(**case.other_params)
    for output, expected in zip(compute_outputs(model), expected_outputs, strict=True):
        assert_array_equal(output, expected)


@parametrize_estimators
@pytest.mark.parametrize("was_fitted", [False, True])
def test_failed_fit_leaves_estimator_unfitted(case, was_fitted):
    model = clone(case.estimator)
    if was_fitted:
        fit_model(model)
    with pytest.raises(ValueError):
        fit_model(model.set_params(**case.invalid_params))
    with pytest.raises(NotFittedError):
        check_is_fitted(model)
    with pytest.raises(NotFittedError):
        compute_outputs(model)


@parametrize_estimators
def test_sklearn_tags_and_n_features_in_match_behaviour(case):
    assert fit_model(clone(case.estimator)).n_features_in_ == 30
    tags = get_tags(case.estimator).input_tags
    assert tags.pairwise
    assert tags.positive_only

    incomplete_Ds = [D.copy() for D in SAMPLE_DATA.train]
    incomplete_Ds[0][1, 2] = incomplete_Ds[0][2, 1] = np.nan
    if tags.allow_nan:
        fit_model(clone(case.estimator), incomplete_Ds)
    else:
        with pytest.raises(ValueError, match="missing cells"):
            fit_model(clone(case.estimator), incomplete_Ds)


def test_fits_that_share_validated_matrices_are_independent():
    Ds = gaussian(150, 1, p=30, random_state=0).train  # large enough for Lanczos
    methods = [
        jofc.JOFC(w=0.1),
        jofc.JOFC(w=0.9),
        jofc.CCA(),
        jofc.CCA(ridge=0.1),
        jofc.JOFC(30),
        jofc.PrM(),
        jofc.PrM(scaling="classical"),
        jofc.DISTATIS(),
        jofc.INDSCAL(),
    ]
    expected_embeddings = [clone(method).fit(Ds).embedding_ for method in methods]
    for order in (slice(None), slice(None, None, -1)):
        shared_matrices = get_validated_matrices(Ds)
        for method, expected in zip(methods[order], expected_embeddings[order], strict=True):
            assert_array_equal(clone(method).fit(shared_matrices).embedding_, expected)


@pytest.mark.parametrize("seed", range(4))
def test_match_test_is_invariant_to_candidate_order(seed):
    data = gaussian(60, 20, random_state=seed)
    methods = [jofc.JOFC(w=w) for w in (0.1, 0.5, 0.99)]
    forward_test = jofc.MatchTest(methods, statistic="distance").fit(data.train)
    reversed_test = jofc.MatchTest(methods[::-1], statistic="distance").fit(data.train)
    assert_frame_equal(forward_test.selection_, reversed_test.selection_, check_exact=True)
    assert_array_equal(forward_test.pvalues(data.matched), reversed_test.pvalues(data.matched))


def test_validated_matrix_is_immutable_and_input_stays_writable():
    matrix = get_validated_matrices(SAMPLE_DATA.train)[0]
    with pytest.raises(FrozenInstanceError):
        matrix.rms = 1
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(matrix)[0, 1] = 0
    assert SAMPLE_DATA.train[0].flags.writeable


def test_concurrent_fits_restore_blas_thread_count():
    def fit_with_pause(started, resume):
        """Fit MDS with a callback that sets the event ``started`` and waits for ``resume``."""

        def wait_for_resume(*_):
            """Signal that the fit is running, and block until it may continue."""
            started.set()
            resume.wait(EVENT_TIMEOUT_SECONDS)

        jofc.MDS(callback=wait_for_resume).fit(SAMPLE_DATA.train[0])

    initial_counts = get_blas_thread_counts()
    if initial_counts == {1}:
        pytest.skip("BLAS has only one thread here")
    first_started = Event()
    second_started = Event()
    first_finished = Event()
    with ThreadPoolExecutor(2) as executor:
        first_fit = executor.submit(fit_with_pause, first_started, second_started)
        first_started.wait(EVENT_TIMEOUT_SECONDS)
        counts_during_fit = get_blas_thread_counts()
        second_fit = executor.submit(fit_with_pause, second_started, first_finished)
        first_fit.result()
        first_finished.set()
        second_fit.result()
        assert counts_during_fit == {1}
        assert get_blas_thread_counts() == initial_counts


KERNEL_CALL_CODE = """
import numpy as np
from jofc._numerics.sparse import add_sparse_product
table = np.ones((1, 1), np.float32)
add_sparse_product(table, np.array([0, 1]), np.array([0]), np.float32([2]), table)
print(table.item())
"""


def test_kernel_runs_if_disk_is_full(tmp_path):
    code = """
import errno
from numba.core.caching import IndexDataCacheFile
def raise_disk_full(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")
IndexDataCacheFile._open_for_write = raise_disk_full
"""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run_python(code + KERNEL_CALL_CODE, env=environment) == "3.0"
    assert not list(tmp_path.rglob("*.nbc"))


def test_disabled_jit_gives_error_that_names_variable():
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-c", "import jofc; jofc.MDS(1).fit([[0, 1], [1, 0]])"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.stderr.splitlines()[-1].startswith("ValueError: NUMBA_DISABLE_JIT must be unset")


def test_import_compiles_no_kernel(tmp_path):
    code = "import jofc.results, jofc.plots, jofc.experiments"
    run_python(code, env={**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)})
    assert not list(tmp_path.rglob("*.nbc"))


def test_blas_with_limit_for_each_thread_is_limited_in_all_threads():
    code = """
import threading
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import MKLController, ThreadpoolController
from jofc._numerics import threads

state = threading.local()

class FakeMKL(MKLController):
    def __init__(self):
        self.prefix = self.filepath = self.version = "libmkl_rt"
    def get_num_threads(self):
        return getattr(state, "n_threads", 8)
    def set_num_threads(self, n_threads):
        state.n_threads = n_threads

library = FakeMKL()
threads._get_blas_controller = lambda: ThreadpoolController._from_controllers([library])

def count_in_concurrent_fit():
    with threads.limit_blas_threads():
        count = library.get_num_threads()
    return count, library.get_num_threads()

with threads.limit_blas_threads():
    print(threads._get_thread_pool(0).submit(library.get_num_threads).result())
    print(*ThreadPoolExecutor(1).submit(count_in_concurrent_fit).result())
"""
    assert run_python(code).split() == ["1", "1", "8"]


@pytest.mark.parametrize("extension", ["nbi", "nbc"])
def test_truncated_kernel_cache_file_is_rebuilt(tmp_path, extension):
    code = KERNEL_CALL_CODE
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    run_python(code, env=environment)
    [cache_path] = tmp_path.rglob(f"*.{extension}")
    truncated_size = 40
    cache_path.write_bytes(cache_path.read_bytes()[:truncated_size])
    assert run_python(code, env=environment) == "3.0"
    assert cache_path.stat().st_size > truncated_size


def test_kernel_is_recompiled_when_inlined_source_file_changes(tmp_path):
    package_directory = shutil.copytree(Path(jofc.__file__).parent, tmp_path / "jofc")
    code = """
import numpy as np
from jofc._numerics.stress import Target
print(round(Target(1 - np.eye(2)).compute_stress(np.array([[1.0], [2.0]]), np.zeros((2, 1)))))
"""
    assert run_python(code, cwd=tmp_path) == "0"
    strips_path = package_directory / "_numerics/strips.py"
    strips_path.write_text(strips_path.read_text().replace(") * scale", ") * scale * 5"))
    assert run_python(code, cwd=tmp_path) == "16"


def test_starmap_threads_keeps_order_in_nested_calls_and_propagates_exception():
    def compute_powers(base):
        return starmap_threads(pow, [(base, exponent) for exponent in range(5)])

    expected = [[base**exponent for exponent in range(5)] for base in range(40)]
    assert starmap_threads(compute_powers, [(base,) for base in range(40)]) == expected
    for failing_index in range(4):
        jobs = [(1, index - failing_index) for index in range(4)]
        with pytest.raises(ZeroDivisionError):
            starmap_threads(divmod, jobs)


def test_threaded_workers_do_not_leak_warning_filters():
    expected_filters = get_ignore_filters()
    with parallel_config(backend="threading"):
        for _ in range(3):
            jofc.MatchTest(n_jobs=4).fit(SAMPLE_DATA.train)
        methods = {"test": jofc.MatchTest()}
        jofc.experiments.replicate(jofc.experiments.method_study, 4, n_jobs=4, methods=methods)
    assert get_ignore_filters() == expected_filters
    with pytest.warns(UserWarning, match="positive eigenvalues"):
        jofc.PrM(9, scaling="classical").fit(SAMPLE_DATA.train)


@pytest.mark.parametrize("warm_up_statement", ["fit_model()", "jofc.MDS"])
def test_fit_succeeds_after_main_thread_exits(warm_up_statement):
    code = f"""
import threading
import jofc

D = jofc.experiments.gaussian(1500, 1, random_state=0).train[0]

def fit_model():
    return jofc.MDS().fit(D)

def fit_after_main_thread():
    threading.main_thread().join()
    print(fit_model().n_components_)

{warm_up_statement}
threading.Thread(target=fit_after_main_thread).start()
"""
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.stdout == "2\n"
    assert process.stderr == ""

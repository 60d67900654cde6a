"""Benchmarks of jofc alone: large inputs, the kernel's limits, all methods and the commands."""

import os
import resource
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numba
import numpy as np
from scipy.spatial.distance import cdist

import jofc
from jofc._numerics.stress import Target
from jofc._numerics.strips import pack_matrix
from jofc._numerics.threads import starmap_threads
from jofc.inputs.options import MAX_PAIRING_OBJECTS
from tests.benchmarks.inputs import make_conditions, make_gaussian_points, make_matrix
from tests.benchmarks.peers import compute_normalized_stress
from tests.benchmarks.timing import time_call

DATA_DIRECTORY = Path(__file__).parents[2] / "data"

N_ANCHORS = 500  # the objects that are fitted when the others are embedded out of sample
MEMMAP_CHUNK_SIZE = 50_000  # rows
ROOT_BUFFER_SIZE = 2000  # values; small enough to stay in the CPU cache


def get_peak_memory():
    """Return the peak resident memory of this process, in bytes."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def benchmark_large_fits(sizes=(2000, 20_000)):
    """Time a full fit and one iteration. Memory is the peak divided by the size of the inputs."""
    for n in sizes:
        Ds = make_conditions(n, 2)
        seconds = time_call(partial(jofc.JOFC().fit, Ds), warm_up=n < 5000).seconds
        relative_memory = get_peak_memory() / sum(D.nbytes for D in Ds)
        yield {"family": "JOFC fit", "n": n, "seconds": seconds, "memory": relative_memory}

        # Two fits that differ only in max_iter give the cost of the additional iterations.
        short_model = jofc.JOFC(3, max_iter=1, w=0.5)
        long_model = jofc.JOFC(3, max_iter=11, w=0.5)
        long_seconds = time_call(partial(long_model.fit, Ds), warm_up=False).seconds
        short_seconds = time_call(partial(short_model.fit, Ds), warm_up=False).seconds
        seconds = (long_seconds - short_seconds) / (long_model.n_iter_ - short_model.n_iter_)
        yield {"family": "JOFC iteration", "n": n, "seconds": seconds}

        seconds = time_call(partial(jofc.MatchTest().fit, Ds), warm_up=False).seconds
        yield {"family": "MatchTest fit", "n": n, "seconds": seconds}


def benchmark_pairing_and_audit(sizes=(500, 5000)):
    """Time Pairing from 100 known pairs, and an audit. Memory is the peak, in gigabytes."""
    for n in sizes:
        Ds = make_conditions(n, 2)
        functions = {
            "Pairing": partial(jofc.Pairing().fit, Ds, known=np.c_[:100, :100]),
            "audit": partial(jofc.audit, Ds),
        }
        for family, function in functions.items():
            seconds = time_call(function, warm_up=n < 1000).seconds
            yield {"family": family, "n": n, "seconds": seconds, "memory": get_peak_memory() / 1e9}


def benchmark_largest_pairing(n=MAX_PAIRING_OBJECTS):
    """Time Pairing at its size limit, from 100 known pairs. "stress" is the error rate."""
    pairing = jofc.Pairing()
    fit = partial(pairing.fit, make_conditions(n, 2), known=np.c_[:100, :100])
    seconds = time_call(fit, warm_up=False).seconds
    yield {
        "family": "Pairing",
        "n": n,
        "seconds": seconds,
        "stress": (pairing.partners_.partner != pairing.partners_.index).mean(),
        "memory": get_peak_memory() / 1e9,
    }


def benchmark_memmap_transform(sizes=(100_000, 1_000_000)):
    """Time ``transform`` on a memory map. Memory is the peak allocation, in megabytes."""
    points = make_gaussian_points(max(sizes), 5, np.random.default_rng(0))
    anchors = points[:N_ANCHORS]
    model = jofc.MDS().fit(cdist(anchors, anchors))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "R.npy")
        R = np.lib.format.open_memmap(path, "w+", np.float32, (len(points), N_ANCHORS))
        for start in range(0, len(R), MEMMAP_CHUNK_SIZE):
            chunk = slice(start, start + MEMMAP_CHUNK_SIZE)
            R[chunk] = cdist(points[chunk], anchors)
        for m in sizes:
            seconds = time_call(partial(model.transform, R[:m]), warm_up=False).seconds
            tracemalloc.start()
            model.transform(R[:m])
            _, peak_bytes = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            yield {"family": "transform", "n": m, "seconds": seconds, "memory": peak_bytes / 1e6}


def embed_from_anchors(D):
    """Fit MDS to the first N_ANCHORS objects of ``D``, and embed all objects out of sample."""
    return jofc.MDS().fit(D[:N_ANCHORS, :N_ANCHORS]).transform(D[:, :N_ANCHORS])


def benchmark_subset_fit(n=5000):
    """Compare the time and stress of a fit to N_ANCHORS objects with a fit to all, as the peer."""
    for family in ("gaussian", "clustered", "graph", "roll"):
        D = make_matrix(family, n)
        subset_timing = time_call(partial(embed_from_anchors, D))
        full_timing = time_call(partial(jofc.MDS().fit_transform, D))
        yield {
            "family": family,
            "n": n,
            "seconds": subset_timing.seconds,
            "peer_seconds": full_timing.seconds,
            "stress": compute_normalized_stress(D, subset_timing.result),
            "peer_stress": compute_normalized_stress(D, full_timing.result),
        }


@numba.njit(nogil=True, fastmath=True, error_model="numpy")
def sum_reciprocal_roots(values, n_repeats):
    """Return a sum that takes ``n_repeats * len(values)`` square roots and divisions."""
    total = values[0] * 0
    for repeat in range(n_repeats):
        shift = values[repeat % len(values)]
        for j in range(len(values)):
            total += shift / np.sqrt(values[j] + shift)
    return total


def benchmark_stress_kernel(cases=((2000, np.float64), (2000, np.float32), (12_000, np.float32))):
    """Compare one stress pass at d = 2 with loops that do only its square roots or its reads."""
    n_threads = numba.config.NUMBA_NUM_THREADS
    for n, dtype in cases:
        D = make_matrix("gaussian", n)
        points = np.random.default_rng(0).normal(size=(n, 2))
        target = Target(D, use_float32=dtype is np.float32, packed=pack_matrix(D, 1.0))
        run_kernel = partial(target.compute_stress, points, np.zeros((n, 2)))

        n_pairs = n * n // 2
        n_repeats = n_pairs // ROOT_BUFFER_SIZE // n_threads
        root_jobs = [(np.ones(ROOT_BUFFER_SIZE, dtype), n_repeats)] * n_threads
        read_jobs = [(chunk,) for chunk in np.array_split(D.ravel()[:n_pairs], n_threads)]
        baselines = {
            "roots": partial(starmap_threads, sum_reciprocal_roots, root_jobs),
            "reading": partial(starmap_threads, np.max, read_jobs),
        }
        for name, run_baseline in baselines.items():
            seconds = time_call(run_kernel).seconds
            baseline_seconds = time_call(run_baseline).seconds
            yield {
                "family": f"{dtype.__name__}, {name}",
                "n": n,
                "seconds": seconds,
                "peer_seconds": baseline_seconds,
                "ratio": baseline_seconds / seconds,
            }


def benchmark_methods(sizes=(100, 2000)):
    """Time the fit of each estimator, ``compute_tradeoff`` and ``diagnose``."""
    single_matrix_models = [
        jofc.MDS(),
        jofc.MDS(q=-1),
        jofc.MDS(level="interval"),
        jofc.MDS(level="ordinal"),
    ]
    joint_models = [
        jofc.JOFC(5),
        jofc.JOFC(5, separability=True),
        jofc.PrM(5),
        jofc.CCA(5),
        jofc.CCA(5, kernel="exponential"),
        jofc.INDSCAL(5),
        jofc.DISTATIS(5),
        jofc.MatchTest(),
    ]
    for n in sizes:
        Ds = make_conditions(n, 2, seed=1)
        functions = {repr(model): partial(model.fit, Ds[0]) for model in single_matrix_models}
        functions |= {repr(model): partial(model.fit, Ds) for model in joint_models}
        functions["compute_tradeoff"] = partial(jofc.compute_tradeoff, Ds, progress=False)
        functions["diagnose"] = partial(jofc.diagnose, Ds[0])
        for family, function in functions.items():
            yield {"family": family, "n": n, "seconds": time_call(function).seconds}


def benchmark_commands():
    """Time each command on the example files, starting from an empty numba cache."""
    executable = Path(sys.executable).with_name("jofc")
    training_paths = [DATA_DIRECTORY / "example_a.csv", DATA_DIRECTORY / "example_b.csv"]
    new_paths = [DATA_DIRECTORY / "example_new_a.csv", DATA_DIRECTORY / "example_new_b.csv"]
    known_path = DATA_DIRECTORY / "example_known.csv"
    with tempfile.TemporaryDirectory() as output_directory:
        output_options = ["--out", output_directory, "--overwrite"]
        arguments_by_command = {
            "embed": [],
            "tradeoff": [],
            "match": ["--new", *new_paths],
            "pair": ["--known", known_path],
            "audit": [],
        }
        for name, arguments in arguments_by_command.items():
            command = [executable, name, *training_paths, *arguments, *output_options]
            environment = {**os.environ, "NUMBA_CACHE_DIR": str(Path(output_directory, name))}
            run = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
            # The first run fills the cache, so its budget allows a single call.
            for suffix, time_budget in [(", first run", 1e-9), ("", 5)]:
                seconds = time_call(run, warm_up=False, time_budget=time_budget).seconds
                yield {"family": f"jofc {name}{suffix}", "seconds": seconds}


# The keys are the values of the column "benchmark" in data/benchmarks.csv.
BENCHMARKS = {
    "large": benchmark_large_fits,
    "million": benchmark_memmap_transform,
    "subset": benchmark_subset_fit,
    "kernel": benchmark_stress_kernel,
    "methods": benchmark_methods,
    "finding": benchmark_pairing_and_audit,
    "largest_pairing": benchmark_largest_pairing,
    "commands": benchmark_commands,
}

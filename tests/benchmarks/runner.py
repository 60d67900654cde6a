"""Run the benchmarks, each in a new process, and print the results. Use an idle machine."""

import argparse
import json
import os
import platform
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import pandas as pd
from scipy.stats import gmean

from tests.benchmarks import peers, scale
from tests.benchmarks.inputs import make_matrix

ALL_BENCHMARKS = peers.BENCHMARKS | scale.BENCHMARKS
SINGLE_THREAD_BENCHMARKS = {"replicate"}
SINGLE_THREAD_ENVIRONMENT = {
    "NUMBA_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
}
RECORD_PATH = scale.DATA_DIRECTORY / "benchmarks.csv"
RECORD_COLUMNS = [
    "benchmark",
    "family",
    "n",
    "d",
    "seconds",
    "peer_seconds",
    "ratio",
    "stress",
    "peer_stress",
    "memory",
]
RECORDED_PACKAGES = ["numpy", "scipy", "numba", "scikit-learn", "pandas", "s_gd2"]


def run_benchmark(name):
    """Run the benchmark ``name`` in this process, and return its result table."""
    warnings.simplefilter("ignore")
    peers.fit_sklearn_mds(make_matrix("gaussian", 300))  # scikit-learn's first call is slow
    rows = ALL_BENCHMARKS[name]()
    return pd.DataFrame(rows).assign(benchmark=name)


def run_in_subprocess(name):
    """Run the benchmark ``name`` in a new process, and return its result table."""
    environment = SINGLE_THREAD_ENVIRONMENT if name in SINGLE_THREAD_BENCHMARKS else {}
    with (
        mock.patch.dict(os.environ, environment),
        ProcessPoolExecutor(1, get_context("spawn")) as executor,
    ):
        return executor.submit(run_benchmark, name).result()


def get_processor_name():
    """Return the CPU model from /proc/cpuinfo, or else from the platform module."""
    cpuinfo_path = Path("/proc/cpuinfo")
    if cpuinfo_path.exists():
        for line in cpuinfo_path.read_text().splitlines():
            if line.startswith("model name"):
                return line.split(":")[1].strip()
    return platform.processor()


def describe_machine():
    """Return the processor, the core count, and the versions of Python and of the packages."""
    return {
        "processor": get_processor_name(),
        "cores": os.cpu_count(),
        "Python": platform.python_version(),
        **{package: version(package) for package in RECORDED_PACKAGES},
    }


def print_results(name, table):
    """Print the result table of the benchmark ``name``, and a summary of any speed ratios."""
    formatted_table = table.drop(columns="benchmark").to_string(index=False)
    print(f"\n{name}\n{formatted_table}", flush=True)
    if name in peers.BENCHMARKS:
        print(f"ratio: geometric mean {gmean(table.ratio):.3g}, minimum {table.ratio.min():.3g}")


def record_results(name, table):
    """Replace the rows of the benchmark ``name`` in RECORD_PATH, and the machine's description."""
    if RECORD_PATH.exists():
        recorded = pd.read_csv(RECORD_PATH)
        table = pd.concat([recorded[recorded.benchmark != name], table])
    table.reindex(columns=RECORD_COLUMNS).to_csv(RECORD_PATH, index=False, float_format="%.8g")
    RECORD_PATH.with_suffix(".json").write_text(json.dumps(describe_machine(), indent=1) + "\n")


def main():
    """Run the benchmarks named on the command line, or all of them."""
    all_names = " ".join(ALL_BENCHMARKS)
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"default: {all_names}")
    parser.add_argument("--record", action="store_true", help="replace the results in data/")
    arguments = parser.parse_args()
    unknown_names = [name for name in arguments.names if name not in ALL_BENCHMARKS]
    if unknown_names:
        parser.error(f"unknown benchmarks: {' '.join(unknown_names)}; choose among {all_names}")
    for name in arguments.names or ALL_BENCHMARKS:
        table = run_in_subprocess(name)
        if table.empty:
            print(f"\n{name}: skipped, as its peer is not installed")
            continue
        print_results(name, table)
        if arguments.record:
            record_results(name, table)

"""Median timings, and the result rows that record them."""

import time
from typing import Any, NamedTuple

import numpy as np

MAX_REPEATS = 9
BLAS_SPIN_SECONDS = 0.2  # the threads of an earlier BLAS call busy-wait for a short time


class Timing(NamedTuple):
    """The median duration of a call, and the result of its last repetition."""

    seconds: float
    result: Any


def time_call(function, warm_up=True, time_budget=2.0, delay=0.0):
    """Time ``function()`` MAX_REPEATS times, or until the total reaches ``time_budget`` seconds.

    ``warm_up`` adds an untimed first call. ``delay`` is the number of seconds to sleep before each
    timed call.
    """
    if warm_up:
        function()
    time.sleep(BLAS_SPIN_SECONDS)
    durations = []
    while len(durations) < MAX_REPEATS and sum(durations) < time_budget:
        time.sleep(delay)
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return Timing(float(np.median(durations)), result)


def compare_calls(run_jofc, run_peer, compute_stress=None, **columns):
    """Time both functions, and return their result row, which starts with ``columns``.

    ``compute_stress`` scores both results by the same formula, and is not timed.
    """
    timing = time_call(run_jofc)
    peer_timing = time_call(run_peer, warm_up=False)
    return make_row(timing, peer_timing, compute_stress, **columns)


def make_row(timing, peer_timing, compute_stress=None, **columns):
    """Return ``columns`` with both durations, their ratio, and the stress of both results."""
    return columns | {
        "seconds": timing.seconds,
        "peer_seconds": peer_timing.seconds,
        "ratio": peer_timing.seconds / timing.seconds,
        "stress": compute_stress(timing.result) if compute_stress else np.nan,
        "peer_stress": compute_stress(peer_timing.result) if compute_stress else np.nan,
    }

"""Thread parallelism: row partitioning, a parallel starmap, and the BLAS thread limit.

Kernels release the GIL and run on Python threads. Numba's threading layers are avoided: one aborts
a process that forks, and the other aborts a process that calls it from two threads.
"""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, lru_cache
from typing import Any

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

MIN_BLOCK_WORK = 100_000  # pairs; for fewer, waking a thread costs more time than it saves
MAX_ROW_BLOCKS = 8
ROW_ALIGNMENT = 8  # blocks start at multiples of this: kernels process 4 or 8 rows at a time

_BLAS_LIMIT_LOCK = threading.Lock()


@lru_cache(maxsize=256)
def split_row_blocks(n_rows: int, work: float, triangle: bool) -> list[tuple[int, int]]:
    """Split ``range(n_rows)`` into ``(start, stop)`` blocks of equal work.

    ``work`` is the total cost, in pairs. With ``triangle``, the cost of row i is proportional to i.
    The split does not depend on the number of cores, so sums are reproducible across machines.
    """
    if work < 2 * MIN_BLOCK_WORK:
        n_blocks = 1
    elif work < 20 * MIN_BLOCK_WORK:
        n_blocks = 2
    else:
        n_blocks = MAX_ROW_BLOCKS
    exponent = 0.5 if triangle else 1
    edges = n_rows * np.linspace(0, 1, n_blocks + 1) ** exponent
    aligned_edges = ROW_ALIGNMENT * np.ceil(edges / ROW_ALIGNMENT)
    edges = np.minimum(aligned_edges, n_rows).astype(int)
    return list(zip(edges[:-1].tolist(), edges[1:].tolist(), strict=True))


def starmap_threads[T](
    function: Callable[..., T], jobs: Sequence[tuple[Any, ...]], parallel: bool = True
) -> list[T]:
    """Return ``[function(*job) for job in jobs]``, computed on up to NUMBA_NUM_THREADS threads.

    With ``parallel=False``, all jobs run in the calling thread.
    """
    n_threads = min(numba.config.NUMBA_NUM_THREADS, len(jobs))  # type: ignore[attr-defined]
    if n_threads < 2 or not parallel:
        return [function(*job) for job in jobs]

    pending_jobs = deque(enumerate(jobs))
    results = {}

    def run_pending_jobs() -> None:
        """Take jobs until none is left, so that a thread that starts late delays no other."""
        while True:
            try:
                index, job = pending_jobs.popleft()
            except IndexError:
                return
            results[index] = function(*job)

    futures = []
    with suppress(RuntimeError):  # the main thread has exited, and Python has shut down all pools
        pool = _get_thread_pool(os.getpid())
        futures = [pool.submit(run_pending_jobs) for _ in range(1, n_threads)]
    try:
        run_pending_jobs()
    finally:
        pending_jobs.clear()  # after an exception, the workers start no further job
    for future in futures:
        if not future.cancel():  # not waiting for a worker to start, nested calls cannot deadlock
            future.result()
    return [results.pop(index) for index in range(len(jobs))]


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, because its idle threads busy-wait and starve the kernels.

    Most libraries' limit is process-wide, so only the caller that holds the lock sets and restores
    it. A concurrent caller would record 1 as the user's setting, and restore that permanently.
    """
    if not _BLAS_LIMIT_LOCK.acquire(blocking=False):
        with _limit_thread_local_blas():
            yield
        return
    try:
        with _get_blas_controller().limit(limits=1):
            yield
    finally:
        _BLAS_LIMIT_LOCK.release()


@cache
def _get_thread_pool(process_id: int) -> ThreadPoolExecutor:
    """Return the thread pool of ``process_id``. Threads do not survive a fork, hence the key."""
    return ThreadPoolExecutor(os.cpu_count(), initializer=_limit_thread_local_blas)


def _limit_thread_local_blas() -> AbstractContextManager[Any]:
    """Limit the libraries that have a limit for each thread: MKL, and OpenBLAS on OpenMP.

    The limit takes effect at once, and lasts until the result is exited as a context manager.
    """
    controller = _get_blas_controller().select(internal_api="mkl", threading_layer="openmp")
    return controller.limit(limits=1) if controller.lib_controllers else nullcontext()


@cache
def _get_blas_controller() -> ThreadpoolController:
    """Return the threadpoolctl controller of the loaded BLAS libraries."""
    return ThreadpoolController().select(user_api="blas")

"""Seeded replicates, on this machine's cores or on a Dask cluster, and their uncertainty."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config
from scipy import stats
from tqdm import tqdm

from jofc._numerics.threads import limit_blas_threads
from jofc.inputs.options import check_count


def replicate(
    study: Callable[..., pd.DataFrame],
    count: int,
    *,
    random_state: int = 0,
    n_jobs: int = -1,
    scheduler: str | None = None,
    **arguments: Any,
) -> pd.DataFrame:
    """Call ``study(rng, **arguments)`` ``count`` times, and stack the tables it returns.

    Replicate i depends only on ``random_state`` and i: not on ``count``, nor on where it runs.
    A progress bar appears in a terminal.

    Parameters
    ----------
    n_jobs : int
        The number of processes; -1 is one for each core.
    scheduler : str, optional
        The address of a Dask scheduler, whose workers have jofc installed.

    Examples
    --------
    >>> def toss_coins(rng, coins):
    ...     return pd.DataFrame({"heads": [rng.binomial(coins, 0.5)]})
    >>> list(jofc.experiments.replicate(toss_coins, 3, n_jobs=1, coins=10).columns)
    ['replicate', 'heads']
    """
    check_count("count", count)
    # Data that is bound to the function is sent with each task. Dask would store an argument on
    # one worker, and lose it if that worker died.
    task = partial(_run_replicate, partial(study, **arguments))
    seeds = np.random.SeedSequence(random_state).spawn(count)
    with ExitStack() as stack:
        if scheduler:
            from distributed import Client  # the optional extra "dask"

            stack.enter_context(Client(scheduler))
            stack.enter_context(parallel_config(backend="dask"))
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Sending large graph")
        results = Parallel(n_jobs, return_as="generator")(delayed(task)(seed) for seed in seeds)
        tables = list(tqdm(results, total=count, unit="replicate", disable=None, leave=False))
    stacked = pd.concat(tables, keys=range(count), names=["replicate"])
    return stacked.reset_index(level=0).reset_index(drop=True)


def _run_replicate(
    study: Callable[..., pd.DataFrame], seed: np.random.SeedSequence
) -> pd.DataFrame:
    """Call ``study`` with a generator seeded by ``seed``, and with BLAS limited to one thread."""
    with limit_blas_threads():  # BLAS rounds differently on different numbers of threads
        return study(np.random.default_rng(seed))


def with_margin(values: pd.Series) -> str:
    """Format the mean of independent replicates with the half-width of its 95% interval.

    Examples
    --------
    >>> jofc.experiments.with_margin(pd.Series([0.8, 0.9] * 50))
    '0.850 ± 0.010'
    """
    t_quantile = stats.t.ppf(0.975, len(values) - 1)
    margin = t_quantile * values.sem()
    return f"{values.mean():.3f} ± {margin:.3f}"


def object_interval(
    table: pd.DataFrame,
    measure: Callable[[pd.DataFrame], float],
    *,
    resamples: int = 500,
    random_state: int = 0,
) -> tuple[float, float]:
    """Return a 95% bootstrap interval for ``measure(table)``, resampling objects, not hold-outs.

    Hold-outs reuse the same few objects, so more of them cannot shrink the real uncertainty.
    ``table`` is a result of :func:`jofc.holdout` or :func:`nested_study`.

    Examples
    --------
    >>> Ds = jofc.experiments.gaussian(n=20, random_state=0).train
    >>> table = jofc.holdout(Ds, jofc.PrM(), repeats=30, random_state=0)
    >>> low, high = jofc.experiments.object_interval(table, lambda t: t.statistic.mean())
    >>> bool(low < table.statistic.mean() < high)
    True
    """
    rng = np.random.default_rng(random_state)
    pairs = table[["object", "other"]].to_numpy().T
    objects, (object_codes, other_codes) = np.unique(pairs, return_inverse=True)
    n_objects = len(objects)
    is_same_object = object_codes == other_codes
    row_indices = np.arange(len(table))
    estimates = []
    for object_counts in rng.multinomial(n_objects, np.full(n_objects, 1 / n_objects), resamples):
        # A row occurs once for each combination of the resampled copies of its objects.
        other_counts = np.where(is_same_object, 1, object_counts[other_codes])
        row_counts = object_counts[object_codes] * other_counts
        resampled_table = table.iloc[np.repeat(row_indices, row_counts)]
        estimates.append(measure(resampled_table))
    low, high = np.nanquantile(estimates, [0.025, 0.975])
    return float(low), float(high)

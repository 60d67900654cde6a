"""How well a statistic separates matched from unmatched pairs. Large values mean "unmatched"."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jofc._numerics.summaries import count_below
from jofc.inputs.arrays import to_float_array
from jofc.inputs.labels import align_labels
from jofc.inputs.options import OptionError, check_number

Z_975 = 1.96  # standard errors on each side of a 95% interval
COUNT_ATOL = 1e-9  # keeps rounding error from moving an exact count past an integer


class AucEstimate(NamedTuple):
    """An AUC with its 95% confidence interval."""

    auc: float
    interval: tuple[float, float]


def roc(matched: ArrayLike, unmatched: ArrayLike) -> pd.DataFrame:
    """Return the ROC curve of two samples of a statistic: columns ``size`` and ``power``.

    Size is the fraction of matched pairs rejected, and power the fraction of unmatched pairs.

    Examples
    --------
    >>> jofc.roc([1, 3], [2, 4])["power"].tolist()
    [0.0, 0.5, 0.5, 1.0, 1.0]
    """
    from sklearn.metrics import roc_curve  # slow to import, and not always needed

    null = _check_sample(matched, "matched")
    alternative = _check_sample(unmatched, "unmatched")
    statistics = np.r_[null, alternative]
    is_unmatched = np.arange(len(statistics)) >= len(null)
    sizes, powers, _ = roc_curve(is_unmatched, statistics)
    return pd.DataFrame({"size": sizes, "power": powers})


def auc(matched: ArrayLike, unmatched: ArrayLike) -> float:
    """Return the probability that an unmatched statistic exceeds a matched one; ties count half.

    Examples
    --------
    >>> jofc.auc([1, 3], [2, 4])
    0.75
    """
    null = _check_sample(matched, "matched")
    alternative = _check_sample(unmatched, "unmatched")
    return float(compute_object_aucs(null, alternative).mean())


def power(matched: ArrayLike, unmatched: ArrayLike, level: float = 0.05) -> float:
    """Return the fraction of unmatched statistics above the matched ones' ``1 - level`` quantile.

    Examples
    --------
    >>> jofc.power(range(100), [50, 94, 95, 200], level=0.05)
    0.5
    """
    null = _check_sample(matched, "matched")
    alternative = _check_sample(unmatched, "unmatched")
    check_number("level", level, 0, 1, inclusive=False)
    n_rejected = int(level * len(null) + COUNT_ATOL)
    threshold = np.sort(null)[-1 - n_rejected]
    return float((alternative > threshold).mean())


def matching_ratio(table: ArrayLike) -> float:
    """Return the fraction of true pairs that are mutual nearest neighbours.

    The true pairs are the diagonal of the (m, m) ``table``. A tie for nearest counts as a miss.

    Examples
    --------
    >>> jofc.matching_ratio([[1, 5], [2, 3]])
    0.5
    """
    values = to_float_array(table, "table")
    if values.ndim != 2 or len(values) != values.shape[1] or np.isnan(values).any():
        raise ValueError(f"table must be square and free of NaN; got shape {values.shape}.")
    if isinstance(table, pd.DataFrame):
        column_order = align_labels(
            table.columns, table.index, "The columns", "the rows", unmatched="position"
        )
        values = values[:, column_order]
    diagonal = values.diagonal()
    is_nearest_in_column = (values <= diagonal).sum(axis=0) == 1
    is_nearest_in_row = (values <= diagonal[:, None]).sum(axis=1) == 1
    return float((is_nearest_in_column & is_nearest_in_row).mean())


def critical_value(matched: ArrayLike, level: float = 0.05) -> float:
    """Return the value that a new matched statistic exceeds with probability at most ``level``.

    Examples
    --------
    >>> jofc.critical_value(range(1, 100), level=0.05)
    95.0
    """
    null = _check_sample(matched, "matched")
    check_level(level, len(null))
    rank_from_top = int(level * (len(null) + 1) + COUNT_ATOL)
    return float(np.sort(null)[-rank_from_top])


def estimate_auc(matched: np.ndarray, unmatched: np.ndarray, n_independent: int) -> AucEstimate:
    """Return the AUC, with a 95% interval for a sample of ``n_independent`` objects."""
    object_aucs = compute_object_aucs(matched, unmatched)
    area = float(object_aucs.mean())
    margin = compute_auc_margin(object_aucs, n_independent)
    return AucEstimate(area, (max(area - margin, 0.0), min(area + margin, 1.0)))


def compute_object_aucs(matched: np.ndarray, unmatched: np.ndarray) -> np.ndarray:
    """Return for each matched statistic the fraction of the unmatched ones that exceed it."""
    return 1 - count_below(np.sort(unmatched), matched) / len(unmatched)


def compute_auc_margin(object_aucs: np.ndarray, n_independent: int) -> float:
    """Return the half-width of a 95% interval for the mean of AUCs, or of their differences.

    The variance is doubled because each object also helps to train the fits that score the others.
    """
    variance = 2 * object_aucs.var(ddof=1) / n_independent + 1 / n_independent**2
    return float(Z_975 * variance**0.5)


def check_level(level: float, null_size: int, unit_name: str = "training pairs") -> None:
    """Raise ``ValueError`` if ``null_size`` null statistics give no p-value as low as ``level``."""
    check_number("level", level, 0, 1, inclusive=False)
    min_pvalue = 1 / (null_size + 1)
    if min_pvalue > level:
        min_null_size = math.ceil(1 / level - 1 - COUNT_ATOL)
        raise OptionError(
            "A test at ",
            "level",
            f" {level:g} needs at least {min_null_size} {unit_name}; there are {null_size} in its "
            f"calibration, so no p-value is below {min_pvalue:.3g}.",
        )


def _check_sample(sample: ArrayLike, name: str) -> np.ndarray:
    """Return ``sample`` as a flat array, or raise ``ValueError`` if it is empty or not finite."""
    values = to_float_array(sample, name).ravel()
    n_finite = np.isfinite(values).sum()
    if not len(values) or n_finite < len(values):
        raise ValueError(
            f"{name} must hold at least one value, all finite; "
            f"got {len(values)}, of which {n_finite} finite."
        )
    return values

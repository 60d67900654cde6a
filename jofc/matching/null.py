"""The null distribution of a match test: held-out matched statistics, adjusted for groups."""

from dataclasses import dataclass

import numpy as np

from jofc._estimator import warn
from jofc.matching.groups import MIN_TEST_GROUPS

MAX_SIZE_INFLATION = 0.015  # added to a test's size, up to which inferred groups are ignored
TIE_RTOL = 1e-9
TIE_ATOL = 1e-12


@dataclass(frozen=True)
class NullDistribution:
    """The matched statistics with which new tuples are compared."""

    statistics: np.ndarray  # ascending, one for each independent unit
    n_held_out: int  # objects that were held out

    @property
    def n_independent(self) -> int:
        """The effective sample size."""
        return len(self.statistics)

    @property
    def unit_name(self) -> str:
        """What messages call the independent units."""
        return "unrelated groups" if self.n_independent < self.n_held_out else "training pairs"


def build_null(
    matched: np.ndarray, held_out_indices: np.ndarray, group_ids: np.ndarray, groups_inferred: bool
) -> NullDistribution:
    """Reduce the held-out ``matched`` statistics to one quantile for each independent group.

    ``held_out_indices`` gives the object behind each statistic, and ``group_ids`` the group of
    each of the n training objects. ``groups_inferred`` is False if the user gave the groups.
    """
    n = len(group_ids)
    n_groups = group_ids.max() + 1
    # An upper bound on what counting the groups as n independent objects adds to a test's size.
    size_inflation = 1 / (n_groups + 1) - 1 / (n + 1)
    if groups_inferred and size_inflation <= MAX_SIZE_INFLATION:
        n_groups = n
    n_quantiles = round(len(matched) * n_groups / n)

    if groups_inferred:
        weights = np.ones(len(matched))
    else:  # the user's groups may differ much in size, and a large one must not outweigh the rest
        held_out_groups = group_ids[held_out_indices]
        weights = 1 / np.bincount(held_out_groups)[held_out_groups]
    return NullDistribution(compute_null_quantiles(matched, weights, n_quantiles), len(matched))


def compute_null_quantiles(
    statistics: np.ndarray, weights: np.ndarray, n_quantiles: int
) -> np.ndarray:
    """Return evenly spaced weighted quantiles, or all the ``statistics`` sorted if no more exist.

    The statistics of related objects are correlated, and must not count as independent evidence.
    """
    if n_quantiles >= len(statistics):
        return np.sort(statistics)
    probabilities = (np.arange(n_quantiles) + 0.5) / n_quantiles
    return np.quantile(statistics, probabilities, weights=weights, method="inverted_cdf")


def compute_pvalues(null: np.ndarray, statistics: np.ndarray) -> np.ndarray:
    """Return the conformal p-value of each statistic against the sorted ``null``; NaN for NaN.

    The new tuple counts as one of the held-out ones. A null statistic that equals the new one to
    within rounding counts as at least as large.
    """
    tolerance = TIE_RTOL * np.abs(null).max() + TIE_ATOL
    n_at_least = len(null) - null.searchsorted(statistics - tolerance)
    pvalues = (1 + n_at_least) / (len(null) + 1)
    return np.where(np.isnan(statistics), np.nan, pvalues)[()]  # [()] keeps a scalar a scalar


def warn_if_too_few_groups(null: NullDistribution) -> None:
    """Warn if the grouping leaves too few independent units for a test at level 0.05."""
    if null.n_independent < min(null.n_held_out, MIN_TEST_GROUPS):
        warn(
            f"The {null.n_held_out} training objects form only {null.n_independent} unrelated "
            f"groups, so no p-value is below {1 / (null.n_independent + 1):.3g}. "
            f"A test at level 0.05 needs {MIN_TEST_GROUPS}. "
            "If they are not relatives, give each a group of its own.",
            stacklevel=3,
        )

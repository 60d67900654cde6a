"""The methods and statistics among which a match test selects."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sklearn.base import clone

from jofc.inputs.conditions import Conditions
from jofc.inputs.options import check_option
from jofc.joint.base import JointEmbedding
from jofc.joint.cca import CCA
from jofc.joint.jofc import DEFAULT_ODDS_PER_OBJECT, JOFC
from jofc.joint.prm import PrM
from jofc.matching.holdout import check_method
from jofc.matching.statistics import STATISTIC_NAMES, StatisticLike
from jofc.scaling.classical import (
    N_SCREE_EIGENVALUES,
    choose_dimension,
    compute_scree,
    get_max_dimension,
)

MIN_LOW_DIMENSION = 2
MAX_LOW_DIMENSION = 10
MAX_CCA_SIZING_OBJECTS = 240  # CCA's n_components grows with the number of objects up to this
JOFC_ODDS_FACTORS = (0.25, 2.0)  # multiples of JOFC's default w / (1 - w)
SEARCH_STRESS_TOL = 1e-4


class Candidate(NamedTuple):
    """A method with one statistic: a row of ``MatchTest.selection_``."""

    method: JointEmbedding
    statistic: StatisticLike


class GridEntry(NamedTuple):
    """A method with all the statistics to try on it. They share one fit in each fold."""

    method: JointEmbedding
    statistics: Sequence[StatisticLike]


class KernelSettings(NamedTuple):
    """The settings of CCA to try with one kernel."""

    gamma: float | None  # of the exponential kernel; None stands for CCA's default kernel
    n_components: int
    ridges: tuple[float, ...]
    try_low_dimension: bool


def build_grid(
    method: Any, statistic: StatisticLike, conditions: Conditions, n_train: int, allow_missing: bool
) -> list[GridEntry]:
    """Expand the options of `MatchTest` into a grid, for fits to ``n_train`` objects."""
    statistics: list[StatisticLike] = [*STATISTIC_NAMES] if statistic == "auto" else [statistic]
    if isinstance(method, str):
        check_option("method", method, ["auto"], alternative="a JointEmbedding or a list of them")
        is_complete = not (allow_missing or any(D.n_missing_pairs for D in conditions))
        grid = _build_default_grid(conditions, n_train, is_complete)
        if statistic == "auto":
            return grid
        return [GridEntry(entry.method, statistics) for entry in grid]

    # An empty list is passed on as a method, for `check_method` to reject.
    methods = method if isinstance(method, list | tuple) and method else [method]
    return [GridEntry(_resolve_dimension(item, conditions), statistics) for item in methods]


def list_candidates(grid: Sequence[GridEntry]) -> list[Candidate]:
    """Return every combination of a method and a statistic in ``grid``, in order."""
    return [Candidate(entry.method, statistic) for entry in grid for statistic in entry.statistics]


def _resolve_dimension(method: Any, conditions: Conditions) -> JointEmbedding:
    """Validate ``method``, and replace ``n_components="auto"`` with one number for all folds."""
    check_method(method)
    n_components = choose_dimension(method.n_components, conditions)
    if method.n_components == "auto":
        return clone(method).set_params(n_components=n_components)
    return method


def _build_default_grid(conditions: Conditions, n_train: int, is_complete: bool) -> list[GridEntry]:
    """Return the grid of ``method="auto"``. It does not depend on how the objects are paired.

    Unless ``is_complete``, it holds only methods that accept missing dissimilarities.
    """
    max_dimension = max(get_max_dimension(conditions) * n_train // conditions.n, 1)
    scree_dimension = max(choose_dimension("auto", conditions), MIN_LOW_DIMENSION)
    low_dimension = min(scree_dimension, MAX_LOW_DIMENSION, n_train // 3, max_dimension)

    grid: list[GridEntry] = []
    dimensions = [low_dimension]
    if is_complete:
        grid.extend(_iter_cca_entries(conditions, n_train, low_dimension))
    else:
        dimensions.append(min(2 * low_dimension, n_train // 2, max_dimension))

    for d in dimensions:
        for factor in JOFC_ODDS_FACTORS:
            odds = DEFAULT_ODDS_PER_OBJECT * conditions.n * factor
            w = round(odds / (1 + odds), 4)
            grid.append(GridEntry(JOFC(d, w=w, tol=SEARCH_STRESS_TOL), STATISTIC_NAMES))
        prm = PrM(d, scaling="classical") if is_complete else PrM(d, tol=SEARCH_STRESS_TOL)
        grid.append(GridEntry(prm, STATISTIC_NAMES))
    return grid


def _iter_cca_entries(
    conditions: Conditions, n_train: int, low_dimension: int
) -> Iterator[GridEntry]:
    """Yield CCA with four kernels. All the entries with one kernel share its eigenvectors."""
    n_objects = min(n_train, MAX_CCA_SIZING_OBJECTS)
    medium_dimension = n_objects // 2
    high_dimension = 3 * n_objects // 4
    nonzero_axis_masks = [compute_scree(D).points.any(axis=0) for D in conditions]
    rank = min(int(mask.sum()) for mask in nonzero_axis_masks)
    # The scree stops at N_SCREE_EIGENVALUES, so the true rank may be higher.
    linear_dimension = high_dimension if rank == N_SCREE_EIGENVALUES else min(rank, high_dimension)

    # The narrower the kernel, the more coordinates its signal is spread over, and the more even
    # its eigenvalues, so that only a large ridge makes a difference.
    kernels = [
        KernelSettings(None, linear_dimension, (0.01, 0.3, 3.0), try_low_dimension=True),
        KernelSettings(0.7, medium_dimension, (0.01, 0.3, 3.0), try_low_dimension=True),
        KernelSettings(2.5, medium_dimension, (0.1, 3.0, 10.0), try_low_dimension=False),
        KernelSettings(6.0, high_dimension, (0.3, 3.0, 10.0), try_low_dimension=False),
    ]
    for gamma, n_components, ridges, try_low_dimension in kernels:
        options: dict[str, Any] = {} if gamma is None else {"kernel": "exponential", "gamma": gamma}
        for ridge in ridges:
            yield GridEntry(CCA(n_components, ridge=ridge, **options), ["cosine", "likelihood"])
            if try_low_dimension and low_dimension < n_components:
                yield GridEntry(CCA(low_dimension, ridge=ridge, **options), ["likelihood"])

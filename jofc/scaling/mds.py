"""The MDS estimator: multidimensional scaling by stress minimisation."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from jofc._estimator import Embedding, guard_fit, warn_if_rank_deficient, warn_unless_converged
from jofc._numerics.solver import Solution
from jofc.inputs.matrix import Matrix, check_matrix, check_points, check_rigid, check_weights
from jofc.inputs.options import check_count, check_number, check_option, check_stopping
from jofc.inputs.rows import check_rows
from jofc.scaling.classical import choose_dimension
from jofc.scaling.initialization import (
    INIT_METHODS,
    compute_classical_init,
    compute_init,
    compute_principal_components,
)
from jofc.scaling.mapping import OutOfSampleMapping
from jofc.scaling.placement import map_row_chunks
from jofc.scaling.stress import SOLVER_NAMES, Stress

MEASUREMENT_LEVELS = ("absolute", "ratio", "interval", "ordinal")
TIE_METHODS = ("primary", "secondary")
PLACEMENT_METHODS = ("stress", "linear")
N_STEPDOWN_DIMENSIONS = 2  # extra dimensions that init="stepdown" begins with


class _StartResult(NamedTuple):
    """The outcome of minimising stress from one initial configuration."""

    stress: Stress  # holds the disparities of the solution
    solution: Solution

    @property
    def normalized_stress(self) -> float:
        """The final raw stress over the weighted sum of squared dissimilarities."""
        return self.solution.stress[0] / self.stress.total


@dataclass(eq=False, repr=False)
class MDS(Embedding):
    r"""Multidimensional scaling by minimising weighted raw stress.

    .. math:: \sigma(X) = \sum_{i<j} v_{ij} \, \delta_{ij}^q \,
        (\hat d_{ij} - \lVert x_i - x_j \rVert)^2

    The :math:`v_{ij}` are the ``weights``. The disparities :math:`\hat d_{ij}` are the
    dissimilarities, or the function of them that ``level`` allows and that fits best.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" chooses as :class:`ClassicalMDS` does.
    level : {"absolute", "ratio", "interval", "ordinal"}
        Fit the dissimilarities themselves, a multiple of them, an affine function of them, or any
        non-decreasing function of them. Coordinates are in the units of ``D`` at every level.
    ties : {"primary", "secondary"}
        At the ordinal level, equal dissimilarities may get different disparities, or may not.
    q : float from -2 to 2
        Weight each pair by its dissimilarity to the power ``q``. Sammon's mapping is -1.
    init : str or array of shape (n, d)
        "classical", "random", "projection" (a random projection of the rows of ``D``), "columns"
        (its columns of largest variance), "pca" (its principal components), "L" (Kruskal's
        L shape), "stepdown" (fits from two dimensions higher, dropping one at a time), or a
        configuration in the units of ``D``.
    n_init : int
        Number of starts; the best is kept. Those after the first are random.
    solver : {"accelerated", "guttman", "gradient", "pseudo-newton", "scg"}
        Safeguarded L-BFGS on the Guttman transform, plain SMACOF, gradient descent, Sammon's
        diagonal Newton step, or Møller's scaled conjugate gradients.
    placement : {"stress", "linear"}
        How ``transform`` works: by minimising each new object's stress, or by a linear map of
        its dissimilarities and their squares, learned by ridge regression on the training objects.
        Rows with missing entries are always placed by stress.
    tol : float
        Stop when an iteration lowers normalised stress by less than this; close fits run
        longer. At the default or above, large fits iterate in single precision.
    max_iter : int
        Reaching it raises a ``ConvergenceWarning``.
    callback : callable, optional
        Called as ``callback(iteration, points, normalized_stress)``, from iteration 0.
    progress : bool
        Show a progress bar.
    n_jobs : int, optional
        Number of starts to run in parallel. The result does not depend on it.
    random_state : int, optional
        Seeds the random starts.

    Attributes
    ----------
    embedding_ : array of shape (n, d)
    stress_ : float
        Kruskal's stress-1. Above the absolute level, it is that against the multiple of the
        disparities that fits best.
    raw_stress_ : float
        The weighted sum over pairs of (disparity - distance) squared.
    normalized_stress_ : float
        Raw stress over the weighted sum of squared dissimilarities: Sammon's stress for q = -1.
    history_ : array of shape (n_iter_ + 1,)
        Normalised stress at the start and after each iteration.
    start_stresses_ : array of shape (n_init,)
        The final normalised stress of each start.
    disparities_ : array of shape (n, n) or None
        At the interval and ordinal levels, the values that the distances were fitted to.
    merged_ : list of lists
        With q < 0, the groups of coinciding objects that share one point.
    n_iter_, n_components_ : int
    labels_ : Index or None

    References
    ----------
    Kruskal (1964). Multidimensional scaling by optimizing goodness of fit to a nonmetric
    hypothesis. Psychometrika 29.

    De Leeuw and Mair (2009). Multidimensional scaling using majorization: SMACOF in R.
    Journal of Statistical Software 31.

    Examples
    --------
    >>> D = [[0, 3, 4, 5], [3, 0, 5, 4], [4, 5, 0, 3], [5, 4, 3, 0]]
    >>> model = jofc.MDS(n_components=2).fit(D)
    >>> model.embedding_.shape, round(model.stress_, 6)
    ((4, 2), 0.0)
    >>> centre = model.transform([[2.5, 2.5, np.nan, 2.5]])
    >>> bool(np.abs(centre).max() < 1e-6)
    True
    """

    n_components: int | str = 2
    _: KW_ONLY
    level: str = "absolute"
    ties: str = "primary"
    q: float = 0
    init: str | ArrayLike = "classical"
    n_init: int = 1
    solver: str = "accelerated"
    placement: str = "stress"
    tol: float = 1e-6
    max_iter: int = 1000
    callback: Callable[[int, np.ndarray, float], Any] | None = None
    progress: bool = False
    n_jobs: int | None = None
    random_state: int | None = None

    def fit(self, D: ArrayLike, y: Any = None, *, weights: ArrayLike | None = None) -> Self:
        """Embed ``D``, of shape (n, n), with optional pair ``weights`` of the same shape.

        ``y`` is ignored, except that a square matrix raises ``ValueError``: pass it as ``weights``.
        """
        with guard_fit(self):
            _check_y_is_not_weights(y)
            self._check_parameters()
            matrix = check_matrix(D)
            pair_weights = None
            weight_unit = 1.0
            if weights is not None:
                matrix, pair_weights, weight_unit = check_weights(weights, matrix)
            d = choose_dimension(self.n_components, [matrix])
            check_rigid(matrix, d)

            results = self._run_starts(matrix, pair_weights, d)
            self.start_stresses_ = np.array([result.normalized_stress for result in results])
            best_result = results[self.start_stresses_.argmin()]
            self._set_fitted_attributes(matrix, best_result, weight_unit)
            warn_if_rank_deficient(self.embedding_, matrix.name)
            warn_unless_converged(best_result.solution.converged, self.max_iter)
        return self

    def fit_transform(
        self, D: ArrayLike, y: Any = None, *, weights: ArrayLike | None = None
    ) -> Any:
        """Fit, and return the (n, d) coordinates."""
        self.fit(D, y, weights=weights)
        return self.format_output(self.embedding_, self.labels_)

    def transform(self, R: ArrayLike) -> Any:
        """Place new objects, ``R`` of shape (m, n), independently of each other. Returns (m, d).

        ``R`` may hold NaN, and may be a memory map: it is read a block at a time.
        """
        check_is_fitted(self)
        rows = check_rows(R, len(self.embedding_), self.labels_)
        points = map_row_chunks(self._mapping.transform, [rows])
        return self.format_output(points, rows.labels)

    def stress_per_point(self, D: ArrayLike, *, weights: ArrayLike | None = None) -> pd.Series:
        """Return each object's percentage of the raw stress, given the data that was fitted.

        Examples
        --------
        >>> D = jofc.experiments.gaussian(n=20, random_state=0).train[0]
        >>> round(float(jofc.MDS().fit(D).stress_per_point(D).sum()))
        100
        """
        check_is_fitted(self)
        matrix = check_matrix(D, like=(len(self.embedding_), self.labels_))
        pair_weights = None
        if weights is not None:
            matrix, pair_weights, _ = check_weights(weights, matrix)
        stress = Stress(matrix, pair_weights, **self._fitted_stress_options)
        point_stresses = stress.compute_point_stresses(self.embedding_ / matrix.rms)
        total_stress = point_stresses.sum() or 1  # an exact fit gives zeros
        return pd.Series(100 * point_stresses / total_stress, self.labels_, name="stress_percent")

    def _check_parameters(self) -> None:
        """Raise ``ValueError`` if a constructor parameter is invalid."""
        check_option("level", self.level, MEASUREMENT_LEVELS)
        check_option("ties", self.ties, TIE_METHODS)
        check_option("solver", self.solver, SOLVER_NAMES)
        check_option("placement", self.placement, PLACEMENT_METHODS)
        if isinstance(self.init, str):
            check_option("init", self.init, INIT_METHODS)
        check_number("q", self.q, -2, 2)
        check_count("n_init", self.n_init)
        check_stopping(self.tol, self.max_iter)

    def _run_starts(self, matrix: Matrix, weights: np.ndarray | None, d: int) -> list[_StartResult]:
        """Minimise stress from ``init``, and from ``n_init - 1`` random configurations."""
        if self.n_init == 1:
            return [self._run_start(matrix, weights, d, self.init, self.random_state)]
        inits = [self.init] + ["random"] * (self.n_init - 1)
        seeds = np.random.default_rng(self.random_state).integers(2**63, size=self.n_init)
        return Parallel(self.n_jobs, prefer="threads")(
            delayed(self._run_start)(matrix, weights, d, init, seed)
            for init, seed in zip(inits, seeds, strict=True)
        )

    def _run_start(
        self, matrix: Matrix, weights: np.ndarray | None, d: int, init: Any, seed: Any
    ) -> _StartResult:
        """Minimise stress from the one initial configuration that ``init`` specifies."""
        stress = Stress(matrix, weights, self.q, self.level, self.ties)

        def report_iteration(iteration: int, points: np.ndarray, raw_stress: float) -> None:
            """Call ``callback`` with the points in the units of D, and the normalised stress."""
            if self.callback is not None:
                self.callback(iteration, points * matrix.rms, raw_stress / stress.total)

        start = self._compute_start(matrix, stress, d, init, seed)
        solution = stress.solve(
            start, self.solver, self.tol, self.max_iter, report_iteration, self.progress
        )
        return _StartResult(stress, solution)

    def _compute_start(
        self, matrix: Matrix, stress: Stress, d: int, init: Any, seed: Any
    ) -> np.ndarray:
        """Return the (n, d) initial configuration that ``init`` specifies, at unit scale."""
        n = len(matrix)
        if not isinstance(init, str):
            points = check_points(init, "init", (n, d), matrix.labels) / matrix.rms
            return points - points.mean(axis=0)
        if init != "stepdown":
            return compute_init(init, matrix, d, seed)
        points = compute_classical_init(matrix, min(d + N_STEPDOWN_DIMENSIONS, n - 1))
        while points.shape[1] > d:
            solution = stress.solve(points, self.solver, self.tol, self.max_iter)
            points = compute_principal_components(solution.points[0], points.shape[1] - 1)
        return points

    def _set_fitted_attributes(
        self, matrix: Matrix, result: _StartResult, weight_unit: float
    ) -> None:
        """Set the fitted attributes from ``result``, converting to the units of D and weights."""
        stress, solution = result
        points = solution.points[0]
        raw_stress = float(solution.stress[0])
        total = stress.total

        # Two identities give the weighted sums of distance * disparity (cross_sum) and of
        # distance ** 2 (square_sum) without another pass over the pairs:
        #   raw_stress = total - 2 * cross_sum + square_sum
        #   vdot(points, gradient) = square_sum - cross_sum
        scale_derivative = float(np.vdot(points, solution.gradient[0]))
        cross_sum = total - raw_stress + scale_derivative
        square_sum = total - raw_stress + 2 * scale_derivative
        if self.level == "absolute":
            self.stress_ = (raw_stress / square_sum) ** 0.5
        else:  # the scale is free, so use the optimal one; stress-1 then has this simpler form
            points = points * (cross_sum / square_sum)
            raw_stress = max(raw_stress - scale_derivative**2 / square_sum, 0.0)
            self.stress_ = (raw_stress / total) ** 0.5

        self.normalized_stress_ = raw_stress / total
        self.raw_stress_ = float(matrix.to_original_units(raw_stress * weight_unit, 2 + self.q))
        self.embedding_ = points * matrix.rms
        self.labels_ = matrix.labels
        self.history_ = solution.history / total
        self.n_iter_ = len(solution.history) - 1
        self.n_features_in_, self.n_components_ = points.shape
        self.merged_ = matrix.list_group_members(stress.group_indices)
        # A copy, because set_params may change the parameters after the fit.
        self._fitted_stress_options: dict[str, Any] = {
            "q": self.q,
            "level": self.level,
            "ties": self.ties,
        }
        self._mapping = OutOfSampleMapping(matrix, points, stress, self.placement)
        self.disparities_ = stress.compute_disparities(matrix.rms) if stress.regression else None


def _check_y_is_not_weights(y: Any) -> None:
    """Raise ``ValueError`` if ``y`` is a square matrix, which was probably meant as weights."""
    shape = np.shape(y)
    if len(shape) == 2 and shape[0] == shape[1]:
        raise ValueError(
            f"y is a square matrix of shape {shape}, but MDS ignores y. "
            "Pass pair weights by keyword: fit(D, weights=W)."
        )

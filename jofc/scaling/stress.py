"""The stress of one matrix, at any level and with any weights, as an objective for the solver."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from jofc._numerics.solver import IterationCallback, Solution, minimise
from jofc._numerics.stress import Target, can_use_float32, wrap_with_float64_fallback
from jofc.inputs.matrix import Matrix, check_connected
from jofc.scaling import solvers
from jofc.scaling.disparities import AffineDisparities, IsotonicDisparities

SOLVER_NAMES = ("accelerated", "guttman", "gradient", "pseudo-newton", "scg")
# Objects closer than this at unit scale coincide. Its inverse square, the weight at q = -2, is the
# largest that float64 arithmetic tolerates.
COINCIDENCE_ATOL = 1e-7
MAX_FACTORIZATION_SIZE = 3000  # objects, up to which the default solver may factorise the weights
MAX_WEAK_POINT_DEGREE = 25  # a point with at most this many effective pairs is weakly connected


class Stress:
    """Weighted raw stress at unit scale, with weights ``weights * delta ** q``.

    Attributes
    ----------
    data : Target
        The dissimilarities delta.
    target : Target
        The disparities, which ``regression`` updates. It is ``data`` except at the ordinal level.
    regression : AffineDisparities, IsotonicDisparities or None
        None at the absolute and ratio levels.
    group_indices : array of shape (n,)
        Objects with the same index share one point. With q < 0, coincident objects are merged.
    curvature, total
        As in `CurvatureAndTotal`.
    """

    def __init__(
        self,
        matrix: Matrix,
        weights: np.ndarray | None = None,
        q: float = 0,
        level: str = "absolute",
        ties: str = "primary",
    ) -> None:
        """Compute the pair weights, and prepare the regression that ``level`` requires."""
        n = len(matrix)
        self.q = q
        self.group_indices = np.arange(n)
        if q:
            delta = matrix.values / matrix.rms
            if q < 0:
                _, self.group_indices = connected_components(csr_array(delta < COINCIDENCE_ATOL))
            zero_weight_delta = np.inf if q < 0 else 0  # for coincident and missing pairs
            power_weights = np.where(delta >= COINCIDENCE_ATOL, delta, zero_weight_delta) ** q
            weights = power_weights if weights is None else power_weights * weights
            check_connected(matrix, weights + (self.group_indices == self.group_indices[:, None]))
        self.has_merged_objects = self.group_indices.max() < n - 1

        packed = None if q or level == "ordinal" else matrix.packed
        self.data = Target(matrix.values, 1 / matrix.rms, weights, packed=packed)
        self.has_unit_weights = weights is None and not matrix.n_missing_pairs
        self.curvature, self.total = self.data.compute_curvature_and_total(self.has_unit_weights)

        self.regression: AffineDisparities | IsotonicDisparities | None = None
        if level == "interval":
            self.regression = AffineDisparities(self.data, self.total)
        elif level == "ordinal":
            self.regression = IsotonicDisparities(self.data, self.total, ties)
        self.target = self.regression.target if self.regression else self.data

    def evaluate(self, points: np.ndarray) -> tuple[float, np.ndarray]:
        """Refit the disparities to ``points``, and return the raw stress and half its gradient."""
        if self.regression:
            self.regression.refit(points)
        gradient = np.zeros(points.shape)
        stress = self.target.compute_stress(points, gradient)
        return stress, self._average_within_groups(gradient)

    def compute_disparities(self, unit: float = 1.0) -> np.ndarray:
        """Return the symmetric matrix of disparities from the last evaluation, times ``unit``."""
        values = self.target.values
        if self.target is not self.data:  # only the lower triangle is filled
            values = np.fmax(values, values.T)
        disparities = values * (unit * self.target.slope * self.target.scale)
        disparities += unit * self.target.intercept
        np.fill_diagonal(disparities, 0)
        return disparities

    def compute_point_stresses(self, points: np.ndarray) -> np.ndarray:
        """Return, for each point, the raw stress of the pairs that contain it."""
        self.evaluate(points)
        target = Target(self.compute_disparities(), 1.0, solvers.make_weight_matrix(self.data))
        point_stresses = np.zeros(len(points))
        unused_gradient = np.zeros(points.shape)
        target.compute_anchor_stress(points, points, point_stresses, unused_gradient)
        return point_stresses

    def solve(
        self,
        start: np.ndarray,
        solver: str,
        tol: float,
        max_iter: int,
        callback: IterationCallback | None = None,
        progress: bool = False,
    ) -> Solution:
        """Minimise stress from the (n, d) configuration ``start``, with one of SOLVER_NAMES."""
        compute_step = self._make_step_function(solver)

        def evaluate_objective(
            x: np.ndarray, problem_indices: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Return the stress, gradient and descent step of the single problem in ``x``."""
            points = x[0]
            stress, gradient = self.evaluate(points)
            step = self._average_within_groups(compute_step(points, stress, gradient))
            return np.array([stress]), gradient, np.ascontiguousarray(step)

        n = len(start)
        start = self._average_within_groups(start)
        if self.has_merged_objects and np.ptp(start, axis=0).max() < COINCIDENCE_ATOL:
            raise ValueError(
                f"With q={self.q}, coinciding objects are merged, which collapses init to a single "
                "point. Use another init."
            )
        accelerated = solver == "accelerated"
        # With q != 0, the smallest distances can have the largest weights, so they need float64.
        self.target.use_float32 = accelerated and not self.q and can_use_float32(n * n / 2, tol)
        objective = wrap_with_float64_fallback(evaluate_objective, [self.target], self.total)
        solution = minimise(
            objective, start[None], self.total, tol, max_iter, accelerated, callback, progress
        )

        # Evaluate the solution in float64, and refit disparities that a rejected trial has changed.
        if self.target.use_float32 or self.regression:
            self.target.use_float32 = False
            solution.stress[0], solution.gradient[0] = self.evaluate(solution.points[0])
        return solution

    def _make_step_function(self, solver: str) -> solvers.StepFunction:
        """Return the function that computes the descent step of ``solver``."""
        if solver == "gradient":
            return solvers.make_gradient_step(self.curvature)
        if solver == "pseudo-newton":
            return solvers.make_pseudo_newton_step(
                self.data, self.compute_disparities, self.curvature
            )
        if solver == "scg":
            return solvers.make_scg_step(lambda points: self.evaluate(points)[1], self.curvature)
        if not self.has_unit_weights and (solver == "guttman" or self._should_factorize_weights()):
            return solvers.make_guttman_step(self.data)
        return solvers.make_diagonal_step(self.curvature)

    def _should_factorize_weights(self) -> bool:
        """Return whether factorisation is affordable and some point is weakly connected.

        The diagonal step converges slowly for such a point. The effective number of pairs of a
        point is ``sum(w) ** 2 / sum(w ** 2)``.
        """
        if len(self.group_indices) > MAX_FACTORIZATION_SIZE:
            return False
        sums = self.data.compute_row_sums(skip_diagonal=True)
        return bool((sums.weight**2 <= MAX_WEAK_POINT_DEGREE * sums.squared_weight).any())

    def _average_within_groups(self, vectors: np.ndarray) -> np.ndarray:
        """Return (n, d) ``vectors`` with the rows of coincident objects replaced by their mean."""
        if not self.has_merged_objects:
            return vectors
        column_sums = [np.bincount(self.group_indices, column) for column in vectors.T]
        group_sizes = np.bincount(self.group_indices)
        group_means = np.stack(column_sums, axis=1) / group_sizes[:, None]
        return group_means[self.group_indices]

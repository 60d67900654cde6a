"""Raw stress and its gradient, and the objective of K coupled configurations.

Throughout, delta is a dissimilarity and w its weight, NaN means a weight of zero, and "gradient"
is half the gradient of raw stress.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jofc._numerics.solver import Objective
from jofc._numerics.stress_kernels import (
    accumulate_stress,
    allocate_stress_buffers,
    compute_coupled_step,
    sum_rows,
)
from jofc._numerics.strips import (
    MIN_FLOAT32_SIZE,
    NOT_PACKED,
    pack_matrix,
)
from jofc._numerics.threads import split_row_blocks, starmap_threads

EMPTY_ARRAY = np.zeros((0, 0))  # passed to kernels instead of None, which they do not accept
EMPTY_VECTOR = np.zeros(0)
# Added to squared distances, so that a pair of coincident points contributes a zero gradient.
SQUARED_DISTANCE_EPSILON = {np.float64: np.float64(1e-100), np.float32: np.float32(1e-20)}
MIN_FLOAT32_TOL = 1e-6
MIN_FLOAT32_NORMALIZED_STRESS = 1e-6

# Takes configurations (B, K, m, d), their B problem indices, a stress array (B,) and a gradient
# array (B, K, m, d), and adds to the last two.
Fidelity = Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray], None]


class RowSums(NamedTuple):
    """Sums over the observed entries in each row of a `Target`."""

    weight: np.ndarray  # of w
    squared_weight: np.ndarray  # of w ** 2
    squared_delta: np.ndarray  # of w * delta ** 2
    delta: np.ndarray  # of w * delta


class Moments(NamedTuple):
    """Sums over all pairs, for the regression of distance on delta."""

    distance: float  # of w * distance
    product: float  # of w * distance * delta


class CurvatureAndTotal(NamedTuple):
    """The constants of a `Target` that the solver needs."""

    curvature: np.ndarray  # (n,) each point's total weight, scaled to be n for unit weights
    total: float  # the sum of w * delta ** 2 over all pairs


@dataclass
class Target:
    """The dissimilarities ``delta = values * scale`` that distances are fitted to.

    ``values`` is n by n between the points of a configuration, or m by n from points to anchors.
    """

    values: np.ndarray
    scale: float = 1.0
    weights: np.ndarray | None = None
    use_float32: bool = False  # much faster, with a relative error of about 1e-7
    packed: np.ndarray | None = None  # ``pack_matrix(values, scale)``, read only in float32 mode
    # The disparities are intercept + slope * delta.
    intercept: float = 0.0
    slope: float = 1.0

    def __post_init__(self) -> None:
        """Prepare the kernel arguments that do not change between calls."""
        self._weights = EMPTY_ARRAY if self.weights is None else self.weights
        self._row_indices = np.arange(len(self.values), dtype=np.int64)
        self._packed_weights = NOT_PACKED[np.float32]
        if self.packed is not None and self.weights is not None:
            self._packed_weights = pack_matrix(self.weights, 1.0, padding=0.0)

    @property
    def _dtype(self) -> Any:
        """The precision of the computation."""
        return np.float32 if self.use_float32 else np.float64

    def compute_stress(self, points: np.ndarray, gradient: np.ndarray) -> float:
        """Return the raw stress of ``points`` (n, d), and add its gradient to ``gradient``."""
        stress, _, _ = self._sum_over_pairs(points, gradient, moments_only=False)
        return stress

    def compute_moments(self, points: np.ndarray) -> Moments:
        """Return the weighted sums of distance and distance * delta over pairs of ``points``."""
        unused_gradient = np.zeros(points.shape)
        _, distance, product = self._sum_over_pairs(points, unused_gradient, moments_only=True)
        return Moments(distance, product)

    def compute_anchor_stress(
        self,
        anchors: np.ndarray,
        points: np.ndarray,
        stress: np.ndarray,
        gradient: np.ndarray,
        row_indices: np.ndarray | None = None,
        anchor_gradient: np.ndarray | None = None,
    ) -> None:
        """Add each point's raw stress against all ``anchors`` to ``stress`` and ``gradient``.

        ``row_indices`` gives the row of ``values`` for each point; by default, point i has row i.
        The gradient with respect to the anchors is added to ``anchor_gradient``, if it is given.
        """
        if row_indices is None:
            row_indices = self._row_indices
        if anchor_gradient is None:
            anchor_gradient = EMPTY_ARRAY
        arguments = self._get_kernel_arguments(moments_only=False, triangle=False)
        buffers = allocate_stress_buffers(anchors, self._dtype)
        accumulate_stress[self._dtype](
            anchors, *arguments, row_indices, points, stress, gradient, anchor_gradient, buffers
        )

    def compute_row_sums(self, skip_diagonal: bool) -> RowSums:
        """Return the sums of w, w ** 2, w * delta ** 2 and w * delta along each row."""
        sums = sum_rows(self.values, self.scale, self._weights, skip_diagonal)
        return RowSums(sums[0], sums[1], sums[2], sums[3])

    def compute_curvature_and_total(self, complete: bool) -> CurvatureAndTotal:
        """Return each point's total weight times n / (n - 1), and the sum of w * delta ** 2.

        ``complete`` asserts unit weights, no missing values and a mean square of 1, in which case
        the matrix is not read.
        """
        n = len(self.values)
        if complete:
            return CurvatureAndTotal(np.full(n, float(n)), n * (n - 1) / 2)
        sums = self.compute_row_sums(skip_diagonal=True)
        return CurvatureAndTotal(sums.weight * n / (n - 1), float(sums.squared_delta.sum()) / 2)

    def _sum_over_pairs(
        self, points: np.ndarray, gradient: np.ndarray, moments_only: bool
    ) -> tuple[float, ...]:
        """Return the raw stress and the two `Moments` of ``points``, and add to ``gradient``.

        With ``moments_only``, the stress is 0 and ``gradient`` is unchanged. Otherwise the moments
        are 0.
        """
        n, d = points.shape
        arguments = self._get_kernel_arguments(moments_only, triangle=True)
        blocks = split_row_blocks(n, n * n * (d + 2) // 16, True)
        if len(blocks) == 1:
            buffers = allocate_stress_buffers(points, self._dtype)
            outputs = (EMPTY_VECTOR, gradient, gradient, buffers)
            return accumulate_stress[self._dtype](
                points, *arguments, self._row_indices, points, *outputs
            )

        # A block also adds to the gradient of earlier points, so each needs a separate array.
        block_gradients = np.zeros((len(blocks), *gradient.shape))
        jobs = []
        for (start, stop), block_gradient in zip(blocks, block_gradients, strict=True):
            rows = slice(start, stop)
            anchors = points[:stop]
            buffers = allocate_stress_buffers(anchors, self._dtype)
            outputs = (EMPTY_VECTOR, block_gradient[rows], block_gradient[:stop], buffers)
            jobs.append((anchors, *arguments, self._row_indices[rows], points[rows], *outputs))
        block_totals = starmap_threads(accumulate_stress[self._dtype], jobs)
        gradient += block_gradients.sum(axis=0)
        stresses, distances, products = zip(*block_totals, strict=True)
        return sum(stresses), sum(distances), sum(products)

    def _get_kernel_arguments(self, moments_only: bool, triangle: bool) -> tuple[Any, ...]:
        """Return the arguments of `accumulate_stress` between ``anchors`` and ``row_indices``."""
        dtype = self._dtype
        if self.use_float32 and triangle and self.packed is not None:
            packed_values = self.packed
            packed_weights = self._packed_weights
        else:
            packed_values = packed_weights = NOT_PACKED[dtype]
        return (
            moments_only,
            self.values,
            self.scale,
            self._weights,
            packed_values,
            packed_weights,
            self.intercept,
            self.slope,
            triangle,
            SQUARED_DISTANCE_EPSILON[dtype],
        )


def can_use_float32(n_pairs: float, tol: float) -> bool:
    """Return whether float32 is faster for ``n_pairs`` pairs and accurate enough for ``tol``."""
    return n_pairs >= MIN_FLOAT32_SIZE**2 / 2 and tol >= MIN_FLOAT32_TOL


def wrap_with_float64_fallback(
    objective: Objective, targets: list[Target], total: float
) -> Objective:
    """Wrap a single-problem objective so that ``targets`` switch to float64 at very low stress.

    A normalised stress below MIN_FLOAT32_NORMALIZED_STRESS may mean that a few large
    dissimilarities dominate ``total``. The others would then be lost in float32 rounding error.
    """

    def evaluate_with_fallback(
        x: np.ndarray, problem_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Evaluate ``objective``, and repeat in float64 if the stress is too low for float32."""
        stress, gradient, step = objective(x, problem_indices)
        if targets[0].use_float32 and stress[0] < MIN_FLOAT32_NORMALIZED_STRESS * total:
            for target in targets:
                target.use_float32 = False
            return objective(x, problem_indices)
        return stress, gradient, step

    return evaluate_with_fallback


def make_coupled_objective(fidelity: Fidelity, curvature: np.ndarray, coupling: float) -> Objective:
    """Return the objective ``fidelity + coupling * (squared distances between matched points)``.

    ``curvature`` (B, K, m) is the total weight of each point within its condition. If it is n
    everywhere, the descent step is exactly the Guttman transform of the omnibus problem.
    """

    def evaluate_objective(
        x: np.ndarray, problem_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the stress, gradient and descent step at ``x``, of shape (B, K, m, d)."""
        stress = np.zeros(len(x))
        gradient = np.zeros(x.shape)
        fidelity(x, problem_indices, stress, gradient)
        step = np.empty(x.shape)
        compute_coupled_step(x, problem_indices, curvature, coupling, stress, gradient, step)
        return stress, gradient, step

    return evaluate_objective


def make_within_fidelity(targets: list[Target]) -> Fidelity:
    """Return the fidelity term of a single problem: the sum of each condition's raw stress."""

    def add_fidelity(
        x: np.ndarray, problem_indices: np.ndarray, stress: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add the raw stress within each condition to ``stress`` and ``gradient``."""
        for k, target in enumerate(targets):
            stress[0] += target.compute_stress(x[0, k], gradient[0, k])

    return add_fidelity

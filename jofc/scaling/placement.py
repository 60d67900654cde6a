"""Out-of-sample embedding into a fixed configuration, by Gower's projection or minimum stress."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jofc._estimator import warn_unless_converged
from jofc._numerics.lanczos import compute_gower_projection
from jofc._numerics.solver import Solution, minimise
from jofc._numerics.stress import Target, make_coupled_objective, make_within_fidelity
from jofc._numerics.threads import limit_blas_threads, starmap_threads
from jofc.inputs.rows import Rows

MAX_CHUNK_ENTRIES = 2**19  # small enough to stay in the CPU cache
MAX_CHUNK_ROWS = 4096
ROW_TOL = 1e-9  # solver tolerance for new objects that are placed independently
BATCH_TOL = 1e-6  # solver tolerance for new objects that are placed jointly
PLACEMENT_MAX_ITER = 1000
PSEUDO_INVERSE_RTOL = 1e-9  # singular values below this fraction of the largest are dropped


@dataclass
class Anchors:
    """A fitted configuration at unit scale, into which new objects are embedded."""

    points: np.ndarray  # (n, d)
    scale: float  # converts dissimilarities to unit scale
    mean_squares: np.ndarray  # (n,) mean squared training dissimilarity of each anchor

    @cached_property
    def _centroid(self) -> np.ndarray:
        """The mean of ``points``."""
        return self.points.mean(axis=0)

    @cached_property
    def _pseudo_inverse(self) -> np.ndarray:
        """The (d, n) pseudo-inverse of the centred points, at half the cost of NumPy's ``pinv``."""
        U, singular_values, Vt = np.linalg.svd(self.points - self._centroid, full_matrices=False)
        is_nonzero = singular_values > PSEUDO_INVERSE_RTOL * singular_values[0]
        return Vt[is_nonzero].T / singular_values[is_nonzero] @ U[:, is_nonzero].T

    def project(self, rows: np.ndarray) -> np.ndarray:
        """Return Gower's projection of (m, n) dissimilarities, of shape (m, d)."""
        centred_points = compute_gower_projection(
            rows, self.scale, self.mean_squares, self._pseudo_inverse
        )
        return self._centroid + centred_points

    def place(self, rows: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the (m, d) points that minimise the raw stress of each row independently."""
        return place_tuples([self], [Target(rows, self.scale, weights)])[:, 0]


def place_tuples(
    anchors: list[Anchors],
    targets: list[Target],
    coupling: float = 0.0,
    among: list[Target] | None = None,
) -> np.ndarray:
    """Return the (m, K, d) coordinates of m new objects, each measured in K conditions.

    Parameters
    ----------
    anchors, targets : lists of length K
        Each condition's configuration, and the (m, n) dissimilarities to it.
    coupling : float
        The weight of the squared distances between the K points of an object.
    among : list of length K, optional
        The (m, m) dissimilarities among the new objects. With them, all objects form one problem;
        without them, each object is an independent problem.
    """
    projections = [anchors[k].project(target.values) for k, target in enumerate(targets)]
    start = np.stack(projections, axis=1)
    row_sums = [target.compute_row_sums(skip_diagonal=False) for target in targets]
    curvature = np.column_stack([sums.weight for sums in row_sums])
    square_sums = np.column_stack([sums.squared_delta for sums in row_sums])
    # The second term keeps the total positive for a row of zeros.
    totals = square_sums.sum(axis=1) + curvature.sum(axis=1)

    if among is None:
        solution = _solve_independently(anchors, targets, coupling, start, curvature, totals)
        points = solution.points[:, :, 0]
    else:
        solution = _solve_jointly(anchors, targets, among, coupling, start, curvature, totals)
        points = solution.points[0].swapaxes(0, 1)
    warn_unless_converged(solution.converged, PLACEMENT_MAX_ITER)
    return points


def _solve_independently(
    anchors: list[Anchors],
    targets: list[Target],
    coupling: float,
    start: np.ndarray,
    curvature: np.ndarray,
    totals: np.ndarray,
) -> Solution:
    """Minimise each object's stress separately; return a `Solution` with points (m, K, 1, d)."""

    def add_fidelity(
        x: np.ndarray, row_indices: np.ndarray, stress: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add each object's raw stress against the anchors to ``stress`` and ``gradient``."""
        for k, target in enumerate(targets):
            target.compute_anchor_stress(
                anchors[k].points, x[:, k, 0], stress, gradient[:, k, 0], row_indices
            )

    curvature = np.ascontiguousarray(curvature[:, :, None])
    objective = make_coupled_objective(add_fidelity, curvature, coupling)
    return minimise(objective, start[:, :, None], totals, ROW_TOL, PLACEMENT_MAX_ITER)


def _solve_jointly(
    anchors: list[Anchors],
    targets: list[Target],
    among: list[Target],
    coupling: float,
    start: np.ndarray,
    curvature: np.ndarray,
    totals: np.ndarray,
) -> Solution:
    """Minimise all m objects' stress together; return a `Solution` with points (1, K, m, d)."""
    add_within_fidelity = make_within_fidelity(among)

    def add_fidelity(
        x: np.ndarray, problem_indices: np.ndarray, stress: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add the raw stress against the anchors, and that among the new objects."""
        object_stresses = np.zeros(len(start))
        for k, target in enumerate(targets):
            target.compute_anchor_stress(
                anchors[k].points, x[0, k], object_stresses, gradient[0, k]
            )
        stress[0] += object_stresses.sum()
        add_within_fidelity(x, problem_indices, stress, gradient)

    within_curvature = [target.compute_row_sums(skip_diagonal=True).weight for target in among]
    joint_curvature = np.ascontiguousarray((curvature.T + within_curvature)[None])
    objective = make_coupled_objective(add_fidelity, joint_curvature, coupling)
    joint_start = start.swapaxes(0, 1)[None]
    return minimise(objective, joint_start, totals.sum(), BATCH_TOL, PLACEMENT_MAX_ITER)


def map_row_chunks(
    function: Callable[..., np.ndarray], tables: list[Rows], needed_by: str | None = None
) -> np.ndarray:
    """Apply a row-wise ``function`` to validated chunks of ``tables``, in bounded memory.

    If ``needed_by`` is given, a missing value raises a ``ValueError`` that names that method.
    """
    m, n = tables[0].shape
    chunk_size = max(1, min(MAX_CHUNK_ENTRIES // n, MAX_CHUNK_ROWS))

    def apply_to_chunk(start: int) -> np.ndarray:
        """Return the result of ``function`` for the chunk that begins at row ``start``."""
        rows = slice(start, start + chunk_size)
        return function(*(table.get_block(rows, needed_by) for table in tables))

    jobs = [(start,) for start in range(0, m, chunk_size)]
    with limit_blas_threads():
        return np.concatenate(starmap_threads(apply_to_chunk, jobs))

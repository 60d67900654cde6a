"""Three-way scaling: one configuration that all conditions share."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import eigh

from jofc._estimator import warn_unless_converged
from jofc._numerics.solver import minimise
from jofc._numerics.stress import Target, can_use_float32, wrap_with_float64_fallback
from jofc.inputs.conditions import Conditions
from jofc.inputs.matrix import Matrix
from jofc.inputs.options import check_option, check_stopping
from jofc.inputs.rows import Rows
from jofc.joint.base import JointEmbedding
from jofc.scaling.classical import (
    compute_classical_embedding,
    compute_inner_products,
    impute_with_mean,
    make_anchors,
    scale_eigenvectors,
)
from jofc.scaling.initialization import compute_classical_init
from jofc.scaling.placement import map_row_chunks

MIN_AXIS_WEIGHT = 1e-3  # at or below this INDSCAL weight, a condition does not locate objects
CURVATURE_EPSILON = 1e-9  # keeps the step finite on an axis whose coordinates are all zero


@dataclass(kw_only=True, eq=False, repr=False)
class INDSCAL(JointEmbedding):
    r"""Individual differences scaling: each condition stretches the axes of one group space.

    With each matrix scaled to a mean square of 1, the fit finds the points :math:`x_i` and the
    diagonal :math:`C_k` that minimise

    .. math:: \sum_k \sum_{i<j} (\lVert C_k (x_i - x_j) \rVert - \delta_{ijk})^2.

    A new object is placed in its condition's stretched space, then unstretched.

    Parameters
    ----------
    n_components : int or "auto"
    tol, max_iter
        As in :class:`MDS`.

    Attributes
    ----------
    group_space_ : array of shape (n, d)
    weights_ : array of shape (K, d)
        Condition k is fitted by ``group_space_ * weights_[k]``.
    stress_ : float
        Stress-1 over all conditions.
    embedding_ : list of K arrays of shape (n, d)
        The objects in the group space, embedded from each condition's rows alone.
    labels_ : Index or None

    References
    ----------
    Carroll and Chang (1970). Analysis of individual differences in multidimensional scaling via
    an N-way generalization of "Eckart-Young" decomposition. Psychometrika 35.

    Examples
    --------
    >>> points = np.random.default_rng(0).normal(size=(20, 2))
    >>> Ds = [jofc.dissimilarity(points * stretch) for stretch in ([1, 2], [2, 1], [1, 1])]
    >>> round(jofc.INDSCAL(n_components=2).fit(Ds).stress_, 3)
    0.0
    """

    tol: float = 1e-6
    max_iter: int = 1000

    takes_missing = True
    drifts = False

    def embed(self, Ds: Conditions, d: int) -> list[np.ndarray]:
        """Fit the group space and the weights, and embed each condition's rows in that space."""
        check_stopping(self.tol, self.max_iter)
        K = len(Ds)
        n = len(Ds[0])
        use_float32 = can_use_float32(n * n / 2, self.tol)
        targets = [Target(D.values, 1 / D.rms, None, use_float32, D.packed) for D in Ds]
        total = sum(target.compute_curvature_and_total(complete=False).total for target in targets)
        mean_values = np.mean([impute_with_mean(matrix) for matrix in Ds], axis=0)
        mean_matrix = Ds[0].replace_values(mean_values)
        initial_space = compute_classical_init(mean_matrix, d) * mean_matrix.rms

        # The solver's variable has n + K rows: the group space, and then the weights.
        init = np.vstack([initial_space, np.ones((K, d))])
        axis_squares = (initial_space**2).sum(axis=0) + CURVATURE_EPSILON
        curvature = n * np.vstack([np.full((n, d), K), np.tile(axis_squares, (K, 1))])

        def evaluate_objective(
            x: np.ndarray, _: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            """Return the raw stress at ``x``, its gradient, and the preconditioned step."""
            space = x[0, :n]
            weights = x[0, n:, None]
            point_gradients = np.zeros((K, n, d))
            stress = sum(
                target.compute_stress(space * weights[k], point_gradients[k])
                for k, target in enumerate(targets)
            )
            space_gradient = (point_gradients * weights).sum(axis=0)
            weight_gradient = (point_gradients * space).sum(axis=1)
            gradient = np.vstack([space_gradient, weight_gradient])
            return np.array([stress]), gradient, gradient / curvature

        objective = wrap_with_float64_fallback(evaluate_objective, targets, total)
        solution = minimise(objective, init[None], total, self.tol, self.max_iter)
        warn_unless_converged(solution.converged, self.max_iter)
        weights = np.abs(solution.points[0, n:])
        rms_weights = np.sqrt((weights**2).mean(axis=0))
        self.group_space_ = solution.points[0, :n] * rms_weights
        self.weights_ = weights / rms_weights
        for target in targets:
            target.use_float32 = False
        stresses, _, _ = evaluate_objective(solution.points, np.arange(1))
        self.stress_ = float(stresses[0] / total) ** 0.5
        stretched_spaces = self.group_space_ * self.weights_[:, None]
        self._anchors = list(map(make_anchors, Ds, stretched_spaces, strict=True))
        return [map_row_chunks(partial(self.place, k), [Rows(D.values)]) for k, D in enumerate(Ds)]

    def place(self, k: int, R: np.ndarray) -> np.ndarray:
        """Embed ``R`` in the stretched space of condition ``k``, and divide by its weights."""
        # An axis with a negligible weight carries no information, so its coordinate becomes 0.
        weights = np.where(self.weights_[k] > MIN_AXIS_WEIGHT, self.weights_[k], np.inf)
        return self._anchors[k].place(R) / weights

    def _transform_training_rows(self, tables: list[Rows], sample: slice) -> list[np.ndarray]:
        """Return the fitted points of ``sample``, which were already placed as if they were new."""
        return [points[sample] for points in self.embedding_]


@dataclass(kw_only=True, eq=False, repr=False)
class DISTATIS(JointEmbedding):
    r"""Classical scaling of a compromise among the conditions' inner products :math:`B_k`.

    The compromise is :math:`\sum_k a_k B_k`. The weights :math:`a` sum to 1, and are the leading
    eigenvector of the cosines

    .. math:: \operatorname{tr}(B_k B_l) \, / \, (\lVert B_k \rVert \, \lVert B_l \rVert).

    Parameters
    ----------
    n_components : int or "auto"
    norm : {"mfa", "none"}
        Divide each condition's inner products by their largest eigenvalue, or leave them.
        The inner products are those of classical scaling, from the squared dissimilarities.

    Attributes
    ----------
    compromise_ : array of shape (n, d)
    eigenvalues_ : array of shape (d,)
    rv_ : array of shape (K, K)
        The cosines between the conditions' inner products.
    weights_ : array of shape (K,)
        Each condition's share of the compromise.
    embedding_ : list of K arrays of shape (n, d)
        Each condition projected on the compromise: the partial factor scores.
    labels_ : Index or None

    References
    ----------
    Abdi, O'Toole, Valentin and Edelman (2005). DISTATIS: the analysis of multiple distance
    matrices. IEEE Computer Vision and Pattern Recognition Workshops.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=50, m=10, random_state=0)
    >>> jofc.DISTATIS(n_components=2).fit(data.train).weights_.round(3)
    array([0.5, 0.5])
    """

    norm: str = "mfa"

    drifts = False

    def embed(self, Ds: Conditions, d: int) -> list[np.ndarray]:
        """Fit the compromise, and return each condition's projection on it."""
        check_option("norm", self.norm, ("mfa", "none"))
        n = len(Ds[0])
        # The inner products are at unit scale, and `factors` brings them to a common scale.
        if self.norm == "mfa":
            output_scale = 1.0
            factors = np.array([1 / _compute_largest_eigenvalue(matrix) for matrix in Ds])
        else:
            output_scale = Ds[0].rms
            factors = np.array([(matrix.rms / output_scale) ** 2 for matrix in Ds])

        inner_products = np.array([compute_inner_products(matrix) for matrix in Ds])
        traces = np.tensordot(inner_products, inner_products, ((1, 2), (1, 2)))
        self.rv_ = traces / np.sqrt(np.outer(traces.diagonal(), traces.diagonal()))
        _, rv_eigenvectors = eigh(self.rv_)
        leading_eigenvector = np.abs(rv_eigenvectors[:, -1])
        self.weights_ = leading_eigenvector / leading_eigenvector.sum()

        compromise = np.tensordot(self.weights_ * factors, inner_products, 1)
        eigenvalues, eigenvectors = eigh(compromise, subset_by_index=(n - d, n - 1))
        if len(eigenvalues) < d:  # LAPACK can return too few if eigenvalues are repeated
            eigenvalues, eigenvectors = eigh(compromise, driver="evd")
        eigenvalues, points = scale_eigenvectors(eigenvalues, eigenvectors, d)
        self.eigenvalues_ = eigenvalues * output_scale * output_scale
        self.compromise_ = points * output_scale
        self._anchors = [make_anchors(matrix, points) for matrix in Ds]
        self._projection_scales = factors * output_scale
        return [self.place(k, matrix.values) for k, matrix in enumerate(Ds)]

    def place(self, k: int, R: np.ndarray) -> np.ndarray:
        """Return Gower's projection of the rows ``R`` on the compromise."""
        return self._anchors[k].project(R) * self._projection_scales[k]


def _compute_largest_eigenvalue(matrix: Matrix) -> float:
    """Return the largest eigenvalue of the inner products of ``matrix``, at unit scale."""
    eigenvalues, _ = compute_classical_embedding(matrix, 1)
    return eigenvalues[0]

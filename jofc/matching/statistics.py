"""Match statistics on embedded points, and `FittedScorer`. A small statistic means similar."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.linalg import bandwidth, lapack
from scipy.spatial.distance import cdist
from sklearn.base import clone

from jofc._estimator import suppress_warnings
from jofc.inputs.conditions import Conditions
from jofc.inputs.options import check_option
from jofc.inputs.rows import Rows
from jofc.joint.base import JointEmbedding, list_condition_pairs

STATISTIC_NAMES = ("distance", "cosine", "likelihood")
TUPLE_BLOCK_SIZE = 128  # tuples scored at a time
MIN_VECTOR_NORM = 1e-300  # avoids division by zero
COVARIANCE_RIDGE_FRACTION = 1e-10  # of the trace, so that a covariance may be singular
RESIDUAL_COVARIANCE_RIDGE = 1e-6  # so that a canonical correlation may be 1

ConditionPair = tuple[int, int]  # indices of two conditions, the lower first
# Compares each of the (m1, d) points of one condition with each of the (m2, d) of another.
Statistic = Callable[[np.ndarray, np.ndarray], np.ndarray]
StatisticLike = str | Statistic


class FittedScorer:
    """A fitted joint embedding with a statistic, which together score new objects.

    Parameters
    ----------
    model : JointEmbedding
        Fitted to ``conditions``.
    train_indices : array, optional
        The indices of the objects of ``conditions`` among all the training objects, if a subset.

    Attributes
    ----------
    scale : float
        Divisor of the statistics. For "distance" it is the root mean square coordinate, which makes
        fits to different numbers of objects comparable; otherwise it is 1.
    drifts : bool
        Whether the statistics may still depend on the number of objects fitted.
    """

    def __init__(
        self,
        model: JointEmbedding,
        statistic: StatisticLike,
        conditions: Conditions,
        train_indices: np.ndarray | None = None,
    ) -> None:
        """Build the statistic of each pair of conditions, and compute ``scale``."""
        self.model = model
        self.train_indices = train_indices
        self.statistic_name = get_statistic_name(statistic)
        self.pair_statistics = _build_pair_statistics(statistic, model, conditions)
        self.drifts = model.drifts or callable(statistic)  # a function's scale is unknown
        self.scale = 1.0
        if statistic == "distance":
            self.scale = float(np.sqrt(np.mean(np.square(model.embedding_)))) or 1.0

    def embed_rows(self, tables: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the points of K tables that have a column for every training object."""
        if self.train_indices is not None:
            tables = [R.take(self.train_indices, axis=1) for R in tables]
        embedded = self.model.transform([Rows(R) for R in tables])
        return [np.asarray(points) for points in embedded]

    def score_pairwise(self, points: Sequence[np.ndarray], pair: ConditionPair) -> np.ndarray:
        """Return the statistic of each point of one condition with each point of the other."""
        a = points[pair[0]]
        b = points[pair[1]]
        values = np.asarray(self.pair_statistics[pair](a, b), dtype=float) / self.scale
        expected_shape = (len(a), len(b))
        if values.shape != expected_shape:
            raise ValueError(
                f"The statistic {self.statistic_name} must compare each row of a with each row of "
                f"b, in an array of shape {expected_shape}; got {values.shape}."
            )
        if not np.isfinite(values).all():
            method_name = type(self.model).__name__
            raise ValueError(
                f"{method_name} and the {self.statistic_name} statistic gave NaN or infinity."
            )
        return values

    def score_tuples(self, points: Sequence[np.ndarray]) -> np.ndarray:
        """Return the statistic of each tuple of K points: the mean over the pairs of conditions."""
        totals = np.zeros(len(points[0]))
        for start in range(0, len(totals), TUPLE_BLOCK_SIZE):
            block = slice(start, start + TUPLE_BLOCK_SIZE)
            block_points = [X[block] for X in points]
            for pair in self.pair_statistics:
                totals[block] += self.score_pairwise(block_points, pair).diagonal()
        return totals / len(self.pair_statistics)


class LikelihoodRatioStatistic:
    """``log f(b) - log f(b | a)``, for the Gaussian density f of a matched pair.

    Whiten a and b to u and v, and let C be their cross-covariance. Marginally, v is N(0, I).
    Given u, it is N(u C, S) with S = I - C'C. So the statistic is

        ((v - u C) S^-1 (v - u C)' + log det S - v v') / 2.
    """

    def __init__(
        self, covariance_a: np.ndarray, cross_covariance: np.ndarray, covariance_b: np.ndarray
    ) -> None:
        """Precompute the linear maps from the three (d, d) blocks of the joint covariance.

        If all three are diagonal, as in a CCA of two conditions, each map is stored as a vector.
        """
        blocks = [covariance_a, cross_covariance, covariance_b]
        self.multiply: np.ufunc = np.matmul
        identity: np.ndarray = np.eye(len(cross_covariance))
        if all(bandwidth(block) == (0, 0) for block in blocks):
            self.multiply = np.multiply
            identity = identity.diagonal()
            covariance_a, cross_covariance, covariance_b = map(np.diagonal, blocks)

        whitening_a, _ = _compute_whitening(covariance_a)
        self.whitening_b, _ = _compute_whitening(covariance_b)
        C = self.multiply(self.multiply(whitening_a.T, cross_covariance), self.whitening_b)
        S = identity - self.multiply(C.T, C)
        self.regression_matrix = self.multiply(whitening_a, C)  # maps a to u C
        self.residual_whitening, self.log_det = _compute_whitening(S, RESIDUAL_COVARIANCE_RIDGE)

    def __call__(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Return the statistic of each row of ``a`` with each row of ``b``."""
        predicted_v = self.multiply(a, self.regression_matrix)
        v = self.multiply(b, self.whitening_b)
        squared_residuals = _compute_squared_distances(
            self.multiply(predicted_v, self.residual_whitening),
            self.multiply(v, self.residual_whitening),
        )
        return (squared_residuals + self.log_det - np.vecdot(v, v)) / 2


def compute_cosine_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return ``1 - a . b / (|a| |b|)`` for each row of ``a`` and each row of ``b``."""
    return 1 - _normalize_rows(a) @ _normalize_rows(b).T


def check_statistic(statistic: Any, *extra_names: str) -> None:
    """Raise ``ValueError`` unless ``statistic`` is callable, built in, or in ``extra_names``."""
    if not callable(statistic):
        valid_names = [*extra_names, *STATISTIC_NAMES]
        check_option("statistic", statistic, valid_names, alternative="a function")


def get_statistic_name(statistic: StatisticLike) -> str:
    """Return the name of a built-in statistic or of a function."""
    return getattr(statistic, "__name__", str(statistic))


def fit_without_warnings(method: JointEmbedding, conditions: Conditions) -> JointEmbedding:
    """Return a clone of ``method`` fitted to ``conditions``, with jofc's warnings suppressed.

    It is for fits that the user did not ask for, in which surplus dimensions are harmless.
    """
    with suppress_warnings():
        return clone(method).fit(conditions)


def _build_pair_statistics(
    statistic: StatisticLike, model: JointEmbedding, conditions: Conditions
) -> dict[ConditionPair, Statistic]:
    """Return the statistic of each pair of conditions, for a model fitted to ``conditions``."""
    K = len(conditions)
    pairs = list_condition_pairs(K)
    if callable(statistic):
        return dict.fromkeys(pairs, statistic)
    if statistic == "likelihood":
        d = model.embedding_[0].shape[1]
        blocks = model.covariance(conditions).reshape(K, d, K, d).swapaxes(1, 2)
        return {
            (k, h): LikelihoodRatioStatistic(blocks[k, k], blocks[k, h], blocks[h, h])
            for k, h in pairs
        }
    functions: dict[str, Statistic] = {"distance": cdist, "cosine": compute_cosine_distances}
    return dict.fromkeys(pairs, functions[statistic])


def _normalize_rows(X: np.ndarray) -> np.ndarray:
    """Scale each row to unit length; a zero row stays zero."""
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), MIN_VECTOR_NORM)


def _compute_whitening(
    covariance: np.ndarray, ridge: float | None = None
) -> tuple[np.ndarray, float]:
    """Return the triangular W with W' (covariance + ridge I) W = I, and that sum's log determinant.

    A vector stands for a diagonal matrix, in ``covariance`` and then in W.
    """
    variances = covariance if covariance.ndim == 1 else covariance.diagonal()
    if ridge is None:
        ridge = COVARIANCE_RIDGE_FRACTION * variances.sum() or 1.0
    if covariance.ndim == 1:
        return (variances + ridge) ** -0.5, float(np.log(variances + ridge).sum())
    cholesky_factor = np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)))
    inverse, _ = lapack.dtrtri(cholesky_factor.T)
    return inverse, 2 * float(np.log(cholesky_factor.diagonal()).sum())


def _compute_squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean distances from the rows of ``a`` to the rows of ``b``.

    In a hundred dimensions, a matrix product is far faster than ``cdist``.
    """
    return np.vecdot(a, a)[:, None] - 2 * (a @ b.T) + np.vecdot(b, b)

"""Classical scaling, and the choice of dimension from its eigenvalues.

"Unit scale" means that the dissimilarities are divided by their root mean square, ``matrix.rms``.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigvalsh
from sklearn.utils.validation import check_is_fitted

from jofc._estimator import Embedding, guard_fit, warn_if_rank_deficient
from jofc._numerics.lanczos import Eigenpairs, double_centre, multiply_squared, run_lanczos
from jofc.inputs.arrays import to_float_array
from jofc.inputs.matrix import Matrix, check_complete_matrix, check_embeddable
from jofc.inputs.options import check_count, check_number, check_option
from jofc.inputs.rows import check_rows
from jofc.scaling.placement import Anchors, map_row_chunks

DIMENSION_RULES = ("elbow", "gap", "trace", "negative")
EIGENVALUE_RTOL = 1e-11  # eigenvalues below this fraction of the largest are rounding error
FLOAT32_EIGENVALUE_RTOL = 1e-4  # the same, in float32
N_SCREE_EIGENVALUES = 50  # leading eigenvalues that n_components="auto" examines

MAX_DENSE_SOLVER_SIZE = 100  # up to this many objects, a full eigendecomposition is faster
MAX_FLOAT32_DIMENSION = 20  # further eigenvalues are too near zero for float32
EQUAL_MEAN_SQUARE_ATOL = 1e-13

# Convergence tolerances of Lanczos iteration.
EXACT_LANCZOS_TOL = 1e-12
APPROXIMATE_LANCZOS_TOL = 1e-5
COARSE_LANCZOS_TOL = 1e-3
# In few dimensions, a slightly different start can lead to a much worse local minimum of stress.
MIN_COARSE_TOL_DIMENSION = 4


class ClassicalSolution(NamedTuple):
    """The result of classical scaling in d dimensions."""

    eigenvalues: np.ndarray  # (d,), in descending order
    points: np.ndarray  # (n, d)


class ClassicalMDS(Embedding):
    r"""Classical (Torgerson-Gower) scaling.

    With :math:`J` the centring matrix, the coordinates are the :math:`d` leading eigenvectors of

    .. math:: B = -\tfrac12 J (\delta_{ij}^2) J,

    each multiplied by the square root of its eigenvalue.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" takes Zhu and Ghodsi's first elbow among the 50 leading eigenvalues.

    Attributes
    ----------
    embedding_ : array of shape (n, d)
        In each column, the entry of largest absolute value is positive.
    eigenvalues_ : array of shape (d,)
        The leading eigenvalues; :func:`spectrum` gives all n.
    labels_ : Index or None
        The objects' labels, in the order of ``embedding_``.
    n_components_ : int

    References
    ----------
    Torgerson (1952). Multidimensional scaling: I. Theory and method. Psychometrika 17.

    Gower (1968). Adding a point to vector diagrams in multivariate analysis. Biometrika 55.

    Examples
    --------
    >>> D = [[0, 3, 4], [3, 0, 5], [4, 5, 0]]
    >>> model = jofc.ClassicalMDS(n_components=2).fit(D)
    >>> jofc.dissimilarity(model.embedding_).round(6)[0]
    array([0., 3., 4.])
    >>> model.transform([[5, 4, 3]]).shape
    (1, 2)
    """

    takes_missing = False

    def __init__(self, n_components: int | str = 2) -> None:
        """Store the parameters; ``fit`` validates them."""
        self.n_components = n_components

    def fit(self, D: ArrayLike, y: None = None) -> Self:
        """Embed ``D``, of shape (n, n). ``y`` is ignored."""
        with guard_fit(self):
            matrix = check_complete_matrix(D, "ClassicalMDS")
            d = choose_dimension(self.n_components, [matrix])
            eigenvalues, points = compute_classical_embedding(matrix, d)
            self._anchors = make_anchors(matrix, points)
            self.embedding_ = points * matrix.rms
            self.eigenvalues_ = matrix.to_original_units(eigenvalues, 2)
            self.labels_ = matrix.labels
            self.n_components_ = d
            self.n_features_in_ = len(matrix)
            warn_if_rank_deficient(points, matrix.name)
        return self

    def fit_transform(self, D: ArrayLike, y: None = None) -> Any:
        """Fit, and return the (n, d) coordinates."""
        return self.fit(D).format_output(self.embedding_, self.labels_)

    def transform(self, R: ArrayLike) -> Any:
        """Place new objects, ``R`` of shape (m, n), by Gower's projection. Returns (m, d)."""
        check_is_fitted(self)
        rows = check_rows(R, len(self.embedding_), self.labels_)
        points = map_row_chunks(self._anchors.project, [rows], needed_by="ClassicalMDS")
        return self.format_output(points / self._anchors.scale, rows.labels)


def spectrum(D: ArrayLike) -> np.ndarray:
    """Return all n eigenvalues of classical scaling for ``D`` (n, n), in descending order.

    Negative eigenvalues are included.

    Examples
    --------
    >>> jofc.spectrum([[0, 1, 3], [1, 0, 1], [3, 1, 0]]).round(2)[[0, -1]]
    array([ 4.5 , -0.83])
    """
    matrix = check_complete_matrix(D, "spectrum")
    check_embeddable(matrix, 1)
    eigenvalues = eigvalsh(compute_inner_products(matrix))[::-1]
    return matrix.to_original_units(eigenvalues, 2)


def select_dimension(
    eigenvalues: ArrayLike, rule: str = "elbow", *, elbow: int = 1, share: float = 0.9
) -> int:
    """Choose the number of dimensions from the eigenvalues of classical scaling.

    Parameters
    ----------
    eigenvalues : array of shape (n,)
        As from :func:`spectrum`, in any order.
    rule : {"elbow", "gap", "trace", "negative"}
        "elbow" is Zhu and Ghodsi's (2006) profile likelihood, and "gap" the largest difference
        between consecutive eigenvalues; both exclude negative eigenvalues. "trace" takes the
        smallest number whose sum reaches ``share`` of the trace, and "negative" those that exceed
        the absolute value of the most negative.
    elbow : int
        Which elbow to return. Each is searched for among the eigenvalues after the previous one.
    share : float
        The fraction of the trace to reach.

    References
    ----------
    Zhu and Ghodsi (2006). Automatic dimensionality selection from the scree plot via the use of
    profile likelihood. Computational Statistics & Data Analysis 51.

    Examples
    --------
    >>> values = [20, 19, 3, 2.9, 2.8, 0.2, 0.1, 0.1]
    >>> jofc.select_dimension(values), jofc.select_dimension(values, elbow=2)
    (2, 5)
    """
    check_option("rule", rule, DIMENSION_RULES)
    check_count("elbow", elbow)
    check_number("share", share, 0, 1)
    values = _check_eigenvalues(eigenvalues)
    values = np.sort(values)[::-1] / values.max()
    values[np.abs(values) < EIGENVALUE_RTOL] = 0
    non_negative_values = values[values >= 0]

    if rule == "gap":
        eigengaps = -np.diff(non_negative_values)
        return int(np.argmax(eigengaps)) + 1 if len(eigengaps) else 1
    if rule == "trace":
        required_sum = share * values.sum() - EIGENVALUE_RTOL
        return int(np.argmax(np.cumsum(non_negative_values) >= required_sum)) + 1
    if rule == "negative":
        threshold = -min(values[-1], 0)
        return max(1, int((values > threshold).sum()))
    d = 0
    for _ in range(elbow):
        d += _find_elbow(non_negative_values[d:])
    n_positive = int((values > 0).sum())
    return min(d, n_positive)


def _check_eigenvalues(eigenvalues: ArrayLike) -> np.ndarray:
    """Return ``eigenvalues`` as an array; raise ValueError unless 1-d, finite and some positive."""
    values = to_float_array(eigenvalues, "eigenvalues")
    if values.ndim != 1:
        problem = f"shape {values.shape}"
    elif not np.isfinite(values).all():
        problem = "NaN or infinity"
    elif not (values > 0).any():
        problem = "no positive value"
    else:
        return values
    raise ValueError(
        f"eigenvalues must be a list of finite numbers, at least one positive; got {problem}."
    )


def _find_elbow(values: np.ndarray) -> int:
    """Return the size of the first group in the maximum-likelihood split of sorted ``values``.

    With a pooled variance, that split maximises the between-group variance.
    """
    n_values = len(values)
    if n_values < 2:
        return n_values
    group_sizes = np.arange(1, n_values)
    centred_sums = np.cumsum(values - values.mean())[:-1]
    between_variances = centred_sums**2 / (group_sizes * (n_values - group_sizes))
    return int(np.argmax(between_variances)) + 1


def choose_dimension(n_components: Any, matrices: Sequence[Matrix]) -> int:
    """Resolve ``n_components`` to an integer, and check that every matrix can be embedded in it."""
    if isinstance(n_components, str) and n_components == "auto":
        for matrix in matrices:
            check_embeddable(matrix, 1)
        elbows = [select_dimension(compute_scree(matrix).eigenvalues) for matrix in matrices]
        return min(max(elbows), get_max_dimension(matrices))
    check_count("n_components", n_components, alternative="'auto'")
    for matrix in matrices:
        check_embeddable(matrix, n_components)
    return int(n_components)


def get_max_dimension(matrices: Sequence[Matrix]) -> int:
    """Return the largest dimension that the observed pairs of every matrix can identify."""
    limits = [
        matrix.n_observed_pairs // len(matrix) if matrix.n_missing_pairs else len(matrix)
        for matrix in matrices
    ]
    return max(1, min(limits))


def compute_scree(matrix: Matrix) -> ClassicalSolution:
    """Return the approximate classical solution in up to N_SCREE_EIGENVALUES dimensions."""
    return compute_classical_embedding(matrix, min(N_SCREE_EIGENVALUES, len(matrix)), exact=False)


def make_anchors(matrix: Matrix, points: np.ndarray, is_transformed: bool = False) -> Anchors:
    """Return the `Anchors` for embedding new objects, given ``points`` at unit scale.

    ``is_transformed`` means that ``points`` were fitted to a function of the dissimilarities.
    """
    if matrix.n_missing_pairs or is_transformed:
        # The fitted distances then estimate the mean squares better, up to an irrelevant constant.
        mean_squares = ((points - points.mean(axis=0)) ** 2).sum(axis=1)
    else:
        mean_squares = _compute_mean_squares(matrix)
    return Anchors(points, 1 / matrix.rms, mean_squares)


def compute_classical_embedding(matrix: Matrix, d: int, exact: bool = True) -> ClassicalSolution:
    """Return the ``d`` leading eigenvalues and the coordinates, both at unit scale.

    With ``exact=False``, they are only accurate enough for an initialisation or a scree plot.
    """
    eigenvalues, eigenvectors = _compute_leading_eigenpairs(matrix, d, exact)
    return scale_eigenvectors(eigenvalues, eigenvectors, d)


def scale_eigenvectors(
    eigenvalues: np.ndarray, eigenvectors: np.ndarray, d: int
) -> ClassicalSolution:
    """Return the classical solution in ``d`` dimensions, given eigenpairs in ascending order.

    In each column, the entry of largest absolute value is made positive. A column is zero if its
    eigenvalue is negative or negligible.
    """
    eigenvalues = eigenvalues[::-1][:d]
    eigenvectors = eigenvectors[:, ::-1][:, :d]
    largest_rows = np.abs(eigenvectors).argmax(axis=0)
    signs = np.sign(eigenvectors[largest_rows, np.arange(len(eigenvalues))])
    is_positive = eigenvalues > EIGENVALUE_RTOL * eigenvalues[0]
    column_norms = np.sqrt(np.where(is_positive, eigenvalues, 0))
    return ClassicalSolution(eigenvalues, eigenvectors * (signs * column_norms))


def impute_with_mean(matrix: Matrix) -> np.ndarray:
    """Return the dissimilarities at unit scale, with their mean in place of NaN."""
    return np.where(np.isnan(matrix.values), matrix.mean, matrix.values) / matrix.rms


def compute_inner_products(matrix: Matrix) -> np.ndarray:
    """Return the doubly centred squared dissimilarities B, mean-imputed and at unit scale."""
    return double_centre(impute_with_mean(matrix) ** 2)


def _compute_mean_squares(matrix: Matrix) -> np.ndarray:
    """Return each object's mean squared dissimilarity at unit scale, cached on ``matrix``."""
    n = len(matrix)
    if n <= MAX_DENSE_SOLVER_SIZE:  # such a matrix needs the compiled product for nothing else
        return matrix.get_or_compute("squares", lambda: (impute_with_mean(matrix) ** 2).mean(1))
    return matrix.get_or_compute("squares", lambda: _multiply_squared(matrix, None, np.ones(n)) / n)


def _compute_leading_eigenpairs(matrix: Matrix, d: int, exact: bool) -> Eigenpairs:
    """Return at least the ``d`` largest eigenpairs of B, cached on ``matrix``."""
    is_lanczos_faster = len(matrix) > max(MAX_DENSE_SOLVER_SIZE, 8 * d, d * d // 3)
    if is_lanczos_faster:
        with suppress(np.linalg.LinAlgError):  # if it does not converge, use the dense solver
            return matrix.get_or_compute(
                ("leading", d, exact), lambda: _compute_lanczos_eigenpairs(matrix, d, exact)
            )
    return matrix.get_or_compute(
        "eigenpairs", lambda: Eigenpairs(*np.linalg.eigh(compute_inner_products(matrix)))
    )


def _multiply_squared(matrix: Matrix, packed: np.ndarray | None, vector: np.ndarray) -> np.ndarray:
    """Return ``impute_with_mean(matrix) ** 2 @ vector``, in float32 if ``packed`` is given."""
    return multiply_squared(matrix.values, 1 / matrix.rms, matrix.mean, packed, vector)


def _has_equal_mean_squares(matrix: Matrix) -> bool:
    """Return whether two objects have the same mean squared dissimilarity."""
    sorted_mean_squares = np.sort(_compute_mean_squares(matrix))
    return bool(np.diff(sorted_mean_squares).min() < EQUAL_MEAN_SQUARE_ATOL)


def _compute_lanczos_eigenpairs(matrix: Matrix, d: int, exact: bool) -> Eigenpairs:
    """Return the ``d`` largest eigenpairs of B by Lanczos iteration, in float32 if it suffices."""
    n = len(matrix)
    # An approximate solution checks for repeated eigenvalues only on evidence of symmetry.
    check_repeated = exact or _has_equal_mean_squares(matrix)

    if d <= MAX_FLOAT32_DIMENSION and not check_repeated and not matrix.n_missing_pairs:
        multiply = partial(_multiply_squared, matrix, matrix.packed)
        tol = COARSE_LANCZOS_TOL if d >= MIN_COARSE_TOL_DIMENSION else APPROXIMATE_LANCZOS_TOL
        eigenpairs = run_lanczos(multiply, n, d, tol, check_repeated=False)
        # Repeat in float64 if the smallest eigenvalue is indistinguishable from zero, or if the
        # eigenvalues sum to the trace, in which case an exact fit is possible.
        eigenvalues = eigenpairs.eigenvalues
        trace = (n - 1) / 2
        trace_residual = abs(eigenvalues.sum() - trace)
        if min(eigenvalues[0], trace_residual) > FLOAT32_EIGENVALUE_RTOL * eigenvalues[-1]:
            return eigenpairs

    multiply = partial(_multiply_squared, matrix, None)
    tol = EXACT_LANCZOS_TOL if exact else APPROXIMATE_LANCZOS_TOL
    return run_lanczos(multiply, n, d, tol, check_repeated)

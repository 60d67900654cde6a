"""Procrustes analysis: aligning configurations by translation, rotation and scaling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from jofc.inputs.arrays import to_float_array
from jofc.inputs.conditions import check_table_list
from jofc.inputs.labels import select_reference_axis
from jofc.inputs.matrix import check_points

GENERALIZED_PROCRUSTES_MAX_ITER = 1000
GENERALIZED_PROCRUSTES_RTOL = 1e-15  # decrease in loss, relative to the total sum of squares
ZERO_DIAGONAL_RTOL = 1e-9  # relative to the largest entry


@dataclass(frozen=True)
class Transformation:
    """The map ``scale * points @ rotation + shift``, as :func:`procrustes` returns it.

    Attributes
    ----------
    rotation : array of shape (d, d)
    scale : float
    shift : array of shape (d,)
    residual : float
        The sum of squared distances from the transformed points to their targets.

    Examples
    --------
    >>> jofc.Transformation(np.eye(2), 2.0, np.array([1, 0]), 0.0).apply([[1, 1]])
    array([[3., 2.]])
    """

    rotation: np.ndarray
    scale: float
    shift: np.ndarray
    residual: float

    def apply(self, points: ArrayLike) -> Any:
        """Transform ``points``, of shape (m, d). A DataFrame keeps its labels."""
        values = to_float_array(points, "points")
        if values.shape[-1:] != self.shift.shape:
            raise ValueError(
                f"points must have {len(self.shift)} columns; got shape {values.shape}."
            )
        transformed = self.scale * values @ self.rotation + self.shift
        if isinstance(points, pd.DataFrame):
            return pd.DataFrame(transformed, points.index, points.columns)
        return transformed


def procrustes(
    source: ArrayLike, target: ArrayLike, *, scale: bool = True, reflection: bool = True
) -> Transformation:
    r"""Return the shift, rotation and scale that bring ``source`` nearest to ``target``.

    For a centred source :math:`Y` and target :math:`X` with :math:`Y^\top X = U_1 S U_2^\top`, the
    error :math:`\lVert c Y Q - X \rVert^2` is minimised by

    .. math:: Q = U_1 U_2^\top, \qquad c = \operatorname{tr} S \, / \, \lVert Y \rVert^2.

    Parameters
    ----------
    source, target : arrays of shape (n, d)
        Matched rows; DataFrames are matched by label.
    scale, reflection : bool
        Whether to fit a scale factor, and whether the rotation may include a reflection.

    References
    ----------
    Schönemann (1966). A generalized solution of the orthogonal Procrustes problem.
    Psychometrika 31.

    Examples
    --------
    >>> triangle = np.array([[0, 0], [1, 0], [0, 2]])
    >>> transformation = jofc.procrustes(triangle, 3 * triangle[:, ::-1] + 5)
    >>> round(transformation.scale, 6), transformation.apply([[0, 0]]).round(6)
    (3.0, array([[5., 5.]]))
    """
    X, Y = _check_configurations({"target": target, "source": source})
    source_centre = Y.mean(axis=0)
    target_centre = X.mean(axis=0)
    Y = Y - source_centre
    X = X - target_centre

    # Divide by the largest coordinate, so that no product overflows.
    source_unit = np.abs(Y).max()
    target_unit = np.abs(X).max()
    Y_unit = Y / source_unit
    X_unit = X / target_unit
    Q = _compute_rotation(Y_unit, X_unit, reflection)
    c = 1.0
    if scale:
        trace = max(np.vdot(Y_unit @ Q, X_unit), 0)
        c = trace / np.vdot(Y_unit, Y_unit) * target_unit / source_unit

    shift = target_centre - c * source_centre @ Q
    residual = float(((c * Y @ Q - X) ** 2).sum())
    return Transformation(Q, float(c), shift, residual)


def generalized_procrustes(
    configurations: Sequence[ArrayLike], *, scale: bool = True, reflection: bool = True
) -> list[Transformation]:
    r"""Return a :class:`Transformation` for each configuration that aligns it to their mean.

    It minimises :math:`\sum_k \lVert s_k X_k Q_k - M \rVert^2`, with :math:`M` the mean of the
    centred and transformed configurations :math:`s_k X_k Q_k`.

    Parameters
    ----------
    configurations : list of K arrays of shape (n, d)
    scale, reflection : bool
        As in :func:`procrustes`. Scaling preserves the total sum of squares of the configurations.

    References
    ----------
    Gower (1975). Generalized Procrustes analysis. Psychometrika 40.

    Examples
    --------
    >>> triangle = np.array([[0, 0], [1, 0], [0, 2]])
    >>> transformations = jofc.generalized_procrustes([triangle, -triangle, triangle + 7])
    >>> round(sum(transformation.residual for transformation in transformations), 6)
    0.0
    """
    tables = check_table_list(configurations, "configurations")
    tables_by_name = {f"configuration {k}": table for k, table in enumerate(tables, 1)}
    return align_configurations(_check_configurations(tables_by_name), scale, reflection)


def _compute_rotation(source: np.ndarray, target: np.ndarray, reflection: bool) -> np.ndarray:
    """Return the orthogonal Q that minimises ``norm(source @ Q - target)``."""
    U, _, Vt = np.linalg.svd(source.T @ target)
    if not reflection and np.linalg.det(U @ Vt) < 0:
        U[:, -1] *= -1  # flipping the axis of the smallest singular value adds the least error
    return U @ Vt


def align_configurations(
    configurations: list[np.ndarray], scale: bool = False, reflection: bool = True
) -> list[Transformation]:
    """Return the generalized Procrustes transformations of K validated configurations.

    Gower's algorithm rotates each configuration in turn to the mean of the others, until the loss
    stops decreasing.
    """
    centres = [points.mean(axis=0) for points in configurations]
    centred = np.array(configurations) - np.array(centres)[:, None]
    unit = np.abs(centred).max()
    centred /= unit
    K, _, d = centred.shape
    norms = np.linalg.norm(centred, axis=(1, 2))
    total = norms @ norms

    scales = np.ones(K)
    rotations = [np.eye(d)] * K
    rotated = centred.copy()
    previous_loss = np.inf
    for iteration in range(GENERALIZED_PROCRUSTES_MAX_ITER):
        for k in range(K):
            # In the first iteration, only the earlier configurations are aligned already.
            is_reference = np.arange(K) < k if iteration == 0 else np.arange(K) != k
            if not is_reference.any():
                continue
            reference_sum = np.tensordot(np.where(is_reference, scales, 0), rotated, 1)
            if reference_sum.any():
                rotations[k] = _compute_rotation(centred[k], reference_sum, reflection)
                rotated[k] = centred[k] @ rotations[k]
        if scale:  # ten Berge (1977): the optimal scales follow from a leading eigenvector
            unit_vectors = rotated.reshape(K, -1) / norms[:, None]
            eigenvectors = np.linalg.eigh(unit_vectors @ unit_vectors.T).eigenvectors
            scales = np.abs(eigenvectors[:, -1]) * np.sqrt(total) / norms

        aligned = rotated * scales[:, None, None]
        residuals = ((aligned - aligned.mean(axis=0)) ** 2).sum(axis=(1, 2))
        loss = residuals.sum()
        # For two configurations, the first iteration is exact.
        if K < 3 or previous_loss - loss <= GENERALIZED_PROCRUSTES_RTOL * total:
            break
        previous_loss = loss

    return [
        Transformation(
            rotation=rotations[k],
            scale=float(scales[k]),
            shift=-scales[k] * centres[k] @ rotations[k],
            residual=float(residuals[k] * unit**2),
        )
        for k in range(K)
    ]


def _check_configurations(tables_by_name: dict[str, Any]) -> list[np.ndarray]:
    """Return the configurations as arrays of one shape, with their rows aligned by label."""
    axes = [
        table.index if isinstance(table, pd.DataFrame) else None
        for table in tables_by_name.values()
    ]
    labels = axes[select_reference_axis(*axes)]
    configurations: list[np.ndarray] = []
    for name, table in tables_by_name.items():
        if _is_dissimilarity_matrix(to_float_array(table, name)):
            raise ValueError(
                f"{name} is a dissimilarity matrix, but Procrustes needs coordinates. "
                "Embed it first, for instance with MDS().fit_transform(D)."
            )
        expected_shape = configurations[0].shape if configurations else None
        configurations.append(check_points(table, name, expected_shape, labels))
    return configurations


def _is_dissimilarity_matrix(values: np.ndarray) -> bool:
    """Return whether ``values`` is square, symmetric and non-negative, with a zero diagonal."""
    if values.ndim != 2 or len(values) != values.shape[1] or len(values) < 2:
        return False
    has_zero_diagonal = np.abs(values.diagonal()).max() <= ZERO_DIAGONAL_RTOL * np.abs(values).max()
    return bool(has_zero_diagonal and np.allclose(values, values.T, atol=0) and (values >= 0).all())

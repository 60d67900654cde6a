"""The score of a pair in a canonical correlation analysis of the other pairs."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from jofc._numerics.sparse import SparseTable
from jofc.partners.scores import MIN_LEVERAGE_COMPLEMENT, RowScorer

MAX_CORRELATION = 0.9999  # keeps 1 - r^2 positive
MAX_INFLUENCE = 0.9  # the largest fraction of 1 - r^2 that is attributed to one pair
MISFIT_EPSILON = 1e-9  # keeps the logarithm finite


@dataclass(frozen=True, eq=False)
class CCAScore:
    """The negative log of a pair's misfit in a CCA of X and Y that is fitted to the other pairs.

    With canonical coordinates x and y and correlations r, x_i predicts its partner at ``r x_i``.
    The misfit is ``sum of r (r x_i - y_j)^2 / (1 - r^2)``, plus the same from j to i.
    """

    X: np.ndarray
    Y: np.ndarray
    ridge: float

    def __call__(self, P: csr_array, columns: np.ndarray) -> RowScorer:
        """Fit the CCA to the pairs of ``P``; return a function that scores rows by ``columns``."""
        if not P.nnz:
            return lambda rows: np.zeros((len(rows), len(columns)), np.float32)
        # Squared, so that a row which is spread over many candidates has little weight.
        W = SparseTable.from_csr(P).replace_values(P.data**2)
        X = _whiten(self.X, W.sum_rows(), self.ridge)
        Y = _whiten(self.Y, W.T.sum_rows(), self.ridge)
        U, r, Vt = np.linalg.svd(X.T @ (W @ Y), full_matrices=False)
        r = np.minimum(r, MAX_CORRELATION)
        x = X @ U
        y = Y @ Vt.T
        forward = _predict_leave_one_out(X, x, y, r, W)
        backward = _predict_leave_one_out(Y, y, x, r, W.T)

        # The misfit is the squared distance between these points, as |a|^2 - 2 a.b + |b|^2.
        axis_scales = np.tile(np.sqrt(r / (1 - r**2)), 2)
        row_points = np.hstack([forward.predictions, x]) * axis_scales
        column_points = np.hstack([y, backward.predictions])[columns] * axis_scales
        row_terms = np.vecdot(row_points, row_points)
        column_terms = np.vecdot(column_points, column_points) + MISFIT_EPSILON
        pair_corrections = forward.misfit_corrections + backward.misfit_corrections
        corrections = W.replace_values(pair_corrections).select_columns(columns)

        def score_rows(rows: np.ndarray) -> np.ndarray:
            """Return the scores of ``rows`` against ``columns``."""
            misfit = (-2 * row_points[rows]) @ column_points.T
            misfit += row_terms[rows, None]
            misfit += column_terms
            selected = corrections.select_rows(rows)
            misfit[selected.coords] += selected.values
            np.abs(misfit, out=misfit)
            np.log(misfit, out=misfit)
            return np.negative(misfit, out=misfit)

        return score_rows


def _whiten(X: np.ndarray, sample_weight: np.ndarray, ridge: float) -> np.ndarray:
    """Centre ``X`` and whiten it by its weighted scatter matrix plus ``ridge`` times identity."""
    X = X - sample_weight @ X / sample_weight.sum()
    scatter = (X.T * sample_weight) @ X + ridge * np.eye(X.shape[1], dtype=X.dtype)
    return X @ np.linalg.inv(np.linalg.cholesky(scatter)).T


class _LeaveOneOut(NamedTuple):
    """The leave-one-out regression of one side's canonical coordinates on the other's."""

    predictions: np.ndarray  # for each row, from a fit without that row
    misfit_corrections: np.ndarray  # each pair's extra misfit once its residual leaves 1 - r^2 too


def _predict_leave_one_out(
    whitened: np.ndarray, x: np.ndarray, y: np.ndarray, r: np.ndarray, W: SparseTable
) -> _LeaveOneOut:
    """Predict y from each row of x by a fit without that row.

    ``whitened`` is the data whose canonical coordinates are x, r holds the correlations and W the
    weights of the pairs. The predictions and the corrections both use the Sherman-Morrison formula.
    """
    leverages = np.vecdot(whitened, whitened)
    complements = np.maximum(1 - W.sum_rows() * leverages, MIN_LEVERAGE_COMPLEMENT)
    predictions = (r * x - leverages[:, None] * (W @ y)) / complements[:, None]

    squared_residuals = (predictions[W.rows] - y[W.columns]) ** 2 / (1 - r**2)
    misfits = squared_residuals @ r
    influences = W.values * complements[W.rows] * squared_residuals.sum(axis=1)
    influences = np.minimum(influences, MAX_INFLUENCE)
    return _LeaveOneOut(predictions, misfits * influences / (1 - influences))

"""Scores of object i of one matrix against object j of another, given a soft pairing P.

No score of a pair may use that pair's entry of P, or a guess would confirm itself.
Everything is in single precision, which halves both time and memory.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax

from jofc.inputs.imputation import impute_disconnected
from jofc.inputs.matrix import Matrix
from jofc.partners.candidates import iter_row_blocks

RowScorer = Callable[[np.ndarray], np.ndarray]  # row indices -> a new table of their scores
Score = Callable[[csr_array, np.ndarray], RowScorer]  # (P, column indices) -> scorer

FLOAT32_EIGENVALUE_RTOL = 1e-5
MIN_HAT_ROW_NORM = 1e-5  # a shorter row of a hat matrix is rounding error
MIN_LEVERAGE_COMPLEMENT = 1e-4  # keeps a leave-one-out prediction finite

CSLS_N_NEIGHBORS = 10

OUTLIER_RATE = 0.05  # the probability that a pair which is assumed correct is wrong
LOGIT_L2_PENALTY = 0.1  # keeps the weights finite when the scores separate all pairs
LOGIT_FTOL = 1e-4


def preprocess_matrix(matrix: Matrix) -> np.ndarray:
    """Return the dissimilarities in float32: imputed, clipped, and divided by their mean."""
    matrix = impute_disconnected(matrix).clip_outliers()
    return np.divide(matrix.values, matrix.mean, out=np.empty(matrix.shape, np.float32))


def double_center(table: np.ndarray) -> np.ndarray:
    """Subtract the column means and then the row means from ``table``, in place, and return it."""
    table -= table.mean(axis=0)
    table -= table.mean(axis=1, keepdims=True)
    return table


def compute_rms(table: np.ndarray) -> float:
    """Return the root mean square of ``table``."""
    return float(np.linalg.norm(table) / table.size**0.5)


def standardise(table: np.ndarray) -> np.ndarray:
    """Double-centre ``table`` and scale it to unit standard deviation, in place, and return it."""
    double_center(table)
    table /= compute_rms(table) or 1
    return table


def apply_csls(statistics: np.ndarray) -> np.ndarray:
    """Apply cross-domain similarity local scaling (Conneau et al., 2018) in place, and return it.

    Small statistics mean similar objects. From each, this subtracts the mean of the smallest in its
    row and its column, which discounts small values in dense regions.
    """
    row_means = _compute_neighbor_means(statistics)
    column_means = _compute_neighbor_means(statistics.T)
    statistics -= row_means[:, None] / 2
    statistics -= column_means / 2
    return statistics


def _compute_neighbor_means(table: np.ndarray) -> np.ndarray:
    """Return the mean of the `CSLS_N_NEIGHBORS` smallest entries of each row after its minimum.

    The minimum is excluded so that the result does not depend on whether a partner is present.
    """
    k = min(CSLS_N_NEIGHBORS, table.shape[1] - 1)
    means = np.empty(len(table), table.dtype)
    for block in iter_row_blocks(len(table)):
        rows = table[block].copy()
        rows.partition(k)
        means[block] = np.sort(rows[:, : k + 1])[:, 1:].mean(axis=1)
    return means


class LogitFit(NamedTuple):
    """A fitted conditional logit model."""

    weights: np.ndarray  # non-negative, one for each score
    log_likelihood_gain: float  # penalised, relative to all weights being zero


def fit_conditional_logit(
    tables: np.ndarray, partners: np.ndarray, sample_weight: np.ndarray
) -> LogitFit:
    """Return the score weights that best predict ``partners``, and their log likelihood gain.

    ``tables`` is S, of shape (n_scores, n_rows, n_columns). Row i chooses column j with probability
    proportional to exp(sum of w_k S_kij), mixed with a uniform choice at `OUTLIER_RATE` so that a
    few wrong pairs cannot dominate the weights w. It counts ``sample_weight[i]`` times.
    """
    n_scores, _, n_columns = tables.shape
    rows = np.arange(len(partners))
    partner_scores = tables[:, rows, partners]
    outlier_probability = OUTLIER_RATE / n_columns

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the logit's L2-penalised negative log likelihood at ``weights``, and gradient."""
        probabilities = softmax(np.tensordot(np.float32(weights), tables, 1), axis=1)
        partner_probabilities = probabilities[rows, partners]
        likelihoods = partner_probabilities + outlier_probability
        loss = LOGIT_L2_PENALTY * weights @ weights / 2 - sample_weight @ np.log(likelihoods)

        inlier_weights = sample_weight * partner_probabilities / likelihoods
        weighted_probabilities = probabilities * inlier_weights.astype(np.float32)[:, None]
        expected_scores = np.tensordot(tables, weighted_probabilities, 2)
        gradient = LOGIT_L2_PENALTY * weights + expected_scores - partner_scores @ inlier_weights
        return loss, gradient

    result = minimize(
        compute_loss_and_gradient,
        np.full(n_scores, 1 / n_scores),
        jac=True,
        bounds=[(0, None)] * n_scores,
        options={"ftol": LOGIT_FTOL},
    )
    null_loss, _ = compute_loss_and_gradient(np.zeros(n_scores))
    return LogitFit(result.x, null_loss - result.fun)

"""Target-decoy estimation of which rows have a partner.

Each run's table starts with hidden rows, which have a partner among its columns. Decoy rows follow,
which have none, and then the unknown rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from jofc.partners.candidates import Candidates
from jofc.probability.calibration import fit_logistic_regression

DECOY_L2_PENALTY = 2.0  # on the coefficients of the standardised features
PRIOR_PARTNERED_ROWS = 2  # pseudo-counts, which decide the fraction when the signal is weak
PRIOR_UNPARTNERED_ROWS = 1
EM_N_ITER = 200


class RowLayout(NamedTuple):
    """The rows of each kind in a run's table."""

    hidden: slice
    decoys: slice
    unknown: slice


class PartneredEstimate(NamedTuple):
    """The evidence that each row has a partner, and the fraction of the unknown rows that do."""

    log_ratios: np.ndarray  # (n_runs, n_rows), the log likelihood ratio of hidden against decoy
    fraction: float

    def compute_probabilities(self) -> np.ndarray:
        """Return the probability that each row has a partner, if it were an unknown row."""
        return expit(self.log_ratios + logit(self.fraction))


def compute_row_features(candidates: Candidates) -> np.ndarray:
    """Return the (n_rows, 4) features of each row's best candidate.

    They are its score, and its margins over the mean of the row's candidates, over the second in
    its row, and over the best other row that has its column as a candidate.
    """
    columns, values = candidates
    rows = np.arange(len(values))
    best_slots = values.argmax(axis=1)
    best_values = values[rows, best_slots]
    best_columns = columns[rows, best_slots]
    row_runners_up = np.partition(values, -2)[:, -2]

    floor = values.min()
    column_maxima = _compute_column_maxima(columns, values, floor)
    other_values = np.where(values < column_maxima[columns], values, floor)
    column_seconds = _compute_column_maxima(columns, other_values, floor)
    is_column_best = best_values == column_maxima[best_columns]
    column_runners_up = np.where(
        is_column_best, column_seconds[best_columns], column_maxima[best_columns]
    )
    baselines = np.column_stack([values.mean(axis=1), row_runners_up, column_runners_up])
    return np.column_stack([best_values, best_values[:, None] - baselines])


def _compute_column_maxima(columns: np.ndarray, values: np.ndarray, floor: float) -> np.ndarray:
    """Return the largest of ``values`` in each column, or ``floor`` if it has none."""
    maxima = np.full(columns.max() + 1, floor, values.dtype)
    np.maximum.at(maxima, columns.ravel(), values.ravel())
    return maxima


def estimate_partnered_fraction(features: np.ndarray, layout: RowLayout) -> PartneredEstimate:
    """Compare the unknown rows with the hidden rows and the decoys, by their ``features``.

    ``features`` has shape (n_runs, n_rows, n_features). A logistic regression gives the likelihood
    ratios, and expectation-maximisation on the unknown rows gives the fraction.
    """
    features = features - features.mean(axis=(0, 1))
    scales = features.std(axis=(0, 1))
    features /= np.where(scales > 0, scales, 1)
    hidden = np.vstack(features[:, layout.hidden])
    decoys = np.vstack(features[:, layout.decoys])
    X = np.vstack([hidden, decoys])
    is_hidden = np.arange(len(X)) < len(hidden)
    intercept, slopes = fit_logistic_regression(X, is_hidden, np.ones(len(X)), DECOY_L2_PENALTY)
    log_ratios = intercept + features @ slopes - np.log(len(hidden) / len(decoys))

    unknown_log_ratios = log_ratios[:, layout.unknown]
    n_runs, n_unknown = unknown_log_ratios.shape
    n_total = n_unknown + PRIOR_PARTNERED_ROWS + PRIOR_UNPARTNERED_ROWS
    fraction = 0.5
    for _ in range(EM_N_ITER):
        n_partnered = expit(unknown_log_ratios + logit(fraction)).sum() / n_runs
        fraction = (n_partnered + PRIOR_PARTNERED_ROWS) / n_total
    return PartneredEstimate(log_ratios, fraction)

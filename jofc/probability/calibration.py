"""Convert statistics to log likelihood ratios of matched against unmatched."""

import threading
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import brentq, linear_sum_assignment

SLOPE_RIDGE = 1e-3  # L2 penalty that keeps the slope finite when the samples are separable
GRADIENT_TOL = 1e-8  # on the gradient of the loss per observation
LBFGS_MAX_ITER = 1000

# scikit-learn validates its input under `warnings.catch_warnings`, which is not thread-safe:
# two overlapping fits would leave one's warning filter installed for the whole process.
_FIT_LOCK = threading.Lock()


@dataclass(frozen=True)
class Calibration:
    """Platt scaling: ``log f(t | matched) - log f(t | unmatched)`` as a decreasing line in t."""

    intercept: float
    slope: float

    @classmethod
    def fit(
        cls,
        matched: np.ndarray,
        unmatched: np.ndarray,
        matched_weight: np.ndarray | float = 1.0,
        unmatched_weight: np.ndarray | float = 1.0,
    ) -> Self:
        """Fit the line by logistic regression on held-out matched and unmatched statistics.

        The last two arguments are their sample weights. The log odds of the two total weights is
        subtracted from the intercept.
        """
        matched_weight = np.full(len(matched), matched_weight, float)
        unmatched_weight = np.full(len(unmatched), unmatched_weight, float)
        centre = float(np.median(matched))
        scale = float(np.average(np.abs(unmatched - centre), weights=unmatched_weight)) or 1.0
        standardised = (np.r_[matched, unmatched] - centre) / scale
        is_matched = np.arange(len(standardised)) < len(matched)
        sample_weight = np.r_[matched_weight, unmatched_weight]

        standardised_intercept, standardised_slopes = fit_logistic_regression(
            standardised[:, None], is_matched, sample_weight, SLOPE_RIDGE
        )
        slope = standardised_slopes.item() / scale
        if slope >= 0:  # a large statistic can favour a match only through sampling error
            return cls(0.0, 0.0)
        log_prior_odds = np.log(matched_weight.sum() / unmatched_weight.sum())
        intercept = standardised_intercept - slope * centre - log_prior_odds
        return cls(float(intercept), slope)

    def compute_log_ratios(self, statistics: np.ndarray) -> np.ndarray:
        """Return the log likelihood ratio of matched against unmatched for each statistic."""
        return self.intercept + self.slope * statistics


def normalize_log_ratios(log_ratios: np.ndarray) -> np.ndarray:
    """Shift a table of log likelihood ratios down until its non-matches have a mean ratio of 1.

    Calibrated ratios have that mean, but unrelated objects that lie to one side of the training
    objects all resemble each other. Entries outside the optimal assignment count as non-matches.
    Their ratios are truncated at the length of the table, so that a few outliers cannot dominate.
    """
    is_unmatched = np.ones(log_ratios.shape, bool)
    is_unmatched[linear_sum_assignment(log_ratios, maximize=True)] = False
    unmatched = log_ratios[is_unmatched]
    max_log_ratio = np.log(max(log_ratios.shape))

    def compute_ratio_excess(shift: float) -> float:
        """Return a residual that is 0 if ``shift`` gives the non-matches a mean ratio of 1."""
        return np.exp(np.minimum(unmatched - shift, max_log_ratio)).sum() - len(unmatched)

    needs_shift = compute_ratio_excess(0) > 0
    shift = brentq(compute_ratio_excess, 0, unmatched.max() + 1) if needs_shift else 0
    return log_ratios - shift


def fit_logistic_regression(
    X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray, l2_penalty: float
) -> tuple[float, np.ndarray]:
    """Return the intercept and the slopes of a ridge logistic regression of ``y`` on ``X``."""
    from sklearn.linear_model import LogisticRegression  # slow to import, and not always needed

    # scikit-learn divides the loss by the total weight, not by the number of observations.
    tol = GRADIENT_TOL / sample_weight.mean()
    model = LogisticRegression(alpha=l2_penalty, solver="lbfgs", tol=tol, max_iter=LBFGS_MAX_ITER)
    X = X.astype(np.float64)  # a float32 loss is too coarse for this tolerance
    with _FIT_LOCK:
        model.fit(X, y, sample_weight=sample_weight)
    return model.intercept_.item(), model.coef_.ravel()

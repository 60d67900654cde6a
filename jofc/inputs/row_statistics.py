"""Statistics of rows of dissimilarities, and their distribution over a training matrix."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jofc._numerics.summaries import compute_observed_mean, get_even_indices
from jofc.inputs.matrix import Matrix

MAX_SAMPLED_OBJECTS = 150  # training objects, and new rows, on which statistics are computed
N_CORRELATION_NEIGHBORS = 3  # nearest training objects whose mean row predicts a row
N_TRIANGLE_OFFSETS = 7  # object i is paired with i + 1, ..., i + 7 and with its nearest neighbour
TRIANGLE_ATOL = 1e-3  # the triangle violation that saving with few digits can cause
MAX_VIOLATION_RATIO = 2  # of consistent rows, over the largest triangle violation in training
ROW_SUM_RTOL = 1e-4  # for recognising a rounded copy of the training matrix
MIN_DENOMINATOR = 1e-300


class RowStatistics(NamedTuple):
    """Statistics of a row r, whose entries are in units of the mean training dissimilarity."""

    mean: float
    coefficient_of_variation: float
    neighbor_correlation: float  # with the mean row of the training objects nearest to r
    triangle_violation: float  # the mean amount by which |r_i - r_j| <= D_ij <= r_i + r_j fails


class RowProfile:
    """The distribution of `RowStatistics` over the rows of one training matrix."""

    def __init__(self, matrix: Matrix) -> None:
        """Store the row sums of ``matrix``, and an evenly spaced submatrix D at unit mean."""
        self.name = matrix.name
        self.scale = matrix.mean
        sum_function = np.nansum if matrix.n_missing_pairs else np.sum
        self.row_sums = sum_function(matrix.values, axis=1)
        self.sample_indices = get_even_indices(len(matrix), MAX_SAMPLED_OBJECTS)
        self.D = matrix.values[np.ix_(self.sample_indices, self.sample_indices)] / self.scale
        np.fill_diagonal(self.D, np.nan)  # a new row has no zero distance to its own object

    @cached_property
    def _training_statistics(self) -> np.ndarray:
        """The statistics of each row of D, a column for each field of `RowStatistics`."""
        return self._compute_statistics(self.D)

    def compute_quantile(self, q: float) -> RowStatistics:
        """Return the ``q``-quantile of each statistic over the training rows."""
        return RowStatistics(*np.quantile(self._training_statistics, q, axis=0))

    def compute_median_statistics(self, rows: np.ndarray) -> RowStatistics:
        """Return the median of each statistic over (m, n) ``rows`` in the original units."""
        statistics = self._compute_statistics(rows[:, self.sample_indices] / self.scale)
        return RowStatistics(*np.median(statistics, axis=0))

    def is_consistent(self, rows: np.ndarray, tail_fraction: float) -> bool:
        """Return whether the median statistics of ``rows`` pass `is_in_range`."""
        return self.is_in_range(self.compute_median_statistics(rows), tail_fraction)

    def is_in_range(self, median: RowStatistics, tail_fraction: float) -> bool:
        """Return whether the statistics ``median`` are within the training rows' range.

        The range excludes ``tail_fraction`` of the training rows at each end.
        """
        lower = self.compute_quantile(tail_fraction)
        upper = self.compute_quantile(1 - tail_fraction)
        if not lower.mean <= median.mean <= upper.mean:
            return False
        variation = median.coefficient_of_variation
        if not lower.coefficient_of_variation <= variation <= upper.coefficient_of_variation:
            return False
        min_correlation = self.compute_quantile(tail_fraction / 2).neighbor_correlation
        max_violation = MAX_VIOLATION_RATIO * self.compute_quantile(1).triangle_violation
        return (
            median.neighbor_correlation >= min_correlation
            and median.triangle_violation <= max_violation + TRIANGLE_ATOL
        )

    def has_same_row_sums(self, rows: np.ndarray) -> bool:
        """Return whether (n, n) ``rows`` have the training rows' sums, in any order."""
        row_sums = np.sort(np.nansum(rows, axis=1))
        return bool(np.allclose(row_sums, np.sort(self.row_sums), rtol=ROW_SUM_RTOL, atol=0))

    def _compute_statistics(self, rows: np.ndarray) -> np.ndarray:
        """Return an array with the `RowStatistics` fields of each row that is not all NaN.

        ``rows`` must have the columns and the scale of ``self.D``.
        """
        rows = rows[(~np.isnan(rows)).any(axis=1)]
        means = np.maximum(compute_observed_mean(rows), MIN_DENOMINATOR)
        relative_deviations = rows / means[:, None] - 1
        variations = compute_observed_mean(relative_deviations**2) ** 0.5
        correlations = _correlate_rows(relative_deviations, self._predict_from_neighbors(rows))
        violations = self._compute_triangle_violations(rows) / np.maximum(means, 1)
        return np.column_stack([means, variations, correlations, violations])

    def _predict_from_neighbors(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean row of each row's nearest training objects, NaN in their own columns."""
        neighbors = np.argsort(rows, axis=1, kind="stable")[:, :N_CORRELATION_NEIGHBORS]
        predictions = compute_observed_mean(self.D[neighbors].swapaxes(1, 2))
        predictions[np.arange(len(rows))[:, None], neighbors] = np.nan
        return predictions

    @cached_property
    def _triangle_partners(self) -> np.ndarray:
        """For each object i in a column, the objects j with which it forms triangles."""
        n = len(self.D)
        successors = (np.arange(1, N_TRIANGLE_OFFSETS + 1)[:, None] + np.arange(n)) % n
        nearest_neighbors = np.argsort(self.D, axis=1)[:, 0]
        return np.vstack([successors, nearest_neighbors])

    def _compute_triangle_violations(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's mean violation of the triangle inequality, over some pairs (i, j)."""
        j = self._triangle_partners
        D_ij = self.D[np.arange(len(self.D)), j]
        r_i = rows[:, None]
        r_j = rows.take(j, axis=1)
        # The inequalities hold if r_j differs from the longer other side by at most the shorter.
        violations = np.abs(r_j - np.maximum(r_i, D_ij))
        violations -= np.minimum(r_i, D_ij)
        np.maximum(violations, 0, out=violations)
        return compute_observed_mean(violations.reshape(len(rows), -1))


def _correlate_rows(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return Pearson's correlation of each row of ``x`` with that row of ``y``, ignoring NaN."""
    is_missing = ~(np.isfinite(x) & np.isfinite(y))
    x = np.where(is_missing, np.nan, x)
    y = np.where(is_missing, np.nan, y)
    x = x - compute_observed_mean(x)[:, None]
    y = y - compute_observed_mean(y)[:, None]
    covariances = compute_observed_mean(x * y)
    variance_products = compute_observed_mean(x * x) * compute_observed_mean(y * y)
    return covariances / np.maximum(np.sqrt(variance_products), MIN_DENOMINATOR)

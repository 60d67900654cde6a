"""Detect tables of new rows that cannot belong to their training matrix, and diagnose the cause.

The statistics of the new rows are compared with those of the training rows. Dissimilarities
therefore need not be metric, and a new object may be an arbitrarily distant outlier.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from jofc._numerics.summaries import get_even_indices
from jofc.inputs.arrays import format_label
from jofc.inputs.conditions import Conditions
from jofc.inputs.imputation import DissimilarityImputer
from jofc.inputs.options import OptionError
from jofc.inputs.row_statistics import MAX_SAMPLED_OBJECTS, TRIANGLE_ATOL, RowProfile
from jofc.inputs.rows import Rows, check_rows

MAX_BLOCK_ENTRIES = 2**20  # entries validated at a time

# A row with far fewer entries than the held-out rows is embedded worse, and would be rejected for
# that alone. These are fractions of the observed entries in an average training row.
MIN_OBSERVED_FRACTION = 1 / 2
MIN_OBSERVED_FRACTION_TO_IMPUTE = 2 / 3

ZERO_RTOL = 1e-6  # an entry below this fraction of the training mean counts as zero
MIN_BATCH_ROWS = 5  # with fewer rows, only triangle violations are evidence of a mismatch

# Multiples of the training rows' largest triangle violation above which new rows are invalid.
BATCH_VIOLATION_FACTOR = 2
FEW_ROWS_VIOLATION_FACTOR = 5

# Quantiles of the training rows' statistics.
ACCEPTANCE_TAIL_FRACTION = 0.02  # rows within these tails are accepted without a diagnosis
DIAGNOSIS_TAIL_FRACTION = 0.15  # a correction must bring the rows within these tails
LOW_QUANTILE = 0.1

MAX_SCALE_RATIO = 3  # between the means of new and training rows, in either direction

# How much reversing the entries must raise the neighbour correlation to suggest similarities.
# Seen from a distant object, a skewed cloud can correlate slightly better in reverse.
MIN_REVERSAL_GAIN = 0.1
MIN_DISTANT_REVERSAL_GAIN = 0.25


class TrainingReference:
    """What a fitted test keeps of its training matrices, to validate and impute new rows."""

    def __init__(self, conditions: Conditions, fitted_conditions: Conditions) -> None:
        """Summarise ``conditions``, which ``fitted_conditions`` holds after any imputation."""
        self.n = conditions.n
        self.labels = conditions.labels
        self.condition_labels = conditions.original_labels
        self.profiles = [RowProfile(matrix) for matrix in conditions]
        self.imputers = [DissimilarityImputer(matrix) for matrix in fitted_conditions]
        self.first_rows = [matrix.values[:1].copy() for matrix in fitted_conditions]
        # Per training row, counting the diagonal.
        self.mean_observed_counts = [
            1 + 2 * matrix.n_observed_pairs / self.n for matrix in conditions
        ]
        self.imputes_missing = False  # set for a method that cannot take missing values

    def __len__(self) -> int:
        """Return the number of conditions."""
        return len(self.profiles)

    def check_new_rows(self, k: int, R: ArrayLike) -> Rows:
        """Validate a table of new objects in condition ``k`` against its training matrix."""
        if isinstance(R, Rows):  # already validated
            return R
        rows = check_rows(R, self.n, self.labels, f"R{k + 1}", self.condition_labels[k])
        observed_rows = rows.drop_unobserved()  # the others get no statistic
        self._check_observed_counts(k, observed_rows)
        profile = self.profiles[k]
        other_profiles = self.profiles[:k] + self.profiles[k + 1 :]
        diagnosis = next(_iter_mismatch_diagnoses(observed_rows, profile, other_profiles), None)
        if diagnosis is not None:
            raise ValueError(f"{rows.name} cannot hold new objects for {profile.name}: {diagnosis}")
        return rows

    def impute_rows(self, k: int, rows: np.ndarray) -> np.ndarray:
        """Return ``rows`` of condition ``k``, imputed if the method cannot take missing values."""
        return self.imputers[k].impute(rows) if self.imputes_missing else rows

    def sample_rows(self, k: int, rows: Rows) -> np.ndarray:
        """Return an evenly spaced sample of ``rows`` of condition ``k``, always imputed."""
        rows = rows.drop_unobserved()
        sample_indices = get_even_indices(len(rows), MAX_SAMPLED_OBJECTS)
        return self.imputers[k].impute(rows.get_block(sample_indices))

    def _check_observed_counts(self, k: int, rows: Rows) -> None:
        """Raise ValueError if any of ``rows`` has too few observed entries, or an invalid one."""
        fraction = (
            MIN_OBSERVED_FRACTION_TO_IMPUTE if self.imputes_missing else MIN_OBSERVED_FRACTION
        )
        min_count = int(self.mean_observed_counts[k] * fraction)
        block_size = max(MAX_BLOCK_ENTRIES // self.n, 1)
        for start in range(0, len(rows), block_size):
            block = slice(start, start + block_size)
            observed_counts = self.n - np.isnan(rows.get_block(block)).sum(axis=1)
            if observed_counts.min() >= min_count:
                continue
            row = format_label(rows.names, start + int(observed_counts.argmin()))
            message = (
                f"{rows.name} has too many missing values in row {row}: "
                f"at least {min_count} must be observed."
            )
            if self.imputes_missing and observed_counts.min() >= self.n // 2:
                prefix = f"{message} The automatic test needs only half of the entries with "
                raise OptionError(prefix, "allow_missing=True", ".")
            raise ValueError(message)


def _iter_mismatch_diagnoses(
    table: Rows, profile: RowProfile, other_profiles: list[RowProfile]
) -> Iterator[str]:
    """Yield a message for each likely reason why ``table`` does not match ``profile``.

    The most likely reason comes first. Nothing is yielded if the rows may be valid.
    """
    m, n = table.shape
    is_batch = m >= MIN_BATCH_ROWS
    sample_indices = get_even_indices(m, MAX_SAMPLED_OBJECTS)
    rows = table.get_block(sample_indices)
    all_rows_have_zero = (np.nanmin(rows, axis=1) < ZERO_RTOL * profile.scale).all()
    if m == n and all_rows_have_zero and profile.has_same_row_sums(np.asarray(table)):
        yield "it is the training matrix itself. Test objects that were not trained on."

    observed = profile.compute_median_statistics(rows)
    training_min = profile.compute_quantile(0)
    training_low = profile.compute_quantile(LOW_QUANTILE)
    training_median = profile.compute_quantile(0.5)
    training_max = profile.compute_quantile(1)
    violation_factor = BATCH_VIOLATION_FACTOR if is_batch else FEW_ROWS_VIOLATION_FACTOR
    max_violation = violation_factor * (training_max.triangle_violation + TRIANGLE_ATOL)
    violates_triangles = observed.triangle_violation > max_violation
    if not violates_triangles and (
        not is_batch or profile.is_in_range(observed, ACCEPTANCE_TAIL_FRACTION)
    ):
        return

    # A cause is reported if correcting for it makes the rows consistent with the training rows.
    is_training_metric = training_max.triangle_violation <= TRIANGLE_ATOL
    violates_metric = violates_triangles and is_training_metric
    tail_fraction = 0 if violates_metric else DIAGNOSIS_TAIL_FRACTION
    correlation = observed.neighbor_correlation

    # Tables in the wrong order.
    for other in other_profiles:
        if other.is_consistent(rows, tail_fraction) and (
            violates_triangles
            or other.compute_median_statistics(rows).neighbor_correlation > correlation
        ):
            yield f"its rows fit {other.name}. Are the tables in the wrong order?"

    # A transposed table.
    may_be_transposed = m == n and correlation < training_low.neighbor_correlation
    if may_be_transposed and profile.is_consistent(np.asarray(table).T[sample_indices], 0):
        yield "its columns fit, and its rows do not. Transpose it, to a row for each new object."

    # Squared distances.
    scale_ratio = observed.mean / training_median.mean
    is_off_scale = not 1 / MAX_SCALE_RATIO < scale_ratio < MAX_SCALE_RATIO
    may_be_squared = violates_triangles or is_off_scale
    if may_be_squared and profile.is_consistent(np.sqrt(rows), tail_fraction):
        yield "its square roots fit. Are these squared distances?"

    # Other units.
    may_be_rescaled = (is_batch and is_off_scale) or violates_metric
    if may_be_rescaled and profile.is_consistent(rows / scale_ratio, tail_fraction):
        yield (
            f"its entries are about {scale_ratio:.3g} times those of the training rows. "
            "Are they in other units?"
        )

    # Similarities.
    reversed_statistics = profile.compute_median_statistics(np.nanmax(rows) - rows)
    reversed_correlation = reversed_statistics.neighbor_correlation
    is_distant = not violates_triangles and observed.mean > training_max.mean
    min_gain = MIN_DISTANT_REVERSAL_GAIN if is_distant else MIN_REVERSAL_GAIN
    is_better_reversed = (
        correlation + min_gain < min(reversed_correlation, training_median.neighbor_correlation)
        and reversed_correlation > training_low.neighbor_correlation
    )
    if (is_batch or violates_metric) and is_better_reversed:
        yield "its entries fit in reverse order of size. Are these similarities?"

    # No known cause. A valid row far from the training objects, or at their centre, is nearly
    # constant, and may violate triangle inequalities that the training rows happen to satisfy.
    is_nearly_constant = (
        observed.coefficient_of_variation < training_low.coefficient_of_variation
        and observed.mean > training_min.mean / MAX_SCALE_RATIO
    )
    min_correlation = min(
        training_min.neighbor_correlation, training_median.neighbor_correlation / 2
    )
    has_shuffled_columns = is_batch and correlation < min_correlation and not is_off_scale
    if not is_nearly_constant and (violates_metric or has_shuffled_columns):
        yield "no object could be at such distances. Check its units, and the order of its columns."

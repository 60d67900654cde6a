"""Whether the values of a line resemble those of the samples, when its label does not tell.

In ``values`` and ``reference``, a column is a line of the file, and a row is a feature.
"""

from typing import NamedTuple

import numpy as np

from jofc._numerics.summaries import compute_observed_mean, get_even_indices

MAX_REFERENCE_SAMPLES = 50
MIN_CORRELATION = 0.5  # of typical samples with their mean profile, for that to be a test
MIN_CORRELATION_RATIO = 0.75  # of a line's correlation to that of the typical samples


class Resemblance(NamedTuple):
    """For each line, how its values compare with those of the reference samples."""

    has_same_type: np.ndarray  # whole numbers if they are, and fractions if they are
    is_in_range: np.ndarray  # mostly between the samples' extremes, unlike a total or a limit
    is_near_range: np.ndarray  # not mostly beyond those by more than their difference
    is_correlated: np.ndarray  # with the samples' mean profile, as they are themselves


def compare_with_samples(values: np.ndarray, reference: np.ndarray) -> Resemblance:
    """Compare each column of ``values`` with the samples in ``reference``."""
    minima = np.fmin.reduce(reference, axis=1, initial=np.nan, keepdims=True)
    maxima = np.fmax.reduce(reference, axis=1, initial=np.nan, keepdims=True)
    widths = maxima - minima
    relative_values = (values - minima) / np.where(widths > 0, widths, np.nan)
    excesses = np.abs(relative_values - 0.5) - 0.5  # beyond the range, in units of its width
    n_compared = np.count_nonzero(~np.isnan(excesses), axis=0)

    sampled_reference = reference[:, get_even_indices(reference.shape[1], MAX_REFERENCE_SAMPLES)]
    profile = compute_observed_mean(sampled_reference)
    typical_correlation = np.median(_correlate_ranks(sampled_reference, profile))
    is_correlated = _correlate_ranks(values, profile) >= MIN_CORRELATION_RATIO * typical_correlation
    return Resemblance(
        has_same_type=np.isin(have_fractions(values), have_fractions(reference)),
        is_in_range=2 * np.count_nonzero(excesses <= 0, axis=0) > n_compared,
        is_near_range=2 * np.count_nonzero(excesses <= 1, axis=0) >= n_compared,
        is_correlated=is_correlated & (typical_correlation >= MIN_CORRELATION),
    )


def have_fractions(values: np.ndarray) -> np.ndarray:
    """Return for each column whether any of its values is not a whole number."""
    return (np.floor(values) < values).any(axis=0)


def _correlate_ranks(values: np.ndarray, profile: np.ndarray) -> np.ndarray:
    """Return Spearman's correlation of each column with ``profile``, over its observed values."""
    from scipy.stats import rankdata  # slow to import, and not always needed

    ranks = rankdata(values, axis=0, nan_policy="omit")
    profile_ranks = np.where(np.isnan(values), np.nan, rankdata(profile)[:, None])
    centred_ranks = _centre_columns(ranks)
    centred_profile = _centre_columns(profile_ranks)
    products = (centred_ranks * centred_profile).sum(axis=0)
    norms = np.sqrt((centred_ranks**2).sum(axis=0) * (centred_profile**2).sum(axis=0))
    return products / np.where(norms > 0, norms, 1)


def _centre_columns(values: np.ndarray) -> np.ndarray:
    """Return ``values`` less the mean of each column, with 0 for NaN."""
    return np.nan_to_num(values - compute_observed_mean(values.T))

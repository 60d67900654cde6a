"""The evidence about one assay's labels from all the others, and the power to find a swap."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import betaincinv, expit, logit

from jofc.matching.roc import auc
from jofc.partners.audit.odds import PRIOR_RATES, Hypothesis, LabelErrors, infer_label_errors
from jofc.partners.audit.ratios import RatioTable

MAX_SAMPLED_OBJECTS = 500  # on which the power, the AUC and the share of wrong labels are estimated
MISSPELLING_PRIOR_ODDS = 0.01  # that an assay has a record under a misspelt label
MAX_MISSPELLING_PROBABILITY = 0.999
ERROR_RATE_CONFIDENCE = 0.95  # of the upper limit on the share of wrong labels


@dataclass(frozen=True)
class AssayEvidence:
    """What the other assays say about the labels of one. Each array has an entry per object."""

    log_ratios: np.ndarray  # (n, n) of its record i with the others' object j; NaN if unknown
    errors: LabelErrors
    error_bounds: np.ndarray  # the probability of a wrong label, if as many are wrong as can be
    source_bounds: np.ndarray  # that of its source, if so many are wrong in any pattern
    powers: np.ndarray  # the share of swaps that would be flagged; NaN if it is not compared
    auc: float


def assess_assay(
    tables: Sequence[RatioTable],
    is_present: np.ndarray,
    is_present_elsewhere: np.ndarray,
    duplicate_ratios: csr_array,
    rng: np.random.Generator,
) -> AssayEvidence:
    """Weigh the labels of the assay that has the rows of all these ``tables``."""
    log_ratios, is_known = combine_tables(tables)
    unmatched_records = np.flatnonzero(is_present & ~is_present_elsewhere)
    adjusted_log_ratios = _apply_misspelling_prior(
        log_ratios, unmatched_records, np.flatnonzero(~is_present)
    )
    errors = infer_label_errors(adjusted_log_ratios, duplicate_ratios)

    compared = np.flatnonzero(is_known.diagonal())
    powers = np.where(is_present & is_present_elsewhere, 0, np.nan)
    # Objects that the same assays measured have the same power.
    patterns = [table.has_row[compared] & table.has_column[compared] for table in tables]
    reliability = max(table.reliability for table in tables)
    rates = pd.Series(_compute_detection_rates(reliability * log_ratios, errors, compared, rng))
    powers[compared] = rates.groupby(patterns).transform("mean").fillna(0)

    sample = compared[:MAX_SAMPLED_OBJECTS]
    sample_table = log_ratios[np.ix_(sample, sample)]
    matched = sample_table.diagonal()
    unmatched = sample_table[~np.eye(len(sample), dtype=bool)]
    max_error_rate = _bound_error_rate(matched, unmatched)
    bounds = expit(logit(max_error_rate) - log_ratios.diagonal().astype(float))
    error_bounds = np.where(is_present & is_present_elsewhere, bounds, 0)
    source_bounds = _bound_source_probabilities(adjusted_log_ratios, errors, bounds)
    known_log_ratios = np.where(is_known, log_ratios, np.float32(np.nan))
    return AssayEvidence(
        known_log_ratios, errors, error_bounds, source_bounds, powers, auc(-matched, -unmatched)
    )


def combine_tables(tables: Sequence[RatioTable]) -> tuple[np.ndarray, np.ndarray]:
    """Return the joint log ratios of tables that have the same rows, and where they are known.

    Their evidence overlaps, so the sum of m tables is divided by the root of m. A table counts in
    m by its information relative to the best, so that a weak assay dilutes no other.
    """
    masks = [np.outer(table.has_row, table.has_column) for table in tables]
    is_known = np.logical_or.reduce(masks)
    if len(tables) == 1:
        return tables[0].log_ratios, is_known
    log_ratios = np.zeros(is_known.shape, np.float32)
    total_information = np.zeros_like(log_ratios)
    max_information = np.zeros_like(log_ratios)
    for table, mask in zip(tables, masks, strict=True):
        log_ratios += table.log_ratios
        information = np.float32(table.information) * mask
        total_information += information
        np.maximum(max_information, information, out=max_information)
    effective_counts = np.divide(
        total_information, max_information, out=np.ones_like(log_ratios), where=max_information > 0
    )
    return log_ratios / np.sqrt(effective_counts), is_known


def _apply_misspelling_prior(
    log_ratios: np.ndarray, unmatched_records: np.ndarray, unmeasured_objects: np.ndarray
) -> np.ndarray:
    """Return the ratios for records under a label of their own with objects that lack a record.

    Such a pair is a misspelt label or nothing. It gets the ratio that gives a swap those odds.
    """
    if not (len(unmatched_records) and len(unmeasured_objects)):
        return log_ratios
    pairs = np.ix_(unmatched_records, unmeasured_objects)
    log_prior_odds = np.log(MISSPELLING_PRIOR_ODDS / log_ratios[pairs].size)
    log_odds = np.minimum(log_ratios[pairs] + log_prior_odds, logit(MAX_MISSPELLING_PROBABILITY))
    adjusted_log_ratios = log_ratios.copy()
    adjusted_log_ratios[pairs] = log_odds + np.log(len(log_ratios) / PRIOR_RATES.swap)
    return adjusted_log_ratios


def _bound_error_rate(matched: np.ndarray, unmatched: np.ndarray) -> float:
    """Return an upper confidence limit of Storey's estimate of the share of wrong labels.

    Half of the wrong labels score below the median of the unmatched pairs, and few right ones do.
    """
    n_low = np.count_nonzero(matched <= np.median(unmatched))
    max_low_fraction = betaincinv(n_low + 1, len(matched) - n_low + 1, ERROR_RATE_CONFIDENCE)
    return min(2 * max_low_fraction, 1 - 1 / len(matched))


def _bound_source_probabilities(
    log_ratios: np.ndarray, errors: LabelErrors, error_bounds: np.ndarray
) -> np.ndarray:
    """Return the probability of each record's source, if any wrong label may go with any other.

    In a chain that the evidence is too weak to trace, one true link and one chance resemblance
    look like a swap. Only a source that stands out among all doubtful objects is safe from that.
    """
    weights = np.exp(log_ratios)
    weights *= error_bounds.astype(np.float32)
    np.fill_diagonal(weights, 0)
    totals = weights.sum(axis=1) + np.finfo(np.float32).tiny
    shares = weights[np.arange(len(weights)), errors.sources] / totals
    is_duplicate = errors.hypotheses == Hypothesis.DUPLICATE  # whose source has a right label
    return np.minimum(errors.source_probabilities, np.where(is_duplicate, 1, shares))


def _compute_detection_rates(
    log_ratios: np.ndarray, errors: LabelErrors, records: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return for each of ``records`` the share of its swaps that would be flagged, or NaN.

    A record counts under its label if that is believed, and under its source if it is traced.
    """
    is_traced = errors.probabilities * errors.source_probabilities > 0.5
    is_traced &= errors.hypotheses != Hypothesis.DUPLICATE
    is_usable = (is_traced | (errors.odds <= 1))[records]
    rows = records[is_usable]
    columns = np.where(is_traced[rows], errors.sources[rows], rows)
    others = rng.permutation(len(rows))[:MAX_SAMPLED_OBJECTS]

    # A swap of i and j turns the own ratio of i into r_ji, and its crossed ones into r_ii and r_jj.
    own_ratios = np.exp(log_ratios[rows, columns], dtype=float)
    new_own_ratios = np.exp(log_ratios[np.ix_(rows[others], columns)].T)
    new_partner_ratios = np.exp(log_ratios[np.ix_(rows, columns[others])])
    rates = errors.rates
    other_error_rate = rates.duplicate + rates.shift + rates.outlier
    crossed_ratios = own_ratios[:, None] * own_ratios[others]
    partner_weights = rates.correct * new_partner_ratios + other_error_rate
    swap_weights = rates.swap / len(log_ratios) * crossed_ratios / partner_weights
    is_flagged = swap_weights + other_error_rate > rates.correct * new_own_ratios
    is_flagged[others, np.arange(len(others))] = False
    detection_rates = np.full(len(records), np.nan)
    detection_rates[is_usable] = is_flagged.sum(axis=1) / max(len(others) - 1, 1)
    return detection_rates

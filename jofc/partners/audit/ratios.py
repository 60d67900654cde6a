"""For two assays, the likelihood ratio that a record of each comes from the same object."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array, diags_array
from scipy.special import ndtr

from jofc._numerics.summaries import compute_normal_scores
from jofc._numerics.threads import starmap_threads
from jofc.partners.audit.assays import AssayPair
from jofc.partners.audit.odds import Hypothesis, infer_label_errors
from jofc.partners.audit.scores import SCORES, Score, SharedFeatureScore
from jofc.partners.scores import apply_csls, fit_conditional_logit, standardise
from jofc.probability.calibration import Calibration

MAX_FITTED_OBJECTS = 500  # on which the weights of the scores are fitted
MAX_PASSES = 10
MAX_CHANGED_FRACTION = 0.02  # of the records, for the pairing to count as settled
DECISIVE_STANDARD_ERRORS = 3  # by which the assigned pairs must beat the best by chance
NOISE_INFORMATION = 5.0  # up to ten weights are fitted, and each gains 1/2 by chance

MAX_RANKED_PAIRS = 2_000_000  # unmatched pairs among which the scores are ranked
MAX_CALIBRATION_PAIRS = 25_000
N_RANK_KNOTS = 200
N_INTERPOLATION_CHUNKS = 8
MAX_LOG_RATIO = 30
POOR_RATIO_RANGE = (0.01, 1)
FAILED_SAMPLE_RATE = 0.1  # right labels that score as unmatched, for each that scores poorly


@dataclass(frozen=True)
class RatioTable:
    """Log likelihood ratios between two assays, with a row and a column for every object."""

    log_ratios: np.ndarray  # 0 where a record is lacking
    has_row: np.ndarray  # whether each object has a record in the first assay
    has_column: np.ndarray
    information: float  # the mean log ratio of the believed pairs

    @property
    def reliability(self) -> float:
        """The share of the information that is more than fitting to noise would give."""
        total_information = self.information * np.count_nonzero(self.has_row & self.has_column)
        return 1 - NOISE_INFORMATION / max(total_information, NOISE_INFORMATION)

    @property
    def T(self) -> RatioTable:
        """The same ratios, with the assays exchanged."""
        return RatioTable(self.log_ratios.T, self.has_column, self.has_row, self.information)


def compute_log_ratios(pair: AssayPair, n_objects: int) -> RatioTable:
    """Return the log ratios of ``pair``, repeating the passes until the pairing settles.

    Each pass weighs the pairs of records by what the one before found about their labels.
    """
    rows = pair.first.objects
    columns = pair.second.objects
    scores = [score_type(pair) for score_type in SCORES]
    P = _make_initial_pairing(pair, scores)
    log_ratios = np.zeros((n_objects, n_objects), np.float32)
    sources = np.arange(n_objects)
    shared = np.arange(pair.n_shared)
    centring_bias = _compute_centring_bias(pair)
    for n_passes in range(1, MAX_PASSES + 1):
        mixed_scores = _mix_scores(scores, P)
        mixed_scores[shared, shared] -= centring_bias * mixed_scores[shared, shared].mean()
        table = _calibrate_scores(mixed_scores, P)
        # The calibration is for a typical record. One with fewer values holds less evidence.
        table *= pair.first.completeness[:, None]
        table *= pair.second.completeness
        log_ratios[np.ix_(rows, columns)] = table
        pairs = P.tocoo()
        information = max(float(np.average(table[pairs.coords], weights=pairs.data)), 0)

        previous_sources = sources
        pairing, sources = _update_pairing(log_ratios)
        P = pairing[rows][:, columns]
        n_changed = np.count_nonzero(sources != previous_sources)
        if n_passes > 1 and n_changed <= MAX_CHANGED_FRACTION * n_objects:
            break
    all_objects = np.arange(n_objects)
    return RatioTable(
        log_ratios, np.isin(all_objects, rows), np.isin(all_objects, columns), information
    )


def _make_initial_pairing(pair: AssayPair, scores: list[Score]) -> csr_array:
    """Return the pairing by the labels, corrected by the shared features if there are any."""
    shape = (len(pair.first.objects), len(pair.second.objects))
    rows = np.arange(pair.n_shared)
    columns = rows
    for score in scores:
        if isinstance(score, SharedFeatureScore) and score.correlations is not None:
            columns = _assign_by_correlation(score.correlations[np.ix_(rows, rows)])
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _assign_by_correlation(correlations: np.ndarray) -> np.ndarray:
    """Return each row's likeliest column; its own, unless the correlations are decisive."""
    n = len(correlations)
    table = standardise(correlations)
    rows, best_columns = linear_sum_assignment(table, maximize=True)
    other_scores = np.delete(table, rows * n + best_columns)
    z_scores = (table - other_scores.mean()) / (other_scores.std() or np.inf)
    matched_z_score = np.median(z_scores[rows, best_columns])
    chance_maximum = np.sqrt(2 * np.log(n))
    if matched_z_score <= chance_maximum + DECISIVE_STANDARD_ERRORS / np.sqrt(n):
        return rows
    # These are log likelihood ratios but for a constant. Each move costs a factor of n.
    log_ratios = matched_z_score * z_scores
    log_ratios[rows, rows] += np.log(n)
    return linear_sum_assignment(log_ratios, maximize=True)[1]


def _update_pairing(log_ratios: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """Return the weight of each believed pair of objects, and each record's likeliest source."""
    errors = infer_label_errors(log_ratios)
    # A record that merely fits no other keeps its label, or the worst right labels would be lost.
    move_probabilities = errors.source_probabilities * errors.probabilities
    is_moved = move_probabilities > 0.5
    moved_pairs = (np.flatnonzero(is_moved), errors.sources[is_moved])
    moves = csr_array((move_probabilities[is_moved], moved_pairs), log_ratios.shape)
    # It loses its label, though, if another record takes that label over.
    is_takeover = is_moved & (errors.hypotheses != Hypothesis.DUPLICATE)
    loss_probabilities = move_probabilities.copy()
    np.maximum.at(loss_probabilities, errors.sources[is_takeover], move_probabilities[is_takeover])
    pairing = moves + diags_array(1 - loss_probabilities)
    sources = np.where(is_moved, errors.sources, np.arange(len(log_ratios)))
    return pairing.astype(np.float32), sources


def _mix_scores(scores: list[Score], P: csr_array) -> np.ndarray:
    """Return the weighted sum of all the tables under which the rows best pick their partners."""
    tables = [table for score in scores for table in score.compute_tables(P)]
    starmap_threads(standardise, [(table,) for table in tables])
    pairs = P[:MAX_FITTED_OBJECTS, :MAX_FITTED_OBJECTS].tocoo()
    sample = np.array([table[pairs.row, :MAX_FITTED_OBJECTS] for table in tables])
    fit = fit_conditional_logit(sample, pairs.col, pairs.data)
    mixed = np.zeros(P.shape, np.float32)
    for weight in fit.weights:
        mixed += float(weight) * tables.pop(0)
    return mixed


def _compute_centring_bias(pair: AssayPair) -> np.ndarray:
    """Return the fraction of a typical own score that each label gains from the centring.

    Both of its records lost the mean of the same objects, even if one came from another batch.
    """
    shared = np.arange(pair.n_shared)
    batches = pd.DataFrame({"first": pair.first.batch[shared], "second": pair.second.batch[shared]})
    first_sizes, second_sizes, overlaps = (
        batches.groupby(keys).transform("size").to_numpy()
        for keys in ("first", "second", ["first", "second"])
    )
    mean_covariances = (overlaps - 1) / np.maximum((first_sizes - 1) * (second_sizes - 1), 1)
    other_batch_fractions = 1 - overlaps / pair.n_shared
    return other_batch_fractions * mean_covariances / (1 + mean_covariances)


def _calibrate_scores(scores: np.ndarray, P: csr_array) -> np.ndarray:
    """Return the log likelihood ratios for ``scores``, by Platt scaling on the pairs of ``P``."""
    unmatched_scores = _sample_unmatched(scores, P, MAX_RANKED_PAIRS)
    statistics = apply_csls(_compute_normal_ranks(-scores, np.sort(-unmatched_scores)))
    pairs = P.tocoo()
    unmatched_statistics = _sample_unmatched(statistics, P, MAX_CALIBRATION_PAIRS)
    calibration = Calibration.fit(statistics[pairs.coords], unmatched_statistics, pairs.data)
    ratios = np.exp(calibration.compute_log_ratios(statistics).clip(-MAX_LOG_RATIO, MAX_LOG_RATIO))

    # Where right labels often score poorly, a few score far worse than the line allows for.
    matched_ratios = ratios[pairs.coords]
    low, high = POOR_RATIO_RANGE
    poor_fraction = np.average((low < matched_ratios) & (matched_ratios < high), weights=pairs.data)
    failure_rate = FAILED_SAMPLE_RATE * poor_fraction
    return np.log((1 - failure_rate) * ratios + failure_rate, dtype=np.float32)


def _sample_unmatched(table: np.ndarray, P: csr_array, size: int) -> np.ndarray:
    """Return about ``size`` entries of the first rows of ``table`` that ``P`` does not pair."""
    rows = slice(size // table.shape[1] + 1)
    return table[rows][P[rows].toarray() == 0]


def _compute_normal_ranks(table: np.ndarray, sorted_unmatched: np.ndarray) -> np.ndarray:
    """Return each entry's rank among the unmatched pairs, as a quantile of the standard normal.

    The tail of a raw score says more about outliers than about labels.
    """
    # Ranks are computed at knots that lie evenly on the normal scale, and interpolated.
    knot_indices = (ndtr(np.linspace(-6, 6, N_RANK_KNOTS)) * len(sorted_unmatched)).astype(int)
    knots = np.unique(np.r_[table.min(), sorted_unmatched[knot_indices], table.max()])
    knot_scores = compute_normal_scores(sorted_unmatched, knots)
    jobs = [(chunk, knots, knot_scores) for chunk in np.array_split(table, N_INTERPOLATION_CHUNKS)]
    return np.vstack(starmap_threads(np.interp, jobs), dtype=np.float32)

"""The hypotheses under which one assay's record carries a wrong label, and their odds.

Everything starts from r_ij, the likelihood ratio that this assay's record i comes from the object
that the other assays call j. Where a record is lacking there is no evidence, so r is 1.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components


class Hypothesis(IntEnum):
    """The errors that name the object which a record comes from."""

    SWAP = 0
    DUPLICATE = 1  # a second sample of an object whose own record is right
    SHIFT = 2  # from an object whose own record is wrong too, as in a chain of tubes


class Rates(NamedTuple):
    """The fraction of the records that each hypothesis holds for."""

    correct: float
    swap: float
    duplicate: float
    shift: float
    outlier: float  # from no object of the study


PRIOR_RATES = Rates(correct=0.975, swap=0.015, duplicate=0.005, shift=0.001, outlier=0.004)
PRIOR_N_OBJECTS = 50  # the prior rates count as if they had been seen in this many objects
CYCLE_PRIOR_ODDS = 0.01  # that a study has a cycle of a given length
N_EM_ITERATIONS = 8
N_SCALING_ITERATIONS = 10
MIN_TOTAL_RATIO = 1e-20  # keeps a divisor positive
MIN_SWAP_LOG_GAIN = -3  # a swap that the data speak against by more is not considered


@dataclass(frozen=True)
class LabelErrors:
    """For each record, how probable it is that its label is wrong, and the likeliest reason."""

    odds: np.ndarray
    hypotheses: np.ndarray  # the likeliest Hypothesis
    sources: np.ndarray  # the object that the record comes from under that hypothesis
    source_probabilities: np.ndarray  # of that hypothesis and source, if the label is wrong
    rates: Rates

    @property
    def probabilities(self) -> np.ndarray:
        """The probability that each label is wrong."""
        return self.odds / (1 + self.odds)


class Swaps(NamedTuple):
    """The candidate swaps of record i with j. The second half mirrors the first."""

    i: np.ndarray
    j: np.ndarray
    crossed_ratios: np.ndarray  # r_ij r_ji


class Evidence(NamedTuple):
    """The ratios, in the forms that the hypotheses use."""

    own_ratios: np.ndarray  # r_ii
    other_ratios: np.ndarray  # r_ij, with a zero diagonal
    duplicate_excesses: csr_array  # r_ij c_ij
    swaps: Swaps
    cycle_odds: np.ndarray


class Weights(NamedTuple):
    """The posterior weight of each hypothesis for each record, in the order of `Rates`."""

    correct: np.ndarray
    swap: np.ndarray
    duplicate: np.ndarray
    shift: np.ndarray
    outlier: np.ndarray


class Beliefs(NamedTuple):
    """The state of belief propagation."""

    weights: Weights
    swap_weights: np.ndarray  # of each candidate swap
    donor_factors: np.ndarray  # by which r_ij is multiplied if i is a second sample of j
    vacancy_shares: np.ndarray  # the prior of each object j as the source of a shifted record


def infer_label_errors(
    log_ratios: np.ndarray, duplicate_ratios: csr_array | None = None
) -> LabelErrors:
    """Weigh five hypotheses about each record i, and estimate their rates s from all the records.

    correct     s_0 r_ii
    swap        s_1 / n  sum_j r_ij r_ji / (the total weight of j without this swap)
    duplicate   s_2 / n  sum_j r_ij (1 + c_ij) Pr(j is correct)
    shift       s_3 sum_j r_ij (the share of j among the objects whose own record went astray)
                + (s_0 r_ii + s_4) (the odds that it lies in a cycle of the best relabelling)
    outlier     s_4

    This is belief propagation over the swaps, within EM for the rates. c is ``duplicate_ratios``.
    """
    n = len(log_ratios)
    ratios = np.exp(log_ratios)
    evidence = _prepare_evidence(log_ratios, ratios, duplicate_ratios)
    rates = PRIOR_RATES
    zeros = np.zeros(n)
    weights = Weights(evidence.own_ratios, zeros, zeros, zeros, np.full(n, rates.outlier))
    beliefs = Beliefs(weights, np.zeros(len(evidence.swaps.i)), zeros, zeros)
    for _ in range(N_EM_ITERATIONS):
        beliefs = _update_beliefs(beliefs, rates, evidence)
        counts = _normalize_weights(beliefs.weights).sum(axis=1)
        counts += PRIOR_N_OBJECTS * np.array(PRIOR_RATES)
        rates = Rates(*counts / counts.sum())
    return _infer_sources(beliefs, rates, evidence)


def _prepare_evidence(
    log_ratios: np.ndarray, ratios: np.ndarray, duplicate_ratios: csr_array | None
) -> Evidence:
    """Return what each iteration needs. This overwrites the diagonal of ``ratios``."""
    own_ratios = ratios.diagonal().astype(float)
    cycle_odds = _compute_cycle_odds(ratios)
    swaps = _find_candidate_swaps(log_ratios, ratios)
    np.fill_diagonal(ratios, 0)
    duplicate_excesses = csr_array(ratios.shape)
    if duplicate_ratios is not None:
        duplicate_excesses = csr_array(duplicate_ratios * ratios)
    return Evidence(own_ratios, ratios, duplicate_excesses, swaps, cycle_odds)


def _normalize_weights(weights: Weights) -> np.ndarray:
    """Return the probability of each hypothesis (rows) for each record (columns)."""
    return np.array(weights) / sum(weights)


def _update_beliefs(previous: Beliefs, rates: Rates, evidence: Evidence) -> Beliefs:
    """Return the weights of each record, given the ``previous`` beliefs about the others."""
    n = len(evidence.own_ratios)
    swaps = evidence.swaps
    probabilities = Weights(*_normalize_weights(previous.weights))
    correct_weights = rates.correct * evidence.own_ratios

    # Only an object with evidence for its own label can have been sampled twice.
    has_evidence = evidence.own_ratios != 1
    donor_factors = (rates.duplicate / n * probabilities.correct * has_evidence).astype(np.float32)
    duplicate_weights = evidence.other_ratios @ donor_factors
    duplicate_weights = duplicate_weights + evidence.duplicate_excesses @ donor_factors

    vacancies = probabilities.shift + probabilities.outlier
    vacancy_shares = (vacancies / max(vacancies.sum(), 1)).astype(np.float32)
    shift_weights = (correct_weights + rates.outlier) * evidence.cycle_odds
    shift_weights += rates.shift * (evidence.other_ratios @ vacancy_shares)

    unswapped_weights = correct_weights + duplicate_weights + shift_weights + rates.outlier
    mirrored_weights = np.roll(previous.swap_weights, len(swaps.i) // 2)
    other_swap_weights = np.maximum(previous.weights.swap[swaps.j] - mirrored_weights, 0)
    partner_weights = unswapped_weights[swaps.j] + other_swap_weights
    swap_weights = rates.swap / n * swaps.crossed_ratios / partner_weights
    weights = Weights(
        correct_weights,
        np.bincount(swaps.i, swap_weights, n),
        duplicate_weights,
        shift_weights,
        np.full(n, rates.outlier),
    )
    return Beliefs(weights, swap_weights, donor_factors, vacancy_shares)


def _infer_sources(beliefs: Beliefs, rates: Rates, evidence: Evidence) -> LabelErrors:
    """Return the odds of each record, and its likeliest source and hypothesis."""
    weights = beliefs.weights
    ratios = evidence.other_ratios
    error_weights = np.sum(weights[1:], axis=0)
    # The probability of each source, jointly with each Hypothesis, given that the label is wrong.
    swap_entries = beliefs.swap_weights / error_weights[evidence.swaps.i]
    swaps = csr_array((swap_entries, (evidence.swaps.i, evidence.swaps.j)), ratios.shape)
    duplicates = (ratios + evidence.duplicate_excesses) * beliefs.donor_factors
    duplicates /= error_weights[:, None]
    shifts = ratios * _discount_contested_sources(beliefs, ratios)
    shift_totals = np.maximum(shifts.sum(axis=1), MIN_TOTAL_RATIO)
    shifts *= (weights.shift / error_weights / shift_totals)[:, None]

    records = np.arange(len(ratios))
    sources = (duplicates + shifts + swaps).argmax(axis=1)
    probabilities = np.array([table[records, sources] for table in (swaps, duplicates, shifts)])
    return LabelErrors(
        odds=error_weights / weights.correct,
        hypotheses=probabilities.argmax(axis=0),
        sources=sources,
        source_probabilities=np.minimum(probabilities.sum(axis=0), 1),
        rates=rates,
    )


def _discount_contested_sources(beliefs: Beliefs, ratios: np.ndarray) -> np.ndarray:
    """Return the vacancy shares, scaled until at most one shifted record claims each object."""
    shift_probabilities = Weights(*_normalize_weights(beliefs.weights)).shift
    shares = beliefs.vacancy_shares
    for _ in range(N_SCALING_ITERATIONS):
        totals = np.maximum(ratios @ shares, MIN_TOTAL_RATIO)
        claims = shares * ((shift_probabilities / totals).astype(np.float32) @ ratios)
        shares = shares / np.maximum(claims, 1)
    return shares


def _find_candidate_swaps(log_ratios: np.ndarray, ratios: np.ndarray) -> Swaps:
    """Return the swaps that the data do not all but rule out, each from both sides."""
    staying_log_ratios = np.log(ratios.diagonal() + PRIOR_RATES.outlier, dtype=np.float32)
    gains = log_ratios - staying_log_ratios
    lower, upper = np.nonzero(np.triu(gains + gains.T > MIN_SWAP_LOG_GAIN, 1))
    i = np.r_[lower, upper]
    j = np.r_[upper, lower]
    return Swaps(i, j, ratios[i, j].astype(float) * ratios[j, i])


def _compute_cycle_odds(ratios: np.ndarray) -> np.ndarray:
    """Return the odds that each record lies in a cycle of three or more of the best relabelling.

    A record that moves could have gone to any of n labels, so each move costs a factor of n.
    """
    n = len(ratios)
    floored_ratios = ratios + np.float32(PRIOR_RATES.outlier)  # a chain may end in an outlier
    costs = -np.log(floored_ratios).astype(float)
    costs[np.diag_indices(n)] -= np.log(n)
    records, successors = linear_sum_assignment(costs)
    predecessors = np.argsort(successors)
    _, cycle_indices = connected_components(csr_array((np.ones(n), (records, successors)), (n, n)))
    move_gains = costs[records, records] - costs[records, successors]
    # A record is in no cycle if the whole cycle is false, or if the cycle skips that record.
    cycle_gains = np.bincount(cycle_indices, move_gains)
    cycle_log_odds = cycle_gains[cycle_indices] + np.log(CYCLE_PRIOR_ODDS)
    member_log_odds = move_gains + costs[predecessors, successors] - costs[predecessors, records]
    is_in_cycle = np.bincount(cycle_indices)[cycle_indices] > 2
    return is_in_cycle * np.exp(np.minimum(cycle_log_odds, member_log_odds))

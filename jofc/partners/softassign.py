"""Gold and Rangarajan's softassign: score every pair, balance the scores into a pairing, repeat.

Several runs advance together. Each hides some known pairs among the unknown objects, and the
weights of the scores are fitted to recover those pairs. Other known objects serve as decoys.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from tqdm import tqdm

from jofc._numerics.sparse import SparseTable
from jofc._numerics.threads import starmap_threads
from jofc.partners.candidates import Candidates, find_candidates, iter_row_blocks
from jofc.partners.collection import ScoreSet
from jofc.partners.decoys import RowLayout, compute_row_features, estimate_partnered_fraction
from jofc.partners.scores import (
    LogitFit,
    RowScorer,
    Score,
    compute_rms,
    double_center,
    fit_conditional_logit,
)

INVERSE_TEMPERATURE = 2  # the exponent of the odds
EARLY_ROUND_FRACTION = 0.4  # early rounds use the profile score, and late rounds the decoys
EARLY_WEIGHT_EXPONENT = 2  # concentrates the weights on the best score
LATE_WEIGHT_EXPONENT = 4
MAX_WEIGHT_RATIO = 10  # a score whose weight is this many times below the largest is skipped
MAX_REFERENCE_ROWS = 50  # rows that are scored with the hidden ones, to standardise those

THRESHOLD_N_STD = 0.75  # a pair gets no weight unless its score is this far above the mean
PARTNER_ODDS = 100  # that an object has a partner, if all its candidates are at the threshold
MAX_LOG_ODDS = 600  # keeps the odds finite in float64
SINKHORN_N_ITER = 50  # Sinkhorn iterations per softassign round
MIN_PAIRING_ENTRY = 0.005  # smaller entries are dropped, to keep the pairing sparse


class _ScaledScore(NamedTuple):
    """One score under a run's current pairing."""

    score_rows: RowScorer
    standard_deviation: float  # of the double-centred table, estimated from the reference rows
    hidden_table: np.ndarray  # the hidden rows, standardised


class Run:
    """The state of one softassign run, which hides some pairs and tries to recover them.

    Parameters
    ----------
    pairs : array of shape (n_pairs, 2)
        The row and the column of each pair. Those that are not hidden are the initial pairing.
    n_known : int
        The first ``n_known`` pairs stay fixed unless they are hidden. The others may change.
    hidden : array of int
        Indices into ``pairs``.
    decoys : array of int
        Indices of known pairs that are not hidden. Each stays fixed, and its row also competes for
        the free columns, among which it has no partner.
    shape : (int, int)
        The number of objects in each matrix.

    Attributes
    ----------
    pairing : sparse array
        The current soft pairing of all objects.
    rows, columns : arrays of int
        The objects to be paired. Both start with the hidden pairs, in the same order. The decoys
        follow in ``rows``, and the unknown objects come last.
    log_odds : array of shape (len(rows), len(columns))
        The weighted sum of the standardised scores.
    """

    def __init__(
        self,
        pairs: np.ndarray,
        n_known: int,
        hidden: np.ndarray,
        decoys: np.ndarray,
        shape: tuple[int, int],
    ) -> None:
        """Start from the pairs that are not hidden."""
        visible = np.setdiff1d(np.arange(len(pairs)), hidden)
        n_calibration_rows = len(hidden) + len(decoys)
        self.layout = RowLayout(
            hidden=slice(0, len(hidden)),
            decoys=slice(len(hidden), n_calibration_rows),
            unknown=slice(n_calibration_rows, None),
        )
        self.pairing = _make_pairing(pairs[visible], shape)
        self.fixed_pairing = _make_pairing(pairs[visible[visible < n_known]], shape)
        self.rows = _list_free_objects(pairs[:, 0], n_known, np.r_[hidden, decoys], shape[0])
        self.columns = _list_free_objects(pairs[:, 1], n_known, hidden, shape[1])
        self.log_odds = np.zeros((len(self.rows), len(self.columns)), np.float32)

        hidden_rows, other_rows = np.split(self.rows, [len(hidden)])
        stride = len(other_rows) // MAX_REFERENCE_ROWS + 1
        self._reference_rows = np.r_[hidden_rows, other_rows[::stride]]
        self._scaled_scores: dict[Score, _ScaledScore] = {}

    def score_hidden_rows(self, scores: list[Score]) -> list[np.ndarray]:
        """Return the standardised table of each score, for the hidden rows only."""
        return [self._get_scaled_score(score).hidden_table for score in scores]

    def update_log_odds(self, scores: list[Score], weights: np.ndarray) -> None:
        """Set ``log_odds`` to the weighted sum of the scores under the current pairing."""
        self.log_odds[:] = 0
        for k in np.flatnonzero(weights > weights.max() / MAX_WEIGHT_RATIO):
            score = self._get_scaled_score(scores[k])
            for block in iter_row_blocks(len(self.rows)):
                table = score.score_rows(self.rows[block])
                table *= float(weights[k] / score.standard_deviation)
                self.log_odds[block] += table
        double_center(self.log_odds)
        self._scaled_scores.clear()

    def _get_scaled_score(self, score: Score) -> _ScaledScore:
        """Return ``score`` under the current pairing. It is cached until `update_log_odds` ends."""
        if score not in self._scaled_scores:
            score_rows = score(self.pairing, self.columns)
            table = double_center(score_rows(self._reference_rows))
            standard_deviation = compute_rms(table) or 1
            hidden_table = table[self.layout.hidden] / standard_deviation
            self._scaled_scores[score] = _ScaledScore(score_rows, standard_deviation, hidden_table)
        return self._scaled_scores[score]

    def update_pairing(self, candidates: Candidates, row_weights: np.ndarray) -> None:
        """Recompute the soft ``pairing`` by Sinkhorn scaling of the candidates above a threshold.

        The fixed pairs are kept. Any other entry (i, j) is
        ``u_i exp(INVERSE_TEMPERATURE * log_odds_ij) v_j``. Row i sums to ``1 - u_i`` and column j
        to ``1 - v_j``: the rest is the probability of having no partner. Each row is then
        multiplied by its entry of ``row_weights``.
        """
        columns, values = candidates
        threshold = THRESHOLD_N_STD * compute_rms(self.log_odds)
        # Slot by slot, so that consecutive terms of a product do not wait to add to the same sum.
        slots, i = np.divmod(np.flatnonzero(threshold < values.T), len(values))
        j = columns[i, slots]
        exponents = INVERSE_TEMPERATURE * (values[i, slots] - threshold).astype(float)
        np.minimum(exponents, MAX_LOG_ODDS, out=exponents)
        odds = np.exp(exponents) * PARTNER_ODDS / self.log_odds.size**0.5
        u, v = run_sinkhorn(
            SparseTable(i, j, odds, self.log_odds.shape), SINKHORN_N_ITER, allow_unpaired=True
        )
        entries = (row_weights[i] * u[i] * odds * v[j]).astype(np.float32)
        is_kept = entries > MIN_PAIRING_ENTRY
        coordinates = (self.rows[i[is_kept]], self.columns[j[is_kept]])
        free_pairing = csr_array((entries[is_kept], coordinates), self.fixed_pairing.shape)
        self.pairing = self.fixed_pairing + free_pairing


def _make_pairing(pairs: np.ndarray, shape: tuple[int, int]) -> csr_array:
    """Return the sparse matrix with a 1 at each (row, column) in ``pairs``."""
    return csr_array((np.ones(len(pairs), np.float32), pairs.T), shape)


def _list_free_objects(paired: np.ndarray, n_known: int, hidden: np.ndarray, n: int) -> np.ndarray:
    """Return the hidden objects of one matrix, followed by its other objects in no known pair.

    The matrix has n objects, and ``paired`` holds its object in each pair.
    """
    hidden_objects = paired[hidden]
    unknown_objects = np.setdiff1d(np.arange(n), np.r_[hidden_objects, paired[:n_known]])
    return np.r_[hidden_objects, unknown_objects]


def run_softassign(scores: ScoreSet, runs: list[Run], n_rounds: int, progress: bool) -> float:
    """Iterate ``runs`` in place, and return the mean log likelihood gain on hidden pairs."""
    early_scores: list[Score] = [*scores.relational, scores.profile]
    n_early_rounds = math.ceil(EARLY_ROUND_FRACTION * n_rounds)
    gains = []
    for round_index in tqdm(range(n_rounds), "Pairing", disable=not progress, unit="round"):
        is_early = round_index < n_early_rounds
        is_last = round_index == n_rounds - 1
        active_scores = early_scores if is_early else scores.relational
        if round_index > 0:
            _update_pairings(runs, use_decoys=not is_early)
        # The weights change ever more slowly, so they are refitted in rounds 0, 1, 2, 4, 8, ...
        if round_index.bit_count() <= 1 or is_last:
            logit = _fit_weights(active_scores, runs)
            gains.append(logit.log_likelihood_gain)
        weights = logit.weights[: len(active_scores)]

        # The weaker scores find a partner's neighbourhood, but also reinforce near misses. So the
        # best score gets most of the weight, except in the last round of every second run.
        exponent = EARLY_WEIGHT_EXPONENT if is_early else LATE_WEIGHT_EXPONENT
        run_weights = [_sharpen_weights(weights, exponent)] * len(runs)
        if is_last:
            for k in range(1, len(runs), 2):
                run_weights[k] = weights
        jobs = [(run, active_scores, run_weights[k]) for k, run in enumerate(runs)]
        starmap_threads(Run.update_log_odds, jobs)
    return float(np.mean(gains))


def _fit_weights(scores: list[Score], runs: list[Run]) -> LogitFit:
    """Return the weights of ``scores`` that best recover the hidden pairs of all ``runs``."""
    tables = np.hstack(starmap_threads(Run.score_hidden_rows, [(run, scores) for run in runs]))
    partners = np.tile(np.arange(runs[0].layout.hidden.stop), len(runs))
    return fit_conditional_logit(tables, partners, np.ones(len(partners)))


def _update_pairings(runs: list[Run], *, use_decoys: bool) -> None:
    """Recompute the soft pairing of each run.

    With ``use_decoys``, a row is weighted by the probability that it has a partner. Otherwise rows
    without one would be paired with each other, and those pairs would support each other.
    """
    candidates = starmap_threads(find_candidates, [(run.log_odds,) for run in runs])
    layout = runs[0].layout
    row_weights = np.ones((len(runs), len(runs[0].rows)))
    if use_decoys and len(runs[0].rows[layout.decoys]):
        features = np.array([compute_row_features(run_candidates) for run_candidates in candidates])
        row_weights = estimate_partnered_fraction(features, layout).compute_probabilities()
    jobs = zip(runs, candidates, row_weights, strict=True)
    starmap_threads(Run.update_pairing, list(jobs))


def _sharpen_weights(weights: np.ndarray, exponent: float) -> np.ndarray:
    """Return ``weights ** exponent``, rescaled to the sum of ``weights``."""
    powers = weights**exponent
    return powers * weights.sum() / max(powers.sum(), 1e-30)  # all the weights may be 0


class SinkhornScaling(NamedTuple):
    """The factors for which ``u_i odds_ij v_j`` is a soft pairing."""

    u: np.ndarray
    v: np.ndarray


def run_sinkhorn(
    odds: np.ndarray | SparseTable, n_iter: int, *, allow_unpaired: bool
) -> SinkhornScaling:
    """Return the row and column factors that scale dense or sparse ``odds`` to a soft pairing.

    Each iteration rescales the rows and then the columns to sum to 1. With ``allow_unpaired``,
    every row and column also has a slack entry with odds 1 for having no partner, and the rows are
    rescaled once more: row i then sums to exactly ``1 - u_i``, and column j to about ``1 - v_j``.
    """
    slack = 1 if allow_unpaired else 0
    transposed = odds.T
    v = np.ones(odds.shape[1], odds.dtype)
    for _ in range(n_iter):
        u = 1 / (slack + odds @ v)
        v = 1 / (slack + transposed @ u)
    if allow_unpaired:
        u = 1 / (slack + odds @ v)
    return SinkhornScaling(u, v)

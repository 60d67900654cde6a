"""The posterior of one run's pairing: sampled among each row's candidates, mean-field beyond."""

from dataclasses import dataclass

import numpy as np

from jofc.partners.candidates import Candidates, iter_row_blocks
from jofc.partners.decoys import RowLayout
from jofc.probability.assignment import compute_candidate_probabilities

MIN_SAMPLED_PROBABILITY = 0.002  # about the resolution of one run's sampler
MAX_ABS_TAIL_LOG_RATIO = 30  # keeps the tail's ratios, and quotients of them, finite in float32
EPSILON = 1e-30  # keeps a divisor positive


@dataclass(frozen=True, eq=False)
class RunPosterior:
    """The probabilities of a run's pairs. A row's tail is the columns that are not candidates."""

    log_ratios: np.ndarray  # (n_rows, n_columns)
    columns: np.ndarray  # (n_rows, k), the candidates
    probabilities: np.ndarray  # (n_rows, k)
    tail_probabilities: np.ndarray  # (n_rows,), of a partner in the tail

    def find_best_columns(self) -> np.ndarray:
        """Return each row's most probable candidate."""
        return self.columns[np.arange(len(self.columns)), self.probabilities.argmax(axis=1)]

    def compute_unknown_probabilities(self, partnered: np.ndarray, layout: RowLayout) -> np.ndarray:
        """Return the dense probabilities of the unknown rows and columns.

        The sampler says which column is a row's partner, and ``partnered`` whether it has one. So
        each row is scaled to that sum. What it gains is limited to what the columns have left.
        """
        log_ratios = self.log_ratios[layout.unknown]
        columns = self.columns[layout.unknown]
        sampled = self.probabilities[layout.unknown]
        tails = self.tail_probabilities[layout.unknown]
        n_rows, n_columns = log_ratios.shape

        row_sums = np.maximum(sampled.sum(axis=1) + tails, MIN_SAMPLED_PROBABILITY)
        scales = partnered[layout.unknown] / row_sums
        scaled = sampled * scales[:, None]
        retained = np.minimum(sampled, scaled)
        column_slack = np.maximum(1 - np.bincount(columns.ravel(), retained.ravel(), n_columns), 0)
        column_slack[layout.hidden] = 0  # those columns are the partners of known objects

        table = np.empty(log_ratios.shape, np.float32)
        for block in iter_row_blocks(n_rows):
            increments = _compute_tail_ratios(log_ratios[block], columns[block]) * column_slack
            increments *= (scales[block] * tails[block] / (increments.sum(axis=1) + EPSILON))[
                :, None
            ]
            np.put_along_axis(increments, columns[block], scaled[block] - retained[block], axis=1)
            table[block] = increments
        column_increments = table.sum(axis=0, dtype=float)
        table *= column_slack / np.maximum(column_increments, column_slack + EPSILON)
        table[np.arange(n_rows)[:, None], columns] += retained
        return table[:, layout.hidden.stop :]


def sample_run(
    log_ratios: np.ndarray, candidates: Candidates, prior: tuple[float, float], n_sweeps: int
) -> RunPosterior:
    """Sample pairings among the ``candidates`` of one run's ``log_ratios``.

    For the sampler, a row whose partner is in its tail is unpaired. So its odds of being unpaired
    are raised by the sum of its tail's ratios, divided by the number of columns.
    """
    n_rows, n_columns = log_ratios.shape
    tail_odds = np.empty(n_rows)
    for block in iter_row_blocks(n_rows):
        tail_ratios = _compute_tail_ratios(log_ratios[block], candidates.columns[block])
        tail_odds[block] = tail_ratios.mean(axis=1)
    probabilities = compute_candidate_probabilities(
        candidates.columns,
        candidates.values - np.log1p(tail_odds)[:, None],
        n_columns,
        n_sweeps,
        prior,
    )
    unpaired = np.maximum(1 - probabilities.sum(axis=1), 0)
    tail_probabilities = unpaired * tail_odds / (1 + tail_odds)
    return RunPosterior(log_ratios, candidates.columns, probabilities, tail_probabilities)


def _compute_tail_ratios(log_ratios: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the likelihood ratios of these rows, with 0 at their candidate ``columns``."""
    ratios = np.exp(log_ratios.clip(-MAX_ABS_TAIL_LOG_RATIO, MAX_ABS_TAIL_LOG_RATIO))
    np.put_along_axis(ratios, columns, 0, axis=1)
    return ratios

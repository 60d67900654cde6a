"""Convert log likelihood ratios to posterior probabilities that two objects are partners."""

import numpy as np
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from jofc._numerics.sampler import NO_PARTNER, sample_pairings

MAX_ABS_LOG_RATIO = 100  # log ratios are clipped to this, so that products of ratios stay finite
MIN_SAMPLER_SWEEPS = 3000
MIN_SAMPLER_STEPS = 500_000  # sweeps times rows
GAIN_RESOLUTION = 100  # steps per unit of log ratio; SciPy's sparse solver can stall on floats


def compute_partner_probabilities(log_ratios: np.ndarray) -> np.ndarray:
    """Return the probability that row i and column j are partners, given their log ratio L_ij.

    Each of the m1 rows and m2 columns has at most one partner. Under the prior, every number k of
    pairs is equally likely, and so is each of the C(m1, k) C(m2, k) k! ways to form them. The
    posterior probability of a pairing is then proportional to

        exp(sum of L_ij over its pairs) / (C(m1, k) C(m2, k) k!).

    Pairings are sampled from that posterior, with a sampling error of about 0.02. One minus a row's
    sum is its probability of no partner.
    """
    m1, m2 = log_ratios.shape
    if m1 > m2:  # the sampler's cost grows with the number of rows
        return compute_partner_probabilities(log_ratios.T).T

    # A canonical order makes the sampling error independent of the input order.
    row_order = np.argsort(log_ratios.sum(axis=1))
    column_order = np.argsort(log_ratios.sum(axis=0))
    order = np.ix_(row_order, column_order)
    all_columns = np.tile(np.arange(m2), (m1, 1))
    probabilities = np.empty((m1, m2))
    n_sweeps = max(MIN_SAMPLER_SWEEPS, MIN_SAMPLER_STEPS // m1)
    probabilities[order] = compute_candidate_probabilities(
        all_columns, log_ratios[order], m2, n_sweeps
    )
    return probabilities


def compute_candidate_probabilities(
    candidates: np.ndarray,
    log_ratios: np.ndarray,
    n_columns: int,
    n_sweeps: int,
    prior: tuple[float, float] = (1, 1),
) -> np.ndarray:
    """Like `compute_partner_probabilities`, if row i can only pair with ``candidates[i]``.

    Those are ascending indices of the ``n_columns`` columns. ``log_ratios`` and the result have an
    entry for each. The fraction of the rows that have a partner has the beta distribution
    ``prior``. The sampler takes ``n_sweeps`` steps for each row.
    """
    n_rows = len(candidates)
    ratios = np.exp(np.clip(log_ratios, -MAX_ABS_LOG_RATIO, MAX_ABS_LOG_RATIO), dtype=float)
    k = np.arange(min(n_rows, n_columns))
    a, b = prior
    prior_odds = (k + a) / ((n_rows - k - 1 + b) * (n_columns - k))  # of k + 1 pairs against k
    slot_of_row, row_of_column = _make_initial_pairing(candidates, ratios, n_columns)
    proposals = _compute_proposal_probabilities(candidates, ratios)
    return sample_pairings(
        candidates,
        ratios,
        proposals,
        proposals.cumsum(axis=1),
        prior_odds,
        slot_of_row,
        row_of_column,
        n_sweeps,
        np.random.default_rng(0),
    )


def _make_initial_pairing(
    candidates: np.ndarray, ratios: np.ndarray, n_columns: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's slot and each column's row in the optimal assignment, or NO_PARTNER.

    It omits ratios up to ``n_columns``, which the best of that many non-matches may reach.
    """
    n_rows = len(candidates)
    rows, slots = np.nonzero(ratios > n_columns)
    gains = np.rint(GAIN_RESOLUTION * np.log(ratios[rows, slots] / n_columns))
    # Each row also has a column of its own, for staying unpaired. Weights must not be 0.
    edges = csr_array((1 + gains, (rows, candidates[rows, slots])), (n_rows, n_columns))
    graph = hstack([edges, eye_array(n_rows)], format="csr")
    rows, columns = min_weight_full_bipartite_matching(graph, maximize=True)
    is_paired = columns < n_columns
    rows = rows[is_paired]
    columns = columns[is_paired]
    slot_of_row = np.full(n_rows, NO_PARTNER)
    slot_of_row[rows] = np.argmax(candidates[rows] == columns[:, None], axis=1)
    row_of_column = np.full(n_columns, NO_PARTNER)
    row_of_column[columns] = rows
    return slot_of_row, row_of_column


def _compute_proposal_probabilities(candidates: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """Return each row's proposal distribution over its candidates, for the pairing sampler.

    It is proportional to the sum of the row-normalised and the column-normalised ``ratios``.
    """
    column_sums = np.bincount(candidates.ravel(), ratios.ravel())
    proposals = ratios / ratios.sum(axis=1, keepdims=True) + ratios / column_sums[candidates]
    proposals /= proposals.sum(axis=1, keepdims=True)
    return proposals

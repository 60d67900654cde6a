"""An initial pairing from the two matrices alone, for when few pairs or none are known.

Throughout, the first ``n_known`` objects of both matrices are the known pairs.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array

from jofc._numerics.threads import starmap_threads
from jofc.partners.collection import WIDE_GAMMA, Collection
from jofc.partners.hat_scores import LowRankHat, make_low_rank_hat
from jofc.partners.profiles import ProfileScore
from jofc.partners.scores import standardise
from jofc.partners.softassign import run_sinkhorn

type Hat = LowRankHat | csr_array


class AnnealingStage(NamedTuple):
    """The parameters of `N_STAGE_ROUNDS` consecutive rounds of annealing."""

    ridge: float
    inverse_temperatures: tuple[float, float]  # in the first and the last round
    profile_weight: float


# From coarse to fine: a large ridge matches broad regions, and a small one single objects.
ANNEALING_STAGES = (
    AnnealingStage(ridge=100, inverse_temperatures=(1, 3), profile_weight=0.5),
    AnnealingStage(ridge=10, inverse_temperatures=(2, 3), profile_weight=0),
    AnnealingStage(ridge=3, inverse_temperatures=(3, 4), profile_weight=0),
)
N_STAGE_ROUNDS = 10
ANNEALING_SINKHORN_N_ITER = 10
MIN_LOG_ODDS = -30  # relative to the row's largest; prevents underflow in float32


class _AnnealingResult(NamedTuple):
    """The pairing that one kernel gives, and the hat matrices of its last stage."""

    pairs: np.ndarray  # (n_pairs, 2), by descending margin
    A: Hat
    B: Hat


def guess_pairs(collections: list[Collection], profile: ProfileScore, n_known: int) -> np.ndarray:
    """Return (row, column) pairs of the unknown objects of ``collections``, by descending margin.

    The wide and the narrow kernel each give a pairing. The result is the one with the best
    agreement under both kernels.
    """
    rows, columns = (np.arange(len(collection.D)) for collection in collections)
    score_rows = profile(None, columns)
    similarities = standardise(score_rows(rows))
    jobs = [
        (similarities, collections, make_hat, n_known)
        for make_hat in (_make_wide_hat, Collection.compute_sparse_hat)
    ]
    results = starmap_threads(_run_annealing, jobs)

    def compute_total_agreement(pairs: np.ndarray) -> float:
        """Return the agreement of ``pairs``, summed over the kernels."""
        return sum(_compute_agreement(pairs, result.A, result.B) for result in results)

    return max((result.pairs for result in results), key=compute_total_agreement)


def rank_pairs(scores: np.ndarray) -> np.ndarray:
    """Return the (row, column) pairs of the best one-to-one pairing, by descending margin.

    A pair's margin is its score minus the highest other score in its row or column.
    """
    rows, columns = linear_sum_assignment(np.negative(scores, dtype=float))
    other_scores = scores.copy()
    other_scores[rows, columns] = scores.min()
    runner_up_scores = np.maximum(other_scores.max(axis=1)[rows], other_scores.max(axis=0)[columns])
    margins = scores[rows, columns] - runner_up_scores
    return np.column_stack([rows, columns])[np.argsort(-margins, kind="stable")]


def _make_wide_hat(collection: Collection, ridge: float) -> LowRankHat:
    """Return the hat matrix of the wide kernel."""
    return make_low_rank_hat(collection.eigenpairs[WIDE_GAMMA], ridge)


def _run_annealing(
    profile_similarities: np.ndarray,
    collections: list[Collection],
    make_hat: Callable[[Collection, float], Hat],
    n_known: int,
) -> _AnnealingResult:
    """Return the ranked pairs and the last hat matrices of annealed dense softassign.

    It starts from ``profile_similarities``, and runs through `ANNEALING_STAGES`.
    """
    scores = profile_similarities
    inverse_temperature = 1.0
    for stage in ANNEALING_STAGES:
        A, B = (make_hat(collection, stage.ridge) for collection in collections)
        for next_inverse_temperature in np.linspace(*stage.inverse_temperatures, N_STAGE_ROUNDS):
            P = _compute_dense_pairing(scores, inverse_temperature, n_known)
            scores = standardise(A @ (B @ P.T).T)
            if stage.profile_weight:
                scores += stage.profile_weight * profile_similarities
            inverse_temperature = float(next_inverse_temperature)
    return _AnnealingResult(n_known + rank_pairs(scores[n_known:, n_known:]), A, B)


def _compute_dense_pairing(
    scores: np.ndarray, inverse_temperature: float, n_known: int
) -> np.ndarray:
    """Return the soft pairing: identity for known pairs, Sinkhorn-scaled odds for the others."""
    P = np.zeros_like(scores)
    P[:n_known, :n_known] = np.eye(n_known)
    odds = P[n_known:, n_known:]
    np.multiply(scores[n_known:, n_known:], inverse_temperature, out=odds)
    odds -= odds.max(axis=1, keepdims=True)
    np.maximum(odds, MIN_LOG_ODDS, out=odds)
    np.exp(odds, out=odds)
    u, v = run_sinkhorn(odds, ANNEALING_SINKHORN_N_ITER, allow_unpaired=False)
    odds *= u[:, None]
    odds *= v
    return P


def _compute_agreement(pairs: np.ndarray, A: Hat, B: Hat) -> float:
    """Return the inner product of the hat matrices aligned by ``pairs``, over their norms."""
    rows, columns = pairs.T
    first = A.toarray()
    second = B.toarray()
    inner_product = np.vdot(first[np.ix_(rows, rows)], second[np.ix_(columns, columns)])
    norm_product = np.linalg.norm(first) * np.linalg.norm(second)
    return inner_product / (norm_product or 1)

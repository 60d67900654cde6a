"""`Pairing`: a partner for every object and, given a few known pairs, its probability."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.utils.validation import check_is_fitted

from jofc._estimator import Estimator, guard_fit, warn
from jofc._numerics.threads import starmap_threads
from jofc.inputs.conditions import check_known_pairs, check_unaligned_matrices
from jofc.inputs.matrix import Matrix
from jofc.inputs.options import MAX_PAIRING_OBJECTS, OptionError, check_number, check_random_state
from jofc.partners.calibration import Posterior, compute_posterior, make_uninformed_posterior
from jofc.partners.candidates import iter_row_blocks
from jofc.partners.collection import ScoreSet, make_collections, make_scores
from jofc.partners.ordering import compute_canonical_order
from jofc.partners.replicates import find_close_pairs
from jofc.partners.softassign import Run, run_softassign
from jofc.partners.unseeded import guess_pairs, rank_pairs

MIN_KNOWN_PAIRS = 10  # with fewer, too few can be hidden to calibrate probabilities
TRUSTED_GUESS_FRACTION = 0.3  # with fewer, this fraction of the initial guesses is hidden instead
UNSEEDED_N_SEEDS = 100  # the known pairs that those guesses count as, for the number of rounds
MAX_HIDDEN_PAIRS = 50  # in one run
DECOYS_PER_HIDDEN_PAIR = 2
MAX_DECOY_FRACTION = 0.1  # of a run's other rows, since decoys compete with those for the columns
MIN_N_FOLDS = 3  # a run hides at most one of this many parts of the pairs
MIN_LOG_LIKELIHOOD_GAIN = 10.0  # the weights seldom gain this much on unrelated matrices
SUBSPACE_N_ITER = 2
UNSEEDED_SUBSPACE_N_ITER = 6  # annealing depends on the small eigenvalues, which converge slowly
TIE_BREAK_WEIGHT = 1e-9  # of the log ratios, in the assignment

MAX_SMALL_TABLE_SIZE = 600**2  # candidate pairs
SMALL_TABLE_N_RUNS = 6
SMALL_TABLE_N_ROUNDS = 21
MAX_MEDIUM_TABLE_OBJECTS = 2500  # in the larger matrix
MEDIUM_TABLE_N_RUNS = 4
LARGE_TABLE_N_RUNS = 2

NO_PROBABILITIES_MESSAGE = (
    f"With fewer than {MIN_KNOWN_PAIRS} known pairs the guesses are ranked, but have no "
    "probability and may all be wrong. Check a random few by hand, and pass the right ones as "
    "known."
)
NO_SIGNAL_MESSAGE = (
    "The known pairs show no relation between the two matrices: hidden among the rest, they scored "
    "no better than chance, so the partners are mere guesses. Check the known pairs, or give more."
)


@dataclass(kw_only=True, eq=False, repr=False)
class Pairing(Estimator):
    r"""Find each object's partner in a second collection, from a few known pairs or none.

    A soft pairing :math:`P` starts as the known pairs. In each round every other pair is scored
    by how well it agrees with :math:`P`, and :math:`P` is recomputed from the scores:

    .. math:: S = \sum_{t=1}^4 \theta_t A_t P B_t^\top + \sum_{t=5}^7 \theta_t C_t(P),

    .. math:: P_{ij} = u_i e^{\beta S_{ij}} v_j.

    The rows of :math:`A` and :math:`B` hold the weights with which the other objects predict each
    one, as in :func:`audit`, and :math:`C` scores how well a pair fits a kernel CCA of the others.
    :math:`u` and :math:`v` keep rows and columns from summing to more than 1, and :math:`\beta`
    is 2. Early rounds also compare the objects' sorted dissimilarities.

    Several runs each hide some known pairs among the unknown, which set the weights
    :math:`\theta`. Other known objects enter without their partners, as decoys. The two kinds
    calibrate the probabilities. Time and memory grow with the square of the number of objects.

    With fewer than 10 known pairs, :math:`P` starts from the objects' sorted dissimilarities. That
    can fail undetected, so the guesses are ranked, but have no probability.

    Parameters
    ----------
    progress : bool
        Show a progress bar.
    random_state : int or None
        Seeds which known pairs are hidden together, and which are decoys.

    Attributes
    ----------
    partners_ : DataFrame
        A row for each object of the first matrix that is in no known pair, indexed by its label or
        position. ``partner`` is the best one-to-one guess, or NA if none is left, and
        ``probability`` is its entry in ``probabilities_``. Every pair with a probability above 0.5
        is among the guesses. With fewer than 10 known pairs the probability is NaN, and a column
        ``rank`` numbers the guesses from the most reliable.
    probabilities_ : DataFrame of shape (n1 - s, n2 - s)
        The probability of every pair. One minus a row's sum is the probability that it has no
        partner. With fewer than 10 known pairs, all are NaN.
    unpartnered_fraction_ : float
        The expected fraction of the rows of ``partners_`` that have no partner. If ``recovered_``
        is low, the data say little about it. With fewer than 10 known pairs, NaN.
    known_ : DataFrame of shape (s, 2)
        The known pairs: ``object`` and ``partner``.
    recovered_ : float
        The fraction of the hidden known pairs that were recovered. ``fit`` warns if they were
        scored no better than by chance. With fewer than 10, NaN.

    References
    ----------
    Fishkind, Adali, Patsolic, Meng, Singh, Lyzinski and Priebe (2019). Seeded graph matching.
    Pattern Recognition 87.

    Gold and Rangarajan (1996). A graduated assignment algorithm for graph matching. IEEE
    Transactions on Pattern Analysis and Machine Intelligence 18.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> points, order = rng.normal(size=(60, 6)), rng.permutation(60)
    >>> others = points[order] @ rng.normal(size=(6, 10))
    >>> Ds = [jofc.dissimilarity(points), jofc.dissimilarity(others)]
    >>> pairing = jofc.Pairing().fit(Ds, known=[(order[j], j) for j in range(20)])
    >>> pairing.probabilities_.shape
    (40, 40)
    >>> accepted = pairing.accepted(fdr=0.05)
    >>> len(accepted), bool((order[accepted.partner] == accepted.index).all())
    (40, True)
    """

    progress: bool = False
    random_state: int | None = 0

    def fit(self, Ds: Sequence[ArrayLike], y: None = None, *, known: Any = None) -> Self:
        """Pair the objects of two matrices, (n1, n1) and (n2, n2). ``y`` must be None.

        ``known`` is (s, 2): labels, or positions for arrays. By default, the known pairs are the
        objects that have the same label in both matrices, regardless of case and of a suffix, as in
        ``s1`` and ``S1_rna``. For arrays without known pairs, pass ``known=[]``.
        """
        with guard_fit(self):
            if y is not None:
                raise ValueError(
                    f"y must be None; got {type(y).__name__}. "
                    "Pass the known pairs by keyword: fit(Ds, known=pairs)."
                )
            check_random_state(self.random_state)
            matrices = check_unaligned_matrices(Ds, "pairing", MAX_PAIRING_OBJECTS, count=2)
            known_pairs = check_known_pairs(known, *matrices)
            n_known = len(known_pairs)
            _check_has_unknown_objects(matrices, n_known)

            orders = _order_objects(matrices, known_pairs)
            if n_known < MIN_KNOWN_PAIRS:
                warn(NO_PROBABILITIES_MESSAGE)
                assignment = self._assign_without_probabilities(matrices, orders, n_known)
            else:
                assignment = self._assign_with_probabilities(matrices, orders, n_known)
            self._store_results(assignment, matrices, known_pairs, orders)
        return self

    def accepted(self, fdr: float = 0.05) -> pd.DataFrame:
        """Return the most probable rows of ``partners_``, up to a false discovery rate of ``fdr``.

        A pair that is probably wrong is never accepted, unless ``fdr`` is above 0.5.
        """
        check_is_fitted(self)
        check_number("fdr", fdr, 0, 1)
        paired = self.partners_.dropna()
        error_probabilities = 1 - paired.probability.to_numpy()
        sorted_errors = np.sort(error_probabilities)
        # Pairs with equal probabilities are accepted or rejected together.
        n_accepted = np.searchsorted(sorted_errors, error_probabilities, side="right")
        expected_fdr = np.cumsum(sorted_errors)[n_accepted - 1] / n_accepted
        return paired[(expected_fdr <= fdr) & (error_probabilities <= max(fdr, 0.5))]

    def _assign_with_probabilities(
        self, matrices: list[Matrix], orders: list[np.ndarray], n_known: int
    ) -> _Assignment:
        """Return the calibrated probabilities, and the one-to-one assignment that they imply."""
        collections = make_collections(matrices, orders, SUBSPACE_N_ITER)
        close_pairs = [find_close_pairs(collection.D, n_known) for collection in collections]
        shape = (len(matrices[0]), len(matrices[1]))
        scores = make_scores(collections)
        del collections  # frees the matrices before the runs allocate their tables
        pairs = _make_identity_pairs(n_known)
        runs, gain = self._run_softassign(scores, shape, pairs, n_known, np.arange(n_known))
        if gain < MIN_LOG_LIKELIHOOD_GAIN:
            warn(NO_SIGNAL_MESSAGE, stacklevel=3)
            posterior = make_uninformed_posterior(runs)
        else:
            posterior = compute_posterior(runs, close_pairs)
        del runs
        rows, columns = _assign_partners(posterior)
        return _Assignment(rows, columns, posterior.probabilities, posterior.recovered)

    def _assign_without_probabilities(
        self, matrices: list[Matrix], orders: list[np.ndarray], n_known: int
    ) -> _Assignment:
        """Return a one-to-one assignment, most reliable pair first, with NaN probabilities.

        With too few known pairs to hold out, softassign holds out the best initial guesses instead.
        """
        collections = make_collections(matrices, orders, UNSEEDED_SUBSPACE_N_ITER)
        shape = (len(matrices[0]), len(matrices[1]))
        scores = make_scores(collections)
        guesses = guess_pairs(collections, scores.profile, n_known)
        del collections
        pairs = np.vstack([_make_identity_pairs(n_known), guesses])
        trusted = n_known + np.arange(math.ceil(TRUSTED_GUESS_FRACTION * len(guesses)))
        runs, _ = self._run_softassign(scores, shape, pairs, n_known, trusted)
        total_log_odds = np.zeros(shape, np.float32)
        while runs:
            run = runs.pop()
            total_log_odds[np.ix_(run.rows, run.columns)] += run.log_odds
        unknown_log_odds = total_log_odds[n_known:, n_known:]
        rows, columns = rank_pairs(unknown_log_odds).T
        return _Assignment(rows, columns, np.broadcast_to(np.nan, unknown_log_odds.shape), np.nan)

    def _run_softassign(
        self,
        scores: ScoreSet,
        shape: tuple[int, int],
        pairs: np.ndarray,
        n_known: int,
        hideable: np.ndarray,
    ) -> _SoftassignResult:
        """Run softassign from ``pairs``; return the finished runs and their log likelihood gain.

        The first ``n_known`` pairs are known. Each run holds out a random part of ``hideable``,
        which holds indices into ``pairs``. If those are known pairs, the next ones are its decoys.
        """
        n_seeds = n_known if n_known >= MIN_KNOWN_PAIRS else UNSEEDED_N_SEEDS
        n_runs, n_rounds = _choose_schedule(n_seeds, *shape)
        n_hidden = min(math.ceil(len(hideable) / max(n_runs, MIN_N_FOLDS)), MAX_HIDDEN_PAIRS)
        n_unknown = shape[0] - n_known
        n_decoys = min(
            DECOYS_PER_HIDDEN_PAIR * n_hidden,
            math.ceil(MAX_DECOY_FRACTION * (n_hidden + n_unknown)),
        )
        shuffled = np.random.default_rng(self.random_state).permutation(hideable)
        runs = []
        for k in range(n_runs):
            hidden, others = np.split(np.roll(shuffled, -k * n_hidden), [n_hidden])
            decoys = others[others < n_known][:n_decoys]
            runs.append(Run(pairs, n_known, hidden, decoys, shape))
        gain = run_softassign(scores, runs, n_rounds, self.progress)
        return _SoftassignResult(runs, gain)

    def _store_results(
        self,
        assignment: _Assignment,
        matrices: list[Matrix],
        known_pairs: np.ndarray,
        orders: list[np.ndarray],
    ) -> None:
        """Set the fitted attributes, converted from the canonical ``orders`` to the input's."""
        n_known = len(known_pairs)
        first_labels, second_labels = (matrix.names.to_flat_index() for matrix in matrices)
        first_unknown, second_unknown = (order[n_known:] for order in orders)
        self.known_ = pd.DataFrame(
            {"object": first_labels[known_pairs[:, 0]], "partner": second_labels[known_pairs[:, 1]]}
        )
        self.recovered_ = assignment.recovered

        index = first_labels[np.sort(first_unknown)]
        columns = second_labels[np.sort(second_unknown)]
        row_order = np.argsort(first_unknown)
        column_order = np.argsort(second_unknown)
        probabilities = np.empty(assignment.probabilities.shape)
        for block in iter_row_blocks(len(row_order)):
            probabilities[block] = assignment.probabilities[row_order[block]].take(column_order, 1)
        self.probabilities_ = pd.DataFrame(probabilities, index, columns, copy=False)
        self.unpartnered_fraction_ = float(1 - probabilities.sum() / len(probabilities))

        object_labels = first_labels[first_unknown[assignment.rows]]
        partner_labels = second_labels[second_unknown[assignment.columns]]
        # A nullable dtype keeps integer labels from becoming floats beside NA.
        paired = pd.Series(partner_labels, object_labels).convert_dtypes().to_frame("partner")
        pair_probabilities = assignment.probabilities[assignment.rows, assignment.columns]
        paired["probability"] = pair_probabilities.astype(float)
        self.partners_ = paired.reindex(index)
        if n_known < MIN_KNOWN_PAIRS:
            self.partners_["rank"] = pd.Series(1 + np.arange(len(paired)), paired.index, "Int64")
        else:
            self.partners_ = self.partners_.fillna({"probability": 0})


class _Assignment(NamedTuple):
    """The one-to-one guesses and the probabilities of the unknown objects, in canonical order."""

    rows: np.ndarray
    columns: np.ndarray
    probabilities: np.ndarray
    recovered: float


class _SoftassignResult(NamedTuple):
    """The finished runs, and the log likelihood gain of their scores on the hidden pairs."""

    runs: list[Run]
    log_likelihood_gain: float


class _Schedule(NamedTuple):
    """How many softassign runs there are, and how many rounds each has."""

    n_runs: int
    n_rounds: int


def _assign_partners(posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows and columns of the one-to-one guesses.

    They include every pair with a probability above 0.5. The other objects are paired so as to
    maximise the expected number of correct pairs.
    """
    probabilities = posterior.probabilities
    n_rows, n_columns = probabilities.shape
    majority_rows = np.flatnonzero(probabilities.max(axis=1) > 0.5)
    majority_columns = probabilities.argmax(axis=1)[majority_rows]
    other_rows = np.setdiff1d(np.arange(n_rows), majority_rows)
    other_columns = np.setdiff1d(np.arange(n_columns), majority_columns)
    costs = np.empty((len(other_rows), len(other_columns)))
    for block in iter_row_blocks(len(other_rows)):
        cells = np.ix_(other_rows[block], other_columns)
        costs[block] = -TIE_BREAK_WEIGHT * posterior.log_ratios[cells]
        costs[block] -= probabilities[cells]
    rows, columns = linear_sum_assignment(costs)
    return np.r_[majority_rows, other_rows[rows]], np.r_[majority_columns, other_columns[columns]]


def _check_has_unknown_objects(matrices: list[Matrix], n_known: int) -> None:
    """Raise ``OptionError`` if the known pairs include every object of either matrix."""
    for matrix in matrices:
        if len(matrix) == n_known:
            problem = f"Every object of {matrix.name} is in a known pair, so none is left to pair. "
            advice = "Shared labels count as known pairs, unless you list others or give "
            raise OptionError(problem + advice, "known=[]", ".")


def _order_objects(matrices: list[Matrix], known_pairs: np.ndarray) -> list[np.ndarray]:
    """Return each matrix's canonical order, in which row i of both is known pair i."""
    pair_order = compute_canonical_order(matrices, list(known_pairs.T))

    def order_matrix(matrix: Matrix, known_rows: np.ndarray) -> np.ndarray:
        """Return the canonical order of ``matrix`` that starts with ``known_rows``."""
        all_rows = np.arange(len(matrix))
        return compute_canonical_order([matrix], [all_rows], labels=matrix.labels, fixed=known_rows)

    return starmap_threads(
        order_matrix, list(zip(matrices, known_pairs[pair_order].T, strict=True))
    )


def _make_identity_pairs(n_pairs: int) -> np.ndarray:
    """Return the pairs (0, 0), (1, 1), ..., which are the known pairs in canonical order."""
    return np.c_[:n_pairs, :n_pairs]


def _choose_schedule(n_seeds: int, n1: int, n2: int) -> _Schedule:
    """Return the numbers of softassign runs and rounds for n1 by n2 objects and ``n_seeds``.

    ``n_seeds`` is the number of reliable initial pairs.
    """
    if (n1 - n_seeds) * (n2 - n_seeds) <= MAX_SMALL_TABLE_SIZE:
        return _Schedule(SMALL_TABLE_N_RUNS, SMALL_TABLE_N_ROUNDS)
    n_runs = MEDIUM_TABLE_N_RUNS if max(n1, n2) <= MAX_MEDIUM_TABLE_OBJECTS else LARGE_TABLE_N_RUNS
    # The number of pairs found about doubles every two rounds.
    n_doublings = math.ceil(math.log2(min(n1, n2) / n_seeds))
    return _Schedule(n_runs, n_rounds=3 + 2 * n_doublings)

"""The match test: from training matrices to p-values for new objects."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from jofc._estimator import Estimator, guard_fit, suppress_warnings, warn
from jofc.inputs.conditions import Conditions, check_table_list
from jofc.inputs.imputation import impute_missing
from jofc.inputs.labels import select_reference_axis
from jofc.inputs.matrix import check_embeddable
from jofc.inputs.options import check_count, check_option, check_random_state
from jofc.inputs.plausibility import TrainingReference
from jofc.inputs.rows import Rows, pair_rows
from jofc.joint.base import JointEmbedding, list_condition_pairs
from jofc.matching.covariate_shift import (
    CovariateShiftTest,
    ShiftStatisticsByCondition,
    compute_shift_statistics,
)
from jofc.matching.groups import MIN_TEST_GROUPS, encode_groups, infer_groups
from jofc.matching.holdout import check_paired_conditions
from jofc.matching.null import build_null, compute_pvalues, warn_if_too_few_groups
from jofc.matching.roc import check_level, estimate_auc, roc
from jofc.matching.search import CandidateSearch, SearchOptions, run_search
from jofc.matching.statistics import FittedScorer, StatisticLike, check_statistic
from jofc.probability.assignment import compute_partner_probabilities
from jofc.probability.calibration import Calibration, normalize_log_ratios
from jofc.scaling.placement import map_row_chunks

MIN_TRAINING_OBJECTS = 10
MAX_IMPUTED_FRACTION = 0.1  # of the training pairs, up to which "auto" imputes the missing ones
# Log ratios are multiplied by 1 - (FULL_SHRINKAGE_OBJECTS / n) ** 2, since a calibration fitted to
# a dozen objects is too steep. From 30 objects on, this hardly matters.
FULL_SHRINKAGE_OBJECTS = 9


@dataclass(eq=False, repr=False)
class MatchTest(Estimator):
    r"""Test whether new observations in different conditions are of the same object.

    The null hypothesis is "the same object", so a small p-value speaks against a match.
    With :math:`\tau_1, \dots, \tau_n` the statistics of training objects that were held out of
    the fit, corrected for the selection, a new tuple with statistic :math:`\tau` has

    .. math:: p = \frac{1 + \#\{i : \tau_i \ge \tau\}}{n + 1}.

    Parameters
    ----------
    method : "auto", a joint embedding, or a list of them
        "auto" tries JOFC, PrM and CCA at several settings. From those, or from your list, the one
        with the highest held-out AUC is kept.
    statistic : {"auto", "distance", "cosine", "likelihood"} or function
        A function takes the points of two conditions, (m1, d) and (m2, d), and returns an
        (m1, m2) table in which small means similar, as ``scipy.spatial.distance.cdist`` does.
        For K > 2, the statistic of a tuple is the mean over its pairs of conditions.
    allow_missing : bool
        A new row may always lack a third of its entries: where the method needs them, they are
        imputed from the rest. Set this for rows that lack up to half. "auto" then tries only the
        methods that need no imputation, which can cost much power.
    n_folds : int
        Each training object is held out once, in one of this many folds. Above 1,200 objects,
        700 of them are used for the selection, and up to 1,000 others for the calibration.
    progress : bool
        Show a progress bar.
    n_jobs : int, optional
        Folds to run at a time, through joblib. Without it, "auto" runs them on threads. The result
        does not depend on it.
    random_state : int or None
        Seeds the folds.

    Attributes
    ----------
    method_ : joint embedding
        The method chosen, fitted to all the training objects. Statistics come from this fit,
        unless they may drift with the number of objects fitted, as those of CCA and of your own
        methods and statistics do. They are then averaged over the hold-out fits.
    statistic_ : str or function
    selection_ : DataFrame
        Every candidate, best first: method, n_components, w, settings, statistic and auc.
        The top AUC is biased upwards by the selection; ``auc_`` is not. From 200 objects on,
        "auto" drops most candidates after two folds. Those come last, and their auc is NaN.
    auc_ : float
        Held-out AUC, with its 95% interval in ``auc_interval_``. ``fit`` warns if the interval
        reaches down to 0.5.
    roc_ : DataFrame
        The held-out ROC curve: size and power.
    null_ : array
        The held-out matched statistics, ascending. Among relatives, only as many of their
        quantiles as there are groups.
    groups_ : list of lists
        The labels, or positions, of the objects that were held out together.

    References
    ----------
    Vovk, Gammerman and Shafer (2005). Algorithmic Learning in a Random World. Springer.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=100, m=200, random_state=0)
    >>> test = jofc.MatchTest(random_state=0).fit(data.train)
    >>> test.pvalues(data.matched).shape, test.pairwise(*data.matched).shape
    ((200,), (200, 200))
    >>> bool(test.reject(data.matched).mean() < 0.1 < 0.8 < test.reject(data.unmatched).mean())
    True
    """

    method: str | JointEmbedding | Sequence[JointEmbedding] = "auto"
    _: KW_ONLY
    statistic: StatisticLike = "auto"
    allow_missing: bool = False
    n_folds: int = 5
    progress: bool = False
    n_jobs: int | None = None
    random_state: int | None = 0

    def fit(
        self,
        Ds: Sequence[ArrayLike],
        y: None = None,
        *,
        groups: Any = None,
        new: Sequence[ArrayLike] | None = None,
    ) -> Self:
        """Select, fit and calibrate on a list of K matrices, each (n, n). ``y`` must be None.

        Relatives, such as replicates, twins or repeat visits, are held out together. ``groups``
        identifies them: a Series or mapping by label, or a list in the order of the first
        matrix. Without it, only the closest are detected, unless you pass the K tables of ``new``
        objects that are to be tested. The groups are then chosen so that held-out objects lie as
        far from the fit as these rows do; if no grouping does so, ``ValueError`` is raised. How the
        new rows are paired has no effect.
        """
        with guard_fit(self):
            self._check_parameters(y)
            original_conditions = self._check_training_matrices(Ds)
            conditions = self._impute_if_nearly_complete(original_conditions)
            self._training = TrainingReference(original_conditions, conditions)
            self.n_features_in_ = conditions.n

            group_ids = self._fit_groups(conditions, groups, new)
            self.groups_ = original_conditions[0].list_group_members(group_ids)

            search, self.selection_ = run_search(conditions, group_ids, self._get_search_options())
            method, self.statistic_ = search.best_candidate
            with suppress_warnings() if isinstance(self.method, str) else nullcontext():
                self.method_ = clone(method).fit(conditions)
            self._training.imputes_missing = not self.method_.takes_missing

            scorer = FittedScorer(self.method_, self.statistic_, conditions)
            self._scorers = search.get_fold_scorers() if scorer.drifts else [scorer]
            self._scale = scorer.scale
            self._fit_null(search, group_ids, groups_inferred=groups is None)
            self._warn_if_uninformative()
            warn_if_too_few_groups(self._null)
        return self

    def statistics(self, Rs: Sequence[ArrayLike]) -> Any:
        """Return the statistic of each tuple, (m,), from K tables of shape (m, n).

        Row i of each table makes tuple i; tables with the same row labels, ignoring case and a
        suffix, are aligned by label. Labelled tables give a Series. A table that cannot belong to
        its training matrix, such as one in other units, raises ``ValueError``. A tuple gets NaN if
        one of its rows is NaN throughout, as for a sample with too few measurements.
        """
        check_is_fitted(self)
        tables = pair_rows(list(self._check_tables(Rs).values()))

        def score_blocks(*blocks: np.ndarray) -> np.ndarray:
            """Return the statistics of K blocks of rows, averaged over the scorers."""
            imputed = [self._training.impute_rows(k, block) for k, block in enumerate(blocks)]
            scores = [scorer.score_tuples(scorer.embed_rows(imputed)) for scorer in self._scorers]
            return np.mean(scores, axis=0)

        is_observed = np.logical_and.reduce([rows.is_observed for rows in tables])
        observed_tables = [rows.select_rows(is_observed) for rows in tables]
        values = np.full(len(is_observed), np.nan)
        values[is_observed] = map_row_chunks(score_blocks, observed_tables) * self._scale
        labels = tables[select_reference_axis(*(rows.labels for rows in tables))].labels
        return values if labels is None else pd.Series(values, labels, name="statistic")

    def pvalues(self, Rs: Sequence[ArrayLike]) -> Any:
        """Return the p-value of each tuple, (m,); see ``statistics``. Small means "not one object".

        Rows that fail ``check_new`` raise ``ValueError``.
        """
        return self.calibrate(self.statistics(self.check_new(Rs)))

    def check_new(self, Rs: Sequence[ArrayLike]) -> list[Any]:
        """Raise ``ValueError`` if new rows lie clearly farther out than the held-out objects did.

        True matches among them would be rejected too often. Returns the K tables, validated.
        """
        check_is_fitted(self)
        tables = self._check_tables(Rs)
        self._check_covariate_shift(tables)
        return list(tables.values())

    def calibrate(self, statistics: Any) -> Any:
        """Convert statistics of full tuples to p-values, keeping their shape and labels.

        For two conditions, that includes the table from ``pairwise``. The p-values are valid only
        for rows that pass ``check_new``. A NaN statistic gives NaN.

        Examples
        --------
        >>> data = jofc.experiments.gaussian(n=100, m=10, random_state=0)
        >>> test = jofc.MatchTest().fit(data.train)
        >>> test.calibrate(test.statistics(data.matched)).shape
        (10,)
        """
        check_is_fitted(self)
        pvalues = compute_pvalues(self.null_, np.asarray(statistics, dtype=float))
        if isinstance(statistics, pd.DataFrame):
            return pd.DataFrame(pvalues, statistics.index, statistics.columns)
        if isinstance(statistics, pd.Series):
            return pd.Series(pvalues, statistics.index, name="pvalue")
        return pvalues

    def reject(self, Rs: Sequence[ArrayLike], level: float = 0.05) -> Any:
        """Return a mask, (m,), of the tuples that are declared not to be one object.

        A tuple without a p-value is not rejected.

        Examples
        --------
        >>> data = jofc.experiments.gaussian(n=100, m=10, random_state=0)
        >>> test = jofc.MatchTest().fit(data.train)
        >>> int(test.reject(data.unmatched, level=0.05).sum())
        10
        """
        self.check_level(level)
        rejected = self.pvalues(Rs) <= level
        return rejected.rename("reject") if isinstance(rejected, pd.Series) else rejected

    def check_level(self, level: float) -> None:
        """Raise ``ValueError`` if there is too little training data for a test at this level."""
        check_is_fitted(self)
        check_level(level, len(self.null_), self._null.unit_name)

    def pairwise(self, R1: ArrayLike, R2: ArrayLike, conditions: tuple[int, int] = (0, 1)) -> Any:
        """Return the statistics, (m1, m2), of each row of ``R1`` with each row of ``R2``.

        ``R1`` is (m1, n) and ``R2`` is (m2, n); ``conditions`` gives the indices of their two
        conditions. Labelled tables give a DataFrame.

        Examples
        --------
        >>> data = jofc.experiments.gaussian(n=100, m=10, random_state=0)
        >>> test = jofc.MatchTest().fit(data.train)
        >>> test.pairwise(data.matched[0][:3], data.matched[1]).shape
        (3, 10)
        """
        first, second = self._check_table_pair(R1, R2, conditions).values()
        k, h = conditions
        tables = list(self._training.first_rows)  # a method embeds every condition, used or not
        tables[k] = self._training.impute_rows(k, np.asarray(first.drop_unobserved()))
        tables[h] = self._training.impute_rows(h, np.asarray(second.drop_unobserved()))

        pair = (min(k, h), max(k, h))
        total = sum(
            scorer.score_pairwise(scorer.embed_rows(tables), pair) for scorer in self._scorers
        )
        oriented_total = total if k < h else np.transpose(total)
        values = np.full((len(first), len(second)), np.nan)
        observed_pairs = np.ix_(first.is_observed, second.is_observed)
        values[observed_pairs] = oriented_total * (self._scale / len(self._scorers))
        if first.labels is None and second.labels is None:
            return values
        return pd.DataFrame(values, first.labels, second.labels)

    def candidates(
        self, R1: ArrayLike, R2: ArrayLike, top: int = 5, conditions: tuple[int, int] = (0, 1)
    ) -> pd.DataFrame:
        """Return the ``top`` rows of ``R2`` for each row of ``R1``, best first.

        Columns: object, rank, candidate, statistic and probability. The last is the probability
        that the candidate is the object's partner, given all the rows of both tables: each row has
        at most one partner, and may have none. So the first by statistic is not always the most
        probable.

        Examples
        --------
        >>> data = jofc.experiments.gaussian(n=100, m=10, random_state=0)
        >>> jofc.MatchTest().fit(data.train).candidates(*data.matched, top=2).shape
        (20, 5)
        """
        check_count("top", top)
        table = self._compute_pairwise_table(R1, R2, conditions)
        top_columns = np.argsort(table.to_numpy(), axis=1, kind="stable")[:, :top]
        rows, ranks = np.indices(top_columns.shape).reshape(2, -1)
        pairs = self._describe_pairs(table, rows, top_columns.ravel(), conditions)
        pairs.insert(1, "rank", ranks + 1)
        return pairs

    def assign(
        self, R1: ArrayLike, R2: ArrayLike, conditions: tuple[int, int] = (0, 1)
    ) -> pd.DataFrame:
        """Return the one-to-one pairing of rows with the smallest total statistic.

        Columns: object, candidate, statistic and probability, as for ``candidates``. Every row of
        the shorter table gets a candidate; the probability says how reliable it is.

        Examples
        --------
        >>> data = jofc.experiments.gaussian(n=100, m=10, random_state=0)
        >>> pairs = jofc.MatchTest().fit(data.train).assign(*data.matched)
        >>> confident = pairs[pairs.probability > 0.9]
        >>> set(confident.object == confident.candidate)
        {True}
        """
        table = self._compute_pairwise_table(R1, R2, conditions)
        rows, columns = linear_sum_assignment(table)
        return self._describe_pairs(table, rows, columns, conditions)

    def _check_parameters(self, y: object) -> None:
        """Raise ``ValueError`` if ``y`` is given, or if a constructor parameter is invalid."""
        if y is not None:
            raise ValueError(
                f"y must be None; got {type(y).__name__}. To hold related objects out together, "
                "pass groups= by keyword: fit(Ds, groups=...)."
            )
        check_statistic(self.statistic, "auto")
        check_count("n_folds", self.n_folds, 2)
        check_random_state(self.random_state)

    def _check_training_matrices(self, Ds: Sequence[ArrayLike]) -> Conditions:
        """Validate and align ``Ds``, which must have enough objects for ``n_folds`` folds."""
        conditions = check_paired_conditions(Ds)
        min_objects = max(MIN_TRAINING_OBJECTS, 2 * self.n_folds)
        if conditions.n < min_objects:
            raise ValueError(
                f"Holding objects out in {self.n_folds} folds needs at least {min_objects} "
                f"training pairs, and a test at level 0.05 needs {MIN_TEST_GROUPS}; "
                f"there are {conditions.n}."
            )
        for matrix in conditions:
            check_embeddable(matrix, 1)
        return conditions

    def _impute_if_nearly_complete(self, conditions: Conditions) -> Conditions:
        """Impute a few missing pairs, so that "auto" can try the methods that accept none."""
        if not isinstance(self.method, str) or self.allow_missing:
            return conditions
        missing_fraction = max(
            D.n_missing_pairs / (D.n_missing_pairs + D.n_observed_pairs) for D in conditions
        )
        if 0 < missing_fraction <= MAX_IMPUTED_FRACTION:
            return replace(conditions, matrices=tuple(map(impute_missing, conditions)))
        return conditions

    def _fit_groups(
        self, conditions: Conditions, groups: Any, new: Sequence[ArrayLike] | None
    ) -> np.ndarray:
        """Return each object's group ID, and fit the covariate-shift test to those groups.

        Raises ``ValueError`` if the ``new`` tables fail that test.
        """
        tables = {} if new is None else self._check_tables(new)
        new_statistics = self._compute_shift_statistics(tables)
        if groups is None:
            group_ids = infer_groups(conditions, new_statistics)
        else:
            group_ids = encode_groups(groups, conditions)
        self._shift_test = CovariateShiftTest(conditions, group_ids)
        if new is None:
            return group_ids

        shifted_conditions = self._shift_test.find_shifted_conditions(new_statistics)
        if shifted_conditions:
            names = " and ".join(tables[k].name for k in shifted_conditions)
            grouping = "any grouping" if groups is None else "the given groups"
            raise ValueError(
                f"The new objects are unlike the training ones. The rows of {names} lie farther "
                f"out than held-out objects do, in {grouping}, so true matches would be rejected. "
                "Are they from another batch or population?"
            )
        return group_ids

    def _get_search_options(self) -> SearchOptions:
        """Return the parameters that control the search."""
        return SearchOptions(
            method=self.method,
            statistic=self.statistic,
            allow_missing=self.allow_missing,
            n_folds=self.n_folds,
            progress=self.progress,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
        )

    def _fit_null(
        self, search: CandidateSearch, group_ids: np.ndarray, groups_inferred: bool
    ) -> None:
        """Set the null distribution, the ROC curve and the AUC from the held-out statistics."""
        held_out = search.compute_tuple_statistics()
        matched = held_out.matched * self._scale
        unmatched = held_out.unmatched * self._scale
        self._null = build_null(matched, search.held_out_indices, group_ids, groups_inferred)
        self.null_ = self._null.statistics
        self.roc_ = roc(matched, unmatched)
        self.auc_, self.auc_interval_ = estimate_auc(matched, unmatched, self._null.n_independent)

        pairs = list_condition_pairs(len(self._training))
        self._held_out_by_pair = {pair: search.compute_pair_statistics(pair) for pair in pairs}

    def _warn_if_uninformative(self) -> None:
        """Warn if the interval of the held-out AUC reaches down to 0.5."""
        low, high = self.auc_interval_
        if low <= 0.5:
            warn(
                f"Held-out AUC is {self.auc_:.2f} (95% interval {low:.2f} to {high:.2f}), no "
                "better than chance. This test cannot tell matches from non-matches, so a large "
                "p-value is no sign of a match.",
                stacklevel=3,
            )

    def _check_tables(self, Rs: Sequence[ArrayLike]) -> dict[int, Rows]:
        """Validate a table of new rows for every condition, and return them by condition."""
        tables = check_table_list(Rs, "Rs", len(self._training))
        return {k: self._training.check_new_rows(k, R) for k, R in enumerate(tables)}

    def _check_table_pair(
        self, R1: ArrayLike, R2: ArrayLike, conditions: tuple[int, int]
    ) -> dict[int, Rows]:
        """Validate the tables of two ``conditions``, and return them by condition, in order."""
        check_is_fitted(self)
        pairs = list(self._held_out_by_pair)
        reversed_pairs = [pair[::-1] for pair in pairs]
        check_option("conditions", tuple(conditions), pairs + reversed_pairs)
        k, h = conditions
        return {k: self._training.check_new_rows(k, R1), h: self._training.check_new_rows(h, R2)}

    def _compute_shift_statistics(self, tables: dict[int, Rows]) -> ShiftStatisticsByCondition:
        """Return the covariate-shift statistics of a sample of the rows of each table."""
        return {
            k: compute_shift_statistics(self._training.sample_rows(k, rows))
            for k, rows in tables.items()
        }

    def _check_covariate_shift(self, tables: dict[int, Rows]) -> None:
        """Raise ``ValueError`` if the rows of any table fail the covariate-shift test."""
        new_statistics = self._compute_shift_statistics(tables)
        shifted_conditions = self._shift_test.find_shifted_conditions(new_statistics)
        if shifted_conditions:
            names = " and ".join(tables[k].name for k in shifted_conditions)
            raise ValueError(
                f"The rows of {names} lie farther from the training objects than the held-out "
                "ones did, so true matches would be rejected. If the training objects are "
                "repeats, families or a series, fit again with new= set to the new tables, or say "
                "who is related with groups=."
            )

    def _compute_pairwise_table(
        self, R1: ArrayLike, R2: ArrayLike, conditions: tuple[int, int]
    ) -> pd.DataFrame:
        """Return ``pairwise`` for the observed rows, after checking them for covariate shift."""
        tables = self._check_table_pair(R1, R2, conditions)
        self._check_covariate_shift(tables)
        first, second = tables.values()
        table = pd.DataFrame(self.pairwise(first, second, conditions))
        return table.loc[first.is_observed, second.is_observed]

    def _describe_pairs(
        self,
        table: pd.DataFrame,
        rows: np.ndarray,
        columns: np.ndarray,
        conditions: tuple[int, int],
    ) -> pd.DataFrame:
        """Return the labels, statistic and partner probability of these entries of ``table``."""
        statistics = table.to_numpy()
        held_out = self._held_out_by_pair[min(conditions), max(conditions)]
        calibration = Calibration.fit(held_out.matched, held_out.unmatched)
        shrinkage = 1 - (FULL_SHRINKAGE_OBJECTS / self.n_features_in_) ** 2
        log_ratios = shrinkage * calibration.compute_log_ratios(statistics / self._scale)
        probabilities = compute_partner_probabilities(normalize_log_ratios(log_ratios))
        return pd.DataFrame(
            {
                "object": table.index[rows],
                "candidate": table.columns[columns],
                "statistic": statistics[rows, columns],
                "probability": probabilities[rows, columns],
            }
        )

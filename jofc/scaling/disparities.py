"""Disparities for the interval and ordinal levels: regressions of distance on dissimilarity.

Each regression writes its fitted values to its ``target``. They are scaled so that their weighted
sum of squares is ``total``, that of the dissimilarities delta. Without this constraint, stress
would be minimised by collapsing the configuration to a point.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from jofc._numerics.stress import EMPTY_ARRAY, Target

INITIAL_BLOCK_SIZE = 256  # pairs in each block before the first isotonic regression
CONSTANT_DELTA_RTOL = 1e-12  # delta is constant if its centred sum of squares / total is below this


class DisparityCurve(NamedTuple):
    """A piecewise linear function from dissimilarity to disparity, for new objects."""

    knots: np.ndarray  # increasing dissimilarities
    disparities: np.ndarray  # the value at each knot

    def evaluate(self, delta: np.ndarray) -> np.ndarray:
        """Return the disparities for ``delta``, extrapolating the last segment. 0 maps to 0."""
        knots, disparities = self
        last_slope = (disparities[-1] - disparities[-2]) / (knots[-1] - knots[-2])
        values = np.interp(delta, knots, disparities)
        values += last_slope * np.maximum(delta - knots[-1], 0)
        return np.where(delta == 0, 0, values)


class _PooledRuns(NamedTuple):
    """Values pooled over each run of tied dissimilarities."""

    means: np.ndarray  # weighted
    weights: np.ndarray  # summed
    ends: np.ndarray  # exclusive


class AffineDisparities:
    """The interval level: ``intercept + slope * delta`` by least squares, with slope >= 0."""

    def __init__(self, data: Target, total: float) -> None:
        """Compute the moments of the dissimilarities. ``refit`` modifies ``data`` in place."""
        self.target = data
        self.total = total
        row_sums = data.compute_row_sums(skip_diagonal=True)  # each pair is in two rows
        self.weight_sum = row_sums.weight.sum() / 2
        self.mean_delta = row_sums.delta.sum() / 2 / self.weight_sum
        self.centred_square_sum = total - self.weight_sum * self.mean_delta**2
        self.has_variance = self.centred_square_sum > CONSTANT_DELTA_RTOL * total

    def refit(self, points: np.ndarray) -> None:
        """Regress the distances between ``points`` on delta, and update ``target``."""
        moments = self.target.compute_moments(points)
        slope = 0.0
        if self.has_variance:
            centred_product = moments.product - self.mean_delta * moments.distance
            slope = max(centred_product / self.centred_square_sum, 0)
        mean_distance = moments.distance / self.weight_sum
        square_sum = self.weight_sum * mean_distance**2 + slope**2 * self.centred_square_sum
        normalization = np.sqrt(self.total / square_sum)
        self.target.intercept = normalization * (mean_distance - slope * self.mean_delta)
        self.target.slope = normalization * slope

    def compute_curve(self) -> DisparityCurve:
        """Return the fitted line, or the identity if all dissimilarities are equal."""
        knots = np.array([0.0, 1.0])
        if not self.has_variance:
            return DisparityCurve(knots, knots)
        return DisparityCurve(knots, self.target.intercept + self.target.slope * knots)


class IsotonicDisparities:
    """The ordinal level: isotonic regression over the observed pairs, sorted by delta.

    `jofc._numerics.ordinal` defines packed pairs, runs and blocks. It is imported only on use,
    because its kernels take seconds to compile.
    """

    def __init__(self, data: Target, total: float, ties: str) -> None:
        """Sort the observed pairs of ``data`` by dissimilarity, and find the ties."""
        from jofc._numerics import ordinal

        n = len(data.values)
        self.total = total
        self.ties = ties
        self.scale = data.scale
        self.index_bits = n.bit_length()

        weights = EMPTY_ARRAY if data.weights is None else data.weights
        pairs, values = ordinal.list_observed_pairs(data.values, weights, self.index_bits)
        order = np.argsort(values)
        self.pairs = pairs[order]
        self.sorted_values = values[order]
        self.distances = values  # reused as the buffer that refit overwrites

        self.is_run_end = np.r_[self.sorted_values[1:] != self.sorted_values[:-1], True]
        is_run_start = np.roll(self.is_run_end, 1)
        self.tied_indices = np.flatnonzero(~(is_run_start & self.is_run_end))
        self.tied_run_ends = np.flatnonzero(self.is_run_end[self.tied_indices]) + 1
        self.has_ties = len(self.tied_indices) > 0

        self.target = Target(np.full((n, n), np.nan), 1.0, data.weights)
        self.pair_weights = self._gather_pair_weights()
        # The blocks of the last fit. They speed up the next fit, but do not affect its result.
        n_pairs = len(pairs)
        self.block_ends = np.r_[INITIAL_BLOCK_SIZE:n_pairs:INITIAL_BLOCK_SIZE, n_pairs]
        self.block_values = np.zeros(len(self.block_ends))

    def refit(self, points: np.ndarray) -> None:
        """Regress the distances between ``points`` on delta, and update ``target``."""
        from jofc._numerics import ordinal

        points = np.ascontiguousarray(points)
        if self.has_ties and self.ties == "primary":  # tied pairs may take any order
            are_all_tied = len(self.tied_indices) == len(self.pairs)
            indexer = slice(None) if are_all_tied else self.tied_indices  # a slice avoids a copy
            tied_pairs = self.pairs[indexer]
            ordinal.sort_runs(points, tied_pairs, self.index_bits, self.tied_run_ends)
            self.pairs[indexer] = tied_pairs
            self.pair_weights = self._gather_pair_weights()

        ordinal.compute_pair_distances(points, self.pairs, self.index_bits, self.distances)
        if self.has_ties and self.ties == "secondary":  # tied pairs share one disparity
            means, weights, ends = self._pool_runs(self.distances)
        else:
            means, weights, ends = ordinal.pool_by_chords(
                self.distances, self.pair_weights, self.block_ends
            )

        regression = isotonic_regression(means, weights=weights)
        block_means = regression.x[regression.blocks[:-1]]
        normalization = np.sqrt(self.total / (regression.weights @ block_means**2))
        self.block_values = block_means * normalization
        self.block_ends = ends[regression.blocks[1:] - 1]
        ordinal.scatter_block_values(
            self.block_values, self.block_ends, self.pairs, self.index_bits, self.target.values
        )

    def compute_curve(self) -> DisparityCurve:
        """Return the curve that interpolates the disparities of the last fit."""
        if self.has_ties:
            block_sizes = np.diff(self.block_ends, prepend=0)
            disparities, _, ends = self._pool_runs(np.repeat(self.block_values, block_sizes))
        else:  # take the first and the last pair of each block
            ends = np.unique(np.r_[1, self.block_ends[:-1] + 1, self.block_ends])
            disparities = self.block_values[self.block_ends.searchsorted(ends)]
        delta = self.sorted_values[ends - 1] * self.scale

        is_knot = np.ones(len(delta), dtype=bool)
        is_knot[1:-1] = disparities[2:] > disparities[:-2]  # not inside a constant segment
        is_knot &= delta > 0
        # Outside the range of the training data, disparities are proportional to dissimilarities.
        return DisparityCurve(
            knots=np.r_[0, delta[is_knot], 2 * delta[-1]],
            disparities=np.r_[0, disparities[is_knot], 2 * disparities[-1]],
        )

    def _gather_pair_weights(self) -> np.ndarray:
        """Return the weights in the order of ``pairs``, or an empty array for unit weights."""
        if self.target.weights is None:
            return np.zeros(0)
        rows, columns = np.divmod(self.pairs, 2**self.index_bits)
        return self.target.weights[rows, columns]

    def _pool_runs(self, values: np.ndarray) -> _PooledRuns:
        """Return the weighted mean of ``values`` over each run of tied dissimilarities."""
        ends = np.flatnonzero(self.is_run_end) + 1
        starts = np.r_[0, ends[:-1]]
        if len(self.pair_weights):
            weights = np.add.reduceat(self.pair_weights, starts)
            sums = np.add.reduceat(self.pair_weights * values, starts)
        else:
            weights = ends - starts
            sums = np.add.reduceat(values, starts)
        return _PooledRuns(sums / weights, weights, ends)

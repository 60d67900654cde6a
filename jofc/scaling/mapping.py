"""The out-of-sample mapping of a fitted MDS estimator."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from jofc.inputs.matrix import Matrix
from jofc.scaling.classical import make_anchors
from jofc.scaling.stress import COINCIDENCE_ATOL, Stress

RIDGE_ALPHAS = np.logspace(-6, 2, 17)


class OutOfSampleMapping:
    """Maps the dissimilarities from new objects to the training objects to coordinates."""

    def __init__(self, matrix: Matrix, points: np.ndarray, stress: Stress, placement: str) -> None:
        """Store what ``transform`` needs from a fit, given its ``points`` at unit scale."""
        self.unit = matrix.rms
        self.q = stress.q
        self.disparity_curve = stress.regression.compute_curve() if stress.regression else None
        self.anchors = make_anchors(matrix, points, is_transformed=self.disparity_curve is not None)
        self.linear_model = None
        if placement == "linear":
            self.linear_model = self._fit_linear_model(matrix, points)

    def transform(self, rows: np.ndarray) -> np.ndarray:
        """Return the coordinates for (m, n) dissimilarities, both in the units of the fit."""
        if self.linear_model is None:
            return self._place_by_stress(rows) * self.unit
        features = _make_features(self._to_disparities(np.nan_to_num(rows)) / self.unit)
        points = self.linear_model.predict(features).reshape(len(rows), -1)
        # The linear model would amplify any imputation error, so incomplete rows minimise stress.
        is_incomplete = np.isnan(rows).any(axis=1)
        if is_incomplete.any():
            points[is_incomplete] = self._place_by_stress(rows[is_incomplete])
        return points * self.unit

    def _fit_linear_model(self, matrix: Matrix, points: np.ndarray) -> Any:
        """Return a ridge regression of ``points`` on the disparities and their squares."""
        from sklearn.linear_model import RidgeCV  # slow to import, and seldom needed

        # Each step rebinds `table`, which frees the previous n by n array.
        table = self._to_disparities(matrix.values) / self.unit
        table = np.where(np.isnan(table), cdist(points, points), table)
        table = _make_features(table)
        return RidgeCV(alphas=RIDGE_ALPHAS).fit(table, points)

    def _place_by_stress(self, rows: np.ndarray) -> np.ndarray:
        """Return the coordinates, at unit scale, that minimise the weighted stress of each row."""
        disparities = self._to_disparities(rows)
        if not self.q:
            return self.anchors.place(disparities)
        delta = np.nan_to_num(rows / self.unit, nan=1.0)
        weights = np.maximum(delta, COINCIDENCE_ATOL) ** self.q
        points = self.anchors.place(disparities, weights)
        if self.q < 0:  # as in the fit, coincident objects share one point
            is_coincident = delta.min(axis=1) < COINCIDENCE_ATOL
            nearest_indices = delta[is_coincident].argmin(axis=1)
            points[is_coincident] = self.anchors.points[nearest_indices]
        return points

    def _to_disparities(self, rows: np.ndarray) -> np.ndarray:
        """Convert dissimilarities to disparities, both in the units of the training matrix."""
        if self.disparity_curve is None:
            return rows
        return self.disparity_curve.evaluate(rows / self.unit) * self.unit


def _make_features(rows: np.ndarray) -> np.ndarray:
    """Return ``rows`` and their squares, side by side.

    Coordinates are linear in the squares for Euclidean data. The first powers fit other data.
    """
    return np.hstack([rows, rows**2])

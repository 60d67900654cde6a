"""The ways to score each record of one assay against each record of another.

To add one, write a class that follows `Score`, and list it in `SCORES`.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from jofc._numerics.threads import starmap_threads
from jofc.joint.kernels import make_averaging_matrix
from jofc.partners.audit.assays import Assay, AssayPair
from jofc.partners.audit.batches import remove_batch_means
from jofc.partners.audit.smoother import HatMatrixScore, KernelSmoother

KERNEL_GAMMAS = (None, 2.0)  # the linear kernel, and an exponential one for curved relations
HAT_RIDGES = (0.1, 3.0)
EPSILON = 1e-9  # keeps a divisor positive


class Score(Protocol):
    """Tables with a row for each record of the first assay, and a column for each of the second."""

    def __init__(self, pair: AssayPair) -> None:
        """Compute whatever does not depend on the pairing."""

    def compute_tables(self, P: csr_array) -> list[np.ndarray]:
        """Return tables in which large means the same object; none, if the score does not apply.

        ``P`` holds the weight of each pair that is believed to be one object. The score of a pair
        must not gain from that pair's own entry, or a wrong label would confirm itself.
        """
        ...


class DissimilarityScore:
    """Whether two records are predicted by the same other objects, from the dissimilarities."""

    def __init__(self, pair: AssayPair) -> None:
        """Compute the hat matrices of each kernel and ridge."""
        matrices = (pair.first.dissimilarities, pair.second.dissimilarities)
        self._hat_scores = _make_hat_scores(pair, matrices)

    def compute_tables(self, P: csr_array) -> list[np.ndarray]:
        """Return a table for each kernel and ridge."""
        return _apply_hat_scores(self._hat_scores, P)


class MagnitudeScore:
    """Like `DissimilarityScore`, on unscaled measurements, so strong features and blanks count."""

    def __init__(self, pair: AssayPair) -> None:
        """Compute the hat matrices, if either assay has measurements."""
        assays = (pair.first, pair.second)
        matrices = [
            assay.dissimilarities
            if assay.magnitude_distances is None
            else assay.magnitude_distances
            for assay in assays
        ]
        has_magnitudes = any(assay.magnitude_distances is not None for assay in assays)
        self._hat_scores = _make_hat_scores(pair, matrices) if has_magnitudes else []

    def compute_tables(self, P: csr_array) -> list[np.ndarray]:
        """Return a table for each kernel and ridge."""
        return _apply_hat_scores(self._hat_scores, P)


class SharedFeatureScore:
    """The correlation of two records over the features that have the same name in both assays.

    Attributes
    ----------
    correlations : array or None
        The plain table, which uses no label. None if the assays share no feature.
    """

    def __init__(self, pair: AssayPair) -> None:
        """Centre the shared features within each batch, and scale each record to length 1."""
        self._pair = pair
        names = pair.shared_features
        self._x, self._y = (_centre_scores(assay, names) for assay in (pair.first, pair.second))
        self.correlations = self._x @ self._y.T if len(names) else None

    def compute_tables(self, P: csr_array) -> list[np.ndarray]:
        """Return the plain table, and one that weighs each feature by its own correlation.

        For records i and j, that correlation is summed over the pairs of ``P`` that hold neither,
        and the pair that their present partners would then form.
        """
        if self.correlations is None:
            return []
        x = self._x
        y = self._y
        row_products = x * (P @ y)  # each record's term in the features' correlations
        column_products = y * (P.T @ x)
        feature_weights = row_products.sum(axis=0)
        weighted = (x * (feature_weights - row_products)) @ y.T
        weighted -= x @ (y * column_products).T
        weighted += row_products @ column_products.T
        # Centring leaves a small offset within each batch, which would favour its labels.
        _subtract_block_means(weighted, self._pair.first.batch, self._pair.second.batch)
        return [self.correlations.copy(), weighted]


SCORES: tuple[type[Score], ...] = (DissimilarityScore, MagnitudeScore, SharedFeatureScore)


def _make_hat_scores(pair: AssayPair, matrices: Sequence[np.ndarray]) -> list[HatMatrixScore]:
    """Return a score for each kernel and ridge, from a matrix of distances for each assay."""
    jobs = [
        (D[:, : pair.n_anchors], assay)
        for D, assay in zip(matrices, (pair.first, pair.second), strict=True)
    ]
    first_hats, second_hats = starmap_threads(_compute_hat_matrices, jobs)
    return list(map(HatMatrixScore, first_hats, second_hats, strict=True))


def _compute_hat_matrices(D: np.ndarray, assay: Assay) -> list[np.ndarray]:
    """Return the row-normalised hat matrices for the (n, m) distances ``D`` to the anchors."""
    _, batch = np.unique(assay.batch, return_inverse=True)
    if batch.any():
        D = remove_batch_means(D, batch)
    row_means = D.mean(axis=1) + EPSILON  # a noisy record is far from all the others
    D = D / np.sqrt(row_means[:, None] * row_means[: D.shape[1]])
    smoothers = (KernelSmoother(D, gamma, batch) for gamma in KERNEL_GAMMAS)
    return [
        _remove_twin_weights(smoother.compute_normalized_hat_matrix(ridge), assay)
        for smoother in smoothers
        for ridge in HAT_RIDGES
    ]


def _remove_twin_weights(H: np.ndarray, assay: Assay) -> np.ndarray:
    """Describe each record that has a twin by the other anchors alone, in place; return ``H``.

    A twin would take nearly all the weight, and it has no counterpart in the other assay.
    """
    anchor_objects = assay.objects[: H.shape[1]]
    for record in np.flatnonzero(np.isin(assay.twins, anchor_objects)):
        is_other = ~np.isin(anchor_objects, [assay.objects[record], assay.twins[record]])
        weights = np.where(is_other, H[record] - H[record, is_other].mean(), 0)
        H[record] = weights / (np.linalg.norm(weights) + EPSILON)
    return H


def _apply_hat_scores(hat_scores: list[HatMatrixScore], P: csr_array) -> list[np.ndarray]:
    """Return the table of each score, given the pairs of ``P`` among the anchors."""
    if not hat_scores:
        return []
    n_anchors = hat_scores[0].A.shape[1]
    anchor_pairing = P[:n_anchors, :n_anchors]
    return starmap_threads(
        HatMatrixScore.__call__, [(score, anchor_pairing) for score in hat_scores]
    )


def _centre_scores(assay: Assay, names: Sequence[str]) -> np.ndarray:
    """Return the scores of these features, centred within each batch, in rows of length 1."""
    scores = assay.feature_scores[names].to_numpy(np.float32)
    _, batch = np.unique(assay.batch, return_inverse=True)
    centred = scores - (make_averaging_matrix(batch).T @ scores)[batch]
    return centred / (np.linalg.norm(centred, axis=1, keepdims=True) + EPSILON)


def _subtract_block_means(
    table: np.ndarray, row_batch: np.ndarray, column_batch: np.ndarray
) -> None:
    """Subtract from ``table``, in place, its mean in each block of a row and a column batch."""
    _, rows = np.unique(row_batch, return_inverse=True)
    _, columns = np.unique(column_batch, return_inverse=True)
    block_means = make_averaging_matrix(rows).T @ table @ make_averaging_matrix(columns)
    table -= block_means[rows][:, columns]

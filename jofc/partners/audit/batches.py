"""Batches such as plates: removing their offsets, and inferring them where they are not given.

A plate goes with the label and not with the tube, so it makes two records agree under a wrong
label too.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.linalg import eigh

from jofc.joint.kernels import make_averaging_matrix
from jofc.partners.audit.assays import MIN_SHARED_OBJECTS, AssayPair, pair_assays
from jofc.partners.audit.smoother import KernelSmoother

CLUSTERING_RIDGE = 1.0
N_CLUSTER_COUNTS = 16  # numbers of clusters that are tried, evenly spaced on a log scale
MAX_REASSIGNMENTS = 10
DISAGREEMENT_PENALTY = 15
MAX_CONFUSION_RATE = 0.03


class Clustering(NamedTuple):
    """Clusters of the anchors, and how well each assay alone predicts them."""

    clusters: np.ndarray
    disagreement: float  # the fraction of the anchors that the assays put in different clusters

    @property
    def n_clusters(self) -> int:
        """The number of clusters."""
        return int(self.clusters.max()) + 1

    @property
    def merit(self) -> float:
        """A score that rises with the number of clusters, and falls with the disagreement."""
        return math.log(self.n_clusters) - DISAGREEMENT_PENALTY * self.disagreement

    @property
    def is_well_separated(self) -> bool:
        """Whether a record is seldom confused with any one of the other clusters."""
        return self.disagreement < MAX_CONFUSION_RATE * (self.n_clusters - 1)


def remove_batch_means(D: np.ndarray, batch: np.ndarray) -> np.ndarray:
    """Return the (n, m) distances to the anchors once each batch's centre is at the origin."""
    m = D.shape[1]
    anchor_batch = batch[:m]
    averaging = make_averaging_matrix(anchor_batch)
    # Mean squared distances from each record to each batch, and between batches.
    to_batches = D**2 @ averaging
    between_batches = averaging.T @ to_batches[:m]
    squared_norms = to_batches[np.arange(len(D)), batch] - between_batches[batch, batch] / 2
    doubled_products = to_batches[:, anchor_batch] + to_batches[:m, batch].T
    doubled_products -= between_batches[batch][:, anchor_batch]
    doubled_products -= D**2
    return np.sqrt(np.maximum(squared_norms[:, None] + squared_norms[:m] - doubled_products, 0))


def infer_batches(pair: AssayPair) -> AssayPair | None:
    """Return ``pair`` with clusters as its batches, if each assay alone can tell them apart.

    More clusters than each has members are taken for repeat samples, which are real evidence.
    """
    if pair.n_shared < MIN_SHARED_OBJECTS:
        return None
    m = pair.n_anchors
    max_clusters = math.ceil(m**0.5)
    smoothers = (
        KernelSmoother(assay.dissimilarities[:, :m], None) for assay in (pair.first, pair.second)
    )
    A, B = (smoother.compute_normalized_hat_matrix(CLUSTERING_RIDGE) for smoother in smoothers)
    clustering = _find_best_clustering(A[:m], B[:m], max_clusters)
    if not clustering.is_well_separated or clustering.n_clusters > max_clusters:
        return None

    n = pair.n_shared
    averaging = make_averaging_matrix(clustering.clusters)
    first_votes = A @ averaging
    second_votes = B @ averaging
    shared_batch = (first_votes[:n] + second_votes[:n]).argmax(axis=1)
    first = replace(pair.first, batch=np.r_[shared_batch, first_votes[n:].argmax(axis=1)])
    second = replace(pair.second, batch=np.r_[shared_batch, second_votes[n:].argmax(axis=1)])
    return pair_assays(first, second)


def _find_best_clustering(A: np.ndarray, B: np.ndarray, max_clusters: int) -> Clustering:
    """Return the best of Ward's clusterings on the leading directions of two hat matrices."""
    n_directions = math.ceil(1.5 * max_clusters)
    directions = [eigh(H + H.T, driver="evd")[1][:, -n_directions:] for H in (A, B)]
    tree = ward(np.hstack(directions))
    counts = np.unique(np.geomspace(2, 2 * max_clusters, N_CLUSTER_COUNTS).round().astype(int))
    clusterings = [
        _refine_clusters(fcluster(tree, count, "maxclust") - 1, A, B) for count in counts
    ]
    return max(clusterings, key=lambda clustering: clustering.merit)


def _refine_clusters(clusters: np.ndarray, A: np.ndarray, B: np.ndarray) -> Clustering:
    """Move each record to the cluster that its predictors are in, and rate the result."""
    for _ in range(MAX_REASSIGNMENTS):
        averaging = make_averaging_matrix(clusters)
        first_votes = A @ averaging
        second_votes = B @ averaging
        previous_clusters = clusters
        _, clusters = np.unique((first_votes + second_votes).argmax(axis=1), return_inverse=True)
        if (clusters == previous_clusters).all():
            break
    disagreement = np.mean(first_votes.argmax(axis=1) != second_votes.argmax(axis=1))
    return Clustering(clusters, float(disagreement))

"""Group the training objects so that a held-out group resembles new objects.

A held-out object whose twin stays in the fit is embedded far better than a new object would be.
The training matrices reveal only the closest relatives, since repeats look like clusters that new
objects share. The distances from new rows to the training objects distinguish the two cases.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from jofc._numerics.summaries import get_even_indices
from jofc.inputs.conditions import Conditions, check_groups
from jofc.inputs.labels import align_labels
from jofc.matching.covariate_shift import Z_REJECT, CovariateShiftTest, ShiftStatisticsByCondition

MIN_TEST_GROUPS = 19  # groups that a test at level 0.05 needs
MIN_CUT_GROUPS = 8  # the dendrogram is never cut into fewer groups
MIN_CLUSTER_SIZE_LIMIT = 8  # a tight cluster may have this many objects, however small n is
N_CANDIDATE_CUTS = 30  # the cuts with the largest gaps are tried
TIGHT_CLUSTER_ALPHA = 0.05  # significance level of a cluster, if every object has a relative
Z_REGROUP = 1.5  # isolation z-score above which new rows change the groups
# A cut aims at a z-score of -Z_OFFSET: held-out objects that lie too far out only cost power,
# whereas those that lie too near invalidate the test.
Z_OFFSET = 0.5
MIN_HEIGHT = 1e-9  # replaces a height, or a difference of heights, of zero
MAX_INTRINSIC_DIMENSION = 10  # real data has fewer dimensions locally than overall
MAX_SAMPLED_DISTANCES = 10_000  # for the estimate of the intrinsic dimension


class Dendrogram:
    """Average-linkage clustering of the sum of the conditions, each divided by its mean.

    Nodes are numbered as in SciPy: the n objects, then the clusters in the order of their merging.
    ``heights``, ``sizes`` and ``parents`` have an entry for each node. The root is its own parent.
    """

    def __init__(self, conditions: Conditions) -> None:
        """Cluster the objects of ``conditions``."""
        n = conditions.n
        distances = _sum_normalized_distances(conditions)
        merges = linkage(distances, "average")
        self.n = n
        self.intrinsic_dimension = _estimate_intrinsic_dimension(distances)
        self.heights = np.r_[np.zeros(n), merges[:, 2]]
        self.sizes = np.r_[np.ones(n), merges[:, 3]]

        self.n_nodes = 2 * n - 1
        root = self.n_nodes - 1
        children = merges[:, :2].astype(int)
        self.parents = np.full(self.n_nodes, root)
        self.parents[children] = np.arange(n, self.n_nodes)[:, None]

    def find_tight_clusters(self) -> np.ndarray:
        """Return group IDs from the largest clusters that are far tighter than their parents.

        If a cluster has height h and its parent H, an unrelated object would come as near as its
        members with a probability of about (h / H) ** d, in d dimensions. That must be under
        TIGHT_CLUSTER_ALPHA * s ** 2, where s is the fraction of the objects in such clusters: as
        with a false discovery rate, isolated discoveries need stronger evidence. A cluster too
        large for MIN_TEST_GROUPS of its size is an ordinary cluster, not a group of relatives.
        """
        height_ratios = self.heights / np.maximum(self.heights[self.parents], MIN_HEIGHT)
        pvalues = height_ratios**self.intrinsic_dimension
        max_size = max(MIN_CLUSTER_SIZE_LIMIT, self.n / MIN_TEST_GROUPS)
        is_eligible = self._get_stable_mask() & (self.sizes <= max_size)

        assumed_fraction = 1.0  # s, which is lowered until it reaches a fixed point
        while True:
            is_significant = pvalues < TIGHT_CLUSTER_ALPHA * assumed_fraction**2
            group_ids = self._assign_groups(is_eligible & is_significant)
            grouped_fraction = np.mean(np.bincount(group_ids)[group_ids] > 1)
            if grouped_fraction >= assumed_fraction:
                return group_ids
            assumed_fraction = grouped_fraction

    def cut_into_groups(self, n_groups: int) -> np.ndarray:
        """Return the group IDs from cutting the dendrogram into ``n_groups`` clusters."""
        first_node_above_cut = 2 * self.n - n_groups
        return self._assign_groups(np.arange(self.n_nodes) < first_node_above_cut)

    def compute_gap(self, n_groups: int) -> float:
        """Return the height difference across the cut into ``n_groups``, times ``n_groups``.

        The factor offsets the growth of those differences as the groups get fewer.
        """
        first_node_above_cut = 2 * self.n - n_groups
        difference = self.heights[first_node_above_cut] - self.heights[first_node_above_cut - 1]
        return n_groups * (difference + MIN_HEIGHT)

    def _get_stable_mask(self) -> np.ndarray:
        """Return which nodes have a greater stability (size times lifetime) than their children.

        The union of two adjacent tight clusters does not.
        """
        lifetimes = self.heights[self.parents] - self.heights
        stabilities = np.where(self.sizes > 1, self.sizes * lifetimes, 0)
        child_stabilities = np.bincount(self.parents, weights=stabilities, minlength=self.n_nodes)
        return stabilities > child_stabilities

    def _assign_groups(self, is_selected: np.ndarray) -> np.ndarray:
        """Return group IDs by each object's highest selected ancestor; without one, it is alone."""
        parents = self.parents.tolist()
        group_nodes = [-1] * self.n_nodes  # -1 for a node that is in no group
        for node in reversed(range(self.n_nodes - 1)):  # parents before children, without the root
            parent_group = group_nodes[parents[node]]
            starts_group = parent_group < 0 and (is_selected[node] or node < self.n)
            group_nodes[node] = node if starts_group else parent_group
        group_ids, _ = pd.factorize(np.array(group_nodes[: self.n]))
        return group_ids


def infer_groups(conditions: Conditions, new_statistics: ShiftStatisticsByCondition) -> np.ndarray:
    """Return a group ID for each training object, by clustering related objects.

    The groups are the tight clusters, unless ``new_statistics`` shows that held-out objects would
    then be more or less isolated than the new rows. They are then chosen by nearest-neighbour
    distance matching (Mila et al., 2022). A cut of the dendrogram is scored by its gap, times the
    normal likelihood of the new rows' isolation z-score.
    """
    dendrogram = Dendrogram(conditions)
    tight_clusters = dendrogram.find_tight_clusters()
    if not new_statistics:
        return tight_clusters

    def compute_z(group_ids: np.ndarray) -> float:
        """Return the new rows' isolation z-score when these groups are held out."""
        return CovariateShiftTest(conditions, group_ids).compute_isolation_z(new_statistics)

    n = conditions.n
    singletons = np.arange(n)
    ungrouped_test = CovariateShiftTest(conditions, singletons)
    ungrouped_z = ungrouped_test.compute_isolation_z(new_statistics)
    if ungrouped_z <= Z_REGROUP:  # keep the tight clusters, unless the new objects share them
        return tight_clusters if compute_z(tight_clusters) > -Z_REGROUP else singletons

    # A cut into few groups needs strong evidence. A few rows can be outliers at random, and a batch
    # that is shifted in one condition would go undetected among a handful of groups.
    is_isolated_in_every_condition = all(
        ungrouped_test.compute_isolation_z({k: statistics}) > Z_REGROUP
        for k, statistics in new_statistics.items()
    )
    if is_isolated_in_every_condition and ungrouped_z > Z_REJECT:
        min_groups = MIN_CUT_GROUPS
    else:
        min_groups = min(max(n // 4, MIN_TEST_GROUPS), n - 1)

    counts_by_gap = sorted(range(min_groups, n), key=dendrogram.compute_gap)
    group_counts = counts_by_gap[-N_CANDIDATE_CUTS:]
    z_scores = np.array([compute_z(dendrogram.cut_into_groups(count)) for count in group_counts])
    log_gaps = np.log([dendrogram.compute_gap(count) for count in group_counts])
    log_scores = log_gaps - (z_scores + Z_OFFSET) ** 2 / 2
    return dendrogram.cut_into_groups(group_counts[log_scores.argmax()])


def encode_groups(groups: Any, conditions: Conditions) -> np.ndarray:
    """Return each object's group ID from the user's ``groups``.

    A Series or mapping is aligned by label, and a list follows the original order of D1.
    """
    labels = conditions[0].names
    original_labels = conditions.original_labels[0]
    indexer = align_labels(original_labels, labels, "D1", "the objects")
    is_reordered = not isinstance(indexer, slice)
    return check_groups(groups, original_labels if is_reordered else labels, "groups")[indexer]


def _sum_normalized_distances(conditions: Conditions) -> np.ndarray:
    """Return the condensed sum of the matrices, each over its mean. A missing entry counts as 1."""
    total = np.zeros(conditions.n * (conditions.n - 1) // 2)
    for D in conditions:
        distances = squareform(D.values, checks=False)
        distances /= D.mean
        total += np.nan_to_num(distances, nan=1.0) if D.n_missing_pairs else distances
    return total


def _estimate_intrinsic_dimension(distances: np.ndarray) -> float:
    """Estimate the dimension d from the relative spread of distances, which is 1 / sqrt(2 d)."""
    sample = distances[get_even_indices(len(distances), MAX_SAMPLED_DISTANCES)]
    low, median, high = np.quantile(sample, [0.16, 0.5, 0.84])  # one standard deviation apart
    dimension = 2 * (median / max(high - low, MIN_HEIGHT)) ** 2
    return np.clip(dimension, 1, MAX_INTRINSIC_DIMENSION)

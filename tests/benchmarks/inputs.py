"""Families of random dissimilarity matrices, for benchmarks and tests."""

import numpy as np
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs, make_swiss_roll
from sklearn.neighbors import kneighbors_graph


def make_gaussian_points(n, d, rng):
    """Return n normal points in d dimensions, whose variances are 1, 1/2, ..., 1/d."""
    return rng.normal(size=(n, d)) / np.sqrt(np.arange(1, d + 1))


def make_gaussian_matrix(n, rng):
    """Return Euclidean distances among normal points in 20 dimensions."""
    points = make_gaussian_points(n, 20, rng)
    return cdist(points, points)


def make_clustered_matrix(n, rng):
    """Return Euclidean distances among points from 15 clusters in 30 dimensions."""
    points, _ = make_blobs(n, 30, centers=15, cluster_std=3, random_state=int(rng.integers(1000)))
    return cdist(points, points)


def make_manhattan_matrix(n, rng):
    """Return Manhattan distances among uniform points in 15 dimensions."""
    points = rng.uniform(size=(n, 15))
    return cdist(points, points, "cityblock")


def make_graph_matrix(n, rng):
    """Return shortest-path lengths in a nearest-neighbour graph."""
    adjacency = kneighbors_graph(rng.normal(size=(n, 6)), n_neighbors=6)
    return shortest_path(adjacency, directed=False, unweighted=True)


def make_jaccard_matrix(n, rng):
    """Return Jaccard distances among sets of words drawn from a topic model."""
    n_topics = 12
    n_words = 200
    word_probabilities = rng.beta(0.4, 1.5, size=(n_topics, n_words))
    uniform_variates = rng.uniform(size=(n, n_words))
    topic_weights = rng.dirichlet(np.full(n_topics, 0.3), n)
    has_word = uniform_variates < topic_weights @ word_probabilities
    return cdist(has_word, has_word, "jaccard")


def make_swiss_roll_matrix(n, rng):
    """Return Euclidean distances among points on a Swiss roll, each with 10% error."""
    points, _ = make_swiss_roll(n, random_state=int(rng.integers(1000)))
    log_error = np.triu(rng.normal(0, 0.1, (n, n)), 1)
    return cdist(points, points) * np.exp(log_error + log_error.T)


# The keys are the values of the column "family" in data/benchmarks.csv.
FAMILIES = {
    "gaussian": make_gaussian_matrix,
    "clustered": make_clustered_matrix,
    "manhattan": make_manhattan_matrix,
    "graph": make_graph_matrix,
    # The library's defaults were tuned on the families above, and not on those below.
    "jaccard": make_jaccard_matrix,
    "roll": make_swiss_roll_matrix,
}


def make_matrix(family, n, seed=0):
    """Return an (n, n) matrix of the family named ``family``."""
    return FAMILIES[family](n, np.random.default_rng([seed, n]))


def make_conditions(n, K, seed=0):
    """Return the distance matrices of K noisy measurements of n five-dimensional objects."""
    rng = np.random.default_rng(seed)
    objects = make_gaussian_points(n, 5, rng)
    measurements = [objects + 0.3 * rng.normal(size=objects.shape) for _ in range(K)]
    return [cdist(X, X) for X in measurements]

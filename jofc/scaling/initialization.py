"""Initial configurations at unit scale."""

from typing import Any

import numpy as np
from scipy.linalg import svd

from jofc.inputs.matrix import Matrix
from jofc.scaling.classical import compute_classical_embedding, impute_with_mean

INIT_METHODS = ("classical", "random", "projection", "columns", "pca", "L", "stepdown")


def compute_classical_init(matrix: Matrix, d: int) -> np.ndarray:
    """Return the approximate classical scaling of ``matrix`` in ``d`` dimensions."""
    return compute_classical_embedding(matrix, d, exact=False).points


def compute_init(method: str, matrix: Matrix, d: int, seed: Any) -> np.ndarray:
    """Return the (n, d) initial configuration for any of INIT_METHODS except "stepdown"."""
    n = len(matrix)
    if method == "classical":
        return compute_classical_init(matrix, d)
    rng = np.random.default_rng(seed)
    if method == "random":
        return standardise(rng.standard_normal((n, d)))
    if method == "L":  # Kruskal's L shape: objects cycle through the axes, at increasing distances
        indices = np.arange(n)
        points = np.zeros((n, d))
        points[indices, indices % d] = indices // d + 1
        return standardise(points)

    # The other methods treat each row of the matrix as n features of its object.
    features = impute_with_mean(matrix)
    if method == "projection":
        return standardise(features @ rng.standard_normal((n, d)))
    if method == "columns":
        columns_by_variance = np.argsort(-features.var(axis=0), kind="stable")
        return standardise(features[:, columns_by_variance[:d]])
    return standardise(compute_principal_components(features, d))


def compute_principal_components(features: np.ndarray, d: int) -> np.ndarray:
    """Return the scores of the rows of ``features`` on the first ``d`` principal components."""
    U, singular_values, _ = svd(features - features.mean(axis=0), full_matrices=False)
    return U[:, :d] * singular_values[:d]


def standardise(points: np.ndarray) -> np.ndarray:
    """Return ``points`` centred and at unit scale: their mean squared distance is 1."""
    centred = points - points.mean(axis=0)
    centred /= np.abs(centred).max()
    mean_squared_distance = 2 * (centred**2).sum() / (len(points) - 1)
    return centred / np.sqrt(mean_squared_distance)

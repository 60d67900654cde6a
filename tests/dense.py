"""JOFC with a dense omnibus matrix, as in the paper: the test oracle and the speed baseline.

Ds are K dissimilarity matrices of n objects, Rs the K matrices from m new objects to them, and w
the weight of commensurability. M holds target dissimilarities, W their weights, X coordinates.
"""

import numpy as np
from scipy.linalg import block_diag, eigh, orthogonal_procrustes
from scipy.spatial.distance import cdist


def build_omnibus(Ds, w, separability=False):
    """Return the Kn by Kn omnibus dissimilarities M and weights W."""
    K = len(Ds)
    n = len(Ds[0])
    is_off_diagonal = ~np.eye(n, dtype=bool)
    Ds = [D / np.sqrt(np.nanmean(D[is_off_diagonal] ** 2) * n * (n - 1)) for D in Ds]
    M = np.block([[(row_D + column_D) / 2 for column_D in Ds] for row_D in Ds])
    weighted_blocks = np.ones((K, K)) if separability else np.eye(K)
    W = (1 - w) * np.kron(weighted_blocks, 1 - np.eye(n))
    W += w * np.kron(1 - np.eye(K), np.eye(n))
    return np.nan_to_num(M), W * ~np.isnan(M)


def compute_stress(X, M, W):
    """Return the weighted raw stress of X."""
    return (W * (cdist(X, X) - M) ** 2).sum() / 2


def compute_laplacian(W):
    """Return the graph Laplacian of the weights W."""
    return np.diag(W.sum(axis=1)) - W


def compute_ratios(M, W, distances):
    """Return ``W * M / distances``, with 0 where a distance is 0."""
    return np.divide(W * M, distances, out=np.zeros_like(M), where=distances > 0)


def has_converged(previous_stress, stress, tol):
    """Return whether two consecutive normalised stresses meet the library's stopping rule."""
    return previous_stress - stress <= tol * min(1, 200 * stress)


def run_smacof(X, M, W, tol=1e-6, max_iter=1000):
    """Return the configuration that repeated Guttman transforms reach from X."""
    laplacian_inverse = np.linalg.pinv(compute_laplacian(W), rtol=1e-12, hermitian=True)
    total = (W * M**2).sum()
    previous_stress = np.inf
    for _ in range(max_iter):
        distances = cdist(X, X)
        stress = (W * (distances - M) ** 2).sum() / total
        if has_converged(previous_stress, stress, tol):
            break
        ratios = compute_ratios(M, W, distances)
        X = laplacian_inverse @ (ratios.sum(axis=1)[:, None] * X - ratios @ X)
        previous_stress = stress
    return X


def compute_classical_embedding(D, d):
    """Return the classical scaling of D in d dimensions, by a dense eigendecomposition."""
    n = len(D)
    column_centred = D**2 - (D**2).mean(axis=0)
    B = -(column_centred - column_centred.mean(axis=1, keepdims=True)) / 2
    eigenvalues, eigenvectors = eigh(B, subset_by_index=(n - d, n - 1))
    return (eigenvectors * np.sqrt(eigenvalues))[:, ::-1]


def fit(Ds, d, w, separability=False, **options):
    """Return the K configurations of JOFC. ``options`` are passed to `run_smacof`."""
    Xs = [compute_classical_embedding(D / np.linalg.norm(D), d) for D in Ds]
    start = np.vstack([X @ orthogonal_procrustes(X, Xs[0])[0] for X in Xs])
    M, W = build_omnibus(Ds, w, separability)
    return np.split(run_smacof(start, M, W, **options), len(Ds))


def place(Xs, Ds, Rs, w, tied=True, among=None, tol=1e-6, max_iter=1000):
    """Return the K configurations of the new objects, from one omnibus problem with Xs fixed."""
    K = len(Xs)
    m = len(Rs[0])
    norms = [np.linalg.norm(D) for D in Ds]
    Rs = [R / norm for R, norm in zip(Rs, norms, strict=True)]
    X = np.vstack(Xs)

    # The new points Y start at Gower's projection.
    projections = []
    for points, D, R, norm in zip(Xs, Ds, Rs, norms, strict=True):
        mean_squares = ((D / norm) ** 2).mean(axis=0)
        projections.append((mean_squares - R**2) @ np.linalg.pinv(points).T / 2)
    Y = np.vstack(projections)

    # M and W have a row for each new point, and columns for the anchors and then the new points.
    anchor_weights = (1 - w) * block_diag(*[np.ones(R.shape) for R in Rs])
    new_weights = np.zeros((K * m, K * m))
    new_dissimilarities = np.zeros((K * m, K * m))
    if tied:
        new_weights += w * np.kron(1 - np.eye(K), np.eye(m))
    if among is not None:
        new_weights += (1 - w) * np.kron(np.eye(K), 1 - np.eye(m))
        new_dissimilarities = block_diag(*[A / norm for A, norm in zip(among, norms, strict=True)])
    M = np.hstack([block_diag(*Rs), new_dissimilarities])
    W = np.hstack([anchor_weights, new_weights])

    inverse = np.linalg.inv(compute_laplacian(new_weights) + np.diag(anchor_weights.sum(axis=1)))
    stress_weights = np.hstack([anchor_weights, new_weights / 2])  # a new pair occurs twice
    total = (stress_weights * M**2).sum()
    anchor_term = anchor_weights @ X
    previous_stress = np.inf
    for _ in range(max_iter):
        all_points = np.vstack([X, Y])
        distances = cdist(Y, all_points)
        stress = (stress_weights * (distances - M) ** 2).sum() / total
        if has_converged(previous_stress, stress, tol):
            break
        ratios = compute_ratios(M, W, distances)
        Y = inverse @ (ratios.sum(axis=1)[:, None] * Y - ratios @ all_points + anchor_term)
        previous_stress = stress
    return np.split(Y, K)

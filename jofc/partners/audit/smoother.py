"""Exact hat matrices on a bounded number of anchors, and the score that compares two of them."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from jofc.joint.kernels import center_kernel, compute_kernel, compute_positive_eigenpairs
from jofc.partners.scores import FLOAT32_EIGENVALUE_RTOL, MIN_HAT_ROW_NORM


class KernelSmoother:
    """Kernel ridge regression of n objects on the first m of them, the anchors.

    Parameters
    ----------
    D : array of shape (n, m)
        The dissimilarities from the objects to the anchors.
    gamma : float or None
        The kernel is ``exp(-gamma * D)``, or for None ``-D**2 / 2``.
    batch : array of shape (n,), optional
        The batch index of each object. The kernel is centred within each batch.
    """

    def __init__(self, D: np.ndarray, gamma: float | None, batch: np.ndarray | None = None) -> None:
        """Compute the positive eigenpairs of the centred kernel, extended to all n objects."""
        n, m = D.shape
        batch = np.zeros(n, int) if batch is None else batch
        kernel = compute_kernel(D, gamma)
        center_kernel(kernel, batch)
        eigenvalues, eigenvectors = compute_positive_eigenpairs(kernel[:m], FLOAT32_EIGENVALUE_RTOL)
        self.anchor_batch = batch[:m]
        self.eigenvectors = np.vstack([eigenvectors, kernel[m:] @ eigenvectors / eigenvalues])
        self.eigenvalues = eigenvalues * m / eigenvalues.sum()  # the mean of all m is 1

    def compute_hat_matrix(self, ridge: float) -> np.ndarray:
        """Return the (n, m) weights with which the other anchors predict each object.

        This is the hat matrix K (K + ridge I)^-1 of the kernel K, with a zero diagonal. Without its
        diagonal entry, an anchor's row is proportional to its leave-one-out weights.
        """
        batch = self.anchor_batch
        m = len(batch)
        factor = self.eigenvectors * np.sqrt(self.eigenvalues / (self.eigenvalues + ridge))
        H = factor @ factor[:m].T
        # Distribute each diagonal entry over the rest of its batch. Otherwise an anchor's row
        # would have a negative sum, which leaks its label.
        n_others_in_batch = np.float32(np.bincount(batch)[batch] - 1)
        offsets = H.diagonal() / n_others_in_batch
        H[:m] += (batch[:, None] == batch) * offsets[:, None]
        np.fill_diagonal(H, 0)
        return H

    def compute_normalized_hat_matrix(self, ridge: float) -> np.ndarray:
        """Return the hat matrix with rows of unit norm."""
        H = self.compute_hat_matrix(ridge)
        norms = np.linalg.norm(H, axis=1, keepdims=True)
        return H / np.where(norms > MIN_HAT_ROW_NORM, norms, np.inf)

    def compute_principal_components(self, rank: int) -> np.ndarray:
        """Return the objects' coordinates on the ``rank`` leading principal components."""
        return self.eigenvectors[:, -rank:] * np.sqrt(self.eigenvalues[-rank:])


@dataclass(frozen=True)
class HatMatrixScore:
    """The score ``A P B'``: whether the anchors that predict i are paired with those of j.

    A and B are the two hat matrices. If i is paired with j, then j's previous partner is paired
    with i's. That pair's term is added, or a new pair would have one term fewer than a current one.
    """

    A: np.ndarray
    B: np.ndarray

    def __call__(self, P: csr_array) -> np.ndarray:
        """Return the scores of all pairs of objects, given the pairing ``P`` of the anchors."""
        m = P.shape[0]
        AP = self.A @ P
        table = AP @ self.B.T
        table[:m, :m] += AP[:m] * (P @ self.B[:m].T)  # only anchors have previous partners
        return table

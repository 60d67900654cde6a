"""PrM: embed each condition separately, then align the embeddings by Procrustes."""

from dataclasses import dataclass

import numpy as np

from jofc._estimator import warn_unless_converged
from jofc.inputs.conditions import Conditions
from jofc.inputs.matrix import Matrix
from jofc.inputs.options import check_option, check_stopping
from jofc.inputs.rows import Rows
from jofc.joint.stress import StressEmbedding, compute_unit_scale_norm, stack_aligned
from jofc.scaling.classical import compute_classical_embedding
from jofc.scaling.initialization import compute_classical_init
from jofc.scaling.placement import Anchors
from jofc.scaling.stress import Stress


@dataclass(kw_only=True, eq=False, repr=False)
class PrM(StressEmbedding):
    r"""Procrustes matching of separate embeddings; generalised Procrustes for K > 2.

    Each matrix, divided by its Frobenius norm, gets its own centred configuration :math:`X_k`.
    These are then rotated by the orthogonal :math:`Q_k` that minimise

    .. math:: \sum_{k<l} \lVert X_k Q_k - X_l Q_l \rVert^2.

    Parameters
    ----------
    n_components : int or "auto"
    scaling : {"stress", "classical"}
        Embed and place by least raw stress, or by classical scaling and Gower's projection.
        Only "stress" accepts missing values.
    tol, max_iter
        As in :class:`MDS`.

    Attributes
    ----------
    embedding_, scales_, fidelity_, fidelities_, commensurability_, separability_, labels_
        As in :class:`JOFC`. The Frobenius norms set the sizes; Procrustes only rotates.
    relative_fidelity_, relative_commensurability_
        As in :class:`JOFC`.

    References
    ----------
    Adali and Priebe (2016). Fidelity-commensurability tradeoff in joint embedding of disparate
    dissimilarities. Journal of Classification 33.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=50, m=10, random_state=0)
    >>> model = jofc.PrM(n_components=5).fit(data.train)
    >>> round(model.fidelity_, 12), model.transform(data.matched)[0].shape
    (0.0, (10, 5))
    """

    scaling: str = "stress"
    tol: float = 1e-6
    max_iter: int = 1000

    @property
    def takes_missing(self) -> bool:  # type: ignore[override]
        """Whether dissimilarities may be NaN, which classical scaling does not allow."""
        return self.scaling != "classical"

    def embed(self, Ds: Conditions, d: int) -> list[np.ndarray]:
        """Embed each matrix separately, and return the Procrustes-aligned configurations."""
        check_option("scaling", self.scaling, ("stress", "classical"))
        check_stopping(self.tol, self.max_iter)
        x = stack_aligned([self._embed_condition(matrix, d) for matrix in Ds])
        self._store_fit(Ds, x)
        self._embed_rows = Anchors.project if self.scaling == "classical" else Anchors.place
        return list(x / compute_unit_scale_norm(Ds.n))

    def place(self, k: int, R: np.ndarray) -> np.ndarray:
        """Return the coordinates of the rows ``R``, by least raw stress or Gower's projection."""
        return self._embed_rows(self._anchors[k], R) / compute_unit_scale_norm(R.shape[1])

    def _embed_condition(self, matrix: Matrix, d: int) -> np.ndarray:
        """Return the (n, d) configuration of one matrix, at unit scale."""
        if self.scaling == "classical":
            _, points = compute_classical_embedding(matrix, d)
            return points
        init = compute_classical_init(matrix, d)
        solution = Stress(matrix).solve(init, "accelerated", self.tol, self.max_iter)
        warn_unless_converged(solution.converged, self.max_iter)
        return solution.points[0]

    def _transform_training_rows(self, tables: list[Rows], sample: slice) -> list[np.ndarray]:
        """Return the fitted points of ``sample``, which the other conditions did not influence."""
        return [points[sample] for points in self.embedding_]

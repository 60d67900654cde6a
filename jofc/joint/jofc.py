"""JOFC: the omnibus embedding, computed without the omnibus matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from jofc._estimator import warn_unless_converged
from jofc._numerics.solver import Solution, minimise
from jofc._numerics.stress import (
    Target,
    can_use_float32,
    make_coupled_objective,
    make_within_fidelity,
    wrap_with_float64_fallback,
)
from jofc._numerics.strips import pack_matrix
from jofc._numerics.threads import limit_blas_threads
from jofc.inputs.conditions import Conditions, check_table_list
from jofc.inputs.labels import align_labels
from jofc.inputs.matrix import check_matrix, check_points
from jofc.inputs.options import OptionError, check_number, check_option, check_stopping
from jofc.inputs.rows import Rows, pair_rows
from jofc.joint.stress import (
    StressEmbedding,
    compute_unit_scale_norm,
    make_omnibus_fidelity,
    stack_aligned,
)
from jofc.scaling.initialization import compute_classical_init
from jofc.scaling.placement import BATCH_TOL, map_row_chunks, place_tuples

DEFAULT_ODDS_PER_OBJECT = 1 / 12  # w / ((1 - w) n) at the best weight in the paper's simulation


@dataclass(kw_only=True, eq=False, repr=False)
class JOFC(StressEmbedding):
    r"""Joint optimisation of fidelity and commensurability.

    Each matrix is divided by its Frobenius norm. With :math:`x_{ik}` the point of object
    :math:`i` in condition :math:`k`, the fit minimises

    .. math:: & (1 - w) \sum_k \sum_{i<j} (\lVert x_{ik} - x_{jk} \rVert - \delta_{ijk})^2 \\
        & + w \sum_{k<l} \sum_i \lVert x_{ik} - x_{il} \rVert^2.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" takes the largest of the conditions' own choices; see :class:`ClassicalMDS`.
    w : float or "auto"
        At least 0 and below 1. A fixed ``w`` has less effect as n grows, so "auto" is
        n / (n + 12), which extends the paper's best weight at n = 150 to other sizes.
        :func:`compute_tradeoff` chooses one from the data.
    separability : bool
        Also fit, with weight ``1 - w``, the distance between different objects in different
        conditions to the mean of their two dissimilarities.
    init : list of K arrays of shape (n, d), optional
        The initial configurations, in the units of ``embedding_``. The default is the conditions'
        classical embeddings, aligned by Procrustes.
    solver : {"accelerated", "guttman"}
    tol, max_iter, progress
        As in :class:`MDS`.

    Attributes
    ----------
    embedding_ : list of K arrays of shape (n, d)
        In the units of the matrices after division by ``scales_``.
    scales_ : array of shape (K,)
        The Frobenius norms. A missing pair counts as the root mean square of the others.
    fidelity_, commensurability_, separability_ : float
        Mean squared error within conditions, between matched points, and between the other
        points of different conditions. ``fidelities_`` has one value for each condition.
    relative_fidelity_, relative_commensurability_ : float
        The first two as fractions of the mean squared dissimilarity, which do not shrink with n.
    raw_stress_ : float
        The criterion that was minimised; ``history_`` has it after every iteration.
    w_ : float
    n_iter_, n_components_ : int
    labels_ : Index or None

    References
    ----------
    Adali and Priebe (2016). Fidelity-commensurability tradeoff in joint embedding of disparate
    dissimilarities. Journal of Classification 33.

    Lyzinski, Park, Priebe and Trosset (2017). Fast embedding for JOFC using the raw stress
    criterion. arXiv:1502.03391.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=50, m=10, random_state=0)
    >>> model = jofc.JOFC(n_components=2, w=0.9).fit(data.train)
    >>> [points.shape for points in model.transform(data.matched, tied=True)]
    [(10, 2), (10, 2)]
    >>> model.commensurability_ < jofc.JOFC(w=0.5).fit(data.train).commensurability_
    True
    """

    w: float | str = "auto"
    separability: bool = False
    init: Sequence[ArrayLike] | None = None
    solver: str = "accelerated"
    tol: float = 1e-6
    max_iter: int = 1000
    progress: bool = False

    def embed(self, Ds: Conditions, d: int) -> list[np.ndarray]:
        """Minimise the omnibus raw stress, and return the K configurations."""
        check_option("solver", self.solver, ("accelerated", "guttman"))
        check_stopping(self.tol, self.max_iter)
        n = len(Ds[0])
        w = self._resolve_weight(n)
        self.w_ = w

        solution = self._minimise_stress(Ds, d)
        warn_unless_converged(solution.converged, self.max_iter)
        x = solution.points[0]
        norm = compute_unit_scale_norm(n)
        self.history_ = solution.history * (1 - w) / norm**2
        self.n_iter_ = len(solution.history) - 1

        errors = self._store_fit(Ds, x)
        distance_error = errors.fidelity
        if self.separability:
            distance_error += errors.separability
        self.raw_stress_ = (1 - w) * distance_error + w * errors.commensurability
        return list(x / norm)

    def transform(
        self,
        Rs: Sequence[ArrayLike | None],
        *,
        tied: bool = False,
        among: Sequence[ArrayLike] | None = None,
    ) -> list[Any]:
        """Embed K tables of new objects, each (m, n), and return K configurations, each (m, d).

        By default every row is embedded independently, and a condition without new objects may
        have None, which it returns too. With ``tied``, the K rows of a tuple attract each other
        with weight ``w``. ``among`` gives each condition's (m, m) dissimilarities among the new
        objects, which are then fitted too.

        Examples
        --------
        >>> data = jofc.experiments.gaussian(n=50, m=10, random_state=0)
        >>> model = jofc.JOFC().fit(data.train)
        >>> model.transform(data.matched, tied=True, among=data.among_matched)[0].shape
        (10, 2)
        """
        if not tied and among is None:
            return super().transform(Rs)
        input_tables = self._check_tables(Rs)
        if len(input_tables) < len(Rs):
            raise ValueError("tied and among need a table for every condition, but Rs holds None.")
        tables = pair_rows(list(input_tables.values()))
        if among is None:
            points = map_row_chunks(self._embed_tuples, tables)
        else:
            among_values = [
                _check_among_matrix(D, f"among[{k}]", input_tables[k], tables[k])
                for k, D in enumerate(check_table_list(among, "among", len(tables)))
            ]
            with limit_blas_threads():
                blocks = [rows.get_block(slice(None)) for rows in tables]
                points = self._embed_tuples(*blocks, tied=tied, among=among_values)
        return [self.format_output(points[:, k], rows.labels) for k, rows in enumerate(tables)]

    def rescale_parameters(self, growth: float) -> Self:
        """Return the estimator with the same w / ((1 - w) n) for ``growth`` times the objects."""
        if self.w == "auto":
            return self
        w = float(self.w)
        odds = growth * w / (1 - w)
        return clone(self).set_params(w=odds / (1 + odds))

    def _resolve_weight(self, n: int) -> float:
        """Validate ``w``, and return its numeric value for n objects."""
        if self.w == "auto":
            return n / (n + 1 / DEFAULT_ODDS_PER_OBJECT)
        check_number("w", self.w, 0, 1, alternative="'auto'")
        if self.w == 1:
            raise OptionError("", "w", " must be below 1: at 1, fidelity would have no weight.")
        return float(self.w)

    def _minimise_stress(self, Ds: Conditions, d: int) -> Solution:
        """Minimise the omnibus raw stress at unit scale, divided by ``1 - w_``."""
        K = len(Ds)
        n = len(Ds[0])
        is_accelerated = self.solver == "accelerated"
        use_float32 = is_accelerated and can_use_float32(n * n / 2, self.tol)
        targets = [Target(D.values, 1 / D.rms, None, use_float32, D.packed) for D in Ds]
        curvature = np.empty((1, K, n))
        sums_of_squares = []
        for k, target in enumerate(targets):
            is_complete = not Ds[k].n_missing_pairs
            curvature[0, k], sum_of_squares = target.compute_curvature_and_total(is_complete)
            sums_of_squares.append(sum_of_squares)
        total = sum(sums_of_squares)

        coupling = self.w_ / (1 - self.w_)
        if self.separability:
            fidelity, targets = make_omnibus_fidelity(Ds, targets)
            # Each point has K times as many neighbours, and matched pairs already have weight 1.
            objective = make_coupled_objective(fidelity, K * curvature, coupling - 1)
        else:
            objective = make_coupled_objective(make_within_fidelity(targets), curvature, coupling)
        objective = wrap_with_float64_fallback(objective, targets, total)
        init = self._compute_init(Ds, d)[None]
        return minimise(
            objective, init, total, self.tol, self.max_iter, is_accelerated, progress=self.progress
        )

    def _compute_init(self, Ds: Conditions, d: int) -> np.ndarray:
        """Return the (K, n, d) initial configurations, at unit scale."""
        if self.init is None:
            return stack_aligned([compute_classical_init(matrix, d) for matrix in Ds])
        n = len(Ds[0])
        init = check_table_list(self.init, "init", len(Ds))
        x = np.array([check_points(points, "init", (n, d), Ds[0].labels) for points in init])
        # The closed-form step equals the Guttman transform only for centred configurations.
        centroid = x.mean(axis=(0, 1) if self.separability else 1, keepdims=True)
        return (x - centroid) * compute_unit_scale_norm(n)

    def _embed_tuples(
        self, *tables: np.ndarray, tied: bool = True, among: list[np.ndarray] | None = None
    ) -> np.ndarray:
        """Return the (m, K, d) coordinates of m new tuples, given as K tables of shape (m, n)."""
        use_float32 = among is not None and can_use_float32(tables[0].size, BATCH_TOL)

        def make_targets(arrays: Sequence[np.ndarray]) -> list[Target]:
            """Wrap each condition's new dissimilarities in a `Target`, scaled as in the fit."""
            return [
                Target(values, anchors.scale, None, use_float32)
                for values, anchors in zip(arrays, self._anchors, strict=True)
            ]

        coupling = self.w_ / (1 - self.w_) if tied else 0.0
        among_targets = None
        if among is not None:
            among_targets = [
                replace(target, packed=pack_matrix(target.values, target.scale))
                for target in make_targets(among)
            ]
        points = place_tuples(self._anchors, make_targets(tables), coupling, among_targets)
        return points / compute_unit_scale_norm(tables[0].shape[1])


def _check_among_matrix(
    D: ArrayLike, name: str, input_rows: Rows, aligned_rows: Rows
) -> np.ndarray:
    """Validate the (m, m) dissimilarities ``D`` among new objects, and return them as an array.

    ``D`` must match the objects of ``input_rows``. The result is in the order of ``aligned_rows``.
    """
    matrix = check_matrix(D, name, (len(input_rows), input_rows.labels))
    indexer = align_labels(matrix.labels, aligned_rows.labels, matrix.name, aligned_rows.name)
    if isinstance(indexer, slice):
        return matrix.values
    return matrix.select_objects(indexer).values

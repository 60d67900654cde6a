"""What `JOFC` and `PrM` share: out-of-sample embedding by raw stress, and the three errors.

The errors are fidelity, commensurability and separability. "Unit scale" means that each matrix is
divided by its root mean square.
"""

from typing import NamedTuple

import numpy as np

from jofc._numerics.stress import Fidelity, Target, make_within_fidelity
from jofc._numerics.strips import MAX_PACKED_SIZE, pack_matrix
from jofc._numerics.threads import split_row_blocks, starmap_threads
from jofc.inputs.conditions import Conditions
from jofc.joint.base import JointEmbedding, list_condition_pairs
from jofc.scaling.classical import make_anchors
from jofc.scaling.procrustes import align_configurations

CHUNK_N_ENTRIES = 2**16  # between-condition dissimilarities imputed at a time
MIN_CHUNK_ROWS = 32


class SquaredErrors(NamedTuple):
    """The sums of squares whose means are the three errors."""

    fidelity: float
    commensurability: float
    separability: float


class CrossStress(NamedTuple):
    """The raw stress between conditions."""

    stress: float
    n_missing: int  # dissimilarities that could not be imputed


class StressEmbedding(JointEmbedding):
    """Base class of the methods that minimise raw stress on Frobenius-normalised matrices."""

    takes_missing = True
    drifts = False

    def place(self, k: int, R: np.ndarray) -> np.ndarray:
        """Return the coordinates at which each row of ``R`` has the least raw stress."""
        return self._anchors[k].place(R) / compute_unit_scale_norm(R.shape[1])

    def _store_fit(self, Ds: Conditions, x: np.ndarray) -> SquaredErrors:
        """Set the anchors, ``scales_`` and the mean errors, and return the errors' sums.

        ``x`` holds the (K, n, d) configurations at unit scale.
        """
        n = Ds.n
        norm = compute_unit_scale_norm(n)
        condition_pairs = list_condition_pairs(len(Ds))
        self._anchors = [make_anchors(D, points) for D, points in zip(Ds, x, strict=True)]
        self.scales_ = np.array([D.rms * norm for D in Ds])

        unused_gradient = np.zeros(x.shape)
        within_stresses = [
            Target(D.values, 1 / D.rms).compute_stress(x[k], unused_gradient[k])
            for k, D in enumerate(Ds)
        ]
        within_errors = np.array(within_stresses) / norm**2
        matched_stress = sum(((x[k] - x[h]) ** 2).sum() for k, h in condition_pairs)
        matched_error = float(matched_stress) / norm**2
        cross = compute_cross_stress(Ds, x, unused_gradient)
        unmatched_error = max(cross.stress / norm**2 - matched_error, 0.0)

        n_matched = n * len(condition_pairs)
        n_unmatched = n_matched * (n - 1) - cross.n_missing
        self.fidelities_ = within_errors / [D.n_observed_pairs for D in Ds]
        self.fidelity_ = float(self.fidelities_.mean())
        self.commensurability_ = matched_error / max(n_matched, 1)
        self.separability_ = unmatched_error / max(n_unmatched, 1)
        self.relative_fidelity_ = self.fidelity_ * norm**2
        self.relative_commensurability_ = self.commensurability_ * norm**2
        return SquaredErrors(float(within_errors.sum()), matched_error, unmatched_error)


def compute_unit_scale_norm(n: int) -> float:
    """Return sqrt(n (n - 1)), the Frobenius norm of any n by n dissimilarities with RMS 1."""
    return (n * (n - 1)) ** 0.5


def stack_aligned(configurations: list[np.ndarray]) -> np.ndarray:
    """Align K configurations by generalised Procrustes, and return them as a (K, n, d) array."""
    transforms = align_configurations(configurations)
    return np.array([transforms[k].apply(points) for k, points in enumerate(configurations)])


def make_omnibus_fidelity(Ds: Conditions, targets: list[Target]) -> tuple[Fidelity, list[Target]]:
    """Return the raw stress within and between the conditions, and the targets that it reads.

    ``targets`` are those within the conditions. A small omnibus matrix is built once and replaces
    them. A large one would take too much memory, so its blocks are imputed in each evaluation.
    """
    add_within_stress = make_within_fidelity(targets)

    def add_blockwise_stress(
        x: np.ndarray, problem_indices: np.ndarray, stress: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add the raw stress of all blocks to ``stress`` and ``gradient``."""
        add_within_stress(x, problem_indices, stress, gradient)
        stress[0] += compute_cross_stress(Ds, x[0], gradient[0]).stress

    size = len(Ds) * Ds.n
    if size > MAX_PACKED_SIZE:
        return add_blockwise_stress, targets

    halves = [D.values / (2 * D.rms) for D in Ds]
    omnibus = np.block([[first + second for second in halves] for first in halves])
    target = Target(omnibus, 1.0, None, targets[0].use_float32, pack_matrix(omnibus, 1.0))

    def add_omnibus_stress(
        x: np.ndarray, problem_indices: np.ndarray, stress: np.ndarray, gradient: np.ndarray
    ) -> None:
        """Add the raw stress of the omnibus matrix to ``stress`` and ``gradient``."""
        stress[0] += target.compute_stress(x.reshape(size, -1), gradient.reshape(size, -1))

    return add_omnibus_stress, [target]


def compute_cross_stress(Ds: Conditions, x: np.ndarray, gradient: np.ndarray) -> CrossStress:
    """Return the between-condition raw stress and missing count, and add to ``gradient``.

    ``x`` holds the (K, n, d) configurations at unit scale. The dissimilarity between objects in two
    conditions is imputed as the mean of their two within-condition dissimilarities. Matched pairs
    are included, with dissimilarity 0.
    """
    K, n, _ = x.shape
    stress = 0.0
    n_missing = 0
    for k, h in list_condition_pairs(K):
        blocks = split_row_blocks(n, n * n, False)
        jobs = [(Ds, x, gradient, k, h, start, stop) for start, stop in blocks]
        for block in starmap_threads(_compute_block_stress, jobs):
            stress += block.stress
            n_missing += block.n_missing
            gradient[h] += block.anchor_gradient
    return CrossStress(stress, n_missing)


class _BlockStress(NamedTuple):
    """The raw stress between a block of one condition's points and all points of another."""

    stress: float
    n_missing: int
    anchor_gradient: np.ndarray  # of the other condition's points, which all blocks share


def _compute_block_stress(
    Ds: Conditions, x: np.ndarray, gradient: np.ndarray, k: int, h: int, start: int, stop: int
) -> _BlockStress:
    """Return the raw stress, missing count and gradient for ``x[h]`` of one block of rows.

    The block compares ``x[k, start:stop]`` with ``x[h]``. The gradient of its rows is added to
    ``gradient[k]``.
    """
    _, n, d = x.shape
    first = Ds[k]
    second = Ds[h]
    chunk_size = max(CHUNK_N_ENTRIES // n, MIN_CHUNK_ROWS)
    row_stresses = np.zeros(n)
    anchor_gradient = np.zeros((n, d))
    n_missing = 0
    for chunk_start in range(start, stop, chunk_size):
        rows = slice(chunk_start, min(chunk_start + chunk_size, stop))
        sums = first.values[rows] * (second.rms / first.rms)
        sums += second.values[rows]
        if first.n_missing_pairs or second.n_missing_pairs:
            n_missing += int(np.isnan(sums).sum())
        target = Target(sums, 0.5 / second.rms)
        target.compute_anchor_stress(
            x[h], x[k, rows], row_stresses[rows], gradient[k, rows], anchor_gradient=anchor_gradient
        )
    return _BlockStress(float(row_stresses.sum()), n_missing, anchor_gradient)

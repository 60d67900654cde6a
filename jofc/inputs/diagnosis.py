"""Diagnostics of how far a matrix is from being symmetric, metric and Euclidean."""

from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import eigvals, eigvalsh

from jofc._numerics.lanczos import double_centre
from jofc.inputs.arrays import get_source_name, to_float_array
from jofc.inputs.entries import check_entries
from jofc.inputs.matrix import extract_square_values
from jofc.inputs.rounding import get_machine_epsilon

MAX_EXAMINED_OBJECTS = 500  # sample size for the checks whose cost is cubic
VIOLATION_RTOL = 1e-9  # smaller triangle violations and negative eigenvalues are not counted


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result of `diagnose`. Magnitudes are in the units of the matrix.

    Attributes
    ----------
    n_objects, missing_pairs, coinciding_pairs : int
        A pair is missing if neither direction is given, and coincides if it is at zero.
    largest_asymmetry, largest_diagonal : float
        The largest ``|D[i, j] - D[j, i]|`` and ``D[i, i]``. Scaling needs both to be zero.
    n_examined : int
        The number of objects on which the remaining statistics are based.
    triangle_violations : int
        Fully observed triples in which one side exceeds the other two together.
    triangle_share : float
        Their fraction of the fully observed triples.
    worst_triple : tuple or None
        Labels (a, b, c) that maximise ``D[a, c] - D[a, b] - D[b, c]``.
    worst_excess : float
        That maximum.
    negative_eigenvalues : int or None
        Of the double-centred squares; 0 if the matrix is Euclidean. This and the next three
        are None if a pair is missing.
    negative_share : float or None
        Their fraction of the sum of absolute eigenvalues.
    most_negative_eigenvalue : float or None
        In squared units.
    additive_constant : float or None
        Cailliez's constant: the smallest that, added to every pair, makes the matrix Euclidean.

    Examples
    --------
    >>> jofc.diagnose([[0, 1, 3], [1, 0, 1], [3, 1, 0]]).triangle_violations
    1
    """

    n_objects: int
    missing_pairs: int
    coinciding_pairs: int
    largest_asymmetry: float
    largest_diagonal: float
    n_examined: int
    triangle_violations: int
    triangle_share: float
    worst_triple: tuple[Any, ...] | None
    worst_excess: float
    negative_eigenvalues: int | None = None
    negative_share: float | None = None
    most_negative_eigenvalue: float | None = None
    additive_constant: float | None = None

    def to_series(self) -> pd.Series:
        """Return the statistics as a Series indexed by name, to compare several matrices."""
        statistics = {field.name: getattr(self, field.name) for field in fields(self)}
        return pd.Series(statistics, dtype=object)

    def __repr__(self) -> str:
        """Return the statistics as a table of names and values."""
        return "\n".join(
            f"{name:<26}{value:.4g}" if isinstance(value, float) else f"{name:<26}{value}"
            for name, value in self.to_series().items()
        )


class _PairStatistics(NamedTuple):
    """Statistics of the pairs (i, j), each taken together with (j, i)."""

    n_missing: int
    n_coinciding: int
    max_asymmetry: float


class _TriangleStatistics(NamedTuple):
    """Violations of the triangle inequality among the fully observed triples."""

    n_violations: int
    violation_fraction: float
    worst_indices: list[int]  # empty if there is no violation
    worst_excess: float


class _EuclideanStatistics(NamedTuple):
    """The negative eigenvalues of the double-centred squares, and Cailliez's constant."""

    n_negative: int
    negative_fraction: float
    min_eigenvalue: float
    additive_constant: float


def diagnose(D: ArrayLike) -> Diagnosis:
    """Measure how far a matrix is from being symmetric, metric and Euclidean.

    Parameters
    ----------
    D : array or DataFrame of shape (n, n)
        Dissimilarities; NaN is missing. An asymmetric matrix is averaged with its transpose
        once the asymmetry has been measured.

    Returns
    -------
    Diagnosis

    Notes
    -----
    Beyond 500 objects, the triangles, eigenvalues and constant are those of 500 objects drawn
    with a fixed seed. The fractions then estimate those of the full matrix; the counts, the worst
    excess and the constant are lower bounds.

    References
    ----------
    Cailliez (1983). The analytical solution of the additive constant problem. Psychometrika 48.

    Examples
    --------
    >>> result = jofc.diagnose([[0, 1, 3], [1, 0, 1], [3, 1, 0]])
    >>> result.worst_triple, result.negative_eigenvalues, round(result.additive_constant, 6)
    ((0, 1, 2), 1, 1.0)
    """
    name = get_source_name(D, "D")
    raw_values, labels = extract_square_values(D, name)
    values = to_float_array(raw_values, name)
    n = len(values)
    if n < 2:
        raise ValueError(f"{name} must have at least two objects; got {n}.")
    values = check_entries(values, name, labels, labels)

    # A random sample, because a fixed stride could coincide with a period in the row order.
    sample_indices = np.sort(np.random.default_rng(0).permutation(n)[:MAX_EXAMINED_OBJECTS])
    sample = values[np.ix_(sample_indices, sample_indices)]
    # The mean of both directions, or the observed one if the other is NaN.
    sample = (np.fmax(sample, sample.T) + np.fmin(sample, sample.T)) / 2
    np.fill_diagonal(sample, 0)
    scale = float(np.nanmax(sample)) or 1.0
    sample /= scale
    rtol = max(VIOLATION_RTOL, 4 * get_machine_epsilon(raw_values.dtype))

    pairs = _compute_pair_statistics(values)
    triangles = _compute_triangle_statistics(sample, rtol)
    worst_triple = None
    if triangles.n_violations:
        sample_labels = sample_indices if labels is None else labels[sample_indices]
        worst_triple = tuple(sample_labels[triangles.worst_indices].tolist())
    diagnosis = Diagnosis(
        n_objects=n,
        missing_pairs=pairs.n_missing,
        coinciding_pairs=pairs.n_coinciding,
        largest_asymmetry=pairs.max_asymmetry,
        largest_diagonal=float(np.fmax.reduce(values.diagonal(), initial=0)),
        n_examined=len(sample),
        triangle_violations=triangles.n_violations,
        triangle_share=triangles.violation_fraction,
        worst_triple=worst_triple,
        worst_excess=triangles.worst_excess * scale,
    )
    if pairs.n_missing:
        return diagnosis

    euclidean = _compute_euclidean_statistics(sample, rtol)
    return replace(
        diagnosis,
        negative_eigenvalues=euclidean.n_negative,
        negative_share=euclidean.negative_fraction,
        most_negative_eigenvalue=euclidean.min_eigenvalue * scale * scale,
        additive_constant=euclidean.additive_constant * scale,
    )


def _compute_pair_statistics(values: np.ndarray) -> _PairStatistics:
    """Count the missing and the zero pairs, and find the largest asymmetry."""
    n_missing = 0
    n_coinciding = 0
    max_asymmetry = 0.0
    for i in range(1, len(values)):  # row by row, to avoid allocating a second matrix
        row = values[i, :i]
        column = values[:i, i].copy()
        pair_maxima = np.fmax(row, column)
        n_missing += int(np.isnan(pair_maxima).sum())
        n_coinciding += int((pair_maxima == 0).sum())
        max_asymmetry = float(np.fmax.reduce(np.abs(row - column), initial=max_asymmetry))
    return _PairStatistics(n_missing, n_coinciding, max_asymmetry)


def _compute_triangle_statistics(D: np.ndarray, rtol: float) -> _TriangleStatistics:
    """Count the triples with ``D[a, c] > D[a, b] + D[b, c]``, and find the worst of them.

    At most one side of a triple can be too long, so counting sides counts triples.
    """
    n_violations = 0
    worst_indices = []
    worst_excess = 0.0
    for a in range(len(D) - 1):
        sides = D[a, a + 1 :, None]  # D[a, c] for each c > a
        excess = sides - D[a] - D[a + 1 :]  # a row for each c, a column for each b
        is_violation = excess > rtol * sides
        n_violations += int(np.count_nonzero(is_violation))
        if (excess[is_violation] > worst_excess).any():
            row, b = np.unravel_index(np.where(is_violation, excess, 0).argmax(), excess.shape)
            c = a + 1 + int(row)
            worst_indices = [a, int(b), c]
            worst_excess = float(excess[row, b])

    adjacency = ~np.isnan(D) - np.eye(len(D))
    n_triples = float((adjacency @ adjacency * adjacency).sum()) / 6  # trace(A^3) / 6
    violation_fraction = n_violations / max(n_triples, 1)
    return _TriangleStatistics(n_violations, violation_fraction, worst_indices, worst_excess)


def _compute_euclidean_statistics(D: np.ndarray, rtol: float) -> _EuclideanStatistics:
    """Summarise the negative eigenvalues of B, the double-centred squares of a complete ``D``."""
    B = double_centre(D**2)
    eigenvalues = eigvalsh(B)
    negative_eigenvalues = eigenvalues[eigenvalues < -rtol * eigenvalues[-1]]
    if not len(negative_eigenvalues):
        return _EuclideanStatistics(0, 0.0, 0.0, 0.0)
    # Cailliez's constant is the largest eigenvalue of this matrix.
    companion = np.block([[np.zeros_like(B), 2 * B], [-np.eye(len(B)), -4 * double_centre(D)]])
    return _EuclideanStatistics(
        n_negative=len(negative_eigenvalues),
        negative_fraction=float(-negative_eigenvalues.sum() / np.abs(eigenvalues).sum()),
        min_eigenvalue=float(negative_eigenvalues[0]),
        additive_constant=float(eigvals(companion).real.max()),
    )

"""Simulated conditions: noisy measurements of the same latent objects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist
from scipy.stats import multivariate_normal, special_ortho_group

from jofc.inputs.conditions import check_conditions
from jofc.inputs.options import check_count, check_number

Sampler = Callable[[int], np.ndarray]  # draws the given number of rows


@dataclass
class Sample:
    """Training matrices and test tuples. Every list has one entry for each condition.

    Attributes
    ----------
    train : K arrays of shape (n, n)
        Dissimilarities among the training objects.
    matched, unmatched : K arrays of shape (m, n)
        Dissimilarities from the test tuples to the training objects. In an unmatched tuple, the
        last condition measures another object.
    among_matched, among_unmatched : K arrays of shape (m, m)
        Dissimilarities among the test tuples.
    oracle : (matched, unmatched) or None
        In the Gaussian setting, the log likelihood ratios under the true parameters.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=10, m=5, random_state=0)
    >>> data.train[1].shape, data.matched[1].shape, data.among_matched[1].shape
    ((10, 10), (5, 10), (5, 5))
    """

    train: list[np.ndarray]
    matched: list[np.ndarray]
    unmatched: list[np.ndarray]
    among_matched: list[np.ndarray] = field(default_factory=list)
    among_unmatched: list[np.ndarray] = field(default_factory=list)
    oracle: tuple[np.ndarray, np.ndarray] | None = None


class Measurements(NamedTuple):
    """Simulated feature vectors, as arrays of shape (K, n_objects, n_features)."""

    train: np.ndarray
    matched: np.ndarray
    unmatched: np.ndarray


def gaussian(
    n: int = 150,
    m: int = 250,
    *,
    K: int = 2,
    p: int = 5,
    r: float = 5,
    q: int = 0,
    c: float = 0.0,
    random_state: Any = None,
) -> Sample:
    """Simulate the paper's Gaussian setting, with n training and m test objects in K conditions.

    Objects are standard normal in ``p`` dimensions. Measurement error has a random covariance
    whose largest eigenvalue is ``1 / r``. With ``q`` dimensions of pure noise, the measurement is
    scaled by ``1 - c`` and the noise by ``c``.

    Examples
    --------
    >>> data = jofc.experiments.gaussian(n=20, m=7, K=3, random_state=0)
    >>> len(data.train), data.train[0].shape, data.unmatched[2].shape
    (3, (20, 20), (7, 20))
    """
    _check_parameters(n, m, K, p, r, q, c)
    rng = np.random.default_rng(random_state)
    rotation = special_ortho_group.rvs(p, random_state=rng) if p > 1 else np.eye(1)
    error_variances = np.r_[1, rng.uniform(size=p - 1)] / r
    error_factor = rotation * np.sqrt(error_variances)
    error_covariance = error_factor @ error_factor.T
    noise_std = (1 + 1 / r) ** 0.5

    measurements = _simulate_measurements(
        n,
        m,
        K,
        draw_objects=lambda count: rng.standard_normal((count, p)),
        measure=lambda objects: objects + rng.standard_normal(objects.shape) @ error_factor.T,
    )
    sample = _build_sample(
        measurements, c, draw_noise=lambda count: rng.normal(0, noise_std, (count, q))
    )
    sample.oracle = (
        _compute_log_likelihood_ratios(measurements.matched, error_covariance),
        _compute_log_likelihood_ratios(measurements.unmatched, error_covariance),
    )
    return sample


def dirichlet(
    n: int = 150,
    m: int = 250,
    *,
    K: int = 2,
    p: int = 5,
    r: float = 20,
    q: int = 0,
    c: float = 0.0,
    random_state: Any = None,
) -> Sample:
    """Simulate the Dirichlet setting, in which objects and measurements are proportions.

    An object a is uniform on the simplex of ``p + 1`` parts, and is measured as Dirichlet(r a + 1).
    The noise is uniform on the simplex of ``q + 1`` parts. The other arguments are those of
    :func:`gaussian`.

    Examples
    --------
    >>> jofc.experiments.dirichlet(n=20, m=7, random_state=0).matched[0].shape
    (7, 20)
    """
    _check_parameters(n, m, K, p, r, q, c)
    rng = np.random.default_rng(random_state)

    def measure_objects(objects: np.ndarray) -> np.ndarray:
        """Draw from Dirichlet(r a + 1) for each row a of ``objects``."""
        gamma_variates = rng.gamma(r * objects + 1)
        return gamma_variates / gamma_variates.sum(axis=1, keepdims=True)

    measurements = _simulate_measurements(
        n,
        m,
        K,
        draw_objects=lambda count: rng.dirichlet(np.ones(p + 1), count),
        measure=measure_objects,
    )
    return _build_sample(
        measurements, c, draw_noise=lambda count: rng.dirichlet(np.ones(q + 1), count)
    )


def split(
    Ds: Sequence[np.ndarray], n: int = 500, m: int = 100, *, random_state: Any = None
) -> Sample:
    """Draw n training and m test objects from real matrices, each (N, N), as a :class:`Sample`.

    An unmatched tuple takes its last condition from the next test object.

    Examples
    --------
    >>> data = jofc.experiments.split(jofc.experiments.load_digits(), 50, 10, random_state=0)
    >>> data.train[0].shape, data.matched[1].shape
    ((50, 50), (10, 50))
    """
    check_count("n", n)
    check_count("m", m, 2)
    Ds = [matrix.values for matrix in check_conditions(Ds)]
    n_objects = len(Ds[0])
    if n + m > n_objects:
        raise ValueError(f"n + m is {n + m}, but there are only {n_objects} objects.")
    permutation = np.random.default_rng(random_state).permutation(n_objects)
    train_indices = permutation[:n]
    test_indices = permutation[n : n + m]
    train = [D[np.ix_(train_indices, train_indices)] for D in Ds]
    matched = [D[np.ix_(test_indices, train_indices)] for D in Ds]
    unmatched = [*matched[:-1], np.roll(matched[-1], -1, axis=0)]
    return Sample(train, matched, unmatched)


def _check_parameters(n: int, m: int, K: int, p: int, r: float, q: int, c: float) -> None:
    """Raise ``ValueError`` if a parameter of a simulated setting is out of range."""
    check_count("n", n, 2)
    check_count("m", m, 1)
    check_count("K", K, 2)
    check_count("p", p, 1)
    check_count("q", q, 0)
    check_number("r", r, 0, np.inf, inclusive=False)
    check_number("c", c, 0, 1)


def _simulate_measurements(
    n: int, m: int, K: int, draw_objects: Sampler, measure: Callable[[np.ndarray], np.ndarray]
) -> Measurements:
    """Return features in K conditions: n training objects, m matched and m unmatched tuples."""
    train_objects = draw_objects(n)
    matched_objects = draw_objects(m)
    unmatched_objects = draw_objects(m)
    substitute_objects = draw_objects(m)  # what the last condition of an unmatched tuple measures

    train = [measure(train_objects) for _ in range(K)]
    matched = [measure(matched_objects) for _ in range(K)]
    unmatched = [measure(unmatched_objects) for _ in range(K - 1)]
    unmatched.append(measure(substitute_objects))
    return Measurements(np.array(train), np.array(matched), np.array(unmatched))


def _build_sample(measurements: Measurements, c: float, draw_noise: Sampler) -> Sample:
    """Append noise features with weight ``c``, and return the Euclidean distances as a Sample."""

    def append_noise(conditions: np.ndarray) -> list[np.ndarray]:
        """Return each condition's features times 1 - c, followed by noise features times c."""
        return [np.hstack([(1 - c) * X, c * draw_noise(len(X))]) for X in conditions]

    train = append_noise(measurements.train)
    matched = append_noise(measurements.matched)
    unmatched = append_noise(measurements.unmatched)
    return Sample(
        train=_compute_distances(train, train),
        matched=_compute_distances(matched, train),
        unmatched=_compute_distances(unmatched, train),
        among_matched=_compute_distances(matched, matched),
        among_unmatched=_compute_distances(unmatched, unmatched),
    )


def _compute_distances(Xs: list[np.ndarray], Ys: list[np.ndarray]) -> list[np.ndarray]:
    """Return the Euclidean distances between the rows of ``Xs[k]`` and ``Ys[k]``, for each k."""
    return [cdist(X, Y) for X, Y in zip(Xs, Ys, strict=True)]


def _compute_log_likelihood_ratios(tuples: np.ndarray, error_covariance: np.ndarray) -> np.ndarray:
    """Return the log likelihood ratio of unmatched to matched for Gaussian ``tuples`` (K, m, p)."""
    leading_log_density = _compute_log_density(tuples[:-1], error_covariance)
    last_log_density = _compute_log_density(tuples[-1:], error_covariance)
    joint_log_density = _compute_log_density(tuples, error_covariance)
    return leading_log_density + last_log_density - joint_log_density


def _compute_log_density(tuples: np.ndarray, error_covariance: np.ndarray) -> np.ndarray:
    """Return the log density of ``tuples`` (K, m, p), given that each measures a single object."""
    K, _, p = tuples.shape
    object_blocks = np.kron(np.ones((K, K)), np.eye(p))
    error_blocks = np.kron(np.eye(K), error_covariance)
    return multivariate_normal(cov=object_blocks + error_blocks).logpdf(np.hstack(list(tuples)))

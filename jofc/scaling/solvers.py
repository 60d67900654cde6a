"""The descent steps of the MDS solvers."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.spatial.distance import cdist

from jofc._numerics.stress import Target

LAPLACIAN_RIDGE = 1e-13  # relative to the diagonal
STEP_GROWTH_FACTOR = 1.2
STEP_SHRINK_FACTOR = 0.5
SAMMON_STEP_FACTOR = 0.4  # Sammon's "magic factor"
SAMMON_MIN_DISTANCE = 1e-9
SAMMON_MIN_CURVATURE_FRACTION = 0.1  # bounds the step near an inflection point
SCG_INITIAL_DAMPING = 1e-3  # relative to the mean curvature
SCG_FINITE_DIFFERENCE_STEP = 1e-6

# Called at every trial with one (n, d) configuration, its stress and its gradient. Returns the
# step to subtract from the configuration if the solver accepts the trial.
StepFunction = Callable[[np.ndarray, float, np.ndarray], np.ndarray]


def make_weight_matrix(target: Target) -> np.ndarray:
    """Return the symmetric n by n weights, with 0 on the diagonal and for missing pairs."""
    observed_weights = 1.0 if target.weights is None else target.weights
    weights = np.where(np.isnan(target.values), 0.0, observed_weights)
    np.fill_diagonal(weights, 0)
    return weights


def make_diagonal_step(curvature: np.ndarray) -> StepFunction:
    """Return the step ``gradient / curvature``, which is the Guttman step for unit weights."""
    inverse_curvature = 1 / curvature[:, None]
    return lambda points, stress, gradient: gradient * inverse_curvature


def make_guttman_step(target: Target) -> StepFunction:
    """Return the Guttman step for arbitrary weights, using one factorisation of their Laplacian."""
    weights = make_weight_matrix(target)
    degrees = weights.sum(axis=1)
    laplacian = np.diag(degrees * (1 + LAPLACIAN_RIDGE)) - weights
    # Adding a constant removes the null space of the Laplacian, which is translation.
    factor = cho_factor(laplacian + np.median(degrees) / len(degrees), check_finite=False)
    return lambda points, stress, gradient: cho_solve(factor, gradient, check_finite=False)


def make_gradient_step(curvature: np.ndarray) -> StepFunction:
    """Return a gradient step function whose step size grows unless the stress increases."""
    step_size = 0.5 / curvature.max()
    best_stress = np.inf

    def compute_step(points: np.ndarray, stress: float, gradient: np.ndarray) -> np.ndarray:
        """Adapt the step size to ``stress``, and return the step."""
        nonlocal step_size, best_stress
        step_size *= STEP_GROWTH_FACTOR if stress <= best_stress else STEP_SHRINK_FACTOR
        best_stress = min(best_stress, stress)
        return step_size * gradient

    return compute_step


def make_pseudo_newton_step(
    target: Target, compute_disparities: Callable[[], np.ndarray], curvature: np.ndarray
) -> StepFunction:
    """Return Sammon's step: the gradient over the absolute diagonal of the Hessian."""
    weights = make_weight_matrix(target)
    min_second_derivatives = SAMMON_MIN_CURVATURE_FRACTION * curvature[:, None]

    def compute_step(points: np.ndarray, stress: float, gradient: np.ndarray) -> np.ndarray:
        """Compute the diagonal of the Hessian at ``points``, and return the step."""
        distances = np.maximum(cdist(points, points), SAMMON_MIN_DISTANCE)
        ratios = np.nan_to_num(compute_disparities()) / distances
        # One expression for each axis, so that NumPy reuses its n by n temporary arrays.
        second_derivatives = [
            (weights * (1 - ratios * (1 - ((x - x[:, None]) / distances) ** 2))).sum(axis=1)
            for x in points.T
        ]
        denominators = np.maximum(np.abs(second_derivatives).T, min_second_derivatives)
        return SAMMON_STEP_FACTOR * gradient / denominators

    return compute_step


def make_scg_step(
    compute_gradient: Callable[[np.ndarray], np.ndarray], curvature: np.ndarray
) -> StepFunction:
    """Return the step of scaled conjugate gradients (Møller, 1993).

    A damped estimate of the curvature along each conjugate direction replaces the line search.
    """
    best_stress = np.inf
    predicted_decrease = np.inf
    damping = SCG_INITIAL_DAMPING * curvature.mean()
    direction = np.zeros(1)
    previous_gradient = np.zeros(1)

    def compute_step(points: np.ndarray, stress: float, gradient: np.ndarray) -> np.ndarray:
        """Update the damping and the conjugate direction, and return the step."""
        nonlocal best_stress, predicted_decrease, damping, direction, previous_gradient
        has_previous_step = best_stress < np.inf
        if has_previous_step:  # damp less if the quadratic model predicted the decrease well
            gain_ratio = (best_stress - stress) / predicted_decrease
            if gain_ratio > 0.75:
                damping *= 0.25
            elif gain_ratio < 0.25:
                damping *= 4
        if stress > best_stress or not gradient.any():
            return np.zeros_like(gradient)

        if has_previous_step:  # the Polak-Ribière formula
            numerator = np.vdot(gradient, gradient - previous_gradient)
            direction = direction * numerator / np.vdot(previous_gradient, previous_gradient)
        direction = direction + gradient
        if np.vdot(direction, gradient) <= 0:  # not a descent direction, so restart
            direction = gradient
        squared_norm = np.vdot(direction, direction)
        slope = np.vdot(direction, gradient)

        epsilon = SCG_FINITE_DIFFERENCE_STEP / np.sqrt(squared_norm)
        gradient_change = compute_gradient(points + epsilon * direction) - gradient
        second_derivative = np.vdot(direction, gradient_change) / epsilon
        if second_derivative + damping * squared_norm <= 0:  # make the damped curvature positive
            damping = -2 * second_derivative / squared_norm + damping
        step_size = slope / (second_derivative + damping * squared_norm)

        best_stress = stress
        predicted_decrease = slope * step_size
        previous_gradient = gradient
        return step_size * direction

    return compute_step

"""The minimiser that all methods share: safeguarded L-BFGS, preconditioned by a descent step."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from tqdm import tqdm

from jofc._numerics import (
    compile_kernel,
    compute_dot,
    make_array_type,
    make_readonly_array_type,
    register_inline,
)

# An objective takes B configurations x, of shape (B, ...), and the indices of their B problems.
# It returns their stress (B,), half its gradient, and a descent step: stress decreases from x
# towards x - step.
Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
# Called with the iteration number, the configuration and its stress.
IterationCallback = Callable[[int, np.ndarray, float], None]

LBFGS_MEMORY_SIZE = 5  # corrections from which L-BFGS estimates the curvature
MIN_TOL = 1e-15
CLOSE_FIT_TOL_FACTOR = 200  # see `minimise`
MAX_REJECTED_TRIALS = 20  # consecutive
MIN_BACKTRACK_FRACTION = 0.1
MAX_BACKTRACK_FRACTION = 0.5

# Rows of an iterate, and of a correction, which is the difference between consecutive iterates.
POINT_ROW = 0
GRADIENT_ROW = 1
STEP_ROW = 2

# Entries of the integer status of a problem.
N_ITER = 0  # accepted iterations; the start is iteration 0
N_CORRECTIONS = 1  # corrections stored since the last reset, including overwritten ones
N_REJECTED = 2  # trials rejected since the last accepted one
HAS_CONVERGED = 3


@dataclass
class Solution:
    """The result of `minimise`. The first axis indexes the problems, except in ``history``."""

    points: np.ndarray
    gradient: np.ndarray
    stress: np.ndarray
    converged: np.ndarray
    history: np.ndarray  # stress of the first problem at the start and after each iteration


def minimise(
    objective: Objective,
    start: np.ndarray,
    total: Any,
    tol: float,
    max_iter: int,
    accelerated: bool = True,
    callback: IterationCallback | None = None,
    progress: bool = False,
) -> Solution:
    """Minimise the stress of ``len(start)`` independent problems. Stress never increases.

    Parameters
    ----------
    start : array of shape (n_problems, ...)
        The initial configurations.
    total : float or array of shape (n_problems,)
        The normalising constant of each problem's stress.
    tol : float
        A problem has converged when both the last decrease in stress and the predicted next one are
        at most ``tol * min(total, CLOSE_FIT_TOL_FACTOR * stress)``, so close fits run longer.
    accelerated : bool
        Whether to use L-BFGS. Otherwise only the descent steps of ``objective`` are taken.
    callback : callable, optional
        Called after each iteration of the first problem, and for its start.
    progress : bool
        Whether to show a progress bar for the first problem.
    """
    n_problems = len(start)
    shape = start.shape[1:]
    totals = np.atleast_1d(total)
    tol = max(tol, MIN_TOL)
    memory_size = LBFGS_MEMORY_SIZE if accelerated else 0

    trials = np.array(start, dtype=float, order="C").reshape(n_problems, -1)
    n_variables = trials.shape[1]
    iterates = np.empty((n_problems, 3, n_variables))
    corrections = np.empty((n_problems, memory_size, 3, n_variables))
    stresses = np.full(n_problems, np.inf)
    statuses = np.zeros((n_problems, 4), dtype=np.int64)
    statuses[:, N_ITER] = -1
    active_indices = np.arange(n_problems, dtype=np.int64)
    workspace = np.empty((4, max(n_variables, memory_size)))
    history: list[float] = []
    progress_bar = tqdm(desc="Lowering stress", unit=" iterations") if progress else None

    while len(active_indices):
        trial_stresses, gradients, steps = objective(trials.reshape(-1, *shape), active_indices)
        n_active = _process_trials(
            iterates,
            corrections,
            stresses,
            statuses,
            totals,
            tol,
            max_iter,
            active_indices,
            trials,
            trial_stresses,
            gradients.reshape(trials.shape),
            steps.reshape(trials.shape),
            workspace,
        )
        trials = trials[:n_active]
        active_indices = active_indices[:n_active]
        iteration = len(history)
        if statuses[0, N_ITER] == iteration:  # the first problem accepted its trial
            if callback:
                callback(iteration, iterates[0, POINT_ROW].reshape(shape), float(stresses[0]))
            if progress_bar is not None and iteration > 0:
                progress_bar.set_postfix(stress=stresses[0] / totals[0], refresh=False)
                progress_bar.update()
            history.append(stresses[0])
    if progress_bar is not None:
        progress_bar.close()

    if not np.isfinite(stresses).all():
        raise ValueError(
            "Stress overflows: some dissimilarities or weights are too large "
            "relative to the others."
        )
    return Solution(
        points=iterates[:, POINT_ROW].reshape(start.shape),
        gradient=iterates[:, GRADIENT_ROW].reshape(start.shape),
        stress=stresses,
        converged=statuses[:, HAS_CONVERGED] > 0,
        history=np.array(history),
    )


@register_inline
def _propose_trial(
    iterate: np.ndarray,
    corrections: np.ndarray,
    n_corrections: int,
    next_trial: np.ndarray,
    workspace: np.ndarray,
) -> float:
    """Write the L-BFGS update of ``iterate`` to ``next_trial``; return the predicted decrease.

    This is the two-loop recursion. Its initial inverse Hessian is the map from gradient to descent
    step, and ``corrections`` is a ring buffer.
    """
    gradient = workspace[0]
    step = workspace[1]
    alphas = workspace[2]
    curvatures = workspace[3]
    n_variables = len(next_trial)
    memory_size = len(corrections)
    n_available = min(n_corrections, memory_size)
    for i in range(n_variables):
        gradient[i] = iterate[GRADIENT_ROW, i]
        step[i] = iterate[STEP_ROW, i]

    for age in range(n_available):
        correction = corrections[(n_corrections - 1 - age) % memory_size]
        curvatures[age] = compute_dot(correction[POINT_ROW], correction[GRADIENT_ROW])
        alpha = compute_dot(correction[POINT_ROW], gradient) / curvatures[age]
        alphas[age] = alpha
        for i in range(n_variables):
            gradient[i] -= alpha * correction[GRADIENT_ROW, i]
            step[i] -= alpha * correction[STEP_ROW, i]

    if n_available:  # scale the initial inverse Hessian to the latest correction
        correction = corrections[(n_corrections - 1) % memory_size]
        gamma = curvatures[0] / compute_dot(correction[GRADIENT_ROW], correction[STEP_ROW])
        for i in range(n_variables):
            step[i] *= gamma

    for age in range(n_available - 1, -1, -1):
        correction = corrections[(n_corrections - 1 - age) % memory_size]
        coefficient = alphas[age] - compute_dot(correction[GRADIENT_ROW], step) / curvatures[age]
        for i in range(n_variables):
            step[i] += coefficient * correction[POINT_ROW, i]

    for i in range(n_variables):
        next_trial[i] = iterate[POINT_ROW, i] - step[i]
    return compute_dot(iterate[GRADIENT_ROW], step)


@register_inline
def _compute_curvature(iterate: np.ndarray, trial: np.ndarray, gradient: np.ndarray) -> float:
    """Return the dot product of the changes in point and in gradient from ``iterate``."""
    curvature = 0.0
    for i in range(len(trial)):
        curvature += (trial[i] - iterate[POINT_ROW, i]) * (gradient[i] - iterate[GRADIENT_ROW, i])
    return curvature


@compile_kernel(
    (
        make_array_type(3),  # iterates
        make_array_type(4),  # corrections
        make_array_type(1),  # stresses
        numba.int64[:, ::1],  # statuses
        make_readonly_array_type(1),  # totals
        numba.float64,  # tol
        numba.int64,  # max_iter
        numba.int64[::1],  # active_indices
        make_array_type(2),  # trials
        make_readonly_array_type(1),  # trial_stresses
        make_readonly_array_type(2),  # gradients
        make_readonly_array_type(2),  # steps
        make_array_type(2),  # workspace
    )
)
def _process_trials(
    iterates: np.ndarray,
    corrections: np.ndarray,
    stresses: np.ndarray,
    statuses: np.ndarray,
    totals: np.ndarray,
    tol: float,
    max_iter: int,
    active_indices: np.ndarray,
    trials: np.ndarray,
    trial_stresses: np.ndarray,
    gradients: np.ndarray,
    steps: np.ndarray,
    workspace: np.ndarray,
) -> int:
    """Do one L-BFGS step per active problem, and return the number that remain active.

    A trial point is accepted unless it increases the stress, in which case the step backtracks.
    The first five arrays have an entry for every problem, and the first four are updated in place.
    The five from ``active_indices`` on have an entry for every active problem. The indices and next
    trial points of the remaining problems overwrite the start of ``active_indices`` and ``trials``.
    """
    n_variables = trials.shape[1]
    memory_size = corrections.shape[1]
    n_next = 0
    for trial_index in range(len(active_indices)):
        problem = active_indices[trial_index]
        iterate = iterates[problem]
        memory = corrections[problem]
        status = statuses[problem]
        trial = trials[trial_index]
        trial_stress = trial_stresses[trial_index]
        gradient = gradients[trial_index]
        step = steps[trial_index]
        decrease = stresses[problem] - trial_stress
        min_decrease = tol * min(totals[problem], CLOSE_FIT_TOL_FACTOR * trial_stress)

        if trial_stress <= stresses[problem]:
            needs_correction = memory_size > 0 and status[N_ITER] >= 0
            if needs_correction and _compute_curvature(iterate, trial, gradient) > 0:
                correction = memory[status[N_CORRECTIONS] % memory_size]
                for i in range(n_variables):
                    correction[POINT_ROW, i] = trial[i] - iterate[POINT_ROW, i]
                    correction[GRADIENT_ROW, i] = gradient[i] - iterate[GRADIENT_ROW, i]
                    correction[STEP_ROW, i] = step[i] - iterate[STEP_ROW, i]
                status[N_CORRECTIONS] += 1
            for i in range(n_variables):
                iterate[POINT_ROW, i] = trial[i]
                iterate[GRADIENT_ROW, i] = gradient[i]
                iterate[STEP_ROW, i] = step[i]
            stresses[problem] = trial_stress
            status[N_ITER] += 1
            status[N_REJECTED] = 0

            predicted_decrease = _propose_trial(
                iterate, memory, status[N_CORRECTIONS], trials[n_next], workspace
            )
            is_stationary = max(decrease, predicted_decrease) <= min_decrease
            is_exact_fit = trial_stress <= tol**2 * totals[problem]
            status[HAS_CONVERGED] = is_stationary or is_exact_fit
            if status[HAS_CONVERGED] or status[N_ITER] >= max_iter:
                continue
        else:
            status[N_REJECTED] += 1
            is_rounding_error = -decrease < min_decrease / 1000
            if status[N_REJECTED] > MAX_REJECTED_TRIALS or is_rounding_error:
                status[HAS_CONVERGED] = True
                continue
            if status[N_CORRECTIONS] and status[N_REJECTED] > 1:
                # The safeguard: discard the corrections, and take the descent step.
                status[N_CORRECTIONS] = 0
                _propose_trial(iterate, memory, 0, trials[n_next], workspace)
            else:  # backtrack to the minimum of a parabola between the iterate and the trial
                slope = 0.0
                for i in range(n_variables):
                    slope += iterate[GRADIENT_ROW, i] * (iterate[POINT_ROW, i] - trial[i])
                fraction = slope / (trial_stress - stresses[problem] + 2 * slope)
                if fraction > MIN_BACKTRACK_FRACTION:
                    fraction = min(fraction, MAX_BACKTRACK_FRACTION)
                else:  # including NaN
                    fraction = MIN_BACKTRACK_FRACTION
                for i in range(n_variables):
                    displacement = trial[i] - iterate[POINT_ROW, i]
                    trials[n_next, i] = iterate[POINT_ROW, i] + fraction * displacement
        active_indices[n_next] = problem
        n_next += 1
    return n_next

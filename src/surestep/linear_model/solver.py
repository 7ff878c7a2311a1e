"""The default solver: passes of the joined method, finished and certified by Newton steps.

Passes are slow along nearly collinear columns, and their shifts never cancel exactly, which a
duality gap needs when there is no penalty. Newton steps solve for the same clipped slopes of all
rows at once. They cost more, so the passes go first, for longer the wider the matrix is.
"""

import numpy as np

from surestep.linear_model.epochs import ShiftedEpochs
from surestep.linear_model.hessian import DIRECT_WIDTH
from surestep.linear_model.kernels import rowwise
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.monitor import Monitor
from surestep.linear_model.newton import Newton
from surestep.linear_model.problem import Problem

_COLUMNS_PER_EPOCH = 25
_WIDE_EPOCHS = 100
_EPOCHS_PER_CHECK = 4
_NEWTON_STEPS_PER_TURN = 150
# With so few values, solving to rounding error takes milliseconds.
_TINY_MATRIX = 1000


def solve(
    problem: Problem, start: Array, warm: bool, monitor: Monitor, rng: np.random.Generator | None
) -> None:
    """Run until the monitor has converged or is exhausted."""
    width = problem.design.width
    epochs = ShiftedEpochs(problem, start, rng)
    budget = max(1, min(width, DIRECT_WIDTH) // _COLUMNS_PER_EPOCH)
    if width > DIRECT_WIDTH and not problem.unpenalized.any():
        budget = _WIDE_EPOCHS
    if warm:
        # Passes would begin by scattering a point that may be nearly optimal.
        monitor.offer(problem.evaluate(start))
        shifts = problem.slopes(monitor.best.predictions)
    else:
        _run_epochs(problem, epochs, monitor, budget)
        shifts = epochs.shifts

    while not monitor.exhausted and (not monitor.converged or problem.nonzeros <= _TINY_MATRIX):
        shifts = _run_newton(problem, shifts, epochs.states["norm"], monitor)
        if monitor.converged or monitor.exhausted:
            return
        budget *= 2
        epochs.restart(monitor.best.point, shifts)
        _run_epochs(problem, epochs, monitor, budget)
        shifts = epochs.shifts


def _run_epochs(problem: Problem, epochs: ShiftedEpochs, monitor: Monitor, budget: int) -> None:
    for done in range(1, budget + 1):
        epochs.run()
        monitor.epochs += 1
        if done == budget or monitor.exhausted:
            monitor.offer(problem.evaluate(epochs.recommended_point()))
            monitor.record()
            return
        if done % _EPOCHS_PER_CHECK == 0 and not problem.unpenalized.any():
            monitor.offer(problem.evaluate(epochs.recommended_point()))
            monitor.record(problem.lower_bound(monitor.best, epochs.shifts))
            if monitor.converged:
                return


def _run_newton(problem: Problem, shifts: Array, norms: Array, monitor: Monitor) -> Array:
    """Step until the rounded objective is nearly minimized, tighten it, and repeat."""
    newton = Newton(problem, monitor.best, shifts, norms)
    to_the_end = problem.nonzeros <= _TINY_MATRIX
    for steps_left in reversed(range(_NEWTON_STEPS_PER_TURN)):
        decrement = newton.step()
        monitor.newton_steps += 1
        rounding, allowance = newton.rounding_error(), monitor.allowance
        last = steps_left == 0 or monitor.exhausted
        # A smooth loss has little left to gain after a full step, whatever that step gained.
        remaining = 0.0 if newton.took_full_step and not newton.rows.kinked else decrement
        promising = remaining + rounding < allowance and newton.shifts_cancel()

        bound, strayed = 0.0, newton.rows.strayed()
        if promising or last:
            candidate, shifts = problem.evaluate(newton.feasible_point), newton.shifts()
            monitor.offer(candidate)
            bound = problem.lower_bound(candidate, shifts)
            if newton.rows.any_frozen and monitor.best.objective - bound > monitor.allowance:
                whole = problem.loss, candidate.predictions, problem.targets, shifts, problem.shares
                strayed |= rowwise.tangent_gap(*whole) > 2 * rounding + decrement
        monitor.record(bound)

        finished = not to_the_end or (decrement <= 1e-22 * problem.null.loss and promising)
        if last or (monitor.converged and finished):
            break
        if strayed:
            newton.thaw()
        elif decrement < rounding and (rounding > allowance / 2 or promising):
            newton.tighten()
    return shifts

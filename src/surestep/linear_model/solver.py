"""The default solver: passes of the joined method, finished and certified by Newton steps.

Passes are slow along nearly collinear columns, and their shifts never cancel exactly, which a
duality gap needs when there is no penalty. Newton steps move all the shifts at once. They cost
more, so the passes go first, for longer the wider the matrix is.
"""

import numpy as np

from surestep.linear_model.epochs import ShiftedEpochs
from surestep.linear_model.kernels.rows import Array
from surestep.linear_model.monitor import Monitor
from surestep.linear_model.newton import Newton
from surestep.linear_model.problem import Problem

WIDE = 600
_FEWEST_EPOCHS, _COLUMNS_PER_EPOCH = 2, 25
_WIDE_EPOCHS = 100
# Kinks under an L2 penalty make the costliest Newton systems, and the passes do well on them.
_RIDGE_EPOCHS = 700
_EPOCHS_PER_CHECK = 4
_NEWTON_STEPS_PER_TURN = 100
# With so few values, solving to rounding error takes milliseconds.
_TINY_MATRIX = 1000
# A gap estimated below this share of the objective cannot be narrowed in double precision.
_RESOLUTION = 1e-15


def solve(
    problem: Problem, start: Array, warm: bool, monitor: Monitor, rng: np.random.Generator | None
) -> None:
    """Run until the monitor has converged or is exhausted."""
    width = problem.design.width
    epochs = ShiftedEpochs(problem, start, rng)
    budget = max(_FEWEST_EPOCHS, min(width, WIDE) // _COLUMNS_PER_EPOCH)
    if width > WIDE and not problem.unpenalized.any():
        budget = _RIDGE_EPOCHS if problem.loss.kinked and problem.penalty.l2.any() else _WIDE_EPOCHS
    if warm:
        monitor.offer(problem.evaluate(start))
    else:
        _run_epochs(problem, epochs, monitor, budget)

    thorough = problem.nonzeros <= _TINY_MATRIX
    while not monitor.exhausted and (thorough or not monitor.satisfied):
        _run_newton(problem, epochs.norms, monitor, thorough)
        if monitor.converged or monitor.exhausted:
            return
        budget *= 2
        _run_epochs(problem, epochs, monitor, budget)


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
            if monitor.satisfied:
                return


def _run_newton(problem: Problem, norms: Array, monitor: Monitor, thorough: bool) -> None:
    """Step until the monitor is satisfied or, if `thorough`, until only rounding error is left."""
    newton = Newton(problem, monitor.best, norms)
    for steps_left in reversed(range(_NEWTON_STEPS_PER_TURN)):
        estimate = newton.step()
        monitor.newton_steps += 1
        monitor.offer(newton.candidate(monitor.best.objective))
        floor = _RESOLUTION * monitor.best.typical_objective + 1e-4 * problem.negligible
        last = steps_left == 0 or monitor.exhausted or not estimate > floor
        if not last and (thorough or estimate > monitor.allowance):
            monitor.record()
            continue
        # The steps' running predictions may have gathered rounding error, so a proof redoes them.
        monitor.best = problem.evaluate(monitor.best.point)
        monitor.record(problem.lower_bound(monitor.best, newton.system.shifts()))
        if last and not monitor.converged:
            monitor.offer(problem.evaluate(problem.within_bounds(newton.point)))
        if last or monitor.satisfied:
            return

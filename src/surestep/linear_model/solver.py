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
from surestep.linear_model.screening import Screen, P

WIDE = 600
_COLUMNS_PER_EPOCH = 25
_WIDE_EPOCHS = 100
_EPOCHS_PER_CHECK = 4
_NEWTON_STEPS_PER_TURN = 100
# With so few values, solving to rounding error takes milliseconds.
_TINY_MATRIX = 1000


def solve(
    problem: Problem, start: Array, warm: bool, monitor: Monitor, rng: np.random.Generator | None
) -> None:
    """Run until the monitor has converged or is exhausted."""
    width = problem.design.width
    epochs = ShiftedEpochs(problem, start, rng)
    screen = Screen(problem, epochs.states["norm"])
    budget = max(P["E"], min(width, WIDE) // _COLUMNS_PER_EPOCH)
    if width > WIDE and not problem.unpenalized.any():
        budget = _WIDE_EPOCHS
    if warm:
        monitor.offer(problem.evaluate(start))
    else:
        _run_epochs(problem, epochs, monitor, budget)

    while not monitor.exhausted and (not monitor.converged or problem.nonzeros <= _TINY_MATRIX):
        if _run_newton(problem, screen, monitor):
            continue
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
            if monitor.converged:
                return


def _run_newton(problem: Problem, screen: Screen, monitor: Monitor) -> bool:
    start = monitor.best
    chosen = screen.choose(start.predictions)
    level = P["level"] * (start.typical_objective + monitor.noise)
    if screen.margin < np.inf:
        level *= P["flevel"]
    newton = Newton(problem, start, chosen, level)
    to_the_end = problem.nonzeros <= _TINY_MATRIX
    for steps_left in reversed(range(_NEWTON_STEPS_PER_TURN)):
        estimate = newton.step()
        monitor.newton_steps += 1
        strayed = screen.strayed(newton.predictions)
        last = steps_left == 0 or monitor.exhausted or not estimate > 1e-22 * start.objective
        bound = 0.0
        if last or strayed or estimate < monitor.allowance:
            candidate = problem.evaluate(newton.feasible_point(monitor.best.objective))
            monitor.offer(candidate)
            if not strayed:
                bound = problem.lower_bound(candidate, newton.shifts())
                strayed = monitor.best.objective - bound > monitor.allowance and screen.crossed(start.predictions, candidate.predictions)
                if strayed: screen.share /= 2
        monitor.record(bound)
        if monitor.converged and not to_the_end:
            return False
        if strayed:
            screen.share *= 2.5
            return True
        if last and (estimate > 0 or steps_left < _NEWTON_STEPS_PER_TURN - 3):
            return False
    return False

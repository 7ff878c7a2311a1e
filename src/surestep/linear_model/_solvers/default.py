"""The default solver: epochs of the joined method, finished and certified by Newton steps.

Epochs are slow along nearly collinear columns, and their shifts never cancel exactly, which a
duality gap needs when there is no penalty. Newton steps move all the shifts at once. They cost
more, so the epochs go first, for longer the wider the matrix is.
"""

import numpy as np

from surestep._core import Array
from surestep.linear_model._newton.proof import Prover
from surestep.linear_model._newton.steps import Newton
from surestep.linear_model._problem.certificate import lower_bound
from surestep.linear_model._problem.coordinates import WIDE
from surestep.linear_model._problem.joint import JointProblem
from surestep.linear_model._problem.objective import ScaledProblem
from surestep.linear_model._solvers.epochs import ShiftedEpochs
from surestep.linear_model._solvers.monitor import Monitor

# The first epoch finds the region and the second sets its step. A Newton step's cost grows with
# the square of the width and an epoch's in proportion, so wider matrices get more epochs first.
_FEWEST_EPOCHS, _COLUMNS_PER_EPOCH = 2, 25
# Under a penalty the epochs' own shifts can prove the gap, which spares a wide Newton system.
_WIDE_EPOCHS = 100
# Kinks under an L2 penalty make the costliest Newton systems, and the epochs do well on them.
# This many still leave Newton steps a share of the default max_iter.
_RIDGE_EPOCHS = 700
# A gap takes two passes over the matrix, so checking each epoch would double the work.
_EPOCHS_PER_CHECK = 4
# Newton steps that work need a few dozen at most. Past this they are stuck, and epochs take over.
_NEWTON_STEPS_PER_TURN = 100
# With so few values, solving to rounding error takes milliseconds.
_TINY_MATRIX = 1000
# A gap estimated below this share of the objective cannot be narrowed in double precision.
_RESOLUTION = 1e-15
# An exact fit's objective is 0, so it aims at this share of a negligible loss, well inside it.
_EXACT_FIT = 1e-4


def solve(
    problem: ScaledProblem,
    start: Array,
    warm: bool,
    monitor: Monitor,
    rng: np.random.Generator | None,
) -> Array | None:
    """Run until the monitor has converged or is exhausted, or rounding prevents a proof.

    Returns the shifts of a Newton step that has proved the gap, if one has.
    """
    width = problem.design.width
    # The epochs' kernel takes one prediction a row.
    epochs = None if isinstance(problem, JointProblem) else ShiftedEpochs(problem, start, rng)
    budget = max(_FEWEST_EPOCHS, min(width, WIDE) // _COLUMNS_PER_EPOCH)
    if width > WIDE and not problem.unpenalized.any():
        budget = (
            _RIDGE_EPOCHS if problem.loss.has_kinks and problem.penalty.l2.any() else _WIDE_EPOCHS
        )
    # Epochs may leave a log link's loss far above where they began.
    if warm or epochs is None or problem.loss.log_link:
        monitor.offer(problem.evaluate(start))
    if epochs and not warm:
        _run_epochs(problem, epochs, monitor, budget)

    prover, thorough = Prover(problem), problem.nonzeros <= _TINY_MATRIX
    while not monitor.exhausted and (thorough or not monitor.satisfied):
        _run_newton(problem, monitor, prover, thorough)
        if monitor.converged or monitor.exhausted:
            break
        if prover.independence is None:
            prover.take_care()
            if prover.unproved:
                continue
        elif prover.unproved or prover.is_weak:
            monitor.blame("unproved", problem.design.of_columns(prover.suspicion))
            break
        budget *= 2
        if epochs:
            _run_epochs(problem, epochs, monitor, budget)
    return prover.shifts


def _run_epochs(
    problem: ScaledProblem, epochs: ShiftedEpochs, monitor: Monitor, budget: int
) -> None:
    for done in range(1, budget + 1):
        epochs.run()
        monitor.epochs += 1
        if done == budget or monitor.exhausted:
            monitor.offer(problem.evaluate(epochs.recommended_point()))
            monitor.record()
            return
        if done % _EPOCHS_PER_CHECK == 0 and not problem.unpenalized.any():
            monitor.offer(problem.evaluate(epochs.recommended_point()))
            monitor.record(lower_bound(problem, monitor.best, epochs.shifts))
            if monitor.satisfied:
                return


def _run_newton(problem: ScaledProblem, monitor: Monitor, prover: Prover, thorough: bool) -> None:
    """Step until the monitor is satisfied or, if `thorough`, until only rounding error is left."""
    newton = Newton(problem, monitor.best, prover.independence)
    for steps_left in reversed(range(_NEWTON_STEPS_PER_TURN)):
        estimate = newton.step()
        monitor.newton_steps += 1
        monitor.offer(newton.candidate(monitor.best.objective))
        floor = _RESOLUTION * monitor.best.typical_objective + _EXACT_FIT * problem.negligible
        last = steps_left == 0 or monitor.exhausted or not estimate > floor
        if not last and (thorough or estimate > monitor.allowance):
            monitor.record()
            continue
        if not problem.is_firm:
            # Long steps leave rounding error in the running predictions, so a proof redoes them.
            monitor.best = problem.evaluate(monitor.best.point)
        wanted = monitor.best.objective - monitor.allowance
        monitor.record(prover.bound(newton.system, monitor.best, wanted))
        if last and not monitor.converged:
            monitor.offer(problem.evaluate(problem.within_bounds(newton.point)))
        if last or monitor.satisfied or (prover.unproved and prover.independence is None):
            return

"""The default solver: epochs of the joined method, finished and certified by Newton steps.

Epochs are slow along nearly collinear columns, and their shifts never cancel exactly, which a
duality gap needs when there is no penalty. Newton steps move all the shifts at once. They cost
more, so the epochs go first, for longer the wider the matrix is. A smooth loss under an L1
penalty starts with proximal Newton steps instead, which usually finish it.
"""

import numpy as np

from surestep._core import Array
from surestep.linear_model._monitor import Monitor
from surestep.linear_model._newton.hessian import DIRECT_WIDTH
from surestep.linear_model._newton.proof import Prover
from surestep.linear_model._newton.proximal import ProximalStep
from surestep.linear_model._newton.steps import Newton
from surestep.linear_model._problem.certificate import lower_bound
from surestep.linear_model._problem.coordinates import WIDE
from surestep.linear_model._problem.joint import JointProblem
from surestep.linear_model._problem.objective import ScaledProblem
from surestep.linear_model._solvers.epochs import ShiftedEpochs

# The first epoch finds the region and the second sets its step. A Newton step's cost grows with
# the square of the width and an epoch's in proportion, so wider matrices get more epochs first.
_FEWEST_EPOCHS, _COLUMNS_PER_EPOCH = 2, 25
# With this many rows for each column, the first epoch is enough.
_TALL = 5000
# Under a penalty the epochs' own shifts can prove the gap, which spares a wide Newton system.
_WIDE_EPOCHS = 100
# Kinks under an L2 penalty make the costliest Newton systems, and the epochs do well on them.
# This many still leave Newton steps a share of the default max_iter.
_RIDGE_EPOCHS = 700
# A gap takes two passes over the matrix, so checking each epoch would double the work.
_EPOCHS_PER_CHECK = 4
# Newton steps that work need a few dozen at most. Past this they are stuck, and epochs take over.
_NEWTON_STEPS_PER_TURN = 100
# The blur of the kinks may use this much of the allowed gap, and less after each failed proof.
_BLUR_SHARE, _BLUR_DECAY = 0.3, 0.1
# A full Newton step leaves about this share of the fall that it promised.
_LEFT_BY_A_STEP = 0.01
# Proximal steps hand over after this many that were rough or got nowhere, or this many in all.
_FAILED_STEPS, _PROXIMAL_STEPS = 3, 40
# With so few values, solving to rounding error takes milliseconds.
_TINY_MATRIX = 1000
# A gap estimated below this share of the objective cannot be narrowed in double precision.
_RESOLUTION = 1e-15
# An exact fit's objective is 0, so it aims at this share of a negligible loss, well inside it.
_EXACT_FIT = 1e-4


def minimize(
    problem: ScaledProblem,
    start: Array,
    warm: bool,
    monitor: Monitor,
    rng: np.random.Generator | None,
    *,
    is_thorough: bool = True,
) -> Array | None:
    """Run until the monitor has converged or is exhausted, or rounding prevents a proof.

    If it `is_thorough`, a tiny problem is solved to rounding error whatever the tolerance.
    Returns the shifts of a Newton step that has proved the gap, if one has.
    """
    thorough = is_thorough and problem.nonzeros <= _TINY_MATRIX
    is_smooth, is_sparse = not problem.loss.has_kinks, problem.penalty.l1.any()
    budget, epochs = _first_epochs(problem), None
    if warm or is_smooth:
        monitor.offer(problem.evaluate(start))
    if is_sparse and is_smooth:
        _run_proximal(problem, monitor)
        warm = True
    elif is_sparse and warm:
        _run_working_sets(problem, monitor, problem.slopes(monitor.best.predictions))
    # Only epochs that can prove the gap have anything to add to a warm start.
    if budget and (not warm or _epochs_can_prove(problem)) and not monitor.is_done:
        epochs = ShiftedEpochs(problem, monitor.best if warm else start, rng)
        _run_epochs(epochs, monitor, budget)
        if is_sparse and not warm:
            _run_working_sets(problem, monitor, epochs.shifts)

    prover = Prover(problem)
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
        if not isinstance(problem, JointProblem):
            epochs = epochs or ShiftedEpochs(problem, monitor.best, rng)
            _run_epochs(epochs, monitor, budget := max(2 * budget, _FEWEST_EPOCHS))
    return prover.shifts


def _epochs_can_prove(problem: ScaledProblem) -> bool:
    return problem.design.width > WIDE and not problem.unpenalized.any()


def _is_wide_kinked_ridge(problem: ScaledProblem) -> bool:
    return _epochs_can_prove(problem) and problem.loss.has_kinks and bool(problem.penalty.l2.any())


def _first_epochs(problem: ScaledProblem) -> int:
    if isinstance(problem, JointProblem):
        return 0  # The epochs' kernel takes one prediction a row.
    if _epochs_can_prove(problem):
        return _RIDGE_EPOCHS if _is_wide_kinked_ridge(problem) else _WIDE_EPOCHS
    if not (problem.loss.has_kinks or problem.loss.classifies):
        return 0  # Newton steps need no help with a parabola, and little with a log link.
    fewest = 1 if problem.n_rows > _TALL * problem.design.width else _FEWEST_EPOCHS
    return max(fewest, min(problem.design.width, WIDE) // _COLUMNS_PER_EPOCH)


def _run_epochs(epochs: ShiftedEpochs, monitor: Monitor, budget: int) -> None:
    problem = epochs.problem
    for done in range(1, budget + 1):
        epochs.run(revisits=_is_wide_kinked_ridge(problem))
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


def _run_working_sets(problem: ScaledProblem, monitor: Monitor, shifts: Array) -> None:
    """Take Newton steps on a growing part of the columns, for as long as that is small."""
    is_kept, widest = monitor.best.point != 0, min(problem.design.width // 2, DIRECT_WIDTH)
    while not monitor.is_done:
        gradient = problem.design.transpose_times(problem.shares * shifts)
        if len(working := problem.working_set(is_kept, gradient)) > widest:
            return
        part, best = problem.part(working), monitor.best
        inner, prover = monitor.inner(best._replace(point=best.point[working])), Prover(part)
        _run_newton(part, inner, prover, thorough=False)
        point, shifts = np.zeros_like(best.point), prover.last_shifts
        point[working], is_kept[working] = inner.best.point, True
        monitor.newton_steps = inner.newton_steps
        monitor.offer(inner.best._replace(point=point))
        monitor.record(lower_bound(problem, monitor.best, shifts))


def _run_proximal(problem: ScaledProblem, monitor: Monitor) -> None:
    failures = 0
    for _ in range(_PROXIMAL_STEPS):
        if monitor.is_done or failures == _FAILED_STEPS or monitor.best.objective <= 0:
            return
        step = ProximalStep(problem, monitor.best, monitor.allowance)
        monitor.newton_steps += 1
        monitor.offer(step.candidate or monitor.best)
        is_near = _LEFT_BY_A_STEP * step.fall <= monitor.allowance
        monitor.record(lower_bound(problem, monitor.best, step.shifts) if is_near else 0.0)
        failures += not step.is_solved or step.fall <= _LEFT_BY_A_STEP * monitor.allowance
        if step.candidate is None:
            return


def _run_newton(problem: ScaledProblem, monitor: Monitor, prover: Prover, thorough: bool) -> None:
    """Step until the monitor is satisfied or, if `thorough`, until only rounding error is left."""
    newton = Newton(problem, monitor.best, prover.independence)
    blur_share = 0.0 if thorough else _BLUR_SHARE
    for steps_left in reversed(range(_NEWTON_STEPS_PER_TURN)):
        estimate = newton.step(blur_share * monitor.allowance)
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
        blur_share *= _BLUR_DECAY
        if last and not monitor.converged:
            monitor.offer(problem.evaluate(problem.penalty.within_bounds(newton.point)))
        if last or monitor.satisfied or (prover.unproved and prover.independence is None):
            return

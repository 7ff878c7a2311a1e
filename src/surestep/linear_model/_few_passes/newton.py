"""Newton steps for a loss whose slope is continuous, one pass each, in plain NumPy.

After a full step, the rows' linearized slopes cancel. If all these shifts are slopes that the loss
can have, the mean of their tangents is a lower bound on the optimum. So the pass that measures a
step's end also proves its gap, which is of the fourth order in the step.
"""

import numpy as np

from surestep._core import Floats
from surestep._losses import LOSSES
from surestep.linear_model._basis import EPSILON
from surestep.linear_model._few_passes.design import influential_sample
from surestep.linear_model._few_passes.expansion import Expansion
from surestep.linear_model._monitor import Candidate, Monitor
from surestep.linear_model._null_model import ROUNDING
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._table import Table

# From a sample of so many rows for each term, two steps reach a gap of 1e-10. One of at least so
# many, and at most this share of the table, is still worth its pass.
_SAMPLE_PER_TERM, _FEWEST_PER_TERM, _LARGEST_SHARE = 2500, 500, 0.15
# If the rows are held in memory, the careful solver is faster than more steps.
_QUICK_STEPS, _SAMPLE_STEPS, _MOST_STEPS, _MOST_CUTS = 12, 30, 100, 30
# So many steps that gain next to nothing, yet prove nothing, show that rounding is in the way.
_IDLE_STEPS, _IDLE_SHARE = 4, 1e-4
# With so few values, steps to rounding error take a millisecond.
_TINY_MATRIX, _TINY_FALL = 20_000, 1e-9
# A step that gains more of the objective is not worth the cost of trying a proof.
_HOPE = 3e-3
# With a smaller share of the rows on its parabola, Huber's loss is better taken for a kink.
_CURVED = 0.02
_FADING, _FADED = 0.25, 0.05
# A step separates if some row gains this much, and none loses this share of that.
_GAIN, _LEVEL = 0.5, 1e-4
# What the shifts may miss of cancelling, squared, as a share of the objective.
_MISSED = 1e-14


@np.errstate(all="ignore")
def fit_by_newton(table: Table, plan: Plan, monitor: Monitor, is_held: bool) -> None:
    """Step from the monitor's model, or from a sample's fit, until the gap is proven or cannot be.

    If the table `is_held` in memory, whatever is awkward is left to the careful solver.
    """
    expansion = Expansion(table, plan, monitor.fit)
    width, n_rows = len(expansion.factor), table.survey.n_rows
    size = min(_SAMPLE_PER_TERM * width, _LARGEST_SHARE * n_rows)
    is_large = size > _FEWEST_PER_TERM * width
    if monitor.model is None and is_large and plan.loss != LOSSES["squared_error"]:
        sample = influential_sample(expansion.design, plan, size)[0]
        monitor.model = _rough_fit(Expansion(sample, plan, monitor.fit))
    start = table.agreed(expansion.to_point(monitor.model))
    may_be_kinked = plan.loss.has_kinks and (is_held or is_large)
    if may_be_kinked and table.agreed(expansion.curved_share(start)) < _CURVED:
        return

    walk, idle = _Walk(expansion, start), 0
    hope = _TINY_FALL if n_rows * width <= _TINY_MATRIX else min(10 * monitor.tol**0.5, _HOPE)
    for _ in range(_QUICK_STEPS if is_held else _MOST_STEPS):
        if not walk.aim() or (is_held and walk.is_awkward):
            return
        if walk.is_within(monitor.tol) and walk.is_endless:
            monitor.blame("separated", expansion.of_columns(walk.last_step))
            return
        idle += walk.is_within(monitor.tol * _IDLE_SHARE) and walk.gain < _GAIN
        if idle > _IDLE_STEPS or not walk.advance(walk.is_quadratic or walk.is_within(hope)):
            break
        monitor.best, monitor.model = walk.candidate, expansion.to_model(walk.point)
        monitor.objective, monitor.newton_steps = walk.objective, monitor.newton_steps + 1
        is_proven = walk.prove(monitor)
        monitor.record()
        if is_proven or monitor.exhausted:
            return
    if walk.basis.is_weak:
        monitor.blame("unproved", expansion.of_columns(walk.basis.independence() ** -0.5 - 1))


def _rough_fit(expansion: Expansion) -> Predictor:
    """Stop well within the sample's own error, which also stops a chance separation in time."""
    expansion.lent = float(expansion.loss.has_kinks)
    walk = _Walk(expansion, expansion.table.agreed(expansion.to_point(None)))
    for _ in range(_SAMPLE_STEPS):
        if not walk.aim() or walk.is_within(0.1 / _SAMPLE_PER_TERM) or not walk.advance(False):
            break
    return expansion.to_model(walk.point)


class _Walk:
    """A point with its sums, and the step that is aimed from it. All ranks take the same."""

    def __init__(self, expansion: Expansion, start: Floats) -> None:
        self.expansion, self.penalty, self.null = expansion, expansion.penalty, expansion.null
        self.is_quadratic = expansion.loss == LOSSES["squared_error"]
        self.point, self.step, self.agreed = start, np.zeros_like(start), expansion.table.agreed
        self.sums, (self.gain, self.loss) = expansion.after(start, self.step, False, True)
        self.objective = self.agreed(self.sums.loss + self.penalty.at(start))

    @property
    def candidate(self) -> Candidate:
        typical = self.sums.typical + self.penalty.at(self.point)
        return Candidate(self.point, np.empty(0), self.objective, self.agreed(typical))

    @property
    def is_awkward(self) -> bool:
        return bool(self.basis.is_weak or self.basis.dependent[self.expansion.factor > 0].any())

    @property
    def is_endless(self) -> bool:
        """Whether the last step could be repeated for ever, lowering some rows' losses."""
        is_free = not (self.penalty.l1.any() or self.penalty.l2.any())
        is_harmless = self.loss < _LEVEL * self.gain or self.objective <= self.null.noise
        return bool(is_free and self.gain > _GAIN and is_harmless)

    def is_within(self, share: float) -> bool:
        return bool(self.fall <= share * self.candidate.typical_objective + self.null.noise)

    def aim(self) -> bool:
        """Aim at the quadratic model's minimum, unless the sums have overflowed."""
        penalty, point, sums, outputs = self.penalty, self.point, self.sums, self.expansion.outputs
        if not all(np.isfinite(each).all() for each in sums if each is not None):
            return False
        if sums.hessian is not None:
            self.hessian, self.basis = self.expansion.curvature(point, sums)
        gradient, nulls = sums.gradient + penalty.l2 * point, self.basis.nulls
        if penalty.is_smooth().all():
            step = -self.basis.solve(gradient)
            if nulls.size:  # Of equally good steps, this is the one that no rounding chooses.
                step -= nulls @ np.linalg.lstsq(nulls[:-outputs], step[:-outputs])[0]
        else:
            from surestep.linear_model._newton.quadratic_program import minimize

            model, end = self.hessian + np.diag(self.hessian.diagonal() == 0), point.copy()
            limits = _MISSED * np.sqrt(abs(sums.typical) * model.diagonal())
            minimize(model, penalty._replace(l2=0 * point), limits, end, gradient.copy())
            step = end - point
        self.last_step, self.step = self.step, self.agreed(step)
        self.fall = self.agreed(-gradient @ step - penalty.l1 @ (abs(point + step) - abs(point)))
        return True

    def advance(self, proves: bool) -> bool:
        """Take as much of the step as descends, if any does."""
        expansion, has_kinks = self.expansion, self.expansion.loss.has_kinks
        self._has_shifts = proves and not expansion.lent
        is_blind = has_kinks and self._sees_in_nulls(self.sums.gradient)
        expansion.lent = 1.0 if is_blind else _FADING * expansion.lent * (expansion.lent > _FADED)
        for _ in range(_MOST_CUTS):
            wanted = self._has_shifts, not self.is_quadratic
            sums, (gain, loss) = expansion.after(self.point, self.step, *wanted)
            objective = self.agreed(sums.loss + self.penalty.at(self.point + self.step))
            if objective <= self.objective * (1 + ROUNDING) + self.null.noise:
                self.point, self.objective = self.point + self.step, objective
                self.sums, self.gain, self.loss = sums, gain, loss
                return True
            # Under a link, curvature grows at most exponentially along a move.
            longest = max(gain, loss)
            cut = np.fmin(0.5, np.log1p(longest) / longest) if expansion.has_link else 0.25
            self.step, self._has_shifts = self.agreed(cut * self.step), False
            expansion.lent = float(has_kinks)
        return False

    def prove(self, monitor: Monitor) -> bool:
        """Raise the monitor's bound if the last step's shifts give one. Tells if that is enough.

        A further step would cancel what the shifts miss by rounding. It costs at most its own
        length, squared, and as much again as their gap.
        """
        sums, penalty, basis, expansion = self.sums, self.penalty, self.basis, self.expansion
        # Beside weak directions, a null is more likely a weaker one.
        has_doubtful_nulls = basis.is_weak and basis.noise(basis.nulls).any()
        if not self._has_shifts or sums.strays or has_doubtful_nulls:
            return False
        aim = penalty.absorbed(sums.shift_gradient)
        missed = basis.length(residual := sums.shift_gradient - aim) ** 2
        if missed > _MISSED * self.objective + self.null.noise or self._sees_in_nulls(residual):
            return False
        gap = sums.clearance + penalty.at(self.point) - penalty.lowest(aim, self.point)
        gap = self.agreed(2 * max(gap, 0.0) + missed)
        monitor.bound, monitor.noise = max(monitor.bound, self.objective - gap), self.null.noise

        # Each of the user's predictions has a rounding error of its own.
        terms = expansion.of_columns(expansion.factor * self.point)
        terms = self.agreed(terms * (abs(expansion.design.offsets) + expansion.sizes[:-1]))
        error = EPSILON * (terms.sum() + np.abs(monitor.model.intercept).sum())
        lost = 3 * error * (sums.squared_slope / expansion.table.survey.n_rows) ** 0.5
        lost += error**2 * self.null.curvature
        is_exact = self.null.is_exact(expansion.loss, self.objective)
        monitor.lost = 0.0 if is_exact else self.agreed(lost)
        is_enough = gap <= monitor.tolerance / 2 + monitor.noise
        if is_enough and not monitor.converged:
            monitor.blame("rounded", terms)
        return is_enough

    def _sees_in_nulls(self, gradient: Floats) -> bool:
        """Tell whether the gradient slopes along a direction in which nothing curves."""
        if not (nulls := self.basis.nulls).size:
            return False
        noise = ROUNDING * (self.sums.squared_slope**0.5 + self.null.noise**0.5)
        return bool(self.agreed(float((abs(gradient @ nulls) > noise * abs(nulls).sum(0)).any())))

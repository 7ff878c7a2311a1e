"""Quantiles and Huber's loss, by a primal-dual interior-point method with Mehrotra's corrector.

Each row's loss is the most of t r - softness t^2 / 2 for a shift t from low to high, where r is
its residual. At the optimum the shifts cancel along every column, r - softness t = over - under
for two parts that are not negative, and over (high - t) = under (t - low) = 0. The method follows
the path on which those products are equal, down to zero. A step is one weighted least squares.
Compare Portnoy and Koenker (1997), "The Gaussian hare and the Laplacian tortoise".
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from surestep._core import Floats
from surestep._core.packing import size_of
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._passes import Chunks, add, quantiles
from surestep._passes.order import Weighted
from surestep.linear_model._absorbed.design import Block, Design, Fit, Gram
from surestep.linear_model._absorbed.levels import Factors
from surestep.linear_model._absorbed.within import require_memory

_AIM, _MOST_STEPS = 1e-10, 500
# An objective below this share of the first one is an exact fit's.
_EXACT = 1e-5
# A step goes this share of the way to the nearest bound.
_BOLDNESS = 0.9995
# No row's weight in a step exceeds its first by much more than the inverse of this.
_STIFFNESS = 1e-8
_BYTES_PER_ROW = 8 * 14


class _State:
    """One chunk's shifts and parts, for a point that is measured from the start."""

    def __init__(self, loss: PiecewiseQuadratic, start: Floats, cap: float, block: Block) -> None:
        self.loss, self.cap, self.block, self.size = loss, cap, block, block.size
        self.residuals = self.first = block.linear(start) - block.target
        self.shifts = np.zeros(self.size)
        # These are t - low and high - t. Each keeps its digits as it nears zero.
        self.below, self.above = (np.full(self.size, end) for end in (-loss.low, loss.high))

    def objectives(self) -> Floats:
        """Return the sum of the losses, and the same without outliers' excess."""
        losses = self.loss.value(self.residuals, 0.0)
        return np.array([losses, np.minimum(losses, self.cap)]) @ self.block.weights

    def begin(self, margin: float) -> float:
        self.over = np.maximum(self.residuals, 0.0) + margin / self.above
        self.under = np.maximum(-self.residuals, 0.0) + margin / self.below
        self.least_stiffness = _STIFFNESS * margin / (self.loss.high - self.loss.low) ** 2
        return self.products()

    def products(self) -> float:
        return float(self.block.weights @ (self.over * self.above + self.under * self.below))

    def predictor(self, factors: Factors) -> tuple[Gram, Floats]:
        stiffness = self.over / self.above + self.under / self.below
        self.curvatures = 1 / (stiffness + max(self.loss.softness, self.least_stiffness))
        return self.block.gram(factors, self.curvatures), self._aim_at(0.0, 0.0)

    def corrector(self, product: float) -> Floats:
        shift, over, under = self.changes
        return self._aim_at(
            (product + over * shift) / self.above, (product - under * shift) / self.below
        )

    def _aim_at(self, over: Floats | float, under: Floats | float) -> Floats:
        """Return the sums for the step that would give these parts if no shift changed."""
        self.aims = over, under
        self.pull = self.residuals - self.loss.softness * self.shifts - (over - under)
        return -self.block.sums(self.shifts + self.curvatures * self.pull)

    def follow(self, step: Floats) -> Floats:
        """Work out the rows' changes. Return how often the parts', and shifts', pass a bound."""
        shift = self.curvatures * (self.block.times(step) + self.pull)
        rise, fall = shift / self.above, shift / self.below
        over = self.aims[0] + self.over * (rise - 1)
        under = self.aims[1] - self.under * (fall + 1)
        self.changes = shift, over, under
        primal = -min((over / self.over).min(initial=0.0), (under / self.under).min(initial=0.0))
        return np.array([primal, max(rise.max(initial=0.0), -fall.min(initial=0.0))])

    def products_after(self, primal: float, dual: float) -> float:
        shift, over, under = self.changes
        products = (self.over + primal * over) * (self.above - dual * shift)
        products += (self.under + primal * under) * (self.below + dual * shift)
        return float(self.block.weights @ products)

    def move(self, point: Floats, primal: float, dual: float) -> tuple[float, Floats]:
        shift, over, under = self.changes
        self.over += primal * over
        self.under += primal * under
        self.shifts += (shift := dual * shift)
        self.above -= shift
        self.below += shift
        self.residuals = self.first + self.block.times(point)
        return self.products(), self.objectives()

    def balance(self, correction: Floats) -> float:
        """Make the shifts cancel, and return the factor by which they then exceed their range."""
        self.shifts -= self.block.times(correction)
        return max((self.shifts / end).max(initial=1.0) for end in (self.loss.low, self.loss.high))

    def bound(self, excess: float) -> float:
        heights = self.loss.tangent(self.residuals, 0.0, self.shifts / excess)
        return float(self.block.weights @ heights)


def robust_start(design: Design) -> tuple[Floats, float]:
    """Return least squares on targets that are clipped to their bulk, and the bulk's width."""
    need = design.blocks.summarize(lambda block: size_of(block) + _BYTES_PER_ROW * block.size)
    why = "Quantiles and Huber's loss with absorbed factors hold all the rows"
    require_memory(design.blocks, need // design.blocks.run.ranks.count, why)
    targets: Chunks[Weighted] = design.blocks.map(lambda block: (block.target - block.offset, None))
    low, high = quantiles(targets, [0.05, 0.95])
    ends = 2 * low - high, 2 * high - low
    return design.regress(lambda b: (b.target - b.offset).clip(*ends)), high - low


def interior_point(
    design: Design, loss: PiecewiseQuadratic, start: Floats, width: float, max_iter: int
) -> Fit:
    blocks, cap = design.blocks, (loss.high - loss.low) * width or np.inf
    with blocks.run.ranks.together():
        states = Chunks.of([_State(loss, start, cap, block) for block in blocks], blocks.run)

    def each(method: Callable[..., Any], *arguments: Any, merge: Any = add) -> Any:
        return states.summarize(lambda state: method(state, *arguments), merge)

    def lengths(step: Floats) -> Floats:
        overshoots = each(_State.follow, step, merge=np.maximum)
        if loss.softness:  # A parabola ties the parts to the shifts, so both must go equally far.
            overshoots[:] = overshoots.max()
        return _BOLDNESS / np.maximum(overshoots, _BOLDNESS)

    objective, typical = each(_State.objectives)
    if not objective:
        return Fit(start, 0.0, 0.0)
    point, negligible = np.zeros(design.width), _EXACT * typical
    products = each(_State.begin, typical / design.weight)
    for _ in range(min(max_iter, _MOST_STEPS)):
        gram, sums = each(_State.predictor, design.factors)
        system = design.system(gram)
        reached = each(_State.products_after, *lengths(system.solve(sums)))
        product = (reached / products) ** 3 * products / (2 * design.weight)
        step = system.solve(each(_State.corrector, product))
        primal, dual = lengths(step)
        point = point + primal * step
        products, (objective, typical) = each(_State.move, point, primal, dual)
        if is_done := products <= _AIM * max(typical, negligible):
            break

    correction = design.plain.solve(each(lambda state: state.block.sums(state.shifts)))
    bound = each(_State.bound, each(_State.balance, correction, merge=max))
    gap = abs(objective - bound) / max(bound, negligible)
    return Fit(start + point, objective, gap, not is_done and max_iter <= _MOST_STEPS)

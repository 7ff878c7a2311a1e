"""The optimizers of Gorbunov et al., "High-Probability Convergence for Composite and Distributed
Stochastic Minimization and Variational Inequalities with Heavy-Tailed Noise". With a shift h,

    D = clip(g - h, clip);   est = h + D;   then h <- h + shift_rate D.

The norm is over all groups. `step`, `clip` and `shift_rate` are numbers, or functions of the count
of steps. A group's `lr` multiplies its step, and its `prox` applies to each of its tensors. They
need no loss, but skip a step if they are given one that is not finite.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import torch

from surestep._core import Schedule, Value
from surestep._core.checks import value_at
from surestep._rules import updates
from surestep._rules.arithmetic import where
from surestep._rules.clipping import clip_factor, triangle_step, triangle_weight
from surestep._rules.updates import Update
from surestep.torch._optimizers.averaging import PointsOptimizer
from surestep.torch._optimizers.base import Optimizer, Params, ProcessGroup
from surestep.torch._optimizers.groups import bucket_step
from surestep.torch._runtime.buckets import Bucket
from surestep.torch._runtime.passes import Passes
from surestep.torch._runtime.proximal import apply_prox
from surestep.torch._runtime.state import EXACT, Group, is_half, local
from surestep.torch._runtime.statistics import Statistics, commit


def _measure(bucket: Bucket) -> Update:
    return updates.MeasureDifference(sign=-1.0 if bucket.group["maximize"] else 1.0)


class ProxClippedSGDShift(Optimizer):
    """x <- prox(x - step est).

    >>> from surestep.prox import L1
    >>> x = torch.zeros(1, requires_grad=True)
    >>> optimizer = ProxClippedSGDShift([x], step=0.5, clip=0.5, shift_rate=0.5, prox=L1(1.0))
    >>> for _ in range(100):
    ...     optimizer.zero_grad()
    ...     ((x - 3) ** 2 / 2).sum().backward()
    ...     optimizer.step()
    >>> round(x.item(), 4)
    2.0
    """

    _buffers: ClassVar[tuple[str, ...]] = ("shift",)

    def __init__(
        self,
        params: Params,
        step: Schedule,
        clip: Schedule,
        shift_rate: Schedule,
        *,
        prox: Callable[[Any, Any], Any] | None = None,
        maximize: bool = False,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        process_group: ProcessGroup = None,
    ) -> None:
        schedules = {"step": step, "clip": clip, "shift_rate": shift_rate}
        super().__init__(
            params, process_group, lr, weight_decay, **schedules, prox=prox, maximize=maximize
        )

    def _advance(self, passes: Passes, loss: Value) -> None:
        k = self._statistics["steps"]
        step, sums = self._scheduled("step", k, passes), passes.run(_measure, terms=2)
        ok, descend = self._clip(passes, loss, sums, k, step, {})
        passes.run(descend, ok)
        self._apply_proxes(passes, step, ok)

    def _scheduled(self, name: str, k: Value, passes: Passes | None) -> Value:
        schedule = self._option(name)
        if not callable(schedule):
            return schedule

        def value(counts: Any) -> list[Value]:
            [k] = counts
            return [value_at(schedule, int(k) if isinstance(k, float) else k, name)]

        return (value([float(k)]) if passes is None else passes.call(value, k))[0]

    def _clip(
        self,
        passes: Passes,
        loss: Value,
        sums: list[Value],
        k: Value,
        step: Value,
        changes: Statistics,
    ) -> tuple[Value, Callable[[Bucket], Update]]:
        """Commit the step. Returns whether it is taken, and each bucket's update."""
        loss, squared_difference, squared_norm = self._across_ranks(passes, loss, *sums)
        factor = clip_factor(squared_difference**0.5, self._scheduled("clip", k, passes))
        rate = self._scheduled("shift_rate", k, passes)
        step, descend = passes.scalar(step), updates.ShiftedDescend
        changes = changes | {
            "step_size": step,
            "gradient_norm": squared_norm**0.5,
            "clipped": self._statistics["clipped"] + (factor < 1),
        }
        ok = commit(self._statistics, loss + squared_difference + squared_norm, changes)
        return ok, lambda each: descend(*bucket_step(each, step), _measure(each).sign, factor, rate)

    def _apply_proxes(
        self, passes: Passes, step: Value, ok: Value, buffer: str | None = None
    ) -> None:
        for group, lr, moving in zip(self.param_groups, passes.rates, passes.moving, strict=True):
            if group["prox"] is not None and ok is not False and moving is not False:
                passes.call(partial(self._apply_prox, group, buffer), step * lr, ok & moving)

    def _apply_prox(self, group: Group, buffer: str | None, values: Any) -> None:
        step, wanted = values[0], values[1] != 0
        for param in (param for param in group["params"] if param.grad is not None):
            name = buffer or (EXACT if is_half(param) else None)
            point = param if name is None else self.state[param][name]
            apply_prox(group["prox"], point, step, wanted)
            if name == EXACT:
                local(param).copy_(where(wanted, local(point), local(param)))


class ProxClippedSSTMShift(PointsOptimizer, ProxClippedSGDShift):
    """The accelerated method. `step` is 1 / (a L), and from y = z and S = 0:

        s = (k + 2) step / 2;   x = (S y + s z) / (S + s);   z <- prox(z - s est(x));
        y <- (S y + s z) / (S + s);   S <- S + s.

    The model holds x in training, and y after `eval()`.
    """

    _buffers = ("shift", "y", "z")
    _own_statistics = ("total",)

    def _advance(self, passes: Passes, loss: Value) -> None:
        k, total = self._statistics["steps"], self._statistics["total"]
        step, weight = self._next_step(passes)
        passes.call(lambda _: self._edits.restart_any(self.state))
        sums = passes.run(_measure, terms=2)
        ok, descend = self._clip(passes, loss, sums, k, step, {"total": total + step})
        passes.run(lambda bucket: updates.DescendLeader(descend(bucket)), ok)
        self._apply_proxes(passes, step, ok, "z")
        mix = updates.SimilarTriangles(weight, self._next_step(passes)[1])
        passes.run(lambda _: mix, lambda bucket: ok & bucket.moving)
        passes.call(lambda _: self._edits.remember(self.state))

    def _next_step(self, passes: Passes | None) -> tuple[Value, Value]:
        k = self._statistics["steps"]
        size = triangle_step(self._scheduled("step", k, passes), k)
        return size, triangle_weight(size, self._statistics["total"])

    def _evaluation_weights(self, param: torch.Tensor) -> torch.Tensor:
        return self.state[param]["y"]

    def _training_weights(self, param: torch.Tensor) -> torch.Tensor:
        state = self.state[param]
        return updates.between(state["y"], state["z"], self._next_step(None)[1])


class ProxClippedSEGShift(ProxClippedSGDShift):
    """Extragradient, for min-max training: u = prox(x - step est1(x)); x <- prox(x - step est2(u)).

    Each call of `step` takes one of the two halves, so call it twice, with fresh gradients of all
    players each time. Between the two the model holds u. A group that maximizes the loss has
    `maximize=True`.
    """

    _buffers = ("shift", "second_shift", "anchor")

    def _advance(self, passes: Passes, loss: Value) -> None:
        k, second = self._statistics["steps"] // 2, self._statistics["steps"] % 2
        step, halves = self._scheduled("step", k, passes), (1 - second, second)
        sums = passes.run(lambda bucket: updates.MeasureHalf(_measure(bucket), *halves), terms=2)
        ok, descend = self._clip(passes, loss, sums, k, step, {})
        passes.run(lambda bucket: updates.HalfStep(descend(bucket), *halves), ok)
        self._apply_proxes(passes, step, ok)

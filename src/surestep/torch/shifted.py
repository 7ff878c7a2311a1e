"""The optimizers of Gorbunov et al., "High-Probability Convergence for Composite and Distributed
Stochastic Minimization and Variational Inequalities with Heavy-Tailed Noise". With a shift h,

    D = clip(g - h, clip);   est = h + D;   then h <- h + shift_rate D.

The norm is over all groups. `step`, `clip` and `shift_rate` are numbers, or functions of the count
of steps. A group's `lr` multiplies its step, and its `prox` applies to each of its tensors. They
need no loss, but skip a step if they are given one that is not finite.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch

from surestep.checks import Schedule, value_at
from surestep.rules.arithmetic import Value
from surestep.rules.averaging import blend
from surestep.rules.clipping import clip_factor, triangle_step, triangle_weight
from surestep.torch.base import Optimizer, Params, ProcessGroup, Statistics, group_step, when
from surestep.torch.buckets import Buckets, Group
from surestep.torch.kernels import passes
from surestep.torch.proximal import apply_prox

Coefficients = Callable[[Group], Sequence[Value]]


def _sign(group: Group) -> float:
    return -1.0 if group["maximize"] else 1.0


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
    _shared_options = ("step", "clip", "shift_rate")
    _needs_loss = False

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
        super().__init__(locals())

    def _advance(self, buckets: Buckets, loss: Value) -> None:
        k = self._statistics["steps"]
        sums = buckets.run(passes.measure_difference, lambda group: (_sign(group),))
        ok, step, coefficients = self._clip(loss, sums, k, self._scheduled("step", k), {})
        if ok is not False:
            buckets.run(passes.shift_descend, coefficients, ok)
            self._apply_proxes(step, ok)

    def _scheduled(self, name: str, k: Value) -> Value:
        return value_at(self._option(name), int(k) if isinstance(k, float) else k, name)

    def _clip(
        self, loss: Value, sums: list[Value], k: Value, step: Value, changes: Statistics
    ) -> tuple[Value, Value, Coefficients]:
        """Commit the step. Returns whether it is taken, its size and its pass's coefficients."""
        loss, squared_difference, squared_norm = self._across_ranks(loss, *sums)
        factor = clip_factor(squared_difference**0.5, self._scheduled("clip", k))
        rate = self._scheduled("shift_rate", k)
        changes = changes | {
            "step_size": 1.0 * step,
            "gradient_norm": squared_norm**0.5,
            "clipped": self._statistics["clipped"] + (factor < 1),
        }
        ok = self._commit(loss + squared_difference + squared_norm, changes)
        step, factor = when(ok, step + 0 * k), when(ok, factor)
        return ok, step, lambda group: (*group_step(group, step), _sign(group), factor, rate)

    def _apply_proxes(self, step: Value, ok: Value, buffer: str | None = None) -> None:
        for group in self.param_groups:
            for param in group["params"] if group["prox"] is not None and group["lr"] else ():
                if param.grad is not None:
                    point = param if buffer is None else self.state[param][buffer]
                    apply_prox(group["prox"], point, step * group["lr"], ok)


class ProxClippedSSTMShift(ProxClippedSGDShift):
    """The accelerated method. `step` is 1 / (a L), and from y = z and S = 0:

        s = (k + 2) step / 2;   x = (S y + s z) / (S + s);   z <- prox(z - s est(x));
        y <- (S y + s z) / (S + s);   S <- S + s.

    The model holds x in training, and y after `eval()`.
    """

    _buffers = ("shift", "y", "z")
    _averages = True
    _own_statistics = ("total",)

    def _advance(self, buckets: Buckets, loss: Value) -> None:
        k, total = self._statistics["steps"], self._statistics["total"]
        size, weight = self._next_step()
        sums = buckets.run(passes.measure_difference, lambda group: (_sign(group),))
        self._edits.restart_among(self.state, buckets.fingerprints())
        ok, step, coefficients = self._clip(loss, sums, k, size, {"total": total + size})
        if ok is not False:
            buckets.run(passes.shift_lead, coefficients, ok)
            self._apply_proxes(step, ok, "z")
            buckets.move(passes.triangle, (when(ok, weight), self._next_step()[1]), ok)

    def _next_step(self) -> tuple[Value, Value]:
        k = self._statistics["steps"]
        size = triangle_step(self._scheduled("step", k), k)
        return size, triangle_weight(size, self._statistics["total"])

    def _evaluation_weights(self, param: torch.Tensor) -> torch.Tensor:
        return self.state[param]["y"]

    def _training_weights(self, param: torch.Tensor) -> torch.Tensor:
        return blend(self.state[param]["y"], self.state[param]["z"], self._next_step()[1])


class ProxClippedSEGShift(ProxClippedSGDShift):
    """Extragradient, for min-max training: u = prox(x - step est1(x)); x <- prox(x - step est2(u)).

    Each call of `step` takes one of the two halves, so call it twice, with fresh gradients of all
    players each time. Between the two the model holds u. A group that maximizes the loss has
    `maximize=True`.
    """

    _buffers = ("shift", "second_shift", "anchor")

    def _advance(self, buckets: Buckets, loss: Value) -> None:
        k, second = self._statistics["steps"] // 2, self._statistics["steps"] % 2
        sums = buckets.run(passes.measure_half, lambda group: (_sign(group), 1 - second, second))
        ok, step, coefficients = self._clip(loss, sums, k, self._scheduled("step", k), {})
        if ok is not False:
            halves = when(ok, 1 - second), when(ok, second), 1 - 1.0 * ok
            buckets.run(passes.half_step, lambda group: (*coefficients(group), *halves), ok)
            self._apply_proxes(step, ok)

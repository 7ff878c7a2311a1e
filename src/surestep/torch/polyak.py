"""The optimizers of Oikonomou and Loizou, "Safeguarded Stochastic Polyak Step Sizes for Non-smooth
Optimization". f is the batch's loss, g its gradient over all groups, and l the `lower_bound`.

Each group's step is multiplied by its `lr`, and removes step * lr * `weight_decay` of its weights.
`max_step` caps the step before that.
"""

from typing import Literal

from surestep.rules import polyak
from surestep.rules.arithmetic import Value, at_least, at_most, or_else
from surestep.rules.averaging import momentum_weight
from surestep.torch.base import (
    Optimizer,
    Params,
    ProcessGroup,
    Statistics,
    group_step,
    group_weight,
    when,
)
from surestep.torch.buckets import Buckets
from surestep.torch.kernels import passes

# Norms this near are the same but for rounding.
_SAME_NORM = 1e-5
# A step must stay finite in single precision, however small the gradient.
_LARGEST_STEP = 1e30


class PolyakOptimizer(Optimizer):
    """An optimizer whose step is a loss over a squared norm."""

    def _capped(self, step: Value) -> Value:
        return at_most(step, min(self._option("max_step") or _LARGEST_STEP, _LARGEST_STEP))

    def _observations(self, buckets: Buckets, loss: Value, norm: Value) -> Statistics:
        """Return the statistics behind the warnings.

        Outside clipping shows as an edited gradient whose norm keeps meeting the same ceiling.
        """
        old = self._statistics
        hit = (abs(norm - old["ceiling"]) < _SAME_NORM * norm) * buckets.edited
        moved = any(group["lr"] for group in self.param_groups)
        higher = norm > (1 + _SAME_NORM) * old["ceiling"]
        return {
            "gradient_norm": norm,
            "below_bound": old["below_bound"] + (loss < self._option("lower_bound")),
            "ceiling": at_least(old["ceiling"], norm),
            "ceiling_hits": (old["ceiling_hits"] + hit * moved) * (1 - 1 * higher),
        }


class _Published(PolyakOptimizer):
    _own_statistics = ("memory",)

    def _size(self, excess: Value, squared_norm: Value) -> tuple[Value, Value, Value]:
        """Return the step, whether a safeguard or cap set it, and the number to remember."""
        safeguard, old = self._option("safeguard"), self._statistics
        if safeguard == "smooth":
            safeguard = polyak.smooth_safeguard(old["memory"], squared_norm, old["steps"])
        step = polyak.polyak_step(excess, squared_norm, safeguard)
        return step, safeguard > squared_norm, safeguard

    def _advance(self, buckets: Buckets, loss: Value) -> None:
        old, averaged = self._statistics, bool(self._buffers)
        squared_norm, lead = buckets.run(
            passes.measure_lead if averaged else passes.measure, no_coefficients
        )
        loss, squared_norm, lead = self._across_ranks(loss, squared_norm, lead if averaged else 0.0)
        wanted, guarded, memory = self._size(
            loss - self._option("lower_bound") + lead, squared_norm
        )
        step = self._capped(wanted)
        changes = self._observations(buckets, loss, squared_norm**0.5) | {
            "step_size": step,
            "clipped": old["clipped"] + (guarded | (step < wanted)),
            "memory": 1.0 * memory,
        }
        ok = self._commit(loss + squared_norm + lead, changes)
        if ok is False:
            return
        step = when(ok, step)
        if not averaged:
            buckets.run(passes.descend, lambda group: group_step(group, step), ok)
            return
        averaging = self._option("averaging")
        lam = old["steps"] if averaging == "growing" else buckets.scalar(averaging)
        weight = when(ok, momentum_weight(lam))
        buckets.run(
            passes.follow, lambda group: (*group_step(group, step), group_weight(group, weight)), ok
        )


def no_coefficients(group: object) -> tuple[()]:
    return ()


class SPSSafe(_Published):
    """x <- x - step g, with step = (f - l) / max(|g|^2, M). It keeps no state for a parameter.

    `safeguard` is M, or "smooth" for a moving average of |g|^2.

    >>> import torch
    >>> x = torch.zeros(1, requires_grad=True)
    >>> optimizer = SPSSafe([x], safeguard=2.0)
    >>> optimizer.backward((x - 3).abs().sum())
    >>> optimizer.step()
    >>> x.item()
    1.5
    """

    _shared_options = ("safeguard", "lower_bound", "max_step")

    def __init__(
        self,
        params: Params,
        safeguard: float | Literal["smooth"] = 1.0,
        lower_bound: float = 0.0,
        *,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
    ) -> None:
        super().__init__(locals())


class IMASPSSafe(_Published):
    """z <- z - step g; x <- (lam x + z) / (lam + 1). The model holds x.

    step = max(f - l + <g, z - x>, 0) / max(|g|^2, M). `averaging` is lam, which amounts to momentum
    lam / (1 + lam), or "growing" for lam_t = t.
    """

    _buffers = ("lag",)
    _shared_options = ("safeguard", "lower_bound", "averaging", "max_step")

    def __init__(
        self,
        params: Params,
        safeguard: float | Literal["smooth"] = 1.0,
        lower_bound: float = 0.0,
        averaging: float | Literal["growing"] = 9.0,
        *,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
    ) -> None:
        super().__init__(locals())


class SPSMax(_Published):
    """x <- x - step g, with step = min((f - l) / (c |g|^2), cap).

    With `batches_per_epoch` it is the smooth form: after the first step, the cap is
    2^(1 / batches_per_epoch) times the previous step.
    """

    _shared_options = ("c", "cap", "lower_bound", "batches_per_epoch", "max_step")

    def __init__(
        self,
        params: Params,
        c: float = 0.5,
        cap: float = 1.0,
        lower_bound: float = 0.0,
        batches_per_epoch: float | None = None,
        *,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
    ) -> None:
        super().__init__(locals())

    def _size(self, excess: Value, squared_norm: Value) -> tuple[Value, Value, Value]:
        remembered, batches = self._statistics["memory"], self._option("batches_per_epoch")
        cap = or_else(remembered, min(self._option("cap"), _LARGEST_STEP))
        step = polyak.capped_step(excess, squared_norm, self._option("c"), cap)
        if batches is None:
            return step, step == cap, 0.0
        return step, step == cap, polyak.smooth_cap(cap, step, polyak.cap_growth(batches))

"""The optimizers of Oikonomou and Loizou, "Safeguarded Stochastic Polyak Step Sizes for Non-smooth
Optimization". f is the batch's loss, g its gradient over all groups, and l the `lower_bound`.

Each group's step is multiplied by its `lr`, and removes step * lr * `weight_decay` of its weights.
`max_step` caps the step before that.
"""

import torch

from surestep._core import Value
from surestep._rules import polyak, updates
from surestep._rules.arithmetic import at_least
from surestep._rules.polyak import Averaging, Safeguard, Sized
from surestep._rules.updates import group_weight
from surestep.torch._optimizers.base import Optimizer, Params, ProcessGroup
from surestep.torch._optimizers.groups import bucket_step
from surestep.torch._runtime.passes import Passes
from surestep.torch._runtime.state import Group
from surestep.torch._runtime.statistics import Statistics, commit

# Norms this near are the same but for rounding.
_SAME_NORM = 1e-5


class PolyakOptimizer(Optimizer):
    """An optimizer whose step is a loss over a squared norm."""

    @property
    def _needs_loss(self) -> bool:
        return True

    def _capped(self, step: Value) -> Value:
        return polyak.bounded(step, self._option("max_step"))

    def _observations(self, passes: Passes, norm: Value) -> Statistics:
        """Return the statistics behind the warning of outside clipping.

        It shows as an edited gradient whose norm keeps meeting the same ceiling, but for
        rounding. A norm that repeats exactly is a constant gradient's.
        """
        old = self._statistics
        gap = abs(norm - old["ceiling"])
        hit = ((gap > 0) & (gap < _SAME_NORM * norm)) * passes.edited
        higher = norm > (1 + _SAME_NORM) * old["ceiling"]
        return {
            "gradient_norm": norm,
            "ceiling": at_least(old["ceiling"], norm),
            "ceiling_hits": (old["ceiling_hits"] + hit * passes.fitting) * (1 - 1 * higher),
        }


class _Published(PolyakOptimizer):
    _own_statistics = ("memory",)

    def _moves_rows(self, group: Group, param: torch.Tensor) -> bool:
        # Only where that is the paper's method exactly: a decay or an average moves every row.
        return not (self._buffers or group["weight_decay"])

    def _size(self, excess: Value, squared_norm: Value) -> Sized:
        old, safeguard = self._statistics, self._option("safeguard")
        return polyak.safeguarded_step(excess, squared_norm, old["memory"], old["steps"], safeguard)

    def _advance(self, passes: Passes, loss: Value) -> None:
        old, averaged = self._statistics, bool(self._buffers)
        measure = updates.MeasureLead() if averaged else updates.MeasureGradient()
        squared_norm, lead = passes.run(lambda _: measure, terms=2)
        loss, squared_norm, lead = self._across_ranks(passes, loss, squared_norm, lead)
        bound, max_step = self._option("lower_bound"), self._option("max_step")
        step, limited, memory = polyak.network_step(
            self._size, loss, squared_norm, lead, bound, max_step
        )
        changes = self._observations(passes, squared_norm**0.5) | {
            "below_bound": old["below_bound"] + (loss < bound),
            "step_size": step,
            "clipped": old["clipped"] + limited,
            "memory": memory,
        }
        ok = commit(old, loss + squared_norm + lead, changes)
        if not averaged:
            passes.run(lambda bucket: updates.Descend(*bucket_step(bucket, step)), ok)
            return
        weight = polyak.averaging_weight(self._option("averaging"), old["steps"])
        move = updates.DescendAndAverage
        passes.run(lambda each: move(*bucket_step(each, step), group_weight(weight, each.lr)), ok)


class SPSSafe(_Published):
    """x <- x - step g, with step = (f - l) / max(|g|^2, M). It keeps no state for a parameter.

    `safeguard` is M, or "smooth" for a moving average of |g|^2.

    >>> x = torch.zeros(1, requires_grad=True)
    >>> optimizer = SPSSafe([x], safeguard=2.0)
    >>> optimizer.backward((x - 3).abs().sum())
    >>> optimizer.step()
    >>> x.item()
    1.5
    """

    def __init__(
        self,
        params: Params,
        safeguard: Safeguard = 1.0,
        lower_bound: float = 0.0,
        *,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
    ) -> None:
        own = {"safeguard": safeguard, "lower_bound": lower_bound}
        super().__init__(params, process_group, lr, weight_decay, **own, max_step=max_step)


class IMASPSSafe(_Published):
    """z <- z - step g; x <- (lam x + z) / (lam + 1). The model holds x.

    step = max(f - l + <g, z - x>, 0) / max(|g|^2, M). `averaging` is lam, which amounts to momentum
    lam / (1 + lam), or "growing" for lam_t = t.
    """

    _buffers = ("lag",)

    def __init__(
        self,
        params: Params,
        safeguard: Safeguard = 1.0,
        lower_bound: float = 0.0,
        averaging: Averaging = 9.0,
        *,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
    ) -> None:
        own = {"safeguard": safeguard, "lower_bound": lower_bound, "averaging": averaging}
        super().__init__(params, process_group, lr, weight_decay, **own, max_step=max_step)


class SPSMax(_Published):
    """x <- x - step g, with step = min((f - l) / (c |g|^2), cap).

    With `batches_per_epoch` it is the smooth form: after the first step, the cap is
    2^(1 / batches_per_epoch) times the previous step.
    """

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
        own = dict(c=c, cap=cap, lower_bound=lower_bound, batches_per_epoch=batches_per_epoch)  # noqa: C408
        super().__init__(params, process_group, lr, weight_decay, **own, max_step=max_step)

    def _size(self, excess: Value, squared_norm: Value) -> Sized:
        options = map(self._option, ("c", "cap", "batches_per_epoch"))
        return polyak.capped_step(excess, squared_norm, self._statistics["memory"], *options)

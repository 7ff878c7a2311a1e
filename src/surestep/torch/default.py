"""SureStep, the optimizer with nothing to tune."""

from typing import Any

import torch

from surestep.rules.arithmetic import TINY, Value, at_least, at_most, or_else
from surestep.rules.averaging import blend
from surestep.rules.sure_step import FLOOR, MOMENTUM, Means, plan_step
from surestep.torch.base import Params, ProcessGroup, group_step, group_weight, when
from surestep.torch.buckets import Buckets, Group
from surestep.torch.kernels import passes
from surestep.torch.polyak import PolyakOptimizer, no_coefficients

_SUMS = ("power", "lead")
_FAR_BELOW = 1e30


class SureStep(PolyakOptimizer):
    """Needs no learning rate, schedule or run length. Evaluate and save after `eval()`.

    A safeguarded Polyak step along clipped, Adam-scaled gradients, with Schedule-Free averaging.
    It is surestep's own, and has no theorem. It keeps two tensors for each parameter.

    Parameters
    ----------
    lower_bound : float
        A value that no batch's loss goes under. It need not be tight, and is dropped if broken.
    robust : bool
        Whether to clip gradients. Pass False if rare huge ones are the signal, as when fitting the
        mean of insurance claims.
    lr : float
        A multiplier of the step, for each group.
    weight_decay : float
        Each step removes step * lr * weight_decay of a group's weights, as in AdamW.
    max_step : float, optional
        A cap on the step, in the units of Adam's learning rate.
    process_group : optional
        The ranks that train this model together, by default all. False means only this one.

    Examples
    --------
    >>> model = torch.nn.Linear(1, 1)
    >>> optimizer = SureStep(model.parameters())
    >>> for _ in range(300):
    ...     optimizer.zero_grad()
    ...     loss = (model(torch.ones(1)) - 100).square().sum()
    ...     loss.backward()
    ...     _ = optimizer.step(loss=loss)
    >>> optimizer.eval()
    >>> round(model(torch.ones(1)).item())
    100
    """

    _buffers = ("z", "square")
    _averages = True
    _own_statistics = (*Means._fields, *_SUMS)
    _shared_options = ("lower_bound", "robust", "max_step")
    # Whether the last pass's sums cover only this rank's shards.
    _sums_are_local = False

    def __init__(
        self,
        params: Params,
        *,
        lower_bound: float = 0.0,
        robust: bool = True,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
    ) -> None:
        super().__init__(locals())

    def state_dict(self) -> dict[str, Any]:
        state_dict = super().state_dict()
        if self._sums_are_local:
            sums = self._across_ranks(*(self._statistics[name] for name in _SUMS))
            state_dict["param_groups"][0]["statistics"].update(
                zip(_SUMS, map(float, sums), strict=True)
            )
        return state_dict

    def _advance(self, buckets: Buckets, loss: Value) -> None:
        old = self._statistics
        # The other sums are the last step's: that saves a pass, and keeps this batch's noise out.
        loss, squared_norm, total_size, power, lead = self._across_ranks(
            loss, *buckets.run(passes.measure, no_coefficients), old["power"], old["lead"]
        )
        self._edits.restart_among(self.state, buckets.fingerprints())
        norm = squared_norm**0.5
        # The first direction is the gradient's sign, so its power is known beforehand.
        first_power = total_size / at_least(norm, TINY) * (old["mean_power"] == 0)
        changes = self._observations(buckets, loss, norm)
        # A bound that has been broken tells nothing.
        bound = self._option("lower_bound") - _FAR_BELOW * at_most(changes["below_bound"], 1.0)
        means = Means(*(old[name] for name in Means._fields))
        power, robust = or_else(power, first_power), bool(self._option("robust"))
        means, plan = plan_step(means, old["steps"], loss, bound, norm, power, lead, robust)
        step = self._capped(plan.step)
        clipped = old["clipped"] + robust * plan.outlier
        changes |= means._asdict() | {"step_size": step, "clipped": clipped}
        ok = self._commit(loss + squared_norm, changes)
        if ok is False:
            return

        step, scale, square_weight, weight = (when(ok, each) for each in (step, *plan[1:4]))
        z_share = 1 - MOMENTUM * (1 - weight)

        def coefficients(group: Group) -> passes.Values:
            rest = scale, square_weight, FLOOR, group_weight(group, weight), z_share
            return *group_step(group, step), *rest

        sums = buckets.run(passes.sure_step, coefficients, ok)
        for name, value in zip(_SUMS, sums, strict=True):
            old[name] = value if ok is True else torch.where(ok, value, old[name])
        self._sums_are_local = buckets.sharded

    def _evaluation_weights(self, param: torch.Tensor) -> torch.Tensor:
        return blend(param, self.state[param]["z"], 1 - 1 / MOMENTUM)

    def _training_weights(self, param: torch.Tensor) -> torch.Tensor:
        return blend(param, self.state[param]["z"], 1 - MOMENTUM)

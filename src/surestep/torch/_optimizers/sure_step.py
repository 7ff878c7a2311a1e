"""SureStep, the optimizer with nothing to tune."""

from typing import Any

import torch

from surestep._core import Ranks, Value
from surestep._rules import updates
from surestep._rules.arithmetic import at_most
from surestep._rules.sure_step import Batch, Statistics, SureStepRule
from surestep._rules.updates import Update
from surestep.torch._optimizers.averaging import AveragingOptimizer
from surestep.torch._optimizers.base import Params, ProcessGroup
from surestep.torch._optimizers.groups import cohort_step, cohort_weight
from surestep.torch._optimizers.polyak import PolyakOptimizer
from surestep.torch._runtime.buckets import Buckets, Cohort, Group
from surestep.torch._runtime.ledger import commit
from surestep.torch._runtime.precision import exact_value
from surestep.torch._runtime.scalars import select

_SUMS = ("power", "lead")
_FAR_BELOW = 1e30
# A smaller table's dense step costs little, and learns faster.
_LARGE_TABLE = 500_000


class SureStep(AveragingOptimizer, PolyakOptimizer):
    """Needs no learning rate, schedule or run length. Evaluate and save after `eval()`.

    A safeguarded Polyak step along clipped, Adam-scaled gradients, with Schedule-Free averaging.
    It is surestep's own, and has no theorem. It keeps two tensors for each parameter.

    Parameters
    ----------
    lower_bound : float or None
        A value that no batch's loss goes under. It need not be tight, and is dropped if broken.
        None is for a loss that says nothing of progress: the step then ignores it, and needs none.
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
    _optional = ("lower_bound",)
    _rule = SureStepRule()
    _own_statistics = (*Statistics._fields, *_SUMS)
    # Whether the last pass's sums cover only this rank's shards.
    _sums_are_local = False

    def __init__(
        self,
        params: Params,
        *,
        lower_bound: float | None = 0.0,
        robust: bool = True,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
    ) -> None:
        own = {"lower_bound": lower_bound, "robust": robust}
        super().__init__(params, process_group, lr, weight_decay, **own, max_step=max_step)

    @property
    def _needs_loss(self) -> bool:
        return self._option("lower_bound") is not None

    def state_dict(self) -> dict[str, Any]:
        state_dict = super().state_dict()
        if self._sums_are_local:
            sums = Ranks.of(self._process_group).mean_scalars([self._statistics[n] for n in _SUMS])
            state_dict["param_groups"][0]["statistics"].update(
                zip(_SUMS, map(float, sums), strict=True)
            )
        return state_dict

    def _moves_rows(self, group: Group, param: torch.Tensor) -> bool:
        return param.numel() >= _LARGE_TABLE

    def _advance(self, buckets: Buckets, loss: Value) -> None:
        old, robust = self._statistics, bool(self._option("robust"))
        sums = buckets.run(lambda _: updates.MeasureGradient())
        # The other sums are the last step's: that saves a pass, and keeps this batch's noise out.
        sums += old["power"], old["lead"]
        loss, squared_norm, *others = self._across_ranks(buckets, loss, *sums)
        buckets.restart_edited(self._edits.known)
        means, norm = Statistics(*(old[name] for name in Statistics._fields)), squared_norm**0.5
        batch = Batch(self._rule.heard(means, loss * self._needs_loss, norm), norm, *others)
        changes = self._observations(buckets, batch.loss, norm)
        # A bound that has been broken tells nothing.
        bound = self._bound - _FAR_BELOW * at_most(changes["below_bound"], 1.0)
        means, plan, outlier = self._rule.plan(means, old["steps"], batch, bound, robust)
        step, clipped = self._capped(plan.step), old["clipped"] + robust * outlier
        changes |= means._asdict() | {"step_size": step, "clipped": clipped}
        ok = commit(old, loss + squared_norm, changes)

        def move(cohort: Cohort) -> Update:
            own, decay = cohort_step(cohort, step)
            weight = cohort_weight(cohort, plan.mean_weight)
            return plan._replace(step=own, decay=decay, mean_weight=weight)

        for name, value in zip(_SUMS, buckets.run(move, ok), strict=True):
            old[name] = select(ok, value, old[name])
        buckets.remember(self._edits.known)
        self._sums_are_local = buckets.sharded

    def _evaluation_weights(self, param: torch.Tensor) -> torch.Tensor:
        return self._rule.x_from(exact_value(param, self.state[param]), self.state[param]["z"])

    def _training_weights(self, param: torch.Tensor) -> torch.Tensor:
        return self._rule.y_from(param, self.state[param]["z"])

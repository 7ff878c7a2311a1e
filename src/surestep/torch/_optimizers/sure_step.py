"""SureStep, the optimizer with nothing to tune."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any, ClassVar, Literal

import torch

from surestep._core import Ranks, Value, check_choice
from surestep._rules import muon
from surestep._rules.arithmetic import where
from surestep._rules.sure_step import Batch, Statistics, SureStepRule
from surestep._rules.updates import MeasureSizes, ScheduleFree
from surestep.torch._optimizers.averaging import AveragingOptimizer
from surestep.torch._optimizers.base import Params, ProcessGroup
from surestep.torch._optimizers.groups import bucket_step
from surestep.torch._optimizers.matrices import hidden_matrices, orthogonalized
from surestep.torch._optimizers.polyak import PolyakOptimizer
from surestep.torch._runtime.buckets import Bucket
from surestep.torch._runtime.checkpoint import format_of
from surestep.torch._runtime.passes import Passes
from surestep.torch._runtime.state import Group, exact_value
from surestep.torch._runtime.statistics import commit

# torch.distributed.checkpoint refuses a save that lacks one of our keys. So format 2 has only the
# keys of format 1, and keeps its two counts under names that it no longer needs.
_MEANS = tuple({"mean_count": "last_loss"}.get(name, name) for name in Statistics._fields)
_SUMS = ("power", "lead", "last_raw_loss")
# Format 1 had no jitter of the gradient. This is a small network's.
_USUAL_JITTER = 0.2
# A smaller table's dense step costs little, and learns faster.
_LARGE_TABLE = 500_000


class SureStep(AveragingOptimizer, PolyakOptimizer):
    """Needs no learning rate, schedule or run length. Evaluate and save after `eval()`.

    It steps along clipped, scaled gradients, by a length that their noise sets, and averages as
    Schedule-Free does. It is surestep's own, and has no theorem. It keeps two tensors for each
    parameter.

    Parameters
    ----------
    direction : "adam" or "muon"
        "muon" orthogonalizes the steps of hidden matrices, which it tells from embeddings and
        heads by their place, shape and name. A group's own `direction` overrides that choice.
    lower_bound : "auto", float or None
        A value that no batch's loss goes under, which caps the step at Polyak's. It is dropped if
        broken. "auto" tries 0 if `step` is given the loss, which protects pretrained weights. With
        a number `step` needs the loss, and with None it ignores it.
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
    ...     optimizer.backward((model(torch.ones(1)) - 100).square().sum())
    ...     optimizer.step()
    >>> optimizer.eval()
    >>> round(model(torch.ones(1)).item())
    100
    """

    _buffers = ("z", "square")
    _special_values: ClassVar[Group] = {"lower_bound": (None, "auto")}
    _rule = SureStepRule()
    _own_statistics = (*_MEANS, *_SUMS)
    # Whether the last pass's sums cover only this rank's shards.
    _sums_are_local = False

    def __init__(
        self,
        params: Params,
        *,
        direction: Literal["adam", "muon"] = "adam",
        lower_bound: float | Literal["auto"] | None = "auto",
        robust: bool = True,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
    ) -> None:
        own: dict[str, Any] = {"lower_bound": lower_bound, "robust": robust}
        check_choice("direction", direction, muon.DIRECTIONS)
        # For the same reason as above, a default direction has no key.
        own |= {"finds_matrices": True} if direction == "muon" else {}
        super().__init__(params, process_group, lr, weight_decay, **own, max_step=max_step)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.pop("_matrices", None)
        if self._option("format") == "SureStep/1":
            # The weights, their average and the clip level go on. The step warms up again.
            fresh = {"mean_jitter": _USUAL_JITTER, "last_loss": 0.0, "last_raw_loss": 0.0}
            self.param_groups[0].update(format=format_of(self), statistics=self._statistics | fresh)

    def add_param_group(self, param_group: Group) -> None:
        check_choice("direction", param_group.get("direction", "adam"), muon.DIRECTIONS)
        super().add_param_group(param_group)
        self.__dict__.pop("_matrices", None)

    @property
    def _needs_loss(self) -> bool:
        return self._option("lower_bound") not in self._special_values["lower_bound"]

    def state_dict(self) -> dict[str, Any]:
        state_dict = super().state_dict()
        if self._sums_are_local:
            sums = Ranks.of(self._process_group).mean_scalars([self._statistics[n] for n in _SUMS])
            state_dict["param_groups"][0]["statistics"].update(
                zip(_SUMS, map(float, sums), strict=True)
            )
        return state_dict

    def _moves_rows(self, group: Group, param: torch.Tensor) -> bool:
        return param.numel() >= _LARGE_TABLE and param not in self._matrices

    @cached_property
    def _matrices(self) -> set[torch.Tensor]:
        return hidden_matrices(self.param_groups)

    def _label(self, group: Group, param: torch.Tensor) -> Hashable:
        return bool(self._matrices) and param in self._matrices

    def _advance(self, passes: Passes, loss: Value) -> None:
        old, options = self._statistics, (self._option("lower_bound"), bool(self._option("robust")))
        sums = passes.run(lambda bucket: MeasureSizes(bucket.moving), terms=3)
        # The other sums are the last step's: that saves a pass, and keeps this batch's noise out.
        batch = Batch(*self._across_ranks(passes, loss, *sums, *(old[name] for name in _SUMS)))
        passes.call(lambda _: self._edits.restart_any(self.state))
        means = Statistics(*(old[name] for name in _MEANS))
        plan = self._rule.plan(means, old["steps"], batch, *options)
        step = self._capped(plan.step)
        changes = self._observations(passes, plan.statistics.gradient_norm)
        changes |= dict(zip(_MEANS, plan.statistics, strict=True))
        changes |= {"step_size": step, "clipped": old["clipped"] + plan.outlier}
        ok = commit(old, batch.loss + batch.squared_norm, changes)

        def move(bucket: Bucket) -> ScheduleFree:
            return self._rule.move(plan, *bucket_step(bucket, step), bucket.moving)

        if self._matrices:
            passes.run(lambda bucket: muon.gather(move(bucket)) if bucket.label else None, ok)
            passes.supply("direction", True, self._orthogonalized)
        sums = passes.run(
            lambda bucket: move(bucket).follow if bucket.label else move(bucket), ok, 3
        )
        for name, value in zip(_SUMS, sums, strict=True):
            old[name] = where(ok, value, old[name])
        passes.call(lambda _: self._edits.remember(self._dense_states()))
        self._sums_are_local = passes.sharded

    def _dense_states(self) -> dict[torch.Tensor, Any]:
        """A table whose rows have moved must look edited, since its z has not followed them."""
        sparse = {p for p in self.state if p.grad is not None and p.grad.is_sparse}
        return {
            p: s for p, s in self.state.items() if not (p in sparse and self._moves_rows({}, p))
        }

    def _orthogonalized(self, params: list[torch.Tensor]) -> list[torch.Tensor]:
        means = [self.state[param]["square"] for param in params]
        return orthogonalized(means, Ranks.of(self._process_group))

    def _evaluation_weights(self, param: torch.Tensor) -> torch.Tensor:
        return self._rule.x_from(exact_value(param, self.state[param]), self.state[param]["z"])

    def _training_weights(self, param: torch.Tensor) -> torch.Tensor:
        return self._rule.y_from(param, self.state[param]["z"])

"""SureStep, the optimizer with nothing to tune."""

from collections.abc import Hashable
from functools import cached_property, reduce
from typing import Any, ClassVar, Literal

import torch

from surestep._core import Ranks, Value, check_choice
from surestep._rules import muon
from surestep._rules.arithmetic import at_least, where
from surestep._rules.stamps import Stamped, StampedAlong, is_edited, stamped
from surestep._rules.sure_step import (
    AdamMove,
    Batch,
    IdleMove,
    InterceptMove,
    Measure,
    Options,
    Statistics,
    Sums,
    SureStepRule,
    intercept_size,
)
from surestep.torch._optimizers import sure_step_formats as formats
from surestep.torch._optimizers.averaging import AveragingOptimizer
from surestep.torch._optimizers.base import Params, ProcessGroup
from surestep.torch._optimizers.groups import bucket_step, no_such_options
from surestep.torch._optimizers.matrices import hidden_matrices, orthogonalized
from surestep.torch._optimizers.polyak import PolyakOptimizer
from surestep.torch._runtime.buckets import IDLE, Bucket
from surestep.torch._runtime.checkpoint import format_of
from surestep.torch._runtime.moments import moments
from surestep.torch._runtime.passes import Passes
from surestep.torch._runtime.state import EXACT, Group, State, exact_value, local
from surestep.torch._runtime.statistics import commit

# A smaller table's dense step costs little, and averages it.
_LARGE_TABLE = 500_000
_MOVES: dict[Hashable, type[AdamMove]] = {
    None: AdamMove,
    "intercept": InterceptMove,
    IDLE: IdleMove,
}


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
    lower_bound : float, optional
        A value that no batch's loss goes under, which caps the step at Polyak's. `step` then needs
        the loss. It is dropped if broken.
    robust : bool
        Whether to clip gradients whose outliers have no steady direction.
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
    ...     (model(torch.ones(1)) - 100).square().sum().backward()
    ...     optimizer.step()
    >>> optimizer.eval()
    >>> round(model(torch.ones(1)).item())
    100
    """

    _buffers = ("lag", "square")
    _special_values: ClassVar[Group] = {"lower_bound": (None, "auto")}
    _rule = SureStepRule()
    _own_statistics = (*Statistics._fields, *Sums._fields)
    # Whether the last pass's sums cover only this rank's shards.
    _sums_are_local = False

    def __init__(
        self,
        params: Params,
        *,
        direction: Literal["adam", "muon"] = "adam",
        lower_bound: float | Literal["auto"] | None = None,
        robust: bool = True,
        lr: float = 1.0,
        weight_decay: float = 0.0,
        max_step: float | None = None,
        process_group: ProcessGroup = None,
        **foreign: Any,
    ) -> None:
        if foreign:
            advice = "SureStep sets its own momentum, scaling and step."
            raise TypeError(f"{no_such_options('SureStep', foreign)} {advice}")
        own: dict[str, Any] = {"lower_bound": lower_bound, "robust": robust}
        check_choice("direction", direction, muon.DIRECTIONS)
        # A distributed checkpoint must have every key, and the first ones had no direction.
        own |= {"finds_matrices": True} if direction == "muon" else {}
        super().__init__(params, process_group, lr, weight_decay, **own, max_step=max_step)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._forget_labels()

    def add_param_group(self, param_group: Group) -> None:
        check_choice("direction", param_group.get("direction", "adam"), muon.DIRECTIONS)
        super().add_param_group(param_group)
        self._forget_labels()

    @property
    def _needs_loss(self) -> bool:
        return self._option("lower_bound") not in self._special_values["lower_bound"]

    def state_dict(self) -> dict[str, Any]:
        state_dict = super().state_dict()
        if self._sums_are_local:
            own = [self._statistics[name] for name in Sums._fields]
            sums = Sums(*map(float, Ranks.of(self._process_group).mean_scalars(own)))
            state_dict["param_groups"][0]["statistics"].update(sums._asdict())
        return formats.written(state_dict)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(formats.read(state_dict))
        self._sums_are_local = False

    def _moves_rows(self, group: Group, param: torch.Tensor) -> bool:
        if moves_rows := param.numel() >= _LARGE_TABLE and param not in self._matrices:
            self._tables.add(param)
        return moves_rows

    def _idles(self, param: torch.Tensor) -> bool:
        has_state = bool(self.state.get(param))
        return has_state and param.requires_grad and param not in self._tables

    @cached_property
    def _tables(self) -> set[torch.Tensor]:
        """Those that have moved by rows. They have no average, and a whole pass would be slow."""
        return set()

    @cached_property
    def _matrices(self) -> set[torch.Tensor]:
        return hidden_matrices(self.param_groups)

    @cached_property
    def _intercept_size(self) -> int | None:
        return intercept_size([p.shape for group in self.param_groups for p in group["params"]])

    def _forget_labels(self) -> None:
        for name in ("_matrices", "_intercept_size"):
            self.__dict__.pop(name, None)

    def _label(self, group: Group, param: torch.Tensor) -> Hashable:
        if self._matrices and param in self._matrices:
            return "matrix"
        return "intercept" if param.numel() == self._intercept_size else None

    def _begin(self) -> None:
        old = self._statistics
        # A statistic becomes a tensor at the first step on a device.
        if not any(torch.is_tensor(old[k]) or old[k] for k in ("steps", "fresh", "pretrained")):
            old.update(self._rule.census(moments(self.param_groups, Ranks.of(self._process_group))))

    def _advance(self, passes: Passes, loss: Value) -> None:
        old, bound = self._statistics, self._option("lower_bound") if self._needs_loss else None
        options = Options(bound, bool(self._option("robust")), self._option("max_step"))
        sizes = passes.run(lambda b: None if b.label == IDLE else Measure(b.moving), terms=2)
        totals = self._across_ranks(passes, loss, *sizes, *(old[name] for name in Sums._fields))
        has_idle = any(bucket.label == IDLE for bucket in passes.buckets)
        batch = Batch(totals[0], totals[1], totals[2], reduce(at_least, passes.rates), has_idle)
        statistics = Statistics(*(old[name] for name in Statistics._fields))
        plan = self._rule.plan(statistics, old["steps"], batch, Sums(*totals[3:]), options)
        changes = self._observations(passes, plan.statistics.gradient_norm)
        changes |= plan.statistics._asdict() | {"clipped": old["clipped"] + plan.clipped}
        ok = commit(old, batch.loss + batch.squared_norm, changes)

        def adam(bucket: Bucket) -> AdamMove:
            step, decay = bucket_step(bucket, plan.statistics.step_size)
            # The rows of a large table are not averaged.
            own = plan._replace(average_weight=1.0) if bucket.rows else plan
            return self._rule.move(own, bucket.lr, step, decay, bucket.moving)

        def gather(bucket: Bucket) -> Stamped | None:
            is_matrix = bucket.label == "matrix"
            return Stamped(muon.Gather(adam(bucket).move.scale)) if is_matrix else None

        def move(bucket: Bucket) -> Stamped:
            own = adam(bucket)
            if bucket.label == "matrix":
                return StampedAlong(own.move)
            return Stamped(_MOVES[bucket.label](*own))

        if self._matrices:
            passes.run(gather, ok)
            passes.supply("direction", "matrix", self._orthogonalized)
        sums = passes.run(move, ok, len(Sums._fields))
        for name, value in zip(Sums._fields, sums, strict=True):
            old[name] = where(ok, value, old[name])
        self._sums_are_local = passes.sharded

    def _orthogonalized(self, params: list[torch.Tensor]) -> list[torch.Tensor]:
        means = [self.state[param]["square"] for param in params]
        return orthogonalized(means, Ranks.of(self._process_group))

    def _prepare_switch(self) -> None:
        """Upgrade an earlier format at its first use, as the model may be loaded after it."""
        if self._option("format") != format_of(self):
            formats.upgrade(self.param_groups[0], self.state, self._rule)
            self.param_groups[0]["format"] = format_of(self)

    def _show_average(self, param: torch.Tensor, state: State) -> None:
        y, lag, square = _local_parts(param, state)
        lag.masked_fill_(is_edited(y, lag, square), 0)
        # Keeping these, not recomputing them, leaves the run the same to the last bit.
        state["training"] = param.detach().clone()
        if EXACT in state:
            local(state[EXACT]).copy_(y)
        local(param).copy_(y - lag)

    def _show_training_weights(self, param: torch.Tensor, state: State) -> None:
        shown, lag = local(param), local(state["lag"])
        if (saved := state.pop("training", None)) is None:
            # A distributed checkpoint has dropped them, but not their exact copy if there is one.
            y, exact = shown + lag, local(state.get(EXACT, param))
            shown.copy_(torch.where((exact - lag).to(shown) == shown, exact, y))
        else:
            average = _local_parts(saved.to(param), state)[0] - lag
            edited = shown != average.to(shown)
            shown.copy_(torch.where(edited, shown, local(saved)))
            lag.masked_fill_(edited, 0)
        y, lag, square = _local_parts(param, state)
        for buffer, new in zip((lag, square), stamped(y, lag, square), strict=True):
            buffer.copy_(new)


def _local_parts(param: torch.Tensor, state: State) -> list[torch.Tensor]:
    """Return this rank's part of the exact weights, the lag and the mean square."""
    parts = {name: local(buffer) for name, buffer in state.items()}
    return [exact_value(local(param), parts).to(parts["lag"]), parts["lag"], parts["square"]]

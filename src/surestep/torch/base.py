"""What all the optimizers share: getting the loss, skipping bad batches, and checkpoints."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Literal

import torch
import torch.distributed as dist

from surestep.checks import check_number, check_parameter
from surestep.ranks import Ranks
from surestep.rules.arithmetic import Value, at_most
from surestep.torch import checkpoint
from surestep.torch.alarms import Alarms
from surestep.torch.buckets import Buckets, Group
from surestep.torch.edits import Edits, frozen, held_in_a_step, restart
from surestep.torch.recorder import NO_LOSS, Recorder, check_closure, one_number

Params = Iterable[torch.Tensor] | Iterable[Group] | Iterable[tuple[str, torch.Tensor]]
# None is the default group, if there is one. False keeps the optimizer to its own process.
ProcessGroup = dist.ProcessGroup | Literal[False] | None
Statistics = dict[str, Value]

_COMMON_STATISTICS = (
    *("steps", "step_size", "gradient_norm", "clipped", "skipped", "skipped_in_a_row"),
    *("below_bound", "ceiling", "ceiling_hits", "evaluating"),
)
# A group may hold any key, but these would be left over from another optimizer, and ignored.
_FOREIGN_OPTIONS = ("maximize", "betas", "momentum", "eps")
_LARGEST_LEFTOVER_LR = 0.01


class Optimizer(torch.optim.Optimizer):
    """The base of surestep's optimizers.

    A step's few numbers are floats on the CPU. On another device they are tensors that stay there,
    so nothing branches on them: a bad batch makes every coefficient zero instead.
    """

    _buffers: ClassVar[tuple[str, ...]] = ()
    # Whether the state has its own copies of the weights, from which `eval` makes others.
    _averages: ClassVar[bool] = False
    _own_statistics: ClassVar[tuple[str, ...]] = ()
    # Options that set the one step of all groups.
    _shared_options: ClassVar[tuple[str, ...]] = ()
    _needs_loss: ClassVar[bool] = True

    def __init__(self, arguments: dict[str, Any]) -> None:
        """Take the subclass's `locals()`. All but these few are the groups' default options."""
        others = ("self", "__class__", "params", "process_group")
        options = {name: value for name, value in arguments.items() if name not in others}
        super().__init__(arguments["params"], options)
        self._process_group: ProcessGroup = arguments["process_group"]
        self._recorder, self._alarms, self._edits = Recorder(), Alarms(), Edits()
        # They live in a group, where every checkpointing tool finds and keeps them.
        self.param_groups[0]["statistics"] = dict.fromkeys(
            _COMMON_STATISTICS + self._own_statistics, 0.0
        )
        self.param_groups[0]["format"] = checkpoint.format_of(self)
        if 0 < (lr := max(group["lr"] for group in self.param_groups)) <= _LARGEST_LEFTOVER_LR:
            message = f"lr={lr:g} makes every step that much smaller: lr is a multiplier. Omit it."
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def __getstate__(self) -> dict[str, Any]:
        # A process group cannot be copied, so a copy uses the default one.
        group = False if self._process_group is False else None
        return super().__getstate__() | {"_process_group": group, "_edits": self._edits}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._recorder, self._alarms = Recorder(), Alarms()

    def add_param_group(self, param_group: Group) -> None:
        options = self.defaults | param_group
        check_number("lr", float(options["lr"]))
        for name in self.defaults:
            check_parameter(name, options[name])
        for name in _FOREIGN_OPTIONS:
            if param_group.get(name) and name not in self.defaults:
                raise ValueError(f"{type(self).__name__} has no option {name}: remove it.")
        for name in self._shared_options:
            if self.param_groups and name not in param_group:
                param_group[name] = self.param_groups[0][name]
            elif options[name] != self.defaults[name]:
                raise ValueError(f"{name} applies to all groups: pass it to the optimizer itself.")
        super().add_param_group(param_group)
        if not all(
            param.is_floating_point() for param in param_group["params"] if param.requires_grad
        ):
            self.param_groups.pop()
            raise TypeError("Complex parameters are not supported: use torch.view_as_real.")

    def backward(self, loss: torch.Tensor, scaler: torch.amp.GradScaler | None = None) -> None:
        """Record the loss and backpropagate it, through the GradScaler if there is one."""
        self.record(loss)
        (loss if scaler is None else scaler.scale(loss)).backward()
        self._recorder.watch(self.param_groups)

    def record(self, loss: torch.Tensor | float) -> None:
        """Add to the next step's loss, where something else backpropagates it.

        Pass it as it is backpropagated: divided for accumulation, but not scaled by a GradScaler.
        """
        self._recorder.add(loss)

    def forget_loss(self) -> None:
        """Drop the recorded loss, as `step` and `zero_grad` do."""
        self._recorder.take()

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.forget_loss()
        super().zero_grad(set_to_none)

    def step(
        self, closure: Callable[[], Any] | None = None, *, loss: torch.Tensor | float | None = None
    ) -> Any:
        """Take a step. Its loss is `loss`, or else the recorded one, or else the closure's."""
        if isinstance(closure, torch.Tensor | float):
            closure, loss = None, closure
        returned = loss
        if closure is not None:
            self.train()
            with torch.enable_grad():
                returned = closure()
        recorded = self._recorder.take()
        if loss is None and recorded is None and self._needs_loss:
            check_closure(closure)
        self._step(next((each for each in (loss, recorded, returned) if each is not None), None))
        return returned

    def train(self) -> None:
        """Put back the weights that training continues from. `step` does so if you forget."""
        self._switch(evaluating=False)

    def eval(self) -> None:
        """Put into the model the weights to evaluate and save, where those differ."""
        self._switch(evaluating=True)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Run a block under `eval()`, and return to the mode before it."""
        was_evaluating = self._statistics["evaluating"]
        self.eval()
        try:
            yield
        finally:
            if not was_evaluating:
                self.train()

    @property
    def step_size(self) -> float:
        """The last step size, before any group's `lr`. Reading a statistic waits for the device."""
        return float(self._statistics["step_size"])

    @property
    def gradient_norm(self) -> float:
        """The last gradient's norm, before any clipping."""
        return float(self._statistics["gradient_norm"])

    @property
    def clipped_steps(self) -> int:
        """How many steps had an outlier clipped, or their size set by a safeguard or cap."""
        return int(self._statistics["clipped"])

    @property
    def skipped_steps(self) -> int:
        """How many steps were skipped for a NaN or infinite loss or gradient."""
        return int(self._statistics["skipped"])

    def state_dict(self) -> dict[str, Any]:
        self._restart_edited()
        return checkpoint.plain(super().state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        checkpoint.load(self, state_dict, super().load_state_dict)
        # The model may be loaded next, so its weights count from their next use.
        self._edits = Edits()

    @torch.no_grad()
    def _switch(self, evaluating: bool) -> None:
        if not self._averages:
            return
        if evaluating == bool(self._statistics["evaluating"]):
            if not self._edits.known:
                self._edits.remember(self.state)
            return
        self._restart_edited()
        for param in frozen(self.param_groups):
            restart(param, self.state.get(param, {}))
        for param, state in self.state.items():
            if not state:
                continue
            if evaluating:
                # Keeping these, not recomputing them, leaves the run the same to the last bit.
                state["training"] = param.detach().clone()
                param.copy_(self._evaluation_weights(param))
            else:
                saved = state.pop("training", None)
                param.copy_(self._training_weights(param) if saved is None else saved)
        self._statistics["evaluating"] = float(evaluating and any(self.state.values()))
        self._edits.remember(self.state)

    # State that was made in inference mode could not be updated later.
    @torch.inference_mode(False)
    @torch.no_grad()
    def _restart_edited(self) -> None:
        if self._averages:
            self._edits.restart_any(self.state)

    def _advance(self, buckets: Buckets, loss: Value) -> None:
        """Measure the gradient, call `_commit`, and move the weights."""
        raise NotImplementedError

    def _evaluation_weights(self, param: torch.Tensor) -> torch.Tensor:
        return param

    def _training_weights(self, param: torch.Tensor) -> torch.Tensor:
        """Invert `_evaluation_weights`, for a checkpoint that dropped the saved weights."""
        return param

    @property
    def _statistics(self) -> Statistics:
        return self.param_groups[0]["statistics"]

    def _option(self, name: str) -> Any:
        return self.param_groups[0][name]

    @torch.compiler.disable
    @torch.no_grad()
    def _step(self, loss: Any) -> None:
        if loss is None and not any(group["lr"] for group in self.param_groups):
            # Distributed checkpointing steps like this to make an optimizer create its state.
            Buckets(self, self._buffers)
            self._restart_edited()
            return
        if loss is None and self._needs_loss:
            raise RuntimeError(NO_LOSS.format(name=type(self).__name__))
        self.train()
        for param, held in held_in_a_step(self.param_groups):
            restart(param, self.state.get(param, {}), held)
        buckets = Buckets(self, self._buffers, watched=self._averages)
        statistics = self._statistics
        if isinstance(statistics["steps"], float) != buckets.on_host:
            on_host = {"evaluating": 0.0}
            statistics.update({k: buckets.scalar(v) for k, v in statistics.items()} | on_host)
        self._advance(buckets, buckets.scalar(0.0 if loss is None else one_number(loss)))
        if self._averages:
            self._edits.known.update(buckets.fingerprints())
        self._alarms.check(statistics)

    def _across_ranks(self, *values: Value) -> list[Value]:
        """Return the values' means over ranks, in one all-reduce."""
        return Ranks.of(self._process_group).mean_scalars(values)

    def _commit(self, total: Value, changes: Statistics) -> Value:
        """Store the changes if `total` is finite, and count the step. Returns whether it is."""
        old = self._statistics
        changes = changes | {"steps": old["steps"] + 1, "skipped_in_a_row": 0.0}
        skip = {name: old[name] + 1 for name in ("skipped", "skipped_in_a_row")}
        if not isinstance(total, torch.Tensor):
            old.update(changes if math.isfinite(total) else skip)
            return math.isfinite(total)
        ok = total.isfinite()
        for name in (*changes, "skipped"):
            old[name] = torch.where(ok, (old | changes)[name], (old | skip)[name])
        return ok


def when(ok: Value, value: Value) -> Value:
    """Return the value, or 0 for a step that is skipped."""
    return torch.where(ok, value, 0.0) if isinstance(ok, torch.Tensor) else value


def group_step(group: Group, step: Value) -> tuple[Value, Value]:
    """Return a group's step, and the share of its weights that the decay removes."""
    step = step * group["lr"]
    return step, at_most(step * group["weight_decay"], 1.0)


def group_weight(group: Group, weight: Value) -> Value:
    """Return a group's averaging weight. At an lr of 0 even the average stands still."""
    return weight if group["lr"] else 0.0

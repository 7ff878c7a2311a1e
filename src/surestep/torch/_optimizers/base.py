"""What all the optimizers share: PyTorch's interface, and the frame of a step."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Literal

import torch
import torch.distributed as dist

from surestep._core import Ranks, Value
from surestep._rules.sure_step import MISSING_LOSS
from surestep.torch._guards.alarms import Alarms
from surestep.torch._guards.capture import check_capture
from surestep.torch._guards.edits import is_stopped, restart_held, restart_stopped
from surestep.torch._guards.hosts import warn_of_a_bare_trainer
from surestep.torch._guards.rates import RateWatch
from surestep.torch._guards.recorder import NO_LOSS, Recorder, one_number
from surestep.torch._guards.sharding import check_sharding
from surestep.torch._optimizers.groups import GROUP_OPTIONS, check_options
from surestep.torch._runtime import checkpoint
from surestep.torch._runtime.buckets import Needs
from surestep.torch._runtime.graphs import capturing, uncompiled
from surestep.torch._runtime.passes import Passes
from surestep.torch._runtime.state import Group, state_of
from surestep.torch._runtime.statistics import COMMON_STATISTICS, Statistics

Params = Iterable[torch.Tensor] | Iterable[Group] | Iterable[tuple[str, torch.Tensor]]
# None is the default group, if there is one. False keeps the optimizer to its own process.
ProcessGroup = dist.ProcessGroup | Literal[False] | None


class Optimizer(torch.optim.Optimizer):
    """The base of surestep's optimizers: how they get the loss, and what they report."""

    _buffers: ClassVar[tuple[str, ...]] = ()
    _own_statistics: ClassVar[tuple[str, ...]] = ()
    _watches_weights: ClassVar[bool] = False
    # Values that an option may have here, though not in other methods.
    _special_values: ClassVar[Group] = {}
    _sharding_checked = _host_checked = _in_a_graph = False
    # The last step's, which the next one uses again if it can.
    _passes: Passes | None = None

    def __init__(
        self, params: Params, group: ProcessGroup, lr: float, weight_decay: float, **options: Any
    ) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, **options})
        self._process_group = group
        self._recorder, self._alarms = Recorder(), Alarms()
        # They live in a group, where every checkpointing tool finds and keeps them.
        self.param_groups[0]["statistics"] = self._first_statistics()
        self.param_groups[0]["format"] = checkpoint.format_of(self)
        self._rates = RateWatch(self.param_groups)

    def __getstate__(self) -> dict[str, Any]:
        # A process group cannot be copied, so a copy uses the default one.
        group = False if self._process_group is False else None
        return super().__getstate__() | {"_process_group": group}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._rates, self._passes = RateWatch(None), None
        self._recorder, self._alarms = Recorder(), Alarms()

    def add_param_group(self, param_group: Group) -> None:
        check_options(type(self).__name__, param_group, self.defaults, self._special_values)
        for name in self.defaults.keys() - GROUP_OPTIONS:
            if self.param_groups and name not in param_group:
                param_group[name] = self.param_groups[0].get(name)
            elif param_group.get(name, self.defaults[name]) != self.defaults[name]:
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
        if isinstance(closure, (torch.Tensor, float)):
            closure, loss = None, closure
        returned = loss
        if closure is not None:
            self.train()
            with torch.enable_grad():
                returned = closure()
        self._step(loss, self._recorder.take(), returned)
        return returned

    def train(self) -> None:
        """Put back the weights that training continues from. `step` does so if you forget."""

    def eval(self) -> None:
        """Put into the model the weights to evaluate and save, where those differ."""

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
        return checkpoint.plain(super().state_dict())

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        checkpoint.load(self, state_dict, super().load_state_dict)

    def _create_state(self) -> None:
        for param in (param for group in self.param_groups for param in group["params"]):
            if param.grad is not None:
                state_of(self, param, self._buffers)

    def _begin(self) -> None:
        """Look at the model before its state is made. This runs whenever the buckets are sorted."""

    def _advance(self, passes: Passes, loss: Value) -> None:
        """Measure the gradient, `commit` the statistics, and move the weights.

        Nothing may branch on the loss, the sums or the statistics. Under Triton this is recorded,
        and runs again only if an option changes: all other work must go through `passes`.
        """
        raise NotImplementedError

    def _label(self, group: Group, param: torch.Tensor) -> Hashable:
        """Return the label of a parameter's bucket. Each step asks, before it creates the state."""
        return None

    def _moves_rows(self, group: Group, param: torch.Tensor) -> bool:
        """Tell whether a sparse gradient of this parameter moves only the rows that it touches."""
        return False

    def _idles(self, param: torch.Tensor) -> bool:
        """Tell whether this parameter, which has no gradient, still has state to update."""
        return False

    @property
    def _needs_loss(self) -> bool:
        return False

    @property
    def _statistics(self) -> Statistics:
        return self.param_groups[0]["statistics"]

    def _first_statistics(self) -> Statistics:
        return dict.fromkeys(COMMON_STATISTICS + self._own_statistics, 0.0)

    def _option(self, name: str) -> Any:
        return self.param_groups[0][name]

    @uncompiled
    @torch.no_grad()
    def _step(self, *losses: Any) -> None:
        loss = next((each for each in losses if each is not None), None)
        if loss is None and all(map(is_stopped, self.param_groups)):
            # Distributed checkpointing steps like this to make an optimizer create its state.
            self._create_state()
            return
        if loss is None and self._needs_loss:
            raise RuntimeError(NO_LOSS.format(name=type(self).__name__))
        if captured := capturing():
            check_capture(self, self._buffers, loss)
            self._in_a_graph = True
        else:
            self._check_setup()
        self.train()
        loss = MISSING_LOSS if loss is None else one_number(loss)
        # A graph must own what it reads, and what it makes has no values until it is replayed.
        passes, self._passes = None if captured else self._passes, None
        if passes is None or not passes.current(self, self._buffers):
            if self._buffers and passes and passes.buckets and not any(self.state.values()):
                # Clearing the state is how PyTorch's optimizers are reset.
                self._statistics.update(self._first_statistics())
            self._begin()
            device = getattr(self._statistics["steps"], "device", torch.device("cpu"))
            needs = Needs(self._buffers, self._label, self._moves_rows, self._idles)
            passes = Passes.of(self, needs, device)
        if self._buffers:
            restart_held(self.param_groups, self.state)
        names = self.defaults.keys() - {"lr"}
        options = [group.get(name) for group in self.param_groups for name in names]
        passes.step(self._restart_and_advance, self._statistics, loss, options)
        if not captured:
            self._passes = passes
            self._alarms.check(self._statistics, muted=() if self._needs_loss else ("below_bound",))

    def _restart_and_advance(self, passes: Passes, loss: Value) -> None:
        restart_stopped(passes, self._buffers)
        self._advance(passes, loss)

    def _check_setup(self) -> None:
        if not self._sharding_checked:
            params = (param for group in self.param_groups for param in group["params"])
            device = next((param.device for param in params if not param.is_cpu), None)
            ranks = Ranks.of(self._process_group, device)
            self._sharding_checked = check_sharding(self.param_groups, ranks)
        if not self._host_checked and (self._needs_loss or self._watches_weights):
            self._host_checked = True
            warn_of_a_bare_trainer()
        self._rates.check(self.param_groups)

    def _across_ranks(self, passes: Passes, *values: Value) -> list[Value]:
        """Return the scalars' means over ranks, in one all-reduce."""
        if (ranks := Ranks.of(self._process_group)).count == 1:
            return list(values)
        mean = ranks.mean_scalars
        return passes.call(lambda own: mean(own) if type(own) is list else mean([own])[0], *values)

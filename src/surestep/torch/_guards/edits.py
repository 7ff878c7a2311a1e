"""Weights that something else has changed or holds still, which their average must not move."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from surestep._core import Value
from surestep._rules.updates import POINTS, Outcome, Update
from surestep.torch._runtime.passes import Passes
from surestep.torch._runtime.state import COPIES, LAGS, Group, State, local, restart

States = Mapping[torch.Tensor, State]


def restart_held(groups: list[Group], states: States) -> None:
    """Restart the frozen parameters, and those with no gradient in a group that is stopped."""
    stopped = [len(groups) > 1 and is_stopped(group) for group in groups]
    for group, stops in zip(groups, stopped, strict=True):
        held = stops and not all(stopped)
        for param in [param for param in group["params"] if held or not param.requires_grad]:
            if not (state := states.get(param)):
                continue
            if param.grad is None:
                restart(param, state)
            elif not param.requires_grad:
                # zero_grad may leave zeros. Other values are a gradient that is meant to be used.
                restart(param, state, ~local(param.grad).to_dense().any())


def is_stopped(group: Group) -> bool:
    """Tell whether a group's lr is 0, as far as the host knows without waiting."""
    return getattr(group["lr"], "is_cpu", True) and not group["lr"]


def restart_stopped(passes: Passes, buffers: Sequence[str]) -> None:
    """Restart each group whose lr is 0. If all are, a schedule has ended: the average stands."""
    if len(passes.groups) > 1 and (update := _restart(buffers)) is not None:
        fitting = passes.fitting
        passes.run(lambda _: update, lambda bucket: fitting & (bucket.moving == 0))


@functools.cache
def _restart(buffers: tuple[str, ...]) -> Update | None:
    class Restart(NamedTuple):
        def apply(self, g: Value, x: Value, *_: Value) -> Outcome:
            return (x, *(x if name in POINTS else 0.0 for name in names)), ()

    names = tuple(name for name in buffers if name in (*POINTS, *LAGS))
    kind: Any = Restart
    kind.buffers = names
    return kind() if names else None


def frozen(groups: list[Group]) -> list[torch.Tensor]:
    """Return the frozen parameters, or none if all are: such a model is ready for inference."""
    params = [param for group in groups for param in group["params"]]
    still = [param for param in params if not param.requires_grad]
    return still if len(still) < len(params) else []


class Edits:
    """Keeps a copy of each parameter as the optimizer left it, which checkpoints do not need.

    A tensor's version would not do: `.data` bypasses it, and a swap out and back raises it.
    A parameter that has no copy yet is taken to agree with its state.
    """

    @functools.cached_property
    def copies(self) -> dict[torch.Tensor, torch.Tensor]:
        return {}

    def remember(self, states: States) -> None:
        for param in (param for param, state in states.items() if state):
            own, copy = local(param), self.copies.get(param)
            # In place where possible, since a graph may hold the address.
            if copy is not None and (copy.dtype, copy.device) == (own.dtype, own.device):
                copy.copy_(own)
            else:
                self.copies[param] = own.detach().clone()

    def restart_any(self, states: States) -> None:
        """Restart every changed value."""
        for param, state in states.items():
            if param in self.copies:
                restart(param, state, self._changed(param))
            else:
                self.remember({param: state})

    def restarted(self, param: torch.Tensor, state: State) -> State:
        """Return the state as the next step would restart it, and leave this one as it is.

        A graph may hold its addresses, or a distributed checkpoint have just been read into it.
        """
        if param not in self.copies or not (changed := self._changed(param)).any():
            return state
        state = {name: each.clone() if name in COPIES else each for name, each in state.items()}
        restart(param, state, changed)
        return state

    def _changed(self, param: torch.Tensor) -> torch.Tensor:
        return local(param) != self.copies[param].to(local(param))

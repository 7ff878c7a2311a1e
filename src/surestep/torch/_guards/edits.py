"""Weights that something else has changed or holds still, which their average must not move."""

from collections.abc import Iterator, Mapping

import torch

from surestep._core import Value
from surestep.torch._runtime.buckets import POINTS, Group, local
from surestep.torch._runtime.gathered import fingerprints

State = dict[str, torch.Tensor]
States = Mapping[torch.Tensor, State]
# The buffers that a restart sets to the parameter. `eval` adds the last.
_COPIES = (*POINTS, "training")


def restart(param: torch.Tensor, state: State, wanted: Value = True) -> None:
    """Make the state forget where the parameter has been. `wanted` may be on the device."""
    if wanted is False:
        return
    for name in state.keys() & {*_COPIES, "lag"}:
        old = local(state[name])
        new = local(param).to(old) if name in _COPIES else old.new_zeros(())
        if wanted is True:
            old.copy_(new)
        else:
            torch.where(wanted.to(old.device), new, old, out=old)


def held_in_a_step(groups: list[Group]) -> Iterator[tuple[torch.Tensor, Value]]:
    """Yield the parameters that a step may leave out while it fits the rest, and if it does."""
    # With every lr at 0 nothing is being fitted: a schedule has ended, and the average stands.
    fitting = any(group["lr"] for group in groups)
    for group in groups:
        stopped = fitting and not group["lr"]
        for param in group["params"]:
            if stopped or (not param.requires_grad and param.grad is None):
                yield param, True
            elif not param.requires_grad and param.grad is not None:
                # zero_grad may leave zeros. Other values are a gradient that is meant to be used.
                yield param, ~local(param.grad).to_dense().any()


def frozen(groups: list[Group]) -> list[torch.Tensor]:
    """Return the frozen parameters, or none if all are: such a model is ready for inference."""
    params = [param for group in groups for param in group["params"]]
    still = [param for param in params if not param.requires_grad]
    return still if len(still) < len(params) else []


class Edits:
    """Remembers a fingerprint of each parameter as the optimizer left it.

    A tensor's version would not do: `.data` bypasses it, and a swap out and back raises it.
    A parameter that has none yet is taken to agree with its state.
    """

    def __init__(self) -> None:
        self.known: dict[torch.Tensor, Value] = {}

    def remember(self, states: States) -> None:
        self.known = {param: _fingerprint(param) for param, state in states.items() if state}

    def restart_among(self, states: States, found: dict[torch.Tensor, Value]) -> None:
        """Restart the parameters whose fingerprints are not the known ones."""
        for param, fingerprint in found.items():
            if (changed := self._differs(param, fingerprint)) is not False:
                restart(param, states[param], changed)
        self.known.update(found)

    def restart_any(self, states: States) -> None:
        """Restart every changed parameter, outside a step."""
        for param, state in states.items():
            if not state:
                continue
            fingerprint = _fingerprint(param)
            if (changed := self._differs(param, fingerprint)) is not False:
                # A distributed checkpoint is read in place, into an earlier state_dict's tensors.
                state.update({name: state[name].clone() for name in state.keys() & _COPIES})
                restart(param, state, changed)
            self.known[param] = fingerprint

    def _differs(self, param: torch.Tensor, fingerprint: Value) -> Value:
        known = self.known.get(param)
        return known is not None and known != fingerprint


def _fingerprint(param: torch.Tensor) -> Value:
    [fingerprint] = fingerprints([local(param)])
    return int(fingerprint) if fingerprint.is_cpu else fingerprint

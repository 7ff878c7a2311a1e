"""Weights that something else has changed or holds still, which their average must not move."""

from collections.abc import Mapping

import torch

from surestep._core import Value
from surestep.torch._runtime.buckets import Buckets, Group
from surestep.torch._runtime.fingerprints import Known, changed
from surestep.torch._runtime.state import COPIES, State, local, restart

States = Mapping[torch.Tensor, State]


def restart_held(groups: list[Group], states: States, buckets: Buckets) -> None:
    """Restart the parameters that this step leaves out while it fits the rest."""
    for group, stopped in zip(groups, _stopped(buckets), strict=True):
        if isinstance(stopped, torch.Tensor):
            buckets.restart(group, stopped)
        for param in group["params"]:
            if stopped is True or param.grad is None:
                restart(param, states.get(param, {}), not param.requires_grad or stopped)
            elif not param.requires_grad:
                # zero_grad may leave zeros. Other values are a gradient that is meant to be used.
                restart(param, states.get(param, {}), ~local(param.grad).to_dense().any())


def _stopped(buckets: Buckets) -> list[Value]:
    """Tell for each group if its lr is 0 while another's is not: by a bool, or on the device."""
    # With every lr at 0 nothing is being fitted: a schedule has ended, and the average stands.
    if len(buckets.rates) == 1:
        return [False]
    fitting = buckets.fitting
    stops = [fitting & (lr == 0) for lr in buckets.rates]
    return stops if isinstance(fitting, bool) else list(buckets.scalars.concrete(*stops))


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
        self.known: Known = {}

    def remember(self, states: States) -> None:
        for param in (param for param, state in states.items() if state):
            changed(self.known, param, local(param))

    def restart_any(self, states: States) -> None:
        """Restart every changed parameter, outside a step."""
        for param, state in states.items():
            if state:
                restart(param, state, changed(self.known, param, local(param)))

    def restarted(self, param: torch.Tensor, state: State) -> State:
        """Return the state as the next step would restart it, and leave this one as it is.

        A graph may hold its addresses, or a distributed checkpoint have just been read into it.
        """
        known = self.known.get(param)
        if known is None or not changed({param: int(known)}, param, local(param)):
            return state
        state = {name: each.clone() if name in COPIES else each for name, each in state.items()}
        restart(param, state)
        return state

"""Writing and reading SureStep's checkpoints.

torch.distributed.checkpoint refuses a save that lacks a key of the optimizer that it fills. So
every format has the keys of the first. Format 3 keeps the lag under "z", and its own statistics
under "mean_norm", as pairs of a name and a value. Nothing outside this file sees that.
"""

from typing import Any

import torch

from surestep._rules.stamps import stamped
from surestep._rules.sure_step import SureStepRule
from surestep._rules.sure_step_formats import lag_from, upgraded
from surestep.torch._runtime.state import Group, State, exact_value, local
from surestep.torch._runtime.statistics import COMMON_STATISTICS

_FIRST_STATISTICS = (
    *("mean_norm", "peak_norm", "mean_loss", "mean_jitter", "mean_power", "mean_lead"),
    *("last_loss", "last_raw_loss", "power", "lead"),
)
# Format 1 did not measure how the gradient's norm varies. This is a small network's.
_USUAL_VARIATION = 0.2


def written(state_dict: dict[str, Any]) -> dict[str, Any]:
    first = state_dict["param_groups"][0]
    if first["format"] != "SureStep/3":
        return state_dict
    own = dict(first["statistics"])
    statistics = {name: own.pop(name) for name in COMMON_STATISTICS}
    statistics |= dict.fromkeys(_FIRST_STATISTICS, 0.0) | {"mean_norm": tuple(own.items())}
    return _with(state_dict, statistics, {"lag": "z"})


def read(state_dict: dict[str, Any]) -> dict[str, Any]:
    first = state_dict["param_groups"][0]
    if first.get("format") != "SureStep/3":
        return state_dict
    saved = first["statistics"]
    statistics = {name: saved[name] for name in COMMON_STATISTICS} | dict(saved["mean_norm"])
    return _with(state_dict, statistics, {"z": "lag"})


def _with(state_dict: dict[str, Any], statistics: Group, renamed: dict[str, str]) -> dict[str, Any]:
    first, *others = state_dict["param_groups"]
    state = {
        index: {renamed.get(name, name): buffer for name, buffer in buffers.items()}
        for index, buffers in state_dict["state"].items()
    }
    groups = [first | {"statistics": statistics}, *others]
    return state_dict | {"state": state, "param_groups": groups}


def upgrade(first: Group, states: dict[torch.Tensor, State], rule: SureStepRule) -> None:
    """Bring an optimizer of format 1 or 2 to format 3, given its first group."""
    old = {name: float(value) for name, value in first["statistics"].items()}
    states = {param: state for param, state in states.items() if state}
    variation, count = old["mean_jitter"], old["last_raw_loss"]
    if first["format"] == "SureStep/1":
        variation, count = _USUAL_VARIATION, sum(param.numel() for param in states)
    common = {name: old[name] for name in COMMON_STATISTICS}
    first["statistics"] = common | upgraded(rule, old, variation, count)
    for param, state in states.items():
        z = state.pop("z")
        # With no training weights beside it, an evaluated model holds x.
        from_x = old["evaluating"] and "training" not in state
        y = param if from_x else exact_value(state.get("training", param).to(param), state)
        state["lag"] = lag_from(rule, (z - y) * (rule.momentum if from_x else 1))
        buffers = local(state["lag"]), local(state["square"])
        for buffer, new in zip(buffers, stamped(local(y).to(z.dtype), *buffers), strict=True):
            buffer.copy_(new)

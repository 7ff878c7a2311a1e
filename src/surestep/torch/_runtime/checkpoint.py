"""The optimizers' checkpoints: plain data, with a version."""

from collections.abc import Callable
from typing import Any

import torch

from surestep.torch._runtime.state import working_dtype

# The formats that have changed since their first version.
_VERSIONS = {"SureStep": 3}
# Stands for a prox or a schedule, which is code. The loading optimizer keeps its own.
_FUNCTION = "<function>"


def format_of(owner: object) -> str:
    ours = (kind for kind in type(owner).__mro__ if kind.__module__.startswith("surestep."))
    name = next(ours).__name__
    return f"{name}/{_VERSIONS.get(name, 1)}"


def plain(state_dict: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint that `torch.load(weights_only=True)` accepts."""
    groups = [
        {name: _plain(name, value) for name, value in group.items()}
        for group in state_dict["param_groups"]
    ]
    groups[0]["statistics"] = {name: float(v) for name, v in groups[0]["statistics"].items()}
    # Copies, since `train` and `eval` add and remove keys.
    state = {index: dict(buffers) for index, buffers in state_dict["state"].items()}
    return state_dict | {"state": state, "param_groups": groups}


def _plain(name: str, value: Any) -> Any:
    # As a float, a run with either kind of lr can load it.
    if name.endswith("lr") and isinstance(value, torch.Tensor):
        return float(value)
    if callable(value):
        return _FUNCTION
    # NumPy's numbers, which a sweep or a scheduler may have put here, do not load.
    return value.item() if type(value).__module__ == "numpy" else value


def load(
    optimizer: torch.optim.Optimizer,
    state_dict: dict[str, Any],
    load_as_torch_does: Callable[[dict[str, Any]], None],
) -> None:
    """Check the checkpoint, then load it. A refused one changes nothing."""
    saved_groups, own_groups = state_dict["param_groups"], optimizer.param_groups
    check_format(saved_groups[0].get("format"), format_of(optimizer))
    groups = [dict(group) for group in saved_groups]
    for group, own in zip(groups, own_groups, strict=False):
        for name in [name for name, value in group.items() if str(value) == _FUNCTION]:
            if not callable(own.get(name)):
                raise ValueError(f"The checkpoint's run had a function for {name}: pass it again.")
            group[name] = own[name]
    indices = (index for group in saved_groups for index in group["params"])
    params = (param for group in own_groups for param in group["params"])
    saved = {p: state_dict["state"].get(i, {}) for i, p in zip(indices, params, strict=False)}
    for param, buffers in saved.items():
        if any(buffer.shape != param.shape for buffer in buffers.values()):
            raise ValueError(
                f"The checkpoint does not fit a parameter of shape {tuple(param.shape)}."
            )

    load_as_torch_does(state_dict | {"param_groups": groups})
    _keep_tensor_rates(own_groups, optimizer.param_groups)
    # That rounded the state to the parameters' precision, and may share memory with the checkpoint.
    for param, buffers in saved.items():
        for name, buffer in buffers.items():
            fresh = torch.empty_like(param, dtype=working_dtype(param.dtype))
            optimizer.state[param][name] = fresh.copy_(buffer.detach())


def _keep_tensor_rates(before: list[dict[str, Any]], loaded: list[dict[str, Any]]) -> None:
    """Load an lr into the tensor that held it, which its owner may go on setting."""
    filled: dict[torch.Tensor, float] = {}
    for old, group in zip(before, loaded, strict=True):
        if isinstance(tensor := old["lr"], torch.Tensor):
            lr = float(group["lr"])
            # Groups that share a tensor may have been saved with different rates.
            home = tensor if filled.setdefault(tensor, lr) == lr else tensor.clone()
            group["lr"] = home.fill_(lr)


def check_format(found: Any, wanted: str) -> None:
    """Accept the wanted format and its earlier versions, which their owner migrates."""
    (name, _, version), (own_name, newest) = str(found).partition("/"), wanted.split("/")
    if name != own_name:
        raise ValueError(
            f"The checkpoint is from {name if found else 'elsewhere'}, not {own_name}."
        )
    if version not in map(str, range(1, int(newest) + 1)):
        raise ValueError(f"The checkpoint has format {version}: upgrade surestep to load it.")

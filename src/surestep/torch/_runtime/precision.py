"""Half-precision parameters. Small steps would round away, so the state keeps exact values."""

import torch

# The name of that buffer. Without it, as in an older checkpoint, the parameter itself is exact.
EXACT = "exact"


def working_dtype(param: torch.Tensor) -> torch.dtype:
    """Return the type of a parameter's state and arithmetic: at least single precision."""
    return torch.float32 if is_half(param) else param.dtype


def is_half(param: torch.Tensor) -> bool:
    return param.element_size() < 4


def reconciled(shown: torch.Tensor, exact: torch.Tensor) -> torch.Tensor:
    """Return the exact values, but the parameter's own wherever something else has changed it."""
    return torch.where(exact.to(shown.dtype) == shown, exact, shown)


def exact_value(param: torch.Tensor, state: dict[str, torch.Tensor]) -> torch.Tensor:
    return reconciled(param, state[EXACT]) if EXACT in state and is_half(param) else param

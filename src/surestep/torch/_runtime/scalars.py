"""Where a step's scalars live. Rules do not branch, so they run on any of the three kinds."""

from collections.abc import Sequence
from typing import Any

import torch

from surestep._core import Value
from surestep.torch._runtime.tracing import Symbol


def select(condition: Value, chosen: Value, otherwise: Value) -> Value:
    """Choose between two values. Multiplying by 0 would not do, as the other may be infinite."""
    if isinstance(condition, Symbol):
        return condition.select(chosen, otherwise)
    if isinstance(condition, torch.Tensor):
        return torch.where(condition.bool(), chosen, otherwise)
    return chosen if condition else otherwise


class Scalars:
    """Python's floats, for a model on the CPU."""

    def of(self, value: Value) -> Value:
        """Return a number or a tensor of one value as this kind of scalar."""
        return float(value)

    def concrete(self, *values: Value) -> Sequence[Value]:
        """Return scalars as floats or tensors, for code other than the rules."""
        return values

    def pack(self, values: Sequence[Value]) -> Any:
        """Return a list of floats, or a vector on the device."""
        return [float(value) for value in values]

    def home(self, value: Value) -> Value:
        """Return a value in the form in which it is kept between steps."""
        return float(value)

    def store(self, homes: list[Value], values: Sequence[Value]) -> None:
        homes[:] = self.pack(values)


class TensorScalars(Scalars):
    """Tensors that stay on the device. Their homes never move, so a graph can replay a step."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.dtype = torch.float32 if device.type == "mps" else torch.float64

    def of(self, value: Value) -> Value:
        return self.home(value)

    def pack(self, values: Sequence[Value]) -> Any:
        return torch.stack([self.home(value) for value in values])

    def home(self, value: Value) -> Value:
        # A copy from the host would wait for the device, which filling does not.
        if isinstance(value, torch.Tensor) and (not value.is_cpu or self.device.type == "cpu"):
            return (value.reshape(()) if value.ndim else value).to(self.device, self.dtype)
        return torch.full((), float(value), device=self.device, dtype=self.dtype)

    def store(self, homes: list[Value], values: Sequence[Value]) -> None:
        torch._foreach_copy_(homes, self.pack(values).unbind())

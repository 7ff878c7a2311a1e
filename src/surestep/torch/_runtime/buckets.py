"""The parameters that have gradients in one step, sorted by how updates can run over them."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.distributed.tensor import DTensor

from surestep._compiler import COMPILES
from surestep._core import Value
from surestep._rules.updates import Update
from surestep.torch._runtime.fused import DTYPES, FusedBucket
from surestep.torch._runtime.gathered import GatheredBucket
from surestep.torch._runtime.precision import EXACT, is_half, working_dtype

Group = dict[str, Any]
_PLAIN = (torch.nn.Parameter, torch.Tensor)
# These buffers start at the parameter's value, and the others at zero.
POINTS = ("y", "z", "anchor")


def local(tensor: torch.Tensor) -> torch.Tensor:
    """Return this rank's part."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


class Buckets:
    """Creates the state that is missing. Sums come as floats if all tensors are on the CPU."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, buffers: Sequence[str], watched: bool = False
    ) -> None:
        self.device = torch.device("cpu")
        self.sharded = self.edited = False
        self._buckets: list[tuple[Group, int, FusedBucket | GatheredBucket]] = []
        # In the buckets' order. The buckets themselves hold only this rank's parts.
        self._params: list[torch.Tensor] = []
        for group in optimizer.param_groups:
            kinds: dict[Any, list[tuple[Any, ...]]] = defaultdict(list)
            for param in group["params"]:
                if (grad := param.grad) is None:
                    continue
                names = (*buffers, EXACT) if is_half(param) else buffers
                state = state_of(optimizer, param, names)
                part = param
                if _fusable(param, grad, state):
                    entry = kinds[param.dtype, None, 1]
                else:
                    entry = kinds[param.dtype, param.device, self._count_shards(param)]
                    grad, part = local(_dense(grad, param)), local(param)
                    state = {name: local(state[name]) for name in names}
                entry.append((part, grad, state, param))
            for (_, device, shards), entries in kinds.items():
                parts, grads, states, params = map(list, zip(*entries, strict=True))
                self.edited = self.edited or grads[0]._version > 0
                if device is not None and self.device.type == "cpu":
                    self.device = device
                bucket = (
                    FusedBucket(parts, grads, states, watched)
                    if device is None
                    else GatheredBucket(parts, grads, states)
                )
                self._buckets.append((group, shards, bucket))
                self._params += params

    def run(self, update_of: Callable[[Group], Update], ok: Value = True) -> list[Value]:
        """Run each group's update. Returns two sums, whose means over ranks are the model's."""
        totals: list[Value] = [0.0, 0.0]
        for group, shards, bucket in self._buckets:
            for k, part in enumerate(bucket.run(update_of(group), ok)):
                totals[k] = totals[k] + shards * self.scalar(part)
        return totals

    def move(self, update: Update, ok: Value) -> None:
        """Run an update that no step scales, on the groups whose lr is not 0."""
        for group, _, bucket in self._buckets:
            if group["lr"]:
                bucket.run(update, ok)

    def fingerprints(self) -> dict[torch.Tensor, Value]:
        """Return each parameter's. The buckets must be `watched`, and have run an update."""
        found = (each for *_, bucket in self._buckets for each in bucket.fingerprints())
        return dict(zip(self._params, found, strict=True))

    @property
    def on_host(self) -> bool:
        return self.device.type == "cpu"

    def scalar(self, value: Value) -> Value:
        """Return a float on the CPU, and elsewhere a tensor on the device."""
        if self.on_host:
            return float(value)
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        if isinstance(value, torch.Tensor):
            return value.to(self.device, dtype)
        return torch.full((), value, device=self.device, dtype=dtype)

    def _count_shards(self, param: torch.Tensor) -> int:
        if not isinstance(param, DTensor):
            return 1
        self.sharded = True
        sizes = zip(param.device_mesh.shape, param.placements, strict=True)
        return math.prod(size for size, placement in sizes if not placement.is_replicate())


def state_of(
    optimizer: torch.optim.Optimizer, param: torch.Tensor, names: Sequence[str]
) -> dict[str, torch.Tensor]:
    """Return the parameter's state, after creating the buffers that it lacks."""
    state = optimizer.state[param] if names else {}
    for name in names:
        if name not in state:
            state[name] = torch.zeros_like(param, dtype=working_dtype(param))
            if name in (*POINTS, EXACT):
                state[name].copy_(param)
    return state


def _dense(grad: torch.Tensor, param: torch.Tensor) -> torch.Tensor:
    if isinstance(grad, DTensor) and isinstance(param, DTensor):
        return grad.redistribute(placements=param.placements)
    return grad.to_dense()


def _fusable(param: torch.Tensor, grad: torch.Tensor, state: dict[str, torch.Tensor]) -> bool:
    """Tell whether all are plain CPU memory, laid out alike. The fused loop checks nothing."""
    dtype, shape, working = param.dtype, param.shape, working_dtype(param)
    if not (COMPILES and type(param) in _PLAIN and param.is_cpu and dtype in DTYPES):
        return False
    if grad.layout is not torch.strided or grad.dtype is not dtype or grad.is_neg():
        return False
    strides = param.stride()
    for tensor in state.values():
        if tensor.dtype is not working or not tensor.is_cpu or tensor.shape != shape:
            return False
        if tensor.stride() != strides:
            return False
    dense = param.is_contiguous() or param.is_contiguous(memory_format=torch.channels_last)
    return dense and grad.stride() == strides

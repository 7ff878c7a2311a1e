"""Choosing the fastest backend that can safely run a parameter."""

import functools
import importlib.util
import warnings
from itertools import chain
from operator import attrgetter

import torch

from surestep._compiler import COMPILES
from surestep.torch._runtime.bucket import Bucket
from surestep.torch._runtime.foreach import ForeachBucket
from surestep.torch._runtime.fused import DTYPES, FusedBucket
from surestep.torch._runtime.joining import Tensors
from surestep.torch._runtime.precision import working_dtype
from surestep.torch._runtime.scalars import Scalars, TensorScalars

_PLAIN = {torch.nn.Parameter, torch.Tensor}
_DTYPE, _DEVICE = attrgetter("dtype"), attrgetter("device")
_TRITON_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# The oldest that Triton supports.
_CAPABILITY = (8, 0)


def scalars_for(device: torch.device) -> Scalars:
    if runs_triton(device):
        from surestep.torch._runtime.triton.scalars import TracedScalars

        return TracedScalars(device)
    return Scalars() if device.type == "cpu" else TensorScalars(device)


def compiled_bucket(device: torch.device, dtype: torch.dtype) -> type[Bucket]:
    """Return the backend for tensors that are `addressable`."""
    if dtype in _TRITON_DTYPES and runs_triton(device):
        from surestep.torch._runtime.triton.bucket import TritonBucket

        return TritonBucket
    return FusedBucket if COMPILES and device.type == "cpu" and dtype in DTYPES else ForeachBucket


def addressable(x: Tensors, g: Tensors, *buffers: Tensors) -> bool:
    """Tell whether all are plain, dense memory, laid out alike. Compiled loops check nothing."""
    given, held = [*x, *g], list(chain.from_iterable(buffers))
    every, copies = given + held, 2 + len(buffers)
    return (
        set(map(type, every)) <= _PLAIN
        and set(map(_DTYPE, given)) == {x[0].dtype}
        and set(map(_DTYPE, held)) <= {working_dtype(x[0])}
        and set(map(_DEVICE, every)) == {x[0].device}
        and not any(map(torch.Tensor.is_neg, g))
        and (sizes := list(map(torch.Tensor.numel, every))) == sizes[: len(x)] * copies
        and (
            all(map(torch.Tensor.is_contiguous, every))
            or all(map(_alike, zip(x, g, *buffers, strict=True)))
        )
    )


def _alike(tensors: Tensors) -> bool:
    """Tell whether all are dense in one order. Strides differ freely on an axis of length 1."""
    first = tensors[0]
    last = torch.channels_last_3d if first.ndim == 5 else torch.channels_last
    order = torch.contiguous_format if first.is_contiguous() else last
    return all(t.shape == first.shape and t.is_contiguous(memory_format=order) for t in tensors)


@functools.cache
def runs_triton(device: torch.device) -> bool:
    if device.type != "cuda" or torch.version.hip or importlib.util.find_spec("triton") is None:
        return False
    if torch.cuda.get_device_capability(device) < _CAPABILITY:
        return False
    try:
        from surestep.torch._runtime.triton.trial import try_kernels

        try_kernels(device)
    # Triton may lack a C compiler, a folder for its cache, or a driver that is new enough.
    except Exception as error:
        message = f"Triton does not work on {device}, so steps will be slower: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False
    return True

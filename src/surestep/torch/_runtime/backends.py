"""Choosing the fastest backend that can safely run a parameter."""

import functools
import importlib.util
import warnings
from collections.abc import Sequence

import torch

from surestep._compiler import COMPILES
from surestep.torch._runtime.bucket import Bucket
from surestep.torch._runtime.foreach import ForeachBucket
from surestep.torch._runtime.fused import DTYPES, FusedBucket
from surestep.torch._runtime.precision import working_dtype
from surestep.torch._runtime.scalars import Scalars, TensorScalars

_PLAIN = (torch.nn.Parameter, torch.Tensor)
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


def addressable(x: torch.Tensor, g: torch.Tensor, buffers: Sequence[torch.Tensor]) -> bool:
    """Tell whether all are plain, dense memory, laid out alike. Compiled loops check nothing."""
    if type(x) not in _PLAIN or g.dtype is not x.dtype or g.is_neg():
        return False
    shape, device, working = x.shape, x.device, working_dtype(x)
    for buffer in buffers:
        if buffer.dtype is not working:
            return False
    # Strides would not do, as those of an axis of length 1 are arbitrary.
    dense = torch.Tensor.is_contiguous if x.is_contiguous() else _is_channels_last
    for each in (g, *buffers):
        if type(each) not in _PLAIN or each.shape != shape or each.device != device:
            return False
        if not dense(each):
            return False
    return dense(x)


def _is_channels_last(tensor: torch.Tensor) -> bool:
    layout = torch.channels_last_3d if tensor.ndim == 5 else torch.channels_last
    return tensor.is_contiguous(memory_format=layout)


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

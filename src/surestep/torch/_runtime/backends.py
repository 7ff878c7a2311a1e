"""Choosing the fastest backend for a device. Each is imported only once it is needed.

None is torch.compile, under which SureStep's update takes seven kernels for each tensor, and three
times as long.
"""

import functools
import warnings
from importlib.util import find_spec
from typing import Any

import torch

_TRITON_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def compiled_backend(device: torch.device, dtype: torch.dtype) -> Any:
    """Return the backend for tensors that are `addressable`, or None if there is none."""
    if dtype in _TRITON_DTYPES and runs_triton(device):
        from surestep.torch._runtime.triton.backend import TritonBackend

        return TritonBackend
    if device.type == "cpu" and has_llvm():
        from surestep.torch._runtime.llvm import TYPES, LlvmBackend

        return LlvmBackend if dtype in TYPES else None
    return None


@functools.cache
def has_llvm() -> bool:
    return find_spec("llvmlite") is not None


@functools.cache
def runs_triton(device: torch.device) -> bool:
    """A trial decides, not the GPU's make or age. PyTorch calls AMD's GPUs "cuda" too."""
    if device.type != "cuda" or find_spec("triton") is None:
        return False
    try:
        from surestep.torch._runtime.triton.trial import try_kernels

        try_kernels(device)
    # Triton may lack a C compiler, a folder for its cache, or a GPU or driver that is new enough.
    except Exception as error:
        message = f"Triton does not work on {device}, so steps will be slower: {error!r}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False
    return True

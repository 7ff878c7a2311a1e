"""The backends, each of which the CPU can stand in for."""

import functools
import importlib
import os

import pytest
import torch

from surestep.torch._runtime import backends, passes, portable

# Triton reads this when it is imported, so test_backends.py starts another process with it.
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
SKIPPED = {
    "interpreted": not INTERPRETED and "needs TRITON_INTERPRET=1",
    "cuda": (INTERPRETED or not torch.cuda.is_available()) and "needs a GPU",
}


def round_as_a_gpu_does(monkeypatch):
    """Triton's interpreter cuts a float32 down to bfloat16, where a compiled kernel rounds it."""
    from triton.runtime import interpreter

    convert = interpreter._convert_float

    def rounded(values, source, target, mode):
        if source.is_fp32() and target.is_bf16():
            return torch.tensor(values).bfloat16().view(torch.uint16).numpy()
        return convert(values, source, target, mode)

    monkeypatch.setattr(interpreter, "_convert_float", rounded)


@pytest.fixture
def use(monkeypatch):
    """Return a function that switches to a backend, and returns the device for its tensors."""

    def use(name):
        if reason := SKIPPED.get(name):
            pytest.skip(reason)
        if name in ("portable", "device"):
            monkeypatch.setattr(backends, "has_llvm", lambda: False)
            monkeypatch.setattr(portable, "_CPU_BLOCK", 30)
        if name == "device":
            # A GPU without Triton: portable, with scalars that nothing may branch on.
            monkeypatch.setattr(passes, "passes_for", lambda device: passes.TensorPasses)
        if name == "interpreted":
            monkeypatch.setattr(backends, "runs_triton", lambda device: True)
            kernels = importlib.import_module("surestep.torch._runtime.triton.backend")
            monkeypatch.setattr(kernels, "_kernel", functools.cache(kernels._kernel.__wrapped__))
            monkeypatch.setattr(kernels, "_BLOCK", 32)
            round_as_a_gpu_does(monkeypatch)
        return "cuda" if name == "cuda" else "cpu"

    return use


@pytest.fixture(params=["compiled", "portable", "device", "interpreted", "cuda"])
def device(request, use):
    return use(request.param)

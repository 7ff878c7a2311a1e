"""The backends, each of which the CPU can stand in for."""

import os

import pytest
import torch

from surestep.torch._runtime import backends, joining
from surestep.torch._runtime.scalars import TensorScalars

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
        if name in ("foreach", "device"):
            monkeypatch.setattr(backends, "addressable", lambda *tensors: False)
            monkeypatch.setattr(joining, "_LARGEST", 30)
        if name == "device":
            # A GPU without Triton: foreach, with scalars that nothing may branch on.
            monkeypatch.setattr(backends, "scalars_for", TensorScalars)
        if name == "interpreted":
            monkeypatch.setattr(backends, "runs_triton", lambda device: True)
            monkeypatch.setattr("surestep.torch._runtime.triton.bucket._BLOCK", 32)
            round_as_a_gpu_does(monkeypatch)
        return "cuda" if name == "cuda" else "cpu"

    return use


@pytest.fixture(params=["compiled", "foreach", "device", "interpreted", "cuda"])
def device(request, use):
    return use(request.param)

"""A first use of the kernels on a device, before a model is trusted to them."""

from typing import Any

import torch

from surestep._rules import updates
from surestep.torch._runtime.buckets import Bucket
from surestep.torch._runtime.passes import Passes, TensorPasses
from surestep.torch._runtime.portable import PortableBackend
from surestep.torch._runtime.triton.backend import TritonBackend
from surestep.torch._runtime.triton.recording import RecordedPasses


def try_kernels(device: torch.device) -> None:
    """Raise an error unless each kind of kernel runs, and agrees with PyTorch's operations."""
    found = _step(RecordedPasses, TritonBackend, device)
    expected = _step(TensorPasses, lambda columns: PortableBackend(columns, {}), device)
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6)


def _step(kind: type[Passes], backend: Any, device: torch.device) -> Any:
    # Whole blocks, a part of one, and an address that is not aligned.
    columns: Any = {
        name: torch.linspace(1, end, 10_000, device=device, dtype=torch.float32).split([5001, 4999])
        for end, name in enumerate(("g", "x", "lag"), 2)
    }
    bucket, statistics = Bucket({"params": [], "lr": 0.5}, None, [], 0), {"lead": 1.0}
    bucket.columns, bucket.backend = columns, backend(columns)
    bucket.backend.accepts(columns)

    def advance(passes: Passes, loss: Any) -> None:
        squared_norm, lead = passes.run(lambda _: updates.MeasureLead(), terms=2)
        step = loss ** statistics["lead"] * lead / squared_norm
        passes.run(lambda each: updates.DescendAndAverage(step, 0.0, each.lr))
        statistics["lead"] = lead

    kind([bucket.group], [bucket], device).step(advance, statistics, 0.25, None)
    return columns, statistics

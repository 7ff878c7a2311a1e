"""A first use of the kernels on a device, before a model is trusted to them."""

import torch

from surestep._rules import updates
from surestep.torch._runtime.fingerprints import Known
from surestep.torch._runtime.foreach import ForeachBucket
from surestep.torch._runtime.triton.bucket import TritonBucket
from surestep.torch._runtime.triton.scalars import TracedScalars


def try_kernels(device: torch.device) -> None:
    """Raise an error unless each kind of kernel runs, and agrees with PyTorch's operations."""
    scalars, results = TracedScalars(device), []
    values = scalars.pack([True, 0.25 ** scalars.of(1.0), 0.0, 0.5])
    torch.testing.assert_close(values.tolist(), [1.0, 0.25, 0.0, 0.5])
    for kind in (TritonBucket, ForeachBucket):
        # Whole blocks, a part of one, and an address that is not aligned.
        x, g, lag = (
            torch.linspace(1, end, 10_000, device=device, dtype=torch.float32).split([5001, 4999])
            for end in (2, 3, 4)
        )
        bucket, known = kind(x, {"x": x, "g": g, "lag": lag}, True), Known({x[0]: 0})
        sums = bucket.run(updates.MeasureLead(), values[:1])
        bucket.restart(bucket.exchange(known))
        bucket.run(updates.DescendAndAverage(*values[1:]), values)
        results.append([torch.stack(list(sums)).float(), x, lag, [known[each] for each in x]])
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-6)

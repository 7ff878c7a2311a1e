"""Triton without a GPU: its interpreter runs the kernels, and its compiler builds them."""

import math
import re
from types import SimpleNamespace

import pytest
import torch

from surestep import torch as st
from surestep._rules import updates
from surestep._rules.arithmetic import at_least, at_most, clamp, or_else, root, soft_threshold
from surestep.torch._runtime import backends

triton = pytest.importorskip("triton")

from surestep.torch._runtime.triton import bucket, launching, trial  # noqa: E402
from surestep.torch._runtime.triton.scalars import TracedScalars  # noqa: E402

with_triton = pytest.mark.parametrize("backend", ["interpreted", "cuda"])


def every_operation(a, b):
    return [
        *(
            a + b,
            0.1 + a,
            a - b,
            0.1 - a,
            a * b,
            0.1 * a,
            a / b,
            0.1 / b,
            -a,
            abs(a),
            a // 2,
            a % 2,
        ),
        *(a**2, a**3, a**0, root(abs(a)), abs(b) ** -0.5, 0.99**a, abs(b) ** a),
        *(a < b, a <= b, a > b, a >= b, a == b, a != b, (a < b) | (a < 0), (a < b) & (a < 0)),
        *(True & (a < b), False | (a < b), (a < b) + (a < 0), abs(a) < math.inf),
        *(at_least(a, b), at_least(1e-300, a), at_most(a, b), at_most(0.1, a), clamp(a, -1, b)),
        *(or_else(a, b), soft_threshold(a, 0.3)),
    ]


@with_triton
def test_traced_scalars_do_what_floats_do(backend, use):
    device = torch.device(use(backend))
    for a, b in [(-3.0, 0.7), (0.0, -2.0), (1.3, 1.3), (math.nan, 1.5)]:
        scalars = TracedScalars(device)
        symbols = scalars.of(a), scalars.of(torch.tensor(b, dtype=torch.float64, device=device))
        found = scalars.pack(every_operation(*symbols)).tolist()
        expected = [float(each) for each in every_operation(a, b)]
        # A float that comes first hides a NaN that comes second.
        compared = slice(31) if math.isnan(a) else slice(None)
        assert found[compared] == pytest.approx(expected[compared], rel=1e-14, abs=0, nan_ok=True)


def test_a_rule_that_branches_is_refused():
    with pytest.raises(TypeError, match="branch"):
        max(TracedScalars(torch.device("cpu")).of(1.0), 0.0)


@with_triton
def test_offsets_have_64_bits(backend, use, monkeypatch):
    """Run only the last block of a tensor of 2^32 + 3 values, whose other memory is never made."""
    device = torch.device(use(backend))
    x, g, before = torch.ones(3, device=device), torch.arange(3.0, device=device), 2**32
    owners = torch.zeros(1, dtype=torch.int32, device=device)
    tables = [launching.upload(device, (n,)) for n in (-before // bucket._BLOCK, before + 3)]
    monkeypatch.setattr(bucket, "_blocks", lambda *_: (owners, *tables))
    last = bucket.TritonBucket([x], {"x": [x], "g": [g]}, False)
    last._addresses = lambda name: (last.columns[name][0].data_ptr() - 4 * before,)
    last.run(updates.Descend(0.5, 0.0), torch.tensor([1, 0.5, 0]))
    assert x.tolist() == [1, 0.5, 0]


@with_triton
def test_the_trial_passes_and_notices_a_wrong_kernel(backend, use, monkeypatch):
    device = torch.device(use(backend))
    monkeypatch.setattr(bucket, "_BLOCK", 4096)
    trial.try_kernels(device)
    monkeypatch.setattr(bucket.TritonBucket, "restart", lambda *_: None)
    with pytest.raises(AssertionError):
        trial.try_kernels(device)


def test_a_gpu_on_which_triton_fails_gets_the_other_backend(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    monkeypatch.setattr(trial, "try_kernels", lambda device: 1 / 0)
    with pytest.warns(RuntimeWarning, match="slower.*ZeroDivisionError"):
        assert not backends.runs_triton.__wrapped__(torch.device("cuda", 0))


@pytest.mark.skipif(triton.knobs.runtime.interpret, reason="needs the compiler")
@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs them")
def test_the_kernels_build_for_an_h100_and_a_changing_lr_builds_no_more(monkeypatch):
    from triton.backends.compiler import GPUTarget

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    run, built = triton.JITFunction.run, {}

    def build(self, *arguments, warmup, **options):
        """A launch's own path to `triton.compile`, short of running the result."""
        kernel = run(self, *arguments, warmup=True, **options)
        built[kernel.hash] = kernel

    # Older releases keep it under the public name.
    name = "_active" if "_active" in vars(triton.runtime.driver) else "active"
    monkeypatch.setattr(triton.runtime.driver, name, driver)
    monkeypatch.setattr(triton.JITFunction, "run", build)
    monkeypatch.setattr(backends, "runs_triton", lambda device: True)
    # Nothing runs, so the tables and statistics are whatever the memory held.
    monkeypatch.setattr(
        bucket, "_blocks", lambda *_: [torch.zeros(1).int(), *torch.zeros(2, 2).long()]
    )
    x = torch.ones(3, dtype=torch.bfloat16, requires_grad=True)
    optimizer, counts = st.SureStep([x]), []
    monkeypatch.setattr(optimizer._alarms, "check", lambda statistics, muted: None)
    for lr in (1.0, 0.3, 0.0):
        x.grad, optimizer.param_groups[0]["lr"] = torch.ones_like(x), lr
        optimizer.step(loss=torch.tensor(lr))
        counts.append(len(built))
    assert counts[0] == counts[-1]
    assert all(kernel.asm["cubin"] for kernel in built.values())
    move = [kernel for kernel in built.values() if kernel.name == "update"][-1].asm["ptx"]
    # Whole blocks move 16 bytes at a time, others make no such assumption, and weights round.
    for instruction in (r"st\.global\.v4\.b32", r"ld\.global\.b16", r"cvt\.rn\.bf16"):
        assert re.search(instruction, move)

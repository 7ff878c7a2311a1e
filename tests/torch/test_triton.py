"""Triton without a GPU: its interpreter runs the kernels, and its compiler builds them."""

import math
import re
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from surestep import torch as st
from surestep._rules import updates
from surestep._rules.arithmetic import at_least, at_most, clamp, or_else, root, soft_threshold
from surestep.torch._runtime import backends
from surestep.torch._runtime.tracing import input_from, taken_apart

triton = pytest.importorskip("triton")

from surestep.torch._runtime.triton import backend as kernels  # noqa: E402
from surestep.torch._runtime.triton import trial  # noqa: E402
from surestep.torch._runtime.triton.recording import RecordedPasses  # noqa: E402

with_triton = pytest.mark.parametrize("backend", ["interpreted", "cuda"])
compiler_only = pytest.mark.skipif(
    triton.knobs.runtime.interpret or torch.cuda.is_available(), reason="needs the compiler alone"
)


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
def test_recorded_scalars_do_what_floats_do(backend, use):
    device, found, recordings = torch.device(use(backend)), [], []
    passes = RecordedPasses([group := {"params": []}], [], device)

    def advance(passes, loss):
        recordings.append(loss)
        passes.call(lambda all: found.append(all.tolist()), *every_operation(loss, *passes.rates))

    for a, b in [(-3.0, 0.7), (0.0, -2.0), (1.3, 1.3), (math.nan, 1.5)]:
        group["lr"] = torch.tensor(b, dtype=torch.float64, device=device)
        passes.step(advance, {}, a, None)
        expected = [float(each) for each in every_operation(a, b)]
        # A float that comes first hides a NaN that comes second.
        part = slice(31) if math.isnan(a) else slice(None)
        assert found[-1][part] == pytest.approx(expected[part], rel=1e-14, abs=0, nan_ok=True)
    assert len(recordings) == 1


def test_a_rule_that_branches_is_refused():
    with pytest.raises(TypeError, match="branch"):
        max(input_from(0), 0.0)


def changing_run(device):
    """Everything that a recording depends on changes, one thing at a time."""
    x = torch.linspace(1, 2, 5, device=device).requires_grad_()
    optimizer = st.IMASPSSafe([x], "smooth")
    changes = [{}, {"lr": 0.5}, {"weight_decay": 0.1}, {"max_step": 0.01}, {"lr": 0.0}, {"lr": 1}]
    for k, change in enumerate([*changes, {}, {}]):
        optimizer.param_groups[0].update(change)
        if k == 6:
            optimizer.param_groups[0]["statistics"]["memory"] = 1000.0
        x.grad = x.detach().sin()
        optimizer.step(loss=torch.tensor(2.0 + k, device=device) if k == 7 else 2.0 + k)
    return x, optimizer.step_size, optimizer.state_dict()["param_groups"][0]["statistics"]["memory"]


@with_triton
def test_a_step_is_recorded_again_when_it_must_be(backend, use):
    expected = changing_run("cpu")
    found = changing_run(use(backend))
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=0, check_device=False)


@with_triton
def test_offsets_have_64_bits(backend, use):
    """Run only the last segment of 2^32 + 3 values, whose other memory is never made."""
    device, before = torch.device(use(backend)), 2**32
    columns = {"g": [torch.arange(3.0, device=device)], "x": [torch.ones(3, device=device)]}
    (last := kernels.TritonBackend(columns)).accepts(columns)
    last._segments[0, 1] = before
    last.addresses = tuple(address - 4 * before for address in last.addresses)
    shape = taken_apart(updates.Descend(0.5, 0.0), values := [1.0])
    last.run(shape, torch.tensor(values, dtype=torch.float64), columns)
    assert columns["x"][0].tolist() == [1, 0.5, 0]


@with_triton
def test_the_trial_passes_and_notices_a_wrong_kernel(backend, use, monkeypatch):
    device = torch.device(use(backend))
    monkeypatch.setattr(kernels, "_BLOCK", 4096)
    trial.try_kernels(device)
    monkeypatch.setattr(kernels, "launch", lambda *_, **__: None)
    with pytest.raises(AssertionError):
        trial.try_kernels(device)


def test_only_the_trial_keeps_a_gpu_from_triton(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    monkeypatch.setattr(trial, "try_kernels", lambda device: None)
    assert backends.runs_triton.__wrapped__(torch.device("cuda", 0))
    monkeypatch.setattr(trial, "try_kernels", lambda device: 1 / 0)
    with pytest.warns(RuntimeWarning, match="slower.*ZeroDivisionError"):
        assert not backends.runs_triton.__wrapped__(torch.device("cuda", 0))


@pytest.fixture
def build_for(monkeypatch):
    """Return a function after which each launch only builds its kernel, and lists it."""
    from triton.backends.compiler import GPUTarget

    def start(*target):
        driver = SimpleNamespace(
            get_current_device=lambda: target,
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget(*target),
        )
        run, launched = triton.JITFunction.run, []

        def build(self, *arguments, warmup, **options):
            launched.append(run(self, *arguments, warmup=True, **options))

        # Older releases keep it under the public name.
        name = "_active" if "_active" in vars(triton.runtime.driver) else "active"
        monkeypatch.setattr(triton.runtime.driver, name, driver)
        monkeypatch.setattr(triton.JITFunction, "run", build)
        monkeypatch.setattr(backends, "runs_triton", lambda device: True)
        # Nothing runs, so the statistics are whatever the memory held.
        monkeypatch.setattr("surestep.torch._guards.alarms.Alarms.check", lambda *_, **__: None)
        return launched

    return start


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if not function.is_view and function.namespace == "aten":
            self.names.append(function.__name__)
        return function(*args, **kwargs or {})


@compiler_only
@pytest.mark.parametrize(
    ("make", "columns", "most"), [(st.SureStep, 2, 4), (st.SureStep, 1, 6), (st.SPSSafe, 1, 4)]
)
def test_a_step_is_four_launches_and_a_schedule_builds_no_more(make, columns, most, build_for):
    """But the intercepts take a launch of their own in each of SureStep's two passes."""
    launched = build_for("cuda", 90, 32)
    params = [torch.ones(k, columns).bfloat16().requires_grad_() for k in range(33, 200)]
    optimizer, loss = make(params), torch.ones(())
    for lr, decay in [(1.0, 0.0), (0.5, 0.1), (0.3, 0.1)]:
        optimizer.param_groups[0].update(lr=lr, weight_decay=decay)
        for param in params:
            param.grad = torch.ones_like(param)
        before = len(launched)
        with Operations() as others:
            optimizer.step(loss=loss)
    assert len(launched) - before <= most
    assert set(others.names) <= {"promote_types.default"}
    assert len({kernel.hash for kernel in launched}) <= most


@compiler_only
@pytest.mark.parametrize(
    "target",
    [("cuda", 75, 32), ("cuda", 90, 32), ("hip", "gfx942", 64)],
    ids=["T4", "H100", "MI300"],
)
def test_the_kernels_build(target, build_for):
    launched = build_for(*target)
    x = torch.ones(3, dtype=torch.bfloat16, requires_grad=True)
    x.grad = torch.ones_like(x)
    st.SureStep([x]).step(loss=torch.ones(()))
    assert all(kernel.asm["cubin" if target[0] == "cuda" else "hsaco"] for kernel in launched)
    if target[1] == 90:
        move = [kernel for kernel in launched if kernel.name == "update"][-1].asm["ptx"]
        # Whole blocks move 16 bytes at a time, others make no such assumption, and weights round.
        for instruction in (r"st\.global\.v4\.b32", r"ld\.global\.b16", r"cvt\.rn\.bf16"):
            assert re.search(instruction, move)

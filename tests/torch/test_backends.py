"""Every optimizer on every backend, against its NumPy twin and then against the compiled loop."""

import math
import os
import subprocess
import sys
import weakref
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
import twins
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from surestep import methods, minimize, prox
from surestep import torch as st
from surestep._rules import updates
from surestep._rules.arithmetic import stamp
from surestep.torch._optimizers.base import Optimizer
from surestep.torch._runtime.addressing import addressable
from surestep.torch._runtime.passes import TensorPasses
from surestep.torch._runtime.statistics import commit

SIZE, CALLS = 52, 4
RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(CALLS, 6, SIZE)), RNG.normal(size=(CALLS, 6))
SHIFT = 0.02, 0.5, lambda k: 1 / (k + 2)
PAPERS = {
    "SPSSafe": ("smooth",),
    "IMASPSSafe": (0.5, -1.0, "growing"),
    "SPSMax": (0.4, 0.05, 0.0, 4),
    **dict.fromkeys(["ProxClippedSGDShift", "ProxClippedSSTMShift", "ProxClippedSEGShift"], SHIFT),
}


def batch(x, k):
    residuals = A[k] @ x - B[k]
    return abs(residuals).mean(), np.sign(residuals) @ A[k] / 6


def twins_result(name, penalty):
    if name == "SureStep":
        twin = twins.SureStep(np.ones(SIZE))
        for k in range(CALLS):
            twin.step(*batch(twin.y, k))
        return twin.x
    calls, method = iter(range(CALLS)), getattr(methods, name)(*PAPERS[name])
    steps = CALLS // 2 if "SEG" in name else CALLS
    return minimize(
        lambda x, _: batch(x, next(calls)), np.ones(SIZE), method, penalty, steps
    ).x_last


def joined(params):
    return torch.cat([param.detach().flatten() for param in params]).cpu().numpy()


@pytest.mark.parametrize("name", ["SureStep", *PAPERS])
def test_it_follows_its_twin_past_a_bad_batch(name, device):
    ones = partial(torch.ones, dtype=torch.float64, device=device)
    # The first is a whole block and a part, and the last is not aligned.
    params = [ones(2, 3, 3, 2).to(memory_format=torch.channels_last), ones(0), ones(17)[1:]]
    options = {"prox": prox.L1(0.1)} if "Prox" in name else {}
    optimizer = getattr(st, name)(params, *PAPERS.get(name, ()), **options)
    for k in (0, None, *range(1, CALLS)):
        loss, g = (1.0, np.full(SIZE, math.inf)) if k is None else batch(joined(params), k)
        for param, part in zip(params, torch.tensor(g).split([36, 0, 16]), strict=True):
            param.grad = torch.empty_like(param).copy_(part.view_as(param))
        optimizer.step(loss=loss)
    optimizer.eval()
    expected = twins_result(name, options.get("prox"))
    np.testing.assert_allclose(joined(params) - 1, expected - 1, rtol=1e-8, atol=1e-14)
    assert optimizer.skipped_steps == 1


def eventful_run(make, device, rate):
    """Two groups of mixed types, with a missing gradient, an outside edit and a stopped group."""
    generator = torch.Generator().manual_seed(0)
    kinds = torch.float32, torch.float32, torch.bfloat16, torch.float16
    params = [torch.linspace(1, 2, 5).to(device, kind).requires_grad_() for kind in kinds]
    # No compiled loop takes this layout, so the backends work side by side.
    params.append(torch.linspace(1, 2, 10, device=device)[::2].requires_grad_())
    groups = [{"params": params[:3], "weight_decay": 0.1}, {"params": params[3:]}]
    optimizer = make([group | {"lr": rate(0.7)} for group in groups])
    for k in range(4):
        for param in params:
            param.grad = torch.randn(5, generator=generator).to(param)
        params[0].grad = None if k in (0, 2) else params[0].grad
        if k == 2:
            params[1].data.neg_()
            params[2].data[0] = 7
        optimizer.param_groups[1]["lr"] = rate(0.0 if k == 3 else 0.5)
        optimizer.step(loss=3.0 + k % 2)
    return params, optimizer.state_dict()["state"], optimizer.step_size


@pytest.mark.parametrize("make", [st.SureStep, st.IMASPSSafe])
@pytest.mark.parametrize("backend", ["compiled", "portable", "device", "interpreted", "cuda"])
def test_an_eventful_run_with_tensor_rates_ends_as_the_compiled_loops_does(make, backend, use):
    expected = eventful_run(make, "cpu", float)
    device = use(backend)
    found = eventful_run(make, device, partial(torch.tensor, device=device))
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-7, check_device=False)


class Turning(Optimizer):
    """Moves matrices along a direction that is computed beforehand, and the rest along g."""

    def _label(self, group, param):
        return param.ndim == 2

    def _advance(self, passes, loss):
        passes.supply("lag", True, lambda params: [param.grad.T for param in params])
        _, lead = passes.run(lambda each: updates.MeasureLead() if each.label else None, terms=2)
        ok = commit(self._statistics, loss, {"step_size": lead})
        along_lag, along_g = updates.DescendAndAverage(0.0, 0.0, -0.5), updates.Descend(2.0, 0.0)
        passes.run(lambda each: along_lag if each.label else along_g, ok)


def test_labels_have_their_own_updates_which_may_read_a_direction(device):
    matrix, vector = torch.zeros(2, 2, device=device), torch.zeros(2, device=device)
    matrix.grad, vector.grad = torch.arange(4.0).view(2, 2).to(device), torch.ones_like(vector)
    (optimizer := Turning([matrix, vector], None, 1.0, 0.0)).step(loss=1.0)
    assert (matrix.tolist(), vector.tolist()) == ([[0, -1], [-0.5, -1.5]], [-2, -2])
    assert optimizer.step_size == 13


class Largest(TorchDispatchMode):
    """Watches for the largest new tensor."""

    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not any(each.alias_info for each in function._schema.returns):
            made = (each.numel() for each in tree_leaves(result) if torch.is_tensor(each))
            self.size = max([self.size, *made])
        return result


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_without_triton_temporaries_are_bounded_even_for_one_huge_row(dtype):
    shapes = (2**31 // 500, 5), (2, 2**23 + 1), (7,)
    params = [torch.empty(shape, dtype=dtype, device="meta") for shape in shapes]
    optimizer = st.SureStep(params)
    for param in params:
        param.grad = torch.empty_like(param)
    optimizer.step(loss=1.0)
    with Largest() as watch:
        optimizer.step(loss=1.0)
    assert 2**21 < watch.size <= 2**22 + 1


class Count(TorchDispatchMode):
    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operations += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("make", [st.SureStep, st.SPSSafe])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_without_triton_more_tensors_take_no_more_operations(make, dtype):
    def operations(tensors):
        params = [torch.empty(8, 9, dtype=dtype, device="meta") for _ in range(tensors)]
        optimizer = make([param.requires_grad_() for param in params])
        for _ in range(2):
            for param in params:
                param.grad = torch.empty_like(param)
            with Count() as count:
                optimizer.step(loss=1.0)
        return count.operations

    assert operations(2) == operations(50) < 850


class AppleGpu(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        assert torch.float64 not in (getattr(each, "dtype", None) for each in tree_leaves(result))
        return result


@pytest.mark.parametrize(
    "penalty",
    [prox.L1(0.1), prox.L1([0.1, 0.2]), prox.L2Ball(), prox.Simplex(), prox.GroupLasso(1)],
)
def test_no_prox_makes_a_double_where_a_gpu_has_none(penalty, use, monkeypatch):
    def stepped():
        x = torch.tensor([3.0, 1.0], requires_grad=True)
        x.grad = torch.ones(2)
        st.ProxClippedSGDShift([x], 0.5, 1.0, 0.1, prox=penalty).step()
        return x

    expected = stepped()
    use("device")
    monkeypatch.setattr(TensorPasses, "dtype", torch.float32)
    with AppleGpu():
        found = stepped()
    torch.testing.assert_close(found, expected)


def replace_memory(x, optimizer):
    x.data = x.data.clone()


def change_the_type(x, optimizer):
    x.data = x.data.double()
    optimizer.state[x]["lag"] = optimizer.state[x]["lag"].double()


def transpose(x, optimizer):
    x.data = x.data.T


def offload_the_state(x, optimizer):
    optimizer.state[x]["lag"] = optimizer.state[x]["lag"] + 1


def clear_the_state(x, optimizer):
    optimizer.state.clear()


@pytest.mark.parametrize(
    "change", [replace_memory, change_the_type, transpose, offload_the_state, clear_the_state]
)
def test_buckets_that_are_kept_notice_what_has_changed_between_steps(change, device):
    def run(kept):
        x = torch.arange(4.0, device=device).view(2, 2).requires_grad_()
        optimizer = st.IMASPSSafe([x])
        for k in range(3):
            x.grad = x.detach().sin()
            optimizer.step(loss=5.0)
            if k == 0:
                change(x, optimizer)
            if not kept:
                optimizer._passes = None
        return x, optimizer.state[x]

    torch.testing.assert_close(run(kept=True), run(kept=False))


def test_between_steps_it_holds_no_gradient_and_no_old_buffer(device):
    x = torch.ones(3, device=device, requires_grad=True)
    optimizer, x.grad = st.IMASPSSafe([x]), torch.ones_like(x)
    optimizer.step(loss=1.0)
    held = weakref.ref(x.grad), weakref.ref(optimizer.state[x].pop("lag"))
    optimizer.zero_grad()
    assert [each() for each in held] == [None, None]


class Stamp(NamedTuple):
    def apply(self, g, x):
        return (stamp(stamp(x, g, 0) * 2, g, 1),), ()


class Stamping(Optimizer):
    def _advance(self, passes, loss):
        passes.run(lambda _: Stamp())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stamp_has_numpys_bits(dtype, device):
    g, start = RNG.normal(size=(2, 37)).astype(dtype)
    start[0] = 0
    x = torch.tensor(start, device=device)
    x.grad = torch.tensor(g, device=device)
    Stamping([x], None, 1.0, 0.0).step(loss=1.0)
    [expected], _ = Stamp().apply(g, start)
    assert x.tolist() == expected.tolist() == pytest.approx(2 * start, rel=1e-4, abs=0)
    assert (stamp(expected, g, 1) == expected).all()
    assert (stamp(expected, -g, 1) != expected)[1:].all()


def test_a_buffer_in_another_layout_is_not_addressed():
    x = torch.zeros(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert addressable(x, x.clone(), x.clone())
    for other in (x.contiguous(), x.double(), x[:1], x.to("meta")):
        assert not addressable(other, x)
        assert not addressable(x, x, other)


@pytest.mark.skipif("TRITON_INTERPRET" in os.environ, reason="this is the process that it starts")
def test_all_that_needs_tritons_interpreter():
    pytest.importorskip("triton")
    files = [
        Path(__file__).with_name(f"test_{name}.py") for name in ("backends", "graphs", "triton")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "interpreted"]
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""}
    job = subprocess.run(
        [*command, *files], env=environment, capture_output=True, text=True, check=False
    )
    assert job.returncode == 0, job.stdout + job.stderr
    assert "skipped" not in job.stdout

"""Every optimizer on every backend, against its NumPy twin and then against the compiled loop."""

import math
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
import twins
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from surestep import methods, minimize, prox
from surestep import torch as st
from surestep._rules import updates
from surestep.torch._optimizers.base import Optimizer
from surestep.torch._runtime.addressing import addressable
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
    optimizer = st.IMASPSSafe(params)
    for param in params:
        param.grad = torch.empty_like(param)
    optimizer.step(loss=1.0)
    with Largest() as watch:
        optimizer.step(loss=1.0)
    assert 2**21 < watch.size <= 2**22 + 1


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

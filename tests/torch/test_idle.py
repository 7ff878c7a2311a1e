"""Tensors that only some batches use, so that their gradient is None at the other steps."""

import copy

import pytest
import torch
from torch import nn

from surestep._rules.sure_step import IdleMove, Move
from surestep.torch import SureStep


def truth(x):
    return x[:, :1].sin() + x[:, 1:2] * x[:, 2:3] / 2 + x[:, 3:4]


def errors_of_the_rare_task(tasks, period):
    """Return the training weights' error and the average's."""
    optimizer = SureStep(nn.ModuleList(tasks).parameters())
    for k in range(3000):
        x = torch.randn(32, 10)
        optimizer.zero_grad()
        predicted = tasks[k % period == 0](x)
        (predicted - truth(x) - 0.1 * torch.randn(32, 1)).square().mean().backward()
        optimizer.step()
    x = torch.randn(2000, 10)
    training = (tasks[1](x) - truth(x)).square().mean()
    optimizer.eval()
    return training, (tasks[1](x) - truth(x)).square().mean()


@pytest.mark.parametrize("period", [2, 15, 40])
@pytest.mark.parametrize("shared", [False, True])
def test_a_rare_task_is_learned_and_its_average_keeps_up(period, shared):
    torch.manual_seed(period)
    trunks = [nn.Sequential(nn.Linear(10, 32), nn.ReLU()) for _ in range(2)]
    tasks = [nn.Sequential(trunks[k and not shared], nn.Linear(32, 1)) for k in range(2)]
    training, average = errors_of_the_rare_task(tasks, period)
    assert average < min(0.15, 2 * training)


@pytest.mark.parametrize(("reach", "lag"), [(4.0, 2.4), (10.0, 3.0)])
def test_an_idle_step_by_hand(reach, lag):
    shares = {"z_share": 0.2, "least_share": 1.0, "share_slope": 0.0}
    move = Move(1.0, 1.0, decay=0.5, scale=1.0, average_weight=0.25, reach=reach, **shares)
    idle = IdleMove(move, square_scale=4.0, square_weight=0.1, outlier_scale=1.0, in_tail=1.0)
    assert idle.apply(None, 7.0, 4.0, -2.0, False)[0] == pytest.approx((7, lag, -7.2))


def step_at_random(params, optimizer, seeds):
    """Yield after each step. The first tensor is kept nonnegative, and is often idle."""
    for seed in seeds:
        generator = torch.Generator().manual_seed(seed)
        for param in params:
            param.grad = param.detach() + torch.randn(param.shape, generator=generator).to(param)
        if torch.rand((), generator=generator) < 0.4:
            params[0].grad = None
        optimizer.step()
        params[0].data.clamp_(min=0)
        yield


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_idle_tensor_is_untouched_and_its_average_stays_in_its_box(dtype):
    params = [torch.zeros(size, dtype=dtype, requires_grad=True) for size in (50, 20)]
    optimizer, before = SureStep(params), params[0].detach().clone()
    for _ in step_at_random(params, optimizer, range(200)):
        assert params[0].grad is not None or torch.equal(params[0], before)
        before = params[0].detach().clone()
        with optimizer.averaged():
            assert params[0].min() >= 0


def test_a_graph_that_holds_an_idle_tensor_can_still_run_backward():
    first, second = params = [torch.ones(3, requires_grad=True) for _ in range(2)]
    optimizer = SureStep(params)
    (first * second).sum().backward()
    optimizer.step()
    first.grad, pending = None, first.square().sum()
    optimizer.step()
    pending.backward()
    assert torch.equal(first.grad, 2 * first)


@pytest.mark.parametrize("stop", range(20, 24))
def test_such_a_run_resumes_bit_for_bit(stop):
    params = [torch.zeros(size, requires_grad=True) for size in (50, 20)]
    list(step_at_random(params, optimizer := SureStep(params), range(stop)))
    (resumed := SureStep(copies := copy.deepcopy(params))).load_state_dict(optimizer.state_dict())
    for run in ((params, optimizer), (copies, resumed)):
        list(step_at_random(*run, range(stop, 40)))
    torch.testing.assert_close(copies, params, rtol=0, atol=0)

"""SureStep's warm-up stops early for pretrained weights, and for no others."""

from functools import partial

import pytest
import torch
from torch.nn import init

from surestep.torch import SureStep

SHAPE = 40, 50


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def fresh(scale=1.0):
    return (scale * torch.randn(SHAPE)).requires_grad_()


def pretrained():
    """The rows of a trained matrix differ in size."""
    return (torch.randn(SHAPE) * (0.5 * torch.randn(SHAPE[0], 1)).exp()).requires_grad_()


def full_steps(steps, optimizer):
    """Take steps near a minimum, where descent ends at once."""
    params = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
    starts = [param.detach().clone() for param in params]
    for _ in range(steps):
        for param, start in zip(params, starts, strict=True):
            param.grad = param.detach() - start + 1e-3 * torch.randn_like(start)
        optimizer.step()
        yield float(optimizer._statistics["full_step"])


def warms_up(optimizer):
    """A linear warm-up doubles the step from step 20 to step 40."""
    steps = list(full_steps(40, optimizer))
    growth = steps[39] / steps[19]
    assert not 1.1 < growth < 1.8
    return growth > 1.8


@pytest.mark.parametrize(
    "initialize",
    [
        *(init.normal_, init.uniform_, init.trunc_normal_, init.ones_),
        *(partial(each, gain=7) for each in (init.orthogonal_, init.xavier_uniform_)),
    ],
)
def test_fresh_weights_warm_up_however_large_they_are(initialize):
    assert warms_up(SureStep([initialize(fresh())]))


def test_each_tensor_is_judged_alone(device):
    def on_device(*params):
        return SureStep([param.detach().to(device).requires_grad_() for param in params])

    assert warms_up(on_device(fresh(), fresh(0.01), fresh(0.01)))
    assert not warms_up(on_device(pretrained(), pretrained(), fresh()))


def test_frozen_weights_do_not_hold_back_an_adapter():
    assert warms_up(SureStep([pretrained().detach(), fresh()]))


def test_weights_that_are_loaded_after_the_optimizer_is_made_are_the_ones_judged():
    optimizer = SureStep([weight := fresh()])
    optimizer.load_state_dict(optimizer.state_dict())
    weight.data.copy_(pretrained())
    assert not warms_up(optimizer)


def test_a_run_keeps_its_verdict_until_its_state_is_cleared():
    optimizer = SureStep([weight := fresh()])
    list(full_steps(1, optimizer))
    weight.data.copy_(pretrained())
    (resumed := SureStep([weight])).load_state_dict(optimizer.state_dict())
    assert warms_up(resumed)
    resumed.state.clear()
    assert not warms_up(resumed)


def test_layers_that_thaw_are_taken_for_pretrained():
    optimizer = SureStep([torch.zeros(5, requires_grad=True)])
    list(full_steps(2, optimizer))
    optimizer.add_param_group({"params": [pretrained()]})
    assert not warms_up(optimizer)

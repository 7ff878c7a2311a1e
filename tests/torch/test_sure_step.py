"""What SureStep promises beyond the common battery."""

import numpy as np
import pytest
import torch
import twins
from torch.nn import functional as F

from surestep.torch import SureStep


def fit(change=lambda loss, k: loss, scale=1.0, steps=400, **options):
    """Return the relative error of a noisy linear regression whose weights have this scale."""
    torch.manual_seed(0)
    truth, w = scale * torch.tensor([1.0, -2, 3]).double(), torch.zeros(3).double().requires_grad_()
    optimizer = SureStep([w], **options)
    for k in range(steps):
        x = torch.randn(32, 3).double()
        optimizer.zero_grad()
        optimizer.backward(change((x @ (w - truth) + scale * torch.randn(32)).square().mean(), k))
        optimizer.step()
    optimizer.eval()
    return ((w - truth).norm() / truth.norm()).item()


@pytest.mark.parametrize("scale", [1e-3, 1.0, 1e3])
def test_weights_of_any_size_are_found(scale):
    assert fit(scale=scale, steps=1000) < 0.03


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_losss_units_do_not_matter(factor):
    assert fit(lambda loss, k: factor * loss, steps=60) == pytest.approx(fit(steps=60), rel=1e-6)


def test_a_constant_added_to_the_loss_hardly_matters():
    assert fit(lambda loss, k: loss + 1e4) < 0.03
    assert fit(lambda loss, k: loss - 1e4, lower_bound=-1e9) < 0.03
    with pytest.warns(RuntimeWarning, match="lower_bound"):
        assert fit(lambda loss, k: loss - 1e4) < 0.03


@pytest.mark.parametrize("when", [0, 1, 5, 200, 399])
def test_one_freak_batch_is_harmless(when):
    assert fit(lambda loss, k: loss * (1e8 if k == when else 1)) < 0.03


def fit_a_constant(criterion, draw, **options):
    torch.manual_seed(0)
    b = torch.zeros(1, requires_grad=True)
    optimizer = SureStep([b], **options)
    for targets in draw((2000, 32)):
        optimizer.zero_grad()
        optimizer.backward(criterion(b.expand(32), targets))
        optimizer.step()
    optimizer.eval()
    return b.detach()


def test_a_rare_class_keeps_its_probability():
    logit = fit_a_constant(
        F.binary_cross_entropy_with_logits, lambda shape: (torch.rand(shape) < 0.005).float()
    )
    assert logit.sigmoid().item() == pytest.approx(0.005, rel=0.2)


def test_without_clipping_it_finds_the_mean_of_rare_large_claims():
    mean = fit_a_constant(
        F.mse_loss, lambda shape: 100.0 * (torch.rand(shape) < 0.01), robust=False
    )
    assert mean.item() == pytest.approx(1, rel=0.1)


@pytest.mark.filterwarnings("ignore:A loss was below")
@pytest.mark.parametrize(
    ("stress", "options"),
    [
        *((each, {}) for each in twins.STRESSES),
        ("noisy", {"robust": False, "lr": 0.5, "weight_decay": 0.3, "max_step": 0.02}),
        ("near its bound", {"lower_bound": -1e-4}),
        ("near its bound", {"lower_bound": 1e-5}),
        ("noisy", {"lower_bound": None}),
    ],
)
def test_it_follows_its_twin(stress, options):
    y, twin = torch.ones(3).double().requires_grad_(), twins.SureStep(np.ones(3), **options)
    optimizer = SureStep([y], **options)
    for batch in twins.batches(stress):
        loss, g = batch(twin.y)
        twin.step(loss, g)
        y.grad = torch.tensor(g)
        optimizer.step(loss=float(loss))
    np.testing.assert_allclose(y.detach(), twin.y, rtol=1e-7)
    optimizer.eval()
    np.testing.assert_allclose(y.detach(), twin.x, rtol=1e-7)
    assert optimizer.clipped_steps == twin.outliers


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("options", "loss"), [({}, -1e-9), ({"lower_bound": None}, None)])
def test_it_learns_from_the_gradients_alone(options, loss):
    x = torch.zeros(5, requires_grad=True)
    optimizer = SureStep([x], **options)
    for _ in range(500):
        x.grad = x.detach() - 2
        optimizer.step(loss=loss)
    optimizer.eval()
    assert x.tolist() == pytest.approx([2] * 5, abs=0.1)

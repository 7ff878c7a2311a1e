"""What SureStep promises beyond the common battery."""

import pytest
import torch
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


def test_the_pass_is_schedule_free_averaging_of_scaled_steps():
    torch.manual_seed(0)
    y = torch.randn(5).double().requires_grad_()
    optimizer, z, iterates, squares = SureStep([y]), y.detach().clone(), [], []
    for _ in range(20):
        y.grad = F.normalize(torch.randn(5).double(), dim=0)
        optimizer.step(loss=1 + torch.rand(()).item())
        squares.insert(0, y.grad**2)
        decays = 0.99 ** torch.arange(len(squares)).double()
        z = z - optimizer.step_size * y.grad / (
            (decays @ torch.stack(squares) / decays.sum()).sqrt() + 1e-8
        )
        iterates.append(z)
    counts = torch.arange(1, 21).double()
    x = counts @ torch.stack(iterates) / counts.sum()
    torch.testing.assert_close(y.detach(), 0.8 * x + 0.2 * z, rtol=0, atol=1e-10)
    optimizer.eval()
    torch.testing.assert_close(y.detach(), x, rtol=0, atol=1e-10)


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

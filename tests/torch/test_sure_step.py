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


@pytest.mark.parametrize("scale", [1e-6, 1e-3, 1.0, 1e3])
def test_weights_of_any_size_are_found(scale):
    assert fit(scale=scale, steps=1000) < 0.03


@pytest.mark.parametrize("factor", [1e-9, 1e9])
def test_the_losss_units_do_not_matter(factor):
    assert fit(lambda loss, k: factor * loss, steps=60) == pytest.approx(fit(steps=60), rel=1e-6)


@pytest.mark.parametrize("change", [lambda f, k: f - 1e4, lambda f, k: f - f.detach()])
def test_a_loss_that_breaks_the_bound_is_ignored_and_a_given_bound_warns(change):
    assert fit(change) == fit() < 0.03
    with pytest.warns(RuntimeWarning, match="lower_bound"):
        assert fit(change, lower_bound=0.0) == fit(lower_bound="auto")


def test_a_loss_that_starts_above_zero_reaches_a_minimum_below():
    x = torch.zeros(3, requires_grad=True)
    optimizer = SureStep([x])
    for _ in range(300):
        optimizer.zero_grad()
        optimizer.backward((x - 1).square().sum() - 2)
        optimizer.step()
    optimizer.eval()
    assert x.tolist() == pytest.approx([1] * 3, abs=0.01)


def test_a_lower_bound_caps_the_step_at_polyaks():
    x = torch.ones(4, requires_grad=True)
    optimizer, x.grad = SureStep([x], lower_bound=2.0), torch.full((4,), 8.0)
    optimizer.step(loss=2 + 2**-16)
    # The clipped gradient is 2.4 in each value, and the direction is 1.
    assert optimizer.step_size == pytest.approx(2**-16 / 9.6)
    with pytest.raises(RuntimeError, match="needs the loss"):
        optimizer.step()


@pytest.mark.parametrize("when", [0, 1, 5, 200, 399])
def test_one_freak_batch_is_harmless(when):
    assert fit(lambda loss, k: loss * (1e8 if k == when else 1)) < 0.03


def test_many_corrupt_batches_are_harmless_and_reported():
    with pytest.warns(RuntimeWarning, match="taken for corrupt"):
        assert fit(lambda loss, k: loss * (1e8 if k % 30 == 29 else 1)) < 0.03


def share_of_rare_claims(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer, claims = SureStep(model.parameters()), 500.0 * (torch.rand(3000, 32, 1) < 0.002)
    for targets in claims:
        optimizer.zero_grad()
        (model(torch.randn(32, 8)) - targets).square().mean().backward()
        optimizer.step()
    optimizer.eval()
    return (model(torch.randn(999, 8)).mean() / claims[1000:].mean()).item()


@pytest.mark.filterwarnings("ignore:Many gradients")
def test_a_network_finds_the_mean_of_claims_that_most_batches_lack():
    # A run sees only 200 claims, so it takes several to tell a bias from noise.
    assert np.mean([share_of_rare_claims(seed) for seed in range(4)]) == pytest.approx(1, abs=0.2)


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


def fit_a_table(params, loss_of_rows, steps):
    optimizer = SureStep(params)
    for rows in torch.randint(20_000, (steps, 32)):
        optimizer.zero_grad()
        loss_of_rows(rows).backward()
        optimizer.step()
    optimizer.eval()


@pytest.mark.parametrize("outputs", [1, 3, 40])
def test_a_wide_linear_model_finds_the_mean_of_rare_claims(outputs):
    torch.manual_seed(0)
    X, shape = torch.randn(20_000, 300), (20_000, outputs)
    y = 50 * torch.empty(shape).exponential_() * (torch.rand(shape) < 0.01)
    model = torch.nn.Linear(300, outputs)
    fit_a_table(model.parameters(), lambda rows: F.mse_loss(model(X[rows]), y[rows]), 3000)
    assert model(X).mean().item() == pytest.approx(y.mean().item(), rel=0.2)


@pytest.mark.filterwarnings("ignore:Many gradients")
@pytest.mark.parametrize(
    ("inputs", "means", "is_output"),
    [(100, 1, False), (100, 4, False), (100, 1, True), (10, 1, True)],
)
def test_a_log_variance_that_all_gross_errors_raise_does_not_pass_for_an_intercept(
    inputs, means, is_output
):
    torch.manual_seed(0)
    X, is_gross = torch.randn(20_000, inputs), torch.rand(20_000, 1) < 0.005
    truth = (X.mean(1, keepdim=True) * inputs**0.5).expand(-1, means)
    y = truth + torch.where(is_gross, 100, 0.3) * torch.randn(20_000, means)
    head = torch.nn.Linear(32, means + is_output)
    model = torch.nn.Sequential(torch.nn.Linear(inputs, 32), torch.nn.ReLU(), head)
    shared = torch.zeros((), requires_grad=True)

    def loss(rows):
        outputs = model(X[rows])
        log_variance = outputs[:, means:] if is_output else shared
        return ((outputs[:, :means] - y[rows]) ** 2 / log_variance.exp() + log_variance).mean()

    fit_a_table([*model.parameters(), *([] if is_output else [shared])], loss, 2500)
    assert F.mse_loss(model(X)[:, :means], truth) < 0.05


def test_a_smaller_tensor_that_joins_later_holds_the_intercepts():
    bias, scalar = torch.zeros(3, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer = SureStep([torch.zeros(3, 4, requires_grad=True), bias])

    def labels():
        return [optimizer._label({}, param) for param in (bias, scalar)]

    assert labels() == ["intercept", None]
    optimizer.add_param_group({"params": [scalar]})
    assert labels() == [None, "intercept"]


def test_a_rare_class_keeps_its_probability():
    def draw(shape):
        # Each 200 rows have one case, or chance alone would move the estimate by an eighth.
        places = torch.randint(200, (shape[0] * shape[1] // 200,))
        return F.one_hot(places, 200).float().view(shape)

    logit = fit_a_constant(F.binary_cross_entropy_with_logits, draw)
    assert logit.sigmoid().item() == pytest.approx(0.005, rel=0.1)


@pytest.mark.parametrize("robust", [True, False])
def test_it_finds_the_mean_of_rare_large_claims(robust):
    def claims(shape):
        return 100.0 * (torch.rand(shape) < 0.01)

    assert fit_a_constant(F.mse_loss, claims, robust=robust).item() == pytest.approx(1, rel=0.2)


@pytest.mark.filterwarnings("ignore:A loss was below", "ignore:Many gradients")
@pytest.mark.parametrize(
    ("stress", "options"),
    [
        *((each, {}) for each in twins.STRESSES),
        ("noisy", {"robust": False, "lr": 0.5, "weight_decay": 0.3, "max_step": 0.02}),
        ("near its bound", {"lower_bound": -1e-4}),
        ("near its bound", {"lower_bound": 1e-5}),
    ],
)
def test_it_follows_its_twin(stress, options):
    slopes, bias = (torch.ones(size).double().requires_grad_() for size in (2, 1))
    optimizer, twin = SureStep([slopes, bias], **options), twins.SureStep(np.ones(3), **options)
    twin.intercepts = [2]
    for batch in twins.batches(stress):
        loss, g = batch(twin.y)
        twin.step(loss, g)
        slopes.grad, bias.grad = torch.tensor(g).split(2)
        optimizer.step(loss=float(loss))
    np.testing.assert_allclose(slopes.tolist() + bias.tolist(), twin.y, rtol=1e-7, atol=1e-12)
    optimizer.eval()
    np.testing.assert_allclose(slopes.tolist() + bias.tolist(), twin.x, rtol=1e-7, atol=1e-12)
    assert optimizer.clipped_steps == twin.outliers


@pytest.mark.filterwarnings("error")
def test_it_learns_from_the_gradients_alone():
    x = torch.zeros(5, requires_grad=True)
    optimizer = SureStep([x])
    for _ in range(500):
        x.grad = x.detach() - 2
        optimizer.step()
    optimizer.eval()
    assert x.tolist() == pytest.approx([2] * 5, abs=0.01)


def test_a_network_finds_the_mean_of_frequent_gains_and_rare_larger_losses():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer, means = SureStep(model.parameters()), []
    for _ in range(4000):
        x, noise = torch.randn(8, 8), torch.randn(8, 1)
        noise += 10 * (torch.rand(8, 1) < 0.05) - 200 * (torch.rand(8, 1) < 0.005)
        means.append(noise.mean().item())
        optimizer.zero_grad()
        (model(x) - x[:, :1].tanh() - noise).square().mean().backward()
        optimizer.step()
    optimizer.eval()
    # The mean of what was drawn is near -0.4, and clipping both tails gives 0.25.
    drawn = sum(means[2000:]) / 2000
    assert model(torch.randn(5000, 8)).mean().item() == pytest.approx(drawn, abs=0.25)


@pytest.mark.parametrize("held_by", ["no gradient", "zero gradient", "lr of 0", "a later group"])
def test_a_layer_that_joins_late_warms_up_to_a_step_that_suits_its_size(held_by):
    torch.manual_seed(0)
    head, body = (torch.randn(size).requires_grad_() for size in (100, 400_000))
    groups = [{"params": [head]}, {"params": [body], "lr": float(held_by != "lr of 0")}]
    optimizer, steps = SureStep(groups[: 2 - (held_by == "a later group")]), []
    for k in range(140):
        if k == 100 and held_by == "a later group":
            optimizer.add_param_group(groups[1])
        optimizer.param_groups[-1]["lr"] = max(optimizer.param_groups[-1]["lr"], float(k >= 100))
        head.grad = torch.randn(100)
        if k >= 100 or held_by != "no gradient":
            body.grad = torch.randn(400_000) / 100 * (k >= 100 or held_by != "zero gradient")
        optimizer.step()
        steps.append(optimizer.step_size)
    # It is the first step of a model of 400,100 weights.
    assert steps[100] == pytest.approx(0.02 * 0.22 / 400_400 ** (1 / 3) / 2.273, rel=0.01)
    assert max(steps[100:]) < steps[99] / 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("evaluating", [False, True])
def test_an_edit_leaves_the_other_values_of_its_tensor_as_they_were(dtype, evaluating):
    def averaged(pruned):
        torch.manual_seed(0)
        optimizer = SureStep([x := torch.ones(1000, dtype=dtype, requires_grad=True)])
        for _ in range(40):
            x.grad = torch.randn_like(x) + 0.3
            optimizer.step()
        if evaluating:
            optimizer.eval()
        x.data[:pruned] = 0
        optimizer.train()
        optimizer.eval()
        return x.detach()

    assert not averaged(500)[:500].any()
    assert torch.equal(averaged(500)[500:], averaged(0)[500:])


def test_adams_options_are_refused_with_advice():
    with pytest.raises(TypeError, match=r"no option betas or eps: remove .* sets its own"):
        SureStep([torch.ones(1, requires_grad=True)], betas=(0.9, 0.99), eps=1e-8)

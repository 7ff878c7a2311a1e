"""Fits with little or no noise: images, a differential equation, and weights that are clamped."""

import torch
from torch import nn
from torch.nn import functional as F

from tasks.task import Loop, digits_gained, perceptron, same_draws


def exact_fit(make, steps, rate, after_step=lambda model: None):
    """`make` returns a model and its loss, which tends to 0."""

    def run(start, steps):
        model, loss = make()
        optimizer, first = start(model), loss().item()
        for _ in range(steps):
            optimizer.descend(loss())
            with torch.no_grad():
                after_step(model)
        optimizer.eval()
        return digits_gained(first, loss().item())

    return Loop(run, steps, rate, is_reward=True)


class Sine(nn.Linear):
    def forward(self, x):
        return torch.sin(30 * super().forward(x))


def sine_network(sources):
    from sklearn.datasets import load_sample_image

    photo = torch.tensor(load_sample_image("china.jpg").copy()).permute(2, 0, 1)[None] / 127.5 - 1
    colours = F.interpolate(photo, (40, 40), mode="area")[0].flatten(1).T
    places = torch.cartesian_prod(*[torch.linspace(-1, 1, 40)] * 2)

    def make():
        model = nn.Sequential(Sine(2, 64), Sine(64, 64), Sine(64, 64), nn.Linear(64, 3))
        for layer, size in zip(model, (0.5, 0.01, 0.01, 0.01), strict=True):
            nn.init.uniform_(layer.weight, -size, size)
        return model, lambda: F.mse_loss(model(places), colours)

    return exact_fit(make, 500, 3e-3)


def oscillator(sources):
    """A physics-informed network solves u'' + u' + 25 u = 0, from u = 1 and u' = 0."""

    def make():
        model = perceptron(1, 32, 32, 1, activation=nn.Tanh)
        times = torch.linspace(0, 2, 64)[:, None].requires_grad_()

        def slope(values):
            return torch.autograd.grad(values.sum(), times, create_graph=True)[0]

        def loss():
            speed = slope(u := model(times))
            residual = (slope(speed) + speed) / 25 + u
            return residual.square().mean() + ((u[0] - 1) ** 2 + (speed[0] / 5) ** 2).sum()

        return model, loss

    return exact_fit(make, 1500, 1e-2)


def clamped_pixels(sources):
    """Recover an image from its features. Half of its pixels are at 0 or 1."""

    def make():
        layers = nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 16, 3, padding=1), nn.ReLU()
        features = nn.Sequential(*layers).requires_grad_(False)
        target = features((2 * torch.rand(1, 1, 32, 32) - 0.5).clamp(0, 1))
        image = nn.ParameterList([torch.rand(1, 1, 32, 32)])
        return image, lambda: F.mse_loss(features(image[0]), target)

    return exact_fit(make, 100, 0.1, lambda image: image[0].clamp_(0, 1))


def nonnegative_factors(sources):
    """Factor a noisy matrix from batches of its rows, with both factors clamped at 0."""
    with same_draws(0):
        truth = torch.randn(300, 8).relu() @ torch.randn(8, 100).relu()

    def run(start, steps):
        left, right = factors = nn.ParameterList([torch.rand(300, 8), torch.rand(8, 100)])
        optimizer = start(factors)
        for _ in range(steps):
            rows = torch.randint(300, (32,))
            noisy = truth[rows] + 0.5 * torch.randn(32, 100)
            optimizer.descend(F.mse_loss(left[rows] @ right, noisy))
            for factor in factors:
                factor.data.clamp_(min=0)
        optimizer.eval()
        return F.mse_loss(left @ right, truth).item() + 0.5**2

    return Loop(run, 1000, 3e-2)

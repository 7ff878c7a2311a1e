"""Classifiers and regressions that are trained from scratch."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from surestep._experiments.networks import cifar
from surestep._experiments.networks.resnet import resnet
from tasks.data import characters, cifar10, fashion, first, shakespeare, table
from tasks.task import Task, perceptron, split


def fashion_mlp(sources):
    return Task(lambda: perceptron(784, 128, 128, 10), *fashion(sources), 2000, 64, 3e-3)


def fashion_cnn(sources):
    def model():
        return nn.Sequential(
            nn.Unflatten(1, (1, 28, 28)),
            *(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
            *(nn.Flatten(), perceptron(800, 64, 10)),
        )

    return Task(model, *fashion(sources), 1000, 64, 1e-2)


def corrupted_batches(sources):
    def prepare(x, y, generator):
        """One batch in 50 has its pixels in the wrong units and its labels out of step."""
        return (255 * x, y.roll(1)) if torch.rand((), generator=generator) < 0.02 else (x, y)

    return replace(fashion_mlp(sources), prepare=prepare)


def large_batch_images(sources):
    return replace(fashion_mlp(sources), steps=400, batch_size=1024, rate=1e-2)


def large_batch_text(sources):
    """Predict a character from the eight before it."""
    alphabet, codes = characters(shakespeare(sources))
    windows = codes.unfold(0, 9, 1)

    def model():
        return nn.Sequential(
            nn.Embedding(alphabet, 16), nn.Flatten(), perceptron(128, 192, 128, alphabet)
        )

    return Task(model, *split((windows[:, :-1], windows[:, -1]), 40_000), 500, 1024, 1e-2)


class Normalized(nn.Sequential):
    def forward(self, pixels):
        return super().forward(cifar.normalized(pixels))


def cropped(x, y, generator):
    return cifar.augmented(x, generator), y


def cifar_resnet(sources):
    train, test = cifar10(sources)
    data = train, first(4000, test)
    return Task(lambda: Normalized(resnet(8, 10)), *data, 400, 32, 1e-2, prepare=cropped)


def cifar_mlp(sources):
    def model():
        layers = perceptron(192, 256, 256, 10, activation=nn.GELU)
        return Normalized(nn.AvgPool2d(4), nn.Flatten(), layers)

    return Task(model, *cifar10(sources), 1200, 64, 3e-3)


def large_resnet(sources):
    """ResNet-20 for 100 epochs, as in the Polyak paper."""
    data = cifar10(sources)
    return Task(lambda: Normalized(resnet(20, 10)), *data, 39_100, 128, 3e-3, prepare=cropped)


def table_task(sources, name, criterion, widths=(64, 64)):
    X, y = table(sources, name)
    data = split([X, y], min(20_000, len(X) // 2))
    return Task(lambda: perceptron(X.shape[1], *widths, 1), *data, 3000, 64, 1e-2, criterion)


def flight_delays(sources):
    return table_task(sources, "flights", F.mse_loss)


def diamond_prices(sources):
    return table_task(sources, "diamonds", F.l1_loss)


def rare_events(sources):
    """The positives are the longest 1% of the delays, so most batches have none."""
    task = table_task(sources, "flights", F.binary_cross_entropy_with_logits)
    limit = task.train[1].quantile(0.99)
    train, held_out = ((x, (y > limit).float()) for x, y in (task.train, task.held_out))
    return replace(task, train=train, held_out=held_out, batch_size=32)


def with_noise(task, draw):
    """Add noise to the training targets, and not to the held-out ones."""
    (x, y), (held_out_x, held_out_y) = task.train, task.held_out
    noise = torch.tensor(draw(np.random.default_rng(0), y.shape), dtype=y.dtype)
    # A few mistyped values would otherwise make up most of the held-out squared error.
    train, held_out = (x.clamp(-6, 6), y + noise), (held_out_x.clamp(-6, 6), held_out_y)
    return replace(task, train=train, held_out=held_out)


def noisy_labels(sources):
    task = table_task(sources, "diamonds", F.mse_loss)
    return with_noise(task, lambda rng, shape: rng.standard_t(1.5, shape))


def narrow_houses(sources):
    task = table_task(sources, "california", F.mse_loss, (64, 4, 64))
    return with_noise(task, lambda rng, shape: rng.normal(0, 1, shape))


def narrow_flights(sources):
    task = table_task(sources, "flights", F.mse_loss, (128, 2, 32))
    return with_noise(task, lambda rng, shape: rng.laplace(0, 2, shape))


def long_noisy_labels(sources):
    return replace(noisy_labels(sources), steps=10_000, rate=3e-3)


def long_houses(sources):
    task = table_task(sources, "california", F.smooth_l1_loss, (96, 96, 96))
    return replace(task, steps=10_000, batch_size=32, rate=3e-3)

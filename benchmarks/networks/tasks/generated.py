"""Generated data whose truth is known: skewed means, drift, rare rows and graphs."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from tasks.task import Loop, Task, perceptron, same_draws


def skewed_task(seed, noise, criterion, centred=False):
    """The targets are a mean times noise of mean 1. The held-out ones are that mean itself."""
    with same_draws(seed):
        x, teacher = torch.randn(210_000, 8), perceptron(8, 16, 1, activation=nn.Tanh)
        signal = teacher(x).detach()
        mean = (0.6 * (signal - signal.mean()) / signal.std()).exp()
        y, shift = mean * noise(mean.shape), mean.mean() * centred
    data = (x[10_000:], y[10_000:] - shift), (x[:10_000], mean[:10_000] - shift)
    return Task(lambda: perceptron(8, 32, 1), *data, 2000, 32, 1e-2, criterion)


def lognormal(spread):
    return lambda shape: (spread * torch.randn(shape) - spread**2 / 2).exp()


def claims(chance, size):
    return lambda shape: (torch.rand(shape) < chance) / chance * size(shape)


def poisson_deviance(log_mean, y):
    return 2 * (log_mean.exp() - y * log_mean + torch.xlogy(y, y) - y).mean()


def skewed_costs(sources):
    return skewed_task(0, lognormal(1.5), F.mse_loss)


def skewed_counts(sources):
    return skewed_task(1, claims(0.1, lognormal(0.5)), poisson_deviance)


def centred_claims(sources):
    def pareto(shape):
        return 0.6 * (1 - torch.rand(shape)) ** -0.4

    return skewed_task(2, claims(0.05, pareto), F.mse_loss, centred=True)


def rare_counts(sources):
    return skewed_task(3, claims(0.3, lognormal(1.3)), poisson_deviance)


def sudden_change(sources):
    """Another function takes over for the last tenth of the run."""
    with same_draws(0):
        old, new = (perceptron(8, 64, 1, activation=nn.Tanh).requires_grad_(False) for _ in "ab")

    def run(start, steps):
        optimizer = start(model := perceptron(8, 64, 1, activation=nn.Tanh))

        def loss(teacher, count):
            x = 2 * torch.randn(count, 8)
            return F.mse_loss(model(x), 4 * teacher(x) + 0.3 * torch.randn(count, 1))

        for k in range(steps):
            optimizer.descend(loss(old if k < 0.9 * steps else new, 64))
        optimizer.eval()
        return loss(new, 20_000).item()

    return Loop(run, 3000, 3e-2)


def turning_classes(sources):
    """The boundaries of five classes turn by a right angle in the course of the run."""
    with same_draws(1):
        first, last = torch.randn(2, 12, 5)

    def run(start, steps):
        optimizer = start(model := perceptron(12, 64, 5))

        def loss(angle, count):
            x = torch.randn(count, 12)
            logits = x @ (math.cos(angle) * first + math.sin(angle) * last)
            return F.cross_entropy(model(x), logits.softmax(1).multinomial(1)[:, 0])

        for k in range(steps):
            optimizer.descend(loss(math.pi / 2 * k / steps, 64))
        optimizer.eval()
        return loss(math.pi / 2, 20_000).item()

    return Loop(run, 3000, 1e-2)


def table_task(seed, rows, width, bag, exponent, loss_of):
    """Each example sums a few rows of a table, which are drawn by Zipf's law."""
    with same_draws(seed):
        truth, chances = torch.randn(rows), torch.arange(1.0, rows + 1) ** -exponent
        bags = chances.multinomial(300_000 * bag, replacement=True).view(-1, bag)

    def run(start, steps):
        table, head = nn.EmbeddingBag(rows, width, mode="sum", sparse=True), nn.Linear(width, 1)
        nn.init.normal_(table.weight, std=0.02)
        optimizer = start(nn.ModuleList([table, head]))

        def loss(chosen):
            return loss_of(head(table(chosen))[:, 0], truth[chosen].sum(1))

        for _ in range(steps):
            optimizer.descend(loss(bags[torch.randint(20_000, len(bags), (128,))]))
        optimizer.eval()
        return loss(bags[:20_000]).item()

    return Loop(run, 1000, 1e-2)


def rare_rows(sources):
    def loss(guess, truth):
        return F.mse_loss(guess, truth + 0.5 * torch.randn_like(truth))

    return table_task(0, 32_000, 16, 2, 1.0, loss)


def rare_words(sources):
    def loss(logits, truth):
        return F.binary_cross_entropy_with_logits(logits, (2 * truth).sigmoid().bernoulli())

    return table_task(1, 64_000, 8, 4, 1.1, loss)


def graph_task(edges, x, y, outputs, criterion, dropout):
    """Two graph convolutions, in full batches, with half of the nodes labelled."""
    edges = (edges | edges.T | torch.eye(len(x), dtype=torch.bool)).float()
    scale, half = edges.sum(1, keepdim=True) ** -0.5, len(x) // 2
    mixing = (scale * edges * scale.T).to_sparse()

    def run(start, steps):
        first, second = layers = nn.ModuleList([nn.Linear(x.shape[1], 32), nn.Linear(32, outputs)])
        optimizer, mixed = start(layers), mixing @ x

        def loss(nodes, training):
            hidden = F.dropout(first(mixed).relu(), dropout, training)
            return criterion((mixing @ second(hidden))[nodes], y[nodes])

        for _ in range(steps):
            optimizer.descend(loss(slice(half), True))
        optimizer.eval()
        return loss(slice(half, None), False).item()

    return Loop(run, 200, 1e-2)


def communities(sources):
    with same_draws(0):
        y = torch.randint(6, (2000,))
        edges = torch.rand(2000, 2000) < torch.where(y == y[:, None], 0.006, 0.0008)
        x = 0.3 * torch.randn(6, 16)[y] + torch.randn(2000, 16)
    return graph_task(edges, x, y, 6, F.cross_entropy, 0.5)


def sensor_field(sources):
    with same_draws(1):
        places = torch.rand(2000, 2)
        x = torch.cat([4 * places - 2, torch.randn(2000, 4)], 1)
        y = (6 * places).sin().prod(1, keepdim=True) + 0.2 * torch.randn(2000, 1)
    return graph_task(torch.cdist(places, places) < 0.035, x, y, 1, F.mse_loss, 0.1)

"""Autoencoders, generative models, contrastive pairs and recommenders."""

import torch
from torch import nn
from torch.nn import functional as F

from surestep._experiments.networks import cifar
from tasks.data import cifar10, fashion, ratings
from tasks.task import Task, perceptron, split


def as_own_targets(parts):
    return [(images, images) for images, _ in parts]


def autoencoder(sources):
    data = as_own_targets(fashion(sources))
    return Task(lambda: perceptron(784, 128, 32, 128, 784), *data, 1500, 64, 3e-3, F.mse_loss)


class Variational(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = perceptron(784, 128, 32), perceptron(16, 128, 784)

    def forward(self, images):
        mean, log_variance = self.encoder(images).chunk(2, 1)
        divergence = (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2
        return self.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean)), divergence


def variational_autoencoder(sources):
    def negative_elbo(outputs, images):
        logits, divergence = outputs
        errors = F.binary_cross_entropy_with_logits(logits, images, reduction="none")
        return (errors.sum(1) + divergence).mean()

    return Task(Variational, *as_own_targets(fashion(sources)), 1000, 64, 3e-3, negative_elbo)


class Denoiser(nn.Module):
    """Adds noise at a random level, and returns the error of its guess of that noise."""

    def __init__(self, size):
        super().__init__()
        self.guess = perceptron(size + 2, 256, 256, size, activation=nn.SiLU)

    def forward(self, images):
        noise, angle = torch.randn_like(images), torch.rand(len(images), 1) * torch.pi / 2
        noisy = angle.cos() * images + angle.sin() * noise
        return self.guess(torch.cat([noisy, angle.cos(), angle.sin()], 1)) - noise


def diffusion(sources):
    """CIFAR's images, at 4 x 4."""
    parts = (F.avg_pool2d(cifar.normalized(x), 8).flatten(1) for x, _ in cifar10(sources))
    data = [(images, torch.zeros_like(images)) for images in parts]
    return Task(lambda: Denoiser(48), *data, 1500, 128, 3e-3, F.mse_loss)


class Towers(nn.Module):
    """Returns the similarity of each input's first half to each input's second half."""

    def __init__(self, tower):
        super().__init__()
        self.towers = nn.ModuleList([tower(), tower()])

    def forward(self, x):
        halves = zip(self.towers, x.chunk(2, -1), strict=True)
        first, second = (F.normalize(tower(half)) for tower, half in halves)
        return 10 * first @ second.T


def info_nce(similarities, _):
    return F.cross_entropy(similarities, torch.arange(len(similarities)))


def contrastive_fashion(sources):
    def model():
        return Towers(lambda: perceptron(392, 128, 32))

    return Task(model, *fashion(sources), 1000, 128, 3e-3, info_nce)


def contrastive_cifar(sources):
    def tower():
        return nn.Sequential(
            *(nn.Conv2d(3, 24, 3, padding=1), nn.GELU(), nn.Flatten()),
            perceptron(768, 96, 48, activation=nn.GELU),
        )

    data = [(F.avg_pool2d(cifar.normalized(x), 4), y) for x, y in cifar10(sources)]
    return Task(lambda: Towers(tower), *data, 800, 64, 3e-3, info_nce)


class Factors(nn.Module):
    """The first factor of a user and of an item is its bias."""

    def __init__(self, counts, rank):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(count, rank + 1) for count in counts)
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, pairs):
        user, item = (table(column) for table, column in zip(self.tables, pairs.T, strict=True))
        return user[:, 0] + item[:, 0] + (user * item)[:, 1:].sum(1)


def recommender(pairs, stars, rank, steps, batch_size):
    counts, data = (pairs.amax(0) + 1).tolist(), split((pairs, stars), 20_000)
    return Task(lambda: Factors(counts, rank), *data, steps, batch_size, 3e-3, F.mse_loss)


def film_ratings(sources):
    return recommender(
        *ratings("dslabs", "movielens", "userId", "movieId", "rating"), 16, 1000, 128
    )


def lecture_ratings(sources):
    return recommender(*ratings("lme4", "InstEval", "s", "d", "y"), 8, 1000, 64)

"""What a task is."""

import itertools
import math
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F


@dataclass
class Task:
    """`rate` is the middle of AdamW's sweep. `prepare` sees only training batches."""

    model: Callable
    train: tuple
    held_out: tuple
    steps: int
    batch_size: int
    rate: float
    criterion: Callable = F.cross_entropy
    prepare: Callable = lambda x, y, generator: (x, y)
    # Called with the model and the share of the run that has passed.
    before_step: Callable = lambda model, progress: None
    is_reward = False

    def batches(self, generator):
        while True:
            rows = torch.randint(len(self.train[0]), (self.batch_size,), generator=generator)
            yield self.prepare(*(array[rows] for array in self.train), generator)

    def losses(self, model, generator):
        device = next(model.parameters()).device
        for x, y in self.batches(generator):
            yield self.criterion(model(x.to(device)), y.to(device))

    @torch.no_grad()
    def scores(self, model):
        """Return the validation and the test loss."""
        device, losses = next(model.parameters()).device, []
        for x, y in ([array[start::2] for array in self.held_out] for start in (0, 1)):
            parts = zip(x.to(device).split(200), y.to(device).split(200), strict=True)
            total = sum(len(a) * self.criterion(model(a), b).item() for a, b in parts)
            losses.append(total / len(x) if math.isfinite(total) else math.inf)
        return losses


@dataclass
class Game:
    """A task that makes its own data. `reward` plays the trained model, and higher is better."""

    model: Callable
    losses: Callable
    reward: Callable
    steps: int
    rate: float
    before_step: Callable = lambda model, progress: None
    is_reward = True

    @torch.no_grad()
    def scores(self, model):
        return [self.reward(model), self.reward(model)]


@dataclass
class Loop:
    """A task with a loop of its own. `run(start, steps)` trains and returns the score.

    `start(module)` makes an optimizer, whose `descend(loss)` takes a whole step.
    """

    run: Callable
    steps: int
    rate: float
    is_reward: bool = False


def digits_gained(first, last):
    """Return the score of a loss that tends to 0."""
    return math.log10(first / last) if 0 < last < math.inf else 0.0


@contextmanager
def same_draws(seed):
    """Make a task's data the same under every seed of the run."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def split(arrays, held_out):
    order = torch.randperm(len(arrays[0]), generator=torch.Generator().manual_seed(0))
    held_out = min(held_out, len(order) // 2)
    return [tuple(array[rows] for array in arrays) for rows in (order[held_out:], order[:held_out])]


def perceptron(*widths, activation=nn.ReLU):
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(widths)]
    return nn.Sequential(*(each for layer in layers for each in (layer, activation())))[:-1]

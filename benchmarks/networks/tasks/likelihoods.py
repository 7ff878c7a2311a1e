"""Networks that predict a distribution, of a target in its own units.

Their weights must travel far, and a step too far makes the loss explode.
"""

from torch.distributions import Categorical, Laplace, MixtureSameFamily, Normal

from tasks.data import table
from tasks.task import Task, perceptron, split


def likelihood_task(sources, name, unit, widths, distribution):
    """`distribution` makes one from the network's outputs."""
    X, y = table(sources, name, unit)

    def criterion(outputs, y):
        losses = -distribution(outputs).log_prob(y[:, 0])
        # One mistyped row would otherwise make up most of the held-out loss.
        return (losses if losses.requires_grad else losses.clamp(max=20)).mean()

    data = split([X.clamp(-6, 6), y], 10_000)
    return Task(lambda: perceptron(X.shape[1], *widths), *data, 2000, 64, 1e-2, criterion)


def location_and_scale(family):
    return lambda outputs: family(outputs[..., 0], outputs[..., 1].exp(), validate_args=False)


def mixture(outputs):
    parts = outputs.unflatten(1, (-1, 3))
    weights = Categorical(logits=parts[..., 2], validate_args=False)
    return MixtureSameFamily(weights, location_and_scale(Normal)(parts), validate_args=False)


def diamond_spread(sources):
    return likelihood_task(sources, "diamonds", 100, [2], location_and_scale(Normal))


def house_spread(sources):
    return likelihood_task(sources, "california", 1000, [64, 64, 2], location_and_scale(Laplace))


def delay_mixture(sources):
    return likelihood_task(sources, "flights", 1, [64, 9], mixture)

"""Further instances of the kinds of task in this folder, which played no part in SureStep's design.

Once one of them has, move it to its kind's file.
"""

import copy
import math

import torch
from torch import nn
from torch.nn import functional as F

from tasks.data import fashion, shakespeare
from tasks.fields import exact_fit
from tasks.games import gan, soft_actor_critic
from tasks.generated import claims, graph_task, lognormal, poisson_deviance, skewed_task, table_task
from tasks.hugging_face import trainer_task
from tasks.task import Loop, Task, perceptron, same_draws


def insured_losses(sources):
    return skewed_task(4, claims(0.15, lognormal(1.1)), F.mse_loss)


def gamma_counts(sources):
    return skewed_task(5, torch.distributions.Gamma(0.08, 0.08).sample, poisson_deviance)


def wandering_target(sources):
    """The first layer of the function to be learned takes a random walk."""
    with same_draws(2):
        path = torch.randn(6, 4) / 2 + 0.004 * torch.randn(2000, 6, 4).cumsum(0)

    def run(start, steps):
        optimizer = start(model := perceptron(6, 48, 1))

        def loss(k, count):
            x = torch.randn(count, 6)
            y = (x @ path[k]).tanh().sum(1, keepdim=True)
            return F.mse_loss(model(x), y + 0.4 * torch.randn_like(y))

        for k in range(steps):
            optimizer.descend(loss(k, 32))
        optimizer.eval()
        return loss(steps - 1, 20_000).item()

    return Loop(run, len(path), 1e-2)


def clamped_classifier(sources):
    """Every weight is clamped to [-0.05, 0.05], as in a Wasserstein GAN's critic."""
    (x, y), (held_out_x, held_out_y) = fashion(sources)

    def run(start, steps):
        optimizer = start(model := perceptron(784, 32, 10))
        for _ in range(steps):
            rows = torch.randint(len(x), (64,))
            optimizer.descend(F.cross_entropy(model(x[rows]), y[rows]))
            for param in model.parameters():
                param.data.clamp_(-0.05, 0.05)
        optimizer.eval()
        return F.cross_entropy(model(held_out_x), held_out_y).item()

    return Loop(run, 1000, 3e-3)


def heat_equation(sources):
    """A physics-informed network solves u_t = u_xx / 4 on a rod, from u = sin(pi x)."""

    def make():
        model = perceptron(2, 24, 24, 1, activation=nn.Tanh)
        points = torch.cartesian_prod(*[torch.linspace(0, 1, 12)] * 2).requires_grad_()
        place, time = points.detach().T
        known = (time == 0) | (place == 0) | (place == 1)

        def slopes(values):
            return torch.autograd.grad(values.sum(), points, create_graph=True)[0].T

        def loss():
            along, later = slopes(u := model(points)[:, 0])
            residual = later - slopes(along)[0] / 4
            return residual.square().mean() + F.mse_loss(u[known], (math.pi * place[known]).sin())

        return model, loss

    return exact_fit(make, 1000, 1e-2)


def splats(sources):
    """Forty Gaussians fit a picture that twelve have made, in full batches."""
    places = torch.cartesian_prod(*[torch.linspace(-1, 1, 24)] * 2)

    def drawn(count):
        centres, colours = 2 * torch.rand(count, 2) - 1, torch.randn(count, 3) / count**0.5
        return nn.ParameterList([centres, 0.3 * torch.randn(count, 2) - 1.3, colours])

    def picture(centres, log_widths, colours):
        return (-((places[:, None] - centres) / log_widths.exp()).square().sum(2)).exp() @ colours

    with same_draws(3):
        target = picture(*drawn(12)).detach()

    def make():
        model = drawn(40)
        return model, lambda: F.mse_loss(picture(*model), target)

    return exact_fit(make, 500, 3e-2)


def districts(sources):
    """Nodes that are near each other are joined, and belong to the nearest of eight centres."""
    with same_draws(4):
        places = torch.rand(1500, 3)
        y = torch.cdist(places, torch.rand(8, 3)).argmin(1)
        x = 0.5 * torch.randn(8, 24)[y] + 2 * torch.randn(1500, 24)
    return graph_task(torch.cdist(places, places) < 0.1, x, y, 8, F.cross_entropy, 0.2)


def rare_products(sources):
    def loss(guess, truth):
        return F.l1_loss(guess, truth + torch.randn_like(truth))

    return table_task(2, 50_000, 10, 3, 1.2, loss)


def spiral_gan(sources):
    turns = torch.linspace(1, 7, 7)
    return gan(0.3 * turns[:, None] * torch.stack([turns.cos(), turns.sin()], 1), 0.1)


def sac_tank(sources):
    """Hold a leaking tank at a given level."""

    def advance(states, valve):
        level, wanted = states.chunk(2, 1)
        level = (level + 0.15 * (1 + valve) - 0.12 * level.sqrt()).clamp(min=0)
        return torch.cat([level, wanted], 1), (level - wanted).abs()

    return soft_actor_critic(lambda count: 3 * torch.rand(count, 2), advance, 1)


def trainer_neox(sources):
    def model(transformers, symbols):
        sizes = {"hidden_size": 40, "intermediate_size": 120, "num_hidden_layers": 1}
        config = transformers.GPTNeoXConfig(vocab_size=symbols, num_attention_heads=2, **sizes)
        return transformers.GPTNeoXForCausalLM(config)

    return trainer_task(shakespeare(sources)[500_000:], 20, model)


def transfer(sources):
    """A perceptron that AdamW trained on even classes is fine-tuned on all ten, briefly."""
    (x, y), held_out = fashion(sources)
    with same_draws(5):
        pretrained, even = perceptron(784, 256, 256, 10), (y % 2 == 0).nonzero()[:, 0]
        optimizer = torch.optim.AdamW(pretrained.parameters())
        for rows in even[torch.randint(len(even), (500, 64))]:
            optimizer.zero_grad()
            F.cross_entropy(pretrained(x[rows]), y[rows]).backward()
            optimizer.step()

    def model():
        return copy.deepcopy(pretrained[:-1]).append(nn.Linear(256, 10))

    return Task(model, (x, y), held_out, 150, 16, 1e-3)

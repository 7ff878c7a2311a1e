"""Shifted extragradient beside plain and clipped extragradient, on a small Wasserstein GAN.

Usage: python benchmarks/oracles/min_max.py

The generator moves Gaussian noise to match the mean of 10-dimensional data with Student t(1.5)
noise. The critic is linear, with weights in [-1, 1], so the game is bilinear and descent-ascent
cycles. An L1 penalty on the generator keeps its gradient away from zero at the solution.
"""

import itertools

import numpy as np
import torch

from surestep import prox
from surestep.torch import ProxClippedSEGShift

MEAN, STEPS, BATCH = torch.tensor([3.0, -2, 1, 4, -1, 2, -3, 1, 2, -4]), 500, 16
STEP_SIZES, LEVELS = (0.01, 0.03, 0.1, 0.3), (0.5, 2.0, 8.0)
FAMILIES = {
    "extragradient": ([np.inf], [0.0]),
    "clipped extragradient": (LEVELS, [0.0]),
    "clipped, with shifts": (LEVELS, [0.05]),
}


def error(step, clip, shift_rate, seed):
    """Return the distance from the data's mean of the generator's, averaged over the last half."""
    torch.manual_seed(seed)
    data = MEAN + torch.distributions.StudentT(1.5).sample((2 * STEPS, BATCH, 10))
    generator, critic = torch.zeros(2, 10).unbind()
    players = [
        {"params": [generator.requires_grad_()], "prox": prox.L1(0.8)},
        {"params": [critic.requires_grad_()], "prox": prox.Box(-1, 1), "maximize": True},
    ]
    optimizer, visited = ProxClippedSEGShift(players, step, clip, shift_rate), []
    for real in data:
        optimizer.zero_grad()
        fake = generator + torch.randn(BATCH, 10)
        ((real - fake) @ critic).mean().backward()
        optimizer.step()
        visited.append(generator.detach().clone())
    return (torch.stack(visited[STEPS:]).mean(0) - MEAN).norm().item()


if __name__ == "__main__":
    print("| method | step, clip | median | worst of 20 seeds |\n|---|---|--:|--:|")
    for name, grids in FAMILIES.items():
        settings = itertools.product(STEP_SIZES, *grids)
        best = min(settings, key=lambda each: sum(error(*each, seed) for seed in (100, 101)))
        errors = [error(*best, seed) for seed in range(20)]
        print(f"| {name} | {best[0]}, {best[1]} | {np.median(errors):.2f} | {max(errors):.2f} |")

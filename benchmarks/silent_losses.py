"""SureStep where the loss says nothing, beside swept AdamW.

Usage: python benchmarks/silent_losses.py

A policy learns a random teacher's choice among ten actions by GRPO, whose loss is 0 at every step.
The figure is the reward on new states, as the mean of three seeds.
"""

import statistics
from itertools import pairwise

import torch
from torch import nn

from surestep.torch import SureStep

STEPS, STATES, GROUP, INPUTS, ACTIONS = 600, 32, 8, 16, 10
RATES = [3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1]
WIDTHS = {"linear": [], "one layer of 32": [32], "two layers of 256": [256, 256]}


def policy(widths):
    sizes = [INPUTS, *widths, ACTIONS]
    layers = [each for pair in pairwise(sizes) for each in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def reward(widths, seed, rate=None):
    torch.manual_seed(seed)
    teacher, model = torch.randn(INPUTS, ACTIONS), policy(widths)
    optimizer = (
        torch.optim.AdamW(model.parameters(), rate) if rate else SureStep(model.parameters())
    )
    for k in range(STEPS):
        states = torch.randn(STATES, INPUTS)
        choice = torch.distributions.Categorical(logits=model(states))
        actions = choice.sample((GROUP,))
        rewards, log_p = (actions == (states @ teacher).argmax(1)).float(), choice.log_prob(actions)
        loss = -((log_p - log_p.detach()).exp() * (rewards - rewards.mean(0))).mean()
        optimizer.zero_grad()
        loss.backward()
        if rate:
            optimizer.param_groups[0]["lr"] = rate * min((k + 1) / 30, 1 - k / STEPS)
            optimizer.step()
        else:
            optimizer.step(loss=loss)
    if not rate:
        optimizer.eval()
    states = torch.randn(10_000, INPUTS)
    chances = model(states).softmax(1)
    return chances.gather(1, (states @ teacher).argmax(1, keepdim=True)).mean().item()


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| policy | SureStep | AdamW, swept | its rate |\n|---|--:|--:|--:|")
    for name, widths in WIDTHS.items():
        best = max(RATES, key=lambda rate: reward(widths, 0, rate))
        ours, theirs = (
            statistics.mean(reward(widths, seed, rate) for seed in (1, 2, 3))
            for rate in (None, best)
        )
        print(f"| {name} | {ours:.3f} | {theirs:.3f} | {best:g} |", flush=True)

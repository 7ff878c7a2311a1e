"""What each of SureStep's constants is worth, on a task where it matters.

Usage: python benchmarks/networks/ablation.py DATA_FOLDER [--tasks NAME ...]

Figures are ratios of validation scores to the whole rule's. Over 1, the change does harm.
"""

from dataclasses import replace
from statistics import fmean

import torch
from ablated import Trendless, Undithered
from optimizers import VARIANTS
from tasks import TASKS
from tasks.generated import claims, lognormal, skewed_task
from tasks.supervised import table_task, with_noise
from tasks.task import Loop, perceptron
from training import Runs

from surestep._rules.sure_step import SureStepRule
from surestep.torch import SureStep

# Each change, and its tasks. A length that changes with it keeps the step of a usual run.
CHANGES = {
    "`forgetting`: means over the whole run": ({"forgetting": 1.0}, "oscillator"),
    "`clip`: no clipping": ({"clip": 1e3}, "noisy_labels"),
    "`outlier`: no vote is ever significant": ({"outlier": 1e6}, "skewed_counts"),
    "`majority`: any margin wins the vote": ({"majority": 0.0}, "long_noisy_labels"),
    "`repeat`: a row that comes again is new evidence": ({"repeat": 0.0}, "cauchy_labels"),
    "`opposition`: small gradients never count as opposed": ({"opposition": 1e30}, "rare_claims"),
    "`recency`: a plain average": ({"recency": 1.0}, "oscillator"),
    "`patience`: the tolerance rises at once": ({"patience": 1e-9}, "ring_gan", "sources_in_turn"),
    "`patience`: it stays at 1": ({"patience": 1e30}, "sources_in_turn", "wide_sources"),
    "`least_trust`: a large model's trend counts in full": ({"least_trust": 1.0}, "wide_sources"),
    "`momentum`: 0.01, until it is raised": ({"momentum": 0.01}, "diamond_spread"),
    "`length`: a quarter": ({"length": 0.055}, "large_batch_images"),
    "`extra_count`: none": ({"extra_count": 1e-9}, "linear_counts"),
    "`size_exponent`: every model has 1,000 weights": (
        {"size_exponent": 0.0, "length": 0.022},
        "cifar_mlp",
    ),
    "`high_variation`: noise does not shorten the step": (
        {"high_variation": 1e30},
        "long_noisy_labels",
    ),
    "`degree`: descent does not lengthen the step": ({"degree": 0.0}, "huge_weights"),
    "`leeway`: all weights take the same step": ({"leeway": 1e30}, "runaway_weight"),
    "`first_warm_up`: no warm-up": ({"first_warm_up": 1.0}, "dino_full"),
    "`growth`: only strong descent ends the warm-up": ({"growth": 0.0}, "film_ratings"),
    "`fine_step`: pretrained weights warm up in full": ({"fine_step": 1e-9}, "dino_full"),
    "`band`: oscillation changes nothing": ({"band": -1e30}, "oscillator"),
}

# The parts that no constant turns off, and their tasks.
PARTS = {
    "no dither, so no test for slow drift": (Undithered(), ["slow_drift", "sudden_change"]),
    "a trend does not lower the tolerance": (Trendless(), ["slow_drift", "sources_in_turn"]),
}
# One seed says little of a GAN.
SEEDS = {"ring_gan": 24}


def scaled_target(factor):
    """Return a task whose linear model must find weights of about this size, from zero."""

    def make(sources):
        task = TASKS["diamond_prices"](sources)
        train, held_out = ((x, factor * (y + 2)) for x, y in (task.train, task.held_out))

        def model():
            linear = torch.nn.Linear(train[0].shape[1], 1)
            for param in linear.parameters():
                torch.nn.init.zeros_(param)
            return linear

        return replace(task, model=model, train=train, held_out=held_out)

    return make


def rare_claims(sources):
    """One row in 500 has a claim, and the mean is 30, far from the model's first outputs."""
    task = skewed_task(4, claims(0.002, lognormal(0.5)), torch.nn.functional.mse_loss)
    train, held_out = ((x, 30 * y) for x, y in (task.train, task.held_out))
    return replace(task, train=train, held_out=held_out, steps=6000)


def cauchy_labels(sources):
    """Many epochs on a small table, so that its few huge errors come again and again."""
    task = table_task(sources, "diamonds", torch.nn.functional.mse_loss)
    task = replace(task, train=tuple(each[:5000] for each in task.train), batch_size=64)
    return with_noise(task, lambda rng, shape: rng.standard_cauchy(shape))


def linear_counts(sources):
    task = TASKS["rare_counts"](sources)
    return replace(task, model=lambda: torch.nn.Linear(task.train[0].shape[1], 1))


def slow_drift(sources):
    """Each of a linear model's coefficients drifts by 1. The score is the last held-out loss."""

    def run(start, steps):
        optimizer, truth = start(model := torch.nn.Linear(20, 1)), 0.3 * torch.randn(20, 1)

        def loss(count):
            x = torch.randn(count, 20)
            return torch.nn.functional.mse_loss(model(x), x @ truth + 0.1 * torch.randn(count, 1))

        for _ in range(steps):
            truth.add_(1 / steps)
            optimizer.descend(loss(32))
        optimizer.eval()
        return loss(20_000).item()

    return Loop(run, 8000, 1e-2)


def runaway_weight(sources):
    """The loss also falls without limit along one weight. The score is the others' mean square."""

    def run(start, steps):
        model = torch.nn.Linear(20, 1, bias=False)
        model.multiplier = torch.nn.Parameter(torch.zeros(()))
        optimizer = start(model)
        for _ in range(steps):
            loss = torch.nn.functional.mse_loss(model(torch.randn(32, 20)), torch.randn(32, 1))
            optimizer.descend(loss - model.multiplier)
        optimizer.eval()
        return model.weight.square().mean().item()

    return Loop(run, 4000, 1e-2)


def sources_in_turn(*hidden):
    """Each epoch reads 12 sources of 50 batches, whose coefficients differ a little.

    The score is the mean squared distance from the least-squares fit to them all.
    """

    def run(start, steps):
        optimizer, x = start(model := perceptron(20, *hidden, 1)), torch.randn(600, 32, 20)
        truths = 0.3 * torch.randn(20, 1) + 0.1 * torch.randn(12, 20, 1)
        y = x @ truths.repeat_interleave(50, 0) + 0.3 * torch.randn(600, 32, 1)
        for batch in torch.arange(steps) % len(x):
            optimizer.descend(torch.nn.functional.mse_loss(model(x[batch]), y[batch]))
        optimizer.eval()
        best = torch.linalg.lstsq(x.flatten(0, 1), y.flatten(0, 1)).solution
        return torch.nn.functional.mse_loss(model(x), x @ best).item()

    return lambda sources: Loop(run, 8000, 1e-2)


def variants():
    """Yield each row's title, its rule's name, that rule and its task."""
    for title, (constants, *tasks) in CHANGES.items():
        name = " ".join(f"{key}={value:g}" for key, value in constants.items())
        for task in tasks:
            yield title, name, SureStepRule(**constants), task
    for title, (rule, tasks) in PARTS.items():
        for task in tasks:
            yield title, type(rule).__name__.lower(), rule, task


def score(runs, task, name):
    return fmean(runs.scores(task, name, seed=seed)[0] for seed in range(SEEDS.get(task, 1)))


def main():
    own = rare_claims, cauchy_labels, linear_counts, slow_drift, runaway_weight
    TASKS.update({make.__name__: make for make in own}, huge_weights=scaled_target(1e3))
    TASKS.update(sources_in_turn=sources_in_turn(), wide_sources=sources_in_turn(128, 128))
    runs = Runs(__doc__)
    print("| change | task | score |\n|---|---|--:|")
    for title, change, rule, task in variants():
        if task in (runs.options.tasks or TASKS):
            VARIANTS[name := f"SureStep, {change}"] = type("Variant", (SureStep,), {"_rule": rule})
            ratio = runs.ratio(task, score(runs, task, name), score(runs, task, "SureStep"))
            print(f"| {title} | {task.replace('_', ' ')} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()

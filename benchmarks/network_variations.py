"""SureStep without each of its ingredients.

Usage: python benchmarks/network_variations.py DATA_FOLDER [--tasks NAME ...]

Figures are ratios of mean validation scores to the whole rule's. Over 1, the ingredient helps.
"""

from dataclasses import replace
from statistics import fmean

import torch
from network_optimizers import VARIANTS
from network_tasks import TASKS
from network_training import Runs
from networks import SEEDS

from surestep._rules.sure_step import SureStepRule
from surestep.torch import SureStep

CHOSEN = ["fashion_mlp", "corrupted_batches", "noisy_labels", "grpo_choice", "diamond_spread"]
REMOVALS = {
    "no jitter: the noise is always 0.2": SureStepRule(least_noise=20.0, length=27.0, recency=50.0),
    "no count: every model has 100,000 weights": SureStepRule(extra_count=1e15, length=0.27 * 1e5),
    "no extra count for small models": SureStepRule(extra_count=0.0),
    "no fading": SureStepRule(fading_steps=1e30),
    "no warm-up": SureStepRule(warm_up=1.0),
    "no credit for descent": SureStepRule(descent_credit=0.0),
    "no repayment": SureStepRule(repayment=0.0),
    "no limit from the weights' norm": SureStepRule(longest_share=1e30),
    "averaging with weights of t": SureStepRule(recency=0.0),
    "no momentum": SureStepRule(momentum=0.01),
    "no automatic bound": SureStepRule(least_share=1.0),
    "no clipping": SureStepRule(clip=1e4),
}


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


def main():
    TASKS.update(huge_weights=scaled_target(1e3), tiny_weights=scaled_target(1e-6))
    runs = Runs(__doc__)
    for title, rule in REMOVALS.items():
        VARIANTS[f"SureStep, {title}"] = type("Variant", (SureStep,), {"_rule": rule})

    def score(task, name):
        return fmean(runs.scores(task, name, None, seed)[0] for seed in SEEDS)

    tasks, cells = runs.options.tasks or [*CHOSEN, "huge_weights", "tiny_weights"], {}
    for task in tasks:
        whole = score(task, "SureStep")
        for title in REMOVALS:
            ratio = runs.ratio(task, score(task, f"SureStep, {title}"), whole)
            cells[title, task] = f"{ratio:.2f}"
    print(f"| | {' | '.join(tasks).replace('_', ' ')} |\n|---|{'--:|' * len(tasks)}")
    for title in REMOVALS:
        print(f"| {title} | {' | '.join(cells[title, task] for task in tasks)} |")


if __name__ == "__main__":
    main()

"""SureStep without each of its ingredients.

Usage: python benchmarks/network_variations.py DATA_FOLDER [--tasks NAME ...]

Figures are ratios of validation scores to swept AdamW's, for one seed.
"""

from dataclasses import replace

import torch
from network_optimizers import VARIANTS
from network_tasks import TASKS
from network_training import Runs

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

        return replace(task, model=model, train=train, held_out=held_out, rate=0.01 * factor)

    return make


def main():
    TASKS.update(huge_weights=scaled_target(1e3), tiny_weights=scaled_target(1e-6))
    runs, names = Runs(__doc__), {"SureStep": "SureStep"}
    for title, rule in REMOVALS.items():
        names[title] = name = f"SureStep, {title}"
        VARIANTS[name] = type("Variant", (SureStep,), {"_rule": rule})
    tasks, cells = runs.options.tasks or [*CHOSEN, "huge_weights", "tiny_weights"], {}
    for task in tasks:
        swept = runs.scores(task, "AdamW", runs.best_rate(task))[0]
        for title, name in names.items():
            cells[title, task] = f"{runs.ratio(task, runs.scores(task, name)[0], swept):.2f}"
    print(f"| | {' | '.join(tasks).replace('_', ' ')} |\n|---|{'--:|' * len(tasks)}")
    for title in names:
        print(f"| {title} | {' | '.join(cells[title, task] for task in tasks)} |")


if __name__ == "__main__":
    main()

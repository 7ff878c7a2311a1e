"""SureStep at other batch sizes and run lengths, and without each of its ingredients.

Usage: python benchmarks/network_variations.py DATA_FOLDER [--tasks NAME ...]

Figures are validation losses over swept AdamW's, for one seed.
"""

from dataclasses import replace

import torch
from network_training import VARIANTS, Runs, train

from surestep._rules.sure_step import SureStepRule
from surestep.torch import SureStep

CHEAP_TASKS = ["fashion_mlp", "diamond_prices", "noisy_labels"]
SETTINGS = {
    "batches of 8": {"batch_size": 8},
    "batches of 1,024, 500 steps": {"batch_size": 1024, "steps": 500},
    "100 steps": {"steps": 100},
    "10,000 steps": {"steps": 10_000},
}
# Each switches an ingredient of the rule off, and adds a number to the loss.
REMOVALS = {
    "no bound, and no limit from the loss's changes": (SureStepRule(jitters=1e9), 100.0),
    "no clipping": (SureStepRule(clip=1e4, outlier=1e4), 0.0),
    "clipping by the mean norm, not its peak": (SureStepRule(highest_peak=1.0), 0.0),
    "no fading limit": (SureStepRule(largest_step=1e9), 0.0),
    "no credit for descent": (SureStepRule(descent_credit=0.0), 0.0),
    "no warm-up": (SureStepRule(warm_up=1.0), 0.0),
    "no momentum": (SureStepRule(momentum=0.01), 0.0),
}


def distant_solution(task, steps, name="SureStep"):
    """Return the validation loss of a linear model whose weights must grow to the thousands."""
    data, held_out = ((x, 1000 * y + 2400) for x, y in (task.train, task.held_out))
    task = replace(task, train=data, held_out=held_out, steps=steps or task.steps)
    task.model = lambda: torch.nn.Linear(data[0].shape[1], 1)
    return train(task, name, None, 0)[0]


def main():
    runs = Runs(__doc__)

    def header(tasks):
        print(f"\n| | {' | '.join(tasks).replace('_', ' ')} |\n|---|{'--:|' * len(tasks)}")

    def row(tasks, title, name="SureStep", offset=0.0, **changes):
        ratios = []
        for task in tasks:
            swept = runs.losses(task, "AdamW", runs.best_rate(task, **changes), **changes)[0]
            ratios.append(runs.losses(task, name, offset=offset, **changes)[0] / swept)
        print(f"| {title} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |", flush=True)

    header(tasks := runs.options.tasks or CHEAP_TASKS)
    for title, changes in SETTINGS.items():
        row(tasks, title, **changes)
    header(tasks := runs.options.tasks or [*CHEAP_TASKS, "rare_events", "fine_tuning"])
    row(tasks, "SureStep")
    row(tasks, "no bound: 100 is added to the loss", offset=100.0)
    for title, (rule, offset) in REMOVALS.items():
        VARIANTS[f"SureStep, {title}"] = type("Variant", (SureStep,), {"_rule": rule})
        row(tasks, title, f"SureStep, {title}", offset)

    arguments = runs.task("diamond_prices"), runs.options.steps
    without = distant_solution(*arguments, "SureStep, no credit for descent")
    print(f"\nA distant solution: {distant_solution(*arguments):.0f}; no credit: {without:.0f}.")


if __name__ == "__main__":
    main()

"""Untuned SureStep beside swept AdamW and other optimizers that need no tuning.

Usage: python benchmarks/networks.py DATA_FOLDER [--tasks NAME ...]

Prints a table of test losses and draws them beside the log. A run that is stopped resumes.
"""

import numpy as np
from matplotlib.figure import Figure
from network_tasks import HELD_OUT, TASKS
from network_training import SEEDS, Runs

UNTUNED = ("SureStep", "Schedule-Free", "Prodigy", "MoMo", "SPS_safe")


def test_losses(runs, task):
    """Return AdamW's best rate, and each optimizer's test loss for each seed."""
    rate = runs.best_rate(task)
    rates = {"AdamW": rate} | dict.fromkeys(UNTUNED)
    return rate, {
        name: np.array([runs.losses(task, name, rates[name], seed)[1] for seed in SEEDS])
        for name in rates
    }


def label(task):
    return task.replace("_", " ") + " (held out)" * (task in HELD_OUT)


def draw(results, path, largest=2.0):
    figure = Figure(figsize=(8.5, 1.6 + 0.52 * len(results)), dpi=110, layout="constrained")
    axes = figure.subplots()
    for k, name in enumerate(UNTUNED):
        ratios = np.array([each[name] / each["AdamW"].mean() for _, each in results.values()])
        rows = np.arange(len(results)) + 0.15 * (k - 2)
        axes.hlines(rows, *np.minimum([ratios.min(1), ratios.max(1)], largest), f"C{k}")
        means = np.minimum(ratios.mean(1), largest)
        axes.plot(means, rows, "os^vD"[k], color=f"C{k}", markersize=4 if k else 7, label=name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.hlines(np.arange(1, len(results)) - 0.5, 0, 1, "0.9", transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(results)), map(label, results))
    axes.invert_yaxis()
    axes.set_xlabel(
        f"test loss over swept AdamW's: mean and range of seeds, cut off at {largest:g}"
    )
    figure.legend(loc="outside upper center", ncols=len(UNTUNED), frameon=False)
    figure.savefig(path)


def main():
    runs = Runs(__doc__)
    results = {task: test_losses(runs, task) for task in runs.options.tasks or TASKS}
    print(f"| task | best rate | AdamW, swept | {' | '.join(UNTUNED)} | SureStep / AdamW |")
    print("|---|" + "--:|" * (len(UNTUNED) + 3))
    for task, (rate, losses) in results.items():
        cells = [f"{each.mean():.3g} ± {each.std(ddof=1):.1g}" for each in losses.values()]
        ratio = losses["SureStep"].mean() / losses["AdamW"].mean()
        print(f"| {label(task)} | {rate:g} | {' | '.join(cells)} | {ratio:.3f} |")
    draw(results, runs.options.log.with_suffix(".png"))


if __name__ == "__main__":
    main()

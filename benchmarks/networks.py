"""Untuned SureStep beside swept AdamW and Muon, and beside other optimizers that need no tuning.

Usage: python benchmarks/networks.py DATA_FOLDER [--tasks NAME ...]

Prints a table of test scores and draws them beside the log. A run that is stopped resumes.
"""

import numpy as np
from matplotlib.figure import Figure
from network_tasks import SETS, SLOW, TRANSFORMERS
from network_training import Runs

SEEDS = (0, 1, 2)
UNTUNED = ("SureStep", "Schedule-Free", "Prodigy")
COLUMNS = ("SureStep", "SureStep, no loss", *UNTUNED[1:], "SureStep, muon", "Muon")


def entrants(task):
    without_loss = () if task in SETS["development"] else ("SureStep, no loss",)
    return *UNTUNED, *without_loss, *(COLUMNS[-2:] if task in TRANSFORMERS else ())


def compare(runs, task):
    """Return AdamW's best rate, its mean test score, and each optimizer's ratios to that."""
    seeds = SEEDS[:1] if task in SLOW else SEEDS

    def test_scores(name):
        rate = runs.best_rate(task, name, seeds) if name in ("AdamW", "Muon") else None
        return np.array([runs.scores(task, name, rate, seed)[1] for seed in seeds])

    swept, ratios = test_scores("AdamW").mean(), {}
    for name in entrants(task):
        scores = test_scores(name)
        ratios[name] = runs.ratio(task, np.array([scores.mean(), *scores]), swept)
    return runs.best_rate(task, "AdamW", seeds), swept, ratios


def label(task):
    return task.replace("_", " ")


def draw(results, path, largest=1.5):
    figure = Figure(figsize=(8.5, 1.6 + 0.3 * len(results)), dpi=100, layout="constrained")
    axes = figure.subplots()
    for k, name in enumerate(UNTUNED):
        ratios = [np.minimum(each[name], largest) for *_, each in results.values()]
        rows = np.arange(len(results)) + 0.22 * (k - 1)
        axes.hlines(rows, list(map(min, ratios)), list(map(max, ratios)), f"C{k}")
        means = [each[0] for each in ratios]
        axes.plot(means, rows, "os^"[k], color=f"C{k}", markersize=4 if k else 6, label=name)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.hlines(np.arange(1, len(results)) - 0.5, 0, 1, "0.9", transform=axes.get_yaxis_transform())
    axes.set_yticks(range(len(results)), map(label, results))
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_xlabel(f"ratio to swept AdamW: mean and range of seeds, cut off at {largest:g}")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path)


def main():
    runs, results = Runs(__doc__), {}
    print(f"| set | task | weights | steps | best rate | AdamW | {' | '.join(COLUMNS)} |")
    print("|---|---|" + "--:|" * (len(COLUMNS) + 4))
    sets = {task: title for title, tasks in SETS.items() for task in tasks}
    for task in runs.options.tasks or sets:
        rate, swept, ratios = results[task] = compare(runs, task)
        size = sum(p.numel() for p in runs.task(task).model().parameters() if p.requires_grad)
        cells = [
            sets.get(task, "large"),
            label(task),
            f"{size:,}",
            f"{runs.task(task).steps:,}",
            f"{rate:g}",
            f"{swept:.3g}",
        ]
        cells += [f"{ratios[name][0]:.3f}" if name in ratios else "" for name in COLUMNS]
        print(f"| {' | '.join(cells)} |".replace(" inf ", " diverged "), flush=True)
    draw(results, runs.options.log.with_suffix(".png"))


if __name__ == "__main__":
    main()

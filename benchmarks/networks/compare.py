"""Test scores of untuned SureStep and its peers, over those of a sweep of AdamW.

Usage: python benchmarks/networks/compare.py DATA_FOLDER [--tasks NAME ...]

Prints a table and draws it beside the log. A run that is stopped resumes. The slower tasks' sweeps
and peers, which do not change with SureStep, are read from peers.csv unless --afresh is given.
A noisy task gets four times the seeds, and --seeds 1 shortens it. It needs the `benchmarks` extra
and Debian's dataset-fashion-mnist, and for ScheduleFree+ the schedule_free repository, not its
package on PyPI.

The tasks large_gpt, large_resnet and large_vit are written for a GPU. Pass them to --tasks with
--device cuda --minutes 9, and repeat until the table is printed.
"""

import csv
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tasks import SETS, SLOW, TRANSFORMERS
from training import Runs

UNTUNED = ("SureStep", "Schedule-Free", "Prodigy", "ScheduleFree+")
COLUMNS = (*UNTUNED, "SureStep, muon", "Muon")
# Scores within this share of each other are level.
MARGIN = 0.03
# The loss spikes in a few of their runs, which the first seeds may all miss.
SPIKY = ("diamond_spread",)


def entrants(runs, task):
    # The Trainer has no way to give the others their loss or their mode.
    names = (
        COLUMNS[:1] if task.startswith("trainer") else COLUMNS if task in TRANSFORMERS else UNTUNED
    )
    return [name for name in names if name in (runs.options.optimizers or names)]


def recorded(task):
    with Path(__file__).with_name("peers.csv").open() as file:
        row = next((row for row in csv.DictReader(file) if row.pop("task") == task), {})
    return {name: float(cell) for name, cell in row.items() if cell}


def is_noisy(runs, task, seeds):
    """Tell whether seeds alone move SureStep's score by more than the margin."""
    scores = [runs.scores(task, "SureStep", None, seed)[1] for seed in seeds]
    return len(scores) > 1 and np.std(scores, ddof=1) > MARGIN * abs(np.mean(scores))


def compare(runs, task):
    """Return AdamW's best rate, its mean test score, and each optimizer's ratio to that."""
    seeds, swept = range(1 if task in SLOW else runs.options.seeds), range(1)
    ratios = {} if runs.options.afresh or runs.options.steps else recorded(task)
    rate, theirs = ratios.pop("rate", None), ratios.pop("AdamW", None)
    if task in SPIKY or is_noisy(runs, task, seeds):
        seeds, swept, theirs = range(4 * len(seeds)), seeds, None

    def score(name, rate):
        return np.mean([runs.scores(task, name, rate, seed)[1] for seed in seeds])

    rate = rate or runs.best_rate(task, "AdamW", seeds, swept)
    theirs = theirs or score("AdamW", rate)
    for name in entrants(runs, task):
        if name not in ratios:
            own_rate = runs.best_rate(task, name, seeds, swept) if name == "Muon" else None
            ratios[name] = runs.ratio(task, score(name, own_rate), theirs)
    return rate, theirs, ratios


def label(task):
    return task.replace("_", " ")


def draw(results, path, limits=(0.75, 1.5)):
    figure = Figure(figsize=(8, 1.3 + 0.19 * len(results)), dpi=100, layout="constrained")
    axes = figure.subplots()
    for k, name in enumerate(UNTUNED):
        ratios = np.clip([each.get(name, np.nan) for *_, each in results.values()], *limits)
        style = {"markersize": 4, "alpha": 0.6} if k else {"markersize": 7, "zorder": 3}
        if not np.isnan(ratios).all():
            axes.plot(ratios, range(len(results)), "os^v"[k], color=f"C{k}", label=name, **style)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(axis="y", color="0.92")
    axes.set_yticks(range(len(results)), map(label, results), fontsize=8)
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.set_xlabel("test score over swept AdamW's, cut off at {:g} and {:g}".format(*limits))
    figure.legend(loc="outside upper center", ncols=len(UNTUNED), frameon=False)
    figure.savefig(path)


def main():
    runs, results = Runs(__doc__), {}
    print(f"| set | task | best rate | AdamW | {' | '.join(COLUMNS)} |")
    print("|---|---|" + "--:|" * (len(COLUMNS) + 2))
    sets = {task: title for title, tasks in SETS.items() for task in tasks}
    for task in runs.options.tasks or sets:
        rate, swept, ratios = results[task] = compare(runs, task)
        cells = [sets.get(task, "large"), label(task), f"{rate:g}", f"{swept:.3g}"]
        cells += [f"{ratios[name]:.3f}" if name in ratios else "" for name in COLUMNS]
        print(f"| {' | '.join(cells)} |".replace(" inf ", " diverged "), flush=True)
    draw(results, runs.options.log.with_suffix(".png"))


if __name__ == "__main__":
    main()

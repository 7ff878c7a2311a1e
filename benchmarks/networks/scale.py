"""Whether SureStep's best `lr` drifts as one transformer grows wider and deeper.

Usage: python benchmarks/networks/scale.py DATA_FOLDER

It takes over an hour on one core. A run that is stopped resumes.
"""

import functools
from dataclasses import replace

from optimizers import VARIANTS
from tasks import TASKS
from tasks.data import first, shakespeare
from tasks.transformers import language_task
from training import Runs

from surestep.torch import SureStep

# A width, a depth, and the middle of AdamW's sweep.
LADDER = ((32, 2, 1e-2), (128, 3, 1e-2), (384, 4, 1e-3), (768, 4, 1e-3), (1024, 8, 3e-4))
RATES = (0.3, 1, 3, 10)


def rung(width, depth, rate, sources):
    task = language_task(shakespeare(sources), 32, width, depth, 200, 6)
    return replace(task, held_out=first(200, task.held_out), rate=rate)


def main():
    runs = Runs(__doc__)
    titles = "width", "depth", "weights", "swept AdamW", *(f"`lr={lr}`" for lr in RATES)
    print(f"| {' | '.join(titles)} |\n|{'--:|' * len(titles)}")
    for lr in RATES:
        VARIANTS[f"SureStep, lr={lr}"] = functools.partial(SureStep, lr=lr)
    for width, depth, rate in LADDER:
        TASKS[task := f"ladder_{width}_{depth}"] = functools.partial(rung, width, depth, rate)
        size = sum(param.numel() for param in runs.task(task).model().parameters())
        entrants = ("AdamW", runs.best_rate(task)), *((f"SureStep, lr={lr}", None) for lr in RATES)
        losses = (f"{runs.scores(task, *each)[1]:.3f}" for each in entrants)
        print(f"| {width} | {depth} | {size:,} | {' | '.join(losses)} |", flush=True)


if __name__ == "__main__":
    main()

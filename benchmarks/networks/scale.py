"""Whether SureStep's best `lr` drifts as one transformer grows wider and deeper.

Usage: python benchmarks/networks/scale.py DATA_FOLDER
"""

import functools
from dataclasses import replace

from optimizers import VARIANTS
from tasks import TASKS
from tasks.data import first, shakespeare
from tasks.transformers import language_task
from training import Runs

from surestep.torch import SureStep

# Widths and depths.
LADDER = ((32, 2), (128, 3), (384, 4))
RATES = (0.3, 1, 3, 10)


def rung(width, depth, sources):
    task = language_task(shakespeare(sources), 32, width, depth, 200, 6)
    return replace(task, held_out=first(200, task.held_out))


def main():
    runs = Runs(__doc__)
    print(f"| width | depth | weights | {' | '.join(f'`lr={lr}`' for lr in RATES)} |")
    print("|" + "--:|" * (3 + len(RATES)))
    for lr in RATES:
        VARIANTS[f"SureStep, lr={lr}"] = functools.partial(SureStep, lr=lr)
    for width, depth in LADDER:
        TASKS[task := f"ladder_{width}_{depth}"] = functools.partial(rung, width, depth)
        size = sum(param.numel() for param in runs.task(task).model().parameters())
        losses = (f"{runs.scores(task, f'SureStep, lr={lr}')[1]:.3f}" for lr in RATES)
        print(f"| {width} | {depth} | {size:,} | {' | '.join(losses)} |", flush=True)


if __name__ == "__main__":
    main()

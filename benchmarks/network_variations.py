"""SureStep at other batch sizes and run lengths, and without each of its ingredients.

Usage: python benchmarks/network_variations.py DATA_FOLDER [--tasks NAME ...]

Figures are validation losses over swept AdamW's, for one seed.
"""

from unittest import mock

from network_training import Runs

from surestep.rules import sure_step
from surestep.torch import default

SETTINGS = {
    "as in the benchmark": {},
    "batches of 8": {"batch_size": 8},
    "batches of 1,024, 500 steps": {"batch_size": 1024, "steps": 500},
    "100 steps": {"steps": 100},
    "10,000 steps": {"steps": 10_000},
}
# Each sets a constant to the value that switches an ingredient off.
REMOVALS = {
    "no clipping": (sure_step, {"_CLIP": 1e4, "_OUTLIER": 1e4}),
    "no limit on the step": (sure_step, {"_LARGEST_STEP": 1e9}),
    "no limit from the jitter": (sure_step, {"_JITTERS": 1e9}),
    "no credit for descent": (sure_step, {"_DESCENT_CREDIT": 0.0}),
    "no warm-up": (sure_step, {"_WARM_UP": 1}),
    "no momentum": (default, {"MOMENTUM": 0.01}),
}


def main():
    runs = Runs(__doc__)
    tasks = runs.options.tasks or ["fashion_mlp", "diamond_prices", "noisy_labels"]

    def row(title, name="SureStep", offset=0.0, **changes):
        ratios = []
        for task in tasks:
            swept = runs.losses(task, "AdamW", runs.best_rate(task, **changes), **changes)[0]
            ratios.append(runs.losses(task, name, offset=offset, **changes)[0] / swept)
        print(f"| {title} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |", flush=True)

    print(f"| | {' | '.join(tasks).replace('_', ' ')} |\n|---|{'--:|' * len(tasks)}")
    for title, changes in SETTINGS.items():
        row(title, **changes)
    row("100 added to the loss, so no useful bound", offset=100.0)
    for title, (module, constants) in REMOVALS.items():
        with mock.patch.multiple(module, **constants):
            row(title, f"SureStep, {title}")


if __name__ == "__main__":
    main()

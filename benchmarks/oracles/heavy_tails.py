"""The defaults' error at its 99th percentile under heavy tails, beside grid-tuned baselines.

Usage: python benchmarks/oracles/heavy_tails.py

The error is the distance to the solution over the start's, at its 99th percentile over seeds.
A baseline is tuned on other seeds than it is scored on, over its step, clip level and shift rate,
a constant or decaying step, and its last or averaged iterate.
"""

import itertools

import numpy as np
from heavy_tail_problems import GAMES, MINIMIZATION

from surestep import methods
from surestep._experiments.ensemble import run_ensemble

STEPS, TUNING_SEEDS, SEEDS = 1000, 40, 500
STEP_GRID = np.logspace(-3.5, 0.5, 9)
FAMILIES = {
    "unclipped": ([np.inf], [0.0]),
    "clipped": ([1, 3, 10, 30, 100, 300], [0.0]),
    "shifted": ([1, 3, 10, 30, 100, 300], [0.01, 0.1]),
}


def errors(problem, method, seeds, grid=(), seed=0):
    """Return the 99th percentiles for the recommended, last and mean points."""
    with np.errstate(all="ignore"):
        (points,) = run_ensemble(problem, method, [STEPS], seeds, grid, seed)
        distances = np.nan_to_num(problem.distance(np.array(points)), nan=1e300, posinf=1e300)
    return np.quantile(distances, 0.99, axis=-1) / problem.distance(problem.x0)


def scheduled(kind, settings):
    step, decay, clip, rate = np.array(settings).T[..., None, None]
    return kind(lambda k: step * (1 + k) ** -decay, lambda k: clip, lambda k: rate)


def tuned(problem, scale, kind, clips, rates):
    grid = list(itertools.product(scale * STEP_GRID, [0.0, 0.5], clips, rates))
    scores = errors(problem, scheduled(kind, grid), TUNING_SEEDS, (len(grid),), seed=1)[1:]
    # Few seeds misjudge a tail, so the best several settings all get a full run.
    finalists = [grid[k] for k in np.argsort(scores.min(axis=0))[:4]]
    return errors(problem, scheduled(kind, finalists), SEEDS, (len(finalists),))[1:].min()


def baselines(problem, scale, kind):
    return {name: tuned(problem, scale, kind, *grids) for name, grids in FAMILIES.items()}


SUITES = [
    (MINIMIZATION, methods.AutoShift, methods.ProxClippedSGDShift),
    (GAMES, methods.AutoExtragradient, methods.ProxClippedSEGShift),
]

if __name__ == "__main__":
    print(f"| problem | default | {' | '.join(FAMILIES)} | default / best |\n|---|{'--:|' * 5}")
    for problems, default, kind in SUITES:
        for name, (problem, scale) in problems.items():
            ours, theirs = errors(problem, default(), SEEDS)[0], baselines(problem, scale, kind)
            cells = " | ".join(f"{error:.2g}" for error in (ours, *theirs.values()))
            print(f"| {name} | {cells} | {ours / min(theirs.values()):.2f} |", flush=True)

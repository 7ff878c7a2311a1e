"""What each constant of the oracle defaults earns: the battery's scores with that one changed.

Usage: python benchmarks/oracles/ablation.py [--cache DIRECTORY]

All variants run at once, each on its own draws of the noise, as rows of x with an array for each
constant. So that this stays quick, problems of over 100 coordinates are left out.
"""

import argparse
from pathlib import Path

import battery
import numpy as np
import peers

from surestep import methods
from surestep.methods import _adaptive_clip, _automatic, _dog
from surestep.methods._workers import Workers
from surestep.prox._protocol import identity, is_separable

COUNTS = {"synthetic": 80, "textbook": 40}
# Each constant, and a value that switches its part off or, where none does, is far from its own.
CHANGES = {
    _adaptive_clip: {"SHIFT_RATE": 0, "TIGHT_LEVEL": 1e9, "LOOSE_LEVEL": 1},
    _dog: {"DISTANCE_KEPT": 1, "SQUARES_KEPT": 1, "DISTANCE_POWER": 0, "SQUARES_POWER": 0},
    _automatic: {
        "FIRST_SHARE": 0,
        "FIRST_LENGTH": 1,
        "SHARED_STEP": 1,
        "OWN_STEP": 0,
        "LONGEST_MOVE": 1e9,
        "REMOVED_WEIGHT": 0,
        "SMOOTHING": 0,
        "LOOK_AHEAD": 1e-9,
        "SHORTEST_STAGE": 64,
        "STAGE_SHARE": 0,
        "STAGE_GROWTH": 0,
        "STRAIGHTNESS_POWER": 1,
        "LEAST_NOISE_SHARE": 1,
    },
}
VARIANTS = [("none", None), *(pair for changes in CHANGES.values() for pair in changes.items())]


class Variants(Workers):
    """The problem's workers, for a stack of points with one for each variant."""

    def __init__(self, problem):
        self.problem = problem
        super().__init__(problem.draws(problem.x0[None], np.random.default_rng(0)), seed=0)

    def inner(self, a, b):
        return (a * b).sum(axis=(-2, -1), keepdims=True)

    def draw(self, x):
        return list(self.problem.draws(x, self.generators[0]))


def vary_the_constants():
    for module, changes in CHANGES.items():
        for name in changes:
            values = [new if name == each else getattr(module, name) for each, new in VARIANTS]
            setattr(module, name, np.reshape(values, (-1, 1, 1)).astype(float))
    _automatic.DISTANCE_KEPT = _dog.DISTANCE_KEPT


def errors(problem):
    def prox(x, steps):
        return peers.apply_prox(problem, x, steps + np.zeros((len(x), 1, 1)))

    prox.separable = is_separable(problem.prox or identity)
    method = methods.AutoExtragradient() if problem.is_game else methods.AutoShift()
    workers = Variants(problem)
    state = method.start(np.tile(problem.x0, (len(VARIANTS), 1, 1)), workers)
    with np.errstate(all="ignore"):
        for k in range(battery.STEPS):
            state = method.advance(state, k, workers, prox)
        return problem.error(method.recommend(state, None))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, default=Path("results/oracles"))
    cache, ours, tuned = parser.parse_args().cache, [], []
    vary_the_constants()
    for source, count in COUNTS.items():
        for seed in range(battery.FIRST_SEED, battery.FIRST_SEED + count):
            if (problem := battery.SOURCES[source].generate(seed)).x0.size <= 100:
                ours.append(errors(problem))
                tuned.append(battery.run_peers(problem, cache / f"{source}-{seed}.json")["tuned"])
    ours, tuned = np.transpose(ours), np.array(tuned)
    near = (ours <= battery.NEAR_TUNED * tuned) | (ours < battery.NEGLIGIBLE)
    logs = np.log(ours.clip(battery.NEGLIGIBLE, 1e3))
    print(f"| changed | to | near tuned, of {len(tuned)} | error, geometric mean | worst |")
    print("|---|--:|--:|--:|--:|")
    for (name, value), good, log, error in zip(VARIANTS, near, logs, ours, strict=True):
        ratio = np.exp(np.mean(log - logs[0]))
        print(f"| {name} | {value} | {good.sum()} | {ratio:.2f} | {error.max():.2g} |")

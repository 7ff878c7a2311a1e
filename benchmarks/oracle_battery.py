"""The defaults of `minimize` and `solve_vi` on generated problems, beside tuned and untuned peers.

Usage: python benchmarks/oracle_battery.py [--first 10000] [--count 300] [--cache DIRECTORY]

Seeds below 10,000 are for development. The peers' errors are cached, so a run can be resumed.
"""

import argparse
import json
import warnings
from pathlib import Path

import battery_peers
import numpy as np
import pandas as pd
from battery_problems import generate

from surestep import minimize, solve_vi

STEPS = 1000
NEAR_TUNED, NEGLIGIBLE, DIVERGED = 3, 1e-6, 10
PEERS = {"tuned": battery_peers.tuned, "DoG": battery_peers.dog, "Prodigy": battery_peers.prodigy}


def run_default(problem):
    solve = solve_vi if problem.is_game else minimize
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        result = solve(problem.oracles(), problem.x0, prox=problem.prox, steps=STEPS)
    error = float(problem.error(result.x))
    return {
        "default": error,
        "status": result.status,
        "solved": result.solved,
        "warned": bool(seen),
    }


def run_peers(problem):
    """DoG and Prodigy are for minimization, and Prodigy has no prox."""
    applies = {
        "tuned": True,
        "DoG": not problem.is_game,
        "Prodigy": not (problem.is_game or problem.prox),
    }
    with np.errstate(all="ignore"):
        return {name: float(run(problem, STEPS)) for name, run in PEERS.items() if applies[name]}


def measure(seeds, cache):
    cache.mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in seeds:
        problem, stored = generate(seed), cache / f"{seed}.json"
        if not stored.exists():
            stored.write_text(json.dumps(run_peers(problem)))
        traits = problem.traits | {"game": problem.is_game, "size": problem.x0.size}
        rows.append(traits | json.loads(stored.read_text()) | run_default(problem))
    return pd.DataFrame(rows, index=seeds)


def is_good(runs, name):
    return (runs[name] <= NEAR_TUNED * runs.tuned) | (runs[name] < NEGLIGIBLE)


def report(runs):
    print("| problems | method | within 3x of tuned | median error / tuned | diverged |")
    print("|---|---|--:|--:|--:|")
    groups = [("all", runs, ["default"]), ("games", runs[runs.game], ["default"])]
    groups.append(("minimization", runs[~runs.game], ["default", "DoG"]))
    groups.append(
        ("minimization, no prox", runs[runs.Prodigy.notna()], ["default", "DoG", "Prodigy"])
    )
    for label, group, names in groups:
        for name in names:
            ratio = (
                group[name].clip(lower=NEGLIGIBLE) / group.tuned.clip(lower=NEGLIGIBLE)
            ).median()
            good, diverged = is_good(group, name).mean(), (group[name] > DIVERGED).sum()
            cells = f"{good:.1%} | {ratio:.2f} | {diverged}"
            print(f"| {len(group)} {label} | {name} | {cells} |")
    print("\nStatuses:", runs.status.value_counts().to_dict())
    bands = pd.cut(runs.default, [-1, 1e-4, 1e-2, 5e-2, np.inf])
    print(runs.groupby(bands, observed=False)[["solved", "warned"]].agg(["count", "sum"]))
    missed = ~is_good(runs, "default")
    for trait in ("kind", "noise", "condition", "start", "axes", "size", "workers"):
        counts = missed.groupby(runs[trait]).agg(["sum", "count"]).iterrows()
        print(f"Misses by {trait}:", ", ".join(f"{name} {n}/{of}" for name, (n, of) in counts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=10_000)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--cache", type=Path, default=Path("results/battery"))
    options = parser.parse_args()
    report(measure(range(options.first, options.first + options.count), options.cache))

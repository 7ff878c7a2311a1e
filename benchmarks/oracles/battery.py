"""How near the defaults of `minimize` and `solve_vi` end to tuned peers, on generated problems.

Usage: python benchmarks/oracles/battery.py [--cache DIRECTORY]

Seeds below 10,000 are for development. The peers' errors are cached, so a run can be resumed.
"""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import synthetic_problems
import textbook_problems

from surestep import minimize, solve_vi

STEPS, FIRST_SEED = 1000, 10_000
NEAR_TUNED, NEGLIGIBLE, RAN_AWAY = 3, 1e-6, 5
# A claim of `solved` is wrong at this error, in the norm or in any one coordinate.
WRONG = 0.05
SOURCES = {
    "synthetic": synthetic_problems.generate,
    "textbook": textbook_problems.generate,
    "unseen": partial(textbook_problems.generate, families=textbook_problems.UNSEEN),
}
# How many problems the default runs on, and how many of them the costly peers do too.
COUNTS = {"synthetic": (800, 300), "textbook": (100, 100), "unseen": (100, 100)}


def run_default(problem):
    solve = solve_vi if problem.is_game else minimize
    with warnings.catch_warnings(record=True) as seen, np.errstate(over="ignore"):
        warnings.simplefilter("always")
        result = solve(problem.oracles(), problem.x0, prox=problem.prox, steps=STEPS)
    return outcome(problem, result) | {"warned": bool(seen)}


def outcome(problem, result):
    error = float(problem.error(result.x))
    off, way = abs(result.x - problem.solution), abs(problem.x0 - problem.solution)
    far = error > WRONG or (off > WRONG * way + NEGLIGIBLE * way.max()).any()
    return {
        "default": error,
        "status": result.status,
        "solved": result.solved,
        "wrong": result.solved and far,
    }


def run_peers(problem, stored):
    if not stored.exists():
        with np.errstate(all="ignore"):
            errors = peers.tuned(problem, STEPS) | {"DoG": peers.dog(problem, STEPS)}
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_text(json.dumps({name: float(error) for name, error in errors.items()}))
    return json.loads(stored.read_text())


def measure(source, seeds, cache=None):
    """Return a row for each problem. Without a cache, the peers are left out."""
    rows = []
    for seed in seeds:
        problem = SOURCES[source](seed)
        row = problem.traits | {"source": source, "seed": seed} | run_default(problem)
        rows.append(row | (run_peers(problem, cache / f"{source}-{seed}.json") if cache else {}))
    return pd.DataFrame(rows)


def is_good(runs, name="default"):
    return (runs[name] <= NEAR_TUNED * runs.tuned) | (runs[name] < NEGLIGIBLE)


def scores(runs):
    errors = runs.filter(["default", "tuned", "DoG"]).clip(lower=NEGLIGIBLE)
    names = runs.filter(["default", "DoG", "tuned again"]).dropna(axis=1)
    shares = {f"{name} near tuned": is_good(runs, name).mean() for name in names}
    return shares | {
        "problems": len(runs),
        "median of default / tuned": (errors.default / errors.tuned).median(),
        "median default / median DoG": errors.default.median() / errors.DoG.median(),
    }


def report(runs):
    compared = runs[runs.tuned.notna()]
    groups = [*compared.groupby("source"), *compared.groupby("kind")]
    print(pd.DataFrame({name: scores(group) for name, group in groups}).T.round(3).to_string())
    print(
        f"\nOf {len(runs):,} runs, {(runs.default > RAN_AWAY).sum()} ended over {RAN_AWAY} times "
        f"as far off as they began; the worst, {runs.default.max():.2g} times.\n"
        f"Of {runs.solved.sum()} claims of solved, {runs.wrong.sum()} were wrong."
    )
    print(runs.status.value_counts().to_dict())
    bands = pd.cut(runs.default, [-1, 1e-10, 1e-4, 1e-2, WRONG, np.inf])
    print(runs.groupby(bands, observed=False)[["solved", "warned"]].agg(["count", "sum"]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cache", type=Path, default=Path("results/oracles"))
    cache, parts = parser.parse_args().cache, []
    for source, (count, compared) in COUNTS.items():
        seeds = range(FIRST_SEED, FIRST_SEED + count)
        parts += [measure(source, seeds[:compared], cache), measure(source, seeds[compared:])]
    runs = pd.concat(parts, ignore_index=True)
    runs.to_csv(cache / "runs.csv")
    report(runs)

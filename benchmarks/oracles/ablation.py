"""What each constant of the oracle defaults and of their verdict earns, when it alone is changed.

Usage: python benchmarks/oracles/ablation.py

The method's variants run at once, as rows of x with an array for each constant. The verdict's
variants judge the same recorded runs.
"""

import warnings
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import battery
import numpy as np
from stress_problems import GAMES, MINIMIZATION, SEEDS, converging

from surestep import methods, minimize, solve_vi
from surestep._experiments.ensemble import run_ensemble
from surestep._oracle import driver, residual, verdict
from surestep.methods import _adaptive_clip, _automatic

QUANTILE = 0.9
JUDGED, JUDGED_AT = {"synthetic": 80, "textbook": 20}, (40, 200, 1000)
# Each constant, and a value that switches its part off or, where none does, is far from its own.
METHOD = {
    "FIRST_SHARE": 0,
    "FIRST_LENGTH": 1,
    "SLOW": 1,
    "HEAD_START": 600,
    "FAST": 2,
    "AGE_POWER": 0,
    "SMOOTHING": 0,
    "LONGEST_MOVE": 1e9,
    "SURPRISE": 1e99,
    "OWN_STEP": 0,
    "GAME_POWER": 1,
    "STRAIGHT_STEP": 1,
    "STRAIGHT": 0,
    "DRIFT": 1e99,
    "LEEWAY": 1e99,
    "SKEW_OF_SHARES": 1e99,
    "SKEW_OF_LENGTHS": 1e99,
}
VERDICT = {
    "BATCHES": 64,
    "SHORTEST_BATCH": 1,
    "SPAN": 4,
    "CRITICAL_T": 0,
    "TOLERANCE": 0.3,
    "NEGLIGIBLE": 0,
    "VANISHING": 0,
    "DIVERGENCE": 1,
}


def changed(modules, values):
    stack = ExitStack()
    for module in modules:
        for name in values.keys() & vars(module).keys():
            stack.enter_context(patch.object(module, name, values[name]))
    return stack


def ablate_the_method():
    """Print the problem on which each change does most harm, by a quantile of the error."""
    own = vars(_automatic) | vars(_adaptive_clip)
    rows = np.array([None, *METHOD])[:, None, None]
    columns = {name: np.where(rows == name, new, own[name]) for name, new in METHOD.items()}
    errors = {}
    with changed([_automatic, _adaptive_clip], columns), np.errstate(all="ignore"):
        for problems, method in (
            (MINIMIZATION, methods.AutoShift),
            (GAMES, methods.AutoExtragradient),
        ):
            for name, (problem, steps) in problems.items():
                (points,) = run_ensemble(problem, method(), [steps], SEEDS, (len(rows),))
                ends = problem.distance(points.recommended) / problem.distance(problem.x0)
                ends = np.nan_to_num(ends, nan=1e99).clip(min=battery.NEGLIGIBLE)
                errors[name] = np.quantile(ends, QUANTILE, axis=-1)
    print("| constant | changed to | problem | error | becomes |\n|---|--:|---|--:|--:|")
    for row, (constant, new) in enumerate(METHOD.items(), 1):
        name = max(errors, key=lambda name: errors[name][row] / errors[name][0])
        before, after = errors[name][[0, row]]
        print(f"| {constant} | {new:g} | {name} | {before:.2g} | {after:.2g} |", flush=True)


class Recorder(residual.Tally):
    """Keeps each step's draws, so that other tallies can be made of them."""

    def __init__(self, x0):
        super().__init__(x0)
        self.steps = ()

    def add(self, workers, steps_taken):
        super().add(workers, steps_taken)
        self.steps += (workers.draws,)

    def __deepcopy__(self, memo):
        return self


def judged_again(result):
    run = result._run.fork()
    recorder, run.tally = run.tally, residual.Tally(run.x0)
    for count, draws in enumerate(recorder.steps, 1):
        run.workers.draws = draws
        run.tally.add(run.workers, count)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        return run.advance(0, None, None, False), bool(seen)


def ablate_the_verdict():
    """Print counts of claims, and of warnings about runs that have not ended farther off."""
    counts = {name: Counter() for name in ("nothing", *VERDICT)}
    sources = [(battery.SOURCES[source], count) for source, count in JUDGED.items()]
    problems = [make(battery.FIRST_SEED + k) for make, count in sources for k in range(count)]
    problems += map(converging, range(20))
    for problem in (each for each in problems if each.x0.size <= 30):
        solve = solve_vi if problem.is_game else minimize
        with patch.object(driver, "Tally", Recorder):
            result = solve(problem.oracles(), problem.x0, prox=problem.prox, steps=0)
        for steps in JUDGED_AT:
            result = result.resume(steps - len(result.history))
            for name, count in counts.items():
                with changed([residual, verdict], {name: VERDICT.get(name)}):
                    again, warned = judged_again(result)
                row = battery.outcome(problem, again)
                right, alarm = row["solved"] and not row["wrong"], warned and row["default"] <= 1
                count.update(runs=1, right=int(right), wrong=int(row["wrong"]), alarms=int(alarm))
    for name, count in counts.items():
        print(name, VERDICT.get(name, ""), dict(count))


if __name__ == "__main__":
    warnings.simplefilter("ignore", RuntimeWarning)
    ablate_the_method()
    ablate_the_verdict()

"""CPU time to a relative gap of 1e-4, on one thread, beside other solvers.

Usage: python benchmarks/tables/linear_speed.py DATA_FOLDER [RESULTS.jsonl] [WORD ...]

surestep runs at its defaults. Each peer gets the loosest tolerance that reaches the gap, found in
hindsight. Words pick the problems whose names hold one of them. A run that is stopped resumes at
the next problem. It needs the `benchmarks` extra, and r-cran-quantreg and libopenblas0-pthread.
"""

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

from linear_peers import peers_of, run_estimator
from linear_problems import load_problems

GAP = 1e-4
TOLERANCES = [10.0**-power for power in range(-1, 9)]
SECONDS_PER_PEER = 12


def search_tolerances(problem, peer, report):
    os.setpgrp()
    for tol in TOLERANCES:
        with contextlib.suppress(ValueError, subprocess.CalledProcessError):
            seconds, *model = peer(tol)
            if problem.gap(*model) <= GAP:
                report.put(seconds)
                return


def time_peer(problem, peer):
    """Return the seconds to the gap, or None if the peer did not get there in time."""
    context = multiprocessing.get_context("fork")
    report = context.SimpleQueue()
    child = context.Process(target=search_tolerances, args=(problem, peer, report))
    child.start()
    child.join(SECONDS_PER_PEER * (1 + len(problem.y) // 100_000))
    if child.is_alive():
        os.killpg(child.pid, signal.SIGKILL)
    return None if report.empty() else report.get()


def measure(problem):
    few_rows = replace(problem, X=problem.X[::50], y=problem.y[::50])
    if warm_up := peers_of(few_rows).get("skglm"):
        warm_up(1e-3)  # Compiling is not timed.
    problem.estimator().fit(problem.X, problem.y)
    seconds, *model = run_estimator(problem, problem.estimator())
    peers = {name: time_peer(problem, peer) for name, peer in peers_of(problem).items()}
    return {"problem": problem.name, "seconds": seconds, "gap": problem.gap(*model), "peers": peers}


def print_table(results):
    print("| problem | surestep, ms | fastest peer | its ms | ratio | did not get there |")
    print("|---|--:|---|--:|--:|---|")
    for result in results:
        reached = {name: seconds for name, seconds in result["peers"].items() if seconds}
        families = {name.split()[0] for name in result["peers"]}
        failed = ", ".join(sorted(families - {name.split()[0] for name in reached}))
        best = "none | | "
        if reached:
            name = min(reached, key=reached.get)
            best = f"{name} | {1e3 * reached[name]:,.0f} | {reached[name] / result['seconds']:.1f}"
        print(f"| {result['problem']} | {1e3 * result['seconds']:,.0f} | {best} | {failed} |")
    print(f"\nsurestep's worst gap: {max(result['gap'] for result in results):.1e}")


def main(folder, output="results/linear_speed.jsonl", *words):
    warnings.simplefilter("ignore")
    path = Path(output)
    path.parent.mkdir(exist_ok=True)
    path.touch()
    results = [json.loads(line) for line in path.read_text().splitlines()]
    for problem in load_problems(Path(folder)):
        is_wanted = not words or any(word in problem.name for word in words)
        if is_wanted and all(result["problem"] != problem.name for result in results):
            results.append(measure(problem))
            with path.open("a") as file:
                print(json.dumps(results[-1]), file=file)
    print_table(results)


if __name__ == "__main__":
    main(*sys.argv[1:])

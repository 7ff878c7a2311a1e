"""Fits of the flights data across ranks on one Linux host: optimum, memory, traffic and speed-up.

Usage: python benchmarks/distributed_tables.py DATA_FOLDER [optimum] [traffic] [speedup]

The first two parts are the default. `speedup` needs two idle cores and about 10 GB of memory.
DATA_FOLDER is as in linear_problems.py, and also has tables/flights.csv.gz for the months.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from linear_problems import load_problems

from surestep._columns.dialect import Dialect
from surestep._core import Ranks
from surestep._encoding.dataset import prepare
from surestep._io.shards import expand, read_shards
from surestep.linear_model import LinearRegressor

ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"], "1")
# Shards of 1, 2, 3 and 6 months, so that memory has sizes to follow.
FIRST_MONTHS = [2, 4, 7]
COPIES, REPEATS = 10, 3


def run_rank(quantile):
    """Read and fit the shards as one rank, and save the model and what it cost."""
    record, phase, ranks = {"table": [0, 0], "fit": [0, 0]}, "table", Ranks()

    def counting(collective, position):
        def counted(*given, **options):
            record[phase][0] += 1
            record[phase][1] += given[position].nbytes
            return collective(*given, **options)

        return counted

    if "RANK" in os.environ:
        import torch.distributed as dist

        dist.init_process_group("gloo")
        ranks = Ranks(dist.group.WORLD)
        # Every collective that surestep asks for reaches the group as one of these two.
        dist.all_reduce = counting(dist.all_reduce, 0)
        dist.distributed_c10d.all_gather = counting(dist.all_gather, 1)
    dataset = prepare(read_shards(expand([Path("*.parquet")]), ["y"], Dialect(), ranks), "y")
    rows, phase, started = dataset.training, "fit", time.perf_counter()
    model = LinearRegressor("quantile", quantile=quantile, random_state=0)
    last = model.fit(rows.matrix, rows.target, process_group=ranks.group).history_[-1]
    record |= {
        "seconds": time.perf_counter() - started,
        "steps": f"{last.epoch} + {last.newton_steps}",
        "peak": 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]),
        "intercept": model.intercept_,
        "coefficients": dict(
            zip((each.name for each in dataset.features), model.coef_, strict=True)
        ),
    }
    Path(f"rank{ranks.index}.json").write_text(json.dumps(record))
    os._exit(0)  # Gloo's threads can abort Python's shutdown.


class Shards:
    """A folder of Parquet files with the given rows of a problem."""

    def __init__(self, parent, problem, parts):
        self.folder, self.parts = Path(tempfile.mkdtemp(dir=parent)), parts
        for k, rows in enumerate(parts):
            table = pl.DataFrame(problem.X[rows].astype(float)).with_columns(y=problem.y[rows])
            table.write_parquet(self.folder / f"part{k}.parquet")

    def fit(self, problem, ranks):
        """Return the model's distance from the optimum, each rank's record, and the wall time."""
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
        command = [sys.executable, *(launcher if ranks > 1 else []), Path(__file__).resolve()]
        command += ["rank", str(problem.quantile)]
        started = time.perf_counter()
        job = subprocess.run(
            command, cwd=self.folder, env=os.environ | ONE_CORE, capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
        if job.returncode:
            sys.exit(job.stderr)
        records = [json.loads((self.folder / f"rank{k}.json").read_text()) for k in range(ranks)]
        fit = records[0]
        terms = (f"column_{j}" for j in range(problem.X.shape[1]))
        gap = problem.gap([fit["coefficients"].get(term, 0.0) for term in terms], fit["intercept"])
        return gap, records, seconds


def optimum(data, problems, scratch):
    median = problems[0]
    table = pl.read_csv(data / "tables" / "flights.csv.gz", columns=["month", "arr_delay"])
    months, delays = table.drop_nulls().to_numpy().T
    assert np.array_equal(delays, median.y), "the table and the matrix differ in their rows"
    shard = np.searchsorted(FIRST_MONTHS, months, "right")
    splits = {
        "month": [np.flatnonzero(shard == k) for k in range(4)],
        "sorted target": np.array_split(np.argsort(median.y, kind="stable"), 4),
    }
    print("| shards by | quantile | epochs + Newton steps | objective / optimum - 1 |")
    worst, peaks = 0.0, {}
    for name, parts in splits.items():
        shards = Shards(scratch, median, parts)
        for problem in problems:
            gap, records, _ = shards.fit(problem, 4)
            print(f"| {name} | {problem.quantile} | {records[0]['steps']} | {gap:.1e} |")
            worst = max(worst, gap)
            peaks.setdefault(name, [record["peak"] for record in records])

    few = Shards(scratch, median, np.array_split(np.arange(0, len(median.y), 300), 4))
    floor = min(record["peak"] for record in few.fit(median, 4)[1])
    print(f"\nA rank with {len(few.parts[0])} rows peaks at {floor / 1e6:.0f} MB.")
    print("| rank | rows | as floats, MB | peak, MB | beyond that, MB |")
    for rank, (rows, peak) in enumerate(zip(splits["month"], peaks["month"], strict=True)):
        sizes = 8 * len(rows) * (median.X.shape[1] + 1), peak, peak - floor
        print(f"| {rank} | {len(rows):,} |", *(f"{size / 1e6:.0f} |" for size in sizes))
    if worst > 1e-4:
        sys.exit("A fit is not within 1e-4 of its optimum.")


def traffic(data, problems, scratch):
    median = problems[0]
    shards = Shards(scratch, median, np.array_split(np.arange(len(median.y)), 8))
    print("| ranks | epochs + Newton steps | table: rounds | kB | fit: rounds | kB |")
    for ranks in (2, 4, 8):
        record = shards.fit(median, ranks)[1][0]
        costs = (f"{n:,} | {sent / 1e3:,.0f} |" for n, sent in (record["table"], record["fit"]))
        print(f"| {ranks} | {record['steps']} |", *costs)


def timings(runs):
    """Return each run's seconds for the whole job and for its fit."""
    return np.array([(wall, records[0]["seconds"]) for _, records, wall in runs])


def speedup(data, problems, scratch):
    median = problems[0]
    shards = Shards(scratch, median, [np.arange(len(median.y))] * COPIES)
    print(f"{COPIES * len(median.y):,} rows; the best of {REPEATS} runs.")
    print("| ranks | epochs + Newton steps | objective / optimum - 1 | job, s | its fit, s |")
    best = {}
    for ranks in (1, 2):
        runs = [shards.fit(median, ranks) for _ in range(REPEATS)]
        best[ranks] = timings(runs).min(axis=0)
        gap, [record, *_], _ = runs[0]
        print(f"| {ranks} | {record['steps']} | {gap:.1e} |", *(f"{s:.2f} |" for s in best[ranks]))
    report = "{}: {:.2f} for the job, {:.2f} for its fit.".format
    print(report("Speed-up", *best[1] / best[2]))

    # What two cores can give on this host: two processes that never talk, each with half the rows.
    halves = [Shards(scratch, median, shards.parts[k::2]) for k in range(2)]
    with ThreadPoolExecutor(2) as pool:
        pairs = [list(pool.map(lambda half: half.fit(median, 1), halves)) for _ in range(REPEATS)]
    slower_halves = [timings(pair).max(axis=0) for pair in pairs]
    print(report("Two unconnected halves", *best[1] / np.min(slower_halves, axis=0)))


def main():
    parts = {part.__name__: part for part in (optimum, traffic, speedup)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["optimum", "traffic"], help=", ".join(parts))
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    problems = [each for each in load_problems(arguments.data) if each.name.startswith("flights")]
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.parts:
            parts[name](arguments.data, problems, scratch)
            print()


if __name__ == "__main__":
    if sys.argv[1:2] == ["rank"]:
        run_rank(float(sys.argv[2]))
    else:
        main()

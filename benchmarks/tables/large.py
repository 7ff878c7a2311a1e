"""Time and peak memory of whole jobs on files of up to 30 million rows, on Linux.

Usage: python benchmarks/tables/large.py FOLDER [budget] [cores] [poisson]

It first writes 7 GB of tables into FOLDER, unless they are there. Every job is a process of its
own, start-up included, on one thread unless its line says otherwise.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

TERMS = [f"x{k}" for k in range(1, 20)]
ROW_GROUP = 500_000
FILES = {"3M.parquet": 3, "10M.parquet": 10, "30M.parquet": 30, "3M.csv": 3, "30M.csv": 30}
COUNTS = f"count ~ {' + '.join(TERMS)}"
PEERS = {
    "glum": f"""
import sys, glum, pandas
data = pandas.read_parquet(sys.argv[1], columns=["count", *{TERMS}])
model = glum.GeneralizedLinearRegressor(family="poisson", alpha=0)
model.fit(data[{TERMS}], data["count"], store_covariance_matrix=True)
print(model.coef_[0], model.std_errors()[1])
""",
    "pyfixest": f"""
import sys, pandas, pyfixest
data = pandas.read_parquet(sys.argv[1], columns=["count", *{TERMS}])
model = pyfixest.fepois("{COUNTS}", data, vcov="hetero", lean=True, copy_data=False)
print(model.coef()["x1"], model.se()["x1"])
""",
}
# The command, after which the first rank tells what it has sent.
COUNTING = """
import atexit, sys, torch.distributed as dist
from surestep._cli import main
sent = []
def counted(send, place):
    return lambda *given, **options: sent.append(given[place].nbytes) or send(*given, **options)
dist.all_reduce, dist.all_gather = counted(dist.all_reduce, 0), counted(dist.all_gather, 1)
atexit.register(lambda: print(f"sent {sum(sent):,} bytes in {len(sent)} rounds", file=sys.stderr))
main()
"""


def batch(rng):
    """Normal, skewed and 0/1 columns; t(2) noise whose scale varies, and overdispersed counts."""
    normal = rng.normal(size=(len(TERMS), ROW_GROUP))
    columns = np.vstack([normal[:11], np.exp(normal[11:15] / 2), normal[15:] > 1]).round(4)
    signal = np.linspace(1, -1, len(TERMS)) @ columns
    y = signal + columns[11] * rng.standard_t(2, ROW_GROUP)
    count = rng.poisson(np.exp(signal / 10) * rng.gamma(4, 1 / 4, ROW_GROUP))
    return pa.table({"y": y.round(4), "count": count, **dict(zip(TERMS, columns, strict=True))})


def write(path, millions):
    rng, draft = np.random.default_rng(0), path.with_suffix(".draft")
    writer = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
    with writer(draft, batch(np.random.default_rng()).schema) as file:
        for _ in range(millions * 1_000_000 // ROW_GROUP):
            file.write_table(batch(rng))
    draft.rename(path)


def run(title, *arguments, threads=1):
    names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS"
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        start, env = time.perf_counter(), os.environ | dict.fromkeys(names, str(threads))
        job = subprocess.Popen([sys.executable, *arguments], stdout=out, stderr=err, env=env)
        _, status, usage = os.wait4(job.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0), err.seek(0)
        result, notes = out.read().strip(), err.read().splitlines()
    if status:
        result = f"failed: {notes[-1:]}"
    elif result.startswith("{"):
        [fit] = (report := json.loads(result))["fits"]
        result = f"{fit['coefficients']['x1']} {fit['std_error']['x1']} {report['status']}"
    sent = next((f", {note}" for note in notes if note.startswith("sent ")), "")
    print(f"{title:34} {seconds:6.1f} s {usage.ru_maxrss / 976.6:6.0f} MB   x1: {result}{sent}")


def median(path):
    options = ["--quantile", "0.5", "--memory", "1GB", "--json"]
    return ["fit", str(path), "--formula", f"y ~ {' + '.join(TERMS)}", *options]


def budget(folder):
    for name in ("3M.parquet", "30M.parquet", "3M.csv", "30M.csv"):
        run(f"median, {name}", "-m", "surestep", *median(folder / name))


def cores(folder):
    job = median(folder / "30M.parquet")
    for threads in (1, 2):
        run(f"median, {threads} threads", "-m", "surestep", *job, threads=threads)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    ranks = [*torchrun, "--nproc-per-node=2", "--no-python", sys.executable, "-c", COUNTING]
    run("median, 2 ranks (the larger's peak)", *ranks, *job)


def poisson(folder):
    path = str(folder / "10M.parquet")
    job = ["-m", "surestep", "fit", path, "--formula", COUNTS, "--loss", "poisson", "--json"]
    run("Poisson, surestep", *job)
    run("Poisson, surestep --memory 1GB", *job, "--memory", "1GB")
    for name, program in PEERS.items():
        run(f"Poisson, {name}", "-c", program, path)


if __name__ == "__main__":
    parts = {each.__name__: each for each in (budget, cores, poisson)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name, millions in FILES.items():
        if not (options.folder / name).exists():
            write(options.folder / name, millions)
    for part in options.parts or parts:
        parts[part](options.folder)

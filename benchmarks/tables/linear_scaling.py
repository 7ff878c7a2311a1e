"""Rows per second, start-up time, and growth in time and memory, on one thread.

Usage: python benchmarks/tables/linear_scaling.py DATA_FOLDER
"""

import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
from linear_peers import timed
from linear_problems import load_matrix
from sklearn.linear_model import SGDClassifier

from surestep.linear_model import LinearClassifier, LinearRegressor

FIRST_FIT = """
import time, numpy as np
from surestep.linear_model import LinearRegressor
X, y = np.split(np.random.default_rng(0).normal(size=(1000, 6)), [5], axis=1)
started = time.perf_counter()
LinearRegressor("quantile").fit(X, y[:, 0])
print(time.perf_counter() - started)
"""


def rows_per_second(folder):
    """Time whole fits, set-up included, of as many epochs as surestep runs by itself, up to 20."""
    print("| data | loss | epochs | surestep | SGDClassifier |\n|---|---|--:|--:|--:|")
    for name in ("flights", "lending_club", "a9a", "news20"):
        X, y = load_matrix(folder, name)
        for loss in ("hinge", "log_loss"):
            history = LinearClassifier(loss, max_iter=20).fit(X, y > 0).history_
            epochs, rates = history[-1].epoch, []
            for kind in (LinearClassifier, SGDClassifier):
                model = kind(loss, max_iter=epochs, tol=None, random_state=0).fit(X, y > 0)
                seconds, _ = timed(lambda model=model, X=X, y=y: model.fit(X, y > 0))
                rates.append(f"{epochs * len(y) / seconds / 1e6:.1f}")
            print(f"| {name} | {loss} | {epochs} | {' | '.join(rates)} |")


def first_fit():
    command = [sys.executable, "-c", FIRST_FIT]
    seconds = [float(subprocess.check_output(command)) for _ in range(4)][1:]
    print(f"\nFirst fit of a new process, cache warm: {np.median(seconds):.2f} s")


def growth(folder):
    X, y = load_matrix(folder, "flights")
    model = LinearRegressor("quantile", random_state=0)
    for copies in (1, 10):
        # Jitter keeps the copies from being ties.
        big_X, big_y = np.tile(X, (copies, 1)), np.tile(y, copies)
        big_y = big_y + np.random.default_rng(0).uniform(-0.5, 0.5, len(big_y))
        tracemalloc.start()
        model.fit(big_X, big_y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = []
        for _ in range(5):
            started = time.perf_counter()
            model.fit(big_X, big_y)
            seconds.append(time.perf_counter() - started)
        print(
            f"{len(big_y):,} rows: {np.median(seconds):.2f} s; extra memory "
            f"{peak / len(big_y):.0f} bytes a row, {peak / big_X.nbytes:.2f} of the data"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rows_per_second(Path(sys.argv[1]))
    first_fit()
    growth(Path(sys.argv[1]))

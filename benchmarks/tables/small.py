"""What a small job costs: a 100-row least-squares fit beside statsmodels, and the command."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.formula.api import ols

import surestep

FORMULA = "y ~ x + z + town"


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100, 3)), columns=["y", "x", "z"])
    data["town"] = rng.choice(["Bern", "Chur", "Zug"], 100)
    jobs = {
        "surestep.fit": lambda: surestep.fit(FORMULA, data),
        "statsmodels, HC2": lambda: ols(FORMULA, data).fit(cov_type="HC2").bse,
    }
    times = np.median([[seconds(job) for job in jobs.values()] for _ in range(200)], axis=0)
    for name, each in zip(jobs, times, strict=True):
        print(f"{name:18} {1000 * each:7.2f} ms")
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "small.csv"), index=False)
        command = [sys.executable, "-m", "surestep", "fit", path, "--target", "y"]
        runs = [
            seconds(lambda: subprocess.run(command, capture_output=True, check=True))
            for _ in range(5)
        ]
    print(f"{'the command':18} {1000 * np.median(runs):7.0f} ms")

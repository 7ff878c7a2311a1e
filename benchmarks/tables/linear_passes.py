"""CPU time of large fits and their errors, from memory, beside quantreg's pfn, glum and pyfixest.

Usage: python benchmarks/tables/linear_passes.py median|poisson ROWS
"""

import os
import sys
from types import SimpleNamespace

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import numpy as np
import pandas as pd
from linear_peers import run_quantreg, timed

from surestep._passes import Chunks, Rows, Run
from surestep._statistics import Layout, infer
from surestep.linear_model._fit import solve
from surestep.linear_model._task import Task

TERMS, CHUNK = 19, 125_000


def ours(X, y, loss):
    """Fit as `surestep.fit` does, at its default tolerance. Returns the time and the estimates."""

    def fit(parts):
        chunks = Chunks.of(parts, Run(10**11))
        return solve(chunks, Task(loss, TERMS)), chunks.run.passes

    rows = Rows(X, y, np.arange(len(y)))
    parts = [rows.take(slice(k, k + CHUNK)) for k in range(0, len(y), CHUNK)]
    parts = [part._replace(matrix=np.asfortranarray(part.matrix)) for part in parts]
    fit(parts[:2])  # This loads the kernels.
    seconds, (solution, passes) = timed(lambda: fit(parts))
    layout = Layout([f"x{k}" for k in range(TERMS)])
    errors, _ = timed(lambda: infer(Chunks.of(parts, Run(10**11)), solution, layout))
    ending = f"{passes} passes, gap {solution.gaps[0]:.0e}; errors {errors:.2f} s"
    print(f"surestep {seconds:.2f} s, {ending}", flush=True)
    return seconds, solution.estimates[0]


def median(X, signal, rng):
    y = signal + rng.standard_t(2, len(X))
    seconds, estimates = ours(X, y, "quantile")
    problem = SimpleNamespace(X=X, y=y, quantile=0.5, alpha=0)
    theirs, coefficients, intercept = run_quantreg(problem, "pfn", 1e-6)
    report("pfn", theirs, seconds, estimates - [intercept, *coefficients])


def poisson(X, signal, rng):
    import glum
    import pyfixest

    y = 1.0 * rng.poisson(np.exp(signal / 8))
    seconds, estimates = ours(X, y, "poisson")
    theirs, fit = timed(lambda: glum.GeneralizedLinearRegressor(family="poisson").fit(X, y))
    report("glum", theirs, seconds, estimates - [fit.intercept_, *fit.coef_])
    frame = pd.DataFrame(X, copy=False).add_prefix("x")
    formula, frame = "y ~ " + " + ".join(frame), frame.assign(y=y)
    options = {"copy_data": False, "store_data": False, "lean": True}
    theirs, fit = timed(lambda: pyfixest.fepois(formula, frame, "iid", **options))
    report("pyfixest", theirs, seconds, estimates - fit.coef().to_numpy())


def report(peer, theirs, seconds, differences):
    ratio, differ = theirs / seconds, abs(differences).max()
    print(f"{peer} {theirs:.2f} s, ratio {ratio:.1f}, estimates differ by {differ:.0e}", flush=True)


def main(job, rows):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((TERMS, int(float(rows)))).T
    {"median": median, "poisson": poisson}[job](X, X @ rng.normal(size=TERMS), rng)


if __name__ == "__main__":
    main(*sys.argv[1:])

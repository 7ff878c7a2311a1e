"""CPU time beside the usual tool for each job, on one thread.

Usage: python benchmarks/tables/linear_families.py DATA_FOLDER [RESULTS.jsonl] [WORD ...]

Both sides run at their defaults, unless a peer needs more to come within 1e-4 of the optimum.
Words pick the cases whose names hold one of them. A run that is stopped resumes at the next case.
"""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", NUMBA_NUM_THREADS="1")

import glum
import numpy as np
import pandas as pd
import pyfixest
from linear_peers import timed
from linear_problems import load_matrix
from scipy import sparse
from scipy.special import log_softmax
from sklearn import datasets, linear_model, metrics

from surestep.linear_model import LinearClassifier, LinearRegressor, LinearRegressorCV

GAP = 1e-4
POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
LEVELS = 900


def race(ours, peer, name, X, y, objective, tightenings):
    """Return our seconds, the peer's name and seconds, and our objective over its, less 1."""
    ours.set_params(random_state=0).fit(X, y)  # Compiling is not timed.
    seconds, _ = timed(lambda: ours.fit(X, y))
    for options in ({}, *tightenings):
        theirs, _ = timed(partial(peer.set_params(**options).fit, X, y))
        if objective(peer) <= (1 + GAP) * objective(ours):
            break
    return seconds, name, theirs, objective(ours) / objective(peer) - 1


def deviance(folder, data, loss, alpha=0.0):
    X, y = load_matrix(folder, data)
    y, power = np.maximum(y, 0), POWERS[loss]

    def objective(model):
        half = metrics.mean_tweedie_deviance(y, model.predict(X), power=power) / 2
        return half + alpha * abs(model.coef_).sum()

    options = {"alpha": alpha, "l1_ratio": float(alpha > 0)}
    family = glum.TweedieDistribution(power) if loss == "tweedie" else loss
    peer = glum.GeneralizedLinearRegressor(family=family, link="log", **options)
    tighter = [{"gradient_tol": 10.0**-digits} for digits in (5, 6, 8)]
    return race(LinearRegressor(loss, **options), peer, "glum", X, y, objective, tighter)


def multinomial(folder, data):
    X, y = datasets.load_digits(return_X_y=True) if data == "digits" else load_matrix(folder, data)
    y = y if data == "digits" else np.digitize(y, np.quantile(y, [0.2, 0.4, 0.6, 0.8]))

    def objective(model):
        chances = log_softmax(model.decision_function(X), axis=1)
        return 1e-4 * (model.coef_**2).sum() / 2 - chances[np.arange(len(y)), y].mean()

    peer = linear_model.LogisticRegression(C=1e4 / len(y), solver="newton-cholesky")
    tighter = [{"tol": 10.0**-digits} for digits in (5, 6, 8)]
    return race(LinearClassifier("multinomial"), peer, "newton-cholesky", X, y, objective, tighter)


def lasso(folder, data, cross_validated):
    if isinstance(data, str):
        X, y = load_matrix(folder, data)
    else:
        rng = np.random.default_rng(0)
        X = rng.normal(size=data) + rng.normal(size=(data[0], 1)) / 2
        y = X[:, :10] @ rng.normal(size=10) + rng.normal(size=len(X))
    X, y = (X - X.mean(0)) / X.std(0), y - y.mean()
    ours = LinearRegressorCV(l1_ratio=1.0).fit(X, y)
    if cross_validated:
        seconds, name = timed(lambda: ours.fit(X, y))[0], "LassoCV"
        theirs, peer = timed(lambda: linear_model.LassoCV(alphas=50).fit(X, y))
        path, their_path, alphas = [ours.coef_], [peer.coef_], [peer.alpha_]
        if not np.isclose(ours.alpha_, peer.alpha_):
            path = ours.coef_path_[np.isclose(ours.alphas_, peer.alpha_)]
    else:
        seconds, path = timed(lambda: one_path(ours, X, y))
        theirs, (alphas, their_path, _) = timed(lambda: linear_model.lasso_path(X, y, alphas=50))
        name, their_path = "lasso_path", their_path.T
    mine, others = (
        ((each @ X.T - y) ** 2).mean(axis=1) / 2 + np.multiply(alphas, abs(each).sum(axis=1))
        for each in map(np.array, (path, their_path))
    )
    return seconds, name, theirs, (mine / others).max() - 1


def one_path(model, X, y):
    """Do what `fit` does for its last path: check the input, choose the alphas and follow them."""
    from surestep._core import Ranks
    from surestep.linear_model._fitting.cross_validation import Paths
    from surestep.linear_model._table import Table

    rows, plan = model._inputs(X, y, None, None, Ranks(), True), model._task().plan()
    table = Table.of(rows, plan, model._run(Ranks()))
    return Paths.spanning(table, plan, 50).estimates(table)[:, 0, 1:]


def levels(_, quantile=0.5, rows=100_000, noise="t(2)", zipf=False):
    """One number, and three random factors without their first levels."""
    rng = np.random.default_rng(1)
    chances = 1 / np.arange(1, LEVELS + 1) ** float(zipf)
    codes, x = rng.choice(LEVELS, (3, rows), p=chances / chances.sum()), rng.normal(size=rows)
    y = x + sum(rng.normal(size=LEVELS)[each] for each in codes)
    y += rng.normal(size=rows) if noise == "normal" else rng.standard_t(2, rows)
    dummies = sparse.eye_array(LEVELS, format="csr")[:, 1:]
    X = sparse.hstack([x[:, None], *(dummies[each] for each in codes)], format="csr")
    ours = LinearRegressor("quantile", quantile=quantile) if quantile else LinearRegressor()
    seconds, _ = timed(lambda: ours.set_params(random_state=0).fit(X, y))
    if not quantile:
        frame = pd.DataFrame({"y": y, "x": x} | dict(zip("abc", codes, strict=True)))
        theirs, fit = timed(lambda: pyfixest.feols("y ~ x | a + b + c", frame, vcov="iid"))
        return seconds, "pyfixest", theirs, 2 * ours.objective_ / np.mean(fit.resid() ** 2) - 1
    X = sparse.hstack([np.ones((rows, 1)), X], format="csr")
    with tempfile.NamedTemporaryFile() as file:
        np.r_[y, X.indptr + 1, X.indices + 1, X.data].tofile(file.name)
        script = Path(__file__).with_name("quantreg_sparse.R")
        command = ["Rscript", script, *map(str, (file.name, *X.shape, quantile))]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    theirs, *coefficients = map(float, output.split())
    objective = metrics.mean_pinball_loss(y, X @ coefficients, alpha=quantile)
    return seconds, "quantreg sfn", theirs, ours.objective_ / objective - 1


CASES = {
    f"{data} {loss}{' L1' * bool(alpha)}": partial(deviance, data=data, loss=loss, alpha=alpha)
    for data, loss in [
        *(("randhie", "tweedie"), ("ausauto", "gamma"), ("cps1988", "gamma")),
        *(("california", "gamma"), ("diamonds", "poisson"), ("flights", "tweedie")),
    ]
    for alpha in (0.0, 1e-3)
}
CASES |= {
    f"{data} multinomial": partial(multinomial, data=data)
    for data in ("cps1988", "diamonds", "digits")
}
CASES |= {
    f"{data if isinstance(data, str) else '{:,} x {:,}'.format(*data)} lasso {kind}": partial(
        lasso, data=data, cross_validated=kind == "CV"
    )
    for kind in ("path", "CV")
    for data in ("ausauto", "diamonds", (5000, 200), (2000, 1000), (300, 3000))
}
CASES |= {
    "levels, least squares": partial(levels, quantile=None),
    "levels, median": levels,
    "levels, normal noise": partial(levels, noise="normal"),
    "levels, Zipf": partial(levels, zipf=True),
    "levels, quantile 0.9": partial(levels, quantile=0.9),
    "levels, half the rows": partial(levels, rows=50_000),
}


def main(folder, output="results/linear_families.jsonl", *words):
    warnings.simplefilter("ignore")
    path = Path(output)
    path.parent.mkdir(exist_ok=True)
    path.touch()
    results = dict(map(json.loads, path.read_text().splitlines()))
    print("| problem | surestep, ms | peer | its ms | ratio | objective / peer's - 1 |")
    print("|---|--:|---|--:|--:|--:|")
    for name, case in CASES.items():
        if words and not any(word in name for word in words):
            continue
        if name not in results:
            results[name] = case(Path(folder))
            with path.open("a") as file:
                print(json.dumps([name, results[name]]), file=file)
        ours, peer, theirs, excess = results[name]
        times = f"{1e3 * ours:,.0f} | {peer} | {1e3 * theirs:,.0f} | {theirs / ours:.1f}"
        print(f"| {name} | {times} | {excess:.0e} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

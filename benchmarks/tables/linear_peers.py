"""Other solvers, set to the same objective. Each maps a tolerance to (seconds, w, intercept)."""

import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import skglm
import statsmodels.api as sm
from scipy import sparse
from sklearn import linear_model, svm


def timed(fit):
    """Return the median CPU time of up to five calls, and the last result."""
    seconds = []
    while len(seconds) < 5 and sum(seconds) < 3:
        started = time.process_time()
        result = fit()
        seconds.append(time.process_time() - started)
    return statistics.median(seconds), result


def run_estimator(problem, estimator, tol=None, X=None):
    if tol is not None and "tol" in estimator.get_params():
        estimator.set_params(tol=tol)
    seconds, _ = timed(lambda: estimator.fit(problem.X if X is None else X, problem.y))
    return seconds, estimator.coef_, estimator.intercept_


def run_quantreg(problem, method, tol):
    with tempfile.NamedTemporaryFile() as file:
        for column in (problem.y, *problem.X.T):
            column.astype(float).tofile(file)
        file.flush()
        script = Path(__file__).with_name("quantreg.R")
        arguments = file.name, len(problem.y), method, problem.quantile, problem.alpha, tol
        command = ["Rscript", script, *map(str, arguments)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds, intercept, *coefficients = map(float, output.split())
    return seconds, coefficients, intercept


def run_statsmodels(problem, tol):
    X = sm.add_constant(problem.X, has_constant="add")
    seconds, fit = timed(lambda: sm.QuantReg(problem.y, X).fit(problem.quantile, p_tol=tol))
    return seconds, fit.params[1:], fit.params[0]


def peers_of(problem):
    """Return the peers that can state this problem, by name."""
    alpha, ratio = problem.alpha, problem.l1_ratio
    C = 1 / (alpha * len(problem.y)) if alpha else np.inf
    run = partial(partial, run_estimator, problem)
    sgd = {"alpha": alpha, "l1_ratio": ratio, "penalty": "elasticnet", "random_state": 0}
    # Coordinate descent wants its columns contiguous, and gets them for free.
    by_column = problem.X.tocsc() if sparse.issparse(problem.X) else np.asfortranarray(problem.X)
    peers = {}
    if problem.loss == "quantile":
        for method in ("lasso",) if alpha else ("fn", "pfn"):
            peers[f"quantreg {method}"] = partial(run_quantreg, problem, method)
        if not alpha:
            peers["statsmodels"] = partial(run_statsmodels, problem)
        exact = linear_model.QuantileRegressor(quantile=problem.quantile, alpha=alpha)
        peers["QuantileRegressor"] = run(exact)
        if problem.quantile == 0.5:
            options = sgd | {"alpha": 2 * alpha, "epsilon": 0}
            peers["SGD"] = run(linear_model.SGDRegressor("epsilon_insensitive", **options))
    elif problem.loss == "squared_error":
        peers["SGD"] = run(linear_model.SGDRegressor(**sgd))
        if alpha:
            peers["ElasticNet"] = run(linear_model.ElasticNet(alpha, l1_ratio=ratio), X=by_column)
            peers["skglm"] = run(skglm.ElasticNet(alpha, l1_ratio=ratio), X=by_column)
        else:
            peers["LinearRegression"] = run(linear_model.LinearRegression())
    else:
        peers["SGD"] = run(linear_model.SGDClassifier(problem.loss, **sgd))
    # liblinear penalizes the intercept, less so the more it is scaled.
    if problem.loss == "hinge":
        for scale in (1, 10):
            machine = svm.LinearSVC(C=C, loss="hinge", intercept_scaling=scale, max_iter=10**6)
            peers[f"LinearSVC ({scale})"] = run(machine)
    if problem.loss == "log_loss":
        logistic = partial(linear_model.LogisticRegression, C=C, l1_ratio=ratio, max_iter=10**4)
        solvers = ["liblinear", "saga"] if ratio else ["liblinear", "lbfgs", "newton-cg"]
        if not ratio and problem.X.shape[1] < 1000:
            solvers.append("newton-cholesky")
        for solver in solvers:
            estimator = logistic(solver=solver, intercept_scaling=10)
            peers[f"LogisticRegression {solver}"] = run(estimator)
        estimator = skglm.SparseLogisticRegression(alpha, l1_ratio=ratio)
        peers["skglm"] = run(estimator, X=by_column)
    return peers

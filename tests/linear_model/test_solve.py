"""The solvers as the table's path calls them."""

import subprocess
import sys

import numpy as np
import pytest

from surestep._passes import Chunks, Rows
from surestep.linear_model import LinearClassifier, LinearRegressor, LinearRegressorCV
from surestep.linear_model._fit import solve
from surestep.linear_model._task import Task


def chunks(X, y, length=150, **parts):
    rows = Rows(X, np.asarray(y, float), np.arange(len(y)), **parts)
    return Chunks.of([rows.take(slice(k, k + length)) for k in range(0, len(y) + length, length)])


def estimates_of(estimator):
    return np.c_[np.atleast_1d(estimator.intercept_), np.atleast_2d(estimator.coef_)]


def test_least_squares_has_every_digit(table):
    X, y = table
    solution = solve(chunks(X, y), Task("squared_error", 6))
    assert solution.status == "converged"
    exact = np.linalg.lstsq(np.c_[np.ones(400), X], y)[0]
    np.testing.assert_allclose(solution.estimates[0], exact, rtol=1e-9)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (Task("quantile", 6, [0.2, 0.8]), {"quantile": [0.2, 0.8]}),
        (Task("huber", 6), {"epsilon": "auto"}),
        (Task("epsilon_insensitive", 6, positive=True), {"positive": True}),
        (Task("squared_error", 6, alpha=0.5, l1_ratio=0.5), {"alpha": 0.5, "l1_ratio": 0.5}),
    ],
)
def test_it_agrees_with_the_estimator(table, task, options):
    solution = solve(chunks(*table), task)
    estimator = LinearRegressor(task.loss, tol=None, **options).fit(*table)
    assert solution.status == "converged"
    np.testing.assert_allclose(solution.objectives, estimator.objective_, rtol=1e-6)
    np.testing.assert_allclose(solution.estimates, estimates_of(estimator), rtol=1e-3, atol=1e-6)
    assert task.loss != "huber" or solution.task.epsilon == pytest.approx(estimator.epsilon_)


@pytest.mark.parametrize("loss", ["log_loss", "multinomial"])
def test_three_classes(table, loss):
    X, y = table
    codes = np.digitize(y + np.random.default_rng(1).normal(0, 5, 400), [2, 7])
    solution = solve(chunks(X, codes), Task(loss, 6, n_classes=3))
    expected = estimates_of(LinearClassifier(loss, alpha=0, tol=None).fit(X, codes))
    expected -= expected[0] * (loss == "multinomial")
    np.testing.assert_allclose(solution.estimates, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("loss", "expected"), [("squared_error", 22), ("quantile", 3), ("poisson", np.log(22))]
)
def test_no_terms_at_all(loss, expected):
    solution = solve(chunks(np.empty((5, 0)), [1, 2, 3, 4, 100]), Task(loss, 0))
    assert solution.estimates.tolist() == [[pytest.approx(expected)]]


def test_theta_is_estimated_with_no_terms():
    solution = solve(chunks(np.empty((5, 0)), [1, 2, 3, 4, 100]), Task("negative_binomial", 0))
    assert solution.estimates.tolist() == [[pytest.approx(np.log(22))]]
    assert solution.task.theta < 1


def test_separation_is_a_status_that_names_its_term(table):
    X = table[0]
    rare = np.arange(400) < 4
    labels = (np.random.default_rng(0).random(400) < 0.5) & ~rare
    solution = solve(chunks(np.c_[X, rare], labels), Task("log_loss", 7, n_classes=2))
    assert (solution.status, list(solution.at_fault)) == ("separated", [6])


def test_the_papers_solvers_stop_near_the_optimum():
    X = np.random.default_rng(0).normal(size=(400, 2))
    y = X @ [1, -1] + np.random.default_rng(1).normal(size=400)
    near, best = (
        solve(chunks(X, y), Task("absolute_error", 2, solver=solver, max_iter=30))
        for solver in ("ima_sps_safe", "auto")
    )
    assert near.status == "max_iter"
    assert 1 < near.objectives[0] / best.objectives[0] < 1.05


def test_cross_validation_keeps_clusters_whole():
    """Copies of a row in other folds make it pay to fit the noise."""
    rng = np.random.default_rng(0)
    X, y, cluster = rng.normal(size=(40, 30)), rng.normal(size=40), np.arange(400) % 40
    task = Task("squared_error", 30, alpha="cv", l1_ratio=1.0)
    apart, whole = (
        solve(chunks(X[cluster], y[cluster], clusters=clusters), task)
        for clusters in ((), (cluster,))
    )
    assert whole.task.alpha > 20 * apart.task.alpha
    grid = LinearRegressorCV(l1_ratio=1.0).fit(X[cluster], y[cluster]).alphas_
    assert abs(grid / whole.task.alpha - 1).min() < 1e-9


def test_a_small_fit_imports_nothing_heavy():
    program = """
import sys, numpy as np
from surestep._passes import Chunks, Rows
from surestep.linear_model._fit import solve, Task
rows = Rows(np.arange(6.0)[:, None], np.array([0.0, 1, 0, 1, 1, 0]), np.arange(6))
for loss in ("squared_error", "poisson", "log_loss"):
    assert solve(Chunks.of([rows]), Task(loss, 1)).status == "converged"
print(*{"sklearn", "numba", "scipy.stats", "scipy.optimize"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []

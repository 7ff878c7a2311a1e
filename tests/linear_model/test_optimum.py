"""The default solver against other solvers, and on the tables that break stochastic ones."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog, lsq_linear, minimize
from sklearn.linear_model import ElasticNet, LogisticRegression, QuantileRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.svm import SVC, SVR, LinearSVC

from surestep.linear_model import LinearClassifier, LinearRegressor


def assert_certified(model, optimum):
    """The objective is the optimum's, and the reported gap is a true bound."""
    assert model.status_ == "converged"
    assert -1e-7 <= model.objective_ / optimum - 1 <= model.gap_ + 1e-8 <= model.tol + 1e-8


def standardized(X):
    return (X - X.mean(0)) / X.std(0)


@pytest.mark.parametrize("tol", [1e-4, 1e-7])
@pytest.mark.parametrize(("quantile", "alpha"), [(0.5, 0), (0.95, 0), (0.1, 0.05)])
def test_quantile_matches_a_linear_program(table, quantile, alpha, tol):
    X, y = table

    def objective(model):
        loss = mean_pinball_loss(y, model.predict(X), alpha=quantile)
        return loss + alpha * abs(model.coef_).sum()

    model = LinearRegressor("quantile", quantile=quantile, alpha=alpha, tol=tol)
    model.set_params(l1_ratio=float(alpha > 0), random_state=0).fit(X, y)
    assert model.objective_ == pytest.approx(objective(model), rel=1e-12)
    assert_certified(model, objective(QuantileRegressor(quantile=quantile, alpha=alpha).fit(X, y)))


@pytest.mark.parametrize("l1_ratio", [1.0, 0.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_elastic_net_matches_coordinate_descent_and_its_zeros(table, l1_ratio, fit_intercept):
    options = {"alpha": 0.5, "l1_ratio": l1_ratio, "fit_intercept": fit_intercept, "tol": 1e-12}
    ours = LinearRegressor(**options, random_state=0).fit(*table)
    theirs = ElasticNet(**options).fit(*table)
    np.testing.assert_allclose(ours.predict(table[0]), theirs.predict(table[0]), atol=1e-4)
    assert (theirs.coef_ == 0).any()
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


def test_bounded_least_squares(table):
    X, y = table
    lower, upper = [0, 0, -1, 0.6, -np.inf, -2], [1, np.inf, 1, 0.6001, np.inf, 0]
    model = LinearRegressor(bounds=(lower, upper), tol=1e-8, random_state=0).fit(X, y)
    bounds = [*lower, -np.inf], [*upper, np.inf]
    reference = lsq_linear(np.c_[X, np.ones(len(y))], y, bounds, method="bvls")
    assert_certified(model, reference.cost / len(y))
    assert (model.coef_[0], model.coef_[1], model.coef_[5]) == (1, 0, -2)


def test_nonnegative_median_regression(table):
    X, y = table
    n, d = X.shape
    reference = linprog(
        np.r_[np.zeros(d + 1), np.ones(2 * n) / n],
        A_eq=np.c_[X, np.ones(n), np.eye(n), -np.eye(n)],
        b_eq=y,
        bounds=[(0, None)] * d + [(None, None)] + [(0, None)] * 2 * n,
    )
    model = LinearRegressor("absolute_error", positive=True, random_state=0).fit(X, y)
    assert_certified(model, reference.fun)
    assert model.coef_.min() == 0


@pytest.mark.parametrize(
    ("loss", "formula"),
    [
        ("huber", lambda r: np.where(r < 1, r**2 / 2, r - 0.5)),
        ("squared_epsilon_insensitive", lambda r: np.maximum(r - 1, 0) ** 2),
    ],
)
def test_smooth_losses_match_bfgs(table, loss, formula):
    X, y = table
    Z = np.c_[standardized(X), np.ones(len(y))]
    reference = minimize(lambda w: formula(abs(y - Z @ w)).mean(), np.zeros(7), jac="3-point")
    assert_certified(LinearRegressor(loss, epsilon=1, random_state=0).fit(X, y), reference.fun)


def test_insensitive_loss_matches_libsvm(table):
    X, y = standardized(table[0]), table[1]
    ours = LinearRegressor("epsilon_insensitive", epsilon=0.5, alpha=0.01, tol=1e-9).fit(X, y)
    theirs = SVR(kernel="linear", epsilon=0.5, C=1 / (0.01 * len(y)), tol=1e-8).fit(X, y)
    np.testing.assert_allclose(ours.coef_, theirs.coef_[0], atol=1e-3)


@pytest.mark.parametrize(
    ("loss", "peer"),
    [
        ("log_loss", LogisticRegression(solver="newton-cholesky")),
        ("hinge", SVC(kernel="linear")),
        ("squared_hinge", LinearSVC(intercept_scaling=1e3, dual=False)),
    ],
)
def test_classifiers_match_their_peers(labelled, loss, peer):
    X, y = standardized(labelled[0]), labelled[1]
    ours = LinearClassifier(loss, alpha=0.01, tol=1e-9, random_state=0).fit(X, y)
    peer.set_params(C=1 / (0.01 * len(y)), tol=1e-9).fit(X, y)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-3)


def test_a_rare_category_gets_its_own_median():
    rng = np.random.default_rng(0)
    category = np.r_[np.full(5, 2), rng.integers(2, size=20_000)]
    y = np.array([10.0, 20.0, 5000.0])[category] + rng.lognormal(size=len(category))
    # All three dummies and an intercept: the columns are dependent, too.
    model = LinearRegressor("absolute_error", tol=1e-8, random_state=0).fit(np.eye(3)[category], y)
    medians = [np.median(y[category == k]) for k in range(3)]
    np.testing.assert_allclose(model.predict(np.eye(3)), medians, atol=2e-3)


@pytest.mark.parametrize("size", [1e4, 1e9, 1e14, 3e38])
def test_an_outlying_target_does_not_loosen_the_fit(table, size):
    X, y = table
    fits = [
        LinearRegressor("absolute_error", random_state=0).fit(X, np.r_[outlier, y[1:]])
        for outlier in (100.0, size)
    ]
    errors = [abs(fit.predict(X) - y)[1:].mean() for fit in fits]
    assert errors[1] == pytest.approx(errors[0], rel=3e-4)


@pytest.mark.parametrize(("offset", "scale"), [(1.7e9, 1.0), (0.0, 1e-8), (0.0, 1e12)])
def test_units_do_not_matter(table, offset, scale):
    X, y = table
    model = LinearRegressor("quantile", quantile=0.9, tol=1e-6, random_state=0)
    objective = model.fit(X, y).objective_
    model.fit(X * scale + offset, y * scale + offset)
    assert model.objective_ / scale == pytest.approx(objective, rel=1e-4)


def test_tall_table_where_rows_settle():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 2))
    y = X[:, 0] + rng.lognormal(0, 2, 3000)
    predictions = QuantileRegressor(quantile=0.9, alpha=0).fit(X, y).predict(X)
    model = LinearRegressor("quantile", quantile=0.9, tol=1e-6, random_state=0).fit(X, y)
    assert_certified(model, mean_pinball_loss(y, predictions, alpha=0.9))


@pytest.mark.parametrize("alpha", [0.0, 1e-3])
def test_wider_than_the_direct_solver(alpha):
    rng = np.random.default_rng(0)
    category = rng.integers(2500, size=10_000)
    X = sparse.csr_array((np.ones(10_000), category, np.arange(10_001)))
    y = rng.normal(size=2500)[category] + rng.normal(size=10_000)
    model = LinearRegressor(alpha=alpha, fit_intercept=False, random_state=0).fit(X, y)
    w = np.bincount(category, y) / np.maximum(np.bincount(category) + alpha * len(y), 1e-9)
    assert_certified(model, np.mean((y - w[category]) ** 2) / 2 + alpha * w @ w / 2)


@pytest.mark.parametrize("widest_factor", [0, 6000], ids=["iterative", "factored when slow"])
def test_a_quantile_of_many_levels_needs_few_steps(monkeypatch, widest_factor):
    monkeypatch.setattr("surestep.linear_model._newton.hessian.DIRECT_WIDTH", 100)
    monkeypatch.setattr("surestep.linear_model._newton.hessian._HEAD_WIDTH", 20)
    monkeypatch.setattr("surestep.linear_model._newton.hessian._WIDEST_FACTOR", widest_factor)
    rng = np.random.default_rng(0)
    X = sparse.hstack(
        [sparse.eye_array(60, format="csr")[k] for k in rng.integers(60, size=(3, 2000))]
    )
    y = X @ rng.normal(size=180) + rng.normal(size=2000)
    model = LinearRegressor("quantile", quantile=0.9, random_state=0).fit(X, y)
    # By duality, the least pinball loss is the most that slopes which cancel can earn.
    assert_certified(
        model, -linprog(-y / 2000, A_eq=X.T, b_eq=np.zeros(180), bounds=(-0.1, 0.9)).fun
    )
    assert model.history_[-1].newton_steps < 20


def test_a_hinge_on_rows_of_very_different_lengths_needs_only_epochs():
    rng = np.random.default_rng(0)
    X = sparse.random_array((1500, 2500), density=0.01, format="csr", random_state=rng)
    X = sparse.diags_array(rng.lognormal(1, 1, 1500)) @ X
    y = X[:, :50].sum(axis=1) > 2
    model = LinearClassifier("hinge", alpha=1e-3, fit_intercept=False, random_state=0).fit(X, y)
    peer = LinearSVC(loss="hinge", C=1 / 1.5, fit_intercept=False, tol=1e-9, max_iter=10**6)
    w = peer.fit(X.toarray(), y).coef_[0]
    assert_certified(model, np.maximum(1 - (2 * y - 1) * (X @ w), 0).mean() + 1e-3 * w @ w / 2)
    assert model.history_[-1].newton_steps == 0


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber"])
def test_an_exact_fit_and_a_constant_target_converge(table, loss):
    X = table[0]
    for y in (X[:, 0] - 2 * X[:, 3] + 1, np.full(len(X), 7.0)):
        model = LinearRegressor(loss, random_state=0).fit(X, y)
        np.testing.assert_allclose(model.predict(X), y, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "huber", "absolute_error"])
@pytest.mark.parametrize(
    "repeat",
    [lambda t: t + 1.7e9, lambda t: t / 360 + 273.15, lambda t: (t + 1e5) * 0.3 / (t + 1e5)],
    ids=["timestamp", "kelvin", "constant"],
)
def test_a_column_that_adds_only_rounding_error_changes_nothing(loss, repeat):
    for seed in range(8):
        t, noise = np.random.default_rng(seed).normal(size=(2, 50))
        X, y = np.c_[3600 * t, repeat(3600 * t)], t + noise
        both, alone = (LinearRegressor(loss, random_state=0).fit(M, y) for M in (X, X[:, :1]))
        assert_certified(both, alone.objective_)
        np.testing.assert_allclose(both.predict(X), alone.predict(X[:, :1]), atol=1e-3)


def test_a_model_that_float32_cannot_hold_is_kept_in_float64():
    t, noise = np.random.default_rng(0).normal(size=(2, 50))
    X, y = np.c_[10 * t, 10 * t + 273.15].astype(np.float32), t + noise
    model = LinearRegressor(random_state=0).fit(X, y)
    assert model.coef_.dtype == np.float64
    assert model.objective_ == pytest.approx(np.mean((model.predict(X) - y) ** 2) / 2)
    squares = np.linalg.lstsq(np.c_[X, np.ones(50)], y)[1][0]
    assert_certified(model, squares / 100)


@pytest.mark.parametrize("loss", ["log_loss", "hinge", "squared_hinge"])
@pytest.mark.parametrize("size", [1e9, 1e12, 1e15, -1e15])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_a_huge_cell_does_not_hide_its_column(loss, size, layout):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = np.sign(X @ [3, 2, 1] + rng.normal(size=500))
    objectives = []
    for cell in (np.sign(size) * 1e6, size):
        X[0, 0] = y[0] * cell
        objectives.append(LinearClassifier(loss, random_state=0).fit(layout(X), y).objective_)
    assert objectives[1] == pytest.approx(objectives[0], rel=1e-4)

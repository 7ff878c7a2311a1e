"""Log links, offsets, the multinomial loss and Huber's estimated threshold."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog, minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.metrics import log_loss, mean_tweedie_deviance

from surestep.linear_model import LinearClassifier, LinearRegressor

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def claims(rng):
    """Return three columns, the logarithms of exposures, and counts."""
    X, offset = rng.normal(size=(400, 3)), np.log(rng.uniform(0.1, 5, 400))
    return X, offset, 1.0 * rng.poisson(np.exp(X @ [0.5, -0.3, 0] + offset))


@pytest.fixture
def classes(rng):
    X = rng.normal(size=(300, 4))
    return X, (X @ rng.normal(size=(4, 3)) + rng.gumbel(size=(300, 3))).argmax(axis=1)


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_log_links_match_scikit_learn(claims, rng, loss, alpha):
    (X, offset, y), power, weights = claims, POWERS[loss], rng.lognormal(size=400)
    y = y + (loss == "gamma")
    ours = LinearRegressor(loss, alpha=alpha, tol=1e-9).fit(X, y, weights, offset=offset)
    # An offset is the same as a target for each unit of exposure, with other weights.
    exposed = weights * np.exp((2 - power) * offset)
    theirs = TweedieRegressor(power=power, link="log", solver="newton-cholesky", tol=1e-12)
    theirs.set_params(alpha=alpha * weights.sum() / exposed.sum())
    theirs.fit(X, y / np.exp(offset), exposed)
    means = ours.predict(X, offset=offset)
    np.testing.assert_allclose(means, theirs.predict(X) * np.exp(offset), rtol=1e-4)
    deviance = mean_tweedie_deviance(y, means, sample_weight=weights, power=power)
    assert ours.objective_ == pytest.approx(deviance / 2 + alpha / 2 * ours.coef_ @ ours.coef_)


def test_a_bounded_poisson_lasso_meets_its_optimality_conditions(claims):
    X, offset, y = claims
    model = LinearRegressor("poisson", alpha=0.2, l1_ratio=1, bounds=(None, 0.2), tol=1e-9)
    gradient = X.T @ (model.fit(X, y, offset=offset).predict(X, offset=offset) - y) / 400
    assert (model.coef_[0], model.coef_[2]) == (0.2, 0)
    assert gradient[0] < -0.2 < gradient[2] < 0.2 == pytest.approx(gradient[1], rel=1e-3)


@pytest.mark.parametrize("loss", POWERS)
@pytest.mark.parametrize("size", [1e-30, 7.0, 1e30])
def test_a_log_link_fits_exact_and_constant_targets_of_any_size(claims, loss, size):
    X = claims[0]
    for y in (size * np.exp(X[:, 0]), np.full(400, size)):
        np.testing.assert_allclose(LinearRegressor(loss).fit(X, y).predict(X), y, rtol=1e-6)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
def test_a_level_whose_counts_are_all_zero_is_named(claims, loss):
    X, _, y = claims
    frame = pd.DataFrame({"x": X[:, 0], "rare": 1.0 * (np.arange(400) < 5)})
    y = y * (1 - frame.rare)
    with pytest.warns(ConvergenceWarning, match="no optimum.*zeros.* by column 'rare'"):
        assert LinearRegressor(loss).fit(frame, y).status_ == "separated"
    assert LinearRegressor(loss, alpha=1e-3).fit(frame, y).status_ == "converged"
    with pytest.raises(ValueError, match="Every target is 0"):
        LinearRegressor(loss, alpha=1e-3).fit(frame, 0 * y)


@pytest.mark.parametrize("loss", ["poisson", "multinomial"])
def test_having_no_optimum_agrees_with_a_linear_program(rng, loss):
    found = []
    for _ in range(60):
        X = rng.integers(-1, 2, size=(30, 4)) * (rng.random((30, 4)) < 0.35)
        rows = np.c_[X, np.ones(30)]
        if loss == "poisson":
            model, y = LinearRegressor(loss), np.r_[1, rng.poisson(0.2, 29)]
            gains = np.r_[-rows, rows[y > 0]]
        else:
            model, y = LinearClassifier(loss, alpha=0), rng.permutation(30) % 3
            leads = np.eye(3)[y, None] - np.eye(3)
            gains = np.einsum("ikc,ij->ikcj", leads, rows).reshape(90, -1)
        gain = -linprog(-gains.sum(axis=0), -gains, np.zeros(len(gains)), bounds=(-1, 1)).fun
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found.append(model.set_params(random_state=0).fit(X, y).status_)
        assert found[-1] == ("separated" if gain > 1e-6 else "converged")
    assert 5 < found.count("separated") < 55


def test_a_stream_of_counts_nears_the_fit(claims, rng):
    (X, offset, y), stream = claims, LinearRegressor("poisson", random_state=0)
    stream.partial_fit(X[y == 0][:3], [0, 0, 0])
    for batch in rng.integers(400, size=(60, 100)):
        stream.partial_fit(X[batch], y[batch], offset=offset[batch])
    model = LinearRegressor("poisson").fit(X, y, offset=offset)
    assert [*stream.coef_, stream.intercept_] == pytest.approx(
        [*model.coef_, model.intercept_], abs=0.05
    )


def test_an_offset_moves_each_quantile(table, rng):
    (X, y), offset = table, 10 * rng.normal(size=(400, 2))
    model = LinearRegressor("quantile", quantile=[0.2, 0.7], random_state=0)
    below = y[:, None] < model.fit(X, y, offset=offset).predict(X, offset=offset)
    assert below.mean(axis=0) == pytest.approx([0.2, 0.7], abs=0.02)


@pytest.mark.parametrize("solver", ["auto", "ima_sps_safe"])
@pytest.mark.filterwarnings("ignore:Not converged.* reaches only a neighbourhood")
def test_a_logistic_offset_matches_bfgs(claims, rng, solver):
    X, offset, _ = claims
    y = rng.random(400) < expit(X[:, 0] + 2 * offset)
    best = minimize(lambda w: log_loss(y, expit(X @ w[1:] + w[0] + 2 * offset)), np.zeros(4)).fun
    model = LinearClassifier(alpha=0, solver=solver, random_state=0).fit(X, y, offset=2 * offset)
    loss = log_loss(y, model.predict_proba(X, offset=2 * offset))
    assert model.objective_ == pytest.approx(loss)
    assert loss == pytest.approx(best, rel=1e-4 if solver == "auto" else 0.02)


@pytest.mark.parametrize(
    ("offset", "message"),
    [([0, 0], "shape"), ([0, -np.inf, 0], "row 1 .* has -inf"), (np.zeros((3, 2)), "shape")],
)
def test_a_bad_offset_is_refused(offset, message):
    X, y = [[0], [1], [2]], [1, 2, 3]
    with pytest.raises(ValueError, match=message):
        LinearRegressor("poisson").fit(X, y, offset=offset)
    with pytest.raises(ValueError, match=message):
        LinearRegressor().fit(X, y).predict(X, offset=offset)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("alpha", "l1_ratio"), [(0, 0), (0.05, 0), (0.05, 0.7)])
def test_multinomial_matches_scikit_learn(classes, rng, layout, alpha, l1_ratio):
    pytest.importorskip("sklearn", "1.8")  # Before that, its options had other meanings.
    (X, y), weights = classes, rng.integers(3, size=300)
    ours = LinearClassifier("multinomial", alpha=alpha, l1_ratio=l1_ratio, tol=1e-9)
    ours.fit(layout(X), y, weights)
    theirs = LogisticRegression(C=1 / (alpha * weights.sum()) if alpha else np.inf, tol=1e-10)
    theirs.set_params(l1_ratio=l1_ratio, solver="saga" if l1_ratio else "newton-cg", max_iter=9999)
    theirs.fit(X, y, weights)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-3)
    np.testing.assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


def test_a_multinomial_offset_stands_in_for_a_column(classes):
    X, y = classes
    whole = LinearClassifier("multinomial", alpha=0, tol=1e-9).fit(X, y)
    offset = X[:, :1] * whole.coef_[:, 0]
    rest = clone(whole).fit(X[:, 1:], y, offset=offset)
    np.testing.assert_allclose(rest.coef_, whole.coef_[:, 1:], atol=1e-3)
    assert rest.score(X[:, 1:], y, offset=offset) == whole.score(X, y)
    with pytest.raises(ValueError, match="a column for each class"):
        rest.fit(X, y, offset=offset[:, 0])


def test_multinomial_on_a_timestamp_and_on_two_classes(classes):
    X, y = classes
    model = LinearClassifier("multinomial", alpha=1e-12, random_state=0)
    plain = clone(model).fit(X, y).objective_
    assert model.fit(X * [1e15, 1, 1, 1] + [1.7e18, 0, 0, 0], y).objective_ == pytest.approx(
        plain, rel=1e-4
    )
    binary = clone(model).set_params(loss="log_loss").fit(X, y == 0)
    np.testing.assert_array_equal(model.fit(X, y == 0).coef_, binary.coef_)


def test_a_class_without_weight_gets_no_chance(classes):
    X, y = classes
    model = LinearClassifier("multinomial").fit(X, y, y > 0)
    assert model.predict_proba(X)[y > 0, 0].mean() < 1e-4


def reweighted_least_squares(X, y):
    """Huber's regression as the textbooks iterate it."""
    rows, weights = np.c_[X, np.ones(len(y))], np.ones(len(y))
    for _ in range(100):
        fitted = rows @ np.linalg.lstsq(rows * weights[:, None] ** 0.5, y * weights**0.5)[0]
        threshold = 1.345 * np.median(abs(y - fitted)) / 0.6745
        weights = np.minimum(1, threshold / abs(y - fitted))
    return fitted, threshold


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_hubers_threshold_is_estimated_in_any_unit(table, unit):
    X, y = table
    fitted, threshold = reweighted_least_squares(X, y)
    model = LinearRegressor("huber", epsilon="auto", random_state=0).fit(X, unit * y)
    assert model.epsilon_ / unit == pytest.approx(threshold, rel=5e-3)
    np.testing.assert_allclose(model.predict(X) / unit, fitted, atol=0.02)


def test_hubers_threshold_when_most_rows_fit_exactly():
    x = np.arange(50.0)
    model = LinearRegressor("huber", epsilon="auto").fit(x[:, None], 2 * x + 100 * (x % 5 == 0))
    assert (model.coef_[0], model.intercept_) == pytest.approx((2, 0), abs=1e-3)
    assert not hasattr(model, "partial_fit")

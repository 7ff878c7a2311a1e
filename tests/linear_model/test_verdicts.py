"""What a fit says when its columns are awkward or its problem has no optimum."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from surestep.linear_model import LinearClassifier, LinearRegressor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def overlapping(rng):
    """Return three named columns, and labels that they do not separate."""
    X = pd.DataFrame(rng.normal(size=(200, 3)), columns=["a", "b", "c"])
    return X, (X.a + rng.logistic(size=200) > 0).to_numpy(copy=True)


def unpenalized(loss="log_loss", **options):
    return LinearClassifier(loss, alpha=0, random_state=0, **options)


def least_squares(X, y):
    return np.mean((X @ np.linalg.lstsq(X, y)[0] - y) ** 2) / 2


@pytest.mark.parametrize("degree", [2, 3, 4])
def test_powers_of_the_year_are_solved(rng, degree):
    year = rng.integers(1990, 2021, 300).astype(float)
    t = (year - 2005) / 15
    y = t**degree + 0.1 * rng.normal(size=300)
    model = LinearRegressor(random_state=0).fit(np.vander(year, degree + 1)[:, :-1], y)
    assert model.objective_ == pytest.approx(least_squares(np.vander(t, degree + 1), y), rel=1e-4)


@pytest.mark.parametrize("difference", [1e-5, 1e-10])
def test_a_wide_table_uses_the_difference_between_near_duplicates(rng, difference):
    category, (t, z, noise) = np.arange(6300) % 2100, rng.normal(size=(3, 6300))
    dummies = sparse.csr_array((np.ones(6300), category, np.arange(6301)))
    X = sparse.hstack([dummies, np.c_[t, t + difference * z]], format="csr")
    model = LinearRegressor(random_state=0).fit(X, z + noise)
    t, z, y = (each - (dummies.T @ each / 3)[category] for each in (t, z, z + noise))
    assert model.objective_ == pytest.approx(least_squares(np.c_[t, z], y), rel=1e-4)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_exactly_dependent_columns_converge(rng, layout, dtype):
    dummies, x = np.eye(4)[rng.integers(4, size=200)], rng.integers(100, size=200)
    X, y = np.c_[dummies, x, x, 2 * x + 1], dummies[:, 0] + x / 50 + rng.normal(size=200)
    model = LinearRegressor(random_state=0).fit(layout(X.astype(dtype)), y)
    assert model.objective_ == pytest.approx(least_squares(X, y), rel=1e-4)
    assert model.coef_.dtype == dtype
    assert unpenalized().fit(layout(X.astype(dtype)), y > 1).status_ == "converged"


def test_a_model_that_no_type_can_hold_names_its_column_and_reports_its_real_loss(rng):
    steps, near = np.arange(50.0), rng.normal(size=50)
    X, y = pd.DataFrame({"near": near, "far": 1e15 + steps}), near + steps / 10
    y += rng.normal(size=50) / 100
    with pytest.warns(ConvergenceWarning, match=r"fit of column 'far'; centre"):
        model = LinearRegressor(random_state=0).fit(X, y)
    assert (model.status_, model.gap_ > model.tol) == ("imprecise", True)
    assert model.objective_ == pytest.approx(np.mean((model.predict(X) - y) ** 2) / 2)


def test_powers_beyond_double_precision_are_named(rng):
    year, other, noise = rng.uniform(1990, 2020, 300), *rng.normal(size=(2, 300))
    X = pd.DataFrame({"other": other} | {f"year^{k}": year**k for k in range(1, 9)})
    with pytest.warns(ConvergenceWarning, match="rounding.*columns 'year"):
        model = LinearRegressor(random_state=0).fit(X, np.sin(year / 2) + other + noise / 10)
    assert model.status_ == "imprecise"
    assert "'other'" not in model.message_


@pytest.mark.parametrize(
    ("labels", "named"),
    [
        (lambda X, y: X.b > 0.3, "column 'b',"),
        (lambda X, y: X.a + X.c > 0, "columns '[ac]', '[ac]',"),
        (lambda X, y: y | (X.rare > 0), "column 'rare',"),
        (lambda X, y: np.where(X.rare > 0, 2, y), "'rare'"),
    ],
    ids=["complete", "by a sum", "quasi-complete", "one class of three"],
)
def test_separation_is_named(overlapping, labels, named):
    X, y = overlapping
    X["rare"] = 1.0 * (X.index < 12)
    with pytest.warns(ConvergenceWarning, match=f"separated by .*{named}"):
        assert unpenalized().fit(X, labels(X, y)).status_ == "separated"
    assert LinearClassifier(random_state=0).fit(X, labels(X, y)).status_ == "converged"


def test_a_pure_baseline_is_separated_by_the_other_dummies(overlapping):
    (X, y), category = overlapping, np.arange(200) % 3
    matrix = sparse.csr_array(np.c_[X, np.eye(3)[category, 1:]])
    with pytest.warns(ConvergenceWarning, match="separated by columns [34], [34],"):
        unpenalized().fit(matrix, y | (category == 0))


@pytest.mark.parametrize(
    "model",
    [unpenalized("hinge"), unpenalized("squared_hinge"), unpenalized(bounds=(-5, 5))],
    ids=["hinge", "squared hinge", "bounds"],
)
def test_separated_classes_may_still_have_an_optimum(overlapping, model):
    X, _ = overlapping
    assert model.fit(X, X.b > 0).status_ == "converged"


def test_separation_agrees_with_a_linear_program(rng):
    found = []
    for _ in range(100):
        X = rng.integers(-1, 2, size=(24, 5)) * (rng.random((24, 5)) < 0.4)
        y = np.where(X[:, 0] + rng.logistic(size=24) > 0, 1, -1)
        margins = y[:, None] * np.c_[X, np.ones(24)]
        gain = -linprog(-margins.sum(axis=0), -margins, np.zeros(24), bounds=(-1, 1)).fun
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found.append(unpenalized().fit(X, y).status_)
        assert found[-1] == ("separated" if gain > 1e-6 else "converged")
    assert 20 < found.count("separated") < 80


@pytest.mark.parametrize("constant", [0.0, 0.1, 1.7e9])
@pytest.mark.parametrize("scale", [1.0, 1e-9])
@pytest.mark.parametrize(
    "model",
    [LinearRegressor(), LinearRegressor("absolute_error", alpha=1e-4), unpenalized()],
    ids=["squares", "penalized median", "logistic"],
)
def test_a_warm_start_forgets_a_column_that_has_become_constant(
    overlapping, model, scale, constant
):
    X, y = overlapping
    model = clone(model).set_params(warm_start=True, random_state=0)
    cold = clone(model).fit(X.assign(a=constant), y)
    model.fit(X.assign(a=scale * X.a), y).fit(X.assign(a=constant), y)
    assert model.objective_ == pytest.approx(cold.objective_, rel=1e-4)
    assert np.ravel(model.coef_)[0] == pytest.approx(0, abs=1e-9)

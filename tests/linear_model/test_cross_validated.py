"""Paths of penalties, and the estimators that choose among them."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import ElasticNetCV, LogisticRegression, QuantileRegressor, lasso_path
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from surestep.linear_model import (
    LinearClassifier,
    LinearClassifierCV,
    LinearRegressor,
    LinearRegressorCV,
)


def correlated(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return (X - X.mean(0)) / X.std(0), X[:, :3] @ [2, -1, 1] + rng.normal(size=rows)


@parametrize_with_checks(
    [LinearRegressorCV(alphas=5, cv=3), LinearClassifierCV(alphas=4, cv=3, l1_ratio=0.5, n_jobs=1)]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("shape", [(100, 20), (40, 300)], ids=["tall", "wide"])
@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
def test_the_lasso_path_is_scikit_learns(shape, layout):
    X, y = correlated(*shape)
    model = LinearRegressorCV(l1_ratio=1.0, alphas=12, cv=2, tol=1e-8).fit(layout(X), y)
    pytest.importorskip("sklearn", "1.8")  # Before that, its options had other meanings.
    alphas, path, _ = lasso_path(X, y - y.mean(), alphas=12, tol=1e-10, max_iter=10**6)
    np.testing.assert_allclose(model.alphas_, alphas)
    np.testing.assert_allclose(model.coef_path_, path.T, atol=1e-4)
    np.testing.assert_array_equal(model.coef_path_[1:] == 0, path.T[1:] == 0)


@pytest.mark.parametrize("options", [{}, {"positive": True}, {"fit_intercept": False}])
def test_the_choice_on_raw_weighted_columns_is_scikit_learns(table, options):
    weights = np.random.default_rng(0).integers(1, 4, size=400)
    ours = LinearRegressorCV(l1_ratio=0.7, alphas=15, tol=1e-9, **options).fit(*table, weights)
    theirs = ElasticNetCV(l1_ratio=0.7, alphas=ours.alphas_, tol=1e-10, **options)
    theirs.fit(*table, weights)
    np.testing.assert_allclose(2 * ours.loss_path_, theirs.mse_path_, rtol=1e-4)
    np.testing.assert_allclose(ours.predict(table[0]), theirs.predict(table[0]), atol=0.02)


@pytest.mark.parametrize("l1_ratio", [0.0, 1.0])
def test_the_alphas_span_the_scales_of_raw_columns(table, l1_ratio):
    X, y = table[0], table[1] + 300 * table[0][:, 2]
    path = LinearRegressorCV(l1_ratio=l1_ratio, alphas=3).fit(X, y).coef_path_ * X.std(0)
    unpenalized = LinearRegressor().fit(X, y).coef_ * X.std(0)
    np.testing.assert_allclose(path[[0, -1]], [0 * unpenalized, unpenalized], atol=0.05)


@pytest.mark.parametrize("shape", [(90, 5), (45, 400)], ids=["tall", "wide"])
def test_quantiles_are_judged_by_the_pinball_loss(shape):
    (X, y), alphas, quantiles = correlated(*shape), [0.3, 0.05, 0.02], [0.33, 0.81]
    model = LinearRegressorCV("quantile", quantile=quantiles, l1_ratio=1.0, alphas=alphas[::-1])
    model.set_params(cv=2, tol=1e-7, random_state=0).fit(X, y)

    def held_out(alpha, q, train, test):
        peer = QuantileRegressor(quantile=q, alpha=alpha).fit(X[train], y[train])
        return mean_pinball_loss(y[test], peer.predict(X[test]), alpha=q)

    folds = list(KFold(2).split(X))
    losses = np.mean([[[held_out(a, q, *f) for f in folds] for a in alphas] for q in quantiles], 0)
    np.testing.assert_allclose(model.loss_path_, losses, rtol=2e-3)
    assert model.alpha_ == alphas[losses.mean(axis=1).argmin()]
    assert model.coef_path_.shape == (3, 2, shape[1])
    plain = LinearRegressor("quantile", quantile=quantiles, alpha=model.alpha_, l1_ratio=1.0)
    np.testing.assert_allclose(model.objective_, plain.fit(X, y).objective_, rtol=1e-4)


@pytest.mark.parametrize(("loss", "cuts"), [("log_loss", [0]), ("multinomial", [-1, 1])])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.8])
def test_classes_are_judged_by_the_log_loss(loss, cuts, l1_ratio):
    pytest.importorskip("sklearn", "1.8")  # Before that, its options had other meanings.
    X, y = correlated(120, 6)
    y, alphas = np.digitize(y, cuts), [0.1, 0.01]
    model = LinearClassifierCV(loss, l1_ratio=l1_ratio, alphas=alphas, cv=2, tol=1e-8).fit(X, y)
    for k, (train, test) in enumerate(StratifiedKFold(2).split(X, y)):
        for alpha, ours in zip(alphas, model.loss_path_[:, k], strict=True):
            peer = LogisticRegression(C=1 / (alpha * len(train)), l1_ratio=l1_ratio, solver="saga")
            peer.set_params(tol=1e-8, max_iter=10**5).fit(X[train], y[train])
            assert ours == pytest.approx(log_loss(y[test], peer.predict_proba(X[test])), rel=1e-3)


def test_an_offset_reaches_the_folds():
    X, y = correlated(100, 4)
    offset, train, test = np.linspace(-1, 2, 100), np.arange(60), np.arange(60, 100)
    y = np.random.default_rng(0).poisson(np.exp(y / 4 + offset))
    model = LinearRegressorCV("poisson", alphas=[0.1], cv=[(train, test)], tol=1e-9)
    plain = LinearRegressor("poisson", alpha=0.1, tol=1e-9)
    plain.fit(X[train], y[train], offset=offset[train])
    deviance = mean_poisson_deviance(y[test], plain.predict(X[test], offset=offset[test]))
    assert model.fit(X, y, offset=offset).loss_path_[0, 0] == pytest.approx(deviance / 2, rel=1e-4)


def test_a_wide_ridge_path_goes_on_from_its_shifts():
    X = sparse.random_array(
        (200, 700), density=0.02, format="csr", random_state=np.random.default_rng(0)
    )
    y = X @ np.linspace(-1, 1, 700) > 0
    model = LinearClassifierCV("hinge", alphas=[0.1, 0.03, 0.01], cv=2, tol=1e-7).fit(X, y)
    for alpha, coefficients in zip(model.alphas_, model.coef_path_, strict=True):
        plain = LinearClassifier("hinge", alpha=alpha, tol=1e-7).fit(X, y)
        np.testing.assert_allclose(coefficients, plain.coef_, atol=2e-3)


def test_hubers_threshold_and_alpha_are_found_together(table):
    model = LinearRegressorCV("huber", epsilon="auto", alphas=4, cv=2, random_state=0).fit(*table)
    plain = LinearRegressor("huber", epsilon=model.epsilon_, alpha=model.alpha_).fit(*table)
    assert model.objective_ == pytest.approx(plain.objective_, rel=1e-4)
    scale = np.median(abs(table[1] - model.predict(table[0]))) / 0.6745
    assert model.epsilon_ == pytest.approx(1.345 * scale, rel=0.02)


def test_paths_that_run_out_of_steps_warn(table):
    model = LinearRegressorCV("absolute_error", alphas=3, cv=2, max_iter=1)
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(*table)
    assert "the choice of alpha may be off" in str(caught[0].message)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alphas": 0}, "alphas must be a whole number"),
        ({"alphas": [1, 0]}, "numbers above 0"),
        ({"alphas": 0.1}, "a count"),
        ({"penalty": None}, "no alpha to choose"),
        ({"cv": []}, "at least one split"),
    ],
)
def test_bad_parameters_are_named(table, options, message):
    with pytest.raises(ValueError, match=message):
        LinearRegressorCV(**options).fit(*table)


def test_what_cannot_be_cross_validated_is_absent():
    model = clone(LinearClassifierCV("hinge"))
    assert not {"alpha", "solver", "warm_start"} & set(model.get_params())
    assert not hasattr(model, "partial_fit")

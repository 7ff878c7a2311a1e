import numpy as np
import pytest

from surestep.linear_model import LinearClassifier, LinearRegressor


def batches(size, count, offset=0.0):
    rng = np.random.default_rng(0)
    for _ in range(count):
        X = rng.normal(size=(size, 2))
        yield X * [1e3, 1e-2] + offset, X @ [2, -1] + 50 + rng.standard_cauchy(size)


@pytest.mark.parametrize(("size", "count"), [(1, 1500), (50, 60), (3000, 1)])
@pytest.mark.parametrize("offset", [0.0, 1e4])
def test_a_stream_of_raw_columns_finds_the_median(size, count, offset):
    model = LinearRegressor("absolute_error", random_state=0)
    for X, y in batches(size, count, offset):
        model.partial_fit(X, y)
    np.testing.assert_allclose(model.coef_ * [1e3, 1e-2], [2, -1], atol=0.25)
    assert model.predict([[offset, offset]])[0] == pytest.approx(50, abs=0.25)
    assert model.status_ == "streaming"


def test_a_batch_of_zero_weight_changes_nothing():
    first, second, third = batches(100, 3)
    plain, interrupted = (LinearRegressor(random_state=0).partial_fit(*first) for _ in range(2))
    interrupted.partial_fit(*second, sample_weight=np.zeros(100))
    np.testing.assert_array_equal(interrupted.coef_, plain.coef_)
    np.testing.assert_array_equal(
        interrupted.partial_fit(*third).coef_, plain.partial_fit(*third).coef_
    )


def test_the_weights_scale_changes_nothing():
    models = {factor: LinearRegressor("huber", random_state=0) for factor in (1, 1000)}
    for k, (X, y) in enumerate(batches(100, 4), 1):
        for factor, model in models.items():
            model.partial_fit(X, y, sample_weight=np.full(100, factor * k))
    np.testing.assert_allclose(models[1].coef_, models[1000].coef_, rtol=1e-9)


def test_float32_may_follow_float64():
    first, (X, y) = batches(200, 2)
    mixed, double = (LinearRegressor("huber", random_state=0).partial_fit(*first) for _ in range(2))
    mixed.partial_fit(X.astype(np.float32), y)
    np.testing.assert_allclose(mixed.coef_, double.partial_fit(X, y).coef_, rtol=1e-4)
    assert mixed.coef_.dtype == np.float64


def test_a_stream_continues_a_fit():
    (X, y), batch = batches(2000, 2)
    model = LinearRegressor("absolute_error", random_state=0).fit(X, y)
    model.partial_fit(batch[0][:5], batch[1][:5] + 1e6)
    np.testing.assert_allclose(model.coef_ * [1e3, 1e-2], [2, -1], atol=0.2)


def test_batches_may_lack_a_class_but_not_add_one(labelled):
    X, y = labelled
    model = LinearClassifier(random_state=0).partial_fit(X[y > 0][:3], [1, 1, 1], classes=[-1, 1])
    assert model.partial_fit(X, y).partial_fit(X, y).score(X, y) > 0.85
    with pytest.raises(ValueError, match="label 7"):
        model.partial_fit(X[:1], [7])

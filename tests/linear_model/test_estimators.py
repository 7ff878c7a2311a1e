import doctest
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from surestep.linear_model import LinearClassifier, LinearRegressor, LinearRegressorCV


@parametrize_with_checks(
    [
        LinearRegressor(),
        LinearClassifier(),
        LinearRegressor("huber", epsilon="auto"),
        LinearRegressor("tweedie", alpha=0.01),
        LinearClassifier("multinomial"),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_sparse_and_dense_give_the_same_fit(table, index_type, loss):
    X, y = table
    S = sparse.csr_array(X)
    S.indices, S.indptr = S.indices.astype(index_type), S.indptr.astype(index_type)
    dense, compressed = (
        LinearRegressor(loss, alpha=0.01, random_state=0).fit(M, y) for M in (X, S)
    )
    np.testing.assert_allclose(compressed.coef_, dense.coef_, rtol=1e-7)
    assert compressed.intercept_ == pytest.approx(dense.intercept_, rel=1e-7)


def test_duplicate_sparse_entries_add_up_and_the_input_is_untouched():
    X = sparse.csr_array(([1.0, 1.0, 1.0, 3.0], [0, 0, 0, 0], [0, 2, 3, 4]), shape=(3, 1))
    assert LinearRegressor().fit(X, [4, 2, 6]).coef_ == pytest.approx([2])
    assert X.data.tolist() == [1, 1, 1, 3]


def test_weights_count_rows_and_their_scale_changes_nothing(table):
    X, y = table
    weights = np.random.default_rng(0).integers(4, size=len(y))
    model = LinearRegressor("huber", alpha=0.01, random_state=0)
    plain, scaled = (clone(model).fit(X, y, factor * weights) for factor in (1, 1000))
    np.testing.assert_allclose(scaled.coef_, plain.coef_, rtol=1e-9)
    repeated = model.fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert repeated.objective_ == pytest.approx(plain.objective_, rel=1e-4)


def test_balanced_classes_get_equal_say():
    model = LinearClassifier(class_weight="balanced").fit(np.ones((10, 1)), [0] * 9 + [1])
    assert model.predict_proba([[1]])[0] == pytest.approx([0.5, 0.5])


def test_float32_stays_float32(table):
    X, y = table[0].astype(np.float32), table[1]
    model = LinearRegressor(random_state=0).fit(X, y)
    assert model.coef_.dtype == model.predict(X).dtype == np.float32
    assert model.objective_ == pytest.approx(LinearRegressor().fit(*table).objective_, rel=1e-4)


def test_threads_do_not_change_several_quantiles(table):
    X, y = table
    model = LinearRegressor("quantile", quantile=[0.1, 0.5, 0.9], random_state=0)
    serial, threaded = (clone(model).set_params(n_jobs=n).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(serial.coef_, threaded.coef_)
    assert (y[:, None] < serial.predict(X)).mean(0) == pytest.approx([0.1, 0.5, 0.9], abs=0.02)


def test_classes_are_fitted_one_against_the_rest(table):
    X, y = table
    labels = np.array(["low", "mid", "top"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))]
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = LinearClassifier(tol=1e-10).fit(frame, labels)
    alone = LinearClassifier(tol=1e-10).fit(frame, labels == "top")
    np.testing.assert_allclose(model.coef_[2], alone.coef_[0], rtol=1e-3)
    assert model.predict_proba(frame).sum(axis=1) == pytest.approx(1)
    assert set(model.predict(frame)) == {"low", "mid", "top"}


def test_grid_search_in_a_pipeline(labelled):
    pipeline = make_pipeline(MaxAbsScaler(), LinearClassifier("hinge", random_state=0))
    search = GridSearchCV(pipeline, {"linearclassifier__alpha": [1e3, 1e-4]}).fit(*labelled)
    assert search.best_params_ == {"linearclassifier__alpha": 1e-4}
    assert pickle.loads(pickle.dumps(search)).score(*labelled) > 0.85


def test_warm_start_continues(labelled):
    model = LinearClassifier(warm_start=True, random_state=0).fit(*labelled)
    cold_steps, cold_objective = model.n_iter_, model.objective_
    assert model.fit(*labelled).n_iter_ < cold_steps
    assert model.objective_ <= cold_objective * (1 + 1e-12)


def test_history_reaches_the_callback_and_never_rises(table):
    seen = []
    model = LinearRegressor("absolute_error", random_state=0).fit(*table, callback=seen.append)
    assert seen == model.history_
    assert (np.diff([entry.objective for entry in seen]) <= 1e-12).all()
    assert (seen[-1].objective, seen[-1].gap) == (model.objective_, model.gap_)


def test_running_out_of_steps_warns(table):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = LinearRegressor("absolute_error", max_iter=1).fit(*table)
    assert model.status_ == "max_iter"
    assert np.isfinite(model.coef_).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "hinge"}, "loss must be one of"),
        ({"loss": "quantile", "quantile": 90}, "between 0 and 1"),
        ({"loss": "tweedie", "power": 3}, "power must be .* at least 1 and at most 2"),
        ({"loss": "epsilon_insensitive", "epsilon": "auto"}, "epsilon"),
        ({"loss": "gamma"}, r"positive.* Row \d+ "),
        ({"alpha": -1}, "alpha"),
        ({"l1_ratio": 2}, "l1_ratio"),
        ({"bounds": (1, 0)}, "no value for column 0"),
        ({"bounds": ([0, 0], None)}, "6 numbers"),
        ({"max_iter": 0}, "max_iter"),
    ],
)
def test_bad_parameters_are_named(table, options, message):
    with pytest.raises(ValueError, match=message):
        LinearRegressor(**options).fit(*table)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e200])
def test_a_bad_value_is_located_and_the_model_is_kept(table, bad):
    X, y = table
    model = LinearRegressor().fit(X, y)
    before, broken = model.predict(X), X[:, :4].copy()
    broken[7, 2] = bad
    with pytest.raises(ValueError, match="column 2"):
        model.fit(broken, y)
    np.testing.assert_array_equal(model.predict(X), before)


@pytest.mark.parametrize("bounds", [[(0, 1), (2, 3)], ((0, 1), (2, 3)), np.arange(4).reshape(2, 2)])
def test_a_pair_of_bounds_for_each_column_is_refused(table, bounds):
    with pytest.raises(ValueError, match="not a pair for each column"):
        LinearRegressor(bounds=bounds).fit(table[0][:, :2], table[1])


def test_bounds_are_matched_by_name(table):
    frame, y = pd.DataFrame(table[0][:, :2], columns=["a", "b"]), table[1]
    for fixed in (pd.Series({"b": 2, "a": 1}), pd.Series([1, 2]), [1, 2]):
        assert LinearRegressor(bounds=(fixed, fixed)).fit(frame, y).coef_.tolist() == [1, 2]
    with pytest.raises(ValueError, match="labelled"):
        LinearRegressor(bounds=(pd.Series({"a": 0, "c": 0}), None)).fit(frame, y)


def test_a_missing_time_is_refused():
    days = pd.DataFrame({"day": pd.to_datetime(["2020-01-01", "2020-01-03", None])})
    model = LinearRegressor().fit(days[:2], [1, 2])
    for call in (
        lambda: model.fit(days, [1, 2, 3]),
        lambda: model.predict(days),
        lambda: model.fit([[1], [2], [3]], days.day - days.day[0]),
    ):
        with pytest.raises(ValueError, match="NaT"):
            call()


@pytest.mark.parametrize(
    "form",
    [
        lambda days, unit: days.astype(f"M8[{unit}]")[:, None],
        lambda days, unit: [[day] for day in (days - days[0]).astype(f"m8[{unit}]")],
        lambda days, unit: pd.DataFrame({"day": days.astype(f"M8[{unit}]")}),
        lambda days, unit: pd.DataFrame({"day": pd.to_datetime(days, utc=True).as_unit(unit)}),
        lambda days, unit: pl.DataFrame({"day": days}).cast(
            pl.Date if unit == "ms" else pl.Datetime(unit)
        ),
    ],
    ids=["array", "list of durations", "pandas", "time zone", "polars"],
)
def test_times_are_read_in_the_unit_of_the_fit(form):
    days, y = np.arange("2020-01-01", "2020-01-11", dtype="M8[D]"), np.arange(10.0)
    model = LinearRegressor().fit(form(days, "us"), y)
    for unit in ("ms", "us", "ns"):
        np.testing.assert_allclose(model.predict(form(days, unit)), y, atol=1e-6)
    model.partial_fit(form(days, "ns"), y)
    np.testing.assert_allclose(model.predict(form(days, "us")), y, atol=1e-6)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_of_times_may_differ_in_their_units(frame):
    days = np.random.default_rng(0).integers(9000, size=(2, 10))
    start, end = days.astype("M8[D]")
    mixed = frame({"start": start.astype("M8[ms]"), "end": end.astype("M8[us]")})
    alike = frame({"start": start.astype("M8[ns]"), "end": end.astype("M8[ns]")})
    for fitted, other in ((mixed, alike), (alike, mixed)):
        model = LinearRegressor().fit(fitted, days[1] - days[0])
        np.testing.assert_allclose(model.predict(other), days[1] - days[0], atol=1e-6)


def test_targets_keep_their_unit_and_months_are_refused():
    months, y = (
        np.arange("2020-01", "2020-04", dtype="M8[M]")[:, None],
        np.arange(3).astype("m8[h]"),
    )
    model = LinearRegressor().fit(months, y)
    assert model.score(months, y.astype("m8[ms]")) == pytest.approx(1)
    with pytest.raises(ValueError, match="vary in length"):
        model.predict(months.astype("M8[D]"))


@pytest.mark.parametrize("options", [{"penalty": "l1"}, {"penalty": "l2"}, {"l1_ratio": 0.5}])
def test_a_penalty_without_strength_warns(table, options):
    with pytest.warns(UserWarning, match="alpha is 0"):
        LinearRegressor(**options).fit(*table)


def test_extreme_weights(table):
    weights = np.r_[1e-300, np.full(399, 1e289)]
    model = LinearRegressor().fit(*table, weights)
    assert model.coef_ == pytest.approx(LinearRegressor().fit(table[0][1:], table[1][1:]).coef_)
    with pytest.raises(ValueError, match="Divide all by the largest"):
        model.fit(*table, np.full(400, 1e307))


def test_several_quantiles_score_as_their_mean(table):
    low, high, both = (
        LinearRegressor("quantile", quantile=q, tol=None).fit(*table).score(*table)
        for q in (0.2, 0.8, [0.2, 0.8])
    )
    assert both == pytest.approx((low + high) / 2)


@pytest.mark.parametrize("kind", [LinearRegressor, LinearClassifier, LinearRegressorCV])
def test_the_examples_hold(kind):
    """Doctest's own search misses a class whose `__module__` is the public one."""
    names = {"np": np, kind.__name__: kind}
    examples = doctest.DocTestParser().get_doctest(kind.__doc__, names, kind.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert (failed, attempted > 0) == (0, True)

import re
import warnings

import numpy as np
import pytest
import statsmodels.api as sm

import surestep
from surestep._statistics import cautions, inference


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("y ~ x", {"alpha": 0.1}, "a penalty shrinks the estimates"),
        ("owns ~ x", {"loss": "hinge"}, "pass bootstrap=200"),
        ("high ~ x", {"alpha": 0}, "the fit has no optimum"),
        ("owns ~ x", {"quantile": 0.2}, "too many rows lie on the fit"),
        ("I(y * 1e150) ~ I(x / 1e100)", {}, "overflow"),
        ("y ~ C(firm)", {}, "the limit is 30 terms"),
        ("y ~ x", {"quantile": 0.995}, "too few rows lie beyond the quantile: about 4"),
        ("y ~ x", {"quantile": 0.995, "bootstrap": 20}, "too few rows"),
        ("y ~ x | firm", {"quantile": 0.97}, "too few rows"),
    ],
)
def test_a_fit_without_errors_says_why(people, monkeypatch, formula, options, reason):
    monkeypatch.setattr(inference, "MOST_TERMS", 30)
    with warnings.catch_warnings(action="ignore"):
        model = surestep.fit(formula, people.assign(high=people["x"] > 2), **options)
    assert reason in " ".join(str(model.summary()).split())
    assert model.tidy()[["std_error", "lower", "upper", "p_value"]].isna().all(axis=None)


def test_one_quantile_without_errors_leaves_the_others_theirs(people):
    with pytest.warns(UserWarning, match=r"quantile 0\.995 has no standard errors: too few rows"):
        errors = surestep.fit("y ~ x", people, quantile=[0.995, 0.5]).tidy()["std_error"]
    alone = surestep.fit("y ~ x", people, quantile=0.5).tidy()["std_error"]
    assert list(errors) == pytest.approx([np.nan, np.nan, *alone], nan_ok=True, rel=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "doubt"),
    [
        ("wild ~ x", {}, r"too heavy.*quantile=0\.5"),
        ("y ~ x", {"cluster": "town", "errors": "HC1"}, "only 3 clusters"),
        ("y ~ I(x > 2.9999)", {}, r"too few rows.*'I\(x > 2.9999\)"),
        ("y ~ I(firm == 3)", {"cluster": "firm"}, r"too few clusters.*'I\(firm == 3\)"),
        ("y ~ kind", {}, "too few rows.*baseline"),
        ("I(y * (z > 8800)) ~ town", {"quantile": 0.25}, "lie exactly on the fit"),
    ],
)
def test_doubtful_errors_come_with_a_warning(people, formula, options, doubt):
    wild, kind = np.random.default_rng(0).pareto(1.2, 800), ["a", *["b", "c"] * 399, "b"]
    data = people.assign(wild=wild, kind=kind, x=[3, *people["x"][1:]])
    with pytest.warns(UserWarning, match=r".") as caught:
        model = surestep.fit(formula, data, **options)
    assert any(re.search(doubt, str(each.message)) for each in caught)
    assert str(caught[0].message) in model.summary()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("name", "formula", "options"),
    [
        ("engel", "foodexp ~ income", {}),
        ("engel", "foodexp ~ income", {"quantile": [0.05, 0.5, 0.95]}),
        ("stackloss", "STACKLOSS ~ .", {}),
        ("longley", "TOTEMP ~ .", {}),
        ("statecrime", "murder ~ poverty + single", {}),
        ("grunfeld", "invest ~ value + capital", {}),
        ("grunfeld", "invest ~ value + capital + firm", {"cluster": "firm"}),
        ("randhie", "mdvis ~ lncoins + disea", {}),
        ("fair", "affairs ~ age + yrs_married", {}),
        ("cpunish", "EXECUTIONS ~ INCOME + SOUTH", {"loss": "poisson"}),
    ],
)
def test_textbook_data_get_no_warning(name, formula, options):
    surestep.fit(formula, getattr(sm.datasets, name).load_pandas().data, **options)


def test_a_gap_matters_by_the_number_of_rows():
    assert not cautions.loose_optimum(1e-4, 1000)
    assert "pass tol=1e-07" in cautions.loose_optimum(1e-4, 50_000)[0]


def test_a_quantile_needs_no_warning_of_a_heavy_tail(people):
    data = people.assign(y=np.random.default_rng(0).standard_cauchy(800))
    assert "Warning" not in surestep.fit("y ~ x", data, quantile=0.5).summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"errors": "HC1", "bootstrap": 20}, "bootstrap"),
        ({"errors": "classical", "cluster": "firm"}, "does not go with cluster="),
    ],
)
def test_options_that_conflict_are_refused(people, options, message):
    with pytest.raises(ValueError, match=message):
        surestep.fit("y ~ x", people, **options)

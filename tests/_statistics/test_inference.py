import re
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import surestep
from surestep._statistics import inference

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LOG = sm.families.links.Log()
FAMILIES = {
    "log_loss": ("owns", sm.families.Binomial()),
    "poisson": ("visits", sm.families.Poisson()),
    "gamma": ("wage", sm.families.Gamma(LOG)),
    "tweedie": ("cost", sm.families.Tweedie(LOG, var_power=1.5)),
}


def covariance(people, cluster, plain):
    groups = {"cov_type": "cluster", "cov_kwds": {"groups": people["firm"]}}
    return groups if cluster else {"cov_type": plain}


def figures(model):
    return model.tidy().set_index("term")


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_least_squares_matches_statsmodels_to_the_p_value(people, cluster):
    formula = "y ~ x * town + z"
    ours = figures(surestep.fit(formula, people, weights="years", cluster=cluster))
    theirs = smf.wls(formula, people, weights=people["years"])
    theirs = theirs.fit(use_t=True, **covariance(people, cluster, "HC1"))
    expected = pd.concat([theirs.params, theirs.bse, theirs.conf_int(), theirs.pvalues], axis=1)
    assert ours.iloc[:, 1:].to_numpy() == pytest.approx(expected.loc[ours.index].to_numpy(), 1e-5)


@pytest.mark.parametrize("cluster", [None, "firm"])
@pytest.mark.parametrize("loss", FAMILIES)
def test_generalized_models_match_statsmodels(people, loss, cluster):
    target, family = FAMILIES[loss]
    formula = f"{target} ~ town + x + z"
    model = surestep.fit(formula, people, loss, offset="log(years)", cluster=cluster)
    theirs = smf.glm(formula, people, family=family, offset=np.log(people["years"]))
    theirs = theirs.fit(tol=1e-12, **covariance(people, cluster, "HC0"))
    assert figures(model)["estimate"].to_dict() == pytest.approx(dict(theirs.params), rel=1e-3)
    assert figures(model)["std_error"].to_dict() == pytest.approx(dict(theirs.bse), rel=1e-3)
    means = model.predict_proba(people)[:, 1] if loss == "log_loss" else model.predict(people)
    assert means == pytest.approx(theirs.fittedvalues.to_numpy(), rel=1e-4)


def test_classes_fitted_together_match_statsmodels(people):
    model = surestep.fit("mode ~ town + x", people, "multinomial")
    theirs = smf.mnlogit("mode ~ town + x", people).fit(cov_type="HC0", disp=False)
    ours = model.tidy()
    assert list(ours["fit"].unique()) == ["1", "2"]
    assert ours["estimate"].to_numpy() == pytest.approx(np.ravel(theirs.params.T), rel=1e-3)
    assert ours["std_error"].to_numpy() == pytest.approx(np.ravel(theirs.bse.T), rel=1e-3)
    assert model.predict_proba(people) == pytest.approx(theirs.predict(), abs=1e-5)


def test_each_class_against_the_rest_has_its_own_errors(people):
    ours = surestep.fit("mode ~ x", people, "log_loss").tidy().query("fit == '2'")
    theirs = sm.Logit(people["mode"] == 2, sm.add_constant(people["x"])).fit(cov_type="HC0", disp=0)
    assert ours["std_error"].to_numpy() == pytest.approx(theirs.bse.to_numpy(), rel=1e-4)


def test_hubers_sandwich_counts_the_rows_on_the_parabola(people):
    model = surestep.fit("y ~ x", people, "huber", epsilon=2.0)
    X, residuals = sm.add_constant(people[["x"]]).to_numpy(), people["y"] - model.predict(people)
    inside, scores = X[abs(residuals) < 2], X * np.clip(residuals.to_numpy(), -2, 2)[:, None]
    influences = np.linalg.solve(inside.T @ inside, scores.T)
    expected = np.sqrt((influences**2).sum(axis=1) * 800 / 798)
    assert model.tidy()["std_error"].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize("quantile", [0.5, 0.9])
def test_a_quantiles_errors_follow_unequal_variances(quantile):
    rng, rows = np.random.default_rng(0), 40_000
    group = np.arange(rows) % 2
    data = pd.DataFrame({"g": group, "y": (1 + 4 * group) * rng.normal(size=rows)})
    of_unit_normal = (quantile * (1 - quantile) / 20_000) ** 0.5 / stats.norm.pdf(
        stats.norm.ppf(quantile)
    )
    errors = surestep.fit("y ~ g", data, quantile=quantile).tidy()["std_error"]
    assert errors.to_numpy() == pytest.approx(of_unit_normal * np.sqrt([1, 1 + 25]), rel=0.08)


@pytest.mark.parametrize("options", [{}, {"quantile": 0.5}, {"bootstrap": 100}])
def test_copies_of_a_row_in_one_cluster_add_nothing(people, options):
    people = people.assign(person=np.arange(800))
    once = surestep.fit("y ~ x", people, quantile=options.get("quantile"))
    copied = surestep.fit("y ~ x", pd.concat([people] * 4), cluster="person", **options)
    assert figures(copied)["std_error"]["x"] == pytest.approx(figures(once)["std_error"]["x"], 0.2)


def test_the_bootstrap_is_seeded(people):
    a, b, c = (surestep.fit("y ~ x", people, bootstrap=20, seed=seed).tidy() for seed in (1, 1, 2))
    assert a.equals(b)
    assert not a["std_error"].equals(c["std_error"])


def test_powers_of_a_year_keep_their_digits_beside_a_factor(people):
    data = people.assign(year=2000 + 10 * people["x"], t=10 * people["x"] - 20)
    ours = figures(surestep.fit("y ~ poly(year, 3, raw=True) + C(firm)", data))
    centred = smf.ols("y ~ t + I(t**2) + I(t**3) + C(firm)", data).fit(cov_type="HC1")
    cubic = ours["std_error"]["poly(year, 3, raw=True)[3]"]
    assert cubic == pytest.approx(centred.bse["I(t ** 3)"], rel=1e-4)


@pytest.mark.parametrize(
    ("terms", "lost"),
    [
        ("x + I(2 * x) + z", {"x", "I(2 * x)"}),
        ("x + constant", {"Intercept", "constant"}),
        ("x + zero", {"zero"}),
        ("x + large + C(firm)", {"large", "C(firm)[T.38]", "C(firm)[T.39]"}),
        ("x + town + I(town == 'Zug')", {"town[T.Zug]", "I(town == 'Zug')"}),
    ],
)
def test_terms_that_others_stand_in_for_get_no_number(people, terms, lost):
    data = people.assign(constant=0.1, zero=0, large=1 * (people["firm"] > 37))
    with pytest.warns(UserWarning, match="not identified"):
        model = surestep.fit(f"y ~ {terms}", data)
    ours = figures(model).drop(columns="fit")
    assert set(ours.index[ours.isna().all(axis=1)]) == lost
    assert ours.drop(index=list(lost)).notna().all(axis=None)
    assert " not identified\n" in model.summary()


def test_an_identified_term_is_as_without_the_idle_one(people):
    data = people.assign(size=people["firm"] ** 2)
    with pytest.warns(UserWarning, match=r"not identified.*: 'size'"):
        ours = figures(surestep.fit("y ~ x + size + C(firm)", data)).loc["x"]
    theirs = smf.ols("y ~ x + C(firm)", data).fit(cov_type="HC1")
    assert [ours.estimate, ours.std_error] == pytest.approx([theirs.params.x, theirs.bse.x], 1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "reason"),
    [
        ("y ~ x", {"alpha": 0.1}, "a penalty shrinks the estimates"),
        ("owns ~ x", {"loss": "hinge"}, "pass bootstrap=200"),
        ("x > 2 ~ x", {}, "the fit has no optimum"),
        ("owns ~ x", {"quantile": 0.2}, "too many rows lie on the fit"),
        ("y ~ C(firm)", {}, "the limit is 30 terms"),
    ],
)
def test_a_fit_without_errors_says_why(people, monkeypatch, formula, options, reason):
    monkeypatch.setattr(inference, "MOST_TERMS", 30)
    with warnings.catch_warnings(action="ignore"):
        model = surestep.fit(formula, people, **options)
    assert reason in model.summary()
    assert model.tidy()[["std_error", "lower", "upper", "p_value"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("formula", "options", "doubt"),
    [
        ("wild ~ x", {}, r"too heavy.*quantile=0\.5"),
        ("y ~ x", {"cluster": "town"}, "only 3 clusters"),
        ("y ~ I(x > 2.999)", {}, r"fewer than 5 rows: 'I\(x > 2.999\)'"),
        ("y ~ rare", {}, "Gaps have cost 400 rows"),
        ("y ~ kind", {}, "fewer than 5 rows: 'all of kind, by its baseline'"),
        ("visits ~ town", {"quantile": 0.5}, "lie exactly on the fit"),
    ],
)
def test_doubtful_errors_come_with_a_warning(people, formula, options, doubt):
    wild, kind = np.random.default_rng(0).standard_t(1.5, 800), ["a", *["b", "c"] * 399, "b"]
    data = people.assign(wild=wild, kind=kind, rare=people["z"][::2], x=[3, *people["x"][1:]])
    with pytest.warns(UserWarning, match=r".") as caught:
        model = surestep.fit(formula, data, **options)
    assert any(re.search(doubt, str(each.message)) for each in caught)
    assert str(caught[0].message) in model.summary()


def test_a_quantile_needs_no_warning_of_a_heavy_tail(people):
    data = people.assign(y=np.random.default_rng(0).standard_cauchy(800))
    assert "Warning" not in surestep.fit("y ~ x", data, quantile=0.5).summary()

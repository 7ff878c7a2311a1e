"""Tests, effects and curves against statsmodels, given the same covariance."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime

import surestep
from surestep._model import predictions
from surestep._passes import Run
from surestep._statistics import Estimate
from surestep._statistics.hypotheses import Hypotheses

RNG = np.random.default_rng(0)
N = 300
DATA = pd.DataFrame(
    {
        "a": RNG.normal(size=N),
        "b": RNG.uniform(1, 5, N),
        "region": RNG.choice(["east", "north", "south"], N),
        "firm": np.arange(N) % 30,
        "w": RNG.integers(1, 4, N),
    }
)
SIGNAL = 0.5 * DATA.a + 0.3 * DATA.b + 0.4 * (DATA.region == "south") - 1
DATA = DATA.assign(
    y=SIGNAL + RNG.normal(size=N),
    won=1 * (RNG.logistic(size=N) < SIGNAL),
    claims=RNG.poisson(np.exp(SIGNAL)),
    grade=np.digitize(SIGNAL + RNG.logistic(size=N), [-0.5, 0.8]),
)
CLASSICAL = {"errors": "classical"}


@pytest.fixture(scope="module")
def pair():
    formula = "y ~ a * C(region) + b + I(b ** 2)"
    return surestep.fit(formula, DATA, errors="HC1"), smf.ols(formula, DATA).fit(cov_type="HC1")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("region", "C(region)[T.north] = 0, C(region)[T.south] = 0"),
        ("C(region)", "C(region)[T.north] = 0, C(region)[T.south] = 0"),
        ("region:a", "a:C(region)[T.north] = 0, a:C(region)[T.south] = 0"),
        ("a = b", "a = b"),
        ("a==b=0.3", "a = b, b = 0.3"),
        ("2 * (a - 1) / 4 = -b + 1e-1", "0.5 * a + b = 0.6"),
        ("b, I(b**2)", "b = 0, I(b ** 2) = 0"),
        (["region", "a = 1"], "C(region)[T.north] = 0, C(region)[T.south] = 0, a = 1"),
        ("a + a:C(region)[T.south]", "a + a:C(region)[T.south] = 0"),
        ("`C(region)[T.north]` = C(region)[T.south]", "C(region)[T.north] = C(region)[T.south]"),
        ("a = b, b = a", "a = b"),
    ],
)
def test_a_wald_test_is_statsmodels(pair, ours, theirs):
    found, expected = pair[0].test(ours), pair[1].f_test(theirs)
    assert (found.count, found.freedom) == (expected.df_num, pytest.approx(expected.df_denom))
    assert (found.statistic, found.p_value) == pytest.approx((expected.fvalue, expected.pvalue))


def test_one_restriction_has_its_estimate(pair):
    found, expected = pair[0].test("a = b + 1"), pair[1].t_test("a - b = 0")
    assert found.estimate == pytest.approx(expected.effect[0] - 1)
    assert found.std_error == pytest.approx(expected.sd[0, 0])
    assert repr(found).startswith("a = b + 1: F(1, 292) = ")


def test_a_column_names_its_spline():
    found = surestep.fit("y ~ a + bs(b, df=4)", DATA, **CLASSICAL).test("b")
    full, nested = (smf.ols(f, DATA).fit() for f in ("y ~ a + bs(b, df=4)", "y ~ a"))
    assert (found.statistic, found.p_value, found.count) == pytest.approx(
        full.compare_f_test(nested)
    )


def test_a_test_of_classes_is_of_all_together_unless_one_is_named():
    model = surestep.fit("C(grade) ~ a + b", DATA, **CLASSICAL)
    theirs = smf.mnlogit("grade ~ a + b", DATA).fit(disp=0)
    values, covariance = theirs.params.loc["a"].to_numpy(), theirs.cov_params().iloc[[1, 4], [1, 4]]
    assert 2 * model.test("a").statistic == pytest.approx(
        values @ np.linalg.solve(covariance, values), 1e-4
    )
    assert model.test("a", fit=2).statistic == pytest.approx(theirs.tvalues.loc["a", 1] ** 2, 1e-4)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("regoin", "no 'regoin'; its terms are"),
        ("a = regoin", "no 'regoin'"),
        ("region = 1", "has several terms"),
        ("a * b = 1", "linear equations"),
        ("a / 0 = 1", "linear equations"),
        ("a > b", "linear equations"),
        ("a = a", "linear equations"),
        ("-" * 5000 + "a", "linear equations"),
        ("a = 1, a = 2", "no coefficients can satisfy"),
        ("", "needs from 1"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_hypothesis_is_explained(pair, hypothesis, message):
    with pytest.raises(ValueError, match=message):
        pair[0].test(hypothesis)


@pytest.mark.filterwarnings("ignore:.*not identified")
def test_only_what_is_identified_has_a_test_or_an_effect():
    model = surestep.fit("y ~ a + twin + b", data := DATA.assign(twin=2 * DATA.a), **CLASSICAL)
    plain = smf.ols("y ~ a + b", DATA).fit()
    with pytest.raises(ValueError, match="not identified"):
        model.test("a")
    assert model.test("a + 2 * twin").statistic == pytest.approx(plain.tvalues["a"] ** 2)
    errors = model.effects(data).std_error.tolist()
    assert errors == pytest.approx([np.nan, np.nan, plain.bse["b"]], nan_ok=True)


def test_equal_slopes_on_engels_data_are_quantregs_with_its_density():
    """anova.rq prints F = 15.557 on 2 and 703 degrees of freedom (Koenker's vignette)."""
    data, levels = sm.datasets.engel.load_pandas().data, np.array([0.25, 0.5, 0.75])
    X, z = np.c_[np.ones(len(data)), data.income], stats.norm.ppf(levels)
    shape = 1.5 * stats.norm.pdf(z) ** 2 / (2 * z**2 + 1)
    widths = (stats.norm.ppf(0.975) ** 2 * shape / len(data)) ** (1 / 3)  # Hall and Sheather's
    low, model, high = (
        surestep.fit("foodexp ~ income", data, quantile=list(levels + k * widths))
        for k in (-1, 0, 1)
    )
    densities = 2 * widths / (high.predict(data) - low.predict(data))
    breads = np.vstack([np.linalg.inv(X.T * each @ X) for each in densities.T])
    shared = np.kron(np.minimum.outer(levels, levels) - np.outer(levels, levels), np.ones((2, 2)))
    covariance = shared * (breads @ X.T @ X @ breads.T)
    estimate = Estimate(model.tidy().estimate.to_numpy(), covariance, np.full(6, 703.0))
    found = Hypotheses(model._stored.design, estimate, range(3)).equal_slopes()
    assert (found.statistic, found.count) == (pytest.approx(15.557, abs=1e-3), 2)
    assert found.p_value == pytest.approx(2.449e-07, rel=1e-3)
    assert model.test_equal_slopes().p_value < 0.01


def test_equal_slopes_use_the_joint_covariance():
    model = surestep.fit("y ~ a + b", DATA, quantile=[0.3, 0.7])
    values, covariance = model.tidy().estimate.to_numpy(), model.covariance().to_numpy()
    variance = covariance[2, 2] + covariance[5, 5] - 2 * covariance[2, 5]
    assert model.test_equal_slopes("b").statistic == pytest.approx(
        (values[5] - values[2]) ** 2 / variance
    )
    assert model.test_equal_slopes().count == 2
    effects, tidy = model.effects(DATA), model.tidy().query("term != 'Intercept'")
    pd.testing.assert_frame_equal(effects, tidy.reset_index(drop=True), rtol=1e-6)
    with pytest.raises(ValueError, match="two or more quantiles"):
        surestep.fit("y ~ a", DATA).test_equal_slopes()


@pytest.mark.parametrize(
    ("left", "options", "peer"),
    [
        ("won ~", {}, smf.logit),
        ("won ~ 0 +", {}, smf.logit),
        ("claims ~", {"loss": "poisson"}, smf.poisson),
        ("grade ~", {"loss": "multinomial"}, smf.mnlogit),
    ],
)
def test_average_slopes_are_statsmodels(left, options, peer):
    ours = surestep.fit(f"{left} a + b", DATA, **options, **CLASSICAL).effects(DATA)
    theirs = peer(f"{left} a + b", DATA).fit(disp=0).get_margeff()
    assert ours.estimate.tolist() == pytest.approx(theirs.margeff.ravel("F"), rel=1e-4)
    assert ours.std_error.tolist() == pytest.approx(theirs.margeff_se.ravel("F"), rel=1e-4)


def delta(peer, function):
    """A function of statsmodels' own predictions, and its error by numerical derivatives."""

    def value(parameters):
        def predicted(**changes):
            return peer.model.predict(
                parameters, peer._transform_predict_exog(DATA.assign(**changes))[0]
            )

        return np.average(function(predicted), weights=DATA.w)

    gradient = approx_fprime(peer.params.to_numpy(), value, 1e-4, centered=True)
    return value(peer.params.to_numpy()), np.sqrt(gradient @ peer.cov_params() @ gradient)


@pytest.mark.parametrize("chunk_rows", [N, 70])
def test_effects_and_curves_go_through_splines_interactions_and_links(chunk_rows, monkeypatch):
    formula = "claims ~ a * region + bs(b, df=4, lower_bound=0, upper_bound=6) + a:np.log(b)"
    model = surestep.fit(formula, DATA, loss="poisson", frequency="w", **CLASSICAL)
    formula = formula.replace("df=4", f"knots=[{np.median(DATA.b.repeat(DATA.w))}]")
    peer = smf.glm(formula, DATA, family=sm.families.Poisson(), freq_weights=DATA.w).fit()
    monkeypatch.setattr(predictions, "Run", lambda **_: Run(threads=1, chunk_rows=chunk_rows))
    expected = {
        "a": delta(peer, lambda at: (at(a=DATA.a + 1e-4) - at(a=DATA.a - 1e-4)) / 2e-4),
        "region[T.north]": delta(peer, lambda at: at(region="north") - at(region="east")),
        "region[T.south]": delta(peer, lambda at: at(region="south") - at(region="east")),
        "b": delta(peer, lambda at: (at(b=DATA.b + 1e-4) - at(b=DATA.b - 1e-4)) / 2e-4),
    }
    found = model.effects(DATA).set_index("term")[["estimate", "std_error"]]
    assert list(found.index) == list(expected)
    np.testing.assert_allclose(found, list(expected.values()), rtol=1e-4)
    curves = model.curve("b", DATA, values=[2]), model.curve("region", DATA)[2:]
    expected = [delta(peer, lambda at: at(b=2.0)), delta(peer, lambda at: at(region="south"))]
    np.testing.assert_allclose(pd.concat(curves)[["estimate", "std_error"]], expected, rtol=1e-4)


def test_a_curves_band_is_that_of_the_mean_prediction():
    curve = surestep.fit("y ~ b + I(b ** 2)", DATA, **CLASSICAL).curve("b", DATA, level=0.9)
    grid = pd.DataFrame({"b": np.linspace(DATA.b.min(), DATA.b.max(), 50)})
    band = smf.ols("y ~ b + I(b ** 2)", DATA).fit().get_prediction(grid).conf_int(alpha=0.1)
    np.testing.assert_allclose(curve[["value", "lower", "upper"]], np.c_[grid, band], rtol=1e-6)


def test_a_jump_is_a_contrast_and_no_slope():
    data = DATA.assign(n=DATA.b.round(), flag=DATA.a > 0)
    model = surestep.fit("y ~ n + I(n > 3) + flag + C(w)", data)
    effects, tidy = (
        each.set_index("term").iloc[:, 1:] for each in (model.effects(data), model.tidy())
    )
    assert list(effects.index) == ["n", "flag[T.true]", "C(w)[T.2]", "C(w)[T.3]", "I(n > 3)"]
    np.testing.assert_allclose(effects, tidy.loc[effects.index], rtol=1e-6)


def test_a_filled_gap_has_no_slope_to_average():
    data = DATA.assign(a=DATA.a.where(DATA.b > 2))
    model = surestep.fit("y ~ fill(a)", data)
    assert model.effects(data).estimate[0] == pytest.approx(model.tidy().estimate[1])


def test_slopes_through_a_large_factor():
    model = surestep.fit("y ~ a * C(firm)", DATA, **CLASSICAL)
    slopes = DATA.groupby("firm").apply(lambda each: np.polyfit(each.a, each.y, 1)[0])
    assert model.effects(DATA, "a").estimate.tolist() == pytest.approx([slopes.mean()])


def test_absorbed_effects_cancel_only_from_linear_differences():
    absorbed, plain = (
        surestep.fit(f"y ~ a * b {k}", DATA, **CLASSICAL) for k in ("| firm", "+ C(firm)")
    )
    pd.testing.assert_frame_equal(
        absorbed.effects(DATA), plain.effects(DATA, ["a", "b"]), rtol=1e-5
    )
    ours, theirs = (each.curve("a", DATA, against=0) for each in (absorbed, plain))
    pd.testing.assert_frame_equal(ours, theirs, rtol=1e-5)
    with pytest.warns(UserWarning, match="rest on the absorbed effects"):
        curve = absorbed.curve("a", DATA)
    assert curve.std_error.isna().all()
    np.testing.assert_allclose(curve.estimate, plain.curve("a", DATA).estimate, atol=1e-6)
    absorbed, plain = (
        surestep.fit(f"claims ~ a {k}", DATA, loss="poisson") for k in ("| firm", "+ C(firm)")
    )
    with pytest.warns(UserWarning, match="rest on the absorbed effects"):
        effects = absorbed.effects(DATA)
    assert effects.estimate[0] == pytest.approx(plain.effects(DATA, "a").estimate[0], rel=1e-5)
    assert effects.std_error.isna().all()


def test_a_curve_in_a_date():
    data = DATA.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(DATA.firm, "D"))
    model, new = surestep.fit("y ~ day", data), pd.DataFrame({"day": [pd.Timestamp("2024-01-10")]})
    curve = model.curve("day", data, values=["2024-01-10"])
    assert (curve.value[0], curve.estimate[0]) == (new.day[0], pytest.approx(model.predict(new)[0]))


def test_what_cannot_be_varied_is_explained(pair):
    model = pair[0]
    with pytest.raises(ValueError, match="cannot vary 'firm'; the terms use 'a'"):
        model.effects(DATA, "firm")
    with pytest.raises(ValueError, match="'region' has no 'west'"):
        model.curve("region", DATA, against="west")
    with pytest.warns(UserWarning, match="Left out 1 row"):
        model.effects(DATA.assign(region=["west", *DATA.region[1:]]))


def test_a_model_without_a_covariance_has_effects_but_no_test():
    model = surestep.fit("y ~ a", DATA, alpha=0.1)
    with pytest.raises(ValueError, match="no covariance"):
        model.test("a")
    with pytest.warns(UserWarning, match="There are no errors"):
        effects = model.effects(DATA)
    assert effects.estimate[0] == pytest.approx(model.tidy().estimate[1])
    assert effects.std_error.isna().all()


@pytest.mark.filterwarnings("ignore:.*(error|tail)")
def test_a_slope_is_found_over_many_powers_of_ten_and_an_infinite_one_is_named():
    data = DATA.assign(v=np.geomspace(1e-8, 1e8, N), zeros=np.arange(N) % 5)
    model = surestep.fit("a ~ log(v) + sqrt(zeros)", data)
    with pytest.warns(UserWarning, match="'zeros' .* has no finite slope"):
        found = model.effects(data).estimate
    assert found[0] == pytest.approx(model.tidy().estimate[1] * np.mean(1 / data.v), rel=1e-5)
    assert np.isnan(found[1])


@pytest.mark.filterwarnings("ignore:.*(Left out|not identified)")
def test_a_first_category_without_claims_costs_the_others_nothing():
    data = DATA.assign(claims=DATA.claims.where(DATA.region != "east", 0))
    model = surestep.fit("claims ~ a + region", data, loss="poisson", **CLASSICAL)
    peer = smf.poisson("claims ~ a + region", data[data.region != "east"]).fit(disp=False)
    found = model.tidy().set_index("term").estimate
    assert found["region[T.south]"] == pytest.approx(peer.params["region[T.south]"])
    assert model.test("region").statistic == pytest.approx(peer.tvalues["region[T.south]"] ** 2)

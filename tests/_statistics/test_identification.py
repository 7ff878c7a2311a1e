import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import surestep


def figures(model):
    return model.tidy().set_index("term")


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
    theirs = smf.ols("y ~ x + C(firm)", data).fit(cov_type="HC2")
    assert [ours.estimate, ours.std_error] == pytest.approx([theirs.params.x, theirs.bse.x], 1e-5)


@pytest.mark.parametrize("bar", ["+ C(person)", "| person"])
def test_a_term_that_thousands_of_effects_absorb(bar, tmp_path, monkeypatch):
    monkeypatch.setattr("surestep._statistics.factors.MOST_TERMS", 1000)
    rng, person = np.random.default_rng(0), np.repeat(np.arange(1500), 2)
    data = pd.DataFrame({"person": person, "female": person % 2, "x": rng.normal(size=3000)})
    data["y"] = data["x"] + 5 * data["female"] + rng.normal(size=3000)
    with pytest.warns(UserWarning, match="not identified.*: 'female'"):
        model = surestep.fit(f"y ~ x + female {bar}", data)
    ours, differences = figures(model), data.groupby("person")[["x", "y"]].diff().dropna()
    theirs = smf.ols("y ~ 0 + x", differences).fit(cov_type="HC2")
    assert ours["std_error"]["x"] == pytest.approx(theirs.bse["x"], 1e-3)
    lost = {"female"} | {f"C(person)[T.{k}]" for k in range(1, 1500, 2) if "C" in bar}
    assert set(ours.index[ours["estimate"].isna()]) == lost

    model.save(path := tmp_path / "model.json")
    assert path.stat().st_size < 500_000
    new = pd.DataFrame({"person": [0, 0, 1, 1], "female": [0, 1, 0, 1], "x": 9.0})
    with pytest.warns(UserWarning, match="2 rows"):
        assert np.isnan(surestep.load(path).predict(new)).tolist() == [False, True, True, False]


def test_a_row_is_predicted_if_it_keeps_the_fitted_rows_dependence(people):
    data = people.assign(year=2000 + people["firm"], age=people["x"])
    with pytest.warns(UserWarning, match="3 terms are not identified"):
        model = surestep.fit("y ~ year + age + born", data.assign(born=data["year"] - data["age"]))
    new = pd.DataFrame({"year": 2030, "age": 2.0, "born": [2028, 2027]})
    with pytest.warns(UserWarning, match="1 row"):
        kept, broken = model.predict(new)
    assert kept == pytest.approx(smf.ols("y ~ year + age", data).fit().predict(new)[0])
    assert np.isnan(broken)


def test_two_large_factors_in_separate_halves_cannot_be_compared(people, monkeypatch):
    monkeypatch.setattr("surestep._statistics.factors.MOST_TERMS", 2)
    monkeypatch.setattr("surestep._statistics.factors.MOST_LEVELS", 2)
    data = people.assign(shift=np.arange(800) % 3 + 3 * (people["firm"] >= 20))
    with pytest.warns(UserWarning, match="23 terms are not identified"):
        ours = figures(surestep.fit("y ~ x + C(firm) + C(shift)", data))
    assert ours["estimate"][["Intercept", "C(firm)[T.19]", "C(shift)[T.2]"]].notna().all()


def test_the_levels_of_a_factor_of_over_a_thousand_have_errors():
    rng, shop = np.random.default_rng(0), np.repeat(np.arange(1020), 6)
    data = pd.DataFrame({"shop": shop, "y": rng.normal(size=len(shop))})
    variances = data.groupby("shop")["y"].var().to_numpy() / 6
    errors = surestep.fit("y ~ C(shop)", data).tidy()["std_error"].to_numpy()
    assert errors == pytest.approx(np.sqrt(variances[0] + np.r_[0, variances[1:]]))

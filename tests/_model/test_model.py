import pickle
import re
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from statsmodels.formula.api import logit

import surestep


def test_a_frame_of_either_kind_and_a_file_give_one_model(people, tmp_path):
    data = people.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(people["firm"], "D"))
    data = data.assign(x=data["x"].mask(data.index % 50 == 0), rich=data["wage"] > 9)
    data.to_csv(path := tmp_path / "people.csv", sep=";", decimal=",", index=False)
    polars = pl.read_csv(path, separator=";", decimal_comma=True, try_parse_dates=True)
    with pytest.warns(UserWarning, match="Left out 16 rows"):
        first, *others = (
            surestep.fit("y ~ x + town + day + rich", each) for each in (data, polars, path)
        )
    assert "Left out 16 rows with a gap in 'x'." in first.summary()
    assert list(first.tidy()) == [
        "fit",
        "term",
        "estimate",
        "std_error",
        "lower",
        "upper",
        "p_value",
    ]
    for other in others:
        pd.testing.assert_frame_equal(other.tidy(), first.tidy())


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("log(wage) ~ bs(x, df=4) * town + poly(z, 2) + scale(years)", {"quantile": [0.1, 0.9]}),
        ("cost ~ cr(x, df=3, constraints='center') - 1", {"power": 1.2, "offset": "log(years)"}),
        ("y ~ 1", {"loss": "huber"}),
        ("visits ~ x | firm + town", {"loss": "negative_binomial", "exposure": "years"}),
        ("town ~ x", {"cluster": "firm", "holdout": 0.2}),
    ],
)
def test_a_saved_or_pickled_model_is_the_same(people, tmp_path, formula, options):
    model = surestep.fit(formula, people, **options)
    model.save(tmp_path / "model.json")
    for copy in (surestep.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy.summary() == model.summary()
        assert copy.tidy().equals(model.tidy())
        assert copy.covariance().equals(model.covariance())
        # A few rows, so that nothing may be learned from them again.
        assert list(copy.predict(people[:3]).ravel()) == pytest.approx(
            list(model.predict(people)[:3].ravel())
        )
        if "quantile" in options:
            assert (copy.predict_interval(people) == model.predict_interval(people)).all()


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes"), ("01", "02")])
def test_classes_come_back_as_they_went_in(people, labels):
    data = people.assign(owns=np.array(labels)[people["owns"]])
    model = surestep.fit("owns ~ x", data, "log_loss")
    assert [(each, type(each)) for each in model.classes.tolist()] == [(x, type(x)) for x in labels]
    assert model.predict(pl.DataFrame({"x": [-9, 2, 9]})).tolist()[::2] == list(labels)


def test_what_the_model_does_not_know_is_not_predicted(people):
    model = surestep.fit("y ~ x + town", people)
    new = pd.DataFrame({"x": [None, 2, 2], "town": ["Zug", "Sion", "Zug"]})
    with pytest.warns(UserWarning, match="'x'|'Sion'") as caught:
        assert np.isnan(model.predict(new)).tolist() == [True, True, False]
    assert len(caught) == 2
    averages = [model.predict(people.assign(**row)).mean() for row in ({"town": "Zug"}, {"x": 2})]
    with pytest.warns(UserWarning, match="average"):
        assert model.predict(new, unseen="average")[:2] == pytest.approx(averages)
    for row, message in enumerate(["'x': it is missing", "'Sion' was not seen"]):
        with pytest.raises(ValueError, match=message):
            model.predict(new[row : row + 1], strict=True)


@pytest.mark.parametrize("target", ["owns", "town"])
def test_a_class_that_is_not_known_is_nan(people, target):
    model, new = surestep.fit(f"{target} ~ x", people), pd.DataFrame({"x": [2, None]})
    with pytest.warns(UserWarning, match="'x'"):
        assert pd.isna(model.predict(new)).tolist() == [False, True]
    with pytest.warns(UserWarning, match="'x'"):
        assert np.isnan(model.predict_proba(new)).any(axis=1).tolist() == [False, True]


def test_absorbed_effects_predict_as_dummies_do(people):
    absorbed = surestep.fit("y ~ x | firm + town", people)
    dummies = surestep.fit("y ~ x + C(firm) + town", people)
    assert absorbed.predict(people) == pytest.approx(dummies.predict(people))
    assert absorbed.tidy()["term"].tolist() == ["x"]
    new = people[:1].assign(firm=-1)
    with pytest.warns(UserWarning, match="'firm'"):
        assert np.isnan(absorbed.predict(new))
    with pytest.warns(UserWarning, match="'firm'"):
        averages = [each.predict(new, unseen="average") for each in (absorbed, dummies)]
    assert averages[0] == pytest.approx(averages[1])


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ 1 | a + b"])
def test_a_row_that_equally_good_models_disagree_on_gets_no_prediction(formula):
    data = pd.DataFrame({"a": [*"ppqqrr"] * 9, "b": [*"uvuvww"] * 9, "y": np.arange(54.0) % 7})
    with warnings.catch_warnings(action="ignore"):
        model = surestep.fit(formula, data)
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        found = model.predict(pd.DataFrame({"a": [*"pr"], "b": [*"ww"]}))
    assert found == pytest.approx([np.nan, data.y[data.a == "r"].mean()], nan_ok=True)


@pytest.mark.parametrize("left", ["log(wage)", "log10(wage)", "log1p(wage)"])
def test_predictions_on_the_original_scale(people, left):
    """With no terms, Duan's estimate is the target's mean, and a quantile is the target's own."""
    odd = people[:101]
    mean, median = (surestep.fit(f"{left} ~ 1", odd, quantile=q) for q in (None, 0.5))
    assert mean.predict(odd, original_scale=True)[0] == pytest.approx(odd["wage"].mean())
    assert median.predict(odd, original_scale=True)[0] == pytest.approx(odd["wage"].median())
    with pytest.raises(ValueError, match="needs a left side such as log"):
        surestep.fit("wage ~ x", odd).predict(odd, original_scale=True)


def test_a_ratio_does_not_depend_on_the_logarithms_base(people):
    natural, decimal = (
        surestep.fit(f"{log}(wage) ~ town", people).tidy(exponentiate=True).iloc[:, 1:]
        for log in ("log", "log10")
    )
    pd.testing.assert_frame_equal(decimal, natural)


def test_a_holdout_that_the_model_cannot_predict_is_refused(people):
    pairs = people.assign(pair=people.index // 2)
    with pytest.raises(ValueError, match="too few of the rows of holdout"):
        surestep.fit("y ~ x | pair", pairs, holdout=0.2)


def test_the_covariance_and_odds_ratios_are_statsmodels(people):
    model = surestep.fit("owns ~ x + town", people, errors="classical")
    right = logit("owns ~ x + town", people).fit(disp=False)
    pd.testing.assert_frame_equal(
        model.covariance(), right.cov_params(), check_like=True, check_names=False, rtol=1e-4
    )
    ratios = model.tidy(exponentiate=True).set_index("term").loc[right.params.index]
    assert ratios[["lower", "upper"]].to_numpy() == pytest.approx(np.exp(right.conf_int()), 1e-4)


def test_a_group_whose_counts_are_all_zero_costs_the_others_nothing(people):
    data = people.assign(visits=people["visits"] * (people["town"] != "Bern"))
    with pytest.warns(UserWarning, match="rows|identified"):
        model = surestep.fit("visits ~ x + town", data, "poisson")
    rest = surestep.fit("visits ~ x + town", data[data["town"] != "Bern"], "poisson")
    ours, right = (each.tidy().set_index("term").loc["x"][1:] for each in (model, rest))
    assert list(ours) == pytest.approx(list(right), 1e-4)


@pytest.mark.parametrize("unit", [1, 1e-4])
def test_separated_classes_get_a_penalty_that_no_unit_affects(people, unit):
    data = people.assign(rare=people.index < 6, x=people["x"] * unit)
    data["owns"] |= data["rare"]
    with pytest.warns(UserWarning, match="Added a penalty"):
        model = surestep.fit("owns ~ x + rare", data)
    right = surestep.fit("owns ~ x", data[6:]).tidy().iloc[1]
    _, x, rare = model.tidy().itertuples()
    assert (x.estimate, x.std_error) == pytest.approx((right.estimate, right.std_error), 0.01)
    assert 1 < rare.estimate < 5
    assert np.isnan(rare.std_error)
    assert model.effects(data)["std_error"].isna().tolist() == [False, True]
    assert np.isfinite(model.predict_proba(data)).all()


@pytest.mark.parametrize("loss", ["multinomial", "log_loss"])
def test_one_separated_row_leaves_three_classes_their_other_errors(people, loss):
    data = people.assign(rare=people.index == 0)
    with pytest.warns(UserWarning, match="Added a penalty") as caught:
        ours = surestep.fit("mode ~ x + rare", data, loss).tidy().set_index("term")
    right = surestep.fit("mode ~ x", data[1:], loss).tidy().set_index("term")
    assert len(caught) == 1
    assert list(ours["std_error"]["x"]) == pytest.approx(list(right["std_error"]["x"]), 0.01)
    assert ours["std_error"]["rare[T.true]"].isna().all()


def test_a_category_that_lacks_a_class_loses_only_that_classs_error(people):
    data = people[(people["town"] != "Zug") | (people["mode"] != 2)]
    with pytest.warns(UserWarning, match="Added a penalty"):
        ours = surestep.fit("mode ~ town", data, "multinomial", errors="classical").tidy()
    # A log odds ratio's variance is the sum of its four counts' inverses.
    inverses = 1 / pd.crosstab(data["town"], data["mode"])
    errors = ours.set_index(["fit", "term"])["std_error"]
    for fit, town in [(1, "Chur"), (1, "Zug"), (2, "Chur")]:
        variance = inverses.loc[["Bern", town], [0, fit]].to_numpy().sum()
        assert errors[str(fit), f"town[T.{town}]"] == pytest.approx(variance**0.5, 0.01)
    assert np.isnan(errors["2", "town[T.Zug]"])


def test_a_model_is_not_saved_over_its_data(people, tmp_path):
    people.to_csv(path := tmp_path / "people.csv")
    with pytest.raises(ValueError, match="already uses that file"):
        surestep.fit("y ~ x", path).save(path)


def test_evaluating_the_fitted_rows_repeats_the_fits_scores(people, tmp_path):
    model = surestep.fit("y ~ x", people, quantile=[0.25, 0.75])
    record = model.evaluate(people)
    residuals = people["y"].to_numpy()[:, None] - model.predict(people)
    pinball = np.mean(residuals * ([0.25, 0.75] - 1.0 * (residuals < 0)), axis=0)
    assert record.scores["pinball_loss"].tolist() == pytest.approx(pinball)
    assert record.coverage["coverage"].tolist() == pytest.approx(record.coverage["level"], abs=0.03)
    assert "interval" in str(record)
    assert record.plot(tmp_path / "record.png").axes[-1].get_title() == "Coverage"


def test_every_row_of_a_frame_is_predicted_even_a_total(people):
    new = pd.DataFrame({"name": [*"abcde", "Total"], "x": [1, 2, 3, 4, 5, 15]})
    assert surestep.fit("y ~ x", people).predict(new).shape == (6,)


def test_a_large_factor_takes_one_line(people):
    model = surestep.fit("y ~ x + town + C(firm)", people)
    assert re.search(r"town\[T.Zug\] .*\nC\(firm\) +39 terms\n", model.summary())
    assert len(model.tidy()) == 43


def test_a_quantile_is_scored_by_its_own_loss():
    data = pl.DataFrame({"y": [1, 2, 6, 11, 12, 16], "x": [0, 0, 0, 1, 1, 1]})
    with warnings.catch_warnings(action="ignore"):
        summary = surestep.fit("y ~ x", data, quantile=0.5).summary()
    assert re.search(
        r"pinball_loss +coverage +pseudo_r2\nquantile 0.5 +0.833333 .* 0.666667", summary
    )
    assert " r2" not in summary


def test_the_users_words_stay_words(people, tmp_path):
    label = "<script>$\\nope$\x1b[31m"
    model = surestep.fit("y ~ town", people.replace("Zug", label), quantile=[0.3, 0.7])
    page = model.summary()
    assert repr(page) == str(page)
    assert "\x1b" not in page
    assert "&lt;script&gt;" in page._repr_html_()
    assert "<script" not in page._repr_html_()
    assert model.plot(tmp_path / "plot.svg")._repr_png_().startswith(b"\x89PNG")


def test_the_plot_shows_each_quantile_with_its_band(people):
    model = surestep.fit("y ~ x + z", people, quantile=[0.9, 0.1, 0.5])
    [axes], x = model.plot(terms=["x"]).axes, model.tidy().query("term == 'x'").sort_values("fit")
    assert axes.lines[0].get_xydata() == pytest.approx(np.c_[[0.1, 0.5, 0.9], x["estimate"]])
    assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {*x["lower"], *x["upper"]}


def test_a_spline_is_drawn_as_a_curve_and_a_factor_as_points(people):
    model = surestep.fit("y ~ bs(x, df=4) + town", people)
    spline, factor = model.plot_curves(people).axes
    curve = model.curve("x", people)
    assert spline.lines[0].get_xydata() == pytest.approx(curve[["value", "estimate"]].to_numpy())
    assert [each.get_text() for each in factor.get_xticklabels()] == ["Bern", "Chur", "Zug"]
    assert [each.get_text()[:4] for each in model.plot().axes[0].get_yticklabels()] == ["town"] * 2


def test_messages_name_keywords_that_work(tmp_path):
    (path := tmp_path / "data.csv").write_text("y;x\n" + "1;1,234\n2;5\n" * 10 + "4;-9\n" * 5)
    with pytest.raises(ValueError, match="pass decimal='point' or decimal='comma'"):
        surestep.fit("y ~ x", path)
    with pytest.warns(UserWarning, match="Left out 5 rows"):
        surestep.fit("y ~ x", path, decimal="comma", missing=-9)
    with pytest.raises(TypeError, match="'quantiles'"):
        surestep.fit("y ~ x", path, quantiles=[0.5])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "poisson"}, r"row \d+, column 'y': it gives .* must be 0 or positive"),
        ({"loss": "pinball"}, "loss= must be one of"),
        ({"quantile": 90}, "quantile= must be between 0 and 1"),
        ({"loss": "gamma", "power": 1.5}, "power= goes with loss='tweedie'"),
        ({"cluster": "frim"}, "did you mean 'firm'"),
        ({"offset": "bs(x, df=4)"}, "one number for each row"),
        ({"bootstrap": 1}, "at least 20"),
        ({"memory": "lots"}, "such as 2GB"),
        ({"alpha": "best"}, "at least 0 or 'cv'"),
    ],
)
def test_bad_options_are_refused(people, options, message):
    with pytest.raises(ValueError, match=message):
        surestep.fit("y ~ x", people, **options)

"""Formulas and files that could be taken for something else give the right model, or a reason."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import surestep
from surestep._core import InputError

RNG = np.random.default_rng(0)
PANEL = pd.DataFrame([(f, t) for f in range(1, 31) for t in range(6)], columns=["firm", "year"])
PANEL = PANEL.assign(treated=PANEL.firm > 15, post=PANEL.year > 2, x=RNG.normal(size=180))
PANEL["y"] = PANEL.firm / 9 + PANEL.year + 2 * PANEL.treated * PANEL.post + RNG.normal(size=180)
PANEL["day"] = pd.Timestamp("2022-01-01") + pd.to_timedelta(PANEL.year, "D")
PANEL["stay"] = pd.to_timedelta(RNG.integers(0, 4, 180), "D")


def estimates(formula, data=PANEL, **options):
    return surestep.fit(formula, data, **options).tidy().estimate.to_numpy()


def beside_dummies(*columns):
    """Least squares on the columns, with a dummy for each firm and year."""
    dummies = pd.get_dummies(PANEL[["firm", "year"]].astype(str))
    design = np.column_stack([*columns, dummies]).astype(float)
    return np.linalg.lstsq(design, PANEL.y)[0][: len(columns)]


def test_differences_in_differences_need_no_main_effects():
    expected = beside_dummies(PANEL.treated & PANEL.post)
    assert estimates("y ~ treated:post | firm + year") == pytest.approx(expected)


@pytest.mark.parametrize("treated", ["treated", "I(1 * treated)"])
def test_an_event_study_keeps_its_baseline(treated):
    expected = beside_dummies(*(PANEL.treated & (PANEL.year == t) for t in (0, 1, 3, 4, 5)))
    formula = f"y ~ {treated}:C(year, Treatment(2)) | firm + year"
    assert estimates(formula) == pytest.approx(expected)


@pytest.mark.parametrize("term", ["treated:post", "I(1 * treated):year", "I(treated * post)"])
def test_a_column_that_an_absorbed_factor_settles_has_no_effect_of_its_own(term):
    model = surestep.fit(f"y ~ x + {term} | firm + year", PANEL)
    assert model.effects(PANEL).term.tolist() == ["x"]
    with pytest.raises(InputError, match="cannot vary"):
        model.effects(PANEL, ["treated"])


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_model_takes_the_rows_of_no_exposure_or_weight_that_it_left_out():
    rng = np.random.default_rng(1)
    data = PANEL.assign(n=rng.poisson(PANEL.year / 2), cost=rng.gamma(2, size=180))
    counts = surestep.fit("n ~ x", data, loss="poisson", exposure="year")
    intercept, slope = counts.tidy().estimate
    assert counts.predict(data) == pytest.approx(data.year * np.exp(intercept + slope * data.x))
    sizes = surestep.fit("cost / n ~ x", data, loss="gamma", weights="n")
    for model, kept in (counts, data[data.year > 0]), (sizes, data[data.n > 0]):
        pd.testing.assert_frame_equal(model.evaluate(data).scores, model.evaluate(kept).scores)
        pd.testing.assert_frame_equal(model.effects(data), model.effects(kept))


def test_an_exposure_in_other_units_warns_and_one_rate_for_all_does_not():
    model = surestep.fit("year ~ x", PANEL, loss="poisson", exposure="firm")
    with pytest.warns(UserWarning, match="other units"):
        model.predict(PANEL.assign(firm=365 * PANEL.firm))
    with warnings.catch_warnings(action="error"):
        model.predict(PANEL.assign(firm=1000))


def test_knots_may_be_dates():
    expected = estimates("y ~ bs(year, knots=[2], degree=1)")
    assert estimates("y ~ bs(day, knots=['2022-01-03'], degree=1)") == pytest.approx(expected)


def test_durations_are_read_as_pandas_writes_them(tmp_path):
    PANEL.to_csv(path := tmp_path / "a.csv")
    model = surestep.fit("y ~ stay", PANEL)
    assert model.predict(path) == pytest.approx(model.predict(PANEL))


def test_a_partner_that_varies_within_the_absorbed_levels_keeps_every_slope():
    expected = beside_dummies(PANEL.x * ~PANEL.post, PANEL.x * PANEL.post)
    assert estimates("y ~ x:post | firm + year") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("term", "advice"),
    [
        ("I(day + stay)", "divide that by 24"),
        ("I(day - '2022-01-01' > stay / 2)", "divide that by 24"),
        ("bs(maximum(day - 3, -stay), df=4)", "divide that by 24"),
        ("I(x > 0 & day > 2022-10-15)", "in quotes"),
        ("x %in% post", "a / b"),
        ("(1 | firm)", "no random effects"),
    ],
)
def test_a_term_with_two_readings_is_refused(term, advice):
    with pytest.raises(InputError, match=advice):
        surestep.fit(f"y ~ {term}", PANEL)


def test_a_duration_in_days_adds_to_a_date():
    ends = PANEL.assign(end=PANEL.day + PANEL.stay)
    expected = estimates("y ~ I(end > '2022-01-05')", ends)
    assert estimates("y ~ I(day + stay / 24 > '2022-01-05')") == pytest.approx(expected)


@pytest.mark.parametrize("form", ["pandas", "polars", "parquet", "csv", "long csv"])
def test_a_date_against_a_zoned_column_needs_its_offset(form, tmp_path):
    table = pd.concat([PANEL[["y", "day"]]] * (300 if form == "long csv" else 1))
    table = data = table.assign(day=table.day.dt.tz_localize("Europe/Berlin"))
    if form == "polars":
        data = pl.from_pandas(table)
    elif form != "pandas":
        write = table.to_parquet if form == "parquet" else table.to_csv
        write(data := tmp_path / "table", index=False)
    with pytest.raises(InputError, match="time zone"):
        surestep.fit("y ~ I(day >= '2022-01-04')", data)
    found = estimates("y ~ I(day >= '2022-01-04T00:00+01:00')", data)
    assert found == pytest.approx(estimates("y ~ post"))


@pytest.mark.parametrize("term", ["I(1 * (year > 2))", "floor(year / 2)"])
def test_a_step_has_no_slope_to_report(term):
    with pytest.warns(UserWarning, match="only in steps"):
        effects = surestep.fit(f"y ~ {term} + x", PANEL).effects(PANEL)
    assert effects.estimate.isna().tolist() == [True, False]


@pytest.mark.parametrize(("name", "right"), [("state", "C(firm)"), ("birth_day", "firm")])
def test_two_padded_digits_are_codes_but_for_the_calendar(name, right, tmp_path):
    PANEL.assign(**{name: PANEL.firm.map("{:02}".format)}).to_csv(path := tmp_path / "a.csv")
    assert estimates(f"y ~ {name}", path) == pytest.approx(estimates(f"y ~ {right}"))


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    PANEL.set_index(["firm", "year"]).to_excel(path := tmp_path / "a.xlsx", startrow=2, startcol=1)
    assert estimates("y ~ firm + x", path) == pytest.approx(estimates("y ~ firm + x"))


def test_a_pivot_tables_margin_is_asked_about(tmp_path):
    table = PANEL[5:].pivot_table(["y", "x"], "firm", margins=True)
    table.to_csv(path := tmp_path / "a.csv")
    with pytest.raises(InputError, match="doubtful_rows"):
        surestep.fit("y ~ x", path)


def test_clusters_may_be_joined_by_a_plus():
    plus, listed = (surestep.fit("y ~ x", PANEL, cluster=c) for c in ("firm + year", "firm,year"))
    pd.testing.assert_frame_equal(plus.tidy(), listed.tidy())

import numpy as np
import polars as pl
import pytest

import surestep
from surestep._statistics import Calibration, Interval, calibration


def table(rows, seed, noise_columns=0, zeros=0.0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 2, rows)
    y = (x + (0.2 + x) * rng.exponential(size=rows)) * (rng.random(rows) >= zeros)
    noise = {f"z{k}": rng.normal(size=rows) for k in range(noise_columns)}
    return pl.DataFrame({"y": y, "x": x, **noise})


def held(bands, data):
    return np.mean((bands[:, 0] <= data["y"].to_numpy()) & (data["y"].to_numpy() <= bands[:, 1]))


@pytest.mark.parametrize("holdout", [0, 0.4])
def test_a_band_that_overfits_is_widened_to_its_level(holdout):
    old, new = table(1000, 0, noise_columns=60), table(5000, 1, noise_columns=60)
    model = surestep.fit("y ~ .", old, quantile=[0.05, 0.95], holdout=holdout)
    assert held(model.predict(new), new) < 0.85
    assert 0.88 < held(model.predict_interval(new), new) < 0.93


@pytest.mark.filterwarnings("ignore:.*rows lie")
@pytest.mark.parametrize("zeros", [0, 0.25])
def test_any_level_holds_even_with_a_lump_of_zeros_on_the_edge(zeros):
    model = surestep.fit("y ~ x", table(4000, 0, zeros=zeros), quantile=[0.9, 0.1, 0.5])
    new = table(10_000, 1, zeros=zeros)
    for level in (0.5, 0.8, 0.85, 0.95):
        assert held(model.predict_interval(new, level), new) == pytest.approx(level, abs=0.02)


@pytest.mark.filterwarnings("ignore:All of .x. lies far outside")
def test_quantiles_keep_their_columns_and_never_cross():
    model = surestep.fit("y ~ x", table(300, 0), quantile=[0.9, 0.1])
    far = pl.DataFrame({"x": [-50.0, 50.0]})
    lines = model.tidy()["estimate"].to_numpy().reshape(2, 2) @ [[1, 1], [-50, 50]]
    assert lines[0, 0] < lines[1, 0]
    assert model.predict(far) == pytest.approx(np.c_[lines.max(axis=0), lines.min(axis=0)])


@pytest.mark.parametrize(
    ("quantile", "level", "message"),
    [
        (0.5, 0.9, "several quantiles.*quantile="),
        ([0.1, 0.9], 90, "between 0 and 1"),
        ([0.1, 0.9], 0.99, "up to the level 50/51"),
    ],
)
def test_an_interval_that_cannot_hold_is_refused(quantile, level, message):
    model = surestep.fit("y ~ x", table(50, 0), quantile=quantile)
    with pytest.raises(ValueError, match=message):
        model.predict_interval(table(5, 1), level)


@pytest.mark.filterwarnings("ignore:.*(rows lie|no standard errors)")
@pytest.mark.parametrize(("zeros", "quantile"), [(0.22, [0.1, 0.9]), (0.8, [0.25, 0.75])])
def test_intervals_on_a_lump_nest_and_hold(zeros, quantile):
    model = surestep.fit("y ~ x", table(3000, 0, zeros=zeros), quantile=quantile)
    new = table(10_000, 1, zeros=zeros)
    inner, middle, outer = (model.predict_interval(new, level) for level in (0.5, 0.8, 0.9))
    assert held(outer, new) == pytest.approx(0.9, abs=0.015)
    assert (
        np.ptp(inner, axis=1).mean() <= np.ptp(middle, axis=1).mean() < np.ptp(outer, axis=1).mean()
    )


def test_the_level_holds_for_new_clusters():
    def schools(rng, count):
        school = np.arange(count * 10) // 10
        own = rng.normal(size=(count, 13))[school] + np.outer(
            rng.normal(size=count * 10) / 5, np.eye(13)[0]
        )
        return pl.DataFrame(own, ["y", *"abcdefghijkl"]).with_columns(school=school)

    rng = np.random.default_rng(0)
    new, formula = schools(rng, 1000), f"y ~ {' + '.join('abcdefghijkl')}"
    models = (
        surestep.fit(formula, schools(rng, 40), quantile=[0.2, 0.8], cluster="school")
        for _ in range(4)
    )
    assert np.mean([held(each.predict_interval(new, 0.8), new) for each in models]) > 0.78


@pytest.mark.parametrize("frequency", [None, "n"])
def test_a_long_table_is_calibrated_on_a_sample_that_counts_frequencies(monkeypatch, frequency):
    monkeypatch.setattr(calibration, "_MOST_ROWS", 3000)
    old = table(6000, 0).with_columns(n=1 + 3 * (pl.col("y") > 3))
    model = surestep.fit("y ~ x", old, quantile=[0.1, 0.9], frequency=frequency)
    new = old[np.repeat(np.arange(6000), old["n"] if frequency else 1)]
    assert held(model.predict_interval(new, 0.7), new) == pytest.approx(0.7, abs=0.025)


@pytest.mark.parametrize("effects", ["+ C(person)", "| person"])
def test_a_model_of_its_clusters_effects_is_calibrated_on_their_rows(effects):
    person = np.arange(900) % 30
    old, new = (
        table(900, seed).with_columns(y=pl.col("y") + 9 * person, person=person) for seed in (0, 1)
    )
    model = surestep.fit(f"y ~ x {effects}", old, quantile=[0.2, 0.8], cluster="person")
    assert held(model.predict_interval(new, 0.8), new) == pytest.approx(0.8, abs=0.05)


def test_margins_move_a_band_by_its_padded_width():
    stored = Calibration(0.1, 0.9, 1.0, ((-0.25, 0.0), (0.5, 1.0), (2.0, 2.0)))
    assert Interval([stored], [0.9, 0.1], 0.5).around(np.array([[7.0, 4.0]])).tolist() == [[2, 11]]


@pytest.mark.filterwarnings("ignore:.*(rows lie|no standard errors)")
@pytest.mark.parametrize("quantile", [[0.1, 0.9], [0.1, 0.5, 0.9]])
def test_intervals_of_mostly_zeros_all_hold_zero(quantile):
    model = surestep.fit("y ~ x", table(2000, 0, zeros=0.83), quantile=quantile)
    new = table(2000, 1, zeros=0.83)
    for level in (0.5, 0.8, 0.9):
        bands = model.predict_interval(new, level)
        assert (bands[:, 0] <= 0).all()
        assert (bands[:, 1] >= 0).all()
        assert held(bands, new) == pytest.approx(max(level, 0.83), abs=0.025)


def test_a_narrow_interval_of_a_skewed_target_holds_its_median_and_its_level():
    model, new = surestep.fit("y ~ x", table(3000, 0), quantile=[0.05, 0.5, 0.95]), table(5000, 1)
    bands, medians = model.predict_interval(new, 0.2), model.predict(new)[:, 1]
    assert ((bands[:, 0] < medians) & (medians < bands[:, 1])).all()
    assert held(bands, new) == pytest.approx(0.2, abs=0.025)

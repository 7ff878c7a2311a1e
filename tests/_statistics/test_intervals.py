import numpy as np
import polars as pl
import pytest

import surestep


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


def test_quantiles_keep_their_columns_and_never_cross():
    model = surestep.fit("y ~ x", table(300, 0), quantile=[0.9, 0.1])
    far = pl.DataFrame({"x": [-50.0, 50.0]})
    lines = model.tidy()["estimate"].to_numpy().reshape(2, 2) @ [[1, 1], [-50, 50]]
    assert lines[0, 0] < lines[1, 0]
    assert model.predict(far) == pytest.approx(np.c_[lines.max(axis=0), lines.min(axis=0)])


@pytest.mark.parametrize(
    ("quantile", "level", "message"),
    [
        (0.5, 0.9, r"fit with quantile=\[0.05,0.95\]"),
        ([0.1, 0.9], 90, "between 0 and 1"),
        ([0.1, 0.9], 0.99, "up to the level 50/51"),
    ],
)
def test_an_interval_that_cannot_hold_is_refused(quantile, level, message):
    model = surestep.fit("y ~ x", table(50, 0), quantile=quantile)
    with pytest.raises(ValueError, match=message):
        model.predict_interval(table(5, 1), level)

from pathlib import Path

import polars as pl
import pytest

from surestep._experiments.registry import EXPERIMENTS, select


@pytest.fixture
def final(surestep):
    """Run an experiment, and return the last value of a column for each group of rows."""

    def run(name, column, *by):
        outcome = surestep(f"reproduce {name} --quick --output out/new")
        assert outcome.code == 0, outcome.err
        assert outcome.out.startswith(f"{name}:")
        assert Path(f"out/new/{name}.png").read_bytes().startswith(b"\x89PNG")
        rows = pl.read_csv(f"out/new/{name}.csv").select(*by, column).rows()
        return {row[0] if len(by) == 1 else row[:-1]: row[-1] for row in rows}

    return run


def test_no_name_lists_the_experiments(surestep):
    names = [line.split()[0] for line in surestep("reproduce").out.splitlines()]
    assert names == [each.name for each in EXPERIMENTS]
    assert select("convex") + select("networks") == list(EXPERIMENTS)
    assert not Path("results").exists()


def test_bad_arguments_end_in_one_line(surestep):
    unknown = surestep("reproduce gam")
    assert (unknown.code, unknown.err.count("\n")) == (1, 1)
    assert "game" in unknown.err
    blocked = surestep("reproduce game --output taken.csv", taken="")
    assert blocked.code == 1
    assert "cannot make the folder" in blocked.err


def test_safeguard(final):
    loss = final("safeguard", "last_mean", "method", "setting")
    # At 0 the loss is the mean of |b|, which is about 0.8.
    assert loss["SPS_safe", "M = 10"] == pytest.approx(0.8, abs=0.1)


def test_too_large_a_safeguard_is_slow(final):
    loss = final("safeguard-sweep", "last_mean", "method", "setting")
    assert loss["SPS_safe", "M = 10000"] > 2 * loss["SPS_safe", "M = 10"]


def test_svm(final):
    gap = final("svm", "last_mean", "method", "setting")
    assert min(gap.values()) > 0
    assert gap["SPS*, no momentum", "exact x*"] < gap["subgradient, no momentum", "step 0.0001"] / 2


def test_bias(final):
    x = final("bias", "x", "method")
    assert x["SPS_safe, M = 1"] > 2
    assert x["default"] == pytest.approx(1, abs=0.3)


def test_toy(final):
    upper = final("toy", "quantile_99", "noise", "method")
    assert upper["1.5-stable", "SGD"] > 10 * upper["1.5-stable", "clipped SGD"]
    assert upper["Gaussian", "SGD"] < 0.2


def test_fixed_point(final):
    x = final("fixed-point", "x", "problem", "method")
    assert list(x.values()) == pytest.approx([0, 2, 2, 0.5, 3, 3], abs=1e-3)


def test_quantiles(final):
    upper = final("quantiles", "quantile_99", "method")
    assert upper["naive clipping"] == pytest.approx(125, rel=0.01)
    assert max(upper["shift"], upper["star"], upper["default"]) < 1 < upper["Prox-SGD"]


def test_acceleration(final):
    gap = final("acceleration", "gap", "method")
    assert list(gap.values()) == pytest.approx([4.4e-4, 6.9e-7, 1.2], rel=0.05)


def test_workers(final):
    median = final("workers", "median", "workers")
    assert median[16] < 0.75 * median[4]


def test_game(final):
    distance = final("game", "distance", "method")
    assert distance["SEG-shift"] < 1e-12
    assert min(distance["naive SEG"], distance["SGDA-shift"]) > 0.25

"""A slice of the oracle battery, on seeds that chose none of the defaults' constants."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def battery(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "oracles")
    return importlib.import_module("battery")


def test_the_defaults_stay_near_the_tuned_baselines_and_say_when_they_are_done(battery, tmp_path):
    runs = battery.measure("synthetic", range(20_000, 20_012), tmp_path)
    assert battery.is_good(runs).sum() >= 11
    assert runs.default.max() < battery.RAN_AWAY
    assert not runs.wrong.any()
    smooth = ~runs.kind.str.contains("absolute|kinked")
    assert runs.solved[smooth & (runs.default < 1e-12)].mean() == 1
    battery.report(runs)


def test_no_textbook_family_runs_away(battery):
    runs = battery.measure("textbook", range(20_000, 20_010))
    assert runs.default.max() < battery.RAN_AWAY
    assert runs.default.median() < 0.2
    assert not runs.wrong.any()

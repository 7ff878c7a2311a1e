"""A slice of the oracle battery, on seeds that chose none of the defaults' constants."""

import importlib
from pathlib import Path

import pytest


@pytest.fixture
def battery(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("oracle_battery")


def test_the_defaults_stay_near_the_tuned_baselines_and_say_when_they_are_done(battery, tmp_path):
    runs = battery.measure(range(20_000, 20_012), tmp_path)
    assert battery.is_good(runs, "default").sum() >= 11
    assert runs.default.max() < battery.DIVERGED
    assert not runs.solved[runs.default > 0.05].any()
    assert runs.solved[runs.default < 1e-4].mean() > 0.7
    battery.report(runs)

"""A slice of the certificates' benchmark: ill-conditioned fits against an exact solver."""

import importlib
from contextlib import suppress
from pathlib import Path

import pytest

from surestep._core import InputError

# Every design with every loss, in both precisions.
SEEDS = range(260)
# Rounding to float32 that shows only in the penalty, only in exact sums, and in a nearly exact fit.
ROUNDED = [60932, 60829, 60835]


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "tables")
    return importlib.import_module("linear_certificates")


def test_no_certificate_is_false_and_most_fits_have_one(benchmark):
    outcomes = [*map(benchmark.run, SEEDS)]
    outcomes += [benchmark.run(seed, benchmark.LOSSES[:9]) for seed in ROUNDED]
    assert [each for each in outcomes if each.is_false] == []
    converged = [each for each in outcomes if each.status == "converged"]
    assert len(converged) >= 0.9 * len(outcomes)
    assert max(each.gap for each in converged) <= 1e-4
    # A poor reference would let a false certificate pass.
    assert sum(each.beats_reference for each in converged) <= 0.03 * len(outcomes)


def test_nor_is_any_that_passes_give(benchmark, monkeypatch):
    """With no careful solver to hand over to, passes may give up, but must not claim too much."""
    monkeypatch.setattr(
        "surestep.linear_model._fitting.choice.fits_in_memory", lambda table, _: table.depth > 0
    )
    losses, outcomes = ["squared_error", "poisson", "log_loss"], []
    for seed in range(30):
        with suppress(InputError):
            outcomes.append(benchmark.run(seed, losses))
    assert [each for each in outcomes if each.is_false] == []
    assert sum(each.status == "converged" for each in outcomes) >= 20

"""A slice of the certificates' benchmark: ill-conditioned fits against an exact solver."""

import importlib
from pathlib import Path

# Every design with every loss, in both precisions.
SEEDS = range(260)
# Rounding to float32 that shows only in the penalty, only in exact sums, and in a nearly exact fit.
ROUNDED = [60932, 60829, 60835]


def test_no_certificate_is_false_and_most_fits_have_one(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks" / "tables")
    benchmark = importlib.import_module("linear_certificates")
    outcomes = [*map(benchmark.run, SEEDS)]
    outcomes += [benchmark.run(seed, benchmark.LOSSES[:9]) for seed in ROUNDED]
    assert [each for each in outcomes if each.is_false] == []
    converged = [each for each in outcomes if each.status == "converged"]
    assert len(converged) >= 0.9 * len(outcomes)
    assert max(each.gap for each in converged) <= 1e-4
    # A poor reference would let a false certificate pass.
    assert sum(each.beats_reference for each in converged) <= 0.03 * len(outcomes)

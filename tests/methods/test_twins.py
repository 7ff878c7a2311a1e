"""The defaults against their twins, step by step."""

import itertools

import numpy as np
import pytest
import twins

from surestep import minimize, prox, solve_vi

FIELDS = {
    "skewed": lambda x, rng: x - 3 + rng.pareto(1.5, 3),
    "mostly zero": lambda x, rng: (x - 2) * (rng.random() < 0.3),
    "far": lambda x, rng: np.tanh(x - 500) + rng.normal(size=3),
    "badly scaled": lambda x, rng: [1, 1e-2, 30] * (x - 0.01 + 0.01 * rng.normal(size=3)),
    "a wall": lambda x, rng: np.expm1(x - 20) + 0.1 * rng.normal(size=3),
    "rare": lambda x, rng: x - 50 * (rng.random() < 0.05),
}


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize(("workers", "penalty"), [(1, prox.L1(0.1)), (2, prox.GroupLasso(0.1))])
@pytest.mark.parametrize("moves", [1, 2], ids=["minimize", "solve_vi"])
def test_the_defaults_follow_their_twins(name, workers, penalty, moves):
    field, x0, seen = FIELDS[name], np.arange(3.0), []
    draws = 64 if name == "a wall" else 140  # Each bounce multiplies the rounding errors.
    solve, oracle = (solve_vi, field) if moves == 2 else (minimize, lambda *a: (None, field(*a)))
    solve([oracle] * workers, x0, prox=penalty, steps=draws // moves, callback=seen.append)
    twin = twins.default([field] * workers, x0, penalty, workers == 1, extragradient=moves == 2)
    expected = list(itertools.islice(twin, moves - 1, draws, moves))
    np.testing.assert_allclose(
        [(step.x_last, step.x) for step in seen], expected, rtol=1e-6, atol=1e-9
    )

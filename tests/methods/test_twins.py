"""The defaults against their twins, step by step."""

import numpy as np
import pytest
import twins

from surestep import minimize, prox, solve_vi

FIELDS = {
    "skewed": lambda x, rng: x - 3 + rng.pareto(1.5, 3),
    "mostly zero": lambda x, rng: (x - 2) * (rng.random() < 0.3),
    "far": lambda x, rng: np.tanh(x - 500) + rng.normal(size=3),
}


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("extragradient", [False, True])
def test_the_defaults_follow_their_twins(name, workers, extragradient):
    field, x0, penalty, seen = FIELDS[name], np.arange(3.0), prox.L1(0.1), []
    solve, oracle = (solve_vi, field) if extragradient else (minimize, lambda *a: (None, field(*a)))
    solve([oracle] * workers, x0, prox=penalty, steps=130, callback=seen.append)
    expected = list(twins.default([field] * workers, x0, penalty, 130, extragradient))
    np.testing.assert_allclose(
        [(step.x_last, step.x) for step in seen], expected, rtol=1e-6, atol=1e-9
    )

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
    "a late shock": lambda x, rng: x - 2 - 1e3 * (rng.random() < 0.02),
    "an outage": lambda x, rng: x - 3 + rng.normal(size=3),
}


def with_outage(field, name):
    calls = itertools.count()
    return lambda x, rng: (
        field(x, rng) + (np.nan if name == "an outage" and 50 <= next(calls) < 59 else 0)
    )


@pytest.mark.filterwarnings("ignore:.*Not yet arrived")
@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize(("workers", "penalty"), [(1, prox.L1(0.1)), (2, prox.GroupLasso(0.1))])
@pytest.mark.parametrize("moves", [1, 2], ids=["minimize", "solve_vi"])
def test_the_defaults_follow_their_twins(name, workers, penalty, moves):
    ours, theirs = ([with_outage(FIELDS[name], name) for _ in range(workers)] for _ in range(2))
    x0, seen = np.arange(3.0), []
    draws = 64 if name == "a wall" else 140  # Each bounce multiplies the rounding errors.
    oracles = ours if moves == 2 else [lambda *a, field=field: (None, field(*a)) for field in ours]
    solve = solve_vi if moves == 2 else minimize
    result = solve(oracles, x0, prox=penalty, steps=draws // moves, callback=seen.append)
    twin = twins.default(theirs, x0, penalty, workers == 1, extragradient=moves == 2)
    expected = list(itertools.islice(twin, moves * len(seen)))
    points = [each[:2] for each in expected[moves - 1 :: moves]]
    np.testing.assert_allclose([(s.x_last, s.x) for s in seen], points, rtol=1e-6, atol=1e-9)
    clipped = np.reshape([each[2] for each in expected], (-1, moves)).mean(axis=1)
    np.testing.assert_array_equal(result.history.clipped, clipped)


def test_a_run_of_no_steps_recommends_its_start():
    assert minimize(FIELDS["far"], [1, 2, 3], steps=0).x.tolist() == [1, 2, 3]


def test_a_step_shrinks_no_further_than_rounding():
    result = minimize(lambda x, rng: (None, np.sign(x - 1000.1)), [1000.0])
    assert 1e-12 < result.history.step[-1] < 1e-11

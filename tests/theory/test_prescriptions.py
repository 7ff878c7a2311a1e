import math

import numpy as np
import pytest

from surestep import minimize, prox, theory

CONSTANTS = {"smoothness": 2, "radius": 3, "steps": 1000, "moment": 1.5, "workers": 8}
A = math.log(48 * 8 * 1000 / 0.01)


@pytest.mark.parametrize(
    ("constants", "step", "bound"),
    [
        ({}, 1 / (2 * A), 18 * A / 1000),
        ({"heterogeneity": 99}, 3 * 8**0.5 / (99 * A), 3 * 99 * A / (8**0.5 * 1000)),
        ({"noise": 5}, 3 * 2 / (5 * 100 * A ** (1 / 3)), 15 * (A / 8000) ** (1 / 3)),
    ],
)
def test_each_term_of_the_convex_theorem(constants, step, bound):
    method, found = theory.convex(**CONSTANTS, **constants)
    assert (method.step, method.clip, found) == pytest.approx((step, 24 / (step * A), bound))
    assert (method.shift_rate, method.average) == (0, True)


def test_the_strongly_convex_step_solves_its_implicit_equation():
    method, bound = theory.strongly_convex(convexity=1, noise=0.1, **CONSTANTS)
    log_b = method.step * 1001
    assert math.exp(log_b) == pytest.approx((8000 / A) ** (2 / 3) * 9 / (0.1 * log_b) ** 2)
    assert bound == pytest.approx(9 / math.exp(log_b))
    assert method.clip(1001) / method.clip(0) == pytest.approx(math.exp(-log_b / 2))


def test_the_accelerated_schedules():
    method, _ = theory.accelerated(**CONSTANTS)
    assert method.step == pytest.approx(8 / (2 * A**4))
    assert method.clip(4) == pytest.approx(24 / (3 * method.step * A))
    assert method.shift_rate(0) == pytest.approx(4 / (A * (math.ceil(A**2) + 2)) ** 2)
    assert method.shift_rate(997) == pytest.approx(1999e-6)


@pytest.mark.parametrize("name", ["convex", "strongly_convex", "accelerated"])
def test_a_run_meets_the_bound_under_heavy_tails(name):
    """f = (x - 3)^2 / 2 and the penalty |x| have the solution 2, where the gradient is -1."""
    constants = {"smoothness": 1, "radius": 2, "steps": 3000, "heterogeneity": 1}
    constants |= {"convexity": 1} if name == "strongly_convex" else {}
    # Student's t with 1.8 degrees of freedom has E|t|^1.5 below 4^1.5.
    method, bound = getattr(theory, name)(**constants, noise=0.4, moment=1.5)

    def oracle(x, rng):
        return None, x - 3 + 0.1 * rng.standard_t(1.8)

    for seed in range(3):
        (x,) = minimize(oracle, [0.0], method, prox.L1(1.0), 3000, seed).x
        assert (x - 2) ** 2 <= bound < 1


@pytest.mark.parametrize(
    "bad", [{"moment": 1}, {"radius": 0}, {"failure": 0}, {"noise": np.nan}, {"convexity": 3}]
)
def test_a_bad_constant_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        theory.strongly_convex(**CONSTANTS | {"convexity": 1} | bad)

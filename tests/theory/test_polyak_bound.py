import math

import numpy as np
import pytest

from surestep import minibatch, minimize, theory
from surestep.methods import IMASPSSafe, SPSSafe

STEPS = 400
# The method, how many steps reach the point that the theorem bounds, and that point.
THEOREMS = {
    "3.1": (SPSSafe, STEPS, "x_mean"),
    "3.4": (lambda m: IMASPSSafe(m, averaging=9), STEPS, "x_mean"),
    "3.5": (lambda m: IMASPSSafe(m, averaging="growing"), STEPS - 1, "x_last"),
}


@pytest.mark.parametrize("theorem", THEOREMS)
@pytest.mark.parametrize("safeguard", [0.5, 25.0])
@pytest.mark.parametrize("misfit", [0.0, 0.3], ids=["interpolating", "noisy"])
def test_the_bound_holds_for_least_absolute_deviations(theorem, safeguard, misfit):
    rng = np.random.default_rng(0)
    rows, solution = rng.normal(size=(30, 4)), np.full(4, 2.0)
    rows *= 2 / np.linalg.norm(rows, axis=1, keepdims=True)
    # Each row comes twice, with opposite errors, so no point has a loss below the solution's.
    errors = misfit * rng.uniform(size=30)
    rows, errors = np.r_[rows, rows], np.r_[errors, -errors]
    targets = rows @ solution + errors
    oracle = minibatch("absolute_error", rows, targets, batch_size=1)

    def gap(x):
        return np.abs(rows @ x - targets).mean() - np.abs(errors).mean()

    method, steps, point = THEOREMS[theorem]
    runs = [minimize(oracle, np.zeros(4), method(safeguard), None, steps, s) for s in range(4)]
    bound = theory.polyak_bound(
        lipschitz=2, radius=4, steps=STEPS, safeguard=safeguard, excess=np.mean(errors**2) ** 0.5
    )
    assert np.mean([gap(getattr(run, point)) for run in runs]) <= bound < gap(np.zeros(4)) / 2


@pytest.mark.parametrize(
    ("safeguard", "excess", "bound"), [(0, 0, 3), (0, 1, math.inf), (1, 2, 9), (25, 2, 7)]
)
def test_values(safeguard, excess, bound):
    constants = {"lipschitz": 3, "radius": 10, "steps": 100}
    assert theory.polyak_bound(**constants, safeguard=safeguard, excess=excess) == bound

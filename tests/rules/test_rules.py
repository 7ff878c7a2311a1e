import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from surestep.rules.arithmetic import at_least, at_most, soft_threshold
from surestep.rules.averaging import blend, linear_weight
from surestep.rules.polyak import polyak_step, smooth_safeguard
from surestep.rules.shrinkage import elastic_net, shrink


def test_comparisons_take_any_mix_of_floats_and_arrays():
    pair = np.array([1.0, 3.0])
    assert (at_least(1.0, 2.0), at_most(1.0, 2.0)) == (2.0, 1.0)
    assert at_least(pair, 2.0).tolist() == at_least(2.0, pair).tolist() == [2.0, 3.0]
    assert at_most(pair, 2.0).tolist() == at_most(2.0, pair).tolist() == [1.0, 2.0]
    assert soft_threshold(np.array([-3.0, 0.5, 3.0]), 1.0).tolist() == [-2.0, 0.0, 2.0]


@pytest.mark.parametrize(
    ("excess", "squared_norm", "safeguard", "step"),
    [(2.0, 4.0, 1.0, 0.5), (2.0, 0.01, 1.0, 2.0), (-1.0, 4.0, 1.0, 0.0), (0.0, 0.0, 0.0, 0.0)],
)
def test_polyak_step(excess, squared_norm, safeguard, step):
    assert polyak_step(excess, squared_norm, safeguard) == step


def test_smooth_safeguard_starts_at_the_first_norm():
    first = smooth_safeguard(0.0, 4.0, 0)
    assert first == 4.0
    assert smooth_safeguard(first, 14.0, 1) == pytest.approx(5.0)


def test_linear_weights_give_the_mean_weighted_by_position():
    samples, mean = [3.0, 1.0, 4.0, 1.0, 5.0], 0.0
    for count, sample in enumerate(samples, 1):
        mean = blend(mean, sample, linear_weight(count))
    assert mean == pytest.approx(np.average(samples, weights=[1, 2, 3, 4, 5]))


@pytest.mark.parametrize("seed", range(30))
def test_shrink_minimizes_its_objective(seed):
    rng = np.random.default_rng(seed)
    value, (l1, l2), (lower, upper) = (
        3 * rng.normal(),
        rng.random(2),
        np.sort(2 * rng.normal(size=2)),
    )
    best = minimize_scalar(
        lambda u: (u - value) ** 2 / 2 + elastic_net(u, l1, l2),
        bounds=(lower, upper),
        options={"xatol": 1e-10},
    )
    assert shrink(value, l1, l2, lower, upper) == pytest.approx(best.x, abs=1e-6)

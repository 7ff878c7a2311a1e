import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from surestep._rules.arithmetic import at_least, at_most, or_else, soft_threshold
from surestep._rules.averaging import blend, momentum_weight, recent_weight
from surestep._rules.clipping import clip_factor, shift_update, triangle_step, triangle_weight
from surestep._rules.polyak import (
    Sized,
    capped_step,
    polyak_step,
    safeguarded_step,
    smooth_safeguard,
)
from surestep._rules.shrinkage import elastic_net, shrink


def test_comparisons_take_any_mix_of_floats_and_arrays():
    pair = np.array([1.0, 3.0])
    assert (at_least(1.0, 2.0), at_most(1.0, 2.0)) == (2.0, 1.0)
    assert at_least(pair, 2.0).tolist() == at_least(2.0, pair).tolist() == [2.0, 3.0]
    assert at_most(pair, 2.0).tolist() == at_most(2.0, pair).tolist() == [1.0, 2.0]
    assert (at_least(3.0, 2.0), at_most(3.0, 2.0), or_else(0.0, 2.0), or_else(3.0, 2.0)) == (
        3,
        2,
        2,
        3,
    )
    assert soft_threshold(np.array([-3.0, 0.5, 3.0]), 1.0).tolist() == [-2.0, 0.0, 2.0]


@pytest.mark.parametrize(
    ("excess", "squared_norm", "safeguard", "step"),
    [
        (2.0, 4.0, 1.0, 0.5),
        (2.0, 0.01, 1.0, 2.0),
        (-1.0, 4.0, 1.0, 0.0),
        (1.0, 0.0, 0.0, 0.0),
        (1e-30, 1e-30, 0.0, 1.0),
    ],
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
        mean = blend(mean, sample, recent_weight(count - 1, 2))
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


def test_the_penalty_and_the_weights_by_hand():
    assert elastic_net(-3.0, 2.0, 5.0) == 6 + 22.5
    assert (momentum_weight(3), recent_weight(6, 2)) == (0.25, 0.25)


def test_a_float_fallback_takes_an_arrays_precision():
    assert or_else(np.zeros(1, np.float32), 0.1).dtype == np.float32


def test_safeguarded_steps():
    assert safeguarded_step(6.0, 2.0, 9.0, 5, 3.0) == (2, True, 3)
    assert safeguarded_step(6.0, 4.0, 9.0, 5, 3.0) == (1.5, False, 3)
    assert safeguarded_step(6.0, 2.0, 12.0, 5, "smooth") == pytest.approx((6 / 11, True, 11))
    assert Sized(1.0) == (1, False, 0)


def test_capped_steps():
    assert capped_step(6.0, 4.0, 0.0, 0.5, 5.0, None) == (3, False, 0)
    assert capped_step(6.0, 4.0, 0.0, 0.5, 2.0, None) == (2, True, 0)
    assert capped_step(6.0, 0.25, 0.0, 0.5, np.inf, None) == (48, False, 0)
    # The smooth cap, once there is one, replaces the first. Here it doubles in four steps.
    assert capped_step(6.0, 4.0, 1.5, 0.5, 9.0, 4) == (1.5, True, 1.5 * 2**0.25)
    assert capped_step(0.0, 4.0, 1.5, 0.5, 9.0, 4) == (0, False, 1.5)
    assert capped_step(6.0, 4.0, 0.0, 0.5, np.inf, 1) == (3, False, 6)
    assert np.isfinite(np.float32(capped_step(1e9, 1e-35, 0.0, 1.0, np.inf, None).step))


def test_clipping_and_the_similar_triangles():
    assert [clip_factor(norm, 2.0) for norm in (8.0, 1.0, 0.0)] == [0.25, 1, 1]
    assert shift_update(1.0, 8.0, 0.25, 0.5) == (3, 2)
    assert (triangle_step(0.5, 3), triangle_weight(1.0, 3.0), triangle_weight(0.0, 0.0)) == (
        1.25,
        0.25,
        0,
    )

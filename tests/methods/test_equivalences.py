import itertools

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from surestep import methods, minibatch, minimize, prox
from surestep.linear_model import LinearRegressor

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(40, 5)), RNG.normal(size=40)
ORACLE = minibatch("absolute_error", A, B, batch_size=4)


def run(method, oracle=ORACLE, steps=60, **options):
    return minimize(oracle, np.ones(5), method, steps=steps, **options)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (methods.SPSSafe(1.44), methods.ClippedSPSSafe(1.2)),
        (methods.SPSSafe("smooth"), methods.IMASPSSafe("smooth", averaging=0)),
        (methods.SPSSafe(0), methods.SPS()),
        (methods.SPS(), methods.SPSMax(c=1, cap=np.inf)),
        (methods.Subgradient(0.1), methods.ProxSGD(0.1)),
        (methods.ProxSGD(0.1), methods.ProxClippedSGDShift(0.1, np.inf, 0.3)),
        (methods.ProxClippedSGD(0.1, 0.5), methods.ProxClippedSGDShift(0.1, 0.5, 0)),
    ],
)
@pytest.mark.parametrize("penalty", [None, prox.L1(0.01)])
def test_methods_coincide(first, second, penalty):
    points = [run(method, prox=penalty).x_last for method in (first, second)]
    np.testing.assert_allclose(*points, atol=1e-10)


@pytest.mark.parametrize("averaging", [9.0, "growing"])
def test_iterate_averaging_is_heavy_ball(averaging):
    rng, x, previous = np.random.default_rng(0), np.ones(5), np.ones(5)
    for t in range(60):
        now, following = (t, t + 1) if averaging == "growing" else (averaging, averaging)
        x, previous = x + (now * (x - previous) - 0.3 * ORACLE(x, rng)[1]) / (1 + following), x
    np.testing.assert_allclose(run(methods.IMA(0.3, averaging)).x_last, x)


@pytest.mark.parametrize("safeguard", [1.0, "smooth"])
@pytest.mark.parametrize("averaging", [0.0, 9.0, "growing"])
def test_the_compiled_solver_takes_the_same_steps(safeguard, averaging):
    batches = itertools.cycle(
        minibatch("absolute_error", *batch)
        for batch in zip(A.reshape(5, 8, 5), B.reshape(5, 8), strict=True)
    )
    method = methods.IMASPSSafe(safeguard, averaging=averaging)
    result = minimize(lambda x, rng: next(batches)(x, rng), np.zeros(5), method, steps=15)
    model = LinearRegressor("absolute_error", solver="ima_sps_safe", fit_intercept=False)
    model.set_params(
        safeguard=safeguard, averaging=averaging, batch_size=8, shuffle=False, max_iter=3
    )
    with pytest.warns(ConvergenceWarning):
        model.fit(A, B)
    np.testing.assert_allclose(model.coef_, result.x, atol=1e-12)


def scripted(*answers):
    remaining = iter(answers)
    return lambda x, rng: next(remaining)


def test_the_smooth_cap_follows_the_previous_step():
    oracle = scripted((1, [2.0]), (9, [1.0]), (0, [1.0]), (9, [1.0]), (0.25, [1.0]))
    method = methods.SPSMax(c=0.5, cap=1, batches_per_epoch=1)
    history = minimize(oracle, [0], method, steps=5).history
    assert history.step.tolist() == [0.5, 1, 0, 2, 0.5]
    assert history.clipped.tolist() == [0, 1, 0, 1, 0]


def test_the_third_value_is_the_batchs_bound():
    answers = (5, [2.0], 1), (3, [1.0], 4)
    assert minimize(scripted(*answers), [0], methods.SPSStar(), steps=2).history.step.tolist() == [
        1,
        0,
    ]
    # z = -2 and x = -1 after the first step, so <g, z - x> = 1 makes up for f - f* = -1 and more.
    answers = (5, [2.0], 1), (3, [-2.0], 4)
    result = minimize(scripted(*answers), [0], methods.IMASPS(averaging=1), steps=2)
    assert result.history.step.tolist() == [1, 0.25]


def test_workers_make_one_batch():
    halves = [minibatch("huber", A[rows], B[rows]) for rows in (slice(20), slice(20, 40))]
    whole = minibatch("huber", A, B, batch_size=40)
    np.testing.assert_allclose(*(run(methods.IMASPSSafe(), each).x for each in (halves, whole)))

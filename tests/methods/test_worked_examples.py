"""Iterates worked out in exact arithmetic, and errors from an independent prototype."""

import numpy as np
import pytest

from surestep import methods, minimize, prox, solve_vi
from surestep._experiments.ensemble import NoisyProblem, run_ensemble
from surestep._experiments.noise import stable


def towards(centre):
    return lambda x, rng: (None, x - centre)


def iterates(oracle, x0, method, penalty, steps):
    seen = []
    minimize(oracle, [x0], method, penalty, steps, callback=lambda step: seen.append(*step.x_last))
    return seen


def test_clipping_without_a_shift_leaves_the_solution_of_a_lasso():
    def path(method):
        return iterates(towards(3), 2.0, method, prox.L1(1), 200)

    naive = path(methods.ProxClippedSGD(0.5, 0.5))
    assert naive == [7 / 4, 3 / 2, 5 / 4, 1, 3 / 4, 1 / 2, 1 / 4] + [0] * 193
    assert path(methods.ProxClippedSGDStar(0.5, 0.5, shifts=[-1])) == [2] * 200
    shifted = path(methods.ProxClippedSGDShift(0.5, 0.5, 0.5))
    assert shifted[:6] == [7 / 4, 13 / 8, 13 / 8, 7 / 4, 15 / 8, 31 / 16]
    assert shifted[-1] == pytest.approx(2, abs=1e-12)


def test_accelerated_iterates():
    method = methods.ProxClippedSSTMShift(0.5, 2, lambda k: (2 * k + 5) / (k + 3) ** 2)
    expected = [1 / 2, 47 / 40, 119 / 72, 12079 / 6272]
    assert iterates(towards(3), 0.0, method, prox.L1(1), 4) == pytest.approx(expected)


def test_three_unlike_workers():
    workers = [towards(0), towards(0), towards(9)]
    naive = iterates(workers, 3.0, methods.ProxClippedSGD(0.5, 1), None, 200)
    shifted = iterates(workers, 3.0, methods.ProxClippedSGDShift(0.5, 1, 0.5), None, 200)
    star = iterates(workers, 3.0, methods.ProxClippedSGDStar(0.5, 1, [[3], [3], [-6]]), None, 5)
    assert naive[-1] == pytest.approx(1 / 2)
    assert shifted[:4] == pytest.approx([17 / 6, 31 / 12, 9 / 4, 23 / 12])
    assert [shifted[-1], *star] == pytest.approx([3] * 6)


def test_a_game_on_a_box():
    workers = [
        lambda x, rng, own=own: np.array([x[1] + 0.25, 0.5 - x[0]]) + own
        for own in ([4, 0], [-2, 3], [-2, -3])
    ]

    def solve(method, steps=300):
        return solve_vi(workers, [1, 1], method, prox.Box(-1, 1), steps)

    def distance(method, point="x_last"):
        return np.linalg.norm(getattr(solve(method), point) - [0.5, -0.25])

    assert solve(methods.ProxClippedSEGShift(0.5, 1, 0.5), 1).x_last == pytest.approx(
        [0.91606078, 1]
    )
    assert distance(methods.ProxClippedSEGShift(0.5, 1, 0.5)) < 1e-12
    assert distance(methods.ProxClippedSEGShift(0.5, 1, 0), "x") == pytest.approx(0.26, abs=0.005)
    assert distance(methods.ProxClippedSGDAShift(0.5, 1, 0.5)) > 0.4


W = np.array([5.0, -5, 5, -5, 5, 0, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("method", "median", "tail"),
    [
        (methods.ProxSGD(0.01), 0.36, (15, 1000)),
        (methods.ProxClippedSGD(0.01, 5), 125, (124, 126)),
        (methods.ProxClippedSGDStar(0.01, 5, np.tile(-W, (200, 1))), 0.062, (0.15, 0.3)),
        (methods.ProxClippedSGDShift(0.01, 5, 0.02), 0.077, (0.18, 0.35)),
    ],
)
def test_error_quantiles_under_stable_noise(method, median, tail):
    problem = NoisyProblem([lambda x: x - 2 * W], stable, np.zeros(10), W, prox.L1(5))
    (points,) = run_ensemble(problem, method, [1000], seeds=200)
    errors = problem.distance(points.last) ** 2
    assert np.median(errors) == pytest.approx(median, rel=0.25)
    assert tail[0] < np.quantile(errors, 0.99) < tail[1]


@pytest.mark.parametrize(
    ("method", "gap"),
    [
        (methods.ProxClippedSGDShift(1, 1, 0.1), 4.4e-4),
        (
            methods.ProxClippedSSTMShift(
                0.5, lambda k: 4 / (k + 2), lambda k: (2 * k + 5) / (k + 3) ** 2
            ),
            6.9e-7,
        ),
        (methods.ProxClippedSSTMShift(0.5, lambda k: 4 / (k + 2), 0), 1.2),
    ],
)
def test_acceleration_needs_the_shift(method, gap):
    e = np.logspace(-4, 0, 20)
    x = minimize(lambda x, rng: (None, e * x - e - 0.01), np.zeros(20), method, prox.L1(0.01)).x
    objective = e @ x**2 / 2 - (e + 0.01) @ x + 0.01 * abs(x).sum()
    assert objective + e.sum() / 2 == pytest.approx(gap, rel=0.05)


@pytest.mark.parametrize(("n", "median"), [(4, 0.019), (16, 0.0069), (64, 0.0030)])
def test_more_workers_help(n, median):
    fields = [lambda x, i=i: x - [3, -3] - 5 * (-1) ** i for i in range(n)]
    problem = NoisyProblem(fields, stable, np.zeros(2), np.array([2, -2]), prox.L1(1))
    method = methods.ProxClippedSGDShift(0.02, 5 * n ** (2 / 3), 0.05)
    (points,) = run_ensemble(problem, method, [500], seeds=100)
    assert np.median(problem.distance(points.last) ** 2) == pytest.approx(median, rel=0.4)

"""The defaults, untuned, on problems of very different shapes and scales."""

import numpy as np
import pytest

from surestep import methods, minimize, prox, solve_vi
from surestep._experiments.ensemble import NoisyProblem, run_ensemble
from surestep._experiments.noise import gaussian, pareto, stable

ROTATION = np.array([[0.0, 1.0], [-1.0, 0.0]])


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("steepness", [1e-6, 1e6])
@pytest.mark.parametrize(
    ("shape", "accuracy"), [(lambda r: r, 1e-4), (np.sign, 1e-2), (lambda r: r**3, 0.2)]
)
def test_minimize_needs_no_scale(scale, steepness, shape, accuracy):
    result = minimize(lambda x, rng: (None, steepness * shape(x / scale - [1, -2])), [0, 0])
    np.testing.assert_allclose(result.x / scale, [1, -2], atol=accuracy)


@pytest.mark.parametrize("scale", [1e-3, 1e4])
def test_solve_vi_needs_no_scale(scale):
    result = solve_vi(lambda x, rng: ROTATION @ (x / scale - [1, -2]), [0, 0])
    np.testing.assert_allclose(result.x / scale, [1, -2], atol=1e-3)


@pytest.mark.parametrize(
    ("method", "field"),
    [
        (methods.AutoShift(), lambda x: x - 3),
        (methods.AutoExtragradient(), lambda x: (x - 2) @ ROTATION - 1),
    ],
)
def test_skewed_noise_of_infinite_variance_leaves_no_bias(method, field):
    problem = NoisyProblem([field], pareto, np.zeros(2), np.full(2, 2.0), prox.L1(1))
    early, late = (
        np.median(problem.distance(points.recommended))
        for points in run_ensemble(problem, method, [500, 8000], seeds=40)
    )
    # The best possible rate, k^(-1/3), gives a factor of 0.4.
    assert late < 0.55 * early


def student(rng, shape):
    return rng.standard_t(1.5, shape)


def test_symmetric_heavy_tails_do_not_hold_x_at_its_start():
    centre = np.linspace(-3, 4, 6)
    problem = NoisyProblem([lambda x: np.tanh(x - centre)], student, np.zeros(6), centre)
    (points,) = run_ensemble(problem, methods.AutoShift(), [1000], seeds=100)
    errors = problem.distance(points.recommended) / problem.distance(problem.x0)
    assert (np.quantile(errors, [0.5, 0.95]) < [0.09, 0.2]).all()


@pytest.mark.parametrize("start", [0, 1e4])
def test_symmetric_heavy_tails_leave_a_light_tail_of_errors(start):
    solution = np.array([5.0, -5, 5, -5, 5, 0, 0, 0, 0, 0])
    x0 = np.full(10, float(start))
    problem = NoisyProblem([lambda x: x - 2 * solution], stable, x0, solution, prox.L1(5.0))
    (points,) = run_ensemble(problem, methods.AutoShift(), [1000], seeds=100)
    # Unclipped, the mean of all draws would be off by more than 1 in a tenth of the runs.
    assert np.quantile(problem.distance(points.recommended), 0.95) < 0.6


@pytest.mark.parametrize(("common", "rare", "chance"), [(0, 1, 0.05), (1, 30, 0.1)])
def test_rare_gradients_lead_away_from_the_start(common, rare, chance):
    def noise(rng, shape):
        return common - rare * (rng.random(shape) < chance)

    solution = np.full(1, rare * chance - common)
    problem = NoisyProblem([lambda x: x], noise, np.zeros(1), solution, prox.NonNegative())
    (points,) = run_ensemble(problem, methods.AutoShift(), [1000], seeds=100)
    errors = problem.distance(points.recommended) / solution
    assert (np.quantile(errors, [0.5, 0.9]) < [0.33, 0.75]).all()


def test_noise_does_not_keep_a_game_circling():
    problem = NoisyProblem([lambda x: (x - 2) @ ROTATION], gaussian, np.zeros(2), np.full(2, 2.0))
    (points,) = run_ensemble(problem, methods.AutoExtragradient(), [4000], seeds=20)
    # The mean of all 8,000 draws would have a median error of 0.013.
    assert np.median(problem.distance(points.recommended)) < 0.03


def test_gradients_that_are_mostly_zero():
    result = minimize(lambda x, rng: (None, (x - 2) * (rng.random() < 0.05)), [0.0], steps=5000)
    assert result.x == pytest.approx([2], abs=0.05)


@pytest.mark.parametrize("when", [0, 1, 2, 500, 999])
def test_one_freak_gradient_is_harmless(when):
    calls = iter(range(1000))
    result = minimize(lambda x, rng: (None, x - 2 + 1e30 * (next(calls) == when)), [0.0])
    assert result.x == pytest.approx([2], abs=1e-2)


def test_a_penalty_moves_a_start_where_the_gradient_is_zero():
    result = minimize(lambda x, rng: (None, x - 3), [3.0], prox=prox.L1(1))
    assert result.x == pytest.approx([2], abs=1e-3)


def test_a_linear_objective_ends_on_a_corner():
    result = minimize(lambda x, rng: (None, [3.0, 1.0, 2.0]), [5, 0, 0], prox=prox.Simplex())
    assert result.x == pytest.approx([0, 1, 0], abs=1e-3)


def test_unlike_workers_reach_their_joint_solution():
    workers = [lambda x, rng, c=c: (None, x - c) for c in (0, 0, 900)]
    assert minimize(workers, [0.0]).x == pytest.approx([300], rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_a_minibatched_bilinear_game(seed):
    payoffs = np.eye(5) + 0.5 * np.random.default_rng(0).normal(size=(50, 5, 5))

    def operator(x, rng):
        payoff = rng.choice(payoffs)
        return np.r_[payoff @ x[5:], -payoff.T @ x[:5]]

    assert solve_vi(operator, np.ones(10), seed=seed).x == pytest.approx(np.zeros(10), abs=0.01)


@pytest.mark.parametrize(
    ("field", "x0", "box", "solution"),
    [
        (lambda x: x - 1, [0], None, 1),
        (lambda x: x - 1, [0], prox.Box(-10, 10), 1),
        (lambda x: np.tanh(x - 1), [0], None, 1),
        (lambda q: q + q.sum() - 90, [1, 1], prox.Box(0, 100), 30),
    ],
    ids=["line", "box", "bounded", "Cournot"],
)
def test_textbook_variational_inequalities(field, x0, box, solution):
    result = solve_vi(lambda x, rng: field(x), x0, prox=box)
    np.testing.assert_allclose(result.x, solution)
    assert result.solved


@pytest.mark.parametrize(
    ("gradient", "x0"),
    [(lambda x: np.expm1(x - 1), 21), (lambda x: np.expm1(x - 1), -30), (lambda x: x - 1, 1e9)],
    ids=["steep", "flat before a wall", "far"],
)
def test_the_start_is_forgotten(gradient, x0):
    assert minimize(lambda x, rng: (None, gradient(x)), [x0]).x == pytest.approx([1])


@pytest.mark.parametrize("box", [None, prox.NonNegative()])
def test_coordinates_in_different_units_need_no_rescaling(box):
    units = np.array([1e-2, 1, 1e2])
    result = minimize(lambda x, rng: (None, (x / units - 1) / units), np.zeros(3), prox=box)
    np.testing.assert_allclose(result.x, units, rtol=1e-3)


def test_a_default_steps_back_into_the_oracles_domain():
    result = minimize(lambda x, rng: (None, 1 - 1 / x if x > 0 else [np.nan]), [200.0])
    assert result.history.skipped
    assert result.x == pytest.approx([1])

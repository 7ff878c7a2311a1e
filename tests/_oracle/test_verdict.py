"""A result tells a solution from a run that is improving, stalled or worse than it began."""

import itertools

import numpy as np
import pytest
from scipy import stats

from surestep import methods, minibatch, minimize, prox, solve_vi
from surestep._oracle.residual import BATCHES, Residual
from surestep._oracle.verdict import CRITICAL_T, Evidence, judge


def exact(field):
    return lambda x, rng: (None, field(x))


def valley(slope):
    return exact(lambda x: np.sign(x[0] - x[1]) * np.r_[1, -1] + slope * np.sign(x.sum() - 100))


def test_the_residual_is_the_mean_gradient_and_its_standard_error():
    rng = np.random.default_rng([0, 0])
    spans = (5 + rng.normal(size=(9, 4, 2))).mean(axis=1)
    result = minimize(
        lambda x, rng: (None, 5 + rng.normal(size=2)), [0, 0], methods.ProxSGD(1), steps=36
    )
    assert result.initial_residual == pytest.approx(np.linalg.norm(spans[0]))
    assert result.residual == pytest.approx(np.linalg.norm(spans[1:].mean(axis=0)))
    assert result.residual_noise == pytest.approx((spans[1:].var(axis=0, ddof=1).sum() / 8) ** 0.5)


@pytest.mark.parametrize("method", [None, methods.ProxSGD(0.1), methods.AutoExtragradient()])
@pytest.mark.parametrize("penalty", [None, prox.L1(2), prox.Box(0, 2), prox.L2Ball(1)])
def test_a_solution_is_recognized_where_the_gradient_is_not_zero(method, penalty):
    workers = [exact(lambda x, c=c: x - [c, 1]) for c in (0, 6)]
    result = minimize(workers, [0.5, 0.5], method, penalty)
    assert result.solved
    assert "Reached a solution" in result.message
    assert result.residual < 1e-6 * result.initial_residual


@pytest.mark.parametrize("x0", [1.0, 1 + 1e-15])
def test_a_start_at_the_solution_is_solved(x0):
    assert minimize(exact(lambda x: x - 1), [x0]).solved


@pytest.mark.parametrize("condition", [1, 10, 100])
@pytest.mark.parametrize("solution", [np.zeros(8), np.arange(8.0)], ids=["zero", "mixed"])
def test_a_quadratic_that_is_still_converging_is_solved(condition, solution):
    axes = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]
    hessian = axes * np.geomspace(1, 1 / condition, 8) @ axes.T
    result = minimize(exact(lambda x: hessian @ (x - solution)), np.ones(8))
    assert result.x == pytest.approx(solution, abs=1e-7)
    assert result.solved


def test_a_slow_direction_between_the_axes_is_not_solved():
    hessian = np.array([[1, 1], [1, 1]]) / 2 + 1e-5 * np.eye(2)
    result = minimize(exact(lambda x: hessian @ (x - [3, 1])), [0, 0], methods.ProxSGD(0.5))
    assert result.residual < 1e-4 * result.initial_residual
    assert not result.solved


@pytest.mark.parametrize("others", [0, 1])
@pytest.mark.parametrize("seed", range(2))
def test_an_uncentred_feature_does_not_hide_the_intercepts_slope(others, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(500), rng.uniform(95, 105, 500), 100 * rng.normal(size=(500, others))]
    truth = np.r_[-47.5, np.ones(1 + others)]
    oracle = minibatch("squared_error", X, X @ truth, batch_size=16)
    result = minimize(oracle, 0 * truth, seed=seed)
    assert not result.solved or result.x == pytest.approx(truth, rel=0.01)


def test_a_nearly_singular_quadratic_is_not_solved():
    hessian = 1 - 1e-6 * (1 - np.eye(2))
    result = minimize(exact(lambda x: hessian @ (x - [3, -1])), [0, 0])
    assert not result.solved
    assert "collinear" in result.message


def test_an_operator_that_flips_between_the_two_moves_is_no_stall():
    result = solve_vi(lambda x, rng: np.tanh(x - 1), [1e5])
    assert result.residual < 0.1 * result.initial_residual


@pytest.mark.parametrize(
    ("oracle", "method"),
    [
        (exact(lambda x: x - 1), methods.ProxSGD(1e-3)),
        (exact(lambda x: [1, 1e-5] * (x - 1)), methods.ProxSGD(1)),
        (lambda x, rng: (None, x - 1 + 30 * rng.normal(size=2)), None),
        (lambda x, rng: (None, x - 1000 * (rng.random() < 0.01)), None),
    ],
    ids=["short steps", "one slow coordinate", "loud noise", "rare gradients"],
)
def test_a_run_that_is_far_off_is_not_solved(oracle, method):
    assert not minimize(oracle, [5.0, 5.0], method).solved


def test_short_steps_are_still_improving_and_resume_to_a_solution():
    result = minimize(exact(lambda x: x - 1), [5.0], methods.ProxSGD(2e-3))
    assert "Still improving" in result.message
    assert result.resume(7000).solved


def test_a_stall_does_not_settle():
    # Clipping without shifts stops where the two workers' clipped gradients cancel.
    workers = [exact(lambda x: x), exact(lambda x: x - 10)]
    result = minimize(workers, [-5.0], methods.ProxClippedSGD(0.5, 1), tol=0.01)
    assert result.x == pytest.approx([1])
    assert (result.status, result.solved) == ("completed", False)
    assert "Stalled" in result.message
    assert result.residual == pytest.approx(4)


def test_a_default_that_stalls_warns_at_the_callers_line(monkeypatch):
    monkeypatch.setattr("surestep.methods._automatic.LONGEST_MOVE", 1e-3)
    with pytest.warns(RuntimeWarning, match="Stalled") as seen:
        assert not minimize(exact(lambda x: x - 2), [0], steps=300).solved
    assert seen[0].filename == __file__


@pytest.mark.filterwarnings("ignore:.*Stalled")
@pytest.mark.parametrize(("slope", "steps"), [(1e-2, 1000), (1e-3, 1000), (1e-3, 4000)])
def test_a_narrow_valley_between_kinks_is_not_solved(slope, steps):
    assert not minimize(valley(slope), [1, 0], steps=steps).solved


@pytest.mark.parametrize(("last_loss", "troubling"), [(0.5, False), (2.0, True), (np.nan, True)])
def test_a_grown_residual_is_worse_unless_the_loss_fell(last_loss, troubling):
    residual = Residual(*np.array([[5.0], [0.1], [5], [1], [0], [0.5], [1], [1], [5]]))
    losses = np.repeat([1, last_loss], 20)
    verdict = judge(Evidence(losses, np.ones(40), np.ones(40), 0.0, residual))
    assert (verdict.troubling, "worse" in verdict.sentence) == (troubling, troubling)


@pytest.mark.parametrize(("initial", "solved"), [([100, 100], True), ([1e4, 1], False)])
def test_a_steep_coordinate_does_not_vouch_for_a_flat_one(initial, solved):
    zeros, ones, initial = np.zeros(2), np.ones(2), np.array(initial)
    residual = Residual(zeros, 0.1 * ones, zeros, initial, zeros, 1e-3 * ones, ones, ones, initial)
    assert judge(Evidence(*np.ones((3, 40)), 0.0, residual)).solved == solved


def test_a_short_run_has_no_residual():
    result = minimize(exact(lambda x: x), [1.0], steps=35)
    assert not result.solved
    assert np.isnan(result.residual)


def test_the_critical_value_is_students_at_one_percent():
    assert 2 * stats.t(BATCHES - 1).sf(CRITICAL_T) == pytest.approx(0.01, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_rare_gradients_that_a_clip_hides_are_not_solved(seed):
    def oracle(x, rng):
        return None, np.sign(x - 1) - 1000 * (rng.random() < 0.02) * (x < 50)

    result = minimize(oracle, [0.0], methods.ProxClippedSGD(lambda k: 0.98**k, 1), seed=seed)
    assert result.x == pytest.approx([1], abs=1e-3)
    assert not result.solved


@pytest.mark.parametrize("when", [150, 400, 600])
def test_a_rare_gradient_that_misses_the_last_third_forbids_solved(when):
    def run(size):
        calls = itertools.count()

        def oracle(x, rng):
            return None, (x - [1, 5]) * [1, size * (next(calls) == when)]

        return minimize(oracle, [0.0, 0.0], steps=1000)

    assert run(0).solved
    assert not run(1).solved

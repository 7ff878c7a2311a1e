import pickle

import numpy as np
import pytest
from scipy import sparse

from surestep import methods, minibatch, minimize, prox, solve_vi

EVERY_KIND = [
    None,
    methods.AutoExtragradient(),
    methods.IMASPSSafe("smooth", averaging="growing"),
    methods.SPSMax(batches_per_epoch=5),
    methods.ProxClippedSGDShift(lambda k: 1 / (k + 2), 1, 0.1, average=True),
    methods.ProxClippedSSTMShift(0.01, 1, 0.1),
    methods.ProxClippedSEGShift(0.1, 1, 0.1),
]
every_kind = pytest.mark.parametrize("method", EVERY_KIND, ids=lambda each: type(each).__name__)


def noisy(x, rng):
    residual = x - 3 + rng.normal(size=x.shape)
    return (residual**2).sum() / 2, residual


@every_kind
def test_resuming_equals_one_run_and_leaves_the_first_result(method):
    whole = minimize([noisy, noisy], np.zeros((2, 3)), method, prox.L1(0.1), steps=30, seed=4)
    part = minimize([noisy, noisy], np.zeros((2, 3)), method, prox.L1(0.1), steps=12, seed=4)
    part.x[:] = part.x_last[:] = 99
    for _ in range(2):
        resumed = part.resume(18)
        np.testing.assert_array_equal(resumed.x, whole.x)
        np.testing.assert_array_equal(resumed.history.loss, whole.history.loss)
    assert len(part.history) == 12


@every_kind
def test_oracles_and_proxes_that_reuse_arrays_do_no_harm(method):
    x0, gradient, projected = np.ones(3), np.empty(3), np.empty(3)

    def careless(x, rng):
        loss, gradient[:] = noisy(x, rng)
        x[:] = np.nan
        return loss, gradient

    ours = minimize([careless] * 2, x0, method, lambda x, step: np.clip(x, 0, 2, out=projected), 20)
    np.testing.assert_array_equal(ours.x, minimize([noisy] * 2, x0, method, prox.Box(0, 2), 20).x)
    assert x0.tolist() == [1, 1, 1]


@every_kind
@pytest.mark.parametrize("bad", [(1.0, [np.nan]), (1.0, [np.inf]), (np.nan, [1.0])])
def test_a_non_finite_draw_is_skipped_and_counted(method, bad):
    calls = iter(range(1000))

    def flaky(x, rng):
        return bad if next(calls) in (0, 5) else noisy(x, rng)

    result = minimize(flaky, [0.0], method, steps=22)
    np.testing.assert_array_equal(result.x, minimize(noisy, [0.0], method, steps=20).x)
    assert (result.history.skipped, result.status) == (2, "completed")


def test_an_oracle_that_always_fails_ends_the_run():
    with pytest.warns(RuntimeWarning, match="last 100 draws"):
        assert minimize(lambda x, rng: (None, x * np.nan), [1.0]).status == "non_finite"


@pytest.mark.parametrize(
    "method",
    [
        methods.ProxSGD(3.0),
        methods.ProxSGD(2.01),
        methods.ProxClippedSGDShift(0.5, lambda k: 0.3 ** min(k, 99), 1.0),
    ],
    ids=["fast", "slow", "stale shift"],
)
def test_divergence_is_reported(method):
    with pytest.warns(RuntimeWarning, match="Lower the step"):
        result = minimize(lambda x, rng: (None, x), [1.0], method)
    assert result.status == "diverged"
    assert np.isfinite(result.x).all()


def test_a_penalty_pulling_against_the_gradient_is_not_divergence():
    result = minimize(lambda x, rng: (None, x - 3), [3.0], methods.ProxSGD(1e-4), prox.L1(1))
    assert result.status == "completed"


def test_a_loss_below_its_bound_warns_and_does_not_ascend():
    with pytest.warns(RuntimeWarning, match="lower_bound"):
        result = minimize(lambda x, rng: (-1.0, [1.0]), [5.0], methods.SPSSafe(), steps=3)
    assert result.x_last.tolist() == [5]


def test_callback_tolerance_error_and_progress(capsys):
    stopped = minimize(noisy, [0.0], callback=lambda step: step.steps_taken == 7, error=np.sum)
    assert (stopped.status, len(stopped.history)) == ("stopped", 7)
    assert stopped.history.error[-1] == stopped.x[0]
    settled = minimize(noisy, np.zeros(5), steps=10**6, tol=0.02, progress=True)
    assert settled.status == "settled"
    np.testing.assert_allclose(settled.x, 3, atol=0.2)
    assert "AutoShift" in capsys.readouterr().err


def test_seeds_repeat_and_differ_and_results_pickle():
    first, again, other = (minimize(noisy, 0.0, steps=50, seed=seed) for seed in (1, 1, 2))
    assert first.x == again.x != other.x
    assert pickle.loads(pickle.dumps(first)).resume(5).x == first.resume(5).x


def test_minibatch_reads_sparse_matrices_and_bounds():
    X, y = np.array([[1.0, 0], [0, 2]]), [1, -1]
    oracle = minibatch("hinge", sparse.coo_array(X), y, lower_bounds=[0.25, 0.75])
    loss, gradient, bound = oracle(np.array([2.0, 1.0]), None)
    assert (loss, gradient.tolist(), bound) == (1.5, [0, 1], 0.5)
    assert minibatch("hinge", X, y, optimum=[0, 0])(np.ones(2), None)[2] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: minimize(lambda x, rng: x, [1.0, 2.0]), "call solve_vi"),
        (lambda: minimize(lambda x, rng: (x, 1.0), [1.0, 2.0]), "one number for the loss"),
        (lambda: solve_vi(noisy, [1.0, 2.0]), "call minimize"),
        (lambda: minimize(lambda x, rng: (0, x[:, None]), [1.0, 2.0]), r"shape \(2, 1\)"),
        (lambda: minimize(noisy, [1.0], prox=prox.Box([0, 0], 1)), "prox returned shape"),
        (lambda: minimize(noisy, [np.nan]), "x0"),
        (lambda: minimize(noisy, [1.0], methods.SPSSafe), "method must be an object"),
        (lambda: minimize(noisy, [1.0], steps=1e3), "steps"),
        (lambda: minimize(noisy, [1.0], methods.SPSStar()), "third value"),
        (lambda: minimize(lambda x, rng: (None, x), [1.0], methods.SPS()), "needs the loss"),
        (lambda: minimize(noisy, [1.0], methods.ProxSGD(lambda k: 1 - k)), r"step\(2\)"),
        (lambda: methods.ProxClippedSGDShift(0.1, 0, 0.1), "clip must be a number above 0"),
        (lambda: methods.ProxClippedSGDShift(0.1, 1, 2), "shift_rate"),
        (lambda: methods.SPSSafe("auto"), "or 'smooth'"),
        (lambda: minibatch("hinge", np.ones((2, 1)), [0, 1]), "-1 and"),
        (lambda: minibatch("huber", np.ones((2, 1)), [0]), "number of rows"),
    ],
)
def test_mistakes_say_what_to_change(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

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
    np.testing.assert_array_equal(
        ours.x, minimize([noisy] * 2, x0, method, lambda x, step: x.clip(0, 2), 20).x
    )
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


@pytest.mark.parametrize("steps", [150, 1000])
@pytest.mark.parametrize(
    "oracle",
    [
        lambda x, rng: (x.sum(), 1 + rng.normal(size=2)),
        lambda x, rng: (None, np.sign(1 - x)),
        lambda x, rng: (-((x - 1) ** 2).sum() / 2, 1 - x),
    ],
    ids=["linear", "wrong sign", "concave"],
)
def test_an_unbounded_objective_is_reported(oracle, steps):
    with pytest.warns(RuntimeWarning, match="gradient's sign"):
        result = minimize(oracle, [0, 0], steps=steps)
    assert not result.solved
    assert result.status == "diverged" or steps == 150


@pytest.mark.parametrize(("noise", "steps"), [(0, 150), (0.3, 150)])
def test_the_way_to_a_far_solution_is_not_divergence(noise, steps):
    def oracle(x, rng):
        return None, np.tanh(x / 1e8 - 1) + noise * rng.normal(size=2)

    with pytest.warns(RuntimeWarning, match="Not yet arrived"):
        result = minimize(oracle, [0, 0], steps=steps)
    assert (result.status, result.solved) == ("completed", False)
    assert result.resume(850).x == pytest.approx([1e8, 1e8], rel=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_balancing_rare_gradients_is_not_divergence(seed):
    result = minimize(lambda x, rng: (None, x - (rng.random() < 0.05)), [0.0], seed=seed)
    assert (result.status, result.x[0]) == ("completed", pytest.approx(0.05, abs=0.03))


def test_tolerance_waits_for_rare_gradients():
    def oracle(x, rng):
        return None, x - 1000 * (rng.random() < 0.01)

    results = [minimize(oracle, [0.0], steps=10_000, seed=seed, tol=0.01) for seed in (1, 2, 4, 7)]
    assert {result.status for result in results} == {"completed"}
    assert np.mean([abs(result.x - 10) for result in results]) < 3


def test_tolerance_waits_for_a_badly_scaled_coordinate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2)) * [1, 1e3]
    oracle = minibatch("squared_error", X, X @ [10, 1] + rng.normal(size=1000), batch_size=32)
    assert minimize(oracle, [0, 0], tol=0.01).x == pytest.approx([10, 1], rel=0.02)


@pytest.mark.parametrize("penalty", [None, prox.L1(1)])
@pytest.mark.parametrize("noise", [0, 1])
def test_coordinates_that_start_at_their_solution_let_a_run_settle(penalty, noise):
    def oracle(x, rng):
        return None, x - 30 * (np.arange(200) < 100) + noise * rng.standard_t(1.5, 200)

    assert minimize(oracle, np.zeros(200), None, penalty, 5000, tol=0.01).status == "settled"


def test_a_start_that_a_penalty_holds_settles():
    assert minimize(noisy, [0.0], prox=prox.L1(100), tol=0.01).status == "settled"


def test_the_last_iterate_has_exact_zeros():
    assert minimize(noisy, [5, 5], prox=prox.L1([10, 1])).x_last[0] == 0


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
        (lambda: minimize(noisy, [1.0], prox=lambda x, step: [0, 0]), "prox returned shape"),
        (lambda: minimize(noisy, np.ones(3), prox=prox.Box(0, [1, 1])), r"upper has shape \(2,\)"),
        (lambda: minimize(noisy, np.ones(3), prox=prox.L1([1, 1])), r"alpha has shape \(2,\)"),
        (lambda: prox.Box([0, 0], [1, 1, 1]), "different shapes"),
        (lambda: prox.GroupLasso(1, [[0, 1], [2]]), "not lists of indices"),
        (lambda: minimize(noisy, np.ones(2), prox=prox.GroupLasso(1, [[0, 1]])), "not lists of"),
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

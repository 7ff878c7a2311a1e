"""Each transformation against the reference that its PyTorch class follows, in double precision."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import twins
from jax.flatten_util import ravel_pytree

from surestep import methods, minimize, prox, solve_vi
from surestep import optax as so
from surestep.optax._sure_step import is_edited

pytestmark = pytest.mark.usefixtures("double")
RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(200, 6, 5)), RNG.normal(size=(200, 6))
assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-8)


def follow(tx, params, batches):
    """Step on each function from the flat weights to a loss and a gradient."""
    unravel, state = ravel_pytree(params)[1], tx.init(params)

    @jax.jit
    def step(x, state, loss, g):
        updates, state = tx.update(unravel(g), state, unravel(x), value=loss)
        return ravel_pytree(optax.apply_updates(unravel(x), updates))[0], state

    x = ravel_pytree(params)[0]
    for batch in batches:
        x, state = step(x, state, *batch(np.asarray(x)))
    return ravel_pytree(so.eval_params(state, unravel(x)))[0], state.statistics


def smooth_errors(count):
    """A gradient that varies everywhere shows at which point it was taken."""

    def batch(x, k):
        residuals = A[k] @ x - B[k]
        return np.log(np.cosh(residuals)).mean(), np.tanh(residuals) @ A[k] / 6

    return (functools.partial(batch, k=k) for k in range(count))


def numpy_run(method, penalty=None):
    batches = smooth_errors(200)
    return minimize(lambda x, rng: next(batches)(x), np.ones(5), method, penalty, steps=100).x_last


@pytest.mark.parametrize(
    ("stress", "options"),
    [
        *((each, {}) for each in ("noisy", "zeros", "tiny units", "skewed")),
        ("noisy", {"robust": False, "lr": 0.5, "weight_decay": 0.1, "max_step": 0.01}),
        *(("near its bound", {"lower_bound": each}) for each in ("auto", 0.0)),
    ],
)
def test_sure_step(stress, options):
    twin = twins.SureStep(np.ones(3), **options)
    twin.intercepts = [2]
    batches = list(itertools.islice(twins.batches(stress), 100))
    for batch in batches:
        twin.step(*batch(twin.y))
    x, statistics = follow(so.sure_step(**options), {"a": np.ones(2), "b": 1.0}, batches)
    assert_close(x, twin.x)
    assert_close(statistics["step_size"], twin.step_size)
    assert statistics["clipped_steps"] == twin.outliers


@pytest.mark.parametrize("pretrained", [False, True])
def test_sure_step_judges_the_weights_of_its_first_update(pretrained):
    """Pooled, the fresh leaves' two scales would make a heavy tail."""
    rng, tx = np.random.default_rng(0), so.sure_step()
    draws = rng.laplace(size=(2, 2000)) if pretrained else rng.normal(size=(2, 2000))
    params = [0.01 * draws[0], draws[1]]
    twin = twins.SureStep(start := np.concatenate(params))
    twin.pretrained = pretrained
    noise = 1e-3 * rng.normal(size=(60, 4000))
    batches = [lambda y, each=each: (0.0, y - start + each) for each in noise]
    for batch in batches:
        twin.step(*batch(twin.y))
    loaded_late = tx._replace(init=lambda params: tx.init(optax.tree.zeros_like(params)))
    assert_close(follow(loaded_late, params, batches)[1]["step_size"], twin.step_size)


@pytest.mark.parametrize(
    ("name", "shape", "matrix"), [("conv", (2, 3, 4), (6, 4)), ("query", (2, 3, 4), (2, 12))]
)
def test_muon_without_a_loss(name, shape, matrix):
    start = np.linspace(-1, 1, 24)
    twin = twins.SureStep(start, lower_bound=None, weight_decay=0.1, shape=matrix)
    batches = [lambda y, noise=each: (None, y + noise) for each in RNG.standard_t(1.5, (100, 24))]
    for batch in batches:
        twin.step(0.0, batch(twin.y)[1])
    tx = so.sure_step(direction="muon", weight_decay=0.1)
    assert_close(follow(tx, {name: {"kernel": start.reshape(shape)}}, batches)[0], twin.x)


@pytest.mark.parametrize(
    ("make", "method", "options"),
    [
        (so.sps_safe, methods.SPSSafe, {"safeguard": 2.0, "lower_bound": -0.1}),
        (so.sps_safe, methods.SPSSafe, {"safeguard": "smooth"}),
        (so.ima_sps_safe, methods.IMASPSSafe, {"safeguard": "smooth", "lower_bound": -1}),
        (so.ima_sps_safe, methods.IMASPSSafe, {"averaging": "growing"}),
        (so.sps_max, methods.SPSMax, {"c": 0.4}),
        (so.sps_max, methods.SPSMax, {"batches_per_epoch": 4}),
    ],
)
def test_polyak_methods(make, method, options):
    x, _ = follow(make(**options), [np.ones(2), np.ones(3)], smooth_errors(100))
    assert_close(x, numpy_run(method(**options)))


def test_optaxs_own_polyak_step_is_a_special_case():
    x, statistics = follow(so.sps_max(c=1.0, cap=0.7), np.ones(5), smooth_errors(100))
    theirs, y = optax.polyak_sgd(0.7), np.ones(5)
    for loss, g in (batch(y) for batch in smooth_errors(100)):
        y += np.asarray(theirs.update(g, theirs.init(y), value=loss)[0])
    assert_close(x, y)
    assert 0 < statistics["clipped_steps"] < 100


@pytest.mark.parametrize("name", ["SGD", "SSTM", "SEG"])
@pytest.mark.parametrize("penalty", [prox.L1(np.arange(5) / 20), prox.Simplex()])
def test_shift_methods(name, penalty):
    options = lambda k: 0.1 / (k + 5), 0.5, lambda k: 1 / (k + 2)
    tx = getattr(so, f"prox_clipped_{name.lower()}_shift")(*options, prox=penalty)
    x, _ = follow(tx, np.ones(5), smooth_errors(200 if name == "SEG" else 100))
    assert_close(x, numpy_run(getattr(methods, f"ProxClipped{name}Shift")(*options), penalty))


def test_a_schedule_of_lr_counts_whole_steps_and_scales_the_prox():
    tx = so.prox_clipped_seg_shift(0.1, 0.5, 0.5, prox=prox.L1(0.1), lr=lambda k: 1 / (k + 5))
    method = methods.ProxClippedSEGShift(lambda k: 0.1 / (k + 5), 0.5, 0.5)
    assert_close(follow(tx, np.ones(5), smooth_errors(200))[0], numpy_run(method, prox.L1(0.1)))


def test_a_min_max_game_with_a_prox_for_each_player():
    proxes = {"u": prox.Box(-1, 1), "v": lambda x, step: jnp.clip(x, -1, 1)}
    tx = so.prox_clipped_seg_shift(0.5, 1.0, 0.5, prox=proxes, maximize={"u": False, "v": True})
    x, _ = follow(tx, {"u": 1.0, "v": 1.0}, [lambda x: (0.0, np.add(x[::-1], [0.25, -0.5]))] * 20)
    method = methods.ProxClippedSEGShift(0.5, 1.0, 0.5)
    result = solve_vi(lambda x, rng: [x[1] + 0.25, 0.5 - x[0]], [1, 1], method, prox.Box(-1, 1), 10)
    assert_close(x, result.x_last)


def test_sure_step_restarts_clamped_weights_and_no_others():
    """In single precision too, of 1.2 million roundings, none may look like an edit."""
    tx, params = so.sure_step(), jnp.zeros(4000, jnp.float32)
    best = jnp.linspace(-0.6, 0.6, 4000, dtype=jnp.float32)

    def step(run, key):
        params, state = run
        g = params - best + 0.1 * jax.random.normal(key, best.shape, best.dtype)
        updates, state = tx.update(g, state, params)
        moved = optax.apply_updates(params, updates)
        params = moved.clip(-0.3, 0.3)
        edited = is_edited(state.buffers | {"x": params}, state.statistics["step_size"])
        return (params, state), (edited & (abs(moved) < 0.299)).sum()

    keys = jax.random.split(jax.random.key(0), 300)
    (params, state), false_edits = jax.lax.scan(step, (params, tx.init(params)), keys)
    average = so.eval_params(state, params)
    assert false_edits.sum() == 0
    assert abs(average).max() <= np.float32(0.3)
    # A weight beside a wall restarts often, so it keeps some of its noise.
    np.testing.assert_allclose(average, best.clip(-0.3, 0.3), atol=0.1)
    assert abs(average - best.clip(-0.3, 0.3)).mean() < 0.015


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-0.01, 0.01)])
def test_the_average_stays_in_its_box_in_half_precision(dtype, low, high):
    tx, params = so.sure_step(), jnp.full(500, (low + high) / 2, dtype)
    best = jnp.linspace(2 * low - high, 2 * high - low, 500)

    def step(run, key):
        params, state = run
        g = params - best + (high - low) * jax.random.normal(key, best.shape)
        updates, state = tx.update(g.astype(dtype), state, params)
        params = optax.apply_updates(params, updates).clip(low, high)
        return (params, state), so.eval_params(state, params)

    keys = jax.random.split(jax.random.key(0), 400)
    _, averages = jax.lax.scan(step, (params, tx.init(params)), keys)
    assert (averages.min(), averages.max()) == (dtype(low), dtype(high))

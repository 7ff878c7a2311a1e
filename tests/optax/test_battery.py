"""The manners that JAX and Optax expect of every optimizer."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import NamedSharding, PartitionSpec

from surestep import optax as so
from surestep import prox

SHIFT = {"step": 0.05, "clip": 1.0, "shift_rate": 0.1}
OPTIONS = {
    so.sure_step: {"lower_bound": 0.0},
    so.sps_safe: {},
    so.ima_sps_safe: {"safeguard": "smooth", "averaging": "growing"},
    so.sps_max: {"cap": 0.1, "batches_per_epoch": 10},
    so.prox_clipped_sgd_shift: SHIFT,
    so.prox_clipped_sstm_shift: SHIFT | {"step": 0.005},
    so.prox_clipped_seg_shift: SHIFT,
}
OPTIMIZERS = {make.__name__: partial(make, **options) for make, options in OPTIONS.items()}
every_optimizer = pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
# The rest of a step's frame is common to all.
two_optimizers = pytest.mark.parametrize(
    "make", [OPTIMIZERS["sure_step"], OPTIMIZERS["ima_sps_safe"]], ids=["sure_step", "polyak"]
)
BATCHES = np.random.default_rng(0).normal(size=(100, 8, 4)).astype("float32")
START = {"kernel": np.full((4, 4), 0.5, "float32"), "rest": (np.float32(1), None)}


def batch_loss(params, x):
    return jnp.square(x @ params["kernel"] + params["rest"][0] - x).mean()


def step(tx, carry, x):
    params, state = carry
    loss, grads = jax.value_and_grad(batch_loss)(params, x)
    updates, state = tx.update(grads, state, params, value=loss, unexpected=1)
    return optax.apply_updates(params, updates), state


@partial(jax.jit, static_argnums=0)
def train(tx, batches, params=START):
    return jax.lax.scan(lambda *a: (step(tx, *a), None), (params, tx.init(params)), batches)[0]


def assert_same(first, second, tolerance=1e-5):
    jax.tree.map(partial(np.testing.assert_allclose, rtol=0, atol=tolerance), first, second)


@every_optimizer
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_a_masked_class_keeps_its_bias_of_minus_infinity(make, dtype):
    tx, bias = make(weight_decay=0.1), jnp.array([0, 1, -jnp.inf], dtype)
    state, update = tx.init(bias), jax.jit(tx.update)
    for _ in range(6):
        loss, gradient = jax.value_and_grad(lambda b: -jax.nn.log_softmax(b)[0])(bias)
        updates, state = update(gradient, state, bias, value=loss)
        bias = optax.apply_updates(bias, updates)
    bias = so.eval_params(state, bias)
    assert bias[2] == -jnp.inf < 0 < bias[0]


@every_optimizer
def test_it_learns_with_one_trace_and_donated_buffers_and_skips_bad_batches(make):
    tx, traces = make(weight_decay=0.01), []

    @partial(jax.jit, donate_argnums=0)
    def faulty_step(carry, x, in_loss, in_gradient):
        traces.append(None)
        params, state = carry
        loss, grads = jax.value_and_grad(batch_loss)(params, x)
        grads["kernel"] = grads["kernel"].at[1, 2].add(in_gradient)
        updates, state = tx.update(grads, state, params, value=loss + in_loss)
        return optax.apply_updates(params, updates), state

    params = jax.tree.map(jnp.array, START)
    carry = params, optax.tree.map_params(tx, lambda leaf, _: leaf, tx.init(params), params)
    for k, x in enumerate(BATCHES):
        for fault in [(np.nan, 0.0), (0.0, np.inf), (0.0, np.nan)] * (k in (0, 3)):
            expected = jax.tree.map(np.array, carry)
            expected[1].statistics["skipped_steps"] += 1
            assert_same(carry := faulty_step(carry, x, *fault), expected, 0)
        carry = faulty_step(carry, x, 0.0, 0.0)
    params, state = carry
    assert batch_loss(so.eval_params(state, params), x) < 0.15 * batch_loss(START, x)
    assert (len(traces), optax.tree.get(state, "steps")) == (1, 100)


@pytest.mark.parametrize("make", OPTIONS)
def test_injected_options_scan_and_vmap_over_a_sweep(make):
    def run(lr):
        tx = optax.inject_hyperparams(make)(**OPTIONS[make], lr=lr)
        return so.eval_params(*train.__wrapped__(tx, BATCHES[:8])[::-1])

    stopped, swept = (
        jax.tree.map(lambda leaf, i=i: leaf[i], runs)
        for runs in [jax.jit(jax.vmap(run))(np.float32([0, 0.5]))]
        for i in (0, 1)
    )
    tx = make(**OPTIONS[make], lr=optax.constant_schedule(0.5))
    assert_same(swept, so.eval_params(*train(tx, BATCHES[:8])[::-1]))
    assert_same(stopped, START, 0)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, jnp.bfloat16) for name in ("sure_step", "prox_clipped_sstm_shift")),
        ("sps_safe", jnp.float16),
    ],
)
@pytest.mark.filterwarnings("ignore:lr=0")
def test_half_precision_weights_are_the_rounded_path_of_single_ones(name, dtype):
    # Each step is far below the spacing of the numbers near 2.
    tx = OPTIMIZERS[name](lr=0.002 if name == "sps_safe" else 0.1)
    start = np.linspace(2, 3, 32).astype(dtype)
    gradients = (0.125 * BATCHES.reshape(100, 32) + 0.25).astype(dtype)

    def step(carry, g):
        updates, state = tx.update(g, carry[1], carry[0], value=jnp.float16(20))
        assert updates.dtype == carry[0].dtype
        return (optax.apply_updates(carry[0], updates), state), None

    @jax.jit
    def run(x):
        return so.eval_params(*jax.lax.scan(step, (x, tx.init(x)), gradients)[0][::-1])

    half, single = run(start), run(start.astype("float32"))
    assert (half != start).all()
    np.testing.assert_array_equal(half, single.astype(dtype), strict=True)


def test_subnormal_half_precision_weights_are_not_disturbed():
    tx, x = so.sps_safe(), np.float16([1e-5, 3e-5])
    updates, state = jax.jit(tx.update)(0 * x, tx.init(x), x, value=1.0)
    assert updates.tolist() == state.remainders.tolist() == [0, 0]


@two_optimizers
@pytest.mark.usefixtures("double")
def test_accumulation_equals_one_large_batch_and_outlives_a_bad_one(make):
    batches, params = BATCHES[:6].copy(), optax.tree.cast(START, "float64")
    batches[2, 3, 0] = np.nan
    whole = train(make(), batches, params)
    params, state = train(so.accumulate(make(), 4), batches.reshape(24, 2, 4), params)
    assert_same((params, state.inner_state), whole, 1e-12)
    assert_same(so.eval_params(state, params), so.eval_params(*whole[::-1]), 1e-12)
    assert optax.tree.get(state, "skipped_steps") == 1


@pytest.mark.parametrize("outputs", [(), (3,), (40,)])
def test_sure_step_finds_the_mean_of_rare_claims_with_a_wide_linear_model(outputs):
    rng, tx = np.random.default_rng(0), so.sure_step()
    X, shape = jnp.array(rng.normal(size=(20_000, 300))), (20_000, *outputs)
    y = jnp.array(rng.exponential(50, shape) * (rng.random(shape) < 0.01))

    def fit(carry, rows):
        params, state = carry
        grads = jax.grad(lambda p: jnp.square(X[rows] @ p[0] + p[1] - y[rows]).mean())(params)
        updates, state = tx.update(grads, state, params)
        return (optax.apply_updates(params, updates), state), None

    start = jnp.zeros((300, *outputs)), jnp.zeros(outputs)
    batches = rng.integers(20_000, size=(3000, 32))
    params, state = jax.lax.scan(fit, (start, tx.init(start)), batches)[0]
    slopes, intercept = so.eval_params(state, params)
    assert float((X @ slopes + intercept).mean() / y.mean()) == pytest.approx(1, abs=0.2)


def test_a_first_gradient_of_zero_leaves_an_unused_weight_finite():
    tx, params = so.sure_step(), {"used": jnp.zeros(3, "float32"), "unused": jnp.float32(0)}

    @jax.jit
    def step(params, state):
        updates, state = tx.update(jax.grad(lambda p: p["used"] @ p["used"])(params), state, params)
        return optax.apply_updates(params, updates), state

    state = tx.init(params)
    for _ in range(3):
        params, state = step(params, state)
    assert params["unused"] == 0
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(state))


def test_sure_step_works_under_optaxs_wrappers():
    def result(tx, batches=BATCHES[:8]):
        return so.eval_params(*train(tx, batches)[::-1])

    tx, only_kernel = so.sure_step(lower_bound=None), {"kernel": True, "rest": False}
    assert_same(result(optax.MultiSteps(tx, 2), BATCHES[:8].reshape(16, 4, 4)), result(tx))
    frozen = optax.masked(optax.set_to_zero(), {"kernel": False, "rest": True})
    masked = result(optax.chain(frozen, optax.masked(so.sure_step(), only_kernel)))
    parts = {True: so.sure_step(), False: optax.set_to_zero(), 2: so.sps_safe()}
    assert_same(result(optax.partition(parts, only_kernel)), masked)
    assert masked["rest"] == START["rest"]
    assert abs(masked["kernel"] - START["kernel"]).min() > 1e-4


def named_chain(*links):
    """Its names sort in another order than the links run in."""
    return optax.named_chain(*zip("zyx", links, strict=False))


@pytest.mark.parametrize("chain", [optax.chain, named_chain])
def test_only_a_chain_that_goes_on_after_the_average_warns(chain, recwarn):
    tx, freeze = so.sure_step(), optax.freeze(True)
    for good in [(freeze, tx), (optax.masked(tx, True), freeze), (so.sps_safe(), freeze)]:
        so.eval_params(chain(*good).init(X), X)
    assert not recwarn
    for bad in [(tx, freeze), (freeze, chain(chain(freeze, tx), freeze))]:
        with pytest.warns(RuntimeWarning, match="optimizer last"):
            so.eval_params(chain(*bad).init(X), X)


def test_a_rate_that_is_left_over_from_adam_warns(recwarn):
    for good in [optax.warmup_cosine_decay_schedule(0, 1, 500, 5000), {"a": 1e-3, "b": 1}]:
        so.sure_step(lr=good)
    optax.inject_hyperparams(so.sure_step)(lr=optax.linear_schedule(1e-3, 1, 500)).init(X)
    assert not recwarn
    for bad in [1e-3, optax.warmup_cosine_decay_schedule(0, 3e-4, 500, 5000)]:
        with pytest.warns(RuntimeWarning, match="lr is a multiplier"):
            so.sure_step(lr=bad)


@pytest.mark.parametrize("mode", ["Auto", "Explicit"])
def test_sharded_weights_keep_their_shards_and_change_nothing(mode):
    mesh = jax.make_mesh((4,), ("model",), (getattr(jax.sharding.AxisType, mode),))
    sharding = NamedSharding(mesh, PartitionSpec("model"))
    tx = so.accumulate(so.sure_step(direction={"a": "muon", "b": "adam"}), 1)

    @jax.jit
    def run(params, state):
        updates, state = tx.update(jax.tree.map(jnp.sin, params), state, params)
        return so.eval_params(state, optax.apply_updates(params, updates)), state

    params = {"a": BATCHES[0], "b": BATCHES[1]}
    expected = run(params, tx.init(params))
    with jax.set_mesh(mesh):
        params = jax.device_put(params, sharding)
        found = run(params, tx.init(params))
    assert_same(found, expected)
    for leaf in jax.tree.leaves([found[0], found[1].inner_state.buffers]):
        assert leaf.sharding.is_equivalent_to(sharding, 2)


@pytest.mark.parametrize("mode", ["Auto", "Explicit", "Manual"])
def test_a_large_leaf_has_the_sums_of_a_flat_one(mode):
    tx, x = so.sure_step(), np.random.default_rng(0).normal(size=(4, 128, 130)).astype("float32")

    def run(x):
        return tx.update(jnp.sin(x), tx.update(jnp.cos(x), tx.init(x), x)[1], x)[1].statistics

    kind = jax.sharding.AxisType.Auto if mode == "Auto" else jax.sharding.AxisType.Explicit
    expected, spec = jax.jit(run)(x.ravel()), PartitionSpec(None if mode == "Manual" else "model")
    with jax.set_mesh(mesh := jax.make_mesh((4,), ("model",), (kind,))):
        if mode == "Manual":
            run = jax.shard_map(run, out_specs=PartitionSpec())
        found = jax.jit(run)(jax.device_put(x, NamedSharding(mesh, spec)))
    for name, value in expected.items():
        assert float(found[name]) == pytest.approx(float(value), rel=1e-3, abs=1e-4), name


@every_optimizer
def test_each_leaf_has_its_own_lr_and_decay(make):
    def first_move(**options):
        tx = make(**options)
        return tx.update(ones, tx.init(ones), ones, value=1.0)[0]

    ones = dict.fromkeys("abc", jnp.ones(2))
    plain = first_move()
    own = first_move(lr={"a": 0.5, "b": 0, "c": 1}, weight_decay={"a": 0, "b": 1, "c": 1})
    np.testing.assert_allclose([own["a"], own["b"]], [plain["a"] / 2, [0, 0]], rtol=1e-2)
    assert (own["c"] < 1.1 * plain["c"]).all()


def test_weights_that_are_loaded_after_init_are_kept():
    tx = so.sure_step()
    state, loaded = tx.init(START), optax.tree.scale(3, START)
    assert_same(so.eval_params(state, loaded), loaded, 0)
    run = jax.jit(partial(step, tx))
    assert_same(run((loaded, state), BATCHES[0]), run((loaded, tx.init(loaded)), BATCHES[0]), 0)


def test_a_loss_below_its_bound_is_counted_and_never_ascends():
    tx, g = so.sps_safe(), jnp.ones(2)
    updates, state = tx.update(g, tx.init(g), value=-1.0)
    assert (updates.tolist(), optax.tree.get(state, "below_bound")) == ([0, 0], 1)


def orthogonalized(params, direction):
    """Muon's buffer is in proportion to the gradient, and Adam's to its square."""
    tx, grads = so.sure_step(direction=direction), jax.tree.map(lambda p: p.cumsum(1), params)
    squares = jax.jit(tx.update)(grads, tx.init(params), params)[1].buffers["square"]
    return [name for name, each in squares.items() if np.isclose(each[0, 1] / each[0, 0], 2)]


def test_hidden_matrices_are_told_by_path_and_shape_or_by_the_user():
    shapes = {"adapter": (1, 32), "bias": (2, 4), "embedding": (8, 8), "up": (8, 32)}
    params = {name: np.ones(shape, "float32") for name, shape in shapes.items()}
    assert orthogonalized(params, "muon") == ["up"]
    named = dict.fromkeys(shapes, "muon") | {"up": "adam"}
    assert orthogonalized(params, named) == ["adapter", "embedding"]
    with pytest.warns(RuntimeWarning, match="no hidden matrix"):
        assert orthogonalized({"head": params["up"]}, "muon") == []


def update(tx, params, *arguments, **options):
    return tx.update(params, tx.init(params), *arguments, **options)


X, HALF = np.ones(2, "float32"), np.ones(2, jnp.bfloat16)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: update(so.sps_safe(), X), "value=loss"),
        (lambda: update(so.sure_step(lower_bound=0), X, X), "value=loss"),
        (lambda: update(so.accumulate(so.sps_max(), 2), X), "value=loss"),
        (lambda: update(so.sps_safe(), X, value=X), "one number"),
        (lambda: update(so.sure_step(), X), "params"),
        (lambda: update(so.sps_safe(weight_decay=0.1), X, value=1), "params"),
        (lambda: update(so.sps_safe(), HALF, value=1), "params"),
        (lambda: update(so.prox_clipped_sgd_shift(**SHIFT, prox=prox.L1(1)), X), "params"),
        (lambda: update(so.prox_clipped_sgd_shift(**SHIFT, prox=lambda x, _: x[0]), X, X), "shape"),
        (lambda: update(so.sure_step(), X, HALF), "after casting"),
        (lambda: update(so.sure_step(lr={"b": 1}), {"a": X}, {"a": X}), "no value .* at a"),
        (lambda: so.sure_step().update(X, so.sps_safe().init(X), X), "got sps_safe_v1"),
        (lambda: so.sure_step().init(X.astype("complex64")), "real floating-point"),
        (lambda: so.eval_params(X, so.sure_step().init(X)).tolist(), "no surestep"),
        (lambda: so.eval_params(so.sure_step().init({"a": X}), {"b": X}), "no weights .* at a"),
        (lambda: so.sure_step(lr={"a": -1}), "lr"),
        (lambda: so.sure_step(weight_decay={"a": True}), "not a mask"),
        (lambda: so.sure_step(direction="Muon"), "direction"),
        (lambda: so.sps_safe(lower_bound=None), "lower_bound"),
        (lambda: so.ima_sps_safe(safeguard="auto"), "safeguard"),
        (lambda: so.prox_clipped_seg_shift(0.1, 0, 0.1), "clip"),
        (lambda: so.shifted_clipping(shift_rate=2), "shift_rate"),
        (lambda: so.accumulate(so.sure_step(), 0), "batches"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()

"""Shifted clipping, alone and on each of several devices."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import PartitionSpec as P
from numpy.linalg import norm

from surestep import optax as so

pytestmark = pytest.mark.usefixtures("double")
RNG = np.random.default_rng(0)
# Steps, devices and values. Each device has its own mean, and the second leaf its own units.
GRADS = [
    scale * (RNG.standard_t(1.5, (100, 4, size)) + RNG.normal(size=(4, size)))
    for size, scale in [(3, 1), (2, 100)]
]
ZEROS = [np.zeros(3), np.zeros(2)]


def twin(gradients, clip=None, shift_rate=0.1):
    """One leaf on one device."""
    shift, lengths = 0, [0, 0]
    for k, g in enumerate(gradients):
        length = norm(g - shift)
        typical = typical if k else length  # noqa: F821
        level = clip or 1.5 * max((1 + k / 100) ** 0.25 * typical, min(lengths[-2:]))
        clipped = (g - shift) * min(1, level / length)
        yield shift + clipped
        shift = shift + shift_rate * clipped
        typical += 10 / (k + 10) * (norm(clipped) - typical)
        lengths.append(length)


def scan(tx, state, grads):
    return jax.lax.scan(lambda state, g: tx.update(g, state, ZEROS)[::-1], state, grads)


def stacked(state):
    return jax.tree.map(lambda leaf: np.stack([leaf] * 4), state)


@pytest.mark.parametrize("options", [{}, {"clip": 2.0, "shift_rate": 0.3}])
def test_it_follows_its_twin_before_any_optimizer(options):
    tx = optax.chain(optax.inject_hyperparams(so.shifted_clipping)(**options), optax.sgd(1.0))
    grads = [leaf[:, 0] for leaf in GRADS]
    for found, leaf in zip(scan(tx, tx.init(ZEROS), grads)[1], grads, strict=True):
        np.testing.assert_allclose(-found, list(twin(leaf, **options)), rtol=1e-8)


def on_each_device(how, tx, grads):
    """Return the states and the updates of a chain that starts with the clipping."""
    own, shared = tx.init(ZEROS)
    if how == "shard_map":
        mesh, states = jax.make_mesh((4,), ("data",)), (P("data"), P())
        run = jax.shard_map(
            lambda state, grads: scan(tx, state, [leaf[:, 0] for leaf in grads]),
            mesh=mesh.update(axis_types=(jax.sharding.AxisType.Auto,)),
            in_specs=(states, P(None, "data")),
            out_specs=(states, P()),
        )
        return jax.jit(run)((stacked(own), shared), grads)
    run = getattr(jax, how)(partial(scan, tx), axis_name="data", in_axes=(0, 1))
    states, updates = run(stacked((own, shared)), grads)
    return states, [leaf[3] for leaf in updates]


@pytest.mark.parametrize("how", ["shard_map", "pmap", "vmap"])
def test_each_device_clips_its_own_gradient_and_all_skip_a_bad_one(how):
    grads = [leaf.copy() for leaf in GRADS]
    grads[1][7, 2, 0] = np.inf
    optimizer = optax.apply_if_finite(optax.sgd(1.0), 1)
    tx = optax.chain(so.shifted_clipping(axis_name="data"), optimizer)
    (own, _), updates = on_each_device(how, tx, grads)
    for found, leaf in zip(updates, grads, strict=True):
        each = [list(twin(np.delete(leaf[:, device], 7, 0))) for device in range(4)]
        np.testing.assert_allclose(-found, np.insert(np.mean(each, 0), 7, 0, 0), rtol=1e-8)
    assert own.statistics["skipped_steps"].tolist() == [1] * 4


def test_a_gradient_that_is_already_summed_over_devices_is_refused():
    tx, x = so.shifted_clipping(axis_name="data"), jnp.ones(())

    @jax.shard_map(mesh=jax.make_mesh((4,), ("data",)), in_specs=P(), out_specs=P())
    def step(x):
        g = jax.grad(lambda x: x * jax.lax.axis_index("data"))(x)
        return tx.update(g, tx.init(x))[0]

    with pytest.raises(ValueError, match="varying"):
        jax.jit(step)(x)

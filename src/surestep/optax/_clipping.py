"""Clipping around a learned shift, before any optimizer and on each device."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from surestep._core import Value
from surestep._rules.clipping import Lengths, learned_clip, shift_update
from surestep.optax._frame import Transformation
from surestep.optax._options import check_options, scheduled
from surestep.optax._precision import working_dtype, zeros_like
from surestep.optax._state import State, check_format, committed, initial_state
from surestep.optax._trees import Tree, aligned, with_leaves

_NAME = "shifted_clipping"


def shifted_clipping(
    *, clip: float | None = None, shift_rate: float = 0.1, axis_name: Hashable | None = None
) -> Transformation:
    """Replace the gradient g by h + clip(g - h), and learn the shift h. Chain an optimizer after.

    Each leaf has its own norm and level. A gradient that is not finite teaches nothing, and comes
    out as NaN, for the optimizer to skip.

    Parameters
    ----------
    clip : float, optional
        A fixed level. By default it follows the leaf's recent differences.
    shift_rate : float
        h <- h + shift_rate * clip(g - h). At 0 this is plain clipping.
    axis_name : optional
        The axis of `shard_map`, `pmap` or `vmap` along which the data is split. Each device then
        clips its own gradient, with a state of its own, and the result is their mean.

    Examples
    --------
    >>> import optax
    >>> tx = optax.chain(shifted_clipping(), optax.adamw(1e-3))
    """
    check_options(clip=1.0 if clip is None else clip, shift_rate=shift_rate)

    def init(params: Tree) -> State:
        state, count = initial_state(_NAME, {}, (), ()), len(jax.tree.leaves(params))
        lengths = {name: jnp.zeros(count, working_dtype(params)) for name in Lengths._fields}
        own = lengths | {"clipped_steps": jnp.zeros(count, jnp.int32)}
        return state._replace(
            statistics=state.statistics | own, buffers={"shift": zeros_like(params)}
        )

    def update(
        updates: Tree, state: State, params: Tree = None, **unused: Any
    ) -> tuple[Tree, State]:
        check_format(_NAME, state)
        if state.statistics["steps"].shape == (1,):
            # Unlike pmap, shard_map leaves the devices' axis in place.
            updates, state = update(updates, jax.tree.map(lambda each: each[0], state))
            return updates, jax.tree.map(lambda each: each[None], state)
        if axis_name is not None:
            _check_varying(updates, axis_name)
        return _clipped(updates, state, clip, shift_rate, axis_name)

    return Transformation(init, update)


def _check_varying(grads: Tree, axis_name: Hashable) -> None:
    """In `shard_map`, `jax.grad` sums over the devices that share the weights, unasked."""

    def varying(tree: Tree) -> set[Hashable]:
        kinds: list[Any] = list(map(jax.typeof, jax.tree.leaves(tree)))
        # Older releases of JAX call it `vma`.
        return {axis for k in kinds for axis in (k.mat.varying if hasattr(k, "mat") else k.vma)}

    if jax.tree.leaves(grads) and varying(jax.lax.axis_index(axis_name)) - varying(grads):
        raise ValueError(
            "The gradient is already summed over the devices. Take it with respect to "
            f'jax.lax.pcast(params, {axis_name!r}, to="varying").'
        )


def _clipped(
    updates: Tree, state: State, clip: Value, shift_rate: Value, axis_name: Hashable | None
) -> tuple[Tree, State]:
    def mean(value: Array) -> Array:
        return value if axis_name is None else jax.lax.pmean(value, axis_name)

    old, pairs = state.statistics, aligned(updates, state.buffers["shift"])
    differences = [jnp.asarray(g, h.dtype) - h for g, h in pairs]
    norms = jnp.array([jnp.linalg.vector_norm(each) for each in differences])
    lengths, k = Lengths(*(old[name] for name in Lengths._fields)), old["steps"]
    factors, lengths = learned_clip(lengths, k.astype(norms.dtype), norms, scheduled(clip, k))
    changes = lengths._asdict()
    changes["clipped_steps"] = old["clipped_steps"] + (factors * norms < norms)
    ok, rate = jnp.isfinite(mean(norms.sum())), scheduled(shift_rate, k)

    estimates, learned = [], []
    for (g, h), difference, factor in zip(pairs, differences, factors, strict=True):
        estimate, shift = shift_update(h, difference, factor, rate)
        estimates.append(jnp.where(ok, mean(estimate), jnp.nan).astype(jnp.result_type(g)))
        learned.append(jnp.where(ok, shift, h).astype(h.dtype))
    return with_leaves(updates, estimates), state._replace(
        statistics=committed(old, changes, ok), buffers={"shift": with_leaves(updates, learned)}
    )

"""Half-precision weights. Small steps would round away, so the state keeps what rounding drops."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from surestep.optax._trees import Tree


def working_dtype(tree: Tree) -> DTypeLike:
    """Return the type of these weights' state and arithmetic: at least single precision."""
    types = {jnp.result_type(leaf) for leaf in jax.tree.leaves(tree)}
    for dtype in types:
        if not jnp.issubdtype(dtype, jnp.floating):
            raise TypeError(f"Weights must be real floating-point numbers; got {dtype}.")
    return jnp.float64 if jnp.dtype("float64") in types else jnp.float32


def has_half(tree: Tree) -> bool:
    return any(jnp.result_type(leaf).itemsize < 4 for leaf in jax.tree.leaves(tree))


def zeros_like(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: jnp.zeros_like(leaf, working_dtype(leaf)), tree)


def rounded_move(param: Array, target: Array) -> tuple[Array, Array]:
    """Return the update toward the target, and the remainder once `apply_updates` has added it."""
    if param.dtype == target.dtype:
        return target - param, jnp.zeros_like(param)
    start, digits = param.astype(target.dtype), jnp.finfo(param.dtype).nmant

    def rounded(value: Array) -> Array:
        # XLA may drop a cast there and back, and `reduce_precision` has no subnormal numbers.
        value = jax.lax.reduce_precision(value, jnp.finfo(value.dtype).nexp, digits)
        return value.astype(param.dtype).astype(value.dtype)

    update = rounded(rounded(target) - start)
    return update.astype(param.dtype), target - rounded(start + update)

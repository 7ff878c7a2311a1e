"""Applying a prox to a leaf."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from surestep._core import Value
from surestep.optax._leaves import Leaf
from surestep.prox import Box, ElasticNet, L2Ball

Prox = Callable[[Any, Any], Any]


def apply_proxes(leaves: list[Leaf], name: str, step: Value) -> None:
    """Replace the point of this name by its prox, in each leaf that has one and is moving."""
    for leaf in leaves:
        if (prox := leaf.options["prox"]) is None:
            continue
        point = leaf.values[name]
        moved = _traceable(prox)(point, jnp.asarray(step * leaf.lr, point.dtype))
        if moved.shape != point.shape:
            raise ValueError(f"The prox returned shape {moved.shape} for {point.shape}.")
        leaf.values[name] = jnp.where(leaf.lr != 0, moved.astype(point.dtype), point)


def _traceable(prox: Prox) -> Prox:
    """Our other proxes are written in NumPy, so they run on the host."""
    built_in = type(prox).__module__.startswith("surestep.")
    if not built_in or isinstance(prox, ElasticNet | Box | L2Ball):
        return prox

    def on_host(x: Array, step: Array) -> Any:
        # A bad batch's result is dropped, but it must not raise.
        point = np.asarray(x)
        return np.asarray(prox(point, float(step)), x.dtype) if np.isfinite(point).all() else point

    return lambda x, step: jax.pure_callback(on_host, x, x, step, vmap_method="sequential")

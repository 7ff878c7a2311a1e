"""Gradient accumulation that averages the loss too."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from surestep._core import Value, check_count
from surestep.optax._frame import Transformation, one_number
from surestep.optax._precision import working_dtype, zeros_like
from surestep.optax._state import check_format, new_format
from surestep.optax._trees import Tree


class AccumulationState(NamedTuple):
    """The count of this step's batches so far, and their shares of the means."""

    format: dict[str, Array]
    batches: Array
    loss: Array
    grads: Tree
    inner_state: Tree


def accumulate(inner: optax.GradientTransformation, batches: int) -> Transformation:
    """Step once for so many batches, on their mean gradient and mean `value`.

    With batches of one size, that equals a step on all of them. The other updates are zero.
    `optax.MultiSteps` differs: it passes on only the last batch's loss, and keeps a NaN for ever.
    """
    check_count("batches", batches)
    wrapped = optax.with_extra_args_support(inner)

    def init(params: Tree) -> AccumulationState:
        counts = jnp.zeros((), jnp.int32), jnp.zeros((), working_dtype(params))
        return AccumulationState(
            new_format("accumulate"), *counts, zeros_like(params), wrapped.init(params)
        )

    def update(
        updates: Tree,
        state: AccumulationState,
        params: Tree = None,
        *,
        value: Value = None,
        **others: Any,
    ) -> tuple[Tree, AccumulationState]:
        check_format("accumulate", state)
        loss, grads = jax.tree.map(
            lambda mean, part: mean + jnp.asarray(part, mean.dtype) / batches,
            (state.loss, state.grads),
            (one_number(value, state.loss), updates),
        )
        state = state._replace(batches=state.batches + 1, loss=loss, grads=grads)
        others |= {} if value is None else {"value": loss}
        zeros = optax.tree.zeros_like(updates if params is None else params)

        def step() -> tuple[Tree, AccumulationState]:
            mean = optax.tree.cast_like(grads, updates)
            taken, inner_state = wrapped.update(mean, state.inner_state, params, **others)
            count, no_loss, no_grads = optax.tree.zeros_like((state.batches, loss, grads))
            emptied = AccumulationState(state.format, count, no_loss, no_grads, inner_state)
            return optax.tree.cast_like(taken, zeros), emptied

        return jax.lax.cond(state.batches >= batches, step, lambda: (zeros, state))

    return Transformation(init, update)

"""What all the optimizers share: Optax's interface, and the frame of a step."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import optax
from jax import Array

from surestep._core import Value
from surestep._core.checks import warn_of_leftover_rate
from surestep._rules.sure_step import MISSING_LOSS
from surestep.optax._leaves import Leaf, packed, unpacked
from surestep.optax._options import check_options, finder, highest_rate, scheduled
from surestep.optax._precision import has_half
from surestep.optax._state import (
    State,
    Statistics,
    check_format,
    committed,
    has_remainders,
    initial_state,
    stored_trees,
)
from surestep.optax._trees import Tree, aligned, by_path, with_leaves

Transformation: TypeAlias = optax.GradientTransformationExtraArgs


class Method(NamedTuple):
    """`advance` moves the leaves, given the statistics and the loss. It returns a number that is
    finite if the batch was, and the statistics that change.
    """

    name: str
    advance: Callable[[list[Leaf], Statistics, Array], tuple[Array, Statistics]]
    buffers: tuple[str, ...] = ()
    statistics: tuple[str, ...] = ()
    needs_value: bool = False
    needs_params: bool = False
    calls_per_step: int = 1


def transformation(method: Method, **options: Any) -> Transformation:
    """Return the method as Optax expects it. The options are those that each leaf has."""
    check_options(**options)
    warn_of_leftover_rate(highest_rate(options["lr"]), stacklevel=3)
    # A decay or a prox acts on the weights themselves. A traced decay may be anything.
    acting = jax.tree.leaves([options["weight_decay"], options.get("prox")])
    needs_params = method.needs_params or any(isinstance(each, Array) or each for each in acting)

    def init(params: Tree) -> State:
        statistics = ("step_size", "gradient_norm", *method.statistics)
        return initial_state(method.name, params, statistics, method.buffers)

    def update(
        updates: Tree, state: State, params: Tree = None, *, value: Value = None, **unused: Any
    ) -> tuple[Tree, State]:
        check_format(method.name, state)
        if value is None and method.needs_value:
            raise ValueError(f"{method.name} needs the batch's loss: pass update value=loss.")
        if params is None:
            if needs_params or has_remainders(state):
                raise ValueError(f"{method.name} needs the weights: call update with params.")
            params = jax.tree.map(jnp.zeros_like, updates)
        elif has_half(params) and not has_remainders(state):
            raise ValueError("The weights have half precision: call init after casting them.")
        loss = one_number(value, state.statistics["step_size"])
        return _step(method, options, updates, state, params, loss)

    return Transformation(init, update)


def one_number(value: Value, like: Array) -> Array:
    """Return the loss as a scalar of that type."""
    loss = jnp.asarray(MISSING_LOSS if value is None else value, like.dtype)
    if loss.size != 1:
        raise ValueError(f"value must be one number, the batch's loss; got shape {loss.shape}.")
    return loss.reshape(())


def _step(
    method: Method, options: dict[str, Any], grads: Tree, state: State, params: Tree, loss: Array
) -> tuple[Tree, State]:
    paths = list(by_path(params))
    if not paths:  # A mask has hidden every weight.
        return grads, state
    trees = {"param": params, "g": grads} | stored_trees(state)
    rows = [dict(zip(trees, row, strict=True)) for row in aligned(*trees.values())]
    finders = {name: finder(name, option) for name, option in options.items()}
    k = state.statistics["steps"] // method.calls_per_step
    leaves = []
    for path, row in zip(paths, rows, strict=True):
        own = {name: find(path) for name, find in finders.items()}
        leaves.append(Leaf(path, unpacked(row), own | {"lr": scheduled(own["lr"], k)}))

    total, changes = method.advance(leaves, state.statistics, loss)

    ok = jnp.isfinite(total)
    rows = [packed(leaf.values, row, ok) for leaf, row in zip(leaves, rows, strict=True)]
    new = {name: with_leaves(params, [row[name] for row in rows]) for name in rows[0]}
    return new["update"], state._replace(
        statistics=committed(state.statistics, changes, ok),
        buffers={name: new[name] for name in state.buffers},
        remainders=new.get("remainder", state.remainders),
    )

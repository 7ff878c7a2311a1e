"""The state of a transformation, which is also the format of its checkpoints."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from surestep._core import Value
from surestep.optax._precision import has_half, working_dtype, zeros_like
from surestep.optax._trees import Tree

Statistics = dict[str, Value]
# The formats that have changed since their first version.
_VERSIONS = {"sure_step": 2}
_COUNTS = ("steps", "skipped_steps", "clipped_steps")


class State(NamedTuple):
    """It holds only arrays, so that any checkpointer can store it.

    Nothing can be raised about an array's value under `jit`. So the method and the version are
    the one key of `format`, and a checkpoint of another kind does not fit the tree.
    """

    format: dict[str, Array]
    statistics: Statistics
    # Each has the shape of the weights.
    buffers: dict[str, Tree]
    # So has this, if any weight has half precision. If none has, it is False: with None here,
    # `optax.tree.map_params` would refuse one kind of state or the other.
    remainders: Tree


def format_of(name: str) -> str:
    return f"{name}_v{_VERSIONS.get(name, 1)}"


def new_format(name: str) -> dict[str, Array]:
    return {format_of(name): jnp.array(True)}


def initial_state(
    name: str, params: Tree, statistics: Iterable[str], buffers: Iterable[str]
) -> State:
    """Return zeros. No two share memory, so that all can be donated."""
    return State(
        new_format(name),
        {each: jnp.zeros((), jnp.int32) for each in _COUNTS}
        | {each: jnp.zeros((), working_dtype(params)) for each in statistics},
        {each: zeros_like(params) for each in buffers},
        zeros_like(params) if has_half(params) else jnp.array(False),
    )


def has_remainders(state: State) -> bool:
    return any(leaf.dtype != bool for leaf in jax.tree.leaves(state.remainders))


def stored_trees(state: State) -> dict[str, Tree]:
    """Return all that the state has of the weights' shape."""
    return state.buffers | ({"remainder": state.remainders} if has_remainders(state) else {})


def check_format(name: str, state: object) -> None:
    found = ", ".join(getattr(state, "format", ())) or f"a {type(state).__name__}"
    if found != format_of(name):
        raise ValueError(
            f"{name} needs a state of format {format_of(name)}, but got {found}. "
            "Restore a checkpoint into the state that init returns, or pass one of an earlier "
            "format through surestep.optax.upgraded."
        )


def committed(old: Statistics, changes: Mapping[str, Value], ok: Array) -> Statistics:
    """Return the statistics with the changes if `ok`, and count the step as taken or skipped."""
    taken = {**old, **changes, "steps": old["steps"] + 1}
    skipped = old | {"skipped_steps": old["skipped_steps"] + 1}
    return {name: jnp.where(ok, taken[name], skipped[name]).astype(old[name].dtype) for name in old}

"""States of `sure_step` that an earlier release saved."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp

from surestep._rules import sure_step_formats
from surestep.optax._leaves import unpacked
from surestep.optax._state import State, format_of, has_remainders, initial_state, new_format
from surestep.optax._sure_step import RULE
from surestep.optax._trees import Tree, by_path, with_leaves

_FIRST_FORMAT = "sure_step_v1"
_FIRST_STATISTICS = (
    *("step_size", "gradient_norm", "mean_norm", "peak_norm", "mean_jitter", "mean_count"),
    *("mean_power", "mean_lead", "mean_loss", "below_bound", "power", "lead", "last_count"),
)


def in_first_format(state: Tree) -> Tree:
    """Return a state like this one, into which a checkpoint of `sure_step_v1` can be restored."""

    def earlier(new: State) -> State:
        lag, square = new.buffers["lag"], new.buffers["square"]
        return new._replace(
            format={_FIRST_FORMAT: jnp.array(True)},
            statistics=initial_state("", lag, _FIRST_STATISTICS, ()).statistics,
            buffers={"z": lag, "square": square},
        )

    return _replaced(state, format_of("sure_step"), earlier)


def upgraded(state: Tree, params: Tree) -> Tree:
    """Return the state in today's format, given the weights that were saved with it.

    The average, the scaling, the clip level and the step go on. Other states stay as they are.
    """

    def later(old: State) -> State:
        kept, weights = old.statistics, by_path(params)
        own = sure_step_formats.upgraded(RULE, kept, kept["mean_jitter"], kept["last_count"])
        counts = {name: kept[name] for name in kept.keys() - _FIRST_STATISTICS}
        statistics = {name: jnp.array(v, kept["step_size"].dtype) for name, v in own.items()}
        remainders = by_path(old.remainders) if has_remainders(old) else {}
        left = [
            unpacked({"param": weights[path], "remainder": remainders.get(path, 0)})["x"]
            for path in by_path(old.buffers["z"])
        ]
        # That format's "z" was an offset from the weights.
        lag = jax.tree.map(partial(sure_step_formats.lag_from, RULE), old.buffers["z"])
        buffers = {"lag": lag, "square": old.buffers["square"], "left": with_leaves(lag, left)}
        return State(new_format("sure_step"), counts | statistics, buffers, old.remainders)

    return _replaced(state, _FIRST_FORMAT, later)


def _replaced(tree: Tree, kind: str, change: Callable[[State], State]) -> Tree:
    def is_wanted(node: Tree) -> bool:
        return isinstance(node, State) and kind in node.format

    return jax.tree.map(
        lambda node: change(node) if is_wanted(node) else node, tree, is_leaf=is_wanted
    )

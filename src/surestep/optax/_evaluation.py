"""The weights that an optimizer recommends."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from surestep.optax._leaves import unpacked
from surestep.optax._state import State, format_of, stored_trees
from surestep.optax._sure_step import RULE
from surestep.optax._trees import Tree, by_path, shown, with_leaves

_RECOMMENDED: dict[str, Callable[[dict[str, Array]], Array]] = {
    format_of("sure_step"): lambda values: RULE.x_from(values["x"], values["z"]),
    format_of("prox_clipped_sstm_shift"): lambda values: values["y"],
}


def eval_params(state: Tree, params: Tree) -> Tree:
    """Return the weights to evaluate and save. Training goes on from `params`.

    `sure_step` and `prox_clipped_sstm_shift` train at one point and recommend another. Under the
    other transformations the weights come back as they are. The state may be that of a `chain`,
    `partition` or any other wrapper. In Flax NNX, pass `optimizer.opt_state` and the model.
    """
    nodes = jax.tree.leaves(state, lambda node: isinstance(node, State))
    if not (states := [node for node in nodes if isinstance(node, State)]):
        raise ValueError(
            "eval_params(state, params) found no surestep transformation in the state. "
            "Restore a checkpoint into the state that init returns."
        )
    weights = by_path(params)
    for each in states:
        [kind] = each.format
        if recommend := _RECOMMENDED.get(kind):
            trees = {name: by_path(tree) for name, tree in stored_trees(each).items()}
            for path, z in trees["z"].items():
                if path not in weights or jnp.shape(weights[path]) != z.shape:
                    raise ValueError(f"params has no weights of shape {z.shape} at {shown(path)}.")
                stored = {name: leaves[path] for name, leaves in trees.items()}
                exact = recommend(unpacked(stored | {"param": weights[path]}))
                weights[path] = exact.astype(jnp.result_type(weights[path]))
    return with_leaves(params, weights.values())

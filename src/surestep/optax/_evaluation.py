"""The weights that an optimizer recommends."""

import warnings
from collections import OrderedDict
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from surestep.optax._leaves import unpacked
from surestep.optax._state import State, format_of, stored_trees
from surestep.optax._sure_step import is_edited
from surestep.optax._trees import Tree, by_path, shown, with_leaves
from surestep.optax._upgrade import upgraded


def _average(values: dict[str, Array]) -> Array:
    return jnp.where(is_edited(values), values["shown"], values["x"] - values["lag"])


_RECOMMENDED: dict[str, Callable[[dict[str, Array]], Array]] = {
    format_of("sure_step"): _average,
    format_of("prox_clipped_sstm_shift"): lambda values: values["y"],
}
NOT_LAST = (
    "The chain goes on after the optimizer, so these weights are wrong if that changes an update. "
    "Put the optimizer last: freeze weights before it, and scale its step by lr."
)


def eval_params(state: Tree, params: Tree) -> Tree:
    """Return the weights to evaluate and save. Training goes on from `params`.

    `sure_step` and `prox_clipped_sstm_shift` train at one point and recommend another. Under the
    other transformations the weights come back as they are. The state may be that of a `chain`,
    `partition` or any other wrapper that keeps the weights' tree. In Flax NNX, pass
    `optimizer.opt_state` and the model.
    """
    state = upgraded(state, params)
    if not (states := _outermost(state, lambda node: isinstance(node, State))):
        raise ValueError(
            "eval_params(state, params) found no surestep transformation in the state. "
            "Restore a checkpoint into the state that init returns."
        )
    if _is_followed(state):
        warnings.warn(NOT_LAST, RuntimeWarning, stacklevel=2)
    weights = by_path(params)
    for each in states:
        [kind] = each.format
        if recommend := _RECOMMENDED.get(kind):
            trees = {name: by_path(tree) for name, tree in stored_trees(each).items()}
            for path, z in next(iter(trees.values())).items():
                if path not in weights or jnp.shape(weights[path]) != z.shape:
                    raise ValueError(f"params has no weights of shape {z.shape} at {shown(path)}.")
                stored = {name: leaves[path] for name, leaves in trees.items()}
                exact = recommend(unpacked(stored | {"param": weights[path]}))
                weights[path] = exact.astype(jnp.result_type(weights[path]))
    return with_leaves(params, weights.values())


def _is_followed(state: Tree) -> bool:
    """Tell whether a chain goes on after an optimizer that averages. Masks may keep them apart."""
    for chain in _outermost(state, lambda node: type(node) in (tuple, OrderedDict)):
        links = list(chain.values() if isinstance(chain, OrderedDict) else chain)
        early = _outermost(links[:-1], lambda node: isinstance(node, State | optax.MaskedState))
        if any(_RECOMMENDED.keys() & getattr(each, "format", ()) for each in early):
            return True
        if _is_followed(links):
            return True
    return False


def _outermost(tree: Tree, wanted: Callable[[Tree], bool]) -> list[Tree]:
    return [node for node in jax.tree.leaves(tree, wanted) if wanted(node)]

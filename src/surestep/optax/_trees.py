"""Paths into pytrees. They match leaves across containers, such as a Flax model and its state."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import jax

Tree: TypeAlias = Any
Path = tuple[str, ...]


def by_path(tree: Tree, keep_none: bool = False) -> dict[Path, Any]:
    """Return the leaves, in the tree's order."""
    found = jax.tree.leaves_with_path(tree, lambda node: keep_none and node is None)
    return {_path(keys): leaf for keys, leaf in found}


def with_leaves(like: Tree, leaves: Iterable[Any]) -> Tree:
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def aligned(*trees: Tree) -> list[tuple[Any, ...]]:
    """Return, for each leaf, its value in every one of the trees. Their structures must agree."""
    rows: list[tuple[Any, ...]] = []
    jax.tree.map(lambda *row: rows.append(row), *trees)
    return rows


def shown(path: Path) -> str:
    return "/".join(path)


def _path(keys: tuple[Any, ...]) -> Path:
    # Flax NNX wraps each array in a variable, but unwraps it for `update`.
    if keys[-1:] == (jax.tree_util.GetAttrKey("value"),):
        keys = keys[:-1]
    return tuple(jax.tree_util.keystr((key,), simple=True) for key in keys)

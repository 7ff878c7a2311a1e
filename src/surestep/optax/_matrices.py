"""Which leaves take Muon's direction, and as what matrix."""

import math
import warnings

import jax
from jax import Array

from surestep._rules.muon import direction, is_hidden, matrix_shape
from surestep.optax._leaves import Leaf
from surestep.optax._trees import Path, shown

NO_MATRICES = (
    "direction='muon' found no hidden matrix, so every weight takes Adam's direction. To name "
    "some, pass a tree of 'muon' and 'adam'."
)
# Flax gives these kernels the shape (inputs, heads, size of a head).
_ATTENTION_INPUTS = {"query", "key", "value"}


def hidden_matrices(leaves: list[Leaf], search: bool) -> dict[Path, tuple[int, int]]:
    """Return the shapes of the matrices that ask for Muon. A search leaves out the model's ends."""
    shapes = {
        leaf.path: shape
        for leaf in leaves
        if leaf.options["direction"] == "muon" and (shape := _as_matrix(leaf))
    }
    if search:
        shapes = {path: shape for path, shape in shapes.items() if is_hidden(shown(path), *shape)}
        if not shapes:
            warnings.warn(NO_MATRICES, RuntimeWarning, stacklevel=2)
    return shapes


def orthogonalized(mean: Array, shape: tuple[int, int]) -> Array:
    """Return a hidden matrix's direction, from its mean gradient."""

    def whole(mean: Array) -> Array:
        return direction(mean.reshape(shape)).reshape(mean.shape)

    sharding = jax.typeof(mean).sharding
    if not any(sharding.spec):
        return whole(mean)
    # Explicit sharding refuses a product over a split axis, so the compiler chooses here.
    axes = sharding.mesh.explicit_axes
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        return jax.sharding.auto_axes(whole, axes=axes, out_sharding=sharding.spec)(mean)


def _as_matrix(leaf: Leaf) -> tuple[int, int] | None:
    shape = leaf.values["x"].shape
    # An attention layer's biases have two axes.
    if len(shape) < 2 or not math.prod(shape) or leaf.path[-1:] == ("bias",):
        return None
    if len(shape) == 3 and _ATTENTION_INPUTS.intersection(leaf.path[-2:-1]):
        return matrix_shape(shape)
    # Other kernels have their outputs last, where PyTorch's have them first.
    return matrix_shape(shape[::-1])[::-1]

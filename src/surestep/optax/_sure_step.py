"""SureStep, the optimizer with nothing to tune."""

from functools import reduce
from typing import Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from surestep._rules import muon
from surestep._rules.sure_step import (
    Batch,
    InterceptMove,
    Measure,
    Options,
    Plan,
    Sums,
    SureStepRule,
    intercept_size,
)
from surestep._rules.sure_step import Statistics as Remembered
from surestep.optax._frame import Method, Transformation, transformation
from surestep.optax._leaves import Leaf, run
from surestep.optax._matrices import hidden_matrices, orthogonalized
from surestep.optax._options import check_options
from surestep.optax._state import Statistics
from surestep.optax._trees import Tree

RULE = SureStepRule()
# A weight may move by so many roundings between two steps, and not count as edited.
_ROUNDINGS = 8


def sure_step(
    *,
    direction: str | Tree = "adam",
    lower_bound: float | Literal["auto"] | None = None,
    robust: bool = True,
    lr: optax.ScalarOrSchedule | Tree = 1.0,
    weight_decay: float | Tree = 0.0,
    max_step: float | None = None,
) -> Transformation:
    """Needs no learning rate, schedule or run length. Evaluate and save `eval_params`.

    It steps along clipped, scaled gradients, by a length that their noise sets, and averages as
    Schedule-Free does. It is surestep's own, and has no theorem. It keeps three arrays
    for each leaf.

    Parameters
    ----------
    direction : "adam", "muon" or a tree of them
        "muon" orthogonalizes the steps of hidden matrices, which it tells from embeddings and
        heads by their shape and path. A tree names them instead.
    lower_bound : float, optional
        A value that no batch's loss goes under, which caps the step at Polyak's. `update` then
        needs the loss, as `value=`. It is dropped if broken.
    robust : bool
        Whether to clip gradients whose outliers have no steady direction.
    lr : float, schedule or a tree of them
        A multiplier of the step.
    weight_decay : float or a tree of them
        Each step removes step * lr * weight_decay of the weights, as in AdamW.
    max_step : float, optional
        A cap on the step, in the units of Adam's learning rate.

    Examples
    --------
    >>> import jax
    >>> from surestep.optax import eval_params
    >>> tx, params = sure_step(), jax.numpy.ones(2)
    >>> @jax.jit
    ... def step(params, state):
    ...     grads = jax.grad(lambda x: (x.sum() - 100) ** 2)(params)
    ...     updates, state = tx.update(grads, state, params)
    ...     return optax.apply_updates(params, updates), state
    >>> state = tx.init(params)
    >>> for _ in range(300):
    ...     params, state = step(params, state)
    >>> round(float(eval_params(state, params).sum()))
    100
    """
    bound = None if isinstance(lower_bound, str) and lower_bound == "auto" else lower_bound
    check_options(max_step=max_step, lower_bound=0.0 if bound is None else bound)

    def advance(leaves: list[Leaf], old: Statistics, loss: Array) -> tuple[Array, Statistics]:
        squared_norm, count = run(leaves, lambda leaf: Measure(leaf.lr != 0))
        highest_lr = reduce(jnp.maximum, {id(leaf.lr): leaf.lr for leaf in leaves}.values())
        census = {name: old[name] for name in ("pretrained", "fresh")}
        # Weights may be loaded after `init`.
        old = old | jax.lax.cond(old["steps"] == 0, lambda: _census(leaves, loss), lambda: census)
        plan = RULE.plan(
            Remembered(*(old[name] for name in Remembered._fields)),
            old["steps"].astype(loss.dtype),
            Batch(loss, squared_norm, count, highest_lr),
            Sums(*(old[name] for name in Sums._fields)),
            Options(bound, bool(robust), max_step),
        )
        matrices = hidden_matrices(leaves, search=direction == "muon")
        for leaf in leaves:
            edited = is_edited(leaf.values, leaf.lr * old["step_size"]) & (old["steps"] > 0)
            # What rounding dropped from the old value could take the new one out of its box.
            x = jnp.where(edited, leaf.values["shown"], leaf.values["x"])
            leaf.values.update(edited=edited, x=x)
        intercepts = intercept_size([leaf.values["x"].shape for leaf in leaves])
        parts = [_move(leaf, plan, matrices.get(leaf.path), intercepts) for leaf in leaves]
        sums = Sums(*(jnp.array(each).sum() for each in zip(*parts, strict=True)))
        changes = plan.statistics._asdict() | sums._asdict()
        return loss + squared_norm, changes | {"clipped_steps": old["clipped_steps"] + plan.clipped}

    own = (*Remembered._fields, *Sums._fields)
    method = Method("sure_step", advance, ("lag", "square", "left"), own, bound is not None, True)
    return transformation(method, direction=direction, lr=lr, weight_decay=weight_decay)


def _census(leaves: list[Leaf], like: Array) -> Statistics:
    weights = (leaf.values["x"] for leaf in leaves)
    counts = RULE.census((float(y.size), (y**2).sum(), (y**4).sum()) for y in weights)
    return {name: count.astype(like.dtype) for name, count in counts.items()}


def _move(leaf: Leaf, plan: Plan, matrix: tuple[int, int] | None, intercepts: int | None) -> Sums:
    values = leaf.values
    adam = RULE.move(plan, leaf.lr, *leaf.step_and_decay(plan.statistics.step_size), leaf.lr != 0)
    if matrix is not None:
        leaf.run(muon.Gather(adam.move.scale))
        values["direction"] = orthogonalized(values["square"], matrix)
    elif values["x"].size == intercepts:
        adam = InterceptMove(*adam)
    sums = leaf.run(adam if matrix is None else adam.move)
    values["left"] = values["x"]
    return Sums(*sums)


def is_edited(values: dict[str, Array], step: Array | float = 0.0) -> Array:
    """Tell which weights are not where the last step `left` them.

    A hash would not do, as it does in PyTorch: XLA rounds a weight differently for each use. A
    weight that has just come near 0 still has the rounding of the step that took it there.
    """
    y, rounding = values["x"], _ROUNDINGS * jnp.finfo(values["x"].dtype).eps
    return abs(y - values["left"]) > rounding * (abs(y) + abs(values["lag"]) + step)

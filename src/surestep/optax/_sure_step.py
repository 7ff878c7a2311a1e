"""SureStep, the optimizer with nothing to tune."""

from typing import Literal

import optax
from jax import Array

from surestep._rules import muon, polyak
from surestep._rules.sure_step import Batch, Plan, SureStepRule
from surestep._rules.sure_step import Statistics as Means
from surestep._rules.updates import MeasureSizes, Update
from surestep.optax._frame import Method, Transformation, transformation
from surestep.optax._leaves import Leaf, run
from surestep.optax._matrices import hidden_matrices, orthogonalized
from surestep.optax._options import check_options
from surestep.optax._state import Statistics
from surestep.optax._trees import Tree

RULE = SureStepRule()
_SUMS = ("power", "lead", "last_count")


def sure_step(
    *,
    direction: str | Tree = "adam",
    lower_bound: float | Literal["auto"] | None = "auto",
    robust: bool = True,
    lr: optax.ScalarOrSchedule | Tree = 1.0,
    weight_decay: float | Tree = 0.0,
    max_step: float | None = None,
) -> Transformation:
    """Needs no learning rate, schedule or run length. Evaluate and save `eval_params`.

    It steps along clipped, scaled gradients, by a length that their noise sets, and averages as
    Schedule-Free does. It is surestep's own, and has no theorem. It keeps two arrays for each leaf.

    Parameters
    ----------
    direction : "adam", "muon" or a tree of them
        "muon" orthogonalizes the steps of hidden matrices, which it tells from embeddings and
        heads by their shape and path. A tree names them instead.
    lower_bound : "auto", float or None
        A value that no batch's loss goes under, which caps the step at Polyak's. It is dropped if
        broken. "auto" tries 0 if `update` is given the loss as `value=`, which protects pretrained
        weights. With a number `update` needs the loss, and with None it does not use it.
    robust : bool
        Whether to clip gradients. Pass False if rare huge ones are the signal, as when fitting the
        mean of insurance claims.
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
    ...     loss, grads = jax.value_and_grad(lambda x: (x.sum() - 100) ** 2)(params)
    ...     updates, state = tx.update(grads, state, params, value=loss)
    ...     return optax.apply_updates(params, updates), state
    >>> state = tx.init(params)
    >>> for _ in range(300):
    ...     params, state = step(params, state)
    >>> round(float(eval_params(state, params).sum()))
    100
    """
    bounded = lower_bound is not None and lower_bound != "auto"
    check_options(max_step=max_step, lower_bound=lower_bound if bounded else 0.0)

    def advance(leaves: list[Leaf], old: Statistics, loss: Array) -> tuple[Array, Statistics]:
        sizes = run(leaves, lambda leaf: MeasureSizes(leaf.lr != 0))
        # The other sums are the last step's, which keeps this batch's noise out.
        batch = Batch(loss, *sizes, *(old[name] for name in _SUMS))
        means, steps = Means(*(old[name] for name in Means._fields)), old["steps"]
        plan = RULE.plan(means, steps.astype(loss.dtype), batch, lower_bound, bool(robust))
        step = polyak.bounded(plan.step, max_step)
        matrices = hidden_matrices(leaves, search=direction == "muon")
        sums = run(leaves, lambda leaf: _move(leaf, plan, step, matrices.get(leaf.path)))
        changes = plan.statistics._asdict() | dict(zip(_SUMS, sums, strict=True))
        changes |= {"step_size": step, "clipped_steps": old["clipped_steps"] + plan.outlier}
        return loss + batch.squared_norm, changes

    own = (*Means._fields, *_SUMS)
    method = Method("sure_step", advance, ("z", "square"), own, bounded, needs_params=True)
    return transformation(method, direction=direction, lr=lr, weight_decay=weight_decay)


def _move(leaf: Leaf, plan: Plan, step: Array, matrix: tuple[int, int] | None) -> Update:
    """Return a leaf's move. A hidden matrix first gets its direction."""
    move = RULE.move(plan, *leaf.step_and_decay(step), leaf.lr != 0)
    if matrix is None:
        return move
    leaf.run(muon.gather(move))
    leaf.values["direction"] = orthogonalized(leaf.values["square"], matrix)
    return move.follow

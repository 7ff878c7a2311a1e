"""The optimizers of Gorbunov et al., "High-Probability Convergence for Composite and Distributed
Stochastic Minimization and Variational Inequalities with Heavy-Tailed Noise". With a shift h,

    D = clip(g - h, clip);   est = h + D;   then h <- h + shift_rate D.

The norm is over all leaves. `step`, `clip` and `shift_rate` are numbers, or functions of the count
of steps. A leaf's `lr` multiplies its step, and its `prox` applies to it alone. They need no loss,
but skip a step if they are given one that is not finite.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import optax
from jax import Array

from surestep._core import Value
from surestep._rules import updates
from surestep._rules.clipping import clip_factor, triangle_step, triangle_weight
from surestep.optax._frame import Method, Transformation, transformation
from surestep.optax._leaves import Leaf, run
from surestep.optax._options import check_options, scheduled
from surestep.optax._proximal import Prox, apply_proxes
from surestep.optax._state import Statistics
from surestep.optax._trees import Tree

_Outcome = tuple[Array, Statistics]


class _Schedules(NamedTuple):
    step: optax.ScalarOrSchedule
    clip: optax.ScalarOrSchedule
    shift_rate: optax.ScalarOrSchedule


def prox_clipped_sgd_shift(
    step: optax.ScalarOrSchedule,
    clip: optax.ScalarOrSchedule,
    shift_rate: optax.ScalarOrSchedule,
    *,
    prox: Prox | Tree = None,
    maximize: bool | Tree = False,
    lr: optax.ScalarOrSchedule | Tree = 1.0,
    weight_decay: float | Tree = 0.0,
) -> Transformation:
    """x <- prox(x - step est), where est = h + clip(g - h) and h is a learned shift.

    >>> import jax
    >>> from surestep.prox import L1
    >>> tx, x = prox_clipped_sgd_shift(0.5, 10.0, 0.5, prox=L1(1.0)), jax.numpy.zeros(())
    >>> float(tx.update(x - 3, tx.init(x), x)[0])
    1.0
    """
    advance = partial(_descend, _checked(step, clip, shift_rate))
    method = Method("prox_clipped_sgd_shift", advance, ("shift",))
    return transformation(method, prox=prox, maximize=maximize, lr=lr, weight_decay=weight_decay)


def prox_clipped_sstm_shift(
    step: optax.ScalarOrSchedule,
    clip: optax.ScalarOrSchedule,
    shift_rate: optax.ScalarOrSchedule,
    *,
    prox: Prox | Tree = None,
    maximize: bool | Tree = False,
    lr: optax.ScalarOrSchedule | Tree = 1.0,
    weight_decay: float | Tree = 0.0,
) -> Transformation:
    """The accelerated method. `step` is 1 / (a L), and from y = z and S = 0:

        s = (k + 2) step / 2;   x = (S y + s z) / (S + s);   z <- prox(z - s est(x));
        y <- (S y + s z) / (S + s);   S <- S + s.

    The weights are x, and `eval_params` gives y.
    """
    advance = partial(_accelerate, _checked(step, clip, shift_rate))
    method = Method("prox_clipped_sstm_shift", advance, ("shift", "y", "z"), ("total",))
    return transformation(method, prox=prox, maximize=maximize, lr=lr, weight_decay=weight_decay)


def prox_clipped_seg_shift(
    step: optax.ScalarOrSchedule,
    clip: optax.ScalarOrSchedule,
    shift_rate: optax.ScalarOrSchedule,
    *,
    prox: Prox | Tree = None,
    maximize: bool | Tree = False,
    lr: optax.ScalarOrSchedule | Tree = 1.0,
    weight_decay: float | Tree = 0.0,
) -> Transformation:
    """Extragradient, for min-max training: u = prox(x - step est1(x)); x <- prox(x - step est2(u)).

    Each `update` takes one of the two halves, so call it twice, with fresh gradients of all players
    each time. Between the two the weights are u. `maximize` is a tree that tells the players apart.
    """
    advance = partial(_half_step, _checked(step, clip, shift_rate))
    buffers = ("shift", "second_shift", "anchor")
    method = Method("prox_clipped_seg_shift", advance, buffers, calls_per_step=2)
    return transformation(method, prox=prox, maximize=maximize, lr=lr, weight_decay=weight_decay)


def _checked(*options: optax.ScalarOrSchedule) -> _Schedules:
    schedules = _Schedules(*options)
    check_options(**schedules._asdict())
    return schedules


def _descend(schedules: _Schedules, leaves: list[Leaf], old: Statistics, loss: Array) -> _Outcome:
    k = old["steps"]
    step = scheduled(schedules.step, k)
    descend, total, changes = _clip(schedules, run(leaves, _measure), old, k, step)
    run(leaves, descend)
    apply_proxes(leaves, "x", step)
    return loss + total, changes


def _accelerate(
    schedules: _Schedules, leaves: list[Leaf], old: Statistics, loss: Array
) -> _Outcome:
    k = old["steps"]
    step, following = (
        triangle_step(scheduled(schedules.step, each), each.astype(loss.dtype))
        for each in (k, k + 1)
    )
    descend, total, changes = _clip(schedules, run(leaves, _measure), old, k, step)
    run(leaves, lambda leaf: updates.DescendLeader(descend(leaf)))
    apply_proxes(leaves, "z", step)
    changes["total"] = old["total"] + step
    weights = triangle_weight(step, old["total"]), triangle_weight(following, changes["total"])
    run(leaves, lambda _: updates.SimilarTriangles(*weights))
    return loss + total, changes


def _half_step(schedules: _Schedules, leaves: list[Leaf], old: Statistics, loss: Array) -> _Outcome:
    k, second = divmod(old["steps"], 2)
    step, halves = scheduled(schedules.step, k), (1 - second, second)
    sums = run(leaves, lambda leaf: updates.MeasureHalf(_measure(leaf), *halves))
    descend, total, changes = _clip(schedules, sums, old, k, step)
    run(leaves, lambda leaf: updates.HalfStep(descend(leaf), *halves))
    apply_proxes(leaves, "x", step)
    return loss + total, changes


def _measure(leaf: Leaf) -> updates.MeasureDifference:
    return updates.MeasureDifference(sign=1.0 - 2.0 * leaf.options["maximize"])


def _clip(
    schedules: _Schedules, sums: list[Array], old: Statistics, k: Array, step: Value
) -> tuple[Callable[[Leaf], updates.ShiftedDescend], Array, Statistics]:
    """Return each leaf's update, a number that is finite if the gradient is, and the statistics."""
    squared_difference, squared_norm = sums
    factor = clip_factor(squared_difference**0.5, scheduled(schedules.clip, k))
    rate = scheduled(schedules.shift_rate, k)

    def descend(leaf: Leaf) -> updates.ShiftedDescend:
        return updates.ShiftedDescend(*leaf.step_and_decay(step), _measure(leaf).sign, factor, rate)

    changes = {"step_size": step, "gradient_norm": squared_norm**0.5}
    changes["clipped_steps"] = old["clipped_steps"] + (factor < 1)
    return descend, squared_difference + squared_norm, changes

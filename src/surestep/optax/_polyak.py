"""The optimizers of Oikonomou and Loizou, "Safeguarded Stochastic Polyak Step Sizes for Non-smooth
Optimization". f is the batch's loss, g its gradient over all leaves, and l the `lower_bound`.

Each leaf's step is multiplied by its `lr`, and removes step * lr * `weight_decay` of its weights.
`max_step` caps the step before that.
"""

from collections.abc import Callable
from functools import partial

import optax
from jax import Array

from surestep._core import Value
from surestep._rules import polyak, updates
from surestep._rules.polyak import Averaging, Safeguard, Sized
from surestep.optax._frame import Method, Transformation, transformation
from surestep.optax._leaves import Leaf, run
from surestep.optax._options import check_options
from surestep.optax._state import Statistics
from surestep.optax._trees import Tree

# A step size, from the statistics, the excess and the squared norm.
_Size = Callable[[Statistics, Value, Value], Sized]


def sps_safe(
    safeguard: Safeguard = 1.0,
    lower_bound: float = 0.0,
    *,
    lr: optax.ScalarOrSchedule | Tree = 1.0,
    weight_decay: float | Tree = 0.0,
    max_step: float | None = None,
) -> Transformation:
    """x <- x - step g, with step = (f - l) / max(|g|^2, M). `update` takes f as `value=`.

    `safeguard` is M, or "smooth" for a moving average of |g|^2.

    >>> import jax
    >>> tx, x = sps_safe(safeguard=2.0), jax.numpy.zeros(())
    >>> loss, grad = jax.value_and_grad(lambda x: abs(x - 3))(x)
    >>> float(tx.update(grad, tx.init(x), value=loss)[0])
    1.5
    """
    method = _method("sps_safe", _safeguarded(safeguard), lower_bound, max_step)
    return transformation(method, lr=lr, weight_decay=weight_decay)


def ima_sps_safe(
    safeguard: Safeguard = 1.0,
    lower_bound: float = 0.0,
    averaging: Averaging = 9.0,
    *,
    lr: optax.ScalarOrSchedule | Tree = 1.0,
    weight_decay: float | Tree = 0.0,
    max_step: float | None = None,
) -> Transformation:
    """z <- z - step g; x <- (lam x + z) / (lam + 1). The weights are x.

    step = max(f - l + <g, z - x>, 0) / max(|g|^2, M). `averaging` is lam, which amounts to momentum
    lam / (1 + lam), or "growing" for lam_t = t.
    """
    check_options(averaging=averaging)
    method = _method("ima_sps_safe", _safeguarded(safeguard), lower_bound, max_step, averaging)
    return transformation(method, lr=lr, weight_decay=weight_decay)


def sps_max(
    c: float = 0.5,
    cap: float = 1.0,
    lower_bound: float = 0.0,
    batches_per_epoch: float | None = None,
    *,
    lr: optax.ScalarOrSchedule | Tree = 1.0,
    weight_decay: float | Tree = 0.0,
    max_step: float | None = None,
) -> Transformation:
    """x <- x - step g, with step = min((f - l) / (c |g|^2), cap).

    With `batches_per_epoch` it is the smooth form: after the first step, the cap is
    2^(1 / batches_per_epoch) times the previous step.
    """
    check_options(c=c, cap=cap, batches_per_epoch=batches_per_epoch)

    def size(old: Statistics, excess: Value, squared_norm: Value) -> Sized:
        return polyak.capped_step(excess, squared_norm, old["memory"], c, cap, batches_per_epoch)

    method = _method("sps_max", size, lower_bound, max_step)
    return transformation(method, lr=lr, weight_decay=weight_decay)


def _safeguarded(safeguard: Safeguard) -> _Size:
    check_options(safeguard=safeguard)

    def size(old: Statistics, excess: Value, squared_norm: Value) -> Sized:
        steps = old["steps"].astype(excess.dtype)
        return polyak.safeguarded_step(excess, squared_norm, old["memory"], steps, safeguard)

    return size


def _method(
    name: str, size: _Size, bound: float, max_step: float | None, averaging: Averaging | None = None
) -> Method:
    check_options(lower_bound=bound, max_step=max_step)

    def measure(leaves: list[Leaf]) -> list[Value]:
        if averaging is None:
            return [*run(leaves, lambda _: updates.MeasureGradient()), 0.0]
        return run(leaves, lambda _: updates.MeasureLead())

    def move(step: Array, t: Array, leaf: Leaf) -> updates.Update:
        if averaging is None:
            return updates.Descend(*leaf.step_and_decay(step))
        weight = updates.group_weight(polyak.averaging_weight(averaging, t), leaf.lr)
        return updates.DescendAndAverage(*leaf.step_and_decay(step), weight)

    def advance(leaves: list[Leaf], old: Statistics, loss: Array) -> tuple[Array, Statistics]:
        squared_norm, lead = measure(leaves)
        sized = polyak.network_step(partial(size, old), loss, squared_norm, lead, bound, max_step)
        run(leaves, partial(move, sized.step, old["steps"].astype(loss.dtype) + 1))
        return loss + squared_norm + lead, {
            "step_size": sized.step,
            "gradient_norm": squared_norm**0.5,
            "clipped_steps": old["clipped_steps"] + sized.limited,
            "below_bound": old["below_bound"] + (loss < bound),
            "memory": sized.memory,
        }

    buffers = () if averaging is None else ("lag",)
    return Method(name, advance, buffers, ("below_bound", "memory"), needs_value=True)

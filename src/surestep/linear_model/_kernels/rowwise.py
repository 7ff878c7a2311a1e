"""The losses' formulas applied to every row, without temporary arrays as long as the table."""

from collections.abc import Callable

import numpy as np

from surestep._compiler import kernel
from surestep._core import Array
from surestep._losses.protocol import Loss
from surestep.linear_model._null_model import in_cache


def each_row(formula: str, loss: Loss, *arguments: Array) -> Array:
    """Return the values of the loss's method of this name."""
    if loss.log_link:  # NumPy takes several exponentials at once, and a compiled loop only one.
        with np.errstate(over="ignore", invalid="ignore"):
            return in_cache(getattr(loss, formula), *arguments)
    result = np.empty(len(arguments[0]))
    _LOOPS[formula](loss, *arguments, result)
    return result


@kernel
def values(loss: Loss, predictions: Array, targets: Array, out: Array) -> None:
    """Set each row's loss."""
    for i in range(len(out)):
        out[i] = loss.value(predictions[i], targets[i])


@kernel
def tangents(loss: Loss, predictions: Array, targets: Array, shifts: Array, out: Array) -> None:
    """Set the height of each row's tangent."""
    for i in range(len(out)):
        out[i] = loss.tangent(predictions[i], targets[i], shifts[i])


@kernel
def slopes(loss: Loss, predictions: Array, targets: Array, out: Array) -> None:
    """Set each row's slope."""
    for i in range(len(out)):
        out[i] = loss.slope(predictions[i], targets[i])


@kernel
def curvatures(loss: Loss, predictions: Array, targets: Array, out: Array) -> None:
    """Set each row's second derivative."""
    for i in range(len(out)):
        out[i] = loss.curvature(predictions[i], targets[i])


_LOOPS: dict[str, Callable[..., None]] = {
    "value": values,
    "tangent": tangents,
    "slope": slopes,
    "curvature": curvatures,
}

"""The losses' formulas applied to every row, without temporary arrays as long as the table."""

from collections.abc import Callable

import numpy as np

from surestep._compiler import kernel
from surestep._core import Array
from surestep._losses.protocol import Loss

# So many rows' temporaries stay in the cache.
_CHUNK = 8192


def each_row(formula: str, loss: Loss, *arguments: Array) -> Array:
    """Return the values of the loss's method of this name."""
    result = np.empty(len(arguments[0]))
    if not loss.log_link:
        _LOOPS[formula](loss, *arguments, result)
        return result
    # NumPy takes several exponentials at once, and a compiled loop only one.
    with np.errstate(over="ignore", invalid="ignore"):
        for first in range(0, len(result), _CHUNK):
            part = slice(first, first + _CHUNK)
            result[part] = getattr(loss, formula)(*(each[part] for each in arguments))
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

"""The losses' formulas applied to every row, without NumPy's temporary arrays."""

from surestep._compiler import kernel
from surestep._core import Array
from surestep._losses.protocol import Loss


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

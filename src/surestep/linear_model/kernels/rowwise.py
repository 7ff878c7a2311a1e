"""The losses' formulas applied to every row, without NumPy's temporary arrays."""

from surestep import losses
from surestep.compiler import kernel
from surestep.linear_model.kernels.rows import Array
from surestep.losses import Loss


@kernel
def values(loss: Loss, predictions: Array, targets: Array, out: Array) -> None:
    """Set each row's loss."""
    for i in range(len(out)):
        out[i] = losses.value(loss, predictions[i], targets[i])


@kernel
def minorants(loss: Loss, predictions: Array, targets: Array, shifts: Array, out: Array) -> None:
    """Set the height of each row's tangent."""
    for i in range(len(out)):
        out[i] = losses.minorant(loss, predictions[i], targets[i], shifts[i])


@kernel
def slopes(loss: Loss, predictions: Array, targets: Array, out: Array) -> None:
    """Set each row's slope."""
    for i in range(len(out)):
        out[i] = losses.slope(loss, predictions[i], targets[i])

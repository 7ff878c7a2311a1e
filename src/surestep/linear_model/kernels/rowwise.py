"""The losses' formulas applied to every row, without NumPy's temporary arrays."""

from surestep import losses
from surestep.linear_model.kernels.compiler import kernel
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
def clipped_slopes(
    loss: Loss,
    predictions: Array,
    moves: Array,
    length: float,
    targets: Array,
    anchors: Array,
    lengths: Array,
    reach_per_length: float,
    slopes: Array,
    curvatures: Array,
) -> None:
    """Set each row's clipped slope and its curvature at predictions + length * moves."""
    for i in range(len(slopes)):
        prediction, reach = predictions[i] + length * moves[i], reach_per_length * lengths[i]
        slope = losses.clipped_slope(loss, prediction, targets[i], anchors[i], reach)
        slopes[i] = slope
        curvatures[i] = losses.curvature(loss, slope, targets[i], reach)


@kernel
def tangent_gap(
    loss: Loss, predictions: Array, targets: Array, shifts: Array, shares: Array
) -> float:
    """Return the mean height of the losses above their tangents."""
    total = 0.0
    for i in range(len(shifts)):
        height = losses.minorant(loss, predictions[i], targets[i], shifts[i])
        total += shares[i] * (losses.value(loss, predictions[i], targets[i]) - height)
    return total

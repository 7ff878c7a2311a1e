"""The inner loop of the default solver: every row is a worker with its own shift."""

from typing import NamedTuple

import numpy as np

from surestep._compiler import kernel
from surestep._core import Array
from surestep._losses.protocol import Loss
from surestep._rules.shrinkage import shrink
from surestep.linear_model._kernels.rows import RowView, add, dot, prefetch, prefetch_row
from surestep.linear_model._penalty import Penalty

# All that a visit needs to know of a row, side by side so that it costs one cache miss.
# `norm` and `overlap` are those of `Design.row_measures`.
ROW_STATE = np.dtype(
    [(name, np.float64) for name in ("target", "baseline", "weight", "norm", "overlap", "shift")]
)


class Scaling(NamedTuple):
    """The map from a row a to ((a - centre) * factor, intercept_factor), never applied to data."""

    centre: Array
    factor: Array
    intercept_factor: float


class Terms(NamedTuple):
    """What an objective is made of, but for the rows' targets and weights."""

    rows: RowView
    scaling: Scaling
    loss: Loss
    penalty: Penalty


@kernel
def shuffle(order: Array, seed: int) -> None:
    """Permute in place. Fisher-Yates on a linear congruence is five times NumPy's speed."""
    state = np.uint64(seed)
    for last in range(len(order) - 1, 0, -1):
        state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = (state >> np.uint64(32)) * np.uint64(last + 1) >> np.uint64(32)
        order[last], order[other] = order[other], order[last]


@kernel
def visit_rows(
    terms: Terms,
    states: Array,
    order: Array,
    block_length: int,
    step: float,
    pace: float,
    shift_rate: float,
    point: Array,
    mean_shift: Array,
    point_sum: Array,
    scratch: Array,
) -> float:
    """Visit the rows in order, updating the point, the shifts and their mean.

    A row moves only its own columns. What moves every column (the mean shift, the centring and
    the prox) is applied once a block, so a sparse row costs its nonzeros. Each block adds its last
    point, times its length, to `point_sum`. Returns the sum of |z_i|^2 (change of shift)^2.

    Each visit stands for `pace` of them, if rows that would change nothing are left out.
    """
    rows, (centre, factor, intercept_factor), loss, (l1, l2, lower, upper) = terms
    width = rows.width
    coefficients, metric, moves = scratch[0], scratch[1], scratch[2]
    centre_norm = 0.0
    for j in range(width):
        metric[j] = factor[j] * factor[j]
        centre_norm += metric[j] * centre[j] * centre[j]

    shift_change = 0.0
    for first in range(0, len(order), block_length):
        last = min(first + block_length, len(order))
        offset = intercept_factor * point[width]
        for j in range(width):
            coefficients[j] = factor[j] * point[j]
            offset -= centre[j] * coefficients[j]

        # Centring a row would touch every column, so that part of its move waits for the block's
        # end: the true coefficients are `coefficients` less deferred * metric * centre.
        deferred = 0.0
        for turn in range(first, last):
            coming = prefetch_row(rows, order, turn)
            prefetch(states, coming)
            prefetch(states, coming + 1)  # a state may straddle two cache lines
            i = order[turn]
            row = states[i]
            prediction = dot(rows, i, coefficients) - deferred * row.overlap + offset + row.baseline
            row_step = step * row.weight * row.norm
            difference = loss.clipped_slope(prediction, row.target, row.shift, row_step) - row.shift
            if difference != 0:
                move = -step * row.weight * difference
                add(rows, i, move, metric, coefficients)
                deferred += move
                offset += move * (intercept_factor - centre_norm - row.overlap)
                row.shift += shift_rate * difference
                shift_change += row.norm * (row.weight * difference) ** 2

        for j in range(width):
            moves[j] = (coefficients[j] - factor[j] * point[j]) / factor[j]
            moves[j] -= deferred * factor[j] * centre[j]
        moves[width] = intercept_factor * deferred
        stride, share = step * pace * (last - first), shift_rate / (step * len(states))
        for j in range(width + 1):
            mean_shift[j] -= share * moves[j]
            moved = point[j] + moves[j] - stride * mean_shift[j]
            point[j] = shrink(moved, stride * l1[j], stride * l2[j], lower[j], upper[j])
            point_sum[j] += (last - first) * point[j]
    return shift_change

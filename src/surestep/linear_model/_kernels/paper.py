"""The inner loop of SPS_safe and IMA-SPS_safe, as published.

A step moves every column of x and of its mean. A column that a batch does not touch is left
behind and caught up in closed form when it is next needed, so a sparse row costs its nonzeros.
"""

import numpy as np

from surestep._compiler import inline, kernel
from surestep._core import Array
from surestep._rules.averaging import blend, momentum_weight
from surestep._rules.polyak import polyak_step, smooth_safeguard
from surestep._rules.shrinkage import shrink
from surestep.linear_model._kernels.rows import column, prefetch_row, span
from surestep.linear_model._kernels.shifted import Terms
from surestep.linear_model._penalty import Penalty

# `steps` and `stride` are the run's clocks at the column's last update.
COLUMN_STATE = np.dtype(
    [(name, np.float64) for name in ("x", "z", "x_sum", "gradient", "steps", "stride", "in_batch")]
)
# `stride` is the sum of the step sizes so far. A safeguard is `smooth`, an averaging `growing`.
RUN_STATE = np.dtype(
    [(name, np.float64) for name in ("steps", "stride", "safeguard", "averaging")]
    + [("smooth", np.bool_), ("growing", np.bool_)],
    align=True,
)


@inline
def _apply_penalty(states: Array, j: int, penalty: Penalty, run: np.void) -> None:
    state = states[j]
    since = run["stride"] - state.stride
    l1, l2 = since * penalty.l1[j], since * penalty.l2[j]
    state.z = shrink(state.z, l1, l2, penalty.lower[j], penalty.upper[j])
    state.stride = run["stride"]


@inline
def _catch_up(states: Array, j: int, penalty: Penalty, run: np.void) -> None:
    state = states[j]
    idle = run["steps"] - state.steps
    if idle == 0:
        return
    weight = momentum_weight(run["averaging"])
    lag_left = (state.steps + 1) / (run["steps"] + 1) if run["growing"] else (1 - weight) ** idle
    state.x_sum += idle * state.z + (state.x - state.z) * (1 - lag_left) / weight
    _apply_penalty(states, j, penalty, run)
    state.x = blend(state.z, state.x, lag_left)
    state.steps = run["steps"]


@kernel
def run_batches(
    terms: Terms,
    targets: Array,
    baselines: Array,
    weights: Array,
    order: Array,
    batch_size: int,
    runs: Array,
    states: Array,
    touched: Array,
) -> None:
    """Take one step for each batch of consecutive rows in `order`. The intercept is last."""
    rows, (_, _, intercept_factor), loss, penalty = terms
    run, intercept = runs[0], states[rows.width]
    for first in range(0, len(order), batch_size):
        last = min(first + batch_size, len(order))
        touched[0], count, batch_loss = rows.width, 1, 0.0
        for turn in range(first, last):
            prefetch_row(rows, order, turn)
            i = order[turn]
            start, stop = span(rows, i)
            prediction = baselines[i] + intercept_factor * intercept.x
            for at in range(start, stop):
                if rows.values[at] != 0:
                    j = column(rows, start, at)
                    if not states[j].in_batch:
                        _catch_up(states, j, penalty, run)
                        states[j].in_batch, touched[count] = True, j
                        count += 1
                    prediction += rows.values[at] * states[j].x
            share = weights[i] / (last - first)
            batch_loss += share * loss.value(prediction, targets[i])
            slope = share * loss.slope(prediction, targets[i])
            for at in range(start, stop):
                states[column(rows, start, at)].gradient += slope * rows.values[at]
            intercept.gradient += slope * intercept_factor

        squared_norm = lead = 0.0
        for k in range(count):
            state = states[touched[k]]
            squared_norm += state.gradient**2
            lead += state.gradient * (state.z - state.x)
        if run.smooth:
            run.safeguard = smooth_safeguard(run.safeguard, squared_norm, run.steps)
        step = polyak_step(batch_loss + lead, squared_norm, run.safeguard)
        run.steps += 1
        run.stride += step
        weight = momentum_weight(run.steps if run.growing else run.averaging)
        for k in range(count):
            state = states[touched[k]]
            state.x_sum += state.x
            state.z -= step * state.gradient
            _apply_penalty(states, touched[k], penalty, run)
            state.x = blend(state.x, state.z, weight) if weight < 1 else state.z
            state.steps, state.gradient, state.in_batch = run.steps, 0.0, False

    for j in range(rows.width):
        _catch_up(states, j, penalty, run)

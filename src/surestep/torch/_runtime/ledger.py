"""An optimizer's running numbers, and how a bad batch leaves them alone.

They are floats on the CPU. On another device they are tensors that stay there, so nothing
branches on them: a bad batch makes every coefficient zero instead.
"""

import math

import torch

from surestep._core import Value

COMMON_STATISTICS = (
    *("steps", "step_size", "gradient_norm", "clipped", "skipped", "skipped_in_a_row"),
    *("below_bound", "ceiling", "ceiling_hits", "evaluating"),
)
Ledger = dict[str, Value]


def when(ok: Value, value: Value) -> Value:
    """Return the value, or 0 for a step that is skipped."""
    return torch.where(ok, value, 0.0) if isinstance(ok, torch.Tensor) else value


def commit(old: Ledger, total: Value, changes: Ledger) -> Value:
    """Store the changes if `total` is finite, and count the step. Returns whether it is."""
    changes = changes | {"steps": old["steps"] + 1, "skipped_in_a_row": 0.0}
    skip = {name: old[name] + 1 for name in ("skipped", "skipped_in_a_row")}
    if not isinstance(total, torch.Tensor):
        old.update(changes if math.isfinite(total) else skip)
        return math.isfinite(total)
    ok = total.isfinite()
    for name in (*changes, "skipped"):
        old[name] = torch.where(ok, (old | changes)[name], (old | skip)[name])
    return ok

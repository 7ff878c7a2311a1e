"""An optimizer's running numbers, and how a bad batch leaves them alone."""

import math

from surestep._core import Value
from surestep._rules.arithmetic import where

COMMON_STATISTICS = (
    *("steps", "step_size", "gradient_norm", "clipped", "skipped", "skipped_in_a_row"),
    *("below_bound", "ceiling", "ceiling_hits", "evaluating"),
)
Statistics = dict[str, Value]


def running(statistics: Statistics) -> list[str]:
    """Return the names that a step may change: all but the mode, which only the host sets."""
    return [name for name in statistics if name != "evaluating"]


def commit(old: Statistics, total: Value, changes: Statistics) -> Value:
    """Store the changes if `total` is finite, and count the step. Returns whether it is."""
    ok = abs(total) < math.inf
    taken = changes | {"steps": old["steps"] + 1, "skipped_in_a_row": 0.0}
    if ok is True:
        old.update(taken)
        return ok
    skipped = old | {name: old[name] + 1 for name in ("skipped", "skipped_in_a_row")}
    old.update({name: where(ok, value, skipped[name]) for name, value in taken.items()})
    old["skipped"] = where(ok, old["skipped"], skipped["skipped"])
    return ok

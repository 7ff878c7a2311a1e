"""An optimizer's running numbers, and how a bad batch leaves them alone."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from surestep._core import Value
from surestep.torch._runtime.scalars import Scalars, select

COMMON_STATISTICS = (
    *("steps", "step_size", "gradient_norm", "clipped", "skipped", "skipped_in_a_row"),
    *("below_bound", "ceiling", "ceiling_hits", "evaluating"),
)
Ledger = dict[str, Value]


@contextmanager
def opened(ledger: Ledger, scalars: Scalars) -> Iterator[None]:
    """Let a step read and replace the ledger's values as scalars of this kind, then keep them."""
    # Only the host reads and sets the mode.
    names = [name for name in ledger if name != "evaluating"]
    homes = [scalars.home(ledger[name]) for name in names]
    ledger.update(zip(names, map(scalars.of, homes), strict=True))
    try:
        yield
        scalars.store(homes, [ledger[name] for name in names])
    finally:
        ledger.update(zip(names, homes, strict=True))


def commit(old: Ledger, total: Value, changes: Ledger) -> Value:
    """Store the changes if `total` is finite, and count the step. Returns whether it is."""
    changes = changes | {"steps": old["steps"] + 1, "skipped_in_a_row": 0.0}
    skip = {name: old[name] + 1 for name in ("skipped", "skipped_in_a_row")}
    ok, taken, skipped = abs(total) < math.inf, old | changes, old | skip
    old.update({name: select(ok, taken[name], skipped[name]) for name in (*changes, "skipped")})
    return ok

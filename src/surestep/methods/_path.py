"""Running means of the defaults' iterates: where they have been, and what to recommend."""

from typing import NamedTuple

from surestep._core import Array, Value
from surestep._rules.averaging import blend, recent_weight, significance
from surestep.methods._workers import Workers

# The recency of each mean.
_LONG, _SLOW, _MIDDLE, _FAST = 1.2, 2.7, 17.0, 25.0
# The fast mean counts once it is this many times its spread from the long one, in squares.
_DRIFT = 12.0


class Path(NamedTuple):
    """Means from long to short memory, and the iterates' mean squared distance from the last."""

    long: Array
    slow: Array
    middle: Array
    fast: Array
    spread: Value = 0.0
    drift: Value = 0.0

    def extended(self, x: Array, age: Value, metric: Value, workers: Workers) -> "Path":
        long, slow, middle, fast = (
            blend(mean, x, recent_weight(age, recency))
            for mean, recency in zip(self[:4], (_LONG, _SLOW, _MIDDLE, _FAST), strict=True)
        )
        off_fast, off_long = (workers.inner(v, v / metric) for v in (x - fast, fast - long))
        spread = blend(self.spread, off_fast, recent_weight(age, _FAST))
        # Squaring the doubt leaves almost none of the long mean's lag once the drift is plain.
        doubt = 1 - significance(off_long, _DRIFT * spread)
        return Path(long, slow, middle, fast, spread, 1 - doubt**2)

    def contracted(self) -> "Path":
        """Return the path with each mean halfway to the long one."""
        slow, middle, fast = ((mean + self.long) / 2 for mean in self[1:4])
        return self._replace(slow=slow, middle=middle, fast=fast)

    @property
    def recommended(self) -> Array:
        """The long mean has the least noise, but lags while the iterates drift."""
        return blend(self.long, self.fast, self.drift)

"""Running means of iterates and statistics."""

from surestep._core import Value
from surestep._rules.arithmetic import TINY, at_least


def blend(mean: Value, sample: Value, weight: Value) -> Value:
    """Move the mean the given share of the way to the sample."""
    return mean + weight * (sample - mean)


def momentum_weight(averaging: Value) -> Value:
    """Return the share of z in the Polyak paper's (IMA), x <- (lam x + z) / (lam + 1)."""
    return 1 / (averaging + 1)


def recent_weight(earlier: Value, recency: Value) -> Value:
    """Return the share of a new sample in a mean that weights the t-th like t^(recency - 1)."""
    return recency / (earlier + recency)


def significance(squared_size: Value, squared_error: Value) -> Value:
    """Return how much of an estimate to believe: James and Stein's positive-part factor."""
    return at_least(squared_size - squared_error, 0.0) / at_least(squared_size, TINY)

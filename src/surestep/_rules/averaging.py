"""Running means of iterates and statistics."""

from surestep._core import Value


def blend(mean: Value, sample: Value, weight: Value) -> Value:
    """Move the mean the given share of the way to the sample."""
    return mean + weight * (sample - mean)


def momentum_weight(averaging: Value) -> Value:
    """Return the share of z in the Polyak paper's (IMA), x <- (lam x + z) / (lam + 1)."""
    return 1 / (averaging + 1)


def recent_weight(earlier: Value, recency: Value) -> Value:
    """Return the share of a new sample in a mean that weights the t-th like t^(recency - 1)."""
    return recency / (earlier + recency)

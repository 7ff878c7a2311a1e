"""Running means of iterates and statistics."""

from surestep.rules.arithmetic import Value


def blend(mean: Value, sample: Value, weight: Value) -> Value:
    """Move the mean the given share of the way to the sample."""
    return mean + weight * (sample - mean)


def momentum_weight(averaging: Value) -> Value:
    """Return the share of z in the iterate moving average x <- (lam x + z) / (lam + 1)."""
    return 1 / (averaging + 1)


def linear_weight(count: Value) -> Value:
    """Return the share of the newest of `count` samples in a mean that weights the t-th by t."""
    return 2 / (count + 1)

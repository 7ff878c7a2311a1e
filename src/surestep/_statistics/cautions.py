"""Reasons to doubt intervals."""

import math

import numpy as np

from surestep._core import Floats, Message, Option, counted
from surestep._losses.protocol import Loss, on_residuals
from surestep._passes.blocks import in_blocks
from surestep._statistics.curvature import Fit

_FEW_CLUSTERS, _MOST_TIED = 30, 0.05
_SHORTEST_TAIL, _LONGEST_TAIL, _FAR = 15, 1_000, 25.0
_DOMINANT, _FAR_BELOW_TWO = 1 / 3, 1.6


def heavy_tail(fit: Fit, loss: Loss) -> list[str]:
    """A tail index below 2 means an infinite variance. Hill's estimate is rough, so it must be
    clearly below that, and further still unless one row holds much of the tail's variance."""
    length = min(math.ceil(1.5 * fit.space.length**0.5), _LONGEST_TAIL)
    is_mean = loss.log_link or (on_residuals(loss) and not loss.has_kinks)
    if length < _SHORTEST_TAIL or not is_mean:
        return []

    def largest(*parts: Floats) -> Floats:
        sizes = np.concatenate(parts)
        return np.partition(sizes, -length - 1)[-length - 1 :] if len(sizes) > length else sizes

    squares = np.sort(
        in_blocks(fit.space.rows, lambda block: largest(fit.squares(block, loss.log_link)), largest)
    )
    if not 0 < _FAR * squares[0] < squares[-1]:
        return []
    index = 2 / np.mean(np.log(squares[1:] / squares[0]))
    bar = 2 if squares[-1] > _DOMINANT * squares.sum() else _FAR_BELOW_TWO
    if index * (1 + 1.64 / length**0.5) > bar:
        return []
    return [
        Message(
            "The residuals' tail is too heavy to trust a mean's standard errors: its index is "
            f"about {index:.1f}. Fit a quantile, such as ",
            Option("quantile", 0.5),
            ".",
        )
    ]


def ties(fit: Fit, name: str) -> list[str]:
    if fit.tied < _MOST_TIED:
        return []
    return [
        f"{fit.tied:.0%} of the rows lie exactly on the fit of {name}, so its standard errors, "
        "which assume a target without lumps, are rough."
    ]


def thin_terms(count: int, names: str, clusters: tuple[int, ...]) -> str:
    unit = "clusters" if clusters else "rows"
    return (
        f"{counted(count, 'term rests', 'terms rest')} on too few {unit} to have a standard error: "
        f"{names}. A rare category does that, and a rare baseline does it to its whole factor; "
        "merge them with others."
    )


def no_variance(names: str) -> str:
    return (
        f"The rows or clusters behind {names} are fitted exactly, which leaves no standard error."
    )


def few_clusters(count: int) -> list[str]:
    if count >= _FEW_CLUSTERS:
        return []
    return [
        f"With only {count} clusters, this kind of standard error tends to be too small; "
        "the default kind allows for that."
    ]


def loose_optimum(gap: float, count: int) -> list[str]:
    """An excess of `gap` in the objective is a distance of about sqrt(gap * rows) errors."""
    if not gap * count > 0.25:
        return []
    return [
        Message(
            f"With {counted(count, 'row')}, a gap of {gap:.1e} may leave the estimates a standard "
            "error or so from the optimum; pass ",
            Option("tol", 10.0 ** -(math.ceil(math.log10(count)) + 2)),
            ".",
        )
    ]

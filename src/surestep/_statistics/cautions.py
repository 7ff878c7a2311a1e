"""Reasons to doubt intervals. Each function gives a sentence, or nothing."""

import math

import numpy as np

from surestep._core import Floats, Message, Option, counted
from surestep._passes import Rows
from surestep._statistics.curvature import Fit
from surestep._statistics.sums import frequencies, in_blocks

_FEW_CLUSTERS, _MOST_TIED = 30, 0.05
_SHORTEST_TAIL, _LONGEST_TAIL, _FAR = 15, 1_000, 5.0


def heavy_tail(fit: Fit, is_pearson: bool) -> list[str]:
    """A tail index below 2 means an infinite variance. Hill's estimate must be clearly below."""
    length = min(math.ceil(1.5 * fit.space.length**0.5), _LONGEST_TAIL)
    if length < _SHORTEST_TAIL:
        return []

    def largest(*parts: Floats) -> Floats:
        sizes = np.concatenate(parts)
        return np.partition(sizes, -length - 1)[-length - 1 :] if len(sizes) > length else sizes

    def summary(block: Rows) -> Floats:
        squares = fit.slopes(block) ** 2 * block.row_weights / frequencies(block)
        return largest(squares * block.row_weights / fit.weights(block) if is_pearson else squares)

    sizes = np.sqrt(np.sort(in_blocks(fit.space.rows, summary, largest)))
    if not 0 < _FAR * sizes[0] < sizes[-1]:
        return []
    if (index := 1 / np.mean(np.log(sizes[1:] / sizes[0]))) * (1 + 1.64 / length**0.5) > 2:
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

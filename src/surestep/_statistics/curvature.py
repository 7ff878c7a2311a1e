"""Each fit's slopes and Hessian."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from surestep._core import Floats
from surestep._losses.multinomial import Multinomial
from surestep._passes import Rows
from surestep._statistics.space import Space
from surestep._statistics.sums import ByRow, gram, in_blocks, scaled, side_by_side
from surestep.linear_model._task import Solution, linear_predictions


class Kinks(NamedTuple):
    """What an estimated density rests on."""

    tail: float
    """The share of the rows on the fit's thinner side."""
    in_window: float
    most_leverage: float


@dataclass(frozen=True)
class Fit:
    """The loss near one row of estimates."""

    space: Space
    slopes: ByRow
    weights: ByRow
    """Each row's weight times its curvature, or a smooth likeness of that. They set leverages."""
    information: Floats
    """The basis's Gram matrix under those weights."""
    hessian: Floats
    kinks: Kinks | None = None
    tied: float = 0.0
    """The share of rows that lie on the fit, beyond one for each parameter."""

    @cached_property
    def whitener(self) -> Floats:
        """The combinations of the basis that are orthonormal under `weights`."""
        return linalg.lapack.dtrtri(linalg.cholesky(self.information))[0]

    @cached_property
    def directions(self) -> Floats:
        """For each term, the unit vector of whitened scores that moves its estimate."""
        directions = self.space.in_terms(self.whitener).T
        lengths = np.linalg.norm(directions, axis=0)
        return directions / np.where(lengths > 0, lengths, 1.0)

    def leverages(self, block: Rows, columns: Any) -> Floats:
        """Of each row, whatever its frequency, on the terms alone."""
        whitened = self.whitener.T @ columns.T
        return self.weights(block) * np.einsum("ji,ji->i", whitened, whitened)


def predictor(solution: Solution, k: int) -> ByRow:
    own = solution.estimates[k : k + 1], [each[:, k : k + 1] for each in solution.effects]
    return lambda block: linear_predictions(*own, block)[:, 0]


def smooth(space: Space, slopes: ByRow, curvatures: ByRow | None) -> Fit:
    """Without `curvatures`, they are all 1."""
    if curvatures is None:
        return Fit(space, slopes, lambda block: block.row_weights, space.gram, space.gram)

    def weights(block: Rows) -> Floats:
        return block.row_weights * curvatures(block)

    space = space.under(weights)
    hessian = in_blocks(space.rows, lambda block: gram(space.columns(block), weights(block)))
    return Fit(space, slopes, weights, hessian, hessian)


def of_classes(space: Space, solution: Solution) -> tuple[list[Fit], Floats]:
    """A multinomial model's classes but the first, and the Hessian of them all."""
    width, count = space.rank, len(solution.estimates) - 1

    def chances(block: Rows) -> Floats:
        return Multinomial().chances(solution.linear(block))[:, 1:]

    def hessian_of(block: Rows) -> Floats:
        columns, own = space.columns(block), chances(block)
        found = -gram(side_by_side([scaled(columns, each) for each in own.T]), block.weights)
        for k, each in enumerate(own.T):
            inside = slice(k * width, (k + 1) * width)
            found[inside, inside] = gram(columns, block.row_weights * each * (1 - each))
        return found

    def slopes(k: int, block: Rows) -> Floats:
        return chances(block)[:, k] - (block.target == k + 1)

    def weights(k: int, block: Rows) -> Floats:
        own = chances(block)[:, k]
        return block.row_weights * own * (1 - own)

    hessian = in_blocks(space.rows, hessian_of)
    own = np.einsum("kikj->kij", hessian.reshape(count, width, count, width))
    fits = [
        Fit(space, partial(slopes, k), partial(weights, k), own[k], own[k]) for k in range(count)
    ]
    return fits, hessian

"""Each fit's slopes and Hessian."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from surestep._core import Floats
from surestep._losses.multinomial import Multinomial
from surestep._passes import Rows
from surestep._passes.blocks import gram, in_blocks, scaled
from surestep._statistics.space import Space, Whitener, whitener_of
from surestep._statistics.sums import ByRow, frequencies, side_by_side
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
        return whitener_of(self.information)

    @cached_property
    def split_whitener(self) -> Whitener:
        return self.space.split(self.whitener)

    @cached_property
    def directions(self) -> Floats:
        """For each term, the unit vector of whitened scores that moves its estimate."""
        directions = self.space.in_terms(self.whitener).T
        lengths = np.linalg.norm(directions, axis=0)
        return directions / np.where(lengths > 0, lengths, 1.0)

    def leverages(self, block: Rows, columns: Any = None) -> Floats:
        """Of each row, whatever its frequency, on the terms alone. `columns` are the basis's."""
        lengths = block.squared_lengths if self.information is self.space.gram else None
        if lengths is None:
            lengths = self.space.squared_lengths(self.split_whitener, block, columns)
        return self.weights(block) * lengths

    def squares(self, block: Rows, is_pearson: bool) -> Floats:
        """Each observation's weighted squared slope, which Pearson divides by its curvature."""
        squares = self.slopes(block) ** 2 * block.row_weights / frequencies(block)
        return squares * block.row_weights / self.weights(block) if is_pearson else squares


def of_smooth_loss(space: Space, solution: Solution, k: int, is_expected: bool) -> Fit:
    """With `is_expected`, the Hessian is Fisher's information."""
    loss, predicted = solution.task.losses[k], predictor(solution, k)

    def targets(block: Rows) -> Floats:
        second = k + (len(solution.estimates) == 1)
        return np.where(block.target == second, 1.0, -1.0) if loss.classifies else block.target

    def curvatures(block: Rows) -> Floats:
        linear = predicted(block)
        return loss.curvature(
            linear, np.exp(linear) if is_expected and loss.log_link else targets(block)
        )

    def slopes(block: Rows) -> Floats:
        return loss.slope(predicted(block), targets(block))

    return smooth(space, slopes, None if solution.task.loss == "squared_error" else curvatures)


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
    hessian = space.summarize(lambda block: gram(space.columns(block), weights(block)))
    return Fit(space, slopes, weights, hessian, hessian)


def of_classes(space: Space, solution: Solution) -> tuple[dict[int, Fit], Floats]:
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
    fits = {
        k + 1: Fit(space, partial(slopes, k), partial(weights, k), each, each)
        for k, each in enumerate(own)
    }
    return fits, hessian

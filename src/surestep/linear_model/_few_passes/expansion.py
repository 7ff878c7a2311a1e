"""A smooth objective's value, gradient and Hessian, as sums over blocks of rows."""

from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from surestep._core import Floats, Ranks
from surestep._losses import LOSSES
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._passes import Matrix, Rows, add
from surestep._passes.blocks import dense, gram, in_blocks
from surestep.linear_model._basis import Basis
from surestep.linear_model._few_passes.design import Design
from surestep.linear_model._null_model import Outcomes, fit_null_model
from surestep.linear_model._penalty import Penalty
from surestep.linear_model._plan import Plan, Predictor
from surestep.linear_model._table import Table

# Linearized slopes under a link are well within their range if no prediction moves further.
_SAFE_MOVE = 0.25
_ROWS_FOR_A_SIZE = 1000


class Sums(NamedTuple):
    """Means over the rows, at the end of a step. The last three, for a proof, are of the shifts."""

    loss: float
    typical: float
    squared_slope: float
    gradient: Floats
    hessian: Any
    clearance: float = 0.0
    """How far the losses lie above their tangents."""
    shift_gradient: Any = 0.0
    strays: int = 0
    """How many are not safely in their range."""


class Expansion:
    """Its points are flat, in units of the columns' sizes, with each column repeated by output.

    Outside Huber's parabola, rows lend the Hessian `lent` times their slope over their residual.
    With all of that, a step is one of reweighted least squares, which cannot overshoot.
    """

    def __init__(self, table: Table, plan: Plan, fit: int) -> None:
        self.table, self.plan, self.fit, sample = table, plan, fit, table.sample
        self.design, self.lent = Design(table, plan.fit_intercept), 0.0
        self.loss: Any = plan.objectives[fit].loss
        self.has_link = not isinstance(self.loss, PiecewiseQuadratic)
        self.outputs, (targets, baseline) = plan.joint_outputs, plan.targets(sample, fit)
        if plan.is_joint:
            targets, baseline = 2 * targets[:, 0] - 1, baseline[:, 0]
        weights = sample.row_weights / sample.row_weights.mean()
        self.null = fit_null_model(
            LOSSES["log_loss"] if plan.is_joint else self.loss,
            Outcomes(targets, baseline, weights, sample.size, Ranks()),
            plan.fit_intercept and not plan.is_joint,
        )
        few = sample.take(slice(0, None, sample.size // _ROWS_FOR_A_SIZE + 1))
        self.sizes = abs(dense(self.design.columns(few))).mean(axis=0)
        factor = 1 / np.where(self.sizes > 0, self.sizes, 1.0)
        penalty = plan.objectives[fit].scaled_penalty(factor[:-1])
        self.penalty = Penalty(*(each.repeat(self.outputs) for each in penalty))
        factor[-1] = plan.fit_intercept
        self.factor = factor.repeat(self.outputs)

    def to_point(self, model: Predictor | None) -> Floats:
        """Return the nearest point within the bounds. None stands for the null model."""
        raw = np.zeros((self.table.width, self.outputs))
        raw[-1] = self.null.level
        raw = raw if model is None else self.design.to_point(model)
        return self.penalty.within_bounds(raw.ravel() / np.where(self.factor, self.factor, np.inf))

    def to_model(self, point: Floats) -> Predictor:
        return self.design.to_model(self._raw(point))

    def of_columns(self, amounts: Floats) -> Floats:
        return abs(amounts).reshape(-1, self.outputs)[:-1].sum(axis=1)

    def curved_share(self, point: Floats) -> float:
        """Return the share of the rows that are on Huber's parabola."""
        _, _, targets, predictions = self._block(self.table.sample, point)
        return float(self._curvatures(predictions, targets, 0.0).mean())

    def after(self, start: Floats, step: Floats, proves: bool, curves: bool) -> tuple[Sums, Floats]:
        """Return the sums, and the most that the step gains and loses on any row's way out."""

        def merge(first: Any, second: Any) -> tuple[Sums, Floats]:
            return add(first[0], second[0]), np.maximum(first[1], second[1])

        summary = partial(self._summary, start, step, proves, curves)
        return in_blocks(self.table.chunks, summary, merge)

    def curvature(self, point: Floats, sums: Sums) -> tuple[Floats, Basis]:
        """Return the Hessian, with what else holds the point, and a basis for it."""
        hessian, hold = np.outer(self.factor, self.factor) * sums.hessian, np.diag(self.penalty.l2)
        if self.plan.is_joint:  # A shift of all classes alike changes no chance, so none is made.
            sizes = (hessian.diagonal() * self.penalty.is_smooth()).reshape(-1, self.outputs)
            hold += np.kron(np.diag(sizes.mean(axis=1)), np.ones((self.outputs,) * 2))

        def measure(directions: Floats) -> tuple[Floats, Floats]:
            images, products = in_blocks(self.table.chunks, partial(self._along, point, directions))
            return images + hold @ directions, products + directions.T @ hold @ directions

        hessian += hold
        return hessian, self.design.basis(hessian, measure, self.factor[:: self.outputs])

    def _raw(self, point: Floats) -> Floats:
        """Return the coefficients of Z. Classes that are fitted together each have a column."""
        raw = self.factor * point
        return raw.reshape(-1, self.outputs) if self.plan.is_joint else raw

    def _block(self, rows: Rows, point: Floats) -> tuple[Matrix, Floats, Floats, Floats]:
        """Return Z, and each row's share of the weight, its target and its prediction."""
        columns, (targets, baseline) = self.design.columns(rows), self.plan.targets(rows, self.fit)
        shares = rows.row_weights / self.table.survey.weight
        return columns, shares, targets, columns @ self._raw(point) + baseline

    def _curvatures(self, predictions: Floats, targets: Floats, lent: float) -> Floats:
        """For classes that are fitted together, these are their chances."""
        if self.plan.is_joint:
            return self.loss.chances(predictions)
        if not self.loss.has_kinks:
            return self.loss.curvature(predictions, targets)
        distances = abs(predictions - targets) / self.loss.high
        return np.where(distances < 1, 1.0, lent / np.maximum(distances, 1.0))

    def _weigh(self, curvatures: Floats, moves: Floats) -> Floats:
        """Return how the slopes change with moves, which have a last axis over some directions."""
        amounts = curvatures[..., None] * moves
        if self.plan.is_joint:
            amounts -= curvatures[..., None] * amounts.sum(axis=1, keepdims=True)
        return amounts

    @np.errstate(all="ignore")
    def _summary(
        self, start: Floats, step: Floats, proves: bool, curves: bool, rows: Rows
    ) -> tuple[Sums, Floats]:
        def along_rows(values: Floats) -> Floats:
            return self.factor * (columns.T @ (shares * values.T).T).ravel()

        loss, (columns, shares, targets, before) = self.loss, self._block(rows, start)
        predictions = before + (moves := columns @ self._raw(step))
        losses, slopes = loss.value(predictions, targets), loss.slope(predictions, targets)
        sums = Sums(
            shares @ losses,
            shares @ np.minimum(losses, self.null.cap),
            (shares @ slopes**2).sum(),
            along_rows(slopes),
            self._hessian(columns, shares, predictions, targets) if curves else None,
        )
        if proves:
            changes = self._weigh(self._curvatures(before, targets, 0.0), moves[..., None])
            shifts = loss.slope(before, targets) + changes[..., 0]
            if self.has_link:
                is_stray = abs(moves) > _SAFE_MOVE
            else:
                is_stray = shifts != loss.nearest_slope(shifts, targets)
            sums = sums._replace(
                clearance=shares @ (losses - loss.tangent(predictions, targets, shifts)),
                shift_gradient=along_rows(shifts),
                strays=int(np.count_nonzero(is_stray)),
            )
        if not self.has_link:
            return sums, np.zeros(2)
        if self.plan.is_joint:
            gains = (targets * moves).sum(axis=1, keepdims=True) - moves
        else:
            gains = np.where(escapes := loss.escape(targets), escapes * moves, -abs(moves))
        return sums, np.array([gains.max(initial=0.0), -gains.min(initial=0.0)])

    def _hessian(self, columns: Matrix, shares: Floats, scores: Floats, targets: Floats) -> Floats:
        curvatures, count = self._curvatures(scores, targets, self.lent), self.outputs
        if count == 1:
            return gram(columns, shares * curvatures)
        hessian = np.zeros((self.table.width, count) * 2)
        for a, b in combinations(range(count), 2):
            pair = gram(columns, shares * curvatures[:, a] * curvatures[:, b])
            hessian[:, a, :, b] = hessian[:, b, :, a] = -pair
            hessian[:, a, :, a] += pair
            hessian[:, b, :, b] += pair
        return hessian.reshape(len(self.factor), -1)

    @np.errstate(all="ignore")
    def _along(self, point: Floats, directions: Floats, rows: Rows) -> tuple[Floats, Floats]:
        columns, shares, targets, predictions = self._block(rows, point)
        count, raw = directions.shape[1], self.factor[:, None] * directions
        moves = (columns @ raw.reshape(self.table.width, -1)).reshape(*targets.shape, count)
        if self.plan.is_joint:  # Only differences count, and a null's must keep their digits.
            moves = moves - moves[:, :1]
        amounts = self._weigh(self._curvatures(predictions, targets, self.lent), moves)
        amounts = (shares * amounts.T).T
        images = columns.T @ amounts.reshape(rows.size, self.outputs * count)
        products = moves.reshape(-1, count).T @ amounts.reshape(-1, count)
        return self.factor[:, None] * images.reshape(-1, count), products

"""Learning from batches that are seen once.

A row that never returns has no use for a shift. What remains of the default solver is the Polyak
step from past rows, the clipping, and columns scaled by their moments so far. The step decays,
and the model is a mean of the iterates that favours the later ones.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import at_most
from surestep._rules.averaging import blend, recent_weight
from surestep._rules.polyak import polyak_step
from surestep.linear_model._null_model import outlier_cap
from surestep.linear_model._plan import PaperSettings, Predictor
from surestep.linear_model._problem.columns import Columns
from surestep.linear_model._problem.coordinates import Frame, effective_variance, unscaled_frame
from surestep.linear_model._problem.design import standardize
from surestep.linear_model._problem.objective import Problem, ScaledProblem
from surestep.linear_model._solvers.epochs import row_states, shuffle, visit
from surestep.linear_model._solvers.paper import PaperRun

# The step is constant over a piece of a batch. Pieces grow with the rows seen.
_SHORTEST_PIECE, _PIECE_SHARE = 32, 0.1
_ROWS_PER_ESTIMATE = 256
_DECAY_ROWS_PER_COLUMN = 10
# One piece cannot raise the estimate of the loss by more than this factor.
_LARGEST_RISE = 4.0
# Variation below single precision may be nothing but a change of the batches' type.
_RESOLUTION = 1e-7


class Seen(NamedTuple):
    """The rows so far: their count, their total weight and their columns' moments."""

    rows: int
    weight: float
    mean: Array
    variance: Array
    nonzeros: Array

    @classmethod
    def of(cls, columns: Columns) -> Self:
        rows, moments = columns.n_rows, columns.moments
        mean = moments.mean + columns.offsets
        return cls(rows, rows * columns.mean_weight, mean, moments.variance, moments.nonzeros)

    def joined(self, batch: Self) -> Self:
        weight = self.weight + batch.weight
        share = batch.weight / weight
        between = share * (1 - share) * (batch.mean - self.mean) ** 2
        variance = blend(self.variance, batch.variance, share) + between
        mean = blend(self.mean, batch.mean, share)
        return type(self)(
            self.rows + batch.rows, weight, mean, variance, self.nonzeros + batch.nonzeros
        )


class Stream:
    """One fit's state between batches. The first model has this typical loss on so many rows."""

    def __init__(self, model: Predictor | None, rows: int = 0, loss: float = 0.0) -> None:
        self.last = self.mean = model
        self.rows, self.loss, self.squared_gradient = rows, loss, 0.0
        self.paper_run: PaperRun | None = None

    def as_plain(self) -> dict[str, Any]:
        """Return the state in built-in types and arrays, so that pickles name no private class."""
        last, mean = (each and tuple(each) for each in (self.last, self.mean))
        models = {"last": last, "mean": mean}
        return vars(self) | models | {"paper_run": self.paper_run and vars(self.paper_run)}

    @classmethod
    def from_plain(cls, state: dict[str, Any]) -> Self:
        stream = cls(None)
        models = {name: state[name] and Predictor(*state[name]) for name in ("last", "mean")}
        vars(stream).update(state | models)
        if state["paper_run"]:
            stream.paper_run = object.__new__(PaperRun)
            vars(stream.paper_run).update(state["paper_run"])
        return stream

    def learn(
        self,
        posed: Problem,
        seen: Seen,
        importance: float,
        paper: PaperSettings | None,
        rng: np.random.Generator | None,
    ) -> Predictor:
        """Visit a batch whose mean weight is `importance` times the stream's."""
        columns, objective, _, fit_intercept, _ = posed
        if paper:
            frame = unscaled_frame(posed)
            frame.problem.weights = importance * columns.weights
            self.paper_run = self.paper_run or PaperRun(frame.to_point(self.mean), paper)
            self.last = self.mean = frame.to_predictor(self.paper_run.run_epoch(frame.problem, rng))
            return self.mean

        null = posed.null_model()
        variance = effective_variance(seen.variance, seen.nonzeros, seen.rows, objective, null)
        variance += (_RESOLUTION * seen.mean) ** 2
        scaling = standardize(seen.mean - columns.offsets, variance, fit_intercept)
        frame = Frame(posed, scaling, null)
        problem, point, mean = frame.problem, frame.to_point(self.last), frame.to_point(self.mean)
        states, order = row_states(problem), columns.every_row.copy()
        states["weight"] *= importance
        shuffle(order, rng)
        while len(order):
            piece, order = np.split(order, [max(_SHORTEST_PIECE, int(_PIECE_SHARE * self.rows))])
            self.rows += len(piece)
            weight = at_most(len(piece) * recent_weight(self.rows - 1, 2), 1.0)
            self._estimate(problem, states, point, piece[:_ROWS_PER_ESTIMATE], weight)
            decay = (1 + self.rows / (_DECAY_ROWS_PER_COLUMN * len(point))) ** -0.5
            if self.loss > 0 and self.squared_gradient > 0:
                step = decay * polyak_step(self.loss, self.squared_gradient, 0.0)
                mean = blend(mean, visit(problem, states, piece, step, point, None)[0], weight)
        self.last, self.mean = frame.to_predictor(point), frame.to_predictor(mean)
        return self.mean

    def _estimate(
        self, problem: ScaledProblem, states: Array, point: Array, chosen: Array, weight: float
    ) -> None:
        """Update the two means that make the Polyak step, from rows not yet trained on."""
        rows = states[chosen]
        predictions = problem.design.predict(point, chosen) + rows["baseline"]
        row_losses = problem.loss.value(predictions, rows["target"])
        slopes = problem.loss.slope(predictions, rows["target"])
        loss = np.mean(
            rows["weight"] * np.minimum(row_losses, outlier_cap(problem.loss, row_losses))
        )
        squared_gradient = np.mean(rows["weight"] * rows["norm"] * slopes**2)
        if self.loss and problem.loss.resists_outliers:
            loss = at_most(loss, self.loss * _LARGEST_RISE)
        self.loss = blend(self.loss or loss, loss, weight)
        self.squared_gradient = blend(
            self.squared_gradient or squared_gradient, squared_gradient, weight
        )

"""The joined method: a Polyak step, a shift for every row, and clipped differences."""

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import clamp
from surestep._rules.polyak import polyak_step
from surestep.linear_model._kernels import shifted
from surestep.linear_model._monitor import Candidate
from surestep.linear_model._problem.objective import ScaledProblem

# A block's work on every column should cost less than its rows do.
_VALUES_PER_BLOCK_COLUMN = 4
_SHORTEST_BLOCK = 16
_LARGEST_REBALANCE = 100.0
# Ranks join their points at most this often in a pass, and at most once a block.
_MOST_ROUNDS = 16
# A row's move fades under an L2 penalty. A step at which it would fade this many times in a pass
# only makes the point follow the shifts, and its travel would then raise the step without end.
_MOST_FADING = 30.0
# An epoch goes over the rows that still move at most this often.
_MOST_REVISITS = 8


def row_states(problem: ScaledProblem) -> Array:
    """Return what the kernel keeps for each row, with zero shifts."""
    states = np.zeros(len(problem.targets), shifted.ROW_STATE)
    states["target"], states["weight"] = problem.targets, problem.weights
    states["baseline"] = problem.baseline
    states["norm"], states["overlap"] = problem.design.row_measures
    return states


def shuffle(order: Array, rng: np.random.Generator | None) -> None:
    """Permute in place. Without a generator the order stays."""
    if rng is not None:
        shifted.shuffle(order, int(rng.integers(2**63)))


def _block_length(problem: ScaledProblem) -> int:
    values_per_row = max(problem.nonzeros, 1.0) / problem.n_rows
    return int(_VALUES_PER_BLOCK_COLUMN * problem.design.width / values_per_row)


def visit(
    problem: ScaledProblem,
    states: Array,
    order: Array,
    step: float,
    point: Array,
    mean_shift: Array | None,
    pace: float = 1.0,
) -> tuple[Array, float]:
    """Visit rows in order, in place. Without a mean shift, the shifts are not learned.

    Returns the mean of the points visited, and the square of how far the shifts travelled.
    """
    shortest = min(_SHORTEST_BLOCK, len(order) // _SHORTEST_BLOCK + 1)
    block, rate = max(_block_length(problem), shortest), float(mean_shift is not None)
    mean_shift = np.zeros_like(point) if mean_shift is None else mean_shift
    point_sum, scratch = np.zeros_like(point), np.empty((3, len(point)))
    shift_change = shifted.visit_rows(
        problem.terms, states, order, block, step, pace, rate, point, mean_shift, point_sum, scratch
    )
    return problem.penalty.within_bounds(point_sum / len(order)), shift_change


class ShiftedEpochs:
    """Runs passes over the rows, each in a new random order.

    Between two rounds of communication, each rank goes on as if its rows were the whole table. Its
    step is longer by as much as its rows are fewer, and the round averages by those same shares.
    So every row has moved the joined point and mean shift as it would have in one process, and no
    row has counted on more room than the other ranks leave it, however unlike their rows are.
    """

    def __init__(
        self, problem: ScaledProblem, start: Array | Candidate, rng: np.random.Generator | None
    ) -> None:
        """From a point the shifts start at zero, and from a candidate at its rows' slopes."""
        self.problem, self.rng, self.states = problem, rng, row_states(problem)
        self.order = problem.design.every_row.copy()
        self.mean_shift = np.zeros(problem.design.width)
        if isinstance(start, Candidate):
            self.states["shift"] = slopes = problem.slopes(start.predictions)
            self.mean_shift = problem.design.transpose_times(problem.shares * slopes)
            start = start.point
        self.point, self.mean_point, self._passes = start.copy(), start.copy(), 0
        null, ranks = problem.null, problem.ranks
        mean_norm = ranks.total(problem.shares @ self.states["norm"])
        self.step = polyak_step(null.loss, null.squared_slope * mean_norm, 0.0) / 2 / ranks.count
        blocks = problem.n_rows // max(_block_length(problem), _SHORTEST_BLOCK)
        self._rounds = 1 if ranks.count == 1 else int(clamp(blocks, 1, _MOST_ROUNDS))
        fading = problem.n_rows * float(np.median(problem.penalty.l2[:-1]))
        self._longest_step = _MOST_FADING / fading if fading else np.inf

    @property
    def shifts(self) -> Array:
        return np.ascontiguousarray(self.states["shift"])

    def recommended_point(self) -> Array:
        """Return the last pass's mean point, with the zeros that the L1 penalty ended on."""
        return np.where((self.point == 0) & (self.problem.penalty.l1 > 0), 0.0, self.mean_point)

    def run(self, revisits: bool) -> None:
        """Visit every row once. `revisits` spend as long again on those that moved, if few did.

        Near the optimum of a loss with kinks, most rows' shifts rest at an end of their range.
        """
        before = self.shifts
        self._pass(self.order)
        if revisits:
            moved = np.flatnonzero(self.states["shift"] != before)
            count = max(self.problem.ranks.total(len(moved)), 1)
            for _ in range(min(int(self.problem.n_rows / count) - 1, _MOST_REVISITS)):
                self._pass(moved)

    def _pass(self, order: Array) -> None:
        problem, ranks = self.problem, self.problem.ranks
        shuffle(order, self.rng)
        count = ranks.total(len(order))
        if not count:
            return
        share, mean_point, shift_change = len(order) / count, np.zeros_like(self.point), 0.0
        for piece in np.array_split(order, self._rounds):
            if len(piece):
                state = self.step / share, self.point, self.mean_shift, problem.n_rows / count
                mean, change = visit(problem, self.states, piece, *state)
                mean_point += len(piece) / count * mean
                shift_change += change
            self.point, self.mean_shift = ranks.totals(share * self.point, share * self.mean_shift)
        mean_point, shift_change = ranks.totals(mean_point, shift_change)
        mean_point, shift_travel = problem.penalty.within_bounds(mean_point), shift_change**0.5
        self._passes += 1
        if self._passes % 2 == 0:
            self._rebalance(float(np.linalg.norm(mean_point - self.mean_point)), shift_travel)
        self.mean_point = mean_point

    def _rebalance(self, point_travel: float, shift_travel: float) -> None:
        """Move the step halfway, in logarithms, to where point and shifts travel alike."""
        if point_travel > 0 and shift_travel > 0:
            ratio = point_travel / shift_travel / self.step
            self.step *= clamp(ratio, 1 / _LARGEST_REBALANCE, _LARGEST_REBALANCE) ** 0.5
            self.step = min(self.step, self._longest_step)

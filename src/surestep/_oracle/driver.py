"""The loop that runs any method: its history, its stopping rules and its failures."""

import copy
import math
import warnings
from collections.abc import Iterable
from typing import Self

import numpy as np

from surestep._core import Array, check_count, check_number
from surestep._oracle.result import Callback, History, Measure, Result, Status, Step
from surestep._rules.polyak import BELOW_BOUND
from surestep.methods._protocol import Method
from surestep.methods._workers import NonFinite, Workers
from surestep.prox._protocol import Prox, identity, penalty_of

_MOST_SKIPS_IN_A_ROW = 100
# An iterate this many times as long as the start has blown up.
_BLOW_UP = 1e30
# Slower divergence shows as a gradient that has grown this much and, in the end, still grows.
_GROWTH, _LATE_GROWTH = 10.0, 1.1
_WINDOW = 8
# So does an iterate this many times as long as the start, which grows so much in each late tenth.
_FAR, _SPEEDING = 100.0, 1.4
# `tol` compares the points at step counts this far apart.
_SETTLING_SPAN = 1.5
# A coordinate is on its way if its steps add up to this many standard errors.
_STEADY = 4.0
# A gradient is rare and large if it is this many times the one before, and this share of the total.
_SPIKE, _RARE = 100.0, 0.1
_REMEDY = (
    "Check the gradient's sign, and that a solution exists. Lower the step, if you set one; with "
    "shifts, raise the clip level or lower the shift rate. For a game, use extragradient, "
    "and if its noise grows with x, draw larger batches or bound x with a prox."
)
_SPEEDING_AWAY = (
    f"Diverging: x grows ever faster. If the solution is that far away, take more steps. {_REMEDY}"
)


class _Settling:
    """Follows the iterates, to tell when they meet `tol`."""

    def __init__(self, tol: float, x0: Array, x: Array, count: int) -> None:
        self.tol, self.x0, self.due = tol, x0, max(count, 4 * _WINDOW)
        self.last = self.last_checked = x
        self.anchor: Array | None = None
        self.squared_steps, self.farthest = np.zeros_like(x), np.zeros_like(x)

    def follow(self, x: Array) -> None:
        self.squared_steps += (x - self.last) ** 2
        self.last = x

    def check(self, x: Array, count: int) -> bool:
        """Compare the recommended point with that of the last check, and start the next span."""
        distance = abs(x - self.x0)
        self.farthest = np.maximum(self.farthest, distance)
        settled = False
        if self.anchor is not None:
            moved = abs(x - self.anchor)
            # The norm misses a badly scaled coordinate, which creeps while the others have arrived.
            steady = (self.last - self.last_checked) ** 2 > _STEADY**2 * self.squared_steps
            creeping = steady & (moved > self.tol * self.farthest)
            near = np.linalg.norm(moved) <= self.tol * np.linalg.norm(distance)
            settled = bool(near and not creeping.any())
        self.anchor, self.last_checked = x, self.last
        self.squared_steps, self.due = np.zeros_like(x), math.ceil(_SETTLING_SPAN * count)
        return settled


class Run:
    """One run, which `advance` moves on."""

    def __init__(
        self, method: Method, workers: Workers, x0: Array, prox: Prox | None, error: Measure | None
    ) -> None:
        self.method, self.workers, self.x0 = method, workers, x0
        self.prox, self.error = prox, error
        self.state = method.start(x0, workers)
        self.total, self.skipped = np.zeros_like(x0), 0
        self.records: list[tuple[float, float, float, float, float]] = []
        self.errors: list[float] = []

    def fork(self) -> Self:
        """Return a run that continues from here on its own. The oracles are shared."""
        twin = copy.copy(self)
        twin.workers = copy.copy(self.workers)
        twin.workers.generators = copy.deepcopy(self.workers.generators)
        twin.total, twin.records, twin.errors = self.total.copy(), self.records[:], self.errors[:]
        return twin

    @property
    def mean(self) -> Array:
        return self.total / len(self.records) if self.records else self.x0.copy()

    @property
    def recommended(self) -> Array:
        return np.array(self.method.recommend(self.state, self.mean))

    def advance(
        self, steps: int, tol: float | None, callback: Callback | None, progress: bool
    ) -> Result:
        check_count("steps", steps, lowest=0)
        check_number("tol", 0 if tol is None else tol)
        self.workers.require_same("steps and tol", (int(steps), tol))
        turns: Iterable[int] = range(steps)
        if progress:
            from rich.console import Console
            from rich.progress import track

            turns = track(turns, type(self.method).__name__, console=Console(stderr=True))
        status, message = self._loop(turns, tol, callback)
        if status in ("completed", "settled") and self._is_running_away():
            status, message = "diverged", f"Diverging: the gradient keeps growing. {_REMEDY}"
        elif status == "completed" and self._is_speeding_away():
            status, message = "diverged", _SPEEDING_AWAY
        if status in ("diverged", "non_finite"):
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        if self.workers.below_bound:
            warnings.warn(BELOW_BOUND, RuntimeWarning, stacklevel=4)
        if self.skipped and status != "non_finite":
            message += f" Skipped {self.skipped:,} with a NaN or infinite loss or gradient."
        loss, step, squares, clipped, _ = np.array(self.records, float).reshape(-1, 5).T
        history = History(loss, step, squares**0.5, clipped, np.array(self.errors), self.skipped)
        points = self.recommended, np.array(self.state.x), self.mean
        return Result(*points, status, message, history, self)

    def _loop(
        self, turns: Iterable[int], tol: float | None, callback: Callback | None
    ) -> tuple[Status, str]:
        workers, records, advance = self.workers, self.records, self.method.advance
        prox = identity if self.prox is None else self._checked_prox
        farthest = _BLOW_UP * (1 + workers.norm(self.x0))
        watched = workers.agree(callback is not None)
        settling = None if tol is None else _Settling(tol, self.x0, self.state.x, len(records))
        skips = 0
        for _ in turns:
            try:
                state = advance(self.state, len(records), workers, prox)
            except NonFinite:
                self.skipped, skips = self.skipped + 1, skips + 1
                if skips == _MOST_SKIPS_IN_A_ROW:
                    break
                continue
            if not (length := workers.norm(state.x)) < farthest:
                return "diverged", f"Diverged at step {len(records) + 1:,}. {_REMEDY}"
            self.state, skips = state, 0
            self.total += state.term
            records.append((workers.loss, state.step, workers.squared_norm, state.clipped, length))

            if self.error is not None:
                self.errors.append(float(self.error(self.recommended)))
            if watched and workers.agree(bool(callback and callback(self._last_step()))):
                return "stopped", f"Stopped by the callback after {len(records):,} steps."
            if settling is not None and self._has_settled(settling):
                return "settled", f"Settled within tol={tol:g} after {len(records):,} steps."
        if skips >= _MOST_SKIPS_IN_A_ROW or skips > len(records):
            return "non_finite", (
                f"The last {skips:,} draws had a NaN or infinite loss or gradient. Check the "
                "oracle at x_last; if x has left its domain, add a constraint or lower the step."
            )
        return "completed", f"Completed {len(records):,} steps."

    def _checked_prox(self, x: Array, step: float) -> Array:
        assert self.prox is not None
        result = np.array(self.prox(x, step), float)
        if result.shape != self.x0.shape:
            raise ValueError(f"The prox returned shape {result.shape}, but x has {self.x0.shape}.")
        return result

    def _last_step(self) -> Step:
        loss, step, squared_norm, *_ = self.records[-1]
        points = self.recommended, np.array(self.state.x)
        return Step(len(self.records), *points, loss, step, squared_norm**0.5)

    def _has_settled(self, settling: _Settling) -> bool:
        settling.follow(self.state.x)
        count = len(self.records)
        if count < settling.due or not settling.check(self.recommended, count):
            return False
        # A method waits for rare large gradients to recur. If all are zero, they may be to come.
        norms = np.array(self.records, float)[:, 2] ** 0.5
        k = int(norms.argmax())
        return bool(norms[k] < max(_SPIKE * norms[max(k - 1, 0)], _RARE * norms.sum()))

    def _is_speeding_away(self) -> bool:
        """Tell whether x is far out and grows geometrically, which a bounded gradient hides."""
        if len(self.records) < 4 * _WINDOW:
            return False
        late = (len(self.records) - 1) * np.arange(7, 11) // 10
        lengths = np.array([self.records[k][-1] for k in late])
        far = lengths[-1] > _FAR * (1 + self.workers.norm(self.x0))
        return bool(far and (lengths[1:] > _SPEEDING * lengths[:-1]).all())

    def _is_running_away(self) -> bool:
        """Tell whether the gradient grows, for another reason than that the objective falls."""
        count = len(self.records)
        if count < 4 * _WINDOW:
            return False
        figures = np.array(self.records, float)[:, [0, 2]]
        windows = slice(_WINDOW), slice(count // 4, count // 2), slice(count // 2, count)
        losses, squares = np.transpose([np.median(figures[window], axis=0) for window in windows])
        first, middle, last = squares**0.5
        if not last > max(_GROWTH * first, _LATE_GROWTH * middle):
            return False
        # Medians miss rare large gradients, and the usual ones must grow to balance those.
        earlier, latest = np.split(figures[:, 1] ** 0.5, [count - count // 10])
        if not np.median(latest) > _LATE_GROWTH * earlier.mean():
            return False
        loss_rise = np.nan_to_num(losses[2] - losses[0])
        return penalty_of(self.prox, self.state.x) + loss_rise >= penalty_of(self.prox, self.x0)

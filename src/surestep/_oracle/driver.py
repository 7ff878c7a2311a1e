"""The loop that runs any method: its history, its stopping rules and its failures."""

import copy
import warnings
from collections.abc import Iterable
from typing import Self

import numpy as np

from surestep._core import Array, check_count, check_number
from surestep._oracle import verdict
from surestep._oracle.residual import FEWEST_STEPS, Tally
from surestep._oracle.result import Callback, History, Measure, Result, Status, Step
from surestep._oracle.settling import Settling
from surestep._oracle.verdict import REMEDY, Evidence
from surestep._rules.polyak import BELOW_BOUND
from surestep.methods import AutoShift
from surestep.methods._protocol import Method
from surestep.methods._workers import NonFinite, Workers
from surestep.prox._protocol import CheckedProx, Prox, identity, penalty_of

_MOST_SKIPS_IN_A_ROW = 100
# So many in a row are no accident: x has left the oracle's domain, and the defaults step back.
_SKIPS_BEFORE_RETREAT = 8
# An iterate this many times as long as the start has blown up.
_BLOW_UP = 1e30
_SPEEDING_AWAY = (
    "Diverging: x grows ever faster. If the solution is that far away, take more steps."
)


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
        self.tally = Tally(x0)

    def fork(self) -> Self:
        """Return a run that continues from here on its own. The oracles are shared."""
        twin = copy.copy(self)
        twin.workers = copy.copy(self.workers)
        twin.workers.generators = copy.deepcopy(self.workers.generators)
        twin.total, twin.records, twin.errors = self.total.copy(), self.records[:], self.errors[:]
        twin.tally = copy.deepcopy(self.tally)
        return twin

    @property
    def mean(self) -> Array:
        return self.total / len(self.records) if self.records else self.x0.copy()

    @property
    def recommended(self) -> Array:
        return np.array(self.method.recommend(self.state, self.mean))

    @property
    def _checked_prox(self) -> Prox:
        return identity if self.prox is None else CheckedProx(self.prox)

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
        return self._report(*self._loop(turns, tol, callback))

    def _report(self, status: Status, message: str) -> Result:
        evidence, solved, troubling = self._evidence(), False, True
        if status in ("completed", "settled") and verdict.is_running_away(evidence):
            status, message = "diverged", f"Diverging: the gradient keeps growing. {REMEDY}"
        elif status == "completed" and verdict.is_speeding_away(evidence):
            status, message = "diverged", f"{_SPEEDING_AWAY} {REMEDY}"
        elif status not in ("diverged", "non_finite"):
            sentence, solved, troubling = verdict.judge(evidence)
            message += f" {sentence}"
            # Whoever sets a method's parameters, or stops it, may mean to watch it fall short.
            troubling &= isinstance(self.method, AutoShift) and status != "stopped"
        if troubling:
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        if self.workers.below_bound:
            warnings.warn(BELOW_BOUND, RuntimeWarning, stacklevel=4)
        if self.skipped and status != "non_finite":
            message += f" Skipped {self.skipped:,} with a NaN or infinite loss or gradient."
        loss, step, squares, clipped, _ = self._columns()
        history = History(loss, step, squares**0.5, clipped, np.array(self.errors), self.skipped)
        points = self.recommended, np.array(self.state.x), self.mean
        sizes = evidence.residual.norms if evidence.residual else ()
        return Result(*points, status, message, history, self, solved, *sizes)

    def _columns(self) -> Array:
        return np.array(self.records, float).reshape(-1, 5).T

    def _evidence(self) -> Evidence:
        losses, _, squares, _, lengths = self._columns()
        rise = penalty_of(self.prox, self.state.x) - penalty_of(self.prox, self.x0)
        enough = len(losses) >= FEWEST_STEPS
        residual = self.tally.residual(self.recommended, self._checked_prox) if enough else None
        lengths = lengths / (1 + self.workers.norm(self.x0))
        return Evidence(losses, squares**0.5, lengths, rise, residual)

    def _loop(
        self, turns: Iterable[int], tol: float | None, callback: Callback | None
    ) -> tuple[Status, str]:
        workers, records, advance = self.workers, self.records, self.method.advance
        prox = self._checked_prox
        farthest = _BLOW_UP * (1 + workers.norm(self.x0))
        watched = workers.agree(callback is not None)
        settling = None if tol is None else Settling(tol, self.x0, self.state.x, len(records))
        skips = 0
        for _ in turns:
            workers.draws = []
            try:
                state = advance(self.state, len(records), workers, prox)
            except NonFinite:
                self.skipped, skips = self.skipped + 1, skips + 1
                if skips == _MOST_SKIPS_IN_A_ROW:
                    break
                if skips >= _SKIPS_BEFORE_RETREAT and isinstance(self.method, AutoShift):
                    self.state = self.method._retreated(self.state)
                continue
            if not (length := workers.norm(state.x)) < farthest:
                return "diverged", f"Diverged at step {len(records) + 1:,}. {REMEDY}"
            self.state, skips = state, 0
            self.total += state.term
            self.tally.add(workers, len(records) + 1)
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

    def _last_step(self) -> Step:
        loss, step, squared_norm, *_ = self.records[-1]
        points = self.recommended, np.array(self.state.x)
        return Step(len(self.records), *points, loss, step, squared_norm**0.5)

    def _has_settled(self, settling: Settling) -> bool:
        settling.follow(self.state.x)
        count = len(self.records)
        if count < settling.due or not settling.check(self.recommended, count):
            return False
        _, norms, *_, residual = self._evidence()
        assert residual is not None
        # If all gradients are zero, the rare large ones may be to come.
        return bool(norms.any()) and verdict.may_settle(residual)

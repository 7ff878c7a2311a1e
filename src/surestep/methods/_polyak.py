"""The methods of Oikonomou and Loizou, "Safeguarded Stochastic Polyak Step Sizes for Non-smooth
Optimization", and the ones that they compare with.

f is the batch's loss, g its subgradient and l the lower bound. An oracle that returns a third value
gives each batch its own l. Several workers make one batch. All methods share the paper's (IMA),

    z <- prox(z - step g);   x <- (lam x + z) / (lam + 1),

in which lam is `averaging`, or 0, which gives (SSM), where there is no such parameter.
"""

import math
from dataclasses import dataclass

from surestep._core import Array, Checked, Schedule, check_number
from surestep._core.checks import value_at
from surestep._rules import polyak
from surestep._rules.arithmetic import at_least
from surestep._rules.averaging import blend, momentum_weight
from surestep._rules.clipping import clip_factor
from surestep._rules.polyak import Averaging, Safeguard, Sized
from surestep.methods._protocol import State
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox


class _Averaged(Checked):
    """Subclasses choose the step size."""

    def start(self, x0: Array, workers: Workers) -> State:
        return State(x0, (x0, 0.0))

    def advance(self, state: State, k: int, workers: Workers, prox: Prox) -> State:
        x, (z, memory) = state.x, state.memory
        (g,) = workers.mean(workers.draw(x))
        averaging = getattr(self, "averaging", 0)
        lead = workers.inner(g, z - x) if averaging else 0.0
        excess = self._excess(workers) + lead
        squared_norm = workers.squared_norm if workers.count == 1 else workers.inner(g, g)
        step, limited, memory = self._size(excess, squared_norm, memory, k)
        z = prox(z - step * g, step)
        lam = k + 1 if averaging == "growing" else averaging
        following = blend(x, z, momentum_weight(lam)) if lam else z
        return State(following, (z, memory), x, step, limited)

    def recommend(self, state: State, mean: Array) -> Array:
        return state.x if getattr(self, "averaging", 0) == "growing" else mean

    def _excess(self, workers: Workers) -> float:
        if math.isnan(workers.loss):
            raise ValueError(f"{self} needs the loss, and got None. Return it, or pass no method.")
        bound = getattr(self, "lower_bound", None) if math.isnan(workers.bound) else workers.bound
        if bound is None:
            raise ValueError(
                f"{self} needs the batch's loss at the optimum as the oracle's third value; "
                "minibatch(..., optimum=) adds it."
            )
        if hasattr(self, "lower_bound") and workers.loss < bound:
            workers.below_bound = True
        return workers.loss - bound

    def _size(self, excess: float, squared_norm: float, memory: float, k: int) -> Sized:
        return Sized(polyak.polyak_step(excess, squared_norm, 0.0))


@dataclass(frozen=True)
class Subgradient(_Averaged):
    """The stochastic subgradient method, (SSM), with a given step."""

    step: Schedule

    def _excess(self, workers: Workers) -> float:
        return 0.0

    def _size(self, excess: float, squared_norm: float, memory: float, k: int) -> Sized:
        return Sized(value_at(self.step, k, "step"))


@dataclass(frozen=True)
class IMA(Subgradient):
    """Iterate moving average, (IMA), with a given step: heavy-ball momentum lam / (1 + lam)."""

    averaging: Averaging = 9.0


@dataclass(frozen=True)
class SPS(_Averaged):
    """step = (f - l) / |g|^2. Proven only if one point minimizes every batch's loss."""

    lower_bound: float = 0.0


@dataclass(frozen=True)
class SPSMax(_Averaged):
    """(SPS_max): step = min((f - l) / (c |g|^2), cap).

    With `batches_per_epoch` it is the smooth form: after the first step, the cap is
    2^(1 / batches_per_epoch) times the previous step.
    """

    c: float = 0.5
    cap: float = 1.0
    lower_bound: float = 0.0
    batches_per_epoch: float | None = None

    def _size(self, excess: float, squared_norm: float, memory: float, k: int) -> Sized:
        return polyak.capped_step(
            excess, squared_norm, memory, self.c, self.cap, self.batches_per_epoch
        )


@dataclass(frozen=True)
class SPSStar(_Averaged):
    """(SPS*): step = max(f - f*, 0) / |g|^2.

    The oracle's third value is f*, the batch's loss at x*.
    """


@dataclass(frozen=True)
class IMASPS(SPSStar):
    """(IMA-SPS): step = max(f - f* + <g, z - x>, 0) / |g|^2, with f* as for `SPSStar`."""

    averaging: Averaging = 9.0


@dataclass(frozen=True)
class SPSSafe(_Averaged):
    """(SPS_safe): step = (f - l) / max(|g|^2, M). Theorem 3.1 covers the mean of the iterates.

    `safeguard` is M, or "smooth" for a moving average of |g|^2, which has no theorem.

    >>> import surestep
    >>> def oracle(x, rng):
    ...     return abs(x[0] - 3), [1.0 if x[0] > 3 else -1.0]
    >>> surestep.minimize(oracle, [0.0], SPSSafe(safeguard=2.0), steps=2).x_last
    array([2.25])
    """

    safeguard: Safeguard = 1.0
    lower_bound: float = 0.0

    def _size(self, excess: float, squared_norm: float, memory: float, k: int) -> Sized:
        return polyak.safeguarded_step(excess, squared_norm, memory, k, self.safeguard)


@dataclass(frozen=True)
class IMASPSSafe(SPSSafe):
    """(IMA-SPS_safe): step = max(f - l + <g, z - x>, 0) / max(|g|^2, M).

    Theorem 3.4 covers the mean of the iterates under constant averaging, and Theorem 3.5 the last
    iterate under "growing", which is lam_t = t.
    """

    averaging: Averaging = 9.0


@dataclass(frozen=True)
class ClippedSPSSafe(_Averaged):
    """(Clipped SSM): x <- x - (f - l) / (c max(c, |g|)) clip(g, c), where c is `clip`.

    By Proposition 2.1 this is `SPSSafe` with M = c^2.
    """

    clip: float = 1.0
    lower_bound: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("clip", self.clip, strict=True)

    def _size(self, excess: float, squared_norm: float, memory: float, k: int) -> Sized:
        c, norm = self.clip, squared_norm**0.5
        step = at_least(excess, 0.0) / (c * at_least(c, norm))
        return Sized(step * clip_factor(norm, c), norm > c)

"""Parameters and bounds of "High-Probability Convergence for Composite and Distributed Stochastic
Minimization and Variational Inequalities with Heavy-Tailed Noise", with every constant set to 1.

A bound therefore gives the order of the error, and is not a certificate.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import lambertw

from surestep._core import check_count, check_number
from surestep._rules.clipping import triangle_step
from surestep.methods import ProxClippedSGDShift, ProxClippedSSTMShift


class Prescription(NamedTuple):
    """A method with a theorem's parameters, and the theorem's bound on the point it recommends."""

    method: ProxClippedSGDShift
    bound: float


def convex(
    *,
    smoothness: float,
    radius: float,
    steps: int,
    noise: float = 0.0,
    moment: float = 2.0,
    heterogeneity: float = 0.0,
    workers: int = 1,
    failure: float = 0.01,
) -> Prescription:
    """Prescribe SGD-shift for a convex problem. The bound is on the mean iterate's objective gap.

    Parameters
    ----------
    smoothness : float
        L, a Lipschitz constant of each worker's exact gradient.
    radius : float
        R, at least |x0 - x*|.
    steps : int
        K, the length of the run.
    noise, moment : float
        sigma and alpha in E|G - grad f|^alpha <= sigma^alpha, with 1 < alpha <= 2.
    heterogeneity : float
        zeta, the root mean square over workers of |grad f_i(x*)|. With a penalty, it can be
        positive even for one worker.
    workers : int
        n.
    failure : float
        beta, the probability with which the bound may fail.

    Examples
    --------
    >>> method, bound = convex(smoothness=1, radius=10, steps=10_000, noise=1, moment=1.5)
    >>> round(method.step, 3), round(bound, 2)
    (0.008, 1.21)
    """
    c = _Constants(smoothness, radius, steps, noise, moment, heterogeneity, workers, failure)
    step = 1 / max(c.stiffness, c.noise_stiffness)
    method = ProxClippedSGDShift(step, c.clip(step), shift_rate=0.0, average=True)
    return Prescription(method, radius**2 / (step * steps))


def strongly_convex(
    *,
    convexity: float,
    smoothness: float,
    radius: float,
    steps: int,
    noise: float = 0.0,
    moment: float = 2.0,
    heterogeneity: float = 0.0,
    workers: int = 1,
    failure: float = 0.01,
) -> Prescription:
    """Prescribe SGD-shift for a strongly convex f. The bound is on the last iterate's |x - x*|^2.

    `convexity` is the modulus mu, and the other parameters are those of `convex`. The schedule is
    reconstructed, and checked only numerically.
    """
    c = _Constants(smoothness, radius, steps, noise, moment, heterogeneity, workers, failure)
    check_number("convexity", convexity, highest=smoothness, strict=True)
    step = 1 / c.stiffness
    if noise:
        # B = signal^2 / ln(B)^2 is solved by ln(B) = 2 W(signal / 2).
        signal = (workers * steps / c.log_factor) ** c.rate * convexity * radius / noise
        log_b = max(math.log(2), 2 * float(lambertw(signal / 2).real))
        step = min(step, log_b / (convexity * (steps + 1)))

    def clip(k: int) -> float:
        # A long run without noise would take the level down to 0, which is not a valid one.
        return max(c.clip(step) * math.exp(-step * convexity * (1 + k / 2)), math.ulp(0.0))

    method = ProxClippedSGDShift(step, clip, shift_rate=1 / c.log_factor)
    return Prescription(method, radius**2 * math.exp(-step * convexity * (steps + 1)))


def accelerated(
    *,
    smoothness: float,
    radius: float,
    steps: int,
    noise: float = 0.0,
    moment: float = 2.0,
    heterogeneity: float = 0.0,
    workers: int = 1,
    failure: float = 0.01,
) -> Prescription:
    """Prescribe SSTM-shift for a convex problem. The bound is on the last iterate's objective gap.

    The parameters are those of `convex`.
    """
    c = _Constants(smoothness, radius, steps, noise, moment, heterogeneity, workers, failure)
    log = c.log_factor
    step = 1 / max(
        smoothness * max(2, log**4 / workers),
        log**3 * heterogeneity / (math.sqrt(workers) * radius),
        steps * c.noise_stiffness,
    )
    warm_up = math.ceil(log**2)

    def clip(k: int) -> float:
        return c.clip(triangle_step(step, k))

    def shift_rate(k: int) -> float:
        if k < warm_up:
            return ((k + 2) / (log * (warm_up + 2))) ** 2
        return accelerated_shift_rate(k)

    method = ProxClippedSSTMShift(step, clip, shift_rate)
    return Prescription(method, radius**2 / (step * steps**2))


def accelerated_shift_rate(k: int) -> float:
    """SSTM-shift's rate once it has warmed up."""
    return (2 * k + 5) / (k + 3) ** 2


@dataclass(frozen=True)
class _Constants:
    smoothness: float
    radius: float
    steps: int
    noise: float
    moment: float
    heterogeneity: float
    workers: int
    failure: float

    def __post_init__(self) -> None:
        check_number("smoothness", self.smoothness, strict=True)
        check_number("radius", self.radius, strict=True)
        check_count("steps", self.steps)
        check_number("noise", self.noise)
        check_number("moment", self.moment, lowest=1, highest=2, strict=True)
        check_number("heterogeneity", self.heterogeneity)
        check_count("workers", self.workers)
        check_number("failure", self.failure, highest=1, strict=True)

    @property
    def log_factor(self) -> float:
        """A, the price of holding with high probability."""
        return math.log(48 * self.workers * self.steps / self.failure)

    @property
    def rate(self) -> float:
        """q: the noise's part of the error falls as (n K)^-q."""
        return (self.moment - 1) / self.moment

    @property
    def stiffness(self) -> float:
        """One over the longest step that the curvature and the workers' differences allow."""
        spread = self.heterogeneity / (self.radius * math.sqrt(self.workers))
        return self.log_factor * max(self.smoothness, spread)

    @property
    def noise_stiffness(self) -> float:
        """One over the longest step that the noise allows."""
        growth = self.steps ** (1 / self.moment) * (self.log_factor / self.workers) ** self.rate
        return self.noise * growth / self.radius

    def clip(self, step: float) -> float:
        return self.workers * self.radius / (step * self.log_factor)

"""What a residual and a history say about a run. One test decides `solved`; the rest is advice."""

from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep._oracle.residual import (
    BATCHES,
    FEWEST_STEPS,
    NEGLIGIBLE,
    TOLERANCE,
    Residual,
    norm,
)

# Student's t with BATCHES - 1 degrees of freedom exceeds this in size with probability 1%.
CRITICAL_T = 3.5
# A figure that keeps rising is diverging once it is this many times what it was at the start.
DIVERGENCE = 10.0
# x must also have grown by this factor in the last third. At a steady speed it grows by 1.5.
SPEEDING = 3.0

REMEDY = (
    "Check the gradient's sign, and that a solution exists. Lower the step, if you set one; with "
    "shifts, raise the clip level or lower the shift rate. For a game, use extragradient, "
    "and if its noise grows with x, draw larger batches or bound x with a prox."
)


class Evidence(NamedTuple):
    """A run's figures at each step, and its residual if it is long enough to have one.

    `lengths` are the iterates' norms, over 1 plus the start's. `penalty_rise` is since the start.
    """

    losses: Array
    gradient_norms: Array
    lengths: Array
    penalty_rise: float
    residual: Residual | None


class Verdict(NamedTuple):
    sentence: str
    solved: bool = False
    troubling: bool = False


def judge(evidence: Evidence) -> Verdict:
    """Judge a run that has not diverged."""
    if (residual := evidence.residual) is None:
        return Verdict(f"It takes {FEWEST_STEPS} steps to tell whether x is a solution.")
    size, noise, initial = residual.norms
    figures = f"residual {size:.2g} with noise {noise:.2g}, from {initial:.2g}"
    passed = _is_zero(residual) & _is_fixed(residual)
    if passed.all() and _is_sharp(residual).all():
        return Verdict(f"Reached a solution ({figures}).", solved=True)
    if _is_speeding(evidence):
        return Verdict(
            f"Not yet arrived: x grows ever faster ({figures}). Resume if the solution may be that "
            "far away. Otherwise check the gradient's sign, and that a solution exists.",
            troubling=True,
        )
    if _is_stalled(residual):
        return Verdict(
            f"Stalled short of a solution ({figures}). Resume, or start again from x. If you set a "
            "step or a clip level, raise it. If coordinates are nearly collinear, whiten them.",
            troubling=True,
        )
    if size - CRITICAL_T * noise > initial and not _objective_fell(evidence):
        return Verdict(f"Ended worse than it began ({figures}). {REMEDY}", troubling=True)
    doubt = (
        "x stands still, but the residual is too noisy to confirm it"
        if passed.all()
        else f"{np.sum(~passed):,} of {passed.size:,} coordinates not yet fixed to {TOLERANCE:.0%}"
    )
    return Verdict(f"Still improving ({figures}): {doubt}. Resume for more steps.")


def _is_zero(residual: Residual) -> Array:
    return abs(residual.mean) <= CRITICAL_T * residual.noise + residual.rounding


def _is_fixed(residual: Residual) -> Array:
    return CRITICAL_T * residual.scatter <= TOLERANCE * residual.unit


def _is_sharp(residual: Residual) -> Array:
    """Tell in which coordinates the residual's interval is small beside the first residual.

    A wide one covers zero wherever x is, as between kinks or when a clip hides rare gradients.
    """
    widest = TOLERANCE * abs(residual.initial) + norm(residual.rounding)
    return CRITICAL_T * residual.noise <= widest


def _persists(residual: Residual) -> Array:
    """Tell in which coordinates the residual is far from zero, and not falling."""
    falling = abs(residual.mean) + residual.noise < (1 - TOLERANCE) * abs(residual.earlier)
    # Of many coordinates, some exceed the critical value by chance, but none its square.
    return (abs(residual.mean) > CRITICAL_T**2 * residual.noise + residual.rounding) & ~falling


def may_settle(residual: Residual) -> bool:
    """Tell whether x may be taken to have arrived, once it stands still."""
    _, noise, initial = residual.norms
    informative = CRITICAL_T * noise <= initial + norm(residual.rounding)
    return informative and not _persists(residual).any()


def _is_stalled(residual: Residual) -> bool:
    size, noise, _ = residual.norms
    still = norm(residual.scatter) <= TOLERANCE * norm(residual.unit)
    return still and size > CRITICAL_T * noise and bool(_persists(residual).any())


def is_speeding_away(evidence: Evidence) -> bool:
    """Tell whether x still speeds up when the start is lost in its rounding.

    Until then, the way to a far solution looks just like an unbounded objective.
    """
    return _is_speeding(evidence) and bool(NEGLIGIBLE * evidence.lengths[-1] > 1)


def _is_speeding(evidence: Evidence) -> bool:
    """Tell whether x is far out and grows ever faster, which a bounded gradient hides."""
    late = _rising_medians(evidence.lengths)
    return late is not None and late[-1] > max(DIVERGENCE, SPEEDING * late[0])


def is_running_away(evidence: Evidence) -> bool:
    """Tell whether the gradient grows, for another reason than that the objective falls."""
    norms = evidence.gradient_norms
    if (late := _rising_medians(norms)) is None:
        return False
    # Medians miss rare large gradients, and the usual ones must grow to balance those.
    usual = max(DIVERGENCE * np.median(norms[:BATCHES]), norms.mean())
    return bool(late[-1] > usual) and not _objective_fell(evidence)


def _rising_medians(series: Array) -> Array | None:
    """Return the medians of the batches of the last third, if each is above the one before."""
    if len(series) < FEWEST_STEPS:
        return None
    batches = np.array_split(series[-len(series) // 3 :], BATCHES)
    medians = np.array([np.median(batch) for batch in batches])
    return medians if (np.diff(medians) > 0).all() else None


def _objective_fell(evidence: Evidence) -> bool:
    losses = evidence.losses
    loss_rise = np.median(losses[len(losses) // 2 :]) - np.median(losses[:BATCHES])
    return bool(np.nan_to_num(loss_rise) + evidence.penalty_rise < 0)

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
from surestep._rules.arithmetic import or_else

# Student's t with BATCHES - 1 degrees of freedom exceeds this in size with probability 1%.
CRITICAL_T = 3.5
# A coordinate within this share of its travel from zero counts as zero.
VANISHING = 1e-7
# A figure that keeps rising is diverging once it has grown by this factor.
DIVERGENCE = 10.0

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
    if _is_small(_error_bound(residual), residual).all():
        if residual.joint_t > CRITICAL_T**2:
            return Verdict(
                f"Still improving ({figures}): x stands still, but a faint slope remains. If "
                "coordinates are nearly collinear, centre or whiten them. Otherwise resume."
            )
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
    passed = _is_small(_recent_bound(residual), residual)
    doubt = (
        "x stands still, but the residual is too noisy to confirm it"
        if passed.all()
        else f"{np.sum(~passed):,} of {passed.size:,} coordinates not yet fixed to {TOLERANCE:.0%}"
    )
    return Verdict(f"Still improving ({figures}): {doubt}. Resume for more steps.")


def _recent_bound(residual: Residual) -> Array:
    """Scale the confidence limit by the last third's secant: x's scatter over the residual's."""
    t = abs(residual.mean) / or_else(residual.noise + residual.rounding, 1.0)
    return (CRITICAL_T + t) * residual.scatter


def _error_bound(residual: Residual) -> Array:
    """Turn the residual's confidence limit into a distance, by the flatter of two secants.

    The last third's alone would trust an x that merely stands still, so the whole run's counts too.
    Where that is far the flatter, x is at a kink or stalled, and the bound grows with their ratio.
    """
    limit = np.maximum(abs(residual.mean) + CRITICAL_T * residual.noise - residual.rounding, 0)
    recent, whole = _recent_bound(residual), limit * residual.travel / or_else(residual.change, 1.0)
    mismatch = TOLERANCE * whole / or_else(recent + NEGLIGIBLE * whole, 1.0)
    return np.maximum(recent, whole * np.maximum(mismatch, 1))


def _is_small(error: Array, residual: Residual) -> Array:
    # A coordinate that ends at 0, or where it began, has only its travel to be measured by.
    vanished = residual.unit <= VANISHING * residual.travel
    return error <= TOLERANCE * np.where(vanished, residual.travel, residual.unit)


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
    return late is not None and late[-1] > DIVERGENCE * max(1, late[0])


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

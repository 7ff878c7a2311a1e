"""What a residual and a history say about a run: solved, improving, stalled or diverging."""

import math
from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep._oracle.residual import FEWEST_STEPS, Residual, Trend

# A mean stands clear of its noise at this many standard errors, which few spans estimate roughly.
_CLEAR = 5.0
# A run has arrived when what is left is at most this share of the way that it has come.
_ARRIVED = 2e-3
# With a residual and a wander this small a share of the start's, only rounding is left to trend.
_VANISHED = 1e-10
# A stalled run has a clear residual, yet loses less than this share of it and wanders this little.
_SLOW_FALL, _STANDSTILL = 0.1, 0.05
# A run is worse off with this many times the first residual, or after going uphill at this cosine.
_WORSE, _UPHILL = 2.0, 0.5
# Gradients are rare and large if this many times their neighbours, and this share of the total.
_SPIKE, _RARE = 100.0, 0.1
# A run's start is this many steps.
_WINDOW = 8
# Slow divergence shows as a gradient that has grown this much and, in the end, still grows.
_GROWTH, _LATE_GROWTH = 10.0, 1.1
# So does an iterate this many times as long as the start, which grows so much in each late tenth.
_FAR, _SPEEDING = 100.0, 1.4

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
    mapping, initial = residual.mapping, residual.initial
    figures = f"residual {mapping.size:.2g} with noise {mapping.noise:.2g}, from {initial:.2g}"
    if is_stalled(residual):
        return Verdict(
            f"Stalled short of a solution ({figures}). Resume, or start again from x. If you set a "
            "step or a clip level, raise it. If coordinates are nearly collinear, whiten them.",
            troubling=True,
        )
    if _is_worse(residual) and not _objective_fell(evidence):
        return Verdict(f"Ended worse than it began ({figures}). {REMEDY}", troubling=True)
    left = residual.wander * max(_stretch(mapping), _stretch(residual.velocity))
    if not (left <= _ARRIVED or _has_vanished(residual)):
        return Verdict(
            f"Still improving ({figures}): x moves by {100 * residual.wander:.2g}% of the way that "
            "it has come. Resume for more steps."
        )
    if has_rare_gradients(evidence.gradient_norms):
        return Verdict(
            f"Still improving, unless a few huge gradients were outliers ({figures}). Resume to "
            "see whether they recur."
        )
    return Verdict(f"Reached a solution ({figures}).", solved=True)


def is_stalled(residual: Residual) -> bool:
    """Tell whether x stands still although a residual persists, or creeps with no end in sight."""
    stuck = _persists(residual.mapping) and residual.wander < _STANDSTILL
    creeping = _persists(residual.velocity) and residual.wander < _ARRIVED
    return (stuck or creeping) and not _has_vanished(residual)


def _persists(trend: Trend) -> bool:
    return trend.strength > _CLEAR and trend.fall < _SLOW_FALL


def _is_worse(residual: Residual) -> bool:
    mapping = residual.mapping
    grown = mapping.size - _CLEAR * mapping.noise > _WORSE * residual.initial
    return grown or (mapping.strength > _CLEAR and residual.uphill > _UPHILL)


def _has_vanished(residual: Residual) -> bool:
    return residual.mapping.size <= _VANISHED * residual.initial and residual.wander <= _VANISHED


def has_rare_gradients(norms: Array) -> bool:
    """Tell whether lone large gradients outweigh many others. A clip may have ignored them."""
    nonzero = norms[norms > 0]
    # Where most gradients are zero, as a hinge's are, the others are not rare for that alone.
    usual = np.median(nonzero) if len(nonzero) > _WINDOW else 0.0
    neighbours = np.maximum(norms[:-1], np.append(norms[2:], 0)).clip(min=usual)
    return bool(norms[1:][norms[1:] > _SPIKE * neighbours].sum() > _RARE * norms.sum())


def _stretch(trend: Trend) -> float:
    """Return the way left over the way lately moved, if the trend goes on falling as it does."""
    if trend.strength <= _CLEAR:
        return 1.0
    return 1 / trend.fall if trend.fall > 0 else math.inf


def is_speeding_away(evidence: Evidence) -> bool:
    """Tell whether x is far out and grows geometrically, which a bounded gradient hides."""
    count = len(evidence.lengths)
    if count < 4 * _WINDOW:
        return False
    late = evidence.lengths[(count - 1) * np.arange(7, 11) // 10]
    return bool(late[-1] > _FAR and (late[1:] > _SPEEDING * late[:-1]).all())


def is_running_away(evidence: Evidence) -> bool:
    """Tell whether the gradient grows, for another reason than that the objective falls."""
    norms, count = evidence.gradient_norms, len(evidence.gradient_norms)
    if count < 4 * _WINDOW:
        return False
    windows = norms[:_WINDOW], norms[count // 4 : count // 2], norms[count // 2 :]
    first, middle, last = map(np.median, windows)
    # Medians miss rare large gradients, and the usual ones must grow to balance those.
    earlier, latest = np.split(norms, [count - count // 10])
    return bool(
        last > max(_GROWTH * first, _LATE_GROWTH * middle)
        and np.median(latest) > _LATE_GROWTH * earlier.mean()
        and not _objective_fell(evidence)
    )


def _objective_fell(evidence: Evidence) -> bool:
    losses = evidence.losses
    loss_rise = np.median(losses[len(losses) // 2 :]) - np.median(losses[:_WINDOW])
    return bool(np.nan_to_num(loss_rise) + evidence.penalty_rise < 0)

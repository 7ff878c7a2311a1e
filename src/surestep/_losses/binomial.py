"""Half the deviance of successes against failures: proportions, and the negative binomial."""

from typing import NamedTuple

import numpy as np

from surestep._core import Value
from surestep._losses.protocol import Rows
from surestep._rules.arithmetic import at_least, at_most, clamp

# Beyond these log odds the loss is a line, to the last digit.
_LARGEST_LOG_ODDS, _LARGEST_COUNT = 300.0, 1e100


class Trials(NamedTuple):
    """The target counts successes, and the log odds of one are the prediction less `log_unit`.

    A proportion has 1 - target failures. A negative binomial count has theta of them, and odds of
    mean / theta. The slope is the expected successes less the target.
    """

    failures_at_zero: float
    log_unit: float
    log_link: bool
    classifies: bool = False
    has_kinks: bool = False
    resists_outliers: bool = False

    @property
    def logit_link(self) -> bool:
        return not self.log_link

    @property
    def domain(self) -> str:
        return f"0 or positive, up to {_LARGEST_COUNT}" if self.log_link else "from 0 to 1"

    def admits(self, target: Value) -> Value:
        return (target >= 0) & (target <= (_LARGEST_COUNT if self.log_link else 1))

    def failures(self, target: Value) -> Value:
        return self.failures_at_zero - (not self.log_link) * target

    def chances(self, prediction: Value) -> tuple[Value, Value]:
        """Return the chances of a success and of a failure, each with all its digits."""
        odds = np.exp(clamp(prediction - self.log_unit, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))
        return odds / (1 + odds), 1 / (1 + odds)

    def divergence(self, prediction: Value, successes: Value, failures: Value) -> Value:
        """Return the Kullback-Leibler divergence of these counts from the expected ones."""
        success, failure = self.chances(prediction)
        trials, excess = successes + failures, successes * failure - failures * success
        log_odds = prediction - self.log_unit
        beyond = log_odds - clamp(log_odds, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
        return (
            successes * np.log1p(at_least(excess / (trials * success), 1e-16 - 1))
            + failures * np.log1p(at_least(-excess / (trials * failure), 1e-16 - 1))
            + at_least(failures * beyond, -successes * beyond)
        )

    def value(self, prediction: Value, target: Value) -> Value:
        return self.divergence(prediction, target, self.failures(target))

    def slope(self, prediction: Value, target: Value) -> Value:
        success, failure = self.chances(prediction)
        return self.failures(target) * success - target * failure

    def curvature(self, prediction: Value, target: Value) -> Value:
        success, failure = self.chances(prediction)
        return (target + self.failures(target)) * success * failure

    def tangent(self, prediction: Value, target: Value, slope: Value) -> Value:
        below = self.divergence(prediction, target + slope, self.failures(target) - slope)
        return self.value(prediction, target) - below

    def nearest_slope(self, shift: Value, target: Value) -> Value:
        return clamp(shift, -target, self.failures(target))

    def clipped_slope(self, prediction: Value, target: Value, shift: Value, step: Value) -> Value:
        # The greatest curvature between the two slopes makes a parabola that lies above the loss.
        slope, failures = self.slope(prediction, target), self.failures(target)
        nearest = clamp((failures - target) / 2, at_most(shift, slope), at_least(shift, slope))
        most_curved = (target + nearest) * (failures - nearest) / (target + failures)
        return shift + (slope - shift) / (1 + step * at_least(most_curved, 0.0))

    def escape(self, target: Value) -> Value:
        return 1.0 * (self.failures(target) == 0) - 1.0 * (target == 0)

    def room(self, prediction: Value, target: Value, shift: Value, objective: float) -> Value:
        curvature = self.curvature(prediction, target)
        wanted = at_most(curvature, np.sqrt(objective) * np.sqrt(curvature))
        return at_most(wanted, at_most(shift + target, self.failures(target) - shift))

    def best_constant(self, rows: Rows) -> float:
        mean = rows.mean(rows.targets)
        if not self.log_link:
            share = clamp(mean, 1e-6, 1 - 1e-6)
            return np.log(share / (1 - share)) - rows.mean(rows.offsets)
        # It is Poisson's, measured from where nothing overflows.
        highest = rows.largest(rows.offsets)
        return np.log((mean or 1.0) / rows.mean(np.exp(rows.offsets - highest))) - highest

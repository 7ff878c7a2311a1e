"""Estimates with their covariance: what every table, test, effect and curve is made from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from surestep._core import Array, Floats, InputError, Mask, quoted

# A sum has cancelled if this little is left of the size of its parts.
_CANCELLED = 1e-6
# A function has no error if more of its variance than this comes from values that have none.
_NEGLIGIBLE_SHARE = 0.1
_LEAST_EIGENVALUE, _ROUNDING = 1e-10, 1e-14


@dataclass(frozen=True)
class WaldTest:
    """The result of `Model.test` or `Model.test_equal_slopes`. It prints as one line."""

    hypothesis: str
    statistic: float
    """F, which is the chi-square over `count`."""
    count: int
    """The number of independent restrictions."""
    freedom: float
    """The denominator's degrees of freedom, which may be infinite."""
    p_value: float
    estimate: float | None = None
    """Of one restriction: its left side less its right."""
    std_error: float | None = None

    def __repr__(self) -> str:
        figures = f"F({self.count}, {self.freedom:.6g}) = {self.statistic:.4g}"
        figures += f", p = {self.p_value:.3g}"
        if self.estimate is not None:
            figures += f"; the difference is {self.estimate:.4g} (error {self.std_error:.3g})"
        return f"{self.hypothesis}: {figures}"


@dataclass(frozen=True)
class Estimate:
    """Values that are about normal around the truth.

    >>> pair = Estimate(np.array([3.0, 1.0]), np.diag([9.0, 16.0]), np.full(2, np.inf))
    >>> difference = pair.combine([[1, -1]])
    >>> difference.value, difference.std_error
    (array([2.]), array([5.]))
    """

    value: Floats
    """Arbitrary where it is not identified. `table` has NaN there."""
    covariance: Floats
    """Among the values in `joint`."""
    freedom: Floats
    """Of each value's Student's t: infinite for the normal, and NaN if it has no error."""
    joint: Array | None = None
    """The places of the values whose covariance is known, if not all."""
    variances: Floats | None = None
    """Of every value, if `joint` leaves some out."""
    drift: Floats | None = None
    """Columns along which the values can move without changing the fit."""
    is_wishart: bool = False
    """Whether each cell of the covariance has noise of its own, which a joint test must allow."""

    @property
    def is_identified(self) -> Mask:
        drift = np.zeros((len(self.value), 0)) if self.drift is None else self.drift
        return np.count_nonzero(drift, axis=1) == 0

    @property
    def std_error(self) -> Floats:
        variances = self.covariance.diagonal() if self.variances is None else self.variances
        has_error = self.is_identified & ~np.isnan(self.freedom)
        return np.where(has_error, np.sqrt(np.maximum(variances, 0.0)), np.nan)

    def table(self, level: float = 0.95) -> dict[str, Floats]:
        """The columns estimate, std_error, lower, upper and p_value. What is not known is NaN."""
        if not 0 < level < 1:
            raise InputError("level must be between 0 and 1, such as 0.95")
        value, error = np.where(self.is_identified, self.value, np.nan), self.std_error
        reach = special.stdtrit(self.freedom, (1 + level) / 2) * error
        with np.errstate(divide="ignore", invalid="ignore"):
            p_value = 2 * special.stdtr(self.freedom, -np.abs(value / error))
        columns = value, error, value - reach, value + reach, p_value
        names = "estimate", "std_error", "lower", "upper", "p_value"
        return dict(zip(names, columns, strict=True))

    def combine(self, jacobian: ArrayLike, value: Floats | None = None) -> "Estimate":
        """The delta method: a function's `value`, given its derivatives in a row for each output.

        Without a value the function is linear. An output has the degrees of freedom of its best
        input, less by Satterthwaite's rule as far as it is correlated with a worse one.
        """
        jacobian = np.atleast_2d(np.asarray(jacobian, float))
        joint = np.arange(len(self.value)) if self.joint is None else self.joint
        inside, freedom = jacobian[:, joint], self.freedom[joint]
        variances = np.maximum(self.covariance.diagonal(), np.finfo(float).tiny)
        shares, is_lost = inside**2 * variances, np.isnan(freedom)
        crossed, is_used = inside @ self.covariance, (inside != 0) & ~is_lost
        covariance = crossed @ inside.T
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            noise = np.where(is_used, 1 / freedom, np.nan)
            least = np.fmin.reduce(noise, axis=1, initial=1.0)
            squares = np.minimum(crossed / variances * crossed / covariance.diagonal()[:, None], 1)
            more = np.fmax.reduce(squares**2 * (noise - least[:, None]), axis=1, initial=0.0)
            combined = 1 / (least + more)
        combined[~jacobian.any(axis=1)] = np.inf
        combined[np.delete(jacobian, joint, axis=1).any(axis=1)] = np.nan
        combined[shares[:, is_lost].sum(axis=1) > _NEGLIGIBLE_SHARE * shares.sum(axis=1)] = np.nan
        combined[covariance.diagonal() < _ROUNDING * inside**2 @ self.covariance.diagonal()] = (
            np.nan
        )
        if (drift := self.drift) is not None:
            drift = uncancelled(jacobian @ drift, abs(jacobian) @ abs(drift))
        value = jacobian @ self.value if value is None else value
        return Estimate(value, covariance, combined, drift=drift, is_wishart=self.is_wishart)

    def test(self, hypothesis: str) -> WaldTest:
        """Wald's test that every value is 0, in which one that repeats others counts once.

        The p-value of a noisy covariance is from Hotelling's T^2 (Pustejovsky and Tipton, 2018).
        """
        errors = self.std_error
        if not self.is_identified.all():
            raise untestable(hypothesis, "it rests on terms that are not identified")
        if len(self.covariance) < len(errors) or np.isnan(errors).any() or not errors.any():
            why = "it rests on terms that have no standard error, or whose covariance was not kept"
            raise untestable(hypothesis, why)
        alone = (float(self.value[0]), float(errors[0])) if len(errors) == 1 else (None, None)
        errors = np.where(errors > 0, errors, np.inf)
        sizes, axes = np.linalg.eigh(self.covariance / np.outer(errors, errors))
        is_free = sizes > _LEAST_EIGENVALUE * sizes[-1]
        count = int(is_free.sum())
        statistic = float(np.mean((self.value / errors @ axes[:, is_free]) ** 2 / sizes[is_free]))
        freedom, p_value = np.inf, special.chdtrc(count, count * statistic)
        if noise := float(np.mean(1 / self.freedom)):
            if (freedom := 1 / noise - (count - 1) * self.is_wishart) <= 0:
                raise untestable(hypothesis, "the clusters are too few for so many terms")
            p_value = special.fdtrc(count, freedom, statistic * freedom * noise)
        return WaldTest(hypothesis, statistic, count, freedom, float(p_value), *alone)


def untestable(hypothesis: str, why: str) -> InputError:
    return InputError(f"cannot test {quoted(hypothesis)}: {why}")


def uncancelled(sums: Floats, sizes: Floats) -> Floats:
    """The sums, with 0 for each that is only the rounding of parts of that total size."""
    return np.where(np.abs(sums) > _CANCELLED * sizes, sums, 0.0)

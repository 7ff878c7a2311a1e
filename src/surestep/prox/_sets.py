"""Convex sets. The prox of a set is the projection onto it, whatever the step."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from surestep._core import Array, Checked, Value, check_number
from surestep._rules.arithmetic import at_least, clamp
from surestep._rules.clipping import clip_factor
from surestep.prox._protocol import check_shape, number_or_array

# A point this near, for its size, is in the set but for rounding.
_ROUNDING = 1e-9


class _Set(Checked, ABC):
    @abstractmethod
    def __call__(self, x: Array, step: float = 1.0) -> Array: ...

    def value(self, x: Array) -> float:
        inside = np.linalg.norm(self(x) - x) <= _ROUNDING * np.linalg.norm(x)
        return 0.0 if inside else np.inf


@dataclass(eq=False)
class Box(_Set):
    """lower <= x <= upper. Each side is a number or an array, and may be infinite.

    >>> Box(0, [1, 5])(np.array([-2.0, 7.0]))
    array([0., 5.])
    """

    lower: Value = -np.inf
    upper: Value = np.inf
    separable = True

    def __post_init__(self) -> None:
        self.lower = number_or_array("lower", self.lower)
        self.upper = number_or_array("upper", self.upper)
        try:
            crossed = self.lower > self.upper
        except ValueError:
            shapes = f"{np.shape(self.lower)} and {np.shape(self.upper)}"
            raise ValueError(f"lower and upper have different shapes, {shapes}.") from None
        if np.any(crossed | (self.lower == np.inf) | (self.upper == -np.inf)):
            raise ValueError(f"The box is empty: lower is {self.lower} and upper is {self.upper}.")

    def __call__(self, x: Array, step: float = 1.0) -> Array:
        check_shape("lower", self.lower, x)
        check_shape("upper", self.upper, x)
        return clamp(x, self.lower, self.upper)


class NonNegative(Box):
    """x >= 0."""

    def __init__(self) -> None:
        super().__init__(lower=0.0)


@dataclass(eq=False)
class L2Ball(_Set):
    """|x| <= radius, in the Euclidean norm."""

    radius: float = 1.0

    def __call__(self, x: Array, step: float = 1.0) -> Array:
        return x * clip_factor((x * x).sum() ** 0.5, self.radius)


@dataclass(eq=False)
class L1Ball(_Set):
    """sum(|x|) <= radius."""

    radius: float = 1.0

    def __call__(self, x: Array, step: float = 1.0) -> Array:
        sizes = abs(x).ravel()
        if sizes.sum() <= self.radius:
            return x
        return np.sign(x) * Simplex(self.radius)(sizes).reshape(x.shape)


@dataclass(eq=False)
class Simplex(_Set):
    """x >= 0 and sum(x) = total, along the last axis: each row of a matrix is its own simplex.

    >>> Simplex()(np.array([1.0, 0.5, -1.0]))
    array([0.75, 0.25, 0.  ])
    """

    total: float = 1.0

    def __call__(self, x: Array, step: float = 1.0) -> Array:
        # Measured from the largest entry, so that a huge one does not round the total away.
        x = x - x.max(axis=-1, keepdims=True)
        tallest_sums = np.cumsum(np.sort(x)[..., ::-1], axis=-1)
        levels = (tallest_sums - self.total) / np.arange(1, x.shape[-1] + 1)
        return at_least(x - levels.max(axis=-1, keepdims=True), 0.0)


@dataclass(eq=False)
class Hyperplane(_Set):
    """<normal, x> = offset."""

    normal: Value
    offset: float = 0.0

    def __post_init__(self) -> None:
        check_number("offset", self.offset, lowest=-np.inf)
        self.normal = number_or_array("normal", self.normal)
        self._squared_norm = np.vdot(self.normal, self.normal)
        check_number("The normal's squared length", float(self._squared_norm), strict=True)

    def __call__(self, x: Array, step: float = 1.0) -> Array:
        return x - self._excess(x) / self._squared_norm * self.normal

    def _excess(self, x: Array) -> float:
        if np.shape(self.normal) != x.shape:
            raise ValueError(f"The normal has shape {np.shape(self.normal)}, but x has {x.shape}.")
        return np.vdot(self.normal, x) - self.offset


class Halfspace(Hyperplane):
    """<normal, x> <= offset."""

    def _excess(self, x: Array) -> float:
        return at_least(super()._excess(x), 0.0)


@dataclass(eq=False)
class Consensus(_Set):
    """All rows of x are equal: one copy of the variable for each agent."""

    def __call__(self, x: Array, step: float = 1.0) -> Array:
        return np.broadcast_to(x.mean(axis=0), x.shape).copy()

"""Penalties."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from surestep._core import Array, Value, check_number
from surestep._rules.arithmetic import soft_threshold
from surestep._rules.clipping import clip_factor
from surestep._rules.shrinkage import elastic_net, shrink
from surestep.prox._protocol import check_shape, strength

_GROUPS = "groups (a label for each coordinate, such as [0, 0, 1], not lists of indices)"


@dataclass(eq=False)
class ElasticNet:
    """sum(alpha * (l1_ratio * |x| + (1 - l1_ratio) * x^2 / 2)). `alpha` may be an array.

    >>> ElasticNet(2.0, l1_ratio=0.5)(np.array([5.0, 0.5]), step=1.0)
    array([2., 0.])
    """

    alpha: Value
    l1_ratio: float = 0.5
    separable = True

    def __post_init__(self) -> None:
        check_number("l1_ratio", self.l1_ratio, highest=1)
        self.alpha = strength(self.alpha)

    def __call__(self, x: Array, step: float) -> Array:
        check_shape("alpha", self.alpha, x)
        amount = step * self.alpha
        if self.l1_ratio == 1:
            return soft_threshold(x, amount)
        return shrink(x, amount * self.l1_ratio, amount * (1 - self.l1_ratio), -np.inf, np.inf)

    def value(self, x: Array) -> float:
        return float(np.sum(self.alpha * elastic_net(x, self.l1_ratio, 1 - self.l1_ratio)))


class L1(ElasticNet):
    """sum(alpha * |x|). An array `alpha` weights each coordinate.

    >>> L1([1.0, 0.0])(np.array([3.0, 3.0]), step=0.5)
    array([2.5, 3. ])
    """

    def __init__(self, alpha: ArrayLike) -> None:
        super().__init__(alpha, l1_ratio=1.0)


class L2(ElasticNet):
    """sum(alpha * x^2) / 2, the ridge penalty. For the norm itself, use `GroupLasso(alpha, 0)`."""

    def __init__(self, alpha: ArrayLike) -> None:
        super().__init__(alpha, l1_ratio=0.0)


@dataclass(eq=False)
class GroupLasso:
    """alpha * the sum of the groups' Euclidean norms.

    `groups` labels each coordinate, and broadcasts against x. By default each row is a group.

    >>> GroupLasso(1.0, groups=["a", "a", "b"])(np.array([3.0, 4.0, 0.5]), step=1.0)
    array([2.4, 3.2, 0. ])
    """

    alpha: float
    groups: ArrayLike | None = None

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)
        if self.groups is not None:
            try:
                codes = np.unique(np.ravel(self.groups), return_inverse=True)[1]
            except (TypeError, ValueError):
                raise ValueError(f"{_GROUPS} must be an array; got {self.groups!r}.") from None
            self.groups = codes.reshape(np.shape(self.groups))

    def __call__(self, x: Array, step: float) -> Array:
        codes, norms = self._norms(x)
        return x * (1 - clip_factor(norms, step * self.alpha))[codes]

    def value(self, x: Array) -> float:
        return float(self.alpha * self._norms(x)[1].sum())

    def _norms(self, x: Array) -> tuple[Array, Array]:
        rows = np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1))
        groups = rows if self.groups is None else self.groups
        check_shape(_GROUPS, groups, x)
        codes = np.broadcast_to(groups, x.shape)
        return codes, np.sqrt(np.bincount(codes.ravel(), x.ravel() ** 2))


@dataclass(eq=False)
class NuclearNorm:
    """alpha * the sum of a matrix's singular values."""

    alpha: float

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)

    def __call__(self, x: Array, step: float) -> Array:
        if x.ndim != 2:
            raise ValueError(f"NuclearNorm needs a matrix, but x has shape {x.shape}.")
        left, values, right = np.linalg.svd(x, full_matrices=False)
        return left * soft_threshold(values, step * self.alpha) @ right

    def value(self, x: Array) -> float:
        return float(self.alpha * np.linalg.norm(x, "nuc"))

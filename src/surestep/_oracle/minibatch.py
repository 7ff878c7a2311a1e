"""Turning data and a loss into an oracle."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from surestep._core import Array, check_choice, check_count, check_number
from surestep._losses import LOSSES, check_targets, make_loss
from surestep._losses.multinomial import Multinomial
from surestep._losses.protocol import Loss
from surestep.methods._workers import Oracle

BatchLoss = Callable[..., tuple[float, Array]]


def minibatch(
    loss: str | BatchLoss,
    *arrays: Any,
    batch_size: int = 32,
    lower_bounds: ArrayLike | None = None,
    optimum: ArrayLike | None = None,
    quantile: float = 0.5,
    epsilon: float = 0.1,
    power: float = 1.5,
) -> Oracle:
    """Return an oracle that draws `batch_size` rows with replacement, or all if there are no more.

    Parameters
    ----------
    loss : function or str
        `loss(x, *batches)` returns the batch's mean loss and its gradient. Or name a loss of the
        linear estimators, with its `quantile`, `epsilon` or `power`: the arrays are then a dense or
        sparse matrix and its targets, with labels -1 and +1, and there is no intercept. For
        "multinomial" the labels count from 0, and x has a column for each class.
    arrays
        The data, with a row for each sample.
    lower_bounds : array, optional
        A lower bound on each row's loss. The batch's mean of them is the oracle's third value.
    optimum : array, optional
        The solution. The batch's loss there is the third value, as `SPSStar` and `IMASPS` need.

    Examples
    --------
    >>> import surestep
    >>> oracle = minibatch("absolute_error", np.ones((5, 1)), [1, 2, 3, 4, 1000], batch_size=2)
    >>> surestep.minimize(oracle, [0.0], steps=3000).x.round()
    array([3.])
    """
    check_count("batch_size", batch_size)
    data = [array.tocsr() if hasattr(array, "tocsr") else np.asarray(array) for array in arrays]
    bounds = None if lower_bounds is None else np.asarray(lower_bounds, float)
    lengths = [array.shape[:1] for array in (*data, bounds) if array is not None]
    if not data or len(set(lengths)) > 1 or lengths[0] in ((), (0,)):
        raise ValueError(f"The arrays need the same, nonzero number of rows; got {lengths}.")
    if bounds is not None and optimum is not None:
        raise ValueError("Pass lower_bounds or optimum, not both.")
    batch_loss = loss if callable(loss) else _linear_loss(loss, data, quantile, epsilon, power)
    solution = None if optimum is None else np.array(optimum, float)
    return _Minibatch(batch_loss, data, batch_size, bounds, solution)


@dataclass
class _Minibatch:
    loss: BatchLoss
    data: list[Any]
    batch_size: int
    bounds: Array | None
    optimum: Array | None

    def __call__(self, x: Array, rng: np.random.Generator) -> tuple[Any, ...]:
        n, size = self.data[0].shape[0], self.batch_size
        rows = rng.integers(n, size=size) if size < n else np.arange(n)
        batch = [array[rows] for array in self.data]
        if self.optimum is not None:
            return *self.loss(x, *batch), self.loss(self.optimum.copy(), *batch)[0]
        if self.bounds is not None:
            return *self.loss(x, *batch), self.bounds[rows].mean()
        return self.loss(x, *batch)


def _linear_batch(loss: Loss, x: Array, rows: Any, targets: Array) -> tuple[float, Array]:
    if x.shape != rows.shape[1:] + targets.shape[1:]:
        classes = f" and there are {targets.shape[1]} classes" if targets.ndim > 1 else ""
        raise ValueError(
            f"x has shape {x.shape}, but the matrix has {rows.shape[1]} columns{classes}."
        )
    predictions = rows @ x
    slopes = loss.slope(predictions, targets)
    return loss.value(predictions, targets).mean(), (slopes.T @ rows).T / len(targets)


def _linear_loss(
    name: str, data: list[Any], quantile: float, epsilon: float, power: float
) -> BatchLoss:
    check_number("quantile", quantile, highest=1)
    check_number("epsilon", epsilon)
    check_number("power", power, 1, 2)
    check_choice("loss", name, LOSSES)
    if [array.ndim for array in data] != [2, 1]:
        raise ValueError(f"The loss {name!r} takes a matrix and a vector of targets.")
    loss = make_loss(name, quantile=quantile, epsilon=epsilon, power=power)
    if name == Multinomial.name:
        if not np.isin(data[1], np.arange(len(data[1]))).all():
            raise ValueError(f"The loss {name!r} needs labels of 0, 1, 2 and so on.")
        data[1] = data[1][:, None] == np.arange(data[1].max() + 1)
    elif loss.classifies and not np.isin(data[1], (-1, 1)).all():
        raise ValueError(f"The loss {name!r} needs labels of -1 and +1.")
    data[1] = data[1].astype(float)
    check_targets(loss, data[1])
    return partial(_linear_batch, loss)

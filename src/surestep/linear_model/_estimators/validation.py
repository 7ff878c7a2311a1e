"""Checks of the estimators' bounds and inputs that scikit-learn has no public function for."""

from numbers import Real
from typing import Any

import joblib
import numpy as np
from sklearn.utils import check_array

from surestep._core import Array, Ranks

# Sums of larger weights may overflow, and a smaller share of the largest may underflow.
_HEAVIEST, _LEAST_SHARE = 1e290, 1e-250


def check_bounds(bounds: Any, positive: bool, names: list[Any]) -> tuple[Array, Array]:
    """Return each named column's lower and upper bound."""
    wanted = f"bounds must be a tuple (lower, upper), each None, a number or {len(names)} numbers"
    sides = (None, None) if bounds is None else bounds
    if hasattr(sides, "keys") or not np.iterable(sides):
        raise ValueError(f"{wanted}.")
    sides = [_in_order(side, names) for side in sides]
    try:
        lower, upper = (
            np.broadcast_to(np.asarray(default if side is None else side, np.float64), len(names))
            for side, default in zip(sides, (-np.inf, np.inf), strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(f"{wanted}.") from None
    # For two columns, only the types tell this form from SciPy's pair for each column.
    if np.shape(sides[0]) == np.shape(sides[1]) == (2,) and (
        not isinstance(bounds, tuple) or isinstance(sides[0], tuple)
    ):
        raise ValueError(f"{wanted} in a list, as in ([0, 2], [1, 3]); not a pair for each column.")
    lower = np.maximum(lower, 0.0) if positive else lower
    empty = np.flatnonzero(~((lower <= upper) & (lower < np.inf) & (upper > -np.inf)))
    if empty.size:
        j = empty[0]
        raise ValueError(f"bounds leave no value for column {j}: [{lower[j]}, {upper[j]}].")
    return lower, upper


def _in_order(side: Any, names: list[Any]) -> Any:
    """Put a Series or dict in the columns' order. Labels that only count from 0 are positions."""
    if not hasattr(side, "keys"):
        return side
    labels = list(side.keys())
    if labels == list(range(len(names))):
        names = labels
    if len(labels) != len(names) or set(labels) != set(names):
        raise ValueError(f"bounds are labelled {labels}, but the columns of X are {names}.")
    return [side[name] for name in names]


def check_offset(offset: Any, n_rows: int, n_outputs: int) -> Array:
    """Return a finite offset for each row, in one column for all outputs or in one for each."""
    if isinstance(offset, Real):
        offset = np.full(n_rows, offset)
    offset = check_array(
        offset, ensure_2d=False, dtype=np.float64, ensure_min_samples=0, ensure_all_finite=False
    )
    if offset.shape not in ((n_rows,), (n_rows, 1), (n_rows, n_outputs)):
        several = f" or {(n_rows, n_outputs)}" if n_outputs > 1 else ""
        raise ValueError(f"offset has shape {offset.shape}, but must have {(n_rows,)}{several}.")
    if not np.isfinite(offset).all():
        place = tuple(np.argwhere(~np.isfinite(offset))[0])
        raise ValueError(
            f"offset must be finite, but row {place[0]} (counting from 0) has {offset[place]}. "
            "A row with no exposure says nothing, and can be left out."
        )
    return offset if offset.ndim == 2 else offset[:, None]


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return one finite, nonnegative weight for each row."""
    if sample_weight is None:
        return np.ones(n_rows)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=bool(n_rows),
        ensure_min_samples=0,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    return summable(weights)


def summable(weights: Array) -> Array:
    """Refuse weights whose sum may overflow, and zero those that vanish beside it."""
    heaviest = weights.max(initial=0.0)
    if heaviest > _HEAVIEST:
        raise ValueError(
            f"Weights above {_HEAVIEST:g} overflow. Divide all by the largest: only ratios matter."
        )
    return np.where(weights < _LEAST_SHARE * heaviest, 0.0, weights)


def check_agreement(facts: dict[str, Any], ranks: Ranks) -> None:
    """Refuse ranks that pose different problems, whose sums would mean nothing."""
    first, *others = ranks.gather({name: joblib.hash(fact) for name, fact in facts.items()})
    for index, other in enumerate(others, start=1):
        if differences := [name for name in first if other.get(name) != first[name]]:
            raise ValueError(f"Ranks 0 and {index} differ in {', '.join(differences)}.")

"""Checks of the estimators' parameters and inputs that scikit-learn has no public function for."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from surestep.linear_model.kernels.rows import Array


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def check_number(name: str, value: Any, highest: float = np.inf, word: str | None = None) -> None:
    """Require a finite number from zero to `highest`, or the word."""
    if isinstance(value, str) and value == word:
        return
    if not (isinstance(value, Real) and 0 <= float(value) <= highest and np.isfinite(float(value))):
        span = "of at least 0" if np.isinf(highest) else f"from 0 to {highest:g}"
        alternative = f" or {word!r}" if word else ""
        raise ValueError(f"{name} must be a number {span}{alternative}; got {value!r}.")


def check_count(name: str, value: Any) -> None:
    if not (isinstance(value, Integral) and int(value) >= 1):
        raise ValueError(f"{name} must be a whole number of at least 1; got {value!r}.")


def check_bounds(bounds: Any, positive: bool, n_features: int) -> tuple[Array, Array]:
    """Return each coefficient's lower and upper bound."""
    try:
        given_lower, given_upper = (None, None) if bounds is None else bounds
        lower, upper = (
            np.broadcast_to(np.asarray(default if side is None else side, np.float64), n_features)
            for side, default in ((given_lower, -np.inf), (given_upper, np.inf))
        )
    except (TypeError, ValueError):
        raise ValueError(
            f"bounds must be a pair (lower, upper), each None, a number or {n_features} numbers."
        ) from None
    lower = np.maximum(lower, 0.0) if positive else lower
    empty = np.flatnonzero(~((lower <= upper) & (lower < np.inf) & (upper > -np.inf)))
    if empty.size:
        j = empty[0]
        raise ValueError(f"bounds leave no value for column {j}: [{lower[j]}, {upper[j]}].")
    return lower, upper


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
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    return weights


def canonical(X: Any, kept: Array) -> tuple[Any, bool]:
    """Return the kept rows in a layout that the kernels read, and whether that is a new copy."""
    result = X if kept.all() else X[kept]
    if not sparse.issparse(X):
        result = np.ascontiguousarray(result)
    elif not result.has_canonical_format:
        result = result.copy() if result is X else result
        result.sum_duplicates()
    return result, not sparse.issparse(X) and not np.may_share_memory(result, X)

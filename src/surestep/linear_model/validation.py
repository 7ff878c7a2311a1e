"""Checks of the estimators' bounds and inputs that scikit-learn has no public function for."""

from numbers import Real
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from surestep.linear_model.kernels.rows import Array
from surestep.ranks import Ranks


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
        ensure_non_negative=bool(n_rows),
        ensure_min_samples=0,
        input_name="sample_weight",
    )
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    return weights


def check_agreement(facts: dict[str, Any], ranks: Ranks) -> None:
    """Refuse ranks that pose different problems, whose sums would mean nothing."""
    first, *others = ranks.gather({name: joblib.hash(fact) for name, fact in facts.items()})
    for index, other in enumerate(others, start=1):
        if differences := [name for name in first if other.get(name) != first[name]]:
            raise ValueError(f"Ranks 0 and {index} differ in {', '.join(differences)}.")


def canonical(X: Any, kept: Array) -> tuple[Any, bool]:
    """Return the kept rows in a layout that the kernels read, and whether that is a new copy."""
    result = X if kept.all() else X[kept]
    if not sparse.issparse(X):
        result = np.ascontiguousarray(result)
    elif not result.has_canonical_format:
        result = result.copy() if result is X else result
        result.sum_duplicates()
    return result, not sparse.issparse(X) and not np.may_share_memory(result, X)

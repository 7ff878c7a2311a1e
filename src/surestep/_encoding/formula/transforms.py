"""The functions that a formula may call. Nothing else has a name there."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictBool

from surestep._core import Floats
from surestep._encoding.features import Number

MOST_BASIS_TERMS = 100

_Numbers = Annotated[list[Number], Field(max_length=4 * MOST_BASIS_TERMS)]
State = dict[str, StrictBool | Number | _Numbers | list[_Numbers] | None]
"""What a transform has learned from the fitted rows, such as its knots."""

ELEMENTWISE: dict[str, np.ufunc] = {
    "I": np.positive,
    **{
        name: getattr(np, name)
        for name in (
            *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "square", "abs", "sign"),
            *("sin", "cos", "tanh", "arcsinh", "floor", "ceil", "minimum", "maximum"),
        )
    },
}

_SPLINE = ("df", "knots", "lower_bound", "upper_bound")
LEARNED = {
    "center": (),
    "scale": (),
    "poly": ("degree", "raw"),
    "bs": (*_SPLINE[:2], "degree", "include_intercept", *_SPLINE[2:]),
    "cr": (*_SPLINE, "constraints"),
    "cc": (*_SPLINE, "constraints"),
}
"""formulaic's transforms that learn from the fitted rows, with their options in order."""

BASES = ("poly", "bs", "cr", "cc")


def learn(name: str, values: Floats, options: dict[str, Any]) -> State:
    state: dict[str, Any] = {}
    _call(name, values, options, state)
    # A polynomial's recurrence is a dict by degree, which an array can stand in for.
    arrays = {
        key: np.array([each[k] for k in sorted(each)] if isinstance(each, dict) else each)
        for key, each in state.items()
    }
    if not all(np.isfinite(each).all() for each in arrays.values() if each.dtype == float):
        raise ValueError("the column's values are too large for it")
    return {key: each.tolist() for key, each in arrays.items()}


def apply(name: str, values: Floats, options: dict[str, Any], state: State) -> Floats:
    """A value for each row, or for one of the `BASES` a row of them."""
    arrays = {key: np.array(each) for key, each in state.items() if isinstance(each, list)}
    result = _call(name, values, options, state | arrays)
    return np.column_stack(list(result.values())) if isinstance(result, dict) else result


def _call(name: str, values: Floats, options: dict[str, Any], state: dict[str, Any]) -> Any:
    from formulaic.transforms import TRANSFORMS  # It brings pandas, which takes half a second.

    transform: Any = TRANSFORMS[name]
    beyond = {"extrapolation": "extend"} if name == "bs" else {}  # As in R.
    result = transform(values, **options, **beyond, _state=state)
    return getattr(result, "__wrapped__", result)

"""Dates and durations as numbers, always in the unit that a model was fitted on."""

from typing import Any

import numpy as np
from scipy import sparse

from surestep._core import Array

# What a missing time, NaT, becomes as a float.
_NOT_A_TIME = -(2.0**63)
_UNEVEN = {"Y", "M"}


def time_units(given: Any) -> dict[int, str]:
    """Return the unit, such as "us", of each column that holds times, by its position."""
    if sparse.issparse(given) or given is None:
        return {}
    if hasattr(given, "columns") and hasattr(given, "dtypes"):
        # A frame of nothing but times is converted in the finest of their units.
        dtypes = list(given.dtypes)
        if all(map(_unit, dtypes)) and _unit(common := np.asarray(given.head(0)).dtype):
            dtypes = [common] * len(dtypes)
    else:
        array = given if hasattr(given, "dtype") else np.asarray(given)
        dtypes = [array.dtype] * (array.shape[1] if len(array.shape) == 2 else 1)
    units = {dtype: _unit(dtype) for dtype in set(dtypes)}
    return {j: units[dtype] for j, dtype in enumerate(dtypes) if units[dtype]}


def _unit(dtype: Any) -> str:
    if isinstance(dtype, np.dtype):
        unit, count = np.datetime_data(dtype) if dtype.kind in "mM" else ("", 1)
        return f"{count}{unit}" if count > 1 else unit
    # The types of Polars, and those of pandas that have a time zone or come from Arrow.
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    days = "D" if str(dtype) in ("Date", "date32[day]") else ""
    return getattr(dtype, "time_unit", getattr(dtype, "unit", days))


def in_units(name: str, given: Any, converted: Any, fitted: dict[int, str]) -> Any:
    """Return the floats that an input was converted to, with its times in the fitted units."""
    if converted is given or sparse.issparse(converted):
        return converted
    if (missing := converted == _NOT_A_TIME).any():
        raise ValueError(
            f"Input {name} contains NaT, a missing time, at {np.argwhere(missing)[0]}."
        )
    changed = {j: unit for j, unit in time_units(given).items() if fitted.get(j, unit) != unit}
    if not changed:
        return converted
    result: Array = converted.astype(np.float64)
    for j, unit in changed.items():
        if {unit[-1], fitted[j][-1]} & _UNEVEN:
            raise ValueError(
                f"Input {name} has times in the unit {unit!r}, but the model was fitted on "
                f"{fitted[j]!r}. Months and years vary in length, so convert the times yourself."
            )
        result.reshape(len(result), -1)[:, j] *= np.array(1, f"m8[{unit}]") / np.array(
            1, f"m8[{fitted[j]}]"
        )
    return result

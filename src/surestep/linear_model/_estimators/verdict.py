"""Why the fits stopped, in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surestep._core import listed
from surestep.linear_model._monitor import Monitor, worst_of


def explain(monitors: Sequence[Monitor], names: Sequence[Any], classifies: bool) -> tuple[str, str]:
    """Return the worst fit's status, and a message that names the columns at fault."""
    monitor, culprits = worst_of(monitors)
    shown = listed([str(names[j]) for j in culprits])
    shown = shown if isinstance(names[0], str) else shown.replace("'", "")
    columns = f"column{'s' * (len(culprits) > 1)} {shown}" if culprits else "the columns"
    return monitor.status, _message(monitor, columns, classifies)


def _message(monitor: Monitor, columns: str, classifies: bool) -> str:
    distance = "its distance from the optimum is unknown"
    if np.isfinite(monitor.gap):
        distance = f"the objective is within {monitor.gap:.1e} of the optimum"
    if monitor.fault == "separated" and not classifies:
        return (
            f"Not converged: there is no optimum, because rows whose targets are all zero are set "
            f"apart by {columns}. Their means could shrink without end, so the size of those "
            "coefficients means nothing. Add a penalty with alpha, or drop or merge them."
        )
    if monitor.fault == "separated":
        return (
            f"Not converged: there is no optimum, because the classes are separated by {columns}, "
            "wholly or on some rows. The coefficients could grow without end, so their size means "
            "nothing. Add a penalty with alpha, or drop or merge what separates the classes."
        )
    if monitor.converged:
        return f"Converged: {distance}, by the duality gap."
    if monitor.fault == "rounded":
        return (
            f"Not converged: rounding in the model's predictions moves the objective by "
            f"{monitor.lost:.1e}, most of all through {columns}. Centre columns that are far from "
            "zero, or drop any that nearly repeat others."
        )
    if monitor.fault == "unproved":
        return (
            f"Not converged: rounding hides how the fit depends on {columns}, and {distance}. "
            "Drop columns that nearly repeat others, centre a column before taking its powers, or "
            "raise alpha."
        )
    if monitor.exhausted:
        return (
            f"Not converged after max_iter={monitor.max_iter}: {distance}. Raise max_iter or tol, "
            "add a penalty if columns are nearly collinear, or remove cells of absurd size."
        )
    return (
        f"Not converged: the objective stopped improving, and {distance}. The paper's solvers "
        "reach only a neighbourhood of the optimum; the default solver goes all the way."
    )

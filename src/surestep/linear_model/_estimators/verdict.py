"""Why the fits stopped, in words."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from surestep._core import listed
from surestep.linear_model._solvers.monitor import Monitor


def verdict(
    monitors: Sequence[Monitor], names: Sequence[Any], classifies: bool
) -> tuple[str, str, list[int]]:
    """Return the worst fit's status, a message, and the columns at fault in all fits like it."""
    worst = max(monitors, key=lambda m: (m.fault == "separated", not m.converged, m.gap))
    alike = (monitor for monitor in monitors if worst.fault and monitor.fault == worst.fault)
    culprits = list(dict.fromkeys(j for monitor in alike for j in monitor.culprits))
    shown = listed([str(names[j]) for j in culprits])
    shown = shown if isinstance(names[0], str) else shown.replace("'", "")
    columns = f"column{'s' * (len(culprits) > 1)} {shown}"
    return *_explain(worst, columns if culprits else "the columns", classifies), culprits


def _explain(monitor: Monitor, columns: str, classifies: bool) -> tuple[str, str]:
    distance = "its distance from the optimum is unknown"
    if np.isfinite(monitor.gap):
        distance = f"the objective is within {monitor.gap:.1e} of the optimum"
    if monitor.fault == "separated" and not classifies:
        return "separated", (
            f"Not converged: there is no optimum, because rows whose targets are all zero are set "
            f"apart by {columns}. Their means could shrink without end, so the size of those "
            "coefficients means nothing. Add a penalty with alpha, or drop or merge them."
        )
    if monitor.fault == "separated":
        return "separated", (
            f"Not converged: there is no optimum, because the classes are separated by {columns}, "
            "wholly or on some rows. The coefficients could grow without end, so their size means "
            "nothing. Add a penalty with alpha, or drop or merge what separates the classes."
        )
    if monitor.converged:
        return "converged", f"Converged: {distance}, by the duality gap."
    if monitor.fault == "rounded":
        return "imprecise", (
            f"Not converged: rounding in the model's predictions moves the objective by "
            f"{monitor.lost:.1e}, most of all through {columns}. Centre columns that are far from "
            "zero, or drop any that nearly repeat others."
        )
    if monitor.fault == "unproved":
        return "imprecise", (
            f"Not converged: rounding hides how the fit depends on {columns}, and {distance}. "
            "Drop columns that nearly repeat others, centre a column before taking its powers, or "
            "raise alpha."
        )
    if monitor.exhausted:
        return "max_iter", (
            f"Not converged after max_iter={monitor.max_iter}: {distance}. Raise max_iter or tol, "
            "add a penalty if columns are nearly collinear, or remove cells of absurd size."
        )
    return "stalled", (
        f"Not converged: the objective stopped improving, and {distance}. The paper's solvers "
        "reach only a neighbourhood of the optimum; the default solver goes all the way."
    )

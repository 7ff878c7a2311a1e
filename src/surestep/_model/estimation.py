"""From a design's rows to finite estimates, also where the loss alone has no optimum."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Floats, Message, Option, listed
from surestep._formulas import Design
from surestep._losses import LOSSES
from surestep._passes import Chunks, Rows
from surestep.linear_model._absorbed import informative_rows, separated_rows, without_exact_groups
from surestep.linear_model._fit import solve
from surestep.linear_model._task import Callback, Solution, Task

# The penalty for separated classes is a normal prior of this spread on a term's typical effect on
# the log-odds: the scale of Gelman, Jakulin, Pittau and Su's "weakly informative" prior (2008).
_PRIOR_SPREAD = 2.5


class Estimation(NamedTuple):
    rows: Chunks[Rows]
    """Those that were fitted."""
    n_rows: int
    solution: Solution
    notes: list[str]
    why_penalty: Message | None = None
    is_separated: bool = False
    """Whether the penalty was added because the fit had no optimum."""


def estimate(
    rows: Chunks[Rows], task: Task, design: Design, may_penalize: bool, callback: Callback | None
) -> Estimation:
    """Leave out rows whose means would go to 0, and penalize classes that are separated."""
    rows, notes = informative_rows(rows, task) if task.n_levels else (rows, [])
    n_rows, has_chances = count(rows), task.loss in ("log_loss", "multinomial")
    may_penalize = may_penalize and has_chances and not task.n_levels and task.solver == "auto"
    if may_penalize and task.n_terms >= n_rows:
        solution = _weakly_penalized(rows, n_rows, task, design, callback)
        why = _why_penalty("there are as many terms as rows")
        return Estimation(rows, n_rows, solution, notes, why)

    solution = solve(rows, task, callback)
    if solution.status == "separated" and may_penalize:
        named = listed([design.terms[j] for j in solution.at_fault]) or "the terms"
        why = _why_penalty(f"the classes are separated by {named}")
        penalized = _weakly_penalized(rows, n_rows, task, design, callback)
        notes.append(Message("Added a penalty, ", why, "."))
        return Estimation(rows, n_rows, penalized, notes, why, is_separated=True)
    while solution.status == "separated" and (LOSSES[task.loss].log_link or task.n_levels):
        rest, more = separated_rows(rows, solution)
        rest, further = without_exact_groups(rest, task) if task.n_levels else (rest, [])
        if not 0 < (n_left := count(rest)) < n_rows:
            break
        rows, n_rows, notes = rest, n_left, [*notes, *more, *further]
        solution = solve(rows, task, callback, solution if task.n_levels else None)
    chosen = Message("chosen by cross-validation") if task.alpha == "cv" else None
    return Estimation(rows, n_rows, solution, notes, chosen)


def _weakly_penalized(
    rows: Chunks[Rows], n_rows: int, task: Task, design: Design, callback: Callback | None
) -> Solution:
    """A ridge that no column's unit affects. A sparse column's scale is its entries' own size."""
    shares = rows.summarize(lambda chunk: np.ravel((chunk.matrix != 0).sum(axis=0))) / n_rows
    scales = np.array(design.deviations) / np.sqrt(np.maximum(shares, 1 / n_rows))
    factors = 1 / np.where(scales > 0, scales, 1.0)
    task = task._replace(alpha=1 / (n_rows * _PRIOR_SPREAD**2))
    solution = solve(rows.map(lambda chunk: _scaled(chunk, factors)), task, callback)
    estimates = solution.estimates * np.r_[1.0, factors]
    return solution._replace(estimates=estimates - estimates[0] if task.is_joint else estimates)


def _scaled(rows: Rows, factors: Floats) -> Rows:
    is_sparse = sparse.issparse(rows.matrix)
    return rows._replace(
        matrix=rows.matrix @ sparse.diags(factors) if is_sparse else rows.matrix * factors
    )


def _why_penalty(cause: str) -> Message:
    return Message(
        f"on standardized terms, since {cause} and there is no optimum without one (",
        Option("alpha", 0),
        " removes it)",
    )


def count(rows: Chunks[Rows]) -> int:
    return rows.summarize(lambda chunk: chunk.size)

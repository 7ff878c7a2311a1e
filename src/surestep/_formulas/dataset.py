"""From a request and a source to a design, and the rows to fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from surestep._core import Array, InputError, Option, counted, quoted
from surestep._formulas.design import Design, cut
from surestep._formulas.factors import Factor
from surestep._formulas.findings import Reader
from surestep._formulas.learning import Learning
from surestep._formulas.levels import repeated
from surestep._formulas.plan import Plan
from surestep._formulas.request import Request
from surestep._formulas.rows import split, usable_rows
from surestep._formulas.tallies import Moments
from surestep._losses.binomial import Trials
from surestep._losses.protocol import Loss
from surestep._losses.tweedie import LogLink
from surestep._passes import Chunks, Rows
from surestep._tables import Frame, Source


class Dataset(NamedTuple):
    design: Design
    training: Chunks[Rows]
    held_out: Chunks[Rows] | None
    notes: list[str]
    warnings: list[str]
    """On the rows that were left out."""
    n_clusters: tuple[int, ...]
    n_rows: int
    """Those to fit."""


def prepare(
    request: Request,
    source: Source,
    classify: bool | None = None,
    loss: Loss | None = None,
    holdout: float = 0.0,
    seed: int = 0,
) -> Dataset:
    """With `classify` None, the target's values decide. Held-out rows teach the terms nothing."""
    if request.roles.exposure and not (loss and loss.log_link):
        needs = " needs a loss with a log link, such as "
        raise InputError(Option("exposure"), needs, Option("loss", "poisson"))
    plan = Plan(request, source, classify)
    usable, count, warnings = usable_rows(plan.table, plan.complete, plan.positive)
    learning = Learning(plan, usable, source.is_libsvm)
    target, sizes = learning.target(usable, loss is not None and loss.logit_link)

    def strata(frame: Frame) -> Array | int:
        return target.codes(Reader(frame, memory)) if target.levels else 0

    memory, fitted, others = learning.memory, usable, None
    if holdout:
        fitted, others = split(usable, strata, sizes or [count], holdout, seed)
    # Rows that were sifted or split are worth keeping, for the several passes of learning.
    studied = fitted if fitted is plan.table.chunks else fitted.kept(spill=False)
    design = learning.design(target, studied, isinstance(loss, LogLink))
    terms = ["Intercept", *design.terms] if design.has_intercept else design.terms
    if (term := repeated(terms)) is not None:
        raise InputError(f"{source.name}: two terms would be named {quoted(term)}; rename a column")
    if not terms:
        raise InputError(f"the formula {quoted(design.text)} has no term and no intercept")

    clusters = learning.clusters(usable)
    encode = partial(_encoded, design, clusters, loss, learning.is_full)
    training = cut(fitted, design.row_bytes).map(encode).kept()
    held_out = cut(others, design.row_bytes).map(encode).kept() if others else None
    notes, n_clusters = plan.notes + learning.notes, tuple(len(each.levels) for each in clusters)
    # With no other hold on the table's own chunks, each leaves its room to the design's.
    del plan, learning, usable, fitted, others, studied
    moments = training.summarize(Moments.of, Moments.merged)
    scored = held_out.summarize(lambda rows: rows.size) if held_out else 0
    if unknown := count - moments.rows - scored:
        if scored < 2:
            raise InputError("the held-out rows have categories that no fitted row has")
        left_out = counted(unknown, "held-out row")
        notes.append(f"Did not score {left_out} with a category that no fitted row has.")
    if not (is_finite := np.isfinite(moments.squares)).all():
        term = quoted(design.terms[is_finite.argmin()])
        raise InputError(f"the values of {term} are too large to square")
    deviations = np.nan_to_num(np.sqrt(moments.squares / moments.observations))
    means = tuple(moments.means.tolist())
    design = replace(design, means=means, deviations=tuple(deviations.tolist()))
    return Dataset(design, training, held_out, notes, warnings, n_clusters, moments.rows)


def _encoded(
    design: Design, clusters: Sequence[Factor], loss: Loss | None, is_full: bool, frame: Frame
) -> Rows:
    rows, known, _ = design.encode(frame, with_target=True)
    column = design.target.parsed.uses[0].name
    if isinstance(loss, LogLink | Trials):
        needs = f"it gives a target that this loss cannot fit, which must be {loss.domain}"
        frame.refuse(~loss.admits(rows.target), column, needs)
    elif loss and loss.classifies and not design.classes:
        frame.refuse(abs(rows.target - 0.5) > 0.5, column, "a proportion must be from 0 to 1")
    reader = Reader(frame, design.memory)
    matrix = rows.matrix.toarray() if is_full else rows.matrix  # type: ignore[union-attr]
    rows = rows._replace(matrix=matrix, clusters=tuple(each.codes(reader) for each in clusters))
    return rows if known.all() else rows.take(known)

"""From a request and a source to a design, and the rows to fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from surestep._core import Array, InputError, counted, listed, quoted
from surestep._core.errors import Option
from surestep._formulas.design import Design, cut
from surestep._formulas.expressions import Expression, parse, reference
from surestep._formulas.factors import Factor, Findings, Reader
from surestep._formulas.learning import Learning
from surestep._formulas.levels import in_order, repeated
from surestep._formulas.request import Request, Selection
from surestep._formulas.rows import split, usable_rows
from surestep._formulas.selection import candidates, spelled, stated_roles, write_terms
from surestep._formulas.tallies import Moments, column_of, tallies
from surestep._formulas.terms import RightSide, full_rank, right_side, sides
from surestep._losses.binomial import Trials
from surestep._losses.protocol import Loss
from surestep._losses.tweedie import LogLink
from surestep._passes import Chunks, Rows, add
from surestep._tables import Source
from surestep._tables.columns import Frame, Table, Use


class Dataset(NamedTuple):
    design: Design
    training: Chunks[Rows]
    held_out: Chunks[Rows] | None
    notes: list[str]
    warnings: list[str]
    """The rows that were left out."""
    n_clusters: tuple[int, ...]
    n_rows: int
    """Those to fit."""


class _Parts:
    """What each column does in a fit, apart from the right side."""

    def __init__(self, request: Request, source: Source, classify: bool | None) -> None:
        self.left, roles = _left_side(request.model, source), request.roles
        self.target = _named(self.left, source)
        self.target_name = self.left
        if self.target.fills or self.target.basis:
            raise self.target.error("the left side must be one value in each row, with no fill()")
        if self.target.is_categorical and classify is False:
            raise self.target.error("categories need a loss for classes, such as log_loss")
        self.target_column = (
            source.column(self.target.uses[0].name) if self.target.is_plain else None
        )
        if self.target_column:
            self.target_name = self.target_column
            if self.target.text.startswith("I(") and classify is None:
                classify = False
        if classify is False or self.target.is_comparison:
            self.target = _as_number(self.target)
        self.classify = classify

        self.weights = roles.weights and source.column(roles.weights)
        self.frequency = roles.frequency and source.column(roles.frequency)
        self.positive = [Use(name, "numbers") for name in (self.weights, self.frequency) if name]
        self.offsets = (
            {roles.offset: _as_number(_named(roles.offset, source))} if roles.offset else {}
        )
        if roles.exposure:
            exposure = _named(roles.exposure, source)
            logarithm = parse(f"log({exposure.text})")
            self.offsets[logarithm.name] = logarithm
            self.positive += logarithm.uses if exposure.column else []
        if len(self.offsets) < bool(roles.offset) + bool(roles.exposure):
            raise InputError("the offset repeats the exposure; give one of them")
        self.clusters = [Use(source.column(name), "labels") for name in roles.clusters]
        if len(self.clusters) > 2 or len({*self.clusters}) < len(self.clusters):
            raise InputError(Option("cluster"), " takes one column, or two that differ")
        own = [use for each in (self.target, *self.offsets.values()) for use in each.uses]
        self.uses = [*own, *self.positive, *self.clusters]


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
    parts = _Parts(request, source, classify)
    text, side, table, notes = _read(request, source, parts)
    places = list(dict.fromkeys(k for each in side.products for k in each))
    terms = [*(side.factors[k] for k in places), *parts.offsets.values()]
    groups = {_joined(side, each): _grouping(side, each) for each in side.absorbed}
    expressions = [parts.target, *terms, *groups.values()]

    complete = [use for each in expressions if not each.fills for use in each.uses]
    usable, count, warnings = usable_rows(table, [*complete, *parts.uses], parts.positive)
    frequency = Use(parts.frequency, "numbers") if parts.frequency else None
    learning = Learning(table.name, dict(table.fields), frequency, source.is_libsvm)
    learning.learn_labels(expressions, usable)
    learning.learn_states([parts.target], usable)
    may_be_shares = loss is not None and loss.name == "log_loss"
    classes = learning.classes(parts.target, usable, parts.classify, may_be_shares)
    target = Factor(parts.target_name, parts.target.text, tuple(classes))

    def strata(frame: Frame) -> Array | int:
        return target.codes(Reader(frame, learning.memory, "none", {})) if classes else 0

    training, held_out = usable, None
    if holdout:
        training, held_out = split(usable, strata, [*classes.values()] or [count], holdout, seed)
    lessons = training if training is table.chunks else training.kept(spill=False)
    factors, absorbed = learning.factors(terms, [*groups.values()], lessons)
    del lessons
    spanning = {k for k, each in zip(places, factors, strict=False) if each.spans_intercept}
    renumbered = {k: place for place, k in enumerate(places)}
    design = Design(
        text,
        target,
        learning.inputs(expressions),
        factors[: len(places)],
        tuple(tuple((renumbered[k], less) for k, less in p) for p in full_rank(side, spanning)),
        side.has_intercept,
        tuple(replace(each, name=name) for name, each in zip(groups, absorbed, strict=True)),
        tuple(
            replace(f, name=n) for n, f in zip(parts.offsets, factors[len(places) :], strict=True)
        ),
        parts.weights,
        parts.frequency,
        learning.states,
        _indices(training, table.name) if source.is_libsvm else (),
    )
    if (term := repeated(["Intercept"] * design.has_intercept + design.terms)) is not None:
        raise InputError(f"{table.name}: two terms would be named {quoted(term)}; rename a column")
    if not (design.terms or design.has_intercept):
        raise InputError(f"the formula {quoted(text)} has no term and no intercept")

    clusters = _clusters(parts.clusters, usable, table.name)
    encode = partial(_encoded, design, clusters, loss)
    fitted = cut(training, design.row_bytes).map(encode).kept()
    moments, findings = fitted.summarize(
        lambda each: (Moments.of(each[0]), each[1]),
        lambda a, b: (a[0].merged(b[0]), add(a[1], b[1])),
    )
    if not np.isfinite(moments.means).all():
        term = design.terms[np.isfinite(moments.means).argmin()]
        raise InputError(f"{table.name}: the values of {quoted(term)} are too large")
    deviations = np.nan_to_num(np.sqrt(moments.squares / moments.observations))
    design = replace(design, means=(*moments.means.tolist(),), deviations=(*deviations.tolist(),))
    notes += [*_notes_on(design), *design.notes(findings)]

    is_full = source.is_libsvm and 2 * moments.entries > moments.rows * design.width
    scored = None
    if held_out:
        encoded = cut(held_out, design.row_bytes).map(encode).kept()
        scored = encoded.map(partial(_rows, is_full))
        known = encoded.summarize(lambda each: each[0].size)
        if known < 2:
            raise InputError("the held-out rows have categories that no fitted row has")
        if unknown := count - moments.rows - known:
            rows = counted(unknown, "held-out row")
            notes.append(f"Did not score {rows} with a category that no fitted row has.")
    n_clusters = tuple(len(each.levels) for each in clusters)
    fitted_rows = fitted.map(partial(_rows, is_full))
    return Dataset(design, fitted_rows, scored, notes, warnings, n_clusters, moments.rows)


def _left_side(model: str | Selection, source: Source) -> str:
    if source.is_libsvm:
        if model != Selection() and "".join(str(model).split()) != "label~.":
            raise InputError(
                f"{source.name} is a LIBSVM file, which has no named columns; leave out ",
                *(Option("target"), ", the formula and the other options that name them"),
            )
        return "label"
    if isinstance(model, str):
        return sides(model)[0]
    if not model.target:
        columns = f" with the column to predict; {source.name} has {listed(source.names)}"
        raise InputError("pass ", Option("target"), columns)
    name = source.column(model.target)
    return spelled(Use(name, stated_roles(model, source).get(name, "any")))


def _read(
    request: Request, source: Source, parts: _Parts
) -> tuple[str, RightSide, Table, list[str]]:
    """Return the formula, its right side, the columns that it needs, and notes."""
    model, taken = request.model, {source.column(use.name) for use in parts.uses}

    def read(uses: Sequence[Use]) -> Table:
        wanted = list(dict.fromkeys([*parts.uses, *uses]))
        return source.read(wanted, remedy=request.remedy, target=parts.target_column)

    if isinstance(model, str) or source.is_libsvm:
        text = model if isinstance(model, str) else "label ~ ."
        side = right_side(text, [name for name in source.names if name not in taken], source.column)
        for name in (use.name for each in side.factors for use in each.uses):
            source.column(name)  # Also one that follows a minus.
        used = [side.factors[k] for each in side.products for k in each]
        used += [_grouping(side, each) for each in side.absorbed]
        table = read([use for each in used for use in each.uses])
        return text, side, table, list(table.notes)
    reserved = [name for name in (parts.target_name, parts.weights, parts.frequency) if name]
    wanted = candidates(model, source, reserved, taken)
    table = read(list(wanted))
    frames = usable_rows(table, parts.uses, parts.positive)[0]
    terms, notes = write_terms(wanted, frames, not model.complete_cases, table.name)
    if not model.features:
        unread = {k: kind for k, kind in source.unreadable.items() if k not in model.exclude}
        notes += [f"Left out {quoted(name)}: its type is {kind}." for name, kind in unread.items()]
    text = f"{parts.left} ~ {terms}"
    return text, right_side(text), table, [*table.notes, *notes]


def _named(text: str, source: Source) -> Expression:
    """For a target or an offset, a column of this very name comes before an expression."""
    if source.find(text) or set(text).isdisjoint("()+-*/%<>=&|!`"):
        return parse(reference(source.column(text)))
    return parse(text)


def _as_number(expression: Expression) -> Expression:
    if expression.is_categorical or expression.basis:
        raise expression.error("it should be one number for each row")
    if expression.is_comparison:
        return parse(f"1 * ({expression.text})")
    return parse(f"I({expression.text})") if expression.column else expression


def _joined(side: RightSide, product: Sequence[int]) -> str:
    return ":".join(side.factors[k].name for k in product)


def _grouping(side: RightSide, product: Sequence[int]) -> Expression:
    """After the bar, every column holds categories."""
    factors = [side.factors[k] for k in product]
    for each in factors:
        if each.fills or not (each.column or each.is_categorical or each.is_comparison):
            raise each.error("only categories can be absorbed; put numbers in C()")
    texts = [reference(each.column.name) if each.column else each.text for each in factors]
    if len(factors) > 1:
        return parse(f"interaction({', '.join(texts)})")
    return parse(f"C({texts[0]})") if factors[0].column else factors[0]


def _clusters(uses: Sequence[Use], frames: Chunks[Frame], table_name: str) -> list[Factor]:
    found = tallies(frames, {use: column_of(use) for use in uses})
    for use, tally in found.items():
        if len(tally.labels) < 2:
            problem = "it holds one cluster, and standard errors need several"
            raise InputError(f"{table_name}, column {quoted(use.name)}: {problem}")
    return [Factor(use.name, spelled(use), in_order(found[use].labels)) for use in uses]


def _indices(frames: Chunks[Frame], table_name: str) -> tuple[int, ...]:
    found = frames.summarize(lambda frame: np.unique(frame.indexed.indices), np.union1d)  # type: ignore[union-attr]
    if not len(found):
        raise InputError(f"{table_name} has no values in the rows to fit")
    return tuple(found.tolist())


def _encoded(
    design: Design, clusters: Sequence[Factor], loss: Loss | None, frame: Frame
) -> tuple[Rows, Findings]:
    rows, known, findings = design.encode(frame, with_target=True)
    column = design.target.parsed.uses[0].name
    if isinstance(loss, LogLink | Trials):
        needs = f"it gives a target that this loss cannot fit, which must be {loss.domain}"
        frame.refuse(~loss.admits(rows.target), column, needs)
    elif loss and loss.classifies and not design.classes:
        frame.refuse(abs(rows.target - 0.5) > 0.5, column, "a proportion must be from 0 to 1")
    reader = Reader(frame, design.memory, "none", {})
    rows = rows._replace(clusters=tuple(each.codes(reader) for each in clusters))
    return rows if known.all() else rows.take(known), {
        k: findings[k] for k in findings if k[0] == "filled"
    }


def _rows(densify: bool, chunk: tuple[Rows, Findings]) -> Rows:
    rows = chunk[0]
    return rows._replace(matrix=rows.matrix.toarray()) if densify else rows  # type: ignore[union-attr]


def _notes_on(design: Design) -> list[str]:
    dates = dict.fromkeys(
        use.name for use in design.uses if design.memory.fields[use].kind == "date"
    )
    lone = (each.subject for each in design.factors if each.levels and each.size == 1)
    return [
        *(f"Read {quoted(name)} as days since 1970-01-01." for name in dates),
        *(f"{quoted(name)} has one category throughout, so it explains nothing." for name in lone),
    ]

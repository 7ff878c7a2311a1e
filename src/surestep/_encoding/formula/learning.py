"""Fitting a formula to a table: its columns' kinds, its categories and its splines' knots."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl

from surestep._columns.dates import holds_dates
from surestep._columns.kinds import Kind, kind_of, read_quantity
from surestep._columns.labels import MAX_LABELS, UNKNOWN, count_labels, in_order, label_codes
from surestep._columns.table import Column, Table
from surestep._core import Floats, InputError, Mask, listed, quoted
from surestep._encoding.features import Category, Quantity, Typed
from surestep._encoding.formula.expressions import Expression, column_reference
from surestep._encoding.formula.feature import (
    Factor,
    Formula,
    Input,
    finite_numbers,
    only_term,
    scope_of,
)
from surestep._encoding.formula.parsing import RightSide, full_rank

_ADVICE = ", or put the column in C() if it holds categories"

Kinds = dict[tuple[str, Kind], list[str]]
"""Each way in which a formula reads a column, with the categories that it puts first."""


def is_expression(table: Table, text: str) -> bool:
    """For a target or an offset. A column of this very name comes first."""
    return not table.has(text) and not set(text).isdisjoint("()+-*/<>=`")


def one_number(table: Table, text: str) -> RightSide:
    if not is_expression(table, text):
        return RightSide({text: Expression(f"I({column_reference(text)})")}, [(text,)])
    expression = Expression(text)
    if expression.column is not None:
        raise InputError(f"cannot use {quoted(text)} as a target or an offset; name the column")
    return RightSide({text: expression}, [(text,)])


def learn_number(table: Table, text: str, training: Mask) -> tuple[Formula, Floats]:
    side = one_number(table, text)
    formula, typed = learn_formula(table, text, side, kinds_in(table, side, []), training, [])
    if len(formula.terms) != 1:
        raise InputError(f"{quoted(text)} should be one number for each row")
    return formula, only_term(typed)


def kinds_in(table: Table, side: RightSide, notes: list[str]) -> Kinds:
    kinds: Kinds = {}
    for expression in side.factors.values():
        for name, role in expression.roles:
            column = table.column(name)
            kind: Kind = "category"
            if role == "either":
                kind, reasons = kind_of(column, _ADVICE, as_numbers=f"I({name})")
                notes += reasons
            elif role == "numbers":
                kind = "date" if holds_dates(column) else "number"
            order = kinds.setdefault((name, kind), expression.order) or expression.order
            if expression.order not in ([], order):
                raise column.error("the formula gives it two baselines")
            kinds[name, kind] = order
    dates = [name for name, kind in kinds if kind == "date"]
    notes += [f"Read {quoted(name)} as days since 1970-01-01." for name in dates]
    return kinds


def gaps_in(table: Table, kinds: Iterable[tuple[str, Kind]]) -> dict[str, Mask]:
    return {
        name: ~table.column(name).present
        if kind == "category"
        else np.isnan(read_quantity(table.column(name), kind, _ADVICE)[0])
        for name, kind in sorted(kinds)  # As numbers last, where `?` is a gap too.
    }


def learn_formula(
    table: Table, text: str, side: RightSide, kinds: Kinds, training: Mask, notes: list[str]
) -> tuple[Formula, Typed]:
    """Learn from the `training` rows of a table that has no gaps, and encode all of its rows."""
    learned = [
        _input(table, name, kind, kinds[name, kind], training, notes) for name, kind in kinds
    ]
    inputs, typed = [feature for feature, _ in learned], [each for _, each in learned]
    scope = scope_of(inputs, typed, {})
    scope.fitted = lambda values: table.ranks.join(values[training])

    factors, spanning = {}, set()
    for name, expression in side.factors.items():
        column, role = expression.roles[0]
        is_labelled = role == "labels" or (role == "either" and _shows_labels(table, column, kinds))
        if expression.column is not None and is_labelled:
            factors[name] = Factor(expression.text, width=0)
            spanning.add(name)
            if len(scope.labels[column][0]) < 2:
                notes.append(
                    f"{quoted(column)} has one category throughout, so it explains nothing."
                )
        else:
            values = finite_numbers(expression, table, scope)
            factors[name] = Factor(expression.text, values.shape[1])
            strays = table.ranks.tally(np.sum(~np.isclose(values.sum(axis=1), 1)))
            if values.shape[1] > 1 and not strays:
                spanning.add(name)
    products = full_rank(side.products, spanning) if spanning else None
    products = products or [dict.fromkeys(each, False) for each in side.products if each]
    formula = Formula("formula", text, inputs, factors, products, scope.states)
    return formula, formula.typed(table, typed, scope)


def _shows_labels(table: Table, name: str, kinds: Kinds) -> bool:
    """Whether a bare name stands for categories. Other terms may read the column otherwise."""
    ways = {kind for each, kind in kinds if each == name}
    return (ways.pop() if len(ways) == 1 else kind_of(table.column(name))[0]) == "category"


def _input(
    table: Table, name: str, kind: Kind, first: list[str], training: Mask, notes: list[str]
) -> tuple[Input, Typed]:
    column = table.column(name)
    if kind == "category":
        baseline, *others = _levels(column, first, training, notes)
        category = Category(name, kind, baseline, others, missing_term=False)
        return category, category.read(table)
    values, conversions = read_quantity(column, kind, _ADVICE)
    quantity = replace(Quantity.of(column, kind, values[training]), name=name)
    return quantity, quantity.typed(column, values, conversions)


def _levels(column: Column, first: list[str], training: Mask, notes: list[str]) -> list[str]:
    """Those that the formula puts `first`, then in the table's own order, or else sorted."""
    labels = count_labels(column.labels.filter(training), column.ranks)
    if len(labels.names) > MAX_LABELS:
        raise column.error(f"it has {labels.amount} categories, and the limit is {MAX_LABELS:,}")
    notes += labels.merge_notes(column.name)
    names = in_order(sorted(labels.names))
    codes = label_codes(pl.Series([*first, *column.declared_order], dtype=pl.String), names)
    if first and codes[0] == UNKNOWN:
        raise column.error(f"it has no {quoted(first[0])} to be the baseline, only {listed(names)}")
    return list(dict.fromkeys([*(names[code] for code in codes if code != UNKNOWN), *names]))

"""A formula that has been fitted to a table, as a feature. Its fields are its schema on file."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, StrictBool

from surestep._columns.sparse_rows import Data
from surestep._columns.table import Table
from surestep._core import Array, Floats, InputError, counted, quoted
from surestep._encoding.design import Block, Entries, product, side_by_side
from surestep._encoding.features import (
    Category,
    Findings,
    Indices,
    Quantity,
    Span,
    Typed,
    notes_on,
    table_in,
)
from surestep._encoding.formula.expressions import Expression, Scope
from surestep._encoding.formula.transforms import MOST_BASIS_TERMS, State

MAX_TERMS = 100_000

Input = Annotated[Quantity | Category, Field(discriminator="kind")]


@dataclass(frozen=True)
class Factor:
    expression: str
    width: Annotated[int, Field(strict=True, ge=0, le=3 * MOST_BASIS_TERMS)] = 1
    """The number of its terms, or 0 if it has one for each category."""


@dataclass(frozen=True)
class Formula:
    kind: Literal["formula"]
    text: str
    """For people only. Parsing it again could give other terms, or run code."""
    inputs: list[Input]
    factors: dict[str, Factor]
    products: list[dict[str, StrictBool]]
    """The factors of each, with whether their first term is left out."""
    states: dict[str, State] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known = {(each.name, isinstance(each, Category)) for each in self.inputs}
        for name, expression in self._expressions.items():
            has_levels = not self.factors[name].width
            if has_levels and expression.column is None:
                raise InputError(f"{quoted(name)} has no categories")
            for column, role in expression.roles:
                if (column, has_levels or role == "labels") not in known:
                    raise InputError(f"{quoted(name)} uses a column that is not among the inputs")
        if not all(each and each.keys() <= self.factors.keys() for each in self.products):
            raise InputError("a product uses a factor that is not listed")
        if (width := sum(span.width for span in self.spans)) > MAX_TERMS:
            raise InputError(f"the formula has {width:,} terms, and the limit is {MAX_TERMS:,}")

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.inputs))

    @property
    def terms(self) -> list[str]:
        def crossed(firsts: list[str], seconds: list[str]) -> list[str]:
            return [f"{first}:{second}" for second in seconds for first in firsts]

        by_product = ([self._terms(*use) for use in each.items()] for each in self.products)
        return [term for factors in by_product for term in reduce(crossed, factors)]

    @property
    def spans(self) -> list[Span]:
        return [
            Span(
                ":".join(each),
                math.prod(len(self._terms(*use)) for use in each.items()),
                has_categories=any(not self.factors[name].width for name in each),
            )
            for each in self.products
        ]

    @property
    def baselines(self) -> dict[str, str]:
        reduced = (name for each in self.products for name in each if each[name])
        found = (self._category(name) for name in reduced if not self.factors[name].width)
        return {category.name: category.baseline for category in found}

    def read(self, data: Data) -> Typed:
        table = table_in(data)
        typed = [each.read(table) for each in self.inputs]
        return self.typed(table, typed, scope_of(self.inputs, typed, self.states))

    def typed(self, table: Table, inputs: list[Typed], scope: Scope) -> Typed:
        values = {name: self._values(name, table, scope) for name in self.factors}
        blocks = [
            reduce(product, (self._block(name, values[name], each[name]) for name in each))
            for each in self.products
        ]
        outside = table.ranks.gather(Counter(scope.extrapolated))
        findings = Findings(sum(outside, Counter()), parts=[each.findings for each in inputs])
        return Typed(side_by_side(blocks), findings)

    def notes(self, findings: Findings) -> list[str]:
        return notes_on(self.inputs, findings.parts) + [
            f"{quoted(spline)} has {counted(count, 'row')} outside the fitted range: extrapolated."
            for spline, count in findings.counts.items()
        ]

    def _values(self, name: str, table: Table, scope: Scope) -> Array:
        expression, width = self._expressions[name], self.factors[name].width
        if not width:
            return scope.labels[self._category(name).name][1]
        values = finite_numbers(expression, table, scope)
        if values.shape[1] != width:
            raise InputError(f"{quoted(name)} should have {counted(width, 'term')}")
        return values

    def _block(self, name: str, values: Array, reduced: bool) -> Block:
        width = len(self._terms(name, reduced))
        if not self.factors[name].width:
            return Block(width, [Entries(values - reduced, values >= reduced)])
        return Block(width, [Entries(j, each) for j, each in enumerate(values.T[reduced:])])

    def _terms(self, name: str, reduced: bool) -> list[str]:
        if width := self.factors[name].width:
            return [f"{name}[{k + 1}]" if width > 1 else name for k in range(reduced, width)]
        return [f"{name}[{'T.' * reduced}{each}]" for each in self._category(name).levels[reduced:]]

    def _category(self, factor: str) -> Category:
        column = self._expressions[factor].column
        return next(c for c in self.inputs if isinstance(c, Category) and c.name == column)

    @cached_property
    def _expressions(self) -> dict[str, Expression]:
        return {name: Expression(factor.expression) for name, factor in self.factors.items()}


Feature = Annotated[Quantity | Category | Indices | Formula, Field(discriminator="kind")]


def scope_of(inputs: list[Input], typed: list[Typed], states: dict[str, State]) -> Scope:
    scope = Scope(states=states)
    for feature, (block, *_) in zip(inputs, typed, strict=True):
        codes, values = block.entries[0]
        if isinstance(feature, Category):  # Its own terms start after the baseline.
            scope.labels[feature.name] = feature.levels, np.where(values, codes + 1, 0)
        else:
            scope.numbers[feature.name] = values
    return scope


def only_term(typed: Typed) -> Floats:
    """The values of a target or an offset."""
    return np.asarray(typed.block.entries[0].values, float)


def finite_numbers(expression: Expression, table: Table, scope: Scope) -> Floats:
    """A column for each of the expression's terms."""
    values = expression.numbers(scope)
    values = values if values.ndim == 2 else values[:, None]
    table.column(expression.roles[0][0]).refuse(
        ~np.isfinite(values.sum(axis=1)), f"is in a row where {expression.text} has no finite value"
    )
    return values

"""The part that each column of a table plays in a fit."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surestep._columns.decimal_mark import habits_of
from surestep._columns.dialect import Habits
from surestep._columns.table import Column, Table
from surestep._core import Floats, Mask
from surestep._encoding.formula.feature import Formula
from surestep._encoding.formula.learning import (
    gaps_in,
    is_expression,
    kinds_in,
    learn_formula,
    learn_number,
    one_number,
)
from surestep._encoding.formula.parsing import FormulaText, RightSide
from surestep._encoding.holdout import training_rows
from surestep._encoding.rows import with_target, with_weight, without_gaps
from surestep._encoding.selection import Learned, Selection, select_features
from surestep._encoding.target import (
    Target,
    check_domain,
    derived_target,
    table_target,
)
from surestep._losses.protocol import Loss


@dataclass
class Draft:
    """All rows' values, which no longer need the file's text."""

    target_name: str | None
    target: Target
    training: Mask
    learned: list[Learned]
    habits: Habits = field(default_factory=Habits)
    weights: Floats | None = None
    offset: Formula | None = None
    offsets: Floats | None = None
    clusters: NDArray[np.int64] | None = None
    has_intercept: bool = True
    incomplete: int = 0


class Plan:
    """Settles which columns are needed, and keeps the rows that have them."""

    def __init__(
        self,
        table: Table,
        target: str,
        selection: Selection,
        weights_name: str | None,
        notes: list[str],
    ) -> None:
        self.selection, self.notes = selection, notes
        self.is_derived = selection.formula is not None and is_expression(table, target)
        self.target = target if self.is_derived else table.column(target).name
        if not self.is_derived:
            is_categorical = self._is_among(table, selection.categorical)
            table = with_target(table.column(self.target), is_categorical, notes)
        self.table = table

        numbers = [text for text in (self.is_derived and target, selection.offset) if text]
        sides = [one_number(table, text) for text in numbers]
        self.reserved = [name for name in (not self.is_derived and target, weights_name) if name]
        self.aside = [name for side in sides for name in side.columns]
        self.aside += [selection.cluster] if selection.cluster else []
        self.right = selection.formula and self._right_side(selection.formula)
        self.kinds = kinds_in(table, self.right, notes) if self.right else {}

        needed = [*self.kinds, *(kind for side in sides for kind in kinds_in(table, side, []))]
        needed += [(selection.cluster, "category")] if selection.cluster else []
        if weights_name and (self.right or selection.complete_cases):
            needed.append((weights_name, "number"))
        gaps = gaps_in(table, needed)
        if selection.complete_cases and not self.right:
            learned, _ = self._selected(np.ones(len(table), bool))
            gaps |= {getattr(feature, "name", ""): typed.guessed for feature, typed in learned}
        complete = without_gaps(table, gaps, notes)
        self.incomplete = table.ranks.tally(len(table) - len(complete))
        self.table, self.weights = with_weight(complete, weights_name, notes)

    def draft(self, classify: bool | None, loss: Loss | None, holdout: float, seed: int) -> Draft:
        table, selection = self.table, self.selection
        target = self._target(classify, loss)
        training = training_rows(target, holdout, seed, table.ranks)
        draft = Draft(
            self.target, target, training, [], habits_of(table, self.target), self.weights
        )
        draft.incomplete = self.incomplete
        if selection.formula and self.right:
            text = selection.formula.text
            draft.learned = [
                learn_formula(table, text, self.right, self.kinds, training, self.notes)
            ]
            draft.has_intercept = () in self.right.products
        else:
            draft.learned, notes = self._selected(training)
            self.notes += notes
        if selection.offset:
            draft.offset, draft.offsets = learn_number(table, selection.offset, training)
        if selection.cluster:
            draft.clusters = _cluster_numbers(table.column(selection.cluster))
        return draft

    def _is_among(self, table: Table, names: Sequence[str]) -> bool:
        return table.column(self.target) in table.select(names)

    def _right_side(self, formula: FormulaText) -> RightSide:
        taken = {self.table.column(name) for name in (*self.reserved, *self.aside)}
        others = (each for each in self.table.columns if each.is_readable and each not in taken)
        return formula.right_side([column.name for column in others if column.name])

    def _selected(self, training: Mask) -> tuple[list[Learned], list[str]]:
        return select_features(self.table, self.selection, self.reserved, training, self.aside)

    def _target(self, classify: bool | None, loss: Loss | None) -> Target:
        table, selection = self.table, self.selection
        if self.is_derived:
            source, values = learn_number(table, self.target, np.ones(len(table), bool))
            column = table.column(source.columns[0])
            target = derived_target(values, self.target, classify, table)
        else:
            column = table.column(self.target)
            if classify is None and self._is_among(table, selection.numeric):
                classify = False
            target = table_target(column, classify, self._is_among(table, selection.categorical))
        check_domain(column, target.values, loss)
        return target


def _cluster_numbers(column: Column) -> NDArray[np.int64]:
    cells = column.cells
    names = pl.concat(column.ranks.gather(cells.unique())).unique().sort()
    if len(names) < 2:
        raise column.error("it holds one cluster, and standard errors need several")
    return names.search_sorted(cells).to_numpy().astype(np.int64)

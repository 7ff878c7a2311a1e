"""Leaving out the rows that a fit cannot learn from, each kind with a note."""

from collections.abc import Mapping

import numpy as np

from surestep._columns.table import Column, Table
from surestep._core import Floats, InputError, Mask, counted, listed, quoted
from surestep._encoding.target import read_weights, target_gaps


def with_target(column: Column, is_categorical: bool, notes: list[str]) -> Table:
    gaps = target_gaps(column, is_categorical)
    if not column.count(~gaps):
        raise column.error("the target has no values")
    if not (count := column.count(gaps)):
        return column.table
    own = column.text.filter(gaps & column.present) if column.count(gaps & column.present) else ()
    marks = column.ranks.gather({mark.strip() for mark in own})
    written = f" or is {listed(sorted(set().union(*marks)))}" if any(marks) else ""
    notes.append(
        f"Left out {counted(count, 'row')} where {quoted(column.name)} is missing{written}."
    )
    return column.table.take(~gaps)


def without_gaps(table: Table, gaps: Mapping[str, Mask | None], notes: list[str]) -> Table:
    found = {
        k: rows for k, rows in gaps.items() if rows is not None and table.ranks.tally(rows.any())
    }
    if not found:
        return table
    incomplete = np.logical_or.reduce(list(found.values()))
    count = table.ranks.tally(int(incomplete.sum()))
    if count == table.ranks.tally(len(table)):
        raise InputError(f"{table.source}: every row has a gap in {listed(list(found))}")
    notes.append(f"Left out {counted(count, 'row')} with a gap in {listed(list(found))}.")
    return table.take(~incomplete)


def with_weight(table: Table, name: str | None, notes: list[str]) -> tuple[Table, Floats | None]:
    """The rows whose weight is above 0, and their weights."""
    weights = read_weights(table.column(name)) if name else None
    if weights is not None and (zeros := table.ranks.tally(int(np.sum(weights == 0)))):
        notes.append(f"Left out {counted(zeros, 'row')} with the weight 0.")
        table, weights = table.take(weights > 0), weights[weights > 0]
    if table.ranks.tally(len(table)) < 2:
        raise InputError(f"{table.source} has one row to fit; it takes at least two")
    return table, weights

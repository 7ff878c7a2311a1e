"""Rows that sum up other rows. Arithmetic decides, since a firm can be named Total."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surestep._columns.amounts import lone_numbers, parse
from surestep._columns.cells import as_text, is_text
from surestep._columns.decimal_mark import decimal_mark
from surestep._columns.table import Column, Table
from surestep._core import Floats, InputError, Mask, counted, quoted

Positions = NDArray[np.int64]

_SUM = (
    r"(?:grand|sub)?-?totals?|tota(?:le|al|lt|les|ux)|sums?|summ[ae]|somme|som|suma|soma|razem"
    r"|(?:zwischen|gesamt)summe|(?:ins)?gesamt|gesamtergebnis|celkem|toplam|итого|всего"
)
_MEAN = r"average|mean|avg|mittelwert|durchschnitt|moyenne|promedio"
_LABEL = (
    rf"(?i)^\W*(?:{_SUM}|{_MEAN})\b|\b(?:{_SUM})\W*$|^(?:all|overall)$|^[合总總小][计計]$|^합계$"
)
_MEAN_LABEL = rf"(?i)^\W*(?:{_MEAN})\b"

_MOST_COLUMNS = 30
_MOST_LABELS = 20_000
_GLANCE = 1_000
_MOST_GROUPS = 100
_ROUNDING = 2e-3  # A sheet sums exact values, and exports rounded ones.
_ROUNDED_MEAN = 1e-2
_MANY_TERMS = 5
_ROWS_OF_A_CATEGORY = 5


class _Run(NamedTuple):
    """For each column, of some rows: the sum, and how many values there are, and are not 0."""

    total: Floats
    values: Floats
    terms: Floats


class _Evidence(NamedTuple):
    """How many of a row's numbers there are; are sums; and are sums or means."""

    numbers: int
    sums: int
    agree: int
    terms: int
    """The most values, other than 0, in one of the sums."""


def find_totals(table: Table) -> tuple[Positions, list[str]]:
    """The positions of the rows that are no data, and notes. Of several batches, pass the last."""
    columns = [column for column in table.columns if column.is_readable][:_MOST_COLUMNS]
    if table.dialect.doubtful_rows == "keep" or not len(table) or not columns:
        return np.empty(0, np.int64), []
    labels, last = _labels(columns), int(table.positions[-1])
    if not labels and not any(map(_ends_on_its_largest, columns)):
        return np.empty(0, np.int64), []
    first = next(columns[0].parts()).table.positions[0]
    suspects = np.array(sorted({*labels, last}))
    measured = [_measure(column, suspects) for column in columns if _has_numbers(column)]
    if not measured:
        return np.empty(0, np.int64), []
    values, above, peaks = (np.stack(each, axis=-1) for each in zip(*measured, strict=True))

    totals, notes, as_data = list[int](), [], Counter[str]()
    skipped = np.zeros_like(above[0])
    starts = [skipped]  # Where a group of rows may begin: at the top, or below a total.
    for k, position in enumerate(suspects.tolist()):
        row, label = values[k], labels.get(position)
        # Among the many rows of a grade named Average, some would be a sum by chance.
        is_category = label is not None and as_data[label] >= _ROWS_OF_A_CATEGORY
        if is_category and position != last:
            continue
        if position == first:
            runs = [above[-1] - _as_run(row)]  # Statistical offices put the total on top.
        else:
            runs = [above[k] - skipped - start for start in (starts[0], *starts[-_MOST_GROUPS:])]
        evidence = max((_weigh(row, _Run(*run)) for run in runs), key=_strength)
        is_near_end = position == last or (len(suspects) - k <= 3 and last - position <= 3)
        if label is None:
            # In a doubling series, too, each value is the sum of those before it.
            stands_out = (np.abs(row) > peaks) & ~np.isclose(np.abs(row), 2 * peaks, rtol=0.02)
            verdict = _judge_unlabelled(_weigh(row, _Run(*runs[0]), stands_out))
        else:
            verdict = _judge_labelled(evidence, label, is_near_end, len(totals) > 0)
        if verdict is None and not table.dialect.doubtful_rows:
            raise InputError(
                f"{table.source}, {table.unit} {position}: this may be a total, since some of its "
                "numbers sum the other rows; pass --doubtful-rows skip or --doubtful-rows keep"
            )
        if verdict is not False:
            totals.append(position)
            starts.append(above[k] - skipped)
            skipped = skipped + _as_run(row)
        elif label:
            as_data[label] += 1
            if is_near_end and not is_category:
                notes.append(
                    f"Kept {table.unit} {position}, {quoted(label)}, as data: it is not the sum "
                    "or the mean of the rows above."
                )
    if totals:
        more = f" and {counted(len(totals) - 1, 'more such row')}" if len(totals) > 1 else ""
        notes.insert(0, f"Skipped {table.unit} {totals[0]}{more}: a total of other rows.")
    return np.array(totals, np.int64), notes


def _labels(columns: list[Column]) -> dict[int, str]:
    """The rows with a word such as Total, by position."""
    labels: dict[int, str] = {}
    for column in columns:
        for part in column.parts() if is_text(column.stored.dtype) else ():
            if part.spellings.str.contains(_LABEL).any():
                rows = part.where(lambda cells: cells.str.contains(_LABEL))
                found = zip(
                    part.table.positions[rows].tolist(), part.cells.filter(rows), strict=True
                )
                labels = dict(sorted((dict(found) | labels).items())[-_MOST_LABELS:])
    return labels


def _ends_on_its_largest(column: Column) -> bool:
    """A quick test that a total with no label passes, and that spares most files the sums."""
    cells = column.stored
    if not (is_text(cells.dtype) or cells.dtype.is_numeric()):
        return False
    spread = as_text(cells.reverse().gather_every(len(cells) // _GLANCE + 1)).str.strip_chars()
    if lone_numbers(spread.head(1)).has_nulls():
        return False
    sizes = (parse(spread, mark).abs().fill_null(0) for mark in ("point", "comma"))
    return any((each[1:] < each[0]).all() for each in sizes)


def _has_numbers(column: Column) -> bool:
    return column.stored.dtype.is_numeric() or lone_numbers(column.sample.head(50)).count() > 0


def _measure(column: Column, suspects: Positions) -> tuple[Floats, Floats, float]:
    """The suspects' values; the run above each, then that of all; and the others' largest size."""
    read = partial(parse, mark=decimal_mark(column) or "point")
    values, above, so_far, peak = [], [], np.zeros((3, 1)), 0.0
    for part in column.parts():
        is_typed = part.stored.dtype.is_numeric()
        cells = (part.stored.cast(pl.Float64) if is_typed else part.each(read)).to_numpy()
        cells = np.where(np.abs(cells) < 1e150, cells, np.nan)  # So that no sum overflows.
        is_suspect = np.isin(part.table.positions, suspects)
        rows = np.flatnonzero(is_suspect)
        stretches = np.add.reduceat(_as_run(np.r_[np.nan, cells, np.nan]), np.r_[0, rows + 1], 1)
        running = so_far + stretches.cumsum(axis=1)
        values.append(cells[rows])
        above.append(running[:, :-1])
        so_far = running[:, -1:]
        peak = np.fmax.reduce(np.abs(cells[~is_suspect]), initial=peak)
    return np.concatenate(values), np.hstack([*above, so_far]).T, peak


def _as_run(values: Floats) -> Floats:
    is_known = ~np.isnan(values)
    known = np.where(is_known, values, 0.0)
    return np.array([known, is_known, known != 0])


def _weigh(row: Floats, run: _Run, may_be_sum: Mask | bool = True) -> _Evidence:
    is_equal = (np.abs(run.total - row) <= _ROUNDING * np.abs(row)) & (run.values > 0)
    means = run.total / np.maximum(run.values, 1)
    is_mean = (np.abs(means - row) <= _ROUNDED_MEAN * np.abs(row)) & (run.values > 0)
    is_sum = is_equal & (run.terms >= 2) & may_be_sum
    numbers, sums, agree = np.sum([~np.isnan(row), is_sum, is_equal | is_mean], axis=1).tolist()
    return _Evidence(numbers, sums, agree, int(run.terms[is_sum].max(initial=0)))


def _strength(evidence: _Evidence) -> tuple[int, int]:
    return evidence.agree, evidence.sums


def _judge_labelled(
    evidence: _Evidence, label: str, is_near_end: bool, has_company: bool
) -> bool | None:
    """True for a total, False for data, and None if it could be either."""
    numbers, sums, agree, terms = evidence
    if numbers and agree == numbers:
        if sums or has_company:  # The subtotal of a single row sums nothing.
            return True
        if is_near_end and pl.Series([label]).str.contains(_MEAN_LABEL).item():
            return True if numbers > 1 else None
    if sums and terms >= _MANY_TERMS and 2 * agree >= numbers:
        return True
    if sums and (is_near_end or has_company or 2 * agree > numbers):
        return True if 2 * agree > numbers and terms > 2 else None
    return False


def _judge_unlabelled(evidence: _Evidence) -> bool | None:
    """The same for the last row, which may have its label in any language, or none."""
    numbers, sums, agree, terms = evidence
    if terms >= _MANY_TERMS and (sums >= 2 or 2 * agree >= numbers):
        return True if sums >= 2 and 2 * agree > numbers else None
    return None if terms > 2 and sums == numbers > 1 else False

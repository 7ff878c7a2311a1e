"""Rows that sum up other rows. Arithmetic decides, since a firm can be named Total."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from surestep._core import Array, Floats
from surestep._tables.text.margins import Verdict

_SUM = (
    r"(?:grand|sub)?-?totals?|tota(?:le|al|lt|les|ux)|sums?|summ[ae]|somme|som|suma|soma|razem"
    r"|(?:zwischen|gesamt)summe|(?:ins)?gesamt|gesamtergebnis|celkem|toplam|итого|всего"
)
_MEAN = r"average|mean|avg|mittelwert|durchschnitt|moyenne|promedio"
_OTHER = r"count|anzahl|median|min(?:imum)?|max(?:imum)?|st(?:andar)?d?\.? ?dev\w*|std|variance"
_ALONE = rf"all|overall|[合总總小][计計]|합계|{_OTHER}"
LABEL = re.compile(rf"(?i)^\W*(?:{_SUM}|{_MEAN})\b|\b(?:{_SUM})\W*$|^\W*(?:{_ALONE})\W*$")
"""A cell that may name a row of totals."""
WORDS = rf"(?i){_SUM}|{_MEAN}|{_ALONE}"
"""What such a cell must hold, for a quick first search."""

_NO_SUM = re.compile(rf"(?i)\W*(?:{_MEAN}|{_OTHER})\b")
_MOST_GROUPS = 100
_ROUNDING, _ROUNDED_MEAN = 2e-3, 1e-2  # A sheet sums exact values, and exports rounded ones.
_MANY_TERMS = 5
_ROWS_OF_A_CATEGORY = 5


class _Evidence(NamedTuple):
    """How many of a row's numbers are a sum or a mean of some rows, and how many a sum."""

    agree: int
    sums: int
    terms: int
    """The most values, other than 0, in one of the sums."""


def find_totals(
    batches: Iterable[tuple[Array, Floats]],
    labels: Mapping[int, str],
    ends: tuple[int, int],
    is_stranger: bool,
    is_skipped: Callable[[Verdict, int], bool],
) -> list[int]:
    """Return the lines that are no data, among those with a label such as Total and the last.

    Each batch has its lines, and a column for each of some columns of numbers.
    """
    (first, last), lines = ends, sorted({*labels, ends[1]})
    rows, above, low, high = _measure(batches, np.array(lines))
    totals, uses = list[int](), Counter(labels.values())
    as_data, skipped = Counter[str](), np.zeros_like(above[0])
    starts = [skipped]  # Where a group of rows may begin: at the top, or below a total.
    for k, (line, row) in enumerate(zip(lines, rows, strict=True)):
        label, is_trailing = (
            labels.get(line),
            last in labels and last - line <= 2 * (len(lines) - 1 - k),
        )
        # Among the many rows of a grade named Average, some would be a sum by chance.
        if label and as_data[label] >= _ROWS_OF_A_CATEGORY and line != last:
            continue
        runs = [above[k] - skipped - start for start in (starts[0], *starts[-_MOST_GROUPS:])]
        if line == first:
            runs = [above[-1] - _as_run(row)]  # Statistical offices put the total on top.
        numbers = int(np.isfinite(row).sum())
        outside = int(((row < low) | (row > high)).sum())
        if label:
            agree, sums, terms = max(_weigh(row, run) for run in runs)
            is_unique = is_trailing and uses[label] == 1
            verdict: Verdict = False
            if 0 < numbers == agree and (sums or totals or (is_unique and numbers > 1)):
                verdict = True
            elif sums and 2 * agree >= numbers and (terms >= _MANY_TERMS or is_trailing or totals):
                verdict = (
                    True if terms >= _MANY_TERMS or (2 * agree > numbers and terms > 2) else None
                )
            elif is_unique and (sums or outside or not numbers or _NO_SUM.match(label)):
                verdict = None
        else:
            verdict = _judge_last(
                row, runs[0], np.fmax(high, -low), is_stranger and outside == numbers
            )
        if is_skipped(verdict, line):
            totals.append(line)
            starts.append(above[k] - skipped)
            skipped = skipped + _as_run(row)
        elif label:
            as_data[label] += 1
    return totals


def _judge_last(row: Floats, run: Floats, peaks: Floats, is_unlike: bool) -> Verdict:
    """The last row may have its label in any language, or none."""
    # In a doubling series, too, each value is the sum of those before it.
    stands_out = (np.abs(row) > peaks) & ~np.isclose(np.abs(row), 2 * peaks, rtol=0.02)
    numbers, (agree, _, _) = np.isfinite(row).sum(), _weigh(row, run)
    _, sums, terms = _weigh(np.where(stands_out, row, np.nan), run)
    if terms >= _MANY_TERMS and (sums >= 2 or 2 * agree >= numbers):
        return True if sums >= 2 and 2 * agree > numbers else None
    is_far, counts = (np.abs(row) > 2.1 * peaks).any(), (row == run[1]).sum()
    is_doubtful = (terms > 2 and sums == numbers > 1) or (
        is_far and (is_unlike or counts == numbers)
    )
    return None if is_doubtful else False


def _measure(batches: Iterable[tuple[Array, Floats]], suspects: Array) -> tuple[Floats, ...]:
    """The suspects' values; the run above each, then that of all; and the range of the others."""
    rows, above, so_far, low, high = [], [], np.zeros(()), np.nan, np.nan
    for lines, values in batches:
        values = np.where(np.abs(values) < 1e150, values, np.nan)  # So that no sum overflows.
        is_suspect = np.isin(lines, suspects)
        stretches = np.split(values, np.flatnonzero(is_suspect))
        running = so_far + np.cumsum([_as_run(each).sum(axis=1) for each in stretches], axis=0)
        rows.append(values[is_suspect])
        above.append(running[:-1])
        so_far = running[-1]
        low = np.fmin(low, np.fmin.reduce(values[~is_suspect], initial=np.nan))
        high = np.fmax(high, np.fmax.reduce(values[~is_suspect], initial=np.nan))
    return np.concatenate(rows), np.concatenate([*above, so_far[None]]), low, high  # type: ignore[return-value]


def _as_run(values: Floats) -> Floats:
    """What adds up over rows: the values, whether each is known, and whether it is not 0."""
    known = np.nan_to_num(values)
    return np.array([known, ~np.isnan(values), known != 0])


def _weigh(row: Floats, run: Floats) -> _Evidence:
    total, count, terms = run
    is_equal = (np.abs(total - row) <= _ROUNDING * np.abs(row)) & (count > 0)
    is_mean = (np.abs(total / np.maximum(count, 1) - row) <= _ROUNDED_MEAN * np.abs(row)) & (
        count > 0
    )
    is_sum = is_equal & (terms >= 2)
    return _Evidence(
        int((is_equal | is_mean).sum()), int(is_sum.sum()), int(terms[is_sum].max(initial=0))
    )

"""Rows that sum up other rows. Arithmetic decides, since a firm can be named Total."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from surestep._core import Array, Floats, counted, quoted
from surestep._tables.cells import stripped
from surestep._tables.part import Batch, Piece, Want
from surestep._tables.text.margins import Layout, Verdict
from surestep._tables.text.numbers import value_of

_SUM = (
    r"(?:grand|sub)?-?totals?|tota(?:le|al|lt|les|ux)|sums?|summ[ae]|somme|som|suma|soma|razem"
    r"|(?:zwischen|gesamt)summe|(?:ins)?gesamt|gesamtergebnis|celkem|toplam|итого|всего"
)
_MEAN = r"average|mean|avg|mittelwert|durchschnitt|moyenne|promedio"
_OTHER = (
    r"count|n|obs(?:ervations)?|anzahl|median|min(?:imum)?|max(?:imum)?|variance|st?d"
    r"|st(?:andar)?d?\.? ?dev\w*"
)
_ALONE = rf"all|overall|[合总總小][计計]|합계|{_OTHER}"
LABEL = re.compile(rf"(?i)^\W*(?:{_SUM}|{_MEAN})\b|\b(?:{_SUM})\W*$|^\W*(?:{_ALONE})\W*$")
"""A cell that may name a row of totals."""
WORDS = rf"(?i){_SUM}|{_MEAN}|^\W*(?:{_ALONE})\W*$"
"""What such a cell must hold, for a quick first search."""

_NO_SUM = re.compile(rf"(?i)\W*(?:{_MEAN}|{_OTHER})\b")
_WITNESSES = 4
_MOST_LABELS, _MOST_GROUPS = 20_000, 100
_ROUNDING, _ROUNDED_MEAN = 2e-3, 1e-2  # A sheet sums exact values, and exports rounded ones.
_MANY = 5
_FAR = 2.1  # In a doubling series, too, each value is the sum of those before it.
_LONG_FILE = 1000


class Totals:
    """Looks at the rows with a label such as Total, and at the first and the last row."""

    def __init__(self, layout: Layout, wants: Sequence[Want]) -> None:
        self._layout, self._labels, self._uses = layout, dict[int, str](), Counter[str]()
        numeric, width = layout.numeric, len(layout.outline.names)
        others = [j for j in range(width) if j not in numeric]
        self.label_columns = sorted({0, *others[:_WITNESSES]})
        own = {w.position: w for w in wants if w.position in numeric and w.role != "text"}
        positions = dict.fromkeys([*numeric[:_WITNESSES], *own])
        self.witnesses = [own.get(j, Want(j, "numbers")) for j in positions][: 2 * _WITNESSES]
        """The columns whose sums are checked, wanted or not."""

    def suspect(self, labels: Mapping[int, str]) -> None:
        """Take the lines that have such a label. One that a fitted model knows is a category."""
        fields = self._layout.context.fitted.values()
        self._uses.update(labels.values())
        new = {word for word in set(labels.values()) if all(word not in f.order for f in fields)}
        new -= {word for word in new if self._uses[word] > 1 and re.fullmatch(_OTHER, word.lower())}
        if new:
            found = self._labels | {line: word for line, word in labels.items() if word in new}
            self._labels = dict(sorted(found.items())[-_MOST_LABELS:])

    def without(self, pieces: list[Piece], last: list[str]) -> tuple[list[Piece], list[str]]:
        """The other rows, and notes. `last` has the cells of the last row."""
        layout, labels = self._layout, self._labels
        margin = _FAR if sum(piece.size for piece in pieces) > _LONG_FILE else 1
        ends, suspects = [], set(labels)
        for k, inwards in ((0, slice(_LONG_FILE)), (-1, slice(None, -_LONG_FILE, -1))):
            lines, values = self._numbers(pieces[k].make().take(inwards))
            ends.append(int(lines[0]))
            if (np.abs(values[0]) > margin * np.fmax.reduce(np.abs(values[1:]), initial=-1)).any():
                suspects.add(ends[-1])
        if not suspects:
            return pieces, []  # This spares most files a pass.
        (top, end), notes = ends, []
        found = list(self._find(pieces, sorted(suspects), top, end, last))
        if end in labels and end not in found and self._uses[labels[end]] == 1:
            notes.append(f"Kept {layout.unit} {end}, {quoted(labels[end])}, as data: it is no sum.")
        if found:
            more = f" and {counted(len(found) - 1, 'more such row')}" if len(found) > 1 else ""
            notes.append(f"Skipped {layout.unit} {found[0]}{more}: a total of other rows.")
            for k, piece in enumerate(pieces):
                if not (is_kept := ~np.isin((batch := piece.make()).lines, found)).all():
                    pieces[k] = layout.context.keep(batch.take(is_kept))
        return pieces, notes

    def _find(
        self, pieces: list[Piece], lines: list[int], top: int, end: int, last: list[str]
    ) -> Iterator[int]:
        labels, uses, as_data = self._labels, self._uses, Counter[str]()
        rows, above, low, high = self._measure(pieces, lines)
        skipped = np.zeros_like(above[0])
        starts = [skipped]  # Where a group of rows may begin: at the top, or below a total.
        for k, (line, row) in enumerate(zip(lines, rows, strict=True)):
            label, has_company = labels.get(line, ""), len(starts) > 1
            is_below = end in labels and end - line <= 2 * (len(lines) - 1 - k)
            is_lone, is_no_sum = is_below and uses[label] == 1, bool(_NO_SUM.match(label))
            # Among the many rows of a grade named Average, some would add up by chance.
            is_grade = is_no_sum and not (is_lone or has_company)
            if is_grade or (as_data[label] >= _MANY and line < end):
                continue
            runs = [above[k] - skipped - start for start in (starts[0], *starts[-_MOST_GROUPS:])]
            if line == top:
                runs = [above[-1] - _as_run(row[None])]  # Statistical offices put the total on top.
            is_outside = ((row < low) | (row > high))[~np.isnan(row)]
            if label:
                # A pivot table's margin is a mean of other rows than these.
                is_odd = is_no_sum or label == "All" or is_outside.any() or not len(is_outside)
                is_unlike = is_lone and is_odd and line - top >= _MANY
                verdict = _judge(row, runs, is_below, has_company, is_unlike)
            else:
                is_unlike = line == end and self._layout.is_stranger(last) and is_outside.all()
                verdict = _judge_unlabelled(row, runs[0], np.fmax(high, -low), is_unlike)
            if self._layout.skips(verdict, line, "this may be a total or another summary of rows"):
                yield line
                starts.append(above[k] - skipped)
                skipped = skipped + _as_run(row[None])
            else:
                as_data[label] += 1

    def _measure(self, pieces: list[Piece], suspects: list[int]) -> tuple[Array, ...]:
        """The suspects' values; the run above each, then that of all; and the others' range."""
        rows, above, so_far, ends = [], [], np.zeros(()), list[Floats]()
        for lines, values in (self._numbers(piece.make()) for piece in pieces):
            is_suspect = np.isin(lines, suspects)
            stretches = np.split(values, np.flatnonzero(is_suspect))
            running = so_far + np.cumsum(list(map(_as_run, stretches)), axis=0)
            rows.append(values[is_suspect])
            above.append(running[:-1])
            so_far, values[is_suspect] = running[-1], np.nan
            ends += np.fmin.reduce(values), np.fmax.reduce(values)
        runs = np.concatenate([*above, so_far[None]])
        return np.concatenate(rows), runs, np.fmin.reduce(ends), np.fmax.reduce(ends)

    def _numbers(self, batch: Batch) -> tuple[Array, Floats]:
        (columns, lines, _), layout = batch, self._layout
        values = np.full((len(lines), len(self.witnesses)), np.nan, order="F")
        for column, want in zip(values.T, self.witnesses, strict=True):
            kind, cells, levels, _ = columns[want]
            if levels is not None:
                read = [value_of(stripped(str(cell)), layout.likely_mark) for cell in levels]
                column[:] = np.append(read, np.nan)[cells]
            elif kind == "number":
                column[:] = cells
        values[np.abs(values) > 1e150] = np.nan  # So that no sum overflows.
        return lines, values


def _judge(
    row: Floats, runs: list[Floats], is_below: bool, has_company: bool, is_unlike: bool
) -> Verdict:
    """For a row with a label. Among other totals, one of a single row sums nothing."""
    numbers, (agree, sums, terms) = np.isfinite(row).sum(), max(_weigh(row, run) for run in runs)
    if agree == numbers > 0 and (sums or has_company or (is_unlike and numbers > 1)):
        return True
    if sums and 2 * agree >= numbers and (terms >= _MANY or is_below or has_company):
        return True if terms >= _MANY else None
    return None if is_unlike else False


def _judge_unlabelled(row: Floats, run: Floats, peaks: Floats, is_unlike: bool) -> Verdict:
    """The first or the last row may have its label in any language, or none."""
    numbers, agree, sizes = np.isfinite(row).sum(), _weigh(row, run)[0], np.abs(row)
    stands_out = (sizes > peaks) & ~np.isclose(sizes, 2 * peaks, rtol=0.02)
    _, sums, terms = _weigh(np.where(stands_out, row, np.nan), run)
    if terms >= _MANY and (sums >= 2 or 2 * agree >= numbers):
        return True if sums >= 2 and 2 * agree > numbers else None
    is_far = (sizes > _FAR * peaks).any() and run[1].max() >= _MANY
    is_count = (row == run[1]).sum() == numbers
    is_doubtful = (terms > 2 and sums == numbers > 1) or (is_far and (is_unlike or is_count))
    return None if is_doubtful else False


def _as_run(rows: Floats) -> Floats:
    """For each column: the sum, and how many values there are, and are not 0."""
    return np.array([np.nansum(rows, 0), (~np.isnan(rows)).sum(0), (np.abs(rows) > 0).sum(0)])


def _weigh(row: Floats, run: Floats) -> tuple[int, int, int]:
    """How many of a row's numbers are a sum or a mean of the run, and how many a sum; and the most
    values other than 0 in one of those sums."""
    total, count, terms = run
    is_equal = np.abs(total - row) <= _ROUNDING * np.abs(row)
    is_mean = np.abs(total / np.maximum(count, 1) - row) <= _ROUNDED_MEAN * np.abs(row)
    agrees, is_sum = (is_equal | is_mean) & (count > 0), is_equal & (terms >= 2)
    return agrees.sum(), is_sum.sum(), terms[is_sum].max(initial=0)

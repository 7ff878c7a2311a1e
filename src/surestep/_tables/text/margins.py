"""What people write around a table's data: units below the header, and remarks at the foot."""

import re
import unicodedata
from collections import Counter
from itertools import chain

from surestep._core import InputError, Option
from surestep._tables.part import Context, Outline
from surestep._tables.text.header import Header, Row, filled, is_numeral
from surestep._tables.text.kinds import tags_of
from surestep._tables.text.numbers import CURRENCY, MEASURE, MISSING, PLACEHOLDERS, marks_proved

Verdict = bool | None
"""True for a row that is no data, False for data, and None if it could be either."""

_MOST_COLUMNS_WITH_A_SAY = 50
_UNIT = re.compile(rf"[(\[]\D.*[)\]]|(?:in )?(?:{CURRENCY}|{MEASURE}|[mhstKWVN%]|percent)(?:/\w+)?")
_REMARK = re.compile(
    r"(?i)\W*(?:(?:data )?sources?|(?:foot)?notes?|quellen?|fuente|fonte|bron|hinweis|anmerkung"
    r"|n\.?b\.?|copyright|(?:last )?updated|generated|exported|downloaded|printed|retrieved)"
    r"(?: on| at| by| from)?\s*:"
)
_SIGN_OFF = re.compile(r"```|~~~|©|[#*†]+ ?[^\W\d_]+ |# |\(?\d[\d,]* (rows?|records?)\b|\x1a")


class Layout:
    """Where a table's data starts and what it looks like, going by the first rows."""

    def __init__(
        self, name: str, separator: str, header: Header, top: list[Row], context: Context
    ) -> None:
        self.context, self.separator, self.unit = context, separator, "line" if separator else "row"
        self.place, self.notes, self.start = f"{name}, {self.unit}", list(header.notes), header.line
        self._width, self._gaps = len(header.names), MISSING.union(PLACEHOLDERS, context.markers)
        form = f"separated by {separator!r}" if separator else "a workbook"
        self.outline = Outline(name, form, header.names, separator or None, header.is_written)
        top = [row for row in top if row.line > header.line]
        rows = [row.cells for row in top[1:] or top]
        self._columns = [[row[j] for row in rows if j < len(row)] for j in range(self._width)]
        values = ([cell for cell in cells if cell not in self._gaps] for cells in self._columns)
        shares = (sum(map(is_numeral, cells)) / max(len(cells), 1) for cells in values)
        self.numeric = [j for j, share in enumerate(shares) if share >= 0.5]
        self._has_remarks = any(_REMARK.match(row[0]) for row in rows[: len(rows) // 2])
        verdict = self._are_units(top[0].cells) if top and header.is_written else False
        if top and self.skips(verdict, top[0].line, "this could be data or a row of units"):
            self.notes.append(f"Skipped {self.unit} {top[0].line}: a row of units.")
            self.start = top[0].line
        columns = self._columns[:_MOST_COLUMNS_WITH_A_SAY] if separator else []
        self.outline.marks = marks = marks_proved(Counter(chain(*map(tags_of, c))) for c in columns)
        self.likely_mark = context.reading.decimal or ("comma" if marks == {"comma"} else "point")

    def skips(self, verdict: Verdict, line: int, doubt: str) -> bool:
        if verdict is None and not self.context.reading.doubtful_rows:
            skip, keep = Option("doubtful_rows", "skip"), Option("doubtful_rows", "keep")
            raise InputError(f"{self.place} {line}: {doubt}; pass ", skip, " or ", keep)
        return self.context.reading.doubtful_rows == "skip" if verdict is None else verdict

    def _are_units(self, cells: list[str]) -> Verdict:
        """For the row below the header: words, and no number, where the others have numbers."""
        if self._width > 1 and set(cells) - {""} == {"-"} and "-" not in self.context.markers:
            return "" in cells or None  # A dash stands for no unit, but also for a gap.
        words = self._where_numbers_go(cells)
        if not words or any(is_numeral(word) or word.startswith("#") for word in words):
            return False
        if any(_UNIT.fullmatch(unicodedata.normalize("NFKC", word)) for word in words):
            return not any(word[0].isdigit() for word in words)
        return None if len(set(words)) > 1 else False

    def opens_footer(self, cells: list[str], is_after_blank: bool) -> Verdict:
        j, first = next((j, cell) for j, cell in enumerate(cells) if cell)
        is_alone = filled(cells) == 1 and self._width > 1
        is_misplaced = j in self.numeric and not is_numeral(first) and first not in self._gaps
        is_odd = is_alone or is_misplaced or len(cells) != self._width
        if _REMARK.match(first) and not self._has_remarks:
            return True if is_odd or is_after_blank else None
        if self._has_numbers(cells) or first in self._gaps:
            return False
        if _SIGN_OFF.match(first):
            return is_odd
        words = len(first.split())
        if is_after_blank and (is_alone or (self.numeric and is_odd)):
            return words > 1 or (j > 0 and is_misplaced)
        return is_alone and (is_misplaced or len(cells) < self._width) and words > 2 and j == 0

    def continues_footer(self, cells: list[str]) -> bool:
        first = next(filter(None, cells))
        is_data = self._has_numbers(cells) or (not self.numeric and filled(cells) == self._width)
        return bool(_REMARK.match(first) or _SIGN_OFF.match(first)) or not is_data

    def is_stranger(self, cells: list[str]) -> bool:
        """Whether the row has a new label, or none, in a column whose labels repeat."""
        return any(
            j not in self.numeric and 2 * len(set(seen)) <= len(seen) and cell not in seen[:-1]
            for j, (cell, seen) in enumerate(zip(cells, self._columns, strict=False))
        )

    def _has_numbers(self, cells: list[str]) -> bool:
        """Whether it has numbers where they belong, with no sentence in place of the first."""
        values = self._where_numbers_go(cells)
        return any(map(is_numeral, values)) and (is_numeral(values[0]) or " " not in values[0])

    def _where_numbers_go(self, cells: list[str]) -> list[str]:
        return [cells[j] for j in self.numeric if j < len(cells) and cells[j] not in self._gaps]

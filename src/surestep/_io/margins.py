"""What people write around a table's data: units below the header, and remarks at the foot."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import polars as pl

from surestep._columns.amounts import CURRENCY, MEASURE
from surestep._columns.cells import MISSING_MARKERS, PLACEHOLDERS

Verdict = bool | None
"""True for a row that is no data, False for data, and None if it could be either."""

_NUMERAL = re.compile(r"\W*\d[\W\d]*([eE][-+]?\d+)?")
_UNIT = rf"^(?:[(\[]\D.*[)\]]|(?:in )?(?:{CURRENCY}|{MEASURE}|[mhstKWVN%]|percent)(?:/\w+)?)$"
_REMARK = re.compile(
    r"(?i)\W*(?:(?:data )?sources?|(?:foot)?notes?|quellen?|fuente|fonte|bron|hinweis|anmerkung"
    r"|n\.?b\.?|copyright|(?:last )?updated|generated|exported|downloaded|printed|retrieved)"
    r"(?: on| at| by| from)?\s*:"
)
_SIGN_OFF = re.compile(r"```|~~~|©|[#*†]+ ?[^\W\d_]+ |# |\(?\d[\d,]* (rows?|records?)\b|\x1a")


class Row(NamedTuple):
    position: int
    cells: list[str]


def is_numeral(cell: str) -> bool:
    """Digits and no words: a number, an amount or a date."""
    return _NUMERAL.fullmatch(cell.strip()) is not None


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


@dataclass(frozen=True)
class Pattern:
    """What a table's data looks like, going by its first rows."""

    width: int
    numeric: frozenset[int]
    gaps: frozenset[str]
    markers: Sequence[str]
    has_remarks_in_data: bool

    @classmethod
    def of(cls, rows: Sequence[Row], width: int, markers: Sequence[str]) -> Self:
        gaps = frozenset({*MISSING_MARKERS, *PLACEHOLDERS, *markers})
        numeric = set()
        for j in range(width):
            cells = [row.cells[j].strip() for row in rows if j < len(row.cells)]
            values = [cell for cell in cells if cell not in gaps]
            if values and 2 * sum(map(is_numeral, values)) >= len(values):
                numeric.add(j)
        remarks = any(_REMARK.match(row.cells[0]) for row in rows[: len(rows) // 2])
        return cls(width, frozenset(numeric), gaps, markers, remarks)

    def holds_units(self, cells: list[str]) -> Verdict:
        """For the row below the header: words, and no number, where the others have numbers."""
        marks = {cell.strip() for cell in cells}
        if self.width > 1 and marks - {""} == {"-"} and "-" not in self.markers:
            return "" in marks or None  # A dash stands for no unit, but also for a gap.
        words = [cell for cell in self._where_numbers_go(cells) if cell not in self.gaps]
        if not words or any(is_numeral(word) or word.startswith("#") for word in words):
            return False
        if pl.Series(words).str.normalize("NFKC").str.contains(_UNIT).any():
            return not any(word[0].isdigit() for word in words)
        return None if len(set(words)) > 1 else False

    def opens_footer(self, cells: list[str], after_blank: bool) -> Verdict:
        j, first = next((j, cell.strip()) for j, cell in enumerate(cells) if cell.strip())
        is_alone = filled(cells) == 1 and self.width > 1
        is_misplaced = j in self.numeric and not is_numeral(first) and first not in self.gaps
        is_odd = is_alone or is_misplaced or len(cells) != self.width
        if _REMARK.match(first) and not self.has_remarks_in_data:
            return True if is_odd or after_blank else None
        if self._has_numbers(cells) or first in self.gaps:
            return False
        if _SIGN_OFF.match(first):
            return is_odd
        words = len(first.split())
        if after_blank and (is_alone or (self.numeric and is_odd)):
            return words > 1 or (j > 0 and is_misplaced)
        return is_alone and (is_misplaced or len(cells) < self.width) and words > 2 and j == 0

    def continues_footer(self, cells: list[str]) -> bool:
        first = next(cell.strip() for cell in cells if cell.strip())
        is_data = self._has_numbers(cells) or (not self.numeric and filled(cells) == self.width)
        return bool(_REMARK.match(first) or _SIGN_OFF.match(first)) or not is_data

    def _has_numbers(self, cells: list[str]) -> bool:
        """Whether it has numbers where they belong, with no sentence in place of the first."""
        values = [cell for cell in self._where_numbers_go(cells) if cell not in self.gaps]
        return any(map(is_numeral, values)) and (is_numeral(values[0]) or " " not in values[0])

    def _where_numbers_go(self, cells: list[str]) -> list[str]:
        return [cell.strip() for j, cell in enumerate(cells) if j in self.numeric]

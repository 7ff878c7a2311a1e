"""How a table is written. `--help` lists the choices, so this imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]
PlainPercent = Literal["fractions", "points"]
DoubtfulRows = Literal["keep", "skip"]


@dataclass(frozen=True)
class Habits:
    """What a model remembers of the file that it was fitted to, in order to read the next one."""

    missing: Sequence[str] = ()
    decimal_comma: bool = False
    """If so, `2.500` in the next file may well be thousands."""
    decimal_point: bool = False
    """If so, `1.100` beside `980` in the next file is no cause for doubt."""
    names: Sequence[str] = ()
    """The columns in order, if the file had no header."""
    target: str | None = None
    """The one of `names` that the next file may lack."""


@dataclass(frozen=True)
class Dialect:
    """What the user has said about a file. None leaves the matter to the file's own evidence."""

    encoding: str = "utf-8"
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    missing: Sequence[str] = ()
    percent: PlainPercent | None = None
    """What a number with no sign is among percentages: 0.05 or 5, for 5%."""
    sheet: str | None = None
    header: bool = True
    names: Sequence[str] = ()
    """The columns in order, for a file with no header."""
    row_names: bool = False
    """The rows start with a name that the header has no entry for."""
    doubtful_rows: DoubtfulRows | None = None
    """What to do with a row that could be data, or a total, units or a footnote."""
    fitted: Habits = Habits()

    @property
    def markers(self) -> tuple[str, ...]:
        return tuple(marker.strip() for marker in (*self.fitted.missing, *self.missing))

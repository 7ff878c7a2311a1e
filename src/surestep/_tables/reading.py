"""What the user says about a table. `--help` lists the choices, so this imports nothing heavy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from surestep._core import InputError, Option, listed

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]
PlainPercent = Literal["fractions", "points"]
DoubtfulRows = Literal["keep", "skip"]
LetterCase = Literal["keep", "merge"]


@dataclass(frozen=True)
class Reading:
    """None leaves a matter to the file's own evidence."""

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
    """What to do with a row that could be data, or else a total, units or a remark."""
    letter_case: LetterCase | None = None
    """Whether labels that differ only in case are kept apart."""
    last_year: int | None = None
    """The latest year that a two-digit year can mean."""

    def __post_init__(self) -> None:
        named = {"decimal": DecimalMark, "date_order": DateOrder, "percent": PlainPercent}
        for name, choices in dict(
            named, doubtful_rows=DoubtfulRows, letter_case=LetterCase
        ).items():
            if (value := getattr(self, name)) not in (None, *get_args(choices)):
                raise InputError(Option(name, value), f" is none of {listed(get_args(choices))}")
        if self.last_year is not None and self.last_year not in range(1000, 10_000):
            raise InputError(Option("last_year", self.last_year), " is not a four-digit year")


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
    last_year: int | None = None
    exact_labels: bool = False
    """Its labels were taken as written, and so a frame's must match them exactly."""

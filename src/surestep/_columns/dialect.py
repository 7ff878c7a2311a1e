"""How a table spells its values. `--help` lists the choices, so this imports nothing heavy."""

from dataclasses import dataclass
from typing import Literal

DecimalMark = Literal["point", "comma"]
DateOrder = Literal["dmy", "mdy", "ymd"]


@dataclass(frozen=True)
class Dialect:
    """What the user has said about a file. None leaves the matter to the file's own evidence."""

    encoding: str = "utf-8"
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    missing: tuple[str, ...] = ()
    comma_expected: bool = False
    """The model's own file had decimal commas, so in this one `2.500` may well be thousands."""

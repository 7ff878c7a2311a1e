"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from surestep.tables.choices import DateOrder, DecimalMark
from surestep.tables.errors import InputError

EncodingOption = Annotated[
    str, Option("--encoding", metavar="NAME", help="Text encoding, such as cp1252 or utf-16.")
]
DecimalOption = Annotated[
    DecimalMark | None, Option("--decimal", help="Decimal mark, if the file leaves it open.")
]
DateOrderOption = Annotated[
    DateOrder | None, Option("--date-order", help="How to read 01/02/2024, if that is open.")
]
MissingOption = Annotated[
    list[str] | None,
    Option("--missing", metavar="TEXT", help="Another marker of a missing value. Repeatable."),
]


def check_plot_name(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot draw {path}: --plot takes a .png, .svg or .pdf file")

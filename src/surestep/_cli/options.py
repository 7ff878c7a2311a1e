"""Options that several commands share, and how a command takes a group of them as one."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from surestep._columns.dialect import DateOrder, DecimalMark, Dialect
from surestep._core import InputError


@dataclass(frozen=True)
class FileOptions:
    missing: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Another marker of a missing value. Repeatable."),
    ] = None
    decimal: Annotated[
        DecimalMark | None, Option(help="Decimal mark, if the file leaves it open.")
    ] = None
    date_order: Annotated[
        DateOrder | None, Option(help="How to read 01/02/2024, if that is open.")
    ] = None
    encoding: Annotated[
        str, Option(metavar="NAME", help="Text encoding, such as cp1252 or utf-16.")
    ] = "utf-8"

    def dialect(self, known_markers: Sequence[str] = (), comma_expected: bool = False) -> Dialect:
        markers = (*known_markers, *(self.missing or ()))
        return Dialect(self.encoding, self.decimal, self.date_order, markers, comma_expected)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass among the parameters, and pass on the whole."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields[name]})
        command(**values)

    flat = [each for name in own for each in fields.get(name, {name: own[name]}).values()]
    vars(run)["__signature__"] = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])
    return functools.update_wrapper(run, command, ["__name__", "__doc__"])


def check_plot_name(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot draw {path}: --plot takes a .png, .svg or .pdf file")

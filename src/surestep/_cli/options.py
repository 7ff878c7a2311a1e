"""Options that several commands share, and how a command takes a group of them as one."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any

from typer import Option

from surestep._columns.dialect import (
    DateOrder,
    DecimalMark,
    Dialect,
    DoubtfulRows,
    Habits,
    PlainPercent,
)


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
    percent: Annotated[
        PlainPercent | None, Option(help="Whether 5% is written 0.05 or 5 where it has no sign.")
    ] = None
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="The sheet of a workbook, by name or number.")
    ] = None
    no_header: Annotated[
        bool, Option("--no-header", help="Call the columns column_1, column_2 and so on.")
    ] = False
    names: Annotated[
        str | None, Option(metavar="A,B", help="The columns of a file with no header, in order.")
    ] = None
    row_names: Annotated[
        bool, Option("--row-names", help="Each row starts with a name that the header lacks.")
    ] = False
    doubtful_rows: Annotated[
        DoubtfulRows | None, Option(help="For rows that could be data, or totals, units or notes.")
    ] = None

    def dialect(self, fitted: Habits = Dialect.fitted) -> Dialect:
        return Dialect(
            encoding=self.encoding,
            decimal=self.decimal,
            date_order=self.date_order,
            missing=tuple(self.missing or ()),
            percent=self.percent,
            sheet=self.sheet,
            header=not self.no_header,
            names=tuple(name.strip() for name in self.names.split(",")) if self.names else (),
            row_names=self.row_names,
            doubtful_rows=self.doubtful_rows,
            fitted=fitted,
        )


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

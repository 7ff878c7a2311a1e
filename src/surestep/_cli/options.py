"""Options that several commands share, and how a command takes a group of them as one."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from surestep._core import InputError
from surestep._core.files import check_outputs, check_plot_name
from surestep._tables.reading import (
    DateOrder,
    DecimalMark,
    DoubtfulRows,
    LetterCase,
    PlainPercent,
    Reading,
)

ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model that `fit` saved.")]
NewRows = Annotated[Path, Argument(help="Rows in any format that `fit` reads.")]
AsJson = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Exponentiate = Annotated[bool, Option("--exponentiate", help="Show odds ratios or relativities.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw it to this PNG, SVG or PDF file.")]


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
    letter_case: Annotated[
        LetterCase | None, Option(help="For common labels that differ only in letter case.")
    ] = None
    last_year: Annotated[
        int | None, Option(metavar="YEAR", help="The latest year that two digits can mean.")
    ] = None

    def reading(self) -> Reading:
        options: dict[str, Any] = vars(self) | {
            "missing": self.missing or (),
            "names": [name.strip() for name in self.names.split(",")] if self.names else (),
        }
        return Reading(header=not options.pop("no_header"), **options)


class OnceOnly(TyperCommand):
    """Refuses a second value for an option that takes one, where Click would drop the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            if times > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                ctx.fail(f"{option.opts[0]} takes one value, and was given {times} times.")
        return super().parse_args(ctx, args)


def check_plot(plot: Path | None, *inputs: Path) -> None:
    """Refuse a picture that could not be saved, before any work is done."""
    check_plot_name(plot)
    check_outputs([plot], inputs)


def number_or(word: str, text: str | None, flag: str) -> Any:
    try:
        return text if text is None or text == word else float(text)
    except ValueError:
        raise InputError(f"{flag} takes a number, or {word}") from None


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

"""The `surestep` command.

Each command is a module that declares its options and imports its work only when it runs:
scikit-learn alone takes longer to import than `--help` may take to answer.
"""

import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from surestep import __version__
from surestep.cli.demo import demo
from surestep.cli.fit import fit
from surestep.cli.predict import predict
from surestep.cli.reproduce import reproduce
from surestep.cli.terminal import with_plain_errors

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, fit, predict, reproduce):
    app.command()(with_plain_errors(command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"surestep {__version__}")
        raise typer.Exit


@app.callback()
def _surestep(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Fit linear models to their optimum, on raw columns, with no learning rate to tune."""


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may not fit the locale.
    app(arguments, prog_name="surestep")

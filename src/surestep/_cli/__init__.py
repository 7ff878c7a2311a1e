"""The `surestep` command."""

import io
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated

import typer

from surestep import __version__
from surestep._cli.commands.demo import demo
from surestep._cli.commands.effects import effects
from surestep._cli.commands.evaluate import evaluate
from surestep._cli.commands.fit import fit
from surestep._cli.commands.predict import predict
from surestep._cli.commands.reproduce import reproduce
from surestep._cli.commands.summary import summary
from surestep._cli.options import OnceOnly, with_option_groups
from surestep._cli.output.terminal import plain_errors

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (demo, fit, predict, summary, effects, evaluate, reproduce):
    app.command(cls=OnceOnly)(plain_errors()(with_option_groups(command)))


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
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        app(arguments, prog_name="surestep")

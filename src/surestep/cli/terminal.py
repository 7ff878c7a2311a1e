"""Messages. They go to standard error, which leaves standard output to results."""

import functools
import sys
import unicodedata
from collections.abc import Callable

import typer

from surestep.tables.errors import InputError

_DIRECTION_CONTROLS = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def printable(text: str) -> str:
    """Spell out whatever would move the cursor, colour the screen or reverse the line."""
    return "".join(ascii(char)[1:-1] if _is_control(char) else char for char in text)


def _is_control(char: str) -> bool:
    return (
        unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(char) in _DIRECTION_CONTROLS
    )


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def with_plain_errors(command: Callable[..., None]) -> Callable[..., None]:
    """End on one line, not a traceback, for anything that is not a fault in surestep."""

    @functools.wraps(command)
    def run(**options: object) -> None:
        try:
            command(**options)
        except InputError as error:
            tell(f"Error: {error}")
            raise typer.Exit(1) from None
        except MemoryError:
            tell("Error: out of memory; use fewer rows, columns or classes")
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            tell("Interrupted.")
            raise typer.Exit(130) from None

    return run

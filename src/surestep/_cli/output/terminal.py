"""Messages. They go to standard error, which leaves standard output to results."""

import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from surestep._core import InputError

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


@contextmanager
def plain_errors() -> Iterator[None]:
    """End on one line, not a traceback, for anything that is not a fault in surestep."""
    try:
        yield
    except InputError as error:
        tell(f"Error: {error}")
        raise typer.Exit(1) from None
    except MemoryError:
        tell("Error: out of memory; use fewer rows, columns or classes")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        tell("Interrupted.")
        raise typer.Exit(130) from None

"""Messages. They go to standard error, which leaves standard output to results."""

import errno
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import typer

from surestep._core import InputError, Message, for_command
from surestep._core.printable import printable


def tell(message: str) -> None:
    print(printable(for_command(message)), file=sys.stderr)


class _Stopped(BaseException):
    """A signal to end, raised so that unfinished outputs are removed on the way out."""


@contextmanager
def _signals_as_errors() -> Iterator[None]:
    def stop(number: int, frame: object) -> None:
        raise _Stopped(number)

    # One that is ignored, as under nohup, stays ignored.
    endings = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    endings = [each for each in endings if signal.getsignal(each) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        endings = []
    for ending in endings:
        signal.signal(ending, stop)
    try:
        yield
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)


@contextmanager
def printing() -> Iterator[None]:
    """Flush standard output at the end, and call a full disk bad input."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        with suppress(OSError):  # Else Python tries again at exit, and prints a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise InputError(
            f"cannot write {error.filename or 'the output'}: {error.strerror}"
        ) from error


@contextmanager
def plain_errors() -> Iterator[None]:
    """End on one line, not a traceback, for anything that is not a fault in surestep."""
    try:
        with _signals_as_errors(), printing():
            yield
    except _Stopped as stop:
        tell("Terminated.")
        raise typer.Exit(128 + stop.args[0]) from None
    except InputError as error:
        tell(Message("Error: ", error.message))
        raise typer.Exit(1) from None
    except MemoryError:
        tell("Error: out of memory; lower --memory, or use fewer terms or classes")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        tell("Interrupted.")
        raise typer.Exit(130) from None

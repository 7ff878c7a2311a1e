"""Progress of a fit: a live line in a terminal, and an occasional plain one in a log."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from surestep._cli.output.terminal import tell

SECONDS_BETWEEN_LOG_LINES = 5.0


class ProgressLine:
    """Its methods may be called from several threads."""

    def __init__(self, status: Any) -> None:
        self._status, self._logged = status, time.monotonic()

    def of_pass(self, number: int, done: int, total: int) -> None:
        self._show(f"pass {number}, {done:,} of {total:,} rows")

    def of_step(self, progress: Any) -> None:
        newton = f", Newton step {progress.newton_steps}" if progress.newton_steps else ""
        gap = f", gap {progress.gap:.1e}" if math.isfinite(progress.gap) else ""
        place = f"fit {progress.fit + 1}, epoch {progress.epoch}{newton}"
        self._show(f"{place}, objective {progress.objective:.7g}{gap}")

    def _show(self, line: str) -> None:
        if self._status:
            self._status.update(line)
        elif time.monotonic() - self._logged > SECONDS_BETWEEN_LOG_LINES:
            self._logged = time.monotonic()
            tell(line)


@contextmanager
def progress_line() -> Iterator[ProgressLine]:
    with ExitStack() as stack:
        status = None
        if sys.stderr.isatty():
            from rich.console import Console

            status = stack.enter_context(Console(stderr=True, highlight=False).status("reading"))
        yield ProgressLine(status)

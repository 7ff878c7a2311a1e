"""Progress of a fit: a live line in a terminal, and an occasional plain one in a log."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from surestep.linear_model import Progress

SECONDS_BETWEEN_LOG_LINES = 5.0


def describe(progress: Progress, fits: int) -> str:
    which = f"fit {progress.fit + 1} of {fits}, " if fits > 1 else ""
    gap = f", gap {progress.gap:.1e}" if math.isfinite(progress.gap) else ""
    newton = f", Newton step {progress.newton_steps}" if progress.newton_steps else ""
    return f"{which}epoch {progress.epoch}{newton}, objective {progress.objective:.7g}{gap}"


@contextmanager
def show_progress(fits: int) -> Iterator[Callable[[Progress], None]]:
    """A callback for `fit`, which may call it from several threads."""
    console = Console(stderr=True, highlight=False)
    last_logged = time.monotonic()

    def update(progress: Progress) -> None:
        nonlocal last_logged
        line = Text(describe(progress, fits))
        status.update(line)
        if not console.is_terminal and time.monotonic() - last_logged > SECONDS_BETWEEN_LOG_LINES:
            last_logged = time.monotonic()
            console.print(line)

    with console.status("starting (the first run compiles the solver)") as status:
        yield update

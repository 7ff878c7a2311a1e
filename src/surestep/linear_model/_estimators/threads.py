"""Independent fits side by side. The kernels release the GIL."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import joblib
import numba

Item = TypeVar("Item")


def in_threads(
    run: Callable[[int], Item], count: int, n_jobs: int | None, ended: threading.Event
) -> list[Item]:
    """Return run(0), run(1), ... Once one fails, `ended` tells the others to stop."""
    # joblib's worker processes lower Numba's thread count to their share of the cores.
    threads = numba.config.NUMBA_NUM_THREADS if n_jobs is None else joblib.effective_n_jobs(n_jobs)
    if min(threads, count) == 1:
        return [run(fit) for fit in range(count)]
    with ThreadPoolExecutor(min(threads, count)) as pool:
        try:
            return list(pool.map(run, range(count)))
        finally:
            ended.set()

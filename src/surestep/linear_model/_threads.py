"""Independent fits side by side. The kernels release the GIL."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar

from surestep.linear_model._plan import Plan

Item = TypeVar("Item")


def each_fit(run: Callable[[Plan, int], Item], plan: Plan, threads: int) -> list[Item]:
    """Return run(plan, fit) for each fit. Once one fails, the others stop at their next report."""
    fits, ended = range(len(plan.objectives)), threading.Event()
    if min(threads, len(fits)) == 1:
        return [run(plan, fit) for fit in fits]

    def report(progress: Any) -> None:
        if ended.is_set():
            raise CancelledError
        if plan.callback:
            plan.callback(progress)

    with ThreadPoolExecutor(min(threads, len(fits))) as pool:
        try:
            return list(pool.map(lambda fit: run(plan._replace(callback=report), fit), fits))
        finally:
            ended.set()

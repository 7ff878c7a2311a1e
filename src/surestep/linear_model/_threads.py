"""Independent fits side by side. The kernels release the GIL."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import cached_property
from typing import Any, TypeVar

from surestep.linear_model._plan import Plan

Item = TypeVar("Item")


class cached(cached_property[Item]):
    """Before Python 3.12, a `cached_property` has one lock, which all fits would wait for."""

    def __get__(self, instance: Any, owner: Any = None) -> Item:  # type: ignore[override]
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.attrname, self.func(instance))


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

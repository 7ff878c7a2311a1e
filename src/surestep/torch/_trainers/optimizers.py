"""What every adapter asks of a trainer's optimizers."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from surestep.torch._optimizers.base import Optimizer
from surestep.torch._optimizers.polyak import PolyakOptimizer


def unwrapped(optimizer: Any) -> Any:
    """Return what accelerate has wrapped, perhaps several times."""
    while type(optimizer).__module__.startswith("accelerate.") and hasattr(optimizer, "optimizer"):
        optimizer = optimizer.optimizer
    return optimizer


def ours(optimizers: Iterable[Any]) -> list[Optimizer]:
    """Return the surestep optimizers, unwrapped, and tell them that an adapter serves them."""
    found = [each for each in map(unwrapped, optimizers) if isinstance(each, Optimizer)]
    for optimizer in found:
        optimizer._host_checked = True
    return found


def clipping_harms(optimizer: Optimizer) -> bool:
    """These size their steps by the gradient's norm, which clipping would falsify."""
    return isinstance(optimizer, PolyakOptimizer)


@contextmanager
def averaged(optimizers: Iterable[Optimizer]) -> Iterator[None]:
    with ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(optimizer.averaged())
        yield

"""What every adapter asks of a trainer's optimizers."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from surestep.torch._optimizers.base import Optimizer


def ours(optimizers: Iterable[Any]) -> list[Optimizer]:
    return [optimizer for optimizer in optimizers if isinstance(optimizer, Optimizer)]


def clipping_harms(optimizer: Optimizer) -> bool:
    """Clipping shrinks the gradient but not the loss, which inflates a Polyak step.

    It also brings back the bias that `robust=False` is there to avoid.
    """
    options = optimizer.param_groups[0]
    return options.get("lower_bound") is not None or not options.get("robust", True)


@contextmanager
def averaged(optimizers: Iterable[Optimizer]) -> Iterator[None]:
    with ExitStack() as stack:
        for optimizer in optimizers:
            stack.enter_context(optimizer.averaged())
        yield

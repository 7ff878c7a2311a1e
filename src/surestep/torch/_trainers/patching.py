"""Changing one object of a trainer, where it has no hook. Its class is never touched."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any


def wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace one object's method by the decorated function, which gets the old method first."""

    def replace(function: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *a, **k: function(original, *a, **k)))

    return replace


@contextmanager
def replaced(owner: Any, **values: Any) -> Iterator[None]:
    """Set attributes for the length of a block."""
    originals = {name: getattr(owner, name) for name in values}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in originals.items():
            setattr(owner, name, value)

"""How kernels are compiled and cached, and how the shared rules get into them. Internal."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import overload, register_jitable

from surestep import losses
from surestep.rules import arithmetic, averaging, polyak, shrinkage

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED_MODULES = (arithmetic, averaging, polyak, shrinkage, losses)
_EXACT: dict[str, Any] = {"error_model": "numpy", "forceinline": True}
_ANY_ORDER = {"reassoc", "contract", "nsz"}


@functools.cache
def _fingerprint(folder: Path) -> str:
    sources = [Path(inspect.getfile(module)) for module in _SHARED_MODULES]
    sources += [Path(__file__), *sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def kernel(function: Function, **options: Any) -> Function:
    """Compile a loop that Python calls. It cannot allocate: its caller passes the buffers."""
    # Numba's cache notices edits only in the kernel's own file, so the name covers the others.
    function.__qualname__ += f"_{_fingerprint(Path(inspect.getfile(function)).parent)}"
    # Without the runtime, passing an array to a helper costs no atomic reference count.
    return numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False, **options)(function)


def summing_kernel(function: Function) -> Function:
    """Compile a loop whose sums may be reordered, which vectorizes them."""
    return kernel(function, fastmath=_ANY_ORDER)


def inline(function: Function) -> Function:
    """Let kernels call a helper."""
    return register_jitable(**_EXACT)(function)


def reduction(function: Function) -> Function:
    """Let kernels call a helper whose sums may be reordered, which vectorizes them."""
    return register_jitable(fastmath=_ANY_ORDER, **_EXACT)(function)


@overload(arithmetic.at_least, jit_options=_EXACT)
def _at_least(value, floor):  # type: ignore[no-untyped-def]
    return lambda value, floor: floor if value < floor else value


@overload(arithmetic.at_most, jit_options=_EXACT)
def _at_most(value, cap):  # type: ignore[no-untyped-def]
    return lambda value, cap: cap if value > cap else value


@overload(arithmetic.root, jit_options=_EXACT)
def _root(value):  # type: ignore[no-untyped-def]
    return lambda value: np.sqrt(value)


_OVERLOADED = (arithmetic.at_least, arithmetic.at_most, arithmetic.root)
for _module in _SHARED_MODULES:
    for _, _rule in inspect.getmembers(_module, inspect.isfunction):
        if _rule.__module__ == _module.__name__ and _rule not in _OVERLOADED:
            inline(_rule)

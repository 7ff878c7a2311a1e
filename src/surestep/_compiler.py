"""How kernels are compiled and cached, and how the rules get into them."""

import ast
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import numba
import numpy as np
from numba import extending, types
from numba.core import boxing

from surestep._rules import arithmetic, averaging, clipping, polyak, shrinkage

Function = TypeVar("Function", bound=Callable[..., Any])

_EXACT: dict[str, Any] = {"error_model": "numpy", "forceinline": True}
_ANY_ORDER = {"reassoc", "contract", "nsz"}


@functools.cache
def _source_and_imports(module: str) -> tuple[str, set[str]]:
    source = inspect.getsource(sys.modules[module])
    imported = {
        f"{node.module}.{name.name}" if f"{node.module}.{name.name}" in sys.modules else node.module
        for node in ast.parse(source).body
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("surestep.")
        for name in node.names
    }
    # A private package's own module runs first, and may register what the kernels call.
    package = module.rpartition(".")[0]
    return source, imported | ({package} if "._" in package else set())


@functools.cache
def fingerprint(module: str) -> str:
    """Hash a module's source, and that of all of ours that it imports, directly or not."""
    modules, digest = [module], hashlib.sha256()
    for each in modules:
        source, imported = _source_and_imports(each)
        digest.update(source.encode())
        modules += sorted(imported - set(modules))
    return digest.hexdigest()[:12]


def kernel(function: Function, **options: Any) -> Function:
    """Compile a loop that Python calls. It cannot allocate: its caller passes the buffers."""
    # Numba's cache notices edits only in the kernel's own file, so the name covers the others.
    function.__qualname__ += f"_{fingerprint(function.__module__)}"
    # Without the runtime, passing an array to a helper costs no atomic reference count.
    return numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False, **options)(function)


def summing_kernel(function: Function) -> Function:
    """Compile a loop whose sums may be reordered, which vectorizes them."""
    return kernel(function, fastmath=_ANY_ORDER)


def inline(function: Function) -> Function:
    """Let kernels call a helper."""
    return extending.register_jitable(**_EXACT)(function)


def reduction(function: Function) -> Function:
    """Let kernels call a helper whose sums may be reordered, which vectorizes them."""
    return extending.register_jitable(fastmath=_ANY_ORDER, **_EXACT)(function)


def inline_all(*modules: ModuleType) -> None:
    """Let kernels call the modules' functions, and the methods of their named tuples."""
    for module in modules:
        for _, each in inspect.getmembers(module):
            if getattr(each, "__module__", None) != module.__name__:
                continue
            if inspect.isfunction(each):
                inline(each)
            elif inspect.isclass(each) and tuple in each.__bases__:
                inline_methods(each)


class _TupleWithMethods(types.NamedTuple):
    """A type of our own, so that the methods' names mean nothing new for anyone else's tuples."""

    def __bool__(self) -> bool:
        return True  # Numba passes no `self` to a method of a type that is false, as () is.


extending.register_model(_TupleWithMethods)(extending.models.TupleModel)
extending.unbox(_TupleWithMethods)(boxing.unbox_tuple)


def inline_methods(kind: Any) -> None:
    """Let kernels call a named tuple's methods. Its subclasses share its compiled code."""
    extending.typeof_impl.register(kind)(
        lambda value, _: _TupleWithMethods([numba.typeof(each) for each in value], kind)
    )
    for name, method in inspect.getmembers(kind, inspect.isfunction):
        if not name.startswith("_"):
            inline(method)
            _dispatch(name)


@functools.cache
def _dispatch(name: str) -> None:
    @extending.overload_method(_TupleWithMethods, name, jit_options=_EXACT, strict=False)
    def choose(self: Any, *arguments: Any) -> Any:
        method = getattr(self.instance_class, name)
        return lambda self, *arguments: method(self, *arguments)


# A kernel has only numbers, so it needs none of these functions' tests for arrays.
_overload = functools.partial(extending.overload, jit_options=_EXACT)
_overload(arithmetic.at_least)(lambda a, b: lambda a, b: b if a < b else a)
_overload(arithmetic.at_most)(lambda a, b: lambda a, b: b if a > b else a)
_overload(arithmetic.root)(lambda a: lambda a: np.sqrt(a))
for _function in (arithmetic.or_else, arithmetic.clamp, arithmetic.soft_threshold):
    inline(_function)
inline_all(averaging, clipping, polyak, shrinkage)

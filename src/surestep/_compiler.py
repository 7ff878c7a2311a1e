"""How kernels are compiled and cached, and how the rules get into them."""

import ast
import functools
import hashlib
import importlib.util
import inspect
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba import extending, types
from numba.core import boxing

from surestep._rules import arithmetic, averaging, clipping, polyak, shrinkage

Function = TypeVar("Function", bound=Callable[..., Any])

_EXACT: dict[str, Any] = {"error_model": "numpy", "forceinline": True}
_ANY_ORDER = {"reassoc", "contract", "nsz"}

# With NUMBA_DISABLE_JIT=1, kernels run as the Python that they are written in.
COMPILES = not numba.config.DISABLE_JIT


@functools.cache
def _source_and_imports(module: str) -> tuple[str, set[str]]:
    source = inspect.getsource(sys.modules[module])
    # A private package's own module runs first, and may register what the kernels call.
    package = module.rpartition(".")[0]
    imported = {package} if "._" in package else set()
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import):
            imported |= {name.name for name in node.names}
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            origin = importlib.util.resolve_name(origin, sys.modules[module].__package__)
            paths = (f"{origin}.{name.name}" for name in node.names)
            imported |= {path if path in sys.modules else origin for path in paths}
    return source, {name for name in imported if name.startswith("surestep.")}


def covered_modules(module: str) -> list[str]:
    """Return a module, and all of ours that it imports, directly or not."""
    modules = [module]
    for each in modules:
        modules += sorted(_source_and_imports(each)[1] - set(modules))
    return modules


@functools.cache
def fingerprint(module: str) -> str:
    """Hash the source of the modules that this one's kernels can use."""
    sources = (_source_and_imports(each)[0] for each in covered_modules(module))
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:12]


def kernel(function: Function, **options: Any) -> Function:
    """Compile a loop that Python calls. It cannot allocate: its caller passes the buffers."""
    if not COMPILES:
        return _interpreted(function)
    # Without the runtime, passing an array to a helper costs no atomic reference count.
    options |= {"nogil": True, "error_model": "numpy", "_nrt": False}
    try:
        # Numba's cache notices edits only in the kernel's own file, so the name covers the others.
        function.__qualname__ += f"_{fingerprint(function.__module__)}"
        cached = numba.njit(cache=True, **options)(function)
        # For a module in a zip file, Numba would try its folder only after compiling.
        Path(cached.stats.cache_path).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cached.stats.cache_path).close()
    except (OSError, RuntimeError, ValueError):  # No source to hash, or nowhere to write.
        return numba.njit(**options)(function)
    return cached


def _interpreted(function: Function) -> Function:
    """Give a loop what compiling would: records' fields as attributes, and quiet overflow."""

    @functools.wraps(function)
    def run(*arguments: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*map(_as_records, arguments))

    return cast(Function, run)


def _as_records(value: Any) -> Any:
    return value.view(np.recarray) if isinstance(value, np.ndarray) and value.dtype.names else value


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

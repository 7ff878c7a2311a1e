"""Plain data as JSON and raw arrays, for another rank or a temporary file. Nothing is pickled.

Plain data is None, numbers, text, arrays, CSR matrices and errors; and tuples, lists, sets, dicts
and surestep's own named tuples and dataclasses of those.
"""

import dataclasses
import json
import sys
from collections import Counter
from typing import Any

import numpy as np

from surestep._core.errors import InputError, Message
from surestep._core.types import Array

_CONTAINERS = {kind.__name__: kind for kind in (tuple, list, set, frozenset, dict, Counter)}
_ALIGNMENT = 16


def pack(value: Any) -> list[Array]:
    """Return runs of bytes, which `unpack` takes end to end. Arrays are not copied."""
    arrays: list[Array] = []
    tree = _flattened(value, arrays)
    shapes = [(array.dtype.str, array.shape, np.isfortran(array)) for array in arrays]
    header = np.frombuffer(json.dumps([tree, shapes]).encode(), np.uint8)
    runs = [each.ravel("A").view(np.uint8) for each in (np.array([len(header)]), header, *arrays)]
    return [each for run in runs for each in (run, np.zeros(-len(run) % _ALIGNMENT, np.uint8))]


def unpack(content: Array) -> Any:
    """The arrays in the result are views of these bytes."""
    start = 0

    def take(dtype: Any, shape: list[int], is_fortran: bool = False) -> Array:
        nonlocal start
        array: Array = np.ndarray(shape, dtype, content, start, order="F" if is_fortran else "C")
        start += array.nbytes + -array.nbytes % _ALIGNMENT
        return array

    tree, shapes = json.loads(take(np.uint8, take(int, [1]).tolist()).tobytes())
    return _rebuilt(tree, [take(*each) for each in shapes])


def size_of(value: Any) -> int:
    """Return the bytes in the value's arrays and texts."""
    arrays: list[Array] = []
    return _text_size(_flattened(value, arrays)) + sum(array.nbytes for array in arrays)


def _text_size(tree: Any) -> int:
    if type(tree) is list:
        return sum(map(_text_size, tree[1:]))
    return sys.getsizeof(tree) if type(tree) is str else 0


def _flattened(value: Any, arrays: list[Array]) -> Any:
    """Return a JSON scalar, or a list of a tag and the parts. Arrays are set aside."""
    kind, parts = type(value), value
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays.append(value)
        return ["array", len(arrays) - 1]
    tag = f"{kind.__module__}:{kind.__name__}"
    if kind in _CONTAINERS.values():
        tag, parts = kind.__name__, value.items() if isinstance(value, dict) else value
    elif getattr(value, "format", None) == "csr":
        tag, parts = "csr", [(value.data, value.indices, value.indptr), value.shape]
    elif isinstance(value, Message):
        parts = value.parts
    elif isinstance(value, InputError):
        tag, parts = f"{InputError.__module__}:InputError", [value.message]
    elif isinstance(value, Exception):
        builtin = next(each for each in kind.__mro__ if each.__module__ == "builtins")
        tag, parts = f"builtins:{builtin.__name__}", [str(value)]
    elif not _is_record(kind):
        raise TypeError(f"A {kind.__name__} is not plain data.")
    elif dataclasses.is_dataclass(value):
        parts = [getattr(value, field.name) for field in dataclasses.fields(value)]
    return [tag, *(each if type(each) is str else _flattened(each, arrays) for each in parts)]


def _rebuilt(tree: Any, arrays: list[Array]) -> Any:
    if not isinstance(tree, list):
        return tree
    tag, *parts = (_rebuilt(each, arrays) if type(each) is list else each for each in tree)
    if tag == "array":
        return arrays[parts[0]]
    if tag == "csr":
        from scipy import sparse

        return sparse.csr_matrix(*parts)
    if kind := _CONTAINERS.get(tag):
        return kind(dict(parts) if issubclass(kind, dict) else parts)
    module, name = tag.split(":")
    found = getattr(sys.modules[module], name)
    is_error = module == "builtins" and issubclass(found, Exception)
    if not (is_error or found in (Message, InputError) or _is_record(found)):
        raise TypeError(f"{tag} is not plain data.")
    return found(*parts)


def _is_record(kind: Any) -> bool:
    is_ours = isinstance(kind, type) and kind.__module__.startswith("surestep.")
    return is_ours and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))

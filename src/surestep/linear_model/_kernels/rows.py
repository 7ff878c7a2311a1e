"""One view of dense and sparse rows, and the operations on a single row."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload
from scipy import sparse

from surestep._compiler import inline, reduction
from surestep._core import Array

# Shuffled rows miss the cache, so loops ask for the row that they will need this many turns on.
_LOOKAHEAD = 16
_VALUES_PER_CACHE_LINE = 8
_PREFETCHED_VALUES = 128


class RowView(NamedTuple):
    """A matrix in CSR layout. Dense rows have no `columns` and no `starts`."""

    values: Array
    columns: Array | None
    starts: Array | None
    width: int


def view_rows(X: Any) -> RowView:
    """View a C-ordered array or a CSR matrix without copying it."""
    if sparse.issparse(X):
        return RowView(_read_only(X.data), _read_only(X.indices), _read_only(X.indptr), X.shape[1])
    return RowView(_read_only(X), None, None, X.shape[1])


def _read_only(array: Array) -> Array:
    # Numba would compile writable and read-only inputs separately.
    view = np.ascontiguousarray(array).reshape(-1)
    view.flags.writeable = False
    return view


def span(rows: RowView, i: Any) -> tuple[Any, Any]:
    """Return where the row's values start and stop."""
    if rows.starts is None:
        return i * rows.width, (i + 1) * rows.width
    return rows.starts[i], rows.starts[i + 1]


def column(rows: RowView, start: Any, at: Any) -> Any:
    """Return the column of the value at a position of the row."""
    return at - start if rows.columns is None else rows.columns[at]


def _is_dense(rows_type: Any) -> bool:
    return rows_type[1] is types.none


# Unsigned positions spare the test for negative indices, which would block vectorization.
@overload(span, jit_options={"forceinline": True}, strict=False)
def _span(rows: Any, i: Any) -> Any:
    if _is_dense(rows):
        return lambda rows, i: (np.uint64(i * rows.width), np.uint64((i + 1) * rows.width))
    return lambda rows, i: (np.uint64(rows.starts[i]), np.uint64(rows.starts[i + 1]))


@overload(column, jit_options={"forceinline": True}, strict=False)
def _column(rows: Any, start: Any, at: Any) -> Any:
    if _is_dense(rows):
        return lambda rows, start, at: at - start
    return lambda rows, start, at: np.uint64(rows.columns[at])


def prefetch(array: Array | None, position: Any) -> None:
    """In a compiled loop, start loading array.flat[position] into the cache."""


@overload(prefetch, jit_options={"forceinline": True}, strict=False)
def _prefetch(array: Any, position: Any) -> Any:
    return lambda array, position: _load_soon(array, position)


@intrinsic
def _load_soon(_context: Any, array: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if array is not types.none:
            data = context.make_array(array)(context, builder, arguments[0]).data
            word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
            address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
            kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
            llvm_prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
            builder.call(llvm_prefetch, [address, word(0), word(3), word(1)])  # read, keep, data
        return context.get_dummy_value()

    return types.none(array, types.intp), generate


@inline
def prefetch_row(rows: RowView, order: Array, turn: int) -> int:
    """Start loading a later turn's row, and return it. The processor follows a long one itself."""
    i = order[min(turn + _LOOKAHEAD, len(order) - 1)]
    start, stop = span(rows, i)
    first, last = np.intp(start), np.intp(stop)
    for at in range(first, min(last, first + _PREFETCHED_VALUES), _VALUES_PER_CACHE_LINE):
        prefetch(rows.values, at)
        prefetch(rows.columns, at)
    prefetch(rows.values, last - 1)
    return i


@reduction
def dot(rows: RowView, i: int, vector: Array) -> float:
    """Return <a_i, vector>."""
    start, stop = span(rows, i)
    total = 0.0
    for at in range(start, stop):
        total += rows.values[at] * vector[column(rows, start, at)]
    return total


@reduction
def add(rows: RowView, i: int, amount: float, metric: Array | None, vector: Array) -> None:
    """Add amount * metric * a_i to the vector."""
    start, stop = span(rows, i)
    for at in range(start, stop):
        j = column(rows, start, at)
        vector[j] += amount * rows.values[at] * (1.0 if metric is None else metric[j])

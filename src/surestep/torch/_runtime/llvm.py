"""The CPU's backend: a formula as one loop of vector instructions, compiled in milliseconds.

The width and the order of every sum are fixed, so neither the processor nor the threads matter.
"""

import ctypes
import functools
from array import array
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from llvmlite import binding, ir

from surestep.torch._runtime.addressing import SEGMENT, Addressed, Columns
from surestep.torch._runtime.state import working_dtype
from surestep.torch._runtime.tracing import (
    COMPARISONS,
    Formula,
    Shape,
    Symbol,
    formula_of,
    in_order,
)

_I16, _I32, _I64, _DOUBLE = ir.IntType(16), ir.IntType(32), ir.IntType(64), ir.DoubleType()
# A bfloat16 is held as its bits, which are the upper half of a float32's.
TYPES = {torch.bfloat16: _I16, torch.float32: ir.FloatType(), torch.float64: _DOUBLE}
_INSTRUCTIONS = {
    **{"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "negate": "fneg", "where": "select"},
    **{"&": "and_", "|": "or_", "^": "xor", ">>": "ashr"},
}
_INTRINSICS = {"abs": "llvm.fabs", "sqrt": "llvm.sqrt"}
_WIDTH = 16
# A core waits for memory most of the time, so it asks for each cache line this many values early.
_AHEAD = 1024
_SEGMENTS_PER_THREAD = 2**20 // SEGMENT


class LlvmBackend(Addressed):
    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        self._segments = self.segments_of(torch.tensor(self.sizes, device="cpu"))

    def run(self, shape: Shape, values: Any, columns: Columns) -> Sequence[float]:
        values = array("d", values if isinstance(values, list) else values.tolist())
        if not values[0]:
            return ()
        kernel = _compiled(shape, self.dtype, self.names)
        addresses, count = array("q", self.addresses), self.segment_count
        sums = np.zeros((len(kernel.formula.terms), count))
        pointers = addresses.buffer_info()[0], values.buffer_info()[0], sums.ctypes.data
        run = functools.partial(
            kernel, self._segments.data_ptr(), *pointers, len(self.sizes), count
        )
        if (threads := min(torch.get_num_threads(), count // _SEGMENTS_PER_THREAD)) > 1:
            cuts = [count * k // (4 * threads) for k in range(4 * threads + 1)]
            list(_pool(threads).map(run, cuts, cuts[1:]))
        elif count:
            run(0, count)
        return sums.sum(axis=1).tolist()


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads)


@functools.cache
def _compiled(shape: Shape, stored: torch.dtype, names: tuple[str, ...]) -> Any:
    formula = formula_of(shape, stored)
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), _features(), opt=3, jit=True
    )
    module = binding.parse_assembly(str(_Kernel(formula, stored, names).module))
    engine = binding.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    kernel: Any = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 8)(engine.get_function_address("run"))
    # The engine owns the code.
    kernel.engine, kernel.formula = engine, formula
    return kernel


def _features() -> str:
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system, and then goes by the name.
        return ""


class _Kernel(ir.IRBuilder):
    """run(segments, addresses, values, sums, tensor count, segment count, first, stop)."""

    def __init__(self, formula: Formula, stored: torch.dtype, names: tuple[str, ...]) -> None:
        function = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [_I64] * 8), "run")
        super().__init__(function.append_basic_block())
        segments, addresses, self._values, sums, tensors, count, first, stop = function.args
        self._formula, self._float = formula, TYPES[working_dtype(stored)]
        self._types = {name: TYPES[stored] if name in ("g", "x") else self._float for name in names}

        def segment(row: Any) -> list[Any]:
            fields = (self.add(self.mul(row, _I64(3)), _I64(k)) for k in range(3))
            tensor, start, length = (self.load(self._pointer(segments, _I64, k)) for k in fields)
            self._starts: dict[str, Any] = {}
            for k, name in enumerate(names):
                index = self.add(self.mul(tensors, _I64(k)), tensor)
                self._starts[name] = self.load(self._pointer(addresses, _I64, index))
            middle, end = self.add(start, self.and_(length, _I64(-_WIDTH))), self.add(start, length)
            for begin, until, width in ((start, middle, _WIDTH), (middle, end, 1)):
                with self.if_then(self.icmp_signed("<", begin, until)):
                    for k, total in enumerate(self._sweep(begin, until, width)):
                        at = self._pointer(sums, _DOUBLE, self.add(self.mul(count, _I64(k)), row))
                        self.store(self.fadd(self.load(at), total), at)
            return []

        self._loop(first, stop, 1, segment, [])
        self.ret_void()

    def _loop(self, start: Any, stop: Any, stride: int, body: Any, initial: list[Any]) -> list[Any]:
        """Emit `for i in range(start, stop, stride): carried = body(i, *carried)`."""
        before, (test, inside, after) = self.block, map(self.append_basic_block, "tia")
        self.branch(test)
        self.position_at_end(test)
        i, *carried = variables = [self.phi(value.type) for value in (start, *initial)]
        self.cbranch(self.icmp_signed("<", i, stop), inside, after)
        self.position_at_end(inside)
        following = self.add(i, _I64(stride)), *body(i, *carried)
        for variable, first, later in zip(variables, (start, *initial), following, strict=True):
            variable.add_incoming(first, before)
            variable.add_incoming(later, self.block)
        self.branch(test)
        self.position_at_end(after)
        return carried

    def _sweep(self, start: Any, stop: Any, width: int) -> list[Any]:
        """Emit the formula for some values, at least one, so many at a time. Returns its sums."""
        self._width, formula = width, self._formula
        inputs = (each for each in formula.symbols if each.operation == "input")
        fixed = {s: self._coefficient(s.source) for s in inputs if isinstance(s.source, int)}
        # A quotient takes long to arrive, so each round computes the next round's.
        slow = [symbol for symbol in formula.symbols if symbol.operation == "/"]

        def values(symbols: list[Symbol], i: Any, found: dict[Symbol, Any]) -> dict[Symbol, Any]:
            for symbol in (each for each in symbols if each not in found):
                found[symbol] = self._emit(symbol, i, *map(found.get, symbol.operands))
            return found

        def quotients(i: Any) -> list[Any]:
            return list(map(values(in_order(slow), i, dict(fixed)).get, slow))

        def body(i: Any, *carried: Any) -> list[Any]:
            following = self.add(i, _I64(width))
            ahead = quotients(self.select(self.icmp_signed("<", following, stop), following, i))
            found = values(formula.symbols, i, fixed | dict(zip(slow, carried, strict=False)))
            for name, symbol in formula.writes.items():
                self._write(name, i, found[symbol])
            return [*ahead, *map(self.fadd, carried[len(slow) :], map(found.get, formula.terms))]

        zeros, totals = [self._constant(self._float, 0.0)] * len(formula.terms), []
        for lanes in self._loop(start, stop, width, body, quotients(start) + zeros)[len(slow) :]:
            wide = self.fpext(lanes, self._vector(_DOUBLE))
            parts = (self.extract_element(wide, _I32(k)) for k in range(width))
            totals.append(functools.reduce(self.fadd, parts))
        return totals

    def _emit(self, symbol: Symbol, i: Any, *operands: Any) -> Any:
        integer = _I64 if self._float is _DOUBLE else _I32
        element = integer if symbol.kind == "bits" else self._float
        match operation := symbol.operation:
            case "input":
                return self._read(symbol.source, i)
            case "number":
                return self._constant(element, symbol.source)
            case "view":
                return self.bitcast(*operands, self._vector(element))
            case "round":
                upper = self.and_(self._rounded_bits(*operands), self._constant(_I32, -(2**16)))
                return self.bitcast(upper, self._vector(element))
            case "!=":
                return self.fcmp_unordered(operation, *operands)
        if operation in COMPARISONS:
            return self.fcmp_ordered(operation, *operands)
        if operation in _INTRINSICS:
            name = f"{_INTRINSICS[operation]}.v{self._width}{element.intrinsic_name}"
            return self._intrinsic(name, self._vector(element), *operands)
        return getattr(self, _INSTRUCTIONS[operation])(*operands)

    def _read(self, name: str, i: Any) -> Any:
        element, start = self._types[name], self._starts[name]
        if self._width > 1:
            ahead = self._pointer(start, element, self.add(i, _I64(_AHEAD)))
            ahead = self.bitcast(ahead, ir.IntType(8).as_pointer())
            # For reading, into the second level of the cache for data. It need not exist.
            self._intrinsic("llvm.prefetch.p0i8", ir.VoidType(), ahead, _I32(0), _I32(2), _I32(1))
        values = self.load(self._vector_at(name, i), align=1)
        if element is not _I16:
            return values
        bits = self.shl(self.zext(values, self._vector(_I32)), self._constant(_I32, 16))
        return self.bitcast(bits, self._vector(self._float))

    def _write(self, name: str, i: Any, values: Any) -> None:
        if self._types[name] is _I16:
            upper = self.lshr(self._rounded_bits(values), self._constant(_I32, 16))
            values = self.trunc(upper, self._vector(_I16))
        self.store(values, self._vector_at(name, i), align=1)

    def _rounded_bits(self, values: Any) -> Any:
        """Return bits whose upper half is the nearest bfloat16, or of two such the even one."""
        bits = self.bitcast(values, self._vector(_I32))
        odd = self.and_(self.lshr(bits, self._constant(_I32, 16)), self._constant(_I32, 1))
        return self.add(self.add(bits, self._constant(_I32, 0x7FFF)), odd)

    def _coefficient(self, k: int) -> Any:
        value = self.fptrunc(self.load(self._pointer(self._values, _DOUBLE, _I64(k))), self._float)
        first = self.insert_element(self._constant(self._float, 0.0), value, _I32(0))
        return self.shuffle_vector(first, first, self._constant(_I32, 0))

    def _intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [each.type for each in arguments])
        return self.call(self.module.declare_intrinsic(name, fnty=kind), arguments)

    def _vector(self, element: Any) -> Any:
        return ir.VectorType(element, self._width)

    def _constant(self, element: Any, value: float) -> Any:
        return self._vector(element)([value] * self._width)

    def _pointer(self, address: Any, element: Any, index: Any) -> Any:
        return self.gep(self.inttoptr(address, element.as_pointer()), [index])

    def _vector_at(self, name: str, i: Any) -> Any:
        pointer = self._pointer(self._starts[name], self._types[name], i)
        return self.bitcast(pointer, self._vector(self._types[name]).as_pointer())

"""What the compiled loop needs and Numba lacks: pointers, prefetching, a float's bits, bfloat16."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WORD, _ADDRESS = ir.IntType(32), ir.IntType(8).as_pointer()


@intrinsic
def pointer(_context: Any, address: Any, offset: Any, like: Any) -> Any:
    """Point `offset` values past an integer address, at values of the same type as `like`."""
    kind = types.CPointer(like)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        start = builder.inttoptr(arguments[0], context.get_value_type(kind))
        return builder.gep(start, [arguments[1]])

    return kind(address, offset, like), generate


@intrinsic
def bits(_context: Any, value: Any) -> Any:
    """Read a float as the integer of the same width."""
    kind = types.Integer.from_bitwidth(value.bitwidth)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(kind))

    return kind(value), generate


@intrinsic
def widened(_context: Any, stored: Any) -> Any:
    """Return a float as it is, and a bfloat16, held as its 16 bits, as a float32."""
    if isinstance(stored, types.Float):
        return stored(stored), lambda _context, _builder, _signature, arguments: arguments[0]

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        upper_half = builder.shl(builder.zext(arguments[0], _WORD), _WORD(16))
        return builder.bitcast(upper_half, ir.FloatType())

    return types.float32(stored), generate


@intrinsic
def narrowed(_context: Any, value: Any, like: Any) -> Any:
    """Undo `widened`. It rounds to the nearest, and a tie to the even, as PyTorch does."""
    if isinstance(like, types.Float):
        return like(like, like), lambda _context, _builder, _signature, arguments: arguments[0]

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        word = builder.bitcast(arguments[0], _WORD)
        odd = builder.and_(builder.lshr(word, _WORD(16)), _WORD(1))
        rounded = builder.add(word, builder.add(odd, _WORD(0x7FFF)))
        return builder.trunc(builder.lshr(rounded, _WORD(16)), ir.IntType(16))

    return like(types.float32, like), generate


@intrinsic
def prefetch(_context: Any, pointers: Any, offset: Any) -> Any:
    """Ask for the memory `offset` values past each of a tuple of pointers. It need not exist."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [_ADDRESS, _WORD, _WORD, _WORD])
        function = builder.module.declare_intrinsic("llvm.prefetch", [_ADDRESS], kind)
        for start in cgutils.unpack_tuple(builder, arguments[0]):
            address = builder.bitcast(builder.gep(start, [arguments[1]]), _ADDRESS)
            # For reading, into the second level of the cache for data.
            builder.call(function, [address, _WORD(0), _WORD(2), _WORD(1)])
        return context.get_dummy_value()

    return types.none(pointers, offset), generate

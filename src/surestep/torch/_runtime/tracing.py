"""Running a rule on symbols, which remember what is done to them. So no kernel has a formula."""

import functools
from collections.abc import Iterable
from itertools import count
from typing import Any, Literal, NamedTuple

import torch

from surestep._core import Value
from surestep._rules.updates import Update, buffers_of
from surestep.torch._runtime.state import EXACT, working_dtype

Kind = Literal["float", "bits", "truth"]
COMPARISONS, _BITWISE = ("<", "<=", ">", ">=", "==", "!="), ("&", "|", "^", ">>")


def _operator(sign: str, reflected: bool = False) -> Any:
    return lambda *operands: _applied(sign, *(operands[::-1] if reflected else operands))


def _both_ways(sign: str) -> tuple[Any, Any]:
    return _operator(sign), _operator(sign, reflected=True)


class Symbol:
    """A float of this `dtype`, its bits, or a truth value. An input or a number has a `source`."""

    __slots__ = ("dtype", "kind", "operands", "operation", "source")
    __hash__ = object.__hash__
    # Makes NumPy's numbers leave an operation to the methods below.
    __array_ufunc__ = None

    def __init__(
        self, operation: str, kind: Kind, dtype: torch.dtype, *operands: Any, source: Any = None
    ) -> None:
        self.operation, self.kind, self.dtype = operation, kind, dtype
        self.operands, self.source = operands, source

    (__add__, __radd__), (__sub__, __rsub__) = _both_ways("+"), _both_ways("-")
    (__mul__, __rmul__), (__truediv__, __rtruediv__) = _both_ways("*"), _both_ways("/")
    (__and__, __rand__), (__or__, __ror__) = _both_ways("&"), _both_ways("|")
    __xor__, __rshift__ = _operator("^"), _operator(">>")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_operator, COMPARISONS)
    __neg__, __abs__ = _operator("negate"), _operator("abs")
    __rpow__ = _operator("power", reflected=True)

    def __pow__(self, exponent: Value) -> "Symbol":
        if not isinstance(exponent, Symbol) and exponent in (0.5, 2):
            return self * self if exponent == 2 else _applied("sqrt", self)
        return _applied("power", self, exponent)

    def __floordiv__(self, divisor: Value) -> "Symbol":
        return _applied("floor", self / divisor)

    def __mod__(self, divisor: Value) -> "Symbol":
        return self - divisor * (self // divisor)

    def __invert__(self) -> "Symbol":
        return self == 0

    def __bool__(self) -> bool:
        raise TypeError("A rule may not branch on a value that is on the device.")

    def clip(self, min: Value = None, max: Value = None) -> "Symbol":
        """Keeps a NaN, as a float or a tensor does."""
        above = self if min is None else _where(self < min, min, self)
        return above if max is None else _where(above > max, max, above)

    def view(self, dtype: torch.dtype) -> "Symbol":
        return Symbol("view", "float" if dtype.is_floating_point else "bits", self.dtype, self)

    @classmethod
    def __torch_function__(
        cls, function: Any, _types: Any, arguments: Any, _options: Any = None
    ) -> Any:
        return _where(*arguments) if function is torch.where else NotImplemented


def input_from(source: Any, dtype: torch.dtype = torch.float64) -> Symbol:
    return Symbol("input", "float", dtype, source=source)


def as_symbol(value: Value, dtype: torch.dtype = torch.float64, kind: Kind = "float") -> Symbol:
    if not isinstance(value, Symbol):
        if kind == "bits":
            return Symbol("number", kind, dtype, source=value)
        value = Symbol("number", "float", dtype, source=float(value))
    if value.kind == kind:
        return value
    return value != 0 if kind == "truth" else _where(value, 1.0, 0.0)


def _applied(operation: str, *operands: Value) -> Symbol:
    like = next(each for each in operands if isinstance(each, Symbol))
    kind: Kind = "float"
    if operation in _BITWISE:
        kind = "bits" if like.kind == "bits" else "truth"
    symbols = (as_symbol(each, like.dtype, kind) for each in operands)
    return Symbol(operation, "truth" if operation in COMPARISONS else kind, like.dtype, *symbols)


def _where(condition: Symbol, *choices: Value) -> Symbol:
    dtype = condition.dtype
    symbols = (as_symbol(each, dtype) for each in choices)
    return Symbol("where", "float", dtype, as_symbol(condition, dtype, "truth"), *symbols)


def in_order(results: Iterable[Symbol]) -> list[Symbol]:
    """Return all that the results need, each after its operands."""
    found: dict[Symbol, None] = {}
    waiting = list(results)[::-1]
    while waiting:
        if missing := [each for each in waiting[-1].operands if each not in found]:
            waiting += missing
        else:
            found[waiting.pop()] = None
    return list(found)


class Formula(NamedTuple):
    """What an update does to one value. An input is a column's name or a coefficient's index."""

    symbols: list[Symbol]
    reads: list[str]
    writes: dict[str, Symbol]
    terms: list[Symbol]


# An update's type, and the same for each update within it. A coefficient is None.
Shape = tuple[Any, ...]


def taken_apart(update: Update, coefficients: list[Value]) -> Shape:
    """Return the update's shape, and append its coefficients to the list."""
    shape: list[Any] = [type(update)]
    for part in update:
        if isinstance(part, tuple):
            shape.append(taken_apart(part, coefficients))
        else:
            shape.append(None)
            coefficients.append(part)
    return tuple(shape)


def put_together(shape: Shape, coefficients: Iterable[Value]) -> Update:
    rest = iter(coefficients)
    return shape[0](*(put_together(part, rest) if part else next(rest) for part in shape[1:]))


@functools.cache
def formula_of(shape: Shape, stored: torch.dtype) -> Formula:
    """Trace an update for parameters of this type. Coefficients count from 1, after `ok`."""
    dtype = working_dtype(stored)
    old = {name: input_from(name, dtype) for name in ("g", "x", *buffers_of(shape[0]))}
    if stored != dtype:
        exact = input_from(EXACT, dtype)
        old["x"] = _where(_applied("round", exact) == old["x"], exact, old["x"])
    update = put_together(shape, (input_from(k, dtype) for k in count(1)))
    new, terms = update.apply(*old.values())
    pairs = zip(list(old)[1:], new, strict=False)
    writes = {name: as_symbol(value, dtype) for name, value in pairs if value is not old[name]}
    if stored != dtype and "x" in writes:
        writes[EXACT] = writes["x"]
    terms = [as_symbol(term, dtype) for term in terms]
    symbols = in_order([*writes.values(), *terms])
    reads = [each.source for each in symbols if isinstance(each.source, str)]
    return Formula(symbols, reads, writes, terms)

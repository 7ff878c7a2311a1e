"""Running a rule on symbols, which write down what is done to them as lines of Triton.

So a kernel has no formula of its own. Nothing here needs Triton to be installed.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from surestep._core import Value
from surestep._rules.updates import Update, buffers_of, map_coefficients

# An expression with a {} for each operand, and then the lines that those are.
Line = tuple[Any, ...]
NUMBER, INPUT = "number", "input"
# The compiled loops have a place for so many of an update's buffers, and of its terms.
MOST_BUFFERS, MOST_TERMS = 4, 3


class Tape:
    """Numbers and inputs are kept apart from the lines, which can then serve other values."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self.numbers: list[float] = []
        self.inputs: list[Any] = []

    def record(self, expression: str, *operands: Value) -> "Symbol":
        line = (expression, *[self.line_of(operand) for operand in operands])
        self.lines.append(line)
        return Symbol(self, len(self.lines) - 1)

    def input(self, source: Any) -> "Symbol":
        self.inputs.append(source)
        return self.record(INPUT)

    def line_of(self, value: Value) -> int:
        if type(value) is Symbol:
            if value.tape is not self:
                raise RuntimeError("A traced value has outlived its step.")
            return value.line
        if isinstance(value, torch.Tensor):
            return self.input(value).line
        self.numbers.append(float(value))
        self.lines.append((NUMBER,))
        return len(self.lines) - 1


def _operator(expression: str) -> Any:
    return lambda *operands: operands[0].tape.record(expression, *operands)


class Symbol:
    """A float of the kernel's type, KIND. A truth value is 0 or 1."""

    __slots__ = ("line", "tape")
    # Makes NumPy's numbers leave an operation to the methods below.
    __array_ufunc__ = None

    def __init__(self, tape: Tape, line: int) -> None:
        self.tape, self.line = tape, line

    __add__ = __radd__ = _operator("{0} + {1}")
    __sub__, __rsub__ = _operator("{0} - {1}"), _operator("{1} - {0}")
    __mul__ = __rmul__ = __and__ = __rand__ = _operator("{0} * {1}")
    __truediv__, __rtruediv__ = _operator("{0} / {1}"), _operator("{1} / {0}")
    __floordiv__ = _operator("tl.floor({0} / {1})")
    __mod__ = _operator("{0} - {1} * tl.floor({0} / {1})")
    __rpow__ = _operator("power({1}, {0})")
    __neg__, __abs__ = _operator("-{0}"), _operator("tl.abs({0})")
    __lt__, __le__ = _operator("({0} < {1}).to(KIND)"), _operator("({0} <= {1}).to(KIND)")
    __gt__, __ge__ = _operator("({0} > {1}).to(KIND)"), _operator("({0} >= {1}).to(KIND)")
    __eq__, __ne__ = _operator("({0} == {1}).to(KIND)"), _operator("({0} != {1}).to(KIND)")
    __or__ = __ror__ = _operator("tl.maximum({0}, {1})")
    __invert__ = _operator("1 - {0}")
    select = _operator("tl.where({0} != 0, {1}, {2})")

    def __pow__(self, exponent: Value) -> "Symbol":
        if not isinstance(exponent, Symbol | torch.Tensor) and exponent in (0.5, 2):
            return self * self if exponent == 2 else self.tape.record("tl.sqrt({0})", self)
        return self.tape.record("power({0}, {1})", self, exponent)

    def clip(self, min: Value = None, max: Value = None) -> "Symbol":
        # Unlike tl.maximum, these keep a NaN, as a float or a tensor does.
        if max is None:
            return self.tape.record("tl.where({0} < {1}, {1}, {0})", self, min)
        below = self if min is None else self.clip(min=min)
        return self.tape.record("tl.where({0} > {1}, {1}, {0})", below, max)

    def __bool__(self) -> bool:
        raise TypeError("A rule may not branch on a value that is on the device.")


def needed(lines: Sequence[Line], results: Iterable[int]) -> set[int]:
    """Return the lines that the results depend on."""
    live = set(results)
    for k in reversed(range(len(lines))):
        if k in live:
            live.update(lines[k][1:])
    return live


def statements(
    lines: Sequence[Line], results: Iterable[int], numbers: Iterator[str], inputs: Iterator[str]
) -> Iterator[str]:
    """Yield Triton that sets v0, v1, ..., given an expression for each number and each input."""
    live, leaves = needed(lines, results), {NUMBER: numbers, INPUT: inputs}
    for k, (expression, *operands) in enumerate(lines):
        names = (f"v{operand}" for operand in operands)
        text = expression.format(*names) if operands else next(leaves[expression])
        if k in live:
            yield f"v{k} = {text}"


def coefficients_of(update: Update) -> list[Value]:
    found: list[Value] = []
    map_coefficients(found.append, update)
    return found


def with_coefficients(update: Update, values: Iterable[Value]) -> Update:
    """Undo `coefficients_of`."""
    remaining = iter(values)
    return map_coefficients(lambda _: next(remaining), update)


class Formula(NamedTuple):
    """An update's trace. Its inputs are g, x, the buffers and then the coefficients."""

    tape: Tape
    # Of "g", "x" and the buffers' names: those that it needs, and the line of each that it changes.
    reads: frozenset[str]
    writes: dict[str, int]
    terms: tuple[int, ...]


def formula_of(update: Update) -> Formula:
    return _traced(_shape(update))


def _shape(update: Update) -> tuple[Any, ...]:
    """Return the update's type and its parts' shapes. Named tuples compare only by their values."""
    return type(update), *(_shape(part) if isinstance(part, tuple) else None for part in update)


def _symbolic(shape: tuple[Any, ...] | None, tape: Tape) -> Update:
    if shape is None:
        return tape.input(None)
    return shape[0](*(_symbolic(part, tape) for part in shape[1:]))


@functools.cache
def _traced(shape: tuple[Any, ...]) -> Formula:
    tape = Tape()
    old = {name: tape.input(name) for name in ("g", "x", *buffers_of(shape[0]))}
    new, terms = _symbolic(shape, tape).apply(*old.values())
    if len(old) > 2 + MOST_BUFFERS or len(terms) > MOST_TERMS:
        raise TypeError(f"An update may have {MOST_BUFFERS} buffers and {MOST_TERMS} terms.")
    pairs = zip(list(old)[1:], new, strict=False)
    writes = {name: tape.line_of(value) for name, value in pairs if value is not old[name]}
    lines = tuple(map(tape.line_of, terms))
    live = needed(tape.lines, (*writes.values(), *lines))
    return Formula(tape, frozenset(name for name in old if old[name].line in live), writes, lines)

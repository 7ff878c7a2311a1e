"""Arithmetic on columns, such as `log(wage / hours)`.

A model file may come from anyone, so Python only parses this text. What is not listed here or in
`transforms` is refused, and nothing reaches `eval`.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surestep._columns.labels import UNKNOWN, label_codes
from surestep._core import Floats, InputError, counted, listed, quoted
from surestep._encoding.formula import transforms
from surestep._encoding.formula.transforms import BASES, ELEMENTWISE, LEARNED, State

LONGEST = 1_000

Role = Literal["numbers", "labels", "either"]
"""How an expression uses a column. A bare name leaves that to the cells."""

QUOTED = r"""`(?P<name>[^`]*)`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.Invert: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}


@dataclass
class Scope:
    """The columns' values, and what the transforms have learned."""

    numbers: dict[str, Floats] = field(default_factory=dict)
    labels: dict[str, tuple[list[str], NDArray[np.int32]]] = field(default_factory=dict)
    """Each column's categories, and each row's position among them."""
    states: dict[str, State] = field(default_factory=dict)
    fitted: Callable[[Floats], Floats] | None = None
    """While learning, this picks the values of all ranks' fitted rows."""
    extrapolated: dict[str, int] = field(default_factory=dict)
    """For each spline, how many rows lie outside its knots."""


Evaluator = Callable[[Scope], Any]


def column_reference(name: str) -> str:
    """The expression for a column, whatever its name holds."""
    return f"Q({name!r})"


class Expression:
    def __init__(self, text: str) -> None:
        self.text, self.roles = text, list[tuple[str, Role]]()
        self.column: str | None = None
        """The column's name, if the expression is no more than that or C() of it."""
        self.order: list[str] = []
        """The categories that C() puts first. The very first is the baseline."""
        if len(text) > LONGEST:
            raise self._error(f"it has over {LONGEST:,} characters")
        self._source = re.sub(
            QUOTED, lambda m: m[0] if m["name"] is None else column_reference(m["name"]), text
        ).strip()
        try:
            self._evaluate = self._whole(ast.parse(self._source, mode="eval").body)
        except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
            raise self._error("it does not parse; put a name with spaces in `backticks`") from None

    def numbers(self, scope: Scope) -> Floats:
        """A value for each row, or for a spline or a polynomial a row of them."""
        with np.errstate(all="ignore"):
            return self._evaluate(scope)

    def _whole(self, node: ast.expr) -> Evaluator:
        role: Role = "either"
        if isinstance(node, ast.Call) and _dotted(node.func) == "C" and node.args:
            role, self.order, node = "labels", self._order(node), node.args[0]
            if _column(node) is None:
                raise self._error("C() takes a column's name; a comparison needs only I()")
        if (name := _column(node)) is not None:
            self.column = name
            return self._values(name, role)
        evaluate = self._compile(node, may_be_basis=True)
        if not self.roles:
            raise self._error("it uses no column")
        return evaluate

    def _order(self, call: ast.Call) -> list[str]:
        first, levels = [], []
        for key, node in self._arguments(call, ("contrasts", "levels")).items():
            if key == "levels":
                levels = list(self._constant(node))
            elif isinstance(node, ast.Call) and _dotted(node.func) in (
                "Treatment",
                "contr.treatment",
            ):
                first = [*map(self._constant, [*node.args, *(k.value for k in node.keywords)])]
            else:
                raise self._error("the only contrast is Treatment('baseline')")
        return list(dict.fromkeys(map(str, [*first, *levels])))

    def _compile(self, node: ast.expr, may_be_basis: bool = False) -> Evaluator:
        if (name := _column(node)) is not None:
            return self._values(name, "numbers")
        match node:
            case ast.Constant(int() | float() as value):
                number = np.float64(value)  # Python's own integers would take for ever on 9**9**9.
                return lambda scope: number
            case ast.BinOp(op=ast.BitXor()):
                raise self._error("write a power with **")
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._applied(_OPERATORS[type(operator)], left, right)
            case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
                return self._applied(_OPERATORS[type(operator)], operand)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [ast.Constant(label)]) if (
                isinstance(label, str | bool) and (name := _column(left)) is not None
            ):
                self.roles.append((name, "labels"))
                return partial(self._matches, name, str(label), isinstance(test, ast.Eq))
            case ast.Compare(left, tests, others) if {*map(type, tests)} <= _OPERATORS.keys():
                pairs = zip(tests, pairwise([left, *others]), strict=True)
                links = [self._applied(_OPERATORS[type(test)], *sides) for test, sides in pairs]
                return lambda scope: reduce(np.multiply, (link(scope) for link in links))
            case ast.Call(function, arguments, keywords) if name := _dotted(function):
                name = re.sub(r"^(np|numpy)\.", "", name)
                if name in ELEMENTWISE:
                    if keywords or len(arguments) != ELEMENTWISE[name].nin:
                        raise self._error(
                            f"{name}() takes {counted(ELEMENTWISE[name].nin, 'argument')}"
                        )
                    return self._applied(ELEMENTWISE[name], *arguments)
                if name in LEARNED and arguments and (may_be_basis or name not in BASES):
                    return self._learned(name, node)
                if name in (*LEARNED, "C"):
                    raise self._error(f"{name}() takes a column, and cannot be inside a function")
                if name == "offset":
                    raise self._error("pass an offset to --offset")
                known = ", ".join(["C", "Q", *LEARNED, *ELEMENTWISE])
                raise self._error(f"{quoted(name)} is not among the functions, which are {known}")
        raise self._error("only arithmetic, comparisons and the listed functions are allowed")

    def _values(self, name: str, role: Role) -> Evaluator:
        self.roles.append((name, role))
        return lambda scope: scope.numbers[name]

    def _applied(self, function: Callable[..., Any], *nodes: ast.expr) -> Evaluator:
        parts = [self._compile(node) for node in nodes]

        def evaluate(scope: Scope) -> Floats:
            operands = [part(scope) for part in parts]
            is_undefined = reduce(np.logical_or, map(np.isnan, operands))  # Even in a comparison.
            return np.where(is_undefined, np.nan, function(*operands))

        return evaluate

    def _matches(self, name: str, label: str, wanted: bool, scope: Scope) -> Floats:
        categories, codes = scope.labels[name]
        [code] = label_codes(pl.Series([label]), categories)
        if code == UNKNOWN:
            raise self._error(f"{quoted(name)} has no {quoted(label)}, only {listed(categories)}")
        return ((codes == code) == wanted).astype(float)

    def _learned(self, name: str, call: ast.Call) -> Evaluator:
        inner, key = self._compile(call.args[0]), ast.get_source_segment(self._source, call) or ""
        options = {k: self._constant(v) for k, v in self._arguments(call, LEARNED[name]).items()}
        sizes = options.get("df", 0), options.get("degree", 0), len(options.get("knots") or ())
        if not all(0 <= (size or 0) <= transforms.MOST_BASIS_TERMS for size in sizes):
            raise self._error(f"the limit is {transforms.MOST_BASIS_TERMS} terms")

        def evaluate(scope: Scope) -> Floats:
            values = np.atleast_1d(inner(scope))
            is_finite = np.isfinite(values)
            try:
                if scope.fitted and key not in scope.states:
                    fitted = scope.fitted(values)
                    scope.states[key] = transforms.learn(name, fitted[np.isfinite(fitted)], options)
                if not (state := scope.states.get(key)) and not options.get("raw"):
                    raise ValueError("the model lacks what it learned in fitting")
                result = transforms.apply(name, values, options, state or {})
                if state and name in ("bs", "cr"):
                    ends = np.array([state["lower_bound"], state["upper_bound"]])
                    scope.extrapolated[key] = int(np.sum(values != values.clip(*ends)))
            except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
                raise self._error(str(error).rstrip(".")) from error
            return np.where(is_finite, result.T, np.nan).T

        return evaluate

    def _arguments(self, call: ast.Call, names: tuple[str, ...]) -> dict[str, ast.expr]:
        """Those after the first, by name."""
        by_name = {each.arg or "": each.value for each in call.keywords}
        if len(call.args) > len(names) + 1 or by_name.keys() - names:
            raise self._error(
                f"its options are {', '.join(names)}" if names else "it has no options"
            )
        return dict(zip(names, call.args[1:], strict=False)) | by_name

    def _constant(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise self._error("an option must be a number, a list or text in quotes") from None

    def _error(self, problem: str) -> InputError:
        return InputError(f"cannot use {quoted(self.text)}: {problem}")


def _dotted(node: ast.expr) -> str | None:
    """A dot is part of a name, as in R's `Sepal.Length`. It never looks up an attribute."""
    if isinstance(node, ast.Attribute):
        return (start := _dotted(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _column(node: ast.expr) -> str | None:
    match node:
        case ast.Call(ast.Name("Q"), [ast.Constant(str() as name)], []):
            return name
    return _dotted(node)

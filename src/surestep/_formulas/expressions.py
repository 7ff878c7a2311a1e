"""Arithmetic on columns, such as `log(wage / hours)`.

A model file may come from anyone, so Python only parses this text. What is not listed here or in
`transforms` is refused, and nothing reaches `eval`.
"""

import ast
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from surestep._core import Floats, InputError, Option, counted, quoted
from surestep._formulas.levels import as_labels, codes_among, crossed, label_meant, truths
from surestep._formulas.transforms import BASES, OPTIONS, State, Transform
from surestep._tables import Column, Field, Frame, Role, Use
from surestep._tables.cells import days_of

LONGEST, DEEPEST, MOST_SIGNS = 1_000, 150, 32_000

_STRING = r"""(?<!\\)(?:"(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+')"""
QUOTED = rf"`(?P<name>[^`]*)`|{_STRING}"
_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T][-+Z\d:]+)?")

_FUNCTIONS: dict[str, np.ufunc] = {"I": np.positive} | {
    name: getattr(np, name)
    for name in (
        *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "square", "abs", "sign"),
        *("sin", "cos", "tanh", "arcsinh", "floor", "ceil", "minimum", "maximum"),
    )
}
_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": partial(np.power, 10.0),
    "log1p": np.expm1,
    "sqrt": lambda values: np.maximum(values, 0) ** 2,
    "arcsinh": np.sinh,
}
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
# Python's words bind as R's signs do: less tightly than a comparison.
_WORDS = {"&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not "}
_WORDS |= {"TRUE": "True", "FALSE": "False"}


class Memory(NamedTuple):
    """What expressions need to know of the fitted rows."""

    fields: Mapping[Use, Field]
    states: Mapping[str, State]

    def shown(self, use: Use | None, value: float) -> str:
        is_date = use and self.fields[use].kind == "date"
        return str(np.datetime64(int(value), "D")) if is_date else f"{value:.10g}"


Evaluator = Callable[[Frame, Memory], Any]


class Learner(NamedTuple):
    key: str
    transform: Transform
    argument: Callable[..., Floats]


def reference(name: str) -> str:
    """How a formula says a column's name."""
    is_kept = unicodedata.is_normalized("NFKC", name)  # Python's parser would respell any other.
    if name.isidentifier() and is_kept and not keyword.iskeyword(name):
        return name
    return f"Q({name!r})" if "`" in name else f"`{name}`"


def spelled(use: Use) -> str:
    return {"labels": "C({})", "numbers": "I({})"}.get(use.role, "{}").format(reference(use.name))


def check_size(text: str) -> None:
    """The time that it takes to parse text goes by its operators and parentheses."""
    if len(text) > MOST_SIGNS and len(re.sub(rf"{QUOTED}|[\w\s)]+", "", text)) > MOST_SIGNS:
        raise InputError(f"the formula has over {MOST_SIGNS:,} operators, which is the limit")


class Expression:
    """Never changed once it is made, so `parse` can share it."""

    def __init__(self, text: str) -> None:
        self.text, self.name = text, text
        self.uses: list[Use] = []
        self.column: Use | None = None
        """The column, if the expression is no more than that, or C() or fill() of it."""
        self.order: list[str] = []
        """The categories that C() puts first. The very first is the baseline."""
        self.learners: list[Learner] = []
        """The inner ones come first."""
        self.fills = self.is_categorical = self.is_comparison = False
        self._depth = 0
        if match := re.fullmatch(r"`([^`]*)`|([\w.]+)", text):  # Any name, and with no parsing.
            self.name = match[2] or match[1]
            self._evaluate = self._whole(ast.Name(self.name))
            return
        if len(text) > LONGEST:
            raise self.error(f"it has over {LONGEST:,} characters")
        try:
            self._evaluate = self._whole(tree(_in_python(text)))
            self.name = self._named()
        except InputError:
            raise
        except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
            raise self.error("it does not parse; put a name with spaces in `backticks`") from None
        if not self.uses:
            raise self.error("it uses no column")

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.text,)

    @property
    def is_plain(self) -> bool:
        """Whether it is a column, or that in C() or I()."""
        return bool(self.column) or self.text == f"I({reference(self.uses[0].name)})"

    @property
    def basis(self) -> Learner | None:
        """The spline or polynomial, if the expression is one."""
        return next((each for each in self.learners if each.transform.name in BASES), None)

    @property
    def inverse(self) -> Callable[[Floats], Floats] | None:
        """What undoes `log(y)`, `log(y + 1)` and the like."""
        match self.node:
            case ast.Call(function, [inner]) if undo := _INVERSES.get(function_name(function)):
                return lambda values: undo(values) - _shift(inner)
        return None

    @property
    def log_base(self) -> float | None:
        name = function_name(self.node.func) if isinstance(self.node, ast.Call) else ""
        return {"log": np.e, "log1p": np.e, "log2": 2.0, "log10": 10.0}.get(name)

    def as_number(self) -> "Expression":
        if self.is_categorical or self.basis or self.fills:
            raise self.error("it should be one number for each row")
        if self.is_comparison:
            return parse(f"1 * ({self.text})")
        return parse(f"I({self.text})") if self.column else self

    def holds_categories(self, memory: Memory) -> bool:
        kind = self.column and memory.fields[self.column].kind
        return self.is_categorical or self.is_comparison or kind in ("category", "boolean")

    def evaluate(self, frame: Frame, memory: Memory) -> Column:
        """Labels, or numbers; for a basis, an array of them for each term. Only gaps make gaps."""
        with np.errstate(all="ignore"):
            column: Column = self._evaluate(frame, memory)
        if not self.column:
            lacking = ~np.isfinite(column.values) if column.levels is None else column.gaps
            if lacking.any():
                gaps = np.any([frame.columns[use].gaps for use in self.uses], axis=0)
                rows = np.atleast_2d(lacking).any(axis=0) & ~gaps
                frame.refuse(rows, self.uses[0].name, f"{self.name} has no finite value there")
        return column

    def error(self, *problem: str | Option) -> InputError:
        return InputError(f"cannot use {quoted(self.text)}: ", *problem)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """A transform's complaint about its options, its column or its state is bad input."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise self.error(str(error).rstrip(".")) from error

    def _named(self) -> str:
        """As formulaic names a factor: in Python's spacing, and here without any fill()."""
        try:
            node = tree(self.text, "_Q") if re.search("[`&|!]", self.text) else self.node
        except SyntaxError:  # R's `!` and `&&`
            return self.text.strip()
        node = node.args[0] if self.fills and isinstance(node, ast.Call) else node
        name = re.sub(
            rf"_Q\(({_STRING})\)", lambda m: f"`{ast.literal_eval(m[1])}`", ast.unparse(node)
        )
        return name[1:-1] if re.fullmatch("`[^`]*`", name) else name

    def _whole(self, node: ast.expr) -> Evaluator:
        """Return what makes a `Column`. Only here may fill(), C(), or a basis stand."""
        self.node = node
        match node:
            case ast.Call(ast.Name("fill"), [inner], []):
                self.fills, node = True, inner
        role: Role = "any"
        match node:
            case ast.Call(ast.Name("interaction"), [_, *_] as parts, []):
                self.is_categorical = True
                makers = [self._part(each, "labels") for each in parts]
                return lambda *scope: reduce(crossed, (make(*scope) for make in makers))
            case ast.Call(ast.Name("C"), [inner, *_]):
                self.is_categorical, self.order = True, self._order(node)
                role, node = "labels", inner
        self.is_comparison = role == "any" and _is_logical(node)
        evaluate = self._part(node, role)
        self.column = None if column_name(node) is None else self.uses[0]
        return evaluate

    def _part(self, node: ast.expr, role: Role) -> Evaluator:
        if (name := column_name(node)) is not None:
            self.uses.append(Use(name, role))
            return partial(_column, Use(name, role))
        evaluate = self._compile(node)
        if _is_logical(node):
            return lambda *scope: truths(evaluate(*scope))
        if role == "labels":
            return lambda *scope: as_labels(Column(evaluate(*scope)))
        return lambda *scope: Column(evaluate(*scope))

    def _order(self, call: ast.Call) -> list[str]:
        first, levels = [], []
        for key, node in self._arguments(call, ("contrasts", "levels")).items():
            match node:
                case _ if key == "levels":
                    levels = list(self._constant(node))
                case ast.Call(function) if column_name(function) in (
                    "Treatment",
                    "contr.treatment",
                ):
                    given = [*node.args, *(each.value for each in node.keywords)]
                    first = list(map(self._constant, given))
                case _:
                    raise self.error("the only contrast is Treatment('baseline')")
        return list(dict.fromkeys(map(str, [*first, *levels])))

    def _compile(self, node: ast.expr) -> Evaluator:
        """Return what makes numbers."""
        if (name := column_name(node)) is not None:
            self.uses.append(use := Use(name, "numbers"))
            return lambda frame, _: frame.columns[use].values
        match node:
            case ast.Constant(int() | float() as value):
                number = np.float64(value)  # Python's own integers would take for ever on 9**9**9.
                return lambda *_: number
            case ast.Constant(str() as text):
                if not _DATE.fullmatch(text):
                    raise self.error("text takes only == or !=, and a date is written '2020-01-31'")
                with self.blamed():
                    days = np.float64(_with_days(text))
                return lambda *_: days
            case ast.BinOp(op=ast.BitXor()):
                raise self.error("write a power with **")
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return self._applied(_OPERATORS[type(operator)], left, right)
            case ast.UnaryOp(operator, operand):
                return self._applied(_OPERATORS[type(operator)], operand)
            case ast.BoolOp(operator, operands):
                join = _OPERATORS[type(operator)]
                return self._applied(lambda *values: reduce(join, values), *operands)
            case ast.Compare(ast.UnaryOp(ast.Invert())):
                raise self.error("put the comparison after ~ in parentheses")
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [ast.Constant(label)]) if (
                isinstance(label, str | bool) and (name := column_name(left)) is not None
            ):
                self.uses.append(use := Use(name, "labels"))
                return partial(self._matches, use, str(label), isinstance(test, ast.Eq))
            case ast.Compare(left, tests, others) if {*map(type, tests)} <= _OPERATORS.keys():
                chain = partial(_chain, [_OPERATORS[type(test)] for test in tests])
                return self._applied(chain, left, *others)
            case ast.Call(function) if name := function_name(function):
                return self._called(name, node)
        raise self.error("only arithmetic, comparisons and the listed functions are allowed")

    def _called(self, name: str, call: ast.Call) -> Evaluator:
        if function := _FUNCTIONS.get(name):
            if call.keywords or len(call.args) != function.nin:
                raise self.error(f"{name}() takes {counted(function.nin, 'argument')}")
            return self._applied(function, *call.args)
        if name in OPTIONS and call.args and (call is self.node or name not in BASES):
            return self._learned(name, call)
        outermost = ["C", "fill", "interaction", *OPTIONS]
        if name in outermost:
            raise self.error(f"{name}() takes a column, and cannot be inside this function")
        if name == "offset":
            raise self.error("pass an offset to ", Option("offset"))
        known = ", ".join(["Q", *outermost, *_FUNCTIONS])
        raise self.error(f"{quoted(name)} is not among the functions, which are {known}")

    def _applied(self, function: Callable[..., Any], *nodes: ast.expr) -> Evaluator:
        self._depth += 1
        if self._depth > DEEPEST:
            raise self.error(f"it nests over {DEEPEST} operations")
        parts = [self._compile(node) for node in nodes]
        self._depth -= 1

        def evaluate(frame: Frame, memory: Memory) -> Floats:
            operands = [part(frame, memory) for part in parts]
            is_undefined = reduce(np.logical_or, map(np.isnan, operands))  # Even in a comparison.
            return np.where(is_undefined, np.nan, function(*operands))

        return evaluate

    def _matches(self, use: Use, typed: str, wanted: bool, frame: Frame, memory: Memory) -> Floats:
        label, column = label_meant(typed, memory.fields[use].order, use.name), frame.columns[use]
        return np.where(column.gaps, np.nan, (codes_among(column, {label: 0}) == 0) == wanted)

    def _learned(self, name: str, call: ast.Call) -> Evaluator:
        inner, key = self._applied(np.positive, call.args[0]), ast.unparse(call)
        options = {k: self._constant(v) for k, v in self._arguments(call, OPTIONS[name]).items()}
        with self.blamed():
            transform = Transform(name, **{k: _with_days(v) for k, v in options.items()})

        def argument(frame: Frame, memory: Memory) -> Floats:
            with np.errstate(all="ignore"):
                return np.broadcast_to(inner(frame, memory), frame.size)

        def evaluate(frame: Frame, memory: Memory) -> Floats:
            values = argument(frame, memory)
            if key not in memory.states:
                raise self.error("the model lacks what it learned in fitting")
            with self.blamed():
                result = transform.apply(values, memory.states[key])
                return np.where(np.isfinite(values), result, np.nan)

        self.learners.append(Learner(key, transform, argument))
        return evaluate

    def _arguments(self, call: ast.Call, names: tuple[str, ...]) -> dict[str, ast.expr]:
        """Those after the first, by name."""
        by_name = {each.arg or "": each.value for each in call.keywords}
        if len(call.args) > len(names) + 1 or by_name.keys() - names:
            options = f"its options are {', '.join(names)}"
            raise self.error(options if names else "it has no options")
        return dict(zip(names, call.args[1:], strict=False)) | by_name

    def _constant(self, node: ast.expr) -> Any:
        try:
            return ast.literal_eval(node)
        except ValueError:
            raise self.error("an option must be a number, a list or text in quotes") from None


@lru_cache(1024)
def parse(text: str) -> Expression:
    return Expression(text)


def tree(text: str, quote: str = "Q") -> ast.expr:
    """Parse the text, with each name in backticks as a call of `quote`."""
    source = re.sub(
        QUOTED, lambda m: m[0] if m["name"] is None else f"{quote}({m['name']!r})", text
    )
    return ast.parse(f"({source}\n)", mode="eval").body


def _in_python(text: str) -> str:
    return re.sub(rf"{QUOTED}|&&?|\|\|?|!(?!=)|[\w.]+", lambda m: _WORDS.get(m[0], m[0]), text)


def _with_days(value: Any) -> Any:
    """A date, alone or in a list, as the number that a column of dates has for it."""
    if isinstance(value, list | tuple):
        return list(map(_with_days, value))
    is_date = isinstance(value, str) and _DATE.fullmatch(value)
    return days_of(datetime.fromisoformat(value)) if is_date else value


def _is_logical(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name("I"), [inner]):
            return _is_logical(inner)
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not() | ast.Invert()):
            return True
    return False


def _shift(node: ast.expr) -> float:
    """The 1 of `y + 1`."""
    match node:
        case ast.BinOp(_, ast.Add(), ast.Constant(int() | float() as number)):
            return number
        case ast.BinOp(ast.Constant(int() | float() as number), ast.Add(), _):
            return number
    return 0


def _chain(tests: list[np.ufunc], *values: Floats) -> Floats:
    """As in `0 < x <= 5`."""
    return reduce(np.logical_and, (test(*values[k : k + 2]) for k, test in enumerate(tests)))


def _column(use: Use, frame: Frame, memory: Memory) -> Column:
    column = frame.columns[use]
    is_boolean = column.levels is None and memory.fields[use].kind == "boolean"
    return truths(column.values) if is_boolean else column


def column_name(node: ast.expr) -> str | None:
    """A dot is part of a name, as in R's `Sepal.Length`. It never looks up an attribute."""
    match node:
        case ast.Name(name) | ast.Call(ast.Name("Q"), [ast.Constant(str() as name)], []):
            return name
        case ast.Attribute(ast.Name() | ast.Attribute() as start, last):
            return (first := column_name(start)) and f"{first}.{last}"
    return None


def function_name(node: ast.expr) -> str:
    return (
        "" if isinstance(node, ast.Call) else re.sub(r"^(np|numpy)\.", "", column_name(node) or "")
    )

"""Wald tests of a factor, of linear equations in the terms, and of equal slopes."""

import ast
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from surestep._core import Floats, InputError, listed, quoted
from surestep._formulas import Design
from surestep._statistics.estimate import Estimate, WaldTest, untestable
from surestep._statistics.record import INTERCEPT

_LONGEST, _MOST_RESTRICTIONS = 10_000, 1_000
_EXAMPLE = "write linear equations in the terms, such as 'a = 2 * b, c = 0'"
_WORD = r"[^\W\d][\w.]*"


class Hypotheses:
    """Restrictions on one fit's coefficients: rows whose product with (coefficients, 1) is 0."""

    def __init__(self, design: Design, estimate: Estimate, fits: Sequence[int]) -> None:
        """The tests are about these `fits` together."""
        self._design, self._estimate = design, estimate
        self._names = [INTERCEPT, *design.terms]
        self._picks = np.eye(len(estimate.value) // len(self._names))[fits]

    def test(self, texts: Sequence[str]) -> WaldTest:
        name = ", ".join(texts)
        if not name.strip() or len(name) > _LONGEST:
            raise InputError(f"a hypothesis needs from 1 to {_LONGEST:,} characters")
        rows = np.vstack([self._restrictions(text) for text in texts])
        scaled = rows / np.where(rows.any(axis=0), abs(rows).max(axis=0), 1)
        if np.linalg.matrix_rank(scaled) > np.linalg.matrix_rank(scaled[:, :-1]):
            raise InputError(f"no coefficients can satisfy {quoted(name)}")
        return self._tested(name, self._picks, rows)

    def equal_slopes(self, texts: Sequence[str] = ()) -> WaldTest:
        """Koenker and Bassett's test, by default of every slope that is identified."""
        named = [k for text in texts for k in self._meant(text)]
        if not (places := named or range(1, len(self._names))):
            raise InputError("the model has no slope to compare")
        name = f"Equal slopes of {', '.join(texts)}" if texts else "Equal slopes"
        return self._tested(name, np.diff(self._picks, axis=0), self._zeros(places))

    def _tested(self, name: str, mixes: Floats, rows: Floats) -> WaldTest:
        """Apply each restriction to each of these mixes of the fits."""
        _check_count(len(mixes) * len(rows))
        jacobian = np.kron(mixes, rows[:, :-1])
        value = jacobian @ self._estimate.value + np.tile(rows[:, -1], len(mixes))
        return self._estimate.combine(jacobian, value).test(name)

    def _named(self, text: str) -> list[int]:
        """The places of a term, of a product of factors, or of all that use just these columns."""
        design, wanted = self._design, _squeezed(text)
        columns = set(wanted.casefold().split(":"))
        if text in self._names:
            return [self._names.index(text)]
        by_name, by_columns, start = list[int](), list[int](), 1
        for span in design.spans:
            places, start = range(start, start + span.width), start + span.width
            if _squeezed(span.name) == wanted:
                by_name += places
            if {_squeezed(each).casefold() for each in span.columns} == columns:
                by_columns += places
        return by_name or by_columns

    def _meant(self, text: str) -> list[int]:
        if places := self._named(text):
            return places
        raise InputError(f"the model has no {quoted(text)}; its terms are {listed(self._names)}")

    def _zeros(self, places: Sequence[int]) -> Floats:
        """That a factor's terms are 0, but for those such as a category with no fitted row."""
        is_identified = self._estimate.is_identified.reshape(-1, len(self._names))
        return self._units([k for k in places if is_identified[:, k].all()] or places)

    def _units(self, places: Sequence[int]) -> Floats:
        _check_count(len(places))
        return 1.0 * np.equal.outer(places, range(len(self._names) + 1))

    def _restrictions(self, text: str) -> Floats:
        if places := self._named(text):
            return self._zeros(places)
        equations, names = self._with_placeholders(text)
        rows: list[Floats] = []
        try:
            for equation in re.split("[,;]", equations):
                rows.extend(self._equation(equation, names))
                _check_count(len(rows))
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise untestable(text, _EXAMPLE) from None
        if not all(np.isfinite(row).all() and row[:-1].any() for row in rows):
            raise untestable(text, _EXAMPLE)
        return np.array(rows)

    def _with_placeholders(self, text: str) -> tuple[str, list[str]]:
        """Put `_0`, `_1` and so on for the names. One may hold any sign, so the longest wins."""
        found, plain = list[str](), _squeezed(text)
        names = [*self._names, *(span.name for span in self._design.spans)]
        known = {name for name in names if _squeezed(name) in plain and not _is_number(name)}
        ordered = sorted(known, key=len, reverse=True)
        patterns = ["(" + r"\s*".join(map(re.escape, name.split(" "))) + ")" for name in ordered]

        def placeholder(match: re.Match[str]) -> str:
            name = ordered[match.lastindex - 1] if match.lastindex else match[0].strip("`")
            found.append(match[0] if match[0] in known else name)
            return f" _{len(found) - 1} "

        pattern = rf"`[^`]*`|(?<![\w.])(?:{'|'.join([*patterns, _WORD])})(?![\w.])"
        return re.sub(pattern, placeholder, text), found

    def _equation(self, text: str, names: Sequence[str]) -> Iterable[Floats]:
        if match := re.fullmatch(r"\s*_(\d+)\s*", text):
            return self._zeros(self._meant(names[int(match[1])]))
        nodes = [ast.parse(each.strip(), mode="eval").body for each in re.split("==?", text)]
        with np.errstate(all="ignore"):
            sides = [self._linear(node, names) for node in nodes]
            return [left - right for left, right in pairwise(sides)] or sides

    def _linear(self, node: ast.expr, found: Sequence[str]) -> Floats:
        """The multiple of each coefficient, and then the constant."""
        match node:
            case ast.Constant(int() | float() as number):
                return np.append(np.zeros(len(self._names)), float(number))
            case ast.Name(placeholder) if re.fullmatch(r"_\d+", placeholder):
                if len(places := self._meant(name := found[int(placeholder[1:])])) > 1:
                    terms = listed([self._names[k] for k in places])
                    raise InputError(f"{quoted(name)} has several terms; name one of {terms}")
                return self._units(places)[0]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return (-1 if isinstance(sign, ast.USub) else 1) * self._linear(operand, found)
            case ast.BinOp(first, operator, second):
                left, right = self._linear(first, found), self._linear(second, found)
                match operator:
                    case ast.Add():
                        return left + right
                    case ast.Sub():
                        return left - right
                    case ast.Mult() if not left[:-1].any():
                        return left[-1] * right
                    case ast.Mult() if not right[:-1].any():
                        return left * right[-1]
                    case ast.Div() if not right[:-1].any():
                        return left / right[-1]
        raise SyntaxError


def _check_count(count: int) -> None:
    if count > _MOST_RESTRICTIONS:
        raise InputError(f"a test can have at most {_MOST_RESTRICTIONS:,} restrictions")


def _squeezed(text: str) -> str:
    return "".join(text.split()).strip("`")


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"[\d.\s]*", text))

"""Wilkinson's notation: from `a * (b + c) | firm` to products of factors, coded at full rank.

The grammar, the order and the coding are formulaic's, and the tests hold them to it. Its own parser
puts no bound on its work, is quadratic in the columns, and forgets the names that follow a minus.
"""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import accumulate, chain, product
from typing import NamedTuple

from surestep._core import InputError, quoted
from surestep._formulas.expressions import QUOTED, Expression, check_size, parse, reference
from surestep._tables import Use

MOST_TERMS = 100_000
_MOST_WORK, _DEEPEST = 500_000, 50

Product = tuple[int, ...]
"""The factors to multiply, by their places. The intercept has none."""
Coded = tuple[tuple[int, bool], ...]
"""The same, each with whether its first term is left out."""
_Sum = dict[frozenset[int], Product]

_TOKEN = re.compile(r"(?P<opening>[\w.]++\s*\(|\{)|`[^`]*`|[\w.]+|\*\*|\S")
_DIALECTS = {
    r"\bfactor\s*\(": "write C(x) for categories",
    r"%in%\s*c\s*\(": "write I(a == 'p' | a == 'q') for membership",
    "%in%": "write a / b to nest b in a, or a:b for their interaction alone",
    r"\(\s*1\s*\|": "there are no random effects; absorb a factor as in 'y ~ x | firm'",
    "%%": "write a remainder as I(x % 2)",
    "#": "write Stata's c.x##i.g as x * C(g), and c.x#i.g as x:C(g)",
}
_BRACKET = re.compile(rf"{QUOTED}|[(){{}}]")


class RightSide(NamedTuple):
    factors: list[Expression]
    products: list[Product]
    has_intercept: bool
    absorbed: dict[str, Expression]


def sides(text: str) -> tuple[str, str]:
    check_size(text)
    for match in re.finditer(f"{QUOTED}|~", text):
        left, right = text[: match.start()].strip(), text[match.end() :].strip()
        if match[0] == "~" and left and right:
            return left, right
    raise _error(text, "it needs two sides, as in 'wage ~ education + region'")


def right_side(
    text: str, others: Sequence[str] = (), identity: Callable[[str], str] = str
) -> RightSide:
    """A dot stands for those `others` that are not absorbed. `identity` finds a name's column."""
    tokens = list(_tokens(text))
    if max(accumulate((each == "(") - (each == ")") for each in tokens)) > _DEEPEST:
        raise _error(text, f"it nests over {_DEEPEST} parentheses")
    bar = tokens.index("|") if "|" in tokens else len(tokens)
    parser, absorbed = _Parser(text, identity), {}
    if bar < len(tokens):  # fixest writes an interaction there as `firm^year`.
        for term in parser.parse([":" if each == "^" else each for each in tokens[bar + 1 :]]):
            crossed = [parser.factors[k] for k in term]
            absorbed[":".join(each.name for each in crossed)] = _grouping(crossed)
        parser.has_intercept = True  # There, `| 0` only says that nothing is absorbed.
    taken = {identity(use.name) for each in parser.factors for use in each.uses}
    parser.others = [name for name in others if name not in taken]
    terms = sorted(parser.parse(tokens[:bar]), key=len)
    places = {k: place for place, k in enumerate(dict.fromkeys(chain(*terms)))}
    products = [tuple(places[k] for k in term) for term in terms]
    has_intercept = parser.has_intercept or bool(absorbed)
    return RightSide([parser.factors[k] for k in places], products, has_intercept, absorbed)


def _grouping(factors: Sequence[Expression]) -> Expression:
    """After the bar, every column holds categories."""
    for each in factors:
        if each.fills or not (each.column or each.is_categorical or each.is_comparison):
            raise each.error("only categories can be absorbed; put numbers in C()")
    texts = [reference(each.column.name) if each.column else each.text for each in factors]
    if len(factors) > 1:
        return parse(f"interaction({', '.join(texts)})")
    return parse(f"C({texts[0]})") if factors[0].column else factors[0]


def _tokens(text: str) -> Iterator[str]:
    """Those of the right side. A call, or anything in braces, is one."""
    right, end = sides(text)[1], 0
    unquoted = re.sub(QUOTED, " ", right)
    for pattern, advice in _DIALECTS.items():
        if re.search(pattern, unquoted):
            raise _error(text, advice)
    while match := _TOKEN.search(right, end):
        end, depth = match.end(), 1 if match["opening"] else 0
        while depth:
            if not (bracket := _BRACKET.search(right, end)):
                raise _error(text, "a parenthesis is not closed")
            end, depth = bracket.end(), depth + (bracket[0] in "({") - (bracket[0] in ")}")
        yield right[match.start() : end]


class _Parser:
    """Each method takes operators that bind more tightly than those of the one before."""

    def __init__(self, text: str, identity: Callable[[str], str]) -> None:
        self.factors: list[Expression] = []
        self.others: Sequence[str] = ()
        self.has_intercept = True
        self._text, self._identity, self._work = text, identity, 0
        self._places: dict[Hashable, int] = {}

    def parse(self, tokens: list[str]) -> list[Product]:
        self._left = ["", *reversed(tokens)]
        terms = self._sum()
        if token := self._left.pop():
            raise self._unexpected(token)
        return [each for each in terms.values() if each]

    def _take(self, *wanted: str) -> str | None:
        return self._left.pop() if self._left[-1] in wanted else None

    def _sum(self) -> _Sum:
        total: _Sum = {}
        sign = self._take("+", "-") or "+"
        while sign:
            while another := self._take("+", "-"):
                sign = "+" if another == sign else "-"
            if self._take("0"):  # It is "- 1".
                sign, terms = "-" if sign == "+" else "+", self._gathered([()])
            else:
                terms = self._crossing()
            self._spend(len(terms))
            if frozenset() in terms:
                self.has_intercept = sign == "+"
            for key, term in terms.items():
                if sign == "+":
                    total.setdefault(key, term)
                elif total.pop(key, None) is None and term and not self._is_column(term):
                    name = ":".join(self.factors[k].name for k in term)
                    raise _error(self._text, f"it has no term {quoted(name)} to remove")
            sign = self._take("+", "-") or ""
        return total

    def _crossing(self) -> _Sum:
        left = self._interaction()
        while sign := self._take("*", "/"):
            right = self._interaction()
            if sign == "*":
                parts = [left, right, self._times(left, right)]
            else:
                whole = self._gathered([tuple(k for each in left.values() for k in each)])
                parts = [left, self._times(whole, right)]
            left = self._gathered(term for part in parts for term in part.values())
        return left

    def _interaction(self) -> _Sum:
        left = self._power()
        while self._take(":"):
            left = self._times(left, self._power())
        return left

    def _power(self) -> _Sum:
        base = self._atom()
        if not self._take("**", "^"):
            return base
        exponent = self._left.pop()
        if len(base) == 1 and len(term := next(iter(base.values()))) == 1:
            # In a formula that would be the column's interaction with itself: just the column.
            raise _error(self._text, f"write a power as I({self.factors[term[0]].text} ** 2)")
        if not re.fullmatch("[1-9][0-9]{0,8}", exponent):
            raise _error(self._text, "a power must be a positive whole number")
        return reduce(self._times, [base] * min(int(exponent), len(base) or 1))

    def _atom(self) -> _Sum:
        token = self._left.pop()
        if token == "(":
            terms = self._sum()
            if not self._take(")"):
                raise self._unexpected(self._left[-1])
            return terms
        if token == ".":
            return self._gathered((self._place(reference(name)),) for name in self.others)
        if re.fullmatch(r"[0-9.]+", token):
            if token != "1":
                raise _error(self._text, "write numbers inside I(), and a name in `backticks`")
            return self._gathered([()])
        if (len(token) < 2 and not re.fullmatch(r"\w", token)) or token == "**":
            raise self._unexpected(token)
        return self._gathered([(self._place(token[1:-1] if token[0] == "{" else token),)])

    def _place(self, text: str) -> int:
        factor = parse(text)
        # Every name must be a column's, also one that follows a minus.
        columns = [(self._identity(use.name), use.role) for use in factor.uses]
        key = (
            (factor.fills, *columns, *factor.order)
            if factor.column
            else (factor.fills, factor.name)
        )
        if key not in self._places:
            self._places[key] = len(self.factors)
            self.factors.append(factor)
        return self._places[key]

    def _is_column(self, term: Product) -> bool:
        factor = self.factors[term[0]]
        return len(term) == 1 and factor.column == Use(factor.uses[0].name) and not factor.fills

    def _times(self, left: _Sum, right: _Sum) -> _Sum:
        longest = sum(max(map(len, each), default=0) for each in (left, right))
        self._spend(len(left) * len(right) * (8 + longest) // 8)
        return self._gathered(a + b for a, b in product(left.values(), right.values()))

    def _gathered(self, terms: Iterable[Product]) -> _Sum:
        found: _Sum = {}
        for term in terms:
            if (key := frozenset(term)) not in found:
                found[key] = term if len(key) == len(term) else tuple(dict.fromkeys(term))
        self._spend(len(found))
        return found

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MOST_WORK:
            raise _error(self._text, f"it makes too many terms; the limit is {MOST_TERMS:,}")

    def _unexpected(self, token: str) -> InputError:
        if not token:
            return _error(self._text, "it ends too soon")
        advice = "put a name with spaces in `backticks`, and arithmetic inside I()"
        return _error(self._text, f"{quoted(token)} is out of place; {advice}")


def full_rank(
    side: RightSide, spanning: Collection[int], settled: Sequence[set[Use]] = ()
) -> tuple[Coded, ...]:
    """Leave out of each product what earlier ones span, as patsy and formulaic do.

    The terms of a `spanning` factor add up to 1, so it is its reduced self plus an intercept. That
    splits a product into pieces. Those that are new are kept, and joined again where they can be.
    Each absorbed factor spans the pieces made of those columns that it has `settled`.
    """
    sizes = (len(term) << sum(k in spanning for k in term) for term in side.products)
    if sum(sizes) > _MOST_WORK:
        raise InputError(f"the formula makes too many terms; the limit is {MOST_TERMS:,}")
    spanned: set[frozenset[tuple[int, bool]]] = {frozenset()} if side.has_intercept else set()
    coded: list[Coded] = []
    for term in side.products:
        choices = ([[(k, True)], []] if k in spanning else [[(k, False)]] for k in term)
        pieces = (tuple(each for part in parts for each in part) for parts in product(*choices))
        kept: dict[frozenset[tuple[int, bool]], tuple[int, Coded]] = {}
        for turn, piece in enumerate(sorted(pieces, key=len)):
            is_absorbed = len(piece) < len(term) and any(
                all(each.issuperset(side.factors[k].uses) for k, _ in piece) for each in settled
            )
            if (whole := frozenset(piece)) in spanned or is_absorbed:
                continue
            spanned.add(whole)
            while partners := [each for each in piece if each[1] and whole - {each} in kept]:
                joined = min(partners, key=lambda each: kept[whole - {each}])
                del kept[whole - {joined}]
                piece = tuple((k, reduced and k != joined[0]) for k, reduced in piece)
                whole = frozenset(piece)
            kept[whole] = turn, piece
        coded += [piece for _, piece in kept.values()]
    return tuple(coded)


def _error(text: str, problem: str) -> InputError:
    return InputError(f"cannot read the formula {quoted(text)}: {problem}")

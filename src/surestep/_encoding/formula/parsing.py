"""From a formula's text to its target and its products of factors, through formulaic."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from surestep._core import InputError, quoted
from surestep._encoding.formula.expressions import QUOTED, Expression, column_reference

Product = tuple[str, ...]
"""The names of the factors in one of a formula's terms. The intercept has none."""


@dataclass(frozen=True)
class RightSide:
    factors: dict[str, Expression]
    products: list[Product]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.factors.values() for name, _ in each.roles))


@dataclass(frozen=True)
class FormulaText:
    text: str

    @property
    def target(self) -> str:
        """The left side: a column's name, or else an expression such as `log(wage)`."""
        left = self._sides[0]
        return left[1:-1] if re.fullmatch("`[^`]*`", left) else left

    @property
    def columns(self) -> list[str]:
        """Those that the text names. They help to find a file's header."""
        return [*columns_in(self.target), *self.right_side(()).columns]

    def right_side(self, others: Sequence[str]) -> RightSide:
        """`others` are the columns that a dot stands for."""
        from formulaic import Formula, SimpleFormula
        from formulaic.errors import FormulaicError
        from formulaic.parser.algos import tokenize
        from formulaic.parser.types import Token

        try:
            context = {"__formulaic_variables_available__": others}
            terms = Formula(self._sides[1], _context=context)
        except (FormulaicError, SyntaxError, RecursionError) as error:
            reason = getattr(error, "msg", str(error)).splitlines()[0].rstrip(".")
            raise self._error(f"{reason}; put a name with spaces in `backticks`") from error
        if not isinstance(terms, SimpleFormula):
            raise self._error("it has several parts; write fixed effects as + C(column)")
        for left, right in pairwise(tokenize(self._sides[1])):
            if left.kind in (Token.Kind.NAME, Token.Kind.PYTHON) and right.token in ("^", "**"):
                # In a formula that would be the column's interaction with itself: just the column.
                raise self._error(f"write a power as I({left.token} ** 2)")
        factors, products = {}, []
        for term in terms:
            used = [each for each in term.factors if each.eval_method.value != "literal"]
            if len(used) < len(term.factors) and str(term) != "1":
                raise self._error("write arithmetic with numbers inside I()")
            for each in used:
                is_name = each.eval_method.value == "lookup"
                factors[each.expr] = Expression(
                    column_reference(each.expr) if is_name else each.expr
                )
            products.append(tuple(each.expr for each in used))
        return RightSide(factors, products)

    @cached_property
    def _sides(self) -> tuple[str, str]:
        for match in re.finditer(f"{QUOTED}|~", self.text):
            left, right = self.text[: match.start()].strip(), self.text[match.end() :].strip()
            if match[0] == "~" and left and right:
                return left, right
        raise self._error("it needs two sides, as in 'wage ~ education + region'")

    def _error(self, problem: str) -> InputError:
        return InputError(f"cannot read the formula {quoted(self.text)}: {problem}")


def columns_in(text: str) -> list[str]:
    """The names to look for, if the text may be a column's name or an expression."""
    try:
        return list(dict.fromkeys([text, *(name for name, _ in Expression(text).roles)]))
    except InputError:
        return [text]


def full_rank(products: Sequence[Product], spanning: Collection[str]) -> list[dict[str, bool]]:
    """The products again, each factor with whether it leaves out its first term.

    The terms of a `spanning` factor add up to 1, so together they would repeat a lower product.
    formulaic works that out, on a tiny table with a stand-in for each factor.
    """
    import pandas as pd
    from formulaic import ModelSpec, SimpleFormula
    from formulaic.parser.types import Factor, Term

    names = {name: f"x{k}" for k, name in enumerate({f: 0 for each in products for f in each})}
    cells = {names[name]: ["a", "b"] if name in spanning else [0.0, 1.0] for name in names}
    one = [Factor("1", eval_method="literal")]
    terms = [Term([Factor(names[f], eval_method="lookup") for f in p] or one) for p in products]
    spec = ModelSpec(formula=SimpleFormula(terms), output="numpy")
    structure = spec.get_model_matrix(pd.DataFrame(cells, index=[0, 1])).model_spec.structure
    original = {stand_in: name for name, stand_in in names.items()}
    return [
        {original[each.factor.expr]: each.reduced for each in scoped.factors}
        for term in structure or ()
        for scoped in term.scoped_terms
        if scoped.factors
    ]

"""The `features` and `offset` of model files 1 and 2, as a design with the same terms."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from surestep._core import InputError
from surestep._formulas.design import Design, Input
from surestep._formulas.expressions import LONGEST, check_size, parse, reference, spelled, tree
from surestep._formulas.factors import Factor
from surestep._formulas.terms import Coded
from surestep._formulas.transforms import State
from surestep._tables import Use

Document = Mapping[str, Any]
_DAMAGE = LookupError, TypeError, AttributeError, OverflowError, SyntaxError, RecursionError


def design_from_version_2(document: Document) -> Design:
    """The caller validates the result's types, as it does those of a current file."""
    try:
        return _Migration(document).design()
    except _DAMAGE as error:
        raise InputError(f"a feature lacks a part, or has a wrong one ({error})") from error


class _Migration:
    def __init__(self, document: Document) -> None:
        self.document, self.inputs, self.states = document, dict[Use, Input](), dict[str, State]()

    def design(self) -> Design:
        document, factors, products = self.document, list[Factor](), list[Coded]()
        indices, text = (), None
        for feature in document["features"]:
            if feature["kind"] == "libsvm":
                indices, text = tuple(feature["indices"]), "label ~ ."
            elif feature["kind"] == "formula":
                places = {name: k for k, name in enumerate(feature["factors"], len(factors))}
                products += [tuple((places[k], p[k]) for k in p) for p in feature["products"]]
                factors, text = factors + self._formula(feature), feature["text"]
            else:
                products.append(((len(factors), feature["kind"] == "category"),))
                factors.append(self._column(feature))
        offsets = self._formula(document["offset"]) if document.get("offset") else []
        name = document["target"] or "label"
        written = f"{reference(name)} ~ {' + '.join(each.expression for each in factors)}"
        return Design(
            text or written,
            self._target(name, may_be_derived=text is not None),
            tuple(self.inputs.values()),
            tuple(factors),
            tuple(products),
            document.get("has_intercept", True),
            offsets=tuple(offsets),
            states=self.states,
            indices=indices,
            deviations=tuple((document.get("report") or {}).get("deviations", ())),
        )

    def _column(self, feature: Document) -> Factor:
        name, has_term = feature["name"], feature["missing_term"]
        self._add(Use(name), feature)
        factor = Factor(name, f"fill({reference(name)})" if has_term else reference(name))
        if feature["kind"] == "category":
            levels = feature["baseline"], *feature["categories"]
            terms = [f"{name} = {label}" for label in levels]
            own: dict[str, Any] = {"levels": levels}
        else:
            terms = [f"{name} (days)" if feature["kind"] == "date" else name]
            own = {"fill": feature["fill"]} if has_term else {"means": (feature["fill"],)}
        if has_term:
            terms.append(f"{name} (missing)")
        return replace(factor, missing_term=has_term, terms=tuple(terms), **own)

    def _formula(self, feature: Document) -> list[Factor]:
        columns = {(each["name"], each["kind"] == "category"): each for each in feature["inputs"]}
        states = feature.get("states", {})
        check_size(" ".join([*states, *(f["expression"] for f in feature["factors"].values())]))
        factors = []
        for name, factor in feature["factors"].items():
            expression, width = parse(_respelled(factor["expression"])), factor.get("width", 1)
            if expression.is_comparison:  # It was a number.
                expression = expression.as_number()
            for use in expression.uses:
                self._add(use, column := columns[use.name, use.role == "labels" or not width])
                if column["kind"] == "category" and not expression.column:
                    levels = column["baseline"], *column["categories"]
                    self.inputs[use] = replace(self.inputs[use], levels=levels)
            levels = () if width else (column["baseline"], *column["categories"])
            means = (column["fill"],) if width and expression.column else ()
            factors.append(Factor(name, expression.text, levels, width or 1, means=means))
            keys = (each.key for each in expression.learners if each.transform.raw)
            self.states |= dict.fromkeys(keys, State())
        self.states |= {_respelled(k): _state(each) for k, each in states.items()}
        return factors

    def _add(self, use: Use, column: Document) -> None:
        if column["kind"] not in ("number", "date", "category"):
            raise InputError("a feature is of an unknown kind")
        self.inputs.setdefault(use, Input(*use, column["kind"], column.get("unit")))

    def _target(self, name: str, may_be_derived: bool) -> Factor:
        """The file does not say whether `cost / years` was a column, or what kind that was."""
        classes = tuple(self.document.get("classes") or ())
        expression = parse(spelled(Use(name, "labels" if classes else "numbers")))
        if may_be_derived and not set(name).isdisjoint("()+-*/<>=`"):
            with suppress(InputError, SyntaxError):
                derived = parse(_respelled(name))
                expression = derived.as_number() if derived.is_comparison else derived
        for use in expression.uses:
            self._add(use, {"kind": "category" if use.role == "labels" else "number"})
        return Factor(name, expression.text, classes)


class _Logic(ast.NodeTransformer):
    """`&`, `|` and `~` bound as in Python. As words, they get the parentheses that keep that so."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        word = {ast.BitAnd: ast.And(), ast.BitOr: ast.Or()}.get(type(node.op))
        return ast.BoolOp(word, [node.left, node.right]) if word else node

    def visit_Invert(self, _: ast.Invert) -> ast.AST:
        return ast.Not()


def _respelled(text: str) -> str:
    return text if len(text) > LONGEST else ast.unparse(_Logic().visit(tree(text)))


def _state(learned: Document) -> State:
    if "knots" in learned:
        constraints = learned.get("constraints") or ()
        return State(tuple(learned["knots"]), tuple(map(tuple, constraints)))
    if "center" in learned:
        squares = () if learned["scale"] is None else (learned["scale"] ** 2,)
        return State(centres=(learned["center"],), squares=squares)
    return State(centres=tuple(learned.get("alpha", ())), squares=tuple(learned.get("norms2", ())))

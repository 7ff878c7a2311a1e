"""The part that each column of a source plays in a fit."""

from collections.abc import Iterable, Sequence

from surestep._core import InputError, Option, listed, quoted
from surestep._formulas.expressions import Expression, parse, reference, spelled
from surestep._formulas.request import Request, Selection
from surestep._formulas.rows import usable_rows
from surestep._formulas.selection import candidates, columns_named, stated_roles, write_terms
from surestep._formulas.terms import right_side, sides
from surestep._tables import Source, Table, Use


class Plan:
    """Settles the formula, and reads the columns that it and the other roles need."""

    def __init__(self, request: Request, source: Source, classify: bool | None) -> None:
        self._request, self._source, (model, roles) = request, source, request
        self.target_name = left = _left_side(model, source)
        self.target = target = self._named(left)
        if target.fills or target.basis:
            raise target.error("the left side must be one value in each row, with no fill()")
        if target.is_categorical and classify is False:
            raise target.error("categories need a loss for classes, such as log_loss")
        if target.is_plain:
            self.target_name = source.column(target.uses[0].name)
            if classify is None and not target.column:  # I(y) asks for numbers.
                classify = False
        self.classify = classify
        if classify is False or target.is_comparison:
            self.target = target.as_number()

        self.weights = roles.weights and source.column(roles.weights)
        self.frequency = roles.frequency and source.column(roles.frequency)
        self.positive = [Use(name, "numbers") for name in (self.weights, self.frequency) if name]
        self.offsets = {text: self._named(text).as_number() for text in [roles.offset] if text}
        if roles.exposure:
            exposure = self._named(roles.exposure)
            if (logarithm := parse(f"log({exposure.text})")).name in self.offsets:
                raise InputError("the offset repeats the exposure; give one of them")
            self.offsets[logarithm.name] = logarithm
            self.positive += logarithm.uses if exposure.column else []
        self.clusters = [Use(name, "labels") for name in columns_named(roles.clusters, source)]
        if len(self.clusters) > min(2, len({*self.clusters})):
            raise InputError(Option("cluster"), " takes one column, or two that differ")
        self._own = [*_uses([self.target, *self.offsets.values()]), *self.positive, *self.clusters]

        taken, table = {source.column(use.name) for use in self._own}, None
        self.notes: list[str] = []
        self.text = model if isinstance(model, str) else "label ~ ."
        if isinstance(model, Selection) and not source.is_libsvm:
            table, right = self._selected(model, taken)
            self.text = f"{left} ~ {right}"
        others = [name for name in source.names if name not in taken]
        self.side = side = right_side(self.text, others, source.column)
        self.predictors = [*side.factors, *self.offsets.values(), *side.absorbed.values()]
        self.expressions = [self.target, *self.predictors]
        self.complete = _uses(each for each in self.expressions if not each.fills) + self._own
        """The columns in which a gap costs a row its place."""
        used = {source.column(use.name) for use in _uses([*side.factors, *side.absorbed.values()])}
        if all(source.column(use.name) in used for use in target.uses):
            raise InputError(f"{quoted(self.target_name)} cannot be predicted from itself")
        uses = _uses(self.predictors)
        self.table = table if table and table.fields.keys() >= {*uses} else self._read(uses)
        self.notes[:0] = self.table.notes

    def _named(self, text: str) -> Expression:
        """For a target or an offset, a column of this very name comes before an expression."""
        if self._source.find(text) or set(text).isdisjoint("()+-*/%<>=&|!`"):
            return parse(reference(self._source.column(text)))
        return parse(text)

    def _read(self, uses: Sequence[Use]) -> Table:
        target = self.target_name if self.target.is_plain else None
        wanted = dict.fromkeys([*self._own, *uses])
        return self._source.read(wanted, remedy=self._request.remedy, target=target)

    def _selected(self, selection: Selection, taken: set[str]) -> tuple[Table, str]:
        reserved = [name for name in (self.target_name, self.weights, self.frequency) if name]
        wanted = candidates(selection, self._source, reserved, taken)
        table = self._read(list(wanted))
        frames = usable_rows(table, self._own, self.positive)[0]
        right, self.notes = write_terms(wanted, frames, not selection.complete_cases, table.name)
        for name, kind in self._source.unreadable.items():
            if not selection.features and name not in selection.exclude:
                self.notes.append(f"Left out {quoted(name)}: its type is {kind}.")
        return table, right


def _left_side(model: str | Selection, source: Source) -> str:
    if source.is_libsvm:
        is_plain = model.replace(" ", "") == "label~." if isinstance(model, str) else not any(model)
        if not is_plain:
            problem = f"{source.name} is a LIBSVM file, which has no named columns; leave out "
            raise InputError(problem, Option("target"), " and the other options that name them")
        return "label"
    if isinstance(model, str):
        return sides(model)[0]
    if not model.target:
        columns = f" with the column to predict; {source.name} has {listed(source.names)}"
        raise InputError("pass ", Option("target"), columns)
    name = source.column(model.target)
    return spelled(Use(name, stated_roles(model, source).get(name, "any")))


def _uses(expressions: Iterable[Expression]) -> list[Use]:
    return [use for each in expressions for use in each.uses]

"""From a chunk's cells to a typed column, by what the whole table has settled about it."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from surestep._core import Array, Floats, InputError, Mask, Message, Option, listed, quoted
from surestep._tables.cells import LABELS, Cells, label
from surestep._tables.columns import GAP, Column, Field, Kind
from surestep._tables.part import Declared
from surestep._tables.text import dates, kinds, numbers
from surestep._tables.text.header import stripped
from surestep._tables.text.labels import Known
from surestep._tables.text.meaning import (
    NOUNS,
    PERCENT,
    Categories,
    Doubt,
    Quantities,
    Request,
    fits,
)

Place = Callable[[int], str]
"""Takes a row of the chunk, and says where it is."""


class Conversion:
    def __init__(self, request: Request, declared: Declared) -> None:
        self.request, self._declared, self.notes = request, declared, list[str]()
        name, role, like = request[:3]
        self.is_text = declared.kind == "text" or (declared.kind, role) == ("category", "numbers")
        self.matched: set[str] = set()
        """The user's markers that some cell has matched."""
        self.kind: Kind = like.kind if like else declared.kind or "number"  # type: ignore[assignment]
        self.unit = like.unit if like else None
        self._known = Known(like.order if like else ())
        self._categories: Categories | None = None
        self._quantities: Quantities | None = None
        if role in LABELS:
            self.kind = "category"
        elif (
            role == "any" and declared.labels and declared.has_unlabelled and self.kind == "number"
        ):
            some = listed([f"{code} = {text}" for code, text in declared.labels.items()], most=3)
            note = f"Read {quoted(name)} as numbers, since only some have labels ({some}); pass "
            self.notes.append(Message(note, "any that mark a gap to ", Option("missing"), "."))
        elif role == "any" and declared.labels and self.kind == "number":
            self._note_codes("the file has labels for them")

    @property
    def field(self) -> Field:
        like, (_, order, labels, _) = self.request.like, self._declared
        order = like.order if like else [*labels.values()] if labels else order
        return Field(
            self.request.name, self.kind, self.unit, tuple(order) * (self.kind == "category")
        )

    def settle(self, found: kinds.Survey, marks: Collection[str]) -> bool:
        """For text. Return False if some was read straight to values, and its spelling matters."""
        request, tags, self.notes = self.request, found.tags, []
        if request.role not in LABELS and not request.like:
            self.kind = kinds.kind_of(found, request.role)
            reason = kinds.why_codes(request.name, tags, is_sheet=not request.separator)
            if reason and (self.kind, request.role) == ("number", "any"):
                self._note_codes(reason)
        if self.kind == "category":
            self._categories = Categories(request, found)
            self.notes += self._categories.notes
            return not tags["unspelled"]
        self._quantities = reader = Quantities(request, found, self.kind, marks)
        self.notes += reader.notes
        self.unit = request.like.unit if request.like else reader.unit
        misread = {"point": ["comma"], "comma": ["point", "either"], None: ["either"]}[reader.mark]
        return not any(tags[f"read with {mark}"] for mark in misread)

    def _note_codes(self, reason: str) -> None:
        name, self.kind = self.request.name, "category"
        remedy = self.request.remedy(name, "numbers")
        note = f"Read {quoted(name)} as codes, since {reason}; "
        self.notes.append(Message(note, remedy, " reads numbers."))

    def __call__(self, cells: Cells, place: Place) -> Column:
        if self.kind == "category":
            return self._labels(cells.labelled(), place)
        if cells.levels is not None and not self._quantities:
            cells = Cells.gaps(len(cells.values))  # Its file has no values, and guessed a type.
        if cells.levels is not None and self._quantities:
            read = self._each(self._quantities.value, cells, place)
            pairs = np.array([pair or (np.nan, 0) for pair in (*read, None)], float)
            values, has_unit = pairs[cells.values, 0], pairs[cells.values, 1] > 0
        else:
            values, has_unit = cells.values, np.False_  # type: ignore[assignment]
            if not fits(cells.kind, self.kind):
                problem = f"is not {NOUNS[self.kind]}, as the rest of the column or the model has"
                self._refuse(~np.isnan(self._unmarked(values, cells.kind)), cells, place, problem)
        values = self._unmarked(values, self.kind).astype(float, copy=False)
        problem = "is not a finite number; correct it, or if it is a gap pass it to "
        self._refuse(np.isinf(values), cells, place, problem, Option("missing"))
        if self.kind == "boolean" and cells.kind != "boolean":
            is_other = (values != 0) & (values != 1) & ~np.isnan(values)
            self._refuse(is_other, cells, place, f"is not {NOUNS['boolean']}")
        has_signs = bool(self._quantities and self._quantities.unit == "%")
        if has_signs or self.unit == "%":
            values = self._in_percent(values, has_unit, has_signs, cells, place)
        return Column(values)

    def _labels(self, cells: Cells, place: Place) -> Column:
        markers = self.request.context.markers if self.request.role != "text" else ()
        codes, categories = self._declared.labels, self._categories
        # Strings that a typed source declares are matched as they are.
        is_matched = self.request.like and (categories or cells.kind != "category" or codes)
        if not (categories or markers or codes or is_matched):
            return Column(cells.values, cells.levels)
        by_value = {numbers.value_of(marker): marker for marker in markers}

        def named(cell: Any) -> str | None:
            text = categories.label(cell) if categories else cell
            if text and markers and cells.kind != "category" and numbers.value_of(text) in by_value:
                self.matched.add(by_value[numbers.value_of(text)])
                return None
            text = codes.get(text, text) if codes else text
            return self._known.match(text) if text and is_matched else text

        places: dict[str | None, int] = {None: GAP}
        names = [*self._each(named, cells, place), None]
        recoded = np.array([places.setdefault(name, len(places) - 1) for name in names], np.int32)
        return Column(recoded[cells.values], list(places)[1:])  # type: ignore[arg-type]

    def _each(self, read: Callable[[Any], Any], cells: Cells, place: Place) -> list[Any]:
        """Read each level that is in use and is not a marker. The first bad row is refused."""
        markers = self.request.context.markers if self.request.role != "text" else ()
        results, doubts = list[Any](), dict[int, Doubt]()
        for k, (cell, count) in enumerate(zip(cells.levels or (), cells.counts(), strict=True)):
            result = None
            if count and markers and stripped(str(cell)) in markers:
                self.matched.add(stripped(str(cell)))
            elif count:
                try:
                    result = read(cell)
                except Doubt as doubt:
                    doubts[k] = doubt
            results.append(result)
        if doubts:
            bad = np.isin(cells.values, list(doubts))
            self._refuse(bad, cells, place, doubts[cells.values[bad.argmax()]].message)
        return results

    def _unmarked(self, values: Array, kind: str | None) -> Array:
        context = self.request.context
        for marker in context.markers if kind in ("number", "date") else ():
            is_date = kind == "date"
            code = (
                dates.certain_days(marker, context.reading.date_order)
                if is_date
                else numbers.value_of(marker)
            )
            with np.errstate(over="ignore"):  # It is compared as this type of float rounds it.
                is_marked = values == code
            if np.any(is_marked):
                self.matched.add(marker)
                values = np.where(is_marked, np.nan, values)
        return values

    def _in_percent(
        self, values: Floats, has_sign: Mask, has_signs: bool, cells: Cells, place: Place
    ) -> Floats:
        """A number that lacks the sign, in this file or in the fitted one, may be 100 times off."""
        like, stated = self.request.like, self.request.context.reading.percent
        if stated == "points" and like and not like.unit:
            return np.where(has_sign, 100 * values, values)
        if stated:
            return np.where(has_sign | (stated == "fractions"), values, values / 100)
        least = 0.0
        if like and not like.unit and not (like.largest or np.inf) <= 1:
            problem = "is a percentage, but the model was fitted to plain numbers; "
            self._refuse(has_sign & (values != 0), cells, place, problem, PERCENT)
        elif like and not has_signs:
            least = max(1, like.largest or 0)  # Anything less is surely a fraction.
        problem = "has no % in a column of percentages; "
        self._refuse(~has_sign & (np.abs(values) > least), cells, place, problem, PERCENT)
        return values

    def _refuse(self, bad: Mask, cells: Cells, place: Place, *problem: str | Option) -> None:
        if bad.any():
            value = cells.values[row := int(bad.argmax())]
            text = label(cells.kind, value) if cells.levels is None else str(cells.levels[value])
            column = quoted(self.request.name)
            raise InputError(f"{place(row)}, column {column}: {quoted(text)} ", *problem)


def joined(name: str, declared: Sequence[tuple[str, Declared]]) -> Declared:
    """What the files of a table, each with its name, say of one column."""
    sources = {each.kind: source for source, each in reversed(declared) if each.kind}
    if "text" not in sources and len(sources) > 1 and sources.keys() != {"date", "category"}:
        clash = ", ".join(f"{kind} in {source}" for kind, source in sources.items())
        raise InputError(f"column {quoted(name)} has types that do not go together: {clash}")
    labels: dict[str, str] = {}
    for source, each in declared:
        for code, text in (each.labels or {}).items():
            if labels.setdefault(code, text) != text:
                raise InputError(
                    f"{source}, column {quoted(name)}: {code} is labelled {quoted(text)}, but "
                    f"{quoted(labels[code])} in an earlier file"
                )
    kind = "text" if len(sources) > 1 else next(iter(sources), None)
    order = list({text: 0 for _, each in declared for text in each.order})
    has_unlabelled = any(each.has_unlabelled or not each.labels for _, each in declared)
    return Declared(kind, order, labels, has_unlabelled)

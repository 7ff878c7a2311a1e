"""From chunks of cells to typed columns, by what the whole table says of each column."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np

from surestep._core import Array, Floats, InputError, Mask, Message, Option, listed, quoted
from surestep._passes import Chunks
from surestep._tables.cells import LABELS, Cells, Held, label, stripped, widened
from surestep._tables.columns import GAP, Column, Field, Frame, Kind, Use
from surestep._tables.part import Context, Declared
from surestep._tables.text import dates, kinds, meaning, numbers
from surestep._tables.text.labels import Known
from surestep._tables.text.meaning import NOUNS, PERCENT, Doubt, Request

Refuse = Callable[..., None]
"""Takes a mask of bad rows and the problem, and raises an error at the first."""

_FEW_SPELLINGS = 2000  # So few are quicker to read again in each pass than to keep.
_SHARE_TO_HOLD = 0.1

RawFrame = tuple[dict[Use, Cells], Frame]
"""The cells, and the frame that has yet to get them as columns."""


def joined(name: str, files: Mapping[str, Declared]) -> Declared:
    """What the files of a table together say of one column."""
    sources = {each.kind: file for file, each in reversed([*files.items()]) if each.kind}
    if "text" not in sources and len(sources) > 1 and sources.keys() != {"date", "category"}:
        clash = ", ".join(f"{kind} in {file}" for kind, file in sources.items())
        raise InputError(f"column {quoted(name)} has types that do not go together: {clash}")
    labels: dict[str, str] = {}
    for file, each in files.items():
        for code, text in (each.labels or {}).items():
            if labels.setdefault(code, text) != text:
                clash = f"{quoted(text)}, but {quoted(labels[code])} in an earlier file"
                raise InputError(f"{file}, column {quoted(name)}: {code} is labelled {clash}")
    order = [*labels.values(), *(text for each in files.values() for text in each.order)]
    has_unlabelled = any(each.has_unlabelled or not each.labels for each in files.values())
    kind = "text" if len(sources) > 1 else next(iter(sources), None)
    is_zoned = any(each.is_zoned for each in files.values())
    return Declared(kind, tuple(dict.fromkeys(order)), labels, has_unlabelled, is_zoned)


class Conversions:
    """All of a table's wanted columns. Those of text take a pass to settle."""

    def __init__(
        self,
        raw: Chunks[RawFrame],
        columns: Mapping[Use, tuple[Request, Declared]],
        marks: frozenset[str],
        context: Context,
    ) -> None:
        self._raw, self._context = raw, context
        self._each = {use: _Conversion(*column) for use, column in columns.items()}
        roles = {use: each.request.role for use, each in self._each.items() if each.is_text}
        self._surveys: dict[Use, kinds.Survey] = {}
        if roles:
            self._surveys = raw.summarize(
                lambda f: {u: kinds.survey(f[0][u], roles[u], context.markers) for u in roles},
                lambda first, second: {use: first[use].merge(second[use]) for use in roles},
            )
        self.marks = marks | numbers.marks_proved(found.tags for found in self._surveys.values())
        self.misread = {u for u in roles if not self._each[u].settle(self._surveys[u], self.marks)}
        """The uses that must be loaded again, as they are spelled."""
        self.fields = {use: each.field for use, each in self._each.items()}
        self.exact_labels = all(self.fields[use].kind != "category" for use in roles)

    def typed(self) -> tuple[Chunks[Frame], list[str]]:
        context, chunks = self._context, self._raw.map(partial(_frame, self._each))
        spellings = {use: found.spellings for use, found in self._surveys.items()}
        if any(each is None or len(each) > _FEW_SPELLINGS for each in spellings.values()):
            chunks = chunks.kept()
        elif 8 * sum(chunks.sizes) * len(self.fields) <= _SHARE_TO_HOLD * context.run.memory:
            chunks = chunks.kept(spill=False)
        notes = list(dict.fromkeys(note for each in self._each.values() for note in each.notes))
        stated = [str(marker).strip() for marker in context.reading.missing]
        may_be_bad = any(spellings[u] != {} for u in spellings if self.fields[u].kind != "category")
        if stated or (may_be_bad and context.fitted):
            chunks.summarize(lambda _: 0)  # To meet any bad cell before any prediction is written.
        if stated:
            matched = context.run.ranks.gather([m for e in self._each.values() for m in e.matched])
            quiet = numbers.MISSING.union(["NaN", "nan"], *matched)
            if unmatched := [marker for marker in stated if marker not in quiet]:
                note = f"No cell that is used matches {listed(unmatched)} in "
                notes.append(Message(note, Option("missing"), "."))
        return chunks, notes


def _frame(conversions: Mapping[Use, "_Conversion"], raw: RawFrame) -> Frame:
    cells, frame = raw
    columns = {use: conversions[use].column(cells[use], frame) for use in cells}
    return frame._replace(columns=columns)


class _Conversion:
    def __init__(self, request: Request, declared: Declared) -> None:
        self.request, self._declared, self.notes = request, declared, list[str]()
        (name, role, like), held = request[:3], declared.kind
        self.is_text = held == "text" or (held, role) == ("category", "numbers")
        self.matched: set[str] = set()
        """The user's markers that some cell has matched."""
        self._markers = request.context.markers if role != "text" else ()
        self._known = Known(like.order if like else ())
        self._categories: meaning.Categories | None = None
        self._quantities: meaning.Quantities | None = None
        self._kind: Kind = like.kind if like else "number" if held in ("text", None) else held
        if role in LABELS:
            self._kind = "category"
        elif declared.labels and (held, role) == ("number", "any") and declared.has_unlabelled:
            some = listed([f"{code} = {text}" for code, text in declared.labels.items()], most=3)
            note = f"Read {quoted(name)} as numbers, since only some have labels ({some}); pass "
            self.notes.append(Message(note, "any that mark a gap to ", Option("missing"), "."))
        elif declared.labels and (held, role) == ("number", "any"):
            self._take_for_codes("the file has labels for them")

    @property
    def field(self) -> Field:
        name, _, like = self.request[:3]
        if like and self.request.role != "text":
            return like._replace(name=name)
        order = self._declared.order if self._kind == "category" else ()
        unit = self._quantities.unit if self._quantities else None
        return Field(name, self._kind, unit, order, is_zoned=self._declared.is_zoned)

    def settle(self, found: kinds.Survey, marks: Collection[str]) -> bool:
        """For text. Return False if some was read straight to values, and its spelling matters."""
        request, tags = self.request, found.tags
        self._declared = self._declared._replace(is_zoned=tags["zoned"] > 0)
        if request.role not in LABELS and not request.like:
            self._kind = kinds.kind_of(found, request.role)
            reason = kinds.why_codes(request.name, tags, request.outline.has_typed_numbers)
            if reason and (self._kind, request.role) == ("number", "any"):
                self._take_for_codes(reason)
        if self._kind == "category":
            self._categories = meaning.Categories(request, found)
            self.notes += self._categories.notes
            return not tags["unspelled"]
        self._quantities = meaning.Quantities(request, found, self._kind, marks)
        self.notes += self._quantities.notes
        misread = {"point": ["comma"], "comma": ["point", "either"], None: ["either"]}
        return not any(tags[f"read with {mark}"] for mark in misread[self._quantities.mark])

    def _take_for_codes(self, reason: str) -> None:
        name, self._kind = self.request.name, "category"
        note = f"Read {quoted(name)} as codes, since {reason}; "
        self.notes.append(Message(note, self.request.remedy(name, "numbers"), " reads numbers."))

    def column(self, cells: Cells, frame: Frame) -> Column:
        def refuse(bad: Mask, *problem: str | Option) -> None:
            if bad.any():
                value = cells.values[bad.argmax()]
                text = label(cells.kind, value) if cells.levels is None else cells.levels[value]
                frame.refuse(bad, self.request.name, f"{quoted(str(text))} ", *problem)

        if self._kind == "category":
            return self._labels(cells := cells.labelled(), refuse)
        return Column(self._values(cells, refuse))

    def _labels(self, cells: Cells, refuse: Refuse) -> Column:
        codes, categories = self._declared.labels or {}, self._categories
        is_spelled = bool(categories) or cells.kind != "category"
        is_loose = is_spelled or codes or not self.request.context.habits.exact_labels
        is_matched = self.request.like and self.request.role != "text" and is_loose
        if not (categories or self._markers or codes or is_matched):
            return Column(cells.values, cells.levels)
        by_value = {numbers.value_of(marker): marker for marker in self._markers if is_spelled}
        by_value = {value: marker for value, marker in by_value.items() if not np.isnan(value)}

        def named(cell: Any) -> str | None:
            if not (text := categories.label(cell) if categories else cell):
                return None
            if by_value and (marker := by_value.get(numbers.value_of(text))):
                self.matched.add(marker)
                return None
            text = codes.get(text, text)
            return self._known.match(text) if is_matched else text

        places: dict[Any, int] = {None: GAP}
        names = [*self._read_levels(named, cells, refuse), None]
        recoded = np.array([places.setdefault(name, len(places) - 1) for name in names], np.int32)
        return Column(recoded[cells.values], list(places)[1:])

    def _values(self, cells: Cells, refuse: Refuse) -> Floats:
        values, has_unit, kind = cells.values, np.zeros(1, bool), self._kind
        if cells.levels is not None:
            if not self._quantities:  # Its file has no values, and had to guess a type.
                return np.full(len(values), np.nan)
            read = self._read_levels(self._quantities.value, cells, refuse)
            pairs = np.array([pair or (np.nan, False) for pair in (*read, None)], float)
            values, has_unit = pairs[values, 0], pairs[values, 1] > 0
        elif not meaning.fits(cells.kind, kind):
            whose = "the model was fitted to" if self.request.like else "the other cells hold"
            is_present = ~np.isnan(self._unmarked(values, cells.kind))
            refuse(is_present, f"is not {NOUNS[kind]}, as {whose}")
        values = widened(self._unmarked(values, kind))
        problem = "is not a finite number; correct it, or if it is a gap pass it to "
        refuse(np.isinf(values), problem, Option("missing"))
        if kind == "boolean" and cells.kind != kind:
            refuse((values != 0) & (values != 1) & ~np.isnan(values), f"is not {NOUNS[kind]}")
        return self._in_one_scale(values, has_unit, refuse)

    def _read_levels(self, read: Callable[[Any], Any], cells: Cells, refuse: Refuse) -> list[Any]:
        """Read each level that is in use and is no marker. The first bad row is refused."""
        results, doubts = [None] * len(cells.levels or ()), dict[int, Doubt]()
        for k, (cell, count) in enumerate(zip(cells.levels or (), cells.counts(), strict=True)):
            if count and self._markers and (text := stripped(str(cell))) in self._markers:
                self.matched.add(text)
            elif count:
                try:
                    results[k] = read(cell)
                except Doubt as doubt:
                    doubts[k] = doubt
        if doubts:
            bad = np.isin(cells.values, list(doubts))
            refuse(bad, doubts[cells.values[bad.argmax()]].message)
        return results

    def _unmarked(self, values: Array, kind: Held) -> Array:
        order = self.request.context.reading.date_order
        for marker in self._markers if kind in ("number", "date") else ():
            code = dates.certain_days(marker, order) if kind == "date" else numbers.value_of(marker)
            with np.errstate(over="ignore"):  # It is compared as this type of float rounds it.
                is_marked = values == code
            if np.any(is_marked):
                self.matched.add(marker)
                values = np.where(is_marked, np.nan, values)
        return values

    def _in_one_scale(self, values: Floats, has_sign: Mask, refuse: Refuse) -> Floats:
        """A percentage without its sign, here or in the fitted file, may be 100 times off."""
        like, stated = self.request.like, self.request.context.reading.percent
        has_signs = bool(self._quantities and self._quantities.unit == "%")
        if not (has_signs or (like and like.unit == "%")):
            return values
        if stated == "points" and like and not like.unit:
            return np.where(has_sign, 100 * values, values)
        if stated:
            return np.where(has_sign | (stated == "fractions"), values, values / 100)
        if like and not like.unit and (like.largest or np.inf) > 1:
            problem = "is a percentage, but the model was fitted to plain numbers; "
            refuse(has_sign & (values != 0), problem, PERCENT)
        sure = max(1, like.largest or 0) if like and not has_signs else 0  # To be a fraction.
        problem = "has no % in a column of percentages; "
        refuse(~has_sign & (np.abs(values) > sure), problem, PERCENT)
        return values

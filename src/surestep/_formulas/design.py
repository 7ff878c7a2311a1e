"""A formula as it was fitted. Its fields are its schema in the model file."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats, InputError, Mask, counted, quoted
from surestep._formulas.expressions import Memory, check_size
from surestep._formulas.factors import Factor, Findings, Reader, Unseen, unknown_notes
from surestep._formulas.matrix import Block, assembled, multiplied
from surestep._formulas.terms import MOST_TERMS, Coded
from surestep._formulas.transforms import State
from surestep._passes import Chunks, Matrix, Rows
from surestep._tables import Field, Frame, Kind, Role, Source, Table, Use

_MOST_CHARACTERS = 50_000_000
_LARGEST_INDEX = 2**31 - 1
# A value is far outside a range if it is the range's width beyond it, or this many times too small.
_FAR = 4


@dataclass(frozen=True)
class Input:
    """A column in one of its uses, as the fitted table had it."""

    name: str
    role: Role
    kind: Kind
    unit: str | None = None
    levels: tuple[str, ...] = ()
    """Its categories, unless a factor lists them."""
    range: tuple[float, float] | None = None

    @property
    def use(self) -> Use:
        return Use(self.name, self.role)

    def as_field(self, order: Sequence[str]) -> Field:
        largest = self.range and max(map(abs, self.range))
        return Field(self.name, self.kind, self.unit, order, largest)


class Span(NamedTuple):
    """The neighbouring terms of one product."""

    name: str
    width: int
    has_categories: bool = False
    is_factor: bool = False
    """Whether it is one column of categories, and nothing more."""
    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class Design:
    text: str
    """The formula. It is only ever shown, and never parsed again."""
    target: Factor
    inputs: tuple[Input, ...]
    factors: tuple[Factor, ...] = ()
    products: tuple[Coded, ...] = ()
    has_intercept: bool = True
    absorbed: tuple[Factor, ...] = ()
    offsets: tuple[Factor, ...] = ()
    weights: str | None = None
    frequency: str | None = None
    states: dict[str, State] = field(default_factory=dict)
    indices: tuple[int, ...] = ()
    """Of LIBSVM rows, those seen in fitting. Keeping only them makes a huge index cost nothing."""
    means: tuple[float, ...] = ()
    deviations: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_size(" ".join(each.expression for each in (self.target, *self._predictors)))
        self._check_products()
        fields = self.memory.fields
        for factor in (self.target, *self._predictors):
            if not all(use in fields for use in factor.parsed.uses):
                raise InputError(
                    f"{quoted(factor.name)} uses a column that is not among the inputs"
                )
        for factor in self._predictors:
            if bool(factor.levels) != factor.parsed.holds_categories(self.memory):
                raise InputError(f"{quoted(factor.name)} does not hold what its columns do")
        fits = [
            all(each.role in ("any", _role_of(each.kind)) for each in self.inputs),
            all(each.levels for each in self.absorbed),
            all(each.size == 1 and not each.levels for each in self.offsets),
            not {len(self.means), len(self.deviations)} - {0, self.width},
            not self.indices or not self.products,
            all(map(int.__lt__, (-1, *self.indices), (*self.indices, _LARGEST_INDEX + 1))),
        ]
        if not all(fits):
            raise InputError("the parts of the design do not fit together")

    def _check_products(self) -> None:
        places = range(len(self.factors))
        if not all(each and all(k in places for k, _ in each) for each in self.products):
            raise InputError("a product uses a factor that is not listed")
        longest = [len(f.name) + max(map(len, f.levels + f.terms), default=0) for f in self.factors]
        width = characters = 0.0
        for each in self.products:
            sizes = [max(self.factors[k].size - reduced, 1.0) for k, reduced in each]
            width += (size := math.prod(map(float, sizes)))
            characters += size * sum(longest[k] + 12 for k, _ in each)
        if max(width, sum(each.size - 1 for each in self.factors)) > MOST_TERMS:
            raise InputError(f"the formula has {width:,.0f} terms, and the limit is {MOST_TERMS:,}")
        if characters > _MOST_CHARACTERS:
            raise InputError(f"the terms' names have over {_MOST_CHARACTERS:,} characters in all")

    @property
    def target_name(self) -> str:
        return self.target.name

    @property
    def classes(self) -> list[str] | None:
        return list(self.target.levels) or None

    @property
    def target_inverse(self) -> Callable[[Floats], Floats] | None:
        return None if self.classes else self.target.parsed.inverse

    @property
    def target_log_base(self) -> float | None:
        return None if self.classes else self.target.parsed.log_base

    @property
    def offset_text(self) -> str | None:
        return " + ".join(each.name for each in self.offsets) or None

    @cached_property
    def terms(self) -> list[str]:
        terms = list(map(str, self.indices))
        for each in self._nonempty:
            names = [self.factors[k].term_names(reduced) for k, reduced in reversed(each)]
            terms += [":".join(reversed(parts)) for parts in product(*names)]
        return terms

    @cached_property
    def spans(self) -> list[Span]:
        spans = [Span("indices", len(self.indices))] if self.indices else []
        for each in self._nonempty:
            factors = [self.factors[k] for k, _ in each]
            has_levels = any(factor.levels for factor in factors)
            name, width = ":".join(factor.name for factor in factors), self._width(each)
            columns = tuple(use.name for factor in factors for use in factor.parsed.uses)
            spans.append(Span(name, width, has_levels, has_levels and len(each) == 1, columns))
        return spans

    @property
    def width(self) -> int:
        return sum(span.width for span in self.spans)

    @property
    def baselines(self) -> dict[str, str]:
        factors = (self.factors[k] for each in self._nonempty for k, reduced in each if reduced)
        return {f.subject: f.levels[0] for f in factors if f.levels and not f.parsed.is_comparison}

    @property
    def uses(self) -> list[Use]:
        """The columns that a prediction needs."""
        return list(dict.fromkeys(use for each in self._predictors for use in each.parsed.uses))

    @property
    def sought(self) -> list[str]:
        return list(dict.fromkeys(use.name for use in self.uses))

    @cached_property
    def ranges(self) -> dict[Use, tuple[float, float]]:
        """Those of the terms' columns. An exposure of 1 is no surprise, whatever was fitted."""
        own = {use for each in self.factors for use in each.parsed.uses}
        return {each.use: each.range for each in self.inputs if each.range and each.use in own}

    @cached_property
    def memory(self) -> Memory:
        known = {each.parsed.column: each.levels for each in (self.target, *self._predictors)}
        orders = (each.levels or known.get(each.use, ()) for each in self.inputs)
        fields = map(Input.as_field, self.inputs, orders)
        return Memory(
            dict(zip((each.use for each in self.inputs), fields, strict=True)), self.states
        )

    @property
    def is_dense(self) -> bool:
        return not self.indices and self.width <= max(32, 4 * self._entries)

    @property
    def row_bytes(self) -> int:
        return 8 * self.width if self.is_dense else 12 * self._entries

    def read(
        self,
        source: Source,
        also: Iterable[Use] = (),
        with_target: bool = False,
        with_weights: bool = False,
    ) -> Table:
        """A target brings the fit's weights and frequencies, if the source has those columns."""
        if source.is_libsvm != bool(self.indices):
            kinds = ["a table", "LIBSVM rows"]
            found, fitted = kinds[source.is_libsvm], kinds[bool(self.indices)]
            raise InputError(f"{source.name} holds {found}, but the model was fitted to {fitted}")
        own = [*self.uses, *self.target.parsed.uses * with_target]
        names = [self.weights, self.frequency] * (with_target or with_weights)
        weights = [Use(name, "numbers") for name in names if name and source.find(name)]
        target = self.target_name if with_target and self.target.parsed.is_plain else None
        like = {use: self.memory.fields[use] for use in own}
        table = source.read(list(dict.fromkeys([*own, *weights, *also])), like=like, target=target)
        # An average over the categories fills every term of a row.
        return table._replace(chunks=cut(table.chunks, 0 if self.indices else 8 * self.width))

    def encode(
        self, frame: Frame, unseen: Unseen = "none", with_target: bool = False
    ) -> tuple[Rows, Mask, Findings]:
        """Return a row for each of the frame's, and which of them the model knows."""
        reader = Reader(frame, self.memory, unseen, {})
        matrix, unknowns = self._matrix(reader)
        offset = None
        for factor in self.offsets:
            block, unknown = factor.block(reader)
            offset = block.values[0] + (0 if offset is None else offset)
            unknowns.append(unknown)
        absorbed = tuple(factor.codes(reader) for factor in self.absorbed)
        unknowns += [codes < 0 for codes in absorbed if unseen != "average"]
        weights, frequency = weights_in(frame, self.weights, self.frequency)
        target = np.zeros(frame.size)
        if with_target:
            target, unknown = self._targets(reader._replace(unseen="none", findings={}))
            unknowns += [unknown] if weights is None else [unknown, ~(weights > 0)]
        for use, ends in self.ranges.items():
            reader.findings.update(_distance(use.name, *ends, frame.columns[use].values))
        rows = Rows(matrix, target, frame.ids, weights, frequency, offset, absorbed)
        return rows, ~reduce(np.logical_or, unknowns, np.zeros(frame.size, bool)), reader.findings

    def places(self, factors: Collection[int]) -> Array:
        """Those of the terms that any of these factors has a part in."""
        has_part = [any(k in factors for k, _ in each) for each in self._nonempty]
        return np.flatnonzero(np.repeat(has_part, [span.width for span in self.spans]))

    def part(
        self, frame: Frame, factors: Collection[int], unseen: Unseen, level: int | None = None
    ) -> Matrix:
        """Return those terms. A `level` is given to every row in each of the factors."""
        reader = Reader(frame, self.memory, unseen, {})
        products = [each for each in self._nonempty if any(k in factors for k, _ in each)]
        blocks = {k: self.factors[k].block(reader)[0] for k in {k for p in products for k, _ in p}}
        for k in factors if level is not None else ():
            blocks[k] = self.factors[k].indicators(np.full(frame.size, level))
        return self._assembled(blocks, products, reader)

    def notes(self, findings: Findings) -> list[str]:
        notes = list(unknown_notes(findings))
        factors = {each.name: each for each in self._predictors}
        ranges = {use.name: ends for use, ends in self.ranges.items()}
        for (what, name, _), count in findings.items():
            if what == "filled" and count:
                notes.append(factors[name].filling_note(count, self.memory))
            elif what == "beyond" and count:
                rows = counted(count, "row")
                notes.append(f"{quoted(name)} has {rows} outside the fitted range: extrapolated.")
            elif what == "index" and count:
                notes.append(f"Ignored {counted(count, 'value')} at indices not seen in fitting.")
            elif what == "far" and ("near", name, "") not in findings:
                is_date = any(each.kind == "date" for each in self.inputs if each.name == name)
                ends = (np.datetime64(int(e), "D") if is_date else f"{e:g}" for e in ranges[name])
                notes.append(
                    f"All of {quoted(name)} lies far outside the fitted range,"
                    f" {' to '.join(map(str, ends))}.{' Is it in other units?' * (not is_date)}"
                )
        return notes

    @property
    def _predictors(self) -> tuple[Factor, ...]:
        return *self.factors, *self.absorbed, *self.offsets

    @cached_property
    def _nonempty(self) -> list[Coded]:
        """A lone category has no term, once the baseline is left out."""
        return [each for each in self.products if self._width(each)]

    @cached_property
    def _entries(self) -> int:
        """The most terms that are not 0 in a row."""
        sizes = [1 if each.levels else each.size for each in self.factors]
        return sum(math.prod(sizes[k] for k, _ in each) for each in self._nonempty)

    @cached_property
    def _indices(self) -> Array:
        return np.array(self.indices)

    def _width(self, coded: Coded) -> int:
        return math.prod(self.factors[k].size - reduced for k, reduced in coded)

    def _matrix(self, reader: Reader) -> tuple[Matrix, list[Mask]]:
        if (given := reader.frame.indexed) is None:
            read = [factor.block(reader) for factor in self.factors]
            blocks = dict(enumerate(block for block, _ in read))
            return self._assembled(blocks, self._nonempty, reader), [unknown for _, unknown in read]
        terms = np.searchsorted(self._indices, given.indices).clip(max=self.width - 1)
        seen = self._indices[terms] == given.indices
        reader.findings["index", "", ""] = int(np.sum(~seen))
        parts = given.data[seen], terms[seen], np.concatenate([[0], seen.cumsum()])[given.indptr]
        return sparse.csr_matrix(parts, (reader.frame.size, self.width)), []

    def _assembled(
        self, blocks: Mapping[int, Block], products: list[Coded], reader: Reader
    ) -> Matrix:
        parts = ((blocks[k].reduced() if less else blocks[k] for k, less in p) for p in products)
        shape = reader.frame.size, sum(map(self._width, products))
        return assembled((reduce(multiplied, each) for each in parts), shape, self.is_dense)

    def _targets(self, reader: Reader) -> tuple[Floats, Mask]:
        if self.classes:
            codes = self.target.codes(reader)
            return codes.astype(float), codes < 0
        block, unknown = self.target.block(reader)
        return block.values[0].copy(), unknown


def weights_in(
    frame: Frame, weights: str | None, frequency: str | None
) -> tuple[Floats | None, Floats | None]:
    """Return each row's whole weight and its frequency, if the frame has those columns."""
    found: list[Floats | None] = []
    for name in weights, frequency:
        column = frame.columns.get(Use(name, "numbers")) if name else None
        found.append(column and column.values.copy())
        if name and column:
            frame.refuse(column.values < 0, name, "it is negative, so it is not a weight")
    each, counts = found
    if frequency and counts is not None:
        frame.refuse(counts % 1 > 0, frequency, "a frequency must be a whole number")
        return counts if each is None else each * counts, counts
    return each, None


def cut(chunks: Chunks[Frame], row_bytes: int) -> Chunks[Frame]:
    """Divide the chunks that would be too large as matrices."""
    most = chunks.run.rows_per_chunk(row_bytes)
    counts = [max(1, math.ceil(size / most)) for size in chunks.sizes]
    pieces = [(k, j, count) for k, count in enumerate(counts) for j in range(count)]
    parts = [partial(_piece, chunks.parts[k], j, count) for k, j, count in pieces]
    return Chunks(parts, [(chunks.sizes[k] + j) // count for k, j, count in pieces], chunks.run)


def _piece(part: Callable[[], Frame], which: int, count: int) -> Frame:
    frame = part()
    start, stop = (frame.size * k // count for k in (which, which + 1))
    return frame if count == 1 else frame.take(slice(start, stop))


def _distance(name: str, low: float, high: float, values: Floats) -> Findings:
    least = max(2 * low - high, low / _FAR if low > 0 else -np.inf)
    most = min(2 * high - low, high / _FAR if high < 0 else np.inf)
    if (len(values) and least <= values[0] <= most) or np.any((least <= values) & (values <= most)):
        return {("near", name, ""): 1}
    return {} if np.isnan(values).all() else {("far", name, ""): 1}


def _role_of(kind: Kind) -> Role:
    return "labels" if kind == "category" else "numbers"

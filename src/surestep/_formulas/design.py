"""A formula as it was fitted. Its fields are its schema in the model file."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from surestep._core import Array, Floats, InputError, Mask, quoted
from surestep._formulas.expressions import Memory, check_size, reference
from surestep._formulas.factors import Factor
from surestep._formulas.findings import Findings, Reader, Unseen
from surestep._formulas.matrix import Block, assembled, multiplied
from surestep._formulas.terms import MOST_TERMS, Coded
from surestep._formulas.transforms import State
from surestep._passes import Chunks, Matrix, Rows
from surestep._tables import Column, Field, Frame, Kind, Role, Source, Table, Use

_MOST_CHARACTERS = 50_000_000
_LARGEST_INDEX = 2**31 - 1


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
    is_absorbed: bool = False
    """Whether it interacts, and an absorbed factor settles its value."""

    @property
    def use(self) -> Use:
        return Use(self.name, self.role)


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
        every = self.target, *self._predictors
        check_size(" ".join(each.expression for each in every))
        self._check_products()
        for factor in every:
            if not self.memory.fields.keys() >= set(factor.parsed.uses):
                raise InputError(f"{quoted(factor.name)} uses a column that is not an input")
        for factor in self._predictors:
            if bool(factor.levels) != factor.parsed.holds_categories(self.memory):
                raise InputError(f"{quoted(factor.name)} does not hold what its columns do")
        agreements = [
            all(each.role in ("any", _role_of(each.kind)) for each in self.inputs),
            all(each.levels for each in self.absorbed),
            all(each.size == 1 and not each.levels for each in self.offsets),
            all(len(each) in (0, self.width) for each in (self.means, self.deviations)),
            not (self.indices and self.products),
            all(a < b for a, b in pairwise([-1, *self.indices, _LARGEST_INDEX + 1])),
        ]
        if not all(agreements):
            raise InputError("the parts of the design do not fit together")

    def _check_products(self) -> None:
        """Sizes are floats here, since a hostile file's integers would take long to multiply."""
        places = range(len(self.factors))
        if not all(each and all(k in places for k, _ in each) for each in self.products):
            raise InputError("a product uses a factor that is not listed")
        longest = [len(f.name) + max(map(len, f.levels + f.terms), default=0) for f in self.factors]
        width = characters = 0.0
        for each in self.products:
            size = math.prod(float(max(self.factors[k].size - reduced, 1)) for k, reduced in each)
            width += size
            characters += size * sum(longest[k] + len(" (missing)[]") for k, _ in each)
        if (width := max(width, sum(each.size - 1 for each in self.factors))) > MOST_TERMS:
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

    @cached_property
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
        own = self._term_uses.union(*(each.parsed.uses for each in self.offsets))
        return {each.use: each.range for each in self.inputs if each.range and each.use in own}

    @cached_property
    def memory(self) -> Memory:
        known = {each.parsed.column: each.levels for each in (self.target, *self._predictors)}
        fields = {}
        for each in self.inputs:
            order = each.levels or known.get(each.use, ())
            largest = each.range and max(map(abs, each.range))
            fields[each.use] = Field(each.name, each.kind, each.unit, order, largest)
        return Memory(fields, self.states)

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
        own = self.uses + self.target.parsed.uses if with_target else self.uses
        names = [self.weights, self.frequency] if with_target or with_weights else []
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
        reader = Reader(frame, self.memory, unseen)
        matrix = self._indexed(reader) if self.indices else self._matrix(reader)
        offsets = [self._offset(factor, reader) for factor in self.offsets]
        absorbed = tuple(factor.codes(reader) for factor in self.absorbed)
        for use, ends in self.ranges.items():
            # One exposure for all rows asks for a rate, whatever was fitted.
            if use in self._term_uses or np.diff(frame.columns[use].values).any():
                reader.compare_range(use, *ends)
        weights, frequency = self._weights(frame)
        target = self._targets(frame) if with_target else np.zeros(frame.size)
        offset = np.sum(offsets, axis=0) if offsets else None
        rows = Rows(matrix, target, frame.ids, weights, frequency, offset, absorbed)
        if with_target:
            reader.known &= ~np.isnan(target) & (rows.row_weights > 0)
        return rows, reader.known, reader.findings

    def counting(self, frame: Frame) -> Frame:
        """Return the rows but for those with a weight or an exposure of 0, as in fitting."""
        exposures = [frame.columns[use].values for use in self._exposures.values()]
        sizes = [each for each in (self._weights(frame)[0], *exposures) if each is not None]
        return frame.take(np.all(sizes, axis=0)) if sizes else frame

    def places(self, factors: Collection[int]) -> Array:
        """Those of the terms that any of these factors has a part in."""
        has_part = [any(k in factors for k, _ in each) for each in self._nonempty]
        return np.flatnonzero(np.repeat(has_part, [span.width for span in self.spans]))

    def part(
        self, frame: Frame, factors: Collection[int], unseen: Unseen, level: int | None = None
    ) -> Matrix:
        """Return those terms. A `level` is given to every row in each of the factors."""
        products = [each for each in self._nonempty if any(k in factors for k, _ in each)]
        reader, used = Reader(frame, self.memory, unseen), {k for p in products for k, _ in p}
        blocks = {k: self.factors[k].block(reader) for k in used}
        if level is not None:
            blocks |= {k: self.factors[k].indicators(np.full(frame.size, level)) for k in factors}
        return self._assembled(products, blocks, frame.size)

    @property
    def _predictors(self) -> tuple[Factor, ...]:
        return *self.factors, *self.absorbed, *self.offsets

    @cached_property
    def _term_uses(self) -> set[Use]:
        return {use for each in self.factors for use in each.parsed.uses}

    @cached_property
    def _exposures(self) -> dict[Factor, Use]:
        """The offsets that are a column's logarithm."""
        firsts = {each: each.parsed.uses[0] for each in self.offsets}
        return {f: u for f, u in firsts.items() if f.parsed.name == f"log({reference(u.name)})"}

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

    def _assembled(self, products: list[Coded], blocks: Mapping[int, Block], size: int) -> Matrix:
        def block_of(coded: Coded) -> Block:
            parts = (blocks[k].reduced() if reduced else blocks[k] for k, reduced in coded)
            return reduce(multiplied, parts)

        shape = size, sum(map(self._width, products))
        return assembled(map(block_of, products), shape, self.is_dense)

    def _matrix(self, reader: Reader) -> Matrix:
        blocks = {k: factor.block(reader) for k, factor in enumerate(self.factors)}
        return self._assembled(self._nonempty, blocks, reader.frame.size)

    def _offset(self, factor: Factor, reader: Reader) -> Floats:
        if not (use := self._exposures.get(factor)):
            return factor.block(reader).values[0]
        frame, twin = reader.frame, copy(reader)  # It shares the findings.
        is_zero = frame.columns[use].values == 0
        twin.frame = frame._replace(columns={use: Column(frame.columns[use].values + is_zero)})
        return np.where(is_zero, -np.inf, factor.block(twin).values[0])

    def _indexed(self, reader: Reader) -> Matrix:
        given: Any = reader.frame.indexed
        terms = np.searchsorted(self._indices, given.indices).clip(max=self.width - 1)
        seen = self._indices[terms] == given.indices
        reader.count(~seen, "index")
        starts = np.concatenate([[0], seen.cumsum()])[given.indptr]
        shape = reader.frame.size, self.width
        return sparse.csr_matrix((given.data[seen], terms[seen], starts), shape)

    def _targets(self, frame: Frame) -> Floats:
        """NaN for a gap, or for a class that was not fitted."""
        if not self.target.levels:
            return self.target.parsed.evaluate(frame, self.memory).values.copy()
        codes = self.target.codes(Reader(frame, self.memory))
        return np.where(codes < 0, np.nan, codes)

    def _weights(self, frame: Frame) -> tuple[Floats | None, Floats | None]:
        """Return each row's whole weight and its frequency, if the frame has those columns."""
        weights, frequency = (_weights_in(frame, name) for name in (self.weights, self.frequency))
        if frequency is None:
            return weights, None
        frame.refuse(frequency % 1 > 0, str(self.frequency), "a frequency must be a whole number")
        return frequency if weights is None else weights * frequency, frequency


def _weights_in(frame: Frame, name: str | None) -> Floats | None:
    if not name or not (column := frame.columns.get(Use(name, "numbers"))):
        return None
    frame.refuse(column.values < 0, name, "it is negative, so it is not a weight")
    return column.values.copy()


def cut(chunks: Chunks[Frame], row_bytes: int) -> Chunks[Frame]:
    """Divide the chunks that would be too large as matrices."""
    most, parts, sizes = chunks.run.rows_per_chunk(row_bytes), [], []
    for part, size in zip(chunks.parts, chunks.sizes, strict=True):
        count = max(1, math.ceil(size / most))
        parts += [partial(_piece, part, which, count) for which in range(count)]
        sizes += [(size + which) // count for which in range(count)]
    return Chunks(parts, sizes, chunks.run)


def _piece(part: Callable[[], Frame], which: int, count: int) -> Frame:
    frame = part()
    start, stop = (frame.size * k // count for k in (which, which + 1))
    return frame if count == 1 else frame.take(slice(start, stop))


def _role_of(kind: Kind) -> Role:
    return "labels" if kind == "category" else "numbers"

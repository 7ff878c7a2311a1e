"""An expression as it was fitted: its terms, and their values in any chunk of rows."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from surestep._core import Array, InputError, Mask, counted, quoted
from surestep._formulas.expressions import Expression, Memory, parse
from surestep._formulas.findings import Reader
from surestep._formulas.levels import UNSEEN, as_labels, codes_among, label_meant, repeated
from surestep._formulas.matrix import Block
from surestep._formulas.transforms import MOST_BASIS_TERMS
from surestep._tables import GAP


@dataclass(frozen=True)
class Factor:
    name: str
    expression: str
    levels: tuple[str, ...] = ()
    """Its categories, from the baseline; none if it holds numbers."""
    width: int = 1
    """The numbers in each row, which are several for a spline or a polynomial."""
    fill: float | None = None
    """The number that takes the place of a gap."""
    missing_term: bool = False
    """Whether one more term marks the gaps."""
    means: tuple[float, ...] = ()
    """Of each of its terms in the fitted rows. The baseline has one too."""
    terms: tuple[str, ...] = ()
    """The names of its terms, if they are not the usual ones."""

    def __post_init__(self) -> None:
        if not 1 <= self.width <= 3 * MOST_BASIS_TERMS:
            raise InputError(f"{quoted(self.name)} cannot have {self.width:,} terms")
        if any(each and len(each) != self.size for each in (self.means, self.terms)):
            raise InputError(f"{quoted(self.name)} should have {counted(self.size, 'term')}")
        if (label := repeated(self.levels)) is not None:
            raise InputError(f"{quoted(self.name)} lists the category {quoted(label)} twice")
        if not all(map(math.isfinite, [self.fill or 0, *self.means])):
            raise InputError(f"the values of {quoted(self.name)} are too large")

    @cached_property
    def parsed(self) -> Expression:
        return parse(self.expression)

    @property
    def subject(self) -> str:
        """What messages call it: `town` for `C(town)`."""
        return self.parsed.column.name if self.parsed.column else self.name

    @property
    def size(self) -> int:
        """The number of its terms, before any is left out."""
        return (len(self.levels) or self.width) + self.missing_term

    @property
    def spans_intercept(self) -> bool:
        basis = self.parsed.basis
        return bool(self.levels or (self.width > 1 and basis and basis.transform.sums_to_one))

    def term_names(self, reduced: bool) -> list[str]:
        if self.terms:
            names = list(self.terms)
        elif reduced and self.parsed.is_comparison:
            names = [self.name for _ in self.levels]
        elif self.levels:
            contrast = "T." if reduced else ""
            names = [f"{self.name}[{contrast}{label}]" for label in self.levels]
        elif self.width > 1:
            names = [f"{self.name}[{k + 1}]" for k in range(self.width)]
        else:
            names = [self.name]
        if self.missing_term and not self.terms:
            names.append(f"{self.name} (missing)")
        return names[1:] if reduced else names

    def level(self, typed: str) -> str:
        return label_meant(typed, self.levels, self.subject)

    def codes(self, reader: Reader) -> Array:
        """Each row's place among the levels, or -1 if the model knows none for it."""
        column = as_labels(self.parsed.evaluate(reader.frame, reader.memory))
        codes = codes_among(column, self._places)
        if codes.min(initial=0) >= 0:
            return codes
        if self.missing_term:
            reader.count(codes == GAP, "filled", self.name, self.filling(reader.memory))
            codes[codes == GAP] = len(self.levels)
        else:
            reader.tell_gaps(self.parsed.uses)
        if (strangers := codes == UNSEEN).any():
            reader.tell_unseen(strangers, self.subject, column)
        return codes.clip(-1)

    def block(self, reader: Reader) -> Block:
        """Return its terms. They are 0 where the model does not know them, or else the average."""
        if self.levels:
            codes = self.codes(reader)
            block, unknown = self.indicators(codes), codes < 0
        else:
            block, unknown = self._numbers(reader)
        if reader.unseen != "average" or not unknown.any():
            return block
        if not self.means:
            raise InputError(f"this model file holds no average for {quoted(self.name)}; fit again")
        values = block.dense(np.zeros((self.size, len(unknown))))
        values[:, unknown] = np.array(self.means)[:, None]
        return Block(self.size, values)

    def indicators(self, codes: Array) -> Block:
        return Block(self.size, (codes >= 0)[None], codes.clip(0)[None])

    def filling(self, memory: Memory) -> str:
        """What becomes of a gap, in words."""
        median = memory.shown(self.parsed.column, self.fill or 0)
        rule = "kept apart" if self.levels else f"filled with the median, {median}"
        return f"{rule}, with a term of its own" if self.missing_term else rule

    def _numbers(self, reader: Reader) -> tuple[Block, Mask]:
        frame, memory, basis = reader.frame, reader.memory, self.parsed.basis
        values = np.atleast_2d(self.parsed.evaluate(frame, memory).values)
        if len(values) != self.width:
            raise InputError(f"{quoted(self.name)} should have {counted(self.width, 'term')}")
        if (gaps := np.isnan(values[0])).any():
            values = np.where(gaps, self.fill or 0.0, values)
            if self.fill is None:
                reader.tell_gaps(self.parsed.uses)
            else:
                reader.count(gaps, "filled", self.name, self.filling(memory))
        if basis and basis.transform.name in ("bs", "cr"):
            knots, inner = memory.states[basis.key].knots, basis.argument(frame, memory)
            reader.count((inner < knots[0]) | (inner > knots[-1]), "beyond", self.name)
        block = Block(self.size, np.vstack([values, gaps]) if self.missing_term else values)
        return block, gaps & (self.fill is None)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {label: k for k, label in enumerate(self.levels)}

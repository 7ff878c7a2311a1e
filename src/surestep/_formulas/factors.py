"""An expression as it was fitted: its terms, and their values in any chunk of rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from surestep._core import Array, InputError, Mask, Message, Option, counted, listed, quoted
from surestep._formulas.expressions import Expression, Memory, parse
from surestep._formulas.levels import UNSEEN, codes_among, find_label, repeated
from surestep._formulas.matrix import Block
from surestep._formulas.transforms import MOST_BASIS_TERMS
from surestep._tables import GAP, Column, Frame

Unseen = Literal["none", "average", "refuse"]
"""What a row gets for an unseen category, or for a gap that the model has no term for."""

Findings = dict[tuple[str, str, str], int]
"""Counts of rows, by what was found, in which column or factor, and a detail."""

_EXAMPLES = 3


class Reader(NamedTuple):
    """A chunk of rows on its way through the factors."""

    frame: Frame
    memory: Memory
    unseen: Unseen
    findings: Findings

    def gaps(self, expression: Expression, undefined: Mask) -> Mask:
        """Return the rows without a value. Each must be due to a gap, and not to `log(0)`, say."""
        if undefined.any():
            columns = [self.frame.columns[use] for use in expression.uses]
            is_explained = np.logical_or.reduce([column.gaps for column in columns])
            problem = f"{expression.name} has no finite value there"
            self.frame.refuse(undefined & ~is_explained, expression.uses[0].name, problem)
        return undefined

    def tell_gaps(self, expression: Expression) -> None:
        for use in expression.uses:
            if (gaps := self.frame.columns[use].gaps).any():
                self.findings["gap", use.name, self.unseen] = int(gaps.sum())
                if self.unseen == "refuse":
                    self.frame.refuse(
                        gaps, use.name, "it is missing; the model has no term for that"
                    )

    def tell_unseen(self, name: str, column: Column, rows: Mask) -> None:
        labels = [(column.levels or ())[k] for k in column.values[rows][:1_000].tolist()]
        if self.unseen == "refuse":
            self.frame.refuse(rows, name, f"{quoted(labels[0])} was not seen in fitting")
        self.findings["unseen", name, self.unseen] = int(rows.sum())
        self.findings.update({("label", name, k): 1 for k in [*dict.fromkeys(labels)][:_EXAMPLES]})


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
        if {len(self.means), len(self.terms)} - {0, self.size}:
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
        if reduced and self.parsed.is_comparison:
            names = [self.name] * len(self.levels)
        elif self.levels:
            names = [f"{self.name}[{'T.' * reduced}{label}]" for label in self.levels]
        else:
            names = [self.name + f"[{k + 1}]" * (self.width > 1) for k in range(self.width)]
        return list(self.terms or names + [f"{self.name} (missing)"] * self.missing_term)[reduced:]

    def level(self, typed: str) -> str:
        if (label := find_label(typed, self.levels)) is None:
            raise InputError(
                f"{quoted(self.subject)} has no {quoted(typed)}, only {listed(self.levels)}"
            )
        return label

    def codes(self, reader: Reader) -> Array:
        """Each row's place among the levels, or -1 if the model knows none for it."""
        column = self.parsed.labels(reader.frame, reader.memory)
        codes = codes_among(column, self._places)
        if codes.min(initial=0) >= 0:
            return codes
        gaps = reader.gaps(self.parsed, codes == GAP)
        if self.missing_term:
            codes[gaps] = len(self.levels)
            reader.findings["filled", self.name, ""] = int(gaps.sum())
        else:
            reader.tell_gaps(self.parsed)
        if (strangers := codes == UNSEEN).any():
            reader.tell_unseen(self.subject, column, strangers)
        return codes.clip(-1)

    def block(self, reader: Reader) -> tuple[Block, Mask]:
        """Return its terms, and the rows for which the model does not know them."""
        if self.levels:
            block, unknown = self.indicators(codes := self.codes(reader)), codes < 0
        else:
            block, unknown = self._numbers(reader)
        if reader.unseen != "average" or not unknown.any():
            return block, unknown
        if not self.means:
            raise InputError(f"this model file holds no average for {quoted(self.name)}; fit again")
        values = block.dense(np.zeros((self.size, len(unknown))))
        values[:, unknown] = np.array(self.means)[:, None]
        return Block(self.size, values), np.zeros_like(unknown)

    def indicators(self, codes: Array) -> Block:
        return Block(self.size, (codes >= 0)[None], codes.clip(0)[None])

    def _numbers(self, reader: Reader) -> tuple[Block, Mask]:
        frame, memory, _, findings = reader
        values = np.atleast_2d(self.parsed.numbers(frame, memory))
        if len(values) != self.width:
            raise InputError(f"{quoted(self.name)} should have {counted(self.width, 'term')}")
        gaps = reader.gaps(self.parsed, undefined_rows(values))
        if gaps.any():
            values = np.where(gaps, self.fill or 0.0, values)
            if self.fill is None:
                reader.tell_gaps(self.parsed)
            else:
                findings["filled", self.name, ""] = int(gaps.sum())
        if (basis := self.parsed.basis) and basis.transform.name in ("bs", "cr"):
            knots, inner = memory.states[basis.key].knots, basis.argument(frame, memory)
            findings["beyond", self.name, ""] = int(
                np.sum((inner < knots[0]) | (inner > knots[-1]))
            )
        block = Block(self.size, np.vstack([values, gaps]) if self.missing_term else values)
        return block, gaps & (self.fill is None)

    def filling_note(self, count: int, memory: Memory) -> str:
        fill: object = f"{self.fill or 0:.10g}"
        if self.parsed.column and memory.fields[self.parsed.column].kind == "date":
            fill = np.datetime64(int(self.fill or 0), "D")
        rule = "kept apart" if self.levels else f"filled with the median, {fill}"
        term = ", with a term of its own" * self.missing_term
        return f"{quoted(self.name)} has {counted(count, 'missing value')}: {rule}{term}."

    @cached_property
    def _places(self) -> dict[str, int]:
        return dict(zip(self.levels, range(len(self.levels)), strict=True))


def undefined_rows(values: Array) -> Mask:
    return np.logical_not(np.isfinite(np.atleast_2d(values)).all(axis=0))


def unknown_notes(findings: Findings) -> Iterator[str]:
    """Word what `Reader` was told."""
    for (what, name, unseen), count in findings.items():
        if what == "gap":
            subject = counted(count, "missing value")
        elif what == "unseen":
            labels = [label for *key, label in findings if key == ["label", name]][:_EXAMPLES]
            subject = f"{counted(count, 'row')} with a category not seen in fitting"
            subject += f", such as {listed(labels)}"
        else:
            continue
        rest = Message("no prediction. ", Option("unseen", "average"), " gives the average effect")
        rest = rest if unseen == "none" else Message("given the fitted rows' average effect")
        yield Message(f"{quoted(name)} has {subject}: ", rest, ".")

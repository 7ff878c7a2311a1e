"""Fitting expressions to rows: their transforms' states, their categories and their medians."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from surestep._core import Floats, InputError, listed, quoted
from surestep._formulas.design import Input
from surestep._formulas.expressions import Evaluator, Expression, Memory
from surestep._formulas.factors import Factor, Reader, undefined_rows
from surestep._formulas.levels import MOST_LEVELS, as_labels, find_label, in_order
from surestep._formulas.tallies import Tally, column_of, tallies
from surestep._formulas.transforms import State, Values, interpolated_quantiles
from surestep._passes import Chunks
from surestep._tables.columns import Column, Field, Frame, Use

MOST_CLASSES = 1_000
_MOST_AUTOMATIC_LIBSVM_CLASSES = 100


@dataclass
class Learning:
    """What has been learned so far. Each method takes the rows that it may learn from."""

    table_name: str
    fields: dict[Use, Field]
    frequency: Use | None
    is_libsvm: bool
    states: dict[str, State] = field(default_factory=dict)
    _levels: dict[Use, tuple[str, ...]] = field(default_factory=dict)
    _ranges: dict[Use, tuple[float, float]] = field(default_factory=dict)

    @property
    def memory(self) -> Memory:
        return Memory(self.fields, self.states)

    def inputs(self, expressions: Iterable[Expression]) -> tuple[Input, ...]:
        fields = {use: self.fields[use] for each in expressions for use in each.uses}
        return tuple(
            Input(*use, each.kind, each.unit, self._levels.get(use, ()), self._ranges.get(use))
            for use, each in fields.items()
        )

    def learn_labels(self, expressions: Iterable[Expression], frames: Chunks[Frame]) -> None:
        """Those of the columns that are compared with a label, or crossed with another."""
        uses = (use for each in expressions if not each.column for use in each.uses)
        makers = {use: column_of(use) for use in uses if use.role == "labels"}
        for use, tally in tallies(frames, makers).items():
            self._levels[use] = in_order(tally.labels, self.fields[use].order)
            self.fields[use] = self.fields[use]._replace(order=self._levels[use])

    def learn_states(self, expressions: Iterable[Expression], frames: Chunks[Frame]) -> None:
        for expression in expressions:
            for key, transform, argument in expression.learners:
                if key not in self.states:
                    with expression.blamed():
                        self.states[key] = transform.learn(self._values(argument, frames))

    def factors(
        self, terms: Sequence[Expression], groups: Sequence[Expression], frames: Chunks[Frame]
    ) -> tuple[tuple[Factor, ...], tuple[Factor, ...]]:
        """The `groups` are absorbed, so they may have any number of levels."""
        self.learn_states([*terms, *groups], frames)
        makers: dict[Expression | Use, Callable[[Frame], Column]] = {}
        for each in [*terms, *groups]:
            makers[each] = partial(self._evaluated, each, each.holds_categories(self.memory))
            numbers = (use for use in each.uses if self.fields[use].kind != "category")
            makers |= {use: column_of(use) for use in numbers if use != each.column}
        most: dict[object, float] = dict.fromkeys(terms, MOST_LEVELS)
        found = tallies(frames, makers, self._frequency, lambda key: most.get(key, np.inf))
        for key, tally in found.items():
            use = key.column if isinstance(key, Expression) else key
            if use and tally.low <= tally.high:
                self._ranges[use] = tally.low, tally.high
        absorbed = (Factor(e.name, e.text, self._ordered(e, found[e])) for e in groups)
        return tuple(self._factor(each, found[each], frames) for each in terms), tuple(absorbed)

    def classes(
        self, target: Expression, frames: Chunks[Frame], classify: bool | None, may_be_shares: bool
    ) -> dict[str, float]:
        """Return the rows of each class in order, or nothing if the target holds numbers."""
        place = f"{self.table_name}, {quoted(target.name)}"
        if (
            not classify
            and [self.fields[use].kind for use in target.uses] == ["date"]
            and target.is_plain
        ):
            raise InputError(f"{place}: the target holds dates; give a number, such as of days")
        if classify is False:
            return {}
        are_labels = target.holds_categories(self.memory)

        def labels(frame: Frame) -> Column:
            column = self._evaluated(target, are_labels, frame)
            if are_labels:
                return column
            head = column.values[: 4 * MOST_CLASSES]  # It is enough to show that there are many.
            return as_labels(head if len(np.unique(head)) > MOST_CLASSES else column.values)

        [tally] = tallies(frames, {0: labels}, most_labels=lambda _: MOST_CLASSES).values()
        count, rows = len(tally.labels), tally.count
        if not are_labels:
            numbers = np.array([*map(float, tally.labels)])
            are_whole = not (numbers % 1).any()
            if may_be_shares and not are_whole and (count > MOST_CLASSES or _are_shares(numbers)):
                return {}
            are_few = count <= min(_MOST_AUTOMATIC_LIBSVM_CLASSES, max(10, rows / 2))
            are_classes = (
                are_few and are_whole if self.is_libsvm else {*numbers} in ({0, 1}, {-1, 1})
            )
            if not (classify or are_classes):
                return {}
        if count == 1:
            raise InputError(
                f"{place}: every row has the class {listed([*tally.labels])}; it takes two"
            )
        if count > min(MOST_CLASSES, max(10, rows / 2)):
            raise InputError(
                f"{place}: it has too many distinct values for classes; the limit is "
                f"{MOST_CLASSES:,}, and half of the rows"
            )
        # Whatever their letter case, `no` comes before `yes`, which is then the positive class.
        return {label: tally.labels[label] for label in self._ordered(target, tally, str.casefold)}

    def _factor(self, expression: Expression, tally: Tally, frames: Chunks[Frame]) -> Factor:
        if not tally.count:
            raise expression.error("it has no values in the fitted rows")
        if len(tally.labels) > MOST_LEVELS:
            raise expression.error(
                f"it has over the limit of {MOST_LEVELS:,} categories; absorb them after a |"
            )
        levels, fill = self._ordered(expression, tally), None
        sums = [tally.labels[label] for label in levels] or np.atleast_1d(tally.sums).tolist()
        if expression.fills and not levels:
            values = self._values(expression.numbers, frames)
            [fill] = interpolated_quantiles(values, tally.count, np.array([0.5])).tolist()
            sums[0] += fill * tally.gaps
        means = [
            each / (tally.count + tally.gaps) for each in sums + [tally.gaps] * (tally.gaps > 0)
        ]
        width = 1 if levels else len(sums)
        return Factor(
            expression.name, expression.text, levels, width, fill, tally.gaps > 0, tuple(means)
        )

    def _ordered(
        self, expression: Expression, tally: Tally, key: Callable[[str], str] | None = None
    ) -> tuple[str, ...]:
        first = [find_label(typed, tally.labels) for typed in expression.order]
        if first and first[0] is None:
            baseline, labels = quoted(expression.order[0]), listed(in_order(tally.labels))
            raise expression.error(f"it has no {baseline} to be the baseline, only {labels}")
        declared = self.fields[expression.column].order if expression.column else ()
        return in_order(
            tally.labels, [*(each for each in first if each is not None), *declared], key
        )

    def _evaluated(self, expression: Expression, are_labels: bool, frame: Frame) -> Column:
        memory = self.memory
        if expression.column and not are_labels:
            return frame.columns[expression.column]
        if are_labels:
            undefined = (column := expression.labels(frame, memory)).gaps
        else:
            column = Column(expression.numbers(frame, memory))
            undefined = undefined_rows(column.values)
        Reader(frame, memory, "none", {}).gaps(expression, undefined)
        return column

    def _frequency(self, frame: Frame) -> Floats | None:
        return self.frequency and frame.columns[self.frequency].values

    def _values(self, evaluate: Evaluator, frames: Chunks[Frame]) -> Values:
        def finite(frame: Frame) -> tuple[Floats, Floats | None]:
            values, frequency = evaluate(frame, self.memory), self._frequency(frame)
            rows = np.isfinite(values)
            return values[rows], None if frequency is None else frequency[rows]

        return frames.map(finite).kept()


def _are_shares(numbers: Floats) -> bool:
    return bool(numbers.min() >= 0 and numbers.max() <= 1)

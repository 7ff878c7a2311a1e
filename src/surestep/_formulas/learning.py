"""Fitting a plan to rows: its classes, categories, medians and transforms' states."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import compress, starmap
from typing import Any

import numpy as np

from surestep._core import Floats, InputError, listed, quoted
from surestep._formulas.design import Design, Input
from surestep._formulas.expressions import Expression, Memory, spelled
from surestep._formulas.factors import Factor
from surestep._formulas.findings import Reader, worded
from surestep._formulas.levels import MOST_LEVELS, as_labels, find_label, fingerprints, in_order
from surestep._formulas.plan import Plan
from surestep._formulas.tallies import Tally, column_of, tallies
from surestep._formulas.terms import full_rank
from surestep._formulas.times import check_times
from surestep._formulas.transforms import State, Values, interpolated_quantiles
from surestep._passes import Chunks
from surestep._tables import Column, Frame, Use

_MOST_CLASSES, _MOST_AUTOMATIC_LIBSVM_CLASSES = 1_000, 100


class Learning:
    """What has been learned so far. Each method takes the rows that it may learn from."""

    def __init__(self, plan: Plan, frames: Chunks[Frame], is_libsvm: bool) -> None:
        for expression in plan.expressions:
            check_times(expression, plan.table.fields)
        self._plan, self._is_libsvm = plan, is_libsvm
        self._fields, self._states = dict(plan.table.fields), dict[str, State]()
        self.memory, self.notes = Memory(self._fields, self._states), list[str]()
        self.is_full = False
        """Whether LIBSVM rows have a value at most indices."""
        # No factor lists the categories of a column that is compared, or crossed with another.
        uses = (use for each in plan.expressions if not each.column for use in each.uses)
        found = tallies(frames, {use: column_of(use) for use in uses if use.role == "labels"})
        self._levels = {}
        for use, tally in found.items():
            self._levels[use] = in_order(sorted(tally.labels), self._fields[use].order)
            self._fields[use] = self._fields[use]._replace(order=self._levels[use])

    def target(self, frames: Chunks[Frame], may_be_shares: bool) -> tuple[Factor, list[float]]:
        """Return it with the rows of each class, if it has classes."""
        plan, target = self._plan, self._plan.target
        place = f"{plan.table.name}, {quoted(plan.target_name)}"
        if target.is_plain and self._fields[target.uses[0]].kind == "date" and not plan.classify:
            raise InputError(f"{place}: the target holds dates; give a number, such as of days")
        self._learn_states([target], frames)
        if plan.classify is False or not self._holds_classes(frames, may_be_shares):
            return Factor(plan.target_name, target.text), []
        makers = {target: lambda frame: as_labels(target.evaluate(frame, self.memory))}
        tally = tallies(frames, makers, most_labels={target: _MOST_CLASSES})[target]
        if len(tally.labels) == 1:
            only = listed(list(tally.labels))
            raise InputError(f"{place}: every row has the class {only}; it takes two")
        if len(tally.labels) > min(_MOST_CLASSES, max(10, tally.count / 2)):
            limit = f"the limit is {_MOST_CLASSES:,}, and half of the rows"
            raise InputError(f"{place}: it has too many distinct values for classes; {limit}")
        # Whatever their letter case, `no` comes before `yes`, which is then the positive class.
        classes = self._ordered(target, sorted(sorted(tally.labels), key=str.casefold))
        return Factor(plan.target_name, target.text, classes), [tally.labels[k] for k in classes]

    def design(self, target: Factor, frames: Chunks[Frame], has_log_link: bool) -> Design:
        plan, side = self._plan, self._plan.side
        self._learn_states(plan.predictors, frames)
        found = self._tallies(frames)
        nonzero = self._with_positive_targets(frames) if has_log_link else {}
        inputs = []
        for use in dict.fromkeys(use for each in plan.expressions for use in each.uses):
            field, tally = self._fields[use], found.get(use)
            ends = (tally.low, tally.high) if tally and tally.low <= tally.high else None
            inputs.append(Input(*use, field.kind, field.unit, self._levels.get(use, ()), ends))
        dates = dict.fromkeys(each.name for each in inputs if each.kind == "date")
        self.notes += [f"Read {quoted(name)} as days since 1970-01-01." for name in dates]

        def factor(name: str, each: Expression) -> Factor:
            tally = found[each.column or each]
            levels = self._ordered(each, sorted(tally.labels))
            if each in nonzero:  # No contrast is finite with a baseline whose targets are all 0.
                baseline = next((k for k in levels if k in nonzero[each].labels), None)
                levels = tuple(sorted(levels, key=lambda k: k != baseline))
            return self._factor(name, each, tally, levels, frames)

        def grouping(name: str, each: Expression) -> Factor:
            labels = sorted(found[each.column or each].labels)
            return Factor(name, each.text, self._ordered(each, labels))

        factors = tuple(factor(each.name, each) for each in side.factors)
        absorbed = tuple(starmap(grouping, side.absorbed.items()))
        settled = [self._settled_by(each, frames) for each in absorbed]
        inputs = [replace(each, is_absorbed=any(each.use in s for s in settled)) for each in inputs]
        return Design(
            plan.text,
            target,
            tuple(inputs),
            factors,
            full_rank(side, {k for k, each in enumerate(factors) if each.spans_intercept}, settled),
            side.has_intercept,
            absorbed,
            tuple(starmap(factor, plan.offsets.items())),
            plan.weights,
            plan.frequency,
            self._states,
            self._indices(frames) if self._is_libsvm else (),
        )

    def clusters(self, frames: Chunks[Frame]) -> list[Factor]:
        found = tallies(frames, {use: column_of(use) for use in self._plan.clusters})
        if lone := [use.name for use, tally in found.items() if len(tally.labels) < 2]:
            problem = "it holds one cluster, and standard errors need several"
            raise InputError(f"{self._plan.table.name}, column {quoted(lone[0])}: {problem}")
        return [
            Factor(use.name, spelled(use), in_order(sorted(found[use].labels))) for use in found
        ]

    def _tallies(self, frames: Chunks[Frame]) -> dict[Use | Expression, Tally]:
        """Of each column of numbers, for its range, and of each predictor that is no column."""
        makers: dict[Use | Expression, Callable[[Frame], Column]] = {}
        for each in self._plan.predictors:
            numbers = (use for use in each.uses if self._fields[use].kind != "category")
            makers |= {use: column_of(use) for use in numbers}
            makers[each.column or each] = partial(each.evaluate, memory=self.memory)
        limits = {each.column or each: MOST_LEVELS for each in self._plan.side.factors}
        return tallies(frames, makers, self._frequency, limits)

    def _settled_by(self, grouping: Factor, frames: Chunks[Frame]) -> set[Use]:
        """The interacting columns that have one value within each of the grouping's levels."""
        side = self._plan.side
        terms = ({use for k in term for use in side.factors[k].uses} for term in side.products)
        if not (uses := sorted({use for term in terms if len(term) > 1 for use in term})):
            return set()

        def extremes(frame: Frame) -> Floats:
            levels = grouping.codes(Reader(frame, self.memory))
            found = np.full((2, len(uses), len(grouping.levels)), -np.inf)
            for highs, negated_lows, use in zip(*found, uses, strict=True):
                values = fingerprints(frame.columns[use])
                np.maximum.at(highs, levels, values)
                np.maximum.at(negated_lows, levels, -values)
            return found

        highs, negated_lows = frames.summarize(extremes, lambda a, b: np.maximum(a, b))
        return set(compress(uses, (highs <= -negated_lows).all(axis=1)))

    def _with_positive_targets(self, frames: Chunks[Frame]) -> dict[Expression, Tally]:
        """Of the factors whose baseline is left to us."""
        makers = {
            each: partial(each.evaluate, memory=self.memory)
            for each in self._plan.side.factors
            if each.holds_categories(self.memory) and not (each.order or each.is_comparison)
        }
        return tallies(frames, makers, lambda f: self._plan.target.evaluate(f, self.memory).values)

    def _holds_classes(self, frames: Chunks[Frame], may_be_shares: bool) -> bool:
        target, classify = self._plan.target, self._plan.classify
        if target.holds_categories(self.memory):
            return True

        def few(values: Floats) -> Floats:
            """The distinct values, or enough of them to show that they are many."""
            head = np.unique(values[: 4 * _MOST_CLASSES])
            return (head if len(head) > _MOST_CLASSES else np.unique(values))[: _MOST_CLASSES + 1]

        values = frames.map(lambda frame: few(target.evaluate(frame, self.memory).values))
        distinct = values.summarize(lambda own: own, lambda *two: few(np.concatenate(two)))
        are_whole, are_shares = not (distinct % 1).any(), distinct[0] >= 0 and distinct[-1] <= 1
        if classify:  # Of many values, one that is no proportion is refused with its row.
            is_many = len(distinct) > _MOST_CLASSES
            return are_whole or not (may_be_shares and (are_shares or is_many))
        if self._is_libsvm:  # The format has no text, so a few whole numbers are taken for classes.
            count = frames.summarize(lambda frame: frame.size)
            most = min(_MOST_AUTOMATIC_LIBSVM_CLASSES, max(10, count / 2))
            return are_whole and len(distinct) <= most
        return distinct[:3].tolist() in ([0, 1], [-1, 1])

    def _learn_states(self, expressions: Iterable[Expression], frames: Chunks[Frame]) -> None:
        for expression in expressions:
            for key, transform, argument in expression.learners:
                if key not in self._states:
                    values = self._finite(partial(argument, memory=self.memory), frames)
                    with expression.blamed():
                        self._states[key] = transform.learn(values)

    def _factor(
        self,
        name: str,
        expression: Expression,
        tally: Tally,
        levels: tuple[str, ...],
        frames: Chunks[Frame],
    ) -> Factor:
        if not tally.count:
            raise expression.error("it has no values in the fitted rows")
        if len(tally.labels) > MOST_LEVELS:
            limit = f"it has over the limit of {MOST_LEVELS:,} categories"
            raise expression.error(f"{limit}; absorb them, as in 'y ~ x | firm'")
        fill, gaps = None, tally.gaps
        sums = [tally.labels[label] for label in levels] or np.atleast_1d(tally.sums).tolist()
        width = 1 if levels else len(sums)
        if expression.fills and not levels:
            values = self._finite(lambda f: expression.evaluate(f, self.memory).values, frames)
            [fill] = interpolated_quantiles(values, tally.count, np.array([0.5])).tolist()
            sums[0] += fill * gaps
        if gaps:
            sums.append(gaps)
        means = tuple(each / (tally.count + gaps) for each in sums)
        factor = Factor(name, expression.text, levels, width, fill, gaps > 0, means)
        if gaps:
            self.notes += worded({("filled", name, factor.filling(self.memory)): int(gaps)})
        elif len(levels) == 1:
            subject = quoted(factor.subject)
            self.notes.append(f"{subject} has one category throughout, so it explains nothing.")
        return factor

    def _ordered(self, expression: Expression, labels: list[str]) -> tuple[str, ...]:
        first = [find_label(typed, labels) for typed in expression.order]
        if first and first[0] is None:
            wanted = quoted(expression.order[0])
            raise expression.error(f"it has no {wanted} to be the baseline, only {listed(labels)}")
        declared = self._fields[expression.column].order if expression.column else ()
        return in_order(labels, [*first, *declared])

    def _indices(self, frames: Chunks[Frame]) -> tuple[int, ...]:
        matrices: Chunks[Any] = frames.map(lambda frame: frame.indexed)
        indices = matrices.summarize(lambda each: np.unique(each.indices), np.union1d)
        rows, values = matrices.summarize(lambda each: (each.shape[0], each.nnz))
        if not values:
            raise InputError(f"{self._plan.table.name} has no values in the rows to fit")
        self.is_full = 2 * values > rows * len(indices)
        return tuple(indices.tolist())

    def _frequency(self, frame: Frame) -> Floats | None:
        name = self._plan.frequency
        return frame.columns[Use(name, "numbers")].values if name else None

    def _finite(self, evaluate: Callable[[Frame], Floats], frames: Chunks[Frame]) -> Values:
        def finite(frame: Frame) -> tuple[Floats, Floats | None]:
            values, frequency = evaluate(frame), self._frequency(frame)
            rows = np.isfinite(values)
            return values[rows], None if frequency is None else frequency[rows]

        return frames.map(finite).kept()

"""Average slopes, contrasts and curves: each is a function of the rows' mean prediction.

A pass sums that prediction and its gradient in the coefficients, with one column changed. The
delta method then gives the error, which takes the rows as fixed.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from surestep._core import Array, Floats, InputError, Mask, Option, counted, listed, quoted
from surestep._formulas import Design, Factor
from surestep._passes import Matrix, Rows
from surestep._passes.blocks import scaled
from surestep._statistics.estimate import Estimate
from surestep._statistics.responses import log_chances
from surestep._tables import Column, Frame, Table, Use
from surestep.linear_model._task import Solution

_MOST_AUTOMATIC_LEVELS, _MOST_POINTS, _GRID = 100, 1_000, 50
# Central differences: in a column, for its size, and then on the link's scale.
_STEP, _MOST_SHARE, _LINK_STEP = 1e-5, 1e-3, 1e-4
# A row's terms jump if they change this many times more on one side of it than on the other.
_JUMP = 100
_SECONDS_IN_A_DAY = 86_400


class Variable(NamedTuple):
    """A column; or a factor that numbers make, such as `I(age > 65)`, which has no `uses`."""

    name: str
    uses: Sequence[Use]
    factors: frozenset[int]
    categories: Factor | None
    is_date: bool = False

    @property
    def has_many_levels(self) -> bool:
        return self.categories is not None and len(self.categories.levels) > _MOST_AUTOMATIC_LEVELS

    def point(self, value: Any) -> str | float:
        """A value of the user's as a level, or as a number."""
        if self.categories:
            return self.categories.level(str(value))
        with suppress(TypeError, ValueError):
            if self.is_date:
                value = (np.datetime64(value) - np.datetime64(0, "D")) / np.timedelta64(1, "D")
            if np.isfinite(number := float(value)):
                return number
        raise InputError(f"{quoted(str(value))} is not a value of {quoted(self.name)}")


class Effects:
    """Those of a model on the rows of a table. Each has a value for each fit, or each class."""

    def __init__(
        self,
        design: Design,
        solution: Solution,
        estimate: Estimate,
        table: Table,
        is_predictable: Callable[[Rows], Mask],
        fits: Sequence[str],
    ) -> None:
        if design.indices:
            raise InputError(
                "LIBSVM rows have no columns to vary; the coefficients are the effects"
            )
        self._design, self._solution, self._estimate = design, solution, estimate
        self._table, self._is_predictable, self._fits = table, is_predictable, fits
        self._variables = {each.name: each for each in _variables(design, table)}
        self.notes: list[str] = []

    @property
    def names(self) -> list[str]:
        """Of what can be varied, but for factors of very many categories."""
        return [name for name, each in self._variables.items() if not each.has_many_levels]

    def marginal(self, names: Sequence[str] = (), level: float = 0.95) -> dict[str, Array]:
        """Return the mean slope in each number, and each category's contrast with its baseline."""
        terms, wanted = list[str](), list[_Wanted]()
        for each in [*map(self._variable, names)] or self._variables.values():
            if not (factor := each.categories):
                terms.append(each.name)
                wanted.append((each, _Change.slope))
            elif names or not each.has_many_levels:
                baseline, *others = factor.levels
                terms += factor.term_names(reduced=True)[: len(others)]
                wanted.append((each, partial(_Change.at, values=others, against=baseline)))
            else:
                self.notes.append(f"{quoted(each.name)} has many categories; name it to see them.")
        if not terms:
            raise InputError("the model has no column with an effect to report")
        estimate = self._averaged(wanted, are_differences=True, may_be_flat=False)
        for term in compress(terms, np.isnan(estimate.value.reshape(len(terms), -1)[:, 0])):
            problem = "acts only in steps, or has no finite slope in some row"
            self.notes.append(f"{quoted(term)} {problem}; try its curve.")
        return self._columns("term", terms, estimate, level)

    def curve(
        self,
        name: str,
        values: Sequence[Any] | None = None,
        against: Any = None,
        level: float = 0.95,
    ) -> dict[str, Array]:
        """Return the mean prediction if every row had each value, less that at `against`."""
        variable = self._variable(name)
        if values is not None:
            points: Any = [variable.point(value) for value in values]
        elif variable.categories:
            points = variable.categories.levels
        elif ends := self._design.ranges.get(variable.uses[0]):
            points = np.linspace(*ends, _GRID)
        else:
            raise InputError("this model file holds no fitted range; pass ", Option("values"))
        base = None if against is None else variable.point(against)
        summary = partial(_Change.at, values=points, against=base)
        estimate = self._averaged([(variable, summary)], are_differences=base is not None)
        shown = np.array(points, object if variable.categories else float)
        if variable.is_date and not variable.categories:
            shown = (shown * _SECONDS_IN_A_DAY).round().astype("datetime64[s]")
        columns = self._columns("value", shown, estimate, level)
        if against is None:
            del columns["p_value"]
        return columns

    def _columns(self, name: str, labels: Any, found: Estimate, level: float) -> dict[str, Array]:
        """Each label's fits are found in turn. The columns go fit by fit, as `tidy` does."""
        count, table = len(self._fits), found.table(level)
        names = {"fit": np.repeat(self._fits, len(labels)), name: np.tile(labels, count)}
        return names | {key: each.reshape(-1, count).T.ravel() for key, each in table.items()}

    def _variable(self, name: str) -> Variable:
        """`town` is also found as `TOWN`, or as `C(town)` if the formula says that."""
        if name in self._variables:
            return self._variables[name]
        alike = [
            each
            for each in self._variables.values()
            if name.casefold() in (each.name.casefold(), (each.categories or each).name.casefold())
        ]
        if len(alike) == 1:
            return alike[0]
        raise InputError(f"cannot vary {quoted(name)}; the terms use {listed([*self._variables])}")

    def _averaged(
        self, wanted: Sequence["_Wanted"], are_differences: bool, may_be_flat: bool = True
    ) -> Estimate:
        def summary(frame: Frame) -> tuple[Any, ...]:
            size, frame = frame.size, self._design.counting(frame)
            rows, known, _ = self._design.encode(frame)
            known &= self._is_predictable(rows) & (rows.row_weights > 0)
            own = self._design, self._solution, frame.take(known), rows.take(known)
            found = tuple(sums(_Change(*own, variable)) for variable, sums in wanted)
            return size, int(known.sum()), found

        size, count, sums = self._table.chunks.summarize(summary)
        if not count:
            raise InputError(f"{self._table.name} has no row that the model can predict")
        if count < size:
            lost = counted(size - count, "row")
            self.notes.append(f"Left out {lost} with no prediction or weight.")
        with np.errstate(invalid="ignore"):
            means = np.concatenate([each / weight for each, weight in sums])
        # Steps have a slope of 0 almost everywhere, whatever their height.
        means[~(means[:, 1:].any(axis=1) | may_be_flat)] = np.nan
        found = self._estimate.combine(np.nan_to_num(means[:, 1:]), means[:, 0])
        is_lost = np.isnan(means[:, 0])
        # Absorbed effects cancel from a difference of linear predictions, and from nothing else.
        if self._design.absorbed and not (are_differences and _link(self._solution) == "identity"):
            self.notes.append("There are no errors: these figures rest on the absorbed effects.")
            is_lost[:] = True
        return replace(found, freedom=np.where(is_lost, np.nan, found.freedom))


class _Change:
    """A chunk of rows in which one variable, and so the terms that it has a part in, can change."""

    def __init__(
        self, design: Design, solution: Solution, frame: Frame, rows: Rows, variable: Variable
    ) -> None:
        self._design, self._solution, self._link = design, solution, _link(solution)
        self._frame, self._rows, self._variable = frame, rows, variable
        self._places = design.places(variable.factors)
        self._own = rows.matrix[:, self._places]
        self._coefficients = solution.estimates[:, 1 + self._places].T
        self._rest = solution.linear(rows) - self._own @ self._coefficients

    def at(self, values: Sequence[Any], against: Any) -> tuple[Floats, float]:
        """Return the `_sums` at each value, one below the other, and the rows' weight."""
        if len(values) > _MOST_POINTS:
            name = quoted(self._variable.name)
            raise InputError(f"{name} has over {_MOST_POINTS:,} values to try")
        weights, width = self._rows.row_weights, 1 + self._solution.estimates.size
        base = 0 if against is None else self._sums(self._terms_at(against), weights)
        found = [self._sums(self._terms_at(value), weights) - base for value in values]
        return np.reshape(found, (-1, width)), float(weights.sum())

    def slope(self) -> tuple[Floats, float]:
        """The same for the derivative, over the rows that have a value."""
        values = self._frame.columns[self._variable.uses[0]].values
        weights = np.where(np.isnan(values), 0, self._rows.row_weights)
        try:
            slopes = self._derivatives(values)
        except InputError:  # There is none, as for sqrt(x) at 0.
            return np.nan * self._sums(self._own, weights), 1.0
        if self._link == "identity":
            return self._sums(slopes, weights, alone=True), float(weights.sum())
        reach = abs(slopes @ self._coefficients).max(axis=1)
        steps = _LINK_STEP / np.where(reach > 1e-100, reach, 1)
        move, shares = scaled(slopes, steps), weights / (2 * steps)
        change = self._sums(self._own + move, shares) - self._sums(self._own - move, shares)
        return change, float(weights.sum())

    def _derivatives(self, values: Floats) -> Matrix:
        """Of the terms: by central differences, or on one side if they jump on the other."""
        low, high = self._design.ranges.get(self._variable.uses[0], (0, 0))
        sizes = np.where(np.nan_to_num(values), abs(values), 1)
        steps = _STEP * (sizes.clip(1e-6 * (high - low), high - low) if low < high else sizes)
        if low > 0:  # It may be under a logarithm, and span many powers of ten.
            steps = np.minimum(steps, _MOST_SHARE * sizes)
        rise, fall = (self._terms_at(values + each) - self._own for each in (steps, -steps))
        up, down = (abs(each) @ np.ones(len(self._places)) for each in (rise, fall))
        share = np.where(up > _JUMP * down, 0, np.where(down > _JUMP * up, 1, 0.5))
        return scaled(rise, share / steps) - scaled(fall, (1 - share) / steps)

    def _terms_at(self, value: Any) -> Matrix:
        """With one value in all rows, or with a number for each."""
        frame, (_, uses, factors, categories, _) = self._frame, self._variable
        if categories and not uses:
            return self._design.part(frame, factors, "none", categories.levels.index(value))
        columns = dict(frame.columns)
        for use in uses:
            if columns[use].levels is None:
                number = {"false": 0, "true": 1}.get(value, value) if categories else value
                columns[use] = Column(np.full(frame.size, np.asarray(number, float)))
            else:
                columns[use] = Column(np.zeros(frame.size, int), [value])
        changed = frame._replace(columns=columns)
        return self._design.part(changed, factors, "none" if np.ndim(value) else "refuse")

    def _sums(self, terms: Matrix, weights: Floats, alone: bool = False) -> Floats:
        """A row for each fit: its predictions' sum, and then the gradient of that.

        These terms stand `alone`, or in the place of their own among the others.
        """

        def gradient(slopes: Floats) -> Floats:
            whole = np.zeros(self._solution.estimates.shape)
            if not (alone or self._design.absorbed):
                whole[:, 0], whole[:, 1:] = slopes.sum(axis=0), slopes.T @ self._rows.matrix
            whole[:, 1 + self._places] = slopes.T @ terms
            # A reference class, and an intercept that is held at 0, were not estimated.
            if self._link == "classes" and not self._solution.estimates[0].any():
                whole[0] = 0
            if not self._solution.task.fit_intercept:
                whole[:, 0] = 0
            return whole

        linear = terms @ self._coefficients + (0 if alone else self._rest)
        means, slopes = _response(self._solution, self._link, linear)
        slopes = slopes * weights[:, None]
        gradients = np.eye(means.shape[1])[:, :, None] * gradient(slopes)
        if self._link == "classes":  # What one class gains, all lose in proportion.
            gradients -= [gradient(slopes * each[:, None]) for each in means.T]
        return np.column_stack([weights @ means, gradients.reshape(means.shape[1], -1)])


_Wanted = tuple[Variable, Callable[[_Change], tuple[Floats, float]]]


def _link(solution: Solution) -> str:
    if solution.task.loss in ("log_loss", "multinomial"):
        return "logit" if len(solution.estimates) == 1 else "classes"
    return "log" if solution.task.losses[0].log_link else "identity"


def _response(solution: Solution, link: str, linear: Floats) -> tuple[Floats, Floats]:
    """Each fit's mean or chance, and its derivative but for the other classes' share."""
    if link == "identity":
        return linear, np.ones_like(linear)
    if link == "log":
        return (means := np.exp(linear)), means
    if link == "logit":
        return (means := special.expit(linear)), means * special.expit(-linear)
    means = np.exp(log_chances(solution.task, linear))  # type: ignore[arg-type]
    return means, means * (1 if solution.task.loss == "multinomial" else special.expit(-linear))


def _variables(design: Design, table: Table) -> Iterator[Variable]:
    """A column that is absorbed, or that an absorbed factor settles, cannot be varied alone."""
    absorbed = {table.fields[use].name for each in design.absorbed for use in each.parsed.uses}
    absorbed |= {table.fields[each.use].name for each in design.inputs if each.is_absorbed}
    places, uses = defaultdict(list), defaultdict(list)
    for k, factor in enumerate(design.factors):
        for use in factor.parsed.uses:
            places[table.fields[use].name].append(k)
            uses[table.fields[use].name].append(use)
    with_categories = set()
    for name, own in uses.items():
        factors = [design.factors[k] for k in places[name]]
        categories = next((each for each in factors if each.levels and each.parsed.column), None)
        is_number = all(use.role != "labels" for use in own)
        has_slope = is_number and not all(each.levels for each in factors)
        if categories:
            with_categories.add(name)
        if name not in absorbed and (categories or has_slope):
            is_date = table.fields[own[0]].kind == "date"
            yield Variable(name, own, frozenset(places[name]), categories, is_date)
    for k, factor in enumerate(design.factors):
        names = {table.fields[use].name for use in factor.parsed.uses}
        if factor.levels and not (names <= with_categories or names <= absorbed):
            yield Variable(factor.name, (), frozenset([k]), factor)

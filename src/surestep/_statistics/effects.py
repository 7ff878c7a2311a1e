"""Average slopes, contrasts and curves: each is a function of the rows' mean prediction.

A pass sums that prediction and its gradient in the coefficients, with one column changed. The
delta method then gives the error, which takes the rows as fixed.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special

from surestep._core import Array, Floats, InputError, Mask, Option, listed, quoted
from surestep._formulas import Design, Factor
from surestep._passes import Matrix, Rows
from surestep._statistics.estimate import Estimate
from surestep._statistics.responses import log_chances, losses_of
from surestep._tables import Column, Frame, Table, Use
from surestep.linear_model._task import Solution

_MOST_AUTOMATIC_LEVELS, _MOST_POINTS, _GRID = 100, 1_000, 50
# Central differences: in a column, for its size, and then on the link's scale.
_STEP, _LINK_STEP = 1e-5, 1e-4
# A row's terms jump if they change this many times more on one side of it than on the other.
_JUMP = 100


class Variable(NamedTuple):
    """A column; or a factor that numbers make, such as `I(age > 65)`, which has no `uses`."""

    name: str
    uses: Sequence[Use]
    factors: frozenset[int]
    categories: Factor | None


class Effects:
    """Those of a model on the rows of a table. Each has a value for each fit, or each class."""

    def __init__(
        self,
        design: Design,
        solution: Solution,
        estimate: Estimate,
        table: Table,
        is_predictable: Callable[[Rows], Mask],
    ) -> None:
        if design.indices:
            raise InputError(
                "LIBSVM rows have no columns to vary; the coefficients are the effects"
            )
        self._design, self._solution, self._estimate = design, solution, estimate
        self._table, self._is_predictable = table, is_predictable
        self._variables = {each.name: each for each in _variables(design, table)}
        self.notes: list[str] = []

    @property
    def names(self) -> list[str]:
        """Of what can be varied, but for factors of very many categories."""
        sizes = {
            k: len(v.categories.levels) if v.categories else 0 for k, v in self._variables.items()
        }
        return [name for name, size in sizes.items() if size <= _MOST_AUTOMATIC_LEVELS]

    def marginal(self, names: Sequence[str] = ()) -> tuple[list[str], Estimate]:
        """Return the mean slope in each number, and each category's contrast with its baseline."""
        terms, summaries = list[str](), list[Callable[[_Sample], Any]]()
        for each in [*map(self.variable, names)] or self._variables.values():
            if not (factor := each.categories):
                terms.append(each.name)
                summaries.append(partial(_Sample.slope, variable=each))
            elif names or len(factor.levels) <= _MOST_AUTOMATIC_LEVELS:
                terms += factor.term_names(reduced=True)[: len(factor.levels) - 1]
                values = factor.levels[1:]
                summaries.append(
                    partial(_Sample.at, variable=each, values=values, against=factor.levels[0])
                )
            else:
                self.notes.append(
                    f"Left out {quoted(each.name)} for its many categories; name it to keep it."
                )
        if not terms:
            raise InputError("the model has no column with an effect to report")
        return terms, self._averaged(summaries, are_differences=True)

    def curve(
        self, name: str, values: Sequence[Any] | None = None, against: Any = None
    ) -> tuple[Array, Estimate]:
        """Return the mean prediction if every row had each value, less that at `against`."""
        variable = self.variable(name)
        is_date = any(self._table.fields[use].kind == "date" for use in variable.uses)
        if values is None:
            ends = [self._design.ranges[use] for use in variable.uses if use in self._design.ranges]
            if not (variable.categories or ends):
                raise InputError("this model file holds no fitted range; pass ", Option("values"))
            points: Any = (
                variable.categories.levels if variable.categories else np.linspace(*ends[0], _GRID)
            )
        else:
            points = [_point(variable, value, is_date) for value in values]
        base = None if against is None else _point(variable, against, is_date)
        summary = partial(_Sample.at, variable=variable, values=points, against=base)
        estimate = self._averaged([summary], are_differences=base is not None)
        shown = np.array(points, object if variable.categories else float)
        return (shown * 86_400).round().astype("datetime64[s]") if is_date else shown, estimate

    def variable(self, name: str) -> Variable:
        variables = self._variables
        alike = [v for v in variables.values() if name.casefold() in _spellings(v)]
        if found := variables.get(name) or (len(alike) == 1 and alike[0]):
            return found
        raise InputError(
            f"cannot vary {quoted(name)}; the model's terms use {listed([*variables])}"
        )

    def _averaged(
        self, summaries: Sequence[Callable[["_Sample"], Any]], are_differences: bool
    ) -> Estimate:
        def summary(frame: Frame) -> tuple[Any, ...]:
            rows, known, _ = self._design.encode(frame)
            known &= self._is_predictable(rows) & (rows.row_weights > 0)
            sample = _Sample(self._design, self._solution, frame.take(known), rows.take(known))
            return frame.size, int(known.sum()), tuple(each(sample) for each in summaries)

        size, count, sums = self._table.chunks.summarize(summary)
        if not count:
            raise InputError(f"{self._table.name} has no row that the model can predict")
        if count < size:
            self.notes.append(
                f"Left out {size - count:,} of {size:,} rows, with no prediction or weight."
            )
        with np.errstate(invalid="ignore"):
            means = np.concatenate([each / weight for each, weight in sums])
        means = means.reshape(-1, means.shape[-1])
        found = self._estimate.combine(np.nan_to_num(means[:, 1:]), means[:, 0])
        is_lost = np.isnan(means[:, 0])
        # Absorbed effects cancel from a difference of linear predictions, and from nothing else.
        if self._design.absorbed and not (are_differences and _link(self._solution) == "identity"):
            self.notes.append("There are no errors: these figures rest on the absorbed effects.")
            is_lost[:] = True
        return replace(found, freedom=np.where(is_lost, np.nan, found.freedom))


class _Sample:
    """A chunk of rows. Its sums have a row for each response: the value, and then the gradient."""

    def __init__(self, design: Design, solution: Solution, frame: Frame, rows: Rows) -> None:
        self._design, self._solution, self._frame, self._rows = design, solution, frame, rows
        self._linear, self._link = solution.linear(rows), _link(solution)

    def at(self, variable: Variable, values: Sequence[Any], against: Any) -> tuple[Floats, float]:
        """Return the sums with the variable at each value, and the rows' weight."""
        if len(values) > _MOST_POINTS:
            raise InputError(f"{quoted(variable.name)} has over {_MOST_POINTS:,} values to try")
        weights, sums = self._rows.row_weights, self._summer(variable)[0]
        base = 0 if against is None else sums(self._terms_at(variable, against), weights)
        found = [sums(self._terms_at(variable, value), weights) - base for value in values]
        return np.reshape(found, (len(values), *sums(None, weights).shape)), float(weights.sum())

    def slope(self, variable: Variable) -> tuple[Floats, float]:
        """The same for the derivative, over the rows that have a value."""
        values = self._frame.columns[variable.uses[0]].values
        weights = np.where(np.isnan(values), 0, self._rows.row_weights)
        sums, own, coefficients = self._summer(variable)
        low, high = self._design.ranges.get(variable.uses[0], (0, np.inf))
        span = high - low if 0 < high - low < np.inf else None
        size = np.where(np.nan_to_num(values), abs(values), 1).clip(
            span and 1e-6 * span, span or np.inf
        )
        ahead, behind = values + _STEP * size, values - _STEP * size
        try:
            rise, fall = (self._terms_at(variable, each) - own for each in (ahead, behind))
        except InputError:  # As for sqrt(x) at 0, there is no slope.
            return np.full_like(sums(None, weights), np.nan)[None], 1.0
        up, down = (abs(each) @ np.ones(own.shape[1]) for each in (rise, fall))
        share = np.where(up > _JUMP * down, 0, np.where(down > _JUMP * up, 1, 0.5))
        steps = np.nan_to_num(ahead - values, nan=1)
        slopes = _scaled(rise, share / steps) - _scaled(fall, (1 - share) / steps)
        if self._link == "identity":
            return sums(slopes, weights, alone=True)[None], float(weights.sum())
        reach = abs(slopes @ coefficients).max(axis=1)
        moves = _LINK_STEP / np.where(reach > 1e-100, reach, 1)
        move, shares = _scaled(slopes, moves), weights / (2 * moves)
        return (sums(own + move, shares) - sums(own - move, shares))[None], float(weights.sum())

    def _terms_at(self, variable: Variable, value: Any) -> Matrix:
        """Those that the variable has a part in, with one value in all rows or one for each."""
        frame, design = self._frame, self._design
        if variable.categories and not variable.uses:
            return design.part(
                frame, variable.factors, "none", variable.categories.levels.index(value)
            )
        columns = dict(frame.columns)
        for use in variable.uses:
            if columns[use].levels is None:
                number = {"false": 0, "true": 1}.get(value, value) if variable.categories else value
                columns[use] = Column(np.full(frame.size, np.asarray(number, float)))
            else:
                columns[use] = Column(np.zeros(frame.size, int), [value])
        unseen: Any = "none" if np.ndim(value) else "refuse"
        return design.part(frame._replace(columns=columns), variable.factors, unseen)

    def _summer(self, variable: Variable) -> tuple[Callable[..., Floats], Matrix, Floats]:
        """Return what sums with other terms for the variable's; its own; and their coefficients."""
        matrix, places = self._rows.matrix, self._design.places(variable.factors)
        own, coefficients = matrix[:, places], self._solution.estimates[:, 1 + places].T
        rest = self._linear - own @ coefficients

        def sums(terms: Matrix | None, weights: Floats, alone: bool = False) -> Floats:
            terms = own if terms is None else terms

            def gradient(slopes: Floats) -> Floats:
                whole = np.zeros((1 + matrix.shape[1], slopes.shape[1]))
                if not (alone or self._design.absorbed):
                    whole[0], whole[1:] = slopes.sum(axis=0), matrix.T @ slopes
                whole[1 + places] = terms.T @ slopes
                return whole.T

            linear = terms @ coefficients + (0 if alone else rest)
            means, slopes = _response(self._solution, self._link, linear)
            slopes = slopes * weights[:, None]
            gradients = np.eye(means.shape[1])[:, :, None] * gradient(slopes)
            if self._link == "classes":  # What one class gains, all lose in proportion.
                gradients -= [gradient(slopes * each[:, None]) for each in means.T]
            return np.column_stack([weights @ means, gradients.reshape(means.shape[1], -1)])

        return sums, own, coefficients


def _link(solution: Solution) -> str:
    if solution.task.loss in ("log_loss", "multinomial"):
        return "logit" if len(solution.estimates) == 1 else "classes"
    return "log" if losses_of(solution.task)[0].log_link else "identity"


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
    """A column that is also absorbed cannot be varied alone."""
    absorbed = {table.fields[use].name for each in design.absorbed for use in each.parsed.uses}
    columns: dict[str, dict[int, list[Use]]] = {}
    for k, factor in enumerate(design.factors):
        for use in factor.parsed.uses:
            columns.setdefault(table.fields[use].name, {}).setdefault(k, []).append(use)
    set_whole = set()
    for name, by_factor in columns.items():
        uses = list(dict.fromkeys(use for each in by_factor.values() for use in each))
        factors = [design.factors[k] for k in by_factor]
        categories = next((each for each in factors if each.levels and each.parsed.column), None)
        has_slope = not all(each.levels for each in factors) and all(
            u.role != "labels" for u in uses
        )
        set_whole |= {name} if categories else set()
        if name not in absorbed and (categories or has_slope):
            yield Variable(name, uses, frozenset(by_factor), categories)
    for k, factor in enumerate(design.factors):
        if factor.levels and {table.fields[use].name for use in factor.parsed.uses} - set_whole:
            yield Variable(factor.name, (), frozenset([k]), factor)


def _spellings(variable: Variable) -> set[str]:
    return {variable.name.casefold(), (variable.categories or variable).name.casefold()}


def _point(variable: Variable, value: Any, is_date: bool) -> Any:
    """A value of the user's as a level, or as a number."""
    if variable.categories:
        return variable.categories.level(str(value))
    try:
        number = np.datetime64(value, "s").astype(float) / 86_400 if is_date else float(value)
    except (TypeError, ValueError):
        number = np.nan
    if not np.isfinite(number):
        raise InputError(f"{quoted(str(value))} is not a value of {quoted(variable.name)}")
    return float(number)


def _scaled(matrix: Matrix, factors: Floats) -> Matrix:
    """Multiply each row by its factor."""
    return sparse.diags(factors) @ matrix if sparse.issparse(matrix) else matrix * factors[:, None]

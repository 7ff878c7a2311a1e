"""The functions that learn from the fitted rows: centring, scaling, polynomials and splines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from surestep._core import Floats
from surestep._formulas.tallies import Tally, total
from surestep._passes import Chunks, draws, order_statistics
from surestep._tables import Column

MOST_BASIS_TERMS = 100
_MOST_DISTINCT = 100_000
_TOO_FEW = "the column has too few distinct values for it"

_BOUNDS = "lower_bound", "upper_bound"
OPTIONS = {
    "center": (),
    "scale": (),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", *_BOUNDS),
    "cr": ("df", "knots", *_BOUNDS, "constraints"),
    "cc": ("df", "knots", *_BOUNDS, "constraints"),
}
BASES = ("poly", "bs", "cr", "cc")

Values = Chunks[tuple[Floats, Floats | None]]
"""Finite numbers, with their frequencies."""


@dataclass(frozen=True)
class State:
    """What a transform has learned."""

    knots: tuple[float, ...] = ()
    constraints: tuple[tuple[float, ...], ...] = ()
    centres: tuple[float, ...] = ()
    """A mean, or those of a polynomial's three-term recurrence."""
    squares: tuple[float, ...] = ()
    """A variance, or each monic polynomial's sum of squares, from degree 0."""

    def __post_init__(self) -> None:
        parts = self.knots, self.centres, self.squares, self.constraints, *self.constraints
        if max(map(len, parts)) > 4 * MOST_BASIS_TERMS:
            raise ValueError(f"the limit is {MOST_BASIS_TERMS} terms")
        if not np.isfinite([*self.knots, *self.centres, *self.squares]).all():
            raise ValueError("the column's values are too large for it")
        if not all(self.squares):
            raise ValueError(_TOO_FEW)


@dataclass(frozen=True)
class Transform:
    name: str
    df: int | None = None
    knots: Sequence[float] | None = None
    degree: int | None = None
    raw: bool = False
    include_intercept: bool = False
    lower_bound: float | None = None
    upper_bound: float | None = None
    constraints: Any = None

    def __post_init__(self) -> None:
        sizes = self.df or 0, self._degree, len(self.knots or ())
        if not all(isinstance(size, int) and 0 <= size <= MOST_BASIS_TERMS for size in sizes):
            raise ValueError(f"it takes whole numbers, and the limit is {MOST_BASIS_TERMS} terms")
        if self.df is not None and self.knots is not None:
            raise ValueError("give df or knots, not both")
        if self.name in ("cr", "cc") and self.df is None and self.knots is None:
            raise ValueError("give df or knots")
        if isinstance(self.constraints, str) and self.constraints != "center":
            raise ValueError("the constraints are 'center', or a list of numbers")

    @property
    def sums_to_one(self) -> bool:
        return self.include_intercept or (self.name in ("cr", "cc") and not self.constraints)

    @property
    def _degree(self) -> int:
        return (3 if self.name == "bs" else 1) if self.degree is None else self.degree

    def apply(self, values: Floats, state: State) -> Floats:
        """A value for each row, or for one of the `BASES` an array of them for each term."""
        if self.name == "center":
            return values - state.centres[0]
        if self.name == "scale":
            return (values - state.centres[0]) / np.sqrt(state.squares[0])
        if self.raw:
            return values ** np.arange(1, self._degree + 1)[:, None]
        if self.name == "poly":
            return (np.array([*_monic(values, state)]) / np.sqrt(state.squares)[:, None])[1:]
        from formulaic.transforms import TRANSFORMS  # It brings pandas, which takes half a second.

        spline: Any = TRANSFORMS[self.name]
        memory = dict(zip(_BOUNDS, (state.knots[0], state.knots[-1]), strict=True))
        constraints = np.array(state.constraints) if state.constraints else None
        options = {"degree": self._degree, "include_intercept": self.include_intercept}
        terms = spline(
            values,
            extrapolation="extend",
            _state=memory | {"knots": state.knots, "constraints": constraints},
            **(options if self.name == "bs" else {}),
        )
        return np.array(list(terms.values()))

    def learn(self, values: Values) -> State:
        if self.raw:
            return State()
        tally = values.summarize(lambda each: Tally.of(Column(each[0]), each[1]), Tally.merged)
        count, low, high = tally.count, tally.low, tally.high
        if not count:
            raise ValueError("it has no finite value")
        if self.name not in ("bs", "cr", "cc"):
            return self._recurrence(values, count)
        low = low if self.lower_bound is None else float(self.lower_bound)
        high = high if self.upper_bound is None else float(self.upper_bound)
        if not low < high or not all(low <= knot <= high for knot in self.knots or ()):
            raise ValueError(f"it needs a range that holds its knots, and has {low:g} to {high:g}")
        if self.name != "bs":
            return self._cubic(values, count, low, high)
        inner = list(map(float, self.knots or ()))
        if self.df:
            if self.df < (least := self._degree + self.include_intercept):
                raise ValueError(f"df must be at least {least}")
            inner = interpolated_quantiles(values, count, _shares(self.df - least)).tolist()
        knots = np.pad(np.clip([low, *inner, high], low, high), self._degree, "edge")
        return State(knots=tuple(sorted(knots.tolist())))

    def _recurrence(self, values: Values, count: float) -> State:
        """Stieltjes' procedure, with a pass for each degree."""
        if self.name == "poly" and len(distinct_values(values)) <= self._degree:
            raise ValueError(_TOO_FEW)
        state = State()
        for degree in range(1 if self.name == "center" else self._degree + 1):
            square, moment = values.summarize(partial(_last_moments, state))
            centre = [moment / square] if square and degree < self._degree else []
            state = State(centres=(*state.centres, *centre), squares=(*state.squares, square))
        if self.name == "poly":
            return state
        return replace(state, squares=tuple(each / (count - 1) for each in state.squares[1:]))

    def _cubic(self, values: Values, count: float, low: float, high: float) -> State:
        given: Any = [] if self.constraints in (None, "center") else np.atleast_2d(self.constraints)
        inner = list(map(float, self.knots or ()))
        if self.df is not None:
            wanted = self.df - 2 + (self.name == "cc") + len(given) + (self.constraints == "center")
            if wanted < 0:
                raise ValueError(f"df must be at least {self.df - wanted}")
            # As in mgcv, these knots divide the distinct values evenly.
            inner = np.quantile(distinct_values(values, low, high), _shares(wanted)).tolist()
            if len({low, *inner, high}) < wanted + 2:
                raise ValueError(_TOO_FEW)
        state = State(knots=tuple(sorted({low, *inner, high})))
        if self.constraints == "center":
            sums = values.summarize(lambda each: total(self.apply(each[0], state), each[1]))
            given = [sums / count]
        return replace(state, constraints=tuple(tuple(map(float, each)) for each in given))


def interpolated_quantiles(values: Values, count: float, shares: Floats) -> Floats:
    """What `np.quantile` would give for all the rows."""
    places = shares * (count - 1)
    if not len(places):
        return places
    marks = np.concatenate([np.floor(places), np.ceil(places)]) + 1
    below, above = order_statistics(values, marks).reshape(2, -1)
    return below + (above - below) * (places % 1)


def distinct_values(values: Values, low: float = -np.inf, high: float = np.inf) -> Floats:
    """All those in the range or, of very many, a sample that does not depend on the chunks."""

    def sample(*parts: Floats) -> Floats:
        distinct = np.unique(np.concatenate(parts) + 0.0)
        if len(distinct) <= _MOST_DISTINCT:
            return distinct
        return distinct[draws(distinct.view(np.uint64), 0).argsort()[:_MOST_DISTINCT]]

    within = values.map(lambda each: each[0][(low <= each[0]) & (each[0] <= high)])
    return within.summarize(sample, sample)


def _shares(knots: int) -> Floats:
    return np.linspace(0, 1, knots + 2)[1:-1]


def _monic(values: Floats, state: State) -> Iterator[Floats]:
    """The orthogonal polynomials of degree 0, 1 and so on, as far as they are known."""
    before, last = np.zeros_like(values), np.ones_like(values)
    yield last
    for k, centre in enumerate(state.centres):
        ratio = state.squares[k] / state.squares[k - 1] if k else 0.0
        before, last = last, (values - centre) * last - ratio * before
        yield last


def _last_moments(state: State, chunk: tuple[Floats, Floats | None]) -> tuple[float, float]:
    values, frequency = chunk
    with np.errstate(all="ignore"):
        *_, last = _monic(values, state)
        return float(total(last**2, frequency)), float(total(values * last**2, frequency))

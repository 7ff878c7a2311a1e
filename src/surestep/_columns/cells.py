"""One column's cells. Rules are written for text, and run once for each distinct cell."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import polars as pl

from surestep._core import Mask

MISSING_MARKERS = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null")
PLACEHOLDERS = ("?", "-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "..", "NaN", "nan")
"""Gaps among numbers and dates. Among labels they can mean something."""

Rule = Callable[[pl.Series], pl.Series]
"""Text in, and a result for each cell out. A missing cell is null."""

_GLANCE = 20_000


def repeats(cells: pl.Series) -> bool:
    """Whether the first cells suggest that it pays to handle each distinct one only once."""
    first = cells.head(_GLANCE)
    return 2 * first.n_unique() < len(first)


def is_text(dtype: pl.DataType) -> bool:
    """A Categorical or an Enum here is only a compact way to store text."""
    return dtype in (pl.String, pl.Categorical, pl.Enum)


def as_text(stored: pl.Series) -> pl.Series:
    if stored.dtype == pl.Time:
        return stored.dt.to_string("%T%.f")  # A cast would drop fractions of a second.
    return stored.cast(pl.String)


def is_placeholder(cells: pl.Series) -> pl.Series:
    return cells.is_in(PLACEHOLDERS)


class Cells:
    """What is worth keeping about a column's cells. It holds no second copy of a long column."""

    def __init__(self, stored: pl.Series, markers: Sequence[str]) -> None:
        self.stored, self._markers = stored, [*MISSING_MARKERS, *markers]
        self.surveys: dict[Rule, Counter[str]] = {}
        self.sample: pl.Series | None = None

    def each(self, rule: Rule) -> pl.Series:
        """The rule's result for every row."""
        results = rule(self._cleaned)
        if self._distinct is None:
            return results
        keys, rows = self._distinct["cell"].to_physical(), self.stored.to_physical()
        return rows.replace_strict(keys, results, default=None, return_dtype=results.dtype)

    def tally(self, rule: Rule) -> Counter[str]:
        """How many rows get each of the rule's results."""
        rows = 1 if self._distinct is None else self._distinct["count"]
        results = pl.DataFrame({"result": rule(self._cleaned)}).with_columns(rows=rows)
        counts = results.drop_nulls().group_by("result", maintain_order=True).sum()
        return Counter(dict(counts.iter_rows()))

    def clean(self, stored: pl.Series) -> pl.Series:
        """The text without outer spaces, and null where the value is missing."""
        text = _stripped(stored)
        return text.set(text.is_in(self._markers), None)

    @property
    def spellings(self) -> pl.Series:
        """Each cell's text at least once, missing values too."""
        return _stripped(self.stored if self._distinct is None else self._distinct["cell"])

    @cached_property
    def present(self) -> Mask:
        if self.stored.dtype.is_numeric():
            return self.stored.is_not_null().to_numpy()
        return self.each(pl.Series.is_not_null).fill_null(False).to_numpy()

    @cached_property
    def _distinct(self) -> pl.DataFrame | None:
        is_worth_it = is_text(self.stored.dtype) or self.stored.dtype.is_temporal()
        if not (is_worth_it and repeats(self.stored) and self.stored.count()):
            return None
        return self.stored.drop_nulls().rename("cell").value_counts()

    @cached_property
    def _cleaned(self) -> pl.Series:
        if self._distinct is not None:
            return self.clean(self._distinct["cell"])
        cleaned = self.clean(self.stored)
        is_unchanged = self.stored.dtype == pl.String and cleaned.equals(self.stored)
        return self.stored if is_unchanged else cleaned


def _stripped(stored: pl.Series) -> pl.Series:
    return as_text(stored).str.strip_chars_end("\0").str.strip_chars()  # Fixed-width exports pad.

"""Columns of labels: a feature's categories and a target's classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surestep._columns.amounts import lone_numbers, units
from surestep._columns.dates import certain_days
from surestep._core import Ranks, listed, quoted

UNKNOWN = -1
MAX_LABELS = 10_000

_TRUTHS = {"true": 1.0, "t": 1.0, "yes": 1.0, "false": 0.0, "f": 0.0, "no": 0.0}


class Labels(NamedTuple):
    """The distinct labels of a column, in alphabetical order, each in its commonest spelling."""

    names: list[str]
    counts: list[int]
    merged: list[str]
    """The spellings of one label that has several, as an example to show; empty if none has."""
    complete: bool
    """False if there are over MAX_LABELS, and the ranks have told each other only some."""

    @property
    def amount(self) -> str:
        return f"{len(self.names):,}" if self.complete else f"over {MAX_LABELS:,}"

    @property
    def look_like_ids(self) -> bool:
        return len(self.names) > max(10, sum(self.counts) / 2)

    def merge_notes(self, column: str) -> list[str]:
        note = f"In {quoted(column)}, spellings such as {listed(self.merged)} count as one."
        return [note] if self.merged else []


def label_keys(cells: pl.Series) -> pl.Series:
    """Labels match whatever their letter case and Unicode form, and 7 matches 07, +7 and 7.0."""
    folded = cells.str.normalize("NFC").str.to_lowercase()
    return folded.str.replace(r"^(?:\+|(-))?0*(\d+)(?:[.,]00?)?$", "${1}${2}")


def _loose_keys(cells: pl.Series) -> pl.Series:
    """Nor do no-break spaces, full-width letters or a word's full stop make another label."""
    plain = label_keys(cells).str.normalize("NFKC").str.replace_all(r"\s+", " ")
    return label_keys(plain.str.replace(r"(\p{L})\.$", "${1}"))


def count_labels(cells: pl.Series, ranks: Ranks) -> Labels:
    spellings = cells.drop_nulls().rename("name").value_counts(name="count")
    spellings = spellings.with_columns(
        pl.col("name").str.normalize("NFC"),
        pl.col("count").cast(pl.Int64),
        key=_loose_keys(spellings["name"]),
    )
    # A column of IDs would otherwise bring all of its cells to every rank.
    told = spellings
    if ranks.count > 1:
        told = spellings.filter(pl.col("key").rank("dense") <= MAX_LABELS + 1)
    labels = (
        pl.concat(ranks.gather(told))
        .group_by("key", "name")
        .sum()
        .sort("count", "name", descending=[True, False])
        .group_by("key")
        .agg(pl.col("name").first(), pl.col("count").sum(), spellings="name")
        .sort("key")
    )
    merged = labels["spellings"].filter(labels["spellings"].list.len() > 1)
    return Labels(
        labels["name"].to_list(),
        labels["count"].to_list(),
        merged[0].to_list() if len(merged) else [],
        complete=not ranks.tally(len(told) < len(spellings)),
    )


def in_order(names: list[str]) -> list[str]:
    """Numbers go by size, so that of 0 and 1, or -1 and 1, the second is the positive class."""
    labels = pl.Series(names)
    numbers = labels.cast(float, strict=False)
    return names if numbers.has_nulls() else labels.gather(numbers.arg_sort()).to_list()


def label_codes(cells: pl.Series, names: Sequence[str]) -> NDArray[np.int32]:
    """Each cell's position in `names`; UNKNOWN where it is missing or is none of them."""
    known = pl.Series(names, dtype=pl.String)
    spellings = cells.drop_nulls().unique()
    codes = _positions(label_keys(spellings), label_keys(known))
    if (codes == UNKNOWN).any():
        # Only as later tries: where a model has both 3.1 and 3.10, they stay two labels.
        for keys in (_loose_keys, _values):
            codes = codes.zip_with(codes != UNKNOWN, _positions(keys(spellings), keys(known)))
    by_row = cells.replace_strict(spellings, codes, default=UNKNOWN, return_dtype=pl.Int32)
    return by_row.to_numpy(writable=True)


def _positions(keys: pl.Series, known: pl.Series) -> pl.Series:
    """Where each key is in `known`, if it is there just once."""
    places = (known.is_unique() & known.is_not_null()).arg_true()
    return keys.replace_strict(known.gather(places), places, default=UNKNOWN, return_dtype=pl.Int64)


def _values(labels: pl.Series) -> pl.Series:
    """The number, moment or truth value of each label, which Parquet and CSV spell differently."""
    numbers = lone_numbers(labels)
    is_bare = (units(labels) == "") & ~labels.str.contains("[-)]$")  # Grade `1-` is not `-1`.
    values = pl.coalesce(
        pl.when(is_bare & (numbers.abs() < 2**53)).then(numbers),  # Longer codes would round.
        certain_days(labels),
        certain_days("1970-01-01 " + labels),
        labels.str.to_lowercase().replace_strict(_TRUTHS, default=None),
    )
    return pl.select(values).to_series()

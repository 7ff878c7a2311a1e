"""Columns of labels: a feature's categories and a target's classes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from surestep.tables.errors import listed, quoted

UNKNOWN = -1


class Labels(NamedTuple):
    """The distinct labels of a column, in alphabetical order, each in its commonest spelling."""

    names: list[str]
    counts: list[int]
    merged: list[str]
    """The spellings of one label that has several, as an example to show; empty if none has."""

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


def count_labels(cells: pl.Series) -> Labels:
    spellings = cells.drop_nulls().str.normalize("NFC").rename("name").value_counts(name="count")
    labels = (
        spellings.with_columns(key=label_keys(spellings["name"]))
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
    )


def label_codes(cells: pl.Series, names: Sequence[str]) -> NDArray[np.int64]:
    """Each cell's position in `names`; UNKNOWN where it is missing or is none of them."""
    known = label_keys(pl.Series(names, dtype=pl.String))
    spellings = cells.drop_nulls().unique()
    codes = label_keys(spellings).replace_strict(known, range(len(known)), default=UNKNOWN)
    return cells.replace_strict(spellings, codes, default=UNKNOWN, return_dtype=pl.Int64).to_numpy()

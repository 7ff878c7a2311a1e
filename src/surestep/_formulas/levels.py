"""Categories: making them, putting them in order, and finding each row's."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from zlib import crc32

import numpy as np

from surestep._core import Array, Floats, InputError, listed, quoted
from surestep._tables import GAP, Column

MOST_LEVELS = 10_000
UNSEEN = -2


def in_order(labels: list[str], first: Sequence[str | None] = ()) -> tuple[str, ...]:
    """Those that come `first`, and then the others: by size if all are numbers."""
    with suppress(ValueError):
        labels = sorted(labels, key=float)
    if not first:
        return tuple(labels)
    places = {label: k for k, label in enumerate(dict.fromkeys(first))}
    return tuple(sorted(labels, key=lambda label: places.get(label, len(places))))


def find_label(typed: str, labels: Collection[str]) -> str | None:
    """The label that a formula means. Its letter case, or a final `.0`, need not be the table's."""
    if typed in labels:
        return typed
    plain = typed.casefold().removesuffix(".0")
    alike = [label for label in labels if label.casefold().removesuffix(".0") == plain]
    return alike[0] if len(alike) == 1 else None


def label_meant(typed: str, labels: Sequence[str], subject: str) -> str:
    if (label := find_label(typed, labels)) is None:
        raise InputError(f"{quoted(subject)} has no {quoted(typed)}, only {listed(labels)}")
    return label


def codes_among(column: Column, places: Mapping[str, int]) -> Array:
    """Each row's place, or `GAP` or `UNSEEN`."""
    found = [*map(places.get, column.levels or (), repeat(UNSEEN)), GAP]
    return np.array(found, np.int32)[column.values]


def fingerprints(column: Column) -> Floats:
    """A number for each row that tells its value from others, alike in every chunk and rank."""
    if column.levels is None:
        return np.nan_to_num(column.values, nan=np.inf)
    hashes = [crc32(label.encode()) for label in column.levels]
    return np.array([*hashes, GAP], float)[column.values]


def truths(values: Floats) -> Column:
    return Column(np.where(np.isnan(values), GAP, values != 0), ("false", "true"))


def as_labels(column: Column) -> Column:
    if column.levels is not None:
        return column
    distinct, codes = np.unique(column.values + 0.0, return_inverse=True)  # -0 + 0 is 0.
    labels = [repr(each).removesuffix(".0") for each in distinct.tolist()]
    return Column(np.where(column.gaps, GAP, codes), labels)


def crossed(first: Column, second: Column) -> Column:
    """A label such as `Zug:2024` for each pair. Escaping the second's colons keeps pairs apart."""
    lefts, rights = first.levels or (), second.levels or ()
    present, codes = ~(first.gaps | second.gaps), np.full(len(first.values), GAP)
    pairs = first.values[present].astype(np.int64) * len(rights) + second.values[present]
    distinct, codes[present] = np.unique(pairs, return_inverse=True)
    rights = [label.replace("\\", r"\\").replace(":", r"\:") for label in rights]
    places = (divmod(pair, len(rights)) for pair in distinct.tolist())
    return Column(codes, [f"{lefts[i]}:{rights[j]}" for i, j in places])


def repeated(names: Sequence[str]) -> str | None:
    return None if len(set(names)) == len(names) else Counter(names).most_common(1)[0][0]

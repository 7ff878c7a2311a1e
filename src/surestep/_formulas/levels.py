"""Categories: counting them in chunks, putting them in order, and finding each row's."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import compress, repeat

import numpy as np

from surestep._core import Array, Floats
from surestep._tables import GAP, Column

MOST_LEVELS = 10_000
UNSEEN = -2

Counts = dict[str, float]


def count_labels(column: Column, frequency: Floats | None = None) -> Counts:
    counts = np.bincount(column.values - GAP, frequency)[1:]
    labels = compress(column.levels or (), counts.tolist())
    return dict(zip(labels, counts[counts > 0].tolist(), strict=True))


def merge_counts(first: Counts, second: Counts, most: int | None) -> Counts:
    """Add to the first, until it has over `most` labels. With no limit, only the labels count."""
    if most is None:
        first.update(second)
    elif len(first) <= most:
        first.update({label: first.get(label, 0) + count for label, count in second.items()})
    return first


def in_order(labels: Sequence[str], first: Sequence[str | None] = ()) -> tuple[str, ...]:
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


def codes_among(column: Column, places: Mapping[str, int]) -> Array:
    """Each row's place, or `GAP` or `UNSEEN`."""
    found = [*map(places.get, column.levels or (), repeat(UNSEEN)), GAP]
    return np.array(found, np.int32)[column.values]


def as_labels(values: Floats, are_boolean: bool = False) -> Column:
    gaps = np.isnan(values)
    if are_boolean:
        return Column(np.where(gaps, GAP, values != 0), ("false", "true"))
    distinct, codes = np.unique(values + 0.0, return_inverse=True)  # Adding 0 turns -0 into 0.
    labels = [repr(each).removesuffix(".0") for each in distinct.tolist()]
    return Column(np.where(gaps, GAP, codes), labels)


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

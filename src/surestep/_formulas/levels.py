"""Categories: counting them in chunks, putting them in order, and finding each row's."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from itertools import repeat

import numpy as np

from surestep._core import Array, Floats
from surestep._tables.columns import GAP, Column

MOST_LEVELS = 10_000
UNSEEN = -2

Counts = dict[str, float]


def count_labels(column: Column, frequency: Floats | None = None) -> Counts:
    counts = np.bincount(column.values - GAP, frequency)[1:].tolist()
    return {label: n for label, n in zip(column.levels or (), counts, strict=False) if n}


def merge_counts(first: Counts, second: Counts, most: float = np.inf) -> Counts:
    """Add to the first. Once that has over `most` labels it stops, as the rest would not matter."""
    if len(first) <= most:
        for label, count in second.items():
            first[label] = first.get(label, 0) + count
    return first


def in_order(
    labels: Collection[str], first: Sequence[str] = (), key: Callable[[str], str] | None = None
) -> tuple[str, ...]:
    """Those that come `first`, and then the others: by size if all are numbers, or else sorted."""
    others = sorted(sorted(labels), key=key) if key else sorted(labels)
    with suppress(ValueError):
        others = sorted(others, key=float)
    return tuple(dict.fromkeys([*(label for label in first if label in labels), *others]))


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

"""Which spellings are one category."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property

from surestep._tables.text import dates, numbers

TRUTHS = {"true": 1.0, "t": 1.0, "yes": 1.0, "false": 0.0, "f": 0.0, "no": 0.0}
BOOLEANS = ("false", "true")

_WHOLE = re.compile(r"(?:\+|(-))?0*(\d+)(?:[.,]00?)?")
# A spelling is more than a slip of typing if it has this many of its label's rows, and this share.
_COMMON_ROWS, _COMMON_SHARE = 3, 0.1


def spelling_key(text: str) -> str:
    """Kinds of spaces, wide letters and a final full stop make no other label, nor 07 or 7.0."""
    plain = " ".join(unicodedata.normalize("NFKC", text).split())
    if whole := _WHOLE.fullmatch(plain):
        return (whole[1] or "") + whole[2]
    return plain[:-1] if plain[-1:] == "." and plain[-2:-1].isalpha() else plain


def _caseless_key(text: str) -> str:
    return spelling_key(text).lower()


def rivals(counts: Mapping[str, int]) -> list[list[str]]:
    """The groups of labels that differ only in case and are each common."""
    groups = defaultdict[str, Counter[str]](Counter)
    for text, count in counts.items():
        groups[_caseless_key(text)][spelling_key(text)] += count
    found = []
    for key, group in groups.items():
        if len(group) > 1 and key not in BOOLEANS:
            least = max(_COMMON_ROWS, _COMMON_SHARE * group.total())
            found.append(sorted(text for text, count in group.items() if count >= least))
    return sorted(common for common in found if len(common) > 1)


def merged(counts: Mapping[str, int], keeps_case: bool) -> dict[str, str]:
    """For each spelling, its label's commonest. Numbers and truths are named as typed ones are."""
    key, names = spelling_key if keeps_case else _caseless_key, dict[str, str]()
    if all(text.lower() in BOOLEANS for text in counts):
        return {text: text.lower() for text in counts}
    by_use = sorted(counts, key=lambda text: (-counts[text], text))
    return {text: names.setdefault(key(text), _name(text)) for text in by_use}


def _name(text: str) -> str:
    return text[:-2] if re.fullmatch(r"-?\d+[.,]0", text) else unicodedata.normalize("NFC", text)


class Known:
    """A fitted model's categories. Text matches one if it can mean no other."""

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = frozenset(labels)

    def match(self, text: str) -> str:
        if text in self.labels:
            return text
        return next(filter(None, (by_key.get(key(text)) for key, by_key in self._tries)), text)

    @cached_property
    def _tries(self) -> list[tuple[Callable[[str], Hashable], dict[Hashable, str]]]:
        tries = []
        for key in (spelling_key, _caseless_key, _value):
            uses = Counter(keys := [key(label) for label in self.labels])
            pairs = zip(keys, self.labels, strict=True)
            tries.append((key, {k: label for k, label in pairs if uses[k] == 1 and k is not None}))
        return tries  # type: ignore[return-value]


def _value(text: str) -> Hashable:
    """The number, moment or truth of a label, which Parquet and CSV spell differently."""
    if found := numbers.amount(text):  # Grade `1-` is not `-1`, and a long code would round.
        is_bare = not (found.unit or found.is_odd_negative) and abs(found.value or 0) < 2**53
        return found.value if is_bare else None
    for kind, value in (("date", dates.certain_days(text)), ("clock", dates.hours(text))):
        if value is not None:
            return kind, round(value, 10)
    return TRUTHS.get(text.lower())

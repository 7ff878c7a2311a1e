"""The right side of the formula that `--target` writes."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from surestep._core import InputError, Message, Option, quoted
from surestep._formulas.expressions import spelled
from surestep._formulas.levels import MOST_LEVELS
from surestep._formulas.request import Selection
from surestep._formulas.tallies import Tally, column_of, tallies
from surestep._formulas.transforms import Values, distinct_values
from surestep._passes import Chunks
from surestep._tables import Frame, Role, Source, Use

_MOST_AUTOMATIC_LEVELS = 1_000
_ID_NAME = re.compile(r"(?i:(.*[ _.])?(id|index)|rownames?|unnamed: 0)|.*[a-z]I[Dd]")


def stated_roles(selection: Selection, source: Source) -> dict[str, Role]:
    roles: dict[str, Role] = dict.fromkeys(columns_named(selection.categorical, source), "labels")
    for name in columns_named(selection.numeric, source):
        if roles.setdefault(name, "numbers") != "numbers":
            both = Option("numeric"), " and ", Option("categorical")
            raise InputError(f"{quoted(name)} cannot be given to both ", *both)
    return roles


def candidates(
    selection: Selection, source: Source, reserved: Collection[str], aside: Collection[str]
) -> dict[Use, bool]:
    """Return the columns to consider, each with whether the user named it.

    No `reserved` column can be a feature. Those set `aside` are features only if they are named.
    """
    features, roles = columns_named(selection.features, source), stated_roles(selection, source)
    for name in set(features) & set(reserved):
        raise InputError(f"{quoted(name)} is the target or a weight, so cannot also be a feature")
    named = dict.fromkeys([*features, *roles])
    skipped = {*reserved, *columns_named(selection.exclude, source), *(set(aside) - named.keys())}
    names = named if features else dict.fromkeys([*source.names, *named])
    return {
        Use(name, roles.get(name, "any")): name in named for name in names if name not in skipped
    }


def write_terms(
    wanted: dict[Use, bool], frames: Chunks[Frame], fills: bool, table_name: str
) -> tuple[str, list[str]]:
    """Return the right side, and a note on each column that is left out of it."""
    makers = {use: column_of(use) for use in wanted}
    terms, notes = [], list[str]()
    found = tallies(frames, makers, most_labels=dict.fromkeys(wanted, MOST_LEVELS))
    for use, tally in found.items():
        problem = _problem(use, tally, fills)
        if not problem and not wanted[use] and _is_serial_number(use, tally, frames):
            problem = Message("it looks like an ID; ", Option("features"), " would keep it")
        if not problem:
            # One number beside gaps, as from a tick box, would only repeat the intercept.
            term = spelled(use._replace(role="labels") if tally.low == tally.high else use)
            terms.append(f"fill({term})" if fills and tally.gaps else term)
        elif wanted[use]:
            raise InputError(f"{table_name}, column {quoted(use.name)}: ", problem)
        else:
            notes.append(Message(f"Left out {quoted(use.name)}: ", problem, "."))
    if not terms:
        reasons = (part for note in notes[:3] for part in (" ", note))
        raise InputError(f"{table_name} has no column to predict from.", *reasons)
    return " + ".join(terms), notes


def _problem(use: Use, tally: Tally, fills: bool) -> str | None:
    count = len(tally.labels)
    if not tally.count:
        return "it has no values"
    if count > MOST_LEVELS:
        return f"it looks like an ID, with over the limit of {MOST_LEVELS:,} distinct values"
    if use.role == "any" and count > min(_MOST_AUTOMATIC_LEVELS, max(10, tally.count / 2)):
        problem = f"it looks like an ID, with {count:,} distinct values; "
        return Message(problem, Option("categorical", use.name), " would keep it")
    if (tally.low == tally.high or count == 1) and not (fills and tally.gaps):
        return "it has one value throughout"
    return None


def _is_serial_number(use: Use, tally: Tally, frames: Chunks[Frame]) -> bool:
    """Whole numbers that never repeat, under a name such as `user_id`. A sample judges many."""
    if tally.labels or not _ID_NAME.fullmatch(use.name):
        return False
    values: Values = frames.map(lambda frame: (frame.columns[use].values, None))
    sample = distinct_values(values)
    count = values.summarize(lambda each: int(np.isin(each[0], sample).sum()))
    return count == len(sample) and not (sample % 1).any()


def columns_named(texts: Sequence[str], source: Source) -> list[str]:
    """Each text is a column's name, or several with commas or plus signs between."""
    lists = ([text] if source.find(text) else re.split("[,+]", text) for text in texts)
    return [source.find(name) or source.column(name.strip()) for each in lists for name in each]

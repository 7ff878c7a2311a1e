"""Whether a column has decimal points or decimal commas. `1.234` alone could have either."""

from weakref import WeakKeyDictionary

import polars as pl

from surestep._columns.amounts import digits, parse, plain_numbers
from surestep._columns.cells import is_placeholder, is_text
from surestep._columns.dialect import DecimalMark, Habits
from surestep._columns.table import Column, Table

_GLANCE = 100
_NEARLY_ALL = 0.99
_SHOWN: WeakKeyDictionary[Table, set[DecimalMark]] = WeakKeyDictionary()


def decimal_mark(column: Column) -> DecimalMark | None:
    """The mark to read the column with, or None if the file leaves it open."""
    table = column.table
    if not is_text(column.stored.dtype):
        return "point"
    if table.dialect.decimal:
        return table.dialect.decimal
    fitting = column.survey(_marks_that_fit)
    if fitting["point"] or fitting["comma"] or not fitting["either"]:
        return "comma" if fitting["comma"] > fitting["point"] else "point"
    if shown := marks_shown(table):
        return next(iter(shown)) if len(shown) == 1 else None
    return None if _may_hold_thousands(column) else "point"


def marks_shown(table: Table) -> set[DecimalMark]:
    """The marks that the user has stated, or else that some column of numbers proves."""
    if table.dialect.decimal:
        return {table.dialect.decimal}
    if table not in _SHOWN:
        surveys = [c.survey(_marks_that_fit) for c in table.columns if is_text(c.stored.dtype)]
        rivals: dict[DecimalMark, DecimalMark] = {"point": "comma", "comma": "point"}
        _SHOWN[table] = {
            mark
            for fitting in surveys
            for mark, rival in rivals.items()
            if fitting[mark]
            and fitting[rival] + fitting["text"] <= (1 - _NEARLY_ALL) * fitting.total()
        }
    return _SHOWN[table]


def habits_of(table: Table, target: str | None = None) -> Habits:
    """What a model of this table should remember of it."""
    marks, names = marks_shown(table), () if table.has_header else tuple(table.names)
    comma = "comma" in marks
    return Habits(table.dialect.markers, comma, not comma and "point" in marks, names, target)


def depends_on_mark(cells: pl.Series) -> pl.Series:
    return parse(cells, "point") != parse(cells, "comma")


def _marks_that_fit(cells: pl.Series) -> pl.Series:
    """`point` or `comma` if only that fits; `either` or `same` if both do; `text`; or null."""
    if plain_numbers(cells) is not None:
        # The usual cases, settled without a slow pass over the whole column.
        if not cells.str.contains(".", literal=True).any():
            return _all_are("same", cells)
        if cells.head(_GLANCE).str.contains(r"\.(\d\d?|\d{4,})$").any():
            return _all_are("point", cells)
    point, comma = parse(cells, "point"), parse(cells, "comma")
    cases = {
        "text": point.is_null() & comma.is_null(),
        "point": comma.is_null(),
        "comma": point.is_null(),
        "either": point != comma,
        "same": point == comma,
    }
    fitting = pl.coalesce(pl.when(test).then(pl.lit(name)) for name, test in cases.items())
    return pl.select(pl.when(~is_placeholder(cells)).then(fitting)).to_series()


def _all_are(name: str, cells: pl.Series) -> pl.Series:
    return pl.select(pl.when(cells.is_not_null()).then(pl.lit(name))).to_series()


def _may_hold_thousands(column: Column) -> bool:
    """For a column in which every cell with a mark is like 1.234 or 1,234."""
    shapes, separator = column.survey(_shapes), column.table.separator
    fitted = column.table.dialect.fitted
    if shapes["comma"] or separator == ";" or fitted.decimal_comma:
        return True
    if fitted.decimal_point or shapes["ungrouped"]:
        return False
    # A program that writes 2 for 2.000 does not write 1.100, and 1.234 beside 980 is far off.
    is_odd = shapes["padded"] or separator not in (",", None)
    return bool(shapes["hundreds"] or (shapes["small"] and is_odd))


def _shapes(cells: pl.Series) -> pl.Series:
    shapes = {
        "comma": ",",
        "padded": r"\.\d\d0$",
        "small": r"^\d\d?$",
        "hundreds": r"^\d{3}$",
        "ungrouped": r"^\d{4,}$",
    }
    bare = digits(cells)
    cases = (pl.when(bare.str.contains(shape)).then(pl.lit(name)) for name, shape in shapes.items())
    return pl.select(pl.coalesce(cases)).to_series()

"""How one cell spells a number: its digits, its sign and its unit."""

import polars as pl

from surestep._columns.dialect import DecimalMark

CURRENCY = (
    r"[A-Z]{0,3}\p{Sc}|USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|NZD|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK"
    r"|HUF|RUB|TRY|BRL|MXN|ZAR|AED|Rs\.?|kr\.?|Fr\.|zł|Kč"
)
MEASURE = (
    r"[mk]?g|lbs?|oz|[mck]m|[ck]?m[23]|ft2?|sq ?ft|mi|ha|m?[lL]|ms|sec|min|hrs?|days?|years?|yrs?"
    r"|°[CF]?|km/h|m/s|mph|[kM]Wh?|[kMGT]B"
)
GAPS = r" '\u2019"

# A lone letter is a measure only after a space: `5m` may be millions, and `2h` a seat.
_AMOUNT = (
    rf"^(?P<lead>[-+(]?) ?(?:(?P<front>{CURRENCY}|%) ?)?(?P<inner>[-+(]?) ?"
    rf"(?P<digits>[.,]?\d(?:[\d.,{GAPS}]*\d)?\.?(?:[eE][-+]?\d+)?|-)(?P<close>\)?)"
    rf"(?: ?(?P<back>{CURRENCY}|%|{MEASURE})| (?P<letter>[mhstWV]))? ?(?P<trail>[-)]?)$"
)
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_MARKS = {"point": (".", ","), "comma": (",", ".")}  # The decimal mark, and the thousands mark.
_ALIASES = {"EUR": "€", "GBP": "£", "USD": "$", "US$": "$", "INR": "₹"}


def plain_numbers(cells: pl.Series) -> pl.Series | None:
    """The values if all are written as a program writes them, which is far quicker to read."""
    values = cells.cast(pl.Float64, strict=False)
    return values if values.count() == cells.count() else None


def parse(cells: pl.Series, mark: DecimalMark) -> pl.Series:
    """Each cell's value under this decimal mark, or null if it has none. 5% is 0.05."""
    if mark == "point" and (plain := plain_numbers(cells)) is not None:
        return plain
    decimal, thousands = _MARKS[mark]
    separators = f"[{thousands}{GAPS}]"
    groups = rf"\d{{0,2}}({separators}\d{{3}})+|\d?(,\d\d)+,\d{{3}}"  # 523,456 or 5,23,456
    digits = pl.col("digits")
    well_grouped = digits.str.contains(rf"^[1-9]({groups})([{decimal}]\d*)?$")
    bare = digits.str.replace_all(separators, "").str.replace(decimal, ".", literal=True)
    # Moving the point in the text gives 1.1% the very float that 0.011 has.
    exponent = pl.when(pl.col("unit") == "%").then(pl.lit("e-2")).otherwise(pl.lit(""))
    value = pl.when(well_grouped | ~digits.str.contains(separators)).then(
        (pl.col("sign") + bare + exponent).cast(pl.Float64, strict=False)
    )
    values = _parts(cells).select(value).to_series()
    words = cells.cast(pl.Float64, strict=False)  # Such as `inf` and `NaN`.
    return values.zip_with(words.is_finite().fill_null(True), words)


def units(cells: pl.Series) -> pl.Series:
    """Each number's unit, which is empty if it has none; null for other text."""
    if (plain := plain_numbers(cells)) is not None:
        return pl.select(pl.when(plain.is_not_null()).then(pl.lit(""))).to_series()
    return _parts(cells)["unit"]


def digits(cells: pl.Series) -> pl.Series:
    """Each number without its sign and its unit."""
    return _parts(cells)["digits"]


def lone_numbers(texts: pl.Series) -> pl.Series:
    """Values with no column to show their mark: a comma is decimal if it cannot be thousands."""
    values = parse(texts, "point")
    return values if values.count() == texts.count() else values.fill_null(parse(texts, "comma"))


def _parts(cells: pl.Series) -> pl.DataFrame:
    # NFKC makes full-width digits, no-break spaces and `m²` plain.
    text = cells.str.normalize("NFKC").str.replace_all("[\N{MINUS SIGN}\N{EN DASH}]", "-")
    text = text.str.replace_all("  +", " ")
    parts = text.set(~text.str.contains(_AMOUNT).fill_null(True), None).str.extract_groups(_AMOUNT)
    sign = pl.concat_str("lead", "inner", "close", "trail").replace_strict(_SIGNS, default=None)
    unit = pl.concat_str("front", "back", "letter", ignore_nulls=True)
    is_dash = pl.col("digits") == "-"  # A spreadsheet's accounting format writes 0 as `$ -`.
    has_two_units = pl.col("front").is_not_null() & (unit != pl.col("front"))
    is_number = sign.is_not_null() & ~has_two_units
    is_number &= ~is_dash | unit.str.contains(f"^(?:{CURRENCY})$")
    return parts.struct.unnest().select(
        sign=sign,
        digits=pl.when(is_number).then(pl.col("digits").replace("-", "0")),
        unit=pl.when(is_number).then(unit.replace(_ALIASES)),
    )

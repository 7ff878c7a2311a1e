import io
from datetime import date, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from surestep._columns.dates import holds_dates, read_dates
from surestep._core import InputError
from surestep._encoding.features import Quantity, encode

JANUARY_31 = 54 * 365 + 13 + 30  # From 1970 to 2024 there are 13 leap days.


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/1/31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/2024", "2/1/2024"],
        ["31.01.2024", "1.2.2024"],
        ["1/31/24", "2/1/24"],
        ["31 Jan 2024", "1 FEBRUARY 2024"],
        ["31-Jan-24", "01-Feb-24"],
        ["January 31, 2024", "Feb. 1, 2024"],
    ],
)
def test_spellings_of_the_same_days(column, cells):
    dates = column([*cells, ""])
    assert holds_dates(dates)
    assert_array_equal(read_dates(dates), [JANUARY_31, JANUARY_31 + 1, nan])


@pytest.mark.parametrize(
    "clock",
    ["T18:00:00Z", " 18:00", " 18:00:00.000", "T20:00:00+02:00", " 6:00 PM", " 18:00:00 UTC"],
)
def test_times_are_fractions_of_a_utc_day(column, clock):
    assert read_dates(column([f"2024-01-31{clock}"])).tolist() == [JANUARY_31 + 0.75]


def test_parquet_dates_and_zoned_times(load):
    buffer, evening = io.BytesIO(), datetime(2024, 1, 31, 13, tzinfo=ZoneInfo("America/New_York"))
    pl.DataFrame({"day": [date(2024, 1, 31)], "time": [evening]}).write_parquet(buffer)
    table = load(buffer.getvalue())
    assert [read_dates(each)[0] for each in table.columns] == [JANUARY_31, JANUARY_31 + 0.75]


def test_an_open_order_needs_the_option(column):
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(InputError, match=r"line 3.*--date-order dmy or --date-order mdy$"):
        read_dates(column(cells))
    assert read_dates(column(cells, date_order="dmy"))[1] == JANUARY_31 + 1
    assert read_dates(column(cells, date_order="mdy"))[1] == JANUARY_31 - 29


def test_a_short_year_may_come_first(column):
    with pytest.raises(InputError, match="--date-order dmy or --date-order ymd"):
        read_dates(column(["24-01-31"]))
    assert read_dates(column(["24-01-31"], date_order="ymd")).tolist() == [JANUARY_31]


@pytest.mark.parametrize("cell", ["2024-02-30", "soon", "2024-01-31 25:00"])
def test_a_bad_date_is_located(column, cell):
    with pytest.raises(InputError, match=f"line 3, column 'x': '{cell}' is not a date"):
        read_dates(column(["2024-01-31", cell]))


def test_a_spreadsheets_day_count_is_named(column):
    with pytest.raises(InputError, match=r"line 3.*'45322' may be a spreadsheet's count of days"):
        read_dates(column(["2024-01-31", "45322"]))


def test_a_dash_among_dates_is_a_gap(column):
    dates = column(["-", "-", "2024-01-31"])
    assert holds_dates(dates)
    assert_array_equal(read_dates(dates), [nan, nan, JANUARY_31])


def test_a_column_of_gaps_reads_as_gaps(column):
    assert_array_equal(read_dates(column(["", "NA"])), [nan, nan])


@pytest.mark.parametrize("cell", ["1.2.10", "2024", "May", "10-20"])
def test_other_values_are_not_dates(column, cell):
    assert not holds_dates(column([cell]))


def test_two_digit_years_run_from_1970_to_2069_and_get_a_note(column):
    table = column(
        ["1-Jan-70", "12/31/69 12:00", "1-Jan-1970", "12/31/1969"], date_order="mdy"
    ).table
    matrix, [note] = encode([Quantity("x", "date", 0, False)], table)
    assert matrix.toarray().ravel().tolist() == [0, 36_524.5, 0, -1]
    assert "2 dates with a two-digit year: read as 1970 to 2069" in note

import io
from datetime import date, datetime

import polars as pl
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from surestep._columns.dialect import Dialect, Habits
from surestep._columns.markers import blank_markers
from surestep._columns.numbers import read_numbers
from surestep._core import InputError, Ranks
from surestep._encoding.dataset import prepare
from surestep._encoding.selection import Selection
from surestep._io.shards import read_shards


def parquet(**columns):
    buffer = io.BytesIO()
    pl.DataFrame(columns).write_parquet(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("markers", "cells", "expected"),
    [
        (["?", "-999", "NaN"], ["", "NA", "n/a", "?", "-999.0", "nan", "2"], [nan] * 6 + [2]),
        (["-99.9"], ["-99,90", "1,5"], [nan, 1.5]),
        (["-99,9"], ["-99.9", "1.5"], [nan, 1.5]),
        (["-999"], ["-999,000", "1,5"], [nan, 1.5]),
        (["-999"], ["-999,000", "1.5"], [-999_000, 1.5]),
        (["9999"], ["9,999", "1.5"], [nan, 1.5]),
        (["9999"], ["9,999", "1,5"], [9.999, 1.5]),
        (["9,999"], ["9999", "1.5"], [nan, 1.5]),
        (["-9999", "?"], ["\N{MINUS SIGN}9 999", "?", "1"], [nan, nan, 1]),
    ],
)
def test_numbers_match_by_the_value_that_the_column_gives_them(column, markers, cells, expected):
    table = blank_markers(column(cells, missing=markers).table)
    assert_array_equal(read_numbers(table.column("x")), expected)


def test_a_marker_does_not_settle_an_open_decimal_mark(column):
    table = blank_markers(column(["9,999", "1"], missing=["9999"]).table)
    with pytest.raises(InputError, match="--decimal"):
        read_numbers(table.column("x"))


@pytest.mark.parametrize("marker", ["9999-12-31", "12/31/9999"])
@pytest.mark.parametrize(
    "cells",
    [
        [datetime(9999, 12, 31), datetime(2024, 1, 31)],
        [date(9999, 12, 31), date(2024, 1, 31)],
        ["31.12.9999 00:00", "31.01.2024 00:00"],
    ],
)
def test_dates_match_in_any_spelling(load, marker, cells):
    table = load(parquet(x=cells, tags=[[1], []], empty=[None, None]), missing=[marker])
    assert blank_markers(table).column("x").present.tolist() == [False, True]


@pytest.mark.parametrize("dtype", [pl.Float64, pl.Float32, pl.Int16, pl.Int128, pl.Decimal(9, 2)])
def test_typed_numbers_have_the_gaps_that_their_text_would(load, dtype):
    table = load(parquet(x=pl.Series([3, -999, None, 0]).cast(dtype)), missing=("?", "-999.0"))
    typed = blank_markers(table).column("x")
    assert_array_equal(read_numbers(typed), [3, nan, nan, 0])
    assert typed.sample.cast(float).to_list() == [3, 0]


@pytest.mark.parametrize("missing", [(), ("nan",)])
def test_a_typed_nan_is_a_gap(load, missing):
    table = blank_markers(load(parquet(x=[1.5, nan]), missing=missing))
    assert (table.column("x").present.tolist(), table.notes) == ([True, False], ())


def test_a_marker_that_matches_nothing_gets_a_note(load):
    table = load("y,x\n1,-9.0\n2,?\n", missing=["-9", "?", "NA", "-99"], fitted=Habits(["old"]))
    assert blank_markers(table).notes == ("No cell matches --missing '-99'.",)


def test_libsvm_takes_no_markers(load):
    with pytest.raises(InputError, match="--missing works only on tables"):
        load("1 1:-999\n", wanted=[], missing=["-999"])


@pytest.fixture
def shards(tmp_path):
    """One table from a Parquet file for each of these columns `x`."""

    def shards(*parts, **dialect):
        paths = [tmp_path / f"{k}.parquet" for k in range(len(parts))]
        for path, part in zip(paths, parts, strict=True):
            path.write_bytes(parquet(y=[2.5 * k for k in range(len(part))], x=part))
        return read_shards(paths, ["y"], Dialect(**dialect), Ranks())

    return shards


@pytest.mark.parametrize(
    ("width", "code"),
    [("Float32", -99.9), ("Float32", 99999999.0), ("Float16", -99.9), ("Float16", -9999.0)],
)
def test_a_marker_matches_in_floats_that_round_it(shards, width, code):
    if not hasattr(pl, width):
        pytest.skip("this Polars has no such type")
    wide = pl.Series([code, 1.5])
    table = shards(wide.cast(getattr(pl, width)), wide, missing=[str(code)])
    assert_array_equal(read_numbers(blank_markers(table).column("x")), [nan, 1.5, nan, 1.5])


@pytest.mark.parametrize(
    ("cells", "dtype"),
    [([0.1, 0.7], pl.Float32), ([date(2024, 1, 1), date(2024, 1, 2)], pl.Datetime("ns"))],
)
def test_shards_of_two_types_share_their_categories(shards, cells, dtype):
    table = shards(pl.Series(cells), pl.Series(cells).cast(dtype))
    problem = prepare(table, "y", selection=Selection(categorical=["x"]))
    assert len(problem.features[0].terms) == 1

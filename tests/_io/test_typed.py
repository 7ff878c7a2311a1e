"""`read_table` shows what each kind of column is read as."""

from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from surestep._columns.dialect import Dialect
from surestep._core import InputError
from surestep._io.typed import ColumnType, read_table


@pytest.fixture
def typed(tmp_path):
    def typed(cells, separator="\t", like=None, name="x", **dialect):
        path = tmp_path / "data.csv"
        path.write_text(
            "".join(f"{c}{separator}{'ya'[k > 0]}\n" for k, c in enumerate([name, *cells])), "utf-8"
        )
        fitted = {"fitted": like.habits} if like else {}
        return read_table(path, [name], Dialect(**dialect, **fitted), like and like.types)

    return typed


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        (["(5.00)", "(1,200.50)", "3.00"], [-5, -1200.5, 3], "as negative"),
        (["5,5-", "3"], [-5.5, 3], "as negative"),
        (
            ["$1,200.00", "-$5", "$-6", "($7)", "$ (8.00)", "$ - ", "9"],
            [1200, -5, -6, -7, -8, 0, 9],
            "in $",
        ),
        (["1.200,50 €", "EUR 3"], [1200.5, 3], "in €"),
        (["5%", "1.1 %", "(2%)", "0"], [0.05, 0.011, -0.02, 0], "5% is 0.05"),
        (["12,5%", "%3"], [0.125, 0.03], "5% is 0.05"),
        (["8 m²", "9.5m2"], [8, 9.5], "in m2"),
        (["-", "?", ".", "nan", "\N{EN DASH}", "2", "3"], [*[None] * 5, 2, 3], "as missing"),
        (["\uff11\uff12\uff0e\uff15", "3"], [12.5, 3], None),
        (["01", "12"], [1, 12], None),
        (["007.5", "012.0"], [7.5, 12], None),
        (["1.125", "1.100"], [1.125, 1.1], None),
        (["1.125", "1200"], [1.125, 1200], None),
        (["980", "1.100", "1.200.000"], [980, 1100, 1_200_000], None),
    ],
)
def test_numbers_as_people_write_them(typed, cells, values, note, repeats):
    table = typed(cells * repeats)
    assert table.frame["x"].to_list() == values * repeats
    assert note in " ".join(table.notes) if note else not table.notes


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["980", "1.100"], "\t"),
        (["12", "1.234"], "|"),
        (["980", "1.234"], ","),
        (["$9", "$1.200"], ","),
    ],
)
def test_points_among_whole_numbers_may_be_thousands(typed, cells, separator):
    with pytest.raises(InputError, match=r"line 3.*could hold decimals or thousands.*--decimal"):
        typed(cells, separator)
    by_comma, by_point = (
        typed(cells, separator, decimal=m).frame["x"][1] for m in ("comma", "point")
    )
    assert by_comma == pytest.approx(1000 * by_point) == int(cells[1].strip("$").replace(".", ""))


def test_decimals_without_their_last_zeros_are_not_in_doubt(typed):
    assert typed(["2", "1.125"], ",").frame["x"].to_list() == [2, 1.125]


def test_the_fitted_files_decimal_point_settles_the_next(typed):
    assert typed(["980", "1.100"], like=typed(["0.5", "980"])).frame["x"].to_list() == [980, 1.1]
    with pytest.raises(InputError, match="--decimal"):
        typed(["980", "1.100"], like=typed(["5", "980"]))


def test_two_currencies_are_refused_in_one_file_or_in_two(typed):
    with pytest.raises(InputError, match=r"line 3.*'€6' has another unit.*other cells are in \$"):
        typed(["$5", "€6", "$7"])
    with pytest.raises(InputError, match=r"line 2.*'€6' has another unit.*fitted to \$"):
        typed(["€6"], like=typed(["$5"]))
    assert typed(["6"], like=typed(["$5"])).frame["x"].to_list() == [6]


def test_a_number_with_no_sign_among_percentages_takes_the_option(typed):
    with pytest.raises(InputError, match=r"line 3.*'7' has no %.*--percent"):
        typed(["5%", "7"])
    assert typed(["5%", "7"], percent="points").frame["x"].to_list() == [0.05, 0.07]
    assert typed(["5%", "7"], percent="fractions").frame["x"].to_list() == [0.05, 7]


def test_percentages_keep_their_scale_from_one_file_to_the_next(typed):
    signs, fractions, points = typed(["5%", "9%"]), typed(["0.05", "0.09"]), typed(["5", "9"])
    assert typed(["0.07"], like=signs).frame["x"][0] == typed(["7%"], like=fractions).frame["x"][0]
    for cells, like, value in [(["7"], signs, 0.07), (["7%"], points, 7)]:
        with pytest.raises(InputError, match=r"line 2.*--percent"):
            typed(cells, like=like)
        assert typed(cells, like=like, percent="points").frame["x"][0] == pytest.approx(value)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("x", ["02134", "10001"]),
        ("x", ["02134-1234", "10001", "10002"]),
        ("state_code", ["01", "12"]),
        ("x", ["+", "-"]),
        ("x", ["5%", "9%", "high", "none"]),
    ],
)
def test_codes_and_labels_are_categories(typed, name, cells):
    column = typed(cells, name=name).frame[name]
    assert (column.dtype, column.to_list()) == (pl.Enum, cells)


@pytest.mark.parametrize("spelling", ["New\u00a0York", "New  York", "New York.", "\uff2eew York"])
def test_slips_of_typing_make_no_new_category(typed, spelling):
    table = typed(["New York", "Bern", "New York", spelling])
    assert table.frame["x"].to_list() == ["New York", "Bern", "New York", "New York"]
    assert "count as one" in table.notes[0]


def test_frames_in_memory_are_read_as_files_are():
    columns = {
        "x": [1.5, np.nan],
        "price": ["$5", None],
        "day": [date(2024, 1, 31), None],
        "town": ["Bern", "BERN "],
        "tags": [[1], []],
    }
    in_pandas = pd.DataFrame(columns).assign(
        size=pd.Categorical([20, None]), count=pd.array([1, None], dtype="Int64")
    )
    in_polars = pl.DataFrame(columns).with_columns(
        size=pl.Series(["20", None], dtype=pl.Enum(["1", "20"])), count=pl.Series([1, None])
    )
    for frame in (in_pandas, in_polars, in_polars.lazy()):
        table = read_table(frame)
        assert table.frame.rows() == [
            (1.5, 5, datetime(2024, 1, 31, tzinfo=UTC), "BERN", "20", 1),
            (None, None, None, "BERN", None, None),
        ]
        assert table.notes[0] == "Left out 'tags': its type is List."
        stated = read_table(frame, ["SIZE"], types={"SIZE": ColumnType("number")})
        assert stated.frame["SIZE"].to_list() == [20, None]


def test_pandas_times_and_mixed_objects():
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2024-01-01T05:30+05:30"] * 2),
            "month": pd.PeriodIndex(["2024-01"] * 2, freq="M"),
            7: pd.Series([1, 2.5], dtype=object),
            "mixed": [1.5, "?"],
        }
    )
    start = datetime(2024, 1, 1, tzinfo=UTC)
    assert read_table(frame).frame.rows() == [(start, start, 1, 1.5), (start, start, 2.5, None)]
    with pytest.raises(TypeError, match="not ndarray"):
        read_table(np.eye(2))

"""What cells of text mean."""

import pytest

from surestep._core import InputError, Option
from surestep._tables import Habits

JANUARY_31 = 54 * 365 + 13 + 30  # From 1970 to 2024 there are 13 leap days.


@pytest.mark.parametrize(
    "cells",
    [
        ["1234.5", "-0.25", "7"],
        ["1.2345E3", "-.25", "+7."],
        ["1,234.5", "\N{MINUS SIGN}0.25", "7"],
        ["1'234.5", "-0.25", "7"],
        ["1234,5", "-0,25", "7"],
        ["1.234,5", "-0,250", "7"],
        ["1\N{NO-BREAK SPACE}234,5", "-2,5e-1", "7"],
    ],
)
def test_spellings_of_the_same_numbers(column, cells):
    assert column(cells)["x"] == [1234.5, -0.25, 7]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("y,x\n1,1.234\n", 1.234),
        ("y;x\n0.5;1.234\n", 1.234),
        ("y;x\n0,5;1.234\n", 1234),
        ("y\tx\n0,5\t1.234\n", 1234),
        ("y;x\n0,5;1,234\n", 1.234),
        ('y,x\n0.5,"1,234"\n', 1234),
    ],
)
def test_other_columns_settle_an_ambiguous_one(read, content, expected):
    assert read(content, ["x"])["x"] == [expected]


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_ambiguity_with_no_evidence_needs_the_option(column, cell, point, comma):
    with pytest.raises(InputError, match=r"line 3.*decimal='point' or decimal='comma'"):
        column(["5", cell], ";")
    assert column([cell], ";", decimal="point")["x"] == [point]
    assert column([cell], ";", decimal="comma")["x"] == [comma]


@pytest.mark.parametrize(
    "cell", ["about 3", "#DIV/0!", "3,5", "1 2", "12,34.5", "(3", "-3-", "$5 €"]
)
def test_text_among_numbers_is_located(column, cell):
    with pytest.raises(InputError, match=r"line 4, column 'x': .* is not a number"):
        column(["1.5", "2.5", cell, "4.5"])


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
def test_infinity_is_refused(column, cell):
    with pytest.raises(InputError, match=f"line 3, column 'x': '{cell}' is not a finite number"):
        column(["1", cell])


def test_a_mostly_absent_number_is_still_a_number(column):
    assert column(["?"] * 20 + ["1", "2", "3"]).kinds == {"x": "number"}
    assert column(["a", "b", "c", "1"]).kinds == {"x": "category"}
    with pytest.raises(InputError, match="'unknown' is not a number"):
        column(["1", "2", "3"] + ["unknown"] * 20)


def test_indian_grouping(column):
    assert column(["5,23,456", "1,00,00,000.5", "23,456"])["x"] == [523_456, 10_000_000.5, 23_456]


@pytest.mark.parametrize("form", ["${}k", "{} bags", "{}.5m", "{},5 Stück"])
@pytest.mark.parametrize("count", [2, 12])
def test_amounts_in_an_unknown_unit_are_refused(column, form, count):
    cells = [form.format(k) for k in range(count)]
    with pytest.raises(InputError, match=r"line 2.*with a unit"):
        column(cells)
    assert column(cells, role="labels")["x"] == cells


@pytest.mark.parametrize("form", ["Zone {}", "SKU {}", "Q{}", "{}th", "{}-20 years", "{} to 3"])
def test_labels_with_numbers_in_them_are_not_amounts(column, form):
    assert column(cells := [form.format(k) for k in range(4, 9)])["x"] == cells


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
        (["007.5", "012.0"], [7.5, 12], None),
        (["1.125", "1.100"], [1.125, 1.1], None),
        (["1.125", "1200"], [1.125, 1200], None),
        (["980", "1.100", "1.200.000"], [980, 1100, 1_200_000], None),
    ],
)
def test_numbers_as_people_write_them(column, cells, values, note, repeats):
    table = column(cells * repeats)
    assert table["x"] == values * repeats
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
def test_points_among_whole_numbers_may_be_thousands(column, cells, separator):
    with pytest.raises(InputError, match=r"line 3.*could hold decimals or thousands.*decimal="):
        column(cells, separator)
    by_comma, by_point = (column(cells, separator, decimal=m)["x"][1] for m in ("comma", "point"))
    assert by_comma == pytest.approx(1000 * by_point) == int(cells[1].strip("$").replace(".", ""))


def test_decimals_without_their_last_zeros_are_not_in_doubt(column):
    assert column(["2", "1.125"], ",")["x"] == [2, 1.125]


def test_the_fitted_files_decimal_point_settles_the_next(column):
    assert column(["980", "1.100"], like=column(["0.5", "980"]))["x"] == [980, 1.1]
    with pytest.raises(InputError, match="decimal="):
        column(["980", "1.100"], like=column(["5", "980"]))


def test_two_currencies_are_refused_in_one_file_or_in_two(column):
    with pytest.raises(InputError, match=r"line 3.*'€6' has another unit.*other cells are in \$"):
        column(["$5", "€6", "$7"])
    with pytest.raises(InputError, match=r"line 2.*'€6' has another unit.*fitted to \$"):
        column(["€6"], like=column(["$5"]))
    assert column(["6"], like=column(["$5"]))["x"] == [6]


def test_a_number_with_no_sign_among_percentages_takes_the_option(column):
    with pytest.raises(InputError, match=r"line 3.*'7' has no %.*percent="):
        column(["5%", "7"])
    assert column(["5%", "7"], percent="points")["x"] == [0.05, 0.07]
    assert column(["5%", "7"], percent="fractions")["x"] == [0.05, 7]


def test_percentages_keep_their_scale_from_one_file_to_the_next(column):
    signs, fractions, points = column(["5%", "9%"]), column(["0.05", "0.09"]), column(["5", "9"])
    assert column(["0.07"], like=signs)["x"][0] == column(["7%"], like=fractions)["x"][0]
    for cells, like, value in [(["7"], signs, 0.07), (["7%"], points, 7)]:
        with pytest.raises(InputError, match=r"line 2.*percent="):
            column(cells, like=like)
        assert column(cells, like=like, percent="points")["x"][0] == pytest.approx(value)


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
def test_codes_and_labels_are_categories(column, name, cells):
    assert column(cells, name=name)[name] == cells


@pytest.mark.parametrize("spelling", ["New\u00a0York", "New  York", "New York.", "\uff2eew York"])
def test_slips_of_typing_make_no_new_category(column, spelling):
    table = column(["New York", "Bern", "New York", spelling])
    assert table["x"] == ["New York", "Bern", "New York", "New York"]
    assert "count as one" in table.notes[0]


def test_labels_that_differ_in_case_and_are_each_common_are_asked_about(column):
    cells = ["AA", "Aa", "aa"] * 5 + ["aa"]
    with pytest.raises(InputError, match=r"line 3.*'Aa' differs from 'AA' only in case") as caught:
        column(cells)
    assert caught.value.option == Option("letter_case", "keep")
    assert column(cells, letter_case="keep")["x"] == cells
    assert column(cells, letter_case="merge")["x"] == ["aa"] * 16
    assert column(["Bern"] * 40 + ["BERN"] * 3)["x"] == ["Bern"] * 43


@pytest.mark.parametrize("cells", [["True", "False"], ["TRUE", "false"]])
def test_truths_are_booleans(column, cells):
    table = column([*cells, ""])
    assert (table.kinds, table["x"]) == ({"x": "boolean"}, [1, 0, None])
    assert column(cells, role="labels")["x"] == ["true", "false"]
    assert column(["yes", "0", "F"], like=table)["x"] == [1, 0, 0]
    with pytest.raises(InputError, match="'2' is not true or false"):
        column(["2"], like=table)


def test_long_codes_stay_distinct_and_whole_numbers_have_one_label(column):
    cells = [str(2**63 + k) for k in range(3)]
    assert column(cells, role="labels")["x"] == cells
    assert column(["7.0", "7.0", "07", "3.1", "3.10"], role="labels")["x"] == [
        *"777",
        "3.1",
        "3.10",
    ]
    assert column(["07", "NA", "7.0"], role="text")["x"] == ["07", "NA", "7.0"]


def test_placeholders_are_gaps_in_a_target_unless_a_dash_is_a_class(column):
    assert column(["a", "?", "b", "-"], target="x")["x"] == ["a", None, "b", None]
    assert column(["+", "?", "-"], target="x")["x"] == ["+", None, "-"]
    assert column(["a", "?", "b", "-"])["x"] == ["a", "?", "b", "-"]


@pytest.mark.parametrize(
    ("known", "cell", "label"),
    [
        (["Bern", "Zug"], "BERN ", "Bern"),
        (["AA", "Aa"], "Aa", "Aa"),
        (["AA", "Aa"], "aa", "aa"),
        (["02134", "10001"], "2134", "02134"),
        (["1.50", "2"], "1.5", "1.50"),
        (["3.1", "3.10"], "3.100", "3.100"),
        (["09:30:00"], "9:30", "09:30:00"),
        (["2024-01-31"], "31 Jan 2024", "2024-01-31"),
        (["true", "false"], "yes", "true"),
        (["-1", "1"], "1-", "1-"),
    ],
)
def test_new_text_matches_a_fitted_category_if_it_can_mean_no_other(column, known, cell, label):
    fitted = column(known, role="labels", letter_case="keep")
    assert column([cell], like=fitted)["x"] == [label]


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
        ["31JAN2024", "01feb2024:00:00:00"],
        ["31-Jan-24", "01-Feb-24"],
        ["January 31, 2024", "Feb. 1, 2024"],
    ],
)
def test_spellings_of_the_same_days(column, cells):
    table = column([*cells, ""], last_year=2030)
    assert (table.kinds, table["x"]) == ({"x": "date"}, [JANUARY_31, JANUARY_31 + 1, None])


@pytest.mark.parametrize(
    "clock",
    ["T18:00:00Z", " 18:00", " 18:00:00.000", "T20:00:00+02:00", " 6:00 PM", " 18:00:00 UTC"],
)
def test_times_are_fractions_of_a_utc_day(column, clock):
    assert column([f"2024-01-31{clock}"])["x"] == [JANUARY_31 + 0.75]


def test_an_open_order_needs_the_option(column):
    cells = ["01/01/2024", "01/02/2024"]
    with pytest.raises(InputError, match=r"line 3.*date_order='dmy' or date_order='mdy'$"):
        column(cells)
    assert column(cells, date_order="dmy")["x"][1] == JANUARY_31 + 1
    assert column(cells, date_order="mdy")["x"][1] == JANUARY_31 - 29


def test_a_short_year_may_come_first(column):
    with pytest.raises(InputError, match="date_order='dmy' or date_order='ymd'"):
        column(["24-01-31"])
    assert column(["24-01-31"], date_order="ymd", last_year=2024)["x"] == [JANUARY_31]


def test_a_two_digit_year_is_asked_about_and_the_answer_remembered(column):
    cells = ["1-Jan-1970", "1-Jan-70", "12/31/69 12:00"]
    with pytest.raises(InputError, match=r"line 3.*two-digit year.*last_year=2"):
        column(cells)
    assert column(cells, last_year=2069)["x"] == [0, 0, 36_524.5]
    assert column(cells, like=column(cells, last_year=2000))["x"] == [0, 0, -0.5]


@pytest.mark.parametrize("cell", ["2024-02-30", "soon", "2024-01-31 25:00"])
def test_a_bad_date_is_located(column, cell):
    with pytest.raises(InputError, match=f"line 3, column 'x': '{cell}' is not a date"):
        column(["2024-01-31", cell])


def test_a_spreadsheets_day_count_is_named(column):
    with pytest.raises(InputError, match=r"line 3.*'45322' may be a spreadsheet's count of days"):
        column(["2024-01-31", "45322"])


def test_a_dash_among_dates_is_a_gap(column):
    assert (dated := column(["-", "-", "2024-01-31"]))["x"] == [None, None, JANUARY_31]
    assert column(["", "NA"], like=dated)["x"] == [None, None]


@pytest.mark.parametrize("cell", ["1.2.10", "2024", "May", "10-20"])
def test_other_values_are_not_dates(column, cell):
    assert column([cell]).kinds != {"x": "date"}


@pytest.mark.parametrize(
    ("markers", "cells", "expected"),
    [
        (["?", "-999", "NaN"], ["", "NA", "n/a", "?", "-999.0", "nan", "2"], [None] * 6 + [2]),
        (["-99.9"], ["-99,90", "1,5"], [None, 1.5]),
        (["-99,9"], ["-99.9", "1.5"], [None, 1.5]),
        (["-999"], ["-999,000", "1,5"], [None, 1.5]),
        (["-999"], ["-999,000", "1.5"], [-999_000, 1.5]),
        (["9999"], ["9,999", "1.5"], [None, 1.5]),
        (["9999"], ["9,999", "1,5"], [9.999, 1.5]),
        (["9,999"], ["9999", "1.5"], [None, 1.5]),
        (["-9999", "?"], ["\N{MINUS SIGN}9 999", "?", "1"], [None, None, 1]),
    ],
)
def test_markers_match_by_the_value_that_the_column_gives_them(column, markers, cells, expected):
    assert column(cells, missing=markers)["x"] == expected


def test_a_marker_does_not_settle_an_open_decimal_mark(column):
    with pytest.raises(InputError, match="decimal="):
        column(["9,999", "1"], missing=["9999"])


@pytest.mark.parametrize("marker", ["9999-12-31", "12/31/9999"])
def test_a_marker_that_is_a_date_matches_in_any_spelling(column, marker):
    table = column(["31.12.9999 00:00", "31.01.2024 00:00"], missing=[marker])
    assert table["x"] == [None, JANUARY_31]


def test_a_marker_that_matches_nothing_gets_a_note(read):
    table = read("y,x\n1,-9.0\n2,?\n", missing=["-9", "?", "NA", "-99"], habits=Habits(["old"]))
    assert table.notes == ["No cell that is used matches '-99' in missing=."]


def test_libsvm_takes_no_markers(read):
    with pytest.raises(InputError, match="works only on tables"):
        read("1 1:-999\n", missing=["-999"])


def test_an_option_outside_its_choices_is_refused(column):
    with pytest.raises(InputError, match="decimal=',' is none of 'point', 'comma'"):
        column(["1"], decimal=",")

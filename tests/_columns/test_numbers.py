import io

import polars as pl
import pytest

from surestep._columns.numbers import holds_numbers, read_numbers, refuse_units
from surestep._core import InputError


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
    assert read_numbers(column(cells)).tolist() == [1234.5, -0.25, 7]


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
def test_other_columns_settle_an_ambiguous_one(load, content, expected):
    assert read_numbers(load(content).column("x")).tolist() == [expected]


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_ambiguity_with_no_evidence_needs_the_option(column, cell, point, comma):
    with pytest.raises(InputError, match=r"line 3.*--decimal point or --decimal comma"):
        read_numbers(column(["5", cell], ";"))
    assert read_numbers(column([cell], ";", decimal="point")).tolist() == [point]
    assert read_numbers(column([cell], ";", decimal="comma")).tolist() == [comma]


def test_typed_numbers_ignore_the_decimal_option_and_stay_exact(load):
    buffer, values = io.BytesIO(), [1.234, 0.1 + 0.2, 1e-300]
    pl.DataFrame({"x": values}).write_parquet(buffer)
    assert read_numbers(load(buffer.getvalue(), decimal="comma").column("x")).tolist() == values


@pytest.mark.parametrize(
    "cell", ["about 3", "#DIV/0!", "3,5", "1 2", "12,34.5", "(3", "-3-", "$5 €"]
)
def test_text_among_numbers_is_located(column, cell):
    numbers = column(["1.5", "2.5", cell, "4.5"])
    assert holds_numbers(numbers)
    with pytest.raises(InputError, match=r"line 4, column 'x': .* is not a number"):
        read_numbers(numbers)


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e999"])
def test_infinity_is_refused(column, cell):
    with pytest.raises(InputError, match=f"line 3, column 'x': '{cell}' is not a finite number"):
        read_numbers(column(["1", cell]))


def test_a_mostly_absent_number_is_still_a_number(column):
    assert holds_numbers(column(["?"] * 20 + ["1", "2", "3"]))
    assert not holds_numbers(column(["a", "b", "c", "1"]))


def test_indian_grouping(column):
    cells = column(["5,23,456", "1,00,00,000.5", "23,456"])
    assert holds_numbers(cells)
    assert read_numbers(cells).tolist() == [523_456, 10_000_000.5, 23_456]


@pytest.mark.parametrize(
    "form",
    ["${}", "{}.5 kg", "{}%", "{},50 €", "{} m2", "{} m²", "US${}", "USD {}", "(${},000)", "${}k"],
)
@pytest.mark.parametrize("count", [2, 12])
def test_amounts_with_units_are_refused(column, form, count):
    with pytest.raises(InputError, match=r"line 2.*with a unit"):
        refuse_units(column([form.format(i) for i in range(count)]))


@pytest.mark.parametrize("form", ["Zone {}", "SKU {}", "Q{}", "{}th", "{}-20 years", "{} to 3"])
def test_labels_with_numbers_in_them_are_not_amounts(column, form):
    assert refuse_units(column([form.format(i) for i in range(4, 9)])) is None

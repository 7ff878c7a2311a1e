import pytest

from surestep._columns.dialect import Habits
from surestep._core import InputError


def rows(table):
    return list(zip(*(column.cells for column in table.columns), strict=True))


def test_dashes_under_the_columns_of_numbers_are_units(load):
    assert rows(load("town,x,y\n,-,-\nBern,1,2\n")) == [("Bern", "1", "2")]


def test_short_rows_have_left_off_empty_cells(load):
    table = load("y,x,z\n1,2\n3,4,5\n6")
    assert rows(table) == [("1", "2", None), ("3", "4", "5"), ("6", None, None)]
    assert table.notes == ("Filled 2 short rows with empty cells, first in line 2.",)


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("y\n1\n\n\n2\n", ["1", None, None, "2"]),
        ("y\n\n1\n2\n\n\n", [None, "1", "2"]),
        ("y\n1\n" + "\n" * 500 + "2\n" + "\n" * 500, ["1", *[None] * 500, "2"]),
        ("y\n1\n2\n\nSource: survey\n", ["1", "2"]),
        ("y\r\r\n1\r\r\n2\r\r\n3\r\r\n", ["1", "2", "3"]),
    ],
    ids=["between", "first", "long runs", "footer", "double-spaced"],
)
def test_in_one_column_an_empty_line_before_a_value_is_a_gap(load, content, values):
    table = load(content)
    assert table.column("y").cells.to_list() == values
    assert any("between values as missing" in note for note in table.notes) == (None in values)


@pytest.mark.parametrize(
    "last", ["Zug", "New York,,", "Bern,-,", "Total,7,", "# 5 Main Street,7,8", "Notes Inc,7,8"]
)
def test_a_last_row_with_little_in_it_is_still_data(load, last):
    assert len(load(f"town,x,y\nBern,1,2\nChur,3,5\n{last}\n")) == 3


@pytest.mark.parametrize("first", ["Bern,-,?", "Bern,big,4", "Bern,#DIV/0!,#REF!"])
def test_a_first_row_with_gaps_or_slips_is_not_units(load, first):
    assert len(load(f"town,x,y\n{first}\nChur,3,5\nZug,4,9\n")) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("town,y\nBern,1\nZug,5\nSource: survey, 2024\n", "line 4: this could be data or a remark"),
        ("x,y\n1000 EUR,1000 t\n1,2\n5,7\n", "line 2: this could be data or a row of units"),
        ("x,y\n-,-\n1,2\n5,7\n", "line 2: this could be data or a row of units"),
        ("x,y\nbags,crates\n1,2\n5,7\n", "line 2: this could be data or a row of units"),
    ],
)
def test_a_row_that_could_be_either_takes_the_option(load, content, message):
    with pytest.raises(InputError, match=f"{message}; pass --doubtful-rows"):
        load(content)
    assert [len(load(content, doubtful_rows=choice)) for choice in ("skip", "keep")] == [2, 3]


@pytest.mark.parametrize("count", [98, 99, 100, 101, 199, 200, 250])
def test_a_footer_is_found_wherever_a_chunk_ends(load, count):
    table = load("x,y\n" + "1,2\n" * count + "\nSource: survey\nAll figures, rounded, in CHF\n")
    assert len(table) == count
    assert table.notes[0] == "Skipped 2 lines below the table, from 'Source: survey'."


def test_row_names_that_look_like_decimal_commas_take_the_option(load):
    assert rows(load("y,x\n1,5,6\n2,7,5\n", row_names=True)) == [("1", "5", "6"), ("2", "7", "5")]


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_a_file_with_no_header(load, separator):
    content = "1,2.5,3\n4,5.5,6\n".replace(",", separator)
    with pytest.raises(InputError, match=r"line 1: this looks like data.*--names.*--no-header"):
        load(content)
    assert load(content, names=["a", "y", "b"]).column("y").cells.to_list() == ["2.5", "5.5"]
    assert load(content, header=False).column("column_3").cells.to_list() == ["3", "6"]
    assert load(content, wanted=["column_1"]).column("column_1").cells.to_list() == ["1", "4"]


def test_the_next_file_with_no_header_may_lack_only_the_target(load):
    options = {"wanted": ["a", "b"], "fitted": Habits(names=["y", "a", "b"], target="y")}
    for content in ("1,2,3\n", "2,3\n", "b,a\n3,2\n"):
        table = load(content, **options)
        assert [table.column(name).cells[0] for name in "ab"] == ["2", "3"]
    with pytest.raises(InputError, match="4 columns with no header, but the model was fitted to 3"):
        load("0,1,2,3\n", **options)


def test_a_header_is_not_read_as_data_on_request(load):
    with pytest.raises(InputError, match="line 1: this looks like a header"):
        load("x,y\n1,2\n3,4\n", header=False)

import io
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from surestep._core import InputError

FIXTURES = Path(__file__).parent / "fixtures"


def xlsx(change=lambda book: None, **sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book)
    book.save(content)
    return content.getvalue()


def edited(content, member, edit):
    packed = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(packed, "w", 8) as new:
        for name in old.namelist():
            new.writestr(name, edit(old.read(name)) if name == member else old.read(name))
    return packed.getvalue()


@pytest.mark.parametrize("name", ["rents.xls", "rents.ods"])
def test_older_and_open_formats(read, name):
    """Each has a title, and cells formatted as dates and as percentages."""
    assert read(FIXTURES / name, ["listed", "rate", "town"]).values == {
        "listed": [19_724, 19_786],
        "rate": [0.05, 1.234],
        "town": ["Zürich", "Bern"],
    }


def test_names_may_be_padded_with_nul(read):
    content = (FIXTURES / "rents.xls").read_bytes().replace(b"listed", b"day\0\0\0")
    assert read(content, ["day"])["day"] == [19_724, 19_786]


def test_what_surrounds_the_table_is_skipped_and_rows_keep_their_numbers(read):
    rows = [[], ["Rents"], [], ["x", "y"], ["m2", "CHF"], [1, 2], [], [3, 5, None, "ask Jo"]]
    rows += [["Total", 7], ["Source: survey"]]
    table = read(xlsx(data=[[None, *row] for row in rows]))
    assert (table.lines, table.values) == ([6, 8], {"x": [1, 3], "y": [2, 5]})


@pytest.mark.parametrize("decimal", [None, "comma"])
@pytest.mark.parametrize(("text", "value"), [("n/a", None), ("-", None), ("2,5", 2.5)])
def test_numbers_are_exact_whatever_text_is_among_them(read, decimal, text, value):
    numbers = [1.234, 980, -1e20, 1e-12, 0.123456789012345]
    content = xlsx(data=[["x"], *([cell] for cell in [text, *numbers])])
    assert read(content, ["x"], decimal=decimal)["x"] == [value, *numbers]


def test_a_cells_number_says_nothing_of_the_mark_in_text(read):
    with pytest.raises(InputError, match=r"row 2, column 'x'.*decimal="):
        read(xlsx(data=[["y", "x"], [0.5, "1,234"]]))


@pytest.mark.parametrize("change", [id, lambda book: setattr(book, "epoch", CALENDAR_MAC_1904)])
def test_cells_are_what_they_say(read, change):
    rows = [["y", 2024, "at", "wait", "flag"]]
    rows += [[date(1970, 1, 2), "02134", time(9, 30), timedelta(hours=5), True]]
    rows += [[datetime(1970, 2, 1, 12), "10001", time(0), timedelta(hours=45), False]]
    table = read(xlsx(change, data=rows))
    assert list(table.kinds.values()) == ["date", "category", "duration", "duration", "boolean"]
    assert table.values == {
        "y": [1, 31.5],
        "2024": ["02134", "10001"],
        "at": [9.5, 0],
        "wait": [5, 45],
        "flag": [1, 0],
    }


@pytest.mark.parametrize("epoch", [openpyxl.Workbook().epoch, CALENDAR_MAC_1904])
def test_a_clock_past_midnight_is_a_duration(read, epoch):
    def as_clocks(book):
        book.epoch = epoch
        for [cell] in book["data"]["A2:A4"]:
            cell.number_format = "h:mm"

    assert read(xlsx(as_clocks, data=[["y"], [1.5], [0.5], [1]]))["y"] == [36, 12, 24]


def test_a_truth_among_numbers_is_located(read):
    with pytest.raises(InputError, match="row 3, column 'y': 'true' is not a number"):
        read(xlsx(data=[["y"], [2], [True], [3]]))


def test_digits_stored_as_text_are_codes_only_beside_true_numbers(read):
    assert read(xlsx(data=[["y", "x"], [1.5, "2"]])).values == {"y": [1.5], "x": ["2"]}
    assert read(xlsx(data=[["y", "x"], ["1.5", "2"]])).values == {"y": [1.5], "x": [2]}


def test_a_formula_that_was_never_computed_is_no_gap(read):
    content = xlsx(data=[[None, "x", "y"], [None, 1, 2], [None, 2, "=B3*2"]])
    with pytest.raises(InputError, match="cell C3: its formula was never computed"):
        read(content)
    assert read(content, ["x"])["x"] == [1, 2]
    for empty in (b"<v></v>", b"<v/>", b"<v />"):
        content = edited(
            content, "xl/worksheets/sheet1.xml", lambda x, e=empty: x.replace(e, b"<v>4</v>")
        )
    assert read(content)["y"] == [2, 4]


def test_the_sheet_is_the_one_with_the_columns_or_the_one_named(read):
    sheets = {"Notes": [["About"]], "Empty": [], "Old": [["y"], [1]]}
    assert read(xlsx(**sheets)).notes == ["Read the sheet 'Old'."]
    both = xlsx(**sheets, New=[["y"], [2]])
    with pytest.raises(InputError, match="pass sheet=, one of 'Old', 'New'"):
        read(both)
    assert [read(both, sheet=name)["y"] for name in ("new", "3")] == [[2], [1]]
    with pytest.raises(InputError, match="no sheet 'Next'; it has 'Notes'"):
        read(both, sheet="Next")
    hidden = xlsx(
        lambda book: setattr(book["Old"], "sheet_state", "hidden"), **sheets, New=[["y"], [2]]
    )
    assert read(hidden)["y"] == [2]
    with pytest.raises(InputError, match="is not a workbook"):
        read("y\n1\n", sheet="New")


def test_several_workbooks_are_one_table_though_one_has_a_dash(read, save):
    paths = [save(xlsx(data=[["y"], [a], [b]])) for a, b in ([1.125, 980], ["-", 2])]
    assert read(paths)["y"] == [1.125, 980, None, 2]


def test_a_workbook_past_a_limit_is_refused_before_it_is_opened(read):
    far = xlsx(lambda book: book["data"].cell(1_000_000, 49, "x"), data=[["y"], [1]])
    with pytest.raises(InputError, match="row 1,000,000 and column 49, and the limit is 5,000,000"):
        read(far)
    rows = (
        b'<table:table-row table:number-rows-repeated="999000">'
        b"<table:table-cell/></table:table-row>"
        b'<table:table-row><table:table-cell table:number-columns-repeated="48"/>'
        b'<table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    )
    end, content = b"</table:table>", (FIXTURES / "rents.ods").read_bytes()
    with pytest.raises(InputError, match="and column 49, and the limit"):
        read(edited(content, "content.xml", lambda xml: xml.replace(end, rows + end)))
    bomb = edited(
        xlsx(data=[["y"], [1]]), "xl/worksheets/sheet1.xml", lambda x: x + b" " * 51_000_000
    )
    with pytest.raises(InputError, match=r"unpacks to 51 MB, and the limit .* is 50 MB"):
        read(bomb)


def test_a_stray_cell_within_the_limit_is_in_no_row(read):
    far = xlsx(lambda book: book["data"].cell(5000, 9, "note"), data=[["y"], [1], [2]])
    assert read(far)["y"] == [1, 2]


def test_damaged_and_empty_workbooks(read):
    whole = xlsx(data=[["y"], [1]])
    for content in (
        whole[:-50],
        whole[:200] + bytes(2000) + whole[2200:],
        (FIXTURES / "rents.xls").read_bytes()[:900],
    ):
        with pytest.raises(InputError, match="is damaged, or is a workbook with a password"):
            read(content)
    with pytest.raises(InputError, match="is empty"):
        read(xlsx(data=[]))

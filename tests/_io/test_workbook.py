import io
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from surestep._columns.dates import read_dates
from surestep._columns.dialect import Dialect
from surestep._columns.numbers import read_numbers
from surestep._core import InputError, Ranks
from surestep._io import workbook
from surestep._io.shards import read_shards
from surestep._io.typed import read_table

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


@pytest.mark.parametrize("name", ["rents.xls", "rents.ods"])
def test_older_and_open_formats(name):
    """Each has a title, and cells formatted as dates and as percentages."""
    frame = read_table(FIXTURES / name, ["listed", "rate", "town"]).frame
    assert [(day.date(), *rest) for day, *rest in frame.rows()] == [
        (date(2024, 1, 2), 0.05, "Zürich"),
        (date(2024, 3, 4), 1.234, "Bern"),
    ]


def test_what_surrounds_the_table_is_skipped_and_rows_keep_their_numbers(load):
    rows = [[], ["Rents"], [], ["x", "y"], ["m2", "CHF"], [1, 2], [], [3, 5, None, "ask Jo"]]
    rows += [["Total", 7], ["Source: survey"]]
    table = load(xlsx(data=[[None, *row] for row in rows]))
    assert table.positions.tolist() == [6, 8]
    assert read_numbers(table.column("x")).tolist() == [1, 3]


@pytest.mark.parametrize("decimal", [None, "comma"])
@pytest.mark.parametrize(("text", "value"), [("n/a", None), ("-", None), ("2,5", 2.5)])
def test_numbers_are_exact_whatever_text_is_among_them(tmp_path, decimal, text, value):
    numbers = [1.234, 980, 1e-12, 0.123456789012345, -1e20]
    (path := tmp_path / "a").write_bytes(xlsx(data=[["x"], *([cell] for cell in [text, *numbers])]))
    table = read_table(path, ["x"], Dialect(decimal=decimal))
    assert table.frame["x"].to_list() == [value, *numbers]


def test_a_cells_number_says_nothing_of_the_mark_in_text(load):
    with pytest.raises(InputError, match=r"row 2, column 'x'.*--decimal"):
        read_numbers(load(xlsx(data=[["y", "x"], [0.5, "1,234"]])).column("x"))


@pytest.mark.parametrize("change", [id, lambda book: setattr(book, "epoch", CALENDAR_MAC_1904)])
def test_dates_are_as_the_cells_hold_them(load, change):
    table = load(xlsx(change, data=[["y"], [date(1970, 1, 2)], [datetime(1970, 2, 1, 12)]]))
    assert read_dates(table.column("y")).tolist() == [1, 31.5]


def test_other_cells_are_text(load):
    table = load(xlsx(data=[["y", 2024, "at"], ["02134", True, time(9, 30)]]))
    assert (table.names, table.frame.rows()) == (
        ["y", "2024", "at"],
        [("02134", "true", "09:30:00")],
    )


def test_the_sheet_is_the_one_with_the_columns_or_the_one_named(load):
    sheets = {"Notes": [["About"]], "Empty": [], "Old": [["y"], [1]]}
    assert load(xlsx(**sheets)).notes == ("Read the sheet 'Old'.",)
    both = xlsx(**sheets, New=[["y"], [2]])
    with pytest.raises(InputError, match="pass --sheet, one of 'Old', 'New'"):
        load(both)
    assert [load(both, sheet=name).frame.item() for name in ("new", "3")] == [2, 1]
    with pytest.raises(InputError, match="no sheet 'Next'; it has 'Notes'"):
        load(both, sheet="Next")
    hidden = xlsx(
        lambda book: setattr(book["Old"], "sheet_state", "hidden"), **sheets, New=[["y"], [2]]
    )
    assert load(hidden).frame.item() == 2
    with pytest.raises(InputError, match="is not a workbook"):
        load("y\n1\n", sheet="New")


def test_several_workbooks_are_one_table_though_one_has_a_dash(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path, cells in zip(paths, ([1.125, 980], ["-", 2]), strict=True):
        path.write_bytes(xlsx(data=[["y"], *([cell] for cell in cells)]))
    values = read_numbers(read_shards(paths, ["y"], Dialect(), Ranks()).column("y"))
    assert values[[0, 1, 3]].tolist() == [1.125, 980, 2]


def test_a_workbook_past_a_limit_is_refused_before_it_is_opened(load, monkeypatch):
    far = xlsx(lambda book: book["data"].cell(1_000_000, 16_000, "x"), data=[["y"], [1]])
    with pytest.raises(InputError, match="reaches to WQJ1000000, and the limit is 50,000,000"):
        load(far)
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 2_000_000)
    content = io.BytesIO(xlsx(data=[["y"], [1]]))
    with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", " " * 3_000_000)
    with pytest.raises(InputError, match="unpacks to 3 MB, and the limit for a workbook is 2 MB"):
        load(content.getvalue())


def test_damaged_and_empty_workbooks(load):
    whole = xlsx(data=[["y"], [1]])
    for content in (
        whole[:-50],
        whole[:200] + bytes(2000) + whole[2200:],
        (FIXTURES / "rents.xls").read_bytes()[:900],
    ):
        with pytest.raises(InputError, match="is damaged, or is a workbook with a password"):
            load(content)
    with pytest.raises(InputError, match="is empty"):
        load(xlsx(data=[]))

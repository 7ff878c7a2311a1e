"""Finding a table's rows in a text file."""

import bz2
import gzip
import io
import lzma
import os
import re
import threading
import zipfile

import pytest

from surestep._core import InputError, for_command
from surestep._tables import Habits
from surestep._tables.part import MOST_COLUMNS
from surestep._tables.text import delimited

CLEAN = "y,x,town\n1,2,Zürich\n3,4,Bern\n"
VALUES = {"y": [1, 3], "x": [2, 4], "town": ["Zürich", "Bern"]}
NAMES = list(VALUES)

UNTIDY = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\ny,x,town\n\n1,2,Zürich\n   \n,,\n3,4,Bern\n\n",
    "title": "Sales, by town\n\n" + CLEAN,
    "title that is the target": "y,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "two header rows": "Result,Inputs,Place\n" + CLEAN,
    "spaces and case": 'Y , X, "Town"\n1, 2, " Zürich "\n3, 4, Bern\n',
    "nul padding": CLEAN.replace("Bern", "Bern\0\0"),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows only": "y,x,town\n1,2,Zürich,\n3,4,Bern,\n",
    "R's short header": '"y"\t"x"\t"town"\n"1"\t1\t2\t"Zürich"\n"2"\t3\t4\t"Bern"\n',
    "R's short header, commas": '"y","x","town"\n"a",1,2,"Zürich"\n"b",3,4,"Bern"\n',
    "R's short header, spaces": '"y" "x" "town"\n"1" 1 2 "Zürich"\n"2" 3 4 "Bern"\n',
    "units": "y,x,town\nCHF,m²,\n1,2,Zürich\n3,4,Bern\n",
    "units in brackets": "y,x,town\n-,[bags],name\n1,2,Zürich\n3,4,Bern\n",
    "source": CLEAN + "Source: annual survey\n",
    "source with commas": CLEAN + "Source: annual survey, 2024, table 3, page 7\n",
    "padded notes": CLEAN + ",,\nFigures are rounded,,\n1) provisional,,\nPage 1,,\n",
    "row count": CLEAN + "(2 rows)\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "total and source": CLEAN + "4,6,Total\n\nSource:,Office,\n",
    "repeated header": CLEAN.replace("3,4", "y,x,town\n3,4"),
    "double-spaced": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "many comments": "# note\n" * 80 + CLEAN,
    "row names": ",y,x,town\n0,1,2,Zürich\n1,3,4,Bern\n",
}


@pytest.mark.parametrize("content", UNTIDY.values(), ids=UNTIDY)
def test_untidy_files_give_the_clean_values(read, content):
    assert read(content, NAMES, sought=["y"]).values == VALUES


@pytest.mark.parametrize("codec", [gzip, bz2, lzma])
def test_compressed_files_are_read_whole_or_not_at_all(read, codec):
    packed = codec.compress(CLEAN.encode())
    assert read(packed).values == VALUES
    with pytest.raises(InputError, match="cannot read"):
        read(packed[:-6])


def test_a_pipe_is_read(read, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(CLEAN.encode())]).start()
    assert read(pipe).values == VALUES


def test_another_encoding_must_be_named(read):
    with pytest.raises(InputError, match="encoding="):
        read(CLEAN.encode("cp1252"))
    with pytest.raises(InputError, match="'rot13' is not a text encoding"):
        read(CLEAN, encoding="rot13")
    for encoding in ("cp1252", "utf-16"):
        assert read(CLEAN.encode(encoding), encoding=encoding).values == VALUES


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("stated", ["utf-8", "utf-16"])
def test_utf_16_without_its_mark_must_be_named(read, encoding, stated):
    content = "y,x\n1,2\n".encode(encoding)
    with pytest.raises(InputError, match=r"encoding=.*utf-16-le"):
        read(content, encoding=stated)
    assert read(content, encoding=encoding).values == {"y": [1], "x": [2]}


def test_skipped_lines_are_counted_and_line_numbers_stay_true(read):
    table = read('Title\n\ny,x\n1,"two\nlines"\n\n#3,c\n', role="text")
    assert (table.lines, table["y"]) == ([4, 7], ["1", "#3"])
    assert table.notes == ["Skipped 2 lines above the header.", "Skipped 1 blank row."]


def test_a_single_column_keeps_decimal_commas_and_quoted_gaps(read):
    assert read('y\n1,5\n""\n2,5\n')["y"] == [1.5, None, 2.5]


def test_a_value_that_spells_the_target_is_not_the_header(read):
    assert read("y,x\nn,1\ny,2\nn,3\n")["y"] == ["n", "y", "n"]


@pytest.mark.parametrize(
    "rows", ["b,1.5\na,2.5\nc,3\n", "a,2024-01-31\n", "a,Zug\nb,Zug\n", "a,Zug\nb,Zug\na,5\n"]
)
def test_a_value_given_as_the_target_does_not_make_its_row_the_header(read, rows):
    with pytest.raises(InputError, match="no column 'a'; its columns are 'kind', 'x'"):
        read(f"kind,x\n{rows}", ["a"])


def test_years_can_be_names_under_a_title(read):
    assert read("Sales,,\ny,2023,2024\n1,2,3\n").source.names == ["y", "2023", "2024"]


def test_spaces_separate_only_where_nothing_else_does(read):
    assert read("y   x\n1   2\n")["x"] == [2]
    assert read("y x,z\n1 2,3\n", ["z"]).source.names == ["y x", "z"]
    with pytest.raises(InputError, match=r"line 3: 1 field.*write NA for a gap"):
        read("y x\n1 2\n3\n4 5\n")


def test_other_formats_are_named(read):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("data.csv", CLEAN)
    for content, message in [
        (archive.getvalue(), "a zip archive"),
        (b'[{"y": 1}]', "a JSON array"),
        (gzip.compress(b"RDX3\nX\n"), "R's own format"),
    ]:
        with pytest.raises(InputError, match=message):
            read(content)


def test_names_that_look_like_patterns_are_only_names(read):
    assert read("y,^.*$,*\n1,2,3\n").values == {"y": [1], "^.*$": [2], "*": [3]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "data.csv is empty"),
        (" \n\n", "data.csv is empty"),
        ("y,x\n", "has a header but no rows"),
        ("y,x,z\n1,2,3\n4,5", "line 3: 2 fields, but the header has 3; the file seems cut off"),
        ("y,x\n1,2\n3,4,5\n", "line 3: 3 fields, but the header has 2"),
        ("y,x\n1,5,6\n2,7,5\n", "line 2: 3 fields.*in quotes, or pass --row-names"),
        ("y,x,z\n1,2,3\n4,5,6,\n", "line 3: 4 fields, but the header has 3"),
        ('y,x\n1,"open\n2,b\n', "line 2: a quote is misplaced or never closed"),
        ("y" + ",x" * MOST_COLUMNS + "\n", "10,001 columns, and the limit is 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_files_are_refused(read, content, message):
    with pytest.raises(InputError) as caught:
        read(content)
    assert re.search(message, for_command(caught.value.message))


def test_two_stray_quotes_do_not_swallow_the_rows_between(read):
    content = 'y\tx\tt\n1\t2\t"\n3\t4\tok\n5\t6\t"\n'
    with pytest.raises(InputError, match="line 2: a quote joins 3 lines"):
        read(content)
    assert read(content, doubtful_rows="keep")["y"] == [1]


def test_an_endless_line_is_refused_before_it_is_read(read):
    with pytest.raises(InputError, match="a line past the limit of 16,777,216"):
        read(gzip.compress(b"y\n" + b"1" * 17_000_000, 1))


def test_an_absent_file_is_named(read, tmp_path):
    with pytest.raises(InputError, match=r"wages--final\.csv: No such file"):
        read(tmp_path / "wages--final.csv")


def test_a_misspelt_column_gets_a_suggestion(read):
    with pytest.raises(InputError, match="no column 'prise'; did you mean 'price'"):
        read("Title\nsize;price\n1,5;2,5\n3;4\n", ["prise"])


def test_an_exact_name_wins_and_a_repeated_one_is_refused(read):
    assert read("y,Y,x,x\n1,2,3,4\n", ["Y"])["Y"] == [2]
    with pytest.raises(InputError, match="2 columns named 'x'"):
        read("y,Y,x,x\n1,2,3,4\n", ["x"])


def test_dashes_under_the_columns_of_numbers_are_units(read):
    assert read("town,x,y\n,-,-\nBern,1,2\n").values == {"town": ["Bern"], "x": [1], "y": [2]}


def test_short_rows_have_left_off_empty_cells(read):
    table = read("y,x,z\n1,2\n3,4,5\n6")
    assert table.values == {"y": [1, 3, 6], "x": [2, 4, None], "z": [None, 5, None]}
    assert table.notes == ["Filled 2 short rows with empty cells, first in line 2."]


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
def test_in_one_column_an_empty_line_before_a_value_is_a_gap(read, content, values):
    table = read(content, role="text")
    assert table["y"] == values
    assert any("between values as missing" in note for note in table.notes) == (None in values)


@pytest.mark.parametrize(
    "last", ["Zug", "New York,,", "Bern,-,", "Total,2,", "# 5 Main Street,7,8", "Notes Inc,7,8"]
)
def test_a_last_row_with_little_in_it_is_still_data(read, last):
    assert len(read(f"town,x,y\nBern,1,2\nChur,3,5\n{last}\n", role="text").lines) == 3


@pytest.mark.parametrize("first", ["Bern,-,?", "Bern,big,4", "Bern,#DIV/0!,#REF!"])
def test_a_first_row_with_gaps_or_slips_is_not_units(read, first):
    assert len(read(f"town,x,y\n{first}\nChur,3,5\nZug,4,9\n", role="text").lines) == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("town,y\nBern,1\nZug,5\nSource: survey, 2024\n", "line 4: this could be data or a remark"),
        ("x,y\n1000 EUR,1000 t\n1,2\n5,7\n", "line 2: this could be data or a row of units"),
        ("x,y\n-,-\n1,2\n5,7\n", "line 2: this could be data or a row of units"),
        ("x,y\nbags,crates\n1,2\n5,7\n", "line 2: this could be data or a row of units"),
    ],
)
def test_a_row_that_could_be_either_takes_the_option(read, content, message):
    with pytest.raises(InputError, match=f"{message}; pass doubtful_rows="):
        read(content)
    assert [len(read(content, role="text", doubtful_rows=c).lines) for c in ("skip", "keep")] == [
        2,
        3,
    ]


@pytest.mark.parametrize("count", [100, 240, 245, 250, 500])
def test_a_footer_is_found_wherever_a_block_ends(read, monkeypatch, count):
    monkeypatch.setattr(delimited, "_SMALL_FILE", 1000)
    monkeypatch.setattr(delimited, "_LARGEST_BLOCK", 1000)
    monkeypatch.setattr(delimited, "_FOOT", 100)
    table = read("x,y\n" + "1,2\n" * count + "\nSource: survey\nAll figures, rounded, in CHF\n")
    assert len(table.lines) == count
    assert table.notes[0] == "Skipped 2 lines below the table, from 'Source: survey'."


def test_row_names_that_look_like_decimal_commas_take_the_option(read):
    assert read("y,x\n1,5,6\n2,7,5\n", row_names=True).values == {"y": [5, 7], "x": [6, 5]}


@pytest.mark.parametrize("separator", [",", ";", "\t", " "])
def test_a_file_with_no_header(read, separator):
    content = "1,2.5,3\n4,5.5,6\n".replace(",", separator)
    with pytest.raises(InputError, match=r"line 1: this looks like data.*names=.*header=False"):
        read(content)
    assert read(content, names=["a", "y", "b"])["y"] == [2.5, 5.5]
    assert read(content, header=False)["column_3"] == [3, 6]
    assert read(content, ["column_1"])["column_1"] == [1, 4]


def test_the_next_file_with_no_header_may_lack_only_the_target(read):
    habits = read("1,2,3\n", names=["y", "a", "b"], target="y").source.habits
    assert habits == Habits(names=("y", "a", "b"), target="y", exact_labels=True)
    for content in ("1,2,3\n", "2,3\n", "b,a\n3,2\n"):
        assert read(content, ["a", "b"], habits=habits).values == {"a": [2], "b": [3]}
    with pytest.raises(InputError, match="4 columns with no header, but the model was fitted to 3"):
        read("0,1,2,3\n", ["a", "b"], habits=habits)


def test_a_header_is_not_read_as_data_on_request(read):
    with pytest.raises(InputError, match="line 1: this looks like a header"):
        read("x,y\n1,2\n3,4\n", header=False)


def test_libsvm_is_known_by_its_content_and_keeps_its_indices(read):
    table = read(gzip.compress(b"# note\r\n-1\r\n+1 1:0.5 3:2 # why\r\n"))
    assert (table.source.is_libsvm, table["label"], table.lines) == (True, [-1, 1], [2, 3])
    assert table.frames[0].indexed.toarray().tolist() == [[0, 0, 0, 0], [0, 0.5, 0, 2]]


@pytest.mark.parametrize("start", ["1 qid:1\n", "# note\n" * 80 + "1\n"])
def test_libsvm_may_open_with_no_features(read, start):
    table = read(start + "0 qid:1 2:5\n")
    assert table["label"] == [1, 0]
    assert table.frames[0].indexed.toarray().tolist() == [[0] * 3, [0, 0, 5]]


@pytest.mark.parametrize("line", [2, 3, 6])
@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("1 2:abc", "could not convert"),
        ("1 2:nan", "NaN or infinity"),
        ("inf 2:1", "NaN or infinity"),
        ("1 3:1 2:1", "sorted"),
        ("1 2147483648:1", "limit of 2,147,483,647"),
    ],
)
def test_a_bad_libsvm_row_is_located(read, line, row, reason):
    lines = ["1 1:1"] * 6
    lines[line - 1] = row
    with pytest.raises(InputError, match=f"line {line}: '{row}'.*{reason}"):
        read("\n".join(lines))

import bz2
import gzip
import io
import lzma
import zipfile

import polars as pl
import pytest

from surestep._columns.dialect import Dialect
from surestep._columns.table import MAX_COLUMNS
from surestep._core import InputError
from surestep._io.reading import read

CLEAN = "y,x,town\n1,2,Zürich\n3,4,Bern\n"
CELLS = {"y": ["1", "3"], "x": ["2", "4"], "town": ["Zürich", "Bern"]}


def cells(table):
    return {name: table.column(name).cells.to_list() for name in CELLS}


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
    "many comments": "# note\n" * 80 + CLEAN,
    "row names": ",y,x,town\n0,1,2,Zürich\n1,3,4,Bern\n",
}


@pytest.mark.parametrize("content", UNTIDY.values(), ids=UNTIDY)
def test_untidy_files_give_the_clean_cells(load, content):
    assert cells(load(content)) == CELLS


@pytest.mark.parametrize(("suffix", "codec"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_compressed_files_are_read_whole_or_not_at_all(load, suffix, codec):
    packed = codec.compress(CLEAN.encode())
    assert cells(load(packed, f"data.{suffix}")) == CELLS
    assert cells(load(packed, "no suffix")) == CELLS
    with pytest.raises(InputError, match="cannot read"):
        load(packed[:-6], f"data.{suffix}")


def test_another_encoding_must_be_named(load):
    with pytest.raises(InputError, match="--encoding"):
        load(CLEAN.encode("cp1252"))
    assert cells(load(CLEAN.encode("cp1252"), encoding="cp1252")) == CELLS
    assert cells(load(CLEAN.encode("utf-16"), encoding="utf-16")) == CELLS


def test_parquet_is_known_by_its_content_and_its_name_is_no_pattern(load):
    buffer = io.BytesIO()
    pl.DataFrame({"y": [1, 3], "x": [2, 4], "town": CELLS["town"]}).write_parquet(buffer)
    assert cells(load(buffer.getvalue(), "export [1]")) == CELLS
    with pytest.raises(InputError, match="damaged Parquet"):
        load(buffer.getvalue()[:-20])


def test_skipped_lines_are_counted_and_line_numbers_stay_true(load):
    table = load('Title\n\ny,x\n1,"two\nlines"\n\n#3,c\n')
    assert table.positions.tolist() == [4, 7]
    assert table.column("y").cells.to_list() == ["1", "#3"]
    assert table.notes == ("Skipped 2 lines above the header.", "Skipped 1 blank row.")


def test_a_single_column_keeps_decimal_commas_and_quoted_gaps(load):
    assert load('y\n1,5\n""\n2,5\n').column("y").cells.to_list() == ["1,5", None, "2,5"]


def test_a_value_that_spells_the_target_is_not_the_header(load):
    assert load("y,x\nn,1\ny,2\nn,3\n").column("y").cells.to_list() == ["n", "y", "n"]


@pytest.mark.parametrize(
    "rows", ["b,1.5\na,2.5\nc,3\n", "a,2024-01-31\n", "a,Zug\nb,Zug\n", "a,Zug\nb,Zug\na,5\n"]
)
def test_a_value_given_as_the_target_does_not_make_its_row_the_header(load, rows):
    with pytest.raises(InputError, match="no column 'a'; its header has 'kind', 'x'"):
        load(f"kind,x\n{rows}", wanted=["a"]).column("a")


def test_years_can_be_names_under_a_title(load):
    assert load("Sales,,\ny,2023,2024\n1,2,3\n").names == ["y", "2023", "2024"]


def test_spaces_separate_only_where_nothing_else_does(load):
    assert load("y   x\n1   2\n").column("x").cells.to_list() == ["2"]
    assert load("y x,z\n1 2,3\n", wanted=["z"]).names == ["y x", "z"]
    with pytest.raises(InputError, match=r"line 3: 1 field.*write NA for a gap"):
        load("y x\n1 2\n3\n4 5\n")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("stated", ["utf-8", "utf-16"])
def test_utf_16_without_its_mark_must_be_named(load, encoding, stated):
    content = "y,x\n1,2\n".encode(encoding)
    with pytest.raises(InputError, match=r"--encoding.*utf-16-le"):
        load(content, encoding=stated)
    assert load(content, encoding=encoding).names == ["y", "x"]


def test_other_formats_are_named(load):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        packed.writestr("data.csv", CLEAN)
    for content, message in [
        (archive.getvalue(), "a zip archive"),
        (b'[{"y": 1}]', "a JSON array"),
        (gzip.compress(b"RDX3\nX\n"), "R's own format"),
    ]:
        with pytest.raises(InputError, match=message):
            load(content)


def test_names_that_look_like_patterns_are_only_names(load):
    table = load("y,^.*$,*\n1,2,3\n")
    assert [table.column(name).cells[0] for name in ("^.*$", "*")] == ["2", "3"]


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
        ("y" + ",x" * MAX_COLUMNS + "\n", "10,001 columns, and the limit is 10,000"),
    ],
    ids=lambda value: value[:20],
)
def test_malformed_files_are_refused(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


def test_an_absent_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read(tmp_path / "absent.csv", [], Dialect())


def test_a_misspelt_column_gets_a_suggestion(load):
    with pytest.raises(InputError, match="no column 'prise'; did you mean 'price'"):
        load("Title\nsize;price\n1,5;2,5\n3;4\n", wanted=["prise"]).column("prise")


def test_an_exact_name_wins_and_a_repeated_one_is_refused(load):
    table = load("y,Y,x,x\n1,2,3,4\n")
    assert table.column("Y").cells[0] == "2"
    with pytest.raises(InputError, match="2 columns named 'x'"):
        table.column("x")


def test_libsvm_is_known_by_its_content_and_keeps_its_indices(load):
    rows = load(gzip.compress(b"# note\r\n-1\r\n+1 1:0.5 3:2 # why\r\n"), "rows.gz")
    assert rows.labels.tolist() == [-1, 1]
    assert rows.values.toarray().tolist() == [[0, 0, 0, 0], [0, 0.5, 0, 2]]


@pytest.mark.parametrize("start", ["1 qid:1\n", "# note\n" * 80 + "1\n"])
def test_libsvm_may_open_with_no_features(load, start):
    rows = load(start + "0 qid:1 2:5\n")
    assert (rows.labels.tolist(), rows.values.toarray().tolist()) == ([1, 0], [[0] * 3, [0, 0, 5]])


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
def test_a_bad_libsvm_row_is_located(load, line, row, reason):
    lines = ["1 1:1"] * 6
    lines[line - 1] = row
    with pytest.raises(InputError, match=f"line {line}: '{row}'.*{reason}"):
        load("\n".join(lines))

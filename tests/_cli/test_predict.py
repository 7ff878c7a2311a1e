import csv
import io
import re
from pathlib import Path

import polars as pl
import pytest

from surestep._passes import Run


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def rent_model(surestep, rents):
    line = "fit data.csv --target rent --missing ? --tol 1e-10 -o model.json"
    assert surestep(line, data=rents).code == 0


def test_one_row_for_each_row_and_no_guess_unless_asked(surestep, rent_model):
    new = "Town;note;AREA\nzug;a;10,5\nSion;b;10\nBern;c;?\n"
    outcome = surestep("predict model.json new.csv -o out.csv --keep note", new=new)
    written = rows(Path("out.csv").read_text())
    assert [row["note"] for row in written] == ["a", "b", "c"]
    assert float(written[0]["prediction"]) == pytest.approx(610)
    assert [row["prediction"] for row in written[1:]] == ["", ""]
    assert "'Sion'" in outcome.err
    assert "--unseen average" in outcome.err
    averaged = rows(surestep("predict model.json new.csv --unseen average").out)
    assert [float(row["prediction"]) for row in averaged] == pytest.approx([610, 450, 1200])


def test_classes_come_with_probabilities(surestep, votes):
    surestep("fit data.csv --target vote --alpha 0 --tol 1e-10 -o model.json", data=votes)
    written = rows(surestep("predict model.json new.csv", new="x\n0\n1\n").out)
    assert [row["prediction"] for row in written] == ["no", "yes"]
    assert [float(row["probability_yes"]) for row in written] == pytest.approx(
        [0.25, 0.75], abs=1e-3
    )


def test_formulas_are_written_as_text_and_numbers_as_numbers(surestep):
    data = "y,x,@note\n=1+1,0,+cmd\n=1+1,1,-2.5\n-1,8,-a\n-1,9,\n"
    options = "--target y --features x --categorical y --loss hinge"
    surestep(f"fit data.csv {options} -o model.json", data=data)
    assert surestep("predict model.json data.csv --keep @note").out == (
        "'@note,prediction\n'+cmd,'=1+1\n-2.5,'=1+1\n'-a,-1\n,-1\n"
    )


@pytest.mark.parametrize(
    ("line", "new", "message"),
    [
        ("model.json new.csv", "area\n1\n", "new.csv has no column 'town'"),
        ("model.json new.csv", "area,town\nbig,Zug\n", "line 2, column 'area': 'big' is not a"),
        ("model.json new.csv", "area,town\n1e308,Zug\n", "line 2: its values are too large"),
        ("model.json new.csv", "1 1:2\n", "holds LIBSVM rows, but the model was fitted to a table"),
        ("new.csv model.json", "area,town\n1,Zug\n", "new.csv is not a surestep model file"),
        ("model.json new.csv -o model.json", "", "already uses that file"),
        ("model.json new.csv -o out.parquet", "", "is plain CSV"),
    ],
)
def test_bad_input_keeps_the_earlier_predictions(surestep, rent_model, line, new, message):
    output = "" if "-o " in line else "-o out.csv"
    outcome = surestep(f"predict {output} {line}", new=new, out="earlier")
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert message in outcome.err
    assert Path("out.csv").read_text() == "earlier"


@pytest.mark.parametrize(("first", "option"), [("1.000", "--decimal comma"), ("1000,0", "")])
def test_after_decimal_commas_a_lone_point_needs_the_option(surestep, first, option):
    data = f"y\tx\n1\t{first}\n2\t2.000\n3\t3.000\n"
    surestep(f"fit data.csv --target y --tol 1e-10 -o model.json {option}", data=data)
    line = "predict model.json new.csv"
    assert "'2.500' could hold decimals or thousands" in surestep(line, new="y\tx\n\t2.500\n").err
    for outcome in (surestep(line, "--decimal", "comma"), surestep(line, new="x\n2500.0\n")):
        assert float(rows(outcome.out)[0]["prediction"]) == pytest.approx(2.5, rel=1e-4)


@pytest.mark.parametrize("target", ["y", "x"])
def test_names_that_differ_in_case_do_not_stand_in_for_each_other(surestep, target):
    data = "y,x,X\n1,1,0\n2,0,1\n4,1,1\n0,0,3\n5,2,2\n"
    surestep(f"fit data.csv --target {target} -o model.json", data=data)
    assert surestep("predict model.json data.csv").code == 0
    assert (
        "has 'x' but no column 'X'" in surestep("predict model.json new.csv", new="y,x\n1,2\n").err
    )


def test_kept_columns_keep_their_markers(surestep, rent_model):
    outcome = surestep("predict model.json new.csv --keep id", new="id,area,town\n?,50,Zug\n")
    assert (rows(outcome.out)[0]["id"], outcome.err) == ("?", "")


def test_a_dash_is_standard_output(surestep, rent_model):
    assert len(rows(surestep("predict model.json data.csv -o -").out)) == 24
    assert not Path("-").exists()


def test_an_empty_line_in_one_column_gets_a_row(surestep):
    surestep("fit data.csv --target y --tol 1e-10 -o model.json", data="y,x\n2,1\n4,2\n8,4\n")
    pl.DataFrame({"x": [5, None, 7]}).write_csv("new.csv")
    outcome = surestep("predict model.json new.csv")
    cells = [row["prediction"] for row in rows(outcome.out)]
    assert [cell and round(float(cell), 6) for cell in cells] == [10, "", 14]
    assert "Read 1 empty line between values as missing." in outcome.err


@pytest.fixture
def long_file(surestep):
    """Only its last row of data shows the decimal mark and the order of the dates."""
    data = "y,x,day,town\n1,1,2024-02-01,a\n2,3,2024-03-02,b\n7,4,2024-05-01,a\n3,9,2024-01-13,a\n"
    assert surestep("fit data.csv --target y --missing=-9 -o model.json", data=data).code == 0
    lines = [f"{k};{k % 7}.000;01/0{k % 9 + 1}/2024;{'abcdefg'[k % 7]}" for k in range(1, 700)]
    lines = [line.replace(";0.000;", ";-9;") for line in lines]
    return "\n".join(["Title", "id;x;day;town", *lines, "700;0,5;13/01/2024;a", ""])


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_batches_give_what_one_reading_gives(surestep, long_file, monkeypatch, form):
    frame = pl.read_csv(long_file.encode(), separator=";", skip_rows=1, infer_schema=False)
    frame.write_parquet("new.parquet")
    line = f"predict model.json new.{form} --keep id --doubtful-rows skip"
    whole = surestep(line, new=long_file + "Total;2099100,5;;\n")
    monkeypatch.setattr(Run, "rows_per_chunk", lambda self, size: 100)
    assert surestep(line) == whole
    assert whole.code == 0, whole.err
    assert [row["id"] for row in rows(whole.out)] == [str(k) for k in range(1, 701)]
    assert re.search("'x'.* 99 |99 .*'x'", whole.err)


def test_an_error_in_a_late_batch_leaves_no_partial_output(surestep, long_file, monkeypatch):
    monkeypatch.setattr(Run, "rows_per_chunk", lambda self, size: 100)
    outcome = surestep("predict model.json new.csv", new=long_file + "701;1;01/31/2024;a\n" * 2)
    assert (outcome.code, outcome.out) == (1, "")
    assert "line 702, column 'day': '13/01/2024' is not a date" in outcome.err

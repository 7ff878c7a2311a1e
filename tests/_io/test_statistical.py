import sys
from datetime import date

import pandas as pd
import pytest

from surestep._columns.dialect import Dialect
from surestep._core import InputError, Ranks
from surestep._io import statistical
from surestep._io.shards import read_shards
from surestep._io.typed import ColumnType, read_table

pyreadstat = pytest.importorskip("pyreadstat")

SURVEY = pd.DataFrame({"SEX": [1, 2, 1], "PAY": [1.234, 980, 99], "TOWN": ["Bern", "", "Zug"]})
LABELS = {"SEX": {1: "male", 2: "female"}, "PAY": {99: "refused"}}


@pytest.mark.parametrize("form", ["dta", "sav", "por", "xport"])
def test_each_format_is_known_by_its_content(tmp_path, monkeypatch, form):
    monkeypatch.setattr(statistical, "CELLS_PER_BATCH", 4)
    frame = SURVEY.assign(DAY=[date(2024, 1, 31)] * 3)
    getattr(pyreadstat, f"write_{form}")(frame, path := tmp_path / "data")
    assert [(*row, day.date()) for *row, day in read_table(path).frame.rows()] == [
        (1, 1.234, "Bern", date(2024, 1, 31)),
        (2, 980, None, date(2024, 1, 31)),
        (1, 99, "Zug", date(2024, 1, 31)),
    ]


@pytest.mark.parametrize("form", ["dta", "sav"])
def test_codes_are_categories_if_all_have_labels(tmp_path, form):
    write = getattr(pyreadstat, f"write_{form}")
    write(SURVEY, path := tmp_path / "data", variable_value_labels=LABELS)
    table = read_table(path, ["SEX", "PAY"])
    assert table.frame.rows() == [("male", 1.234), ("female", 980), ("male", 99)]
    assert "only some have labels ('99 = refused'); pass any that mark a gap" in table.notes[1]
    assert read_table(path, ["SEX"], types={"SEX": ColumnType("number")}).frame["SEX"][1] == 2


def test_missing_codes_are_gaps(tmp_path):
    pyreadstat.write_sav(SURVEY, spss := tmp_path / "a", missing_ranges={"PAY": [99]})
    tagged = SURVEY.assign(PAY=[1.234, 980.0, "a"])
    pyreadstat.write_dta(tagged, stata := tmp_path / "b", missing_user_values={"PAY": ["a"]})
    for path in (spss, stata):
        assert read_table(path).frame["PAY"].to_list() == [1.234, 980, None]


def test_files_that_label_a_code_differently_are_refused(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path, label in zip(paths, ("male", "female"), strict=True):
        pyreadstat.write_sav(SURVEY, path, variable_value_labels={"SEX": {1: label}})
    with pytest.raises(InputError, match="1 is labelled 'female', but 'male' in an earlier file"):
        read_shards(paths, ["PAY"], Dialect(), Ranks())


@pytest.mark.parametrize("form", ["dta", "sav"])
def test_a_cut_file_is_refused(tmp_path, form):
    getattr(pyreadstat, f"write_{form}")(pd.concat([SURVEY] * 100), path := tmp_path / "data")
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(InputError, match="is a damaged"):
        read_table(path)


def test_without_the_extra_the_message_names_it(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"is a Stata file.*surestep\[readstat\]"):
        load(b"<stata_dta><header>")

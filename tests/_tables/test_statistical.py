import datetime as dt
import sys

import pandas as pd
import pyreadstat
import pytest

from surestep._core import InputError
from surestep._tables.typed import statistical

SURVEY = pd.DataFrame({"SEX": [1, 2, 1], "PAY": [1.234, 980, 99], "TOWN": ["Bern", "", "Zug"]})
LABELS = {"SEX": {1: "male", 2: "female"}, "PAY": {99: "refused"}}


def days(text):
    return (dt.datetime.fromisoformat(text) - dt.datetime(1970, 1, 1)) / dt.timedelta(days=1)


@pytest.mark.parametrize("form", ["dta", "sav", "por", "xport"])
def test_each_format_is_known_by_its_content(read, tmp_path, monkeypatch, form):
    monkeypatch.setattr(statistical, "_CELLS_AT_ONCE", 8)
    frame = SURVEY.assign(DAY=[dt.date(2024, 1, 31)] * 3)
    getattr(pyreadstat, f"write_{form}")(frame, path := tmp_path / "data")
    assert read(path).values == {
        "SEX": [1, 2, 1],
        "PAY": [1.234, 980, 99],
        "TOWN": ["Bern", None, "Zug"],
        "DAY": [days("2024-01-31")] * 3,
    }


@pytest.mark.parametrize("form", ["dta", "sav"])
def test_codes_are_categories_if_all_have_labels(read, tmp_path, form):
    write = getattr(pyreadstat, f"write_{form}")
    write(SURVEY, path := tmp_path / "data", variable_value_labels=LABELS)
    table = read(path, ["SEX", "PAY"])
    assert table.values == {"SEX": ["male", "female", "male"], "PAY": [1.234, 980, 99]}
    assert table.fields["SEX"].order == ("male", "female")
    assert "only some have labels ('99 = refused'); pass any that mark a gap" in table.notes[1]
    assert read(path, ["SEX"], role="numbers")["SEX"] == [1, 2, 1]


def test_two_codes_with_one_label_are_two_categories(read, tmp_path):
    labels = {"SEX": {1: "other", 2: "other"}}
    pyreadstat.write_dta(SURVEY, path := tmp_path / "data", variable_value_labels=labels)
    assert read(path)["SEX"] == ["other (1)", "other (2)", "other (1)"]


def test_two_variables_may_share_one_set_of_labels(read, tmp_path):
    frame = pd.DataFrame({"first": [0, 1], "other": [1, 1]})
    labels = {"first": {0: "no", 1: "yes"}}
    frame.to_stata(path := tmp_path / "data", write_index=False, value_labels=labels, version=114)
    # The format lists each variable's set of labels in 33 bytes.
    names = b"first".ljust(33, b"\0")
    path.write_bytes(path.read_bytes().replace(names + bytes(33), 2 * names, 1))
    assert read(path).values == {"first": ["no", "yes"], "other": ["yes", "yes"]}


@pytest.mark.parametrize(
    ("form", "shown", "stored", "meant"),
    [
        ("dta", "%tdCCYY-NN-DD", 23_406, "2024-01-31"),
        ("dta", "%-tdnn/dd/YY", 23_406, "2024-01-31"),
        ("dta", "%dD_m_Y", -1, "1959-12-31"),
        ("dta", "%tcHH:MM", 6 * 3_600_000, "1960-01-01 06:00"),
        ("dta", "%tw", 53, "1961-01-08"),
        ("dta", "%tm", -1, "1959-12-01"),
        ("dta", "%tq", 5, "1961-04-01"),
        ("dta", "%th", 3, "1961-07-01"),
        ("sav", "EDATE10", 86_400, "1582-10-15"),
        ("sav", "MOYR8", 18 * 86_400, "1582-11-01"),
        ("sav", "TIME8", 30 * 3600, 30),
        ("sav", "DTIME11", 5400, 1.5),
        ("xport", "MONYY7", 31, "1960-02-01"),
        ("xport", "DATETIME20", 43_200, "1960-01-01 12:00"),
        ("xport", "HHMM5", 30 * 3600, 30),
    ],
)
def test_a_display_format_makes_a_date_or_a_duration(read, tmp_path, form, shown, stored, meant):
    frame = pd.DataFrame({"X": [stored, None]})
    getattr(pyreadstat, f"write_{form}")(
        frame, path := tmp_path / "a", variable_format={"X": shown}
    )
    kind, value = ("date", days(meant)) if isinstance(meant, str) else ("duration", meant)
    assert ((table := read(path)).kinds["X"], table["X"]) == (kind, [value, None])


def test_missing_codes_are_gaps(read, tmp_path):
    pyreadstat.write_sav(SURVEY, spss := tmp_path / "a", missing_ranges={"PAY": [99]})
    tagged = SURVEY.assign(PAY=[1.234, 980.0, "a"])
    pyreadstat.write_dta(tagged, stata := tmp_path / "b", missing_user_values={"PAY": ["a"]})
    for path in (spss, stata):
        assert read(path)["PAY"] == [1.234, 980, None]


def test_files_that_label_a_code_differently_are_refused(read, tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    for path, label in zip(paths, ("male", "female"), strict=True):
        pyreadstat.write_sav(SURVEY, path, variable_value_labels={"SEX": {1: label}})
    with pytest.raises(InputError, match="1 is labelled 'female', but 'male' in an earlier file"):
        read(paths)


@pytest.mark.parametrize("form", ["dta", "sav"])
def test_a_cut_file_is_refused(read, tmp_path, form):
    getattr(pyreadstat, f"write_{form}")(pd.concat([SURVEY] * 100), path := tmp_path / "data")
    with pytest.raises(InputError, match="is a damaged"):
        read(path.read_bytes()[:-1000])


def test_without_the_extra_the_message_names_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"is a Stata file.*surestep\[readstat\]"):
        read(b"<stata_dta><header>")

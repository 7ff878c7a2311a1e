"""Sources that say what they hold are taken at their word."""

import datetime as dt
import gzip
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

from surestep._core import InputError
from surestep._passes import Run

FIXTURES = Path(__file__).parent / "fixtures"


def day(*parts):
    return (dt.datetime(*parts) - dt.datetime(1970, 1, 1)) / dt.timedelta(days=1)


def _lines(frame, path):
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))


WRITERS = {
    "pandas' Parquet": lambda frame, path: frame.to_parquet(path, row_group_size=11),
    "pandas' Arrow": lambda frame, path: frame.to_feather(path),
    "Polars' Parquet": lambda frame, path: pl.from_pandas(frame).write_parquet(path),
    "Polars' Arrow": lambda frame, path: pl.from_pandas(frame).write_ipc(path),
    "Arrow stream": lambda frame, path: pl.from_pandas(frame).write_ipc_stream(path),
    "JSON Lines": _lines,
    "workbook": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "Stata": pyreadstat.write_dta,
    "SPSS": pyreadstat.write_sav,
    "SAS": pyreadstat.write_xport,
    "CSV": lambda frame, path: frame.to_csv(path, index=False),
    "European CSV": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
}
FRAMES = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "Arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "Polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
}
# What a format has no type for.
LACKS = {"JSON Lines": ["wait"], "CSV": ["wait", "code", "gene"]}
LACKS |= {"European CSV": LACKS["CSV"]} | dict.fromkeys(["Stata", "SPSS", "SAS"], ("wait", "flag"))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", [*WRITERS, *FRAMES])
def test_one_table_gives_the_same_columns_from_every_source(read, tmp_path, form, seed):
    rng = np.random.default_rng(seed)
    size = int(rng.integers(30, 60))

    def gappy(values):
        return [None if rng.random() < 0.15 else value for value in values.tolist()]

    expected = {
        "y": (rng.normal(size=size) * 10.0 ** rng.integers(-3, 6)).round(7).tolist(),
        "n": gappy(rng.integers(-5, 2000, size)),
        "town": gappy(rng.choice(["Bern", "Zürich", "Total", "a,b"], size)),
        "code": rng.choice(["11", "12", "013"], size).tolist(),
        "gene": rng.choice(["AA", "Aa", "aa", "NA"], size).tolist(),
        "flag": (rng.random(size) < 0.5).tolist(),
        "day": gappy(rng.integers(-9000, 30_000, size)),
        "at": (rng.integers(0, 160_000, size) / 8).tolist(),
        "wait": gappy(rng.integers(1, 400, size) / 4),
    }
    frame = pd.DataFrame(expected)
    frame = frame.assign(
        day=pd.to_datetime(frame.day, unit="D"),
        at=pd.to_datetime(frame["at"] * 24, unit="h"),
        wait=pd.to_timedelta(frame.wait, unit="h"),
    ).drop(columns=list(LACKS.get(form, [])))
    if form in FRAMES:
        data = FRAMES[form](frame)
    elif form == "workbook":  # pandas writes a duration as a plain number.
        import openpyxl

        book = openpyxl.Workbook()
        for row in [frame.columns, *frame.astype(object).where(frame.notna(), None).to_numpy()]:
            book.active.append(list(row))
        book.save(data := tmp_path / "data")
    else:
        WRITERS[form](frame, data := tmp_path / "data")
    run = Run(memory=[None, 10**6, 20_000][seed], chunk_rows=[1000, 7, 13][seed], threads=1 + seed)
    table = read(data, run=run)
    kinds = ["number"] * 2 + ["category"] * 3 + ["boolean", "date", "date", "duration"]
    assert table.kinds == {k: v for k, v in zip(expected, kinds, strict=True) if k in frame}
    assert table.values == {name: expected[name] for name in frame}
    labels = read(data, ["n", "day", "town"], role="labels")
    assert labels["n"] == [n if n is None else str(n) for n in expected["n"]]
    assert [label and label[:10] for label in labels["day"]] == [
        None if pd.isna(each) else str(each.date()) for each in frame.day
    ]


def test_a_frame_has_no_totals_no_markers_and_no_numbers_in_its_strings(read):
    columns = {"g": ["a", "A", "NA", " a", "-", "Total"], "s": ["$5", "1", *"2345"]}
    columns["y"] = [1, 2, 4, 3, 7, 17]
    for frame in (pd.DataFrame(columns), pl.DataFrame(columns)):
        assert ((table := read(frame)).values, table.notes) == (columns, [])
        assert read(frame, ["s"], role="numbers")["s"] == [5, 1, 2, 3, 4, 5]
        assert read(frame, missing=["NA", "17"]).values == {
            **columns,
            "g": ["a", "A", None, " a", "-", "Total"],
            "y": [1, 2, 4, 3, 7, None],
        }


@pytest.mark.parametrize("form", ["pandas", "Polars", *list(WRITERS)[:5]])
def test_declared_categories_keep_their_order(read, tmp_path, form):
    order = ["low", "NA", "2", "high"]
    frame = pd.DataFrame({"g": pd.Categorical(["high", None, "2", "low"], order, ordered=True)})
    enum = pl.DataFrame({"g": pl.Series(["high", None, "2", "low"], dtype=pl.Enum(order))})
    data = {"pandas": frame, "Polars": enum}.get(form, tmp_path / "data")
    writers = [frame.to_parquet, frame.to_feather, enum.write_parquet, enum.write_ipc]
    if write := dict(zip(WRITERS, [*writers, enum.write_ipc_stream], strict=False)).get(form):
        write(data)
    table = read(data)
    assert (table["g"], list(table.fields["g"].order)) == (["high", None, "2", "low"], order)


def test_numbers_declared_as_categories_are_categories_unless_asked_for(read, tmp_path):
    frame = pd.DataFrame({"g": pd.Categorical([20, None, 1])})
    frame.to_parquet(path := tmp_path / "data")
    for data in (frame, path, pl.DataFrame({"g": ["20", None, "1"]}, {"g": pl.Categorical})):
        assert read(data)["g"] == ["20", None, "1"]
        assert read(data, role="numbers")["g"] == [20, None, 1]


def test_large_integers_stay_distinct_as_labels(read, tmp_path):
    codes = [2**62, 2**62 + 1, None]
    frame = pd.DataFrame({"id": pd.array(codes, "Int64")})
    frame.to_parquet(stored := tmp_path / "a")
    _lines(frame, written := tmp_path / "b")
    wide = pl.DataFrame({"id": codes}, {"id": pl.Int128})
    for data in (frame, frame.astype(object), stored, written, pl.from_pandas(frame), wide):
        assert read(data, role="labels")["id"] == [str(codes[0]), str(codes[1]), None]


def test_odd_columns_of_pandas(read):
    frame = pd.DataFrame(
        {
            "when": pd.to_datetime(["2024-01-01T05:30+05:30"] * 2),
            "month": pd.PeriodIndex(["2024-01", None], freq="M"),
            1: pd.Series([1, 2.5], dtype=object),
            "mixed": [1.5, "?"],
            "money": [Decimal("0.10"), None],
            "clock": [dt.time(9, 30), None],
            "sparse": pd.arrays.SparseArray([0, 3]),
            "band": pd.cut([1, 5], [0, 2, 9]),
            "tags": [[1], []],
        }
    ).set_axis(pd.Index([7, 9], name="person"))
    assert (table := read(frame)).values == {
        "when": [day(2024, 1, 1)] * 2,
        "month": [day(2024, 1, 1), None],
        "1": [1, 2.5],
        "mixed": [1.5, None],
        "money": [0.1, None],
        "clock": [9.5, None],
        "sparse": [0, 3],
        "band": ["(0, 2]", "(2, 9]"],
    }
    assert table.source.unreadable == {"tags": "list"}
    assert read(frame, ["PERSON"])["PERSON"] == [7, 9]
    with pytest.raises(InputError, match="'tags': its type, list, has no reading"):
        read(frame, ["tags"])
    with pytest.raises(TypeError, match="not ndarray"):
        read(np.eye(2))


def test_floats_are_not_copied_and_neither_polars_nor_pyarrow_is_needed():
    script = """
import sys
sys.modules["pyarrow"] = sys.modules["polars"] = None
import numpy as np, pandas as pd
from surestep._tables import Use, open_source
frame = pd.DataFrame({"x": [0.5, 2], "g": ["a", "b"], "day": ["2024-01-31", ""]})
with open_source(frame) as source:
    [chunk] = source.read([Use("x"), Use("g"), Use("day", "numbers")]).chunks
assert np.shares_memory(chunk.columns[Use("x")].values, frame.x.to_numpy())
assert chunk.columns[Use("day", "numbers")].values[0] == 19753
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_new_rows_must_have_the_fitted_kinds(read):
    fitted = read(
        pd.DataFrame({"day": pd.to_datetime(["2024-01-31"]), "g": ["Aa"], "zip": ["02134"]})
    )
    new = pd.DataFrame({"day": ["2024-02-01"], "g": ["aa"], "zip": [2134]})
    assert read(new, like=fitted).values == {
        "day": [day(2024, 2, 1)],
        "g": ["aa"],
        "zip": ["02134"],
    }
    assert read(new.assign(day=np.nan), like=fitted)["day"] == [None]
    assert read(new[:0], like=fitted).values == {"day": [], "g": [], "zip": []}
    with pytest.raises(InputError, match="row 1, column 'day': '45322' is not a date"):
        read(new.assign(day=45322), like=fitted)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", ["parquet", "ipc", "ipc_stream", "ndjson"])
def test_each_format_is_known_by_its_content_and_its_name_is_no_pattern(read, tmp_path, form, pack):
    columns = {"y": [1.234, None], "town": ["Zürich", "Bern"]}
    getattr(pl.DataFrame(columns), f"write_{form}")(path := tmp_path / "export [1]")
    path.write_bytes(pack(whole := path.read_bytes()))
    assert read(path, decimal="comma").values == columns
    with pytest.raises(InputError, match=r"is a damaged|needs one whole object"):
        read(whole[:-20])


def test_json_lines_may_differ_in_keys_and_types(read):
    lines = ['{"y": 1, "x": NaN}', *['{"y": 2}'] * 20, "", '{"x": 0.5, "y": "2.5", "z": "NaN"}']
    table = read("\ufeff" + "\r\n".join(lines), run=Run(chunk_rows=7))
    assert [table[name][::21] for name in "yxz"] == [[1, 2.5], [None, 0.5], [None, "NaN"]]


@pytest.mark.parametrize("line", ['{"y": 2', "[1]", '{"y": 2},'])
def test_a_bad_json_line_is_located(read, line):
    with pytest.raises(InputError, match="line 2: JSON Lines needs one whole object a line"):
        read(f'{{"y": 1}}\n{line}\n{{"y": 3}}\n')


def test_json_lines_of_strings_alone_hold_numbers_too(read):
    assert read('{"y": "1.5", "x": "2"}\n').values == {"y": [1.5], "x": [2]}
    assert read('{"y": 1.5, "x": "2"}\n').values == {"y": [1.5], "x": ["2"]}


def test_what_pandas_and_pyarrow_write(read):
    assert (table := read(FIXTURES / "pandas.parquet")).values == {
        "offset": [day(2024, 1, 1), None],  # 05:30 at +05:30.
        "year": [day(2024, 1, 1), None],
        "quarter": [day(2024, 4, 1), None],
        "month": [day(2024, 5, 1), None],
        "week": [day(2024, 5, 13), None],
        "week to Thursday": [day(2024, 5, 10), None],
        "hour": [day(2024, 5, 15, 6), None],
        "fiscal quarter": [day(2024, 4, 1), None],
        "category": ["1", "20"],
        "bool8": [1, 0],
        "decimal256": [1, 1],
    }
    assert list(table.source.unreadable) == ["interval"]


def test_what_duckdb_writes(read):
    assert (table := read(FIXTURES / "duckdb.parquet")).values == {
        "hugeint": [1, 2],
        "timestamp": [day(2024, 1, 1), None],  # The second is `infinity`.
        "date": [day(2024, 1, 1), None],
    }
    assert list(table.source.unreadable) == ["interval", "uuid", "map"]


@pytest.mark.parametrize("name", [None, "person"])
def test_the_index_that_pandas_stored_is_no_column_unless_asked_for(read, tmp_path, name):
    pd.DataFrame({"y": [1, 2, 3]}, pd.Index([9, 4, 5], name=name)).to_parquet(
        path := tmp_path / "a"
    )
    assert read(path).values == {"y": [1, 2, 3]}
    assert not name or read(path, [name])[name] == [9, 4, 5]


@pytest.mark.parametrize("dtype", [pa.float64(), pa.float32(), pa.int16(), pa.decimal128(22, 2)])
def test_markers_match_typed_numbers(read, tmp_path, dtype):
    pq.write_table(
        pa.table({"x": pa.array([3, -999, None, 0]).cast(dtype)}), path := tmp_path / "a"
    )
    assert read(path, missing=["?", "-999.0"])["x"] == [3, None, None, 0]
    assert read(path, role="labels", missing=["-999.0"])["x"] == ["3", None, None, "0"]


@pytest.mark.parametrize(
    ("dtype", "code"), [("float32", -99.9), ("float32", 99999999.0), ("float16", -9999.0)]
)
def test_a_marker_matches_in_floats_that_round_it(read, dtype, code):
    frame = pd.DataFrame({"x": np.array([code, 1.5], dtype)})
    assert read(frame, missing=[str(code)])["x"] == [None, 1.5]


def test_short_floats_are_the_decimals_that_were_meant(read):
    meant = [0.1, -1234.567, 0, None, 3e-9]
    assert read(pd.DataFrame({"x": np.array(meant, np.float32)}))["x"] == meant


def test_a_named_range_of_rows_is_an_index_too(read, tmp_path):
    frame = pd.DataFrame({"y": [1, 2, 3]}, pd.RangeIndex(2000, 2015, 5, name="year"))
    frame.to_parquet(path := tmp_path / "a", row_group_size=2)
    assert read(path, ["year"], run=Run(chunk_rows=2))["year"] == [2000, 2005, 2010]


def test_a_frame_matches_loosely_the_labels_that_were_read_loosely(read):
    new = pd.DataFrame({"y": ["zug", "Zug "]})
    assert read(new, like=read("y\nZug\n"))["y"] == ["Zug", "Zug"]
    assert read(pd.DataFrame({"y": pd.Categorical([1, "1"])}))["y"] == ["1", "1"]


def test_a_marker_matches_a_typed_date(read):
    frame = pl.DataFrame({"x": [dt.date(9999, 12, 31), dt.date(2024, 1, 31)]})
    assert read(frame, missing=["12/31/9999"])["x"] == [None, day(2024, 1, 31)]


def test_a_typed_infinity_is_located(read):
    with pytest.raises(InputError, match="the data, row 2, column 'x': 'inf' is not a finite"):
        read(frame := pd.DataFrame({"x": [1, np.inf]}))
    assert read(frame, missing=["inf"])["x"] == [1, None]


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_integers_that_arrow_lacks_are_read_and_change_no_other_column(read, tmp_path, writer):
    frame = pl.DataFrame(
        {
            "y": pl.Series([1, 2, 3], dtype=pl.Int16),
            "signed": pl.Series([-(2**100), None, 7], dtype=pl.Int128),
            "again": pl.Series([1, 0, -1], dtype=pl.Int128),
            "lists": pl.Series([[1], [], [2]], dtype=pl.List(pl.Int128)),
            "hash": pl.Series([2**128 - 1, 0, 1], dtype=pl.UInt128),
            "size": pl.Series([*"SLS"], dtype=pl.Enum([*"SL"])),
            "wait": pl.Series([0, 1, 3_600_000], dtype=pl.Duration("ms")),
        }
    )
    getattr(frame, writer)(path := tmp_path / "a")
    for role in ("any", "labels"):
        table, right = read(path, role=role), read(frame, role=role)
        assert (table.values, table.fields) == (right.values, right.fields)
    assert table["hash"] == [str(2**128 - 1), "0", "1"]
    assert read(path)["signed"] == [-(2.0**100), None, 7]
    assert list(table.source.unreadable) == ["lists"]

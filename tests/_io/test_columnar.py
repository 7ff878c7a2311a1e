import gzip
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

from surestep._core import InputError
from surestep._encoding.dataset import prepare
from surestep._encoding.selection import Selection
from surestep._io.typed import read_table

FIXTURES = Path(__file__).parent / "fixtures"
FRAME = pl.DataFrame({"y": [1.5, 2.0], "x": [1.234, None], "town": ["Zürich", "Bern"]})


def day(*parts):
    return datetime(*parts, tzinfo=UTC)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", ["parquet", "ipc", "ipc_stream", "ndjson"])
def test_each_format_gives_the_frame(tmp_path, form, pack):
    getattr(FRAME, f"write_{form}")(path := tmp_path / "data")
    path.write_bytes(pack(path.read_bytes()))
    assert read_table(path).frame.rows() == FRAME.rows()


def test_json_lines_may_differ_in_keys_and_types(load):
    lines = ['{"y": 1, "x": NaN}', *['{"y": 2}'] * 200, "", '{"x": 0.5, "y": 2.5, "z": "NaN"}']
    table = load("\ufeff" + "\r\n".join(lines))
    ends = [table.column(name).stored[[0, -1]].to_list() for name in "yxz"]
    assert ends == [[1, 2.5], [None, 0.5], [None, "NaN"]]


@pytest.mark.parametrize("line", ['{"y": 2', "[1]", '{"y": 2},'])
def test_a_bad_json_line_is_located(load, line):
    with pytest.raises(InputError, match="line 2: JSON Lines needs one whole object a line"):
        load(f'{{"y": 1}}\n{line}\n{{"y": 3}}\n')


def test_what_pandas_and_pyarrow_write(capfd):
    table = read_table(FIXTURES / "pandas.parquet")
    assert table.frame.to_dict(as_series=False) == {
        "offset": [day(2024, 1, 1), None],  # 05:30 at +05:30.
        "year": [day(2024, 1, 1), None],
        "quarter": [day(2024, 4, 1), None],
        "month": [day(2024, 5, 1), None],
        "week": [day(2024, 5, 13), None],
        "week to Thursday": [day(2024, 5, 10), None],
        "hour": [day(2024, 5, 15, 6), None],
        "category": ["1", "20"],
        "bool8": ["true", "false"],
    }
    left_out = [note.split("'")[1] for note in table.notes if note.startswith("Left out")]
    assert left_out == ["fiscal quarter", "interval", "decimal256"]
    assert capfd.readouterr().err == ""


def test_what_duckdb_writes(capfd):
    table = read_table(FIXTURES / "duckdb.parquet")
    assert table.frame.to_dict(as_series=False) == {
        "hugeint": [1, 2],
        "timestamp": [day(2024, 1, 1), None],  # The second is `infinity`.
        "date": [day(2024, 1, 1), None],
    }
    assert [note.split("'")[1] for note in table.notes] == ["interval", "uuid", "map"]
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["1", "20"])])
def test_a_declared_category_is_one_whatever_its_levels(load, dtype):
    frame = pl.DataFrame({"y": [5, 6, 8], "x": pl.Series(["1", "20", "1"], dtype=dtype)})
    table = load(frame.write_ipc(None).getvalue())
    assert prepare(table, "y").features[0].terms == ["x = 20"]
    assert prepare(table, "x").target.classes == ["1", "20"]
    assert prepare(table, "y", selection=Selection(numeric=["x"])).features[0].terms == ["x"]

"""Large tables and tables in many files: how they are cut changes nothing."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest

from surestep._core import InputError, Ranks
from surestep._core.packing import pack, unpack
from surestep._passes import Run
from surestep._tables import Field, Use, open_source
from surestep._tables.text import bulk, delimited

SPELLINGS = [
    lambda k, x: f"{x:.2f}",
    lambda k, x: f"{abs(x) + 1:.3f}",
    lambda k, x: f"{x:.2f}".replace(".", ","),
    lambda k, x: f"{x:.3e}",
    lambda k, x: f"${x:,.2f}",
    lambda k, x: str(k),
    lambda k, x: str(k % 7 - 3),
    lambda k, x: f"{k:03}",
    lambda k, x: f"{k % 5}.10" if k < 150 else f"w{k}",
    lambda k, x: ["Bern", "Zug", "Average", 'a "b"', "c;d,e"][k % 5],
    lambda k, x: f"2024-01-{k % 28 + 1:02} 10:{k % 60:02}:00",
    lambda k, x: f"2024-01-{k % 28 + 1:02}T10:00:00+02:00",
    lambda k, x: f"{k % 28 + 1}/3/2024",
    lambda k, x: str(x > 0),
]
ODD_CELLS = ["", "NA", "-", " ", "two\nlines", "1,234", "0x1F", "inf", " 7 ", "Total"]
ODD_LINES = ["", "{blank}", "{header}", "1", "{header}{blank}9", '"open']


@pytest.mark.parametrize("seed", range(20))
def test_the_quick_way_through_a_file_changes_no_result(read, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    separator = rng.choice([",", ";", "\t"])
    columns = {
        name: [SPELLINGS[kind](k, x) for k, x in enumerate(rng.normal(0, 100, 400))]
        for name, kind in zip("xyz", rng.integers(len(SPELLINGS), size=3), strict=True)
    }
    for _ in range(rng.integers(3)):
        columns[rng.choice([*"xyz"])][rng.integers(400)] = rng.choice(ODD_CELLS)
    lines = pd.DataFrame(columns).to_csv(index=False, sep=separator).split("\n")
    for odd in rng.choice(ODD_LINES, rng.integers(2)):
        lines.insert(rng.integers(120, 390), odd.format(blank=2 * separator, header=lines[0]))
    content = rng.choice(["\n", "\r\n"]).join(lines)

    def outcome(**run):
        try:
            table = read(content, run=Run(**run))
        except InputError as error:
            return error.option
        return table.values, table.fields, table.lines, sorted(table.notes), table.source.habits

    slow = outcome()
    monkeypatch.setattr(delimited, "_SMALL_FILE", 700)
    monkeypatch.setattr(delimited, "_FOOT", 100)
    monkeypatch.setattr(bulk, "_GLANCE", 3)
    assert outcome(chunk_rows=17, memory=100_000, threads=2) == slow


def test_a_large_clean_file_goes_the_quick_way_and_a_bad_last_row_is_located(read, monkeypatch):
    frame = pd.DataFrame({"y": np.arange(60_000) % 977 / 8, "g": ["a", "b"] * 30_000})
    seen, rows = [], delimited.Delimited._rows
    monkeypatch.setattr(
        delimited.Delimited, "_rows", lambda *a, **k: seen.extend(a[1]) or rows(*a, **k)
    )
    content = frame.to_csv(index=False)
    assert read(content, run=Run(memory=10**6)).values == frame.to_dict("list")
    assert len(seen) < 30_000
    with pytest.raises(InputError, match="line 60002, column 'y': 'oops' is not a number"):
        read(content + "oops,a\n")
    assert len(read(content + f"{frame.y.sum()},Total\n", ["y"]).lines) == 60_000


@pytest.mark.parametrize("group", [3, 40, 1000])
@pytest.mark.parametrize("threads", [1, 3])
def test_parquet_comes_in_chunks_again_and_again(tmp_path, group, threads):
    frame = pd.DataFrame({"y": np.arange(100.0), "g": pd.Categorical([*"abcd"] * 25)})
    frame.to_parquet(path := tmp_path / "a", row_group_size=group)
    with open_source(path, run=Run(10_000, threads=threads, chunk_rows=7)) as source:
        like = {Use("y"): Field("y", "number")}  # To predict, nothing is kept.
        chunks = source.read([Use("y"), Use("g")], like).chunks
        assert [chunks.parts[k]().size for k in (4, 2, 3)] == [chunks.sizes[k] for k in (4, 2, 3)]
        for _ in range(2):
            frames = list(chunks)
            assert max(sizes := [each.size for each in frames]) <= 7
            assert sizes == list(chunks.sizes)
            for each in frames:
                assert each.columns[Use("y")].values.tolist() == (each.lines - 1).tolist()
        frame.assign(y=0.0).to_parquet(path)
        with pytest.raises(InputError, match="a changed while it was being read"):
            list(chunks)


def test_a_name_with_a_dot_is_no_path_into_a_record(read, tmp_path):
    pl.DataFrame({"a": [{"c": 0}], "a.b": [1], "y": [2]}).write_parquet(path := tmp_path / "a")
    assert read(path).values == {"a.b": [1], "y": [2]}


def test_a_partitioned_folder_has_its_keys_as_columns(read, tmp_path):
    columns = {"y": [1, 2, 3], "year": [9, 9, 10], "region": ["NA", "a/b c", None]}
    pd.DataFrame(columns).to_parquet(tmp_path / "sales", partition_cols=["year", "region"])
    (tmp_path / "sales" / "_SUCCESS").touch()
    pl.DataFrame(columns).write_parquet(tmp_path / "again", partition_by="region")
    for folder in ("sales", "again"):
        table = read(tmp_path / folder)
        assert sorted(zip(*map(table.values.get, columns), strict=True)) == list(
            zip(*columns.values(), strict=True)
        )


def test_a_key_that_pandas_stored_as_labels_stays_so_and_a_pattern_keeps_it(read, tmp_path):
    pd.DataFrame({"y": [1, 2], "state": ["11", "36"]}).to_parquet(
        tmp_path / "a", partition_cols=["state"]
    )
    for data in (tmp_path / "a", tmp_path / "a" / "**" / "*.parquet"):
        assert read(data).values == {"y": [1, 2], "state": ["11", "36"]}


def test_several_files_are_the_joined_file(read, save, tmp_path):
    paths = [save("y,x\n1,1.500\n", "b.csv"), save("Title\nX,y\n0.5,2\n", "a.csv"), save("y,x\n")]
    assert (table := read(paths)).values == {"y": [1, 2], "x": [1.5, 0.5]}
    assert table.notes[-1].endswith("It has no rows.")
    assert table.source.name.endswith("b.csv (with 2 more files)")
    assert read(tmp_path / "**" / "*.csv")["y"] == [2, 1]
    for data, message in [
        ([paths[0], paths[0]], "is named twice"),
        (tmp_path / "*.tsv", "no file matches"),
        ([paths[0], save("y;x\n1;2\n")], "is separated by ';', but .* is separated by ','"),
        ([paths[0], save("y,z\n1,2\n")], "has no column 'x', but .*b.csv has"),
        (
            [paths[0], save("y,x\n1,2.5\nno,3\n", "c")],
            "c, line 3, column 'y': 'no' is not a number",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            read(data)


def test_files_may_differ_in_width_of_type_but_not_in_kind(read, tmp_path):
    def shards(*columns):
        for k, cells in enumerate(columns):
            pl.DataFrame({"x": cells}).write_parquet(tmp_path / f"{k}.parquet")
        return [tmp_path / f"{k}.parquet" for k in range(len(columns))]

    assert read(shards([1], [1.5], pl.Series([None], dtype=pl.String)))["x"] == [1, 1.5, None]
    assert (
        read(shards([0.1], pl.Series([0.1], dtype=pl.Float32)), role="labels")["x"] == ["0.1"] * 2
    )
    with pytest.raises(InputError, match="types that do not go together"):
        read(shards([1], ["a"]))


class Threads(Ranks):
    """Ranks as threads of one process."""

    def __init__(self, index, slots, barrier):
        super().__init__()
        self.index, self.count, self._slots, self._barrier = index, len(slots), slots, barrier

    def gather(self, item):
        self._slots[self.index] = pack(item)
        self._barrier.wait(20)
        items = [unpack(np.concatenate(each)) for each in self._slots]
        self._barrier.wait(20)
        return items


def on_ranks(count, paths):
    slots, barrier = [None] * count, threading.Barrier(count)

    def job(index):
        with open_source(paths, run=Run(ranks=Threads(index, slots, barrier))) as source:
            table = source.read([Use("y"), Use("g")])
            return table, [k for frame in table.chunks for k in frame.ids.tolist()]

    with ThreadPoolExecutor(count) as pool:
        return zip(*pool.map(job, range(count)), strict=True)


def test_ranks_share_out_the_files_and_kinds_come_from_all_rows(save):
    paths = [save("y,g\n1,1\n2,\n"), save("y,g\n3,a\n4,b\n5,c\n")]
    tables, ids = on_ranks(3, paths)
    assert ids == ([0, 1], [], [2, 3, 4])
    assert {table.fields[Use("g")].kind for table in tables} == {"category"}
    assert all(table.notes[-1].startswith("No file is left for 1 rank") for table in tables)


def test_ranks_share_out_one_parquet_file_by_its_row_groups(tmp_path):
    pd.DataFrame({"y": range(7), "g": "a"}).to_parquet(path := tmp_path / "a", row_group_size=2)
    tables, ids = on_ranks(2, path)
    assert (ids, tables[1].notes) == (([0, 1, 2, 3], [4, 5, 6]), [])

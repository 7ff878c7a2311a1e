"""Signals, a full disk and standard input."""

import gzip
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import polars as pl
import pytest

COMMAND = [sys.executable, "-m", "surestep"]


@pytest.fixture
def folder(surestep, rents, tmp_path):
    assert surestep("fit data.csv --target rent -o model.json", data=rents, out="earlier").code == 0
    return sorted(tmp_path.iterdir())


@pytest.fixture(params=[signal.SIGTERM, signal.SIGHUP])
def ending(request):
    """The tests themselves may run with the signal ignored, as under nohup."""
    before = signal.signal(request.param, signal.SIG_DFL)
    yield request.param
    signal.signal(request.param, before)


def test_a_signal_leaves_the_earlier_output_and_nothing_else(surestep, folder, monkeypatch, ending):
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(ending))
    outcome = surestep("predict model.json data.csv -o out.csv")
    assert (outcome.code, outcome.err) == (128 + ending, "Terminated.\n")
    assert (Path("out.csv").read_text(), sorted(Path.cwd().iterdir())) == ("earlier", folder)
    assert signal.getsignal(ending) == signal.SIG_DFL


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("line", ["predict model.json data.csv", "fit data.csv --target rent"])
def test_a_full_disk_behind_standard_output_ends_in_one_line(folder, line):
    with Path("/dev/full").open("wb") as full:
        run = subprocess.run([*COMMAND, *line.split()], stdout=full, stderr=subprocess.PIPE)
    lines = run.stderr.decode().splitlines()
    errors = [each for each in lines if not each.startswith(("Formula", "Fitting", "pass", "fit"))]
    assert errors == ["Error: cannot write the output: No space left on device"]
    assert run.returncode == 1


def test_a_full_disk_behind_the_rows_on_disk_ends_in_one_line(surestep, folder, monkeypatch):
    if not Path("/dev/full").exists():
        pytest.skip("needs a device that is always full")
    Path("long.csv").write_text("y,x\n" + "".join(f"{k % 7},{k}\n" for k in range(40_000)))
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: Path("/dev/full").open("w+b"))  # noqa: SIM115
    earlier = Path("model.json").read_bytes()
    outcome = surestep("fit long.csv --target y --memory 1MB -o model.json")
    assert (outcome.code, outcome.err.count("Error")) == (1, 1)
    assert "a temporary file (TMPDIR names the folder): No space left" in outcome.err
    assert Path("model.json").read_bytes() == earlier


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_a_dash_is_standard_input(surestep, folder, form):
    getattr(pl.read_csv("data.csv"), f"write_{form}")("copy")
    content = Path("copy").read_bytes()
    source, sink = os.pipe()
    os.write(sink, gzip.compress(content) if form == "csv" else content)
    own = os.dup(0)
    os.dup2(source, 0)
    for descriptor in (source, sink):
        os.close(descriptor)
    try:
        piped = surestep("predict model.json -")
    finally:
        os.dup2(own, 0)
        os.close(own)
    assert piped == surestep("predict model.json data.csv")
    assert len(piped.out.splitlines()) == 25

import subprocess
import sys

from surestep import __version__


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "surestep", "fit", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "--target COLUMN" in run.stdout
    assert "typer" in imported
    assert not imported & {"matplotlib", "numba", "pandas", "pyarrow", "scipy", "sklearn"}


def test_a_small_fit_loads_no_heavy_library(tmp_path, rents):
    (path := tmp_path / "rents.csv").write_text(rents)
    command = [sys.executable, "-X", "importtime", "-m", "surestep", "fit", path, "--target=rent"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "town[T.Zug]" in run.stdout
    assert not imported & {"matplotlib", "numba", "pandas", "polars", "scipy.stats", "sklearn"}


def test_version(surestep):
    assert surestep("--version") == (0, f"surestep {__version__}\n", "")

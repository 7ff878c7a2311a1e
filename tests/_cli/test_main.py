import subprocess
import sys

from surestep import __version__


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "surestep", "fit", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "--target COLUMN" in run.stdout
    assert "typer" in imported
    assert not imported & {"matplotlib", "numba", "polars", "scipy", "sklearn"}


def test_version(surestep):
    assert surestep("--version") == (0, f"surestep {__version__}\n", "")

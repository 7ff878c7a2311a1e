import subprocess
import sys


def test_import_loads_no_heavy_library():
    code = "import sys, surestep; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"scipy", "sklearn", "numba", "torch", "matplotlib", "polars", "rich"}
    assert "surestep" in loaded.stdout.split()
    assert not heavy & set(loaded.stdout.split())

import subprocess
import sys


def test_import_loads_no_heavy_library():
    code = "import sys, surestep; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"scipy", "sklearn", "numba", "torch", "jax", "matplotlib", "pandas", "pyarrow", "rich"}
    assert "surestep" in loaded.stdout.split()
    assert not heavy & set(loaded.stdout.split())


def test_the_jax_backend_loads_no_other():
    code = "import sys, surestep.optax; sys.exit(len({'torch', 'numba'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", code], check=True)

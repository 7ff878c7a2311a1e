"""The package must start wherever it is put, and never run a stale kernel."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import surestep

SOURCE = Path(surestep.__file__).parent

ONE_KERNEL = """
import json, numpy as np, surestep.linear_model
from surestep._losses import LOSSES
from surestep.linear_model._kernels import rowwise

out = np.empty(1)
rowwise.values(LOSSES["squared_error"], np.full(1, 3.0), np.ones(1), out)
print(json.dumps([surestep.__file__, out[0], sum(rowwise.values.stats.cache_hits.values())]))
"""

TRAINING = """
import json, torch
from surestep.torch import SureStep

x = torch.nn.Parameter(torch.full((3,), 2.0, dtype=torch.float64))
optimizer = SureStep([x])
for _ in range(5):
    optimizer.zero_grad()
    (loss := (x - torch.arange(3)).square().sum()).backward()
    optimizer.step(loss=loss)
result = x.tolist()
"""

FITS = """
import warnings, numpy as np
from scipy import sparse
from surestep.linear_model import LinearClassifier, LinearRegressor

X, noise = np.split(np.random.default_rng(0).normal(size=(30, 3)), [2], axis=1)
y, short = X[:, 0] + noise[:, 0], {"random_state": 0, "max_iter": 3}
with warnings.catch_warnings(action="ignore"):
    models = [
        LinearRegressor("absolute_error", random_state=0).fit(X @ [[1, 1], [0, 1e-7]], y),
        LinearClassifier(alpha=0, random_state=0).fit(X, X[:, 0] > 0),
        LinearClassifier(random_state=0).fit(sparse.csr_array(X), y > 0),
        LinearRegressor(solver="ima_sps_safe", **short).fit(X, y),
        LinearRegressor(random_state=0).partial_fit(X, y),
    ]
fits = [[each.status_, getattr(each, "objective_", each.coef_.sum())] for each in models]
"""

# Without compiling, a kernel's helpers are Python calls, so a profiler sees their modules.
WATCH = """
import sys
from surestep import _compiler

used, kernels = set(), []

def watch(frame, event, _):
    module = frame.f_globals.get("__name__", "")
    is_kernel = "_kernels" in module and frame.f_back.f_globals is vars(_compiler)
    if event == "call" and is_kernel:
        kernels.append(module)
    if event == "call" and kernels and module.startswith("surestep"):
        used.add((kernels[-1], module))
    if event == "return" and is_kernel:
        kernels.pop()
"""


def run(script, path, **environment):
    inherited = {key: value for key, value in os.environ.items() if "NUMBA" not in key}
    environment = inherited | {key: str(value) for key, value in environment.items()}
    command = [
        sys.executable,
        "-B",
        "-c",
        f"import sys; sys.path.insert(0, {str(path)!r})\n{script}",
    ]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def run_here(script):
    exec(script, names := {})
    return names


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(SOURCE, tmp_path / "src/surestep", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path / "src"


@pytest.fixture
def homeless(tmp_path):
    """An environment whose folders are below a file, where not even root can write."""
    (file := tmp_path / "file").touch()
    return dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), file / "below")


def test_without_a_writable_folder(copy, homeless):
    for package in list(copy.rglob("__init__.py")):
        (package.parent / "__pycache__").touch()
    assert run(ONE_KERNEL, copy, **homeless) == [str(copy / "surestep/__init__.py"), 2, 0]


def test_from_a_zip_without_a_writable_folder(copy, homeless):
    pytest.importorskip("torch")
    archive = shutil.make_archive(str(copy), "zip", copy)
    script = ONE_KERNEL.replace("print(json.dumps([", f"{TRAINING}\nprint(json.dumps([result, ")
    trained, file, value, _ = run(script, archive, **homeless)
    assert (file.startswith(archive), value) == (True, 2)
    assert trained == pytest.approx(run_here(TRAINING)["result"])


def test_a_cached_kernel_is_reused_until_a_module_that_it_uses_changes(copy):
    # The estimators take seconds to import, and the kernel needs none of them.
    (copy / "surestep/linear_model/__init__.py").write_text("")
    assert [run(ONE_KERNEL, copy)[1:] for _ in range(2)] == [[2, 0], [2, 1]]
    loss = copy / "surestep/_losses/quadratic.py"
    loss.write_text(loss.read_text().replace("slope * slope / 2", "slope * slope / 4"))
    assert run(ONE_KERNEL, copy)[1:] == [3, 0]


@pytest.fixture(scope="module")
def interpreted():
    pytest.importorskip("torch")
    script = f"""{WATCH}\n{TRAINING}\nimport surestep.linear_model\nsys.setprofile(watch)\n{FITS}
sys.setprofile(None)
print(json.dumps({{"result": result, "fits": fits, "used": sorted(used)}}))"""
    return run(script, SOURCE.parent, NUMBA_DISABLE_JIT=1)


def test_without_compiling_the_results_are_the_same(interpreted):
    assert interpreted["result"] == pytest.approx(run_here(TRAINING)["result"])
    for fit, (status, figure) in zip(interpreted["fits"], run_here(FITS)["fits"], strict=True):
        assert fit == [status, pytest.approx(figure, rel=1e-4, abs=1e-10)]


def test_a_kernels_fingerprint_covers_every_module_that_it_calls(interpreted):
    from surestep._compiler import covered_modules

    run_here("import surestep.linear_model")
    used = {tuple(pair) for pair in interpreted["used"]}
    assert {"surestep._losses.logistic", "surestep._rules.polyak"} <= {module for _, module in used}
    assert [pair for pair in used if pair[1] not in covered_modules(pair[0])] == []

"""How a whole `torchrun ... -m surestep fit` job ends."""

import json
import subprocess
import sys

import pytest

pytest.importorskip("torch.distributed")

# The command, with rank 1 meeting its fate in the middle of the fit.
FAULTY = """
import os, signal, time
from surestep._cli import main
from surestep._model import estimation

if os.environ["RANK"] == "1":
    estimation.solve = lambda *arguments: {fate}
main()
"""
# The command, which then lists the threads that are left.
WATCHED = """
import atexit
from pathlib import Path
from surestep._cli import main

atexit.register(lambda: print([f.read_text() for f in Path("/proc/self/task").glob("*/comm")]))
main()
"""


@pytest.fixture
def fit(tmp_path):
    """Fit two shards, in neither of which x varies, over an earlier model."""
    (tmp_path / "a.csv").write_text("y,x\n0,0\n2,0\n")
    (tmp_path / "b.csv").write_text("y,x\n3,1\n5,1\n")
    (tmp_path / "model.json").write_text("earlier")

    def fit(*options, code=None):
        program = ["--no-python", sys.executable, "-c", code] if code else ["-m", "surestep"]
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
        torchrun += ["--local-addr=127.0.0.1", "--nproc-per-node=2"]
        command = [*torchrun, *program, "fit", "*.csv", "--target", "y", "-o", "model.json"]
        job = subprocess.run(
            [*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=180
        )
        assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "b.csv", "model.json"]
        assert ((tmp_path / "model.json").read_text() == "earlier") == (job.returncode != 0)
        return job

    return fit


def test_a_job_prints_one_result(fit):
    [result] = json.loads(fit("--json").stdout)["fits"]
    assert (result["intercept"], result["coefficients"]["x"]) == pytest.approx((1, 3))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_gloo_thread_is_left_to_abort_the_shutdown(fit):
    output = fit(code=WATCHED).stdout
    assert "python" in output
    assert "gloo" not in output


def test_a_bad_shard(fit, tmp_path):
    (tmp_path / "b.csv").write_text("y,x\n3,1\n5,one\n")
    job = fit()
    assert job.returncode == 1
    assert job.stderr.count("Error: b.csv, line 3, column 'x': 'one' is not a number") == 1


def test_a_killed_rank(fit):
    job = fit(code=FAULTY.format(fate="os.kill(os.getpid(), signal.SIGKILL)"))
    assert job.returncode == 1
    assert "SIGKILL" in job.stderr


def test_a_silent_rank(fit):
    job = fit("--timeout", "5", code=FAULTY.format(fate="time.sleep(1000)"))
    assert job.returncode == 1
    assert "Error: rank 0 lost another rank" in job.stderr

"""Real processes on loopback. One job runs many checks, since starting it is what takes time."""

import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
DATA_PARALLEL = [
    *("joined_batch", "one_all_reduce", "accumulation", "explicit_group", "skipping_together"),
    *("distributed_checkpoint", "hook_ignores_buckets", "hook_under_loss_scaling"),
    *("hook_checkpoint", "hook_removes_an_outlier", "hook_averages_sparse_gradients"),
    *("tensor_parallel", "two_dimensional_mesh", "gathered_root_sees_the_average"),
    *("refused_shardings", "another_world_size", "muon", "muon_shares_its_matrices"),
    "pretrained_shards",
]
ORACLES = ["worked_example", "worked_example_by_hook", "same_as_in_process", "ranks_that_disagree"]


def torchrun(ranks, *arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    command = [*launcher, "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}", *arguments]
    job = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False)
    if job.returncode:
        pytest.fail(job.stdout + job.stderr)
    return job.stdout


def test_data_parallel_training(tmp_path):
    output = torchrun(2, PROGRAMS / "data_parallel.py", tmp_path, *DATA_PARALLEL)
    # Some releases of Gloo announce each new group in between.
    assert [word for word in output.split() if word in DATA_PARALLEL] == DATA_PARALLEL


def test_minimize_and_solve_vi():
    assert torchrun(3, PROGRAMS / "oracles.py", *ORACLES).split()[-len(ORACLES) :] == ORACLES


def test_a_restarted_job_ends_where_an_unbroken_one_does(tmp_path):
    unbroken = torchrun(2, PROGRAMS.parents[2] / "examples" / "distributed.py", tmp_path / "a")
    restarted = torchrun(2, "--max-restarts=1", PROGRAMS / "dying.py", tmp_path / "b")
    assert "From step 100." in restarted
    assert restarted.split()[-1] == unbroken.split()[-1]
    assert float(unbroken.split()[-1]) == pytest.approx(4, abs=0.5)

import os
import runpy
import subprocess
import sys
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import lightning
import pytest
import torch
from accelerate import Accelerator
from safetensors.torch import load_file
from torch.utils.data import DataLoader

from surestep.torch import SPSSafe, SureStep
from surestep.torch.accelerate import adapt

from . import runs
from .runs import BATCH, BOUNDED, assert_same, flat, reference, weights_in

TRAINERS = [runs.in_accelerate, runs.in_lightning, runs.in_hugging_face]
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("with_*.py"))


@pytest.mark.parametrize(("scaled", "overflow"), [(False, None), (True, None), (True, 2)])
@pytest.mark.parametrize("optimizer", [BOUNDED, SPSSafe])
@pytest.mark.parametrize("run", [runs.in_a_loop, *TRAINERS])
def test_four_micro_batches_equal_one_batch(job, run, optimizer, scaled, overflow):
    job = replace(job, optimizer=optimizer, scaled=scaled, overflow=overflow)
    assert_same(run(job), reference(job))


@pytest.mark.parametrize("optimizer", [SPSSafe, SureStep])
@pytest.mark.parametrize("run", TRAINERS)
def test_outside_clipping_is_off_where_it_harms(job, run, optimizer):
    job = replace(job, optimizer=optimizer, clip=0.01)
    assert_same(run(job), reference(job))


@pytest.mark.parametrize(
    ("run", "adapter", "stand_in"),
    [
        (runs.in_lightning, "SureStepCallback", lightning.Callback),
        (runs.in_hugging_face, "adapt_trainer", lambda trainer: None),
    ],
)
def test_a_trainer_without_its_adapter_warns_once(job, monkeypatch, run, adapter, stand_in):
    def warnings_of(job):
        with warnings.catch_warnings(record=True, action="always") as caught:
            run(job)
        return sum("Without its adapter" in str(each.message) for each in caught)

    assert warnings_of(replace(job, optimizer=SureStep)) == 0
    monkeypatch.setattr(runs, adapter, stand_in)
    assert warnings_of(replace(job, optimizer=SureStep, folder=job.folder / "bare")) == 1


@pytest.mark.parametrize("run", TRAINERS)
def test_other_optimizers_are_still_clipped(job, run):
    # The Hugging Face Trainer clips to 1 by default.
    job = replace(job, optimizer=partial(torch.optim.SGD, lr=1.0), clip=1.0, size=BATCH)
    assert (run(job) - flat(runs.Net())).norm().item() == pytest.approx(1.0, rel=1e-5)


@pytest.mark.parametrize("run", TRAINERS)
def test_a_resumed_run_ends_where_an_unbroken_one_does(job, run):
    unbroken = run(job)
    assert torch.equal(run(replace(job, resume=True)), unbroken)


@pytest.mark.parametrize(
    ("run", "load"),
    [
        (runs.in_accelerate, lambda folder: load_file(folder / "model.safetensors")),
        (runs.in_lightning, lambda folder: torch.load(folder / "step=3.ckpt")["state_dict"]),
        (runs.in_hugging_face, lambda folder: load_file(folder / "checkpoint-3/model.safetensors")),
    ],
)
def test_checkpoints_hold_the_averaged_weights(job, run, load):
    run(job)
    assert_same(weights_in(load(job.folder)), reference(job, steps=3))


@pytest.mark.parametrize("run", TRAINERS)
def test_a_short_last_window(job, run):
    # Lightning and accelerate halve its loss and gradient: with no safeguard, the same step.
    job = replace(job, optimizer=partial(SPSSafe, safeguard=1e-12), size=2 * BATCH + BATCH // 2)
    assert_same(run(job), reference(job))


def test_accelerate_forgets_a_dropped_batch_and_adapts_once(job):
    accelerator, net = Accelerator(cpu=True), runs.Net()
    optimizer = accelerator.prepare(SPSSafe(net.parameters()))
    adapt(accelerator)
    adapt(accelerator)
    batch = next(iter(DataLoader(job.rows(), BATCH)))
    for _ in range(2):
        net.zero_grad()
        accelerator.backward(net(**batch)["loss"])
    optimizer.step()
    assert_same(flat(net), reference(replace(job, optimizer=SPSSafe), steps=1))


def test_accelerate_refuses_to_guess_between_optimizers():
    accelerator, (x, y) = Accelerator(cpu=True), (torch.ones(1).requires_grad_() for _ in "xy")
    adapt(accelerator)
    accelerator.prepare(SureStep([x]), SureStep([y]))
    with pytest.raises(ValueError, match="several optimizers"):
        accelerator.backward(x.sum())


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_learn(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(path), run_name="__main__")["error"] < 0.1


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", runs.__file__, folder],
        env=os.environ | loopback,
        check=True,
        timeout=300,
    )
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("run", ["in_lightning", "in_hugging_face"])
def test_two_ranks_equal_one_process_on_the_joined_batch(job, replicas, run):
    assert torch.equal(replicas[0][run], replicas[1][run])
    assert_same(replicas[0][run], reference(job))

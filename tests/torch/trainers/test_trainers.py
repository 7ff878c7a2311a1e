import os
import runpy
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
import transformers
from accelerate import Accelerator
from accelerate.state import GradientState
from safetensors.torch import load_file
from torch.utils.data import DataLoader

from surestep.torch import SPSSafe, SureStep
from surestep.torch.accelerate import adapt

from . import runs
from .runs import BATCH, Job, flat, reference

TRAINERS = [runs.in_accelerate, runs.in_lightning, runs.in_hugging_face]
EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("with_*.py"))
assert_same = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-9)


@pytest.fixture(autouse=True)
def fresh_accelerate():
    # This state is global, and a finished Trainer's loader would end every later window early.
    GradientState._reset_state()


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path, micro_batches=4)


def weights_in(state_dict):
    net = runs.Net()
    net.load_state_dict({name.removeprefix("net."): value for name, value in state_dict.items()})
    return flat(net)


@pytest.mark.parametrize(("scaled", "overflow"), [(False, None), (True, None), (True, 2)])
@pytest.mark.parametrize("optimizer", [SureStep, SPSSafe])
@pytest.mark.parametrize("run", [runs.in_a_loop, *TRAINERS])
def test_four_micro_batches_equal_one_batch(job, run, optimizer, scaled, overflow):
    job = replace(job, optimizer=optimizer, scaled=scaled, overflow=overflow)
    assert_same(run(job), reference(job))


@pytest.mark.parametrize("run", TRAINERS)
def test_outside_clipping_is_off(job, run):
    job = replace(job, optimizer=SPSSafe, clip=0.01)
    assert_same(run(job), reference(job))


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


def test_lightning_validates_and_saves_bare_weights_averaged(job):
    module = runs.Module()
    trainer = runs.lightning_trainer(
        job, weights_only=True, val_check_interval=8, limit_val_batches=1, num_sanity_val_steps=0
    )
    trainer.fit(module, job.loader(), job.loader())
    assert_same(module.validated, [reference(job, steps) for steps in (2, 4, 6)])
    saved = torch.load(job.folder / "step=3.ckpt")["state_dict"]
    assert_same(weights_in(saved), reference(job, steps=3))


def test_lightning_skips_a_batch_with_no_loss(job):
    class Choosy(runs.Module):
        def training_step(self, batch):
            return None if batch["spoiled"].any() else super().training_step(batch)

    job, module = replace(job, overflow=2, clip=0.5), Choosy()
    trainer = runs.lightning_trainer(job)
    trainer.fit(module, job.loader())
    assert_same(flat(module), reference(job))
    assert trainer.gradient_clip_val == 0.5


def test_lightning_manual_optimization(job):
    class Manual(runs.Module):
        def training_step(self, batch):
            self.optimizers().zero_grad()
            self.manual_backward(super().training_step(batch))
            self.optimizers().step()

    job, module = replace(job, micro_batches=1, scaled=True, overflow=2), Manual()
    module.automatic_optimization = False
    runs.lightning_trainer(job).fit(module, job.loader())
    assert_same(flat(module), reference(job))


def test_hugging_face_ends_averaged_without_a_checkpoint(job):
    trainer = runs.hugging_face_trainer(job, save_strategy="no")
    trainer.train()
    assert_same(flat(trainer.model), reference(job))


def test_hugging_face_evaluates_averaged_and_keeps_the_best_model(job):
    trainer = runs.hugging_face_trainer(
        job,
        eval_strategy="steps",
        eval_steps=3,
        load_best_model_at_end=True,
        metric_for_best_model="earliness",
    )
    seen = []

    def metrics(prediction):
        seen.append(flat(trainer.model))
        return {"earliness": -len(seen)}

    trainer.compute_metrics = metrics
    trainer.train()
    assert_same(seen, [reference(job, steps=3), reference(job)])
    assert_same(flat(trainer.model), seen[0])


def test_hugging_face_weighs_micro_batches_by_their_tokens(job):
    def train(micro_batches):
        torch.manual_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = transformers.LlamaConfig(vocab_size=11, num_hidden_layers=1, **sizes)
        rows = [
            {"input_ids": ids, "labels": ids.masked_fill(torch.arange(8) > 1 + row % 7, -100)}
            for row, ids in enumerate(torch.randint(11, (3 * BATCH + 4, 8)))
        ]
        model = transformers.LlamaForCausalLM(config).double()
        own = replace(job, optimizer=SPSSafe, micro_batches=micro_batches)
        runs.hugging_face_trainer(own, model, rows, save_strategy="no").train()
        return flat(model)

    # The model computes its loss in single precision.
    assert_same(train(4), train(1), rtol=1e-3, atol=1e-4)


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

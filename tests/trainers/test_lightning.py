"""Lightning's own settings and tools."""

import warnings
from dataclasses import replace

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader

from surestep.torch import SPSSafe

from . import runs
from .runs import assert_same, flat, reference, weights_in


def test_forgetting_the_callback_warns(job):
    trainer = lightning.Trainer(max_steps=1, accumulate_grad_batches=2, barebones=True)
    with pytest.warns(RuntimeWarning, match="SureStepCallback"):
        trainer.fit(runs.Module(), job.loader())


@pytest.mark.parametrize(("optimizer", "scaled"), [(runs.BOUNDED, False), (SPSSafe, True)])
def test_the_batch_size_finder_is_served_and_leaves_no_trace(job, optimizer, scaled):
    job = replace(job, optimizer=optimizer, scaled=scaled, clip=0.01)

    class Sized(runs.Module):
        batch_size = 2

        def train_dataloader(self):
            return DataLoader(job.rows(), self.batch_size)

        val_dataloader = train_dataloader

    module, trainer = Sized(optimizer), runs.lightning_trainer(job, default_root_dir=job.folder)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        Tuner(trainer).scale_batch_size(module, max_trials=2)
        module.batch_size = job.micro_batch
        trainer.fit(module)
    assert_same(flat(module), reference(job))


def test_an_earlier_callback_sees_the_average_at_an_epochs_end(job):
    seen, trainer = [], runs.lightning_trainer(job)
    listener = LambdaCallback(on_train_epoch_end=lambda _, module: seen.append(flat(module)))
    trainer.callbacks.insert(0, listener)
    trainer.fit(runs.Module(), job.loader())
    assert_same(seen, [reference(job)])


def test_it_validates_and_saves_bare_weights_averaged(job):
    module = runs.Module()
    trainer = runs.lightning_trainer(
        job, weights_only=True, val_check_interval=8, limit_val_batches=1, num_sanity_val_steps=0
    )
    trainer.fit(module, job.loader(), job.loader())
    assert_same(module.validated, [reference(job, steps) for steps in (2, 4, 6)])
    saved = torch.load(job.folder / "step=3.ckpt")["state_dict"]
    assert_same(weights_in(saved), reference(job, steps=3))


def test_it_skips_a_batch_with_no_loss(job):
    class Choosy(runs.Module):
        def training_step(self, batch):
            return None if batch["spoiled"].any() else super().training_step(batch)

    job, module = replace(job, overflow=2, clip=0.5), Choosy()
    trainer = runs.lightning_trainer(job)
    trainer.fit(module, job.loader())
    assert_same(flat(module), reference(job))
    assert trainer.gradient_clip_val == 0.5


def test_manual_optimization(job):
    class Manual(runs.Module):
        def training_step(self, batch):
            self.optimizers().zero_grad()
            self.manual_backward(super().training_step(batch))
            self.optimizers().step()

    job, module = replace(job, micro_batches=1, scaled=True, overflow=2), Manual()
    module.automatic_optimization = False
    runs.lightning_trainer(job).fit(module, job.loader())
    assert_same(flat(module), reference(job))

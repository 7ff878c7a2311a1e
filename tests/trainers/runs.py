"""One small regression, trained in each setting. Run by torchrun, it saves each rank's weights."""

import math
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import lightning
import torch
import transformers
from accelerate import Accelerator
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from torch.utils.data import DataLoader, SequentialSampler

from surestep.torch import SureStep
from surestep.torch.accelerate import adapt as adapt_accelerator
from surestep.torch.lightning import SureStepCallback
from surestep.torch.transformers import adapt as adapt_trainer

BATCH, STEPS = 16, 6
# It averages its weights, and its step depends on the loss.
BOUNDED = partial(SureStep, lower_bound=0.0)
assert_same = partial(torch.testing.assert_close, rtol=1e-9, atol=1e-9)


@dataclass
class Job:
    folder: Path
    optimizer: Callable = BOUNDED
    micro_batches: int = 1
    ranks: int = 1
    scaled: bool = False
    # The step whose gradient overflows.
    overflow: int | None = None
    size: int = BATCH * STEPS
    clip: float | None = None
    resume: bool = False

    def rows(self):
        generator = torch.Generator().manual_seed(0)
        x = torch.randn(self.size, 3, dtype=torch.float64, generator=generator)
        spoiled = [torch.tensor(row // BATCH == self.overflow) for row in range(self.size)]
        rows = zip(x, 3 * x.sin().sum(1) + 2, spoiled, strict=True)
        return [{"x": x, "labels": y, "spoiled": bad} for x, y, bad in rows]

    @property
    def micro_batch(self):
        return BATCH // self.micro_batches // self.ranks

    def loader(self):
        return DataLoader(self.rows(), self.micro_batch)

    def scaler(self):
        return torch.amp.GradScaler("cpu", growth_interval=2, enabled=self.scaled)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        layers = torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1)
        self.layers = torch.nn.Sequential(*layers).double()

    def forward(self, x, labels, spoiled):
        output = self.layers(x).squeeze(1)
        if output.requires_grad and spoiled.any():
            # As in a real overflow, the loss stays finite.
            output.register_hook(lambda gradient: gradient * math.inf)
        return {"loss": (output - labels).square().mean(), "output": output}


class Module(lightning.LightningModule):
    def __init__(self, optimizer=BOUNDED):
        super().__init__()
        self.net, self.optimizer, self.validated = Net(), optimizer, []

    def training_step(self, batch):
        return self.net(**batch)["loss"]

    def validation_step(self, batch):
        self.validated.append(flat(self))

    def configure_optimizers(self):
        return self.optimizer(self.parameters())


def flat(model):
    return torch.nn.utils.parameters_to_vector(model.parameters()).detach()


def weights_in(state_dict):
    net = Net()
    net.load_state_dict({name.removeprefix("net."): value for name, value in state_dict.items()})
    return flat(net)


def reference(job, steps=None):
    """Return the averaged weights after whole batches, with no scaler and no adapter."""
    net = Net()
    optimizer = job.optimizer(net.parameters())
    for batch in list(DataLoader(job.rows(), BATCH))[:steps]:
        if not batch["spoiled"].any():
            optimizer.zero_grad()
            loss = net(**batch)["loss"]
            loss.backward()
            optimizer.step(loss=loss)
    optimizer.eval()
    return flat(net)


def in_a_loop(job):
    net, scaler = Net(), job.scaler()
    optimizer = job.optimizer(net.parameters())
    for count, batch in enumerate(job.loader(), 1):
        optimizer.backward(net(**batch)["loss"] / job.micro_batches, scaler)
        if count % job.micro_batches == 0:
            scaler.step(optimizer)
            scaler.update()
            net.zero_grad()
    optimizer.eval()
    return flat(net)


def in_accelerate(job):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=job.micro_batches)
    # accelerate makes a scaler only for a GPU.
    accelerator.scaler = job.scaler() if job.scaled else None
    adapt_accelerator(accelerator)
    net = Net()
    net, optimizer, loader = accelerator.prepare(net, job.optimizer(net.parameters()), job.loader())
    saved = 3 * job.micro_batches
    if job.resume:
        accelerator.load_state(job.folder)
    for index, batch in islice(enumerate(loader), saved * job.resume, None):
        with accelerator.accumulate(net):
            accelerator.backward(net(**batch)["loss"])
            if accelerator.sync_gradients:
                if job.clip:
                    accelerator.clip_grad_norm_(net.parameters(), job.clip)
                    accelerator.clip_grad_value_(net.parameters(), job.clip)
                optimizer.step()
                # The way of clearing that the optimizer cannot see.
                net.zero_grad(set_to_none=False)
        if index + 1 == saved:
            accelerator.save_state(job.folder)
    optimizer.eval()
    return flat(net)


def lightning_trainer(job, weights_only=False, **options):
    saver = ModelCheckpoint(
        job.folder, "{step}", every_n_train_steps=3, save_top_k=-1, save_weights_only=weights_only
    )
    return lightning.Trainer(
        accelerator="cpu",
        devices=job.ranks,
        max_epochs=1,
        accumulate_grad_batches=job.micro_batches,
        gradient_clip_val=job.clip,
        callbacks=[SureStepCallback(), saver],
        plugins=[MixedPrecision("16-mixed", "cpu", job.scaler())] if job.scaled else None,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
        **options,
    )


def in_lightning(job):
    module, trainer = Module(job.optimizer), lightning_trainer(job)
    # Lightning restarts a loader when it resumes, so this one starts where the checkpoint was made.
    rows = job.rows()[3 * BATCH * job.resume :][trainer.global_rank :: job.ranks]
    loader = DataLoader(rows, job.micro_batch)
    if job.resume:
        trainer.fit(module, iter(loader), ckpt_path=job.folder / "step=3.ckpt")
    else:
        trainer.fit(module, loader)
    return flat(module)


class InOrder(transformers.Trainer):
    def _get_train_sampler(self, *args):
        return SequentialSampler(self.train_dataset)


def hugging_face_trainer(job, model=None, rows=None, by_class=None, callbacks=None, **options):
    model, rows = model or Net(), rows or job.rows()
    settings = {
        "use_cpu": True,
        "num_train_epochs": 1,
        "per_device_train_batch_size": job.micro_batch,
        "gradient_accumulation_steps": job.micro_batches,
        "report_to": "none",
        "lr_scheduler_type": "constant",
        "save_steps": 3,
        "disable_tqdm": True,
    }
    arguments = transformers.TrainingArguments(job.folder, **settings | options)
    trainer = InOrder(
        model,
        arguments,
        train_dataset=rows,
        eval_dataset=rows,
        callbacks=callbacks,
        optimizers=(None if by_class else job.optimizer(model.parameters()), None),
        optimizer_cls_and_kwargs=by_class,
    )
    if job.scaled:
        trainer.accelerator.scaler = job.scaler()
    adapt_trainer(trainer)
    return trainer


def in_hugging_face(job):
    trainer = hugging_face_trainer(job, **{"ddp_backend": "gloo"} if job.ranks > 1 else {})
    trainer.train(str(job.folder / "checkpoint-3") if job.resume else None)
    return flat(trainer.model)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    job = Job(folder, micro_batches=2, ranks=2)
    weights = {run.__name__: run(job) for run in (in_hugging_face, in_lightning)}
    torch.save(weights, folder / f"rank{os.environ['RANK']}.pt")

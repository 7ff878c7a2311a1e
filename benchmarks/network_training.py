"""One training run of a task, and a log of runs that lets a benchmark resume."""

import argparse
import functools
import json
import math
from dataclasses import replace
from pathlib import Path

import torch
from network_tasks import TASKS, Sources

from surestep.torch import SureStep, refresh_batch_norm

SEEDS = (0, 1, 2)
# SureStep, and any subclasses with another rule that a benchmark adds.
VARIANTS = {"SureStep": SureStep}


def scheduled(optimizer, steps, warm_up):
    """Warm up linearly, then decay along a cosine."""

    def factor(k):
        return min((k + 1) / max(warm_up, 1), (1 + math.cos(math.pi * k / steps)) / 2)

    return optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor)


def make_optimizer(name, params, steps, rate):
    """Return the optimizer and its scheduler. All but AdamW are at their authors' defaults."""
    if name == "AdamW":
        return scheduled(torch.optim.AdamW(params, rate, fused=True), steps, steps // 20)
    if name == "Prodigy":
        from prodigyopt import Prodigy

        return scheduled(Prodigy(params), steps, 0)
    if name == "Schedule-Free":
        from schedulefree import AdamWScheduleFree

        return AdamWScheduleFree(params, warmup_steps=steps // 20), None
    if name == "MoMo":
        from momo import MomoAdam

        return MomoAdam(params), None
    if name == "SPS_safe":
        from sps_safe import SPS_safe

        return SPS_safe(params), None
    return VARIANTS[name](params), None


def batches(task, generator):
    while True:
        rows = torch.randint(len(task.train[0]), (task.batch_size,), generator=generator)
        yield task.prepare(*(array[rows] for array in task.train), generator)


def train(task, name, rate, seed, offset=0.0):
    """Return the validation and test losses. `offset` is added to the training loss."""
    torch.manual_seed(seed)
    model, stream = task.model().train(), batches(task, torch.Generator().manual_seed(seed))
    params = [param for param in model.parameters() if param.requires_grad]
    optimizer, scheduler = make_optimizer(name, params, task.steps, rate)
    getattr(optimizer, "train", int)()
    for _, (x, y) in zip(range(task.steps), stream, strict=False):
        optimizer.zero_grad()
        loss = task.criterion(model(x), y) + offset
        loss.backward()
        if name == "AdamW":
            torch.nn.utils.clip_grad_norm_(params, 1.0)
        optimizer.step(**({} if name in ("AdamW", "Prodigy", "Schedule-Free") else {"loss": loss}))
        if scheduler:
            scheduler.step()
    getattr(optimizer, "eval", int)()
    refresh_batch_norm(model, stream, count=20)
    return [held_out_loss(task, model.eval(), *half) for half in task.halves()]


@torch.no_grad()
def held_out_loss(task, model, x, y):
    loss = task.criterion(torch.cat([model(part) for part in x.split(200)]), y).item()
    return loss if math.isfinite(loss) else math.inf


class Runs:
    """Runs that are in the log are read from it, and new ones are added to it."""

    def __init__(self, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("folder", type=Path, help="see Sources in network_tasks.py")
        parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
        parser.add_argument("--text-model", default="sentence-transformers/all-MiniLM-L6-v2")
        parser.add_argument("--tasks", nargs="+", choices=TASKS)
        parser.add_argument("--steps", type=int, help="shorten every run, to try the benchmark")
        parser.add_argument("--log", type=Path, default="results/networks.jsonl")
        self.options = options = parser.parse_args()
        sources = Sources(options.folder, options.fashion, options.text_model)
        self.task = functools.cache(lambda name: TASKS[name](sources))
        options.log.parent.mkdir(exist_ok=True)
        options.log.touch()
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

    def losses(self, task, name, rate=None, seed=0, offset=0.0, **changes):
        changes |= {"steps": self.options.steps} if self.options.steps else {}
        key = [task, name, rate, seed, offset, changes]
        for line in map(json.loads, self.options.log.read_text().splitlines()):
            if line["run"] == key:
                return line["losses"]
        losses = train(replace(self.task(task), **changes), name, rate, seed, offset)
        with self.options.log.open("a") as file:
            print(json.dumps({"run": key, "losses": losses}), file=file)
        return losses

    def best_rate(self, task, **changes):
        """Sweep AdamW over five rates, and further until the best validation loss is inside."""
        middle, powers = self.task(task).rate, list(range(-2, 3))
        while True:
            rates = [float(f"{middle * 10 ** (power / 2):.2g}") for power in powers]
            best = min(rates, key=lambda rate: self.losses(task, "AdamW", rate, **changes)[0])
            if rates[0] < best < rates[-1] or len(rates) > 9:
                return best
            powers = sorted([*powers, powers[0] - 1 if best == rates[0] else powers[-1] + 1])

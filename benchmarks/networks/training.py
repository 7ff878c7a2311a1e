"""One training run of a task, and a log of runs that lets a benchmark resume."""

import argparse
import functools
import json
import math
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
from optimizers import make_optimizer
from tasks import TASKS, Sources
from tasks.task import Loop

from surestep.torch import refresh_batch_norm


class OutOfTime(Exception):
    """Carries what `train` needs to go on."""


@dataclass
class Contender:
    """Makes the optimizers of a `Loop`."""

    name: str
    steps: int
    rate: float | None

    def __call__(self, module):
        optimizer, params = (
            make_optimizer(self.name, module, self.steps, self.rate),
            [*module.parameters()],
        )

        def descend(loss):
            module.zero_grad()
            loss.backward(inputs=params)
            for param in () if self.name.startswith("SureStep") else params:
                param.grad = param.grad.to_dense()
            optimizer.step(loss.detach)

        return SimpleNamespace(descend=descend, eval=optimizer.eval)


def train(task, name, rate, seed, device="cpu", deadline=math.inf, saved=None):
    """Return the validation and the test score."""
    torch.manual_seed(seed)
    if isinstance(task, Loop):
        score = task.run(Contender(name, task.steps, rate), task.steps)
        return [score if math.isfinite(score) else math.inf] * 2
    model, generator = task.model().to(device).train(), torch.Generator().manual_seed(seed)
    optimizer, first = make_optimizer(name, model, task.steps, rate), 0
    if saved:
        first = saved["step"]
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        generator.set_state(saved["generator"])
    losses = task.losses(model, generator)
    for k in range(first, task.steps):
        task.before_step(model, k / task.steps)
        model.zero_grad()
        (loss := next(losses)).backward()
        optimizer.step(loss.detach)
        # A game has its environment's state besides, and takes only seconds.
        if time.monotonic() > deadline and not task.is_reward:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            raise OutOfTime(state | {"step": k + 1, "generator": generator.get_state()})
    optimizer.eval()
    if not task.is_reward:
        refresh_batch_norm(model, task.batches(generator), count=20)
    # Every model meets the same noise.
    torch.manual_seed(0)
    return task.scores(model.eval())


class Runs:
    """Runs that are in the log are read from it, and new ones are added to it."""

    def __init__(self, description):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("folder", type=Path, help="see Sources in tasks/data.py")
        parser.add_argument("--fashion", type=Path, default="/usr/share/datasets/fashion-mnist")
        parser.add_argument("--tasks", nargs="+", choices=TASKS)
        parser.add_argument("--steps", type=int, help="shorten every run, to try the benchmark")
        parser.add_argument("--seeds", type=int, default=3, help="the slowest tasks get one")
        parser.add_argument("--device", default="cpu")
        parser.add_argument("--minutes", type=float, default=math.inf, help="then save and stop")
        parser.add_argument("--log", type=Path, default="results/networks/runs.jsonl")
        parser.add_argument("--optimizers", nargs="+", help="run only these, besides AdamW")
        parser.add_argument("--afresh", action="store_true", help="do not read peers.csv")
        self.options = options = parser.parse_args()
        self._deadline = time.monotonic() + 60 * options.minutes
        sources = Sources(options.folder, options.fashion)
        self.task = functools.lru_cache(1)(lambda name: TASKS[name](sources))
        options.log.parent.mkdir(parents=True, exist_ok=True)
        options.log.touch()
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)

    def scores(self, task, name, rate=None, seed=0):
        key = [task, name, rate, seed, self.options.steps]
        for line in map(json.loads, self.options.log.read_text().splitlines()):
            if line["run"] == key:
                return line["scores"]
        whole, device = self.task(task), self.options.device
        shortened = replace(whole, steps=self.options.steps or whole.steps)
        paused = self.options.log.with_name("-".join(map(str, key)) + ".pt")
        saved = torch.load(paused, weights_only=True) if paused.exists() else None
        try:
            scores = train(shortened, name, rate, seed, device, self._deadline, saved)
        except OutOfTime as stop:
            torch.save(*stop.args, paused)
            sys.exit("The time is up. Run this again to go on.")
        with self.options.log.open("a") as file:
            print(json.dumps({"run": key, "scores": scores}), file=file)
        paused.unlink(missing_ok=True)
        return scores

    def ratio(self, task, ours, theirs):
        """Return how two scores compare. Under 1, ours is better."""
        with np.errstate(divide="ignore"):
            return np.divide(theirs, ours) if self.task(task).is_reward else ours / theirs

    def best_rate(self, task, name="AdamW", seeds=(0,), swept=(0,)):
        """Sweep rates half a decade apart, until the best validation score is inside them.

        That is the mean over the seeds `swept`. A rate at which any of the `seeds` diverges gives
        way to the next.
        """

        def badness(rate):
            scores = [self.scores(task, name, rate, seed)[0] for seed in swept]
            return self.ratio(task, np.mean(scores), 1)

        def is_stable(rate):
            return all(math.isfinite(self.scores(task, name, rate, seed)[0]) for seed in seeds)

        middle, powers = self.task(task).rate, [-1, 0, 1]
        while True:
            rates = [float(f"{middle * 10 ** (power / 2):.2g}") for power in powers]
            ranked = sorted(rates, key=badness)
            best = ranked[0]
            if rates[0] < best < rates[-1] or len(rates) > 6:
                return next(filter(is_stable, ranked), best)
            powers = sorted([*powers, powers[0] - 1 if best == rates[0] else powers[-1] + 1])

"""One network on one data set: the runs that the experiments ask for and share."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from surestep._core import Array, counted
from surestep._experiments.networks import cifar
from surestep._experiments.networks.optimizers import Method
from surestep._experiments.networks.training import History, Run, train


@dataclass(frozen=True)
class Scale:
    """How much is trained, and the grids that are searched. None stands for all the images."""

    training_images: int | None = None
    test_images: int | None = None
    epochs: int = 100
    seeds: int = 3
    steps: tuple[float, ...] = (0.001, 0.01, 0.1, 1.0, 10.0)
    safeguards: tuple[float, ...] = (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0)
    plain_c: tuple[float, ...] = tuple(tenths / 10 for tenths in range(1, 11))
    smooth_c: tuple[float, ...] = plain_c

    def grid(self, name: str) -> list[Method]:
        """The settings to try for the method of this name."""
        grids: list[tuple[tuple[str, ...], Any, tuple[float, ...]]] = [
            (("SGD", "IMA"), "step", self.steps),
            (("Adam",), "step", (1e-3,)),
            (("SPS_max",), "c", self.plain_c),
            (("smooth SPS_max",), "c", self.smooth_c),
            (("IMA-SPS",), "f*", (0.0,)),
            (("SPS_safe", "IMA-SPS_safe"), "M", self.safeguards),
        ]
        [(setting, values)] = [grid[1:] for grid in grids if name in grid[0]]
        return [Method(name, setting, value) for value in values]


FULL = Scale()
# 15 runs of 140 steps. Each c is the one that the paper found best.
QUICK = Scale(
    training_images=2560,
    test_images=1000,
    epochs=7,
    seeds=1,
    steps=(0.1, 1.0),
    safeguards=(1.0, 10.0, 100.0),
    plain_c=(0.4,),
    smooth_c=(0.5,),
)


class Outcome(NamedTuple):
    """A method's runs, one for each seed."""

    method: Method
    histories: list[History]

    @property
    def diverged(self) -> bool:
        return any(history.diverged for history in self.histories)

    @property
    def final_accuracy(self) -> Array:
        """NaN for a run that diverged."""
        return np.array([history.accuracy[-1] for history in self.histories])


@dataclass
class Study:
    """It keeps its runs in `folder`, so each is trained once however many experiments use it."""

    model: str
    classes: int
    source: Path
    scale: Scale
    folder: Path
    progress: Callable[[str], None]

    def __post_init__(self) -> None:
        training, test = cifar.load(self.source, self.classes, self.progress)
        self.training = cifar.Images(*(part[: self.scale.training_images] for part in training))
        self.test = cifar.Images(*(part[: self.scale.test_images] for part in test))
        digest = hashlib.sha256()
        for part in (*self.training, *self.test):
            digest.update(part.numpy().tobytes())
        self._digest = digest.hexdigest()

    def __str__(self) -> str:
        return (
            f"{self.model} on CIFAR-{self.classes}: {len(self.training.labels):,} training and "
            f"{len(self.test.labels):,} test images, {counted(self.scale.epochs, 'epoch')}, "
            f"{counted(self.scale.seeds, 'seed')}"
        )

    def outcome(self, method: Method) -> Outcome:
        runs = (
            Run(self.model, self.classes, self._digest, method, self.scale.epochs, seed)
            for seed in range(self.scale.seeds)
        )
        return Outcome(
            method,
            [train(run, self.training, self.test, self.folder, self.progress) for run in runs],
        )

    def sweep(self, name: str) -> list[Outcome]:
        return [self.outcome(method) for method in self.scale.grid(name)]

    def tuned(self, name: str) -> Outcome:
        """The setting with the best mean test accuracy at the end."""
        return max(
            self.sweep(name), key=lambda each: -1 if each.diverged else each.final_accuracy.mean()
        )

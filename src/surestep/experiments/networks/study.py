"""One network on one data set: the runs that the experiments ask for and share."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from surestep.experiments.networks import cifar
from surestep.experiments.networks.optimizers import Method
from surestep.experiments.networks.training import History, Run, train
from surestep.prox.protocol import Array


@dataclass(frozen=True)
class Scale:
    """How much is trained, and the grids that are searched. None stands for all the images."""

    training_images: int | None
    test_images: int | None
    epochs: int
    seeds: int
    steps: tuple[float, ...]
    safeguards: tuple[float, ...]
    plain_c: tuple[float, ...]
    smooth_c: tuple[float, ...]

    def grid(self, name: str) -> list[Method]:
        """The settings to try for the method of this name."""
        match name:
            case "SGD" | "IMA":
                return [Method(name, "step", step) for step in self.steps]
            case "Adam":
                return [Method(name, "step", 1e-3)]
            case "SPS_max":
                return [Method(name, "c", c) for c in self.plain_c]
            case "smooth SPS_max":
                return [Method(name, "c", c) for c in self.smooth_c]
            case "IMA-SPS":
                return [Method(name, "f*", 0.0)]
            case "SPS_safe" | "IMA-SPS_safe":
                return [Method(name, "M", level) for level in self.safeguards]
        raise ValueError(f"There is no method {name!r}.")


_TENTHS = tuple(tenths / 10 for tenths in range(1, 11))
FULL = Scale(
    training_images=None,
    test_images=None,
    epochs=100,
    seeds=3,
    steps=(0.001, 0.01, 0.1, 1.0, 10.0),
    safeguards=(0.01, 0.1, 1.0, 10.0, 100.0, 1000.0),
    plain_c=_TENTHS,
    smooth_c=_TENTHS,
)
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


class Study:
    """It keeps its runs in `folder`, so each is trained once however many experiments use it."""

    def __init__(
        self,
        model: str,
        classes: int,
        source: Path,
        scale: Scale,
        folder: Path,
        progress: Callable[[str], None],
    ) -> None:
        self.model, self.classes, self.scale = model, classes, scale
        self._folder, self._progress = folder, progress
        training, test = cifar.load(source, classes, progress)
        self.training = cifar.Images(*(part[: scale.training_images] for part in training))
        self.test = cifar.Images(*(part[: scale.test_images] for part in test))
        digest = hashlib.sha256()
        for part in (*self.training, *self.test):
            digest.update(part.numpy().tobytes())
        self._digest = digest.hexdigest()

    def __str__(self) -> str:
        return (
            f"{self.model} on CIFAR-{self.classes}: {len(self.training.labels):,} training and "
            f"{len(self.test.labels):,} test images, {_count(self.scale.epochs, 'epoch')}, "
            f"{_count(self.scale.seeds, 'seed')}"
        )

    def outcome(self, method: Method) -> Outcome:
        runs = (
            Run(self.model, self.classes, self._digest, method, self.scale.epochs, seed)
            for seed in range(self.scale.seeds)
        )
        return Outcome(
            method,
            [train(run, self.training, self.test, self._folder, self._progress) for run in runs],
        )

    def sweep(self, name: str) -> list[Outcome]:
        return [self.outcome(method) for method in self.scale.grid(name)]

    def tuned(self, name: str) -> Outcome:
        """The setting with the best mean test accuracy at the end."""
        return max(
            self.sweep(name), key=lambda each: -1 if each.diverged else each.final_accuracy.mean()
        )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"

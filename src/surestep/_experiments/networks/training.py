"""One training run, which saves itself after each epoch and resumes exactly."""

import hashlib
import io
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

import surestep
from surestep._core import InputError
from surestep._core.files import write_atomically
from surestep._experiments.networks.cifar import Images, augmented, normalized
from surestep._experiments.networks.optimizers import Method
from surestep._experiments.networks.resnet import resnet, wide_resnet
from surestep.torch._optimizers.base import Optimizer

MODELS: dict[str, Callable[[int], nn.Module]] = {
    "resnet-20": partial(resnet, 20),
    "resnet-32": partial(resnet, 32),
    "wideresnet-28-10": partial(wide_resnet, 28, 10),
}


@dataclass(frozen=True)
class Run:
    """All that decides a run's result. It names the checkpoint, so no other run can reuse that."""

    model: str
    classes: int
    data_digest: str
    method: Method
    epochs: int
    seed: int
    batch: int = 128
    versions: tuple[str, str] = (surestep.__version__, str(torch.__version__))

    @property
    def file_name(self) -> str:
        return f"{self.model}-{hashlib.sha256(repr(self).encode()).hexdigest()[:16]}.pt"


@dataclass
class History:
    """Test accuracy in percent after each epoch, and what a Polyak optimizer did at each step."""

    accuracy: list[float] = field(default_factory=list)
    step_size: list[float] = field(default_factory=list)
    gradient_norm: list[float] = field(default_factory=list)
    limited_steps: int = 0
    diverged: bool = False


def train(
    run: Run, training: Images, test: Images, folder: Path, progress: Callable[[str], None]
) -> History:
    """Return the run's history, after training whichever epochs `folder` does not hold."""
    path = folder / run.file_name
    saved = _read(path) if path.exists() else {"history": {}}
    history = History(**saved["history"])
    if _finished(run, history):
        return history

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(run.seed)
        model = MODELS[run.model](run.classes)
        # The batches go on from where the weights' draws end, alike for every method.
        generator = torch.Generator().set_state(torch.get_rng_state())
    model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = run.method.build(model.parameters(), max(1.0, len(training.labels) / run.batch))
    if history.accuracy:
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        generator.set_state(saved["generator"])

    while not _finished(run, history):
        started = time.perf_counter()
        # cuDNN's fastest algorithms add in no fixed order, so a resumed run would drift.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            finite = _train_epoch(model, optimizer, training, run.batch, generator, history)
            history.accuracy.append(_accuracy(model, test, run.batch) if finite else math.nan)
        history.diverged = math.isnan(history.accuracy[-1])
        saved = {"history": asdict(history)}
        # A finished run drops its weights, which over a sweep would take many gigabytes.
        if not _finished(run, history):
            saved["model"], saved["optimizer"] = model.state_dict(), optimizer.state_dict()
            saved["generator"] = generator.get_state()
        _write(path, saved)
        outcome = "diverged" if history.diverged else f"{history.accuracy[-1]:.1f}%"
        progress(
            f"  {run.method}, seed {run.seed}: epoch {len(history.accuracy)} of {run.epochs}, "
            f"{outcome}, {time.perf_counter() - started:.0f} s on {device}"
        )
    return history


def _finished(run: Run, history: History) -> bool:
    return history.diverged or len(history.accuracy) == run.epochs


def _train_epoch(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    images: Images,
    batch: int,
    generator: torch.Generator,
    history: History,
) -> bool:
    """Return whether the loss stayed finite."""
    device = next(model.parameters()).device
    model.train()
    for rows in torch.randperm(len(images.labels), generator=generator).split(batch):
        inputs = normalized(augmented(images.pixels[rows], generator).to(device))
        loss = nn.functional.cross_entropy(model(inputs), images.labels[rows].to(device))
        if not loss.isfinite():
            return False
        optimizer.zero_grad()
        loss.backward()
        if isinstance(optimizer, Optimizer):
            optimizer.step(loss=loss)
            history.step_size.append(optimizer.step_size)
            history.gradient_norm.append(optimizer.gradient_norm)
            history.limited_steps = optimizer.clipped_steps
        else:
            optimizer.step()
    return True


@torch.no_grad()
def _accuracy(model: nn.Module, images: Images, batch: int) -> float:
    device = next(model.parameters()).device
    model.eval()
    scores = torch.cat([model(normalized(part.to(device))) for part in images.pixels.split(batch)])
    right = int((scores.argmax(1).cpu() == images.labels).sum())
    return 100 * right / len(scores) if scores.isfinite().all() else math.nan


def _read(path: Path) -> dict[str, Any]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # What torch raises depends on which bytes are damaged.
        raise InputError(f"cannot read the checkpoint {path}; delete it to train anew") from error


def _write(path: Path, checkpoint: dict[str, Any]) -> None:
    content = io.BytesIO()
    torch.save(checkpoint, content)
    write_atomically(path, content.getvalue())

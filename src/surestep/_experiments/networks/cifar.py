"""Reading CIFAR: the official archives, or images filed as train/CLASS/* and test/CLASS/*."""

import hashlib
import io
import pickle
import re
import tarfile
import urllib.request
import zlib
from collections.abc import Callable, Iterator
from http.client import HTTPException
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from surestep._core import InputError
from surestep._core.files import write_atomically

URL = "https://www.cs.toronto.edu/~kriz/{name}"
CHECKSUMS = {10: "c58f30108f718f92721af3b95e74349a", 100: "eb9058c3a382ffc7106e4002c42a8d85"}
SIDE = 32
_PIXELS = 3 * SIDE * SIDE
_BATCH = re.compile(r"(?:^|/)(data_batch_\d|train|test_batch|test)(\.bin)?$")
_IMAGE = re.compile(r"(?:^|/)(train|test)/([^/]+)/[^/.][^/]*\.(?:jpe?g|png)$", re.IGNORECASE)
_TEST_NAMES = {"test", "test.bin", "test_batch", "test_batch.bin"}
_DAMAGE = (OSError, EOFError, ValueError, zlib.error, tarfile.TarError, pickle.PickleError)


class Images(NamedTuple):
    """Bytes of shape (count, 3, 32, 32), and their classes from 0."""

    pixels: torch.Tensor
    labels: torch.Tensor


def load(
    source: Path, classes: int, progress: Callable[[str], None] = lambda message: None
) -> tuple[Images, Images]:
    """Return the training and test images in an archive or a folder.

    If a folder has none, the official archive is downloaded into it.
    """
    source = _located(source, classes, progress)
    progress(f"Reading {source}...")
    splits: dict[str, list[tuple[Any, Any]]] = {"train": [], "test": []}
    try:
        for name, content in sorted(_files(source)):
            if image := _IMAGE.search(name):
                splits[image[1].lower()].append((_decoded(name, content)[None], [image[2]]))
            elif batch := _BATCH.search(name):
                rows = _binary(content, classes) if batch[2] else _pickled(content)
                splits["test" if "test" in batch[1] else "train"].append(rows)
    except _DAMAGE as error:
        raise InputError(f"cannot read {source} as CIFAR-{classes}: {error}") from error
    if not all(splits.values()):
        raise InputError(f"{source} has no CIFAR batches, and no train and test folders of images")
    train, test = (
        [np.concatenate(column) for column in zip(*parts, strict=True)] for parts in splits.values()
    )
    names = np.unique(train[1])
    if len(names) != classes:
        raise InputError(f"{source} has {len(names)} classes, not {classes}")
    if not np.isin(test[1], names).all():
        raise InputError(f"{source} has test images of a class with no training images")
    return _shuffled(train[0], train[1], names), _shuffled(test[0], test[1], names)


def _located(source: Path, classes: int, progress: Callable[[str], None]) -> Path:
    if source.is_file() or any(path.name.lower() in _TEST_NAMES for path in source.glob("*")):
        return source
    # A mistyped archive must not become a folder with a download in it.
    if source.suffix and not source.exists():
        raise InputError(f"there is no file {source}")
    kinds = "python", "binary", "batches-py", "batches-bin"
    official = [
        source / f"cifar-{classes}-{kind}{end}" for kind in kinds for end in (".tar.gz", "")
    ]
    if found := next(filter(Path.exists, official), None):
        return found
    progress(f"Downloading CIFAR-{classes} into {source}...")
    return _download(official[0], classes)


def _shuffled(pixels: Any, labels: Any, names: Any) -> Images:
    """Mix the classes, so that the first images are a fair subset."""
    order = np.random.default_rng(0).permutation(len(labels))
    images = torch.from_numpy(pixels[order].reshape(-1, 3, SIDE, SIDE))
    return Images(images, torch.from_numpy(np.searchsorted(names, labels[order])))


def _files(source: Path) -> Iterator[tuple[str, bytes]]:
    if source.is_dir():
        for path in filter(Path.is_file, source.rglob("*")):
            name = path.relative_to(source).as_posix()
            if _IMAGE.search(name) or _BATCH.search(name):
                yield name, path.read_bytes()
        return
    with tarfile.open(source) as archive:
        for member in archive:
            if member.isfile() and (stream := archive.extractfile(member)):
                yield member.name, stream.read()


def _decoded(name: str, content: bytes) -> Any:
    try:
        image = Image.open(io.BytesIO(content)).convert("RGB")
    except OSError as error:
        raise ValueError(f"{name} is not a whole image") from error
    if image.size != (SIDE, SIDE):
        raise ValueError(f"{name} is {image.width} x {image.height}, not {SIDE} x {SIDE}")
    return np.asarray(image).transpose(2, 0, 1).ravel()


def _binary(content: bytes, classes: int) -> tuple[Any, Any]:
    # CIFAR-100 has a coarse label before the fine one.
    width = _PIXELS + (2 if classes == 100 else 1)
    if len(content) % width:
        raise ValueError(f"a batch is not made of rows of {width} bytes")
    rows = np.frombuffer(content, np.uint8).reshape(-1, width)
    return rows[:, -_PIXELS:], rows[:, -_PIXELS - 1]


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"a batch holds {module}.{name}, which is not an array")


def _pickled(content: bytes) -> tuple[Any, Any]:
    match _ArraysOnly(io.BytesIO(content), encoding="latin1").load():
        case {"data": data, "labels": list(labels)} | {"data": data, "fine_labels": list(labels)}:
            pixels = np.asarray(data)
            if pixels.dtype == np.uint8 and pixels.shape == (len(labels), _PIXELS):
                return pixels, labels
    raise ValueError(f"a batch does not hold {_PIXELS} bytes and a label for each image")


def _download(path: Path, classes: int) -> Path:
    url = URL.format(name=path.name)
    try:
        with urllib.request.urlopen(url, timeout=60) as response:
            content = response.read()
        path.parent.mkdir(parents=True, exist_ok=True)
    except (OSError, HTTPException) as error:
        raise InputError(f"cannot download {url}: {error}. Put it in {path.parent}") from error
    if hashlib.md5(content, usedforsecurity=False).hexdigest() != CHECKSUMS[classes]:
        raise InputError(f"the download of {url} is damaged; try again")
    write_atomically(path, content)
    return path


def normalized(pixels: torch.Tensor) -> torch.Tensor:
    """Scale bytes by CIFAR-10's mean and deviation in each channel."""
    mean, deviation = pixels.new_tensor([[125, 123, 114], [63, 62, 67]])[..., None, None].float()
    return ((pixels - mean) / deviation).contiguous(memory_format=torch.channels_last)


def augmented(pixels: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Crop each image at random after padding it by 4, and flip half of them."""
    count, line = len(pixels), torch.arange(SIDE)
    down, across = torch.randint(9, (2, count, 1), generator=generator)
    flips = torch.rand(count, 1, generator=generator) < 0.5
    rows, columns = down + line, across + torch.where(flips, line.flip(0), line)
    padded = torch.nn.functional.pad(pixels, (4, 4, 4, 4))
    crops = padded[torch.arange(count)[:, None, None], :, rows[:, :, None], columns[:, None, :]]
    return crops.permute(0, 3, 1, 2)

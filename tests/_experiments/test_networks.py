import hashlib
import io
import math
import pickle
import shutil
import struct
import sys
import tarfile
from dataclasses import replace
from fractions import Fraction
from http.client import IncompleteRead
from pathlib import Path
from typing import get_args
from urllib.error import URLError

import numpy as np
import polars as pl
import pytest
import torch
from PIL import Image

from surestep._cli import main
from surestep._cli.commands.reproduce import NetworkName
from surestep._core import InputError
from surestep._experiments.networks import cifar, figures
from surestep._experiments.networks.optimizers import Method
from surestep._experiments.networks.study import FULL, QUICK, Study
from surestep._experiments.networks.training import MODELS, History, Run, train
from surestep._experiments.registry import select

NAMES = "SGD", "IMA", "Adam", "SPS_max", "smooth SPS_max", "IMA-SPS", "SPS_safe", "IMA-SPS_safe"


@pytest.fixture(autouse=True)
def web(monkeypatch):
    """What each address answers. No test reaches the network."""
    answers = {}

    def urlopen(url, timeout):
        if isinstance(answer := answers[url], Exception):
            raise answer
        return io.BytesIO(answer)

    monkeypatch.setattr("urllib.request.urlopen", urlopen)
    return answers


@pytest.fixture
def reproduce(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(["reproduce", *line.split()])
        return exit.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def small_network(monkeypatch):
    """A stand-in for ResNet-20 that has batch normalization too, for tests of many runs."""

    def build(classes):
        nn = torch.nn
        features = nn.Conv2d(3, 4, 8, 8), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten()
        return nn.Sequential(*features, nn.Linear(64, classes))

    monkeypatch.setitem(MODELS, "resnet-20", build)


def generated(classes, seed=0):
    """Training and test pixels, with one image of each class in order."""
    return np.random.default_rng(seed).integers(256, size=(2, classes, 3, 32, 32), dtype=np.uint8)


class Python2Pickler(pickle._Pickler):
    """The official batches hold their bytes as Python 2's strings."""

    def save(self, value, save_persistent_id=True):
        if isinstance(value, bytes):
            self.write(pickle.BINSTRING + struct.pack("<i", len(value)) + value)
        else:
            super().save(value)


def pickled(batch):
    content = io.BytesIO()
    Python2Pickler(content, protocol=2).dump(batch)
    return content.getvalue().replace(b"numpy._core", b"numpy.core")


def png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0)).save(content, "png")
    return content.getvalue()


def files(form, classes, seed=0):
    """The generated images as the files of a data set, by name."""
    train, test = generated(classes, seed)
    if form == "images":
        return {
            f"{split}/class_{label:03}/0.png": png(image)
            for split, images in (("train", train), ("test", test))
            for label, image in enumerate(images)
        }

    def batch(pixels, labels):
        rows, coarse = pixels[labels].reshape(len(labels), -1), [label // 5 for label in labels]
        if form == "binary":
            columns = [labels, rows] if classes == 10 else [coarse, labels, rows]
            return np.column_stack(columns).astype(np.uint8).tobytes()
        if classes == 10:
            return pickled({b"data": rows, b"labels": labels})
        return pickled({b"data": rows, b"fine_labels": labels, b"coarse_labels": coarse})

    labels, end = list(range(classes)), ".bin" if form == "binary" else ""
    if classes == 10:
        folder = "cifar-10-batches-" + ("bin" if end else "py")
        batches = {f"data_batch_{i + 1}": batch(train, labels[i::5]) for i in range(5)}
        batches |= {"test_batch": batch(test, labels), "batches.meta": b"names"}
    else:
        folder = f"cifar-100-{form}"
        batches = {"train": batch(train, labels), "test": batch(test, labels), "meta": b"names"}
    return {f"{folder}/{name}{end}": content for name, content in batches.items()}


def extracted(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def archived(path, contents):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in contents.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def assert_generated(loaded, classes):
    for images, expected in zip(loaded, generated(classes), strict=True):
        assert sorted(images.labels.tolist()) == list(range(classes))
        assert images.labels.dtype == torch.int64
        np.testing.assert_array_equal(images.pixels.numpy(), expected[images.labels.numpy()])


@pytest.mark.parametrize("classes", [10, 100])
@pytest.mark.parametrize("form", ["python", "binary", "images"])
def test_each_format_gives_the_pixels_and_labels(tmp_path, form, classes):
    contents = files(form, classes)
    folder = extracted(tmp_path / "extracted", contents)
    sources = [archived(tmp_path / f"cifar-{classes}-{form}.tar.gz", contents), folder]
    if form != "images":
        sources += [tmp_path, *folder.iterdir()]
    for source in sources:
        assert_generated(cifar.load(source, classes), classes)


def test_download_is_checked_and_kept(tmp_path, web, monkeypatch):
    url, folder = cifar.URL.format(name="cifar-10-python.tar.gz"), tmp_path / "data"
    content = archived(tmp_path / "served", files("python", 10)).read_bytes()
    monkeypatch.setitem(cifar.CHECKSUMS, 10, hashlib.md5(content).hexdigest())
    for answer, complaint in [
        (URLError("no route"), "cannot download.*Put it in"),
        (IncompleteRead(b""), "cannot download"),
        (content[:-1], "damaged"),
    ]:
        web[url] = answer
        with pytest.raises(InputError, match=complaint):
            cifar.load(folder, 10)
        assert not list(folder.glob("*"))
    web[url] = content
    assert_generated(cifar.load(folder, 10), 10)
    web.clear()
    assert_generated(cifar.load(folder, 10), 10)


BLANK = np.zeros((3, 32, 32), np.uint8)
BATCH = "cifar-10-batches-py/data_batch_1"


@pytest.mark.parametrize(
    ("form", "changes", "complaint"),
    [
        ("images", {"train/class_000/1.png": b"text"}, "1.png is not a whole image"),
        ("images", {"train/class_000/1.png": png(BLANK[:, :16])}, "is 32 x 16, not 32 x 32"),
        ("images", {"train/extra/0.png": png(BLANK)}, "11 classes, not 10"),
        ("images", {"test/extra/0.png": png(BLANK)}, "class with no training images"),
        ("binary", {"cifar-10-batches-bin/test_batch.bin": b"short"}, "rows of 3073 bytes"),
        ("python", {BATCH: b""}, "cannot read"),
        ("python", {BATCH: pickled([1])}, "a label for each image"),
        ("python", {BATCH: pickled({"data": BLANK.reshape(1, -1), "labels": [0, 5]})}, "a label"),
        ("python", {BATCH: pickle.dumps(Fraction(1, 2))}, "Fraction, which is not an array"),
    ],
)
def test_bad_files_are_named(tmp_path, form, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        cifar.load(archived(tmp_path / "bad.tar.gz", files(form, 10) | changes), 10)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("networks --data typo.tar.gz", "there is no file typo.tar.gz"),
        ("networks --data cut.tar.gz", "cannot read cut.tar.gz as CIFAR-10"),
        ("networks --data other.tar.gz", "has no CIFAR batches"),
        ("networks --data ten.tar.gz --dataset cifar-100", "10 classes, not 100"),
        ("game --epochs 3", "only for networks"),
    ],
)
def test_bad_commands_end_in_one_line(reproduce, line, complaint):
    whole = archived(Path("ten.tar.gz"), files("python", 10)).read_bytes()
    Path("cut.tar.gz").write_bytes(whole[: len(whole) // 2])
    archived(Path("other.tar.gz"), {"notes.txt": b""})
    code, _, err = reproduce(line)
    assert code == 1
    assert complaint in err.splitlines()[-1]


def test_without_torch_the_extra_is_named(reproduce, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    code, _, err = reproduce("networks")
    assert (code, err.count("\n")) == (1, 1)
    assert "surestep[torch]" in err


def test_augmentation_gives_every_crop_and_flip_and_nothing_else():
    image = torch.from_numpy(generated(1)[0, 0])
    padded = torch.nn.functional.pad(image, (4, 4, 4, 4))
    crops = [padded[:, i : i + 32, j : j + 32] for i in range(9) for j in range(9)]
    drawn = cifar.augmented(image.expand(2000, -1, -1, -1), torch.Generator().manual_seed(0))
    expected = {each.numpy().tobytes() for crop in crops for each in (crop, crop.flip(2))}
    assert {each.numpy().tobytes() for each in drawn} == expected


def test_networks_have_the_published_sizes():
    published = {"resnet-20": (0.27, 2), "resnet-32": (0.46, 2), "wideresnet-28-10": (36.5, 1)}
    assert list(published) == list(MODELS) == list(get_args(NetworkName))
    for name, (millions, digits) in published.items():
        model = MODELS[name](10)
        assert round(sum(param.numel() for param in model.parameters()) / 1e6, digits) == millions
        assert model(torch.zeros(1, 3, 32, 32)).shape == (1, 10)


def test_ima_baseline_is_iterate_averaging():
    param = torch.ones(1, dtype=torch.float64, requires_grad=True)
    optimizer, x, z = Method("IMA", "step", 0.5).build([param], 1), 1.0, 1.0
    for _ in range(5):
        param.grad = param.detach().clone()
        optimizer.step()
        z -= 0.5 * x
        x = (9 * x + z) / 10
    assert param.item() == pytest.approx(x)


def images():
    return [cifar.Images(torch.from_numpy(pixels), torch.arange(10)) for pixels in generated(10)]


@pytest.mark.usefixtures("small_network")
@pytest.mark.parametrize(
    "method",
    [*(QUICK.grid(name)[0] for name in NAMES), Method("SPS_safe", "M", "smooth")],
    ids=str,
)
def test_resumed_run_equals_an_unbroken_one(tmp_path, method):
    run = Run("resnet-20", 10, "digest", method, epochs=4, seed=0, batch=4)
    weights = []

    def note(message):
        weights.append(torch.load(tmp_path / run.file_name).get("model"))

    def interrupt(message):
        note(message)
        raise KeyboardInterrupt

    unbroken = train(run, *images(), tmp_path, note)
    (tmp_path / run.file_name).unlink()
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(run, *images(), tmp_path, interrupt)
    assert train(run, *images(), tmp_path, note) == unbroken
    assert len(weights) == 8
    torch.testing.assert_close(weights[4:], weights[:4], rtol=0, atol=0)


@pytest.mark.usefixtures("small_network")
def test_damaged_checkpoint_is_named(tmp_path):
    run = Run("resnet-20", 10, "digest", Method("SGD", "step", 0.1), epochs=1, seed=0)
    train(run, *images(), tmp_path, print)
    path = tmp_path / run.file_name
    for content in (path.read_bytes()[:-40], b"", b"text"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=run.file_name):
            train(run, *images(), tmp_path, print)


@pytest.mark.usefixtures("small_network")
def test_diverged_run_is_reported_and_never_best(tmp_path):
    source = archived(tmp_path / "ten.tar.gz", files("binary", 10))
    scale = replace(QUICK, epochs=3, steps=(1e38, 0.1))
    study = Study("resnet-20", 10, source, scale, tmp_path, print)
    assert [outcome.diverged for outcome in study.sweep("SGD")] == [True, False]
    assert study.tuned("SGD").method.value == 0.1
    study.scale = replace(scale, steps=(1e38,))
    assert "SGD, step = 1e+38: diverged" in figures.accuracy(study).headlines


def test_headlines_pick_by_the_mean_and_count_steps_over_all_seeds(tmp_path, monkeypatch):
    def invented(run, *_):
        final = 80 - 10 * abs(math.log10(run.method.value / 0.4)) + run.seed
        return History([99.0, final], [1.0] * 4, [9.0, 9.0, 1.0, 3.0], limited_steps=run.seed)

    monkeypatch.setattr("surestep._experiments.networks.study.train", invented)
    source = archived(tmp_path / "ten.tar.gz", files("binary", 10))
    study = Study("resnet-20", 10, source, FULL, tmp_path, print)
    assert study.tuned("SPS_max").method.value == 0.4
    assert figures.steps(study).headlines[2] == (
        "SPS_max, c = 0.4: 81.00 +- 1.00%; the cap set 25.0% of the steps; "
        "median gradient norm in the last epoch 2"
    )


def test_every_experiment_runs_on_a_real_resnet(reproduce):
    archived(Path("ten.tar.gz"), files("python", 10))
    line = "networks --quick --epochs 2 --data ten.tar.gz"
    code, out, err = reproduce(line)
    assert code == 0, err
    assert err.count("epoch 2 of 2") == len(list(Path("results/runs").iterdir())) == 15
    assert out.count("resnet-20 on CIFAR-10: 10 training and 10 test images, 2 epochs, 1 seed") == 4
    tables = {}
    for each in select("networks"):
        assert Path(f"results/{each.name}.png").read_bytes().startswith(b"\x89PNG")
        tables[each.name] = pl.read_csv(f"results/{each.name}.csv")
    assert [len(table) for table in tables.values()] == [8 * 2, 3 * 2, 2 * 3, 2 * 2]
    assert {method.split(",")[0] for method in tables["net-accuracy"]["method"]} == set(NAMES)
    # All methods start from the same weights and batch.
    assert tables["net-steps"].filter(step=1)["gradient_norm"].n_unique() == 1


@pytest.mark.usefixtures("small_network")
def test_runs_are_reused_only_if_nothing_changed(reproduce, monkeypatch):
    monkeypatch.setitem(MODELS, "resnet-32", MODELS["resnet-20"])
    monkeypatch.setattr("surestep._core.pictures.save_figure", lambda figure, path: None)

    def trained(options=""):
        epochs = "" if "--epochs" in options else "--epochs 1"
        code, _, err = reproduce(f"net-smooth --quick {epochs} --data cifar {options}")
        assert code == 0, err
        return err.count("epoch 1 of")

    extracted(Path("cifar"), files("binary", 10) | files("binary", 100))
    assert (trained(), trained()) == (4, 0)
    for change in ("--seeds 2", "--epochs 2", "--model resnet-32", "--dataset cifar-100"):
        assert trained(change) == 4, change
    shutil.rmtree("cifar")
    extracted(Path("cifar"), files("binary", 10, seed=1))
    assert trained() == 4

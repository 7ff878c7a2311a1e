"""Every task and optimizer of the network benchmarks, for two steps on generated data."""

import gzip
import io
import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image


@pytest.fixture(autouse=True)
def importable_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    # The benchmarks set these for the whole process.
    monkeypatch.setattr("torch.set_num_threads", lambda count: None)
    monkeypatch.setattr("torch.set_flush_denormal", lambda mode: None)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    files = {"tinyshakespeare.txt": rng.bytes(999), "sms_spam.tsv": b"ham\ta b\nspam\tb b\n" * 9}
    for part in ("train", "t10k"):
        files[f"{part}-images-idx3-ubyte"] = rng.bytes(16 + 20 * 784)
        files[f"{part}-labels-idx1-ubyte"] = bytes(8) + bytes(range(10)) * 2
    for name, content in files.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
    (folder / "matrices").mkdir()
    for name in ("flights", "diamonds"):
        # Enough rows that the held-out ones have some rare events.
        np.savez(folder / "matrices" / name, X=rng.normal(size=(4000, 3)), y=rng.normal(size=4000))
    with tarfile.open(folder / "cifar10_jpeg.tar.gz", "w:gz") as archive:
        for name in (f"{part}/{k}/0.png" for part in ("train", "test") for k in range(10)):
            Image.frombytes("RGB", (32, 32), rng.bytes(3072)).save(picture := io.BytesIO(), "png")
            member = tarfile.TarInfo(name)
            member.size = picture.tell()
            archive.addfile(member, io.BytesIO(picture.getvalue()))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b"]
    transformers.BertTokenizer({word: k for k, word in enumerate(words)}).save_pretrained(
        folder / "text"
    )
    config = transformers.BertConfig(
        vocab_size=7, hidden_size=12, num_hidden_layers=1, intermediate_size=8
    )
    transformers.BertModel(config).save_pretrained(folder / "text")
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    def run(main, *tasks):
        options = f"--fashion={folder}", f"--text-model={folder}/text", f"--log={folder}/log.jsonl"
        monkeypatch.setattr(sys, "argv", ["", str(folder), *options, "--steps=2", *tasks])
        main()
        return capsys.readouterr().out.splitlines()[2:]

    return run


def logged(folder, task, name):
    """The runs with no variation: each one's key, and its validation and test loss."""
    lines = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    plain = (line for line in lines if line["run"][4:] == [0, {"steps": 2}])
    return [(line["run"], line["losses"]) for line in plain if line["run"][:2] == [task, name]]


def test_the_comparison_runs_and_resumes(run, folder, monkeypatch):
    import networks

    monkeypatch.setattr(networks, "SEEDS", (0, 1))
    rows = run(networks.main)
    assert len(rows) == len(networks.TASKS)
    for task, row in zip(networks.TASKS, rows, strict=True):
        _, _, rate, *_, ratio, _ = row.split("|")
        swept = {run[2]: losses for run, losses in logged(folder, task, "AdamW") if run[3] == 0}
        assert float(rate) == min(sorted(swept), key=lambda rate: swept[rate][0])
        theirs = [
            losses[1] for run, losses in logged(folder, task, "AdamW") if run[2] == float(rate)
        ]
        ours = [losses[1] for _, losses in logged(folder, task, "SureStep")]
        assert float(ratio) == pytest.approx(np.mean(ours) / np.mean(theirs), abs=5e-4)
    assert (folder / "log.png").stat().st_size > 10_000
    monkeypatch.delattr("network_training.train")
    assert run(networks.main) == rows


def test_the_variations_run(run, folder):
    import network_variations as variations

    rows = run(variations.main, "--tasks", "diamond_prices")
    ratios = {row.split("|")[1].strip(): row.split("|")[2] for row in rows if "|" in row}
    assert ratios.keys() >= {*variations.SETTINGS, *variations.REMOVALS}

    def first_loss(name):
        return logged(folder, "diamond_prices", name)[0][1][0]

    swept = min(
        losses[0] for run, losses in logged(folder, "diamond_prices", "AdamW") if not run[3]
    )
    assert float(ratios["SureStep"]) == pytest.approx(first_loss("SureStep") / swept, abs=5e-3)
    # Two steps are enough for these to show, and the descent has earned no credit yet.
    for removal in ("no warm-up", "no fading limit"):
        assert first_loss(f"SureStep, {removal}") != first_loss("SureStep")
    assert first_loss("SureStep, no credit for descent") == first_loss("SureStep")


def test_the_game_makes_progress(monkeypatch):
    import min_max

    monkeypatch.setattr(min_max, "STEPS", 100)
    assert min_max.error(0.3, 8.0, 0.05, seed=0) < 0.5 * min_max.MEAN.norm()

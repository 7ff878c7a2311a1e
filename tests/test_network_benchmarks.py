"""Every task and optimizer of the network benchmarks, for two steps on generated data."""

import gzip
import io
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import transformers
from PIL import Image


@pytest.fixture(autouse=True)
def importable_benchmarks(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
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


def test_the_comparison_runs_and_resumes(run, folder, monkeypatch):
    import networks

    monkeypatch.setattr(networks, "SEEDS", (0, 1))
    rows = run(networks.main)
    assert len(rows) == len(networks.TASKS)
    assert all(0 < float(row.split("|")[-2]) < np.inf for row in rows)
    assert (folder / "log.png").stat().st_size > 10_000
    monkeypatch.delattr("network_training.train")
    assert run(networks.main) == rows


def test_the_variations_run(run):
    import network_variations as variations

    rows = run(variations.main, "--tasks", "diamond_prices")
    ratios = {row.split("|")[1].strip(): row.split("|")[2] for row in rows if "|" in row}
    assert all(float(ratios[title]) > 0 for title in variations.SETTINGS | variations.REMOVALS)


def test_the_game_makes_progress(monkeypatch):
    import min_max

    monkeypatch.setattr(min_max, "STEPS", 100)
    assert min_max.error(0.3, 8.0, 0.05, seed=0) < 0.5 * min_max.MEAN.norm()

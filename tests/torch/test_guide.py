"""The examples of docs/pytorch.md, run in order."""

import re
from pathlib import Path

import pytest
import torch


@pytest.mark.filterwarnings("error")
def test_every_example_runs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "pytorch.md").read_text(encoding="utf-8")
    first, *others = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    exec(first, names := {})
    # The noise alone costs 0.01.
    assert (names["model"](names["x"]) - names["y"]).square().mean() < 0.02
    for example in others:
        exec(example, names)
    assert names["optimizer"].step_size > 0

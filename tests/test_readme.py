"""The README's examples run, given the names that they leave to the reader."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from surestep._cli import main

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")
TABLE, NETWORK, ORACLE = re.findall(r"```python\n(.*?)```", README, re.DOTALL)


def test_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, firm = np.random.default_rng(0), np.arange(600) % 5
    education, region = rng.integers(8, 18, 600), rng.choice(["north", "south"], 600)
    wage = np.exp(0.1 * education + firm / 5 + rng.normal(0, 0.1, 600))
    columns = {"wage": wage, "education": education, "region": region, "firm": firm}
    pd.DataFrame(columns).to_csv("wages.csv", index=False)
    exec(TABLE, names := {})
    slopes = names["model"].tidy().query("term == 'education'")["estimate"]
    assert slopes.tolist() == pytest.approx([0.1, 0.1], abs=0.01)
    for line in re.findall(r"^surestep (.*)", README.partition("```python")[2], re.MULTILINE):
        with pytest.raises(SystemExit, match="0"):
            main(shlex.split(line))
    assert np.mean(pd.read_csv("predictions.csv")["prediction"] >= wage) == pytest.approx(0.9, 0.02)


def test_a_network():
    torch.manual_seed(0)
    network, inputs = torch.nn.Linear(3, 1), torch.randn(300, 16, 3)
    batches = [(each, each.sum(1, keepdim=True)) for each in inputs]
    exec(NETWORK, {"network": network, "batches": batches, "loss_of": torch.nn.MSELoss()})
    assert network.weight.detach().numpy() == pytest.approx(np.ones((1, 3)), abs=0.05)


def test_an_oracle():
    names = {"oracle": lambda x, rng: (None, x - 1 + rng.normal(0, 0.1, 2)), "x0": np.zeros(2)}
    exec(ORACLE, names)
    assert names["result"].x == pytest.approx([0.9, 0.9], abs=0.03)

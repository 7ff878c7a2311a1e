import re
from pathlib import Path

import numpy as np
import pytest

PAGE = (Path(__file__).parents[2] / "docs" / "worked-example.md").read_text(encoding="utf-8")


def figures(table):
    return [float(each) for each in re.findall(r"-?\d+\.\d+", table)]


def test_the_guide_runs_and_gives_the_figures_on_its_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), names)
    shown = PAGE[PAGE.index("|  | Log of the mean") : PAGE.index("![Spending")]
    assert figures(names["table"].to_markdown()) == pytest.approx(figures(shown), 0.02, 0.011)
    assert 1 - np.exp(names["mean"].tidy()["estimate"][1]) == pytest.approx(0.27, abs=0.005)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["spending.json", "spending.png"]

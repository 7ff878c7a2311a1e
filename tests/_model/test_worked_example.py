import runpy
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]


def test_the_worked_example_gives_the_figures_on_its_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="too heavy"):
        runpy.run_path(str(ROOT / "examples" / "medical_spending.py"))
    page = (ROOT / "docs" / "worked-example.md").read_text(encoding="utf-8")
    rows = [line.split("|")[2:6] for line in page.splitlines() if line.startswith("| quantile")]
    effects = pd.read_csv("effects.csv")[["estimate", "std_error", "lower", "upper"]]
    assert effects.to_numpy() == pytest.approx(pd.DataFrame(rows).to_numpy(float), 0.02, 0.06)

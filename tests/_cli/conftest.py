import json
import math
from pathlib import Path
from typing import NamedTuple

import pytest

from surestep._cli import main
from surestep._cli.output import progress


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def surestep(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, in a folder that holds the given CSV files."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LOG_LINES", math.inf)

    def run(line, *more, **files):
        for name, content in files.items():
            Path(f"{name}.csv").write_text(content, encoding="utf-8")
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), *more])
        return Outcome(exit.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def rents():
    """Rent is 100 + 20 area + 300 in Zug, give or take 10 in a way that least squares cancels."""
    rows = [
        f"{100 + 20 * area + 300 * (town == 'Zug') + error},{area},{town}"
        for area in range(30, 90, 10)
        for town in ("Bern", "Zug")
        for error in (-10, 10)
    ]
    return "\n".join(["rent,area,town", *rows, ""])


@pytest.fixture
def votes():
    """One in four says yes where x is 0, and three in four where it is 1."""
    return "vote,x\n" + "yes,0\nno,0\nno,0\nno,0\nyes,1\nyes,1\nyes,1\nno,1\n" * 5

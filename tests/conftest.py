import pytest

from surestep._columns.dialect import Dialect
from surestep._io.reading import read


@pytest.fixture
def load(tmp_path):
    """Read text or bytes as a user's file whose header names `y`."""

    def load(content, name="data.csv", wanted=("y",), **dialect):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(path, wanted, Dialect(**dialect))

    return load


@pytest.fixture
def column(load):
    """A column `x` with these cells, the first of them on line 2."""

    def column(cells, separator="\t", **dialect):
        lines = [f"x{separator}y", *(f"{cell}{separator}1" for cell in cells)]
        return load("\n".join(lines), **dialect).column("x")

    return column

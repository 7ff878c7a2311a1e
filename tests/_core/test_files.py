import os
import stat

import pytest

from surestep._core import InputError
from surestep._core.files import check_outputs, write_atomically


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), InputError)],
)
def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    path = tmp_path / "model.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        write_atomically(path, b"new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_links_and_permissions_survive(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o640)
    link.symlink_to(real)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert (real.read_text(), stat.S_IMODE(real.stat().st_mode)) == ("new", 0o640)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_atomically(pipe, b"rows")
        assert reader.read() == b"rows"


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["sub/../data.csv"], "already uses"),
        (["a.png", "a.png"], "already uses"),
        (["sub"], "it is a folder"),
        (["absent/model.json"], "there is no folder"),
        (["m" * 300], "name too long"),
    ],
)
def test_hopeless_outputs_are_refused(tmp_path, outputs, message):
    (tmp_path / "sub").mkdir()
    with pytest.raises(InputError, match=message):
        check_outputs([tmp_path / name for name in outputs], [tmp_path / "data.csv"])

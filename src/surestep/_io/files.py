"""Opening and replacing local files."""

import bz2
import gzip
import io
import lzma
import os
import shutil
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from surestep._core import InputError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed. It is read once from start to end, so a pipe will do."""
    opener = DECOMPRESSORS.get(path.suffix.lower(), open)
    try:
        with opener(path, "rb") as stream:
            yield io.BufferedReader(stream, buffer_size=1 << 16)
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from error


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any long work, an output that has no folder or would replace a file in use."""
    in_use = {os.path.realpath(path) for path in inputs}
    for path in filter(None, outputs):
        if os.path.realpath(path) in in_use:
            raise InputError(f"cannot write {path}: this command already uses that file")
        if str(path) == "-":
            raise InputError("cannot write -: this output needs the name of a file")
        with _writing(path):
            if path.is_dir():
                raise InputError(f"cannot write {path}: it is a folder")
            if not path.parent.is_dir():
                raise InputError(f"cannot write {path}: there is no folder {path.parent}")
        in_use.add(os.path.realpath(path))


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever interrupts this, `path` holds either all of its old content or all of the new."""
    with _writing(path):
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # A pipe or a device must be written to, not replaced.
        else:
            _replace(path.resolve(), content)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _replace(path: Path, content: bytes) -> None:
    # Not tempfile: its files are private, and a new output should follow the user's umask.
    draft = path.with_name(f".surestep-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

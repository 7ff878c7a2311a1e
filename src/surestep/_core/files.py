"""Opening and replacing local files."""

import bz2
import errno
import gzip
import io
import lzma
import os
import re
import shutil
import stat
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from surestep._core.errors import InputError

STANDARD_STREAM = Path("-")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_BUFFER = 1 << 16


def name_of(path: Path) -> str:
    return "standard input" if path == STANDARD_STREAM else str(path)


@contextmanager
def open_input(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed. It is read once from start to end, so a pipe will do."""
    is_piped = path == STANDARD_STREAM
    try:
        with open(0 if is_piped else path, "rb", _BUFFER, closefd=not is_piped) as stream:
            assert isinstance(stream, io.BufferedReader)
            if is_piped and stream.isatty():
                raise InputError("standard input is a terminal; pipe a table into the command")
            start = stream.peek()
            opener = next(
                (f for magic, f in _DECOMPRESSORS.items() if re.match(magic, start)), None
            )
            yield io.BufferedReader(opener(stream), _BUFFER) if opener else stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {name_of(path)}: {reason}") from error


@contextmanager
def scratch_file() -> Iterator[IO[bytes]]:
    """A file with no name, so that nothing is left of it however the process ends."""
    with writing_scratch(), tempfile.TemporaryFile() as file:
        yield file


def writing_scratch() -> AbstractContextManager[None]:
    return _writing("a temporary file (TMPDIR names the folder)")


def check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any long work, an output that has no folder or would replace a file in use."""
    in_use = {_identity(path) for path in inputs}
    for path in filter(None, outputs):
        if path == STANDARD_STREAM:
            raise InputError("cannot write -: this output needs the name of a file")
        if _identity(path) in in_use:
            raise InputError(f"cannot write {path}: this job already uses that file")
        with _writing(path):
            if path.is_dir():
                raise InputError(f"cannot write {path}: it is a folder")
            if not path.parent.is_dir():
                raise InputError(f"cannot write {path}: there is no folder {path.parent}")
        in_use.add(_identity(path))


def _identity(path: Path) -> object:
    """One file has one, whatever its links, its letter case or a redirection calls it."""
    with suppress(OSError):
        status = os.fstat(0) if path == STANDARD_STREAM else path.stat()
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return os.path.realpath(path)


def check_plot_name(path: Path | None) -> None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot draw {path}: name a .png, .svg or .pdf file")


def write_atomically(path: Path, content: bytes) -> None:
    with open_output(path) as stream:
        stream.write(content)


@contextmanager
def open_output(path: Path) -> Iterator[IO[bytes]]:
    """Whatever interrupts this, `path` holds either all of its old content or all of the new."""
    with _writing(path):
        if path.exists() and not path.is_file():
            with scratch_file() as draft:  # A pipe or a device must be written to, not replaced.
                yield draft
                draft.seek(0)
                with _writing(path), path.open("wb") as stream:
                    shutil.copyfileobj(draft, stream)
        else:
            with _replacing(path.resolve()) as draft:
                yield draft


@contextmanager
def _writing(place: Path | str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None or (error.errno == errno.EPIPE and isinstance(place, str)):
            raise  # A damaged input or a closed output, met while a temporary file was open.
        raise InputError(f"cannot write {place}: {error.strerror}") from error


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    # Not tempfile: its files are private, and a new output should follow the user's umask.
    draft = path.with_name(f".surestep-{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            if path.exists():
                shutil.copymode(path, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

"""A file that is opened more than once, and must be the same file each time."""

import io
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

from surestep._core import InputError
from surestep._core.files import STANDARD_STREAM, name_of, open_input, scratch_file, writing_scratch

_START = 1 << 12


class LocalFile:
    """A pipe is copied to a temporary file at once, and a compressed file if it must be sought."""

    def __init__(self, path: Path, scratch: ExitStack) -> None:
        self.path, self.name, self._scratch = path, name_of(path), scratch
        self._copy: IO[bytes] | None = None
        if path == STANDARD_STREAM or not path.is_file():
            self._unpack()
        self._stamp = self._stamped()
        with self.open() as stream:
            self.start = stream.peek()[:_START]
            self._is_packed = not (self._copy or isinstance(stream.raw, io.FileIO))

    @contextmanager
    def open(self) -> Iterator[Any]:
        self.check_unchanged()
        with io.BufferedReader(View(self._copy)) if self._copy else open_input(self.path) as stream:
            yield stream
        self.check_unchanged()

    @contextmanager
    def seekable(self) -> Iterator[Any]:
        if self._is_packed and not self._copy:
            self._unpack()
        with self.open() as stream:
            yield stream

    def check_unchanged(self) -> None:
        if self._stamped() != self._stamp and not self._copy:
            raise InputError(f"{self.name} changed while it was being read; try again")

    def _stamped(self) -> tuple[int, ...] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns

    def _unpack(self) -> None:
        copy = self._scratch.enter_context(scratch_file())
        with open_input(self.path) as stream:
            while block := stream.read(1 << 20):
                with writing_scratch():
                    copy.write(block)
                    copy.flush()
        self._copy = copy


class View(io.RawIOBase):
    """One of several readers of a file, with a position of its own. A `patch` hides some bytes."""

    _lock = threading.Lock()

    def __init__(self, file: Any, patch: tuple[int, bytes] = (0, b"")) -> None:
        self._file, self._patch, self._position = file, patch, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with self._lock:
            self._file.seek(self._position)
            self._position = self._file.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._lock:
            self._file.seek(self._position)
            count, start = self._file.readinto(buffer), self._patch[0] - self._position
        shown = self._patch[1][max(-start, 0) : max(count - start, 0)]
        memoryview(buffer)[max(start, 0) :][: len(shown)] = shown
        self._position += count
        return count

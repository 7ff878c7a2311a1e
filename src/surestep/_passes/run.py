"""What one job may use: memory, threads, temporary files and the other ranks."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property
from itertools import cycle
from typing import IO, Any, Self, TypeVar

import numpy as np
import psutil

from surestep._core import Ranks
from surestep._core.files import scratch_file, writing_scratch
from surestep._core.packing import pack, unpack

Value = TypeVar("Value")
Progress = Callable[[int, int, int], None]
"""Takes the number of the pass, the rows that it has done, and the rows in all."""

_SHARE_OF_FREE_MEMORY = 0.5
# The rest of the budget is for the chunks in hand and the solver's own arrays.
_SHARE_FOR_KEPT_CHUNKS = 0.4
# A summary makes temporary arrays of about this many times its chunk's size.
_COPIES_OF_A_CHUNK = 16
# Larger chunks are no faster, since they fall out of the processor's cache.
_MOST_ROWS_IN_A_CHUNK = 1 << 17


class Run:
    """Leaving its `with` block frees the temporary files, which never have names."""

    def __init__(
        self,
        memory: int | None = None,
        ranks: Ranks | None = None,
        progress: Progress | None = None,
        *,
        threads: int | None = None,
        chunk_rows: int = _MOST_ROWS_IN_A_CHUNK,
    ) -> None:
        self.ranks, self.progress, self.threads = ranks or Ranks(), progress, threads or _cores()
        self.passes, self._memory, self._chunk_rows = 0, memory, chunk_rows
        self._kept, self._lock, self._files = 0, threading.RLock(), ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._files.close()

    @cached_property
    def memory(self) -> int:
        """This rank's budget in bytes. The ranks of one host share what is free."""
        neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if self.ranks.count > 1 else 1
        return self._memory or int(
            _SHARE_OF_FREE_MEMORY * psutil.virtual_memory().available / neighbours
        )

    def rows_per_chunk(self, bytes_per_row: int) -> int:
        rows = self.memory // (_COPIES_OF_A_CHUNK * self.threads * max(bytes_per_row, 1))
        return max(1, min(rows, self._chunk_rows))

    def reserve(self, size: int) -> bool:
        """Take this many bytes from the share for kept chunks, if they are left."""
        with self._lock:
            has_room = self._kept + size <= _SHARE_FOR_KEPT_CHUNKS * self.memory
            self._kept += size * has_room
            return has_room

    def release(self, size: int) -> None:
        with self._lock:
            self._kept -= size

    def spill(self, value: Value) -> Callable[[], Value]:
        """Write plain data to a temporary file, and return what reads it back."""
        runs = pack(value)
        with self._lock:
            file, lock = next(self._scratch)
        with lock, writing_scratch():
            start = file.seek(0, os.SEEK_END)
            file.writelines(run.data for run in runs)
            file.flush()
        size = sum(map(len, runs))

        def load() -> Value:
            content = np.empty(size, np.uint8)
            with lock:
                file.seek(start)
                file.readinto(content)  # type: ignore[attr-defined]
            return unpack(content)

        return load

    @cached_property
    def _scratch(self) -> "Iterator[tuple[IO[bytes], threading.Lock]]":
        """The files in turn. With one for each thread, few have to wait."""
        files = [self._files.enter_context(scratch_file()) for _ in range(self.threads)]
        return cycle([(file, threading.Lock()) for file in files])


def _cores() -> int:
    """As for NumPy's libraries, OMP_NUM_THREADS sets it. torchrun sets that to 1."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (int(stated) if stated.isdecimal() else usable) or 1

"""What one job may use: memory, threads, temporary files and the other ranks."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import cycle
from typing import Any, Self, TypeVar

import numpy as np
import psutil

from surestep._core import Ranks
from surestep._core.files import scratch_file, writing_scratch
from surestep._core.packing import pack, size_of, unpack

Value = TypeVar("Value")
Progress = Callable[[int, int, int], None]
"""Takes the number of the pass, the rows that it has done, and the rows in all."""

_SHARE_OF_FREE_MEMORY = 0.5
# The rest of the budget is for the chunks in hand and the solver's own arrays.
_SHARE_FOR_KEPT_CHUNKS = 0.4
# A summary makes temporary arrays of about this many times its chunk's size.
_COPIES_OF_A_CHUNK = 16
# Larger chunks are no faster, since they fall out of the processor's cache. At a power of two, all
# of a row's values would compete for one place in it.
_MOST_ROWS_IN_A_CHUNK = 125_000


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
        share = _SHARE_OF_FREE_MEMORY / neighbours
        return self._memory or int(share * psutil.virtual_memory().available)

    def rows_per_chunk(self, bytes_per_row: int) -> int:
        rows = self.memory // (_COPIES_OF_A_CHUNK * self.threads * max(bytes_per_row, 1))
        return max(1, min(rows, self._chunk_rows))

    def keep(self, value: Value, spill: bool = True) -> Callable[[], Value] | None:
        """Return what gives plain data back: from memory if that has room, or else from a file."""
        size = size_of(value)
        with self._lock:
            if self._kept + size <= _SHARE_FOR_KEPT_CHUNKS * self.memory:
                self._kept += size
                weakref.finalize(held := lambda: value, self._release, size)
                return held
            file = next(self._spills) if spill else None
        return file.store(value) if file else None

    def _release(self, size: int) -> None:
        with self._lock:
            self._kept -= size

    @cached_property
    def _spills(self) -> "Iterator[_Spill]":
        """The files in turn. With one for each thread, few have to wait."""
        files = [self._files.enter_context(scratch_file()) for _ in range(self.threads)]
        return cycle(map(_Spill, files))


class _Spill:
    """Once nothing can ask for a value, its place is used again: new pages cost six times more."""

    def __init__(self, file: Any) -> None:
        self._file, self._lock, self._free = file, threading.Lock(), list[range]()

    def store(self, value: Value) -> Callable[[], Value]:
        rest, places = np.concatenate(pack(value)), []
        with self._lock, writing_scratch():
            while size := len(rest):
                end = self._file.seek(0, os.SEEK_END)
                room = self._free.pop() if self._free else range(end, end + size)
                self._file.seek(room.start)
                self._file.write(rest[: len(room)].data)
                places.append(room[:size])
                self._free += [room[size:]] * (len(room) > size)
                rest = rest[len(room) :]
            self._file.flush()
        weakref.finalize(load := partial(self._load, places), self._free.extend, places)
        return load

    def _load(self, places: list[range]) -> Any:
        rest = content = np.empty(sum(map(len, places)), np.uint8)
        with self._lock:
            for place in places:
                self._file.seek(place.start)
                rest = rest[self._file.readinto(rest[: len(place)]) :]
        return unpack(content)


def _cores() -> int:
    """As for NumPy's libraries, OMP_NUM_THREADS sets it. torchrun sets that to 1."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (int(stated) if stated.isdecimal() else usable) or 1

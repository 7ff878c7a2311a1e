"""A table in pieces, and the pass: a summary of each piece, and a merge of the summaries."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, TypeVar

from surestep._passes.run import Run

Chunk = TypeVar("Chunk")
Other = TypeVar("Other")
Summary = TypeVar("Summary")


def add(first: Any, second: Any) -> Any:
    """The usual merge: numbers and arrays add, lists join, and tuples and dicts go part by part.

    >>> add((1, {"a": 2}, ["x"], None), (10, {"a": 3, "b": 4}, ["y"], None))
    (11, {'a': 5, 'b': 4}, ['x', 'y'], None)
    """
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple):
        return getattr(first, "_make", tuple)(map(add, first, second))
    if isinstance(first, dict):
        return first | second | {k: add(first[k], second[k]) for k in first.keys() & second.keys()}
    return first + second


@dataclass(frozen=True)
class Chunks(Generic[Chunk]):
    """This rank's share of a table, which can be gone through again and again.

    Any chunk may have no rows, and any rank but one may have no chunks. Chunks are read-only.
    """

    parts: Sequence[Callable[[], Chunk]]
    """What makes each chunk. They may be called from several threads."""
    sizes: Sequence[int]
    """The rows of the source behind each, before any were left out."""
    run: Run

    @staticmethod
    def of(chunks: Sequence[Any], run: Run | None = None) -> "Chunks[Any]":
        """Chunks that are in memory already, and have a `size`."""
        parts = [partial(lambda chunk: chunk, chunk) for chunk in chunks]
        return Chunks(parts, [chunk.size for chunk in chunks], run or Run())

    def map(self, function: Callable[[Chunk], Other]) -> "Chunks[Other]":
        """Apply the function to each chunk whenever a pass asks for it."""
        return Chunks([partial(_after, function, p) for p in self.parts], self.sizes, self.run)

    def kept(self, spill: bool = True) -> "Chunks[Chunk]":
        """Make each chunk once, and hold it while the budget has room. It must be plain data.

        The rest go to a temporary file or, without `spill`, are made again. What a chunk was made
        from is let go, so that it can take that one's room.
        """
        return Chunks([_Kept(part, self.run, spill) for part in self.parts], self.sizes, self.run)

    def beside(self, function: Callable[[Chunk], Other]) -> "Chunks[tuple[Chunk, Other]]":
        """Give each chunk with what the function makes of it, which is made once and kept."""
        parts = [partial(_beside, _Kept(function, self.run), part) for part in self.parts]
        return Chunks(parts, self.sizes, self.run)

    def summarize(
        self,
        summary: Callable[[Chunk], Summary],
        merge: Callable[[Summary, Summary], Summary] = add,
    ) -> Summary:
        """Make one pass. Every rank must call it, and all get the same result or the same error.

        Summaries are merged in the order of the rows, and must be plain data.
        """
        summaries, ranks = self.map(summary), self.run.ranks
        by_rank = ranks.gather_made(lambda: [reduce(merge, summaries)] if self.parts else [])
        return reduce(merge, (each for own in by_rank for each in own))

    def __iter__(self) -> Iterator[Chunk]:
        """This rank's chunks in order, made a little ahead by the run's threads."""
        run, done, total = self.run, 0, sum(self.sizes)
        run.passes += 1
        for size, chunk in zip(self.sizes, _made(self.parts, run.threads), strict=True):
            if run.progress:
                run.progress(run.passes, done := done + size, total)
            yield chunk


def _made(parts: Sequence[Callable[[], Chunk]], threads: int) -> Iterator[Chunk]:
    if min(threads, len(parts)) <= 1:
        yield from (part() for part in parts)
        return
    from threadpoolctl import threadpool_limits

    # A pool that lasts one pass leaves nothing behind for a forked process to wait on.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[Chunk]] = deque()
        for part in parts:
            ahead.append(pool.submit(part))
            if len(ahead) > threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


class _Kept(Generic[Chunk]):
    def __init__(self, make: Callable[..., Chunk], run: Run, spill: bool = True) -> None:
        self._make, self._keep, self._is_kept = make, partial(run.keep, spill=spill), False

    def __call__(self, *given: Any) -> Chunk:
        if self._is_kept:
            return self._make()
        if kept := self._keep(chunk := self._make(*given)):
            self._make, self._is_kept = kept, True
        return chunk


def _beside(function: Callable[[Chunk], Other], part: Callable[[], Chunk]) -> tuple[Chunk, Other]:
    return (chunk := part()), function(chunk)


def _after(function: Callable[[Chunk], Other], part: Callable[[], Chunk]) -> Other:
    return function(part())

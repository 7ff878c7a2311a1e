"""Workers spread over the ranks of a process group."""

import zlib
from collections.abc import Sequence

import numpy as np

from surestep.methods.workers import NonFinite, Oracle, Workers
from surestep.prox.protocol import Array
from surestep.ranks import Ranks
from surestep.rules.arithmetic import Value


class RankWorkers(Workers):
    """Each rank has one or more oracles. A draw and its means cost one all-reduce."""

    def __init__(self, oracles: Sequence[Oracle], seed: int, ranks: Ranks) -> None:
        self._ranks, self._failed = ranks, False
        counts = self._from_each(len(oracles)).astype(int)
        super().__init__(oracles, seed, first=int(counts[: ranks.index].sum()))
        self.count = int(counts.sum())

    def mean(self, *columns: Sequence[Value]) -> list[Value]:
        parts = [np.sum(column, axis=0) / self.count for column in columns]
        figures = [self.loss, self.bound, self.squared_norm, self._failed]
        totals = self._ranks.sum(np.concatenate([figures, *map(np.ravel, parts)]))
        self.loss, self.bound, self.squared_norm, failures = totals[:4].tolist()
        self._failed = False
        if failures:
            raise NonFinite
        means = np.split(totals[4:], np.cumsum([part.size for part in parts])[:-1])
        return [mean.reshape(part.shape)[()] for mean, part in zip(means, parts, strict=True)]

    def agree(self, wish: bool) -> bool:
        return bool(self._from_each(wish).any())

    def require_same(self, what: str, value: object) -> None:
        text = value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
        if np.ptp(self._from_each(zlib.crc32(text))):
            raise ValueError(f"Every rank must pass the same {what}.")

    def _from_each(self, number: float) -> Array:
        return self._ranks.sum(
            np.where(np.arange(self._ranks.count) == self._ranks.index, number, 0.0)
        )

    def _abandon(self, gradients: list[Array]) -> list[Array]:
        # The other ranks are waiting in `mean`, so that is where all of them find out.
        self._failed = True
        return [np.zeros_like(gradient) for gradient in gradients]

"""Rows whose columns have numbers in place of names, as in a LIBSVM file."""

from dataclasses import dataclass, field

from scipy import sparse

from surestep._columns.table import Table
from surestep._core import Floats, Ranks

MAX_INDEX = 2**31 - 1


@dataclass(frozen=True, eq=False)
class SparseRows:
    source: str
    labels: Floats
    values: sparse.csr_matrix
    """Column i holds index i. Guessing a base for each file could shift one against the model."""
    notes: tuple[str, ...] = ()
    ranks: Ranks = field(default_factory=Ranks)

    def __len__(self) -> int:
        return len(self.labels)


Data = Table | SparseRows

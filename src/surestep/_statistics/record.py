"""What `infer` is told of a design, and what a model file keeps of its answer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from surestep._core import Array, Floats, Mask, Message
from surestep._formulas import Span
from surestep._passes import Matrix
from surestep._statistics.estimate import Estimate, uncancelled

INTERCEPT = "Intercept"

ByFitAndTerm = tuple[tuple[float | None, ...], ...]
"""A row for each fit: the intercept's, then each term's."""


class Layout(NamedTuple):
    """A design's names."""

    terms: Sequence[str]
    """Without the intercept."""
    spans: Sequence[Span] = ()
    fits: Sequence[str] = ("the target",)
    clusters: Sequence[str] = ()
    n_clusters: Sequence[int] = ()


@dataclass(frozen=True)
class Inference:
    """Which terms a fit identifies, and their errors; or why it has none."""

    method: str | None = None
    why_no_errors: Message | None = None
    not_identified: tuple[str, ...] | None = None
    """None if that was not checked."""
    standard_errors: ByFitAndTerm = ()
    freedom: ByFitAndTerm = ()
    """Of Student's t, or None for the normal distribution."""
    joint: tuple[int, ...] = ()
    """The places, among all fits' estimates end to end, that `covariance` is about."""
    covariance: tuple[float, ...] = ()
    """The lower triangle, row by row."""
    is_wishart: bool = False
    drift: tuple[tuple[float, ...], ...] = ()
    """Random moves that change no fitted row: of the intercept, the terms and the absorbed levels.

    A row that these leave alone is, almost surely, left alone by every such move.
    """
    log_likelihood: float | None = None
    n_parameters: int | None = None
    """Those that the likelihood has, absorbed ones and a dispersion among them."""

    def __post_init__(self) -> None:
        errors, count = self.standard_errors, len(self.joint)
        shape = [len(each) for each in errors]
        stated = [
            [x for row in part for x in row if x is not None] for part in (errors, self.freedom)
        ]
        numbers = [*stated[0], *self.covariance, *(x for row in self.drift for x in row)]
        checks = {
            "'freedom' should be shaped as 'standard_errors'": len(set(shape)) <= 1
            and shape == [len(each) for each in self.freedom],
            "'method' and 'standard_errors' go together": bool(self.method) == bool(errors),
            "an error is negative or a 'freedom' is not positive": min(stated[0], default=0) >= 0
            and all(each > 0 for each in stated[1]),
            "'joint' should name each place once": len(set(self.joint)) == count
            and all(0 <= place < sum(shape) for place in self.joint),
            "'covariance' should be the triangle of 'joint'": 2 * len(self.covariance)
            == count * (count + 1),
            "'drift' should have at most 2 rows, of one length": len(self.drift) <= 2
            and len(set(map(len, self.drift))) <= 1,
            "every number should be finite": all(map(math.isfinite, numbers)),
        }
        if fault := next((fault for fault, holds in checks.items() if not holds), None):
            raise ValueError(fault)

    @property
    def aic(self) -> float | None:
        if self.log_likelihood is None or self.n_parameters is None:
            return None
        return 2 * (self.n_parameters - self.log_likelihood)

    def check(self, n_fits: int, n_terms: int, n_levels: Sequence[int] = ()) -> None:
        """Raise a ValueError unless this is about a model of that shape."""
        shapes = [len(each) for each in self.standard_errors]
        if shapes not in ([], [1 + n_terms] * n_fits) or any(
            len(each) != 1 + n_terms + sum(n_levels) for each in self.drift
        ):
            raise ValueError(f"'inference' should be about {n_fits} by {n_terms} coefficients")

    def identifies(
        self, matrix: Matrix, absorbed: Sequence[Array] = (), n_levels: Sequence[int] = ()
    ) -> Mask:
        """For each new row, whether all fits that agree on the fitted rows agree on it."""
        if not self.drift:
            return np.ones(matrix.shape[0], bool)
        ends = np.cumsum([1, matrix.shape[1], *n_levels])
        intercept, terms, *effects, _ = np.split(np.transpose(self.drift), ends)
        parts = [intercept, *(each[rows] for each, rows in zip(effects, absorbed, strict=True))]
        with np.errstate(invalid="ignore", over="ignore"):
            sizes = abs(matrix) @ abs(terms) + sum(map(abs, parts))
            return np.count_nonzero(uncancelled(matrix @ terms + sum(parts), sizes), axis=1) == 0

    def estimate(self, estimates: Floats, terms: Sequence[str]) -> Estimate:
        """All fits' estimates end to end, each starting with its intercept."""
        fits, width = estimates.shape
        errors, freedom = (
            np.array(each or np.full(estimates.size, np.nan), float).ravel()
            for each in (self.standard_errors, self.freedom)
        )
        covariance = np.zeros((len(self.joint),) * 2)
        lower = np.tril_indices(len(self.joint))
        covariance[lower] = covariance[lower[::-1]] = self.covariance
        drift = None
        if self.not_identified:
            lost = set(self.not_identified)
            moves = self.drift or [[float(name in lost) for name in (INTERCEPT, *terms)]]
            drift = np.kron(np.eye(fits), np.transpose(moves)[:width])
        is_lost = np.isnan(errors)
        if drift is not None:  # A function of such terms may be identified, and have an error.
            is_lost &= ~drift.any(axis=1)
        return Estimate(
            estimates.ravel(),
            covariance,
            np.where(is_lost, np.nan, np.where(np.isnan(freedom), np.inf, freedom)),
            np.array(self.joint, int),
            errors**2,
            drift,
            self.is_wishart,
        )

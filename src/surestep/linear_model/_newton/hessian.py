"""Solving (Z' diag(weights) Z + diag(extra)) x = b, at any width."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from surestep._core import Array
from surestep.linear_model._problem.design import Design

Solver = Callable[[Array], Array]

# Up to this many columns the system is factored whole.
DIRECT_WIDTH = 2000
# Each one removes more of the damping's error from the directions that have curvature.
_REFINEMENTS = 3
# Wider systems use conjugate gradients, preconditioned by this many columns and a diagonal.
_HEAD_WIDTH = 300
# A column is free if the rows give it this share of its curvature.
_FREE = 0.3
_MAX_ITERATIONS = 300
_ACCURACY = 1e-3


class Hessian:
    """Z' diag(weights) Z, on the rows whose weight is not zero."""

    def __init__(self, design: Design, weights: Array) -> None:
        self.design, self.chosen = design, np.flatnonzero(weights > 0)
        self.weights = weights[self.chosen]

    def reweighted(self, weights: Array) -> "Hessian":
        """Return the Hessian for these weights. If they are the same, its work is kept."""
        changed = self.design.ranks.total(not np.array_equal(weights, self.weights))
        return Hessian(self.design, weights) if changed else self

    def factor(self, extra: Array, damping: Array) -> Solver:
        """Return a solver of the system. Damping makes up for a singular one."""
        if self.design.width > DIRECT_WIDTH:
            return self._iterative_solver(extra + damping)
        root = _cholesky(self._gram.copy(), extra + damping)

        def solve(rhs: Array) -> Array:
            solution = np.zeros_like(rhs)
            for _ in range(_REFINEMENTS):
                solution = lapack.dpotrs(root, rhs + damping * solution)[0]
            return self.design.ranks.first(solution)

        return solve

    @cached_property
    def _gram(self) -> Array:
        return self.design.gram(self.weights, self.chosen, np.arange(self.design.width - 1))

    def _iterative_solver(self, extra: Array) -> Solver:
        design, chosen, weights = self.design, self.chosen, self.weights
        first = design.ranks.first
        extra = first(extra)
        diagonal, counts = design.gram_diagonal(weights, chosen)
        # The columns that couple most are those stored in many rows and held least by the penalty.
        freedom = (diagonal / (diagonal + extra))[:-1]
        # If the free columns are few, as under an L1 penalty, the head takes them all.
        free = int(np.count_nonzero(freedom > _FREE))
        size = max(free, _HEAD_WIDTH) if free < DIRECT_WIDTH else _HEAD_WIDTH
        order = -freedom if size == free else -counts * freedom**2
        columns = first(np.sort(np.argpartition(order, size - 1)[:size])).astype(np.intp)
        head = np.append(columns, design.width - 1)
        root = _cholesky(design.gram(weights, chosen, columns), extra[head])
        diagonal += extra

        def multiply(vector: Array) -> Array:
            return (
                design.transpose_times(weights * design.predict(vector, chosen), chosen)
                + extra * vector
            )

        def precondition(vector: Array) -> Array:
            result = vector / diagonal
            result[head] = lapack.dpotrs(root, vector[head])[0]
            return first(result)

        shape = (design.width, design.width)
        system, inverse = (LinearOperator(shape, f, dtype=float) for f in (multiply, precondition))

        def solve(rhs: Array) -> Array:
            # A singular system may break the iteration down. The preconditioner still descends.
            with np.errstate(all="ignore"):
                solution = cg(system, rhs, rtol=_ACCURACY, maxiter=_MAX_ITERATIONS, M=inverse)[0]
            solution = first(solution)
            return solution if np.isfinite(solution).all() else precondition(rhs)

        return solve


def _cholesky(gram: Array, extra: Array) -> Array:
    """Factor gram + diag(extra), adding just enough to the diagonal to overcome rounding."""
    size = abs(gram.diagonal()) + abs(gram[-1, -1])
    diagonal = gram.diagonal() + extra
    for nudge in np.logspace(-16, 0, 9):
        np.fill_diagonal(gram, diagonal + nudge * size)
        root, failed = lapack.dpotrf(gram)
        if not failed:
            return root
    return np.diag(np.sqrt(size + extra))

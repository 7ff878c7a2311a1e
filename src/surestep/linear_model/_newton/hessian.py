"""Solving (Z' diag(weights) Z + diag(extra)) x = b, at any width."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from surestep._core import Array
from surestep._rules.arithmetic import TINY
from surestep.linear_model._problem.basis import Basis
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
# Shares of the diagonal to try adding to it, from a rounding error up to all of it.
_NUDGES = np.logspace(-16, 0, 9)


class Hessian:
    """Z' diag(weights) Z, on the rows whose weight is not zero."""

    def __init__(self, design: Design, weights: Array) -> None:
        self.design, self.chosen = design, np.flatnonzero(weights > 0)
        self.weights = weights[self.chosen]

    def reweighted(self, weights: Array) -> "Hessian":
        """Return the Hessian for these weights. If they are the same, its work is kept."""
        changed = self.design.ranks.total(not np.array_equal(weights, self.weights))
        return Hessian(self.design, weights) if changed else self

    def times(self, vector: Array) -> Array:
        amounts = self.weigh(self.design.predict(vector, self.chosen))
        return self.design.transpose_times(amounts, self.chosen)

    def weigh(self, moves: Array) -> Array:
        """Return how the chosen rows' weighted slopes change as their predictions move."""
        return self.design.weigh(self.weights, self.chosen, moves)

    def head(self, extra: Array) -> Array:
        """Return the columns that are factored together. A wide system leaves the others to CG."""
        width, n_coefficients = self.design.width, self.design.n_coefficients
        if width <= DIRECT_WIDTH:
            return np.arange(width)
        diagonal, counts = self.diagonal_and_counts
        # The columns that couple most are those stored in many rows and held least by the penalty.
        freedom = (diagonal / np.maximum(diagonal + extra, TINY**4))[:n_coefficients]
        # If the free columns are few, as under an L1 penalty, the head takes them all.
        free = int(np.count_nonzero(freedom > _FREE))
        size = max(free, _HEAD_WIDTH) if free < DIRECT_WIDTH else _HEAD_WIDTH
        order = -freedom if size == free else -counts * freedom**2
        columns = self.design.ranks.first(np.sort(np.argsort(order)[:size])).astype(np.intp)
        return np.append(columns, np.arange(n_coefficients, width))

    def basis(self, head: Array, extra: Array, scale: float = 1.0) -> Basis:
        """Return a basis for scale * hessian + diag(extra) on the head, yet to be completed."""
        weights, gram = scale * self.weights, scale * self._gram_of(head)
        return Basis(self.design, weights, self.chosen, head, gram, extra[head])

    def factor(self, extra: Array, damping: Array, *, careful: bool) -> Solver:
        """Return a solver of the system. Damping makes up for a singular one.

        A `careful` one also follows the directions that rounding hides from a Gram matrix.
        """
        first = self.design.ranks.first
        extra = first(extra + damping)
        head = self.head(extra)
        inverse: Solver
        if careful:
            inverse = self.basis(head, extra).complete().solve
        else:
            inverse = _cholesky_solver(self._gram_of(head).copy(), extra[head])
        if len(head) < len(extra):
            return self._iterative_solver(extra, head, inverse, careful)

        def solve(rhs: Array) -> Array:
            solution = np.zeros_like(rhs)
            for _ in range(_REFINEMENTS):
                solution = inverse(rhs + damping * solution)
            return first(solution)

        return solve

    @cached_property
    def diagonal_and_counts(self) -> tuple[Array, Array]:
        return self.design.gram_diagonal(self.weights, self.chosen)

    @cached_property
    def _gram(self) -> Array:
        return self.design.gram(self.weights, self.chosen, np.arange(self.design.width))

    def _gram_of(self, head: Array) -> Array:
        if len(head) == self.design.width:
            return self._gram
        return self.design.gram(self.weights, self.chosen, head)

    def _iterative_solver(
        self, extra: Array, head: Array, inverse: Solver, careful: bool
    ) -> Solver:
        first, diagonal = self.design.ranks.first, self.diagonal_and_counts[0] + extra

        def precondition(vector: Array) -> Array:
            result = vector / diagonal
            result[head] = inverse(vector[head])
            return first(result)

        def solve(rhs: Array) -> Array:
            solution, residual = np.zeros_like(rhs), rhs
            direction = descent = precondition(rhs)
            product = residual @ descent
            # The plain residual says little about a weak direction; the preconditioned one does.
            goal = _ACCURACY**2 * (product if careful else rhs @ rhs)
            for _ in range(_MAX_ITERATIONS):
                if not first(float((product if careful else residual @ residual) > goal)):
                    break
                image = self.times(direction) + extra * direction
                length = product / (direction @ image)
                solution, residual = solution + length * direction, residual - length * image
                descent, last_product = precondition(residual), product
                product = residual @ descent
                direction = descent + product / last_product * direction
            return first(solution)

        def solve_or_descend(rhs: Array) -> Array:
            # A singular system may break the iteration down. The preconditioner still descends.
            with np.errstate(all="ignore"):
                solution = solve(rhs)
            return solution if np.isfinite(solution).all() else precondition(rhs)

        return solve_or_descend


def _cholesky_solver(gram: Array, extra: Array) -> Solver:
    root = _cholesky(gram, extra)
    return lambda rhs: lapack.dpotrs(root, rhs)[0]


def _cholesky(gram: Array, extra: Array) -> Array:
    """Factor gram + diag(extra), adding just enough to the diagonal to overcome rounding."""
    size = abs(gram.diagonal()) + abs(gram[-1, -1])
    diagonal = gram.diagonal() + extra
    for nudge in _NUDGES:
        np.fill_diagonal(gram, diagonal + nudge * size)
        root, failed = lapack.dpotrf(gram)
        if not failed:
            return root
    return np.diag(np.sqrt(size + extra))

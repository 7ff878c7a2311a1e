"""Solving (Z' diag(weights) Z + diag(extra)) x = b, at any width."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from scipy.linalg import lapack

from surestep._core import Array
from surestep._rules.arithmetic import TINY
from surestep.linear_model._basis import Basis
from surestep.linear_model._problem.design import Design
from surestep.linear_model._threads import cached

Solver = Callable[[Array], Array]

# Up to this many columns the system is factored whole.
DIRECT_WIDTH = 2000
# Each one removes more of the damping's error from the directions that have curvature.
_REFINEMENTS = 3
# Wider systems use conjugate gradients, preconditioned by this many columns and a diagonal.
_HEAD_WIDTH = 300
# A column is free if the rows give it this share of its curvature.
_FREE = 0.3
_MAX_ITERATIONS = 1000
# The share of the right-hand side that they may leave, if a solve must be precise and if not.
_PRECISE, _ROUGH = 1e-3, 0.1
# Rough solves lean on the penalty this much more in their preconditioner. That keeps the cluster of
# equal eigenvalues that it gives to all the directions which no row sees.
_PENALTY_WEIGHT = 100.0
# Once they have taken as long as factoring would, a system of up to this many columns is factored.
_WIDEST_FACTOR = 6000
# Factoring does about this many operations while an iteration reads one value of the matrix.
_OPERATIONS_PER_VALUE = 100
# Shares of the diagonal to try adding to it, from a rounding error up to all of it.
_NUDGES = np.logspace(-16, 0, 9)


class Hessian:
    """Z' diag(weights) Z, on the rows whose weight is not zero.

    A `careful` one also follows the directions that rounding hides from a Gram matrix.
    """

    def __init__(self, design: Design, weights: Array, *, careful: bool = False) -> None:
        self.design, self.chosen, self.careful = design, np.flatnonzero(weights > 0), careful
        self.weights = weights[self.chosen]
        # It turns true once conjugate gradients have been too slow.
        self._is_factored = design.width <= DIRECT_WIDTH
        self._may_factor = design.width <= _WIDEST_FACTOR and not careful

    def reweighted(self, weights: Array) -> "Hessian":
        """Return the Hessian for these weights. If they are the same, its work is kept."""
        if not self.design.ranks.total(not np.array_equal(weights, self.weights)):
            return self
        hessian = Hessian(self.design, weights, careful=self.careful)
        hessian._is_factored = self._is_factored
        return hessian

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

        def measure(directions: Array) -> tuple[Array, Array]:
            whole = np.zeros((self.design.width, directions.shape[1]))
            whole[head] = directions
            images, products = self.design.gram_along(whole, weights, self.chosen)
            return images[head], products

        sizes = self.design.sizes_and_rounding(gram.diagonal(), head)
        return Basis(gram, measure, self.design.ranks, extra[head], sizes)

    def factor(self, extra: Array, damping: Array, rough: int = 0) -> Solver:
        """Return a solver of the system. Damping makes up for a singular one.

        A `rough` one, if it is too wide to factor, stops after so many iterations.
        """
        extra = self.design.ranks.first(extra + damping)
        inverse = cache(lambda: self._inverse(np.arange(len(extra)), extra))
        iterate = cache(lambda: self._iterative_solver(extra, rough))

        def solve(rhs: Array) -> Array:
            if not self._is_factored:
                solution, is_solved = iterate()(rhs)
                if is_solved or not self._may_factor:
                    return solution
                self._is_factored = True
            solution = np.zeros_like(rhs)
            for _ in range(_REFINEMENTS):
                solution = inverse()(rhs + damping * solution)
            return self.design.ranks.first(solution)

        return solve

    @cached
    def diagonal_and_counts(self) -> tuple[Array, Array]:
        return self.design.gram_diagonal(self.weights, self.chosen)

    @cached
    def _gram(self) -> Array:
        return self.design.gram(self.weights, self.chosen, np.arange(self.design.width))

    def _gram_of(self, head: Array) -> Array:
        if len(head) == self.design.width:
            return self._gram
        return self.design.gram(self.weights, self.chosen, head)

    def _inverse(self, head: Array, extra: Array) -> Solver:
        if self.careful:
            return self.basis(head, extra).complete().solve
        root = _cholesky(self._gram_of(head), extra[head])
        return lambda rhs: lapack.dpotrs(root, rhs, lower=True)[0]

    def _iterative_solver(self, extra: Array, rough: int) -> Callable[[Array], tuple[Array, bool]]:
        """Preconditioned conjugate gradients, which also tell whether they have got there."""
        design, head, (diagonal, counts) = self.design, self.head(extra), self.diagonal_and_counts
        accuracy, held = (_ROUGH, _PENALTY_WEIGHT * extra) if rough else (_PRECISE, extra)
        inverse, diagonal = self._inverse(head, held), diagonal + held
        times = (
            self.times if self.careful else partial(design.gram_times, self.weights, self.chosen)
        )
        limit, agreed = rough or _MAX_ITERATIONS, design.ranks.first
        if self._may_factor:
            limit = int(design.width**3 / 3 / _OPERATIONS_PER_VALUE / (counts.sum() + design.width))

        def precondition(vector: Array) -> Array:
            result = vector / diagonal
            result[head] = inverse(vector[head])
            return agreed(result)

        @np.errstate(all="ignore")
        def solve(rhs: Array) -> tuple[Array, bool]:
            solution, residual = np.zeros_like(rhs), rhs
            direction = first_descent = precondition(rhs)
            product = residual @ direction
            # The plain residual says little about a weak direction; the preconditioned one does.
            goal = accuracy**2 * (product if self.careful else rhs @ rhs)
            for iteration in range(limit + 1):
                is_far = agreed(float((product if self.careful else residual @ residual) > goal))
                if not is_far or iteration == limit:
                    break
                image = times(direction) + extra * direction
                length = product / (direction @ image)
                solution, residual = solution + length * direction, residual - length * image
                descent, last_product = precondition(residual), product
                product = residual @ descent
                direction = descent + product / last_product * direction
            solution = agreed(solution)
            # A singular system may break the iteration down. The preconditioner still descends.
            return (solution, not is_far) if np.isfinite(solution).all() else (first_descent, False)

        return solve


def _cholesky(gram: Array, extra: Array) -> Array:
    """Factor gram + diag(extra), adding just enough to the diagonal to overcome rounding."""
    size = abs(gram.diagonal()) + abs(gram[-1, -1])
    diagonal = gram.diagonal() + extra
    for nudge in _NUDGES:
        root = gram.T.copy(order="F")
        np.fill_diagonal(root, diagonal + nudge * size)
        root, failed = lapack.dpotrf(root, lower=True, clean=False, overwrite_a=True)
        if not failed:
            return root
    return np.diag(np.sqrt(size + extra))

"""Solving (Z' diag(weights) Z + diag(extra)) x = b, at any width."""

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, cg

from surestep.linear_model.design import Design
from surestep.linear_model.kernels.rows import Array

# Up to this many columns the system is factored whole.
DIRECT_WIDTH = 600
# Each one removes more of the damping's error from the directions that have curvature.
_REFINEMENTS = 3
# Past it, conjugate gradients are preconditioned by this many columns and the others' diagonal.
_HEAD_WIDTH = 200
_MAX_ITERATIONS = 300
_ACCURACY = 1e-2


def solve(
    design: Design, chosen: Array, weights: Array, extra: Array, damping: float, rhs: Array
) -> Array:
    """Solve the system on the chosen rows. Damping keeps the solution finite if it is singular."""
    extra = extra + damping
    if design.width <= DIRECT_WIDTH:
        gram = design.gram(weights, chosen, np.arange(design.width - 1))
        root = _cholesky(gram, extra)
        solution = np.zeros_like(rhs)
        for _ in range(_REFINEMENTS):
            solution = lapack.dpotrs(root, rhs + damping * solution)[0]
        return solution

    diagonal = design.gram_diagonal(weights, chosen)
    # The columns that couple most are those stored in many rows and held least by the penalty.
    centre, factor, _ = design.scaling
    coupling = (diagonal / (diagonal + extra))[:-1] ** 2 * (abs(centre) * factor + 1e-3)
    columns = np.sort(np.argpartition(-coupling, _HEAD_WIDTH)[:_HEAD_WIDTH])
    head = np.append(columns, design.width - 1)
    root = _cholesky(design.gram(weights, chosen, columns), extra[head])
    diagonal += extra

    def multiply(vector: Array) -> Array:
        return design.pull_back(weights * design.predict(vector, chosen), chosen) + extra * vector

    def precondition(vector: Array) -> Array:
        result = vector / diagonal
        result[head] = lapack.dpotrs(root, vector[head])[0]
        return result

    shape = (design.width, design.width)
    system, inverse = (LinearOperator(shape, f, dtype=float) for f in (multiply, precondition))
    return cg(system, rhs, rtol=_ACCURACY, maxiter=_MAX_ITERATIONS, M=inverse)[0]


def _cholesky(gram: Array, extra: Array) -> Array:
    """Factor gram + diag(extra), adding just enough to the diagonal to overcome rounding."""
    diagonal = gram.diagonal() + extra
    for jitter in (0.0, *np.logspace(-15, 0, 6)):
        np.fill_diagonal(gram, diagonal + jitter * (abs(diagonal) + abs(diagonal[-1])))
        root, failed = lapack.dpotrf(gram)
        if not failed:
            return root
    return np.diag(np.sqrt(abs(diagonal)))

"""Problems with known solutions and heavy-tailed noise, for heavy_tails.py."""

import numpy as np

from surestep import prox
from surestep._experiments.ensemble import NoisyProblem
from surestep._experiments.noise import gaussian, pareto, stable

ZERO = np.zeros(10)
SPARSE = np.array([5.0, -5, 5, -5, 5, 0, 0, 0, 0, 0])


def rescaled(problem, scale, penalty=None):
    """Stretch the variable and keep the gradients, so the best step is `scale` times as long."""
    fields = [lambda x, field=field: field(x / scale) for field in problem.fields]
    stretched = penalty or problem.prox
    return problem._replace(
        fields=fields, x0=scale * problem.x0, solution=scale * problem.solution, prox=stretched
    )


def lasso(noise):
    return NoisyProblem([lambda x: x - 2 * SPARSE], noise, ZERO, SPARSE, prox.L1(5.0))


def box(noise):
    centre = np.linspace(-4, 4, 10)
    return NoisyProblem(
        [lambda x: 3 * (x - centre)], noise, ZERO, centre.clip(-1, 1), prox.Box(-1, 1)
    )


def absolute(noise):
    return NoisyProblem([lambda x: 2 * np.sign(x - SPARSE / 5)], noise, ZERO, SPARSE / 5)


def ill_conditioned(noise):
    curvatures = np.logspace(-1, 2, 10)
    return NoisyProblem([lambda x: curvatures * (x - 10)], noise, ZERO, ZERO + 10)


def heterogeneous(noise):
    offsets = np.outer([-1, -1, -1, 3], np.full(10, 10.0))
    fields = [lambda x, offset=offset: x - 1.2 * SPARSE + offset for offset in offsets]
    return NoisyProblem(fields, noise, ZERO, SPARSE, prox.L1(1.0))


def affine_game(matrix, solution, pressure=0.0):
    return lambda x: (x - solution) @ matrix.T + pressure


def skew(block):
    return np.block([[np.zeros_like(block), block], [-block.T, np.zeros_like(block)]])


def bilinear(noise):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(5, 5)))[0]
    field = affine_game(skew(rotation * np.linspace(1, 3, 5)), SPARSE)
    return NoisyProblem([field], noise, ZERO, SPARSE)


def rock_paper_scissors(noise):
    payoff = 5 * np.array([[0, -1, 2], [1, 0, -3], [-2, 3, 0]])
    solution, x0 = np.tile([3, 2, 1], 2) / 6, np.tile([0.0, 0, 1], 2)
    strategies = prox.Product([(3, prox.Simplex())] * 2)
    return NoisyProblem([affine_game(skew(payoff), 0.0)], noise, x0, solution, strategies)


def workers_game(noise):
    matrix = skew(np.random.default_rng(1).normal(size=(5, 5))) + 0.5 * np.eye(10)
    # The first player ends on the boundary, and the second inside.
    solution = np.r_[SPARSE[:5] / 5, 0.8, -0.8, 0.6, -0.6, 0.7]
    fields = [affine_game(matrix, solution, -0.6 * SPARSE + own) for own in (-5, -5, 10)]
    return NoisyProblem(fields, noise, ZERO, solution, prox.Box(-1, 1))


# Each with the scale of its solution, around which the baselines' steps are searched.
MINIMIZATION = {
    "lasso, stable": (lasso(stable), 1),
    "lasso, Pareto, scale 1e3": (rescaled(lasso(pareto), 1e3), 1e3),
    "box, Gaussian": (box(gaussian), 1),
    "box, Pareto, scale 1e-3": (rescaled(box(pareto), 1e-3, prox.Box(-1e-3, 1e-3)), 1e-3),
    "non-smooth, stable, scale 1e-3": (rescaled(absolute(stable), 1e-3), 1e-3),
    "ill-conditioned, Gaussian": (ill_conditioned(gaussian), 1),
    "4 unlike workers, Pareto": (heterogeneous(pareto), 1),
}
GAMES = {
    "bilinear game, stable, scale 1e3": (rescaled(bilinear(stable), 1e3), 1e3),
    "matrix game, Gaussian": (rock_paper_scissors(gaussian), 1),
    "game on a box, 3 workers, Pareto": (workers_game(pareto), 1),
}

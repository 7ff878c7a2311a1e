"""Small problems that each strain one part of the defaults, with their steps, for ablation.py."""

import numpy as np
import textbook_problems
from heavy_tail_problems import bilinear, lasso, skew

from surestep import prox
from surestep._experiments.ensemble import NoisyProblem
from surestep._experiments.noise import gaussian, pareto

SEEDS = 50
CENTRE, UNITS = np.linspace(-3, 4, 6), np.array([1e-2, 1, 1e2])
FLAT = np.geomspace(1, 1e-3, 6)


def silent(rng, shape):
    return np.zeros(shape)


def student(rng, shape):
    return rng.standard_t(1.5, shape)


def shocks(*pairs):
    """Noise of mean zero that is a constant but for rare shocks, each a size and a chance."""
    sizes, chances = np.transpose(pairs)
    sizes, chances = np.append(sizes, 0), np.append(chances, 1 - chances.sum())
    return lambda rng, shape: rng.choice(sizes, shape, p=chances) - sizes @ chances


def freaks(rng, shape):
    return rng.normal(size=shape) * np.where(rng.random((*shape[:-1], 1)) < 0.002, 1e30, 1)


def rosenbrock(x):
    u, v = x[..., :1], x[..., 1:]
    return np.concatenate([2 * (u - 1) - 400 * u * (v - u**2), 200 * (v - u**2)], axis=-1)


def problem(field, noise, solution, x0=0.0, steps=1000):
    solution = np.array(solution, float, ndmin=1)
    return NoisyProblem([lambda x: field(x - solution)], noise, x0 + 0 * solution, solution), steps


def scaled_games():
    """Each seed has its own bilinear game, whose coordinates are turned and then stretched."""
    rng = np.random.default_rng(0)
    units = 10 ** rng.uniform(-1.5, 1.5, (SEEDS, 4))
    axes = np.linalg.qr(rng.normal(size=(SEEDS, 4, 4)))[0]
    matrices = axes @ skew(np.diag([1, 0.03])) @ axes.transpose(0, 2, 1)
    solution = units * rng.normal(size=(SEEDS, 4))

    def field(x):
        return np.einsum("sij,...sj->...si", matrices, (x - solution) / units) / units

    return NoisyProblem([field], silent, np.zeros(4), solution), 1000


def converging(seed):
    """An exact quadratic. Half of its coordinates end at 0, and odd seeds have a heavy penalty."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    hessian = axes * np.geomspace(1, 10 ** -rng.uniform(0, 2), 6) @ axes.T
    solution, penalty = np.r_[rng.uniform(2, 9, 3), 0, 0, 0], prox.L1(1e3) if seed % 2 else None
    pressure = 1e3 * np.sign(solution) * (seed % 2)

    def operator(x, rng):
        return (x - solution) @ hessian - pressure

    return textbook_problems.Problem({"batch": 1}, operator, solution, penalty, 1.0)


MINIMIZATION = {
    "heavy-tailed tanh": problem(np.tanh, student, CENTRE),
    "heavy-tailed lasso": (lasso(student), 1000),
    "Gaussian": problem(lambda u: u, gaussian, CENTRE),
    "Pareto": problem(lambda u: u, pareto, CENTRE),
    "flat Pareto": problem(lambda u: FLAT * u, pareto, CENTRE),
    "tiny solution": problem(lambda u: FLAT * np.tanh(1e3 * u), gaussian, 1e-3 * CENTRE),
    "huge start": problem(lambda u: np.tanh(u / 1e6), student, 1e6 * CENTRE, 3e6),
    "steep start": problem(np.expm1, silent, 1, 21),
    "unlike units": problem(lambda u: u / UNITS**2, silent, UNITS),
    "Rosenbrock": problem(lambda u: rosenbrock(u + 1), gaussian, [1, 1], np.array([-1.2, 1])),
    "rare event": problem(lambda u: u, shocks((-1, 0.05)), 0.05),
    "rare shock": problem(lambda u: u, shocks((100, 0.01)), 10),
    "two-sided shocks": problem(lambda u: u, shocks((100, 0.01), (-10, 0.01)), 10, steps=8000),
    "freak draws": problem(lambda u: u, freaks, CENTRE),
}
GAMES = {"heavy-tailed game": (bilinear(student), 1000), "scaled games": scaled_games()}

"""Seeded problems with known solutions, for the defaults of `minimize` and `solve_vi`.

A field is a simple one, turned and stretched. Any point v gives a solution under any prox: if
x* = prox(v), then v - x* is a subgradient of the penalty there, which the field is made to cancel.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import fft

from surestep import prox


def turn(u):
    """A quarter turn in each pair of coordinates."""
    return u.reshape(*u.shape[:-1], -1, 2)[..., ::-1].reshape(u.shape) * np.resize(
        [1, -1], u.shape[-1]
    )


# Each takes the offset from the solution and the curvatures, which are at most 1.
GRADIENTS = {
    "quadratic": lambda u, e: e * u,
    "log-cosh": lambda u, e: e**0.5 * np.tanh(e**0.5 * u),
    "absolute": lambda u, e: e**0.5 * np.sign(u),
    "absolute and quadratic": lambda u, e: e * (u + np.sign(u)),
    "exponential": lambda u, e: e**0.5 * np.expm1(e**0.5 * u),
}
OPERATORS = {
    "symmetric": lambda u, e: e * u,
    "strongly monotone": lambda u, e: e * u + e**0.5 * turn(e**0.5 * u),
    "rotating": lambda u, e: 0.05 * e * u + e**0.25 * turn(e**0.25 * u),
    "bilinear": lambda u, e: e**0.25 * turn(e**0.25 * u),
    "bounded": GRADIENTS["log-cosh"],
    "kinked": lambda u, e: e**0.5 * np.sign(u) + 0.3 * e**0.25 * turn(e**0.25 * u),
}
NOISES = {
    "none": lambda rng, shape: 0.0,
    "Gaussian": lambda rng, shape: rng.standard_normal(shape),
    "Pareto": lambda rng, shape: rng.pareto(1.5, shape) - 2,
}
# Each takes the variable's shape, and the units of the variable and of the field.
PROXES = {
    "L1": lambda shape, x, g: prox.L1(0.3 * g),
    "L2": lambda shape, x, g: prox.L2(0.1 * g / x),
    "ElasticNet": lambda shape, x, g: prox.ElasticNet(0.1 * g * (1 + 1 / x), x / (1 + x)),
    "Box": lambda shape, x, g: prox.Box(-x, x),
    "NonNegative": lambda shape, x, g: prox.NonNegative(),
    "GroupLasso": lambda shape, x, g: prox.GroupLasso(0.5 * g),
    "NuclearNorm": lambda shape, x, g: prox.NuclearNorm(0.5 * g),
    "L2Ball": lambda shape, x, g: prox.L2Ball(0.7 * x * np.prod(shape) ** 0.5),
    "L1Ball": lambda shape, x, g: prox.L1Ball(0.5 * x * np.prod(shape)),
    "Simplex": lambda shape, x, g: prox.Simplex(x * shape[-1]),
    "Halfspace": lambda shape, x, g: prox.Halfspace(np.ones(shape), -x),
    "Hyperplane": lambda shape, x, g: prox.Hyperplane(np.ones(shape), x),
    "Consensus": lambda shape, x, g: prox.Consensus(),
    "Product": lambda shape, x, g: prox.Product(
        [(1, prox.Box(-x, x)), (shape[-1] - 1, prox.L1(0.3 * g))]
    ),
}
SHAPES = [(1, 1), (1, 2), (2, 2), (2, 3), (2, 5), (5, 6), (10, 10), (100, 10)]


@dataclass
class Problem:
    """`field` takes x, or a stack of them. Each worker adds its own offset, and the noise."""

    traits: dict[str, Any]
    field: Any
    offsets: np.ndarray
    noise: Any
    prox: Any
    x0: np.ndarray
    solution: np.ndarray

    @property
    def is_game(self):
        return self.traits["kind"] in OPERATORS

    def oracles(self):
        def oracle(offset):
            def operator(x, rng):
                return self.field(x) + offset + self.noise(rng, x.shape)

            return operator if self.is_game else lambda x, rng: (None, operator(x, rng))

        return [oracle(offset) for offset in self.offsets]

    def draws(self, x, rng):
        """Each worker's draw at each of a stack of points."""
        exact = self.field(x) + self.offsets[:, None]
        return exact + self.noise(rng, exact.shape)

    def error(self, x):
        return relative_distance(self, x)

    def gradient_scale(self):
        return np.linalg.norm(self.field(self.x0))

    def clip_levels(self):
        if self.traits["noise"] != "Pareto":
            return [np.inf]
        at_solution = self.field(self.solution) + self.offsets[0]
        draws = at_solution + self.noise(np.random.default_rng(0), (99, *self.x0.shape))
        return [np.inf, 10 * np.median(np.linalg.norm(draws, axis=(1, 2)))]


def relative_distance(problem, x):
    """The distance to the solution, over the start's."""
    end, start = (np.linalg.norm(u - problem.solution, axis=(-2, -1)) for u in (x, problem.x0))
    return np.nan_to_num(end / start, nan=np.inf, posinf=np.inf)


def draw_traits(rng):
    def one_of(*choices):
        return choices[rng.integers(len(choices))]

    kind = one_of(*one_of(GRADIENTS, OPERATORS))
    name = one_of(None, one_of(*PROXES))
    if kind == "bilinear" and name:
        name = "L2"  # Under the others, its solution need not be unique.
    turns = kind in ("strongly monotone", "rotating", "bilinear", "kinked")
    smallest = (
        2
        if name == "Consensus"
        else 1
        if turns or name in ("Simplex", "Product", "Hyperplane")
        else 0
    )
    return {
        "kind": kind,
        "prox": name,
        "shape": one_of(*SHAPES[smallest:]),
        "condition": one_of(1, 10, 100, 1000, 10_000),
        "axes": one_of("turned", "aligned", "turned" if name else "turned and scaled"),
        "start": one_of(0, 1, 5) if kind == "exponential" else one_of(0, 1, 100, 100_000),
        "noise": one_of(*NOISES),
        "workers": one_of(1, 1, 4),
    }


def generate(seed):
    rng = np.random.default_rng([2026, seed])
    traits = draw_traits(rng)
    shape, size = traits["shape"], np.prod(traits["shape"])
    x_unit, g_unit = 10 ** rng.uniform(-6, 6, 2)
    curvatures = np.geomspace(1, 1 / traits["condition"], size)
    signs, simple = rng.choice([-1.0, 1.0], size), (GRADIENTS | OPERATORS)[traits["kind"]]
    units = 10 ** rng.uniform(-1.5, 1.5, shape) if "scaled" in traits["axes"] else 1.0

    operator = PROXES[traits["prox"]](shape, x_unit, g_unit) if traits["prox"] else None
    v, step = x_unit * units * rng.normal(size=shape), 2 * x_unit / g_unit
    solution = operator(v, step) if operator else v
    pressure = (v - solution) / step

    def field(x):
        u = ((x - solution) / (x_unit * units)).reshape(*x.shape[:-2], size)
        if traits["axes"] == "aligned":
            value = simple(u, curvatures)
        else:
            value = signs * fft.idct(
                simple(fft.dct(signs * u, norm="ortho"), curvatures), norm="ortho"
            )
        return g_unit / units * value.reshape(x.shape) - pressure

    x0, spread = solution, traits["start"]
    while np.allclose(x0 / x_unit, solution / x_unit):
        x0, spread = spread * x_unit * units * rng.normal(size=shape), spread or 1
        x0 = operator(x0, 0.0) if operator else x0
    offsets = g_unit / units * rng.normal(size=(traits["workers"], *shape))
    sigma, draw = g_unit / units * rng.choice([0.03, 0.3, 1.0]), NOISES[traits["noise"]]

    def noise(rng, shape):
        return sigma * draw(rng, shape)

    return Problem(traits, field, offsets - offsets.mean(0), noise, operator, x0, solution)

"""Many runs at once, through the same method code as one.

The last axis of x is the variable, the one before it the seed, and any earlier axes vary the
parameters. The prox must treat the rows of x separately.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from surestep._core import Array
from surestep._experiments.noise import Noise
from surestep.methods._protocol import Method
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox, identity

# Drawing noise has a high cost for each call, so it is drawn this many values at a time.
_NOISE_BLOCK = 200_000


class NoisyProblem(NamedTuple):
    """Each worker's exact gradient or operator, to which the noise is added."""

    fields: Sequence[Callable[[Array], Array]]
    noise: Noise
    x0: Array
    solution: Array
    prox: Prox = identity

    def distance(self, x: Array) -> Array:
        return np.linalg.norm(x - self.solution, axis=-1)


class _Ensemble(Workers):
    def __init__(self, problem: NoisyProblem, seeds: int, seed: int) -> None:
        fields: Any = problem.fields
        super().__init__(fields, seed)
        self._fields, self._noise = fields, self._noises(problem, seeds)

    def _noises(self, problem: NoisyProblem, seeds: int) -> Iterator[Array]:
        shape = seeds, len(problem.x0)
        while True:
            yield from problem.noise(
                self.generators[0], (_NOISE_BLOCK // (seeds * len(problem.x0)) + 1, *shape)
            )

    def inner(self, a: Array, b: Array) -> Array:
        return np.einsum("...i,...i", a, b)[..., None]

    def draw(self, x: Array) -> list[Array]:
        return [field(x) + next(self._noise) for field in self._fields]


class Points(NamedTuple):
    recommended: Array
    last: Array
    mean: Array


def run_ensemble(
    problem: NoisyProblem,
    method: Method,
    checkpoints: Sequence[int],
    seeds: int,
    grid: tuple[int, ...] = (),
    seed: int = 0,
) -> Iterator[Points]:
    """Yield every run's points at each of the rising step counts."""
    workers = _Ensemble(problem, seeds, seed)
    state = method.start(np.tile(problem.x0, (*grid, seeds, 1)), workers)
    total, taken = np.zeros_like(state.x), 0
    for checkpoint in checkpoints:
        for k in range(taken, checkpoint):
            state = method.advance(state, k, workers, problem.prox)
            total += state.term
        taken, mean = checkpoint, total / checkpoint
        yield Points(method.recommend(state, mean), state.x, mean)

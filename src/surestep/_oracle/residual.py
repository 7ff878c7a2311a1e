"""How far a run is from a solution, by the method of batch means on its own draws."""

import math
from typing import NamedTuple

import numpy as np

from surestep._core import Array
from surestep._rules.arithmetic import or_else
from surestep.methods._workers import Workers
from surestep.prox._protocol import Prox

# The batches grow with the run, so that this many cover its last third: a span of 1.5 in steps.
BATCHES, SHORTEST_BATCH, SPAN = 8, 4, 1.5
FEWEST_STEPS = (BATCHES + 1) * SHORTEST_BATCH
# The share of a coordinate that is left in doubt by a solution.
TOLERANCE = 0.01
# A change of this share of a number is put down to rounding.
NEGLIGIBLE = 1e-10


class Batch(NamedTuple):
    """The mean point and gradient of consecutive draws."""

    point: Array
    gradient: Array

    def mapping(self, prox: Prox, step: float) -> Array:
        """Return the prox-gradient mapping, which is zero only at a solution."""
        return (self.point - prox(self.point - step * self.gradient, step)) / step


class Residual(NamedTuple):
    """The last third of a run, by coordinate.

    `mean` is the prox-gradient mapping, with standard error `noise` and `rounding` error. `earlier`
    is its value in the first half of the batches, and `initial` at the run's start. `scatter` is
    the batches' root mean square distance from the recommended point, to be judged against `unit`.
    `travel` and `change` are the most that x and the gradient have changed in the whole run.
    `joint_t` is the residual's t statistic in the directions that its noise mostly spares.
    """

    mean: Array
    noise: Array
    earlier: Array
    initial: Array
    rounding: Array
    scatter: Array
    unit: Array
    travel: Array
    change: Array
    joint_t: float = 0.0

    @property
    def norms(self) -> tuple[float, float, float]:
        return norm(self.mean), norm(self.noise), norm(self.initial)


class Tally:
    """The first batch, the latest ones, how far any was from the first, and the one still open.

    `shock` is the largest sum of gradients by which a batch stood out from two like neighbours.
    """

    def __init__(self, x0: Array) -> None:
        self.x0, self.farthest = x0, Batch(np.zeros_like(x0), np.zeros_like(x0))
        self.first: Batch | None = None
        self.latest: tuple[Batch, ...] = ()
        self.shock, self._counts = np.zeros_like(x0), [0]
        self._open(0)

    def _open(self, steps_taken: int) -> None:
        self._points, self._gradients = np.zeros_like(self.x0), np.zeros_like(self.x0)
        self._count = 0
        self._due = max(steps_taken + SHORTEST_BATCH, int(SPAN ** (1 / BATCHES) * steps_taken))

    def add(self, workers: Workers, steps_taken: int) -> None:
        """Take in the step's draws."""
        for point, gradients in workers.draws:
            self._count += 1
            self._points += point
            for gradient in gradients:
                self._gradients += gradient
        if steps_taken == self._due:
            gradient = workers.share_of_all(self._gradients) / self._count
            batch = Batch(self._points / self._count, gradient)
            self.first, self.latest = self.first or batch, (*self.latest, batch)[-BATCHES:]
            self.farthest = Batch(*np.maximum(self.farthest, abs(np.subtract(batch, self.first))))
            self._counts = [*self._counts, self._count][-BATCHES:]
            self._note_shock()
            self._open(steps_taken)

    @np.errstate(over="ignore", invalid="ignore")
    def _note_shock(self) -> None:
        if self.first and len(self.latest) >= 3:
            before, middle, after = (batch.gradient for batch in self.latest[-3:])
            # A bounded gradient that only turns round and back is no shock.
            jump = (middle - before) * (abs(middle - before) > 2 * abs(self.first.gradient))
            if norm(after - before) < TOLERANCE * norm(jump):
                self.shock = max(self.shock, self._counts[-2] * jump, key=norm)

    @np.errstate(over="ignore", invalid="ignore")
    def residual(self, x: Array, prox: Prox) -> Residual:
        """Measure at the recommended point x, after at least `FEWEST_STEPS`."""
        assert self.first is not None
        points, gradients = map(np.array, zip(*self.latest, strict=True))
        whole, (travel, change) = Batch(points.mean(axis=0), gradients.mean(axis=0)), self.farthest
        # So long a step reaches the bound or the zero that a mean of iterates falls just short of.
        reach = TOLERANCE * (norm(travel) or norm(x) or 1.0)
        step = reach / or_else(max(map(norm, (*gradients, self.first.gradient))), 1.0)
        mappings = np.array([each.mapping(prox, step) for each in self.latest])
        initial = self.first.mapping(prox, reach / or_else(norm(self.first.gradient), 1.0))
        mean, noise = whole.mapping(prox, step), mappings.std(axis=0, ddof=1) / math.sqrt(BATCHES)
        # A gradient that came once may be due again, though the last third saw none like it.
        shocked = whole._replace(gradient=whole.gradient + self.shock / sum(self._counts))
        noise = np.maximum(noise, abs(shocked.mapping(prox, step) - mean))
        sizes = abs(whole.gradient) + abs(initial)
        rounding = BATCHES * np.spacing(abs(x)) / step + NEGLIGIBLE * sizes
        scale = or_else(noise + rounding, 1.0)
        return Residual(
            mean,
            noise,
            mappings[: BATCHES // 2].mean(axis=0),
            initial,
            rounding,
            np.sqrt(((points - x) ** 2).sum(axis=0) / (BATCHES - 1)),
            np.minimum(abs(x), abs(x - self.x0)) + NEGLIGIBLE / TOLERANCE * abs(x),
            travel,
            np.maximum(change, abs(initial)),
            _joint_t(mean / scale, mappings / scale, norm(rounding / scale)),
        )


def _joint_t(mean: Array, batches: Array, rounding: float) -> float:
    """Return the largest t of the mean, as the batches' loudest directions are left out in turn.

    Where coordinates are nearly collinear, one direction's noise hides a slope in all of them.
    """
    deviations = np.nan_to_num(batches - batches.mean(axis=0)).reshape(len(batches), -1)
    _, lengths, directions = np.linalg.svd(deviations, full_matrices=False)
    rest, largest = mean.ravel(), 0.0
    for k, direction in enumerate(directions[: min(mean.size - 1, BATCHES // 2 - 1)], 1):
        rest = rest - (rest @ direction) * direction
        noise = norm(lengths[k:]) / math.sqrt(BATCHES * (BATCHES - 1))
        largest = max(largest, norm(rest) / (noise + rounding or 1.0))
    return largest


def norm(v: Array) -> float:
    return float(np.linalg.norm(v))

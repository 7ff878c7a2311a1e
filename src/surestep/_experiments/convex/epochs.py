"""The Polyak paper's protocol: 300 rows, batches of 30, and three independent draws of the data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from surestep._core import Array
from surestep._experiments.report import Report
from surestep._oracle.result import Step
from surestep._oracle.solve import minimize
from surestep.methods._protocol import Method
from surestep.methods._workers import Oracle

ROWS, BATCH = 300, 30
_STEPS_PER_EPOCH = ROWS // BATCH


class Trial(NamedTuple):
    oracle: Oracle
    x0: Array
    error: Callable[[Array], float]


class Curves(NamedTuple):
    """Errors (trials, epochs) of the last iterate, and of the point that the theorems bound."""

    last: Array
    recommended: Array

    @property
    def final(self) -> float:
        return float(self.last[:, -1].mean())

    def summary(self) -> str:
        return f"last iterate {self.final:.3g}, recommended {self.recommended[:, -1].mean():.3g}"


def trial_seeds(quick: bool) -> range:
    return range(1 if quick else 3)


def train(trials: Sequence[Trial], method: Method, quick: bool) -> Curves:
    epochs = 10 if quick else 100
    errors = [_errors(trial, method, epochs, seed) for seed, trial in enumerate(trials)]
    return Curves(*np.moveaxis(np.array(errors), -1, 0))


def _errors(trial: Trial, method: Method, epochs: int, seed: int) -> Array:
    errors = np.full((epochs + 1, 2), np.inf)
    errors[0] = trial.error(trial.x0)

    def measure(step: Step) -> None:
        epoch, rest = divmod(step.steps_taken, _STEPS_PER_EPOCH)
        if not rest:
            errors[epoch] = trial.error(step.x_last), trial.error(step.x)

    steps = epochs * _STEPS_PER_EPOCH
    minimize(trial.oracle, trial.x0, method, steps=steps, seed=seed, callback=measure)
    return errors


def draw(axes: Axes, label: str, curves: Curves) -> None:
    """The last iterate's mean and range. A band of one deviation could not go on a log scale."""
    (line,) = axes.plot(curves.last.mean(axis=0), label=label, linewidth=1.2)
    low, high = curves.last.min(axis=0), curves.last.max(axis=0)
    axes.fill_between(range(len(low)), low, high, color=line.get_color(), alpha=0.12, linewidth=0)
    axes.set(xlabel="epochs", yscale="log")
    axes.legend(fontsize="small", loc="upper right")


def record(report: Report, method: str, setting: str, curves: Curves) -> None:
    report.record(
        {"method": method, "setting": setting},
        epoch=range(curves.last.shape[1]),
        last_mean=curves.last.mean(axis=0),
        last_deviation=curves.last.std(axis=0),
        recommended_mean=curves.recommended.mean(axis=0),
    )

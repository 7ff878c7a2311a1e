"""The Polyak paper's phase retrieval: how the safeguard M sets the level at which a run stalls."""

from collections.abc import Sequence

import numpy as np

from surestep._core import Array
from surestep._experiments.convex.epochs import BATCH, ROWS, Trial, draw, record, train, trial_seeds
from surestep._experiments.report import Report, new_report
from surestep._oracle.minibatch import minibatch
from surestep.methods import IMASPSSafe, SPSSafe

_DIMENSION = 10


def safeguard(quick: bool) -> Report:
    report = _compare((1, 10, 100), quick)
    # The plateaus differ by a few percent, which the first epoch's fall would hide.
    report.figure.axes[0].set(yscale="linear", ylim=(0.7, 1.3))
    return report


def sweep(quick: bool) -> Report:
    return _compare((0.01, 0.1, 1, 10, 100, 1000, 10_000), quick)


def _compare(safeguards: Sequence[float], quick: bool) -> Report:
    report, panels = new_report("Phase retrieval: the effect of the safeguard M", panels=2)
    trials = [_trial(seed) for seed in trial_seeds(quick)]
    rules = {"SPS_safe": SPSSafe, "IMA-SPS_safe": IMASPSSafe}
    for axes, (name, rule) in zip(panels, rules.items(), strict=True):
        for level in safeguards:
            curves, setting = train(trials, rule(safeguard=level), quick), f"M = {level:g}"
            draw(axes, setting, curves)
            record(report, name, setting, curves)
            report.headlines.append(f"{name}, {setting}: loss of {curves.summary()}")
        axes.set(title=name, ylabel="loss of the last iterate")
    panels[1].sharey(panels[0])
    return report


def _trial(seed: int) -> Trial:
    rng = np.random.default_rng(seed)
    rows, targets = rng.normal(size=(ROWS, _DIMENSION)), rng.normal(size=ROWS)
    oracle = minibatch(_loss, rows, targets, batch_size=BATCH)
    # Not from 0, where every subgradient vanishes.
    return Trial(oracle, rng.normal(size=_DIMENSION), lambda x: _loss(x, rows, targets)[0])


def _loss(x: Array, rows: Array, targets: Array) -> tuple[float, Array]:
    amplitudes = rows @ x
    residuals = amplitudes**2 - targets
    return np.abs(residuals).mean(), 2 * (amplitudes * np.sign(residuals)) @ rows / len(rows)

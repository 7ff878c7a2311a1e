"""The Polyak paper's SVM: each step rule at the best setting of the paper's grid."""

from collections.abc import Iterator

import numpy as np
from scipy import optimize, sparse

from surestep import methods
from surestep._core import Array
from surestep._experiments.convex.epochs import BATCH, ROWS, Trial, draw, record, train, trial_seeds
from surestep._experiments.report import Report, new_report
from surestep._losses import LOSSES
from surestep._oracle.minibatch import minibatch
from surestep._rules.polyak import Averaging
from surestep.methods._protocol import Method

_DIMENSION = 100
_STEPS = {f"step {step:g}": step for step in (1e-4, 1e-3, 1e-2, 1e-1)}
_SAFEGUARDS = {f"M = {level:g}": level for level in (0.01, 0.1, 1.0, 10.0, 100.0)}


def comparison(quick: bool) -> Report:
    report, panels = new_report("SVM: each step rule at its best setting", panels=3)
    plain, informed = zip(*map(_trials, trial_seeds(quick)), strict=True)
    momenta: dict[str, Averaging] = {"no momentum": 0, "lambda = 9": 9, "lambda = t": "growing"}
    for axes, (title, averaging) in zip(panels, momenta.items(), strict=True):
        for name, grid in _grids(averaging):
            runs = {}
            for setting, method in grid.items():
                trials = informed if isinstance(method, methods.SPSStar) else plain
                runs[setting] = train(trials, method, quick)
                record(report, f"{name}, {title}", setting, runs[setting])
            setting, best = min(runs.items(), key=lambda run: run[1].final)
            draw(axes, f"{name}, {setting}", best)
            report.headlines.append(f"{name}, {title}, {setting}: gap of {best.summary()}")
        axes.set(title=title, ylabel="f(x) - f(x*), last iterate")
    for axes in panels[1:]:
        axes.sharey(panels[0])
    panels[0].autoscale()
    return report


def _grids(averaging: Averaging) -> Iterator[tuple[str, dict[str, Method]]]:
    """With averaging 0, each IMA method is its plain counterpart."""
    constant, star, safe = (
        ("IMA", "IMA-SPS", "IMA-SPS_safe") if averaging else ("subgradient", "SPS*", "SPS_safe")
    )
    yield constant, {label: methods.IMA(step, averaging) for label, step in _STEPS.items()}
    yield star, {"exact x*": methods.IMASPS(averaging)}
    yield safe, {s: methods.IMASPSSafe(m, averaging=averaging) for s, m in _SAFEGUARDS.items()}


def _trials(seed: int) -> tuple[Trial, Trial]:
    """One draw of the data: with a plain oracle, and with one that knows the losses at x*."""
    rng = np.random.default_rng(seed)
    # The paper's labels are Gaussian too. Folded into the rows, they leave an ordinary hinge loss.
    rows = rng.normal(size=(ROWS, _DIMENSION)) * rng.normal(size=(ROWS, 1))
    labels, x0 = np.ones(ROWS), np.zeros(_DIMENSION)
    solution, lowest = _solve(rows)

    def gap(x: Array) -> float:
        return LOSSES["hinge"].value(rows @ x, labels).mean() - lowest

    plain = minibatch("hinge", rows, labels, batch_size=BATCH)
    informed = minibatch("hinge", rows, labels, batch_size=BATCH, optimum=solution)
    return Trial(plain, x0, gap), Trial(informed, x0, gap)


def _solve(rows: Array) -> tuple[Array, float]:
    """Minimize the mean slack, subject to slack >= max(0, 1 - rows x)."""
    program = optimize.linprog(
        np.r_[np.zeros(_DIMENSION), np.full(ROWS, 1 / ROWS)],
        A_ub=-sparse.hstack([sparse.csr_array(rows), sparse.eye_array(ROWS)]),
        b_ub=-np.ones(ROWS),
        bounds=[(None, None)] * _DIMENSION + [(0, None)] * ROWS,
    )
    return program.x[:_DIMENSION], program.fun

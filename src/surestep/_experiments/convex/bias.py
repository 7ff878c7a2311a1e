"""The Polyak step weights each gradient by its own loss, which moves the point it settles at."""

import numpy as np

from surestep._experiments.report import Report, new_report
from surestep._oracle.minibatch import minibatch
from surestep._oracle.solve import minimize
from surestep.methods import AutoShift, SPSSafe
from surestep.methods._protocol import Method


def bias(quick: bool) -> Report:
    report, (axes,) = new_report("Minimizing mean |x - b| for lognormal b, one sample at a time")
    steps = 2000 if quick else 30_000
    targets = np.random.default_rng(0).lognormal(sigma=1.5, size=10_000)
    oracle = minibatch("absolute_error", np.ones((len(targets), 1)), targets, batch_size=1)
    shown = np.unique(np.geomspace(10, steps, 200).round().astype(int))
    contenders: dict[str, Method] = {f"SPS_safe, M = {m}": SPSSafe(m) for m in (1, 10, 100)}
    for name, method in (contenders | {"default": AutoShift()}).items():
        run = minimize(oracle, [0.0], method, steps=steps, error=lambda x: x[0])
        path = run.history.error[shown - 1]
        axes.plot(shown, path, label=name)
        report.record({"method": name}, step=shown, x=path)
        report.headlines.append(f"{name}: x = {path[-1]:.3g}")
    mean, median = targets.mean(), np.median(targets)
    axes.axhline(mean, color="gray", linestyle=":", label="mean of b")
    axes.axhline(median, color="black", linestyle="--", label="median of b: the solution")
    axes.set(xscale="log", xlabel="steps", ylabel="recommended x")
    report.figure.legend(loc="outside lower center", ncols=3, fontsize="small", frameon=False)
    report.headlines.append(f"the solution is the median, {median:.3g}; the mean is {mean:.3g}")
    return report

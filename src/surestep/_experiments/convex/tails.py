"""The shift paper's claims about heavy-tailed noise, over many seeds."""

from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes

from surestep import methods
from surestep._core import Array
from surestep._experiments import noise
from surestep._experiments.ensemble import NoisyProblem, run_ensemble
from surestep._experiments.report import Report, new_report
from surestep.methods._protocol import Method
from surestep.plotting import plot_seeds
from surestep.prox import L1

_CHECKPOINTS = 50
_ERROR = "squared distance from the solution"


def toy(quick: bool) -> Report:
    report, panels = new_report("f(x) = |x|\N{SUPERSCRIPT TWO} / 2 under three noises", panels=3)
    seeds, steps = (100, 500) if quick else (1000, 1000)
    contenders: dict[str, Method] = {
        "SGD": methods.ProxSGD(0.01),
        "clipped SGD": methods.ProxClippedSGD(0.01, clip=5.0),
    }
    noises = {"Gaussian": noise.gaussian, "1.5-stable": noise.stable, "Pareto 1.5": noise.pareto}
    for axes, (name, draw) in zip(panels, noises.items(), strict=True):
        problem = NoisyProblem([lambda x: x], draw, np.full(10, 3.0), np.zeros(10))
        _compare(report, axes, name, problem, contenders, seeds, steps)
        axes.sharey(panels[0])
    panels[0].autoscale()
    return report


def quantiles(quick: bool) -> Report:
    seeds, steps = (100, 1000) if quick else (1000, 2000)
    report, (axes,) = new_report(f"A lasso under infinite variance, over {seeds:,} seeds")
    solution = np.array([5.0, -5, 5, -5, 5, 0, 0, 0, 0, 0])
    problem = NoisyProblem([_towards(2 * solution)], noise.stable, np.zeros(10), solution, L1(5.0))
    contenders: dict[str, Method] = {
        "Prox-SGD": methods.ProxSGD(0.01),
        "naive clipping": methods.ProxClippedSGD(0.01, clip=5.0),
        "star": methods.ProxClippedSGDStar(0.01, clip=5.0, shifts=np.tile(-solution, (seeds, 1))),
        "shift": methods.ProxClippedSGDShift(0.01, clip=5.0, shift_rate=0.02),
        "default": methods.AutoShift(),
    }
    _compare(report, axes, "1.5-stable", problem, contenders, seeds, steps)
    return report


def workers(quick: bool) -> Report:
    report, (axes,) = new_report("SGD-shift with more workers, under 1.5-stable noise")
    counts, seeds, steps = ((4, 16), 50, 400) if quick else ((2, 4, 8, 16, 32, 64), 200, 1000)
    centre, solution, exponent = np.array([3.0, -3.0]), np.array([2.0, -2.0]), 2 / 3
    errors = []
    for n in counts:
        fields = [_towards(centre + 5 * (-1) ** i) for i in range(n)]
        problem = NoisyProblem(fields, noise.stable, np.zeros(2), solution, L1(1.0))
        method = methods.ProxClippedSGDShift(0.02, clip=5 * n**exponent, shift_rate=0.05)
        errors.append(_squared_errors(problem, method, [steps], seeds))
    finals = np.hstack(errors)
    median = np.median(finals, axis=0)
    theory = median[0] * (np.array(counts) / counts[0]) ** -exponent
    plot_seeds({"SGD-shift": finals}, 0.9, counts, axes)
    axes.plot(counts, theory, "k:")
    axes.annotate("theory: $n^{-2/3}$", (counts[-2], 1.1 * theory[-2]))
    axes.set(xscale="log", xlabel="workers, n", ylabel=f"{_ERROR}, step {steps:,}")
    axes.set_xticks(counts, map(str, counts))
    axes.set_xticks([], minor=True)
    report.record({}, workers=counts, median=median, quantile_90=np.quantile(finals, 0.9, axis=0))
    report.headlines += [
        f"{n} workers: median {m:.2g}" for n, m in zip(counts, median, strict=True)
    ]
    slope = np.polyfit(np.log(counts), np.log(median), 1)[0]
    report.headlines.append(f"fitted exponent {slope:.2f}; theory gives {-exponent:.2f}")
    return report


def _towards(centre: Array) -> Callable[[Array], Array]:
    """The gradient of |x - centre|^2 / 2."""
    return lambda x: x - centre


def _squared_errors(problem: NoisyProblem, method: Method, steps: list[int], seeds: int) -> Array:
    path = run_ensemble(problem, method, steps, seeds)
    return np.transpose([problem.distance(points.recommended) ** 2 for points in path])


def _compare(
    report: Report,
    axes: Axes,
    noise_name: str,
    problem: NoisyProblem,
    contenders: Mapping[str, Method],
    seeds: int,
    steps: int,
) -> None:
    shown = np.linspace(1, steps, _CHECKPOINTS).astype(int).tolist()
    curves = {name: _squared_errors(problem, m, shown, seeds) for name, m in contenders.items()}
    plot_seeds(curves, 0.99, shown, axes).set(title=f"{noise_name} noise", ylabel=_ERROR)
    for name, errors in curves.items():
        median, upper = np.quantile(errors, [0.5, 0.99], axis=0, method="inverted_cdf")
        labels: dict[str, object] = {"noise": noise_name, "method": name}
        report.record(labels, step=shown, median=median, quantile_99=upper)
        report.headlines.append(
            f"{name}, {noise_name} noise: median {median[-1]:.3g}, 99th percentile {upper[-1]:.3g}"
        )

"""The shift paper's claims that show without any noise."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from surestep import methods
from surestep._core import Array
from surestep._experiments.report import Report, new_report
from surestep._oracle.result import Step
from surestep._oracle.solve import minimize
from surestep._rules.clipping import triangle_step
from surestep.methods._protocol import Method
from surestep.methods._workers import Oracle
from surestep.prox import L1, Box
from surestep.prox._protocol import Prox
from surestep.theory._shifted import accelerated_shift_rate

_ROUNDING = 1e-16


def fixed_point(quick: bool) -> Report:
    report, panels = new_report("Started at the solution, with no noise", panels=2)
    # Each worker's centre, the prox, the solution and the clip level.
    cases = {
        "an L1 penalty": ([3.0], L1(1.0), 2.0, 0.5),
        "three workers": ([0.0, 0.0, 9.0], None, 3.0, 1.0),
    }
    for axes, (case, (centres, prox, solution, clip)) in zip(panels, cases.items(), strict=True):
        oracles = [_exact(lambda x: x, -centre) for centre in centres]
        contenders: dict[str, Method] = {
            "naive clipping": methods.ProxClippedSGD(0.5, clip),
            "star": methods.ProxClippedSGDStar(0.5, clip, solution - np.c_[centres]),
            "shift": methods.ProxClippedSGDShift(0.5, clip, shift_rate=0.5),
        }
        for name, method in contenders.items():
            path = _path(oracles, [solution], method, prox, steps=60)[:, 0]
            axes.plot(path, ".-", label=name)
            report.record({"problem": case, "method": name}, step=range(len(path)), x=path)
            report.headlines.append(f"{name}, {case}: x = {path[-1]:.4g} (solution {solution:g})")
        axes.set(title=f"With {case}: the solution is {solution:g}", xlabel="steps", ylabel="x")
        axes.legend()
    return report


def acceleration(quick: bool) -> Report:
    report, (axes,) = new_report("An ill-conditioned lasso, with no noise")
    curvatures, penalty, step = np.logspace(-4, 0, 20), 0.01, 0.5
    oracle, prox = _exact(lambda x: curvatures * x, -curvatures - penalty), L1(penalty)

    def gap(x: Array) -> float:
        """The solution is all ones."""
        return float(np.sum(curvatures * (x - 1) ** 2 / 2 + penalty * (np.abs(x) - x)))

    def clip(k: int) -> float:
        return 1 / triangle_step(step, k)

    contenders: dict[str, Method] = {
        "SGD-shift": methods.ProxClippedSGDShift(1.0, clip=1.0, shift_rate=0.1),
        "SSTM-shift": methods.ProxClippedSSTMShift(step, clip, accelerated_shift_rate),
        "SSTM without shifts": methods.ProxClippedSSTMShift(step, clip, shift_rate=0.0),
    }
    for name, method in contenders.items():
        gaps = [gap(x) for x in _path([oracle], np.zeros(20), method, prox, steps=1000)[1:]]
        steps = range(1, len(gaps) + 1)
        axes.loglog(steps, gaps, label=name)
        report.record({"method": name}, step=steps, gap=gaps)
        report.headlines.append(f"{name}: gap {gaps[-1]:.2g}")
    axes.set(xlabel="steps", ylabel="objective gap")
    axes.legend()
    return report


def game(quick: bool) -> Report:
    report, (plane, decay) = new_report("A bilinear game in a box, with three workers", panels=2)
    solution, x0, box, steps = np.array([0.5, -0.25]), [1, 1], Box(-1, 1), 300
    oracles = [
        _exact(lambda x: np.array([x[1] + 0.25, 0.5 - x[0]]), offset)
        for offset in ([4, 0], [-2, 3], [-2, -3])
    ]
    contenders: dict[str, Method] = {
        "SGDA-shift": methods.ProxClippedSGDAShift(0.5, clip=1.0, shift_rate=0.5),
        "naive SEG": methods.ProxClippedSEGShift(0.5, clip=1.0, shift_rate=0.0),
        "SEG-shift": methods.ProxClippedSEGShift(0.5, clip=1.0, shift_rate=0.5),
    }
    for name, method in contenders.items():
        path = _path(oracles, x0, method, box, steps)
        distance = np.linalg.norm(path - solution, axis=1)
        plane.plot(*path.T, linewidth=1)
        decay.semilogy(np.maximum(distance, _ROUNDING), label=name)
        u, v = path.T
        report.record({"method": name}, step=range(len(path)), u=u, v=v, distance=distance)
        of_mean = np.linalg.norm(path.mean(axis=0) - solution)
        report.headlines.append(
            f"{name}: distance {distance[-1]:.2g}, and {of_mean:.2g} for the mean iterate"
        )
    plane.plot(*solution, "k*", markersize=10, label="solution")
    plane.set(xlabel="first player, u", ylabel="second player, v", aspect="equal")
    decay.set(xlabel="steps", ylabel="last iterate's distance from the solution")
    plane.legend()
    decay.legend()
    return report


def _exact(field: Callable[[Array], Array], offset: ArrayLike) -> Oracle:
    return lambda x, rng: (None, field(x) + offset)


def _path(
    oracles: list[Oracle], x0: ArrayLike, method: Method, prox: Prox | None, steps: int
) -> Array:
    """Every iterate, from x0 on."""
    taken: list[Step] = []
    minimize(oracles, x0, method, prox, steps, callback=taken.append)
    return np.array([x0, *(step.x_last for step in taken)])

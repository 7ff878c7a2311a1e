"""The Polyak paper's figures and tables on networks."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from surestep._core import Array
from surestep._experiments.networks.optimizers import Method
from surestep._experiments.networks.study import Outcome, Study
from surestep._experiments.report import Report, new_report

_FAMILIES = {
    "without momentum": ("SPS_safe", "SGD", "SPS_max", "smooth SPS_max"),
    "with momentum": ("IMA-SPS_safe", "IMA", "IMA-SPS", "Adam"),
}


def accuracy(study: Study) -> Report:
    report, panels = new_report(f"Test accuracy, each method at its best setting\n{study}", 2)
    report.headlines.append(str(study))
    for axes, (family, names) in zip(panels, _FAMILIES.items(), strict=True):
        for name in names:
            best, grid = study.tuned(name), study.scale.grid(name)
            _draw_accuracy(report, axes, best)
            at_edge = len(grid) > 1 and best.method in (grid[0], grid[-1])
            report.headlines.append(_summary(best) + (" (an end of its grid)" if at_edge else ""))
        axes.set_title(family)
    _share_y(panels)
    return report


def steps(study: Study) -> Report:
    report, panels = new_report(f"Step sizes and gradient norms, on the first seed\n{study}", 2)
    report.headlines.append(str(study))
    for name in ("SPS_safe", "SPS_max", "smooth SPS_max"):
        outcome = study.tuned(name)
        first, label = outcome.histories[0], str(outcome.method)
        count = range(1, len(first.step_size) + 1)
        for axes, values in zip(panels, (first.step_size, first.gradient_norm), strict=True):
            axes.plot(count, values, label=label, linewidth=1, alpha=0.8)
        report.record(
            {"method": label},
            step=count,
            step_size=first.step_size,
            gradient_norm=first.gradient_norm,
        )
        limited = sum(history.limited_steps for history in outcome.histories)
        share = limited / sum(len(history.step_size) for history in outcome.histories)
        last_epoch = first.gradient_norm[-max(1, len(count) // len(first.accuracy)) :]
        report.headlines.append(
            f"{_summary(outcome)}; {'M' if name == 'SPS_safe' else 'the cap'} set {share:.1%} of "
            f"the steps; median gradient norm in the last epoch {np.median(last_epoch):.3g}"
        )
    for axes, quantity in zip(panels, ("step size", "norm of the batch's gradient"), strict=True):
        axes.set(xlabel="step", ylabel=quantity, yscale="log")
    panels[1].legend(frameon=False, loc="upper right")
    return report


def safeguard_sweep(study: Study) -> Report:
    report, panels = new_report(f"The effect of the safeguard M\n{study}", 2)
    report.headlines.append(str(study))
    for axes, name in zip(panels, ("SPS_safe", "IMA-SPS_safe"), strict=True):
        outcomes, levels = study.sweep(name), study.scale.safeguards
        finals = np.array([outcome.final_accuracy for outcome in outcomes])
        _draw_band(axes, levels, finals.T, name)
        axes.set(title=name, xscale="log", xlabel="safeguard M", ylabel="final test accuracy (%)")
        for level, final in zip(levels, finals, strict=True):
            report.record({"method": name, "M": level}, seed=range(len(final)), accuracy=final)
        report.headlines += map(_summary, outcomes)
    _share_y(panels)
    return report


def smooth_safeguard(study: Study) -> Report:
    report, (axes,) = new_report(f"The best fixed M against a moving average\n{study}")
    report.headlines.append(str(study))
    for outcome in (study.tuned("SPS_safe"), study.outcome(Method("SPS_safe", "M", "smooth"))):
        _draw_accuracy(report, axes, outcome)
        report.headlines.append(_summary(outcome))
    return report


def _summary(outcome: Outcome) -> str:
    if outcome.diverged:
        return f"{outcome.method}: diverged"
    final = outcome.final_accuracy
    spread = f" +- {final.std(ddof=1):.2f}" if len(final) > 1 else ""
    return f"{outcome.method}: {final.mean():.2f}{spread}%"


def _draw_accuracy(report: Report, axes: Axes, outcome: Outcome) -> None:
    curves = [history.accuracy for history in outcome.histories]
    for seed, curve in enumerate(curves):
        labels = {"method": str(outcome.method), "seed": seed}
        report.record(labels, epoch=range(1, len(curve) + 1), accuracy=curve)
    # The line stops where the first seed diverged.
    epochs = min(map(len, curves))
    rows = np.array([curve[:epochs] for curve in curves])
    _draw_band(axes, range(1, epochs + 1), rows, str(outcome.method))
    axes.set(xlabel="epoch", ylabel="test accuracy (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)


def _draw_band(axes: Axes, x: Sequence[float], seeds: Array, label: str) -> None:
    """Draw the mean over seeds, and their range."""
    (line,) = axes.plot(x, seeds.mean(0), label=label, marker="o" if len(x) <= 20 else "")
    axes.fill_between(x, seeds.min(0), seeds.max(0), color=line.get_color(), alpha=0.2, linewidth=0)


def _share_y(panels: list[Axes]) -> None:
    panels[1].sharey(panels[0])
    panels[1].autoscale(axis="y")

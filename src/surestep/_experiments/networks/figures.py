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
# The paper's own best settings.
_HEADLINE = (
    Method("SPS_safe", "M", 1.0),
    Method("SPS_max", "c", 0.4),
    Method("smooth SPS_max", "c", 0.5),
)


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
    report, panels = new_report(f"The paper's best settings, on the first seed\n{study}", 3)
    report.headlines.append(str(study))
    for outcome in map(study.outcome, _HEADLINE):
        first, label = outcome.histories[0], str(outcome.method)
        epochs = range(1, len(first.accuracy) + 1)
        sizes, norms = (
            _medians(each, len(epochs)) for each in (first.step_size, first.gradient_norm)
        )
        for axes, values in zip(panels, (first.accuracy, sizes, norms), strict=True):
            axes.plot(epochs, values, label=label)
        report.record(
            {"method": label},
            step=range(1, len(first.step_size) + 1),
            step_size=first.step_size,
            gradient_norm=first.gradient_norm,
        )
        limited = sum(history.limited_steps for history in outcome.histories)
        share = limited / sum(len(history.step_size) for history in outcome.histories)
        report.headlines.append(
            f"{_summary(outcome)}; {'M' if outcome.method.setting == 'M' else 'the cap'} set "
            f"{share:.1%} of the steps; median gradient norm in the last epoch {norms[-1]:.3g}"
        )
    panels[0].set(xlabel="epoch", ylabel="test accuracy (%)")
    for axes, quantity in zip(panels[1:], ("step size", "gradient norm"), strict=True):
        axes.set(xlabel="epoch", ylabel=f"median {quantity}", yscale="log")
    panels[0].legend(frameon=False)
    return report


def _medians(values: list[float], epochs: int) -> list[float]:
    return [float(np.median(part)) for part in np.array_split(values, epochs)]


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

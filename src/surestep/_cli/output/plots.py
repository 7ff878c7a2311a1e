"""The picture of a fit with no formula: its progress, and its strongest terms."""

import math

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from surestep._statistics.coefficients import Coefficients, strongest
from surestep._statistics.fitting import TableFit
from surestep._model.plots import short
from surestep._statistics.summary import MOST_FITS_SIDE_BY_SIDE
from surestep.plotting._seeds import new_figure

MOST_BARS = 15
SMALLEST_GAP = 1e-12


@matplotlib.rc_context({"text.parse_math": False})
def _label_as_text(
    figure: Figure, axes: Axes, title: str, terms: list[str], fits: list[str]
) -> None:
    """All of the user's words go on here, where a pair of dollar signs is not mathematics."""
    figure.suptitle(title)
    axes.set_yticks(range(len(terms)), [short(term) for term in terms], parse_math=False)
    if len(fits) > 1:
        axes.legend(axes.containers, [short(fit) for fit in fits], frameon=False)


def draw_fit(result: TableFit) -> Figure:
    model = result.model
    figure, (left, right) = new_figure(2)
    _draw_progress(left, result)

    table = Coefficients.of(model)
    sizes, fits, terms = table.effects, table.fits, table.terms
    top = strongest(sizes, MOST_BARS, np.arange(len(terms)) >= model.has_intercept)
    what = "coefficient \N{MULTIPLICATION SIGN} standard deviation"
    if len(fits) > MOST_FITS_SIDE_BY_SIDE:
        sizes, fits = np.abs(sizes).max(axis=0, keepdims=True), []
        what = f"largest |{what}| in any fit"
    thickness = 0.8 / len(sizes)
    for k, row in enumerate(sizes):
        right.barh(np.arange(len(top)) - 0.4 + (k + 0.5) * thickness, row[top], thickness)
    right.axvline(0, color="black", linewidth=0.8)
    right.invert_yaxis()
    right.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    right.set(title="Strongest terms", xlabel=what)

    subject = short(model.target or "label")
    if model.classes and len(model.classes) == 2:
        subject += f" = {short(model.classes[1])}"
    _label_as_text(figure, right, f"{subject} ({model.loss})", [terms[j] for j in top], fits)
    return figure


def _draw_progress(axes: Axes, result: TableFit) -> None:
    """The objective against the best bound on the optimum, which makes early steps visible too."""
    estimator = result.estimator
    for k in range(len(result.model.fits)):
        history = [step for step in estimator.history_ if step.fit == k]
        if not history:
            continue
        best, gap = min(step.objective for step in history), history[-1].gap
        floor = best / (1 + gap) if math.isfinite(gap) else best
        excess = [(step.objective - floor) / (floor or 1.0) for step in history]
        steps = [step.epoch + step.newton_steps for step in history]
        axes.plot(steps, np.maximum(excess, SMALLEST_GAP), ".-", color=f"C{k % 10}", linewidth=1)
    axes.axhline(estimator.tol or 0, color="gray", linestyle="--", linewidth=1, label="--tol")
    axes.set(yscale="log", title="Progress", xlabel="epochs and Newton steps")
    axes.set_ylabel("relative distance from the optimum")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    axes.legend(frameon=False)

"""Pictures of a model."""

import math
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from surestep._core import Array, InputError, listed, quoted
from surestep._core.pictures import Picture
from surestep._core.printable import printable
from surestep._model.coefficients import Coefficients, strongest
from surestep._model.stored import TableModel
from surestep._statistics.effects import Effects

MOST_PANELS = 12
MOST_ROWS = 25
LONGEST_LABEL = 36
_BASES = "bs(", "cr(", "cc(", "poly("

Columns = dict[str, Array]


def short(text: str) -> str:
    text = printable(text)
    return text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 3]}..."


@matplotlib.rc_context({"text.parse_math": False})  # The user's dollar signs are no mathematics.
def draw_coefficients(model: TableModel, terms: Sequence[str] | None = None) -> Figure:
    """Each coefficient against the quantile if there are several, and otherwise all in a column."""
    table, quantiles = Coefficients.of(model), model.quantiles or []
    if not table.terms:
        raise InputError("the model has no term to draw")
    if len(quantiles) > 1:
        figure = _by_quantile(table, _chosen(table, terms, MOST_PANELS), quantiles)
    else:
        figure = _in_a_column(table, _chosen(table, terms, MOST_ROWS))
    intervals = ", with 95% intervals" if np.isfinite(table.std_error).any() else ""
    figure.suptitle(f"{short(model.design.target_name)}{intervals}")
    return figure


def _chosen(table: Coefficients, terms: Sequence[str] | None, most: int) -> list[int]:
    if terms:
        for term in {*terms} - {*table.terms}:
            raise InputError(f"the model has no term {quoted(term)}, only {listed(table.terms)}")
        return [table.terms.index(term) for term in terms]
    varies = ~np.isnan(table.estimate[0]) & (table.deviations > 0)
    widths = [span.width for span in table.spans]
    in_basis = np.repeat([span.name.startswith(_BASES) for span in table.spans], widths)
    plain = varies & ~in_basis
    among = next((e for e in (plain & ~table.folded(most)[1], plain, varies) if e.any()), True)
    return sorted(strongest(table.strengths, most, among))


def _by_quantile(table: Coefficients, chosen: list[int], quantiles: list[float]) -> Figure:
    (figure, panels), order = _panels(len(chosen)), np.argsort(quantiles)
    x = np.array(quantiles)[order]
    for axes, j in zip(panels, chosen, strict=True):
        axes.fill_between(x, table.lower[order, j], table.upper[order, j], alpha=0.25, linewidth=0)
        axes.plot(x, table.estimate[order, j], "o-", markersize=3)
        axes.set(title=short(table.terms[j]), ylim=axes.get_ylim())
        axes.axhline(0, color="gray", linewidth=0.8)
    figure.supxlabel("quantile")
    figure.supylabel("coefficient")
    return figure


def _in_a_column(table: Coefficients, chosen: list[int]) -> Figure:
    figure = Picture(figsize=(7.5, 1.8 + 0.35 * len(chosen)), dpi=130, layout="constrained")
    axes, scales = figure.add_subplot(), np.where(table.deviations > 0, table.deviations, 1)[chosen]
    for k in range(len(table.fits)):
        places = np.arange(len(chosen)) + _dodge(k, len(table.fits))
        estimate, upper = (each[k, chosen] * scales for each in (table.estimate, table.upper))
        axes.errorbar(estimate, places, xerr=upper - estimate, fmt="o", markersize=4)
    axes.axvline(0, color="gray", linewidth=0.8)
    axes.set_yticks(range(len(chosen)), [short(table.terms[j]) for j in chosen], parse_math=False)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    per = " \N{MULTIPLICATION SIGN} standard deviation" if (scales != 1).any() else ""
    axes.set_xlabel(f"coefficient{per}")
    _finish(axes, axes.containers, table.fits)
    return figure


@matplotlib.rc_context({"text.parse_math": False})
def draw_curves(model: TableModel, effects: Effects, terms: Sequence[str]) -> Figure:
    """A line with its band for a number, and points with their intervals for categories."""
    if not (curves := {name: effects.curve(name) for name in terms or effects.names[:MOST_PANELS]}):
        raise InputError("the model has no column with a curve to draw")
    figure, panels = _panels(len(curves))
    for axes, (name, curve) in zip(panels, curves.items(), strict=True):
        for k, fit in enumerate(model.fits):
            names = "value", "estimate", "lower", "upper"
            x, estimate, lower, upper = (curve[each][curve["fit"] == fit] for each in names)
            if x.dtype == object:
                places = np.arange(len(x)) + _dodge(k, len(model.fits))
                axes.plot(places, estimate, "o", color=f"C{k}", markersize=4)
                axes.vlines(places, lower, upper, color=f"C{k}")
                labels = [short(each) for each in x]
                is_crowded = sum(map(len, labels)) > LONGEST_LABEL
                axes.set_xticks(range(len(x)), labels, rotation=90 * is_crowded, parse_math=False)
                axes.set_xlim(-0.5, len(x) - 0.5)
            else:
                axes.plot(x, estimate, color=f"C{k}")
                axes.fill_between(x, lower, upper, color=f"C{k}", alpha=0.25, linewidth=0)
                axes.tick_params("x", rotation=30 * (x.dtype.kind == "M"))
        axes.set_xlabel(short(name))
    if 1 < len(model.fits) <= MOST_PANELS:
        fits = [short(fit) for fit in model.fits]
        figure.legend(panels[0].lines, fits, loc="outside upper center", ncols=4, frameon=False)
    target = short(model.design.target_name)
    has_chances = model.loss in ("log_loss", "multinomial") and model.design.classes
    figure.supylabel(f"chance of {target}" if has_chances else target, fontsize="medium")
    return figure


@matplotlib.rc_context({"text.parse_math": False})
def draw_evaluation(target: str, calibration: Columns, lift: Columns, coverage: Columns) -> Figure:
    """The dashed diagonal is perfect or, for the lift, no better than chance."""
    share, actual = "share of rows", "coverage" if "coverage" in calibration else "actual"
    panels = [
        (calibration, "fit", "predicted", actual, "Calibration", "predicted", actual),
        (lift, "fit", "share", "captured", "Lift", f"{share}, highest first", "share of the total"),
        (coverage, "kind", "level", "coverage", "Coverage", "level", share),
    ]
    panels = [each for each in panels if each[0]]
    figure = Picture(figsize=(4 * len(panels), 4), dpi=130, layout="constrained")
    for place, (table, by, x, y, title, x_name, y_name) in enumerate(panels, start=1):
        axes = figure.add_subplot(1, len(panels), place, title=title, xlabel=x_name, ylabel=y_name)
        names = list(dict.fromkeys(table[by].tolist()))
        for name in names:
            axes.plot(table[x][table[by] == name], table[y][table[by] == name], "o-", markersize=3)
        _finish(axes, axes.lines, names)
        if (x, y) != ("predicted", "coverage"):
            axes.axline(
                (table[x].mean(),) * 2, slope=1, color="gray", linestyle="--", linewidth=0.8
            )
    figure.suptitle(short(target))
    return figure


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = count if count <= 3 else math.ceil(count**0.5)
    rows = math.ceil(count / columns)
    figure = Picture(figsize=(1 + 3.2 * columns, 0.8 + 2.6 * rows), dpi=130, layout="constrained")
    panels = [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _dodge(k: int, count: int) -> float:
    """Set the kth of several fits a little apart from the others."""
    return 0.6 * ((k + 0.5) / count - 0.5)


def _finish(axes: Axes, marks: Sequence[Any], names: Sequence[str]) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    if 1 < len(names) <= MOST_PANELS:
        axes.legend(list(marks), [short(name) for name in names], frameon=False)

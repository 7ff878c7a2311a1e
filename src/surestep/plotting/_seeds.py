"""Plots of many seeded runs."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from surestep._core import Array, check_number


def plot_seeds(
    curves: Mapping[str, ArrayLike],
    quantile: float = 0.99,
    steps: ArrayLike | None = None,
    axes: Axes | None = None,
) -> Axes:
    """Draw each method's median error over seeds, and an upper quantile, where heavy tails show.

    Parameters
    ----------
    curves : dict
        For each label, an array (seeds, points), such as a list of `history.error`. NaN counts as
        an infinite error.
    quantile : float
        From 0.5 to 1.
    steps : array, optional
        The step count at each point. By default 1, 2, ...
    axes : Matplotlib axes, optional
        By default, those of a new pyplot figure. The scale is logarithmic unless an error is
        negative or all are 0.
    """
    check_number("quantile", quantile, lowest=0.5, highest=1)
    if not curves:
        raise ValueError("curves is empty; pass {label: array of shape (seeds, points)}.")
    bands = {label: _band(label, runs, quantile, steps) for label, runs in curves.items()}
    if axes is None:
        from matplotlib import pyplot  # It picks a backend, which a caller's own axes do not need.

        axes = pyplot.subplots(layout="constrained")[1]

    handles = []
    for label, (counts, median, upper) in bands.items():
        (line,) = axes.plot(counts, median, label=label)
        axes.plot(counts, upper, "--", color=line.get_color(), linewidth=1)
        axes.fill_between(counts, median, upper, color=line.get_color(), alpha=0.1, linewidth=0)
        handles.append(line)
    handles.append(Line2D([], [], color="gray", label="median"))
    handles.append(Line2D([], [], color="gray", ls="--", lw=1, label=f"{quantile:g} quantile"))
    axes.legend(handles=handles, fontsize="small")
    drawn = np.concatenate([band[1:] for band in bands.values()], axis=None)
    logarithmic = drawn.min() >= 0 and drawn.max() > 0
    axes.set(xlabel="steps", ylabel="error", yscale="log" if logarithmic else "linear")
    return axes


def _band(
    label: str, runs: ArrayLike, quantile: float, steps: ArrayLike | None
) -> tuple[Array, Array, Array]:
    wanted = f"curves[{label!r}] must have a row of errors for each seed, all of one length"
    try:
        errors = np.array(runs, float)
    except ValueError:
        raise ValueError(f"{wanted}. Pad a run that ended early with NaN.") from None
    if errors.ndim != 2 or not errors.size:
        raise ValueError(f"{wanted}; got shape {errors.shape}. Did the runs have an error=?")
    counts = np.arange(1, errors.shape[1] + 1) if steps is None else np.asarray(steps)
    if counts.shape != errors.shape[1:]:
        raise ValueError(f"steps has shape {counts.shape}, but {label!r} has {errors.shape}.")
    errors[np.isnan(errors)] = np.inf
    # Order statistics, because interpolating toward an infinite error gives NaN.
    median, upper = np.quantile(errors, [0.5, quantile], axis=0, method="inverted_cdf")
    return counts, median, upper


def new_figure(count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with a row of empty axes."""
    figure = Figure(figsize=(3 + 4.2 * count, 4.8), dpi=130, layout="constrained")
    row = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in row:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, row

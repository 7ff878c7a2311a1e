"""The demo's study: the median and the 90th percentile of a year's medical spending."""

import warnings
from dataclasses import dataclass
from importlib import resources

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDRegressor
from sklearn.metrics import mean_pinball_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from surestep._cli.output.report import print_coefficients, print_table
from surestep._cli.settings import Settings
from surestep._cli.training import TableFit, train
from surestep._columns.dialect import Dialect
from surestep._core import Floats
from surestep._encoding.dataset import prepare
from surestep._io.reading import read
from surestep.plotting._seeds import new_figure

MEDIAN, NINETIETH = 0.5, 0.9
GROUPS = 10


@dataclass(frozen=True)
class Contender:
    name: str
    quantile: float
    predicted: Floats
    loss: float


@dataclass(frozen=True)
class Study:
    result: TableFit
    ours: list[Contender]
    rivals: list[Contender]


def run_study() -> Study:
    with resources.as_file(resources.files("surestep._cli") / "data" / "randhie.csv.gz") as path:
        dataset = prepare(read(path, ["spending"], Dialect()), "spending")
    result = train(dataset, Settings(quantile=[f"{MEDIAN},{NINETIETH}"]))
    matrix, spending = dataset.training.matrix, dataset.training.target
    columns = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()

    def contender(name: str, quantile: float, predicted: Floats) -> Contender:
        loss = mean_pinball_loss(spending, predicted, alpha=quantile)
        return Contender(name, quantile, predicted, loss)

    # SGD has no quantile loss. This one is the absolute error, whose optimum is the median.
    sgd = SGDRegressor(loss="epsilon_insensitive", epsilon=0.0, penalty=None, random_state=0)
    rivals = {
        "SGDRegressor, standardized": make_pipeline(StandardScaler(), sgd),
        "SGDRegressor, raw columns": sgd,
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        theirs = [
            contender(name, MEDIAN, rival.fit(columns, spending).predict(columns))
            for name, rival in rivals.items()
        ]
    median, ninetieth = result.estimator.predict(columns).T
    name = "surestep, raw columns"
    ours = [contender(name, MEDIAN, median), contender(name, NINETIETH, ninetieth)]
    return Study(result, ours, theirs)


def print_study(study: Study) -> None:
    spending = study.result.dataset.training.target
    print(
        f"\nA year's medical spending in the RAND Health Insurance Experiment ({len(spending):,} "
        f"rows).\nThe median is ${np.median(spending):,.0f}, the mean ${spending.mean():,.0f} "
        f"and the largest ${spending.max():,.0f}.\n"
    )
    median, ninetieth = study.ours

    def row(fit: Contender, distance: str) -> list[str]:
        covered = np.mean(spending <= fit.predicted)
        return [fit.name, str(fit.quantile), f"{fit.loss:,.3f}", distance, f"{covered:.1%}"]

    median_gap, ninetieth_gap = (
        f"< {gap:.4%}" for gap in np.maximum(study.result.estimator.gap_, 1e-6)
    )
    print_table(
        ["", "quantile", "pinball loss", "above optimum", "rows below"],
        [
            row(median, median_gap),
            *(row(rival, f"{rival.loss / median.loss - 1:,.4%}") for rival in study.rivals),
            row(ninetieth, ninetieth_gap),
        ],
    )
    print("SGDRegressor has its default step sizes, and no loss for the 90th percentile.\n")
    print("Dollars a year for one unit of each term:\n")
    print_coefficients(study.result)


def draw_study(study: Study) -> Figure:
    figure, (left, right) = new_figure(2)
    figure.suptitle("Medical spending in the RAND Health Insurance Experiment")
    _draw_calibration(left, study)

    fits = [study.ours[0], *study.rivals]
    bars = right.barh(
        [fit.name.replace(", ", ",\n") for fit in fits],
        [fit.loss for fit in fits],
        height=0.6,
        color=["C0", "gray", "gray"],
    )
    right.bar_label(bars, fmt="{:,.3f}", padding=4)
    right.invert_yaxis()
    right.margins(x=0.15)
    right.set(
        title="Fitting the median, at default settings", xlabel="pinball loss (lower is better)"
    )
    return figure


def _draw_calibration(axes: Axes, study: Study) -> None:
    spending = study.result.dataset.training.target
    for fit, name in zip(study.ours, ("median", "90th percentile"), strict=True):
        groups = np.array_split(np.argsort(fit.predicted, kind="stable"), GROUPS)
        predicted = [fit.predicted[group].mean() for group in groups]
        observed = [np.quantile(spending[group], fit.quantile) for group in groups]
        axes.plot(predicted, observed, "o", label=name)
    axes.axline((10, 10), (100, 100), color="gray", linewidth=1, zorder=0, label="perfect fit")
    axes.set(xscale="log", yscale="log", title="surestep's fits, in ten groups by prediction")
    axes.set(xlabel="predicted spending in a year", ylabel="observed spending in a year")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("${x:,.0f}")
    axes.legend(frameon=False)

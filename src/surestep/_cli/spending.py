"""The demo's study: a year's medical spending, by surestep and by the usual tools."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.linear_model import LinearRegression, QuantileRegressor, TweedieRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from surestep._core import Floats
from surestep._model.api import fit
from surestep._model.model import Model
from surestep._model.page import Grid, Page

FORMULA = "spending ~ coinsurance + age + sex + income + chronic_diseases + health"
QUANTILES = [0.25, 0.5, 0.75, 0.9, 0.95]
PATIENCE = 5.0
LEVEL = 0.9


class Study:
    def __init__(self) -> None:
        with (resources.files("surestep._cli") / "data" / "randhie.csv.gz").open("rb") as file:
            self.table = pd.read_csv(file, compression="gzip")
        self.spending = self.table["spending"].to_numpy()
        dummies = pd.get_dummies(self.table.drop(columns="spending"), drop_first=True)
        self.columns = dummies.to_numpy(float)

    def quantiles(self) -> Model:
        return fit(FORMULA, self.table, quantile=QUANTILES)

    def pages(self) -> Iterator[Page]:
        """Each comparison, as soon as it is done."""
        heading = (
            f"A year's medical spending in the RAND Health Insurance Experiment: "
            f"{len(self.table):,} rows, with a median of ${np.median(self.spending):,.0f} and a "
            f"largest of ${self.spending.max():,.0f}."
        )
        yield Page.of([heading])
        for compare in (self._percentile, self._mean, self._interval):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The tables show how each fit ended.
                page = Page.of([compare()])
            yield page

    def _percentile(self) -> Grid:
        rival = QuantileRegressor(quantile=0.9, alpha=0, solver_options={"time_limit": PATIENCE})

        def by_linear_programming() -> Floats | None:
            try:
                return self._predicted_by(rival)
            except TypeError:  # That is how scikit-learn ends when its solver gives up.
                return None

        return self._race(
            ["1. The 90th percentile", "pinball loss"],
            partial(mean_pinball_loss, alpha=0.9),
            {"quantile": 0.9},
            {"scikit-learn's QuantileRegressor": by_linear_programming},
        )

    def _mean(self) -> Grid:
        rival = TweedieRegressor(power=1.5, alpha=0)
        rivals = {
            "scikit-learn's TweedieRegressor": rival,
            "the same, on standardized columns": make_pipeline(StandardScaler(), rival),
        }
        return self._race(
            ["2. The mean, by a Tweedie model", "deviance"],
            partial(mean_tweedie_deviance, power=1.5),
            {"loss": "tweedie"},
            {name: partial(self._predicted_by, each) for name, each in rivals.items()},
        )

    def _interval(self) -> Grid:
        is_new = np.random.default_rng(0).random(len(self.table)) < 0.2
        old, new = self.table[~is_new], self.table[is_new]
        ours = fit(FORMULA, old, quantile=[0.05, 0.95]).predict_interval(new, LEVEL)
        means = LinearRegression().fit(self.columns[~is_new], old["spending"]).predict(self.columns)
        spread = np.std((self.spending - means)[~is_new])
        textbook = np.column_stack(stats.norm.interval(LEVEL, means[is_new], spread))

        def row(name: str, bands: Floats) -> list[str]:
            (lower, upper), actual = bands.T, self.spending[is_new]
            held = np.mean((lower <= actual) & (actual <= upper))
            return [name, f"{held:.1%}", *(f"{round(np.median(end)):,}" for end in (lower, upper))]

        return [
            [f"3. A {LEVEL:.0%} interval for new rows", "rows held", "typically from $", "to $"],
            row("surestep", ours),
            row("least squares, by the textbook", textbook),
        ]

    def _predicted_by(self, rival: Any) -> Floats:
        return rival.fit(self.columns, self.spending).predict(self.columns)

    def _race(
        self,
        titles: list[str],
        loss: Callable[[Floats, Floats], float],
        options: dict[str, Any],
        rivals: dict[str, Callable[[], Floats | None]],
    ) -> Grid:
        def ours() -> Floats:
            return fit(FORMULA, self.table, **options).predict(self.table)

        best = loss(self.spending, ours())  # A first run also compiles the solver.
        grid = [[*titles, "above the optimum", "seconds"]]
        for name, run in {"surestep": ours, **rivals}.items():
            start = time.perf_counter()
            predicted, seconds = run(), f"{time.perf_counter() - start:.2f}"
            if predicted is None:
                grid.append([name, "none yet", "", f"stopped at {seconds}"])
            else:
                reached = loss(self.spending, predicted)
                grid.append([name, f"{reached:.4f}", f"{max(reached / best - 1, 0):.2%}", seconds])
        return grid

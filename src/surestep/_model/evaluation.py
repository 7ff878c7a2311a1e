"""A model's record on new rows, for people: frames, a page and a picture."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from surestep._core import Array, counted
from surestep._model.page import Grid, Page
from surestep._model.predictions import labelled_rows, new_rows
from surestep._model.stored import TableModel
from surestep._model.summary import columns_grid, score_grid
from surestep._statistics import evaluate
from surestep._tables import Reading

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Evaluation:
    """What `Model.evaluate` returns. It prints, and shows in a notebook."""

    def __init__(self, model: TableModel, data: Any, reading: Reading) -> None:
        with new_rows(model, data, reading) as source:
            rows, self.notes = labelled_rows(model, source)
            found = evaluate(rows, model.solution, model.calibrations)
            self._rows = rows.summarize(lambda chunk: chunk.size)
        self._target, self._scores = model.design.target_name, found.scores
        self._labels = model.fits if model.quantiles else [self._target]
        self.tables: dict[str, dict[str, Array]] = {
            name: table | {"fit": np.array(model.fits)[table["fit"]]} if "fit" in table else table
            for name in ("calibration", "lift", "coverage")
            for table in [getattr(found, name)]
        }

    @property
    def scores(self) -> "pd.DataFrame":
        """The summary's scores, in a row for the model or for each of its quantiles."""
        import pandas as pd

        return pd.DataFrame(self._scores, pd.Index(self._labels, name="fit"), dtype=float)

    @property
    def calibration(self) -> "pd.DataFrame":
        """The `predicted` and the `actual` mean in each tenth of the rows, by their predictions."""
        return self._frame("calibration")

    @property
    def lift(self) -> "pd.DataFrame":
        """The share of the target's total that is `captured` by the highest predictions."""
        return self._frame("lift")

    @property
    def coverage(self) -> "pd.DataFrame":
        """The share of rows below each quantile, and inside the intervals of the usual levels."""
        return self._frame("coverage")

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the calibration, the lift and the coverage, and save them if there is a `path`."""
        from surestep._core.pictures import saved
        from surestep._model.plots import draw_evaluation

        return saved(draw_evaluation(self._target, **self.tables), path)

    def as_data(self) -> dict[str, object]:
        tables = {
            name: {key: values.tolist() for key, values in table.items()}
            for name, table in self.tables.items()
        }
        return {"rows": self._rows, "scores": self._scores, **tables}

    def __repr__(self) -> str:
        return str(self._page())

    def _repr_html_(self) -> str:
        return self._page().to_html()

    def _page(self) -> Page:
        blocks: list[str | Grid] = [
            score_grid(counted(self._rows, "row"), self._labels, self._scores)
        ]
        for name, table in self.tables.items():
            if table and (name == "coverage" or not self.tables["coverage"]):
                blocks += [f"{name.capitalize()}:", columns_grid(table)]
        return Page.of(blocks)

    def _frame(self, name: str) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.tables[name])

"""A model's tests, effects and curves, in its own names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from surestep._core import InputError, Option, listed
from surestep._model.predictions import new_rows, predictable
from surestep._model.stored import TableModel
from surestep._statistics import Estimate
from surestep._statistics.effects import Effects
from surestep._statistics.hypotheses import Hypotheses
from surestep._tables import Reading

if TYPE_CHECKING:
    import pandas as pd


def hypotheses_on(model: TableModel, fit: Any = None) -> Hypotheses:
    """About the fit of this quantile or class, or else about all but a reference class."""
    model.require_covariance()
    fits = list(enumerate(model.fits))[bool(model.reference_class) :]
    if not (
        chosen := [k for k, name in fits if fit is None or name in (str(fit), f"quantile {fit}")]
    ):
        raise InputError(Option("fit"), f" must be one of {listed([name for _, name in fits])}")
    return Hypotheses(model.design, model.estimate, chosen)


@contextmanager
def effects_on(model: TableModel, data: Any, reading: Reading) -> Iterator[Effects]:
    with new_rows(model, data, reading) as source:
        table = model.design.read(source, with_weights=True)
        effects = Effects(
            model.design, model.solution, model.estimate, table, partial(predictable, model)
        )
        try:
            model.require_covariance()
        except InputError as error:
            effects.notes.append(f"There are no errors: {error}.")
        yield effects


def as_frame(
    model: TableModel, name: str, labels: Any, estimate: Estimate, level: float
) -> "pd.DataFrame":
    """The estimate has each label's fits in turn. The frame goes fit by fit, as `tidy` does."""
    import pandas as pd

    fits = model.fits
    names = {"fit": np.repeat(fits, len(labels)), name: np.tile(labels, len(fits))}
    figures = {
        k: each.reshape(-1, len(fits)).T.ravel() for k, each in estimate.table(level).items()
    }
    return pd.DataFrame(names | figures)


def several(texts: str | Sequence[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else [str(each) for each in texts or ()]

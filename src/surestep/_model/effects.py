"""A model's tests, effects and curves, in its own names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from surestep._core import Array, InputError, Message, Option, listed
from surestep._model.predictions import new_rows, predictable
from surestep._model.stored import TableModel
from surestep._statistics import Estimate
from surestep._statistics.effects import Effects
from surestep._statistics.hypotheses import Hypotheses
from surestep._tables import Reading

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Names = str | Sequence[str] | None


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
            effects.notes.append(Message("There are no errors: ", error.message, "."))
        yield effects


def effect_columns(
    model: TableModel, effects: Effects, terms: Names, level: float = 0.95
) -> dict[str, Array]:
    return _columns(model, "term", *effects.marginal(several(terms)), level)


def curve_columns(
    model: TableModel,
    effects: Effects,
    term: str,
    values: Sequence[Any] | None = None,
    against: Any = None,
    level: float = 0.95,
) -> dict[str, Array]:
    columns = _columns(model, "value", *effects.curve(term, values, against), level)
    if against is None:
        del columns["p_value"]
    return columns


def draw_curves_of(model: TableModel, effects: Effects, terms: Names) -> "Figure":
    from surestep._model.plots import MOST_PANELS, draw_curves

    if not (names := several(terms) or effects.names[:MOST_PANELS]):
        raise InputError("the model has no column with a curve to draw")
    return draw_curves(model, {name: curve_columns(model, effects, name) for name in names})


def _columns(
    model: TableModel, name: str, labels: Any, estimate: Estimate, level: float
) -> dict[str, Array]:
    """The estimate has each label's fits in turn. The columns go fit by fit, as `tidy` does."""
    fits = model.fits
    names = {"fit": np.repeat(fits, len(labels)), name: np.tile(labels, len(fits))}
    figures = {
        k: each.reshape(-1, len(fits)).T.ravel() for k, each in estimate.table(level).items()
    }
    return names | figures


def several(texts: Names) -> list[str]:
    return [texts] if isinstance(texts, str) else [str(each) for each in texts or ()]

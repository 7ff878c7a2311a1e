"""A model's predictions for new rows. What the model does not know, it does not predict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from surestep._core import Array, Floats, InputError, Mask, Message, Option, counted, quoted
from surestep._formulas import Findings, Unseen, worded
from surestep._model.stored import TableModel
from surestep._passes import Chunks, Rows, Run, add
from surestep._statistics import class_scores, log_chances, responses
from surestep._statistics.effects import Effects
from surestep._tables import Frame, Reading, Source, Table, Use, open_source


def unseen_rule(unseen: str, strict: bool) -> Unseen:
    if unseen not in ("none", "average"):
        raise InputError(Option("unseen"), " must be none or average")
    if strict and unseen == "average":
        raise InputError(
            Option("strict", True), " refuses what ", Option("unseen", unseen), " fills"
        )
    return "refuse" if strict else "average" if unseen == "average" else "none"


@contextmanager
def new_rows(model: TableModel, data: Any, reading: Reading) -> Iterator[Source]:
    """Open a source as the model's own was read. One thread leaves a forked worker no trouble."""
    with (
        Run(threads=1) as run,
        open_source(data, reading, run, sought=model.design.sought, habits=model.habits) as source,
    ):
        _require_exact_names(model, source)
        yield source


@contextmanager
def effects_on(model: TableModel, data: Any, reading: Reading) -> Iterator[Effects]:
    with new_rows(model, data, reading) as source:
        table = model.design.read(source, with_weights=True)
        parts = model.design, model.solution, model.estimate
        effects = Effects(*parts, table, partial(predictable, model), model.fits)
        if why := model.why_no_covariance:
            effects.notes.append(Message("There are no errors: ", why, "."))
        yield effects


def _require_exact_names(model: TableModel, source: Source) -> None:
    """Where the model tells `x` from `X`, neither may stand in for the other."""
    names = {each.name for each in model.design.inputs} | {model.design.target_name}
    for name in model.design.sought:
        if (found := source.find(name)) != name and found in names:
            raise InputError(
                f"{source.name} has {quoted(found)} but no column {quoted(name)}, "
                "and this model tells such names apart"
            )


class Predictor:
    """Predicts one table, chunk after chunk, and then has the notes on it."""

    def __init__(
        self, model: TableModel, source: Source, unseen: Unseen, also: Sequence[Use] = ()
    ) -> None:
        self._model, self._unseen = model, unseen
        self.table: Table = model.design.read(source, also=also)
        self._findings: Findings = {}
        self._unidentified = 0

    def __iter__(self) -> Iterator[tuple[Frame, Floats]]:
        """Each chunk, with a column for each fit on the link's scale: NaN if it is not known."""
        model = self._model
        # The last row is for a level that was not fitted, since the effects' average is 0.
        effects = [np.vstack([each, np.zeros(len(model.fits))]) for each in model.solution.effects]
        if self._unseen == "average":
            effects = [np.nan_to_num(each) for each in effects]
        solution = model.solution._replace(effects=effects)
        for frame in self.table.chunks:
            rows, known, findings = model.design.encode(frame, unseen=self._unseen)
            linear = solution.linear(rows)
            is_lost = known & ~_is_identified(model, rows, effects)
            known &= ~is_lost
            with np.errstate(invalid="ignore"):
                is_finite = np.isfinite(linear + responses(solution.task, linear)).all(axis=1)
            if rows.offset is not None and solution.task.losses[0].log_link:
                is_finite |= rows.offset == -np.inf  # No exposure, and a mean of 0.
            _refuse(frame, known & ~is_finite, "its values are too large")
            _refuse(frame, is_lost & (self._unseen == "refuse"), f"it is {_UNIDENTIFIED}")
            self._findings = add(self._findings, findings)
            self._unidentified += int(is_lost.sum())
            yield frame, np.where(known[:, None], linear, np.nan)

    @property
    def warnings(self) -> list[str]:
        found = list(worded(self._findings))
        lost = f"No prediction for {counted(self._unidentified, 'row')} {_UNIDENTIFIED}."
        return [*found, lost] if self._unidentified else found


_UNIDENTIFIED = "that the fit does not settle, as for a level that it left out"


def best_classes(linear: Floats) -> Array:
    """The index of each row's class, or -1 if it has no prediction."""
    return np.where(np.isnan(linear[:, 0]), -1, class_scores(linear).argmax(axis=1))


def chances(model: TableModel, linear: Floats) -> Floats | None:
    """A column for each class, if the loss gives probabilities."""
    with np.errstate(invalid="ignore"):
        logarithms = log_chances(model.solution.task, linear)
    return None if logarithms is None else np.exp(logarithms)


def predictable(model: TableModel, rows: Rows) -> Mask:
    return _is_identified(model, rows, model.solution.effects)


def labelled_rows(model: TableModel, source: Source) -> tuple[Chunks[Rows], list[str]]:
    """The rows that have a target and a prediction, and notes on the others."""
    design = model.design
    encoded = design.read(source, with_target=True).chunks.map(
        lambda frame: design.encode(design.counting(frame), with_target=True)
    )
    encoded = encoded.kept()
    findings, total = encoded.summarize(lambda each: (each[2], each[0].size))
    rows = encoded.map(lambda each: each[0].take(each[1] & predictable(model, each[0])))
    if not (count := rows.summarize(lambda chunk: chunk.size)):
        raise InputError(f"{source.name} has no row with both a target and a prediction")
    left_out = [f"Left out {counted(total - count, 'row')} with no target or no prediction."]
    return rows, [*worded(findings), *left_out[: total > count]]


def on_original_scale(model: TableModel, values: Floats) -> Floats:
    """Undo the formula's left side: exactly for quantiles, and by Duan's smearing for a mean."""
    if (inverse := model.design.target_inverse) is None:
        raise InputError(
            Option("original_scale", True), " needs a left side such as log(y), which can be undone"
        )
    if model.quantiles or model.loss == "absolute_error":
        return inverse(values)
    if model.smearing is None:
        raise InputError(
            Option("original_scale", True),
            " needs a quantile, or a mean that this release has fitted to a logarithm",
        )
    return inverse(values + model.smearing)


def _is_identified(model: TableModel, rows: Rows, effects: Sequence[Floats]) -> Mask:
    is_identified = model.inference.identifies(rows.matrix, rows.absorbed, model.n_levels)
    if rows.absorbed:
        is_identified &= model.connections.identifies(rows.absorbed)
    for levels in rows.absorbed:
        is_identified |= levels < 0  # The user has asked for the average.
    for effect, levels in zip(effects, rows.absorbed, strict=True):
        is_identified &= ~np.isnan(effect[levels, 0])
    return is_identified


def _refuse(frame: Frame, rows: Mask, problem: str) -> None:
    if rows.any():
        raise InputError(f"{frame.source} {frame.lines[rows.argmax()]}: {problem}")

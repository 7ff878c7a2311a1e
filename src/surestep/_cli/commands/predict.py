"""`surestep predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from typer import Option

from surestep import _core
from surestep._cli.options import FileOptions, ModelFile, NewRows
from surestep._cli.output.csv import (
    as_csv,
    as_text,
    check_csv_name,
    draft_of,
    label_cells,
    number_cells,
)
from surestep._cli.output.terminal import tell
from surestep._core import Floats, InputError, counted, quoted
from surestep._core.files import STANDARD_STREAM, check_outputs

if TYPE_CHECKING:
    from surestep._model.stored import TableModel
    from surestep._statistics import Interval


def predict(
    model_file: ModelFile,
    file: NewRows,
    reading: FileOptions,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write this CSV file, not standard output.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy these columns, such as an ID, to the output."),
    ] = None,
    interval: Annotated[
        float | None,
        Option(metavar="LEVEL", help="Add a band that holds this share of rows, such as 0.9."),
    ] = None,
    original_scale: Annotated[
        bool, Option("--original-scale", help="After a fit to log(y), predict y.")
    ] = False,
    unseen: Annotated[
        Literal["none", "average"],
        Option(help="For an unseen category or gap: no prediction, or the average."),
    ] = "none",
    strict: Annotated[
        bool, Option("--strict", help="Refuse categories and gaps that fitting did not see.")
    ] = False,
) -> None:
    """Predict every row of a table from a saved model."""
    output = None if output == STANDARD_STREAM else output
    check_outputs([output], [model_file, file])
    check_csv_name(output)

    from surestep._formulas import columns_named
    from surestep._model.file import load_model
    from surestep._model.predictions import Predictor, new_rows, unseen_rule
    from surestep._statistics import Interval
    from surestep._tables import Use

    model, count = load_model(model_file), 0
    quantiles = model.quantiles or ()
    band = None if interval is None else Interval(model.calibrations, quantiles, interval)
    names = list(_columns(model, np.empty((0, len(model.fits))), band, original_scale))
    with new_rows(model, file, reading.reading()) as source:
        check_outputs([output], source.paths)
        kept = [Use(name, "text") for name in columns_named(keep or (), source)]
        for name in {use.name for use in kept} & {*names}:
            problem = f" cannot copy {quoted(name)}: the output has that column already"
            raise InputError(_core.Option("keep"), problem)
        predictor = Predictor(model, source, unseen_rule(unseen, strict), kept)
        with draft_of(output) as draft:
            draft.write(as_csv([map(as_text, [*(use.name for use in kept), *names])]))
            for frame, linear in predictor:
                copies = (frame.columns[use] for use in kept)
                cells = [label_cells(each.values, each.levels or ()) for each in copies]
                cells += _columns(model, linear, band, original_scale).values()
                draft.write(as_csv(zip(*cells, strict=True)))
                count += frame.size
            for note in [*predictor.table.notes, *predictor.warnings]:
                tell(note)
    if output:
        tell(f"Saved {counted(count, 'row')} to {output}.")


def _columns(
    model: "TableModel", linear: Floats, band: "Interval | None", original_scale: bool
) -> dict[str, list[Any]]:
    from surestep._model.predictions import best_classes, chances, on_original_scale
    from surestep._statistics import responses

    if (classes := model.design.classes) and not original_scale:
        columns: dict[str, list[Any]] = {"prediction": label_cells(best_classes(linear), classes)}
        if (found := chances(model, linear)) is not None:
            pairs = zip(classes, found.T, strict=True)
            columns |= {f"probability_{name}": number_cells(each) for name, each in pairs}
        return columns
    values, quantiles = responses(model.solution.task, linear), model.quantiles or [0.5]
    middle = min(quantiles, key=lambda each: (round(abs(each - 0.5), 12), each))
    numbers = {"prediction": values[:, quantiles.index(middle)]}
    if len(quantiles) > 1:
        numbers |= {f"quantile_{q}": fit for q, fit in zip(quantiles, values.T, strict=True)}
    if band:
        numbers["lower"], numbers["upper"] = band.around(linear).T
    return {
        name: number_cells(on_original_scale(model, each) if original_scale else each)
        for name, each in numbers.items()
    }

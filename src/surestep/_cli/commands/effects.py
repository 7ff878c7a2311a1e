"""`surestep effects`."""

from typing import Annotated

from typer import Option

from surestep._cli.options import AsJson, FileOptions, ModelFile, NewRows, Plot
from surestep._cli.output.terminal import tell
from surestep._core.files import check_outputs, check_plot_name


def effects(
    model_file: ModelFile,
    file: NewRows,
    reading: FileOptions,
    terms: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Vary only this column. Repeatable.")
    ] = None,
    curve: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Print the mean prediction at each value of this column."),
    ] = None,
    as_json: AsJson = False,
    plot: Plot = None,
) -> None:
    """Print a saved model's average marginal effects on a table, and draw its curves."""
    check_plot_name(plot)
    check_outputs([plot], [model_file, file])

    from surestep._cli.output.report import print_json, save_plot
    from surestep._model.effects import curve_columns, draw_curves_of, effect_columns, effects_on
    from surestep._model.file import load_model
    from surestep._model.page import Page
    from surestep._model.summary import columns_grid

    model = load_model(model_file)
    with effects_on(model, file, reading.reading()) as found:
        table = curve_columns(model, found, curve) if curve else effect_columns(model, found, terms)
        figure = plot and draw_curves_of(model, found, terms or curve)
    for note in dict.fromkeys(found.notes):
        tell(note)
    cells = {k: (v.astype(str) if v.dtype.kind == "M" else v).tolist() for k, v in table.items()}
    if as_json:
        print_json(cells)
    else:
        print(Page.of([columns_grid(cells)]))
    if plot and figure:
        save_plot(figure, plot)

"""`surestep effects`."""

from typing import Annotated

from typer import Option

from surestep._cli.options import AsJson, FileOptions, ModelFile, NewRows, Plot, check_plot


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
    check_plot(plot, model_file, file)

    from surestep._cli.output.report import save_plot, show_result
    from surestep._model.file import load_model
    from surestep._model.page import Page
    from surestep._model.predictions import effects_on
    from surestep._model.summary import columns_grid

    model, figure = load_model(model_file), None
    with effects_on(model, file, reading.reading()) as found:
        table = found.curve(curve) if curve else found.marginal(terms or ())
        if plot:
            from surestep._model.plots import draw_curves

            figure = draw_curves(model, found, terms or ([curve] if curve else []))
    cells = {k: (v.astype(str) if v.dtype.kind == "M" else v).tolist() for k, v in table.items()}
    show_result(cells if as_json else Page.of([columns_grid(cells)]), found.notes)
    if plot and figure:
        save_plot(figure, plot)

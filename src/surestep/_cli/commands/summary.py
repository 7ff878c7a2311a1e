"""`surestep summary`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from surestep._cli.options import AsJson, Exponentiate, Plot
from surestep._core import InputError
from surestep._core.files import check_outputs, check_plot_name


def summary(
    model_files: Annotated[
        list[Path], Argument(metavar="MODEL...", help="One saved model, or several to compare.")
    ],
    table: Annotated[
        Literal["text", "markdown", "latex", "html"] | None,
        Option(help="Print the table for a paper in this form. Several models get it as text."),
    ] = None,
    as_json: AsJson = False,
    exponentiate: Exponentiate = False,
    plot: Plot = None,
) -> None:
    """Print a saved model, test it, or compare several in one table."""
    check_plot_name(plot)
    check_outputs([plot], model_files)
    is_table = table is not None or len(model_files) > 1
    if is_table and (as_json or plot):
        raise InputError("--json, --plot and the tests are for one model, without --table")

    from surestep._cli.output.report import draw, show
    from surestep._model.comparison import side_by_side
    from surestep._model.file import load_model
    from surestep._model.summary import warning_lines

    models = {f"({k})": load_model(path) for k, path in enumerate(model_files, start=1)}
    if is_table:
        page = side_by_side(models, exponentiate=exponentiate)
        forms = {"markdown": page.to_markdown, "latex": page.to_latex, "html": page.to_html}
        print(forms[table]().rstrip() if table in forms else page)
        return
    [model] = models.values()
    show(model, as_json, exponentiate, remarks=warning_lines(model))
    draw(model, plot)

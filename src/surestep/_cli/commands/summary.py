"""`surestep summary`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from surestep._cli.options import AsJson, Exponentiate, Plot, check_plot
from surestep._core import InputError
from surestep._core.printable import printable


def summary(
    model_files: Annotated[
        list[Path], Argument(metavar="MODEL...", help="One saved model, or several to compare.")
    ],
    table: Annotated[
        Literal["text", "markdown", "latex", "html"] | None,
        Option(help="Print the table for a paper in this form. Several models get it as text."),
    ] = None,
    test: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Print only a test of a factor, or of 'a = b'. Repeatable."),
    ] = None,
    test_equal_slopes: Annotated[
        bool, Option("--test-equal-slopes", help="Print only a test that the quantiles' agree.")
    ] = False,
    as_json: AsJson = False,
    exponentiate: Exponentiate = False,
    plot: Plot = None,
) -> None:
    """Print a saved model, test it, or compare several in one table."""
    check_plot(plot, *model_files)
    is_table = table is not None or len(model_files) > 1
    if is_table and (as_json or plot or test or test_equal_slopes):
        raise InputError("--json, --plot and the tests are for one model, without --table")

    from surestep._cli.output.report import draw, show, show_result
    from surestep._model.comparison import compare
    from surestep._model.file import load_model
    from surestep._model.model import Model
    from surestep._model.summary import warning_lines

    models = [load_model(path) for path in model_files]
    if is_table:
        page = compare([Model(each) for each in models], exponentiate=exponentiate)
        forms = {"markdown": page.to_markdown, "latex": page.to_latex, "html": page.to_html}
        print(forms[table]().rstrip() if table in forms else page)
        return
    [model] = models
    tests = [Model(model).test(each) for each in test or ()]
    tests += [Model(model).test_equal_slopes()] if test_equal_slopes else []
    if not tests:
        show(model, as_json, exponentiate, remarks=warning_lines(model))
    elif as_json:
        show_result([asdict(each) for each in tests])
    else:
        print(*(printable(repr(each)) for each in tests), sep="\n")
    draw(model, plot)

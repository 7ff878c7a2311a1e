"""`surestep fit`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from surestep._cli.job import job
from surestep._cli.options import FileOptions
from surestep._cli.output.terminal import tell
from surestep._cli.settings import FitOptions
from surestep._core import InputError
from surestep._core.files import check_outputs, check_plot_name

if TYPE_CHECKING:
    from surestep._encoding.selection import Selection
    from surestep._io.model_file import TableModel
    from surestep._statistics.fitting import TableFit

_LONGEST_TIMEOUT = 1_000_000


def _column(help: str) -> Any:
    return Option(metavar="COLUMN", help=help)


@dataclass(frozen=True)
class ColumnOptions:
    target: Annotated[str | None, _column("The column to predict. Not for LIBSVM files.")] = None
    formula: Annotated[
        str | None,
        Option(metavar="TEXT", help="The target and the terms, as in 'log(wage) ~ age * region'."),
    ] = None
    features: Annotated[
        list[str] | None, _column("Use only these columns. Repeat it, or list them with commas.")
    ] = None
    exclude: Annotated[list[str] | None, _column("Leave these columns out.")] = None
    categorical: Annotated[list[str] | None, _column("Treat these columns as categories.")] = None
    numeric: Annotated[list[str] | None, _column("Treat these columns as numbers.")] = None
    weights: Annotated[str | None, _column("The column with each row's weight.")] = None
    offset: Annotated[
        str | None, _column("Add this, or an expression like 'log(years)', on the link's scale.")
    ] = None
    cluster: Annotated[str | None, _column("Cluster the standard errors by this column.")] = None
    complete_cases: Annotated[
        bool, Option("--complete-cases", help="Leave out rows with gaps, as a formula does.")
    ] = False

    def selection(self) -> "Selection":
        from surestep._encoding.formula.parsing import FormulaText
        from surestep._encoding.selection import Selection

        lists = self.features, self.exclude, self.categorical, self.numeric
        if self.formula is not None and (self.target or any(lists)):
            raise InputError(
                "--formula names the target and the terms, so leave out --target, --features, "
                "--exclude, --categorical and --numeric"
            )
        return Selection(
            self.features or (),
            self.exclude or (),
            self.categorical or (),
            self.numeric or (),
            complete_cases=self.complete_cases,
            formula=None if self.formula is None else FormulaText(self.formula),
            offset=self.offset,
            cluster=self.cluster,
        )


@dataclass(frozen=True)
class OutputOptions:
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the model to this JSON file.")
    ] = None
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False
    plot: Annotated[
        Path | None, Option(help="Draw the coefficients to this PNG, SVG or PDF file.")
    ] = None


def fit(
    context: Context,
    files: Annotated[
        list[Path],
        Argument(
            help="CSV, TSV, a workbook, Parquet, Arrow, JSON Lines, Stata, SPSS, SAS or LIBSVM; "
            "may be compressed; - is standard input. Several files, or a pattern such as "
            "'shards/*.parquet', are one table."
        ),
    ],
    columns: ColumnOptions,
    options: FitOptions,
    outputs: OutputOptions,
    reading: FileOptions,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Under torchrun, the longest wait for another rank.")
    ] = 600,
) -> None:
    """Fit a linear model to a table, and print its coefficients and their standard errors."""
    source = context.get_parameter_source("tol")
    settings = options.settings(is_tol_stated=source is not None and source.name != "DEFAULT")
    check_plot_name(outputs.plot)
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT:,} seconds")

    from surestep._cli.training import train
    from surestep._encoding.dataset import prepare
    from surestep._io.shards import expand, read_shards

    dialect, selection, target = reading.dialect(), columns.selection(), columns.target
    wanted = [target] if target else []
    if selection.formula:
        target, wanted = selection.formula.target, selection.formula.columns
    request = columns, settings, dialect, outputs.as_json, outputs.plot is None
    with job(timeout) as ranks:
        with ranks.together():
            if any(other != request for other in ranks.gather(request)):
                raise InputError("the ranks have different options; give all hosts the same ones")
            paths = expand(files)
            if ranks.index == 0:
                check_outputs([outputs.output, outputs.plot], paths)
            dataset = prepare(
                read_shards(paths, wanted, dialect, ranks),
                target,
                classify=settings.classifies,
                loss=settings.domain,
                selection=selection,
                weights_name=columns.weights,
                holdout=settings.holdout,
                seed=settings.seed,
            )
        for note in dataset.notes:
            tell(note)
        result = train(dataset, settings)
        is_saved = ranks.gather(outputs.output is not None)[0]
        model = result.calibrated() if is_saved else result.model
        with ranks.together():
            if ranks.index == 0:
                _deliver(result, model, outputs)


def _deliver(result: "TableFit", model: "TableModel", outputs: OutputOptions) -> None:
    from surestep._cli.output.report import as_data
    from surestep._io.model_file import save_model
    from surestep._statistics.summary import summarize

    # The model goes first: a plot that fails or a pipe that closes must not cost the fit.
    if outputs.output:
        save_model(model, outputs.output)
    if outputs.as_json:
        print(json.dumps(as_data(result), indent=2, allow_nan=False))
    else:
        print(summarize(model))
    if outputs.output:
        tell(f"Saved the model to {outputs.output}.")
    if outputs.plot:
        from surestep._cli.output.plots import draw_fit
        from surestep._model.plots import draw_coefficients, save_figure

        save_figure(draw_coefficients(model) if model.formula else draw_fit(result), outputs.plot)
        tell(f"Saved the plot to {outputs.plot}.")

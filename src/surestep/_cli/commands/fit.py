"""`surestep fit`."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from surestep._cli.job import job
from surestep._cli.options import AsJson, Exponentiate, FileOptions, Plot
from surestep._cli.output.progress import progress_line
from surestep._cli.output.terminal import tell
from surestep._cli.settings import FitOptions
from surestep._core import InputError
from surestep._core.files import check_outputs, check_plot_name
from surestep._model.settings import bytes_in

if TYPE_CHECKING:
    from surestep._formulas import Request
    from surestep._model.stored import TableModel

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
    exposure: Annotated[str | None, _column("Take this column's logarithm as an offset.")] = None
    frequency: Annotated[str | None, _column("How many observations each row stands for.")] = None
    cluster: Annotated[
        list[str] | None, _column("Cluster the standard errors by this column. Twice for two.")
    ] = None
    complete_cases: Annotated[
        bool, Option("--complete-cases", help="Leave out rows with gaps, as a formula does.")
    ] = False

    def request(self) -> "Request":
        from surestep._formulas import Request, Roles, Selection

        lists = self.features, self.exclude, self.categorical, self.numeric
        if self.formula is not None and (self.target or any(lists)):
            raise InputError(
                "--formula names the target and the terms, so leave out --target, --features, "
                "--exclude, --categorical and --numeric"
            )
        roles = Roles(self.weights, self.frequency, self.offset, self.exposure, self.cluster or ())
        selection = Selection._make(
            [self.target, *(each or () for each in lists), self.complete_cases]
        )
        return Request(selection if self.formula is None else self.formula, roles)


@dataclass(frozen=True)
class OutputOptions:
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the model to this JSON file.")
    ] = None
    as_json: AsJson = False
    exponentiate: Exponentiate = False
    plot: Plot = None


def fit(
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
    settings = options.settings()
    check_plot_name(outputs.plot)
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT:,} seconds")

    from surestep._model.fitting import fit_source
    from surestep._model.summary import warning_lines
    from surestep._passes import Run
    from surestep._tables import open_source

    request, dialect = columns.request(), reading.reading()
    with job(timeout) as ranks, ranks.together():
        if len(set(ranks.gather(repr((request, settings, dialect))))) > 1:
            raise InputError("the ranks have different options; give all hosts the same ones")
        is_first, is_saved = ranks.index == 0, ranks.gather(outputs.output is not None)[0]
        places = [outputs.output, outputs.plot] if is_first else []
        check_outputs(places, files)
        with (
            progress_line() as progress,
            Run(bytes_in(settings.memory), ranks, progress.of_pass) as run,
            open_source(files, dialect, run, sought=request.sought) as source,
        ):
            check_outputs(places, source.paths)  # Now with what patterns and folders hold.
            fitted = fit_source(source, request, settings, tell, progress.of_step)
            model = fitted.calibrated() if is_saved and fitted.calibrated else fitted.model
        for line in warning_lines(model):
            tell(line)
        if is_first:
            _deliver(model, fitted.notes, outputs)


def _deliver(model: "TableModel", notes: list[str], outputs: OutputOptions) -> None:
    from surestep._cli.output.report import draw, show

    # The model goes first: a plot that fails or a pipe that closes must not cost the fit.
    if outputs.output:
        from surestep._model.file import save_model

        save_model(model, outputs.output)
    show(model, outputs.as_json, outputs.exponentiate, notes=notes)
    if outputs.output:
        tell(f"Saved the model to {outputs.output}.")
    draw(model, outputs.plot)

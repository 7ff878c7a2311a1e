"""`surestep fit`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from surestep._cli.job import job
from surestep._cli.options import FileOptions, check_plot_name
from surestep._cli.output.terminal import tell
from surestep._cli.settings import Settings
from surestep._core import InputError
from surestep._io.files import check_outputs

if TYPE_CHECKING:
    from surestep._cli.training import TableFit

_LONGEST_TIMEOUT = 1_000_000


def _column(help: str) -> Any:
    return Option(metavar="COLUMN", help=help)


@dataclass(frozen=True)
class ColumnOptions:
    target: Annotated[str | None, _column("The column to predict. Not for LIBSVM files.")] = None
    features: Annotated[
        list[str] | None, _column("Use only these columns. Repeat it, or list them with commas.")
    ] = None
    exclude: Annotated[list[str] | None, _column("Leave these columns out.")] = None
    categorical: Annotated[list[str] | None, _column("Treat these columns as categories.")] = None
    numeric: Annotated[list[str] | None, _column("Treat these columns as numbers.")] = None
    weights: Annotated[str | None, _column("The column with each row's weight.")] = None


@dataclass(frozen=True)
class OutputOptions:
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the model to this JSON file.")
    ] = None
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False
    plot: Annotated[
        Path | None, Option(help="Draw progress and effects to this PNG, SVG or PDF file.")
    ] = None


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
    settings: Settings,
    outputs: OutputOptions,
    reading: FileOptions,
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Under torchrun, the longest wait for another rank.")
    ] = 600,
) -> None:
    """Fit a linear model to a table, and print its coefficients."""
    check_plot_name(outputs.plot)
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT:,} seconds")

    from surestep._cli.training import train
    from surestep._encoding.dataset import prepare
    from surestep._encoding.selection import Selection
    from surestep._io.shards import expand, read_shards

    dialect, target = reading.dialect(), columns.target
    lists = columns.features, columns.exclude, columns.categorical, columns.numeric
    selection = Selection(*(names or () for names in lists))
    request = columns, settings, dialect, outputs.as_json, outputs.plot is None
    with job(timeout) as ranks:
        with ranks.together():
            if any(other != request for other in ranks.gather(request)):
                raise InputError("the ranks have different options; give all hosts the same ones")
            paths = expand(files)
            if ranks.index == 0:
                check_outputs([outputs.output, outputs.plot], paths)
            dataset = prepare(
                read_shards(paths, [target] if target else [], dialect, ranks),
                target,
                classify=settings.classifies,
                selection=selection,
                weights_name=columns.weights,
                holdout=settings.holdout,
                seed=settings.seed,
            )
        for note in dataset.notes:
            tell(note)
        result = train(dataset, settings)
        with ranks.together():
            _deliver(result, outputs, writes=ranks.index == 0)


def _deliver(result: "TableFit", outputs: OutputOptions, writes: bool) -> None:
    """Scores and effects need every rank's rows, so all go through this, though one `writes`."""
    from surestep._cli.output.report import print_report, summarize
    from surestep._io.model_file import save_model

    summary = summarize(result)
    # The model goes first: a plot that fails or a pipe that closes must not cost the fit.
    if outputs.output and writes:
        save_model(result.model, outputs.output)
    if outputs.as_json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        print_report(result, summary)
    if outputs.output:
        tell(f"Saved the model to {outputs.output}.")
    if outputs.plot:
        from surestep._cli.output.plots import draw_fit, save_figure

        figure = draw_fit(result)
        if writes:
            save_figure(figure, outputs.plot)
        tell(f"Saved the plot to {outputs.plot}.")

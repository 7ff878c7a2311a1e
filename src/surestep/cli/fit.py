"""`surestep fit`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from surestep.cli.job import job
from surestep.cli.options import (
    DateOrderOption,
    DecimalOption,
    EncodingOption,
    MissingOption,
    check_plot_name,
)
from surestep.cli.settings import Settings
from surestep.cli.terminal import tell
from surestep.tables.choices import Loss
from surestep.tables.errors import InputError
from surestep.tables.files import check_outputs

if TYPE_CHECKING:
    from surestep.cli.training import Result

_LONGEST_TIMEOUT = 1_000_000


def _column(help: str) -> Any:
    return Option(metavar="COLUMN", help=help)


def fit(
    files: Annotated[
        list[Path],
        Argument(
            help="CSV, TSV, Parquet or LIBSVM; may be .gz, .bz2 or .xz. Several files, or a "
            "pattern such as 'shards/*.parquet', are one table."
        ),
    ],
    target: Annotated[str | None, _column("The column to predict. Not for LIBSVM files.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the model to this JSON file.")
    ] = None,
    features: Annotated[
        list[str] | None, _column("Use only these columns. Repeat it, or list them with commas.")
    ] = None,
    exclude: Annotated[list[str] | None, _column("Leave these columns out.")] = None,
    categorical: Annotated[list[str] | None, _column("Treat these columns as categories.")] = None,
    weights: Annotated[str | None, _column("The column with each row's weight.")] = None,
    loss: Annotated[
        Loss | None,
        Option(
            metavar="NAME",
            help=f"One of {', '.join(Loss)}. Default: squared_error, or log_loss for classes.",
        ),
    ] = None,
    quantile: Annotated[
        list[str] | None,
        Option(metavar="Q", help="Fit this quantile, such as 0.9, or these: 0.1,0.9."),
    ] = None,
    epsilon: Annotated[
        float | None,
        Option(
            help="Threshold of the Huber and epsilon losses, in the target's units. Default: 0.1."
        ),
    ] = None,
    alpha: Annotated[
        float | None, Option(help="Strength of the penalty. Default: 0, or 0.0001 for classes.")
    ] = None,
    l1_ratio: Annotated[float, Option(help="The L1 share of the penalty: 1 is the lasso.")] = 0.0,
    balanced: Annotated[
        bool, Option("--balanced", help="Give every class the same total weight.")
    ] = False,
    holdout: Annotated[
        float, Option(help="Keep this share of rows out of the fit, and score the model on them.")
    ] = 0.0,
    tol: Annotated[float, Option(help="Stop within this relative gap of the optimum.")] = 1e-4,
    max_iter: Annotated[int, Option(help="The most epochs and Newton steps, together.")] = 1000,
    seed: Annotated[int, Option(help="Seed for the order of rows and the holdout.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    plot: Annotated[
        Path | None, Option(help="Draw progress and effects to this PNG, SVG or PDF file.")
    ] = None,
    missing: MissingOption = None,
    decimal: DecimalOption = None,
    date_order: DateOrderOption = None,
    encoding: EncodingOption = "utf-8",
    timeout: Annotated[
        float, Option(metavar="SECONDS", help="Under torchrun, the longest wait for another rank.")
    ] = 600,
) -> None:
    """Fit a linear model to a table, and print its coefficients."""
    settings = Settings(
        loss, _quantiles(quantile), epsilon, alpha, l1_ratio, balanced, holdout, tol, max_iter, seed
    )
    check_plot_name(plot)
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout must be above 0 and at most {_LONGEST_TIMEOUT:,} seconds")

    from surestep.cli.training import train
    from surestep.tables.problem import prepare
    from surestep.tables.selection import Selection
    from surestep.tables.shards import expand, read_shards
    from surestep.tables.table import Dialect

    dialect = Dialect(encoding, decimal, date_order, tuple(missing or ()))
    selection = Selection(features or (), exclude or (), categorical or ())
    request = settings, dialect, selection, target, weights, as_json, plot is None
    with job(timeout) as ranks:
        with ranks.together():
            if any(other != request for other in ranks.gather(request)):
                raise InputError("the ranks have different options; give all hosts the same ones")
            paths = expand(files)
            if ranks.index == 0:
                check_outputs([output, plot], paths)
            problem = prepare(
                read_shards(paths, [target] if target else [], dialect, ranks),
                target,
                classify=settings.classifies,
                selection=selection,
                weights_name=weights,
                holdout=holdout,
                seed=seed,
            )
        for note in problem.notes:
            tell(note)
        result = train(problem, settings, dialect.missing)
        with ranks.together():
            _deliver(result, output, plot, as_json, writes=ranks.index == 0)


def _quantiles(entries: list[str] | None) -> list[float] | None:
    try:
        return [float(each) for entry in entries or () for each in entry.split(",")] or None
    except ValueError:
        raise InputError("--quantile takes numbers, such as 0.9 or 0.1,0.9") from None


def _deliver(
    result: "Result", output: Path | None, plot: Path | None, as_json: bool, writes: bool
) -> None:
    """Scores and effects need every rank's rows, so all go through this, though one `writes`."""
    from surestep.cli.report import print_report, summarize
    from surestep.tables.model_file import save_model

    summary = summarize(result)
    # The model goes first: a plot that fails or a pipe that closes must not cost the fit.
    if output and writes:
        save_model(result.model, output)
    if as_json:
        print(json.dumps(summary, indent=2, allow_nan=False))
    else:
        print_report(result, summary)
    if output:
        tell(f"Saved the model to {output}.")
    if plot:
        from surestep.cli.plots import draw_fit, save_figure

        figure = draw_fit(result)
        if writes:
            save_figure(figure, plot)
        tell(f"Saved the plot to {plot}.")

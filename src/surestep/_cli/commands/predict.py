"""`surestep predict`."""

import shutil
import sys
from pathlib import Path
from typing import IO, Annotated

from typer import Argument, Option

from surestep._cli.options import FileOptions
from surestep._cli.output.terminal import printing, tell
from surestep._core import InputError, counted
from surestep._core.files import (
    COMPRESSED_SUFFIXES,
    STANDARD_STREAM,
    check_outputs,
    open_output,
    scratch_file,
)
from surestep._core.printable import printable

_NOT_CSV = (
    ".parquet",
    ".arrow",
    ".jsonl",
    ".tsv",
    ".xlsx",
    ".xls",
    ".ods",
    ".zip",
    *COMPRESSED_SUFFIXES,
)


def predict(
    model_file: Annotated[Path, Argument(metavar="MODEL", help="A model that `fit` saved.")],
    file: Annotated[Path, Argument(help="The rows to predict, in any format that `fit` reads.")],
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
    strict: Annotated[
        bool, Option("--strict", help="Refuse categories and gaps that fitting did not see.")
    ] = False,
) -> None:
    """Predict every row of a table from a saved model."""
    if output == STANDARD_STREAM:
        output = None
    check_outputs([output], [model_file, file])
    if output and output.suffix.lower() in _NOT_CSV:
        raise InputError(f"cannot write {output}: predictions are plain CSV, so name a .csv file")

    from surestep._io.csv_output import as_csv
    from surestep._io.model_file import load_model
    from surestep._io.reading import read_batches
    from surestep._statistics.predictions import Predictor

    model = load_model(model_file)
    predictor = Predictor(model, keep or (), strict, interval)
    # Nothing is shown before the last row is done, so an error leaves no partial result.
    with open_output(output) if output else scratch_file() as draft:
        with read_batches(file, model.columns, reading.dialect(model.habits)) as batches:
            for k, batch in enumerate(batches):
                draft.write(as_csv(predictor.predict(batch), include_header=k == 0).encode())
        for note in predictor.notes:
            tell(note)
        if not output:
            _show(draft)
    if output:
        tell(f"Saved {counted(predictor.rows, 'prediction')} to {output}.")


def _show(draft: IO[bytes]) -> None:
    draft.seek(0)
    with printing():
        if sys.stdout.isatty():
            for line in draft:
                print(printable(line.decode().removesuffix("\n")))
        else:
            shutil.copyfileobj(draft, sys.stdout.buffer)

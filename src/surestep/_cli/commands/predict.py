"""`surestep predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from surestep._cli.options import FileOptions
from surestep._cli.output.terminal import printable, tell
from surestep._core import InputError, counted
from surestep._io.files import DECOMPRESSORS, check_outputs, write_atomically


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
) -> None:
    """Predict every row of a table from a saved model."""
    if output == Path("-"):
        output = None
    check_outputs([output], [model_file, file])
    if output and output.suffix.lower() in (".parquet", ".tsv", ".xlsx", ".zip", *DECOMPRESSORS):
        raise InputError(f"cannot write {output}: predictions are plain CSV, so name a .csv file")

    from surestep._io.csv_output import as_csv
    from surestep._io.model_file import load_model
    from surestep._io.reading import read
    from surestep._statistics.predictions import predict_rows

    model = load_model(model_file)
    dialect = reading.dialect(model.missing, model.decimal_comma)
    predictions, notes = predict_rows(model, read(file, model.columns, dialect), keep or ())
    for note in notes:
        tell(note)
    text = as_csv(predictions)
    if output:
        write_atomically(output, text.encode())
        tell(f"Saved {counted(len(predictions['prediction']), 'prediction')} to {output}.")
    elif sys.stdout.isatty():
        print(*map(printable, text.split("\n")), sep="\n", end="")
    else:
        sys.stdout.buffer.write(text.encode())

"""Writing columns as CSV that a spreadsheet opens safely."""

import csv
import io
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from surestep._cli.output.terminal import printing
from surestep._core import Array, InputError
from surestep._core.files import COMPRESSED_SUFFIXES, open_output, scratch_file
from surestep._core.printable import printable

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_SIGNED_NUMBER = re.compile(r"\s*[-+][\d.,]+([eE][-+]?\d+)?\s*")
_NOT_CSV = ".parquet", ".arrow", ".jsonl", ".tsv", ".xlsx", ".xls", ".ods", ".zip"


def check_csv_name(path: Path | None) -> None:
    if path and path.suffix.lower() in (*_NOT_CSV, *COMPRESSED_SUFFIXES):
        raise InputError(f"cannot write {path}: this output is plain CSV, so name a .csv file")


@contextmanager
def draft_of(path: Path | None) -> Iterator[IO[bytes]]:
    """Nothing reaches the file or standard output before the end, so an error leaves no part."""
    with open_output(path) if path else scratch_file() as draft:
        yield draft
        if not path:
            draft.seek(0)
            with printing():
                if sys.stdout.isatty():
                    for line in draft:
                        print(printable(line.decode().removesuffix("\n")))
                else:
                    shutil.copyfileobj(draft, sys.stdout.buffer)


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode(errors="backslashreplace")


def as_text(cell: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, the mark for text."""
    return f"'{cell}" if _FORMULA.match(cell) and not _SIGNED_NUMBER.fullmatch(cell) else cell


def label_cells(codes: Array, labels: Sequence[str]) -> list[str]:
    """A code of -1 is an empty cell."""
    return np.array([*map(as_text, labels), ""], object)[codes].tolist()


def number_cells(values: Array) -> list[float | None]:
    return np.ma.masked_where(np.isnan(values), values).tolist()

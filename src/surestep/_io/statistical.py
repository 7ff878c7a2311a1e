"""Stata, SPSS and SAS files, through ReadStat. It turns their missing codes into gaps."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl

from surestep._columns.dialect import Dialect
from surestep._columns.table import Table, check_width
from surestep._core import InputError
from surestep._io.frames import table_of
from surestep._io.grid import CELLS_PER_BATCH

# The first bytes of each format, with its name and pyreadstat's function.
_FORMATS = {
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00": ("Stata", "read_dta"),
    rb"\$FL[23]@\(#\)": ("SPSS", "read_sav"),
    rb"(?s).{40,60}SPSS PORT FILE": ("SPSS", "read_por"),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS", "read_xport"),
}


def statistical_format(start: bytes) -> tuple[str, str] | None:
    return next((found for magic, found in _FORMATS.items() if re.match(magic, start)), None)


def scan_statistical(
    path: Path, source: str, file: IO[bytes], form: str, function: str, dialect: Dialect
) -> Iterator[Table]:
    try:
        import pyreadstat
    except ImportError as error:
        raise InputError(
            f"{source} is a {form} file; to read it, pip install 'surestep[readstat]'"
        ) from error

    # These files state their own encoding, which only the user may overrule.
    options: dict[str, Any] = {"output_format": "polars"}
    if dialect.encoding != Dialect.encoding and function != "read_por":
        options["encoding"] = dialect.encoding

    def read(**more: Any) -> tuple[pl.DataFrame, Any]:
        file.seek(0)
        return getattr(pyreadstat, function)(file, **options, **more)

    try:
        _, about = read(metadataonly=True)
        check_width(source, about.number_columns)
        labels = about.value_labels
        if function == "read_sas7bdat" and (catalog := _catalog(path)):
            labels = pyreadstat.read_sas7bcat(catalog, output_format="dict")[1].value_labels
        levels = {
            name: {_code_text(code): str(label).strip() for code, label in labels[key].items()}
            for name, key in about.variable_to_label.items()
            if labels.get(key)
        }
        rows, size = 0, 2 * CELLS_PER_BATCH // max(about.number_columns, 1)
        while len(frame := read(row_offset=rows, row_limit=size)[0]) or not rows:
            yield table_of(source, frame, dialect, form, rows, levels)
            if len(frame) < size:
                break
            rows += size
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise InputError(
            f"{source} is a damaged {form} file, or its text needs --encoding: {error}"
        ) from error


def _code_text(code: object) -> str:
    return str(code).strip() if isinstance(code, str) else str(code).removesuffix(".0")


def _catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a file of their own."""
    places = path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")
    return next(filter(Path.is_file, places), None)

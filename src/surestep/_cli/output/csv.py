"""Writing columns as CSV that a spreadsheet opens safely."""

import polars as pl

_FORMULA = r"^(\s*[-+=@]|[\t\r])"
_SIGNED_NUMBER = r"^\s*[-+][\d.,]+([eE][-+]?\d+)?\s*$"


def as_csv(columns: dict[str, pl.Series], include_header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe, the mark for text."""
    header = _as_text(pl.Series(list(columns))).to_list()
    cells = [_as_text(cells) if cells.dtype == pl.String else cells for cells in columns.values()]
    frame = pl.DataFrame(dict(zip(header, cells, strict=True)))
    return frame.write_csv(include_header=include_header)


def _as_text(cells: pl.Series) -> pl.Series:
    is_formula = cells.str.contains(_FORMULA) & ~cells.str.contains(_SIGNED_NUMBER)
    return ("'" + cells).zip_with(is_formula.fill_null(False), cells)

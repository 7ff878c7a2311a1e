"""pandas and Polars frames. Neither needs the other library, nor starts a thread."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from surestep._tables.cells import LABELS, Cells, as_category, from_codes, from_numpy, from_objects
from surestep._tables.columns import Role
from surestep._tables.part import Batch, Context, Declared, Outline, Part, Piece, Typed, Want

NAME = "the data"


def open_frame(frame: Any, context: Context) -> Part:
    readers = {("pandas", "DataFrame"): PandasFrame, ("polars", "DataFrame"): PolarsFrame}
    for (library, name), reader in {**readers, ("polars", "LazyFrame"): PolarsQuery}.items():
        if isinstance(frame, getattr(sys.modules.get(library), name, ())):
            return reader(frame, context)
    raise TypeError(f"Expected a path or a pandas or Polars frame, not {type(frame).__name__}.")


class _InMemory(Typed):
    frame: Any

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        found = {want: self._column(self.frame, want, 0) for want in wants}
        found |= {w: (c.labelled(), d) for w, (c, d) in found.items() if w.role in LABELS}

        def batch(rows: slice) -> Batch:
            columns = {want: cells.take(rows) for want, (cells, _) in found.items()}
            return Batch(columns, np.arange(rows.start, rows.stop) + 1)

        slices = self._context.slices(len(self.frame), len(wants))
        pieces = [Piece(partial(batch, rows), rows.stop - rows.start) for rows in slices]
        return {want: declared for want, (_, declared) in found.items()}, pieces


class PandasFrame(_InMemory):
    def __init__(self, frame: Any, context: Context) -> None:
        self.frame, self._context = frame, context
        names = [str(name) for name in frame.columns.tolist()]
        self._levels = [n for n in frame.index.names if n is not None and str(n) not in names]
        index = list(range(len(names), len(names) + len(self._levels)))
        self.outline = Outline(NAME, "a frame", names + list(map(str, self._levels)), index=index)
        for j, dtype in enumerate(frame.dtypes.tolist()):
            if dtype.kind in "OcSV" and (found := _unreadable(frame.iloc[:, j])):
                self.outline.unreadable[j] = found

    def _column(self, rows: Any, want: Want, start: int) -> tuple[Cells, Declared]:
        frame, (j, role, _) = rows, want
        if j >= frame.shape[1]:
            column = frame.index.get_level_values(self._levels[j - frame.shape[1]])
        else:
            column = frame[frame.columns[j]] if frame.columns.is_unique else frame.iloc[:, j]
        if column.dtype.name != "category":
            return (cells := _from_pandas(column, role)), Declared.typed(cells.kind, column.dtype)
        categories = _from_pandas(column.array.categories, "labels" if role == "any" else role)
        cells = as_category(categories, role)
        order = cells.levels if role != "numbers" else None
        return cells.at(column.array.codes), Declared(cells.kind, order or ())


def _unreadable(column: Any) -> str | None:
    if column.dtype.name in ("category", "str", "string"):
        return None
    opaque = (list, dict, set, tuple, bytes, complex, np.ndarray)
    values = column.iloc[:100].dropna().tolist()
    return next((type(each).__name__ for each in values if isinstance(each, opaque)), None)


def _from_pandas(column: Any, role: Role) -> Cells:
    import pandas as pd

    array, dtype = column.array, column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(column.to_numpy())
    if isinstance(dtype, pd.SparseDtype):
        return _from_pandas(pd.Series(array.to_dense()), role)
    if isinstance(dtype, pd.PeriodDtype):
        return from_numpy(array.start_time.to_numpy())
    if isinstance(dtype, pd.ArrowDtype) or dtype.kind != "O":
        return _from_arrow(array, role)
    if pd.api.types.infer_dtype(column) != "string":
        pairs = zip(array.tolist(), pd.isna(array).tolist(), strict=True)
        return from_objects([None if is_gap else value for value, is_gap in pairs], role)
    codes, distinct = array.factorize()
    return from_codes("category", codes, distinct.tolist())


def _from_arrow(array: Any, role: Role) -> Cells:
    from surestep._tables.typed.arrow import from_arrow  # PyArrow takes a while to import.

    return from_arrow(array, role)


class PolarsFrame(_InMemory):
    def __init__(self, frame: Any, context: Context) -> None:
        import polars as pl

        self.frame, self._context = frame, context
        schema = frame.collect_schema()
        self.outline = Outline(NAME, "a frame", schema.names())
        for j, dtype in enumerate(schema.dtypes()):
            if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
                self.outline.unreadable[j] = str(dtype.base_type())

    def _column(self, rows: Any, want: Want, start: int) -> tuple[Cells, Declared]:
        import polars as pl

        series = rows.get_column(self.outline.names[want.position])
        if series.dtype in (pl.Int128, pl.UInt128):  # Arrow has no such types.
            return from_objects(series.to_list(), want.role), Declared("number")
        order = series.dtype.categories.to_list() if isinstance(series.dtype, pl.Enum) else ()
        cells = _from_arrow(series.to_arrow(), want.role)
        return cells, Declared.typed(cells.kind, series.dtype, order)


class PolarsQuery(PolarsFrame):
    """A LazyFrame is run once, since it need not give its rows in the same order again."""

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        import polars as pl

        query = self.frame.select(pl.nth(sorted({want.position for want in wants}) or 0))
        frames = query.collect_batches(chunk_size=self._context.rows_per_batch(len(wants)))
        return self._kept(((each, len(each)) for each in frames), wants)

"""pandas and Polars frames. Neither needs the other library, nor starts a thread."""

import sys
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from surestep._tables.cells import LABELS, Cells, encoded, from_numpy, from_objects, from_strings
from surestep._tables.columns import Kind, Role
from surestep._tables.part import Batch, Context, Declared, Outline, Part, Piece, Want, row_numbers

NAME = "the data"


def open_frame(frame: Any, context: Context) -> Part:
    readers = {("pandas", "DataFrame"): PandasFrame, ("polars", "DataFrame"): PolarsFrame}
    for (library, name), reader in {**readers, ("polars", "LazyFrame"): PolarsQuery}.items():
        if isinstance(frame, getattr(sys.modules.get(library), name, ())):
            return reader(frame, context)
    raise TypeError(f"Expected a path or a pandas or Polars frame, not {type(frame).__name__}.")


class _InMemory(Part):
    context: Context
    frame: Any

    def _column(self, want: Want) -> tuple[Cells, Declared]:
        raise NotImplementedError

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        found = {want: self._column(want) for want in wants}
        found |= {w: (c.labelled(), d) for w, (c, d) in found.items() if w.role in LABELS}

        def batch(rows: slice) -> Batch:
            columns = {want: cells.take(rows) for want, (cells, _) in found.items()}
            return Batch(columns, row_numbers(rows.start, rows.stop - rows.start))

        slices = self.context.slices(len(self.frame), len(wants))
        pieces = [Piece(partial(batch, rows), rows.stop - rows.start) for rows in slices]
        return {want: declared for want, (_, declared) in found.items()}, pieces


class PandasFrame(_InMemory):
    def __init__(self, frame: Any, context: Context) -> None:
        self.frame, self.context = frame, context
        names = [str(name) for name in frame.columns.tolist()]
        self._levels = [n for n in frame.index.names if n is not None and str(n) not in names]
        index = list(range(len(names), len(names) + len(self._levels)))
        self.outline = Outline(NAME, "a frame", names + list(map(str, self._levels)), index=index)
        for j, dtype in enumerate(frame.dtypes.tolist()):
            if dtype.kind in "OcSV" and (found := _unreadable(frame.iloc[:, j])):
                self.outline.unreadable[j] = found

    def _column(self, want: Want) -> tuple[Cells, Declared]:
        frame, (j, role, _) = self.frame, want
        if j >= frame.shape[1]:
            column = frame.index.get_level_values(self._levels[j - frame.shape[1]])
        else:
            column = frame[frame.columns[j]] if frame.columns.is_unique else frame.iloc[:, j]
        if column.dtype.name != "category":
            return (cells := _from_pandas(column, role)), Declared(cells.kind)
        categories = _from_pandas(column.array.categories, "labels" if role == "any" else role)
        cells, order = as_category(categories, role)
        return cells.at(column.array.codes), Declared(cells.kind, order)


def as_category(categories: Cells, role: Role) -> tuple[Cells, list[str]]:
    """Declared categories and their order. In another role than `any`, they keep their type."""
    if role == "numbers":
        return categories, []
    cells = categories.labelled()
    levels = cells.levels or ()
    kind = "category" if role == "any" or cells.kind == "text" else cells.kind
    cells = encoded(kind, [None if k < 0 else str(levels[k]) for k in cells.values.tolist()])
    return cells, list(cells.levels or ())


def _unreadable(column: Any) -> str | None:
    if column.dtype.name in ("category", "str", "string"):
        return None
    values = column.iloc[:100].dropna().tolist()
    found = [type(value) for value in values]
    opaque = (list, dict, set, tuple, bytes, complex, np.ndarray)
    return next((each.__name__ for each in found if issubclass(each, opaque)), None)


def _from_pandas(column: Any, role: Role) -> Cells:
    import pandas as pd

    array, dtype = column.array, column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_numpy(column.to_numpy())
    if isinstance(dtype, pd.SparseDtype):
        return _from_pandas(pd.Series(array.to_dense()), role)
    if isinstance(dtype, pd.PeriodDtype):
        return from_numpy(array.start_time.to_numpy())
    if isinstance(dtype, pd.DatetimeTZDtype):
        return from_numpy(array.tz_convert(None).to_numpy())
    if isinstance(dtype, pd.ArrowDtype):
        import pyarrow as pa

        from surestep._tables.typed.arrow import from_arrow

        return from_arrow(pa.array(array), role)[0]
    if dtype.kind in "bf" or (dtype.kind in "iu" and role not in LABELS):
        kind: Kind = "boolean" if dtype.kind == "b" else "number"
        floats = dtype.numpy_dtype if dtype.kind == "f" else float
        return Cells(kind, array.to_numpy(floats, na_value=np.nan))
    if dtype.kind == "O" and pd.api.types.infer_dtype(column) != "string":
        pairs = zip(array.tolist(), pd.isna(array).tolist(), strict=True)
        return from_objects([None if is_gap else value for value, is_gap in pairs], role)
    codes, distinct = array.factorize()
    levels = list(map(str, distinct.tolist()))
    return from_strings("category" if dtype.kind == "O" else "number", codes, levels)


class PolarsFrame(_InMemory):
    def __init__(self, frame: Any, context: Context) -> None:
        import polars as pl

        self.frame, self.context = frame, context
        schema = frame.collect_schema()
        self.outline = Outline(NAME, "a frame", schema.names())
        for j, dtype in enumerate(schema.dtypes()):
            if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
                self.outline.unreadable[j] = str(dtype.base_type())

    def _column(self, want: Want) -> tuple[Cells, Declared]:
        return _from_polars(self.frame.to_series(want.position), want.role)


class PolarsQuery(PolarsFrame):
    """A LazyFrame is run once, since it need not give its rows in the same order again."""

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        import polars as pl

        query = self.frame.select(pl.nth(sorted({want.position for want in wants}) or 0))
        declared, pieces, start = dict[Want, Declared](), list[Piece](), 0
        for frame in query.collect_batches(chunk_size=self.context.rows_per_batch(len(wants))):
            columns = {}
            for want in wants:
                series = frame.get_column(self.outline.names[want.position])
                columns[want], declared[want] = _from_polars(series, want.role)
            pieces.append(self.context.keep(Batch(columns, row_numbers(start, len(frame)))))
            start += len(frame)
        return declared, pieces


def _from_polars(series: Any, role: Role) -> tuple[Cells, Declared]:
    import polars as pl

    from surestep._tables.typed.arrow import from_arrow

    if series.dtype in (pl.Int128, pl.UInt128):  # Arrow has no such types.
        return from_objects(series.to_list(), role), Declared("number")
    cells, _ = from_arrow(series.to_arrow(), role)
    order = series.dtype.categories.to_list() if isinstance(series.dtype, pl.Enum) else ()
    return cells, Declared(cells.kind, order)

"""Stata, SPSS and SAS files, through ReadStat. It turns their missing codes into gaps."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from surestep._core import Floats, InputError, Option
from surestep._tables.cells import Cells, encoded, label
from surestep._tables.local import LocalFile
from surestep._tables.part import Context, Declared, Outline, Piece, Typed, Want
from surestep._tables.reading import Reading

_CELLS_AT_ONCE = 4_000_000  # Each reading starts at the top of the file, so they must be few.
_FROM_1960, _FROM_1582, _SECONDS = -3653, -141_428, 86_400
# The display formats that make a number a moment: its ticks in a day, and its first day.
_DATES = {
    "Stata": [(r"%-?t?d", 1, _FROM_1960), (r"%-?t[cC]", 1000 * _SECONDS, _FROM_1960)],
    "SPSS": [(r"[AEJS]?DATE|QYR|MOYR|WKYR|YMDHMS", _SECONDS, _FROM_1582)],
    "SAS": [
        (r"DATETIME|DATEAMPM|MDYAMPM|DT|NLDATM|(?:[BE]|IS)8601D[TNXZ]", _SECONDS, _FROM_1960),
        (
            r"DATE|DDMMYY|MMDDYY|MMYY|YY[MQW]|MONYY|JULIAN|W(?:EEK|ORD)DAT|NLDATE|EURDF(?:DD|DE)"
            r"|(?:[BE]|IS)8601DA|(?:DAY|DOWNAME|MONNAME|MONTH|QTR|WEEKDAY|YEAR)(?![A-Z_])",
            1,
            _FROM_1960,
        ),
    ],
}
_CLOCK = r"(?:[DM]?TIME|TIMEAMPM|HHMM|MMSS|HOUR|TOD|(?:[BE]|IS)8601(?:T[MZ]|LZ))(?![A-Z_])"
_STATA_PERIODS = {"w": 52, "m": 12, "q": 4, "h": 2}


class Statistical(Typed):
    def __init__(self, file: LocalFile, form: str, function: str, context: Context) -> None:
        try:
            import pyreadstat
        except ImportError as error:
            advice = "to read it, pip install 'surestep[readstat]'"
            raise InputError(f"{file.name} is a {form} file; {advice}") from error
        self._file, self._form, self._function, self._context = file, form, function, context
        _, self._about = self._read(metadataonly=True)
        self.outline = Outline(file.name, form, self._about.column_names)
        self._label_sets = self._about.value_labels
        catalogs = file.path.with_suffix(".sas7bcat"), file.path.with_name("formats.sas7bcat")
        if function == "read_sas7bdat" and (catalog := next(filter(Path.is_file, catalogs), None)):
            self._label_sets = pyreadstat.read_sas7bcat(catalog)[1].value_labels

    def _read(self, **options: Any) -> tuple[Any, Any]:
        import pyreadstat

        # These files state their own encoding, which only the user may overrule.
        if self._context.reading.encoding != Reading.encoding and self._function != "read_por":
            options["encoding"] = self._context.reading.encoding
        options |= {"output_format": "dict", "disable_datetime_conversion": True}
        with self._file.seekable() as stream:
            try:
                return getattr(pyreadstat, self._function)(stream, **options)
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
                problem = f"{self._file.name} is a damaged {self._form} file, or its text needs "
                raise InputError(problem, Option("encoding"), f": {error}") from error

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        names = self.outline.names
        used = list({names[want.position] for want in wants}) or names[:1]
        most, self._unlabelled = _CELLS_AT_ONCE // len(used), set[Want]()

        def blocks() -> Iterator[tuple[Any, int]]:
            for start in count(0, most):
                values, _ = self._read(usecols=used, row_offset=start, row_limit=most)
                yield values, (size := len(values[used[0]]))
                if size < most:
                    return

        return self._kept(blocks(), wants)

    def _column(self, rows: Any, want: Want, start: int) -> tuple[Cells, Declared]:
        name = self.outline.names[want.position]
        cells, labels = self._cells(name, rows[name]), self._labels(name)
        if labels and set(cells.labelled().levels or ()) - labels.keys():
            self._unlabelled.add(want)
        return cells, Declared(cells.kind, (), labels, want in self._unlabelled)

    def _labels(self, name: str) -> dict[str, str]:
        """Two codes with one label are still two categories."""
        own = self._label_sets.get(self._about.variable_to_label.get(name), {})
        if self._about.readstat_variable_types[name] != "string":  # Not the missing codes .a to .z.
            own = {code: text for code, text in own.items() if not isinstance(code, str)}
        labels = {
            code.strip() if isinstance(code, str) else label("number", code): str(text).strip()
            for code, text in sorted(own.items())
        }
        uses = Counter(labels.values())
        return {
            c: text if text and uses[text] == 1 else f"{text} ({c})" for c, text in labels.items()
        }

    def _cells(self, name: str, values: Any) -> Cells:
        stored = self._about.readstat_variable_types[name]
        if stored == "string":
            return encoded("category", values)
        numbers, shown = np.array(values, float), self._about.original_variable_types[name] or ""
        if self._form != "Stata" and re.match(_CLOCK, shown):
            return Cells("duration", numbers / 3600)
        if period := re.match("%-?t([wmqh])", shown):
            return Cells("date", _first_days(numbers, _STATA_PERIODS[period[1]]))
        for pattern, ticks, first_day in _DATES[self._form]:
            if re.match(pattern, shown):
                return Cells("date", (numbers + first_day * ticks) / ticks)
        return Cells("number", numbers.astype(np.float32) if stored == "float" else numbers)


def _first_days(periods: Floats, in_a_year: int) -> Floats:
    """Stata counts them from 1960, and each year's first week starts on 1 January."""
    years, within = np.divmod(np.nan_to_num(periods).astype(int), in_a_year)
    months, days = (0, 7 * within) if in_a_year == 52 else (within * 12 // in_a_year, 0)
    starts = (12 * (years - 10) + months).astype("M8[M]").astype("M8[D]").astype(int) + days
    return np.where(np.isnan(periods), np.nan, starts)

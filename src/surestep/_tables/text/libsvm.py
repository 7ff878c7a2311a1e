"""The LIBSVM format: a label, then `index:value` for each value that is not zero."""

import io
import re
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from surestep._core import Floats, InputError, Option, quoted
from surestep._tables.cells import Cells
from surestep._tables.local import LocalFile
from surestep._tables.part import Batch, Context, Declared, Outline, Part, Piece, Want
from surestep._tables.text.lines import blocks, split

FORM = "LIBSVM"
LARGEST_INDEX = 2**31 - 1

ROW = re.compile(r"\s*[-+.,\deE]+\s+(qid:\d+|\d+:[^\s:,;]+)(\s|$)")
NO_FEATURES = re.compile(r"[-+.\deE]*\s*(#.*)?")
"""A line that holds no more than a label and a comment."""


class Libsvm(Part):
    unit = "line"

    def __init__(self, file: LocalFile, context: Context) -> None:
        self._file, self._context, self.outline = file, context, Outline(file.name, FORM, ["label"])

    def load(self, wants: Sequence[Want]) -> tuple[dict[Want, Declared], list[Piece]]:
        context, pieces, start = self._context, [], 1
        if context.reading.missing:
            problem = f"{self._file.name} is a LIBSVM file; "
            raise InputError(problem, Option("missing"), " works only on tables")
        for block in blocks(self._file, context.reading.encoding, 256 * context.rows_per_batch(30)):
            lines = split(block)
            labels, values = self._parse(lines, start)
            numbers = [k for k, line in enumerate(lines, start) if line.lstrip()[:1] not in "#"]
            columns = dict.fromkeys(wants, Cells("number", labels))
            pieces.append(context.keep(Batch(columns, np.array(numbers, int), values)))
            start += len(lines)
        return dict.fromkeys(wants, Declared("number")), pieces

    def _parse(self, lines: list[str], start: int) -> tuple[Floats, sparse.csr_matrix]:
        from sklearn.datasets import load_svmlight_file

        stream = io.BytesIO("".join(lines).encode())
        try:
            values, labels = load_svmlight_file(stream, zero_based=True)
            if np.isfinite(labels).all() and np.isfinite(values.data).all():
                return labels, values
            reason = "it holds NaN or infinity"
        except OverflowError:
            reason = f"an index is past the limit of {LARGEST_INDEX:,}"
        except ValueError as error:
            reason = str(error)
        if half := len(lines) // 2:  # scikit-learn's errors name no line.
            self._parse(lines[:half], start)
            self._parse(lines[half:], start + half)
        row = quoted(lines[0].strip())
        raise InputError(f"{self._file.name}, line {start}: {row} is not LIBSVM: {reason}")

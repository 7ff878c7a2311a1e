"""The LIBSVM format: a label, then `index:value` for each value that is not zero."""

import io
import re

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from surestep._columns.sparse_rows import MAX_INDEX, SparseRows
from surestep._core import Floats, InputError, quoted

_ROW = re.compile(r"[-+.,\deE]*\s+(qid:\d+|\d+:[^\s:,;]+)(\s|$)")
_NO_FEATURES = re.compile(r"([-+.\deE]*)\s*(#.*)?")


def says_nothing(line: str) -> bool:
    """Whether the line holds no more than a label and a comment."""
    return _NO_FEATURES.fullmatch(line.strip()) is not None


def is_libsvm(head: list[str]) -> bool:
    first = next((line for line in head if not says_nothing(line)), "")
    return _ROW.match(first.strip()) is not None


def read_libsvm(source: str, lines: list[str]) -> SparseRows:
    try:
        return SparseRows(source, *_parse(lines))
    except ValueError as error:
        line, reason = _first_fault(lines, error)
        row = quoted(lines[line].strip())
        raise InputError(f"{source}, line {line + 1}: {row} is not LIBSVM: {reason}") from error


def _parse(lines: list[str]) -> tuple[Floats, sparse.csr_matrix]:
    try:
        values, labels = load_svmlight_file(io.BytesIO("".join(lines).encode()), zero_based=True)
    except OverflowError as error:
        raise ValueError(f"an index is past the limit of {MAX_INDEX:,}") from error
    if not (np.isfinite(labels).all() and np.isfinite(values.data).all()):
        raise ValueError("it holds NaN or infinity")
    return labels, values


def _first_fault(lines: list[str], reason: ValueError) -> tuple[int, ValueError]:
    """scikit-learn's errors name no line, so bisect for it, at the cost of one more reading."""
    start, stop = 0, len(lines)
    while start < stop:
        middle = (start + stop + 1) // 2
        try:
            _parse(lines[start:middle])
        except ValueError as error:
            if middle == start + 1:
                return start, error
            stop = middle
        else:
            start = middle
    raise reason

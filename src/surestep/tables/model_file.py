"""The model as versioned JSON. docs/model-file.md describes the format."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from surestep.tables.choices import Loss
from surestep.tables.errors import InputError
from surestep.tables.features import Category, Feature, Indices, Quantity
from surestep.tables.files import open_input, write_atomically
from surestep.tables.labels import label_keys
from surestep.tables.libsvm import MAX_INDEX
from surestep.tables.model import Model

FORMAT = "surestep-model"
VERSION = 1

Check = Callable[[Any], bool]


def save_model(model: Model, path: Path) -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "target": model.target,
        "loss": model.loss,
        "quantiles": model.quantiles,
        "classes": model.classes,
        "missing": model.missing,
        "decimal_comma": model.decimal_comma,
        "features": [asdict(feature) for feature in model.features],
        "intercepts": model.intercepts.tolist(),
        "coefficients": model.coefficients.tolist(),
    }
    # Python prints the shortest decimal that reads back as the same float, so nothing is lost.
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))


def load_model(path: Path) -> Model:
    with open_input(path) as stream:
        if not stream.peek().removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            raise InputError(f"{path} is not a surestep model file")
        try:
            document = json.load(stream)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is cut short or damaged: {error}") from error
    if document.get("format") != FORMAT:
        raise InputError(f"{path} is not a surestep model file")
    try:
        version = _field(document, "version", lambda value: type(value) is int and value >= 1)
        if version > VERSION:
            raise InputError(
                f"{path} has format version {version}, and this surestep reads up to {VERSION}; "
                "upgrade surestep"
            )
        return _model(document)
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def _model(document: dict[str, Any]) -> Model:
    loss = Loss(_field(document, "loss", _is_text))
    are_quantiles = _list_of(lambda value: _is_number(value) and 0 < value < 1)
    features = _field(document, "features", _list_of(lambda value: isinstance(value, dict)))
    coefficients = _field(document, "coefficients", _list_of(_list_of(_is_number)))
    if len({len(row) for row in coefficients}) > 1:
        raise ValueError("the rows of 'coefficients' differ in length")
    model = Model(
        target=_field(document, "target", lambda value: value is None or _is_text(value)),
        loss=loss,
        quantiles=_field(document, "quantiles", are_quantiles if loss == "quantile" else _is_null),
        classes=_field(document, "classes", _list_of(_is_text, 2) if loss.classifies else _is_null),
        missing=_field(document, "missing", _list_of(_is_text, 0)),
        decimal_comma=_field(document, "decimal_comma", _is_flag),
        features=[_feature(entry) for entry in features],
        intercepts=np.array(_field(document, "intercepts", _list_of(_is_number)), dtype=float),
        coefficients=np.array(coefficients, dtype=float),
    )
    fits, terms = len(model.fits), len(model.terms)
    if model.coefficients.shape != (fits, terms) or len(model.intercepts) != fits:
        raise ValueError(f"'coefficients' should be {fits} by {terms}, with {fits} 'intercepts'")
    return model


def _feature(entry: dict[str, Any]) -> Feature:
    kind = _field(entry, "kind", lambda value: value in ("number", "date", "category", "libsvm"))
    if kind == "libsvm":
        return Indices(kind, _field(entry, "indices", _are_indices))
    name = _field(entry, "name", _is_text)
    missing_term = _field(entry, "missing_term", _is_flag)
    if kind != "category":
        return Quantity(name, kind, float(_field(entry, "fill", _is_number)), missing_term)
    baseline = _field(entry, "baseline", _is_text)
    categories = _field(entry, "categories", _list_of(_is_text, 0))
    if label_keys(pl.Series([baseline, *categories])).is_duplicated().any():
        raise ValueError(f"{name!r} lists a category twice")
    return Category(name, kind, baseline, categories, missing_term)


def _field(entry: dict[str, Any], key: str, check: Check) -> Any:
    if key not in entry or not check(entry[key]):
        raise ValueError(f"{key!r} is missing or not valid")
    return entry[key]


def _list_of(check: Check, shortest: int = 1) -> Check:
    return lambda value: (
        isinstance(value, list) and len(value) >= shortest and all(map(check, value))
    )


def _is_null(value: Any) -> bool:
    return value is None


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _are_indices(value: Any) -> bool:
    in_range = _list_of(lambda index: type(index) is int and 0 <= index <= MAX_INDEX)
    return in_range(value) and all(low < high for low, high in pairwise(value))

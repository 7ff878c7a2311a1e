"""The model file: versioned JSON, and the upgrades from its earlier versions."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from surestep._core import InputError
from surestep._core.files import open_input, write_atomically
from surestep._formulas import design_from_version_2
from surestep._model.stored import TableModel

FORMAT = "surestep-model"
VERSION = 3

# A compressed file may unpack to this many bytes, plus this many times its own size.
_MOST_BYTES, _MOST_COMPRESSION = 16_000_000, 20

Document = dict[str, Any]
_schema: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def as_json(model: TableModel) -> str:
    document = {"format": FORMAT, "version": VERSION, **_as_document(model)}
    # Python prints the shortest decimal that reads back as the same float, so nothing is lost.
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)


def save_model(model: TableModel, path: Path) -> None:
    write_atomically(path, f"{as_json(model)}\n".encode(errors="backslashreplace"))


def load_model(path: Path) -> TableModel:
    with open_input(path) as stream:
        if not stream.peek().removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{"):
            raise InputError(f"{path} is not a surestep model file")
        most = _MOST_BYTES + _MOST_COMPRESSION * (path.stat().st_size if path.is_file() else 0)
        content = b"".join(stream.read(_MOST_BYTES) for _ in range(most // _MOST_BYTES + 1))
        if len(content) > most:
            raise InputError(f"{path} unpacks to over {most:,} bytes; unpack it if you trust it")
    return from_json(content, path)


def from_json(content: str | bytes, source: Path | str) -> TableModel:
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{source} is cut short or damaged: {error}") from error
    if document.get("format") != FORMAT:
        raise InputError(f"{source} is not a surestep model file")
    if type(version := document.get("version")) is not int or version < 1:
        raise InputError(f"{source} is damaged: 'version' is missing or not valid")
    if version > VERSION:
        raise InputError(
            f"{source} has format version {version}, and this surestep reads up to {VERSION}; "
            "upgrade surestep"
        )
    try:
        for upgrade in (_from_version_1, _from_version_2)[version - 1 :]:
            document = upgrade(document)
        # Only as JSON may a strict schema take a list for a tuple, and a dict for a dataclass.
        return _schema(TableModel).validate_json(json.dumps(document), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        place = f" at {'.'.join(map(str, fault['loc']))}" if fault["loc"] else ""
        reason = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{source} is damaged{place}: {reason}") from error
    except KeyError as error:
        raise InputError(f"{source} is damaged: {error} is missing") from error
    except (ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise InputError(f"{source} is damaged: {error}") from error


def _as_document(value: Any) -> Document:
    return _schema(type(value)).dump_python(value, exclude_defaults=True, warnings=False)


def _from_version_1(document: Document) -> Document:
    """Version 1 took `1.100` for a decimal unless it had been fitted to decimal commas."""
    return document | {"decimal_point": document.get("decimal_comma") is False}


def _from_version_2(document: Document) -> Document:
    """Version 2 had a list of features for a design, and only errors, in its report."""
    habits = "missing", "decimal_comma", "decimal_point", "names", "target"
    report = document.get("report") or {}
    errors = report.get("standard_errors") or {}
    values = errors.get("values", [])
    return document | {
        "design": _as_document(design_from_version_2(document)),
        "habits": {name: document[name] for name in habits if name in document},
        "inference": {
            "method": errors.get("method"),
            "why_no_errors": report.get("why_no_errors") or None,
            "not_identified": report.get("not_identified"),
            "standard_errors": values,
            "freedom": [[errors.get("degrees_of_freedom")] * len(fit) for fit in values],
        },
    }

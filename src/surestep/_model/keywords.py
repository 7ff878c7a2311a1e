"""Python's keywords for reading a file, which may be written more freely than they are kept."""

from dataclasses import fields
from typing import Any

from surestep._tables import Reading


def reading_of(keywords: dict[str, Any]) -> Reading:
    known = [each.name for each in fields(Reading)]
    options = {name: value for name, value in keywords.items() if value is not None}
    for name, value in options.items():
        if name not in known:
            raise TypeError(f"Unexpected keyword {name!r}. Those for files are {', '.join(known)}.")
        if name in ("missing", "names"):
            is_one = isinstance(value, str | int | float)
            options[name] = tuple(map(str, [value] if is_one else value))
        elif name == "sheet":
            options[name] = str(value)
    return Reading(**options)

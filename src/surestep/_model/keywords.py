"""Python's keywords, which may be written more freely than they are kept."""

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
            options[name] = tuple(several(value))
        elif name == "sheet":
            options[name] = str(value)
    return Reading(**options)


def several(texts: Any) -> list[str]:
    """None, one or more names, as a list."""
    if isinstance(texts, str | int | float):
        return [str(texts)]
    return [] if texts is None else list(map(str, texts))

"""The door: any source of rows, as chunks of typed columns."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from surestep._tables.reading import Habits, Reading

if TYPE_CHECKING:
    from surestep._tables.columns import GAP, Column, Field, Frame, Kind, Role, Table, Use
    from surestep._tables.source import Source, open_source

__all__ = ["GAP", "Column", "Field", "Frame", "Kind", "Role", "Table", "Use"]
__all__ += ["Habits", "Reading", "Source", "open_source"]


def __getattr__(name: str) -> Any:
    """`--help` needs only the options, and should not wait for SciPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "source" if name in ("Source", "open_source") else "columns"
    return getattr(import_module(f"{__name__}.{module}"), name)

"""Figures that need no display and leave pyplot alone, and their files."""

import io
import os
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from surestep._core.files import check_plot_name, write_atomically

_NO_TIMESTAMP = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


class Picture(Figure):
    """A figure that a notebook shows even before pyplot is imported."""

    def _repr_png_(self) -> bytes:
        return _rendered(self, "png")


def save_figure(figure: Figure, path: Path) -> None:
    check_plot_name(path)
    write_atomically(path, _rendered(figure, path.suffix[1:].lower()))


def saved(figure: Figure, path: str | os.PathLike[str] | None) -> Figure:
    if path is not None:
        save_figure(figure, Path(path).expanduser())
    return figure


def _rendered(figure: Figure, form: str) -> bytes:
    picture = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "surestep"}):
        figure.savefig(picture, format=form, metadata=_NO_TIMESTAMP.get(form))
    return picture.getvalue()

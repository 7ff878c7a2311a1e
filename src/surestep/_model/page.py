"""Lines and tables, laid out as plain text and as HTML. The user's words stay words in both."""

import html
from collections.abc import Sequence
from typing import Self

from rich.cells import cell_len

from surestep._core.printable import printable

Grid = Sequence[Sequence[str]]
"""A header, then rows. Names go on the left and figures on the right."""


class Page(str):
    """Text that shows as it is in a terminal, and with real tables in a notebook."""

    _blocks: Sequence[str | Grid]

    @classmethod
    def of(cls, blocks: Sequence[str | Grid]) -> Self:
        text = "".join(f"{printable(b)}\n" if isinstance(b, str) else _as_text(b) for b in blocks)
        page = cls(text.replace("\n\n\n", "\n\n").strip("\n"))
        page._blocks = blocks
        return page

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        parts = (
            f"<div>{_escaped(b)}</div>" if isinstance(b, str) else _as_html(b) for b in self._blocks
        )
        # These classes keep a notebook from typesetting what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _as_text(grid: Grid) -> str:
    rows = [[printable(cell) for cell in row] for row in grid]
    widths = [
        max(cell_len(row[j]) for row in rows if j < len(row)) for j in range(max(map(len, rows)))
    ]

    def line(row: list[str]) -> str:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=False)]
        return "  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip()

    return "\n" + "".join(f"{line(row)}\n" for row in rows) + "\n"


def _as_html(grid: Grid) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        cells = (
            f'<{tag} style="text-align: {"right" if j else "left"}">{_escaped(cell)}</{tag}>'
            for j, cell in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line(row, "td") for row in grid[1:])
    return f"<table><thead>{line(grid[0], 'th')}</thead><tbody>{body}</tbody></table>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))

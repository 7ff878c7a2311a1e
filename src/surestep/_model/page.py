"""Lines and tables as plain text, HTML, Markdown and LaTeX. The user's words stay words in each."""

import html
import re
from collections.abc import Sequence
from typing import Self

from rich.cells import cell_len

from surestep._core.printable import printable

Grid = Sequence[Sequence[str]]
"""A header, then rows. Names go on the left and figures on the right. An empty row is a rule."""

_IN_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*-!?"}  # Else options of a row's end, or ligatures.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "`": r"\textasciigrave{}"}
    | {"\N{SUPERSCRIPT TWO}": "$^2$"}
)


class Number(str):
    """A number of ours, perhaps with stars, which needs no escaping and is set as mathematics."""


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

    def to_markdown(self) -> str:
        """Return it as GitHub's and Pandoc's Markdown."""
        parts = (_in_markdown(b) if isinstance(b, str) else _as_markdown(b) for b in self._blocks)
        return "\n\n".join(parts) + "\n"

    def to_latex(self) -> str:
        """Return it as LaTeX, which needs the package booktabs."""
        parts = (_in_latex(b) if isinstance(b, str) else _as_latex(b) for b in self._blocks)
        return "\n\n".join(parts) + "\n"

    def to_html(self) -> str:
        """Return it as a fragment of HTML."""
        parts = (
            f"<div>{_escaped(b)}</div>" if isinstance(b, str) else _as_html(b) for b in self._blocks
        )
        # These classes keep a notebook from typesetting what stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    _repr_html_ = to_html


def _as_text(grid: Grid) -> str:
    rows = [[printable(cell) for cell in row] for row in grid]
    widths = [
        max(cell_len(row[j]) for row in rows if j < len(row)) for j in range(max(map(len, rows)))
    ]

    def line(row: list[str]) -> str:
        if not row:
            return "-" * (sum(widths) + 2 * len(widths) - 2)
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

    body = "".join(line(row, "td") for row in grid[1:] if row)
    return f"<table><thead>{line(grid[0], 'th')}</thead><tbody>{body}</tbody></table>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))


def _as_markdown(grid: Grid) -> str:
    header, *rows = ([_in_markdown(cell) for cell in row] for row in grid if row)
    alignment = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignment, *rows))


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^#@]", r"\\\g<0>", printable(text))


def _as_latex(grid: Grid) -> str:
    lines = [" & ".join(map(_in_latex, row)) + r" \\" if row else r"\midrule" for row in grid]
    start = rf"\begin{{tabular}}{{l{'c' * (max(map(len, grid)) - 1)}}}"
    return "\n".join([start, r"\toprule", *lines, r"\bottomrule", r"\end{tabular}"])


def _in_latex(text: str) -> str:
    if not isinstance(text, Number):
        return printable(text).translate(_IN_LATEX)
    number = re.sub(r"e\+?(-?)0*(\d+)", r"\\times 10^{\1\2}{}", text.replace(",", "{,}"))
    return "$" + re.sub(r"\*+", r"^{\g<0>}", number) + "$"

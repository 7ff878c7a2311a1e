"""Several models in one table, as a paper prints them."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from surestep._core import InputError, listed, quoted
from surestep._model.coefficients import STATISTICS, Coefficients, statistics_of
from surestep._model.keywords import several
from surestep._model.model import Model
from surestep._model.page import Number, Page
from surestep._model.stored import TableModel
from surestep._statistics import INTERCEPT

_STAR_LEVELS = 0.05, 0.01, 0.001


class _Column(NamedTuple):
    """One fit of one model."""

    title: str
    subject: str
    cells: dict[str, tuple[str, str]]
    """Each term's estimate and standard error."""
    controls: list[str]
    """The factors that are absorbed, or too large to list."""
    statistics: dict[str, float]
    errors: str


def compare(
    models: Sequence[Model] | Mapping[str, Model],
    *,
    terms: Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int = 3,
    stars: bool = True,
    exponentiate: bool = False,
) -> Page:
    """Return one table of several models, with a column for each fit.

    It prints in a terminal, shows in a notebook, and has `to_latex`, `to_markdown` and `to_html`.

    Parameters
    ----------
    models : list or dict of Model
        A dict's keys head the columns.
    terms : list of str, optional
        The terms to show, in order. By default all but those of large factors.
    labels : dict, optional
        What to print in place of the name of a term, a target, a factor or a statistic.
    digits : int
        Decimals. A small standard error gets more.
    stars : bool
        Mark p-values below 0.05, 0.01 and 0.001.
    exponentiate : bool
        Show odds ratios or relativities.
    """
    if not isinstance(models, Mapping):
        given = [models] if isinstance(models, Model) else models
        models = {f"({k})": model for k, model in enumerate(given, start=1)}
    if not models or not all(isinstance(each, Model) for each in models.values()):
        raise TypeError("compare takes a list or a dict of the models that surestep.fit returns.")
    terms = several(terms)
    if not 1 <= digits <= 15:
        raise InputError("digits must be from 1 to 15")
    columns = [
        column
        for title, model in models.items()
        for column in _columns(str(title), model._stored, terms, digits, stars, exponentiate)
    ]
    known = sorted({term: 0 for each in columns for term in each.cells}, key=INTERCEPT.__eq__)
    for term in {*terms} - {*known}:
        raise InputError(f"no model has the term {quoted(term)}, only {listed(known)}")

    def row(name: str, cells: Sequence[str]) -> list[str]:
        return [(labels or {}).get(name, name), *cells]

    titles = [each.title for each in columns]
    grid = [row("", [b if a != b else "" for a, b in pairwise(["", *titles])])]
    grid += [row("", [(labels or {}).get(each.subject, each.subject) for each in columns]), []]
    for term in terms or known:
        estimates, errors = zip(*(each.cells.get(term, ("", "")) for each in columns), strict=True)
        grid += [row(term, estimates), *[row("", errors)] * any(errors)]
    grid.append([])
    for name in {name: 0 for each in columns for name in each.controls}:
        grid.append(row(name, ["yes" if name in each.controls else "" for each in columns]))
    for key, name in STATISTICS.items():
        form = {"N": ",d", "ll": ",.1f", "aic": ",.1f"}.get(key, ".3f")
        values = [each.statistics.get(key) for each in columns]
        if any(value is not None for value in values):
            grid.append(row(name, ["" if v is None else Number(format(v, form)) for v in values]))
    return Page.of([grid, _footnote(columns, stars, exponentiate)])


def _columns(
    title: str,
    model: TableModel,
    terms: Sequence[str] | None,
    digits: int,
    stars: bool,
    exponentiate: bool,
) -> list[_Column]:
    table = Coefficients.of(model, exponentiate=exponentiate)
    folds, hidden = table.folded(len(table.terms) + 1)
    controls = [each.name for each in model.design.absorbed] + [
        each.name for each in folds.values()
    ]

    def cell(k: int, j: int) -> tuple[str, str]:
        estimate, error = table.estimate[k, j], table.std_error[k, j]
        if np.isnan(estimate):
            return "not identified", ""
        marks = "*" * sum(stars and table.p_value[k, j] < level for level in _STAR_LEVELS)
        shown = Number(_rounded(estimate, error, digits) + marks)
        return shown, "" if np.isnan(error) else Number(f"({_rounded(error, error, digits)})")

    is_one = len(table.fits) == 1 and not model.quantiles
    return [
        _Column(
            title,
            model.design.target_name if is_one else name,
            {term: cell(k, j) for j, term in enumerate(table.terms) if terms or not hidden[j]},
            controls,
            statistics_of(model, k),
            model.inference.method or "none",
        )
        for k, name in enumerate(table.fits)
    ]


def _rounded(value: float, error: float, digits: int) -> str:
    """To `digits` decimals, or to more if the error would else show under two figures."""
    size = error if error > 1e-9 * abs(value) else abs(value)
    decimals = max(digits, 1 - int(np.floor(np.log10(size)))) if 0 < size < np.inf else digits
    if decimals > digits + 4 or abs(value) >= 1e9:
        return f"{value:.{digits - 1}e}"
    return f"{value:z,.{decimals}f}"


def _footnote(columns: Sequence[_Column], stars: bool, exponentiate: bool) -> str:
    users: dict[str, dict[str, None]] = {}
    for each in columns:
        users.setdefault(each.errors, {})[each.title] = None
    kinds = [
        kind if len(users) == 1 else f"{kind} for {', '.join(titles)}"
        for kind, titles in users.items()
    ]
    sentences = ["The estimates are exponentiated."] * exponentiate
    sentences.append(f"Standard errors in parentheses: {'; '.join(kinds)}.")
    marks = (f"{'*' * k} p < {level}" for k, level in enumerate(_STAR_LEVELS, start=1))
    return " ".join([*sentences, *[", ".join(marks) + "."] * stars])

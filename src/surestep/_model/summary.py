"""A model for people to read: what was fitted, how well, its terms, and what to beware of."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from surestep._core import counted
from surestep._io.model_file import INTERCEPT, Report, Scores, TableModel
from surestep._statistics.coefficients import Coefficients, strongest
from surestep._statistics.page import Grid, Page

MOST_TERMS = 50
MOST_FITS_SIDE_BY_SIDE = 5
TERMS_FOR_EACH_OF_MANY_CLASSES = 4


def summarize(
    model: TableModel,
    remarks: Sequence[str] = (),
    whole_list: str = "--json",
    wording: Callable[[str], str] = str,
) -> Page:
    """`whole_list` is the way to see every term, and `wording` puts options in the user's words."""
    table, report = Coefficients.of(model), model.report
    blocks: list[str | Grid] = [_heading(model)]
    if report:
        blocks += [*map(wording, _methods(model, report)), *_fits(model, report)]
    if model.classes and len(table.fits) > MOST_FITS_SIDE_BY_SIDE:
        blocks += _strongest_by_class(table, whole_list)
    else:
        blocks += _terms(model, table, whole_list)
    if pairs := [f"{column} = {label}" for column, label in model.baselines.items()]:
        blocks.append(f"Baselines, whose coefficient is 0: {', '.join(pairs)}")
    return Page.of([*blocks, *map(wording, remarks)])


def _heading(model: TableModel) -> str:
    parts = [model.formula.text if model.formula else model.target or "label", f"{model.loss} loss"]
    parts += [f"{name} {v:.4g}" for name in ("epsilon", "power") if (v := getattr(model, name))]
    parts += ["log link"] if model.losses[0].log_link else []
    parts += [f"offset {model.offset.text}"] if model.offset else []
    if model.classes and (model.reference_class or len(model.fits) == 1):
        parts.append(f"against class {model.classes[0]}")
    parts += [counted(model.report.rows, "row")] if model.report else []
    return f"{parts[0]}: {', '.join(parts[1:])}"


def _methods(model: TableModel, report: Report) -> list[str]:
    penalty = f"alpha {report.alpha:g}, L1 share {report.l1_ratio:g}" if report.alpha else "none"
    errors = f"none, because {report.why_no_errors}"
    if report.standard_errors:
        errors = report.standard_errors.method
    return [f"Penalty: {penalty}.", f"Standard errors: {errors}."]


def _fits(model: TableModel, report: Report) -> list[Grid]:
    names, whole = _fit_names(model, model.fits), [model.target or "label"]
    rows = [
        [name, f"{objective:.7g}", _number(gap, ".1e")]
        for name, objective, gap in zip(names, report.objectives, report.gaps, strict=True)
    ]
    if model.loss == "multinomial":
        rows = [[*whole, *rows[0][1:]]]
    labels = names if model.quantiles else whole
    grids = [
        [[f"fit ({report.status})", "objective", "gap"], *rows],
        _scores(f"{counted(report.rows, 'row')} fitted", labels, report.scores),
    ]
    if holdout := report.holdout:
        grids.append(_scores(f"{counted(holdout.rows, 'row')} held out", labels, holdout.scores))
    return grids


def _scores(title: str, labels: list[str], scores: list[Scores]) -> Grid:
    names = list(scores[0] if scores else ())
    if "pseudo_r2" in names or "deviance" in names:  # These do not aim at a small squared error.
        names = [name for name in names if name not in ("r2", "rmse")]
    pairs = zip(labels, scores, strict=False)
    return [[title, *names], *([label, *(_number(s.get(k)) for k in names)] for label, s in pairs)]


def _terms(model: TableModel, table: Coefficients, whole_list: str) -> list[str | Grid]:
    folds, hidden = table.folded(MOST_TERMS + 1)
    is_term = ~hidden & (np.arange(len(hidden)) >= model.has_intercept)
    shown = [*range(model.has_intercept), *strongest(table.effects, MOST_TERMS, is_term)]
    names, has_errors = _fit_names(model, table.fits), np.isfinite(table.std_error).any()
    is_detailed = has_errors and len(names) == 1

    def cells(j: int, fits: slice) -> list[str]:
        if j in folds:
            return [folds[j].name, counted(folds[j].width, "term")]
        if np.isnan(table.estimate[0, j]):
            return [table.terms[j], "not identified"]
        if is_detailed:
            error, *ends = (each[0, j] for each in (table.std_error, table.lower, table.upper))
            p_value = table.p_value[0, j]
            figures = [_number(table.estimate[0, j]), _number(error, ".3g"), *map(_number, ends)]
            return [
                table.terms[j],
                *figures,
                "<0.001" if p_value < 1e-3 else _number(p_value, ".3f"),
            ]
        pairs = zip(table.estimate[fits, j], table.std_error[fits, j], strict=True)
        if has_errors:
            return [
                table.terms[j],
                *(f"{_number(b, '.4g')} ({_number(e, '.2g')})" for b, e in pairs),
            ]
        return [table.terms[j], *(_number(estimate) for estimate, _ in pairs)]

    blocks: list[str | Grid] = []
    for first in range(0, len(names), MOST_FITS_SIDE_BY_SIDE):
        fits = slice(first, first + MOST_FITS_SIDE_BY_SIDE)
        header = ["estimate", "std error", "2.5%", "97.5%", "p"] if is_detailed else names[fits]
        blocks.append([["term", *header], *(cells(j, fits) for j in sorted([*shown, *folds]))])
    if has_errors and not is_detailed:
        blocks.append("Standard errors are in parentheses.")
    if len(shown) < np.sum(~hidden):
        count = len(model.terms)
        blocks.append(
            f"These are the {MOST_TERMS} strongest of {count:,} terms; {whole_list} lists all."
        )
    elif folds:
        blocks.append(f"Large factors take one line each; {whole_list} lists all terms.")
    return blocks


def _strongest_by_class(table: Coefficients, whole_list: str) -> list[str | Grid]:
    grid, is_term = [["fit", "intercept", "coefficients"]], np.array(table.terms) != INTERCEPT
    for name, row, effects in zip(table.fits, table.estimate, table.effects, strict=True):
        top = strongest(effects, TERMS_FOR_EACH_OF_MANY_CLASSES, is_term & ~np.isnan(row))
        terms = ", ".join(f"{table.terms[j]}: {row[j]:.4g}" for j in top)
        grid.append([f"class {name}", _number(row[~is_term].sum()), terms])
    return [
        grid,
        f"These are each fit's strongest of {is_term.sum():,} terms; {whole_list} lists all.",
    ]


def _fit_names(model: TableModel, fits: list[str]) -> list[str]:
    return [f"class {name}" for name in fits] if model.classes else fits


def _number(value: float | None, form: str = ".6g") -> str:
    if value is None or math.isnan(value):
        return "none"
    text = format(value + 0.0, form)  # Adding 0 turns -0 into 0.
    return f"{value:.0f}" if form != ".1e" and "e+0" in text else text

"""A model for people to read: what was fitted, how well, its terms, and what to beware of."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from surestep._core import Message, counted
from surestep._model.coefficients import Coefficients, strongest
from surestep._model.page import Grid, Page
from surestep._model.stored import Report, TableModel
from surestep._statistics import INTERCEPT, Scores

MOST_TERMS = 50
LONGEST_FORMULA = 1000
MOST_FITS_SIDE_BY_SIDE = 5
TERMS_FOR_EACH_OF_MANY_CLASSES = 4


def summarize(
    model: TableModel,
    remarks: Sequence[str],
    whole_list: str,
    spell: Callable[[str], str] = str,
    exponentiate: bool = False,
) -> Page:
    """`whole_list` is the way to see every term, and `spell` writes the options in a message."""
    table, report = Coefficients.of(model, exponentiate=exponentiate), model.report
    blocks: list[str | Grid] = [_heading(model)]
    if report:
        blocks += [*_methods(model, report, spell), *_fits(model, report)]
    if exponentiate:
        blocks.append("The estimates are exponentiated, so 1 is no effect.")
    if model.design.classes and len(table.fits) > MOST_FITS_SIDE_BY_SIDE:
        blocks += _strongest_by_class(table, whole_list)
    elif table.terms:
        blocks += _terms(model, table, whole_list)
    if pairs := [f"{column} = {label}" for column, label in model.design.baselines.items()]:
        blocks.append(f"Baselines: {', '.join(pairs)}")
    return Page.of([*blocks, *map(spell, remarks)])


def warning_lines(model: TableModel) -> list[str]:
    return [Message("Warning: ", each) for each in (model.report.warnings if model.report else ())]


def _heading(model: TableModel) -> str:
    design, parts = model.design, [f"{model.loss} loss"]
    parameters = {name: getattr(model, name) for name in ("epsilon", "power", "theta")}
    parts += [f"{name} {value:.4g}" for name, value in parameters.items() if value]
    parts += ["log link"] if model.solution.task.losses[0].log_link else []
    parts += [f"offset {design.offset_text}"] if design.offset_text else []
    roles = {"weights": design.weights, "frequency": design.frequency}
    parts += [f"{role} {column}" for role, column in roles.items() if column]
    if design.classes and (model.reference_class or len(model.fits) == 1):
        parts.append(f"against class {design.classes[0]}")
    parts += [counted(model.report.rows, "row")] if model.report else []
    return f"{shortened(design.text)}: {', '.join(parts)}"


def shortened(formula: str) -> str:
    """A formula that was written for thousands of columns need not fill the screen."""
    return formula if len(formula) <= LONGEST_FORMULA else f"{formula[:LONGEST_FORMULA]} ..."


def _methods(model: TableModel, report: Report, spell: Callable[[str], str]) -> list[str]:
    inference, penalty = model.inference, "none"
    if report.alpha:
        penalty = f"alpha {report.alpha:g}, L1 share {report.l1_ratio:g}"
        penalty += f", {spell(report.why_penalty)}" if report.why_penalty else ""
    errors = inference.method or f"none, because {spell(inference.why_no_errors or '')}"
    lines = [f"Penalty: {penalty}.", f"Standard errors: {errors}."]
    counts = (np.isfinite(each[:, 0]).sum() for each in model.solution.effects)
    factors = zip(model.design.absorbed, counts, strict=True)
    if absorbed := [f"{factor.name} ({counted(n, 'level')})" for factor, n in factors]:
        lines.append(f"Absorbed: {', '.join(absorbed)}.")
    if inference.aic is not None:
        lines.append(f"Log-likelihood: {inference.log_likelihood:,.2f}. AIC: {inference.aic:,.2f}.")
    return lines


def _fits(model: TableModel, report: Report) -> list[Grid]:
    names, whole = _fit_names(model, model.fits), [model.design.target_name]
    rows = [
        [name, f"{objective:.7g}", number(gap, ".1e")]
        for name, objective, gap in zip(names, report.objectives, report.gaps, strict=True)
    ]
    if model.loss == "multinomial":
        rows = [[*whole, *rows[0][1:]]]
    labels = names if model.quantiles else whole
    grids = [
        [[f"fit ({report.status})", "objective", "gap"], *rows],
        score_grid(f"{counted(report.rows, 'row')} fitted", labels, report.scores),
    ]
    if holdout := report.holdout:
        grids.append(score_grid(f"{counted(holdout.rows, 'row')} held out", labels, holdout.scores))
    return grids


def score_grid(title: str, labels: list[str], scores: list[Scores]) -> Grid:
    names = list(scores[0] if scores else ())
    if "pseudo_r2" in names or "deviance" in names:  # These do not aim at a small squared error.
        names = [name for name in names if name not in ("r2", "rmse")]
    pairs = zip(labels, scores, strict=False)
    return [[title, *names], *([label, *(number(s.get(k)) for k in names)] for label, s in pairs)]


def columns_grid(columns: Mapping[str, Any]) -> Grid:
    rows = zip(*columns.values(), strict=True)
    return [
        list(columns),
        *([c if isinstance(c, str) else number(c, ".4g") for c in r] for r in rows),
    ]


def _terms(model: TableModel, table: Coefficients, whole_list: str) -> list[str | Grid]:
    folds, hidden = table.folded(MOST_TERMS + 1)
    is_term = ~hidden & (np.arange(len(hidden)) >= model.shows_intercept)
    shown = [*range(model.shows_intercept), *strongest(table.strengths, MOST_TERMS, is_term)]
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
            figures = [number(table.estimate[0, j]), number(error, ".3g"), *map(number, ends)]
            return [
                table.terms[j],
                *figures,
                "<0.001" if p_value < 1e-3 else number(p_value, ".3f"),
            ]
        pairs = zip(table.estimate[fits, j], table.std_error[fits, j], strict=True)
        if has_errors:
            return [
                table.terms[j],
                *(f"{number(b, '.4g')} ({number(e, '.2g')})" for b, e in pairs),
            ]
        return [table.terms[j], *(number(estimate) for estimate, _ in pairs)]

    blocks: list[str | Grid] = []
    for first in range(0, len(names), MOST_FITS_SIDE_BY_SIDE):
        fits = slice(first, first + MOST_FITS_SIDE_BY_SIDE)
        header = ["estimate", "std error", "2.5%", "97.5%", "p"] if is_detailed else names[fits]
        blocks.append([["term", *header], *(cells(j, fits) for j in sorted([*shown, *folds]))])
    if has_errors and not is_detailed:
        blocks.append("Standard errors are in parentheses.")
    if len(shown) < np.sum(~hidden):
        count = len(model.design.terms)
        blocks.append(
            f"These are the {MOST_TERMS} strongest of {count:,} terms; {whole_list} lists all."
        )
    elif folds:
        blocks.append(f"Large factors take one line each; {whole_list} lists all terms.")
    return blocks


def _strongest_by_class(table: Coefficients, whole_list: str) -> list[str | Grid]:
    grid, is_term = [["fit", "intercept", "coefficients"]], np.array(table.terms) != INTERCEPT
    for name, row, strengths in zip(table.fits, table.estimate, table.strengths, strict=True):
        top = strongest(strengths, TERMS_FOR_EACH_OF_MANY_CLASSES, is_term & ~np.isnan(row))
        terms = ", ".join(f"{table.terms[j]}: {row[j]:.4g}" for j in top)
        grid.append([f"class {name}", number(row[~is_term].sum()), terms])
    return [
        grid,
        f"These are each fit's strongest of {is_term.sum():,} terms; {whole_list} lists all.",
    ]


def _fit_names(model: TableModel, fits: list[str]) -> list[str]:
    return [f"class {name}" for name in fits] if model.design.classes else fits


def number(value: float | None, form: str = ".6g") -> str:
    if value is None or math.isnan(value):
        return "none"
    text = format(value + 0.0, form)  # Adding 0 turns -0 into 0.
    return f"{value:.0f}" if form != ".1e" and "e+0" in text else text

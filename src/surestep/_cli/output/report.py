"""The result of a fit, as plain data for `--json` and as tables for people."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from surestep._cli.output.terminal import printable
from surestep._cli.training import TableFit
from surestep._core import Floats, counted
from surestep._encoding.features import Category
from surestep._io.model_file import TableModel
from surestep._statistics.scores import score

MOST_TERMS = 50
MOST_FITS_SIDE_BY_SIDE = 4
TERMS_FOR_EACH_OF_MANY_FITS = 4

Summary = dict[str, Any]


def summarize(result: TableFit) -> Summary:
    """The keys are promised to users; docs/command-line.md lists them."""
    dataset, estimator, model = result.dataset, result.estimator, result.model
    objective, gap = (
        np.broadcast_to(value, len(model.fits)) for value in (estimator.objective_, estimator.gap_)
    )
    holdout = None
    if dataset.held_out is not None:
        scores = [
            {name: _finite_or_none(value) for name, value in scores.items()}
            for scores in score(model, dataset.held_out)
        ]
        holdout = {"rows": dataset.held_out.count(), "scores": scores}
    terms = model.terms
    return {
        "target": model.target,
        "loss": model.loss,
        "quantiles": model.quantiles,
        "classes": model.classes,
        "alpha": estimator.alpha,
        "l1_ratio": estimator.l1_ratio,
        "rows": dataset.training.count(),
        "notes": dataset.notes,
        "baselines": _baselines(model),
        "holdout": holdout,
        "status": estimator.status_,
        "fits": [
            {
                "name": name,
                "objective": float(objective[k]),
                "gap": _finite_or_none(gap[k]),
                "intercept": model.intercepts[k],
                "coefficients": dict(zip(terms, model.coefficients[k], strict=True)),
            }
            for k, name in enumerate(model.fits)
        ],
    }


def _finite_or_none(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def effects(result: TableFit) -> Floats:
    """Each coefficient times its term's standard deviation, which makes terms comparable."""
    return np.array(result.model.coefficients) * result.dataset.training.deviations()


def strongest(effects: Floats, count: int) -> list[int]:
    """The terms with the largest effect in any fit, largest first."""
    sizes = np.abs(np.atleast_2d(effects)).max(axis=0)
    return np.argsort(-sizes, kind="stable")[:count].tolist()


def print_report(result: TableFit, summary: Summary) -> None:
    model, names = result.model, _fit_names(result.model)
    print_table(
        [f"fit ({summary['status']})", "objective", "gap"],
        (
            [name, f"{fit['objective']:.7g}", _number(fit["gap"], ".1e")]
            for name, fit in zip(names, summary["fits"], strict=True)
        ),
    )
    if holdout := summary["holdout"]:
        labels = names if model.quantiles else [model.target or "label"]
        print_table(
            [f"{counted(holdout['rows'], 'row')} held out", *holdout["scores"][0]],
            (
                [label, *map(_number, scores.values())]
                for label, scores in zip(labels, holdout["scores"], strict=True)
            ),
        )
    print_coefficients(result)


def print_coefficients(result: TableFit) -> None:
    model, terms, names = result.model, result.model.terms, _fit_names(result.model)
    if len(names) > MOST_FITS_SIDE_BY_SIDE:
        each = [strongest(row, TERMS_FOR_EACH_OF_MANY_FITS) for row in effects(result)]
        shown, of_what = each[0], "each fit's"
        print_table(
            ["fit", "intercept", "coefficients"],
            (
                [name, _number(intercept), ", ".join(f"{terms[j]}: {row[j]:.4g}" for j in top)]
                for name, intercept, row, top in zip(
                    names, model.intercepts, model.coefficients, each, strict=True
                )
            ),
        )
    else:
        shown, of_what = sorted(strongest(effects(result), MOST_TERMS)), "the"
        rows = ([terms[j], *(_number(row[j]) for row in model.coefficients)] for j in shown)
        print_table(["term", *names], [["(intercept)", *map(_number, model.intercepts)], *rows])
    if len(shown) < len(terms):
        print(
            f"These are {of_what} {len(shown)} strongest of {len(terms):,} terms; --json lists all."
        )
    if pairs := [f"{column} = {label}" for column, label in _baselines(model).items()]:
        print(printable(f"Baselines, whose coefficient is 0: {', '.join(pairs)}"))


def _baselines(model: TableModel) -> dict[str, str]:
    return {each.name: each.baseline for each in model.features if isinstance(each, Category)}


def _fit_names(model: TableModel) -> list[str]:
    return [f"class {name}" for name in model.fits] if model.classes else model.fits


def _number(value: float | None, form: str = ".6g") -> str:
    return "none" if value is None else format(value + 0.0, form)  # Adding 0 turns -0 into 0.


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Names on the left and figures on the right. Cells are never markup, and never cut short."""
    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(
            Text(printable(title)), justify="right" if position else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000  # A file or a pipe has no margin to wrap at.
    console.print(table, "")

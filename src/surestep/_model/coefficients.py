"""A model's estimates with their intervals and p-values, and which of them to show."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from surestep._core import Floats, Mask
from surestep._formulas import Span
from surestep._model.stored import TableModel
from surestep._statistics import INTERCEPT

FIGURES = "estimate", "std_error", "lower", "upper", "p_value"
MOST_CATEGORIES = 12
STATISTICS = {
    "N": "Rows",
    "r2": "R\N{SUPERSCRIPT TWO}",
    "pseudo_r2": "Pseudo R\N{SUPERSCRIPT TWO}",
    "roc_auc": "ROC AUC",
    "ll": "Log-likelihood",
    "aic": "AIC",
}
"""By their keys in maketables."""


@dataclass(frozen=True)
class Coefficients:
    """Each array has a row for each fit and a column for each term. What is not known is NaN."""

    fits: list[str]
    terms: list[str]
    estimate: Floats
    std_error: Floats
    lower: Floats
    upper: Floats
    p_value: Floats
    deviations: Floats
    """Each term's standard deviation, or 1 if the model does not say."""
    spans: list[Span]

    @classmethod
    def of(cls, model: TableModel, level: float = 0.95, exponentiate: bool = False) -> Self:
        design, table = model.design, model.estimate.table(level)
        if exponentiate:
            rate = np.log(design.target_log_base or np.e)
            with np.errstate(over="ignore"):
                table |= {key: np.exp(rate * table[key]) for key in ("estimate", "lower", "upper")}
                table["std_error"] = rate * table["estimate"] * table["std_error"]
        fits, terms = shown(model)
        figures = {name: table[name].reshape(len(model.fits), -1)[fits, terms] for name in FIGURES}
        return cls(
            model.fits[fits],
            [INTERCEPT, *design.terms][terms],
            deviations=np.array([0.0, *(design.deviations or np.ones(len(design.terms)))])[terms],
            spans=[Span(INTERCEPT, 1), *design.spans][terms],
            **figures,
        )

    @property
    def strengths(self) -> Floats:
        """Each estimate times its term's standard deviation, which makes terms comparable."""
        return np.nan_to_num(self.estimate) * self.deviations

    def folded(self, most_lines: int) -> tuple[dict[int, Span], Mask]:
        """The factors to show as one line, by their first term; and which terms those hide.

        Large factors are always folded, and smaller ones for as long as there are too many lines.
        """
        starts = np.cumsum([0, *(span.width for span in self.spans)]).tolist()
        folds, hidden = dict[int, Span](), np.zeros(len(self.terms), bool)
        for start, span in sorted(zip(starts, self.spans, strict=False), key=lambda x: -x[1].width):
            is_crowded = np.sum(~hidden) + len(folds) > most_lines
            if span.has_categories and span.width > (2 if is_crowded else MOST_CATEGORIES):
                folds[start], hidden[start : start + span.width] = span, True
        return folds, hidden


def shown(model: TableModel) -> tuple[slice, slice]:
    """The fits but a reference class's, and the terms after the intercept if that means nothing."""
    return slice(bool(model.reference_class), None), slice(not model.shows_intercept, None)


def strongest(strengths: Floats, count: int, among: Mask | bool = True) -> list[int]:
    """The terms with the largest effect in any fit, largest first."""
    sizes = np.where(among, np.abs(np.atleast_2d(strengths)).max(axis=0), -1)
    return [j for j in np.argsort(-sizes, kind="stable")[:count].tolist() if sizes[j] >= 0]


def statistics_of(model: TableModel, fit: int) -> dict[str, float]:
    """Those of `STATISTICS` that suit the loss."""
    found = {"ll": model.inference.log_likelihood, "aic": model.inference.aic}
    if report := model.report:
        scores = report.scores[fit if model.quantiles else 0]
        found |= {"N": report.rows, **{key: scores.get(key) for key in ("pseudo_r2", "roc_auc")}}
        found["r2"] = None if {"pseudo_r2", "deviance"} & {*scores} else scores.get("r2")
    return {key: value for key, value in found.items() if value is not None}

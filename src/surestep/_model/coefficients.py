"""A model's estimates with their intervals and p-values, and which of them to show."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from surestep._core import Floats, InputError, Mask
from surestep._encoding.features import Span
from surestep._io.model_file import INTERCEPT, TableModel

MOST_CATEGORIES = 12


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
    def of(cls, model: TableModel, level: float = 0.95) -> Self:
        if not 0 < level < 1:
            raise InputError("level must be between 0 and 1, such as 0.95")
        report, terms = model.report, [INTERCEPT, *model.terms]
        estimate, errors = model.estimates, report.standard_errors if report else None
        lost = set((report and report.not_identified) or ())
        estimate[:, [term in lost for term in terms]] = np.nan
        error = np.array(errors.values, float) if errors else np.full_like(estimate, np.nan)
        freedom = errors and errors.degrees_of_freedom
        distribution = stats.t(freedom) if freedom else stats.norm()
        reach = distribution.ppf((1 + level) / 2) * error
        with np.errstate(divide="ignore", invalid="ignore"):
            p_value = 2 * distribution.sf(np.abs(estimate / error))
        deviations = np.array([0.0, *(report.deviations if report else np.ones(len(terms) - 1))])

        fits, kept = slice(bool(model.reference_class), None), slice(not model.has_intercept, None)
        arrays = estimate, error, estimate - reach, estimate + reach, p_value
        estimate, error, lower, upper, p_value = (each[fits, kept] for each in arrays)
        spans = [Span(INTERCEPT, 1), *model.spans][kept]
        return cls(
            model.fits[fits],
            terms[kept],
            estimate,
            error,
            lower,
            upper,
            p_value,
            deviations[kept],
            spans,
        )

    @property
    def effects(self) -> Floats:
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


def strongest(effects: Floats, count: int, among: Mask | bool = True) -> list[int]:
    """The terms with the largest effect in any fit, largest first."""
    sizes = np.where(among, np.abs(np.atleast_2d(effects)).max(axis=0), -1)
    return [j for j in np.argsort(-sizes, kind="stable")[:count].tolist() if sizes[j] >= 0]

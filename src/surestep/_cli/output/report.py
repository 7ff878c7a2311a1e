"""The result of a fit as plain data, for `--json`."""

import math
from typing import Any

from surestep._statistics.coefficients import Coefficients
from surestep._statistics.fitting import TableFit


def as_data(result: TableFit) -> dict[str, Any]:
    """The keys are promised to users; docs/command-line.md lists them."""
    model, report, table = result.model, result.report, Coefficients.of(result.model)

    def by_term(figure: str, fit: str) -> dict[str, float | None] | None:
        if not report.standard_errors or fit not in table.fits:
            return None
        values = getattr(table, figure)[table.fits.index(fit)].tolist()
        return {
            term: v if math.isfinite(v) else None
            for term, v in zip(table.terms, values, strict=True)
        }

    return {
        "target": model.target,
        "loss": model.loss,
        "quantiles": model.quantiles,
        "classes": model.classes,
        "alpha": report.alpha,
        "l1_ratio": report.l1_ratio,
        "rows": report.rows,
        "notes": result.dataset.notes,
        "baselines": model.baselines,
        "holdout": report.holdout and report.holdout.model_dump(),
        "status": report.status,
        "fits": [
            {
                "name": name,
                "objective": report.objectives[k],
                "gap": report.gaps[k],
                "intercept": model.intercepts[k],
                "coefficients": dict(zip(model.terms, model.coefficients[k], strict=True)),
                **{
                    each: by_term(each, name) for each in ("std_error", "lower", "upper", "p_value")
                },
            }
            for k, name in enumerate(model.fits)
        ],
        "formula": model.formula and model.formula.text,
        "epsilon": model.epsilon,
        "power": model.power,
        "scores": report.scores,
        "not_identified": report.not_identified,
        "standard_errors": report.standard_errors and report.standard_errors.method,
        "warnings": report.warnings,
    }

"""A model as the commands show it: a summary, JSON or a picture."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from surestep._cli.output.terminal import tell
from surestep._core import for_command
from surestep._model.coefficients import FIGURES, Coefficients
from surestep._model.stored import TableModel
from surestep._model.summary import summarize

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def show(
    model: TableModel,
    as_json: bool,
    exponentiate: bool,
    notes: Sequence[str] = (),
    remarks: Sequence[str] = (),
) -> None:
    if as_json:
        show_result(as_data(model, notes, exponentiate))
    else:
        print(summarize(model, remarks, "--json", for_command, exponentiate))


def show_result(result: object, notes: Sequence[str] = ()) -> None:
    """Print a dict or a list as JSON, and anything else as it prints itself."""
    for note in dict.fromkeys(notes):
        tell(note)
    is_data = isinstance(result, dict | list)
    print(json.dumps(_finite(result), indent=2, allow_nan=False) if is_data else result)


def draw(model: TableModel, path: Path | None) -> None:
    if path:
        from surestep._model.plots import draw_coefficients

        save_plot(draw_coefficients(model), path)


def save_plot(figure: "Figure", path: Path) -> None:
    from surestep._core.pictures import save_figure

    save_figure(figure, path)
    tell(f"Saved the plot to {path}.")


def as_data(model: TableModel, notes: Sequence[str], exponentiate: bool) -> dict[str, Any]:
    """The keys are promised to users; docs/command-line.md lists them."""
    design, inference = model.design, model.inference
    report = asdict(model.report) if model.report else {}
    table, ratios = Coefficients.of(model), Coefficients.of(model, exponentiate=True)

    def by_term(table: Coefficients, figures: Sequence[str], fit: str) -> dict[str, Any]:
        if fit not in table.fits:
            return dict.fromkeys(figures)
        rows = {name: getattr(table, name)[table.fits.index(fit)].tolist() for name in figures}
        return {
            name: dict(zip(table.terms, row, strict=True))
            if inference.method or name == "estimate"
            else None
            for name, row in rows.items()
        }

    return {
        "target": None if design.indices else design.target_name,
        "loss": model.loss,
        "quantiles": model.quantiles,
        "classes": design.classes,
        **{key: report.get(key) for key in ("alpha", "l1_ratio", "rows")},
        "notes": list(map(for_command, notes)),
        "baselines": design.baselines,
        **{key: report.get(key) for key in ("holdout", "status")},
        "fits": [
            {
                "name": name,
                "objective": report["objectives"][k] if report else None,
                "gap": report["gaps"][k] if report else None,
                "intercept": model.intercepts[k],
                "coefficients": dict(zip(design.terms, model.coefficients[k], strict=True)),
                **by_term(table, FIGURES[1:], name),
                **({"exponentiated": by_term(ratios, FIGURES[:4], name)} if exponentiate else {}),
            }
            for k, name in enumerate(model.fits)
        ],
        "formula": design.text,
        **{key: getattr(model, key) for key in ("epsilon", "power", "theta")},
        "scores": report.get("scores"),
        "log_likelihood": inference.log_likelihood,
        "aic": inference.aic,
        "not_identified": inference.not_identified,
        "standard_errors": inference.method,
        "warnings": list(map(for_command, report.get("warnings", ()))),
    }


def _finite(data: Any) -> Any:
    """JSON has no NaN and no infinity, so those are null."""
    if isinstance(data, dict):
        return {key: _finite(each) for key, each in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data

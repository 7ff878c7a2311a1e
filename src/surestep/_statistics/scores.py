"""How well a model does on some rows, each kind of model by its own loss."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from surestep._core import Floats
from surestep._losses.protocol import on_residuals
from surestep._passes import Chunks, Rows, quantiles
from surestep._statistics.responses import class_scores, log_chances, responses
from surestep._statistics.sums import tally
from surestep.linear_model._task import Solution

Scores = dict[str, float | None]

# Margins are ranked by this many bits. More would tell equal rows apart by their rounding.
_FINE_BITS, _COARSE_BITS, _MOST_ROWS_TO_RANK_FINELY = 36, 13, 100_000


def score(rows: Chunks[Rows], solution: Solution) -> list[Scores]:
    """One set of scores for the model, or one for each of its quantiles."""
    if solution.task.n_classes:
        found = [_of_classes(rows, solution)]
    elif solution.task.quantiles:
        found = _of_quantiles(rows, solution, list(solution.task.quantiles))
    else:
        found = [_of_numbers(rows, solution)]
    return [{k: float(v) if math.isfinite(v) else None for k, v in each.items()} for each in found]


def means(rows: Chunks[Rows], values: Callable[[Rows], dict[str, Any]]) -> dict[str, Any]:
    """The weighted mean of each of the arrays that a chunk gives, in one pass."""

    def sums(chunk: Rows) -> tuple[float, dict[str, Any]]:
        weights = chunk.row_weights
        with np.errstate(all="ignore"):
            return weights.sum(), {name: weights @ each for name, each in values(chunk).items()}

    total, found = rows.summarize(sums)
    return {name: each / (total or math.nan) for name, each in found.items()}


def _explained(left: float, whole: float) -> float:
    return 1 - float(left) / float(whole) if whole else float(not left)


def _of_classes(rows: Chunks[Rows], solution: Solution) -> dict[str, float]:
    def values(chunk: Rows) -> dict[str, Any]:
        linear, actual = solution.linear(chunk), chunk.target.astype(int)
        found = {"accuracy": class_scores(linear).argmax(axis=1) == actual, "margin": linear[:, 0]}
        if (logarithms := log_chances(solution.task, linear)) is not None:
            found["log_loss"] = -logarithms[np.arange(chunk.size), actual]
        return found

    scores = means(rows, values)
    centre = scores.pop("margin")
    if len(solution.estimates) == 1 and not math.isnan(area := _roc_auc(rows, solution, centre)):
        scores["roc_auc"] = area
    return scores


def _roc_auc(rows: Chunks[Rows], solution: Solution, centre: float) -> float:
    """The chance that a row of the second class has a larger margin than one of the first."""
    is_short = rows.summarize(lambda chunk: chunk.size) <= _MOST_ROWS_TO_RANK_FINELY
    bits = _FINE_BITS if is_short else _COARSE_BITS

    def by_margin(chunk: Rows) -> tuple[Floats, Floats]:
        mantissas, exponents = np.frexp(solution.linear(chunk)[:, 0] - centre)
        second = chunk.row_weights * chunk.target
        rounded = np.ldexp(np.round(mantissas * 2.0**bits), exponents - bits)
        return rounded, np.column_stack([chunk.row_weights - second, second])

    first, second = tally(rows, by_margin)[1].T
    return second @ (first.cumsum() - first / 2) / (first.sum() * second.sum() or math.nan)


def _of_quantiles(
    rows: Chunks[Rows], solution: Solution, levels: list[float]
) -> list[dict[str, float]]:
    """Koenker and Machado's pseudo-R^2 is the share of the best constant's loss that is gone."""

    def net(chunk: Rows) -> Floats:
        return chunk.target if chunk.offset is None else chunk.target - chunk.offset

    def pinball(residuals: Floats) -> Floats:
        return residuals * (np.array(levels) - (residuals < 0))

    def values(chunk: Rows) -> dict[str, Any]:
        residuals = chunk.target[:, None] - responses(solution.task, solution.linear(chunk))
        plain = pinball(net(chunk)[:, None] - constants)
        return {"loss": pinball(residuals), "below": residuals <= 0, "plain": plain}

    constants = np.zeros(len(levels))
    if rows.summarize(lambda chunk: chunk.size):
        constants = quantiles(rows.map(lambda chunk: (net(chunk), chunk.weights)), levels)
    found = means(rows, values)
    return [
        {"pinball_loss": loss, "coverage": coverage, "pseudo_r2": _explained(loss, plain)}
        for loss, coverage, plain in zip(found["loss"], found["below"], found["plain"], strict=True)
    ]


def _of_numbers(rows: Chunks[Rows], solution: Solution) -> dict[str, float]:
    [loss] = solution.task.losses
    centre = means(rows, lambda chunk: {"target": chunk.target})["target"]

    def values(chunk: Rows) -> dict[str, Any]:
        linear = solution.linear(chunk)
        residuals = chunk.target - responses(solution.task, linear)[:, 0]
        found = (
            {} if on_residuals(loss) else {"deviance": 2 * loss.value(linear[:, 0], chunk.target)}
        )
        return found | {
            "r2": (chunk.target - centre) ** 2,
            "rmse": residuals**2,
            "mae": abs(residuals),
        }

    scores = means(rows, values)
    scores |= {"r2": _explained(scores["rmse"], scores["r2"]), "rmse": math.sqrt(scores["rmse"])}
    if solution.task.loss == "absolute_error":
        scores["pseudo_r2"] = _of_quantiles(rows, solution, [0.5])[0]["pseudo_r2"]
    return scores


def smearing(rows: Chunks[Rows], solution: Solution, base: float = math.e) -> float:
    """Duan's factor, which turns base ** prediction into a mean after a fit to a logarithm."""
    return float(
        means(rows, lambda c: {"ratio": base ** (c.target - solution.linear(c)[:, 0])})["ratio"]
    )

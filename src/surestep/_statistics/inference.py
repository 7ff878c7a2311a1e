"""Which terms a fit identifies, and their standard errors; or why it has none."""

from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import LinAlgError

from surestep._core import Floats, Mask, counted, listed, quoted
from surestep._encoding.dataset import EncodedRows
from surestep._io.model_file import INTERCEPT, StandardErrors, TableModel
from surestep._losses.protocol import on_residuals
from surestep._statistics import cautions
from surestep._statistics.basis import Basis
from surestep._statistics.bootstrap import bootstrap
from surestep._statistics.density import TiedError
from surestep._statistics.estimation import Estimator, linear_predictions
from surestep._statistics.sandwich import sandwich
from surestep._statistics.settings import Settings

MOST_TERMS = 5_000


@dataclass
class Inference:
    not_identified: list[str] | None = None
    errors: StandardErrors | None = None
    why_no_errors: str | None = None
    warnings: list[str] = field(default_factory=list)


def infer(
    model: TableModel,
    estimator: Estimator,
    rows: EncodedRows,
    settings: Settings,
    cluster: str | None,
) -> Inference:
    result, terms, basis = Inference(), model.terms, None
    # A penalty settles every term. But the default one must not hide a fault in a table's design.
    relies_on_penalty = settings.alpha or not model.columns or len(terms) >= rows.count()
    if len(terms) <= MOST_TERMS and not (estimator.alpha and relies_on_penalty):
        basis = Basis.of(rows.matrix, model.has_intercept, rows.ranks)
        names = np.array([INTERCEPT, *terms], object)
        is_lost = ~basis.identified & np.r_[model.has_intercept, np.ones(len(terms), bool)]
        result.not_identified = names[is_lost].tolist()
    if result.not_identified:
        result.warnings.append(
            f"{counted(len(result.not_identified), 'term is', 'terms are')} not identified, since "
            f"other terms can stand in for each: {listed(_by_interest(model, is_lost), most=5)}."
        )
    result.why_no_errors = _obstacle(model, estimator, rows, settings, basis)
    if result.why_no_errors or basis is None:
        return result

    predictions = linear_predictions(model.estimates, rows)
    try:
        if settings.bootstrap:
            values = bootstrap(estimator, rows, settings.bootstrap, settings.seed)
        else:
            values = sandwich(model.losses, predictions, rows, basis)
    except (TiedError, LinAlgError):
        result.why_no_errors = (
            "too many rows lie on the fit, or too few near it, to tell how the loss curves; "
            "try --bootstrap 200"
        )
        return result
    values = rows.ranks.gather(np.where(basis.identified, values, np.nan))[0]
    if model.reference_class:
        values[0] = np.nan

    method = f"bootstrap of {settings.bootstrap:,} resamples" if settings.bootstrap else "sandwich"
    freedom = rows.count() - basis.rank if on_residuals(model.losses[0]) else None
    if cluster and rows.clusters is not None:
        count = rows.members(rows.row_weights).shape[0]
        method, freedom = f"{method}, in {count:,} clusters of {quoted(cluster)}", max(count - 1, 1)
        result.warnings += cautions.few_clusters(count)
    result.warnings += _cautions(model, estimator, rows, predictions, basis)
    known = [[each if np.isfinite(each) else None for each in fit] for fit in values.tolist()]
    result.errors = StandardErrors(method=method, degrees_of_freedom=freedom, values=known)
    return result


def _by_interest(model: TableModel, chosen: Mask) -> list[str]:
    """The chosen of the intercept and the terms, with those of large factors last."""
    sizes = [span.width for span in model.spans for _ in range(span.width)]
    names, order = [INTERCEPT, *model.terms], np.argsort([1.5, *sizes], kind="stable")
    return [names[j] for j in order if chosen[j]]


def _obstacle(
    model: TableModel,
    estimator: Estimator,
    rows: EncodedRows,
    settings: Settings,
    basis: Basis | None,
) -> str | None:
    loss = model.losses[0]
    together = len(model.fits) - 1 if model.reference_class else 1
    obstacles = {
        "a penalty shrinks the estimates, so intervals around them would not hold their level; "
        "--alpha 0 removes it": estimator.alpha > 0,
        "--positive holds estimates at a bound, where they are not normal": estimator.positive,
        "this --solver stops short of the optimum": estimator.solver != "auto",
        "the fit has no optimum": estimator.status_ == "separated",
        f"the limit is {MOST_TERMS:,} terms": basis is None or together * basis.rank > MOST_TERMS,
        "there are no more rows than terms": basis is not None
        and not 0 < together * basis.rank < rows.count(),
        "the hinge loss has no curvature; pass --bootstrap 200": loss.classifies
        and loss.has_kinks
        and not settings.bootstrap,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def _cautions(
    model: TableModel, estimator: Estimator, rows: EncodedRows, predictions: Floats, basis: Basis
) -> list[str]:
    loss = model.losses[0]
    found = cautions.thin_terms(rows, model, basis.identified[1:])
    if loss.resists_outliers:
        for name, fit in zip(model.fits, predictions.T, strict=True):
            found += cautions.ties(rows.target - fit, basis.rank, name, rows.ranks)
    elif not loss.classifies:
        scores = rows.row_weights * loss.slope(predictions[:, 0], rows.target)
        found += cautions.heavy_tail(scores, rows.ranks)
    if estimator.status_ == "converged":
        found += cautions.loose_optimum(float(np.max(estimator.gap_)), rows.count())
    return found

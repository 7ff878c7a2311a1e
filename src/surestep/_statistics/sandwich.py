"""Standard errors that hold whatever the rows' variances: H^-1 (sum of scores' squares) H^-1."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from surestep._core import Floats
from surestep._encoding.dataset import EncodedRows
from surestep._losses.multinomial import Multinomial
from surestep._losses.protocol import Loss, on_residuals
from surestep._losses.quadratic import PiecewiseQuadratic
from surestep._statistics.basis import Basis
from surestep._statistics.density import mean_curvatures


def sandwich(losses: list[Loss], predictions: Floats, rows: EncodedRows, basis: Basis) -> Floats:
    """A row for each fit: the intercept's standard error, then each term's."""
    if isinstance(joint := losses[0], Multinomial):
        others = _joint_errors(joint, predictions, rows, basis)
        return np.r_[np.full_like(others[:1], np.nan), others]
    fits = zip(losses, predictions.T, targets_of(losses, rows.target), strict=True)
    return np.array([_errors(*fit, rows, basis) for fit in fits])


def targets_of(losses: list[Loss], target: Floats) -> list[Floats]:
    """What each fit was given: the numbers, or -1 and 1 for one class against the rest."""
    if not losses[0].classifies:
        return [target] * len(losses)
    return [np.where(target == k + (len(losses) == 1), 1.0, -1.0) for k in range(len(losses))]


def _errors(
    loss: Loss, predicted: Floats, target: Floats, rows: EncodedRows, basis: Basis
) -> Floats:
    slopes, count = loss.slope(predicted, target), rows.count()
    correction = count / (count - basis.rank) if on_residuals(loss) else 1.0
    if isinstance(loss, PiecewiseQuadratic) and loss.has_kinks:
        curvatures = mean_curvatures(loss, target - predicted, basis)
        if not (loss.softness or loss.dead_zone) and rows.clusters is None:
            # A quantile's slope has a known variance, in every row.
            slopes, correction = np.full(len(rows), np.sqrt(-loss.low * loss.high)), 1.0
    else:
        curvatures = loss.curvature(predicted, target)
    return _solve(slopes[:, None], lambda *_: curvatures, correction, rows, basis)[0]


def _joint_errors(
    loss: Multinomial, predictions: Floats, rows: EncodedRows, basis: Basis
) -> Floats:
    """Those of each class's difference from the first."""
    indicators = np.eye(predictions.shape[1])[rows.target.astype(int)]
    slopes, chances = loss.slope(predictions, indicators)[:, 1:], loss.chances(predictions)[:, 1:]
    return _solve(slopes, lambda j, k: chances[:, j] * ((j == k) - chances[:, k]), 1.0, rows, basis)


def _solve(
    slopes: Floats,
    curvatures: Callable[[int, int], Floats],
    correction: float,
    rows: EncodedRows,
    basis: Basis,
) -> Floats:
    """`slopes` has a column for each of a row's predictions, and `curvatures` takes two of them."""
    weights, outputs, count = rows.row_weights, range(slopes.shape[1]), rows.count()
    scores = (slopes * weights[:, None]).T

    def gram(row_weights: Callable[[int, int], Floats]) -> Floats:
        upper = {(j, k): basis.gram(row_weights(j, k)) for j in outputs for k in outputs[j:]}
        return np.block([[upper[min(j, k), max(j, k)] for k in outputs] for j in outputs])

    hessian = linalg.cho_factor(gram(lambda j, k: weights * curvatures(j, k)))
    to_terms = sparse.block_diag([basis.to_terms] * len(outputs), "csr")
    influences = to_terms @ linalg.cho_solve(hessian, np.eye(to_terms.shape[1]))
    if rows.clusters is None:
        meat = gram(lambda j, k: scores[j] * scores[k])
    else:
        sums = sparse.hstack([basis.group_sums(rows.members(each)) for each in scores], "csr")
        meat, clusters = (sums.T @ sums).toarray(), sums.shape[0]
        correction = clusters / max(clusters - 1, 1) * (count - 1) / (count - len(meat))
    variances = correction * np.einsum("ij,ij->i", influences @ meat, influences)
    return np.sqrt(np.maximum(variances, 0.0)).reshape(len(outputs), -1)

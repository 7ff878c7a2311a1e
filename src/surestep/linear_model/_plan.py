"""What every solver is asked, on the columns as given, and the model that it returns."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from surestep._core import Array, Value
from surestep._losses.multinomial import Multinomial
from surestep._losses.protocol import Loss, on_residuals
from surestep._passes import Matrix, Rows
from surestep._rules.polyak import Averaging, Safeguard
from surestep.linear_model._penalty import Penalty


class Predictor(NamedTuple):
    """A linear predictor. Classes that are fitted together have a last axis in both parts."""

    coefficients: Array
    intercept: Value

    def predict(self, matrix: Matrix) -> Array:
        return matrix @ self.coefficients + self.intercept


class Objective(NamedTuple):
    """A loss and a penalty."""

    loss: Loss
    l1: float
    l2: float
    lower: Array
    upper: Array

    def times(self, alpha: float) -> "Objective":
        """Return the objective with a multiple of the penalty."""
        return self._replace(l1=alpha * self.l1, l2=alpha * self.l2)

    def scaled_penalty(self, factor: Array) -> Penalty:
        """Return the penalty for columns times the factors, with a free intercept appended."""
        return Penalty(
            np.append(self.l1 * factor, 0.0),
            np.append(self.l2 * factor**2, 0.0),
            np.append(self.lower / factor, -np.inf),
            np.append(self.upper / factor, np.inf),
        )


class PaperSettings(NamedTuple):
    """The paper's M, lambda and batch size. SPS_safe is lambda = 0."""

    safeguard: Safeguard = 1.0
    averaging: Averaging = 9.0
    batch_size: int = 32

    def for_solver(self, solver: str) -> "PaperSettings | None":
        return {"sps_safe": self._replace(averaging=0.0), "ima_sps_safe": self}.get(solver)


class Plan(NamedTuple):
    """Independent fits to one table: one for each quantile, or class against the rest, or just one.

    A row's offset may have a column for each output. Without a `seed`, rows are visited in order.
    """

    objectives: Sequence[Objective]
    n_classes: int
    fit_intercept: bool
    tol: float
    max_iter: int
    paper: PaperSettings | None = None
    seed: int | None = 0
    callback: Callable[..., object] | None = None

    @property
    def loss(self) -> Loss:
        """The first fit's. The others differ from it only in their quantile."""
        return self.objectives[0].loss

    @property
    def is_joint(self) -> bool:
        return isinstance(self.loss, Multinomial)

    @property
    def joint_outputs(self) -> int:
        """How many predictions one fit makes for a row."""
        return self.n_classes if self.is_joint else 1

    def targets(self, rows: Rows, fit: int) -> tuple[Array, Array]:
        """Return one fit's targets as its loss takes them, and what its predictions start from."""
        targets, offset = rows.target, np.zeros(rows.size) if rows.offset is None else rows.offset
        offset = offset if offset.ndim == 2 else offset[:, None]
        if self.is_joint:
            targets = np.eye(self.n_classes)[targets.astype(np.intp)]
            return targets, np.broadcast_to(offset, targets.shape)
        if self.n_classes:
            targets = np.where(targets == (1 if self.n_classes == 2 else fit), 1.0, -1.0)
        baseline = np.ascontiguousarray(offset[:, fit % offset.shape[1]])
        if on_residuals(self.loss) and rows.offset is not None:
            return targets - baseline, np.zeros(rows.size)
        return np.ascontiguousarray(targets, float), baseline

    def generator(self, fit: int, rows_seen: int = 0) -> np.random.Generator | None:
        return None if self.seed is None else np.random.default_rng([self.seed, fit, rows_seen])

    def stacked(self, models: Sequence[Predictor]) -> Array:
        """Return a row for each output: its intercept, and then its coefficients."""
        return np.vstack([np.vstack([b, w.reshape(len(w), -1)]).T for w, b in models])

    def unstacked(self, estimates: Array) -> list[Predictor]:
        intercepts, coefficients = estimates[:, 0] * self.fit_intercept, estimates[:, 1:].copy()
        if self.is_joint:
            return [Predictor(coefficients.T, intercepts)]
        return list(map(Predictor, coefficients, intercepts.tolist()))

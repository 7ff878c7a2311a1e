"""A fitted model as plain data. Its fields are the model file's, which docs/model-file.md lists."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from surestep._core import Message, check_choice
from surestep._formulas import Design
from surestep._losses import DEFAULTS, LOSSES, check_parameters
from surestep._statistics import Calibration, Estimate, Inference, Scores
from surestep._tables import Habits
from surestep.linear_model._absorbed import Connections
from surestep.linear_model._task import Solution, Task


@dataclass(frozen=True)
class Holdout:
    rows: int
    scores: list[Scores]


@dataclass(frozen=True)
class Report:
    """How the fit went, and how far it can be trusted."""

    rows: int
    alpha: float
    l1_ratio: float
    status: str
    objectives: list[float]
    gaps: list[float | None]
    scores: list[Scores]
    holdout: Holdout | None
    warnings: list[Message]
    why_penalty: Message | None = None
    """For one whose strength the user did not give."""


@dataclass(frozen=True, kw_only=True)
class TableModel:
    """A field with a default is written only where it differs."""

    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    loss: str
    quantiles: list[float] | None = None
    epsilon: float | None = None
    power: float | None = None
    theta: float | None = None
    design: Design
    habits: Habits
    has_intercept: bool = True
    intercepts: list[float]
    coefficients: list[list[float]]
    """A row for each of `fits`, and a column for each of the design's terms."""
    effects: list[list[list[float | None]]] = field(default_factory=list)
    """For each absorbed factor and fit, each level's effect; None if no row of it was fitted."""
    connections: Connections = field(default_factory=Connections)
    smearing: float | None = None
    """After a fit of a mean to a logarithm, what to add before undoing it, to get a mean."""
    report: Report | None = None
    inference: Inference = field(default_factory=Inference)
    calibrations: tuple[Calibration, ...] = ()

    def __post_init__(self) -> None:
        check_choice("'loss'", self.loss, LOSSES)
        loss, classes, quantiles = LOSSES[self.loss], self.design.classes, self.quantiles or []
        fits, terms, report = len(self.fits), len(self.design.terms), self.report
        given = vars(self) | {"quantile": self.quantiles or None}
        check_parameters(self.loss, {k: given[k] for k in DEFAULTS if given[k] is not None}, repr)
        checks = {
            f"'classes' does not go with the loss {self.loss}": bool(classes) == loss.classifies
            or self.loss == "log_loss",
            f"'quantiles' does not go with the loss {self.loss}": bool(quantiles)
            == (self.loss == "quantile"),
            f"'coefficients' should be {fits} by {terms}, with {fits} 'intercepts'": (
                [*map(len, self.coefficients)] == [terms] * len(self.intercepts) == [terms] * fits
            ),
            "'effects' should have one for each fit and level": (
                [[*map(len, each)] for each in self.effects] == [[n] * fits for n in self.n_levels]
            ),
            "'connections' should be about the absorbed levels": self.connections.matches(
                self.n_levels
            ),
            "'calibrations' names a quantile that was not fitted": all(
                {each.lower, each.upper} <= {*quantiles} for each in self.calibrations
            ),
            f"'report' should be about {fits} fits": not report
            or len(report.objectives) == len(report.gaps) == fits,
        }
        if fault := next((fault for fault, holds in checks.items() if not holds), None):
            raise ValueError(fault)
        self.inference.check(fits, terms, self.n_levels)

    @property
    def fits(self) -> list[str]:
        return fit_names(self.design, self.quantiles)

    @property
    def n_levels(self) -> list[int]:
        return [len(factor.levels) for factor in self.design.absorbed]

    @property
    def shows_intercept(self) -> bool:
        """Beside absorbed factors it is only their mean."""
        return self.has_intercept and not self.design.absorbed

    @property
    def reference_class(self) -> str | None:
        """The class whose coefficients are held at 0, so that the others' mean something."""
        task, estimates, *_ = self.solution
        return self.fits[0] if task.is_joint and not estimates[0].any() else None

    @property
    def why_no_covariance(self) -> str | None:
        if why := self.inference.why_no_errors:
            return Message("the model has no covariance, because ", why)
        too_old = "this model's file is too old to have a covariance; fit it again"
        return None if self.inference.covariance else too_old

    @cached_property
    def solution(self) -> Solution:
        """As the solver gave it, as far as predictions and scores need it."""
        task = Task(
            self.loss,
            len(self.design.terms),
            self.quantiles or (),
            len(self.design.classes or ()),
            self.n_levels,
            self.has_intercept,
            self.epsilon,
            self.power,
            self.theta,
        )
        estimates = np.column_stack([self.intercepts, np.array(self.coefficients)])
        effects = [np.array(each, float).T for each in self.effects]
        return Solution(task, estimates, effects=effects)

    @cached_property
    def estimate(self) -> Estimate:
        """All fits' intercepts and coefficients end to end, with their covariance."""
        return self.inference.estimate(self.solution.estimates, self.design.terms)


def fit_names(design: Design, quantiles: Sequence[float] | None) -> list[str]:
    """A name for each row of coefficients. Two classes need one row, for the second class."""
    if classes := list(design.classes or ()):
        return classes[1:] if len(classes) == 2 else classes
    return [f"quantile {each}" for each in quantiles or ()] or [design.target_name]

"""A table's fitted model, and the versioned JSON that docs/model-file.md describes."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, Field, StrictBool, StrictInt, ValidationError, model_validator

from surestep._columns.dialect import Habits
from surestep._core import Floats, InputError, check_choice
from surestep._encoding.features import Category, Indices, Number, Span
from surestep._encoding.formula.feature import Feature, Formula, Input
from surestep._core.files import open_input, write_atomically
from surestep._losses import LOSSES, make_loss
from surestep._losses.protocol import Loss

FORMAT = "surestep-model"
VERSION = 2
INTERCEPT = "Intercept"

Document = dict[str, Any]


def _from_version_1(document: Document) -> Document:
    """Version 1 took `1.100` for a decimal unless it had been fitted to decimal commas."""
    return document | {"decimal_point": document.get("decimal_comma") is False}


_UPGRADES = {1: _from_version_1}
"""For each old version, what turns its document into one of the next."""


Scores = dict[str, Number | None]


class Holdout(BaseModel, frozen=True):
    rows: StrictInt
    scores: list[Scores]


class StandardErrors(BaseModel, frozen=True):
    method: str
    degrees_of_freedom: Annotated[StrictInt, Field(ge=1)] | None
    """Of Student's t, or None for the normal distribution."""
    values: list[list[Annotated[Number, Field(ge=0)] | None]]
    """A row for each fit: the intercept's, then each term's."""


class Report(BaseModel, frozen=True):
    """How the fit went, and how far it can be trusted."""

    rows: StrictInt
    alpha: Number
    l1_ratio: Number
    status: str
    objectives: list[Number]
    gaps: list[Number | None]
    scores: list[Scores]
    holdout: Holdout | None
    deviations: list[Number]
    """Each term's standard deviation, which makes coefficients comparable."""
    not_identified: list[str] | None
    """None if that was not checked."""
    standard_errors: StandardErrors | None
    why_no_errors: str | None
    warnings: list[str]


class Calibration(BaseModel, frozen=True):
    """How far to move the band between two quantiles, so that it holds a share of new rows."""

    lower: Number
    upper: Number
    padding: Number
    margins: Annotated[list[tuple[Number, Number]], Field(min_length=1)]
    """Down and up, in units of the band's width plus `padding`. The kth of m is for k / (m + 1)."""


class TableModel(BaseModel, frozen=True):
    """The coefficients, and all that it takes to encode new rows as the old ones were.

    A field with a default is written only where it differs, and older files need not have it.
    """

    target: str | None
    loss: str
    quantiles: Annotated[list[Annotated[Number, Field(gt=0, lt=1)]], Field(min_length=1)] | None
    classes: Annotated[list[str], Field(min_length=2)] | None
    missing: list[str]
    """The user's own markers of a missing value."""
    decimal_comma: StrictBool
    """Whether the file that was fitted had decimal commas."""
    decimal_point: StrictBool = False
    """Whether it showed decimal points. A file of whole numbers shows neither mark."""
    names: list[str] = []
    """Its columns in order, if it had no header."""
    epsilon: Annotated[Number, Field(ge=0)] | None = None
    power: Annotated[Number, Field(ge=1, le=2)] | None = None
    has_intercept: StrictBool = True
    offset: Formula | None = None
    features: Annotated[list[Feature], Field(min_length=1)]
    intercepts: list[Number]
    coefficients: list[list[Number]]
    """A row for each of `fits`, and a column for each of `terms`."""
    report: Report | None = None
    calibrations: list[Calibration] = []

    @property
    def habits(self) -> Habits:
        return Habits(self.missing, self.decimal_comma, self.decimal_point, self.names, self.target)

    @property
    def terms(self) -> list[str]:
        return [term for feature in self.features for term in feature.terms]

    @property
    def spans(self) -> list[Span]:
        return [span for feature in self.features for span in feature.spans]

    @property
    def estimates(self) -> Floats:
        """A row for each fit: its intercept, then its coefficients."""
        return np.column_stack([self.intercepts, np.array(self.coefficients)])

    @property
    def reference_class(self) -> str | None:
        """The class whose coefficients are held at 0, so that the others' mean something."""
        is_joint = self.loss == "multinomial" and len(self.fits) > 1
        return self.fits[0] if is_joint and not self.estimates[0].any() else None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(each.name for each in self.inputs))

    @property
    def inputs(self) -> list[Input]:
        """How each of the columns is read."""
        features = (each for each in (*self.features, self.offset) if each is not None)
        groups = (each.inputs if isinstance(each, Formula) else [each] for each in features)
        return [each for group in groups for each in group if not isinstance(each, Indices)]

    @property
    def formula(self) -> Formula | None:
        return next((each for each in self.features if isinstance(each, Formula)), None)

    @property
    def baselines(self) -> dict[str, str]:
        if self.formula:
            return self.formula.baselines
        return {each.name: each.baseline for each in self.features if isinstance(each, Category)}

    @property
    def losses(self) -> list[Loss]:
        """One for each of `fits`."""
        if self.quantiles:
            return [make_loss(self.loss, quantile=quantile) for quantile in self.quantiles]
        loss = LOSSES[
            "log_loss" if self.loss == "multinomial" and len(self.fits) == 1 else self.loss
        ]
        parameter = getattr(self, loss.parameter) if loss.parameter else None
        return [loss if parameter is None else loss.of(parameter)] * len(self.fits)

    @property
    def fits(self) -> list[str]:
        """A name for each row of coefficients. Two classes need one row, for the second class."""
        if self.classes:
            return self.classes[1:] if len(self.classes) == 2 else self.classes
        if self.quantiles:
            return [f"quantile {quantile}" for quantile in self.quantiles]
        return [self.target or "label"]

    @model_validator(mode="after")
    def _check_parts_agree(self) -> Self:
        check_choice("'loss'", self.loss, LOSSES)
        wanted = {"classes": LOSSES[self.loss].classifies, "quantiles": self.loss == "quantile"}
        for key, is_wanted in wanted.items():
            if (getattr(self, key) is not None) != is_wanted:
                raise ValueError(f"{key!r} does not go with the loss {self.loss}")
        fits, terms = len(self.fits), len(self.terms)
        if list(map(len, self.coefficients)) != [terms] * fits or len(self.intercepts) != fits:
            raise ValueError(
                f"'coefficients' should be {fits} by {terms}, with {fits} 'intercepts'"
            )
        if self.offset and len(self.offset.terms) != 1:
            raise ValueError("'offset' should have one term")
        if any({each.lower, each.upper} - {*(self.quantiles or ())} for each in self.calibrations):
            raise ValueError("'calibrations' names a quantile that was not fitted")
        if report := self.report:
            errors = report.standard_errors
            agree = (
                len(report.objectives) == len(report.gaps) == fits,
                len(report.deviations) == terms,
                not errors or list(map(len, errors.values)) == [terms + 1] * fits,
            )
            if not all(agree):
                raise ValueError(f"'report' should be about {fits} by {terms} coefficients")
        return self


def as_json(model: TableModel) -> str:
    document = {"format": FORMAT, "version": VERSION, **model.model_dump(exclude_defaults=True)}
    # Python prints the shortest decimal that reads back as the same float, so nothing is lost.
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)


def save_model(model: TableModel, path: Path) -> None:
    write_atomically(path, f"{as_json(model)}\n".encode(errors="backslashreplace"))


def load_model(path: Path) -> TableModel:
    with open_input(path) as stream:
        is_object = stream.peek().removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
        try:
            document = json.load(stream) if is_object else {}
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is cut short or damaged: {error}") from error
    return from_document(document, path)


def from_document(document: Document, path: Path | str) -> TableModel:
    if document.get("format") != FORMAT:
        raise InputError(f"{path} is not a surestep model file")
    if type(version := document.get("version")) is not int or version < 1:
        raise InputError(f"{path} is damaged: 'version' is missing or not valid")
    if version > VERSION:
        raise InputError(
            f"{path} has format version {version}, and this surestep reads up to {VERSION}; "
            "upgrade surestep"
        )
    for old in range(version, VERSION):
        document = _UPGRADES[old](document)
    try:
        return TableModel.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        place = f" at {'.'.join(map(str, fault['loc']))}" if fault["loc"] else ""
        reason = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{path} is damaged{place}: {reason}") from error
    except InputError as error:
        raise InputError(f"{path} is damaged: {error}") from error

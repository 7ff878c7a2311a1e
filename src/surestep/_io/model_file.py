"""A table's fitted model, and the versioned JSON that docs/model-file.md describes."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, StrictBool, ValidationError, model_validator

from surestep._columns.dialect import Habits
from surestep._core import InputError, check_choice
from surestep._encoding.features import Feature, Indices, Number
from surestep._io.files import open_input, write_atomically
from surestep._losses import LOSSES

FORMAT = "surestep-model"
VERSION = 2

Document = dict[str, Any]


def _from_version_1(document: Document) -> Document:
    """Version 1 took `1.100` for a decimal unless it had been fitted to decimal commas."""
    return document | {"decimal_point": document.get("decimal_comma") is False}


_UPGRADES = {1: _from_version_1}
"""For each old version, what turns its document into one of the next."""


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
    features: Annotated[list[Feature], Field(min_length=1)]
    intercepts: list[Number]
    coefficients: list[list[Number]]
    """A row for each of `fits`, and a column for each of `terms`."""

    @property
    def habits(self) -> Habits:
        return Habits(self.missing, self.decimal_comma, self.decimal_point, self.names, self.target)

    @property
    def terms(self) -> list[str]:
        return [term for feature in self.features for term in feature.terms]

    @property
    def columns(self) -> list[str]:
        return [feature.name for feature in self.features if not isinstance(feature, Indices)]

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
        return self


def save_model(model: TableModel, path: Path) -> None:
    document = {"format": FORMAT, "version": VERSION, **model.model_dump(exclude_defaults=True)}
    # Python prints the shortest decimal that reads back as the same float, so nothing is lost.
    text = json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False)
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))


def load_model(path: Path) -> TableModel:
    with open_input(path) as stream:
        is_object = stream.peek().removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
        try:
            document = json.load(stream) if is_object else {}
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is cut short or damaged: {error}") from error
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

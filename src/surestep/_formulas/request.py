"""What the user asks for, before any table is read."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from surestep._core import InputError, Message, Option
from surestep._formulas.expressions import parse, spelled
from surestep._formulas.terms import right_side, sides
from surestep._tables import Role, Use


class Roles(NamedTuple):
    """The columns that are neither target nor term. The last three may be expressions."""

    weights: str | None = None
    frequency: str | None = None
    offset: str | None = None
    exposure: str | None = None
    clusters: Sequence[str] = ()


class Selection(NamedTuple):
    """The options of `--target`, which write a formula. No `features` means all that are of use."""

    target: str | None = None
    features: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    complete_cases: bool = False


class Request(NamedTuple):
    model: str | Selection
    roles: Roles = Roles()

    @property
    def sought(self) -> list[str]:
        """The names that help to find a file's header, the target's first."""
        if isinstance(self.model, Selection):
            return [self.model.target] if self.model.target else []
        names = [left := sides(self.model)[0]]
        with suppress(InputError):  # It may be a column's name, and no expression.
            names += [use.name for use in parse(left).uses]
        side = right_side(self.model)
        names += [u.name for each in (*side.factors, *side.absorbed.values()) for u in each.uses]
        return list(dict.fromkeys(names))

    def remedy(self, name: str, role: Role) -> Message:
        """How this user would ask for a column as numbers, or as labels."""
        if isinstance(self.model, Selection):
            return Message(Option("categorical" if role == "labels" else "numeric", name))
        return Message(spelled(Use(name, role)))

"""Dates count days and durations hours, so a formula must not take one for the other."""

import ast
from collections.abc import Mapping
from typing import Literal, get_args

from surestep._core import quoted
from surestep._formulas.expressions import Expression, column_name, function_name
from surestep._tables import Field, Use

Unit = Literal["date", "days", "hours", "other", "constant"]
_UNITS: dict[str, Unit] = {"date": "date", "duration": "hours"}
_KEEP_UNITS = ("I", "abs", "floor", "ceil", "minimum", "maximum")


def check_times(expression: Expression, fields: Mapping[Use, Field]) -> None:
    """Refuse sums and comparisons of unlike times, and a date whose time zone is left open."""
    own = {use.name: fields[use] for use in expression.uses if fields[use].kind in _UNITS}
    zoned = [name for name, field in own.items() if field.is_zoned]

    def alike(*nodes: ast.expr) -> list[Unit]:
        units = list(map(unit_of, nodes))
        if "hours" in units and {"date", "days"}.intersection(units):
            raise expression.error("a date counts days and a duration hours; divide that by 24")
        return units

    def unit_of(node: ast.expr) -> Unit:
        if (name := column_name(node)) is not None:
            return _UNITS[own[name].kind] if name in own else "other"
        match node:
            case ast.Constant(str() as text):
                if zoned and not any(sign in text[10:] for sign in "+-Z"):
                    advice = "give the date's offset, as in '2020-01-31T00:00+01:00'"
                    raise expression.error(f"{quoted(zoned[0])} has a time zone, so {advice}")
                return "date"
            case ast.Constant():
                return "constant"
            case ast.Compare(left, _, [ast.Constant(str())]) if column_name(left) not in (
                None,
                *own,
            ):
                pass  # A label.
            case ast.Compare(left, _, others):
                if {"date", "constant"} <= {*alike(left, *others)}:
                    raise expression.error("write a date in quotes, as in '2020-01-31'")
            case ast.BinOp(left, ast.Add() | ast.Sub(), right):
                units = alike(left, right)
                return "days" if units == ["date", "date"] else _foremost(units)
            case ast.BinOp(left, _, right):
                units = [unit_of(left), unit_of(right)]
                # Whoever writes 24 has seen to the units.
                numbers = [each.value for each in (left, right) if isinstance(each, ast.Constant)]
                keeps_unit = "constant" in units and "date" not in units and 24 not in numbers
                return _foremost(units) if keeps_unit else "other"
            case ast.UnaryOp(_, operand):
                return unit_of(operand)
            case ast.Call(function, arguments) if function_name(function) in _KEEP_UNITS:
                return _foremost(alike(*arguments))
            case ast.Call(function, arguments) if function_name(function) != "interaction":
                unit_of(arguments[0])  # The others are options.
            case ast.BoolOp(_, parts) | ast.Call(_, parts):
                for part in parts:
                    unit_of(part)
        return "other"

    if own and not expression.column:
        unit_of(expression.node)


def _foremost(units: list[Unit]) -> Unit:
    return min(units, key=get_args(Unit).index)

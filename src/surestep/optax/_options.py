"""A transformation's options: their checks, and each leaf's own value."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from surestep._core import Value, check_choice, check_number
from surestep._core.checks import check_parameter
from surestep._rules.muon import DIRECTIONS
from surestep.optax._trees import Path, Tree, by_path, shown

# These may be trees, as PyTorch's groups have their own. The others set the one step of all leaves.
LEAF_OPTIONS = ("lr", "weight_decay", "prox", "maximize", "direction")


def check_options(**options: Any) -> None:
    for name, option in options.items():
        for value in by_path(option, keep_none=True).values() if name in LEAF_OPTIONS else [option]:
            # An array may be traced, as under `inject_hyperparams`.
            if not (isinstance(value, jax.Array) and value.ndim == 0):
                _check(name, value)


def _check(name: str, value: Any) -> None:
    if name == "direction":
        check_choice(name, value, DIRECTIONS)
    elif name == "prox" and not (value is None or callable(value)):
        raise ValueError(f"prox must be a function of an array and a step; got {value!r}.")
    elif name == "weight_decay" and isinstance(value, bool):
        raise ValueError("weight_decay takes numbers, not a mask: multiply the mask by the decay.")
    elif name == "lr" and not callable(value):
        check_number(name, value)
    else:
        check_parameter(name, value)


def highest_rate(lr: Tree) -> float:
    """Return about the highest value of any leaf or schedule, or NaN if it is unknown."""
    distinct = {id(each): each for each in jax.tree.leaves(lr)}.values()
    # `inject_hyperparams` passes an array, which may be one step of a warm-up.
    if any(isinstance(each, jax.Array) for each in distinct):
        return math.nan
    rates = [each for each in distinct if not callable(each)]
    with jax.ensure_compile_time_eval():
        for schedule in filter(callable, distinct):
            rates += [scheduled(schedule, jnp.array(2**power - 1)) for power in range(20)]
    traced = any(isinstance(rate, jax.core.Tracer) for rate in rates)
    return math.nan if traced else max(map(float, rates), default=0.0)


def scheduled(option: Any, k: jax.Array) -> Value:
    # In 64-bit mode, a 32-bit count would give 1 / k in single precision.
    return option(k.astype(int)) if callable(option) else option


def finder(name: str, option: Tree) -> Callable[[Path], Any]:
    """Return a function from a path to the option there. A value stands for everything below it."""
    given = by_path(option, keep_none=True)

    def at(path: Path) -> Any:
        for depth in range(len(path), -1, -1):
            if path[:depth] in given:
                return given[path[:depth]]
        raise ValueError(f"{name} is a tree, but has no value for the weights at {shown(path)}.")

    return at

"""Running the rules' updates over the leaves of a pytree."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from surestep._core import Value
from surestep._rules.updates import POINTS, Update, buffers_of, group_step, map_coefficients
from surestep.optax._precision import rounded_move, working_dtype
from surestep.optax._trees import Path

# With more rows, the loop is not vectorized.
_FOLD = 4
_LARGE = 2**14


@dataclass
class Leaf:
    """One array of weights during a step. Its `values` are g, x and the buffers, by name."""

    path: Path
    values: dict[str, Array]
    options: dict[str, Any]

    @property
    def lr(self) -> Value:
        return self.options["lr"]

    def step_and_decay(self, step: Value) -> tuple[Value, Value]:
        return group_step(step, self.lr, self.options["weight_decay"])

    def run(self, update: Update) -> list[Array]:
        """Apply the update, and return its sums."""
        names, dtype = ("g", "x", *buffers_of(update)), self.values["x"].dtype
        update = map_coefficients(lambda value: jnp.asarray(value, dtype), update)
        new, terms = update.apply(*(self.values[name] for name in names))
        self.values.update(zip(names[1:], new, strict=False))
        return _sums([term.astype(dtype) for term in terms])


def _sums(terms: list[Array]) -> list[Array]:
    """On a CPU, XLA stores each term whole before it sums it, unless one loop adds a few rows."""
    if len(terms) > 1 and jax.default_backend() == "cpu" and _folds(terms[0]):
        rows = [term.reshape(-1, _FOLD, *term.shape[1:]) for term in terms]
        zeros = [jnp.zeros((), term.dtype) for term in terms]
        terms = jax.lax.reduce(rows, zeros, lambda a, b: list(map(jnp.add, a, b)), [1])
    return [term.sum() for term in terms]


def _folds(term: Array) -> bool:
    split = any(jax.typeof(term).sharding.spec)
    return term.ndim > 1 and term.size >= _LARGE and len(term) % _FOLD == 0 and not split


def run(leaves: list[Leaf], update_of: Callable[[Leaf], Update]) -> list[Array]:
    """Apply to each leaf its update, and return the sums over all of them."""
    sums = [leaf.run(update_of(leaf)) for leaf in leaves]
    return [jnp.stack(parts).sum() for parts in zip(*sums, strict=True)]


def unpacked(stored: dict[str, Array]) -> dict[str, Array]:
    """Return a leaf's values, as the rules name them.

    Points are stored as offsets from x, so that weights which are loaded after `init` carry them
    along. In half precision, x is the weight as it is `shown` plus what rounding has dropped.
    """
    dtype = working_dtype(stored["param"])
    values = {name: jnp.asarray(value, dtype) for name, value in stored.items()}
    values["shown"] = values.pop("param")
    x = values["shown"] + values.pop("remainder", 0)
    return {name: x + v if name in POINTS else v for name, v in values.items()} | {"x": x}


def packed(values: dict[str, Array], old: dict[str, Array], ok: Array) -> dict[str, Array]:
    """Return the update and what to store: if not `ok`, zero and what was stored."""
    x, param = values["x"], jnp.asarray(old["param"])
    new = {name: v - x if name in POINTS else v for name, v in values.items()}
    update, new["remainder"] = rounded_move(param, x)
    # An infinite weight, as for a masked class, would get an update of inf - inf.
    ok = ok & jnp.isfinite(param)
    kept = {name: jnp.where(ok, new[name], old[name]) for name in old.keys() - {"param", "g"}}
    return kept | {"update": jnp.where(ok, update, 0)}

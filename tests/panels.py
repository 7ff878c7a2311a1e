"""Generated panels, and their factors written out as dummies for other solvers."""

import numpy as np
from scipy import sparse

from surestep._passes import Chunks, Rows, Run
from surestep.linear_model._task import Task

PARAMETERS = {"huber": {"epsilon": 0.7}, "tweedie": {"power": 1.4}}
PARAMETERS |= {"negative_binomial": {"theta": 2.0}, "quantile": {"quantiles": (0.2, 0.5, 0.9)}}


def panel(loss="squared_error", n_levels=(6, 15), size=400, n_terms=3, seed=0, plain=False):
    rng = np.random.default_rng(seed)
    absorbed = tuple(rng.permutation(np.arange(size) % count) for count in n_levels)
    effects = sum(rng.normal(size=n)[each] for n, each in zip(n_levels, absorbed, strict=True))
    effects = effects / 3 + np.zeros(size)
    matrix = rng.normal(size=(size, n_terms)) + effects[:, None]
    weights, offset = rng.integers(1, 5, size).astype(float), rng.normal(size=size) / 4
    linear = effects + matrix @ np.linspace(0.3, -0.2, n_terms) + offset
    if loss == "log_loss":
        target = rng.binomial(weights.astype(int), 1 / (1 + np.exp(-linear))) / weights
    elif loss == "gamma":
        target = rng.gamma(2, np.exp(linear))
    elif loss in ("poisson", "tweedie", "negative_binomial"):
        target = 1.0 * rng.poisson(rng.gamma(2, np.exp(linear)))
    else:
        target = linear + rng.standard_t(2, size)
    rows = Rows(matrix, target, np.arange(size), weights, None, offset, absorbed)
    task = Task(loss, n_terms, n_levels=n_levels, **PARAMETERS.get(loss, {}))
    return (rows._replace(weights=None, offset=None) if plain else rows), task


def chunked(rows, size=None, **run):
    """There is always an empty chunk too."""
    size = size or rows.size
    starts = [rows.size, *range(0, rows.size, size)]
    chunks = Chunks.of([rows.take(slice(k, k + size)) for k in starts], Run(threads=1, **run))
    return chunks.kept() if run else chunks


def dummies(rows):
    """A full-rank basis if the factors are connected."""
    parts = [each[:, None] == np.unique(each)[1:] for each in rows.absorbed]
    return np.column_stack([np.ones(rows.size), *parts])


def written_out(rows):
    matrix = rows.matrix.toarray() if sparse.issparse(rows.matrix) else rows.matrix
    return np.column_stack([matrix, dummies(rows)])

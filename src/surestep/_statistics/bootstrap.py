"""Standard errors from fits to random weights."""

from dataclasses import replace

import numpy as np
from sklearn.base import clone

from surestep._core import Floats
from surestep._encoding.dataset import EncodedRows
from surestep._statistics.estimation import Estimator, enough_tol, estimate


def bootstrap(estimator: Estimator, rows: EncodedRows, resamples: int, seed: int) -> Floats:
    """Rubin's Bayesian bootstrap, of rows or clusters. Unlike resampling, it loses no category."""
    start, count = rows.ranks.span(len(rows))
    units = np.arange(start, start + len(rows)) if rows.clusters is None else rows.clusters
    size = max(rows.ranks.gather(units.max(initial=0))) + 1  # Shards must not change the draws.
    rng, twin = np.random.default_rng(seed), clone(estimator).set_params(tol=enough_tol(count))
    draws = (rows.row_weights * rng.exponential(size=size)[units] for _ in range(resamples))
    return np.std([estimate(twin, replace(rows, weights=each)) for each in draws], axis=0, ddof=1)

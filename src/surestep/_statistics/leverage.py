"""The covariance of the scores, which a fit has shrunk by their leverage, and how noisy it is.

Rows get HC2 and clusters CR2 (Bell and McCaffrey, 2002). A term's *noise* is one over its degrees
of freedom, by Satterthwaite's rule, or NaN if the rows that settle it are fitted exactly.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from surestep._core import Array, Floats, Mask
from surestep._core.types import Errors
from surestep._passes import Matrix, Rows, draws
from surestep._passes.blocks import gram, scaled, squared
from surestep._statistics.curvature import Fit
from surestep._statistics.spanning import Spanning, with_dummies
from surestep._statistics.sums import frequencies, side_by_side, tally

# The power of 1 - leverage that a squared score is divided by.
_POWERS = {None: 1, "classical": 0, "HC1": 0, "HC3": 2}
_EXACT_FIT, _MOST_FITTED_EXACTLY = 1e-7, 0.1
# A row or a cluster with less leverage than this has no share of a term's variance worth knowing.
_LIGHT_ROW, _LIGHT_CLUSTER, _FEW_CLUSTERS = 1e-4, 0.02, 200
# A quantile's slopes have a known variance, but a few rows still tell little of their density.
_NOISE_LEFT_IF_KNOWN = 0.5
_CELLS_OF_CLUSTERS, _CELLS_OF_SHARES = 10_000_000, 1 << 19


class Meat(NamedTuple):
    """The middle of the sandwich, for all fits together."""

    covariance: Floats
    noise: Floats
    """A row for each fit, and a column for each term."""
    concentration: Floats
    """One over the effective number of rows behind each, or 0 if that does not matter."""
    clusters: tuple[int, ...] = ()
    """How many there are, for each way."""
    ways: tuple[Floats, ...] = ()
    """Each way's own covariance, if there are two."""


def _corrections(leverages: Floats, errors: Errors | None) -> Floats:
    left = 1 - leverages
    return np.where(left > _EXACT_FIT, left, np.inf) ** -float(_POWERS[errors])


def of_rows(fits: Sequence[Fit], errors: Errors | None, known: Floats | None, flat: bool) -> Meat:
    """`known` is the slopes' covariance, if that is the same in every row.

    With `flat`, the caller allows for absorbed factors, and their leverages are left out.
    """
    space = fits[0].space
    plain = None if known is None else np.kron(known, space.gram * space.total / space.count)
    if plain is not None and all(
        fit.kinks and fit.kinks.most_leverage < min(fit.kinks.tail, _LIGHT_CLUSTER) for fit in fits
    ):
        return Meat(plain, *np.zeros((2, len(fits), len(space.places))))
    shares = [_Shares(fit) for fit in fits if errors is None]

    def summary(block: Rows) -> tuple[Any, tuple[Any, ...]]:
        counts, scores, sums = frequencies(block), [], []
        for k, fit in enumerate(fits):
            columns = fit.space.columns(block) if known is None else None
            own = fit.leverages(block, columns) / counts if _POWERS[errors] else np.zeros(1)
            leverages = own if flat else own + fit.space.factor_leverages(block) / counts
            if shares:
                sums.append(shares[k].sums(block, columns, own, leverages > 1 - _EXACT_FIT))
            if columns is not None:
                factors = np.sqrt(_corrections(leverages, errors) / counts) * block.row_weights
                scores.append(scaled(columns, factors * fit.slopes(block)))
        return gram(side_by_side(scores)) if scores else None, tuple(sums)

    covariance, sums = space.summarize(summary)
    if not shares:
        return Meat(covariance if plain is None else plain, *np.zeros((2, len(fits), 1)))
    exact, squares = np.array([each[0] for each in sums]).transpose(1, 0, 2)
    totals = np.array([own.totals(each[1]) for own, each in zip(shares, sums, strict=True)])
    concentration = np.maximum(squares / totals**2, 1 / space.count)
    noise = _noise_of(concentration) * (1 if known is None else _NOISE_LEFT_IF_KNOWN)
    noise[exact > _MOST_FITTED_EXACTLY * totals] = np.nan
    return Meat(covariance if plain is None else plain, noise, concentration)


def _noise_of(concentration: Floats) -> Floats:
    """The degrees of freedom are one less than the effective rows or clusters (Kranz, 2024)."""
    return concentration / np.maximum(1 - concentration, concentration)


class _Shares:
    """Each row's share in the variance of each term. Only the heavy ones are worth finding."""

    def __init__(self, fit: Fit) -> None:
        def summary(block: Rows) -> Floats:
            counts, squares = frequencies(block), fit.slopes(block) ** 2
            logarithms = np.log(block.row_weights / counts)
            return np.array([counts @ logarithms, counts @ squares, block.row_weights @ squares])

        self._fit, self._is_sampled = fit, bool(fit.space.is_weighted)
        """Whether the slopes more likely have one variance than the inverse of their weights."""
        if self._is_sampled and not fit.kinks:
            logarithms, plain, weighted = fit.space.summarize(summary)
            self._is_sampled = bool(weighted > plain * np.exp(logarithms / fit.space.count))
        is_wide = fit.split_whitener.lone is not None
        self._reach = (csr_matrix(fit.whitener) if is_wide else fit.whitener) @ fit.directions
        self._own = (np.count_nonzero(fit.directions, axis=1) == 1) @ fit.directions**2
        """How much of each term's direction is a whitened column that is its alone."""

    def sums(self, block: Rows, columns: Any, leverages: Floats, is_exact: Mask) -> tuple[Any, Any]:
        """The shares of the rows that are fitted exactly, all squared shares, and for `totals`."""
        space, counts, weights = self._fit.space, frequencies(block), self._fit.weights(block)
        emphasis = (block.row_weights / counts * space.worth / space.total) ** self._is_sampled
        variances, sums = weights * emphasis, np.zeros((2, len(space.places)))
        bars = _LIGHT_ROW / np.maximum(emphasis, 1)
        is_heavy = leverages > bars
        if (lone := self._fit.split_whitener.lone) is not None:
            # Most rows of a rare level are heavy for that alone, and have a share only in its term.
            squares = squared(block.matrix, lone)
            is_heavy = leverages - squares @ np.ones(len(lone)) * weights / counts > bars
            parts, own = scaled(squares, variances * ~is_heavy), self._own[-len(lone) :]
            sums[:, -len(lone) :] = is_exact * 1.0 @ parts * own, 1 / counts @ squared(parts, own)
        heavy, step = np.flatnonzero(is_heavy), _CELLS_OF_SHARES // space.rank + 1
        for rows in (heavy[k : k + step] for k in range(0, len(heavy), step)):
            parts = space.times(block.take(rows), self._reach)
            parts *= parts
            parts *= variances[rows, None]
            sums += is_exact[rows] @ parts, 1 / counts[rows] @ np.square(parts, out=parts)
        return sums, gram(columns, variances) if self._is_sampled else None

    def totals(self, products: Floats | None) -> Floats:
        if products is None:
            return np.ones(self._reach.shape[1])
        totals = np.sum(self._reach * (products @ self._reach), axis=0)
        return np.where(totals > 0, totals, 1.0)


def of_clusters(fits: Sequence[Fit], errors: Errors | None, n_clusters: Sequence[int]) -> Meat:
    """Two ways add up, less what both have counted (Cameron, Gelbach and Miller, 2011)."""
    keys = (lambda block: block.clusters[0]), (lambda block: block.clusters[1])
    ways = list(map(partial(_one_way, fits, errors), keys, n_clusters))
    if len(ways) == 1:
        return ways[0]

    def cell_of(block: Rows) -> Array:
        return block.clusters[0].astype(np.int64) * n_clusters[1] + block.clusters[1]

    both = _one_way(fits, errors, cell_of, min(math.prod(n_clusters), fits[0].space.length))
    first, second = ways
    noise = np.maximum(first.noise, second.noise)
    covariance = first.covariance + second.covariance - both.covariance
    alone = first.covariance, second.covariance
    return Meat(covariance, noise, 0 * noise, first.clusters + second.clusters, alone)


def _one_way(fits: Sequence[Fit], errors: Errors | None, key_of: Any, most: int) -> Meat:
    """Light clusters are corrected as if their leverage were spread evenly over the terms."""
    space, count, width = fits[0].space, len(fits), fits[0].space.rank
    spanning = Spanning.of(space, key_of)

    def keyed(block: Rows) -> tuple[Array, Any]:
        columns = [fit.space.columns(block) for fit in fits]
        pairs = list(zip(fits, columns, strict=True))
        scores = [scaled(each, block.row_weights * fit.slopes(block)) for fit, each in pairs]
        leverages = (fit.leverages(block, each) for fit, each in pairs)
        sizes = np.array([frequencies(block), block.row_weights, *leverages])
        return key_of(block), side_by_side([sizes.T, *scores])

    covariance, clusters, heavy = np.zeros((count * width,) * 2), 0, []
    batches = math.ceil(most * count * (width + 1) / _CELLS_OF_CLUSTERS)
    for batch in range(batches):
        own = space.rows.map(partial(_in_batch, key_of, batch, batches))
        keys, sums = tally(own if batches > 1 else space.rows, keyed)
        sizes, weights, leverages, scores = np.split(sums, [1, 2, 2 + count], axis=1)
        evenly = leverages / np.minimum(sizes, width) + spanning.spread(weights)
        rough = scores * np.repeat(np.sqrt(_corrections(evenly, errors)), width, axis=1)
        is_heavy = (leverages.max(axis=1) > _LIGHT_CLUSTER) | (most <= _FEW_CLUSTERS)
        covariance, clusters = covariance + gram(rough[~is_heavy]), clusters + len(keys)
        heavy.append((keys[is_heavy], weights[is_heavy], rough[is_heavy]))
    keys, weights, rough = map(np.concatenate, zip(*heavy, strict=True))
    noise = np.zeros((count, len(space.places)))
    if errors == "HC1":
        covariance = (covariance + gram(rough)) * clusters / max(clusters - 1, 1)
    elif len(keys):
        chosen = spanning.affordable(len(keys))
        spread = Spanning(space, spanning.counts * ~chosen).spread(weights)
        for k, fit in enumerate(fits):
            part = slice(k * width, (k + 1) * width)
            if len(keys) * width**2 <= _CELLS_OF_CLUSTERS:
                rough[:, part], noise[k] = _corrected(fit, key_of, keys, chosen, spread, errors)
            else:
                noise[k] = _rough_noise(fit, key_of, keys)
        covariance += gram(rough)
    return Meat(covariance, np.maximum(noise, 1 / max(clusters - 1, 1)), 0 * noise, (clusters,))


def _in_batch(key_of: Any, batch: int, batches: int, chunk: Rows) -> Rows:
    return chunk.take(np.flatnonzero(draws(key_of(chunk), 0) * batches // 1 == batch))


def _by_cluster(fit: Fit, columns_of: Any, key_of: Any, keys: Array) -> tuple[Floats, Floats]:
    """Each cluster's Gram matrix and scores."""

    def summary(chunk: Rows) -> tuple[Floats, Floats]:
        order = np.argsort(own := key_of(chunk), kind="stable")
        starts, ends = (np.searchsorted(own[order], keys, side) for side in ("left", "right"))
        columns, weights = columns_of(chunk), fit.weights(chunk)
        slopes, width = chunk.row_weights * fit.slopes(chunk), columns.shape[1]
        grams, scores = np.zeros((len(keys), width, width)), np.zeros((len(keys), width))
        for k in np.flatnonzero(ends > starts):
            inside = columns[rows := order[starts[k] : ends[k]]]
            grams[k], scores[k] = gram(inside, weights[rows]), slopes[rows] @ inside
        return grams, scores

    return fit.space.rows.summarize(summary)


def _corrected(
    fit: Fit, key_of: Any, keys: Array, chosen: Mask, spread: Floats, errors: Errors | None
) -> tuple[Floats, Floats]:
    """The scores times (I - gram)^(-power / 2), and CR2's noise for independent rows.

    The `chosen` factors enter as dummies, and the others add their `spread` to every leverage.
    """
    columns_of, whitener, information = with_dummies(fit, chosen)
    grams, scores = _by_cluster(fit, columns_of, key_of, keys)
    leverages, axes = np.linalg.eigh(whitener.T @ grams @ whitener)
    along = np.einsum("gij,gi->gj", axes, scores @ whitener)
    along *= np.sqrt(_corrections(leverages + spread, errors))
    to_basis = whitener.T @ information[:, : fit.space.rank]

    corrections = _corrections(leverages + spread, None)
    terms = axes.transpose(0, 2, 1) @ (to_basis @ fit.whitener @ fit.directions)
    shares, lost = (
        np.einsum("gi,gij->gj", leverages * each, terms**2)
        for each in (corrections > 0, corrections == 0)
    )
    # Two clusters' corrected scores have a covariance of minus the product of their overlaps.
    overlaps = (axes @ (terms * (leverages * np.sqrt(corrections))[:, :, None])).transpose(2, 0, 1)
    products = (gram(each if len(each) > len(each.T) else each.T) for each in overlaps)
    between = [np.sum(each**2) for each in products] - np.sum(np.sum(overlaps**2, 2) ** 2, 1)
    noise = np.sum(shares**2, axis=0) + between
    noise[lost.sum(axis=0) > _MOST_FITTED_EXACTLY] = np.nan
    if not chosen.all():  # Partialling out leaves the other clusters a share that is not theirs.
        noise[shares.max(axis=0) > 1 - 2 * _MOST_FITTED_EXACTLY] = np.nan
    return np.einsum("gij,gj->gi", axes, along) @ to_basis, noise


def _rough_noise(fit: Fit, key_of: Any, keys: Array) -> Floats:
    """For terms too many to give each cluster a matrix: one less than their effective clusters."""
    reach = fit.whitener @ fit.directions

    def keyed(block: Rows) -> tuple[Array, Matrix]:
        block = block.take(np.flatnonzero(np.isin(key_of(block), keys)))
        return key_of(block), scaled(np.square(fit.space.times(block, reach)), fit.weights(block))

    concentration = np.sum(tally(fit.space.rows, keyed)[1] ** 2, axis=0)
    return np.where(concentration < 0.5, _noise_of(concentration), np.nan)

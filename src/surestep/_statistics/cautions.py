"""Reasons to doubt a result. Each function gives a sentence, or nothing."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from surestep._core import Floats, Mask, Ranks, counted, listed
from surestep._encoding.dataset import EncodedRows
from surestep._encoding.design import nonzeros
from surestep._io.model_file import TableModel

_FEW_CLUSTERS, _FEW_ROWS = 30, 5
_FAR = 4.0


def heavy_tail(scores: Floats, ranks: Ranks) -> list[str]:
    """A tail index below 2 means an infinite variance. Hill's estimate of it is rough, so one a
    little higher also counts if a single row holds much of the variance."""
    count = ranks.tally(len(scores))
    if count < 30:
        return []
    length = math.ceil(1.5 * count**0.5)
    *tail, start = -np.sort(-ranks.join(np.sort(np.abs(scores))[-length - 1 :]))[: length + 1]
    if not start > 0 or tail[0] < _FAR * start:
        return []
    index = 1 / np.mean(np.log(np.array(tail) / start))
    share = 1 / ranks.tally(np.sum((scores / tail[0]) ** 2))
    if not (index < 2 or (index < 2.6 and share > 0.05) or share > 0.5):
        return []
    return [
        "The residuals' tail is too heavy to trust a mean's standard errors: its index is about "
        f"{index:.1f}, and one row holds {share:.0%} of their variance. Fit a quantile, such as "
        "--quantile 0.5."
    ]


def ties(residuals: Floats, rank: int, name: str, ranks: Ranks) -> list[str]:
    """A quantile fit passes through one row for each term, unless the target has lumps."""
    sizes = np.abs(ranks.join(residuals))
    share = (np.sum(sizes <= 1e-6 * np.quantile(sizes, 0.9)) - rank) / len(sizes)
    if share < 0.05:
        return []
    return [
        f"{share:.0%} of the rows lie exactly on the fit of {name}, so its standard errors, which "
        "assume a target without lumps, are rough."
    ]


def many_gaps(incomplete: int, fitted: int) -> list[str]:
    if incomplete < fitted / 3:
        return []
    return [
        f"Gaps have cost {counted(incomplete, 'row')}, and the {fitted:,} fitted may not be "
        "typical. Fill the gaps, or leave out the columns that have them."
    ]


def few_clusters(count: int) -> list[str]:
    if count >= _FEW_CLUSTERS:
        return []
    return [f"With only {count} clusters, clustered standard errors tend to be too small."]


def thin_terms(rows: EncodedRows, model: TableModel, wanted: Mask) -> list[str]:
    """A term that is 0 in all but a few rows or clusters fits their noise, and so hides it."""
    if rows.clusters is None:  # Count rows, as if all were in one cluster.
        uses, sizes, unit = (
            sparse.csr_matrix(nonzeros(rows.matrix)[None]),
            np.array([len(rows)]),
            "row",
        )
    else:
        members, unit = rows.members(np.ones(len(rows))), "cluster"
        uses, sizes = members @ sparse.csr_matrix(rows.matrix != 0), members.getnnz(axis=1)
    uses, sizes = rows.ranks.tally(uses.tocsc()), rows.ranks.tally(sizes)

    def count(by_cluster: Any) -> Any:
        return np.ravel((by_cluster if unit == "row" else by_cluster > 0).sum(axis=0))

    terms, start = model.terms, 0
    thin = [terms[j] for j in np.flatnonzero(wanted & (count(uses) < _FEW_ROWS))]
    for span in model.spans:
        in_baseline = sizes - np.ravel(uses[:, start : start + span.width].sum(axis=1))
        if span.has_categories and 0 < count(in_baseline)[0] < _FEW_ROWS:
            thin.insert(0, f"all of {span.name}, by its baseline")
        start += span.width
    if not thin:
        return []
    return [
        f"Do not trust the standard errors of terms that rest on fewer than {_FEW_ROWS} {unit}s: "
        f"{listed(thin, most=3)}."
    ]


def loose_optimum(gap: float, count: int) -> list[str]:
    """An excess of `gap` in the objective is a distance of about sqrt(gap * rows) errors."""
    if not gap * count > 0.25:
        return []
    return [
        f"With {counted(count, 'row')}, a gap of {gap:.1e} may leave the estimates a standard "
        f"error or so from the optimum; pass --tol 1e-{math.ceil(math.log10(count)) + 2}."
    ]

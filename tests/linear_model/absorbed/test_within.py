import numpy as np
import pytest
from panels import chunked, dummies, panel
from pydantic import TypeAdapter, ValidationError
from scipy import sparse

from surestep._passes import Rows
from surestep.linear_model._absorbed import (
    Connections,
    Within,
    absorbed_freedom,
    connections,
    levels,
)


def weights(chunk):
    return chunk.weights


@pytest.mark.parametrize("n_levels", [(30,), (5, 30), (5, 30, 8)])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
def test_residuals_and_leverages_are_those_of_the_dummies(n_levels, storage):
    rows, _ = panel(n_levels=n_levels)
    matrix = np.column_stack([rows.matrix, 1e6 + sum(rows.absorbed) / 7])
    own = rows.weights * (rows.absorbed[0] > 0)
    rows, root = rows._replace(matrix=storage(matrix), weights=own), np.sqrt(own)[:, None]
    within = Within(chunked(rows, 7), weights, n_levels)
    hat = (root * dummies(rows)) @ np.linalg.pinv(root * dummies(rows))
    expected = root * matrix - hat @ (root * matrix)
    np.testing.assert_allclose(root * within.residuals(rows), expected, atol=1e-7)
    np.testing.assert_allclose(within.gram, expected.T @ expected, atol=1e-6)
    np.testing.assert_allclose(within.leverages(rows), hat.diagonal(), atol=1e-12)
    assert within.is_absorbed.tolist() == [False, False, False, True]
    assert not within.residuals(rows)[:, 3].any()
    effects = within.factors.split(within.stacked)
    parts = sum(each[own] for each, own in zip(effects, rows.absorbed, strict=True))
    np.testing.assert_allclose((within.residuals(rows) + parts)[:, :3], matrix[:, :3], atol=1e-9)


def test_leverages_of_two_large_factors_are_near(monkeypatch):
    rows, _ = panel(n_levels=(60, 30), size=900, n_terms=0)
    exact = Within(chunked(rows), weights, (60, 30)).leverages(rows)
    monkeypatch.setattr(levels, "_MOST_DENSE_CELLS", 0)
    near = Within(chunked(rows), weights, (60, 30)).leverages(rows)
    assert abs(near - exact).mean() < 0.005


def rows_of(*absorbed, clusters=()):
    size = len(absorbed[0])
    columns = {"absorbed": tuple(map(np.array, absorbed)), "clusters": tuple(clusters)}
    return chunked(Rows(np.zeros((size, 0)), np.zeros(size), np.arange(size), **columns), 7)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("most_cells", [0, 10**6])
def test_freedom_and_connections_are_the_rank_and_row_space_of_two_factors(
    seed, most_cells, monkeypatch
):
    monkeypatch.setattr(levels, "_MOST_DENSE_CELLS", most_cells)
    firms, workers = np.random.default_rng(seed).integers([[12], [20]], size=(2, 22))
    design = np.hstack([np.eye(12)[firms], np.eye(20)[workers]])
    rows, rank = rows_of(firms, workers), np.linalg.matrix_rank(design)
    assert absorbed_freedom(rows, (12, 20))[:2] == (rank, rank)
    new = np.hstack([np.eye(12)[firms], np.eye(20)[workers[::-1]]])
    is_spanned = abs(new - new @ np.linalg.pinv(design) @ design).max(axis=1) < 1e-9
    adapter = TypeAdapter(Connections)
    stored = adapter.validate_json(adapter.dump_json(connections(rows, (12, 20))))
    np.testing.assert_array_equal(stored.identifies((firms, workers[::-1])), is_spanned)
    assert stored.matches((12, 20))
    assert not (stored.splits and stored.matches((12, 19)))


def test_damaged_connections_are_refused():
    with pytest.raises(ValidationError, match="do not match"):
        TypeAdapter(Connections).validate_python(
            {"splits": [{"factors": [0, 1], "parts": [[10**30], [0]]}]}
        )


def test_factors_nested_in_clusters_are_not_counted():
    firms, years = np.divmod(np.arange(60), 5)
    for clusters, unnested in [
        ([firms // 2], 5),
        ([years], 12),
        ([firms, years], 1),
        ([np.arange(60) % 7], 16),
    ]:
        counts = [each.max() + 1 for each in clusters]
        rows = rows_of(years, firms, firms // 4, clusters=clusters)
        assert absorbed_freedom(rows, (5, 13, 3), counts).parameters == 16
        rows = rows_of(years, firms, clusters=clusters)
        assert absorbed_freedom(rows, (5, 13), counts)[:2] == (16, unnested)

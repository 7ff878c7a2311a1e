"""However the rows are cut and ordered, every figure is the same."""

import numpy as np
import pytest
from scipy import sparse

from surestep._losses import LOSSES
from surestep._passes import Chunks, Rows, Run
from surestep._statistics import Layout, evaluate, infer, leverage, space
from surestep.linear_model._fit import solve
from surestep.linear_model._task import Task

SIZE = 240


def drawn(rng, loss, is_rich):
    """A rich table has weights, frequencies, clusters, and a sparse design with an idle column."""
    matrix = np.column_stack([rng.uniform(1, 3, SIZE), rng.random(SIZE) < 0.3])
    signal, n_classes = matrix @ [0.5, 0.4], LOSSES[loss].classifies * (2 + (loss == "multinomial"))
    target = signal + matrix[:, 0] * rng.logistic(size=SIZE)
    if n_classes:
        target = np.digitize(target, [0.5, 2][: n_classes - 1]).astype(float)
    elif LOSSES[loss].log_link:
        target = 1.0 + rng.negative_binomial(3, 1 / (1 + signal))
    rows, n_clusters = Rows(matrix, target, np.arange(SIZE)), ()
    if is_rich:
        frequency, n_clusters = 1.0 + rng.integers(2, size=SIZE), (12, 30)[: rng.integers(1, 3)]
        rows = rows._replace(
            matrix=sparse.csr_matrix(np.column_stack([matrix, 2 * matrix[:, 1]])),
            weights=frequency * rng.uniform(1, 2, SIZE),
            frequency=frequency,
            clusters=tuple(rng.integers(count, size=SIZE) for count in n_clusters),
        )
    terms, quantiles = "abc"[: rows.matrix.shape[1]], [0.3, 0.8] if loss == "quantile" else ()
    layout = Layout(terms, (), "123", "gh"[: len(n_clusters)], n_clusters)
    return rows, Task(loss, len(terms), quantiles, n_classes), layout


@pytest.mark.parametrize("is_rich", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_chunks_and_their_order_change_nothing(loss, is_rich):
    rng = np.random.default_rng([list(LOSSES).index(loss), is_rich])
    rows, task, layout = drawn(rng, loss, is_rich)
    whole, bootstrap = Chunks.of([rows]), 3 * (loss == "hinge")
    pieces = np.split(rng.permutation(SIZE), [0, 1, *np.sort(rng.integers(2, SIZE, 3))])
    solution = solve(whole, task)
    with Run(memory=None if bootstrap else 2000, threads=1) as run:
        cut = Chunks.of([rows.take(each) for each in pieces], run)
        (one, said), (other, also_said) = (
            infer(each, solution, layout, None, bootstrap) for each in (whole, cut)
        )
        record, other_record = (evaluate(each, solution) for each in (whole, cut))
    assert one.covariance
    assert (one.method, one.not_identified, said) == (other.method, other.not_identified, also_said)
    for name in ("standard_errors", "freedom"):
        ours, expected = (np.array(getattr(each, name), float) for each in (other, one))
        ours, expected = ours[:, :2], expected[:, :2]  # The other terms may be idle.
        assert ours == pytest.approx(expected, rel=0.05 if bootstrap else 1e-6, nan_ok=True)
    for ours, expected in zip(other_record.scores, record.scores, strict=True):
        assert ours == pytest.approx(expected)
    assert other_record.calibration["actual"] == pytest.approx(record.calibration["actual"])


@pytest.mark.parametrize(("loss", "is_weighted"), [("poisson", False), ("squared_error", True)])
def test_a_wide_factor_gets_the_errors_of_its_dense_design(monkeypatch, loss, is_weighted):
    rng, size, width = np.random.default_rng(0), 30_000, 120
    levels = np.r_[width - 1, rng.geometric(0.05, size - 1) % (width - 1)]  # One has a single row.
    levels[1 : 2 * width - 1] = np.arange(2 * width - 2) // 2
    dummies = sparse.csr_matrix((np.ones(size), levels, np.arange(size + 1)))[:, 1:]
    matrix = sparse.hstack([rng.lognormal(size=(size, 2)), dummies], "csr")
    weights = rng.lognormal(size=size) if is_weighted else None
    rows = Rows(matrix, 1.0 + rng.poisson(3, size), np.arange(size), weights)
    solution = solve(Chunks.of([rows]), Task(loss, width + 1))
    layout = Layout([str(k) for k in range(width + 1)])
    ours = infer(Chunks.of([rows]), solution, layout)[0]
    monkeypatch.setattr(space, "_FEW_VECTORS", np.inf)
    monkeypatch.setattr(leverage, "_LIGHT_ROW", 1e-30)
    full = infer(Chunks.of([rows._replace(matrix=matrix.toarray())]), solution, layout)[0]
    errors, freedom = (
        np.array([getattr(each, name)[0] for each in (ours, full)], float)
        for name in ("standard_errors", "freedom")
    )
    assert np.isnan(errors[0]).sum() == 1
    assert errors[0] == pytest.approx(errors[1], nan_ok=True)
    assert 1 / freedom[0] == pytest.approx(1 / freedom[1], rel=0.02, abs=2e-4, nan_ok=True)

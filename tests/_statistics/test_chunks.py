"""However the rows are cut and ordered, every figure is the same."""

import numpy as np
import pytest
from scipy import sparse

from surestep._losses import LOSSES
from surestep._passes import Chunks, Rows, Run
from surestep._statistics import Layout, evaluate, infer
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

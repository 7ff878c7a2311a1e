"""Tables that do not fit in the budget get the careful solver's optimum, in a few passes."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import sparse

from surestep._core import InputError, Ranks
from surestep._core.packing import pack, unpack
from surestep._losses import LOSSES
from surestep._passes import Chunks, Rows, Run
from surestep.linear_model import LinearRegressor
from surestep.linear_model._fit import solve
from surestep.linear_model._fitting import choice
from surestep.linear_model._task import Task

# The careful solver needs over 600 bytes of budget for each row.
BUDGET_PER_ROW = 500


def streamed(rows, length=10_000, ranks=None, order=slice(None), **run):
    parts = [rows.take(slice(k, k + length)) for k in range(0, rows.size + length, length)]
    return Chunks.of(parts[order], Run(BUDGET_PER_ROW * rows.size, ranks, **{"threads": 1} | run))


def careful(rows, task):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(choice, "_fit_in_passes", lambda *_: None)
        return solve(Chunks.of([rows]), task)


def assert_optimal(solution, rows, tol=1e-8):
    best = careful(rows, solution.task)
    assert solution.status == best.status == "converged"
    assert solution.gaps.max() <= tol
    assert (solution.objectives <= best.objectives * (1 + solution.gaps + 1e-12)).all()
    np.testing.assert_allclose(solution.objectives, best.objectives, rtol=2 * tol)
    return best


def drawn(loss, size, seed=0, **options):
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(size, 3)) * [1, 100, 1e-2] + [0, 1e4, 0], rng.normal(size=size) / 4
    mean = (X - [0, 1e4, 0]) @ [0.5, -0.003, 20] + offset
    n_classes = 3 if loss == "multinomial" else 2 * LOSSES[loss].classifies
    if n_classes:
        y = np.digitize(mean + rng.logistic(size=size), [0, 1][: n_classes - 1])
    elif LOSSES[loss].log_link:
        y = rng.poisson(np.exp(mean) * rng.gamma(2, size=size)) + (loss == "gamma")
    else:
        y = mean + rng.standard_t(2, size)
    offset = None if loss == "multinomial" else offset
    rows = Rows(X, 1.0 * y, np.arange(size), rng.integers(1, 4, size) / 2, offset=offset)
    quantiles = [0.3, 0.5] * (loss == "quantile")
    return rows, Task(loss, 3, quantiles, n_classes, **options)


@pytest.mark.parametrize(("seed", "loss"), list(enumerate(LOSSES)))
def test_chunk_size_and_order_change_no_estimate(seed, loss):
    rows, task = drawn(loss, 2500, seed)
    first = solve(streamed(rows), task)
    best = assert_optimal(first, rows)
    shuffled = rows.take(np.random.default_rng(seed).permutation(rows.size))._replace(ids=rows.ids)
    for chunks in (streamed(rows, 97, order=slice(None, None, -1)), streamed(shuffled, threads=2)):
        other = solve(chunks, task)
        np.testing.assert_allclose(other.objectives, first.objectives, rtol=2e-8)
        np.testing.assert_allclose(other.linear(rows), first.linear(rows), atol=2e-3)
    if loss != "multinomial":
        np.testing.assert_allclose(first.linear(rows), best.linear(rows), atol=2e-3)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "multinomial", "quantile"])
@pytest.mark.parametrize(
    "options",
    [
        {"alpha": 0.01},
        {"alpha": 0.01, "l1_ratio": 0.9},
        {"positive": True},
        {"fit_intercept": False},
    ],
    ids=str,
)
def test_penalties_and_bounds(loss, options):
    rows, task = drawn(loss, 2500, **options)
    assert_optimal(solve(streamed(rows), task), rows)


def awkward(kind, size=50_000):
    rng = np.random.default_rng(1)
    X, noise, weights = rng.normal(size=(size, 2)), rng.standard_t(2, size), None
    y, group = X @ [1, -2] + noise, rng.integers(4, size=size)
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "rare categories":
        group = np.searchsorted([1, 4, 35], np.arange(size), "right")
        X, y = np.c_[X, group[:, None] == np.arange(3)], y + 30 * (group < 3)
    elif kind == "unlike noises":
        X, y = np.c_[X, group == 1, group == 2], y + noise * np.array([0, -0.99, 300, 0])[group]
    elif kind == "mostly zeros":
        y = np.where(rng.random(size) < 0.72 + 0.15 * np.tanh(X[:, 0]), 0, abs(y))
    elif kind == "counts":
        X, y = 1.0 * (group[:, None] == np.arange(1, 4)), 1.0 * rng.poisson(3.67 + group / 2)
    elif kind == "heavy weights":
        weights = rng.pareto(0.8, size) + 1e-3
    elif kind == "huge cells":
        X[7, 0], X[9, 1] = 1e6, -3e5
    elif kind == "dependent columns":
        X = np.c_[X, 1.8 * X[:, 0] + 32, np.full(size, 0.1), np.zeros(size)]
    elif kind == "powers of a year":
        X = (2005 + 5 * X[:, :1]) ** np.arange(1, 4)
    elif kind == "sparse":
        X = sparse.csr_matrix(np.c_[X + 1e4, group == 1])
    return Rows(X, y, np.arange(size), weights)


@pytest.mark.parametrize(
    "kind",
    [
        *("sorted", "rare categories", "unlike noises", "mostly zeros", "counts", "heavy weights"),
        *("huge cells", "dependent columns", "powers of a year", "sparse"),
    ],
)
def test_the_sample_is_not_fooled(kind):
    rows = awkward(kind)
    chunks, width = streamed(rows), rows.matrix.shape[1]
    median = solve(chunks, Task("quantile", width))
    assert chunks.run.passes <= (8 if kind == "counts" else 6)
    assert_optimal(median, rows)
    by_hand = np.average(abs(rows.target - median.linear(rows)[:, 0]), weights=rows.weights) / 2
    assert median.objectives[0] == pytest.approx(by_hand, rel=1e-9)
    assert_optimal(solve(streamed(rows), Task("huber", width, epsilon=1.5)), rows)


@pytest.mark.parametrize(
    ("loss", "passes"), [("squared_error", 3), ("poisson", 5), ("log_loss", 5), ("quantile", 4)]
)
def test_passes_are_few_and_quantiles_share_them(loss, passes):
    rows, task = drawn(loss, 50_000)
    chunks = streamed(rows)
    assert solve(chunks, task).status == "converged"
    assert chunks.run.passes == passes


@pytest.mark.parametrize("doubt", [0.1, 0.3])
def test_too_few_doubtful_rows_only_cost_rounds(monkeypatch, doubt):
    monkeypatch.setattr("surestep.linear_model._few_passes.rounds._DOUBT", doubt)
    rows = awkward("sorted")
    chunks = streamed(rows)
    assert_optimal(solve(chunks, Task("quantile", 2)), rows)
    assert chunks.run.passes > 4


def test_how_far_an_outlier_lies_does_not_matter():
    rows = awkward("plain")
    near, far = (
        solve(streamed(rows._replace(target=rows.target + (rows.ids < 3) * s)), Task("quantile", 2))
        for s in (1e3, 1e30)
    )
    np.testing.assert_allclose(far.estimates, near.estimates, atol=2e-4)


def test_a_small_budget_samples_the_sample():
    rows = awkward("plain", 200_000)
    chunks = Chunks.of([rows.take(slice(k, k + 5000)) for k in range(0, 200_000, 5000)], Run(6e6))
    with chunks.run:
        assert_optimal(solve(chunks, Task("quantile", 2)), rows)


@pytest.mark.parametrize("loss", ["log_loss", "poisson", "multinomial"])
def test_separation_is_found_in_passes(loss):
    rows, task = drawn(loss, 2500)
    rare = (rows.target == 0) & (rows.ids < 20)
    rows = rows._replace(matrix=np.c_[rows.matrix, rare])
    solution = solve(streamed(rows), task._replace(n_terms=4))
    assert (solution.status, list(solution.at_fault)) == ("separated", [3])


@pytest.mark.parametrize("options", [{"alpha": "cv"}, {"solver": "sps_safe"}])
def test_what_cannot_stream_names_a_budget_that_serves(options):
    rows, task = drawn("squared_error", 2500, max_iter=20, **options)
    with pytest.raises(InputError, match="2,500 rows of 3 terms") as error:
        solve(streamed(rows), task)
    assert error.value.option == ("memory", "2MB")
    assert np.isfinite(solve(Chunks.of([rows], Run(2 * 10**6)), task).estimates).all()


def test_tied_counts_do_not_jam_the_careful_solver():
    """Most rows lie on the fit, and one level's median is about to change."""
    rng = np.random.default_rng(1)
    level = rng.integers(8, size=20_000)
    y = rng.poisson(3.67 + level / 2)
    X = (level[:, None] == np.arange(1, 8)).astype(np.float32)
    model = LinearRegressor("absolute_error", tol=1e-7, max_iter=60, random_state=0).fit(X, y)
    medians = np.array([np.median(y[level == k]) for k in range(8)])
    assert model.objective_ == pytest.approx(abs(y - medians[level]).mean(), rel=1e-7)


class ThreadRanks(Ranks):
    """Ranks that are threads, and count the bytes that they send."""

    def __init__(self, index, slots, barrier):
        super().__init__()
        self.index, self.count, self.slots, self.barrier = index, len(slots), slots, barrier
        self.sent = 0

    def sum(self, array):
        return sum(self._gathered(array))

    def _gathered(self, item):
        self.slots[self.index] = np.concatenate(pack(item))
        self.sent += len(self.slots[self.index])
        self.barrier.wait()
        items = [unpack(each.copy()) for each in self.slots]
        self.barrier.wait()
        return items


@pytest.mark.parametrize("loss", ["quantile", "hinge", "poisson", "huber"])
def test_ranks_get_one_model_and_send_no_more_rows_than_a_survey(loss):
    rows, task = drawn(loss, 120_000, epsilon=1.0 if loss == "huber" else None)
    slots, barrier = [None] * 3, threading.Barrier(3, timeout=60)
    ranks = [ThreadRanks(index, slots, barrier) for index in range(3)]
    shares = [slice(0), slice(5), slice(5, None)]

    def on(own, share):
        try:
            return solve(streamed(rows, ranks=own, order=share), task)
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(on, ranks, shares)
    assert first.status == "converged"
    assert all((other.estimates == first.estimates).all() for other in others)
    np.testing.assert_allclose(first.objectives, solve(streamed(rows), task).objectives, rtol=1e-8)
    # The survey's 20,000 rows of 56 bytes, and then only sums and samples of 2,000 numbers.
    assert sum(each.sent for each in ranks) < 20_000 * 56 + 1.5e6

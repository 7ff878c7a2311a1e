import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import statsmodels.api as sm
from panels import chunked, panel, written_out
from scipy import sparse
from scipy.optimize import linprog

from surestep._core import InputError, Ranks
from surestep._core.packing import pack, unpack
from surestep._passes import Chunks, Run
from surestep.linear_model._absorbed import at_vertex, informative_rows, levels, solve_absorbed
from surestep.linear_model._task import Task

LOG = sm.families.links.Log()
FAMILIES = {
    "squared_error": sm.families.Gaussian(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, 1.4),
    "negative_binomial": sm.families.NegativeBinomial(alpha=0.5),
    "log_loss": sm.families.Binomial(),
}
every_loss = pytest.mark.parametrize("loss", [*FAMILIES, "quantile", "huber"])


@pytest.fixture(params=["direct", "iterative"])
def route(request, monkeypatch):
    """Small panels take each of the routes that larger ones would."""
    if request.param == "iterative":
        monkeypatch.setattr(levels, "_MOST_DENSE_CELLS", 0)
        monkeypatch.setattr(levels, "_MOST_DIRECT_LEVELS", 0)


def solved(rows, task, *size, **run):
    solution = solve_absorbed(chunked(rows, *size, **run), task)
    assert solution.status == "converged"
    return solution


def highs(rows, quantile):
    design, weights = sparse.csr_matrix(written_out(rows)), rows.row_weights
    target = rows.target - (0 if rows.offset is None else rows.offset)
    bounds = np.outer(weights, [quantile - 1, quantile])
    dual = linprog(-target, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=bounds)
    return -dual.fun / weights.sum()


def pinball(rows, solution):
    residuals, quantiles = rows.target[:, None] - solution.linear(rows), solution.task.quantiles
    return np.average(residuals * (quantiles - 1.0 * (residuals < 0)), 0, rows.row_weights)


@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("n_levels", [(12,), (6, 15), (4, 15, 7)])
def test_likelihoods_agree_with_statsmodels_on_dummies(loss, n_levels, route):
    rows, task = panel(loss, n_levels)
    design, solution = written_out(rows), solved(rows, task)
    peer = sm.GLM(rows.target, design, FAMILIES[loss], rows.offset, var_weights=rows.weights)
    peer = peer.fit(atol=1e-11, tol_criterion="params")
    np.testing.assert_allclose(solution.estimates[0, 1:], peer.params[:3], atol=1e-8)
    linear = design @ peer.params + rows.offset
    np.testing.assert_allclose(solution.linear(rows)[:, 0], linear, atol=1e-7)
    assert solution.objectives[0] == pytest.approx(peer.deviance / 2 / rows.weights.sum())
    assert solution.gaps[0] < 1e-9


@pytest.mark.parametrize("n_levels", [(100,), (60, 100), (4, 50, 20)])
@pytest.mark.parametrize("kind", ["weighted", "plain", "ties"])
def test_quantiles_agree_with_highs_on_dummies(n_levels, kind, route):
    rows, task = panel("quantile", n_levels, plain=kind != "weighted")
    if kind == "ties":
        rows = rows._replace(matrix=rows.matrix.round(), target=rows.target.round().clip(0))
    solution = solved(rows, task)
    optima = np.array([highs(rows, each) for each in task.quantiles])
    np.testing.assert_allclose(pinball(rows, solution), optima, rtol=1e-8)
    np.testing.assert_allclose(solution.objectives, optima, rtol=1e-8)
    assert (solution.objectives / optima - 1 <= solution.gaps + 1e-12).all()


@pytest.mark.parametrize("max_iter", [1, 3, 6])
def test_an_early_stop_has_an_honest_gap(max_iter):
    rows, task = panel("quantile")
    solution = solve_absorbed(chunked(rows), task._replace(max_iter=max_iter))
    excess = pinball(rows, solution) / [highs(rows, each) for each in task.quantiles] - 1
    assert solution.status == "max_iter"
    assert (excess <= solution.gaps).all()
    rows, task = panel("poisson")
    solution = solve_absorbed(chunked(rows), task._replace(max_iter=1))
    assert (solution.status, solution.gaps[0]) == ("max_iter", np.inf)


def test_hubers_clipped_residuals_cancel(route):
    rows, task = panel("huber")
    clipped = (rows.target - solved(rows, task).linear(rows)[:, 0]).clip(-0.7, 0.7)
    np.testing.assert_allclose((rows.weights * clipped) @ written_out(rows), 0, atol=1e-5)


def test_a_vertex_is_as_good_and_fits_a_row_of_each_level():
    rows, task = panel("quantile", (4, 40), plain=True)
    inside = solved(rows, task)
    vertex = at_vertex(chunked(rows, 70), inside)
    np.testing.assert_allclose(pinball(rows, vertex), pinball(rows, inside), rtol=1e-8)
    for solution, fits_all in (vertex, True), (inside, False):
        is_exact = abs(rows.target[:, None] - solution.linear(rows)) < 1e-6
        assert all(len(set(rows.absorbed[1][each])) == 40 for each in is_exact.T) == fits_all


@every_loss
def test_chunks_their_order_and_spilling_change_nothing(loss):
    rows, task = panel(loss, size=150)
    whole, shuffled = solved(rows, task), rows.take(np.argsort(rows.absorbed[1]))
    with Run(memory=10**5, threads=1) as run:
        _taken = run.keep(np.zeros(35_000, np.uint8))
        pieces = solve_absorbed(Chunks.of(list(chunked(shuffled, 37)), run), task)
    np.testing.assert_allclose(pieces.estimates, whole.estimates, atol=1e-6)
    np.testing.assert_allclose(pieces.linear(rows), whole.linear(rows), atol=1e-5)


class ThreadRanks(Ranks):
    def __init__(self, index, slots, barrier):
        super().__init__()
        self.index, self.count, self._slots, self._barrier = index, len(slots), slots, barrier

    def _gathered(self, item):
        self._slots[self.index] = np.concatenate(pack(item))
        self._barrier.wait(20)
        items = [unpack(each.copy()) for each in self._slots]
        self._barrier.wait(20)
        return items


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "huber"])
def test_ranks_change_nothing_even_if_one_has_no_chunk(loss, monkeypatch):
    rows, task = panel(loss, (6, 60), size=200)
    expected = solve_absorbed(informative_rows(chunked(rows), task)[0], task)
    monkeypatch.setattr(levels, "_MOST_DENSE_CELLS", 0)
    shares = [[], [rows.take(slice(50))], [rows.take(slice(50, 90)), rows.take(slice(90, None))]]
    slots, barrier = [None] * 3, threading.Barrier(3)

    def job(index):
        run = Run(ranks=ThreadRanks(index, slots, barrier), threads=2)
        return solve_absorbed(informative_rows(Chunks.of(shares[index], run), task)[0], task)

    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(job, range(3)):
            np.testing.assert_allclose(found.estimates, expected.estimates, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "huber"])
@pytest.mark.parametrize("storage", [np.asfortranarray, sparse.csr_matrix])
def test_absorbed_and_repeated_terms_disturb_no_other(loss, storage, route):
    rows, task = panel(loss)
    years, firms = rows.absorbed
    rare = (rows.ids % 5 == 0) * 1.0
    rows = rows._replace(matrix=np.column_stack([rows.matrix, rare]))
    extra = [
        1e9 + np.sqrt(firms) - 0.1 * years,
        firms == 3,
        0 * rare,
        rows.matrix[:, 0] + firms,
        rare,
    ]
    wider = rows._replace(matrix=storage(np.column_stack([rows.matrix, *extra])))
    expected, found = (solved(each, task) for each in (rows, wider))
    np.testing.assert_allclose(found.estimates[:, :5], expected.estimates, atol=1e-5)
    np.testing.assert_array_equal(found.estimates[:, 5:], 0)


@every_loss
def test_units_and_origins_of_the_terms_do_not_matter(loss):
    rows, task = panel(loss)
    units = np.array([1e-8, 1, 1e12])
    moved = solved(rows._replace(matrix=(rows.matrix + np.array([0, 1e7, 5])) * units), task)
    expected = solved(rows, task).estimates[:, 1:]
    np.testing.assert_allclose(moved.estimates[:, 1:] * units, expected, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared_error", "log_loss", "quantile"])
def test_effects_have_a_weighted_mean_of_zero_and_unseen_levels_none(loss, route):
    rows, task = panel(loss, n_terms=0)
    solution = solved(rows, task._replace(n_levels=(8, 16)))
    for effects, own in zip(solution.effects, rows.absorbed, strict=True):
        np.testing.assert_allclose(rows.weights @ effects[own], 0, atol=1e-9)
        assert np.isnan(effects[own.max() + 1 :]).all()


def test_a_coarser_factor_carries_the_means_of_one_nested_in_it(route):
    rows, task = panel(n_levels=(20,), n_terms=0, plain=True)
    industries = rows.absorbed[0] % 4
    rows = rows._replace(absorbed=(industries, rows.absorbed[0]))
    means = np.bincount(industries, rows.target) / 100 - rows.target.mean()
    found = solved(rows, task._replace(n_levels=(4, 20))).effects[0][:, 0]
    np.testing.assert_allclose(found, means, atol=1e-9)


@pytest.mark.parametrize("loss", ["squared_error", "poisson", "gamma", "quantile", "huber"])
@pytest.mark.parametrize("scale", [0.0, 1.0])
def test_an_exact_fit_converges(loss, scale, route):
    rows, task = panel(loss, plain=True)
    linear = scale * (rows.matrix[:, 0] + rows.absorbed[0] / 4)
    target = np.exp(linear) if loss in ("poisson", "gamma") else linear
    found = solved(rows._replace(target=target), task).estimates[:, 1:]
    np.testing.assert_allclose(found - [scale, 0, 0], 0, atol=1e-7)


@pytest.mark.parametrize("loss", ["quantile", "huber"])
def test_how_far_an_outlier_lies_does_not_matter(loss):
    rows, task = panel(loss, size=1500)
    near, far = (rows._replace(target=rows.target + (rows.ids < 3) * s) for s in (1e3, 1e14))
    slopes = (solved(each, task).estimates[:, 1:] for each in (near, far))
    np.testing.assert_allclose(*slopes, atol=1e-6)


@pytest.mark.parametrize("loss", ["log_loss", "negative_binomial"])
def test_groups_that_start_far_from_their_optimum_arrive(loss):
    rows, task = panel(loss, (20,))
    far = rows._replace(offset=rows.offset + 30 * np.sin(rows.absorbed[0]))
    expected = solved(rows, task).linear(rows)
    np.testing.assert_allclose(
        solved(far, task._replace(max_iter=30)).linear(far), expected, atol=1e-8
    )


def test_a_start_at_the_optimum_needs_one_step():
    rows, task = panel("negative_binomial")
    again = solve_absorbed(chunked(rows), task._replace(max_iter=1), start=solved(rows, task))
    assert again.status == "converged"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"alpha": 0.1}, "alpha=0.1"),
        ({"alpha": "cv"}, "alpha='cv'"),
        ({"positive": True}, "positive=True"),
        ({"loss": "hinge", "n_classes": 2}, "loss='hinge'"),
        ({"loss": "multinomial", "n_classes": 3}, "two classes"),
        ({"solver": "sps"}, "solver='sps'"),
    ],
)
def test_what_is_not_served_is_refused(change, words):
    rows, task = panel()
    with pytest.raises(InputError, match=words):
        solve_absorbed(chunked(rows), task._replace(**change))


def test_too_little_memory_is_refused_with_what_is_needed():
    rows, task = panel("quantile", size=100_000)
    with Run(memory=10**7) as run:
        with pytest.raises(InputError, match="all the rows in memory: pass memory='19MB'"):
            solve_absorbed(Chunks.of([rows], run), task)
        with pytest.raises(InputError, match="each level and term in memory: pass memory='129MB'"):
            solve_absorbed(Chunks.of([rows], run), Task("poisson", 3, n_levels=(10**6, 15)))


def test_too_many_pairs_of_levels_are_refused_with_what_is_enough():
    rows, task = panel(n_levels=(2000, 1500), size=150_000, n_terms=1)
    with pytest.raises(InputError, match=r"each pair of levels.* memory='36MB'"):
        solve_absorbed(Chunks.of([rows], Run(memory=10**7)), task)
    assert solve_absorbed(Chunks.of([rows], Run(memory=36 * 10**6)), task).status == "converged"

import numpy as np
import pytest
from panels import chunked, panel, written_out
from scipy import sparse
from scipy.optimize import linprog

from surestep._core import InputError
from surestep._passes import Rows
from surestep.linear_model._absorbed import informative_rows, separated_rows, solve_absorbed
from surestep.linear_model._task import Solution, Task


def ids(chunks):
    return np.concatenate([chunk.ids for chunk in chunks]).tolist()


def table(target, *absorbed, frequency=None):
    size, levels = len(target), tuple(map(np.array, absorbed))
    parts = np.zeros((size, 0)), np.array(target, float), np.arange(size), frequency, frequency
    return chunked(Rows(*parts, absorbed=levels), 3)


def test_singletons_are_dropped_until_none_is_left():
    firms, years = [0, 0, 1, 1, 1, 2, 2, 3], [0, 1, 0, 1, 2, 2, 3, 3]
    task = Task("squared_error", 0, n_levels=(4, 4))
    rows, notes = informative_rows(table(range(8), firms, years), task)
    assert ids(rows) == [0, 1, 2, 3]
    assert notes == ["Left out 4 rows alone in an absorbed group."]
    frequency = np.array([1.0] * 7 + [2])
    rows, notes = informative_rows(table(range(8), firms, years, frequency=frequency), task)
    assert (len(ids(rows)), notes) == (8, [])


@pytest.mark.parametrize(
    ("loss", "left"),
    [
        ("poisson", [2, 3, 4, 5, 6, 7]),
        ("negative_binomial", [2, 3, 4, 5, 6, 7]),
        ("log_loss", [4, 5, 6, 7]),
        ("quantile", list(range(8))),
    ],
)
def test_groups_with_no_finite_effect_are_dropped(loss, left):
    rows = table([0, 0, 1, 1, 0, 1, 0.5, 0.5], np.arange(8) // 2)
    assert ids(informative_rows(rows, Task(loss, 0, [0.5], n_levels=(4,)))[0]) == left


def test_nothing_left_is_an_error():
    with pytest.raises(InputError, match=r"No row is left.* 2 rows .*all 0.* 1 row alone"):
        informative_rows(table([0, 0, 3], [0, 0, 1]), Task("poisson", 0, n_levels=(2,)))


def test_the_empty_table_that_complete_separation_leaves_passes_through():
    rows = table([1], [0]).map(lambda chunk: chunk.take(slice(0)))
    assert informative_rows(rows, Task("log_loss", 0, n_levels=(2,))) == (rows, [])


def separable(design, escapes):
    """A linear program takes as many rows as it can one unit or more along their escapes."""
    free, (size, width) = escapes != 0, design.shape
    gains = np.hstack([-escapes[:, None] * design, np.eye(size)])[free]
    still = np.hstack([design, np.zeros((size, size))])[~free]
    bounds = [(None, None)] * width + [(0, 1.0 * each) for each in free]
    costs = np.r_[np.zeros(width), -np.ones(size)]
    found = linprog(costs, gains, np.zeros(len(gains)), still, np.zeros(len(still)), bounds)
    return found.x[width:] > 0.5


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("loss", ["poisson", "log_loss"])
@pytest.mark.parametrize("n_levels", [(), (10,), (8, 12)])
def test_exactly_the_separable_rows_are_dropped(seed, loss, n_levels):
    rows, task = panel(loss, n_levels, size=70, seed=seed, plain=True)
    rng = np.random.default_rng(seed)
    regions = rng.integers(8, size=70)
    target = (rng.random(70) < 0.45) * (regions > 0) * 1.0
    matrix = np.column_stack([rows.matrix[:, :1], np.eye(8)[regions][:, 1:]])
    rows = rows._replace(matrix=sparse.csr_matrix(matrix) if seed % 2 else matrix, target=target)
    expected = separable(written_out(rows), target - 1 + target * (loss == "log_loss"))
    solution = Solution(task, None, None, None, "separated")
    left, notes = separated_rows(chunked(rows, 40), solution)
    assert ids(left) == np.flatnonzero(~expected).tolist()
    assert f"{expected.sum()} rows" in notes[0]
    if n_levels:
        solution = solve_absorbed(chunked(rows), task)
        assert solution.status == "separated"
        assert ids(separated_rows(chunked(rows, 40), solution)[0]) == ids(left)
        assert expected.all() or solve_absorbed(left, task).status == "converged"


def test_the_separating_term_is_named_and_a_far_zero_is_not_separated():
    rows, task = panel("poisson")
    matrix = np.column_stack([rows.matrix, (rows.target == 0) & (rows.ids < 100)])
    solution = solve_absorbed(chunked(rows._replace(matrix=matrix)), task)
    assert (solution.status, solution.at_fault, solution.gaps[0]) == ("separated", [3], np.inf)
    rows.matrix[np.argmin(rows.target), 0] = -1e5
    assert solve_absorbed(chunked(rows), task).status == "converged"
    assert separated_rows(chunked(rows), solution._replace(escape=None))[1] == []


def test_without_an_intercept_the_baseline_cannot_escape():
    matrix, target = np.array([[0.0, 0], [1, 0], [1, 0], [0, 1]]), np.array([0.0, 0, 2, 0])
    rows = chunked(Rows(matrix, target, np.arange(4)))
    for has_intercept, left in (True, [1, 2]), (False, [0, 1, 2]):
        task = Task("poisson", 2, fit_intercept=has_intercept)
        assert ids(separated_rows(rows, Solution(task, None, None, None, "separated"))[0]) == left

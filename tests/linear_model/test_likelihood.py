from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from panels import chunked, panel, written_out

from surestep._statistics.likelihood import log_likelihood
from surestep.linear_model._absorbed import solve_absorbed
from surestep.linear_model._fitting.parameters import with_best_theta
from surestep.linear_model._task import Solution, Task


def likelihood(rows, task):
    return log_likelihood(chunked(rows, 90), solve_absorbed(chunked(rows), task))


def test_least_squares_and_gamma_agree_with_statsmodels():
    rows, task = panel()
    peer = sm.WLS(rows.target - rows.offset, written_out(rows), rows.weights).fit()
    assert likelihood(rows, task) == (pytest.approx(peer.llf), 1)
    rows, task = panel("gamma")
    family = sm.families.Gamma(sm.families.links.Log())
    peer = sm.GLM(rows.target, written_out(rows), family, rows.offset, var_weights=rows.weights)
    peer = peer.fit()
    expected = family.loglike(rows.target, peer.mu, rows.weights, scale=peer.deviance / rows.size)
    assert likelihood(rows, task) == (pytest.approx(expected), 1)


@pytest.mark.parametrize(
    ("loss", "family"),
    [
        ("poisson", sm.families.Poisson()),
        ("negative_binomial", sm.families.NegativeBinomial(alpha=0.5)),
        ("log_loss", sm.families.Binomial()),
    ],
)
def test_counts_and_proportions_agree_with_statsmodels(loss, family):
    rows, task = panel(loss)
    target, weights = rows.target, rows.weights
    if loss == "log_loss":
        target, weights = np.column_stack([target * weights, (1 - target) * weights]), None
    peer = sm.GLM(target, written_out(rows), family, rows.offset, var_weights=weights).fit()
    assert likelihood(rows, task)[0] == pytest.approx(peer.llf)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_classes_agree_with_statsmodels(n_classes):
    rows, _ = panel(n_levels=(), plain=True)
    rows = rows._replace(target=(rows.ids % n_classes).astype(float))
    peer = sm.MNLogit(rows.target, sm.add_constant(rows.matrix)).fit(disp=False)
    estimates = peer.params.T if n_classes == 2 else np.vstack([np.zeros(4), peer.params.T])
    solution = Solution(Task("multinomial", 3, n_classes=n_classes), estimates)
    assert log_likelihood(chunked(rows), solution) == (pytest.approx(peer.llf), 0)


@pytest.mark.parametrize("loss", ["squared_error", "gamma", "negative_binomial", "log_loss"])
def test_a_frequency_is_that_many_rows(loss):
    rows, task = panel(loss)
    frequency = 1 + rows.ids % 3
    counted = rows._replace(frequency=1.0 * frequency, weights=rows.weights * frequency)
    repeated = rows.take(rows.ids.repeat(frequency))
    assert likelihood(counted, task) == pytest.approx(likelihood(repeated, task))


@pytest.mark.parametrize("loss", ["quantile", "huber", "tweedie"])
def test_other_losses_have_none(loss):
    assert likelihood(*panel(loss)) is None


def best(rows, task):
    chunks = chunked(rows, 150)
    return with_best_theta(partial(solve_absorbed, chunks), chunks, task._replace(theta=None))


def test_theta_agrees_with_statsmodels():
    rows, task = panel("negative_binomial", (4,))
    solution, rows = best(rows, task), rows.take(rows.ids.repeat(rows.weights.astype(int)))
    peer = sm.NegativeBinomial(rows.target, written_out(rows), offset=rows.offset)
    peer = peer.fit(disp=False, gtol=1e-7, maxiter=500)
    assert solution.status == "converged"
    assert solution.task.theta == pytest.approx(1 / peer.params[-1], rel=1e-5)
    np.testing.assert_allclose(solution.estimates[0, 1:], peer.params[:3], atol=1e-6)


def test_counts_that_vary_too_little_get_poissons_fit():
    rows, task = panel("poisson")
    rows = rows._replace(target=rows.target.clip(1, 3))
    solution = best(rows, task._replace(loss="negative_binomial"))
    assert (solution.status, solution.task.theta) == ("converged", pytest.approx(1e6))
    expected = solve_absorbed(chunked(rows), task).estimates
    np.testing.assert_allclose(solution.estimates, expected, atol=1e-5)

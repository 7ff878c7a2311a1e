"""The paper's solvers against their recursions, written out."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from surestep.linear_model import LinearRegressor


def written_out(X, y, safeguard, averaging, batch_size, epochs):
    A = np.c_[X, np.ones(len(y))]
    x, z, visited = np.zeros(A.shape[1]), np.zeros(A.shape[1]), []
    M = safeguard
    for t, first in enumerate(list(range(0, len(y), batch_size)) * epochs):
        rows = slice(first, first + batch_size)
        residuals = A[rows] @ x - y[rows]
        g = np.sign(residuals) @ A[rows] / len(residuals)
        if safeguard == "smooth":
            M = 0.9 * M + 0.1 * g @ g if t else g @ g
        visited.append(x)
        z = z - max(abs(residuals).mean() + g @ (z - x), 0) / max(g @ g, M) * g
        lam = t + 1 if averaging == "growing" else averaging
        x = (lam * x + z) / (lam + 1)
    return x if averaging == "growing" else np.mean(visited, axis=0)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("batch_size", [1, 7])
@pytest.mark.parametrize("safeguard", [2.0, "smooth"])
@pytest.mark.parametrize("averaging", [0, 9.0, "growing"])
def test_matches_the_recursion(layout, batch_size, safeguard, averaging):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 8)) * (rng.random((30, 8)) < 0.25), rng.normal(size=30)
    model = LinearRegressor(
        "absolute_error",
        solver="ima_sps_safe" if averaging else "sps_safe",
        safeguard=safeguard,
        averaging=averaging or 5.0,
        batch_size=batch_size,
        shuffle=False,
        max_iter=2,
    )
    with pytest.warns(ConvergenceWarning):
        model.fit(layout(X), y)
    expected = written_out(X, y, safeguard, averaging, batch_size, epochs=2)
    np.testing.assert_allclose(np.r_[model.coef_, model.intercept_], expected, atol=1e-9)


def test_stopping_short_of_the_optimum_warns():
    y = np.random.default_rng(0).lognormal(size=200)
    with pytest.warns(ConvergenceWarning, match="neighbourhood"):
        model = LinearRegressor(
            "absolute_error", solver="sps_safe", batch_size=1, random_state=0
        ).fit(np.zeros((200, 1)), y)
    assert model.status_ == "stalled"
    # The Polyak step weights each row by its loss, which leads to the mean, not the median.
    assert model.intercept_ == pytest.approx(y.mean(), rel=0.1)

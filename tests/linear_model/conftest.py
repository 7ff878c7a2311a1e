import numpy as np
import pytest


@pytest.fixture
def table():
    """Return skewed columns of very different scales, and a heavy-tailed target."""
    rng = np.random.default_rng(0)
    X = rng.lognormal(size=(400, 6)) * (rng.random((400, 6)) < 0.7)
    y = X @ [2, -1, 0, 0.5, 0, -3] + 5 + rng.standard_t(2, size=400)
    return X * [1, 1e3, 1e-2, 1, 50, 1], y


@pytest.fixture
def labelled(table):
    X, y = table
    return X, np.where(y > np.median(y), 1, -1)

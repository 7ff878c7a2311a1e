import numpy as np
import pytest

from surestep.linear_model import LinearRegressor


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_sizes_whose_products_overflow_are_refused_and_do_not_hang():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    with pytest.raises(ValueError, match="Rescale"):
        LinearRegressor(loss="quantile").fit(1e100 * X, 1e-140 * (X[:, 0] + rng.normal(size=200)))

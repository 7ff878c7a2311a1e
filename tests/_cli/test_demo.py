import re

import pytest
from matplotlib.image import imread


def test_the_demo_reaches_both_optima_and_draws_them(surestep):
    outcome = surestep("demo")
    losses = dict(re.findall(r"surestep, raw columns +(\S+) +(\S+)", outcome.out))
    # The optima of the two linear programs, from SciPy's HiGHS.
    optima = {"0.5": 78.5302, "0.9": 99.0493}
    assert {quantile: float(loss) for quantile, loss in losses.items()} == pytest.approx(
        optima, rel=1.1e-4
    )
    assert "SGDRegressor, raw columns" in outcome.out
    assert imread("surestep-demo.png").std() > 0

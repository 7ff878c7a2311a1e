import re

import pytest
from matplotlib.image import imread

from surestep._cli import spending


def test_the_demo_reaches_the_optima_and_draws_them(surestep, monkeypatch):
    monkeypatch.setattr(spending, "PATIENCE", 0.01)
    outcome = surestep("demo")
    pinball, deviance, held = map(float, re.findall(r"^surestep +([\d.]+)", outcome.out, re.M))
    # The optima by SciPy's HiGHS, and by scikit-learn on standardized columns.
    assert (pinball, deviance) == pytest.approx((99.0493, 33.8922), abs=1e-4)
    assert 88 < held < 93
    assert re.search(r"QuantileRegressor +none yet", outcome.out)
    assert imread("surestep-demo.png").std() > 0

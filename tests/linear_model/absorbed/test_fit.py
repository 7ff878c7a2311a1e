import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import surestep


@pytest.fixture
def data():
    """Firms 0 to 9 and years 0 to 3 share no row with the other firms and years."""
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(160) % 80, 4)
    data = pd.DataFrame({"firm": firm, "year": year + 4 * (firm >= 10), "x": rng.normal(size=160)})
    return data.assign(y=rng.poisson(np.exp(1 + data.x / 2 + np.sin(firm) / 2)))


def test_predictions_are_those_of_dummies_where_they_are_identified(data):
    model = surestep.fit("y ~ x | firm + year", data, loss="poisson")
    peer = smf.poisson("y ~ x + C(firm) + C(year % 4) : C(firm >= 10)", data)
    means = peer.fit(method="bfgs", gtol=1e-7, maxiter=1000, disp=False, skip_hessian=True)
    np.testing.assert_allclose(model.predict(data), means.predict(data), rtol=1e-4)
    with pytest.warns(UserWarning, match="No prediction for 1 row"):
        found = model.predict(pd.DataFrame({"firm": [0, 0], "year": [3, 4], "x": 0.0}))
    assert np.isnan(found).tolist() == [False, True]


def test_an_unseen_level_can_have_the_average_effect(data):
    model = surestep.fit("y ~ x | firm", data)
    with pytest.warns(UserWarning, match="not seen"):
        found = model.predict(data.assign(firm=99), unseen="average")
    assert np.mean(found) == pytest.approx(data.y.mean())


def short_panel(groups, length):
    rng, group = np.random.default_rng(0), np.arange(groups * length) // length
    x = rng.normal(size=len(group))
    odds = rng.normal(size=groups)[group] + x / 2
    return pd.DataFrame({"y": rng.logistic(size=len(x)) < odds, "x": x, "group": group})


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_logistic_fit_warns_where_short_groups_spoil_its_intervals():
    with pytest.warns(UserWarning, match=r"3\.0 observations .* about 50% too far from 0"):
        short = surestep.fit("y ~ x | group", short_panel(1500, 3)).tidy()
    assert short.estimate[0] == pytest.approx(0.5 * 1.5, rel=0.15)
    assert short.lower[0] > 0.5
    long = surestep.fit("y ~ x | group", short_panel(40, 30))
    assert "too far" not in str(long.summary())
    assert long.tidy().lower[0] < 0.5 < long.tidy().upper[0]

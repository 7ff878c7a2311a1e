import numpy as np
import pytest
from scipy import stats

import surestep
from surestep._statistics import Estimate, Inference, inference


def test_version_2_has_errors_but_no_covariance():
    stored = Inference("sandwich", None, ("b",), ((1.0, 2.0, None),), ((8, 8, 8),))
    estimate = stored.estimate(np.array([[5.0, 6.0, 7.0]]), ["a", "b"])
    expected = [5 + stats.t(8).isf(0.025), 6 + 2 * stats.t(8).isf(0.025), np.nan]
    assert estimate.table()["upper"] == pytest.approx(expected, nan_ok=True)
    assert np.isnan(estimate.table()["estimate"][2])
    assert np.isnan(estimate.combine([1, 1, 0]).std_error)


@pytest.mark.parametrize(
    "damage",
    [
        {"standard_errors": ((-1.0,),)},
        {"freedom": ((0.0,),)},
        {"freedom": ()},
        {"joint": (1,), "covariance": (1.0,)},
        {"joint": (0,)},
        {"drift": ((np.inf,),)},
    ],
)
def test_parts_that_disagree_are_refused(damage):
    sound = {"method": "sandwich", "standard_errors": ((1.0,),), "freedom": ((None,),)}
    Inference(**sound)
    with pytest.raises(ValueError, match=r"should|negative"):
        Inference(**sound | damage)


def test_a_noisy_covariance_is_tested_by_hotellings_rule():
    sample = np.random.default_rng(0).normal(0.5, size=(9, 3))
    mean, covariance = sample.mean(axis=0), np.cov(sample.T) / 9
    square = mean @ np.linalg.solve(covariance, mean)
    wald = Estimate(mean, covariance, np.full(3, 8.0), is_wishart=True).test("all are 0")
    assert wald.p_value == pytest.approx(stats.f(3, 6).sf(square * 6 / (3 * 8)))


def test_the_widest_factor_leaves_a_large_covariance_but_keeps_its_errors(people, monkeypatch):
    whole = surestep.fit("y ~ x + town + C(firm)", people)
    monkeypatch.setattr(inference, "_MOST_STORED", 10)
    cut = surestep.fit("y ~ x + town + C(firm)", people)
    assert cut.tidy().equals(whole.tidy())
    assert cut.test("town") == whole.test("town")
    with pytest.raises(ValueError, match="covariance"):
        cut.test("C(firm)")

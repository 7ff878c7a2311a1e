from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from surestep import _losses
from surestep._losses import loss_names, make_loss

LOSSES = {name: make_loss(name, quantile=0.8, epsilon=0.5) for name in _losses.LOSSES}
TEXTBOOK = {
    "squared_error": lambda p, y: (y - p) ** 2 / 2,
    "absolute_error": lambda p, y: abs(y - p),
    "quantile": lambda p, y: np.maximum(0.8 * (y - p), 0.2 * (p - y)),
    "huber": lambda p, y: np.where(abs(y - p) < 0.5, (y - p) ** 2 / 2, abs(y - p) / 2 - 0.125),
    "epsilon_insensitive": lambda p, y: np.maximum(abs(y - p) - 0.5, 0),
    "squared_epsilon_insensitive": lambda p, y: np.maximum(abs(y - p) - 0.5, 0) ** 2,
    "log_loss": lambda p, y: np.log1p(np.exp(-y * p)),
    "hinge": lambda p, y: np.maximum(1 - y * p, 0),
    "squared_hinge": lambda p, y: np.maximum(1 - y * p, 0) ** 2,
}
every_loss = pytest.mark.parametrize("name", LOSSES)


def draw(name):
    rng = np.random.default_rng(0)
    first, second, targets = 3 * rng.normal(size=(3, 500))
    return LOSSES[name], first, second, np.sign(targets) if LOSSES[name].classifies else targets


@every_loss
def test_value_is_the_textbook_one(name):
    loss, p, _, y = draw(name)
    np.testing.assert_allclose(loss.value(p, y), TEXTBOOK[name](p, y), atol=1e-12)


@every_loss
def test_slope_is_a_subgradient_and_the_tangent_touches_there(name):
    loss, p, other, y = draw(name)
    slope = loss.slope(p, y)
    tangent = TEXTBOOK[name](p, y) + slope * (other - p)
    assert (tangent <= TEXTBOOK[name](other, y) + 1e-9).all()
    np.testing.assert_allclose(loss.tangent(other, y, slope), tangent, atol=1e-9)


@pytest.mark.parametrize("name", [name for name, loss in LOSSES.items() if not loss.has_kinks])
def test_curvature_is_the_slopes_derivative(name):
    loss, p, _, y = draw(name)
    rise = (loss.slope(p + 1e-6, y) - loss.slope(p - 1e-6, y)) / 2e-6
    np.testing.assert_allclose(loss.curvature(loss.slope(p, y), y), rise, atol=1e-6)


@every_loss
@pytest.mark.parametrize("step", [0.01, 1.0, 100.0])
def test_clipped_slope_never_overshoots(name, step):
    loss, p, other, y = draw(name)
    shift = loss.slope(other, y)
    clipped = loss.clipped_slope(p, y, shift, step)
    difference = clipped - shift
    just_short = p - step * difference + 1e-9 * np.sign(difference)
    assert (np.sign(difference) * (loss.slope(just_short, y) - clipped) >= -1e-8).all()


@every_loss
def test_huge_predictions_do_not_overflow(name):
    p, y = np.array([-1e100, 1e100]), np.ones(2)
    with np.errstate(over="raise", invalid="raise"):
        assert np.isfinite(LOSSES[name].value(p, y)).all()
        assert np.isfinite(LOSSES[name].slope(p, y)).all()


@every_loss
def test_the_slopes_range_and_the_conjugate(name):
    loss, p, other, y = draw(name)
    ends = np.sort([loss.slope(np.full(500, far), y) for far in (-1e9, 1e9)], axis=0)
    np.testing.assert_allclose(loss.nearest_slope(other, y), other.clip(*ends), atol=1e-12)
    slope, argument = loss.slope(p, y), p if name == "log_loss" else p - y
    np.testing.assert_allclose(
        loss.conjugate(slope, y), slope * argument - TEXTBOOK[name](p, y), atol=1e-9
    )


@pytest.mark.parametrize("name", [name for name in LOSSES if name != "log_loss"])
def test_a_clipped_slope_is_a_prox_step(name):
    loss, p, other, y = draw(name)
    shift = loss.slope(other, y)
    clipped = loss.clipped_slope(p, y, shift, 0.7)
    landed = p - 0.7 * (clipped - shift)
    np.testing.assert_allclose(
        loss.tangent(landed, y, clipped), TEXTBOOK[name](landed, y), atol=1e-9
    )


@pytest.mark.parametrize("label", [-1.0, 1.0])
@pytest.mark.parametrize(("shift", "curvature"), [(0.1, 0.1875), (0.4, 0.24), (0.9, 0.25)])
def test_the_logistic_step_takes_the_greatest_curvature_on_its_way(label, shift, curvature):
    """At odds of 3, the slope's size is 1/4."""
    clipped = LOSSES["log_loss"].clipped_slope(label * np.log(3), label, -label * shift, 2.0)
    assert -label * clipped == pytest.approx(shift + (0.25 - shift) / (1 + 2 * curvature))


def test_the_logistic_loss_at_its_extremes():
    loss = LOSSES["log_loss"]
    assert loss.slope(np.array([200.0]), 1.0) * np.exp(200) == pytest.approx(-1)
    assert loss.conjugate(np.array([0.0, -1.0]), 1.0).tolist() == [0, 0]
    for label in (-1, 1):
        level = loss.best_constant(Targets(np.full(3, label)))
        assert level == pytest.approx(label * np.log(999_999))


class Targets(NamedTuple):
    values: np.ndarray

    def mean(self):
        return self.values.mean()

    def quantile(self, share):
        return np.quantile(self.values, share)


@every_loss
def test_the_best_constant_and_the_steepest_slope(name):
    loss, p, _, y = draw(name)
    y = np.where(p > 2, 1.0, -1.0) if loss.classifies else np.exp(y / 3)
    best = minimize_scalar(lambda level: TEXTBOOK[name](level, y).mean(), (-1, 1))
    exact = name in ("squared_error", "absolute_error", "quantile", "log_loss", "squared_hinge")
    level = loss.best_constant(Targets(y))
    assert TEXTBOOK[name](level, y).mean() <= best.fun * (1 + 1e-4 if exact else 1.6)
    # Far on its steeper side, a loss has the steepest slope for its value.
    far = max((abs(loss.slope(p, 1.0)), loss.value(p, 1.0)) for p in (-1e6, 1e6))
    assert loss.steepest(far[1]) == pytest.approx(far[0])


def test_what_each_loss_says_of_itself():
    def having(attribute):
        return {name for name, loss in LOSSES.items() if getattr(loss, attribute)}

    assert loss_names(classifies=True) == ["hinge", "squared_hinge", "log_loss"]
    assert having("resists_outliers") == {
        "absolute_error",
        "quantile",
        "huber",
        "epsilon_insensitive",
    }
    assert having("has_kinks") == having("resists_outliers") | {"hinge"}
    for name, loss in _losses.LOSSES.items():
        assert loss == make_loss(name, quantile=0.5, epsilon=0.1)

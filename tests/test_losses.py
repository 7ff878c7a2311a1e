import numpy as np
import pytest

from surestep import losses

LOSSES = losses.regression_losses(quantile=0.8, epsilon=0.5) | losses.CLASSIFICATION_LOSSES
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
    return LOSSES[name], first, second, np.sign(targets) if LOSSES[name].margin else targets


@every_loss
def test_value_is_the_textbook_one(name):
    loss, p, _, y = draw(name)
    np.testing.assert_allclose(losses.value(loss, p, y), TEXTBOOK[name](p, y), atol=1e-12)


@every_loss
def test_slope_is_a_subgradient_and_the_minorant_is_its_tangent(name):
    loss, p, other, y = draw(name)
    slope = losses.slope(loss, p, y)
    tangent = TEXTBOOK[name](p, y) + slope * (other - p)
    assert (tangent <= TEXTBOOK[name](other, y) + 1e-9).all()
    np.testing.assert_allclose(losses.minorant(loss, other, y, slope), tangent, atol=1e-9)


@pytest.mark.parametrize("name", [name for name, loss in LOSSES.items() if not loss.kinked])
def test_curvature_is_the_slopes_derivative(name):
    loss, p, _, y = draw(name)
    rise = (losses.slope(loss, p + 1e-6, y) - losses.slope(loss, p - 1e-6, y)) / 2e-6
    np.testing.assert_allclose(losses.curvature(loss, losses.slope(loss, p, y)), rise, atol=1e-6)


@every_loss
@pytest.mark.parametrize("reach", [0.01, 1.0, 100.0])
def test_clipped_slope_never_overshoots(name, reach):
    loss, p, other, y = draw(name)
    shift = losses.slope(loss, other, y)
    clipped = losses.clipped_slope(loss, p, y, shift, reach)
    difference = clipped - shift
    just_short = p - reach * difference + 1e-9 * np.sign(difference)
    assert (np.sign(difference) * (losses.slope(loss, just_short, y) - clipped) >= -1e-8).all()


@every_loss
def test_huge_predictions_do_not_overflow(name):
    p, y = np.array([-1e100, 1e100]), np.ones(2)
    with np.errstate(over="raise", invalid="raise"):
        assert np.isfinite(losses.value(LOSSES[name], p, y)).all()
        assert np.isfinite(losses.slope(LOSSES[name], p, y)).all()

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import xlogy

from surestep import _losses
from surestep._losses import loss_names, make_loss
from surestep._losses.protocol import on_residuals

LOSSES = {
    name: make_loss(name, quantile=0.8, epsilon=0.5, power=1.25, theta=2.5)
    for name in _losses.LOSSES
    if name != "multinomial"
} | {"binomial": _losses.BINOMIAL}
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
    "poisson": lambda p, y: xlogy(y, y / np.exp(p)) - y + np.exp(p),
    "gamma": lambda p, y: np.log(np.exp(p) / y) + y / np.exp(p) - 1,
    "tweedie": lambda p, y: (
        y**0.75 / (-0.25 * 0.75) + y * np.exp(p) ** -0.25 / 0.25 + np.exp(p) ** 0.75 / 0.75
    ),
    "negative_binomial": lambda p, y: (
        xlogy(y, y) - y * p - (y + 2.5) * (np.log(y + 2.5) - np.logaddexp(p, np.log(2.5)))
    ),
    "binomial": lambda p, y: (
        xlogy(y, y) + xlogy(1 - y, 1 - y) + y * np.logaddexp(0, -p) + (1 - y) * np.logaddexp(0, p)
    ),
}
TRIALS = ["negative_binomial", "binomial"]
LOG_LINKS = ["poisson", "gamma", "tweedie"]
PIECEWISE = [name for name in LOSSES if name not in (*LOG_LINKS, *TRIALS, "log_loss")]
every_loss = pytest.mark.parametrize("name", LOSSES)


def draw(name):
    rng = np.random.default_rng(0)
    first, second, targets = 3 * rng.normal(size=(3, 500))
    if name == "binomial":
        return LOSSES[name], first / 3, second / 3, (0.5 + targets / 8).clip(0, 1)
    if name in (*LOG_LINKS, "negative_binomial"):
        targets = np.exp(targets / 3) * ((targets > -2) | (name == "gamma"))
        return LOSSES[name], first / 3, second / 3, targets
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
    np.testing.assert_allclose(loss.tangent(p, y, slope), TEXTBOOK[name](p, y), atol=1e-9)
    if name != "tweedie":
        np.testing.assert_allclose(loss.tangent(other, y, slope), tangent, atol=1e-9)


@pytest.mark.parametrize("distance", [0.01, 0.1, 1.0, 10.0])
def test_a_tweedie_tangent_is_never_too_high_and_nears_the_highest_fast(distance):
    loss, p, other, y = draw("tweedie")
    other = p + distance * np.sign(other)
    highest = TEXTBOOK["tweedie"](p, y) + loss.slope(p, y) * (other - p)
    shortfall = highest - loss.tangent(other, y, loss.slope(p, y))
    assert shortfall.min() > -1e-9
    assert distance > 1 or shortfall.max() < distance**4


@pytest.mark.parametrize("name", LOG_LINKS)
def test_exponentials_stop_short_of_overflow_and_tangents_outlive_underflow(name):
    loss, far = LOSSES[name], np.array([-1e9 if name == "gamma" else 1e9])
    assert np.log(abs(loss.slope(far, 1.0))) == pytest.approx(500)
    p, y = abs(far) * (1 if name == "gamma" else -1), np.array([1.0 * (name == "gamma")])
    assert loss.tangent(p, y, loss.slope(p, y)) == pytest.approx(loss.value(p, y))
    assert loss.tangent(p, y, np.array([0.5])) < loss.value(p, y) - 100


@pytest.mark.parametrize("name", LOG_LINKS)
def test_a_log_link_keeps_the_digits_of_a_close_fit(name):
    power, y = {"poisson": 1, "gamma": 2, "tweedie": 1.25}[name], np.array([1e6])
    expected = y ** (2 - power) * 1e-7**2 / 2
    assert LOSSES[name].value(np.log(y) + 1e-7, y) / expected == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("name", LOG_LINKS)
@pytest.mark.parametrize("size", [1e-100, 1e100])
def test_a_log_link_is_exact_at_the_ends_of_its_domain(name, size):
    loss, p, other, y = draw(name)
    y = np.minimum(y, 1) if size > 1 else np.maximum(y, 1)
    _losses.check_targets(loss, size * y)
    unit, moved = size**loss.rise, (p + np.log(size), size * y)
    np.testing.assert_allclose(loss.value(*moved) / unit, loss.value(p, y), atol=1e-9)
    np.testing.assert_allclose(loss.slope(*moved) / unit, loss.slope(p, y), atol=1e-9)
    tangent = loss.tangent(*moved, unit * loss.slope(other, y))
    np.testing.assert_allclose(tangent / unit, loss.tangent(p, y, loss.slope(other, y)), atol=1e-8)


@pytest.mark.parametrize(
    ("name", "targets", "message"),
    [
        ("poisson", [0, 1, -1], r"are 0 or positive.* Row 2 .* has -1\.$"),
        ("tweedie", [2e100, 0, 5e-101], r"Row 0 .* has 2e\+100, and 1 more are"),
        ("binomial", [0, 1, 1.5], r"are from 0 to 1.* Row 2 .* has 1.5\.$"),
        ("negative_binomial", [0, -2], r"are 0 or positive.* Row 1 .* has -2\.$"),
        ("gamma", [1, 0, 2], r"are positive.* Row 1 .* has 0\.$"),
    ],
)
def test_a_target_outside_the_domain_is_located(name, targets, message):
    with pytest.raises(ValueError, match=message):
        _losses.check_targets(LOSSES[name], np.array(targets, float))


@pytest.mark.parametrize("name", [name for name, loss in LOSSES.items() if not loss.has_kinks])
def test_curvature_is_the_slopes_derivative(name):
    loss, p, _, y = draw(name)
    rise = (loss.slope(p + 1e-6, y) - loss.slope(p - 1e-6, y)) / 2e-6
    np.testing.assert_allclose(loss.curvature(p, y), rise, atol=1e-6)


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
def test_the_slopes_range_and_the_direction_of_endless_descent(name):
    loss, _, other, y = draw(name)
    ends = np.sort([loss.slope(np.full(500, far), y) for far in (-1e9, 1e9)], axis=0)
    np.testing.assert_allclose(
        loss.nearest_slope(3 * other, y), (3 * other).clip(*ends), atol=1e-12
    )
    falls = [TEXTBOOK[name](30.0 * side, y) < TEXTBOOK[name](25.0 * side, y) for side in (-1, 1)]
    np.testing.assert_array_equal(loss.escape(y), 1.0 * falls[1] - falls[0])


@every_loss
@pytest.mark.parametrize("objective", [1e-4, 1.0, 1e4])
def test_a_long_move_pays_for_its_room_and_more_room_would_not_be_paid(name, objective):
    loss, p, _, y = draw(name)
    shift, moves = loss.slope(p, y), np.r_[-1, 1] * np.logspace(-4, 2.5, 200)[:, None]
    moves, room = moves.reshape(-1, 1), loss.room(p, y, shift, objective)
    # Where slopes have no end at zero, the room is measured from the loss itself.
    is_relative = not on_residuals(loss)
    p = p if is_relative else y
    rise = TEXTBOOK[name](p + moves, y) - TEXTBOOK[name](p, y) - is_relative * shift * moves
    if loss.classifies:
        np.testing.assert_array_equal(room, abs(shift))
        return
    assert ((room * abs(moves) - rise).max(axis=0) <= 2.01 * objective).all()
    assert np.median((3 * room * abs(moves) - rise).max(axis=0)) > min(objective, 5)


@pytest.mark.parametrize("name", PIECEWISE)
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


@pytest.mark.parametrize(("shift", "curvature"), [(3.0, 7.25), (-3.0, 8.75), (11.0, 12.25)])
def test_the_tweedie_step_bounds_the_curvature_on_its_way(shift, curvature):
    """At a mean of 16 and a target of 8, the slope is 8 - 4 and the curvature 6 + 1."""
    clipped = LOSSES["tweedie"].clipped_slope(np.log(16), 8.0, shift, 2.0)
    assert clipped == pytest.approx(shift + (4 - shift) / (1 + 2 * curvature))


def test_the_logistic_loss_at_its_extremes():
    loss = LOSSES["log_loss"]
    assert loss.slope(np.array([200.0]), 1.0) * np.exp(200) == pytest.approx(-1)
    assert loss.slope(np.array([1e9]), 1.0) * np.exp(300) == pytest.approx(-1)
    assert loss.conjugate(np.array([0.0, -1.0]), 1.0).tolist() == [0, 0]
    for label in (-1, 1):
        level = loss.best_constant(Targets(np.full(3, label)))
        assert level == pytest.approx(label * np.log(999_999))


class Targets:
    mean, largest, quantile = map(staticmethod, (np.mean, np.max, np.quantile))

    def __init__(self, targets, offsets=0.0):
        self.targets, self.offsets = targets, np.broadcast_to(offsets, targets.shape)


@every_loss
def test_the_best_constant(name):
    loss, p, _, y = draw(name)
    y = np.where(p > 2, 1.0, -1.0) if loss.classifies else y if loss.logit_link else np.exp(y / 3)
    offsets = 3 + p * (not (loss.classifies or loss.logit_link)) / 3
    best = minimize_scalar(lambda level: TEXTBOOK[name](level + offsets, y).mean(), (-4, -2))
    rough = name in ("huber", "epsilon_insensitive", "squared_epsilon_insensitive", "hinge")
    level = loss.best_constant(Targets(y, offsets))
    slack = 1.6 if rough else 1.01 if name == "negative_binomial" else 1 + 1e-4
    assert TEXTBOOK[name](level + offsets, y).mean() <= best.fun * slack
    assert loss.best_constant(Targets(y, offsets + 1e4)) == pytest.approx(level - 1e4)


def test_a_negative_binomial_of_large_theta_is_poissons_to_many_digits():
    poisson, p, other, y = draw("poisson")
    loss, slope = make_loss("negative_binomial", theta=1e12), poisson.slope(other, y)
    np.testing.assert_allclose(loss.value(p, y), poisson.value(p, y), rtol=1e-9)
    np.testing.assert_allclose(loss.tangent(p, y, slope), poisson.tangent(p, y, slope), atol=1e-9)


@pytest.mark.parametrize("name", TRIALS)
def test_far_odds_lie_on_the_asymptotes(name):
    p = np.array([-1e4, -301, -50, 50, 301, 1e4])
    np.testing.assert_allclose(LOSSES[name].value(p, 0.25), TEXTBOOK[name](p, 0.25), rtol=1e-12)


def test_counts_that_are_all_zero_have_a_finite_start():
    assert LOSSES["poisson"].best_constant(Targets(np.zeros(3))) == 0


def test_what_each_loss_says_of_itself():
    def having(attribute):
        return {name for name, loss in LOSSES.items() if getattr(loss, attribute)}

    assert loss_names(classifies=True) == ["hinge", "squared_hinge", "log_loss", "multinomial"]
    assert having("log_link") == {*LOG_LINKS, "negative_binomial"}
    assert having("logit_link") == {"log_loss", "binomial"}
    assert {name for name, loss in LOSSES.items() if not on_residuals(loss)} == {
        *LOG_LINKS,
        *TRIALS,
        *having("classifies"),
    }
    assert having("resists_outliers") == {
        "absolute_error",
        "quantile",
        "huber",
        "epsilon_insensitive",
    }
    assert having("has_kinks") == having("resists_outliers") | {"hinge"}
    for name, loss in _losses.LOSSES.items():
        usual = make_loss(name, quantile=0.5, epsilon=0.1, power=1.5, theta=1.0)
        assert loss == usual or name == "multinomial"

"""Values worked by hand, where test_losses.py checks only an inequality."""

import numpy as np
import pytest

from surestep._losses import make_loss


def loss(name):
    return make_loss(name, quantile=0.8, epsilon=0.5, power=1.25)


@pytest.mark.parametrize(
    ("name", "shift", "objective", "room"),
    [
        ("squared_error", 0.0, 8.0, 4.0),
        # The widest slope is 1, whose conjugate of 0.5 is five times twice the objective.
        ("epsilon_insensitive", 0.0, 0.05, 0.2),
        # At a mean of 4 and a target of 1, Poisson's curvature is 4 and its slopes end at -1.
        ("poisson", 50.0, 1.0, 2.0),
        ("poisson", 50.0, 100.0, 4.0),
        ("poisson", -0.5, 100.0, 0.5),
        ("gamma", 0.9, 100.0, 0.1),
    ],
)
def test_room(name, shift, objective, room):
    assert loss(name).room(
        np.log([4.0]), np.ones(1), np.full(1, shift), objective
    ) == pytest.approx(room)


def test_a_parabola_is_curved_at_its_lowest_point_too():
    assert loss("squared_error").curvature(np.ones(1), np.ones(1)) == 1


@pytest.mark.parametrize("prediction", [-50.0, 50.0])
def test_the_logistic_curvature_keeps_its_digits_on_both_sides(prediction):
    assert loss("log_loss").curvature(np.full(1, prediction), 1.0) * np.exp(50) == pytest.approx(1)


def test_no_row_of_a_regression_escapes():
    assert loss("huber").escape(np.array([0.0, 2.0])).tolist() == [0, 0]


def test_a_steep_tweedie_tangent_leaves_the_rising_part_flat():
    """At a mean of 1 and a target of 1, the falling part 4 exp(-p / 4) takes the whole slope."""
    above_flat, above_steep = 1 / 0.75, 4 * (100 * np.log(100) - 99)
    assert loss("tweedie").tangent(np.zeros(1), 1.0, -100.0) == pytest.approx(
        -above_flat - above_steep
    )

import numpy as np
import pytest

from surestep import prox
from surestep.theory import restricted_gap


def rotation(y):
    return np.array([y[1], -y[0]])


@pytest.mark.parametrize(
    ("operator", "x", "radius", "penalty", "gap"),
    [
        (rotation, [0, 0], 1, None, 0),
        (rotation, [3e-9, 4e-9], 2, None, 1e-8),
        (lambda y: y, [3, 4], 10, None, 25 / 4),  # The maximum is at x / 2,
        (lambda y: y, [3, 4], 1, None, 5 - 1),  # or on the sphere.
        (rotation, [0.3, 0.4], 10, prox.Box(-1, 1), 0.7),  # At a corner.
        (rotation, [0, 1], 1.2, prox.Box(-1, 1), 1),
        (rotation, [4, 5], 2, prox.L1(1.0), 9 + 2 * 5),  # Shrinking (4, 5) leaves (3, 4).
        (rotation, [2, 0], 1, prox.Box(-1, 1), np.inf),
    ],
)
def test_closed_forms(operator, x, radius, penalty, gap):
    assert restricted_gap(operator, x, [0, 0], radius, penalty) == pytest.approx(gap, rel=1e-6)


def test_an_ill_conditioned_affine_operator():
    rng = np.random.default_rng(0)
    skew, solution, error = rng.normal(size=(5, 5)), rng.normal(size=5), rng.normal(size=5)
    curvatures = np.logspace(-3, 0, 5)
    matrix = np.diag(curvatures) + skew - skew.T
    gap = restricted_gap(lambda y: matrix @ (y - solution), solution + error, solution, 1e4)
    assert gap == pytest.approx(np.sum((error @ matrix) ** 2 / (4 * curvatures)), rel=1e-6)


def test_a_matrix_game_has_its_duality_gap():
    payoff = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]])
    u, v = x = np.array([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]])
    gap = restricted_gap(
        lambda y: [payoff @ y[1], -y[0] @ payoff], x, np.full((2, 3), 1 / 3), 2, prox.Simplex()
    )
    assert gap == pytest.approx((u @ payoff).max() - (payoff @ v).min())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((rotation, [1], [0, 0], 1), "same shape"),
        ((rotation, [1, 1], [0, 0], 0), "radius"),
        ((np.sum, [1, 1], [0, 0], 1), "operator"),
        ((rotation, [1, 1], [5, 0], 1, prox.Box(-1, 1)), "constraints"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        restricted_gap(*arguments)

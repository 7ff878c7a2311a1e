import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from surestep import minibatch
from surestep._losses import LOSSES

LOSS = LOSSES["multinomial"]


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    return *3 * rng.normal(size=(2, 200, 4)), np.eye(4)[rng.integers(4, size=200)]


def test_the_formulas_are_the_textbook_ones(rows):
    scores, other, labels = rows
    value, slope = -(labels * log_softmax(scores, axis=1)).sum(1), softmax(scores, axis=1) - labels
    np.testing.assert_allclose(LOSS.value(scores, labels), value, atol=1e-12)
    np.testing.assert_allclose(LOSS.slope(scores, labels), slope, atol=1e-12)
    tangent = value + (slope * (other - scores)).sum(1)
    np.testing.assert_allclose(LOSS.tangent(other, labels, slope), tangent, atol=1e-9)
    assert LOSS.classifies
    assert not any([LOSS.has_kinks, LOSS.resists_outliers, LOSS.log_link])


def test_shifts_are_brought_among_the_slopes():
    shifts, labels = np.array([[5, -1, 0.25], [0, 3, 1]]), np.eye(3)[[0, 0]]
    assert LOSS.nearest_slope(shifts, labels).tolist() == [[-0.25, 0, 0.25], [-1, 0.75, 0.25]]


def test_sure_rows_keep_their_digits_and_nothing_overflows():
    scores, labels = np.array([[1e4, 1e4 - 100, 0], [0, 1e4, 0]]), np.eye(3)[[0, 0]]
    slopes = LOSS.slope(scores, labels)
    for result in (LOSS.value(scores, labels), LOSS.tangent(scores, labels, slopes)):
        assert result / [np.exp(-100), 1e4] == pytest.approx([1, 1], rel=1e-9)
    assert slopes[0] / np.exp(-100) == pytest.approx([-1, 1, 0])


def test_a_minibatch_oracle_takes_a_column_for_each_class():
    oracle = minibatch("multinomial", np.ones((4, 1)), [0, 1, 2, 2])
    value, gradient = oracle(np.zeros((1, 3)), np.random.default_rng(0))
    assert value == pytest.approx(np.log(3))
    np.testing.assert_allclose(gradient, [[1 / 12, 1 / 12, -1 / 6]])
    with pytest.raises(ValueError, match="3 classes"):
        oracle(np.zeros(1), np.random.default_rng(0))
    with pytest.raises(ValueError, match="labels of 0, 1, 2"):
        minibatch("multinomial", np.ones((2, 1)), [-1, 1])
    with pytest.raises(ValueError, match="Row 1"):
        minibatch("poisson", np.ones((2, 1)), [0, -1])

"""SureStep's rule, on NumPy arrays with no backend, against its twin."""

import numpy as np
import pytest
import twins

from surestep._rules.sure_step import Batch, Statistics, SureStepRule
from surestep._rules.updates import MeasureGradient


@pytest.mark.parametrize(
    ("stress", "robust", "bound"),
    [
        *((each, True, 0.0) for each in twins.STRESSES),
        ("noisy", False, 0.0),
        ("near its bound", True, -1e-4),
    ],
)
def test_the_rule_follows_its_twin(stress, robust, bound):
    rule, means, sums, outliers = SureStepRule(), Statistics(*[0.0] * 8), (0.0, 0.0), 0
    y, z, square = np.ones(3), np.ones(3), np.zeros(3)
    twin = twins.SureStep(y, bound, robust)
    for k, batch in enumerate(twins.batches(stress)):
        loss, g = batch(twin.y)
        twin.step(loss, g)
        squared_norm, l1_norm = map(sum, MeasureGradient().apply(g, y)[1])
        seen = Batch(rule.heard(means, loss, squared_norm**0.5), squared_norm**0.5, l1_norm, *sums)
        means, update, outlier = rule.plan(means, k, seen, bound, robust)
        (y, z, square), terms = update.apply(g, y, z, square)
        sums, outliers = map(sum, terms), outliers + robust * outlier
        assert update.step == pytest.approx(twin.step_size, rel=1e-6, abs=1e-11)
    np.testing.assert_allclose([y, z, rule.x_from(y, z)], [twin.y, twin.z, twin.x], rtol=1e-8)
    np.testing.assert_allclose(rule.y_from(twin.x, twin.z), twin.y)
    assert outliers == twin.outliers


def test_without_a_loss_a_step_along_a_new_gradient_has_length_one():
    values, norm = 40_000, 3.0
    batch = Batch(0.0, norm, norm * values**0.5, power=0.0, lead=0.0)
    _, update, _ = SureStepRule().plan(Statistics(*[0.0] * 8), 0, batch, 0.0, True)
    # The first step is a fiftieth, and the smallest step comes on top.
    assert 50 * update.step == pytest.approx(values**-0.5 + 1e-4)


@pytest.mark.parametrize(("loss", "heard"), [(1.9e-4, 0), (2.1e-4, 2.1e-4), (-2.1e-4, -2.1e-4)])
def test_a_first_loss_counts_unless_it_is_rounding_beside_the_gradient(loss, heard):
    assert SureStepRule().heard(Statistics(*[0.0] * 8), loss, norm=2.0) == heard

"""SureStep's rule, on NumPy arrays with no backend, against its twin."""

import numpy as np
import pytest
import twins

from surestep._rules import muon
from surestep._rules.sure_step import Batch, Statistics, SureStepRule
from surestep._rules.updates import MeasureSizes


@pytest.mark.parametrize(
    ("stress", "robust", "bound"),
    [
        *((each, True, None) for each in twins.STRESSES),
        ("noisy", False, None),
        *((each, True, 0.0) for each in ("near its bound", "zeros", "zero loss")),
        ("near its bound", True, 1e-5),
    ],
)
def test_the_rule_follows_its_twin(stress, robust, bound):
    rule, means, sums, outliers = SureStepRule(), Statistics(), (0.0, 0.0, 0.0), 0
    y = z = np.ones(3) * (stress != "tiny weights")
    square, twin = np.zeros(3), twins.SureStep(y, bound, robust)
    for k, batch in enumerate(twins.batches(stress)):
        loss, g = batch(twin.y)
        twin.step(loss, g)
        sizes = map(sum, MeasureSizes(1.0).apply(g, y)[1])
        plan = rule.plan(means, k, Batch(loss, *sizes, *sums), bound, robust)
        (y, z, square), terms = rule.move(plan, plan.step, 0.0, 1.0).apply(g, y, z, square)
        means, sums, outliers = plan.statistics, map(sum, terms), outliers + plan.outlier
        assert plan.step == pytest.approx(twin.step_size, rel=1e-6, abs=1e-14)
    np.testing.assert_allclose([y, z, rule.x_from(y, z)], [twin.y, twin.z, twin.x], rtol=1e-7)
    np.testing.assert_allclose(rule.y_from(twin.x, twin.z), twin.y)
    assert outliers == twin.outliers


def test_the_first_step_by_hand():
    batch = Batch(0.0, 9.0, 100.0, count=50_000, power=0.0, lead=0.0, last_count=0.0)
    # The jitter starts at 1, and a tenth of the warm-up has passed.
    step = 0.27 / (0.08**2 + 1.001) ** 0.5 / 300 / 10
    assert SureStepRule().plan(Statistics(), 0, batch, None, True).step == pytest.approx(step)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muons_direction_is_near_the_polar_factor(shape):
    mean = 1e-6 * np.random.default_rng(0).normal(size=shape)
    left, _, right = np.linalg.svd(mean, full_matrices=False)
    inner = left.T @ muon.direction(mean) @ right.T / (0.6 * 32**0.5)
    np.testing.assert_allclose(inner, np.eye(8), atol=0.33)
    np.testing.assert_allclose(inner, np.diag(np.diag(inner)), atol=1e-12)

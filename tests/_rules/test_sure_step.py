"""SureStep's rule, on NumPy arrays with no backend, against its twin."""

import numpy as np
import pytest
import twins

from surestep._rules import muon
from surestep._rules.sure_step import Batch, Statistics, SureStepRule
from surestep._rules.updates import MeasureSizes

RULE = SureStepRule()


class Run:
    def __init__(self, start, *options):
        self.y, self.z, self.square, self.options = start, start, 0 * start, options
        self.means, self.sums, self.steps = Statistics(), (0.0, 0.0, 0.0), 0

    def step(self, loss, g):
        sizes = map(sum, MeasureSizes(1.0).apply(g, self.y)[1])
        plan = RULE.plan(self.means, self.steps, Batch(loss, *sizes, *self.sums), *self.options)
        move = RULE.move(plan, plan.step, 0.0, 1.0)
        (self.y, self.z, self.square), terms = move.apply(g, self.y, self.z, self.square)
        self.means, self.sums, self.steps = plan.statistics, map(sum, terms), self.steps + 1
        self.x = RULE.x_from(self.y, self.z)
        return plan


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
    start = np.ones(3) * (stress != "tiny weights")
    run, twin, outliers = Run(start, bound, robust), twins.SureStep(start, bound, robust), 0
    for batch in twins.batches(stress):
        loss, g = batch(twin.y)
        twin.step(loss, g)
        plan = run.step(loss, g)
        outliers += plan.outlier
        assert plan.step == pytest.approx(twin.step_size, rel=1e-6, abs=1e-14)
    np.testing.assert_allclose([run.y, run.z, run.x], [twin.y, twin.z, twin.x], rtol=1e-7)
    np.testing.assert_allclose(RULE.y_from(twin.x, twin.z), twin.y)
    assert outliers == twin.outliers


@pytest.mark.parametrize("seed", range(3))
def test_an_overshoot_of_a_distant_mean_is_repaid(seed):
    """A Gaussian's mean and the logarithm of its deviation, from zero."""
    rng, run = np.random.default_rng(seed), Run(np.zeros(2), "auto", True)
    for sample in rng.normal(50, 5, (2500, 32)):
        mean, deviation = run.y[0], np.exp(run.y[1])
        r = (sample - mean) / deviation
        run.step(run.y[1] + np.mean(r**2) / 2, np.array([-r.mean() / deviation, 1 - np.mean(r**2)]))
    assert (run.x[0], np.exp(run.x[1])) == pytest.approx((50, 5), abs=0.3)


def test_the_first_step_by_hand():
    batch = Batch(0.0, 9.0, 100.0, count=50_000, power=0.0, lead=0.0, last_count=0.0)
    # The jitter starts at 1, and a tenth of the warm-up has passed.
    step = 0.27 / (0.08**2 + 1.001) ** 0.5 / 300 / 10
    assert RULE.plan(Statistics(), 0, batch, None, True).step == pytest.approx(step)


def test_hidden_matrices_are_told_by_name():
    ends = ["tok_emb.weight", "tokenEmbedding/w", "lm_head.weight", "head_0/kernel", "positions"]
    hidden = ["multi_head_attention.q", "sa.heads.0.key", "position_wise.w1", "ensemble.0.fc"]
    assert [name for name in ends + hidden if muon.is_hidden(name, 8, 8)] == hidden


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muons_direction_is_near_the_polar_factor(shape):
    mean = 1e-6 * np.random.default_rng(0).normal(size=shape)
    left, _, right = np.linalg.svd(mean, full_matrices=False)
    inner = left.T @ muon.direction(mean) @ right.T / (0.6 * 32**0.5)
    np.testing.assert_allclose(inner, np.eye(8), atol=0.33)
    np.testing.assert_allclose(inner, np.diag(np.diag(inner)), atol=1e-12)

"""SureStep's rule, on NumPy arrays with no backend: its twin, and what it keeps true.

Each property is also run with its own part of the rule removed, and must then fail.
"""

import numpy as np
import pytest
import twins
from scipy.special import expit, logit, softmax

from benchmarks.networks.ablated import Trendless, Undithered
from surestep._rules import muon, stamps
from surestep._rules.sure_step import (
    Batch,
    InterceptMove,
    Measure,
    Options,
    Skew,
    Statistics,
    Sums,
    SureStepRule,
    intercept_size,
    shortening,
)

RULE = SureStepRule()


class Run:
    def __init__(self, start, rule=RULE, intercepts=slice(0), **options):
        self.intercepts = intercepts
        self.y, self.rule, self.options = np.array(start, float), rule, Options(**options)
        self.lag, self.square = 0 * self.y, 0 * self.y
        self.statistics, self.sums, self.steps = Statistics(fresh=self.y.size), Sums(), 0

    @property
    def x(self):
        edited = stamps.is_edited(self.y, self.lag, self.square)
        return np.where(edited, self.y, self.y - self.lag)

    @property
    def z(self):
        return self.x + self.lag / self.rule.z_share(self.statistics)

    def step(self, g, loss=0.0, lr=1.0):
        sizes = (float(term.sum()) for term in Measure(1.0).apply(g, self.y)[1])
        batch = Batch(float(loss), *sizes, lr)
        plan = self.rule.plan(self.statistics, self.steps, batch, self.sums, self.options)
        move = self.rule.move(plan, lr, lr * plan.statistics.step_size, 0.0, 1.0)
        move = stamps.Stamped(InterceptMove(*move))
        (self.y, self.lag, self.square), terms = move.apply(g, self.y, self.lag, self.square)
        terms = *terms[:-3], *(term[self.intercepts] for term in terms[-3:])
        self.statistics, self.steps = plan.statistics, self.steps + 1
        self.sums = Sums(*(float(term.sum()) for term in terms))
        return plan

    def on(self, gradient, samples):
        for sample in samples:
            self.step(gradient(self.y, sample))
        return self


def without(**findings):
    """Return the rule with some of the vote's findings fixed, and nothing unclipped besides."""

    class Blind(SureStepRule):
        def _skew(self, *arguments):
            new, skew = super()._skew(*arguments)
            return new, skew._replace(**findings)

        def _unclipped(self, t, count):
            return 0.0

    return Blind()


class EveryTail(type(without())):
    def _is_in_tail(self, statistics):
        return True


class FallingNorm(SureStepRule):
    """Its usual norm follows the recent gradients down."""

    def _clip(self, old, t, *rest):
        recent = 0.9 * old.mean_squared_norm + 0.1 * old.gradient_norm**2
        recent = min(recent, old.mean_squared_norm)
        old = old._replace(usual_norm=0.0, highest_usual_norm=0.0, mean_squared_norm=recent)
        return super()._clip(old, t, *rest)


class PeakNorm(SureStepRule):
    """Its usual norm keeps its peak, whatever comes."""

    def _settle(self, old, *rest):
        return old


class SunkenNorm(SureStepRule):
    """Its usual norm does not return toward its peak."""

    def _settle(self, old, *rest):
        return min(old, super()._settle(old, *rest), key=lambda each: each.usual_norm)


class ForgottenPeak(SureStepRule):
    """What it finds credible falls with its usual norm."""

    def _clip(self, old, *rest):
        return super()._clip(old._replace(highest_usual_norm=0.0), *rest)


class FullMomentum(SureStepRule):
    """Its momentum rises as the gain falls, whatever the noise."""

    def z_share(self, statistics):
        return super().z_share(statistics._replace(mean_variation=0.0))


class Unforgetting(SureStepRule):
    def _forget(self, old, *rest):
        return old._replace(age=old.age + 1)


class FixedBand(SureStepRule):
    """Noise shortens its step, but leaves its band as wide."""

    def _shorten(self, *arguments):
        new = super()._shorten(*arguments[:-1], 0.0)
        return new._replace(step_size=new.step_size / shortening(arguments[-1]))


class Ratchet(SureStepRule):
    """Only descent raises its gain."""

    def _shorten(self, old, weight, ratio, *rest):
        new = super()._shorten(old, weight, ratio, *rest)
        rose = ratio > 0 and new.gain > old.gain
        return super()._shorten(old, 0.0, ratio, *rest) if rose else new


class PlainMean(SureStepRule):
    """It sets the intercepts against the plain mean of |d|, zeros and all."""

    def _votes(self, old, cosine, sums):
        as_if_even = sums.direction_norm**2 / max(sums.trained, 1)
        return super()._votes(old, cosine, sums._replace(squared_direction=as_if_even))


def squared_error(y, target):
    return y - target


def errors_of_a_network(rule, X, truth, rng, noise=0.3, steps=5000, intercepts=slice(0)):
    """Train 48 hidden units on the truth plus noise, and return their error in each row."""
    X = np.c_[X, np.ones(len(X))]

    def forward(weights, rows):
        first, last = weights[:-49].reshape(-1, 48), weights[-49:-1]
        hidden = np.maximum(X[rows] @ first, 0)
        return hidden, hidden @ last + weights[-1] - truth[rows]

    def gradient(weights, rows):
        hidden, errors = forward(weights, rows)
        errors += noise * rng.normal(size=len(rows))
        first = X[rows].T @ (np.outer(errors, weights[-49:-1]) * (hidden > 0))
        return np.r_[first.ravel(), errors @ hidden, errors.sum()]

    run = Run(rng.uniform(-0.15, 0.15, 48 * X.shape[1] + 49), rule, intercepts)
    run.on(gradient, rng.integers(len(X), size=(steps, 32)))
    return forward(run.x, slice(None))[1]


@pytest.mark.parametrize(
    ("stress", "robust", "bound"),
    [
        *((each, True, None) for each in twins.STRESSES),
        ("noisy", False, None),
        *((each, True, 0.0) for each in ("near its bound", "zeros", "zero loss")),
        ("near its bound", True, 1e-5),
    ],
)
@pytest.mark.parametrize(("intercepts", "pretrained"), [([], False), ([], True), ([0, 2], False)])
def test_the_rule_follows_its_twin(stress, robust, bound, intercepts, pretrained):
    start, outliers = np.ones(3) * (stress != "tiny weights"), 0
    run = Run(start, RULE, intercepts, lower_bound=bound, robust=robust)
    twin = twins.SureStep(start, bound, robust)
    twin.intercepts, twin.pretrained = intercepts, pretrained
    run.statistics = Statistics(pretrained=3.0) if pretrained else run.statistics
    for batch in twins.batches(stress):
        loss, g = batch(twin.y)
        twin.step(loss, g)
        outliers += run.step(g, loss).clipped
        assert run.statistics.step_size == pytest.approx(twin.step_size, rel=1e-6, abs=1e-14)
    ours = run.y, run.z, run.x
    np.testing.assert_allclose(ours, [twin.y, twin.z, twin.x], rtol=1e-7, atol=1e-12)
    assert outliers == twin.outliers


def test_the_first_step_by_hand():
    # The norm's variation starts at 1, as does the age.
    step = 0.02 * 0.22 / 10 / (1 + 1 / 0.2401) ** 0.5
    plan = RULE.plan(Statistics(), 0, Batch(0.0, 9.0, count=700, lr=1.0), Sums(), Options())
    assert plan.statistics.step_size == pytest.approx(step)


@pytest.mark.parametrize(
    ("noise", "ratio", "gain", "step"),
    [
        (0, -0.1, 0.6, 1.2),
        (0, 0.39, 0.5, 1),
        (0, 0.41, 0.45, 0.9),
        (3, 0.46, 31 / 60, 31 / 60),
        (3, 0.47, 0.45, 0.45),
    ],
)
def test_the_gain_by_hand(noise, ratio, gain, step):
    old = Statistics(gain=0.5, full_step=2.0, step_size=1.0)
    new = RULE._shorten(old, weight=0.4, ratio=ratio, growth=0.2, size=1.0, noise=noise)
    assert (new.gain, new.step_size) == pytest.approx((gain, step))


@pytest.mark.parametrize(("dither", "vote"), [(0.2, 0.3), (-0.2, -0.7), (0.0, 0.0)])
def test_the_averages_excess_loss_by_hand(dither, vote):
    """This step has half of the window's weight."""
    old = Statistics(age=6, step_size=2, last_dither=dither, excess_loss=1, excess_variance=4)
    new, _ = RULE._compare(old, Sums(metric_norm=1, lead=5), Skew(0.0, False))
    assert (new.excess_loss, new.excess_variance) == pytest.approx((0.5 + vote, 1 + vote**2))


@pytest.mark.parametrize(
    ("t", "count", "ratio", "z_score", "lag", "skew", "expected"),
    [
        (1000, 0, -1.0, 0.0, 1.0, 0, (101, 1.0, 1.999 * 0.9)),
        (1000, 0, -1.0, 0.0, -1.0, 0, (101, 0.798, 1.999 * 0.9404)),
        (1000, 0, -1.0, 0.0, -1.0, 1, (101, 0.798, 1.999 * 0.92)),
        (1000, 300, 0.5, 9.0, -1.0, 0, (101, 0.798, 2.000404 * 1.0202)),
        (1000, 1e6, 0.5, 3.0, 1.0, 0, (161, 1.0, 1.9992)),
        (1000, 1e6, -9.0, 0.0, 1.0, 0, (160 / 2.2 + 1, 1.0, 1.999 * 1.04)),
        # So early, the tolerance is only 1.25.
        (250, 0, -0.25, 0.0, 1.0, 0, (160 / 1.24 + 1, 1.0, 1.249 * 0.96)),
    ],
)
def test_forgetting_by_hand(t, count, ratio, z_score, lag, skew, expected):
    old = Statistics(count=count, age=160, trend=1.0, tolerance=2.0)
    old = old._replace(excess_loss=z_score, excess_variance=1, mean_variation=0.9)
    new = RULE._forget(old, t, 0.2, ratio, lag, Skew(skew, False))
    assert (new.age, new.trend, new.tolerance) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("cosine", "vote", "repeats"), [(0.95, 0.18171875, 0.25), (0.9, 0.175, 0), (0.5, 0.11, 0)]
)
def test_a_vote_by_hand(cosine, vote, repeats):
    """This gradient has a quarter of all the evidence."""
    old = Statistics(count=100, excess_norm=10, evidence=60, tail=2, vote_variance=0.16)
    new, _ = RULE._skew(old, 4, 0.1, Sums(agreement=2 * cosine, direction_norm=2))
    found = new.mean_vote, new.vote_variance, new.repeats, new.tail
    assert found == pytest.approx((vote, 0.09 + vote**2, repeats, 4))


@pytest.mark.parametrize(
    ("count", "cosine", "dissent"), [(16, 0.2, 1), (100, 0.2, 0), (100, -0.9, 1), (100, -0.95, 0)]
)
def test_a_gradient_dissents_if_it_agrees_no_more_than_by_chance_and_is_not_opposite(
    count, cosine, dissent
):
    old = Statistics(count=count, excess_norm=10)
    new, _ = RULE._skew(old, 4, 0.1, Sums(agreement=cosine, direction_norm=1))
    assert new.dissent == dissent


@pytest.mark.parametrize(
    ("intercepts", "kept", "flipped", "votes"),
    [
        (2, 0, 0, (0.44, 0)),
        (2, 23, 0, (0.44, 0.875)),
        (2, 2, 1, (0.44, 1 / 3)),
        # They dwarf the other weights, whose |d| is 4 or 0, or else a flipped one.
        (2, 25, 0, (0.44, -1.125)),
        (2, 4, 1, (-0.56, -1.125)),
        # Among so many, a flip leaves the vote of all the weights alone.
        (50, 4, 1, (0.44, -1.245)),
    ],
)
def test_the_votes_of_intercepts_by_hand(intercepts, kept, flipped, votes):
    sums = Sums(trained=100, direction_norm=20, squared_direction=80, intercepts=intercepts)
    sums = sums._replace(kept_norm=kept, flipped_norm=flipped)
    assert RULE._votes(Statistics(count=100), 0.5, sums) == pytest.approx(votes)


@pytest.mark.parametrize(("tail", "excess"), [(1, 3), (40, 40)])
def test_a_corrupt_gradient_has_the_say_of_a_usual_outlier(tail, excess):
    old = Statistics(count=100, tail=tail, usual_norm=1, mean_squared_norm=1)
    plan = RULE.plan(old, 1000, Batch(0.0, 1e12, count=100, lr=1.0), Sums(), Options())
    assert plan.statistics.excess_norm == excess


@pytest.mark.parametrize(
    ("shapes", "size"),
    [
        ([(8, 75), (8,), (3, 8), (3,)], 3),
        ([(0,), (6, 6), (1, 500, 1), (500, 9)], 500),
        ([(4, 8), (40,), (500, 9)], 32),
        ([(200, 1), ()], 1),
        ([(8, 64), (64, 64)], None),
        ([(900,), (900,)], None),
        ([], None),
    ],
)
def test_the_intercepts_are_the_smallest_vectors_or_tiny_tensors_if_any_is_larger(shapes, size):
    assert intercept_size(shapes) == size


@pytest.mark.parametrize(
    ("norm", "changes", "usual"),
    [
        (1, {}, 19.89),
        (1, {"gradient_norm": 2}, 19.98),
        (1, {"highest_usual_norm": 1e6}, 19.9),
        (1, {"gain": 0.1}, 19.9989),
        (1, {"mean_cosine": -0.3}, 20),
        (3, {}, 20),
        (21, {"gradient_norm": 21, "highest_usual_norm": 100}, 20.8),
        (21, {"gradient_norm": 21, "highest_usual_norm": 999, "averaged_lead": -1}, 21.6),
        (21, {"gradient_norm": 19, "highest_usual_norm": 100}, 20),
        (0, {}, 20),
        (1, {"averaged_lead": 0.48}, 20),
        (1, {"evidence": 1, "mean_vote": 0.3, "vote_variance": 0.01}, 19.945),
    ],
)
def test_the_usual_norm_falls_once_z_has_settled_and_can_rise_again(norm, changes, usual):
    old = Statistics(count=100, usual_norm=20, highest_usual_norm=20, mean_squared_norm=400)
    old = old._replace(averaged_lead=0.52, averaged_diffusion=2)._replace(**changes)
    # Step 1,000 has the weight 0.01.
    plan = RULE.plan(old, 999, Batch(0.0, norm**2, count=100, lr=1.0), Sums(), Options())
    assert plan.statistics.usual_norm == pytest.approx(usual)
    assert plan.statistics.highest_usual_norm == old.highest_usual_norm
    assert plan.square_scale == pytest.approx((20 / usual) ** 2)


@pytest.mark.parametrize(("mean_cosine", "evidence"), [(0.0, 5), (-0.5, 20)])
def test_evidence_shrinks_as_the_usual_norm_grows_unless_small_gradients_oppose(
    mean_cosine, evidence
):
    old = Statistics(
        count=100, evidence=20, mean_cosine=mean_cosine, usual_norm=1, mean_squared_norm=16
    )
    plan = RULE.plan(old, 1000, Batch(0.0, 16.0, count=100, lr=1.0), Sums(), Options())
    assert plan.statistics.evidence == pytest.approx(evidence)


# Noise of mean 1, whose median is far below that.
SKEWED = {
    "lognormal": lambda rng, shape: rng.lognormal(-0.72, 1.2, shape),
    "mostly 0": lambda rng, shape: 10.0 * (rng.random(shape) < 0.1),
    "0 or 2.5": lambda rng, shape: 2.5 * (rng.random(shape) < 0.4),
    "Pareto": lambda rng, shape: 1.5 * rng.pareto(2.5, shape),
}


@pytest.mark.parametrize(("seed", "noise"), list(enumerate(SKEWED)))
@pytest.mark.parametrize("loss", ["squared", "Poisson"])
def test_1_it_ends_at_the_mean_however_skewed_the_noise(seed, noise, loss):
    rng = np.random.default_rng(seed)
    means, link = rng.uniform(0.5, 1.5, 3), np.exp if loss == "Poisson" else np.positive
    # Each stretch has the exact mean, or sampling error would hide a bias.
    draws = SKEWED[noise](rng, (10, 300))
    targets = means * (draws / draws.mean(1, keepdims=True)).reshape(-1, 1)

    def bias(rule):
        end = Run(rng.normal(0, 0.3, 3), rule).on(lambda y, target: link(y) - target, targets).x
        return abs(link(end).sum() / means.sum() - 1)

    assert bias(RULE) < 0.05
    assert loss == "Poisson" or bias(without(strength=0.0)) > 0.2


@pytest.mark.parametrize("seed", range(3))
def test_1_it_does_so_when_frequent_gains_hide_rare_and_larger_losses(seed):
    rng = np.random.default_rng(seed)
    gain, loss = rng.uniform(2, 3), rng.uniform(20, 30)
    # Each stretch has the same rows in another order, so that their mean is exact.
    stretch = np.repeat([-loss, gain, 0], [3, 10, 87])
    targets = rng.permuted(np.tile(stretch, (30, 1)), axis=1).reshape(-1, 1)
    targets += 0.3 * rng.normal(size=targets.shape)

    def bias(rule):
        return abs(Run([0.0], rule).on(squared_error, targets).x[0] - stretch.mean())

    assert bias(RULE) < 0.2
    assert bias(EveryTail()) > 0.3


@pytest.mark.parametrize(("seed", "gains", "losses"), [(0, 16, 8), (1, 8, 16), (2, 20, 12)])
def test_1_it_does_so_in_the_end_when_outliers_fall_both_ways(seed, gains, losses):
    rng = np.random.default_rng(seed)
    stretch = np.repeat([10, -10, 0], [gains, losses, 100 - gains - losses])
    tables = rng.permuted(np.tile(stretch, (3, 60, 1)), axis=2).reshape(3, -1, 1)
    tables = tables + rng.normal(size=tables.shape)

    def bias(rule, tables):
        ends = [Run([0.0], rule).on(squared_error, targets).x[0] for targets in tables]
        return abs(np.mean(ends) / stretch.mean() - 1)

    # One run's end has a standard deviation of 0.05, so it takes several to tell a bias.
    assert bias(RULE, tables) < 0.15 < 0.5 < bias(without(), tables[:1])


def test_1_it_does_so_in_the_end_when_such_outliers_are_rarer():
    rng = np.random.default_rng(0)
    targets = rng.choice([-10, 0, 10], (25_000, 1), p=[0.05, 0.84, 0.11])
    run = Run([0.0]).on(squared_error, targets + rng.normal(size=targets.shape))
    assert run.x == pytest.approx(0.6, abs=0.1)


@pytest.mark.parametrize("seed", range(4))
def test_1_it_does_so_when_rare_spikes_of_one_sign_point_many_ways_with_their_inputs(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(50_000), rng.normal(size=(50_000, rng.integers(3, 9)))]
    chance = rng.uniform(0.005, 0.015)
    targets = rng.normal(size=50_000) + (rng.random(50_000) < chance) / chance
    batches = rng.integers(50_000, size=(4000, 16))
    run = Run(0 * X[0]).on(lambda y, rows: (X[rows] @ y - targets[rows]) @ X[rows], batches)
    assert run.x[0] == pytest.approx(np.linalg.lstsq(X, targets)[0][0], rel=0.2)


def test_1_it_does_so_when_many_inputs_hide_the_skew_from_the_vote():
    rng = np.random.default_rng(0)
    X = np.c_[np.ones(10_000), rng.normal(size=(10_000, 200))]
    targets = 6 * rng.lognormal(size=10_000) * (rng.random(10_000) < 0.1)
    run = Run(np.zeros(201))
    for rows in rng.integers(10_000, size=(10_000, 32)):
        run.step((X[rows] @ run.y - targets[rows]) @ X[rows])
    assert run.x[0] == pytest.approx(np.linalg.lstsq(X, targets)[0][0], rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_1_it_does_so_when_they_hide_rare_claims_from_all_but_the_intercepts_vote(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(20_000), rng.normal(size=(20_000, rng.integers(150, 300)))]
    targets = rng.exponential(50, 20_000) * (rng.random(20_000) < 0.01)
    batches = rng.integers(20_000, size=(4000, 32))

    def share(intercepts):
        run = Run(0 * X[0], RULE, intercepts)
        run.on(lambda y, rows: (X[rows] @ y - targets[rows]) @ X[rows], batches)
        return np.mean(X @ run.x) / targets.mean()

    assert share([0]) == pytest.approx(1, abs=0.2)
    assert share([]) < 0.8


@pytest.mark.parametrize("seed", range(3))
def test_1_it_does_so_when_many_noisy_outputs_share_those_claims(seed):
    rng = np.random.default_rng(seed)
    X, outputs = np.c_[np.ones(20_000), rng.normal(size=(20_000, 150))], rng.integers(40, 70)
    claims = rng.exponential(100, (20_000, 1)) * (rng.random((20_000, 1)) < 0.01)
    targets = claims + rng.normal(size=(20_000, outputs))
    batches = rng.integers(20_000, size=(2500, 32))

    def gradient(y, rows):
        return (X[rows].T @ (X[rows] @ y.reshape(-1, outputs) - targets[rows])).ravel()

    def share(intercepts):
        x = Run(np.zeros(151 * outputs), RULE, intercepts).on(gradient, batches).x
        return np.mean(X @ x.reshape(-1, outputs)) / targets.mean()

    assert share(slice(outputs)) == pytest.approx(1, abs=0.2)
    assert share([]) < 0.5


@pytest.mark.parametrize("seed", range(3))
def test_1_it_does_so_when_some_categories_have_rare_gains_and_others_rare_losses(seed):
    rng = np.random.default_rng(seed)
    categories = rng.integers(20, size=50_000)
    X, signs = np.c_[np.eye(20)[categories], np.ones(50_000)], (-1) ** categories
    targets = 0.1 * rng.normal(size=50_000) + 50 * signs * (rng.random(50_000) < 0.005)
    batches = rng.integers(50_000, size=(5000, 32))
    # The intercept sees gains and losses cancel, so all the weights' vote must decide.
    run = Run(np.zeros(21), RULE, [20])
    run.on(lambda y, rows: (X[rows] @ y - targets[rows]) @ X[rows], batches)
    assert signs @ X @ run.x == pytest.approx(signs @ targets, rel=0.2)


def fit_of_one_input(features, targets):
    """Every row has the same features, so all gradients lie on one line."""
    unit = features / np.linalg.norm(features)
    return unit @ Run(0 * unit).on(lambda y, target: (unit @ y - target) * unit, targets).x


@pytest.mark.parametrize("seed", range(8))
def test_1_rare_outliers_that_are_all_alike_are_not_taken_for_one_row(seed):
    rng = np.random.default_rng(seed)
    features, spikes = rng.normal(size=2000), 20.0 * (rng.random(3000) < 0.05)
    fit = fit_of_one_input(features, spikes + rng.normal(size=3000))
    # The median is 0, and about 100 spikes are averaged.
    assert fit > spikes[1000:].mean() / 2


@pytest.mark.parametrize("seed", range(4))
def test_1_nor_do_they_lose_the_vote_to_ordinary_gradients_that_follow_a_small_first_one(seed):
    rng = np.random.default_rng(seed)
    features, spikes = rng.normal(size=2000), 20.0 * (np.arange(3000) % 50 == 49)
    fit = fit_of_one_input(features, np.r_[0.01, spikes + rng.normal(size=3000)])
    assert fit == pytest.approx(spikes.mean(), rel=0.3)


@pytest.mark.parametrize("seed", range(2))
def test_1_it_does_so_when_all_outliers_are_alike_as_in_a_network_of_one_input(seed):
    rng = np.random.default_rng(seed)
    features, spikes = rng.normal(size=2000), 20.0 * (rng.random(3000) < 0.1)
    fit = fit_of_one_input(features, spikes + rng.normal(size=3000))
    assert fit == pytest.approx(spikes[1000:].mean(), rel=0.2)


@pytest.mark.parametrize(("outputs", "chance"), [(2, 0.1), (8, 0.1), (8, 0.02), (40, 0.03)])
def test_1_it_does_so_when_each_output_has_spikes_of_its_own(outputs, chance):
    targets = (np.random.default_rng(outputs).random((3000, outputs)) < chance) / chance

    def share(rule):
        return (
            Run(np.ones(outputs), rule).on(squared_error, targets).x.mean() / targets[1000:].mean()
        )

    assert share(RULE) == pytest.approx(1, abs=0.08)
    assert share(without(strength=0.0)) < 0.8


@pytest.mark.parametrize("seed", range(3))
def test_1_rare_targets_are_learned_though_they_dwarf_the_first_gradients(seed):
    rng = np.random.default_rng(seed)
    # Each stretch has a mean of exactly 1, in each output.
    stretches = rng.permuted(np.tile(50.0 * (np.arange(300) < 6)[:, None], (20, 1, 4)), axis=1)
    start, targets = rng.normal(0, 1e-3, 4), stretches.reshape(-1, 4)

    def share(rule):
        return Run(start, rule).on(squared_error, targets).x.mean()

    assert share(RULE) == pytest.approx(1, abs=0.04)
    assert share(RULE._replace(opposition=np.inf)) < 0.1


def test_1_a_network_on_indicators_learns_them_too():
    def miss(rule, seed):
        rng = np.random.default_rng(seed)
        X = 1.0 * (rng.random((20_000, 50)) < 0.08)
        claims = rng.exponential(3000, 20_000) * (rng.random(20_000) < 0.003)
        errors = errors_of_a_network(rule, X, claims, rng, noise=0, steps=3000, intercepts=[-1])
        return abs(errors.mean()) / claims.mean()

    # A table has only 60 claims, and one run in six misses them all. Many runs average 0.4.
    ours, plain = (np.mean([miss(rule, seed) for seed in range(8)]) for rule in (RULE, PlainMean()))
    assert ours < 0.55 < plain


@pytest.mark.parametrize("seed", range(2))
def test_1_rare_targets_are_learned_though_their_mean_is_far_from_the_start(seed):
    rng = np.random.default_rng(seed)
    start, targets = rng.normal(0, 0.1, 4), 1000.0 * (rng.random((6000, 4)) < 0.05)

    def share(rule):
        return Run(start, rule).on(squared_error, targets).x.mean() / targets[2000:].mean()

    assert share(RULE) == pytest.approx(1, abs=0.12)
    assert share(RULE._replace(degree=0.0)) < 0.7


def test_1_many_outputs_that_each_see_few_targets_reach_their_mean():
    targets = 200.0 * (np.random.default_rng(0).random((8000, 200)) < 0.005)
    x = Run(np.zeros(200)).on(squared_error, targets).x
    assert x.mean() / targets.mean() == pytest.approx(1, abs=0.12)


def test_1_a_rare_class_that_is_drawn_at_random_keeps_its_probability():
    """It starts at the right odds, so the first gradients are tiny and the class is clipped."""
    shares = np.random.default_rng(0).binomial(32, 0.005, (4, 3000)) / 32

    def found(rule):
        runs = (Run([logit(0.005)], rule).on(lambda y, p: expit(y) - p, each) for each in shares)
        return np.mean([expit(run.x) for run in runs])

    # That is three standard errors of a mean of four runs.
    assert found(RULE) == pytest.approx(0.005, rel=0.15)
    assert found(without(strength=0.0)) < 0.005 / 2


@pytest.mark.parametrize("seed", range(3))
def test_1_rare_targets_that_follow_an_exact_fit_are_learned_and_none_passes_for_corrupt(seed):
    rng = np.random.default_rng(seed)
    stretches = rng.permuted(np.tile(100.0 * (np.arange(100) < 1), (50, 1)), axis=1)
    start, targets = rng.uniform(1.2, 1.6, 4), np.r_[np.zeros(1000), stretches.ravel()]
    run = Run(start).on(squared_error, targets)
    assert run.x == pytest.approx(1, abs=0.2)
    assert run.statistics.corrupt == 0
    assert Run(start, ForgottenPeak()).on(squared_error, targets).statistics.corrupt > 10


@pytest.mark.parametrize("seed", range(3))
def test_1_it_ends_at_the_mean_of_skewed_noise_that_comes_after_a_quiet_spell(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(32 * 9000), rng.normal(size=(32 * 9000, 4))].reshape(9000, 32, 5)
    # From step 5,000, the noise has a mean of 0 and a median of -30.
    scale = np.where(np.arange(9000) < 5000, 0.1, 30)[:, None]
    targets = 100 + X[..., 1] + scale * (10 * (rng.random((9000, 32)) < 0.1) - 1)

    def biases(rule):
        run, spells = Run(np.zeros(5), rule, [0]), np.arange(9000).reshape(9, -1)
        ends = [run.on(lambda y, k: (X[k] @ y - targets[k]) @ X[k], each).x[0] for each in spells]
        return abs(np.array(ends[5:]) - 100)

    assert biases(RULE).max() < 1 < biases(SunkenNorm()).mean()


@pytest.mark.parametrize("seed", range(3))
def test_1_rare_classes_are_learned_though_the_other_gradients_vanish(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(10, 20_000, p=[0.49] * 2 + [0.0025] * 8)
    X = 0.6 * rng.normal(size=(10, 100))[labels] + rng.normal(size=(20_000, 100))
    batches, rare = rng.integers(20_000, size=(3000, 4)), labels > 1

    def gradient(y, rows):
        errors = softmax(X[rows] @ y.reshape(100, 10), axis=1) - np.eye(10)[labels[rows]]
        return (X[rows].T @ errors).ravel()

    def recall(rule):
        x = Run(np.zeros(1000), rule).on(gradient, batches).x
        return np.mean((X[rare] @ x.reshape(100, 10)).argmax(1) == labels[rare])

    assert recall(RULE) > 0.97 > 0.7 > recall(FallingNorm())


@pytest.mark.parametrize(("noise", "signs"), [(1.0, [1]), (1.0, [-1, 1]), (0.0, [-1, 1])])
def test_1_gradients_that_dwarf_the_rest_are_ignored_amid_noise_or_if_they_disagree(noise, signs):
    rng = np.random.default_rng(0)
    mean, corrupt = (
        rng.normal(size=5),
        rng.choice(signs, (2000, 1)) * (rng.random((2000, 1)) < 0.02),
    )
    run = Run(np.zeros(5)).on(
        squared_error, mean + noise * rng.normal(size=(2000, 5)) + 1e6 * corrupt
    )
    assert run.x == pytest.approx(mean, abs=0.15)
    repeats = np.count_nonzero(corrupt[1:] * corrupt[:-1])
    assert run.statistics.corrupt == np.count_nonzero(corrupt) - 2 * repeats


@pytest.mark.parametrize("seed", range(2))
def test_1_outliers_with_no_steady_direction_do_not_derail_it(seed):
    rng = np.random.default_rng(seed)
    mean, size = rng.normal(size=20), np.where(rng.random((1000, 1)) < 0.05, 40.0, 1.0)
    targets = mean + size * rng.normal(size=(1000, 20))

    def error(**options):
        return np.mean((Run(np.zeros(20), **options).on(squared_error, targets).x - mean) ** 2)

    assert error() < 0.01 < 0.03 < error(robust=False)


@pytest.mark.parametrize("seed", range(2))
def test_1_nor_do_gross_ones_in_a_quarter_of_the_batches(seed):
    rng = np.random.default_rng(seed)
    mean, size = rng.normal(size=20), np.where(np.arange(3000) % 4 == 3, 1e4, 0.1)
    targets = mean + size[:, None] * rng.normal(size=(3000, 20))
    run = Run(np.zeros(20)).on(squared_error, targets)
    assert np.mean((run.x - mean) ** 2) < 0.01


@pytest.mark.parametrize("seed", range(3))
def test_1_nor_do_gross_errors_of_both_signs_win_the_intercepts_vote(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(20_000), rng.normal(size=(20_000, 50))]
    targets = X[:, 1] + rng.choice([-500, 0, 500], 20_000, p=[0.002, 0.996, 0.002])
    batches = rng.integers(20_000, size=(2000, 32))

    def error(**options):
        run = Run(0 * X[0], RULE, [0], **options)
        run.on(lambda y, rows: (X[rows] @ y - targets[rows]) @ X[rows], batches)
        return np.mean((X @ run.x - X[:, 1]) ** 2)

    assert error() < 0.01 < 0.5 < error(robust=False)


@pytest.mark.parametrize("seed", range(3))
def test_1_nor_do_they_win_it_by_all_raising_a_log_variance(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(20_000), rng.normal(size=(20_000, 100))]
    targets = X[:, 1] + np.where(rng.random(20_000) < 0.005, 100, 0.3) * rng.normal(size=20_000)
    batches = rng.integers(20_000, size=(2000, 32))

    def gradient(y, rows):
        mean, log_variance = y.reshape(2, -1) @ X[rows].T
        errors = mean - targets[rows]
        weighted = errors / np.exp(log_variance)
        return (np.array([2 * weighted, 1 - errors * weighted]) @ X[rows]).ravel()

    def error(intercepts):
        x = Run(np.zeros(202), RULE, intercepts).on(gradient, batches).x
        return np.mean((X @ x[:101] - X[:, 1]) ** 2)

    # Without the mean's intercept, nothing flips.
    assert error([0, 101]) < 0.01 < error([101])


@pytest.mark.parametrize("seed", range(3))
def test_1_nor_do_they_pass_under_a_clip_level_that_a_distant_start_has_set(seed):
    rng = np.random.default_rng(seed)
    X = np.c_[np.ones(20_000), rng.normal(size=(20_000, 5))]
    truth = rng.uniform(10, 20) + X[:, 1]
    gross = rng.choice([-500, 0, 500], 20_000, p=[0.002, 0.996, 0.002])
    targets = truth + gross + 0.3 * rng.normal(size=20_000)
    batches = rng.integers(20_000, size=(4000, 16))

    def error(rule):
        run = Run(0 * X[0], rule, [0])
        run.on(lambda y, rows: (X[rows] @ y - targets[rows]) @ X[rows], batches)
        return np.mean((X @ run.x - truth) ** 2)

    assert error(RULE) < 0.003 < 0.1 < error(PeakNorm())


def test_1_nor_does_a_code_for_missing_targets_in_a_close_fit():
    def error(rule, seed):
        rng = np.random.default_rng(seed)
        X = np.c_[np.ones(20_000), rng.normal(size=(20_000, 10))]
        truth = rng.uniform(3, 10) + X[:, 1]
        targets = np.where(rng.random(20_000) < 0.0005, -999_999, rng.normal(truth, 0.1))
        batches = rng.integers(20_000, size=(4000, 32))
        run = Run(0 * X[0], rule, [0])
        run.on(lambda y, rows: (X[rows] @ y - targets[rows]) @ X[rows], batches)
        return np.mean((X @ run.x - truth) ** 2)

    assert all(error(RULE, seed) < 0.001 for seed in range(6))
    assert any(error(PeakNorm(), seed) > 1 for seed in range(6))


@pytest.mark.parametrize("seed", range(4))
def test_1_nor_do_the_few_largest_of_a_table_by_coming_again_in_each_epoch(seed):
    rng = np.random.default_rng(seed)
    mean = rng.normal(0, 0.3, 1000)
    table = mean + rng.standard_cauchy((60, 1)) * rng.normal(size=(60, 1000))
    targets = table[rng.integers(60, size=2000)]

    def error(rule):
        return np.mean((Run(np.zeros(1000), rule).on(squared_error, targets).x - mean) ** 2)

    assert error(RULE) < 0.05 < 0.1 < error(RULE._replace(repeat=0.0))


@pytest.mark.parametrize("seed", range(5))
def test_1_it_fits_all_the_sources_of_a_table_that_is_not_shuffled(seed):
    rng = np.random.default_rng(seed)
    size, sources, batches = rng.integers((5, 4, 20), (30, 13, 51))
    spread, count = 10 ** rng.uniform(-1, 0), sources * batches
    X, own = rng.normal(size=(count, 32, size)), rng.normal(0.3, spread, (sources, size))
    targets = np.einsum("tbi,ti->tb", X, own.repeat(batches, 0)) + rng.normal(0, 0.3, (count, 32))
    pooled = np.linalg.lstsq(X.reshape(-1, size), targets.ravel())[0]

    def error(rule):
        """1 is a typical source's own."""
        run = Run(np.zeros(size), rule)
        run.on(lambda y, k: (X[k] @ y - targets[k]) @ X[k], np.arange(6000) % count)
        return np.mean((run.x - pooled) ** 2) / own.var(0).mean()

    assert error(RULE) < 1 / 30
    assert error(RULE._replace(patience=np.inf)) > 1 / 10


def test_the_usual_norm_follows_a_lasting_rise_of_the_gradient():
    run = Run(np.zeros(5)).on(lambda y, size: np.full(5, size), [1.0] * 3 + [1e3] * 40)
    assert run.statistics.usual_norm > 0.1 * run.statistics.gradient_norm
    assert run.statistics.corrupt == 0


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rise", ["after one tiny gradient", "jump", "ramp"])
def test_a_noisy_rise_is_not_reported_as_corrupt_while_the_usual_norm_catches_up(rise, seed):
    rng, steps = np.random.default_rng(seed), np.arange(1000)
    size, end = 10 ** rng.uniform(4, 8), rng.integers(50, 200)
    shapes = {"after one tiny gradient": steps == 1, "jump": steps < end, "ramp": 1 - steps / end}
    run = Run(np.zeros(1 + 3 * seed))
    for factor in size ** -np.maximum(shapes[rise], 0.0):
        run.step(factor * (run.y - rng.normal(size=len(run.y))))
        assert run.statistics.corrupt < 3


def test_steady_descent_is_not_taken_for_skew():
    rng, run, strengths = np.random.default_rng(0), Run(np.zeros(200)), []
    for g in rng.uniform(0.5, 1.5, (2000, 1)) * rng.normal(0.3, 1, (2000, 200)):
        run.step(g)
        strengths.append(RULE._skew(run.statistics, run.steps + 1, 0.0, run.sums)[1].strength)
    assert max(strengths[500:]) == 0


@pytest.mark.parametrize("seed", range(2))
def test_2_neither_the_losss_scale_nor_its_zero_matters(seed):
    rng = np.random.default_rng(seed)
    curvatures, best = np.exp(rng.uniform(-1, 1, 10)), rng.normal(0, 0.3, 10)

    def path(factor=1.0, shift=0.0, rule=RULE):
        run = Run(np.zeros(10), rule)
        for _ in range(500):
            g = curvatures * np.sign(run.y - best) * abs(run.y - best) ** 0.5
            run.step(factor * g, factor * g @ (run.y - best) + shift)
        return run.x

    # A power of 2 changes no rounding.
    for other in (path(2.0**-40), path(2.0**40), path(shift=1.0), path(shift=-1.0)):
        np.testing.assert_allclose(other, path(), rtol=1e-9)
    # What lets it converge is the oscillation of its steps, and no loss.
    assert (
        abs(path() - best).max() < 1e-5 < abs(path(rule=RULE._replace(band=-np.inf)) - best).max()
    )


@pytest.mark.parametrize("seed", range(2))
def test_2_a_lower_bound_caps_the_step_at_polyaks(seed):
    """With a true bound, z never passes the point where the loss's tangent meets that bound."""
    slopes = np.random.default_rng(seed).uniform(1, 2, 5)

    def first_gain(**options):
        run = Run(np.zeros(5), **options)
        run.step(slopes, loss=3 + 1e-6)
        return -slopes @ run.z

    assert 0 < first_gain(lower_bound=3.0) <= 1e-6 / RULE.clip < first_gain() / 100


@pytest.mark.parametrize("change", ["jump", "ramp"])
def test_3_the_average_is_never_far_worse_for_long(change):
    rng = np.random.default_rng(len(change))
    late = np.maximum(np.arange(3000) - 2400, 0)[:, None]
    targets = rng.choice([-1, 1], 8) * (2 * (late > 0) if change == "jump" else late / 200)
    noise = 0.3 * rng.normal(size=targets.shape)

    def worst_ratio(rule):
        run, errors = Run(np.zeros(8), rule), []
        for target, sample in zip(targets, targets + noise, strict=True):
            run.step(run.y - sample)
            errors.append([sum((each - target) ** 2) for each in (run.x, run.y)])
        average, training = np.reshape(errors, (-1, 100, 2)).mean(1).T
        return max(average / training)

    # Over 100 steps, it is under 3 times as far from the target.
    assert worst_ratio(RULE) < 3**2
    assert worst_ratio(Unforgetting()) > 10


def tracking_errors(rule, X, best, noise):
    """Fit moving coefficients. Return the squared errors of x and of y, over each 500 steps."""
    run, errors = Run(np.zeros(X.shape[-1]), rule), []
    for inputs, truth, residual in zip(X, best, noise, strict=True):
        run.step((inputs @ (run.y - truth) - residual) @ inputs)
        errors.append([sum((each - truth) ** 2) for each in (run.x, run.y)])
    return np.reshape(errors, (-1, 500, 2)).mean(1).T


@pytest.mark.parametrize("seed", range(3))
def test_3_nor_does_it_grow_used_to_a_drift_that_never_ends(seed):
    rng = np.random.default_rng(seed)
    size, speed = rng.integers(5, 40), rng.uniform(1e-3, 2e-3)
    X, noise = rng.normal(size=(4000, 32, size)), 0.1 * rng.normal(size=(4000, 32))
    best = speed * np.outer(np.arange(4000), rng.normal(size=size))
    ours, theirs = (tracking_errors(rule, X, best, noise) for rule in (RULE, Trendless()))
    assert max(ours[0] / ours[1]) < 4**2
    assert ours[0, -1] < theirs[0, -1] / 10


@pytest.mark.parametrize("seed", range(3))
def test_3_nor_to_the_first_turns_of_a_target_that_swings_as_in_a_game(seed):
    rng = np.random.default_rng(seed)
    phases = 2 * np.pi * np.arange(300) / rng.uniform(30, 50)
    best = np.outer(np.sin(phases), rng.normal(0, 0.3, rng.integers(10, 40)))
    targets = best + 0.1 * rng.normal(size=best.shape)

    def late_error(rule):
        run = Run(0 * best[0], rule)
        path = np.array([run.on(squared_error, [target]).x for target in targets])
        return np.mean((path - best)[200:] ** 2)

    assert late_error(RULE) < 0.75 * late_error(RULE._replace(patience=1e-9))


@pytest.mark.parametrize("seed", range(4))
def test_3_nor_is_it_when_a_few_coefficients_drift_slowly(seed):
    rng = np.random.default_rng(seed)
    size, noise, speed = rng.integers(8, 40), rng.uniform(0.05, 0.3), rng.uniform(1e-3, 3e-3)
    X, best = rng.normal(size=(5000, 32, size)), np.tile(rng.normal(0, 0.3, size), (5000, 1))
    best[:, :2] += np.sin(speed * np.arange(5000)[:, None] + rng.uniform(0, 6, 2))
    noise *= rng.normal(size=(5000, 32))
    average, training = tracking_errors(RULE, X, best, noise)
    undithered, _ = tracking_errors(Undithered(), X, best, noise)
    assert max(average / training) < 4**2
    assert average[5:].mean() < undithered[5:].mean() / 4


@pytest.mark.parametrize("seed", range(3))
def test_3_yet_it_spans_the_run_if_a_table_is_read_one_source_after_another(seed):
    rng = np.random.default_rng(seed)
    X, coefficients = rng.normal(size=(600, 32, 10)), rng.normal(0.3, 0.07, (30, 10))
    targets = np.einsum("tbi,ti->tb", X, coefficients.repeat(20, 0)) + rng.normal(size=(600, 32))
    epochs = np.arange(6000) % 600
    run = Run(np.zeros(10)).on(lambda y, k: (X[k] @ y - targets[k]) @ X[k], epochs)
    assert run.statistics.age > 5000


@pytest.mark.parametrize("cycle", [1, 2, 3, 10, 64])
def test_3_yet_it_spans_the_run_if_nothing_drifts_though_the_batches_come_in_a_cycle(cycle):
    rng = np.random.default_rng(cycle)
    targets = np.resize(rng.normal(size=(cycle, 20)), (4000, 20)) + rng.normal(size=(4000, 20))
    assert Run(np.zeros(20)).on(squared_error, targets).statistics.age > 3000


@pytest.mark.parametrize("seed", range(4))
def test_4_an_edit_touches_only_its_values_and_the_average_stays_in_its_box(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    best = rng.uniform(-1, 1, 30)
    targets = best + 0.3 * rng.normal(size=(400, 30))

    def clamped():
        run, furthest = Run(np.zeros(30)), 0
        for target in targets:
            run.step(run.y - target)
            before, inside = run.x, abs(run.y) <= 0.3
            run.y = run.y.clip(-0.3, 0.3)
            np.testing.assert_array_equal(run.x[inside], before[inside])
            furthest = max(furthest, abs(run.x).max())
        return furthest <= 0.3 and abs(run.x - best.clip(-0.3, 0.3)).max() < 0.1

    assert clamped()
    monkeypatch.setattr(stamps, "is_edited", lambda y, *_: np.zeros(len(y), bool))
    assert not clamped()


@pytest.mark.parametrize("seed", range(2))
def test_5_bounded_gradients_move_a_weight_by_a_polynomial(seed):
    """Twice the steps may go 2^(degree + 1) times as far, and no further."""
    gradients = np.random.default_rng(seed).uniform(0.5, 1, (800, 1 + 3 * seed))

    def growth(rule):
        run = Run(0 * gradients[0], rule).on(lambda y, g: g, gradients[:400])
        halfway = abs(run.y).max()
        return abs(run.on(lambda y, g: g, gradients[400:]).y).max() / halfway

    assert growth(RULE) < 1.1 * 2**4 < 500 < growth(RULE._replace(degree=np.inf))


@pytest.mark.parametrize("seed", range(3))
def test_5_a_weight_that_runs_away_does_not_shake_the_others(seed):
    rng = np.random.default_rng(seed)
    best, slope = rng.normal(0, 0.3, rng.integers(5, 40)), 10 ** rng.uniform(0, 1)
    targets = best + 0.1 * rng.normal(size=(3000, len(best)))

    def error(rule):
        run = Run(np.zeros(1 + len(best)), rule)
        run.on(lambda y, target: np.r_[slope, y[1:] - target], targets)
        return np.mean((run.x[1:] - best) ** 2)

    # One target alone has an error of 0.01.
    assert error(RULE) < 0.005 < 0.1 < error(RULE._replace(leeway=1e30))


@pytest.mark.parametrize(
    ("max_step", "steps"), [(None, [0.002, 0.01, 0.1, 0.2]), (0.05, [0.002, 0.01, 0.05, 0.05])]
)
def test_each_weights_step_by_hand(max_step, steps):
    class Drifting(SureStepRule):
        def _forget(self, old, *rest):
            return old._replace(age=20)

        def _shorten(self, old, *rest):
            return old._replace(full_step=2.2, step_size=0.2)

    # The ceiling is 0.022 + 0.64 |y|, and an eleventh of it is taken.
    y = np.array([0, 0.1375, -1.684375, 100])
    batch, options = Batch(0.0, 1.0, count=700, lr=1.0), Options(max_step=max_step)
    plan = Drifting().plan(Statistics(count=700), 99, batch, Sums(), options)
    move = RULE.move(plan, 1.0, plan.statistics.step_size, 0.0, 1.0).move
    (new, *_), _ = move._replace(average_weight=1.0).apply(0 * y, y, 0 * y, 0 * y, y != y, 1.0)
    assert y - new == pytest.approx(steps)


def test_noise_in_a_steep_direction_does_not_freeze_the_flat_ones():
    def unexplained(rule, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(10_000, 40))
        truth = np.sin(2 * (X[:, 0] - X[:, 1]) / 2**0.5)
        # All inputs share a large part, which tells nothing of the truth.
        X += 4 * rng.normal(size=(10_000, 1))
        return np.mean(errors_of_a_network(rule, X, truth, rng) ** 2) / truth.var()

    assert all(unexplained(RULE, seed) < 1 / 4 for seed in range(5))
    assert all(unexplained(FixedBand(), seed) > 1 / 4 for seed in range(3))


def test_noise_that_passes_for_oscillation_does_not_shorten_the_average_for_good():
    """A low gain raises the momentum, and so leaves x to the last few batches."""

    def times_least_squares(rule, seed):
        rng = np.random.default_rng(seed)
        X, noise = rng.normal(size=(6000, 32, 21)), rng.normal(size=(6000, 32))
        run = Run(rng.normal(0, 0.3, 21), rule)
        run.on(lambda y, k: (X[k] @ y - noise[k]) @ X[k], range(len(X)))
        # The true weights are 0, and least squares has a variance of 1 / rows for each.
        return np.mean(run.x**2) * noise.size

    ours, theirs = (
        np.mean([times_least_squares(rule, seed) for seed in range(4)])
        for rule in (RULE, Ratchet())
    )
    assert ours < min(15, 0.9 * theirs)


@pytest.mark.parametrize("seed", range(3))
def test_momentum_does_not_resonate_with_small_batches_near_an_exact_fit(seed):
    rng = np.random.default_rng(seed)
    best, batches = rng.normal(0, 0.3, 30), rng.normal(size=(4000, 4, 30))

    def error(rule):
        run = Run(0 * best, rule).on(lambda y, X: np.sign(X @ (y - best)) @ X, batches)
        return abs(run.x - best).max()

    assert error(RULE) < 1e-5 < 1e-4 < error(FullMomentum())


@pytest.mark.parametrize("seed", range(2))
def test_a_kink_does_not_cut_the_step_to_what_single_precision_rounds_away(seed):
    """Weights in half precision meet one at each rounding, and must end on its right side."""
    best = np.random.default_rng(seed).normal(3, 1, 10)
    run = Run(best + 0.1).on(lambda y, _: np.sign(y - best), range(3000))
    assert 1e-5 < run.statistics.step_size < 1e-4
    assert run.x == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("thaws", [[100], [100, 105, 150]])
def test_weights_that_join_start_a_new_run_from_the_average(thaws):
    """The step is shared out among them all."""
    noise, run = np.random.default_rng(0).normal(size=(200, 40)), Run(np.zeros(40))
    for k, sample in enumerate(noise):
        if k in thaws:
            new, share = Run(run.x), 1 - 1 / (2 + thaws.index(k))
            new.lag, new.square = stamps.stamped(new.y, new.lag, run.square)
            new.statistics = Statistics(
                fresh=40,
                count=10.0 * (2 + thaws.index(k)),
                highest_lr=1.0,
                full_step=share * run.statistics.step_size,
            )
        g = (run.y - 1 - sample) * (np.arange(40) < 10 * (1 + sum(k >= t for t in thaws)))
        run.step(g)
        if k >= thaws[0]:
            new.step(g)
    np.testing.assert_allclose(run.x, new.x, rtol=1e-9)
    assert run.x[:20] == pytest.approx(1, abs=0.9)


@pytest.mark.parametrize(
    ("size", "census", "goes_on"),
    [
        (0.01, {"pretrained": 2000}, True),
        (1.0, {"pretrained": 2000}, False),
        *((size, {"fresh": 2000}, True) for size in (0.01, 1.0, 100.0)),
        # Layers have thawed, or most rows of a fresh table have had no gradient.
        (1.0, {"fresh": 100}, False),
        (1.0, {"pretrained": 1900, "fresh": 10**6}, False),
    ],
)
def test_the_warm_up_outlasts_descent_unless_the_step_is_tiny_beside_pretrained_weights(
    size, census, goes_on
):
    rng, run, steps = np.random.default_rng(0), Run(np.full(2000, size)), []
    run.statistics = Statistics(**census)
    for _ in range(150):
        run.step(run.y - size + 1e-3 * rng.normal(size=2000))
        steps.append(run.statistics.full_step)
    assert steps[149] / steps[99] == pytest.approx(151 / 101 if goes_on else 1, rel=0.01)


def test_a_census_by_hand():
    """With 2,400 values, a normal sample's kurtosis has a standard error of 0.1."""
    tensors = [(2400, 240, 24 * kurtosis) for kurtosis in (1.8, 3.59, 3.61)]
    assert RULE.census([*tensors, (7, 0, 0), (0, 0, 0)]) == {"pretrained": 2400, "fresh": 4807}


def test_a_rising_lr_does_not_raise_a_step_that_has_stopped_descending():
    def last_step(lr_at):
        rng, run = np.random.default_rng(0), Run(np.zeros(2000))
        for k in range(100):
            run.step(run.y + 1e-4 * rng.normal(size=2000), lr=lr_at(k))
        return run.statistics.step_size

    assert last_step(lambda k: k / 99) < 5 * last_step(lambda k: 1.0)


@pytest.mark.parametrize("seed", range(2))
def test_a_distant_mean_and_its_deviation_are_found(seed):
    def gradient(y, sample):
        r = (sample - y[0]) / np.exp(y[1])
        return np.array([-r.mean() / np.exp(y[1]), 1 - np.mean(r**2)])

    x = Run(np.zeros(2)).on(gradient, np.random.default_rng(seed).normal(50, 5, (2500, 32))).x
    assert (x[0], np.exp(x[1])) == pytest.approx((50, 5), abs=0.3)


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

"""The four statements of docs/oracle-defaults.md, each on generated problems."""

import numpy as np
import pytest
from scipy import special

from surestep import methods, minimize, prox, solve_vi
from surestep._experiments.ensemble import NoisyProblem, run_ensemble
from surestep.methods._adaptive_clip import estimate_gradient, first_clips
from surestep.methods._workers import Workers

both_defaults = pytest.mark.parametrize(
    "method", [methods.AutoShift(), methods.AutoExtragradient()], ids=["minimize", "solve_vi"]
)


def no_noise(rng, shape):
    return np.zeros(shape)


def lopsided(kind, count, rng):
    """Return a row of problems whose rare gradient comes once in 2 to 10,000 draws."""
    chance = 10 ** rng.uniform(-4, -0.3, (count, 1))
    unit = 10 ** rng.uniform(-3, 4, (count, 1))

    def newsvendor(x):
        return (x / unit > rng.lognormal(0, 0.5, x.shape)) - (1 - chance)

    def low_quantile(x):
        return (x / unit > 5 + rng.normal(size=x.shape)) - chance

    def rare_class(x):
        return special.expit(x / unit + 2) - (rng.random(x.shape) < chance)

    field, solution = {
        "newsvendor": (newsvendor, np.exp(-0.5 * special.ndtri(chance))),
        "low quantile": (low_quantile, 5 + special.ndtri(chance)),
        "rare class": (rare_class, special.logit(chance) - 2),
    }[kind]
    return NoisyProblem([field], no_noise, np.zeros(1), unit * solution)


@both_defaults
@pytest.mark.parametrize("kind", ["newsvendor", "low quantile", "rare class"])
def test_bounded_gradients_keep_the_iterates_near_whatever_their_skew(method, kind):
    problem = lopsided(kind, 200, np.random.default_rng(0))
    steps = 500 if isinstance(method, methods.AutoExtragradient) else 1000
    path = list(run_ensemble(problem, method, range(1, steps + 1), seeds=200))
    start = problem.distance(problem.x0)
    assert max((problem.distance(points.last) / start).max() for points in path) < 10
    assert (problem.distance(path[-1].recommended) / start).max() < 5


def two_sided(rng, shape):
    """Outliers come as often from either side, but are ten times as long from one."""
    return rng.choice([0, 100, -10], shape, p=[0.98, 0.01, 0.01]) - 0.9


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, shape: rng.pareto(1.3, shape) - 1 / 0.3,
        lambda rng, shape: rng.lognormal(0, 1.5, shape) - np.exp(1.125),
        lambda rng, shape: 100 * (rng.random(shape) < 0.01) - 1,
        lambda rng, shape: rng.standard_t(1.2, shape),
        two_sided,
    ],
    ids=["Pareto", "lognormal", "rare", "Student", "two-sided"],
)
def test_any_noise_of_finite_mean_leaves_no_bias(noise):
    problem = NoisyProblem([lambda x: x - 11], noise, np.zeros(1), np.full(1, 10.0), prox.L1(1))
    early, late = (
        np.median(problem.distance(points.recommended))
        for points in run_ensemble(problem, methods.AutoShift(), [200, 4000], seeds=100)
    )
    # Even the mean of all draws gains only a factor of 0.5 under the Pareto noise.
    assert late < 0.65 * early


def test_what_the_clip_removes_from_bounded_gradients_vanishes_on_average():
    workers = Workers([lambda x, rng: (None, [100.0 * (rng.random() < 0.02)])], seed=0)
    clips, total = first_clips(np.zeros(1), workers), 0
    for k in range(1, 3001):
        gradient, _, clips = estimate_gradient(np.zeros(1), clips, 1 / k, 1 / k, workers)
        total += workers.draws[-1][1][0] - gradient
    # Of about 60 rare gradients, at most the first few are lost.
    assert abs(total) < 400


@pytest.mark.parametrize("solve", [minimize, solve_vi])
@pytest.mark.parametrize("seed", range(3))
def test_scaling_the_objective_changes_nothing(solve, seed):
    rng = np.random.default_rng(seed)
    curvatures, centre = 10 ** rng.uniform(-2, 2, 4), rng.normal(size=4)

    def run(scale):
        def operator(x, rng):
            return scale * (curvatures * (x - centre) + rng.pareto(1.5, 4) - 2)

        oracle = operator if solve is solve_vi else lambda x, rng: (None, operator(x, rng))
        return solve([oracle] * 2, np.ones(4), prox=prox.L1(0.1 * scale), steps=150, seed=seed)

    # A power of 16 has exact fourth roots, so rounding cannot blur the comparison.
    plain, scaled = run(1.0), run(16.0 ** rng.choice([-12, -5, 5, 12]))
    np.testing.assert_allclose(scaled.x, plain.x, rtol=1e-6)
    assert scaled.solved == plain.solved


@pytest.mark.filterwarnings("ignore:.*(Stalled|Not yet arrived)")
def test_solved_speaks_for_every_coordinate_in_its_own_units():
    claims = 0
    for seed in range(48):
        rng = np.random.default_rng(seed)
        solution, slopes = 10 ** rng.uniform(-3, 5, 3), 10 ** rng.uniform(-1, 1, 3)
        noise = 10 ** rng.uniform(-4, 1) * (np.arange(3) == seed % 3)

        def oracle(x, rng, solution=solution, slopes=slopes, noise=noise):
            return None, slopes * (x / solution - 1 + noise * rng.normal(size=3))

        result = minimize(oracle, np.zeros(3), seed=seed)
        claims += result.solved
        assert not result.solved or result.x == pytest.approx(solution, rel=0.01)
    assert claims >= 6
